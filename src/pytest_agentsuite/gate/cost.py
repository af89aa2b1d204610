"""The limits on how much more an attempt may spend than in the baseline.

Each agent is judged by itself, over the cases that both sides ran. A case counts with its mean for
one attempt, so neither trials nor reruns give it more weight.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_agentsuite.gate.compare import is_quarantined
from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.records.result import TESTS, Brief, PerAttempt
from pytest_agentsuite.records.run import Against, Entry, Run, Trip, Verdict
from pytest_agentsuite.records.spend import (
    DIGITS,
    NOTHING_KNOWN,
    increase_limits,
    total_per_attempt,
)
from pytest_agentsuite.wording import count, some

_MOST_NAMED = 3
_ANSWERED = ("passed", "failed")
_NAMES = {"cost": "the cost per attempt", "tokens": "the token count per attempt"}
_TO_REPORT = {
    "cost": "have the agent report its cost, or its usage and give it a price",
    "tokens": "have the agent report its usage, or watch it",
}
_IF_FREE = "if it calls no model, have it report a cost of 0, or set price: {input: 0, output: 0}"


class _Case(NamedTuple):
    """One figure of a case, on each side. None is unknown."""

    name: str
    now: float | None
    before: float | None
    accepted: float | None
    """None if it is no other than ``before``."""
    may_have_crashed: bool
    """It failed in the baseline and reported nothing, as an agent that raises does."""


class _Rise(NamedTuple):
    name: str
    before: float
    now: float


def hold_to_limits(run: Run, verdict: Verdict, began_with: Against | None) -> None:
    """Add a trip or a note for each limit and agent. A replay is of the one it ``began_with``."""
    same = bool(began_with and run.baseline and began_with.run == run.baseline.run)
    for figure, limit in increase_limits(run.policy).items():
        by_agent = defaultdict(list)
        for agent, case in _cases(run, figure, replays_it=same):
            by_agent[agent].append(case)
        if run.baseline and not by_agent:
            verdict.notes.append(f"max_{figure}_increase: there is no spending to compare")
        for agent, cases in by_agent.items():
            what = _NAMES[figure] + (f" of {agent}" if len(run.metrics) > 1 else "")
            unknown = _unknown(cases, figure)
            if run.baseline:
                verdict.trips += [
                    Trip(f"{figure}-unknown", f"{what} is {text}") for text in unknown
                ]
                _assess(cases, figure, limit, what, verdict)
            else:
                verdict.notes += [f"a gate will fail, as {what} is {text}" for text in unknown]


def _cases(run: Run, figure: str, *, replays_it: bool) -> Iterator[tuple[str, _Case]]:
    """The cases to compare, each with its agent. A run that only saves is compared with itself."""
    for delta in run.changes:
        entry, brief = delta.before, delta.now
        if not (brief and brief.outcome in _ANSWERED) or is_quarantined(brief):
            continue
        if run.save_as and not run.baseline:
            entry = entry_of(brief)
        if not (entry and entry.outcome in _ANSWERED):
            continue
        name = delta.case + (
            " (edited)" if delta.edited else " (fixed)" * (delta.change == "fixed")
        )
        if case := _case(name, entry, brief, figure, replayed=brief.replayed and replays_it):
            yield brief.agent, case


def _case(name: str, entry: Entry, brief: Brief, figure: str, *, replayed: bool) -> _Case | None:
    """None if the case spends nothing, or if none of its attempts shows what it spends."""
    # The totals stand in, unless an unknown part of them may be the judge's.
    was = entry.per_attempt or (NOTHING_KNOWN if brief.judge_spent else total_per_attempt(entry))
    spent = brief.per_attempt or total_per_attempt(entry_of(brief))
    shows_nothing = not brief.per_attempt and spent == NOTHING_KNOWN
    if shows_nothing and (brief.agent == TESTS or brief.outcome == "failed"):
        return None
    now, before = _known(spent, figure), _known(was, figure)
    if replayed and before is not None:
        now = before  # That is the mean of the recording, of which one attempt was replayed.
    if now == 0 and not before:
        return None
    first = _known(entry.accepted or NOTHING_KNOWN, figure)
    is_silent = entry.tokens is None and entry.cost is None and not entry.per_attempt
    return _Case(name, now, before, first, is_silent and entry.outcome == "failed")


def _known(spent: PerAttempt, figure: str) -> float | None:
    """A damaged baseline may hold any number."""
    value: float | None = getattr(spent, figure)
    return value if value is not None and 0 <= value < math.inf else None


def _unknown(cases: Sequence[_Case], figure: str) -> list[str]:
    """What is unknown on each side, with the remedy."""
    found = []
    if names := [case.name for case in cases if case.now is None]:
        found.append(f"unknown for {some(names, _MOST_NAMED)}; {_TO_REPORT[figure]}; {_IF_FREE}")
    # If other cases show that the agent did report, one that is silent gave no answer.
    did_report = any(case.before is not None for case in cases)
    lacking = (case for case in cases if case.now is not None and case.before is None)
    if names := [case.name for case in lacking if not (case.may_have_crashed and did_report)]:
        remedy = "save the baseline again, or compare with one that has it"
        found.append(f"unknown in the baseline for {some(names, _MOST_NAMED)}; {remedy}")
    return found


def _assess(cases: Sequence[_Case], figure: str, limit: float, what: str, verdict: Verdict) -> None:
    """Judge the cases that are known on both sides. A note has the figures, so a trip is short."""
    known = [
        (_Rise(case.name, case.before, case.now), case.accepted)
        for case in cases
        if case.now is not None and case.before is not None
    ]
    if not known:
        return
    last = [rise for rise, _ in known]
    first = [rise if was is None else rise._replace(before=was) for rise, was in known]
    allowed = f"max_{figure}_increase allows {limit * 100:,g}%"
    for rises, since in ((last, ""), (first, " since it was last accepted")):
        if not _is_within(rises, limit):
            grown = [rise for rise in rises if rise.now > rise.before]
            grown.sort(key=lambda rise: rise.before - rise.now)
            names = some([rise.name for rise in grown], _MOST_NAMED)
            text = f"{what} rose {_growth(rises, limit)}{since} ({allowed}), most in {names}"
            verdict.trips.append(Trip(figure, text))
            most = some([f"{r.name} {_step(r.before, r.now, figure)}" for r in grown], _MOST_NAMED)
            verdict.notes.append(f"{what}: {_in_words(rises, figure)}; {most}")
            return
    verdict.notes.append(f"{what}: {_in_words(last, figure)} ({allowed})")


def _means(rises: Sequence[_Rise]) -> tuple[float, float]:
    before, now = math.fsum(r.before for r in rises), math.fsum(r.now for r in rises)
    return before / len(rises), now / len(rises)


def _is_within(rises: Sequence[_Rise], limit: float) -> bool:
    """The limit itself is allowed, also if rounding has moved a figure past it."""
    before, now = _means(rises)
    most = before * (1 + limit)
    return now <= most or math.isclose(now, most, abs_tol=10**-DIGITS)


def _growth(rises: Sequence[_Rise], limit: float) -> str:
    before, now = _means(rises)
    if not before:
        return "from 0"
    rise, digits = now / before - 1, 0
    # Just above a limit of 20%, "20%" would look like a mistake.
    while round(rise, digits + 2) <= limit:
        digits += 1
    return f"by {rise:,.{digits}%}"


def _in_words(rises: Sequence[_Rise], figure: str) -> str:
    return f"{_step(*_means(rises), figure)} over {count(len(rises), 'case')}"


def _step(before: float, now: float, figure: str) -> str:
    if figure == "tokens":
        return f"{before:,.0f} → {now:,.0f}"
    # Three digits of the smaller one, as an attempt often costs less than a hundredth of a cent.
    least = min(filter(None, (before, now)))
    digits = min(max(2, 2 - math.floor(math.log10(least))), DIGITS)
    while digits > 2 and all(round(x, digits) == round(x, digits - 1) for x in (before, now)):
        digits -= 1
    return f"${before:,.{digits}f} → ${now:,.{digits}f}"
