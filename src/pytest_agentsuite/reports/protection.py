"""Saying how far confirmation protects the passing cases, and what more attempts would buy."""

from collections.abc import Iterator
from typing import Any

from pytest_agentsuite.gate.bars import Bars, census_of
from pytest_agentsuite.gate.protection import Protection, protection
from pytest_agentsuite.gate.sampling import LONG_TALLY, planned_trials
from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Baseline, Entry, Run
from pytest_agentsuite.wording import count, some

_MORE_TRIALS = (3, 5, 10)
_WORTH_SAYING = 0.05
"""More trials are named only if they raise the chance of catching a fall by this much."""
_WEAKNESSES = {
    False: ("too unstable", "by twice the attempts, which saves with --agentsuite-confirm add"),
    True: ("too few attempts", "by a save with --agentsuite-trials=auto"),
}
"""By whether the tally is short: what is wrong, and what helps."""


def _measured(run: Run) -> Iterator[tuple[str, Protection | None, int]]:
    """Each agent, the protection of its passes if it has any, and the trials of a gate.

    For a run that confirms, or for one that records a baseline for such runs.
    """
    pairs: list[tuple[Entry | None, Brief]]
    if not run.finished or not (run.confirm or run.trials != 1):
        return
    if run.baseline and run.baseline.census:
        pairs = [(delta.before, delta.now) for delta in run.changes if delta.now]
        census, trials = run.baseline.census, planned_trials(run.trials)
    elif not run.baseline and run.save_as and run.verdict.passed:
        pairs = [(entry_of(now), now) for now in run.briefs]
        entries = {entry.key: entry for entry, _ in pairs if entry}
        census, trials = census_of(Baseline(entries, run.versions)), 1
    else:
        return
    bars = Bars(census, run.policy.confirm, trials)
    for agent in run.metrics:
        held = [
            (entry, now)
            for entry, now in pairs
            if entry and entry.agent == agent and entry.outcome == "passed"
            if now.outcome in ("passed", "failed") and not (now.quarantine or now.replayed)
        ]
        yield agent, protection(held, bars) if held else None, trials


def figures(run: Run) -> dict[str, dict[str, Any]]:
    """What `notes` says of each agent, as data."""
    return {
        agent: {
            "cases": found.cases,
            "protected": len(found.falls),
            "caught": round(found.caught(trials), 2) if _can_trip(found, run) else None,
            "weak": [entry.case for entry in found.weak],
        }
        for agent, found, trials in _measured(run)
        if found
    }


def _can_trip(found: Protection, run: Run) -> bool:
    """With regressions allowed, the fall of one case never fails the gate."""
    return bool(found.falls) and not run.policy.allowed_regressions


def notes(run: Run) -> Iterator[tuple[str, str]]:
    """Each with its agent."""
    for agent, found, trials in _measured(run):
        if found:
            lead = "protected" if run.confirm else "protected with --agentsuite-confirm"
            lead += " in this run" * bool(run.confirm and run.save_as)
            lead += ", of those that ran live" * bool(run.replay)
            text = f"{lead}: {len(found.falls):,} of {count(found.cases, 'passing case')}"
            yield agent, f"{text}. {_reach(found, trials)}" if _can_trip(found, run) else text
            if not (run.confirm and run.save_as and run.trials == "auto"):  # It is learning them.
                yield from ((agent, text) for text in _weak(found))
        lost = [
            f"{now.case} ({now.tally})"
            for now in run.briefs
            if now.agent == agent and now.mark == "critical" and run.save_as
            if now.outcome == "failed" and now.change != "regressed" and now.passes
        ]
        if lost:
            yield agent, f"critical, but failed once, and so not protected at all: {some(lost, 6)}"


def _reach(found: Protection, trials: int) -> str:
    now = found.caught(trials)
    text = f"If one fell to half its rate, {_percent(now)} of runs would catch it"
    for more in _MORE_TRIALS:
        if found.caught(more) - now >= _WORTH_SAYING:
            return f"{text}, or {_percent(found.caught(more))} with --agentsuite-trials={more}"
    return text


def _weak(found: Protection) -> Iterator[str]:
    for is_short, (why, remedy) in _WEAKNESSES.items():
        weak, promising = (
            [entry for entry in entries if (entry.attempts < LONG_TALLY) is is_short]
            for entries in (found.weak, found.promising)
        )
        if weak:
            names = some([f"{entry.case} ({entry.tally})" for entry in weak], 6)
            yield f"{why} to protect against anything but total failure: {names}"
        if promising:
            yield f"{len(promising):,} of these would be protected {remedy}, if their rates hold"
        elif weak:
            yield "twice the attempts would hardly help these"


def _percent(chance: float) -> str:
    """To the nearest 5%, as it is an estimate, and so never 100%."""
    percent = min(round(chance * 20) * 5, 95)
    return f"about {percent}%" if percent else "under 5%"
