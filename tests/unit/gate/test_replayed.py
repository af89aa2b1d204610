"""What a replayed result means to sampling and to a save."""

import dataclasses

import pytest

from pytest_agentsuite.gate.sampling import Plan
from pytest_agentsuite.gate.saving import updated
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Brief, Key
from pytest_agentsuite.records.run import Baseline, Entry, Policy, Run, Versions
from pytest_agentsuite.records.setup import Setup

KEY = Key("a", "bot")
SETUPS = (Setup("p", "m", "t"),)
OLD = Entry(*KEY, "old", "passed", 9, 10, "d", 1000, 1.0)
BARS = ("a bar",)
NOW = Brief(*KEY, "new", "passed", None, "", "", 0, "d", 1, 1, 0.0, 0, 0.0, setups=SETUPS)


def saved(old, **now):
    baseline, run = Baseline({KEY: old}, Versions()), Run("run-1", 0, Versions(), Policy())
    conclude(run, [dataclasses.replace(NOW, if_live=(100, 0.1), **now)], None)
    result = updated(baseline, run)
    assert result.written == {KEY}
    return result.baseline.entries[KEY]


def test_a_replay_leaves_the_tally_and_the_spend_as_they_were():
    assert saved(OLD, replayed=True) == dataclasses.replace(OLD, area="new", setups=SETUPS)


@pytest.mark.parametrize("other", [{"outcome": "failed"}, {"definition": "edited"}])
def test_a_replay_gives_a_changed_entry_no_tally(other):
    entry = saved(dataclasses.replace(OLD, **other), replayed=True)
    assert entry == Entry(*KEY, "new", "passed", 0, 0, "d", 100, 0.1, SETUPS)


def test_a_case_that_went_live_is_saved_at_its_whole_cost():
    entry = saved(dataclasses.replace(OLD, definition="edited"))
    assert entry == Entry(*KEY, "new", "passed", 1, 1, "d", 100, 0.1, SETUPS)


@pytest.mark.parametrize(
    ("plan", "is_rerun"),
    [
        (Plan(before=OLD, bars=BARS), True),
        (Plan(before=OLD, flaky_attempts=3), True),
        (Plan(before=OLD, trials=3), False),
        (Plan(before=OLD, bars=BARS, critical=True), False),
        (Plan(flaky_attempts=3), False),
    ],
)
def test_when_a_replayed_failure_is_rerun_live(plan, is_rerun):
    assert plan.doubts is is_rerun
