"""Finding the fewest parts of a change whose undoing makes a case pass.

Parts are numbers here. Halving is steered by quick tests, which may be wrong. All that is reported
rests on full tests, and a quick one that misled is made again in full. benchmarks/blame.py
measures the constants below as a set.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pytest_agentsuite.gate.blame.trials import Test
from pytest_agentsuite.gate.statistics import chance_of_gap
from pytest_agentsuite.records.result import Tally
from pytest_agentsuite.records.run import Confirm

Parts = frozenset[int]
Trial = Callable[[Parts], bool | None]
"""Makes one attempt with these parts undone. Gives whether it passed, or None for an error."""

_NOTHING = Parts()
_QUICK = Test(trials=2, odds=10)
_FULL = Test(trials=6, odds=100)
# The search tries many sets, and one may look good by luck. So a cause must also do better than
# it does without any one of its parts, by more than chance would give this often.
_BY_CHANCE = 0.002
_ERRORS_IN_A_ROW = 3


class Stop(Exception):
    """A trial raises it when no further attempt may be made."""


@dataclass
class Finding:
    kind: Literal["found", "chance", "elsewhere", "unclear", "errors", "stopped"] = "stopped"
    causes: list[Parts] = field(default_factory=list)
    """Undoing all parts of any one of these makes the case pass."""
    suspects: Parts = _NOTHING
    """If it stopped early: the fewest parts whose undoing seemed to help."""
    tallies: dict[Parts, Tally] = field(default_factory=dict)
    stopped: str = ""
    """Why the search ended early. It may have found a cause by then."""

    def tally(self, undone: Parts = _NOTHING) -> Tally:
        return self.tallies.get(undone, Tally(0, 0))


def search(
    size: int,
    trial: Trial,
    before: Tally,
    *,
    most: int = Confirm.max_attempts,
    hints: Iterable[Parts] = (),
    safe: Parts = _NOTHING,
) -> Finding:
    """Search ``size`` parts with at most ``most`` attempts. ``before`` is the baseline's tally.

    ``hints`` are tried first. ``safe`` parts are tried alone if undoing all does not help, as the
    agent may no longer work with the others undone.
    """
    searching = _Search(trial, before, most)
    everything = Parts(range(size))
    try:
        searching.run([s for s in dict.fromkeys([*hints, everything, safe]) if s], everything)
    except Stop as stop:
        searching.finding.stopped = str(stop)
        searching.finding.suspects = searching.suspects()
    return searching.finding


class _Search:
    def __init__(self, trial: Trial, before: Tally, most: int) -> None:
        self.finding = Finding()
        self._trial, self._before, self._most = trial, before, most
        self._made = 0
        self._errors: dict[Parts, int] = {}

    def run(self, starts: Sequence[Parts], everything: Parts) -> None:
        finding = self.finding
        if (unchanged := self._passes(_NOTHING, _FULL)) is not False:
            finding.kind = "chance" if unchanged else "errors"
            return
        whole = starts.index(everything)
        for test in (_QUICK, _FULL):
            for start in starts if test is _QUICK else starts[whole:]:
                if cause := self._cause_in(start, test):
                    finding.kind, finding.causes = "found", [cause]
                    # If the rest helps too, the parts break the case only together.
                    left = (start if starts.index(start) > whole else everything) - cause
                    while left and (cause := self._cause_in(left, _QUICK)):
                        finding.causes.append(cause)
                        left -= cause
                    return
        if self._passes(_NOTHING, _FULL):
            finding.kind = "chance"
        else:
            helps = self._passes(everything, _FULL)
            finding.kind = "errors" if helps is None else "unclear" if helps else "elsewhere"

    def _cause_in(self, parts: Parts, test: Test) -> Parts | None:
        if not self._passes(parts, test):
            return None
        cause = self._halve(_NOTHING, sorted(parts), test)
        if not self._passes(cause, _FULL):
            return self._cause_in(parts, _FULL) if test is _QUICK else None
        for part in sorted(cause):
            if self._is_needless(part, cause):
                cause -= {part}
        return cause if cause and self._passes(cause, _FULL) else None

    def _halve(self, kept: Parts, parts: list[int], test: Test) -> Parts:
        """Which of ``parts`` must be undone beside ``kept``, given that all of them are enough."""
        if len(parts) == 1:
            return Parts(parts)
        first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        for half in (first, second):
            if self._passes(kept.union(half), test):
                return self._halve(kept, half, test)
        needed = self._halve(kept.union(second), first, test)
        return needed | self._halve(kept | needed, second, test)

    def _passes(self, undone: Parts, test: Test) -> bool | None:
        """None if the attempts end in errors."""
        while (passes := test.passes(self._before, self.finding.tally(undone))) is None:
            if not self._attempt(undone):
                return None
        return passes

    def _is_needless(self, part: int, cause: Parts) -> bool:
        """Whether the case passes without undoing it. If not, the difference must be clear."""
        tally, rest = self.finding.tally, cause - {part}
        while (passes := self._passes(rest, _FULL)) is False:
            if chance_of_gap(tally(cause), tally(rest)) <= _BY_CHANCE:
                break
            fewer = cause if tally(cause).attempts < tally(rest).attempts else rest
            if not (self._attempt(fewer) and self._passes(cause, _FULL)):
                break
        return bool(passes)

    def suspects(self) -> Parts:
        tallies = self.finding.tallies.items()
        helped = (undone for undone, tally in tallies if _QUICK.passes(self._before, tally))
        return min(filter(None, helped), key=len, default=_NOTHING)

    def _attempt(self, undone: Parts) -> bool:
        """Add one attempt to the tally. False if there were only errors."""
        while self._errors.get(undone, 0) < _ERRORS_IN_A_ROW:
            if self._made >= self._most:
                raise Stop("that is the cap; raise confirm.max_attempts")
            self._made += 1
            if (passed := self._trial(undone)) is not None:
                passes, attempts = self.finding.tally(undone)
                self.finding.tallies[undone] = Tally(passes + passed, attempts + 1)
                self._errors[undone] = 0
                return True
            self._errors[undone] = self._errors.get(undone, 0) + 1
        return False
