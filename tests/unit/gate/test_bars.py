"""What a case is held to, and the exact error rates that follow."""

import dataclasses
import math

import pytest
from gating import (
    GOOD,
    U_SHAPED,
    baseline_of,
    chances,
    entry,
    gated,
    plan_for,
    policy,
    tally,
    trips,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentsuite.gate.bars import Bars, census_of
from pytest_agentsuite.gate.protection import protection
from pytest_agentsuite.gate.rates import RATES, spread_beside
from pytest_agentsuite.gate.sampling import decide
from pytest_agentsuite.records.result import Brief, Tally
from pytest_agentsuite.records.run import Census, Confirm

tallies = st.builds(lambda a, b: Tally(a, a + b), st.integers(0, 3000), st.integers(0, 3000)) | (
    st.builds(lambda a, b: Tally(a, a + b), st.integers(0, 16), st.integers(0, 3))
)


@settings(max_examples=80, deadline=None)
@given(
    own=tallies,
    recorded=st.none() | tallies,
    others=st.dictionaries(tallies.map(str), st.integers(1, 20), max_size=3),
    fixed=st.integers(0, 200),
    trials=st.integers(1, 5) | st.just("auto"),
    rules=st.builds(policy, false_reds=st.floats(1e-300, 0.999), max_attempts=st.integers(2, 60)),
    save_as=st.sampled_from([None, "main"]),
)
def test_under_any_baseline_a_pass_that_never_passes_is_red_whatever_is_fixed(
    own, recorded, others, fixed, trials, rules, save_as
):
    broken = entry("broken", str(own), "passed", recorded=recorded)
    baseline = baseline_of(others | {"0/1": fixed}, broken)

    def script(key):
        return "-" if key == broken.key else "+"

    run = gated(baseline, script, trials, policy=rules, save_as=save_as)

    assert (run.verdict.passed, trips(run)) == (False, ["regressed"])
    assert [delta.case for delta in run.changes if delta.change == "regressed"] == ["broken"]
    assert sum(delta.change == "fixed" for delta in run.changes) >= fixed


def chance_of_conviction(plan):
    """Summed over every path of attempts, at the chance that the case's belief gives it."""
    [bar] = plan.bars
    orders, found = {Tally(0, 0): 1}, 0
    while orders:
        reached = {}
        for now, ways in orders.items():
            for step in (Tally(1, 1), Tally(0, 1)):
                reached[now.plus(step)] = reached.get(now.plus(step), 0) + ways
        verdicts = {now: decide(plan, now) for now in reached}
        found += sum(
            ways * math.exp(bar.belief.log_chance(now))
            for now, ways in reached.items()
            if verdicts[now] == "failed"
        )
        orders = {now: ways for now, ways in reached.items() if verdicts[now] is None}
    return found


@pytest.mark.parametrize("false_reds", [0.001, 0.1])
@pytest.mark.parametrize("before", ["10/10", "16/16", "13/16"])
def test_a_case_spends_much_of_its_allowance_and_no_more(before, false_reds):
    plan = plan_for(before, trials=5, settings=policy(false_reds=false_reds, max_attempts=40))
    allowance = false_reds * 2 / 3 / 30
    assert allowance / 10 < chance_of_conviction(plan) <= allowance


def test_a_good_suite_holds_its_cases_to_more_than_a_mixed_one():
    good, mixed = (chances(plan_for("9/10", suite, 3), 0.5) for suite in (GOOD, U_SHAPED))
    assert (good["failed"] > 0.8, mixed["failed"] < 0.05) == (True, True)


def test_the_spread_follows_the_other_cases_and_not_the_case_itself():
    def share_between(low, high, own, *suite):
        weights = spread_beside(tally(own), *suite).weights
        return sum(w for w, rate in zip(weights, RATES, strict=True) if low < rate < high)

    assert share_between(0.3, 0.7, "5/10", (5, 10, 48)) > 0.9
    assert share_between(0.3, 0.7, "5/10", (5, 10, 1), (0, 10, 24), (10, 10, 24)) < 0.02
    assert share_between(0.3, 0.7, "5/10", (5, 10, 1)) == share_between(0.3, 0.7, "0/3")
    assert share_between(0.3, 0.7, "9/9", (9, 9, 10**6)) > 0


def test_which_weak_cases_a_longer_tally_would_protect():
    baseline = baseline_of(U_SHAPED | {"1/1": 1, "8/15": 1})
    held = [e for e in baseline.entries.values() if e.outcome == "passed"]
    pairs = [(one, Brief(*one.key, "area", "passed")) for one in held]
    found = protection(pairs, Bars(census_of(baseline), Confirm(), 1))
    assert {str(one.tally) for one in found.weak} == {"10/16", "8/15", "1/1"}
    assert {str(one.tally) for one in found.promising} == {"10/16", "1/1"}


def test_many_different_tallies_share_one_spread():
    baseline = baseline_of({f"{n}/{n + n % 7}": 1 for n in range(1, 102)})
    bars = Bars(census_of(baseline), Confirm(), 1)
    assert len({bars.of(one)[0].spread for one in baseline.entries.values()}) == 1


def test_the_census_counts_each_agent_apart():
    baseline = baseline_of(
        {"3/3": 2, "0/3": 1, "0/0": 1},
        entry("a", "20/22", agent="other", recorded=Tally(10, 10)),
        entry("b", "1/1", agent="other"),
    )
    assert census_of(baseline) == Census(
        4,
        {"bot": [(0, 3, 1), (3, 3, 2)], "other": [(1, 1, 1), (20, 22, 1)]},
        {"other": [(1, 1, 1), (10, 10, 1)]},
    )
    part = dataclasses.replace(baseline, entries={}, census=census_of(baseline))
    assert census_of(part) == census_of(baseline)


@pytest.mark.parametrize(
    ("before", "suite"), [("16/16", U_SHAPED), ("15/16", U_SHAPED), ("10/10", GOOD)]
)
@pytest.mark.parametrize("trials", [1, 3])
def test_the_summarys_chance_of_catching_a_fall_is_near_the_exact_one(before, suite, trials):
    plan = plan_for(before, suite, trials)

    class Given:
        def of(self, entry):
            return plan.bars

    found = protection([(plan.before, Brief("a", "bot", "area", "passed"))], Given())
    [(half, _)] = found.falls
    assert found.caught(trials) == pytest.approx(chances(plan, half)["failed"], abs=0.05)
