"""Working with whole runs. This file compares runs and saves them as baselines."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_agentsuite import wording
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.gate.compare import is_quarantined
from pytest_agentsuite.gate.saving import Saved, entry_of
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Baseline, Delta, Entry, Policy, Run, Verdict
from pytest_agentsuite.records.spend import has_more_than_answers, scaled
from pytest_agentsuite.storage import layout
from pytest_agentsuite.storage.baselines import Shelf, save_run
from pytest_agentsuite.storage.runs import Answers
from pytest_agentsuite.suite.config import find_config

ShelfFor = Callable[[str], Shelf]
"""Gives the shelf that holds the baseline of a name."""


def as_baseline(run: Run) -> Baseline:
    """A run's results as a baseline. A case that did not run counts as an error."""
    unrun = (Entry(u.case, u.agent, u.area, "error", 0, 0, "") for u in run.coverage.unrun)
    entries = {entry.key: entry for entry in (*unrun, *map(entry_of, run.briefs))}
    return Baseline(entries, run.versions, run.id, run.id)


def as_run(baseline: Baseline, policy: Policy) -> tuple[Run, list[Brief]]:
    """A baseline as a run to judge. It has none of the figures that ``acceptance`` needs."""
    policy = dataclasses.replace(policy, acceptance={})
    return Run(baseline.name, 0, baseline.versions, policy, True), [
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
            setups=tuple(setup._replace(replaced=False) for setup in entry.setups),
            score=entry.score,
            per_attempt=entry.per_attempt,
            judge_spent=has_more_than_answers(entry),
        )
        for entry in (scaled(one, one.attempts or 1) for one in baseline.entries.values())
    ]


def compared(run: Run, briefs: list[Brief], baseline: Baseline, before: str, after: str) -> Run:
    """The run, gated against another baseline. ``before`` and ``after`` name them in messages."""
    known = {brief.case for brief in briefs} | {key.case for key in run.coverage.left_out}
    if not any(key.case in known for key in baseline.entries):
        raise SuiteError(f"{before} and {after} share no case; check both names")
    if not any(entry.outcome == "passed" for entry in baseline.entries.values()):
        raise SuiteError(
            f"no case passes in {before}, so nothing could regress; compare with another"
        )
    run = dataclasses.replace(run, save_as=None, remarks=[f"{after} compared with {before}"])
    conclude(run, briefs, baseline)
    return run


def baseline_behind(*runs: Run) -> Baseline | None:
    """The baseline that these runs were gated against, with the entries that they stored."""
    if (against := runs[0].baseline) is None:
        return None
    entries = {delta.key: delta.before for run in runs for delta in run.changes if delta.before}
    baseline = Baseline(entries, against.versions, against.run, against.name, against.source)
    # Each shard runs its own part of a git:REF, and only all of them together are the baseline.
    if all(run.baseline and run.baseline.census == against.census for run in runs):
        baseline.census = None if runs[1:] and not against.is_stored else against.census
    return baseline


def difference(one: Run, other: Run) -> str | None:
    """The first sign that two runs tested different things, so that they cannot be joined."""
    a, b = one.versions.declared, other.versions.declared
    differs = {
        "the commit": a.commit != b.commit,
        "the plugin's version": a.plugin != b.plugin,
        "the cases": one.suite != other.suite,
        "the agents": a.agents.keys() != b.agents.keys(),
        **{
            f"the {name} of {agent}": a.agents[agent].get(name) != b.agents[agent].get(name)
            for agent in sorted(a.agents.keys() & b.agents.keys())
            for name in a.agents[agent] | b.agents[agent]
        },
    }
    return next(filter(differs.get, differs), None)


def accepted(run: Run, names: Sequence[str]) -> Run:
    """The part of a run that ``agentsuite accept`` saves: all of it, or the named cases."""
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
        if trip.kind == "decline":
            raise SuiteError(
                f"{run.id} has too few attempts to set new pass rates after a decline; "
                "save the baseline again, with --agentsuite-trials=auto and without --baseline"
            )
        if trip.kind in ("fault", "acceptance", "empty"):
            raise SuiteError(f"{run.id} cannot be accepted whole: {trip.message}; name its cases")
    # Without its baseline, a regression is saved as a failure, and the old pass is not kept.
    verdict = Verdict(partial=run.verdict.partial or bool(names))
    return dataclasses.replace(run, baseline=None, changes=chosen, verdict=verdict)


def _is_named(delta: Delta, names: Sequence[str]) -> bool:
    return delta.case in names or str(delta.key) in names


def save_stored(
    shelf_for: ShelfFor, name: str, run: Run, gated: Baseline | None, began: str, folder: Path
) -> tuple[Saved, list[str]]:
    """`save_run` for a run from the past. ``began`` is the id of the run that gave its results."""
    shelf = shelf_for(name)
    existing = shelf.check_writable(name)
    with contextlib.suppress(SuiteError):  # They may have been turned off since the run.
        if not find_config(shelf.root, shelf.root).settings.transcripts:
            run = dataclasses.replace(run, transcripts=False)
    source = None
    if gated and gated.against.is_stored:
        # A run stores the baseline's entries only for its own cases. A new baseline needs all.
        needs_all = not existing and run.coverage.left_out
        try:
            home, is_file = shelf_for(gated.name), layout.is_baseline_path(gated.name)
            source = home.read(str(home.root / gated.source) if is_file else gated.name)
        except SuiteError as error:
            if needs_all:
                raise SuiteError(
                    f'a partial run starts a new baseline from "{gated.name}", but {error}'
                ) from None
        gated = source if needs_all else gated
    # A gated run lists the cases that were gone. Any other that it lacks may have been added since.
    late = gated is not None or bool(existing and (existing.run or "") > began)
    return save_run(shelf, name, run, gated, late=late, answers=Answers(folder), source=source)
