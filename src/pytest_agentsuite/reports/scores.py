"""Scores before and after, of one case and of many. They are no part of the verdict."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from pytest_agentsuite.records.run import Delta


class Scores(NamedTuple):
    before: float | None
    now: float
    cases: int = 1

    @property
    def change(self) -> float:
        """As it is shown, so that two figures that read alike are no change."""
        return 0 if self.before is None else round(round(self.now, 2) - round(self.before, 2), 2)

    def __str__(self) -> str:
        return f"{self.now:.2f}" if self.before is None else f"{self.before:.2f} → {self.now:.2f}"


def of_case(delta: Delta) -> Scores | None:
    """If only one side has a score, and the same case failed on the other, that one counts as 0.

    Otherwise a mean would rise when its worst case begins to crash.
    """
    before, now = delta.before, delta.now
    if now is None:
        return None
    was, score = before.score if before and before.outcome != "error" else None, now.score
    if before and not delta.edited and (was is None) != (score is None):
        was = 0.0 if was is None and before.outcome == "failed" else was
        score = 0.0 if score is None and now.outcome == "failed" else score
    return None if score is None else Scores(was, score)


def mean(deltas: Iterable[Delta]) -> Scores | None:
    """Over the cases that have a score on both sides. If none has, over those that have one now."""
    found = [scores for scores in map(of_case, deltas) if scores]
    both = [scores for scores in found if scores.before is not None]
    if not (counted := both or found):
        return None
    before = _mean([scores.before or 0 for scores in both]) if both else None
    return Scores(before, _mean([scores.now for scores in counted]), len(counted))


def mean_now(deltas: Iterable[Delta]) -> float | None:
    found = [scores.now for scores in map(of_case, deltas) if scores]
    return _mean(found) if found else None


def by_case(deltas: Iterable[Delta]) -> list[tuple[Delta, Scores]]:
    """The largest fall first, then the largest rise, and then the lowest of the others."""
    found = [(delta, scores) for delta in deltas if (scores := of_case(delta))]
    return sorted(found, key=lambda item: _rank(item[1]))


def _rank(scores: Scores) -> tuple[bool, bool, float, float]:
    return not scores.change, scores.change > 0, -abs(scores.change), scores.now


def _mean(values: list[float]) -> float:
    return round(math.fsum(values) / len(values), 4)
