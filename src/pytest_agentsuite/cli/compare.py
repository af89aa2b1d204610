"""``agentsuite compare A B``."""

import argparse
import re
import tempfile
from pathlib import Path

from pytest_agentsuite.cli import shared
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.run import Baseline, Run, Transcripts
from pytest_agentsuite.runs import as_baseline, as_run, compared
from pytest_agentsuite.runs.before import keep_blame, keep_both
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.suite.config import find_config

EXAMPLE = "agentsuite compare main results/run-20270131T120000.000000Z"


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a run's folder, a baseline's name, or a baseline's .json file"
    parser.add_argument("before", metavar="A", help=f"what to compare with: {what}")
    parser.add_argument("after", metavar="B", help="what to judge: the same")


def run(args: argparse.Namespace) -> int:
    (before, earlier), (after, later) = _open(args.before), _open(args.after)
    baseline = as_baseline(before) if isinstance(before, Run) else before
    baseline.transcripts = earlier
    if isinstance(after, Run):
        judged, briefs = after, after.briefs
    else:
        root = shared.suite_root()
        judged, briefs = as_run(after, find_config(root, root).settings.policy)
    gated = judged.baseline
    judged = compared(judged, briefs, baseline, args.before, args.after)
    keep_blame(judged, gated)
    with tempfile.TemporaryDirectory(prefix="agentsuite-compare-") as folder:
        keep_both(judged, baseline, later, Path(folder))
        return shared.show(judged, folder=Path(folder), is_kept=False)


def _open(name: str) -> tuple[Run | Baseline, Transcripts | None]:
    if layout.named_run(shared.suite_root(), Path.cwd(), name) or Path(name).name == layout.RUN:
        folder = shared.run_folder(name)
        return runs.read_finished_run(folder), runs.Answers(folder)
    if re.match(r"run-\d{8}T", Path(name).name) and not name.endswith(".json"):
        raise SuiteError(f"{name}: there is no such run; look in results/")
    baseline = shared.shelf_for(name).read(name)
    return baseline, baseline.transcripts
