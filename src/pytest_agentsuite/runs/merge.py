"""Merging the runs of several shards into one."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.saving import Saved
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.run import Coverage, Run
from pytest_agentsuite.records.sources import Sources
from pytest_agentsuite.runs import ShelfFor, baseline_behind, difference, save_stored
from pytest_agentsuite.runs.before import Copies, keep_before, keep_blame
from pytest_agentsuite.runs.sources import differences
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.wording import count, some


def merge(
    root: Path, names: Sequence[str], against: str | None, save_as: str | None, shelf_for: ShelfFor
) -> tuple[Run, Path, tuple[Saved, list[str]] | None]:
    """Store the named shards as one new run. Gives the run, its folder, and what was saved."""
    folders = [folder for name in names for folder in runs.find_shards(root, Path.cwd(), name)]
    for folder in folders:
        if sum(folder.samefile(other) for other in folders) > 1:
            raise SuiteError(f"{folder}: is given more than once; give each shard exactly once")
    shards = {str(folder): runs.read_finished_run(folder) for folder in folders}
    sources = _common_sources(shards)
    merged = joined(shards)
    if not all(found.complete for found in sources):
        merged.remarks.append("the shards had too many files outside git to compare them all")
    merged.save_as = save_as
    briefs = [brief for shard in shards.values() for brief in shard.briefs]
    baseline = baseline_behind(*shards.values())
    if baseline:
        baseline.transcripts = Copies(folders)
    if against is not None:
        baseline = shelf_for(against).read(against)
        if {key.case for key in baseline.entries}.isdisjoint(brief.case for brief in briefs):
            raise SuiteError(f"{against} shares no case with the shards; check its name")
    gated = merged.baseline
    conclude(merged, briefs, baseline)
    keep_blame(merged, gated)
    texts = {version: text for f in folders for version, text in runs.read_texts(f).items()}
    target = layout.new_folder(root)
    keep_before(merged, baseline, target, texts)
    _store(merged, folders, target)
    if sources:
        sources[0].outputs = sorted({name for found in sources for name in found.outputs})
        runs.write_sources(target, sources[0])
    for folder in folders:
        with contextlib.suppress(OSError):
            (folder / layout.MERGED).touch()
    if save_as is not None and merged.verdict.passed:
        began = min(shard.id for shard in shards.values())
        try:
            return merged, target, save_stored(shelf_for, save_as, merged, baseline, began, target)
        except SuiteError as error:
            merged.verdict.fail("not-saved", f"{save_as} was not saved: {error}")
            runs.write_run(target, merged)
    return merged, target, None


def _common_sources(shards: Mapping[str, Run]) -> list[Sources]:
    """The shards' records of their files and settings. Raises `SuiteError` if two differ."""
    sources = {
        name: found
        for name, run in shards.items()
        if run.shard and (found := runs.read_sources(Path(name)))
    }
    for one, other in itertools.combinations(sources, 2):
        if changed := differences(sources[one], sources[other]).names:
            raise SuiteError(
                f"{other}: differs from {one} in its agents' code, or what it uses: "
                f"{some(changed, 3)}; run all shards with the same files and settings"
            )
    return list(sources.values())


def _store(run: Run, shards: Sequence[Path], folder: Path) -> None:
    """Write a concluded run, giving each row of the shards the change that the run found."""
    changes = {delta.key: delta.change for delta in run.changes}
    run.id = folder.name
    with contextlib.closing(runs.RowWriter(folder)) as rows:
        for result in itertools.chain.from_iterable(map(runs.read_results, shards)):
            result.brief.change = changes[result.brief.key]
            rows.append(result.brief.key, encode_row(result))
    runs.write_run(folder, run)


def joined(shards: Mapping[str, Run]) -> Run:
    """One run from all its shards, with no verdict yet. The keys name the shards in errors."""
    (first_name, first), *others = shards.items()
    for name, run in shards.items():
        if run.shard is None:
            raise SuiteError(f"{name}: is not a shard; run each with --agentsuite-shard=K/N")
    for name, run in others:
        if what := difference(first, run) or _other_setup(first, run):
            raise SuiteError(
                f"{name}: differs from {first_name} in {what}; "
                "run all shards on one commit, with the same options"
            )
    total = first.shard[1] if first.shard else 0
    numbers = Counter(run.shard[0] for run in shards.values() if run.shard)
    for number in range(1, total + 1):
        if numbers[number] != 1:
            problem = "is given more than once" if numbers[number] else "is missing"
            raise SuiteError(f"shard {number}/{total} {problem}; give each shard exactly once")
    parts = [run.coverage for run in shards.values()]
    coverage = Coverage(
        left_out=sorted(set(parts[0].left_out).intersection(*(p.left_out for p in parts))),
        filters=list({f: 0 for p in parts for f in p.filters if "--agentsuite-shard" not in f}),
        unrun=[unrun for part in parts for unrun in part.unrun],
        faults=list({fault: 0 for part in parts for fault in part.faults}),
        unloaded=any(part.unloaded for part in parts),
    )
    if others_failed := sum(run.other_failures for run in shards.values()):
        coverage.faults.append(f"{count(others_failed, 'other test')} failed in the shards")
    remark = f"merged from {total} shards"
    merged = dataclasses.replace(
        first, shard=None, coverage=coverage, remarks=[remark], save_as=None
    )
    merged.blame = sorted(
        (blame for run in shards.values() for blame in run.blame), key=lambda b: (b.agent, b.case)
    )
    merged.warnings = list({text: 0 for run in shards.values() for text in run.warnings})
    merged.transcripts = all(run.transcripts for run in shards.values())
    paths = [run.paths for run in shards.values()]  # None at all stands for the whole suite.
    merged.paths = list(dict.fromkeys(itertools.chain(*paths))) if all(paths) else []
    tokens = [run.other_tokens for run in shards.values()]
    costs = [run.other_cost for run in shards.values()]
    merged.other_tokens = None if None in tokens else sum(filter(None, tokens))
    merged.other_cost = None if None in costs else sum(filter(None, costs))
    return merged


def _other_setup(one: Run, other: Run) -> str | None:
    """The first setting in which two shards differ."""
    pairs: dict[str, tuple[object, object]] = {
        "the number of shards": (one.shard and one.shard[1], other.shard and other.shard[1]),
        "its agents' code, or the release that stored it": (one.code, other.code),
        "its gate settings": (one.policy, other.policy),
        "its trials": ((one.trials, one.confirm), (other.trials, other.confirm)),
        "its --agentsuite-replay": (one.replay, other.replay),
        # A git:REF baseline is run again for each shard, so only its versions are the same.
        "its baseline": tuple(  # type: ignore[dict-item]
            run.baseline and (run.baseline.name, run.baseline.versions.declared)
            for run in (one, other)
        ),
    }
    return next((what for what, (left, right) in pairs.items() if left != right), None)
