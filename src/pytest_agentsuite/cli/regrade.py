"""``agentsuite regrade``."""

import argparse
import dataclasses

from pytest_agentsuite.cli import shared
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.pytest_plugin.startup import open_suite
from pytest_agentsuite.records.result import TESTS, Key
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runs import baseline_behind
from pytest_agentsuite.runs.regrade import Regrader
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.suite.versions import suite_fingerprint
from pytest_agentsuite.wording import count, some

EXAMPLE = "agentsuite regrade --baseline=main"


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_run_option(parser)
    parser.add_argument("--baseline", metavar="X", help="gate against X (default: as the run did)")


def run(args: argparse.Namespace) -> int:
    opened = open_suite([TESTS])
    suite = opened.suite
    if problems := suite.problems:
        raise SuiteError(*problems)
    source = layout.find_run(suite.root, opened.shelf.cwd, args.run)
    old = runs.read_finished_run(source)
    baseline = baseline_behind(old) if args.baseline is None else opened.shelf.read(args.baseline)
    runner = Runner(
        suite,
        Ledger(None),
        seed=old.seed,
        trials=old.trials,
        confirm=old.confirm,
        baseline=baseline,
    )
    regrader = Regrader(suite, runner, old, source)
    cases = {Key(case.id, agent.name): case for _, case, agent in suite.pairs()}
    target = layout.new_folder(suite.root)
    briefs, flipped, rows = [], [], runs.RowWriter(target)
    try:
        for result in runs.read_results(source):
            key, was = result.brief.key, result.brief.outcome
            if key not in cases and key.agent != TESTS:
                continue
            result = regrader.regrade(result, cases.get(key))
            brief = result.brief
            rows.append(key, encode_row(result))
            briefs.append(brief)
            flipped += [f"{key} ({was} → {brief.outcome})"] if brief.outcome != was else []
    finally:
        rows.close()

    remarks = [f"regraded from {old.id}: {count(len(flipped), 'outcome')} changed"]
    remarks[0] += f": {some(flipped)}" if flipped else ""
    if regrader.kept:
        kept = ", ".join(f"{name} ({times})" for name, times in sorted(regrader.kept.items()))
        remarks.append(
            f"kept as stored, for want of the workspace or the unredacted answer: {kept}"
        )
    if regrader.changed:
        remarks.append(f"the answers are from before a change to {some(regrader.changed, 3)}")
    # A case that was added since has no answer to grade.
    added = cases.keys() - {delta.key for delta in old.changes} - set(old.coverage.left_out)
    coverage = dataclasses.replace(
        old.coverage,
        left_out=sorted({*old.coverage.left_out, *added}),
        filters=old.coverage.filters + ["having no stored answer"] * bool(added),
    )
    new = dataclasses.replace(
        old,
        id=target.name,
        policy=suite.config.settings.policy,
        suite=suite_fingerprint(suite),
        coverage=coverage,
        remarks=remarks,
        save_as=None,
    )
    conclude(new, briefs, baseline)
    if sources := runs.read_sources(source):
        runs.write_sources(target, sources)
    runs.write_run(target, new)
    return shared.show(new, folder=target)
