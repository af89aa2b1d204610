"""Comparing taped requests: whether two are the same, and where they are not."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any, NamedTuple

from pytest_agentsuite.records.tape import SCRUBBED, Asked, Head, Tape, changed
from pytest_agentsuite.records.values import as_text

TODAY, SEED = "⟨today⟩", "⟨seed⟩"
_SHORTEST_SEED = 100_000
"""A smaller number in a text is more likely to be something else."""
_LINKS = ("previous_response_id", "conversation", "container")
"""Parameters that name something which the provider has kept for this attempt."""


def _spellings(day: date) -> Iterator[str]:
    yield from (day.isoformat(), f"{day:%Y/%m/%d}", f"{day:%m/%d/%Y}", f"{day:%d/%m/%Y}")
    yield f"{day:%d.%m.%Y}"
    for month, number in itertools.product((f"{day:%B}", f"{day:%b}"), (day.day, f"{day:%d}")):
        yield from (f"{month} {number}, {day.year}", f"{month} {number} {day.year}")
        yield f"{number} {month} {day.year}"


def _dates(tapes: Iterable[Tape]) -> str:
    """A pattern for the days of these tapes. A weekday beside one goes with it."""
    days = [date.fromisoformat(day) for day in {day for tape in tapes for day in tape.days}]
    weekdays = "|".join(f"{day:%A}|{day:%a}" for day in days)
    forms = "|".join(sorted({re.escape(form) for day in days for form in _spellings(day)}))
    return rf"(?<!\d)(?:(?:{weekdays}),? )?(?:{forms})(?!\d)(?:,? \(?(?:{weekdays})\b\)?)?"


class Difference(NamedTuple):
    """One value that is not the same in two requests. None stands for an absent one."""

    part: str
    """"API", "model", "prompt", "tools", "parameters", "frame" or "messages"."""
    path: tuple[str | int, ...]
    before: Any
    now: Any


class Comparer:
    """Compares the requests of two tapes, without what differs from one attempt to the next."""

    def __init__(self, old: Tape, new: Tape, clean: Callable[[str], str] = str) -> None:
        """``clean`` removes more from each text. It gets the texts of both sides."""
        self._clean = clean
        self._dates = re.compile(_dates((old, new)))
        self._years = {day[:4] for day in (*old.days, *new.days)}
        self._seeds = [str(tape.seed) for tape in (old, new) if tape.seed >= _SHORTEST_SEED]
        self._texts: dict[str, str] = {}
        self._heads: dict[int, tuple[Head, dict[str, Any]]] = {}

    def text(self, text: str) -> str:
        """The text as it would be on any day and with any seed."""
        if (known := self._texts.get(text)) is not None:
            return known
        plain = self._clean(text).replace(SCRUBBED, "")
        if any(year in plain for year in self._years):
            plain = self._dates.sub(TODAY, plain)
        for seed in self._seeds:
            plain = plain.replace(seed, SEED)
        self._texts[text] = plain
        return plain

    def plain(self, asked: Asked, given: Iterable[str] = ()) -> dict[str, Any]:
        """The request by parts, ready to compare.

        Call ids become numbers, so that each result still belongs to its call. Ids that the model
        has ``given`` stay, as their calls may not be in the request.
        """
        ids = {id: id for id in given}
        messages = changed(
            asked.messages, self.text, lambda id: ids.setdefault(id, f"⟨id {len(ids)}⟩")
        )
        return self.head(asked.head) | {"messages": messages}

    def own(self, asked: Asked) -> dict[str, Any]:
        """`plain`, with only what the agent wrote. The rest differs between two live attempts."""
        parts = self.plain(asked._replace(messages=[m for m in asked.messages if not _is_said(m)]))
        parameters = {k: v for k, v in parts["parameters"].items() if k not in _LINKS}
        return parts | {"parameters": parameters}

    def head(self, head: Head) -> dict[str, Any]:
        if id(head) not in self._heads:
            parts = {"API": head.api, "model": head.model}
            for name in ("prompt", "tools", "parameters", "frame"):
                parts[name] = changed(getattr(head, name), self.text)
            self._heads[id(head)] = head, parts  # Keeps it alive, so that its id is not reused.
        return self._heads[id(head)][1]


def _is_said(message: Any) -> bool:
    """Whether the message repeats a reply of the model."""
    if not isinstance(message, dict):
        return False
    if "role" in message:
        return message["role"] in ("assistant", "model")
    return not str(message.get("type", "_output")).endswith(("_output", "_response"))


def call_ids(tape: Tape) -> list[str]:
    """The ids that the model gave to its calls."""
    found: list[str] = []

    def note(id: str) -> str:
        found.append(id)
        return id

    for call in tape.calls:  # In a Responses reply, "output" is no tool's data.
        changed(list(call.reply.values()), str, note)
    return found


def fingerprint(parts: dict[str, Any]) -> str:
    """Equal for two plain requests if and only if they have no `differences`."""
    return json.dumps(_ordered(parts), sort_keys=True)


def _ordered(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        items = {name: _ordered(item, name) for name, item in value.items()}
        return list(items.items()) if key == "properties" else items
    return [_ordered(item) for item in value] if isinstance(value, list) else value


def differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[Difference]:
    """Every value that differs between two plain requests, the head's first."""
    for part in before:
        for path, old, new in _unequal(before[part], now[part], ()):
            yield Difference(part, path, old, new)


def _unequal(old: Any, new: Any, path: tuple[str | int, ...]) -> Iterator[tuple[Any, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key in old and key in new:
                yield from _unequal(old[key], new[key], (*path, key))
            else:
                yield (*path, key), old.get(key), new.get(key)
        # A model writes a schema's properties in their order, so that order counts.
        if path[-1:] == ("properties",) and old.keys() == new.keys() and list(old) != list(new):
            yield path, list(old), list(new)
    elif isinstance(old, list) and isinstance(new, list):
        for at in range(max(len(old), len(new))):
            if at < len(old) and at < len(new):
                yield from _unequal(old[at], new[at], (*path, at))
            else:
                yield (*path, at), [*old[at:], None][0], [*new[at:], None][0]
    elif type(old) is not type(new) or old != new:
        yield path, old, new


class Parting(NamedTuple):
    """A request that the old tape does not hold, although the model had said the same so far."""

    call: int
    """Its place on the new tape."""
    before: dict[str, Any] | None
    """The most similar old request that was left, in plain form."""
    now: dict[str, Any]


def first_change(old: Tape, new: Tape) -> Parting | None:
    """Where the agent itself sent something else. None also if the model went another way first."""
    comparer = Comparer(old, new)
    left = [
        (fingerprint(parts), parts, call.gist)
        for call, parts in zip(old.calls, map(comparer.own, old.requests()), strict=True)
    ]
    for at, (call, asked) in enumerate(zip(new.calls, new.requests(), strict=True)):
        key = fingerprint(now := comparer.own(asked))
        if not (same := [one for one in left if one[0] == key]):
            return Parting(at, nearest([parts for _, parts, _ in left], now), now)
        if not (agreed := [one for one in same if one[2] == call.gist]):
            return None
        left.remove(agreed[0])
    return None


def nearest(candidates: list[dict[str, Any]], now: dict[str, Any]) -> dict[str, Any] | None:
    """The plain request that differs least from this one."""

    def distance(before: dict[str, Any]) -> tuple[int, int]:
        found = list(differences(before, now))
        return len(found), sum(abs(len(as_text(d.before)) - len(as_text(d.now))) for d in found)

    return min(candidates, key=distance, default=None)
