"""How many attempts a case gets, and what they add up to.

Confirmation is Wald's sequential probability ratio test between two pass rates: "sound", read
from the baseline, and "broken". benchmarks/noise.py measures the constants below as a set.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Decision = Literal["passed", "failed", "undecided"]

# A case that passes 85% of the time scores 10/10 in one baseline of five, so a short clean
# record is taken to mean this and no more.
_ASSUMED_RATE = 0.85
# A long record sets a higher rate, if it still beats the one above with this many failures added.
_UNSEEN_FAILURES = 4
# The baseline holds the case as passed, which means at least half. The floor also keeps a
# series of saved runs from lowering the bar step by step.
_LOWEST_RATE = 0.5
# Above this, one or two chance failures would be enough to report a regression.
_HIGHEST_RATE = 0.95
# "Broken" passes this share as often as "sound". Nearer to 1 costs more reruns.
_BROKEN_SHARE = 0.55
# The odds on "sound" that clear a case. Longer odds miss less and cost more reruns.
_CLEARING_ODDS = 15


class Tally(NamedTuple):
    """The attempts at one case, and how many of them passed."""

    passes: int
    attempts: int


@dataclass(frozen=True)
class Confirm:
    """The keys of `confirm:` in agentsuite.yaml."""

    false_reds: float = 0.01
    """The share of unchanged runs that may report a regression, for the whole suite."""
    max_attempts: int = 100
    """The most attempts at one case, trials included."""

    def __post_init__(self) -> None:
        if not 0 < self.false_reds < 1:
            raise ValueError(
                f"false_reds must be a fraction above 0 and below 1, not {self.false_reds};"
                " write 0.01 for 1%"
            )
        if self.max_attempts < 2:
            raise ValueError(
                f"max_attempts must be at least 2 to allow a rerun, not {self.max_attempts}"
            )


@dataclass(frozen=True)
class Plan:
    """All that is known about a case before its first attempt."""

    trials: int = 1
    flaky_attempts: int = 0
    """0 unless the case is marked flaky."""
    critical: bool = False
    confirm: Confirm | None = None
    """None unless suspected regressions are to be rerun."""
    before: Tally | None = None
    """None unless the baseline holds the case as passed."""
    protected: int = 1
    """The number of passing cases in the baseline, which share `confirm.false_reds`."""

    def __post_init__(self) -> None:
        # With no trials, a case would pass without having run.
        if self.trials < 1:
            raise ValueError(f"trials must be at least 1, not {self.trials}")

    @property
    def doubts(self) -> bool:
        """Whether a replayed failure is too little to call the case regressed."""
        return bool(self.before and (self.confirm or self.flaky_attempts) and not self.critical)


def decide(plan: Plan, now: Tally) -> Decision | None:
    """Return the verdict on the attempts so far, or None if another is needed."""
    passes, attempts = now
    if plan.critical and passes < attempts:
        return "failed"
    if attempts < plan.trials:
        return None
    if passes == attempts:
        return "passed"
    if plan.flaky_attempts:
        if passes:
            return "passed"
        return None if attempts < plan.flaky_attempts else "failed"
    if plan.confirm is None or plan.before is None:
        return "passed" if 2 * passes > attempts else "failed"

    evidence = _evidence_of_breakage(plan.before, now)
    # For a sound case, the chance that the odds ever reach x is at most 1/x, however often we
    # look (Ville's inequality). Each protected case gets an equal part of the allowance.
    if evidence >= math.log(max(plan.protected, 1) / plan.confirm.false_reds):
        return "failed"
    if evidence <= -math.log(_CLEARING_ODDS):
        return "passed"
    return None if attempts < plan.confirm.max_attempts else "undecided"


def _evidence_of_breakage(before: Tally, now: Tally) -> float:
    """Return the log of the odds on "broken" against "sound"."""
    sound = _sound_rate(before)
    broken = sound * _BROKEN_SHARE
    failures = now.attempts - now.passes
    return now.passes * math.log(broken / sound) + failures * math.log((1 - broken) / (1 - sound))


def _sound_rate(before: Tally) -> float:
    """Return the pass rate that a case with this baseline is held to."""
    seen = before.passes / max(before.attempts, 1)
    earned = before.passes / (before.attempts + _UNSEEN_FAILURES)
    return min(max(min(seen, _ASSUMED_RATE), earned, _LOWEST_RATE), _HIGHEST_RATE)
