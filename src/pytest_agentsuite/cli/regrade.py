"""``agentsuite regrade``."""

import argparse

from pytest_agentsuite.cli import shared
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin.startup import open_suite
from pytest_agentsuite.runs.regrade import own_baseline, regraded
from pytest_agentsuite.storage import layout, runs

EXAMPLE = "agentsuite regrade --baseline=main"


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_run_option(parser)
    parser.add_argument("--baseline", metavar="X", help="gate against X (default: as the run did)")


def run(args: argparse.Namespace) -> int:
    opened = open_suite()
    suite = opened.suite
    if problems := suite.problems:
        raise SuiteError(*problems)
    source = layout.find_run(suite.root, opened.shelf.cwd, args.run)
    old = runs.read_finished_run(source)
    name, shelf = args.baseline, opened.shelf
    baseline = own_baseline(old, source, shelf) if name is None else shelf.read(name)
    new, folder = regraded(suite, old, source, baseline)
    return shared.show(new, folder=folder)
