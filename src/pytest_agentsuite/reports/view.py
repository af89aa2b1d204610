"""What every report shows of a run, as data: counts, version changes and what to do next."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from pytest_agentsuite.gate.compare import is_quarantined
from pytest_agentsuite.gate.statistics import paired_p, pass_power, wilson
from pytest_agentsuite.records.result import TESTS
from pytest_agentsuite.records.run import Delta, Run, Versions
from pytest_agentsuite.records.spend import spend
from pytest_agentsuite.wording import count, some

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
        sum(brief.outcome == "passed" for brief in now),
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
    cut_short = (s for s in run.briefs if s.outcome == "failed" and s.tries < run.trials)
    tallies = [*((s.passes, s.tries) for s in run.briefs), *((0, run.trials) for _ in cut_short)]
    if run.trials > 1 and (power := pass_power(tallies, run.trials)) is not None:
        parts.append(f"pass^{run.trials} {power:.0%}")
    if whole.regressed or whole.fixed:
        p = paired_p(whole.regressed, whole.fixed)
        shown = f"p = {p:.2f}" if p >= 0.01 else "p < 0.01"
        parts.append(f"{whole.regressed} broken against {whole.fixed} fixed: {shown}")
    return "; ".join(parts)


def advice_for(run: Run, paths: Sequence[str]) -> Iterator[str]:
    """``paths`` are the path arguments that the commands should repeat."""
    against, trips = run.baseline, {trip.kind for trip in run.verdict.trips}
    prefix = "--agentsuite-" if run.long_options else "--"
    gate = ["pytest", "--agentsuite", *([f"{prefix}baseline={against.name}"] if against else [])]
    agents = [text for text in run.coverage.filters if text.startswith("--agentsuite-agent=")]
    gate += [f"--agentsuite-trials={run.trials}"] if run.trials > 1 else []
    gate += ["--agentsuite-confirm"] if run.confirm else []
    # --lf knows only what failed in this checkout, which a run made from others did not.
    if "regressed" in trips and not run.policy.allowed_regressions and not run.remarks:
        seed = [f"--agentsuite-seed={run.seed}"] if run.trials > 1 or run.confirm else []
        yield f"rerun them:  {shlex.join([*gate, *seed, '--lf'])}"
    absent = {
        s.agent: s.absent_env for s in run.briefs if s.absent_env and s.change == "unverified"
    }
    if absent:
        others = sorted({delta.agent for delta in run.changes} - set(absent))
        only = [f"--agentsuite-agent={agent}" for agent in others]
        only += [f"{prefix}save-baseline={run.save_as}"] if run.save_as else []
        variables = ", ".join(sorted(set(absent.values())))
        leave = f", or leave {', '.join(absent)} out:  {shlex.join([*gate, *only, *paths])}"
        yield f"set {variables}{leave if others else ''}"
    missing = [delta.key for delta in run.changes if delta.change == "missing"]
    if missing and "fault" not in trips:
        entries = json.dumps([str(key) for key in missing[:3]], ensure_ascii=False)
        yield f"removed on purpose? Add to agentsuite.yaml:  retired: {entries}"
    unstable = {delta.agent for delta in run.changes if is_unstable(delta)}
    until = date.today() + timedelta(days=14)
    if unstable - {TESTS}:
        mark = f"{{quarantine: {{reason: unstable, until: {until}}}}}"
        yield f"to set an unstable case aside, add to its  marks: [{mark}]"
    if TESTS in unstable:
        mark = f'@pytest.mark.agentsuite_quarantine(reason="unstable", until="{until}")'
        yield f"to set an unstable test aside:  {mark}"
    unsaved = sum(delta.change in ("fixed", "new-passing") for delta in run.changes)
    if unsaved and against and against.is_stored and not run.save_as:
        agents = only if absent else agents
        save = shlex.join([*gate, f"{prefix}save-baseline={against.name}", *agents, *paths])
        yield f"{count(unsaved, 'new pass is', 'new passes are')} unprotected until saved:  {save}"
