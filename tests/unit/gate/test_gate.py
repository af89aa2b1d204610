"""The pure gate, against a model of its table and at its edges."""

import dataclasses
import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_agentsuite.gate.compare import change_of, compare, leaving_out, retirement
from pytest_agentsuite.gate.saving import updated
from pytest_agentsuite.gate.statistics import measure
from pytest_agentsuite.gate.verdict import assess, conclude, shown_as
from pytest_agentsuite.records.result import Brief, Key
from pytest_agentsuite.records.run import (
    Acceptance,
    Baseline,
    Coverage,
    Delta,
    Entry,
    Policy,
    Run,
    Unrun,
    Versions,
)
from pytest_agentsuite.runs import baseline_behind
from pytest_agentsuite.runs.merge import joined

BEFORE = ["passed", "failed", "skipped", None]
OUTCOMES = ["passed", "failed", "error", "skipped"]
NOW = [*OUTCOMES, "left out", "never ran", "gone", "retired"]
QUICK = settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def model(cases, allowed, new_failures, unsaved_passes):
    """Whether the gate holds, written from the table and not from the code."""
    live = [(was, now) for was, now, held in cases if not (held and now in ("failed", "error"))]
    return not (
        sum(pair == ("passed", "failed") for pair in live) > allowed
        or any(now in ("error", "never ran") for _, now in live)
        or any(was == "passed" and now in ("skipped", "gone") for was, now in live)
        or (
            new_failures == "fail"
            and any(w in (None, "skipped") and n == "failed" for w, n in live)
        )
        or (unsaved_passes == "fail" and any(w != "passed" and n == "passed" for w, n in live))
        or not any(now in ("passed", "failed", "error") for _, now, _ in cases)
    )


def entry(name, outcome, passes=1, attempts=1):
    return Entry(name, "bot", "area", outcome, passes, attempts, "d")


def score(name, outcome, **more):
    return Brief(name, more.pop("agent", "bot"), "area", outcome, **{"definition": "d"} | more)


def baseline_of(*entries):
    return Baseline({e.key: e for e in entries}, Versions(), "run-0", "main", "file")


def judge(cases, *settings, order=None, gated=True, save_as=None, only=None):
    """Conclude a run of (before, now, quarantined) triples. ``only`` leaves the others out."""
    named = {f"c{index}": case for index, case in enumerate(cases)}

    def having(*states):
        mine = [name for name, (_, now, _) in named.items() if now in states]
        return [name for name in mine if only is None or name in only or states[0] == "retired"]

    others = [
        n
        for n, c in named.items()
        if only is not None and n not in only and c[1] not in ("gone", "retired")
    ]
    run = Run(
        "run-1", 0, Versions(), Policy(*settings, retired=having("retired")), True, save_as=save_as
    )
    run.coverage = Coverage(
        left_out=[Key(name, "bot") for name in having("left out") + others],
        unrun=[Unrun(name, "bot", "area", "never ran") for name in having("never ran")],
    )
    scores = [
        score(n, named[n][1], quarantine="why" if named[n][2] else None) for n in having(*OUTCOMES)
    ]
    if order:
        order.shuffle(scores)
    baseline = baseline_of(*(entry(name, was) for name, (was, _, _) in named.items() if was))
    conclude(run, scores, baseline if gated else None)
    return run, baseline


CASE = st.tuples(st.sampled_from(BEFORE), st.sampled_from(NOW), st.booleans())
CASES = st.lists(
    CASE | st.tuples(st.just("passed"), st.sampled_from(OUTCOMES[:2]), st.just(False)), max_size=6
)
SWITCH = st.sampled_from(["allow", "fail"])
SETTINGS = st.tuples(st.integers(0, 2), SWITCH, SWITCH)


def test_every_single_case_beside_a_passing_one_agrees_with_the_model():
    switch = ["allow", "fail"]
    for *case, allowed, new, unsaved in itertools.product(
        BEFORE, NOW, [0, 1], [0, 1], switch, switch
    ):
        cases = [tuple(case), ("passed", "passed", False)]
        run, _ = judge(cases, allowed, new, unsaved)
        assert run.verdict.passed is model(cases, allowed, new, unsaved), cases
        assert run.verdict.partial is (case[1] == "left out")


@QUICK
@given(CASES, SETTINGS, st.randoms(use_true_random=False))
def test_the_gate_agrees_with_the_model_in_any_order(cases, policy, order):
    run, _ = judge(cases, *policy)
    assert run.verdict.passed is model(cases, *policy)
    assert judge(cases, *policy, order=order)[0] == run


@QUICK
@given(CASES, SETTINGS, st.lists(st.integers(1, 3), min_size=6, max_size=6))
def test_shards_never_change_the_verdict(cases, policy, deal):
    shards = {}
    for number in (1, 2, 3):
        mine = {f"c{index}" for index, shard in enumerate(deal) if shard == number}
        shards[str(number)] = dataclasses.replace(
            judge(cases, *policy, only=mine)[0], shard=(number, 3)
        )
    merged, (whole, _) = joined(shards), judge(cases, *policy)
    scores = [one for shard in shards.values() for one in shard.briefs]
    conclude(merged, scores, baseline_behind(*shards.values()))
    assert (merged.changes, merged.verdict.trips) == (whole.changes, whole.verdict.trips)
    assert merged.verdict.partial == whole.verdict.partial


@QUICK
@given(CASES, st.booleans())
def test_a_save_gives_up_a_pass_only_on_purpose_and_says_so(cases, gated):
    run, baseline = judge(cases, 6, gated=gated, save_as="main")
    if not run.verdict.passed:
        return
    saved = updated(baseline, run)
    for index, (was, now, held) in enumerate(cases):
        key = Key(f"c{index}", "bot")
        after = saved.baseline.entries[key].outcome if key in saved.baseline.entries else None
        assert after != "error"
        if now == "passed":
            assert after == "passed"
        elif was != "passed":
            assert after == "failed" if now == "failed" else after != "passed"
        elif now == "failed" and not held and not gated:
            assert (after, key in saved.accepted) == ("failed", True)
        elif now in ("gone", "retired") and not run.verdict.partial:
            assert (after, key in saved.dropped) == (None, now == "gone")
        else:
            assert after == "passed"


def test_one_lucky_attempt_does_not_replace_a_long_record():
    def saved(now, record=(8, 10)):
        run = Run("run-1", 0, Versions(), Policy())
        conclude(run, [now], None)
        [after] = updated(baseline_of(entry("a", "passed", *record)), run).baseline.entries.values()
        return after.passes, after.attempts

    assert saved(score("a", "passed", passes=1, tries=1)) == (8, 10)
    assert saved(score("a", "passed", passes=1, tries=1), (2, 2)) == (2, 2)
    assert saved(score("a", "passed", passes=1, tries=1), (0, 1)) == (1, 1)
    assert saved(score("a", "passed", passes=3, tries=3)) == (3, 3)
    assert saved(score("a", "passed", passes=1, tries=1, definition="edited")) == (1, 1)


@pytest.mark.parametrize(
    ("was", "row"),
    [
        ("passed", ["passing", "regressed", "unverified", "unverified"]),
        ("failed", ["fixed", "failing", "unverified", "skipped"]),
        ("skipped", ["new-passing", "new-failing", "unverified", "skipped"]),
        (None, ["new-passing", "new-failing", "unverified", "skipped"]),
        ("error", ["new-passing", "unverified", "unverified", "skipped"]),
    ],
)
def test_the_names_of_the_changes(was, row):
    before = was and entry("a", was)
    assert [change_of(before, score("a", now)) for now in OUTCOMES] == row
    held = [change_of(before, score("a", now, quarantine="why")) for now in OUTCOMES]
    assert held == [row[0], "quarantined", "quarantined", row[3]]


@pytest.mark.parametrize(
    ("now", "allowed", "saving", "shown"),
    [
        (score("a", "passed"), 0, False, "passed"),
        (score("a", "skipped"), 0, False, "skipped"),
        (score("a", "error"), 0, True, "error"),
        (score("a", "error", quarantine="why"), 0, False, "xfailed"),
        (score("a", "failed"), 1, False, "failed"),
        (score("a", "failed"), 0, True, "xfailed"),
        (score("a", "failed", xfail=True), 0, False, "xfailed"),
        (score("a", "failed", change="regressed", xfail=True), 0, True, "failed"),
        (score("a", "failed", change="regressed"), 1, False, "xfailed"),
        (score("a", "failed", change="failing"), 0, False, "xfailed"),
        (score("a", "failed", change="unverified"), 0, False, "error"),
    ],
)
def test_what_pytest_shows(now, allowed, saving, shown):
    assert shown_as(now, Policy(allowed), saving=saving) == shown


def kinds(run):
    return [trip.kind for trip in run.verdict.trips]


def said(run):
    return {trip.kind: trip.message for trip in run.verdict.trips}


def test_with_no_baseline():
    def trips(now, **options):
        return kinds(
            judge([(None, now, False), (None, "passed", False)], gated=False, **options)[0]
        )

    assert [trips(now) for now in OUTCOMES] == [[], ["failed"], ["unverified"], []]
    assert [trips(now, save_as="x") for now in OUTCOMES] == [[], [], ["unverified"], []]
    assert trips("never ran") == ["unverified"]
    both = [(None, "error", False), (None, "never ran", False)]
    assert said(judge(both, gated=False)[0]) == {"unverified": "could not verify 2 cases"}
    assert said(judge([(None, "failed", False)], gated=False)[0]) == {"failed": "1 case failed"}


def test_a_fault_of_the_session_trips_whatever_the_cases_did():
    run = Run("run-1", 0, Versions(), Policy(), coverage=Coverage(faults=["interrupted"]))
    conclude(run, [score("a", "passed")], None)
    assert (run.verdict.passed, kinds(run)) == (False, ["fault"])
    conclude(run, [], None)
    assert said(run) == {"fault": "interrupted"}


@pytest.mark.parametrize(
    ("name", "save_as", "trips"),
    [
        ("main", None, ["unsaved-passes"]),
        ("main", "main", []),
        ("git:main", None, []),
        ("run-0", None, []),
    ],
)
def test_passes_are_unsaved_only_if_they_could_be_saved_and_are_not(name, save_as, trips):
    run = Run("run-1", 0, Versions(), Policy(unsaved_passes="fail"), save_as=save_as)
    before = dataclasses.replace(baseline_of(entry("b", "passed")), name=name)
    conclude(run, [score("a", "passed"), score("b", "passed")], before)
    assert kinds(run) == trips


def test_retired_and_left_out_spellings():
    is_retired = retirement(["a", "b[bot]", "*[old]"])
    keys = ["a x", "b bot", "c old", "a[1] pytest", "a[1][2] pytest", "b x", "c bot", "a[1] x"]
    assert [is_retired(Key(*key.split())) for key in keys] == [True] * 5 + [False] * 3

    is_left_out = leaving_out(Coverage([Key("a[*]", "pytest"), Key("b", "bot")]))
    keys = ["a pytest", "a[1][2] pytest", "b bot", "a bot", "b pytest"]
    assert [is_left_out(Key(*key.split())) for key in keys] == [True] * 3 + [False] * 2
    is_left_out = leaving_out(Coverage([Key("*[*]", "pytest")]))
    assert [is_left_out(Key("z", agent)) for agent in ("pytest", "bot")] == [True, False]


FIXTURES = [
    score(
        f"f{n}",
        "passed",
        detected=n < 8,
        false_positive=n == 0,
        duration=n + 1.0,
        confidence=n / 10,
    )
    for n in range(10)
]


def test_metrics():
    others = [score("s", "skipped"), score("e", "error", detected=True, duration=99.0)]
    assert dataclasses.astuple(measure(FIXTURES + others)) == (
        *(12, 10, 1, 1, 10 / 11),
        *(0.8, 0.1, 1, 2, pytest.approx(0.45)),
        *(5.0, 10.0, None, None, None, None),
    )
    priced, unpriced = score("a", "passed", tokens=3, cost=0.5), score("b", "passed", tokens=4)
    assert (measure([priced, priced]).cost, measure([priced, unpriced]).cost) == (1.0, None)
    assert measure([priced, unpriced]).tokens == 7


SKIPPED = [score("s", "skipped")]
LOCATED = [score(f"l{n}", "passed", detected=True, located=n > 0) for n in range(4)]


@pytest.mark.parametrize(
    ("targets", "scores", "left_out", "holds"),
    [
        (Acceptance(0.8, 0.1, 10), FIXTURES, None, True),
        (Acceptance(min_detected=0.81), FIXTURES, None, False),
        (Acceptance(min_detected=0.5), FIXTURES, None, True),
        (Acceptance(min_located=0.75), LOCATED, None, True),
        (Acceptance(min_located=0.76), LOCATED, None, False),
        # Rows of the first release do not say, alone or among others.
        (Acceptance(min_located=0), FIXTURES, None, False),
        (Acceptance(min_located=0), FIXTURES + LOCATED, None, False),
        (Acceptance(max_false_positives=0.09), FIXTURES, None, False),
        (Acceptance(max_p95_seconds=9.9), FIXTURES, None, False),
        (Acceptance(max_false_positives=1), [score("a", "passed", detected=True)], None, False),
        (Acceptance(), FIXTURES + SKIPPED, None, False),
        (Acceptance(0.8, allow_skipped=True), FIXTURES + SKIPPED, None, True),
        (Acceptance(0.9, allow_skipped=True), FIXTURES + SKIPPED, None, False),
        (Acceptance(0.9, allow_skipped=True), SKIPPED, None, True),
        (Acceptance(0.9), FIXTURES, "bot", True),
        (Acceptance(0.9), FIXTURES, "other", False),
        (Acceptance(0.9), [], "bot", True),
        (Acceptance(0.9), [], None, False),
    ],
)
def test_acceptance(targets, scores, left_out, holds):
    # An agent that was left out comes first, to show that it does not end the assessment.
    run = Run("run-1", 0, Versions(), Policy(acceptance={"idle": Acceptance(1), "bot": targets}))
    run.coverage.left_out = [Key("x", agent) for agent in ("idle", left_out) if agent]
    conclude(run, [*scores, score("z", "passed", agent="other")], None)
    assert kinds(run) == ([] if holds else ["acceptance"])


@pytest.mark.parametrize(
    ("targets", "met"),
    [
        (Acceptance(min_detected=0.8, min_located=0.6, max_false_positives=0.2), True),
        (Acceptance(min_detected=0.81), False),
        (Acceptance(min_located=0.61), False),
        (Acceptance(max_false_positives=0.19), False),
    ],
)
def test_acceptance_does_not_rest_on_leaving_errors_out(targets, met):
    quiet = [dataclasses.replace(one, false_positive=False) for one in LOCATED]
    assert all(one for one, _ in assess(targets, quiet))
    ordinary = [score(f"o{n}", "passed") for n in range(50)]
    for others in ([], ordinary):
        figures = list(assess(targets, [*quiet, *others, score("e", "error")]))
        assert all(one for one, _ in figures) == met
        assert figures[0][1].endswith(") only without 1 unverified case") != met


def test_errors_alone_give_no_figure():
    targets = Acceptance(min_located=0, max_false_positives=1)
    assert list(assess(targets, [score("e", "error")])) == [
        (False, "located unknown (min_located is 0)"),
        (False, "false positives unknown (max_false_positives is 1)"),
    ]


@pytest.mark.parametrize(
    ("targets", "scores", "left_out", "trip", "note"),
    [
        (
            Acceptance(0.9, 0.1, 9),
            FIXTURES + SKIPPED,
            None,
            " is unmet: 1 case skipped (allow_skipped is false), "
            "detected 0.8 (min_detected is 0.9), p95 seconds 10 (max_p95_seconds is 9)",
            None,
        ),
        (
            Acceptance(0.8, 0.1),
            FIXTURES,
            None,
            None,
            " is met: detected 0.8 (min_detected is 0.8), "
            "false positives 0.1 (max_false_positives is 0.1)",
        ),
        (
            Acceptance(),
            FIXTURES,
            "bot",
            None,
            ", not enforced on a partial run: nothing to measure",
        ),
        (Acceptance(), [], None, ": no case ran", None),
    ],
    ids=["unmet", "met", "partial", "idle"],
)
def test_acceptance_names_its_figures(targets, scores, left_out, trip, note):
    run = Run("run-1", 0, Versions(), Policy(acceptance={"bot": targets}), remarks=["merged"])
    run.coverage.left_out = [Key("x", left_out)] if left_out else []
    conclude(run, [*scores, score("z", "passed", agent="other")], None)
    assert said(run) == ({"acceptance": f"acceptance of bot{trip}"} if trip else {})
    assert run.verdict.notes == ["merged"] + ([f"acceptance of bot{note}"] if note else [])
    assert run.remarks == ["merged"]


@pytest.mark.parametrize(
    ("was", "now", "kind", "one", "two"),
    [
        (
            *("passed", "failed", "regressed"),
            "1 previously passing case now fails (0 allowed)",
            "2 previously passing cases now fail (0 allowed)",
        ),
        (
            *("passed", "gone", "missing"),
            "1 previously passing case is gone from the suite",
            "2 previously passing cases are gone from the suite",
        ),
        (
            *(None, "failed", "new-failing"),
            "1 new case fails (new_failures: fail)",
            "2 new cases fail (new_failures: fail)",
        ),
        (
            *("failed", "passed", "unsaved-passes"),
            "1 pass is not in the baseline (unsaved_passes: fail)",
            "2 passes are not in the baseline (unsaved_passes: fail)",
        ),
    ],
    ids=["regressed", "missing", "new-failing", "unsaved-passes"],
)
def test_a_trip_counts_its_cases(was, now, kind, one, two):
    for number, message in ((1, one), (2, two)):
        cases = [("passed", "passed", False), *[(was, now, False)] * number]
        assert said(judge(cases, 0, "fail", "fail")[0]) == {kind: message}


def test_a_fixed_case_and_a_new_pass_add_up():
    cases = [("failed", "passed", False), (None, "passed", False)]
    assert said(judge(cases, 0, "allow", "fail")[0])["unsaved-passes"].startswith("2 passes")


def test_a_run_in_which_nothing_ran_is_red():
    assert said(judge([])[0]) == {"empty": "no case ran"}
    assert said(judge([(None, "skipped", False)])[0]) == {"empty": "every case was skipped"}
    shard = Run("run-1", 0, Versions(), Policy(), shard=(3, 3))
    conclude(shard, [], None)
    assert said(shard) == {"empty": "this shard has no case; use fewer shards"}


def test_a_delta_holds_both_sides_and_the_reason():
    a, b, c, d = (entry(name, "error" if name == "b" else "passed") for name in "abcd")
    failed, doubtful = (score(name, "failed", reason="wrong") for name in "ab")
    broken = score("e", "error", reason="broke")
    # A case that has a result after all is judged by it.
    coverage = Coverage(unrun=[Unrun(name, "bot", "area", "never ran") for name in "ac"])
    no_result = "it fails now, and gave no result in the baseline's run; wrong"
    assert compare(baseline_of(a, b, c, d), [broken, doubtful, failed], coverage, []) == [
        Delta("a", "bot", "area", "regressed", a, failed, "wrong"),
        Delta("b", "bot", "area", "unverified", b, doubtful, no_result),
        Delta("c", "bot", "area", "unverified", c, None, "never ran"),
        Delta("d", "bot", "area", "missing", d, None, "gone from the suite"),
        Delta("e", "bot", "area", "unverified", None, broken, "broke"),
    ]


def test_a_concluded_score_knows_its_change():
    run, _ = judge([("passed", "failed", False)])
    assert [now.change for now in run.briefs] == ["regressed"]


@pytest.mark.parametrize(
    ("was", "now", "how", "after", "listed"),
    [
        ("passed", "passed", "", "passed", None),
        ("passed", "failed", "", "failed", "accepted"),
        ("passed", "failed", "gated", "passed", "kept"),
        ("passed", "failed", "quarantined", "passed", "kept"),
        ("passed", "error", "", "passed", "kept"),
        ("passed", "skipped", "", "passed", "kept"),
        ("passed", "never ran", "", "passed", "kept"),
        ("passed", "left out", "", "passed", None),
        ("passed", "gone", "", None, "dropped"),
        ("passed", "gone", "gated", None, "dropped"),
        ("passed", "gone", "partial", "passed", None),
        ("passed", "gone", "gated partial", None, "dropped"),
        ("passed", "retired", "", None, None),
        ("failed", "passed", "gated", "passed", None),
        ("failed", "failed", "", "failed", None),
        ("failed", "error", "quarantined", "failed", None),
        ("failed", "skipped", "", "failed", None),
        ("failed", "never ran", "", "failed", None),
        ("failed", "gone", "", None, None),
        ("skipped", "failed", "", "failed", None),
        ("error", "skipped", "gated", "skipped", None),
        (None, "passed", "", "passed", None),
        (None, "failed", "gated", "failed", None),
        (None, "skipped", "", "skipped", None),
        (None, "error", "quarantined", None, None),
        (None, "never ran", "", None, None),
    ],
)
def test_what_a_save_makes_of_a_case(was, now, how, after, listed):
    cases = [(was, now, "quarantined" in how)] + [(None, "left out", False)] * ("partial" in how)
    run, baseline = judge(cases, gated="gated" in how, save_as="main")
    saved, key = updated(baseline, run), Key("c0", "bot")
    assert [e.outcome for e in saved.baseline.entries.values()] == ([after] if after else [])
    lists = {"accepted": saved.accepted, "kept": saved.kept, "dropped": saved.dropped}
    assert lists == {name: [key] if name == listed else [] for name in lists}
    assert saved.changed == ({} if was == after else {key: (was, after)})


def test_a_save_under_a_new_name_keeps_the_passes_of_the_baseline_that_gated_it():
    cases = [("passed", "failed", False), ("passed", "gone", False)]
    saved = updated(None, judge(cases, 1, save_as="other")[0])
    assert list(saved.baseline.entries.values()) == [entry("c0", "passed")]


@pytest.mark.parametrize(("now", "listed"), [("failed", "accepted"), ("error", "kept")])
def test_a_save_lists_every_pass_that_it_accepts_or_keeps(now, listed):
    run, baseline = judge([("passed", now, False)] * 2, gated=False, save_as="main")
    assert getattr(updated(baseline, run), listed) == [Key("c0", "bot"), Key("c1", "bot")]


def test_a_save_holds_the_whole_score_and_the_versions_of_the_agents_that_are_left():
    old = baseline_of(Entry("x", "idle", "area", "passed", 1, 1, "d"))
    old.versions.agents = {name: {"model": "old"} for name in ("bot", "idle", "gone")}
    run = Run("run-1", 0, Versions("1.0", "abc", False, {"bot": {"model": "new"}}), Policy())
    run.coverage.left_out = [Key("x", "idle")]
    conclude(run, [score("a", "passed", passes=2, tries=3, tokens=7, cost=0.5)], None)
    new = updated(old, run).baseline
    assert new.entries[Key("a", "bot")] == Entry(
        "a", "bot", "area", "passed", 2, 3, "d", 7, 0.5, spent_on=3
    )
    agents = {"bot": {"model": "new"}, "idle": {"model": "old"}}
    assert (new.versions, new.run) == (Versions("1.0", "abc", False, agents), "run-1")


@pytest.mark.parametrize(
    ("before", "now", "part", "trips"),
    [
        (("failed", 0, 1), "failed", "shard", []),
        (("failed", 0, 1), "failed", "filter", ["no-pass"]),
        (("failed", 0, 1), "passed", "filter", []),
        (("failed", 0, 1), "passed", "merged", ["no-pass"]),
        (("passed", 0, 0), "passed", "merged", ["no-pass"]),
        (("passed", 1, 1), "passed", "merged", []),
    ],
)
def test_a_git_baseline_needs_a_case_that_was_seen_to_pass(before, now, part, trips):
    run = Run("run-1", 0, Versions(), Policy(), shard=(1, 2) if part == "shard" else None)
    run.coverage = Coverage(left_out=[] if part == "merged" else [Key("other", "bot")])
    baseline = dataclasses.replace(baseline_of(entry("a", *before)), name="git:HEAD")
    conclude(run, [score("a", now)], baseline)
    assert [trip.kind for trip in run.verdict.trips] == trips


def test_a_new_case_that_fails_is_no_evidence_against_a_git_baseline_either():
    run = Run("run-1", 0, Versions(), Policy(), coverage=Coverage([Key("other", "bot")]))
    conclude(run, [score("a", "failed")], dataclasses.replace(baseline_of(), name="git:HEAD"))
    assert said(run) == {
        "no-pass": "none of these cases passes at git:HEAD, so the comparison could catch nothing"
    }


def test_spending_that_left_no_result_is_noted():
    run = Run("run-1", 0, Versions(), Policy(), other_tokens=1200, other_cost=0.5)
    conclude(run, [score("a", "passed")], None)
    assert run.verdict.notes == [
        "also spent, on attempts that left no result: 1,200 tokens and $0.5"
    ]


@pytest.mark.parametrize("late", [True, False])
def test_a_late_save_keeps_the_passes_that_its_run_never_knew(late):
    since = [entry("added", "passed"), entry("broken", "failed"), entry("retired", "passed")]
    existing = baseline_of(entry("a", "passed"), entry("gone", "passed"), *since)
    run = Run("run-1", 0, Versions(), Policy(retired=["retired"]))
    conclude(run, [score("a", "passed")], baseline_of(entry("gone", "passed")))

    saved = updated(existing, run, late=late)

    kept = [since[0].key] * late
    assert (saved.kept, saved.baseline.run) == (kept, "run-0" if late else "run-1")
    assert set(saved.baseline.entries) == {Key("a", "bot"), *kept}
    assert all(saved.baseline.entries[key] == since[0] for key in kept)


def test_a_case_that_may_be_in_a_broken_file_is_not_called_gone():
    run = Run("run-1", 0, Versions(), Policy(), True, coverage=Coverage(unloaded=True))
    baseline = baseline_of(*(entry(name, "passed") for name in "abc"))
    conclude(run, [score("a", "passed")], baseline)
    why = "may be in a file that did not load"
    assert [(trip.kind, trip.message) for trip in run.verdict.trips] == [
        ("missing", f"2 previously passing cases {why}")
    ]
    assert [delta.reason for delta in run.changes] == ["", why, why]
