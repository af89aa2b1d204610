"""A fall that is spread over many cases."""

import pytest
from gating import U_SHAPED, as_recorded, baseline_of, entry, gated, policy, trips

from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Brief, Tally
from pytest_agentsuite.records.run import Policy, Run, Trip, Versions

STUMBLES = "-" + "+" * 999


def stumbling(number, script=STUMBLES, of="16/16", others=as_recorded):
    """That many of the cases with one tally fail once, which convicts none of them."""
    names = {f"{of} #{n}" for n in range(number)}
    return lambda key: script if key.case in names else others(key)


def fewest_that_trip(baseline, of="16/16", others=as_recorded, **options):
    for number in range(23):
        if found := trips(gated(baseline, stumbling(number, of=of, others=others), **options)):
            assert found == ["decline"]
            return number
    return None


def test_many_cases_that_each_stumble_are_a_decline():
    run = gated(baseline_of(U_SHAPED), stumbling(12))
    assert {delta.change for delta in run.changes} == {"passing", "failing"}
    assert [(trip.kind, trip.message) for trip in run.verdict.trips] == [
        (
            "decline",
            "a decline: 22 previously passing cases passed 10 of 22 attempts, where about 22 were "
            "expected, although no single one has clearly regressed",
        )
    ]


@pytest.mark.parametrize(
    ("suite", "of", "options", "fewest"),
    [
        (U_SHAPED, "16/16", {}, 10),
        (U_SHAPED, "16/16", {"trials": 3}, 14),
        (U_SHAPED, "16/16", {"shard": (1, 20)}, 13),
        (U_SHAPED, "16/16", {"policy": policy(false_reds=0.5)}, 6),
        ({"16/16": 60}, "16/16", {}, 14),
        ({"3/3": 30, "0/3": 30}, "3/3", {}, 11),
    ],
)
def test_how_many_stumbles_it_takes(suite, of, options, fewest):
    assert fewest_that_trip(baseline_of(suite), of, **options) == fewest


def test_one_pass_each_is_enough_if_all_cases_passed():
    assert trips(gated(baseline_of({"1/1": 60}), stumbling(20, "-++", "1/1"))) == ["decline"]


def test_one_pass_each_in_a_mixed_suite_may_have_been_luck():
    """Every case may pass half of the time."""
    baseline = baseline_of({"1/1": 40, "0/1": 40})
    assert trips(gated(baseline, stumbling(20, "-+", "1/1"))) == []


def test_gains_offset_nothing():
    baseline = baseline_of({"16/16": 22, "10/16": 60, "0/3": 200})

    def as_before(key):
        return "-++" if key.case.startswith("10/16") else as_recorded(key)

    unchanged = fewest_that_trip(baseline, trials=3, others=as_before)
    assert unchanged
    assert fewest_that_trip(baseline, trials=3, others=lambda key: "+") == unchanged


def test_one_agents_gain_does_not_hide_anothers_decline():
    others = [entry(f"16/16 #{n}", "12/16", agent="other") for n in range(100)]
    script = stumbling(12)
    run = gated(baseline_of(U_SHAPED, *others), lambda k: script(k) if k.agent == "bot" else "+")
    assert [trip.message[:23] for trip in run.verdict.trips] == ["a decline of bot: 22 pr"]


def test_one_case_alone_is_no_decline():
    baseline = baseline_of({"15/16": 1})
    run = gated(baseline, lambda key: "-++")
    assert (run.verdict.passed, run.briefs[0].tally.failures > 20) == (True, True)


def test_convicted_cases_are_regressions_and_no_decline():
    assert trips(gated(baseline_of(U_SHAPED), stumbling(12, "-"))) == ["regressed"]


@pytest.mark.parametrize(
    "excuse", [{"mark": "flaky"}, {"quarantine": "known"}, {"replayed": True}], ids=str
)
def test_excused_and_replayed_cases_are_no_evidence(excuse):
    def edit(brief):
        for name, value in excuse.items():
            setattr(brief, name, value)

    assert trips(gated(baseline_of(U_SHAPED), stumbling(22), edit=edit)) == []


def test_a_plain_gate_looks_for_no_decline():
    run = gated(baseline_of(U_SHAPED), stumbling(22, "-++"), 3, confirm=False)
    assert (trips(run), run.baseline.census) == ([], None)


def test_a_decline_counts_from_the_recording_too():
    def suite(recorded):
        entries = (entry(f"80/100 #{n}", "80/100", recorded=recorded) for n in range(30))
        return baseline_of({}, *entries)

    script = stumbling(18, of="80/100")
    assert trips(gated(suite(None), script, 3)) == []
    assert trips(gated(suite(Tally(16, 16)), script, 3)) == ["decline"]


def test_a_shard_says_that_only_the_merge_sees_the_whole():
    run = gated(baseline_of(U_SHAPED), as_recorded, shard=(1, 2))
    assert run.verdict.notes == ['a decline over all shards shows only in "agentsuite merge"']


@pytest.mark.parametrize(
    ("allowed", "regressed", "edit", "is_red"),
    [
        (0, 0, {}, True),
        (1, 0, {}, False),
        (1, 1, {}, True),
        (0, 0, {"mark": "flaky"}, False),
        (0, 0, {"quarantine": "known"}, False),
    ],
)
def test_a_pass_against_a_weak_baseline_is_held_to_a_strong_one(allowed, regressed, edit, is_red):
    run = Run("run-1", 0, Versions(), Policy(allowed), confirm=True)
    fallen = Brief("a", "bot", "area", "passed", passes=24, tries=96, **edit)
    other = Brief("b", "bot", "area", "failed" if regressed else "passed", passes=7, tries=8)
    conclude(run, [fallen, other], baseline_of({}, entry("a", "16/16"), entry("b", "16/16")))
    message = "too few passes for this baseline: a[bot] (16/16 before, 24/96 now)"
    assert run.verdict.trips == [Trip("fallen", message)] * is_red
