"""``agentsuite accept``."""

import argparse

from pytest_agentsuite.cli import shared
from pytest_agentsuite.reports import summary
from pytest_agentsuite.runs import accepted, baseline_behind, save_stored
from pytest_agentsuite.storage import runs
from pytest_agentsuite.storage.baselines import NoPass
from pytest_agentsuite.wording import inert

EXAMPLE = "agentsuite accept fifo-overflow --baseline=main"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help="id or id[agent] (default: all)")
    shared.add_run_option(parser)
    parser.add_argument(
        "--baseline", metavar="X", help="the baseline to change (default: the run's, else main)"
    )


def run(args: argparse.Namespace) -> int:
    stored = runs.read_finished_run(folder := shared.run_folder(args.run))
    own = stored.baseline.name if stored.baseline and stored.baseline.is_stored else "main"
    name = args.baseline or stored.save_as or own
    chosen, gated = accepted(stored, args.cases), baseline_behind(stored)
    try:
        saved, places = save_stored(shared.shelf_for, name, chosen, gated, stored.id, folder)
    except NoPass as error:
        print(f"{name} was not saved: {error}")
        return 1
    print(f"from {stored.id}")
    for key, (before, after) in saved.changed.items():
        if before != "passed":  # A lost pass gets a warning of its own below.
            print(inert(f"changed      {key}: {before or 'absent'} → {after or 'absent'}"))
    if not saved.changed:
        print("no outcome changed")
    for trip in () if args.cases else stored.verdict.trips:
        if trip.kind in ("cost", "tokens"):
            print(inert(f"ACCEPTED     {trip.message}"))
    for line in summary.saving(saved, name, places):
        print(line.text)
    return 0
