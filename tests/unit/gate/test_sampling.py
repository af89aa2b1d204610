"""How many attempts a case gets, and what they add up to."""

import dataclasses
import math

import pytest
from gating import GOOD, KEY, U_SHAPED, baseline_of, entry, plan_for, play, played, policy, tally
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentsuite.gate.sampling import Plan, Planner, decide, surely_needed, without_reruns
from pytest_agentsuite.records.result import Tally
from pytest_agentsuite.records.run import Confirm, Policy

ONE_FAILURE = "-" + "+" * 999


@pytest.mark.parametrize(
    ("plan", "script", "end"),
    [
        (Plan(), "+", "passed 1/1"),
        (Plan(), "-", "failed 0/1"),
        (Plan(trials=3), "++-", "passed 2/3"),
        (Plan(trials=3), "--+", "failed 1/3"),
        (Plan(trials=4), "++--", "failed 2/4"),
        (Plan(before=entry("a", "10/10")), "-+", "failed 0/1"),
        (Plan(trials=5, critical=True), "+", "passed 5/5"),
        (Plan(trials=5, critical=True), "++++-", "failed 4/5"),
        (Plan(trials=5, critical=True), "+-", "failed 1/2"),
        (Plan(critical=True, flaky_attempts=3), "-+", "failed 0/1"),
        (Plan(flaky_attempts=3), "+", "passed 1/1"),
        (Plan(flaky_attempts=3), "-+", "passed 1/2"),
        (Plan(flaky_attempts=3), "--+", "passed 1/3"),
        (Plan(flaky_attempts=3), "---+", "failed 0/3"),
        (Plan(trials=5, flaky_attempts=3), "+----", "passed 1/5"),
        (Plan(trials=5, flaky_attempts=3), "-", "failed 0/5"),
    ],
)
def test_verdict_and_attempts(plan, script, end):
    assert play(plan, script) == end


@pytest.mark.parametrize(
    ("before", "options", "script", "end"),
    [
        ("16/16", {}, "+", "passed 1/1"),
        ("16/16", {"trials": 3}, "+", "passed 3/3"),
        ("16/16", {}, ONE_FAILURE, "passed 8/9"),
        ("16/16", {}, "-", "failed 0/4"),
        ("16/16", {"trials": 10}, "-", "failed 0/10"),
        ("16/16", {}, "-+", "failed 5/11"),
        ("16/16", {}, "-++", "failed 42/64"),
        ("15/16", {}, "-++", "passed 50/75"),
        ("13/16", {}, ONE_FAILURE, "passed 4/5"),
        ("13/16", {}, "-++", "passed 6/9"),
        ("13/16", {}, "---+", "failed 12/50"),
        ("10/16", {}, "-" * 16 + "+", "passed 1/17"),
        ("10/16", {}, "-", "failed 0/17"),
        ("1/1", {}, "-" * 99 + "+", "passed 1/100"),
        ("1/1", {}, "-", "failed 0/100"),
        ("8/10", {}, "-", "failed 0/13"),
        ("8/10", {"suite": GOOD}, "-", "failed 0/5"),
        ("10/10", {"suite": GOOD}, "-++", "failed 30/46"),
        ("10/10", {}, "-++", "passed 55/83"),
        ("100/100", {"suite": {}}, "-", "failed 0/3"),
        ("100/100", {}, "-", "failed 0/4"),
        ("16/16", {"settings": policy(max_attempts=2)}, "-", "failed 0/2"),
        ("16/16", {"settings": policy(max_attempts=2)}, "-+", "passed 1/2"),
        ("16/16", {"settings": policy(false_reds=1e-4)}, "-", "failed 0/6"),
        ("1/1", {"settings": policy(max_attempts=600)}, "-", "failed 0/600"),
        ("16/16", {"trials": 600}, "-+", "failed 300/600"),
        ("16/16", {"trials": 600}, "-+++", "passed 450/600"),
        ("16/16", {"critical": True}, "-+", "failed 0/1"),
        ("16/16", {"flaky_attempts": 3}, "-", "failed 0/3"),
        ("16/16", {"flaky_attempts": 3}, "-+", "passed 1/2"),
        ("16/16", {"excused": True}, "-+", "failed 0/1"),
        ("0/3", {}, "-+", "failed 0/1"),
        ("0/3", {}, "+-", "passed 1/1"),
        (None, {}, "-+", "failed 0/1"),
    ],
)
def test_confirmation(before, options, script, end):
    assert play(plan_for(before, **options), script) == end


@pytest.mark.parametrize(
    ("script", "marks", "end"),
    [
        ("+", {}, "passed 16/16"),
        ("-", {}, "failed 0/3"),
        ("+----", {}, "failed 1/5"),
        ("--" + "+" * 99, {}, "passed 14/16"),
        ("-+", {}, "failed 5/11"),
        ("+-", {}, "failed 6/12"),
        ("++" + "+-" * 99, {}, "passed 8/14"),
        ("+++-", {"critical": True}, "failed 3/4"),
        ("-+", {"flaky_attempts": 5}, "passed 5/11"),
        ("----+", {"flaky_attempts": 5}, "passed 1/5"),
    ],
)
def test_auto_goes_on_until_the_rate_is_known(script, marks, end):
    planner = Planner(None, Policy(), "auto", confirm=False, saving=True)
    assert play(planner.plan(KEY, "d", **marks), script) == end


EDITED = dataclasses.replace(entry("a", "16/16"), definition="earlier")
UNSAVED_FAIL = Policy(unsaved_passes="fail")


@pytest.mark.parametrize(
    ("before", "options", "script", "end"),
    [
        ("16/16", {"trials": "auto"}, "+", "passed 3/3"),
        ("10/10", {"trials": "auto"}, "+", "passed 3/3"),
        ("9/9", {"trials": "auto"}, "+", "passed 16/16"),
        ("9/9", {"trials": "auto"}, ONE_FAILURE, "passed 15/16"),
        ("9/9", {"trials": "auto"}, "-", "failed 0/5"),
        ("0/3", {"trials": "auto"}, "+", "passed 16/16"),
        (EDITED, {"trials": "auto"}, "+", "passed 16/16"),
        ("16/16", {"saving": True}, "+", "passed 1/1"),
        ("1/1", {"saving": True}, "+", "passed 1/1"),
        (EDITED, {"saving": True}, "+", "passed 16/16"),
        (EDITED, {"saving": True}, "-", "failed 0/4"),
        ("0/3", {"saving": True}, "-+", "failed 0/1"),
        ("0/3", {"saving": True}, "+----", "failed 1/5"),
        ("0/3", {"saving": True}, "+-" + "+" * 99, "passed 15/16"),
        (None, {"saving": True}, "+", "passed 16/16"),
        (None, {"saving": True, "settings": policy(max_attempts=5)}, "+", "passed 5/5"),
        ("0/3", {"settings": UNSAVED_FAIL}, "+----", "failed 1/5"),
    ],
)
def test_a_gated_run_learns_only_the_rates_that_it_needs(before, options, script, end):
    assert play(plan_for(before, **options), script) == end


def test_a_regrade_keeps_the_runs_verdict_only_where_the_bars_leave_it_open():
    plan = dataclasses.replace(plan_for("1/1"), settled=(Tally(0, 7), "failed"))
    assert (play(plan, "-"), play(plan, "------+")) == ("failed 0/7", "passed 1/7")


@pytest.mark.parametrize(("script", "kept"), [("++++------+", "4/10"), ("+----+", "1/5")])
def test_with_auto_the_reruns_begin_where_learning_ends(script, kept):
    now = played(Plan(trials=30), script)
    assert without_reruns(now, entry("a", "1/1"), "auto") == tally(kept)


def test_a_plan_knows_only_a_pass_of_the_baseline():
    assert plan_for("16/16").before == entry("a", "16/16")
    assert plan_for("0/3", saving=True) == Plan(learns="if it passes")


def test_a_plain_save_takes_a_new_pass_as_it_is():
    planner = Planner(baseline_of(U_SHAPED), UNSAVED_FAIL, 1, confirm=False, saving=True)
    assert play(planner.plan(KEY, "d"), "+") == "passed 1/1"
    assert play(planner.plan(("16/16 #0", "bot"), "d"), "-+") == "failed 0/1"


@pytest.mark.parametrize(
    ("before", "options", "now", "needed"),
    [
        ("16/16", {}, "0/0", 1),
        ("16/16", {"trials": 10}, "0/0", 10),
        ("16/16", {"trials": 10}, "8/9", 1),
        ("16/16", {"trials": 10, "critical": True}, "0/0", 1),
        ("16/16", {}, "0/1", 3),
        ("10/16", {}, "0/1", 1),
        (None, {"trials": "auto"}, "0/0", 3),
        (None, {"trials": "auto"}, "3/3", 6),
    ],
)
def test_the_attempts_that_are_needed_however_they_end(before, options, now, needed):
    assert surely_needed(plan_for(before, **options), tally(now)) == needed


@pytest.mark.parametrize(
    ("plan", "is_one"),
    [
        (Plan(), True),
        (Plan(trials=2), False),
        (Plan(learns="if it passes"), False),
        (Plan(bars=("a bar",)), False),
    ],
)
def test_which_plans_have_no_attempts_to_make_together(plan, is_one):
    assert plan.is_one_attempt is is_one


plans = st.builds(
    plan_for,
    st.sampled_from([None, "0/3", "1/1", "10/16", "16/16", "2000/2001"]),
    trials=st.integers(1, 20) | st.just("auto"),
    settings=st.builds(policy, false_reds=st.floats(1e-99, 0.999), max_attempts=st.integers(2, 40)),
    saving=st.booleans(),
    flaky_attempts=st.just(0) | st.integers(1, 10),
    critical=st.booleans(),
)


@settings(max_examples=60, deadline=None)
@given(plans, st.text("+-", min_size=1))
def test_attempts_are_bounded_and_none_is_started_in_vain(plan, script):
    end = played(plan, script)
    assert end.tries <= 40
    assert end.passes or end.outcome == "failed"
    for tries in range(end.tries):
        assert decide(plan, end.first(tries)) is None
        assert tries + surely_needed(plan, end.first(tries)) <= end.tries


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (Confirm, "false_reds", 0),
        (Confirm, "false_reds", 1),
        (Confirm, "false_reds", math.nan),
        (Confirm, "max_attempts", 1),
        (Plan, "trials", 0),
    ],
)
def test_impossible_settings_are_refused(kind, key, value):
    with pytest.raises(ValueError, match=f"{key} must be .* not {value}"):
        kind(**{key: value})


def test_the_first_tries_of_a_result():
    now = played(Plan(trials=5), "+--+-")
    assert [now.first(n) for n in (1, 2, 4, 9)] == [Tally(1, 1), (1, 2), (2, 4), (2, 5)]


@pytest.mark.parametrize(("shares_state", "end"), [(False, "passed 16/16"), (True, "passed 1/1")])
def test_a_save_repeats_a_new_pass_unless_its_attempts_share_state(shares_state, end):
    planner = Planner(None, Policy(), 1, confirm=True, saving=True)
    assert play(planner.plan(KEY, "d", shares_state=shares_state), "+") == end
