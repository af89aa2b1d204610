"""Finding the recorded reply to a request."""

from collections.abc import Callable

from pytest_agentsuite.gate.misses import describe
from pytest_agentsuite.gate.requests import Comparer, call_ids, fingerprint, nearest
from pytest_agentsuite.records.tape import Asked, Tape, Taped


class Player:
    """Gives out each recorded call once, in any order, as sub-agents may run side by side."""

    def __init__(self, old: Tape, new: Tape, clean: Callable[[str], str]) -> None:
        self._comparer = Comparer(old, new, clean)
        self._given = call_ids(old)
        plain = (self._comparer.plain(asked, self._given) for asked in old.requests())
        self._left = [(fingerprint(p), p, call) for p, call in zip(plain, old.calls, strict=True)]

    @property
    def is_done(self) -> bool:
        return not self._left

    def take(self, asked: Asked) -> Taped | str:
        """The recorded call with this request, or else how the nearest one differs."""
        key = fingerprint(now := self._comparer.plain(asked, self._given))
        for at, (recorded, _, call) in enumerate(self._left):
            if recorded == key:
                del self._left[at]
                return call
        return describe(nearest([plain for _, plain, _ in self._left], now), now)
