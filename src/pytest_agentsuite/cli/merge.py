"""``agentsuite merge``."""

import argparse

from pytest_agentsuite.cli import shared
from pytest_agentsuite.reports.summary import saving
from pytest_agentsuite.reports.view import Line
from pytest_agentsuite.runs.merge import merge

EXAMPLE = "agentsuite merge shards/* --baseline=main"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shards", nargs="+", metavar="DIR", help="each shard's run, or a folder that holds them"
    )
    parser.add_argument("--baseline", metavar="X", help="gate against X (default: as the shards)")
    parser.add_argument("--save-baseline", metavar="X", help="save as X if the gate holds")


def run(args: argparse.Namespace) -> int:
    root, name = shared.suite_root(), args.save_baseline
    merged, folder, saved = merge(root, args.shards, args.baseline, name, shared.shelf_for)
    lines = [] if name is None else [Line(f"{name} was not saved")]
    return shared.show(
        merged, *(saving(saved[0], name, saved[1]) if saved else lines), folder=folder
    )
