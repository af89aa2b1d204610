"""How many attempts a case gets, and what they add up to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from pytest_agentsuite.records.result import Brief, Decision, Key, Tally
from pytest_agentsuite.records.run import Baseline, Entry, Policy, Trials

if TYPE_CHECKING:
    from pytest_agentsuite.gate.bars import Bar, Bars

LONG_TALLY = 10
"""With fewer attempts, a tally says too little of its case."""
LEARNED_TALLY = 16
"""The most attempts for learning a rate. A fall to half can then be told from bad luck."""

# Learning ends early for a case that is too unstable to be held to a rate, or that mostly fails.
_MOST_FAILURES = 6
_LEAD_OF_FAILURES = 3
# With `auto`, the trials of a case whose rate is known. A fall to half gets past one time in eight.
_AUTO_TRIALS = 3


@dataclass(frozen=True)
class Plan:
    """All that is known about a case before its first attempt."""

    trials: int = 1
    flaky_attempts: int = 0
    """0 unless the case is marked flaky."""
    critical: bool = False
    before: Entry | None = None
    """None unless the baseline holds the case as passed."""
    bars: tuple[Bar, ...] = ()
    """Empty unless a suspected regression is to be rerun."""
    learns: Literal["never", "if it passes", "always"] = "never"
    """Whether attempts go on after the trials, until the case's rate is known."""
    learns_until: int = LEARNED_TALLY
    settled: tuple[Tally, Decision] | None = None
    """For a regrade: the run's own verdict, which stands if the bars leave that tally open."""

    def __post_init__(self) -> None:
        # With no trials, a case would pass without having run.
        if self.trials < 1:
            raise ValueError(f"trials must be at least 1, not {self.trials}")

    @property
    def is_one_attempt(self) -> bool:
        return self.trials == 1 and self.learns == "never" and not self.bars

    @property
    def doubts(self) -> bool:
        """Whether a replayed failure is too little to call the case regressed."""
        return bool(self.before and (self.bars or self.flaky_attempts) and not self.critical)


def planned_trials(trials: Trials) -> int:
    """The attempts that a case gets however they end, unless its rate is being learned."""
    return _AUTO_TRIALS if trials == "auto" else trials


def without_reruns(now: Brief, before: Entry, trials: Trials) -> Tally:
    """The attempts at this unedited case, less those made to confirm a regression."""
    if before.outcome != "passed":  # Tries that ended badly count, as those that end well will.
        return now.tally
    tries = planned_trials(trials)
    if trials == "auto" and not _is_known(before):
        while tries < now.tries and _is_open(now.first(tries), LEARNED_TALLY):
            tries += 1
    return now.first(tries)


def _is_known(entry: Entry) -> bool:
    """Whether `auto` need not learn its rate. A known failure may have been fixed."""
    return entry.outcome == "passed" and entry.attempts >= LONG_TALLY


class Planner:
    """Makes the plans of one run. Safe to use from any thread."""

    def __init__(
        self,
        baseline: Baseline | None,
        policy: Policy,
        trials: Trials,
        *,
        confirm: bool,
        saving: bool,
    ) -> None:
        self._entries = baseline.entries if baseline else {}
        self._trials = trials
        # One lucky pass must not become a baseline's pass, which is then red when it next fails.
        self._tests_new_passes = confirm and (saving or policy.unsaved_passes == "fail")
        self._most_for_a_new_pass = min(LEARNED_TALLY, policy.confirm.max_attempts)
        self._bars: Bars | None = None
        if confirm and baseline:
            from pytest_agentsuite.gate import bars

            self._bars = bars.Bars(bars.census_of(baseline), policy.confirm, planned_trials(trials))

    def plan(
        self,
        key: Key,
        definition: str,
        *,
        flaky_attempts: int = 0,
        critical: bool = False,
        excused: bool = False,
        shares_state: bool = False,
    ) -> Plan:
        """A case whose attempts share state may not bear repeating, so a save does not try."""
        entry = self._entries.get(key)
        before = entry if entry and entry.outcome == "passed" else None
        # Reruns are wasted on a case that cannot trip the gate.
        bars = self._bars.of(before) if self._bars and before and not excused else ()
        known = before if before and before.definition == definition else None
        plan = Plan(planned_trials(self._trials), flaky_attempts, critical, before, bars)
        if self._trials == "auto" and not (known and _is_known(known)):
            return replace(plan, learns="always")
        if self._tests_new_passes and not known and not shares_state:
            return replace(plan, learns="if it passes", learns_until=self._most_for_a_new_pass)
        return plan


def decide(plan: Plan, now: Tally) -> Decision | None:
    """Return the verdict on the attempts so far, or None if another is needed."""
    if plan.critical and now.failures:
        return "failed"
    if now.attempts < plan.trials:
        return None
    if plan.flaky_attempts:
        if now.passes:
            return None if _is_learning(plan, now) else "passed"
        return None if now.attempts < plan.flaky_attempts else "failed"
    if plan.bars and now.failures:
        verdicts = {bar.decide(now) for bar in plan.bars}
        if "failed" in verdicts:
            return "failed"
        if None in verdicts:
            return plan.settled[1] if plan.settled and plan.settled[0] == now else None
        return None if _is_learning(plan, now) else "passed"
    if 2 * now.passes > now.attempts:
        return None if _is_learning(plan, now) else "passed"
    has_begun = plan.learns == "always" or now.attempts > plan.trials
    return None if has_begun and _is_learning(plan, now) else "failed"


def _is_learning(plan: Plan, now: Tally) -> bool:
    return plan.learns != "never" and _is_open(now, plan.learns_until)


def _is_open(now: Tally, most: int) -> bool:
    """Whether more attempts would tell more about how far the case can be trusted."""
    too_many = min(_MOST_FAILURES, now.passes + _LEAD_OF_FAILURES)
    return now.attempts < most and now.failures < too_many


def surely_needed(plan: Plan, now: Tally) -> int:
    """How many more attempts an undecided case needs, however they end."""
    more = 1 if plan.critical else max(plan.trials - now.attempts, 1)
    while not any(decide(plan, now.plus(Tally(passes, more))) for passes in range(more + 1)):
        more += 1
    return more
