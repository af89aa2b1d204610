"""The gate's decision on a run: against the baseline, and against each agent's fixed targets."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from pytest_agentsuite.gate.compare import UNLOADED, compare, is_quarantined
from pytest_agentsuite.gate.sampling import planned_trials
from pytest_agentsuite.gate.statistics import measure
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Acceptance, Baseline, Policy, Run, Trip, Verdict
from pytest_agentsuite.records.spend import increase_limits
from pytest_agentsuite.wording import count, some


def assess(targets: Acceptance, briefs: Sequence[Brief]) -> Iterator[tuple[bool, str]]:
    """For each target, whether it is met, and the figure in words. An unknown figure is unmet."""
    # Errors are in no rate, and a quarantine keeps them from failing the run.
    metrics, worst = measure(briefs), measure([_at_worst(brief) for brief in briefs])
    if metrics.skipped and not targets.allow_skipped:
        yield False, f"{count(metrics.skipped, 'case')} skipped (allow_skipped is false)"
    if metrics.skipped == metrics.cases:
        return
    for name, what, figure, at_worst in (
        ("min_detected", "detected", metrics.detection_rate, worst.detection_rate),
        ("min_located", "located", metrics.located_rate, worst.located_rate),
        (
            "max_false_positives",
            "false positives",
            metrics.false_positive_rate,
            worst.false_positive_rate,
        ),
        ("max_p95_seconds", "p95 seconds", metrics.p95_seconds, metrics.p95_seconds),
    ):
        limit = getattr(targets, name)
        if limit is None:
            continue
        if figure is None or at_worst is None:
            yield False, f"{what} unknown ({name} is {limit:g})"
            continue
        words, met = f"{what} {figure:.4g} ({name} is {limit:g})", _meets(name, at_worst, limit)
        if _meets(name, figure, limit) and not met:
            words += f" only without {count(metrics.errors, 'unverified case')}"
        yield met, words


def _at_worst(brief: Brief) -> Brief:
    if brief.outcome != "error":
        return brief
    return replace(brief, outcome="failed", detected=False, located=False, false_positive=True)


def _meets(name: str, figure: float, limit: float) -> bool:
    return figure >= limit if name.startswith("min_") else figure <= limit


Shown = Literal["passed", "failed", "xfailed", "error", "skipped"]


def shown_as(now: Brief, policy: Policy, *, saving: bool) -> Shown:
    """What pytest is to show for a result whose ``change`` has been set."""
    if is_quarantined(now):
        return "xfailed"
    if now.outcome != "failed":
        return now.outcome
    if now.change == "unverified":
        return "error"
    if now.change is None:
        return "xfailed" if saving or now.xfail else "failed"
    return "failed" if now.change == "regressed" and not policy.allowed_regressions else "xfailed"


def conclude(run: Run, briefs: Iterable[Brief], baseline: Baseline | None) -> None:
    """Fill in the run's changes, metrics and verdict. Whatever judges a run comes through here."""
    began_with, run.baseline = run.baseline, baseline.against if baseline else None
    run.changes = compare(baseline, briefs, run.coverage, run.policy.retired)
    by_agent = defaultdict(list)
    for delta in run.changes:
        if delta.now:
            delta.now.change = delta.change
            by_agent[delta.agent].append(delta.now)
    if run.versions.watched:
        from pytest_agentsuite.gate.setups import note_versions

        note_versions(run, baseline)
    run.metrics = {agent: measure(briefs) for agent, briefs in by_agent.items()}
    verdict = Verdict(partial=bool(run.coverage.left_out), trips=list(_trips(run)))
    verdict.notes += run.remarks
    if run.confirm and baseline:
        _hold_to_bars(run, baseline, verdict)
    if increase_limits(run.policy):
        from pytest_agentsuite.gate.cost import hold_to_limits

        hold_to_limits(run, verdict, began_with)
    spent = [f"{run.other_tokens:,} tokens"] if run.other_tokens else []
    spent += [f"${run.other_cost:g}"] if run.other_cost else []
    if spent:
        verdict.notes.append(f"also spent, on attempts that left no result: {' and '.join(spent)}")
    _apply_acceptance(run, verdict)
    verdict.passed = not verdict.trips
    run.verdict = verdict


def _hold_to_bars(run: Run, baseline: Baseline, verdict: Verdict) -> None:
    from pytest_agentsuite.gate.bars import Bars, census_of
    from pytest_agentsuite.gate.decline import declines

    assert run.baseline
    census = run.baseline.census = census_of(baseline)
    bars = Bars(census, run.policy.confirm, planned_trials(run.trials))
    # A stored run may have been confirmed against another baseline, with lower bars.
    fallen = [
        f"{now.key} ({before.tally} before, {now.tally} now)"
        for before, now in ((d.before, d.now) for d in run.changes if d.change == "passing")
        if before and now and now.tally.failures and not (now.mark or now.quarantine)
        if any(bar.decide(now.tally) == "failed" for bar in bars.of(before))
    ]
    regressed = sum(delta.change == "regressed" for delta in run.changes)
    if fallen and len(fallen) + regressed > run.policy.allowed_regressions:
        verdict.trips.append(Trip("fallen", f"too few passes for this baseline: {some(fallen)}"))
    verdict.trips += declines(run, bars)
    if run.shard:
        verdict.notes.append('a decline over all shards shows only in "agentsuite merge"')


def _trips(run: Run) -> Iterator[Trip]:
    policy, briefs = run.policy, run.briefs
    changes = Counter(delta.change for delta in run.changes)
    if changes["regressed"] > policy.allowed_regressions:
        fail = count(changes["regressed"], *_NOW_FAIL)
        yield Trip("regressed", f"{fail} ({policy.allowed_regressions} allowed)")
    saving = run.save_as is not None
    if run.baseline is None:
        shown = Counter(shown_as(brief, policy, saving=saving) for brief in briefs)
        changes["unverified"] += shown["error"]
        if shown["failed"]:
            yield Trip("failed", f"{count(shown['failed'], 'case')} failed")
    if changes["unverified"]:
        yield Trip("unverified", f"could not verify {count(changes['unverified'], 'case')}")
    if changes["missing"] and run.coverage.unloaded:
        yield Trip("missing", f"{count(changes['missing'], 'previously passing case')} {UNLOADED}")
    elif changes["missing"]:
        yield Trip("missing", f"{count(changes['missing'], *_GONE)} from the suite")
    if changes["new-failing"] and policy.new_failures == "fail":
        fail = count(changes["new-failing"], "new case fails", "new cases fail")
        yield Trip("new-failing", f"{fail} (new_failures: fail)")
    unsaved = changes["fixed"] + changes["new-passing"]
    stored = run.baseline and run.baseline.is_stored
    if unsaved and policy.unsaved_passes == "fail" and stored and not saving:
        passes = count(unsaved, "pass is", "passes are")
        yield Trip("unsaved-passes", f"{passes} not in the baseline (unsaved_passes: fail)")
    # It is no fault if a shard has no earlier pass, or if a filter's cases have none but all pass
    # today.
    if run.baseline and run.baseline.name.startswith("git:") and not run.shard:
        ran = (delta.before for delta in run.changes if delta.before and delta.before.attempts)
        at_stake = changes["failing"] or changes["new-failing"] or not run.coverage.left_out
        if at_stake and not any(entry.outcome == "passed" for entry in ran):
            nothing = f"none of these cases passes at {run.baseline.name}"
            yield Trip("no-pass", f"{nothing}, so the comparison could catch nothing")
    for fault in run.coverage.faults:
        yield Trip("fault", fault)
    if not run.coverage.faults and all(brief.outcome == "skipped" for brief in briefs):
        nothing = "this shard has no case; use fewer shards" if run.shard else "no case ran"
        yield Trip("empty", "every case was skipped" if briefs else nothing)


_NOW_FAIL = ("previously passing case now fails", "previously passing cases now fail")
_GONE = ("previously passing case is gone", "previously passing cases are gone")


def _apply_acceptance(run: Run, verdict: Verdict) -> None:
    incomplete = {key.agent for key in run.coverage.left_out}
    for agent, targets in run.policy.acceptance.items():
        if agent not in run.metrics:
            if agent not in incomplete:
                verdict.trips.append(Trip("acceptance", f"acceptance of {agent}: no case ran"))
            continue
        figures = list(assess(targets, [brief for brief in run.briefs if brief.agent == agent]))
        unmet = ", ".join(figure for met, figure in figures if not met)
        every = ", ".join(figure for _, figure in figures) or "nothing to measure"
        if agent in incomplete:
            verdict.notes.append(f"acceptance of {agent}, not enforced on a partial run: {every}")
        elif unmet:
            verdict.trips.append(Trip("acceptance", f"acceptance of {agent} is unmet: {unmet}"))
        else:
            verdict.notes.append(f"acceptance of {agent} is met: {every}")
