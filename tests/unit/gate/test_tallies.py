"""Which tally a save keeps."""

import dataclasses
import itertools
import random

import pytest
from gating import (
    KEY,
    U_SHAPED,
    as_recorded,
    baseline_of,
    entry,
    gated,
    plan_for,
    play,
    policy,
    tally,
)

from pytest_agentsuite.gate.conflicts import joined
from pytest_agentsuite.gate.saving import updated
from pytest_agentsuite.records.result import TESTS
from pytest_agentsuite.records.run import Versions
from pytest_agentsuite.records.spend import scaled
from pytest_agentsuite.runs import accepted

STUMBLES = "-" + "+" * 999
EDITED = {"versions": Versions(agents={"bot": {"model": "another"}})}
PLAIN = {"confirm": False}
ACCEPTED = {"is_gated": "and then accepted"}


def quarantine(brief):
    brief.quarantine = "known"


def old(text, recorded=None, **more):
    return entry("a", text, recorded=recorded and tally(recorded), **more)


def edited(before):
    return dataclasses.replace(before, definition="earlier")


def shown(baseline, key=KEY):
    kept = baseline.entries[key]
    return f"{kept.outcome} {kept.tally}" + f" from {kept.recorded}" * (kept.recorded is not None)


def saved(before, script, trials=1, *, is_gated=True, **fields):
    baseline = baseline_of({}, before)
    run = gated(baseline, lambda key: script, trials, save_as="main", **fields)
    assert run.verdict.passed
    if is_gated is not True:
        run = accepted(run, [])
    for delta in () if is_gated else run.changes:
        delta.before = None
    return shown(updated(baseline, run).baseline, before.key)


@pytest.mark.parametrize(
    ("before", "script", "options", "after"),
    [
        (old("16/16"), "+", {}, "passed 17/17 from 16/16"),
        (old("10/10"), STUMBLES, {}, "passed 10/11 from 10/10"),
        (old("16/16"), "+-" + "+" * 99, {"trials": 3}, "passed 18/19 from 16/16"),
        (old("16/16"), STUMBLES, {"trials": "auto"}, "passed 18/19 from 16/16"),
        (old("10/10"), STUMBLES, {"trials": "auto"}, "passed 12/13 from 10/10"),
        (old("1/1"), "+", {"trials": "auto"}, "passed 17/17 from 1/1"),
        (old("1/1"), "-" * 20 + "+", {"trials": "auto"}, "passed 1/4 from 1/1"),
        (old("1/1"), "++" + "-" * 9 + "+" * 9, {"trials": "auto"}, "passed 3/8 from 1/1"),
        (old("30/32", "16/16"), "+", {}, "passed 31/33 from 16/16"),
        (old("0/0", outcome="passed"), "+", {}, "passed 1/1"),
        (old("1/1"), "+" * 3 + "-" * 6 + "+" * 99, {"trials": "auto"}, "passed 4/10 from 1/1"),
        (old("1/1"), "+" * 4 + "-" * 6 + "+" * 99, {"trials": "auto"}, "passed 5/11 from 1/1"),
        (old("9/9"), "+", {}, "passed 10/10 from 9/9"),
        (old("9/9", "1/1"), "+", {}, "passed 10/10 from 1/1"),
        (old("9/10", "1/1"), "+", {}, "passed 10/11 from 9/10"),
        (old("9/10", "2/2"), "+", {}, "passed 10/11 from 2/2"),
        (old("5/5", "1/1"), "++++-", EDITED | {"trials": 5}, "passed 4/5 from 5/5"),
        (old("4/5", "5/5"), "+++--", EDITED | {"trials": 5}, "passed 3/5 from 5/5"),
        (old("16/16"), "+", {"edit": quarantine}, "passed 16/16"),
        (old("0/3"), "-", {}, "failed 0/4 from 0/3"),
        (old("0/3"), "+----", {}, "failed 1/8 from 0/3"),
        (old("0/10"), "+----", {"trials": "auto"}, "failed 1/15 from 0/10"),
        (old("0/30", "0/10"), "+", {}, "passed 16/16"),
        (edited(old("30/32", "16/16")), "+", {}, "passed 16/16 from 16/16"),
        (edited(old("16/16")), "+", PLAIN, "passed 1/1 from 16/16"),
        (edited(old("2/2")), "+", PLAIN, "passed 1/1 from 2/2"),
        (edited(old("1/1", "16/16")), "+", PLAIN, "passed 1/1 from 16/16"),
        (edited(old("1/1")), "+", PLAIN, "passed 1/1"),
        (edited(old("0/3")), "-", PLAIN, "failed 0/1"),
        (edited(old("16/16")), "+", PLAIN | {"is_gated": False}, "passed 1/1"),
        (old("0/3"), "+++-", {}, "passed 12/19"),
        (edited(old("0/3")), "+++-", {}, "passed 12/16"),
        (old("0/3"), "+++-", PLAIN | {"trials": 4}, "passed 3/4"),
        (old("0/3"), "+++-", {"is_gated": False}, "passed 12/16"),
        (old("0/3"), "+-" + "+" * 99, {}, "passed 15/19"),
        (old("0/9"), "+-" + "+" * 99, {}, "passed 15/16"),
        (old("0/1"), "+", {"policy": policy(max_attempts=10)}, "passed 10/10"),
        (old("16/16"), STUMBLES, EDITED, "passed 16/16"),
        (old("30/32", "16/16"), "+", EDITED, "passed 30/32 from 16/16"),
        (old("10/10"), STUMBLES, EDITED | {"trials": 10}, "passed 9/10 from 10/10"),
        (old("1/1"), "+", EDITED | {"trials": 3}, "passed 3/3 from 1/1"),
        (old("16/16"), "+", {"replay": "auto"}, "passed 16/16"),
        (old("16/16"), "+", PLAIN, "passed 16/16"),
        (old("10/10"), "+", PLAIN | {"trials": 10}, "passed 10/10"),
        (old("10/10"), "++-", PLAIN | {"trials": 3}, "passed 2/3 from 10/10"),
        (old("16/16"), "++-", PLAIN | {"trials": "auto"}, "passed 16/16"),
        (old("3/3"), "+", PLAIN | {"trials": "auto"}, "passed 16/16 from 3/3"),
        (old("0/10"), "-", PLAIN, "failed 0/1 from 0/10"),
        (old("30/32", "16/16"), "+", PLAIN | {"is_gated": False}, "passed 30/32 from 16/16"),
        (old("30/32", "16/16"), "+", PLAIN | {"is_gated": False, "trials": 3}, "passed 3/3"),
        (old("12/12", "10/10"), "+", PLAIN | {"is_gated": False, "trials": 12}, "passed 12/12"),
        (old("2/2", "10/10"), "+", PLAIN | {"is_gated": False}, "passed 2/2 from 10/10"),
        (old("3/3", "16/16"), STUMBLES, ACCEPTED, "passed 3/3 from 16/16"),
        (old("16/16"), "+", ACCEPTED | PLAIN | {"trials": "auto"}, "passed 16/16"),
        (old("1/1", agent=TESTS), "+", {}, "passed 2/2 from 1/1"),
        (old("1/1", agent=TESTS), "+", EDITED, "passed 1/1"),
    ],
)
def test_the_tally_after_a_save(before, script, options, after):
    assert saved(before, script, **options) == after


@pytest.mark.parametrize(
    ("before", "trials", "spend", "spent_on"),
    [
        ("16/16", 2, {"tokens": 0}, 2),
        ("16/16", 1, {"cost": 1.0}, 1),
        ("16/16", 3, {}, None),
        ("0/0", 3, {"cost": 1.0}, 3),
        ("0/0", 1, {"tokens": 5}, None),
    ],
)
def test_an_entry_knows_how_many_attempts_its_spend_is_for(before, trials, spend, spent_on):
    baseline = baseline_of({}, old(before, outcome="passed"))
    run = gated(baseline, lambda key: "+", trials)
    run.changes[0].now = dataclasses.replace(run.briefs[0], **spend)
    assert updated(baseline, run).baseline.entries[KEY].spent_on == spent_on


@pytest.mark.parametrize(("fields", "grown"), [({}, 2), (EDITED, 0), (PLAIN, None)])
def test_a_save_counts_the_tallies_that_have_grown(fields, grown):
    baseline = baseline_of({"16/16": 2}, entry("gone", "0/3"), entry("fixed", "0/1"))
    run = gated(baseline_of({"16/16": 2}, entry("fixed", "0/1")), lambda key: "+", 2, **fields)
    assert updated(baseline, run).grown == grown


@pytest.mark.parametrize(
    ("entry", "tokens"),
    [(old("1/1"), 300), (old("10/10", spent_on=10), 30), (old("10/10", spent_on=1), 300)],
)
def test_spend_is_scaled_only_if_its_attempts_are_known(entry, tokens):
    assert scaled(dataclasses.replace(entry, tokens=100), 3).tokens == tokens
    assert scaled(old("10/10", tokens=100), 3).tokens == 100


@pytest.mark.parametrize(
    ("base", "one", "other", "kept"),
    [
        (old("1/1"), old("16/16"), old("2/2", "1/1"), "passed 16/16"),
        (old("16/16"), old("11/16"), old("17/17", "16/16"), "passed 11/16"),
        (old("16/16"), old("16/16", cost=1), old("17/17", "16/16"), "passed 17/17 from 16/16"),
        (old("9/9"), old("10/10", "9/9"), old("11/12", "9/9"), "passed 11/12 from 9/9"),
        (old("0/3"), old("1/1"), old("16/16"), "passed 16/16"),
    ],
)
def test_the_tally_after_two_branches_have_saved(base, one, other, kept):
    base, one, other = (baseline_of({}, side) for side in (base, one, other))
    assert shown(joined(base, one, other).baseline) == kept
    assert shown(joined(base, other, one).baseline) == kept


def test_a_run_that_is_saved_twice_counts_once():
    baseline = baseline_of({}, old("16/16"))
    run = gated(baseline, lambda key: "+")
    once = updated(baseline, run).baseline
    assert shown(updated(once, run).baseline) == shown(once) == "passed 17/17 from 16/16"


def test_saves_converge_on_the_true_rate():
    draw, baseline = random.Random(1), baseline_of({}, old("7/10"))

    def script(key):
        return "".join(draw.choices("+-", [7, 3], k=100))

    passes = 0
    for _ in range(60):
        run = gated(baseline, script, save_as="main")
        if run.verdict.passed:
            baseline = updated(baseline, run).baseline
            passes += 1 not in run.briefs[0].failed_at
    assert baseline.entries[KEY].tally == (7 + passes, 70)
    assert 35 <= passes <= 49


def test_a_fall_in_small_steps_is_still_held_to_the_recording():
    baseline = baseline_of(U_SHAPED, old("16/16"))
    for _ in range(12):  # Its first attempt always fails, and the reruns always clear it.
        run = gated(baseline, lambda key: STUMBLES if key == KEY else as_recorded(key))
        assert run.verdict.passed
        baseline = updated(baseline, run).baseline
    assert shown(baseline) == "passed 16/28 from 16/16"
    lowered, first = baseline.entries[KEY], plan_for("16/16")
    without = plan_for(dataclasses.replace(lowered, recorded=None))
    assert play(without, "-+").startswith("passed")
    after = plan_for(lowered)
    for script in map("".join, itertools.product("+-", repeat=5)):
        if play(first, script).startswith("failed"):
            assert play(after, script).startswith("failed"), script
