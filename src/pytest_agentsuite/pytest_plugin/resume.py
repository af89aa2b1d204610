"""Picking up a run that was interrupted."""

from pathlib import Path

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin.options import Options
from pytest_agentsuite.records.result import Brief, Key
from pytest_agentsuite.records.run import Run
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runs.sources import changed_since
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import some


def resume(folder: Path, run: Run, options: Options, suite: Suite) -> dict[Key, Brief]:
    """Make ``run`` the continuation of the one in the folder, and give what that had finished."""
    earlier = runs.read_run(folder)
    before, now = earlier.versions, run.versions
    differences = {
        "the cases have": earlier.suite != run.suite,
        "the commit has": before.commit != now.commit,
        "the plugin's version has": before.plugin != now.plugin,
        "the agents have": before.agents.keys() != now.agents.keys(),
        **{
            f"the {name} of {agent} has": versions.get(name) != now.agents[agent].get(name)
            for agent, versions in before.agents.items()
            if agent in now.agents
            for name in versions.keys() | now.agents[agent].keys()
        },
    }
    if changed := [what for what, differs in differences.items() if differs]:
        raise SuiteError(
            f"cannot resume {folder.name}: {changed[0]} changed since; "
            "undo that, or start again without --agentsuite-resume"
        )
    edited = changed_since(suite, earlier, folder)
    if edited is None:
        raise SuiteError(
            f"cannot resume {folder.name}: it has no record of its uncommitted files, so its "
            "results cannot be checked; start again without --agentsuite-resume"
        )
    if edited:
        raise SuiteError(
            f"cannot resume {folder.name}: the agents' code has changed since, or what it uses: "
            f"{some(edited, 3)}; undo that, or start again without --agentsuite-resume"
        )
    for option, was, given in (
        ("--baseline", earlier.baseline and earlier.baseline.name, options.baseline),
        ("--save-baseline", earlier.save_as, options.save_as),
        ("--agentsuite-shard", _shard(earlier.shard), _shard(options.shard)),
        ("--agentsuite-confirm", earlier.confirm or None, options.confirm or None),
        ("--agentsuite-trials", earlier.trials, options.trials or earlier.trials),
        ("--agentsuite-seed", earlier.seed, earlier.seed if options.seed is None else options.seed),
    ):
        if was != given:
            had = f"no {option}" if was is None else option if was is True else f"{option}={was}"
            raise SuiteError(f"cannot resume {folder.name}: it ran with {had}; give the same")
    run.id, run.seed, run.trials = earlier.id, earlier.seed, earlier.trials
    # An error is not an answer, and a skip cost nothing, so that those cases are still to do.
    briefs = runs.read_briefs(folder)
    done = {key: s for key, s in briefs.items() if s.outcome in ("passed", "failed")}
    if earlier.verdict.passed or (earlier.finished and not _has_gaps(earlier)):
        raise SuiteError(
            f"{folder.name} has finished, and there is nothing to resume; "
            "run without --agentsuite-resume"
        )
    ledger = Ledger(suite.config.settings.budget, str(folder / layout.SPENDING))
    if (options.baseline or "").startswith("git:") and (refusal := ledger.refusal()):
        raise SuiteError(
            f"cannot resume {folder.name}: {refusal}, and {options.baseline} would be run and "
            "paid for again; raise the budget"
        )
    return done


def _has_gaps(run: Run) -> bool:
    return any(trip.kind in ("unverified", "fault") for trip in run.verdict.trips)


def _shard(shard: tuple[int, int] | None) -> str | None:
    return shard and "{}/{}".format(*shard)
