"""Finding the recorded reply to a request."""

from collections.abc import Callable, Hashable
from typing import Any

from pytest_agentsuite.gate.misses import Change, change
from pytest_agentsuite.gate.requests import Comparer, nearest
from pytest_agentsuite.records.tape import Asked, Tape, Taped


class Player:
    """Gives out each recorded call once, in any order, as sub-agents may run side by side."""

    def __init__(self, old: Tape, new: Tape, clean: Callable[[str], str]) -> None:
        self._comparer = comparer = Comparer(old, new, clean, spelled=True)
        self._left: dict[Hashable, list[tuple[dict[str, Any], Taped]]] = {}
        for plain, call in zip(map(comparer.plain, old.requests()), old.calls, strict=True):
            self._left.setdefault(comparer.key(plain), []).append((plain, call))

    @property
    def is_done(self) -> bool:
        return all(call.is_fault for equal in self._left.values() for _, call in equal)

    def take(self, asked: Asked) -> Taped | Change:
        """The recorded call with this request, or else how the nearest one differs."""
        now = self._comparer.plain(asked)
        if equal := self._left.get(self._comparer.key(now)):
            # A fault stays, for a client that tries again.
            return equal[0][1] if equal[0][1].is_fault else equal.pop(0)[1]
        return change(nearest([equal[0][0] for equal in self._left.values() if equal], now), now)
