"""What an attempt has changed in its state, as data that can be stored."""

import difflib
import enum
import itertools
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from pytest_agentsuite import limits
from pytest_agentsuite.records.state import Store
from pytest_agentsuite.records.values import Snapshot, as_text, leaves
from pytest_agentsuite.wording import count, shorten

_MOST_STORED = 200
_MOST_VALUES, _MOST_BYTES = 2000, 100_000
"""In one stored value."""
_LONGEST_SHOWN = 120
_SIMPLE = (str, int, float, type(None), Decimal, date, time, timedelta, UUID, PurePath, enum.Enum)
_ABSENT: Any = object()

Path = tuple[Any, ...]


class Change(NamedTuple):
    """Its values are still the state's own.

    An index is the item's place at the start, and that of an added item its place at the end.
    """

    path: Path
    before: Any
    after: Any

    @property
    def is_addition(self) -> bool:
        return self.before is _ABSENT

    def stored(self) -> dict[str, Any]:
        sides = {"before": self.before, "after": self.after}
        values = {side: _stored(value) for side, value in sides.items() if value is not _ABSENT}
        return {"path": list(self.path)} | values


def changes(store: Store) -> Iterator[Change]:
    found = _between(store.start, store.state, ())
    return (change for change in found if not store.is_agents_own(change.path[0]))


def stored_changes(store: Store) -> list[dict[str, Any]]:
    found = changes(store)
    kept = [change.stored() for change in itertools.islice(found, _MOST_STORED)]
    if more := sum(1 for _ in found):
        kept.append({"path": [], "after": f"⟨and {count(more, 'more change')}⟩"})
    return kept


def rebuilt(start: dict[str, Any] | None, stored: Sequence[dict[str, Any]]) -> Store | None:
    """The state after these changes. None if they were not stored whole."""
    if any(isinstance(value, str) and value.startswith("⟨") for _, value in leaves([*stored])):
        return None
    store = Store(start)
    for change in sorted(stored, key=_place_in_line):
        holder: Any = store.state
        *steps, last = change["path"]
        for step in steps:
            holder = holder[step]
        if "after" not in change:
            del holder[last]
        elif "before" not in change and isinstance(holder, list):
            holder.insert(last, change["after"])
        elif "before" in change or last not in holder:
            holder[last] = change["after"]
        else:
            return None  # The key 7 was added beside "7", and JSON cannot hold both.
    return store


def _place_in_line(change: dict[str, Any]) -> tuple[int, int, int]:
    """An item is removed or added only when no other change needs the indexes that this shifts."""
    depth, last = len(change["path"]), change["path"][-1]
    if isinstance(last, str) or {"before", "after"} <= change.keys():
        return -depth, 0, 0
    return (-depth, 1, -last) if "before" in change else (-depth, 2, last)


def dotted(path: Iterable[Any]) -> str:
    return ".".join(map(str, path))


def worded(change: dict[str, Any]) -> str:
    """A stored change on one line. Redact it first, as long values are cut."""
    if not change["path"]:
        return str(change["after"])
    before, after = (
        shorten(json.dumps(change[side], ensure_ascii=False), _LONGEST_SHOWN)
        if side in change
        else None
        for side in ("before", "after")
    )
    said = f"{before} → {after}" if before and after else f"added {after}"
    return f"{dotted(change['path'])}: {said if after else f'removed {before}'}"


def _between(old: Any, new: Any, path: Path) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        keys, values = list(dict.keys(new)), list(dict.values(new))
        kept = len(keys)
        for at in _not_identical(_values_at(old, keys), values):
            before = old.get(key := keys[at], _ABSENT)
            kept -= before is _ABSENT
            yield from _between(before, values[at], (*path, _name(key)))
        if kept < len(old):
            yield from (Change((*path, key), old[key], _ABSENT) for key in old if key not in new)
    elif isinstance(old, list) and isinstance(new, list | tuple):
        items = list.copy(new) if isinstance(new, list) else list(new)
        for olds, news in _aligned(old, items):
            pairs = old[olds], items[news]
            for at in _not_identical(*pairs):
                yield from _between(pairs[0][at], pairs[1][at], (*path, olds.start + at))
            both = min(map(len, pairs))
            removed = enumerate(pairs[0][both:], olds.start + both)
            yield from (Change((*path, at), item, _ABSENT) for at, item in removed)
            added = enumerate(pairs[1][both:], news.start + both)
            yield from (Change((*path, at), _ABSENT, item) for at, item in added)
    elif not _is_same(old, new):
        yield Change(path, old, new)


def _values_at(old: dict[str, Any], keys: list[Any]) -> Iterable[Any]:
    # Unless a key was removed, the order is the same. Looking up each key takes four times as long.
    if keys[: len(old)] == list(old):
        return itertools.chain(old.values(), itertools.repeat(_ABSENT))
    return map(old.get, keys, itertools.repeat(_ABSENT))


def _not_identical(olds: Iterable[Any], news: Iterable[Any]) -> Iterator[int]:
    """Their places. What was never read is still the same object, and is passed over in C."""
    return itertools.compress(itertools.count(), map(operator.is_not, olds, news))


def _is_same(old: Any, new: Any) -> bool:
    if old is new or not isinstance(new, _SIMPLE):
        return old is new
    is_exact = type(new) is type(old) or (type(old), type(new)) == (int, Decimal)
    new = new if is_exact else _stored(new)
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _aligned(old: list[Any], new: list[Any]) -> Iterator[tuple[slice, slice]]:
    """Pair the parts of two lists, so that one item more or less does not shift all others."""

    def equal_items(olds: list[Any], news: list[Any]) -> int:
        others = _not_identical(olds, news)
        unequal = (at for at in others if any(_between(olds[at], news[at], ())))
        return next(unequal, min(len(olds), len(news)))

    if len(old) == len(new):
        yield slice(0, None), slice(0, None)
        return
    head = equal_items(old, new)
    tail = equal_items(old[head:][::-1], new[head:][::-1])
    if head + tail == min(len(old), len(new)):  # Only added or only removed, as in a growing log.
        yield slice(head, len(old) - tail), slice(head, len(new) - tail)
        return
    middles = (side[head : len(side) - tail] for side in (old, new))
    was, now = [[json.dumps(_stored(item)) for item in middle] for middle in middles]
    for _, *ends in difflib.SequenceMatcher(None, was, now).get_opcodes():
        first, last, new_first, new_last = (head + end for end in ends)
        yield slice(first, last), slice(new_first, new_last)


def _name(key: Any) -> str:
    return key if type(key) is str else as_text(_stored(key))


class _TooLarge(Exception):
    pass


def _stored(value: Any) -> Any:
    """Plain data. Of a live object, which may hold a key or a connection, only its type is told."""
    left, snapshot = _MOST_VALUES, Snapshot(_MOST_BYTES)

    def data(value: Any, depth: int) -> Any:
        nonlocal left
        if (left := left - 1) < 0 or depth > limits.NESTING // 2:
            raise _TooLarge
        if isinstance(value, dict):
            return {_name(key): data(item, depth + 1) for key, item in list(dict.items(value))}
        if isinstance(value, list | tuple):
            return [data(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((data(item, depth + 1) for item in value), key=repr)
        if isinstance(value, enum.Enum):
            return data(value.value, depth + 1)
        if isinstance(value, Decimal) and value.is_finite():
            if Decimal(repr(float(value))) == value:
                return float(value)
            is_whole = value.as_tuple().exponent == 0  # A float would lose digits.
            return snapshot.of(int(value) if is_whole else value)
        if isinstance(value, _SIMPLE):
            return snapshot.of(value)
        return f"⟨a live {type(value).__name__}⟩"

    try:
        return data(value, 0)
    except (_TooLarge, ValueError):
        if isinstance(value, dict):
            return f"⟨a mapping of {count(len(value), 'key')}⟩"
        is_list = isinstance(value, list | tuple | set)
        return f"⟨a list of {count(len(value), 'item')}⟩" if is_list else "⟨a long text⟩"
