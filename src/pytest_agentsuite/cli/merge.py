"""``agentsuite merge``."""

import argparse
import contextlib
import itertools
from pathlib import Path

from pytest_agentsuite.cli import shared
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.reports.summary import Line, saving
from pytest_agentsuite.runs import baseline_behind, joined
from pytest_agentsuite.runs.sources import differences
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.wording import some

EXAMPLE = "agentsuite merge shards/* --baseline=main"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shards", nargs="+", metavar="DIR", help="each shard's run, or a folder that holds them"
    )
    parser.add_argument("--baseline", metavar="X", help="gate against X (default: as the shards)")
    parser.add_argument("--save-baseline", metavar="X", help="save as X if the gate holds")


def run(args: argparse.Namespace) -> int:
    folders = [folder for name in args.shards for folder in _runs_in(name)]
    for folder in folders:
        if sum(folder.samefile(other) for other in folders) > 1:
            raise SuiteError(f"{folder}: is given more than once; give each shard exactly once")
    shards = {str(folder): runs.read_finished_run(folder) for folder in folders}
    sources = {
        name: found
        for name, run in shards.items()
        if run.shard and (found := runs.read_sources(Path(name)))
    }
    for one, other in itertools.combinations(sources, 2):
        if changed := differences(sources[one], sources[other]):
            raise SuiteError(
                f"{other}: differs from {one} in its agents' code, or what it uses: "
                f"{some(changed, 3)}; run all shards with the same files and settings"
            )
    merged = joined(shards)
    if not all(found.complete for found in sources.values()):
        merged.remarks.append("the shards had too many files outside git to compare them all")
    merged.save_as = args.save_baseline
    briefs = [brief for shard in shards.values() for brief in shard.briefs]
    baseline = baseline_behind(*shards.values())
    if args.baseline is not None:
        baseline = shared.shelf_for(args.baseline).read(args.baseline)
        if {key.case for key in baseline.entries}.isdisjoint(brief.case for brief in briefs):
            raise SuiteError(f"{args.baseline} shares no case with the shards; check its name")
    conclude(merged, briefs, baseline)
    target = layout.new_folder(shared.suite_root())
    shared.store(merged, (row for folder in folders for row in runs.read_results(folder)), target)
    if sources:
        first = next(iter(sources.values()))
        first.outputs = sorted({name for found in sources.values() for name in found.outputs})
        runs.write_sources(target, first)
    for folder in folders:
        with contextlib.suppress(OSError):
            (folder / layout.MERGED).touch()
    lines = []
    if (name := args.save_baseline) is not None:
        lines = [Line(f"{name} was not saved")]
        if merged.verdict.passed:
            try:
                began = min(shard.id for shard in shards.values())
                saved, places = shared.save(name, merged, baseline, began)
                lines = saving(saved, name, places)
            except SuiteError as error:
                merged.verdict.fail("not-saved", f"{name} was not saved: {error}")
                runs.write_run(target, merged)
    return shared.show(merged, *lines, folder=target)


def _runs_in(name: str) -> list[Path]:
    path = Path(name)
    if path.is_dir() and not (path / layout.RUN).exists():
        found = sorted(file.parent for file in path.rglob(layout.RUN))
        # Beside its shards a folder may hold an earlier merge, or the old side of a git:REF.
        if shards := [folder for folder in found if runs.is_shard(folder)]:
            return shards
    return [shared.run_folder(name)]
