"""The rules for attempts, and the exact error rates that follow from them."""

import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentsuite.gate.sampling import Confirm, Plan, Tally, decide


def confirming(passes=10, attempts=10, *, protected=48, confirm=None, **rest):
    before = Tally(passes, attempts)
    return Plan(confirm=confirm or Confirm(), before=before, protected=protected, **rest)


def play(plan, script):
    """Attempt as the script says (+ passes, - fails), repeating it, until there is a verdict."""
    now = Tally(0, 0)
    while (verdict := decide(plan, now)) is None:
        now = Tally(now.passes + (script[now.attempts % len(script)] == "+"), now.attempts + 1)
    return f"{verdict} {now.passes}/{now.attempts}"


def chances(plan, rate):
    """Return the exact chance of each verdict, and the mean number of calls."""
    ends, undecided = Counter(), {Tally(0, 0): 1.0}
    while undecided:
        reached = Counter()
        for (passes, attempts), chance in undecided.items():
            ends["calls"] += chance
            reached[Tally(passes + 1, attempts + 1)] += chance * rate
            reached[Tally(passes, attempts + 1)] += chance * (1 - rate)
        undecided = {}
        for now, chance in reached.items():
            if verdict := decide(plan, now):
                ends[verdict] += chance
            else:
                undecided[now] = chance
    return ends


def over_baselines(before, now, **plan):
    """Average `chances` over every passing 10-trial baseline of a case that passed at `before`."""
    weights = {k: math.comb(10, k) * before**k * (1 - before) ** (10 - k) for k in range(6, 11)}
    mean = Counter()
    for passes, weight in weights.items():
        for key, value in chances(confirming(passes, **plan), now).items():
            mean[key] += value * weight / sum(weights.values())
    return mean


@pytest.mark.parametrize(
    ("plan", "script", "end"),
    [
        (Plan(), "+", "passed 1/1"),
        (Plan(), "-", "failed 0/1"),
        (Plan(trials=3), "++-", "passed 2/3"),
        (Plan(trials=3), "--+", "failed 1/3"),
        (Plan(trials=4), "++--", "failed 2/4"),
        (Plan(before=Tally(10, 10)), "-+", "failed 0/1"),
        (Plan(confirm=Confirm()), "-+", "failed 0/1"),
        (Plan(trials=5, critical=True), "+", "passed 5/5"),
        (Plan(trials=5, critical=True), "++++-", "failed 4/5"),
        (Plan(trials=5, critical=True), "+-", "failed 1/2"),
        (Plan(critical=True, flaky_attempts=3), "-+", "failed 0/1"),
        (confirming(critical=True), "-+", "failed 0/1"),
        (Plan(flaky_attempts=3), "+", "passed 1/1"),
        (Plan(flaky_attempts=3), "-+", "passed 1/2"),
        (Plan(flaky_attempts=3), "--+", "passed 1/3"),
        (Plan(flaky_attempts=3), "---+", "failed 0/3"),
        (Plan(trials=5, flaky_attempts=3), "+----", "passed 1/5"),
        (Plan(trials=5, flaky_attempts=3), "-", "failed 0/5"),
        (confirming(flaky_attempts=3), "-", "failed 0/3"),
        (confirming(flaky_attempts=3), "-+", "passed 1/2"),
        (confirming(), "+", "passed 1/1"),
        (confirming(trials=3), "+", "passed 3/3"),
        (confirming(), "-" + "+" * 99, "passed 7/8"),
        (confirming(), "-", "failed 0/7"),
        (confirming(trials=3), "++" + "-" * 98, "failed 2/10"),
        (confirming(1, 1), "-", "failed 0/7"),
        (confirming(1, 1), "-" + "+" * 99, "passed 7/8"),
        (confirming(6, 10), "-", "failed 0/17"),
        (confirming(6, 10), "-++", "passed 8/12"),
        (confirming(100, 100), "-", "failed 0/4"),
        (confirming(10**6, 10**6, protected=1), "--" + "+" * 98, "passed 13/15"),
        (confirming(1, 30), "-", "failed 0/23"),
        (confirming(protected=1), "-", "failed 0/4"),
        (confirming(protected=10_000), "-", "failed 0/11"),
        (confirming(), "-++", "undecided 66/100"),
        (confirming(confirm=Confirm(max_attempts=3)), "-", "undecided 0/3"),
        (confirming(trials=200), "-" + "+" * 9, "passed 180/200"),
        (confirming(trials=200), "-+", "failed 100/200"),
        (confirming(trials=120), "-++", "undecided 80/120"),
    ],
)
def test_verdict_and_attempts(plan, script, end):
    assert play(plan, script) == end


tallies = st.builds(lambda a, b: Tally(a, a + b), st.integers(0, 2000), st.integers(0, 20))
plans = st.builds(
    Plan,
    trials=st.integers(1, 30),
    flaky_attempts=st.just(0) | st.integers(1, 10),
    critical=st.booleans(),
    confirm=st.none() | st.builds(Confirm, st.floats(1e-300, 0.999), st.integers(2, 120)),
    before=st.none() | tallies,
    protected=st.integers(0, 10_000),
)


@given(plans)
def test_a_case_that_never_passes_is_never_passed(plan):
    assert not play(plan, "-").startswith("passed")


@given(plans)
def test_a_case_that_always_passes_costs_only_its_trials(plan):
    assert play(plan, "+") == f"passed {plan.trials}/{plan.trials}"


@given(plans, st.text("+-", min_size=1))
def test_attempts_are_bounded(plan, script):
    cap = plan.confirm.max_attempts if plan.confirm else 0
    assert int(play(plan, script).split("/")[1]) <= max(plan.trials, plan.flaky_attempts, cap)


@pytest.mark.parametrize("protected", [1, 48, 10_000])
@pytest.mark.parametrize("false_reds", [0.001, 0.1])
@pytest.mark.parametrize(
    ("before", "held_to"), [((1, 1), 0.85), ((10, 10), 0.85), ((6, 10), 0.6), ((100, 100), 0.95)]
)
def test_false_regressions_stay_within_the_allowance(before, held_to, false_reds, protected):
    plan = confirming(*before, protected=protected, confirm=Confirm(false_reds))
    assert 0 < chances(plan, held_to)["failed"] * protected <= false_reds


@pytest.mark.parametrize("before", [(1, 1), (6, 10), (10, 10), (100, 100)])
def test_a_broken_case_that_is_rerun_is_seldom_cleared(before):
    rate = 0.55 * min(before[0] / before[1], 0.85)
    clean_start = rate**3
    assert chances(confirming(*before, trials=3), rate)["passed"] - clean_start <= 1 / 15


@pytest.mark.parametrize("cases", [48, 10_000])
@pytest.mark.parametrize("trials", [1, 3])
@pytest.mark.parametrize("rate", [0.9, 0.95])
def test_an_unchanged_suite_is_green_with_undecided_counted_as_red(rate, trials, cases):
    assert over_baselines(rate, rate, trials=trials, protected=cases)["passed"] ** cases >= 0.99


def test_confirming_is_cheap_and_catches_a_fall_to_half():
    assert over_baselines(0.95, 0.95)["calls"] <= 1.5
    assert over_baselines(0.95, 0.5, trials=3)["failed"] >= 0.8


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
