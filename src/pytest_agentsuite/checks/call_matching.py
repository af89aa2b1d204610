"""Matching a check's entries to tool calls or list items, and noticing a mistyped tool name."""

import functools
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_agentsuite.records.matching import Matcher, choices
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import Bare, leaves, normal, parsed

Step = tuple[list[int], list[int]]
"""The served calls and the own calls that fit one entry, each in rising order."""
State = tuple[int, int]
"""How many served calls and how many own calls have been passed."""


class ValueIndex:
    """Finds the items that may match an expected value, by the single values that they hold."""

    def __init__(self) -> None:
        self.all: list[int] = []
        self._unknown: list[int] = []
        self._holding: defaultdict[Any, list[int]] = defaultdict(list)

    def add(self, position: int, data: Any, *, unknown: bool = False) -> None:
        """Add items in rising order. One that is partly ``unknown`` may hold anything."""
        self.all.append(position)
        if unknown:
            self._unknown.append(position)
            return
        for key in {_key(form) for _, value in leaves(data) for form in (value, parsed(value))}:
            self._holding[key].append(position)

    def candidates(self, expected: Any) -> list[int]:
        holders = (self._holding.get(key, []) for key in _needed(expected))
        fewest = min(holders, key=len, default=None)
        return self.all if fewest is None else sorted(fewest + self._unknown)


def _key(value: Any) -> Any:
    return normal(value) if isinstance(value, str) else value


def _needed(expected: Any) -> Iterator[Any]:
    """Single values that everything which matches must hold."""
    for _, value in leaves(expected):
        if isinstance(value, Matcher):
            (only, _), *others = choices(value)
            if not (others or value.optional or only is value):
                yield from _needed(only)
        # A bare yes or no matches both text and a boolean, so we cannot look it up.
        elif not isinstance(value, type) and not (type(value) is Bare and value.isalpha()):
            yield _key(parsed(value))


def identity(expected: Any) -> frozenset[Any]:
    """A key that two expected values share only if they are the same."""
    return frozenset((path, type(value), value) for path, value in leaves(expected))


def unserved(fitting: Sequence[list[int]], needs: Sequence[int]) -> int | None:
    """Find an entry that cannot get enough calls of its own, or None if all can.

    This is bipartite matching by augmenting paths. Entries that share one list count as one.
    """
    first: dict[int, int] = {}
    demand: Counter[int] = Counter()
    for entry, calls in enumerate(fitting):
        demand[first.setdefault(id(calls), entry)] += needs[entry]
    owner: dict[int, int] = {}
    # A call that is taken never becomes free again, so each list is read only once.
    free = {entry: (call for call in fitting[entry] if call not in owner) for entry in demand}

    def serve(start: int) -> bool:
        queue, asked_by = [start], {start: (start, -1)}
        for entry in queue:
            if (call := next(free[entry], None)) is not None:
                while call >= 0:  # Each entry on the path hands a call to the one that asked.
                    owner[call] = entry
                    entry, call = asked_by[entry]
                return True
            for call in fitting[entry]:
                if owner[call] not in asked_by:
                    asked_by[owner[call]] = entry, call
                    queue.append(owner[call])
        return False

    for entry in sorted(demand, key=lambda entry: len(fitting[entry])):
        if not all(serve(entry) for _ in range(demand[entry])):
            return entry
    return None


class Interleaving:
    """All the orders that the calls can have had.

    We know the order of the served calls, and the agent gives the order of its own. Each of its
    own came after at least ``fewest`` and at most ``most`` of the served ones.
    """

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self._served = 0
        self._fewest: list[int] = []
        self._most: list[int] = []
        for call in calls:
            if call.start is None:
                self._fewest.append(self._served - call.maybe_earlier)
                self._most.append(self._served)
            else:
                self._served += 1

    def best(self, steps: Sequence[Step]) -> int:
        """How many of the steps happen in order, in the best possible order of the calls."""
        states = {(0, 0)}
        for done, (served, own) in enumerate(steps):
            earlier, states = states, set()
            for i, j in earlier:
                if (call := _first(served, i)) is not None:
                    states.add((call + 1, max(j, bisect_right(self._most, call))))
                if (call := _first(own, j)) is not None:
                    states.add((max(i, self._fewest[call]), call + 1))
            if not states:
                return done
            # For each number of served calls, only the state with the fewest own calls matters.
            states = set(dict(sorted(states, reverse=True)).items())
        return len(steps)

    def always(self, steps: Sequence[Step]) -> bool:
        """Whether all the steps happen in order, even in the worst possible order of the calls."""
        states = {(0, 0)}
        for step in steps:
            earlier, states = states, set()
            for state in earlier:
                # The worst order puts first every call that does not help.
                while idle := [after for after, fits in self._moves(state, step) if not fits]:
                    state = idle[0]
                if not (moves := [after for after, _ in self._moves(state, step)]):
                    return False
                states.update(moves)
            states = set(dict(sorted(states)).items())
        return True

    def _moves(self, state: State, step: Step) -> Iterator[tuple[State, bool]]:
        """For each call that can come next, the state after it and whether it fits the step."""
        i, j = state
        own_left = j < len(self._most)
        if i < (self._most[j] if own_left else self._served):
            yield (i + 1, j), _first(step[0], i) == i
        if own_left and i >= self._fewest[j]:
            yield (i, j + 1), _first(step[1], j) == j


def _first(calls: list[int], start: int) -> int | None:
    at = bisect_left(calls, start)
    return calls[at] if at < len(calls) else None


class ToolNames:
    """The tools that we know to exist. An agent may have others of its own."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name for name in names if not is_glob(name)}

    def meant(self, name: str) -> str | None:
        """The known tool that this name differs from by one typo, if it is not known itself."""
        if name in self._names or is_glob(name):
            return None
        near = (self._by_slip.get(slip) for slip in _slips(name))
        return next((known for known in near if known and not _on_purpose(name, known)), None)

    @functools.cached_property
    def _by_slip(self) -> dict[str, str]:
        return {slip: name for name in sorted(self._names) for slip in _slips(name)}


def is_glob(name: str) -> bool:
    return not set("*?[").isdisjoint(name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _slips(name: str) -> list[str]:
    """Two names share one of these if a letter was added, dropped, changed or moved."""
    word = _letters(name)
    return [word, *(word[:i] + word[i + 1 :] for i in range(len(word)) if len(word) > 3)]


def _on_purpose(one: str, other: str) -> bool:
    """Whether two close names are both likely to be meant, like get_x and set_x, or v1 and v2."""
    if _letters(one) == _letters(other):
        return False
    labels = [re.findall(r"\d+|(?<=[_.-])[A-Za-z]$", name) for name in (one, other)]
    return labels[0] != labels[1] or _letters(one)[1:] == _letters(other)[1:]
