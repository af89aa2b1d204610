"""The counts and version changes that every report shows, so that all show the same."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_agentsuite.gate.compare import is_quarantined
from pytest_agentsuite.gate.metrics import spend
from pytest_agentsuite.gate.statistics import paired_p, pass_power, wilson
from pytest_agentsuite.model.run import Delta, Run, Versions
from pytest_agentsuite.model.words import count, some

_FIRST = ("prompt", "model", "tools", "permissions")
_MOST_WARNINGS = 5


@dataclass
class Totals:
    """Over the cases of this run and the missing ones. Skipped cases count nowhere."""

    passed_before: int
    cases_before: int
    passed: int
    cases: int
    regressed: int
    fixed: int
    tokens_before: int | None
    cost_before: float | None
    tokens: int | None
    cost: float | None


def totals(deltas: Sequence[Delta]) -> Totals:
    before = [d.before for d in deltas if d.before and d.before.outcome in ("passed", "failed")]
    now = [d.now for d in deltas if d.now and d.now.outcome != "skipped"]
    return Totals(
        sum(entry.outcome == "passed" for entry in before),
        len(before),
        sum(score.outcome == "passed" for score in now),
        len(now),
        sum(delta.change == "regressed" for delta in deltas),
        sum(delta.change == "fixed" for delta in deltas),
        *spend(before),
        *spend(now),
    )


def kind_of(delta: Delta) -> str:
    """The change, or with no baseline what stands in for it."""
    now = delta.now
    if delta.change or now is None:
        return str(delta.change)
    if is_quarantined(now):
        return "quarantined"
    return "unverified" if now.outcome == "error" else now.outcome


def is_unstable(delta: Delta) -> bool:
    now = delta.now
    return bool(now and now.outcome == "passed" and now.passes < now.tries and not now.quarantine)


def by_area(run: Run) -> dict[tuple[str, str], list[Delta]]:
    """By (agent, area): the agents by name, and the largest area of each first."""
    groups = defaultdict(list)
    for delta in run.changes:
        groups[delta.agent, delta.area].append(delta)
    return dict(
        sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1]), group[0][1]))
    )


@dataclass
class VersionChange:
    agent: str
    changed: dict[str, tuple[str | None, str | None]]
    unchanged: list[str]


def version_changes(run: Run) -> list[VersionChange]:
    """For each agent that both the baseline and this run have."""
    changes, ran = [], {delta.agent for delta in run.changes}
    for agent, now in run.versions.agents.items():
        if agent not in ran:
            continue
        if run.baseline and (before := run.baseline.versions.agents.get(agent)) is not None:
            names = [n for n in dict.fromkeys([*_FIRST, *now, *before]) if n in now or n in before]
            pairs = {name: (before.get(name), now.get(name)) for name in names}
            changed = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
            changes.append(VersionChange(agent, changed, [n for n in names if n not in changed]))
    return changes


def commit_of(versions: Versions) -> str:
    return (versions.commit or "none")[:7] + (" with changes" if versions.dirty else "")


def headline(run: Run) -> str:
    """The verdict in a sentence or two."""
    verdict, whole = run.verdict, totals(run.changes)
    name = "GATE " if run.baseline else ""
    name += "PASSED" if verdict.passed else "FAILED"
    if verdict.partial:
        name += " (partial)"
    if not run.finished and not verdict.trips:
        return f"{name}: the run never finished."
    if verdict.passed:
        text = f"{name}: {whole.passed}/{whole.cases} pass"
        if whole.regressed:
            allowed = run.policy.allowed_regressions
            return f"{text}, with {count(whole.regressed, 'regression')} ({allowed} allowed)."
        quarantined = any(delta.change == "quarantined" for delta in run.changes)
        return f"{text}, and nothing regressed." if run.baseline and not quarantined else f"{text}."
    text = f"{name}: {'; '.join(trip.message for trip in verdict.trips)}."
    gain = whole.passed - whole.passed_before
    if gain > 0 and verdict.trips[0].kind == "regressed":
        text += f" The net gain of +{gain} hides {'it' if whole.regressed == 1 else 'them'}."
    return text


def left_out(run: Run) -> str | None:
    if not run.verdict.partial:
        return None
    cases = count(len(run.coverage.left_out), "case")
    return f"partial: {cases} left out by {some(run.coverage.filters) or 'a filter'}"


def warnings(run: Run) -> list[str]:
    lines = [f"warning: {warning}" for warning in run.warnings[:_MOST_WARNINGS]]
    if (more := len(run.warnings) - len(lines)) > 0:
        lines.append(f'and {count(more, "more warning")}; "agentsuite validate" lists them all')
    return lines


def context(run: Run) -> str | None:
    """How much the figures mean. It is never part of the verdict."""
    whole = totals(run.changes)
    if not whole.cases:
        return None
    low, high = wilson(whole.passed, whole.cases)
    rate = "pass rate of all agents" if len(run.metrics) > 1 else "pass rate"
    parts = [f"{rate} {whole.passed / whole.cases:.0%} (95% interval {low:.0%} to {high:.0%})"]
    # A case whose first failure ended it has failed all the same.
    cut_short = (s for s in run.scores if s.outcome == "failed" and s.tries < run.trials)
    tallies = [*((s.passes, s.tries) for s in run.scores), *((0, run.trials) for _ in cut_short)]
    if run.trials > 1 and (power := pass_power(tallies, run.trials)) is not None:
        parts.append(f"pass^{run.trials} {power:.0%}")
    if whole.regressed or whole.fixed:
        p = paired_p(whole.regressed, whole.fixed)
        shown = f"p = {p:.2f}" if p >= 0.01 else "p < 0.01"
        parts.append(f"{whole.regressed} broken against {whole.fixed} fixed: {shown}")
    return "; ".join(parts)
