"""Runs and baselines made from one another: for comparing, accepting and merging."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from pytest_agentsuite import wording
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.gate.compare import is_quarantined
from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Baseline, Coverage, Delta, Entry, Run, Verdict


def as_baseline(run: Run) -> Baseline:
    """The run's own results. If a case has none there, its failure in another run is unverified."""
    unrun = (Entry(u.case, u.agent, u.area, "error", 0, 0, "") for u in run.coverage.unrun)
    entries = {entry.key: entry for entry in (*unrun, *map(entry_of, run.briefs))}
    return Baseline(entries, run.versions, run.id, run.id)


def as_briefs(baseline: Baseline) -> list[Brief]:
    return [
        Brief(
            entry.case,
            entry.agent,
            entry.area,
            entry.outcome,
            definition=entry.definition,
            passes=entry.passes,
            tries=entry.attempts,
            tokens=entry.tokens,
            cost=entry.cost,
        )
        for entry in baseline.entries.values()
    ]


def baseline_behind(*runs: Run) -> Baseline | None:
    """What these runs were gated against, as far as it bore on them."""
    if (against := runs[0].baseline) is None:
        return None
    entries = {delta.key: delta.before for run in runs for delta in run.changes if delta.before}
    return Baseline(entries, against.versions, against.run, against.name, against.source)


def accepted(run: Run, names: Sequence[str]) -> Run:
    """The run as it is to be saved on purpose: whole, or only the named cases."""
    chosen = [delta for delta in run.changes if not names or _is_named(delta, names)]
    for name in names:
        if not any(_is_named(delta, [name]) for delta in chosen):
            ids = {delta.case for delta in run.changes}
            remedy = suggest(name, ids) if len(ids) < 20 else "see agentsuite report"
            raise SuiteError(f'{run.id} has no case "{name}"; {remedy}')
    unknown = [
        str(delta.key)
        for delta in chosen
        if delta.change != "missing"
        and (delta.now is None or (delta.now.outcome == "error" and not is_quarantined(delta.now)))
    ]
    if unknown:
        raise SuiteError(
            f"{run.id} could not verify {wording.some(unknown)}; run again, or name the others"
        )
    for trip in () if names else run.verdict.trips:
        if trip.kind in ("fault", "acceptance", "empty"):
            raise SuiteError(f"{run.id} cannot be accepted whole: {trip.message}; name its cases")
    # With no baseline to its name, a failure that was a pass is saved rather than tolerated.
    verdict = Verdict(partial=run.verdict.partial or bool(names))
    return dataclasses.replace(run, baseline=None, changes=chosen, verdict=verdict)


def _is_named(delta: Delta, names: Sequence[str]) -> bool:
    return delta.case in names or str(delta.key) in names


def joined(shards: Mapping[str, Run]) -> Run:
    """The run of which these, by the names that errors use, are all the shards. Not concluded."""
    (first_name, first), *others = shards.items()
    for name, run in shards.items():
        if run.shard is None:
            raise SuiteError(f"{name}: is not a shard; run each with --agentsuite-shard=K/N")
    for name, run in others:
        if difference := _difference(first, run):
            raise SuiteError(
                f"{name}: differs from {first_name} in {difference}; "
                "run all shards on one commit, with the same options"
            )
    count = first.shard[1] if first.shard else 0
    numbers = Counter(run.shard[0] for run in shards.values() if run.shard)
    for number in range(1, count + 1):
        if numbers[number] != 1:
            problem = "is given more than once" if numbers[number] else "is missing"
            raise SuiteError(f"shard {number}/{count} {problem}; give each shard exactly once")
    parts = [run.coverage for run in shards.values()]
    coverage = Coverage(
        left_out=sorted(set(parts[0].left_out).intersection(*(p.left_out for p in parts))),
        filters=list({f: 0 for p in parts for f in p.filters if "--agentsuite-shard" not in f}),
        unrun=[unrun for part in parts for unrun in part.unrun],
        faults=list({fault: 0 for part in parts for fault in part.faults}),
    )
    if others_failed := sum(run.other_failures for run in shards.values()):
        coverage.faults.append(f"{wording.count(others_failed, 'other test')} failed in the shards")
    remark = f"merged from {count} shards"
    merged = dataclasses.replace(
        first, shard=None, coverage=coverage, remarks=[remark], save_as=None
    )
    tokens = [run.other_tokens for run in shards.values()]
    costs = [run.other_cost for run in shards.values()]
    merged.other_tokens = None if None in tokens else sum(filter(None, tokens))
    merged.other_cost = None if None in costs else sum(filter(None, costs))
    return merged


def _difference(one: Run, other: Run) -> str | None:
    a, b = one.versions, other.versions
    pairs: dict[str, tuple[object, object]] = {
        "the number of shards": (one.shard and one.shard[1], other.shard and other.shard[1]),
        "its commit": (a.commit, b.commit),
        "the plugin's version": (a.plugin, b.plugin),
        "its cases": (one.suite, other.suite),
        "its agents": (a.agents.keys(), b.agents.keys()),
        **{f"the versions of {name}": (a.agents[name], b.agents.get(name)) for name in a.agents},
        "its agents' code, or the release that stored it": (one.code, other.code),
        "its gate settings": (one.policy, other.policy),
        "its trials": ((one.trials, one.confirm), (other.trials, other.confirm)),
        # A git:REF baseline is run anew for each shard, so that only its versions are the same.
        "its baseline": tuple(  # type: ignore[dict-item]
            run.baseline and (run.baseline.name, run.baseline.versions) for run in (one, other)
        ),
    }
    return next((what for what, (left, right) in pairs.items() if left != right), None)
