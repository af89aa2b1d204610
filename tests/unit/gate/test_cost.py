"""The limits on the increase of cost and tokens, and what a save keeps for them."""

from dataclasses import replace

import pytest

from pytest_agentsuite.gate.conflicts import joined
from pytest_agentsuite.gate.saving import updated
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import TESTS, Brief, PerAttempt
from pytest_agentsuite.records.run import Baseline, Entry, Policy, Run, Versions

COST, TOKENS = Policy(max_cost_increase=0.2), Policy(max_tokens_increase=0.2)
NOTHING = "max_cost_increase: there is no spending to compare"
IF_FREE = "if it calls no model, have it report a cost of 0, or set price: {input: 0, output: 0}"


def was(case, own, agent="bot", **more):
    entry = Entry(case, agent, "area", "passed", 1, 1, "d", per_attempt=PerAttempt(None, own))
    return replace(entry, **more)


def now(case, own, agent="bot", **more):
    brief = Brief(case, agent, "area", "passed", definition="d", passes=1, tries=1)
    return replace(brief, **{"per_attempt": PerAttempt(None, own)} | more)


def baseline_of(entries, run="run-0"):
    return Baseline({entry.key: entry for entry in entries}, Versions(), run, "main")


def judged(entries, briefs, policy=COST, **fields):
    run = Run("run-1", 0, Versions(), policy, **fields)
    conclude(run, briefs, None if entries is None else baseline_of(entries))
    return run


def said(entries, briefs, policy=COST, **fields):
    """The trips about spending, then the notes."""
    verdict = judged(entries, briefs, policy, **fields).verdict
    ours = [trip for trip in verdict.trips if trip.kind.startswith(("cost", "tokens"))]
    return [f"[{trip.kind}] {trip.message}" for trip in ours] + verdict.notes


def passes(entries, briefs, policy=COST, **fields):
    return not any(text.startswith("[") for text in said(entries, briefs, policy, **fields))


@pytest.mark.parametrize(
    ("before", "after", "limit", "growth", "figures"),
    [
        (0.1, 0.12, 0.2, None, "$0.10 → $0.12"),
        (1.5, 1.8, 0.2, None, "$1.50 → $1.80"),
        (0.1, 0.1, 0, None, "$0.10 → $0.10"),
        (0.1, 0.1001, 0.0005, "by 0.1%", "$0.10 → $0.10"),
        (0.001, 0.0010000005, 0, None, "$0.001 → $0.001"),
        (0.001, 0.001000002, 0, "by 0.0002%", "$0.001 → $0.001"),
        (0.1, 0.12004, 0.2, "by 20.04%", "$0.10 → $0.12"),
        (1, 1.254, 0.2, "by 25%", "$1.00 → $1.25"),
        (0.00001234, 0.5, 0.2, "by 4,051,764%", "$0.0000123 → $0.5000000"),
        (1234.567, 0, 0.2, None, "$1,234.57 → $0.00"),
        (0, 0.01, 100, "from 0", "$0.00 → $0.01"),
    ],
)
def test_the_limit_is_inclusive(before, after, limit, growth, figures):
    *trips, note = said([was("a", before)], [now("a", after)], Policy(max_cost_increase=limit))
    assert [trip.partition(" rose ")[2].partition(" (")[0] for trip in trips] == [growth] * bool(
        growth
    )
    assert note.startswith(f"the cost per attempt: {figures} over 1 case")


def test_the_trip_names_the_cases_that_grew_most():
    costs = {"a": (1, 2), "b": (10, 13), "c": (1, 3), "d": (2, 2), "e": (1, 1.5), "f": (3, 2.5)}
    briefs = [now(case, cost) for case, (_, cost) in costs.items()]
    briefs[2].definition = "edited"
    assert said([was(case, cost) for case, (cost, _) in costs.items()], briefs) == [
        "[cost] the cost per attempt rose by 33% (max_cost_increase allows 20%), most in b, "
        "c (edited), a and 1 more",
        "the cost per attempt: $3.00 → $4.00 over 6 cases; b $10.00 → $13.00, "
        "c (edited) $1.00 → $3.00, a $1.00 → $2.00 and 1 more",
    ]


def test_tokens_have_a_limit_of_their_own():
    sides = (
        [was("a", 1, per_attempt=PerAttempt(1000, 1))],
        [now("a", 1, per_attempt=PerAttempt(1500.4, 1))],
    )
    assert passes(*sides)
    assert "1,000 → 1,500 over" in said(*sides, Policy(max_tokens_increase=1))[0]
    assert said(*sides, TOKENS) == [
        "[tokens] the token count per attempt rose by 50% (max_tokens_increase allows 20%), "
        "most in a",
        "the token count per attempt: 1,000 → 1,500 over 1 case; a 1,000 → 1,500",
    ]


def test_an_agent_that_gets_cheaper_hides_no_other():
    dear, _, cheap = said([was("a", 1), was("a", 9, "x")], [now("a", 2), now("a", 1, "x")])
    assert dear.startswith("[cost] the cost per attempt of bot rose")
    assert cheap.startswith("the cost per attempt of x: $9.00 → $1.00 over 1 case (max_cost_")


@pytest.mark.parametrize(
    ("entry", "brief"),
    [
        (was("other", 1, outcome="failed"), now("a", 50)),
        (was("a", 1), now("other", 50)),
        (was("a", None, outcome="skipped"), now("a", 50)),
        (was("a", 1, outcome="error"), now("a", 50)),
        (was("a", 1), now("a", 50, outcome="error")),
        (was("a", 1), now("a", None, outcome="skipped")),
        (was("a", 1), now("a", 50, outcome="failed", quarantine="unstable")),
        (was("a", 1, cost=1), now("a", None, outcome="failed", per_attempt=None)),
        (was("a", 0), now("a", 0)),
        (was("a", None), now("a", 0)),
    ],
)
def test_the_cases_that_are_not_compared(entry, brief):
    assert said([entry], [brief]) == [NOTHING]
    [_, text] = said([entry, was("z", 1)], [brief, now("z", 2)])
    assert "$1.00 → $2.00 over 1 case" in text


def test_a_known_failure_is_compared():
    assert not passes([was("a", 1, outcome="failed")], [now("a", 2, outcome="failed")])


def test_a_case_that_was_fixed_is_named_as_such():
    assert said([was("a", 1, outcome="failed")], [now("a", 2)])[0].endswith("most in a (fixed)")


def test_a_test_is_free_only_if_it_asked_no_agent():
    plain = was("t", None, TESTS, per_attempt=None)
    assert said([plain], [now("t", None, TESTS, per_attempt=None)]) == [NOTHING]
    assert not passes([plain], [now("t", None, TESTS)])
    assert not passes([plain], [now("t", 1, TESTS)])
    assert not passes([was("a", 1, cost=1)], [now("a", None, per_attempt=None)])


def test_a_cost_of_0_says_nothing_of_the_tokens():
    counted = was("a", 0, per_attempt=PerAttempt(10, 0))
    assert passes([was("a", None)], [now("a", None, per_attempt=PerAttempt(0, None))], TOKENS)
    assert not passes([was("a", 0)], [now("a", 0)], TOKENS)
    assert not passes([counted], [now("a", 0)], TOKENS)
    assert not passes([counted], [now("a", 0, per_attempt=PerAttempt(20, 0))], TOKENS)


def test_an_unknown_figure_fails_with_the_remedy_for_its_side():
    entries = [was(case, 1) for case in "abcdz"] + [was(case, None) for case in "efgh"]
    briefs = [now(case, None) for case in "abcd"] + [now(case, 1) for case in "efghz"]
    assert said(entries, briefs) == [
        "[cost-unknown] the cost per attempt is unknown for a, b, c and 1 more; have the agent "
        f"report its cost, or its usage and give it a price; {IF_FREE}",
        "[cost-unknown] the cost per attempt is unknown in the baseline for e, f, g and 1 more; "
        "save the baseline again, or compare with one that has it",
        "the cost per attempt: $1.00 → $1.00 over 1 case (max_cost_increase allows 20%)",
    ]
    assert len(said([was("a", None)], [now("a", None)])) == 1


def test_a_failure_that_reported_nothing_is_taken_for_a_crash_if_others_did_report():
    crash, briefs = was("a", None, outcome="failed", per_attempt=None), [now("a", 9), now("b", 1)]
    assert passes([crash, was("b", 1)], briefs)
    assert not passes([crash], briefs)
    for other in ({"outcome": "passed"}, {"tokens": 5}, {"per_attempt": PerAttempt(None, None)}):
        assert not passes([replace(crash, **other), was("b", 1)], briefs)


def test_a_first_save_warns_of_what_a_gate_will_not_know():
    [note] = said(None, [now("a", None), now("b", 1)], save_as="main")
    assert note.startswith("a gate will fail, as the cost per attempt is unknown for a; ")
    assert len(said(None, [now("a", None), now("a", None, "x")], save_as="main")) == 2
    assert said(None, [now("a", None)]) == said(None, [now("a", 1)], save_as="main") == []
    assert not passes([was("a", 1)], [now("a", 2)], save_as="main")


def test_a_baseline_with_only_totals_is_compared_with_totals():
    old = was("a", None, per_attempt=None, attempts=10, spent_on=4, cost=8)
    assert passes([old], [now("a", 2)])
    assert "unknown in the baseline" in said([old], [now("a", 1, judge_spent=True)])[0]
    assert saved(old, now("a", 2.2)).accepted == PerAttempt(None, 2)
    for brief in (now("a", 3), now("a", None, per_attempt=None, tries=2, cost=6)):
        assert said([old], [brief])[1].endswith("a $2.00 → $3.00")
    failed = now("a", None, outcome="failed", per_attempt=None, cost=3)
    assert not passes([replace(old, outcome="failed")], [failed])
    assert "unknown in the baseline" in said([replace(old, spent_on=None)], [now("a", 0.1)])[0]


def test_a_replay_is_no_change_only_against_the_baseline_that_it_came_from():
    entries, briefs = [was("a", 1)], [now("a", 2, replayed=True)]
    assert passes(entries, briefs, baseline=baseline_of([]).against)
    assert not passes(entries, briefs, baseline=baseline_of([], "run-other").against)
    assert not passes(entries, briefs)
    assert not passes(entries, [now("a", 2)], baseline=baseline_of([]).against)


def saved(entry, brief, policy=COST, gated=True):
    run = judged([entry], [brief], policy)
    run.baseline = run.baseline if gated else None
    return updated(baseline_of([entry]), run).baseline.entries[entry.key]


def test_gated_saves_hold_a_case_to_its_last_figure_and_to_the_accepted_one():
    crept = saved(saved(was("a", 1), now("a", 1.1)), now("a", 1.15))
    assert crept == was("a", 1.15, accepted=PerAttempt(None, 1))
    assert "rose by 30% since it was last accepted" in said([crept], [now("a", 1.3)])[0]
    [text, _] = said([crept], [now("a", 2)])
    assert "rose by 74% (" in text
    assert not passes([saved(was("a", 1), now("a", 0.1))], [now("a", 1)])
    assert saved(crept, now("a", 1)) == was("a", 1)
    assert saved(crept, now("a", 5), gated=False) == was("a", 5)
    assert saved(replace(crept, outcome="failed"), now("a", 1.2)) == was("a", 1.2)


def test_with_no_limit_the_figures_are_saved_only_if_the_totals_are_higher():
    entry = saved(was("a", 1), now("a", 1.1, cost=1.1, score=0.5), Policy())
    assert entry == was("a", None, per_attempt=None, cost=1.1, score=0.5)
    assert saved(was("a", 1), now("a", 1.1, cost=2), Policy()) == was("a", 1.1, cost=2)


def test_replayed_cases_are_still_held_to_what_was_accepted():
    entries = [was(case, 1.7, accepted=PerAttempt(None, 1)) for case in "ab"]
    briefs = [now(case, 1.7, replayed=True) for case in "ab"]
    [trip, _] = said(entries, briefs, baseline=baseline_of([]).against)
    assert "rose by 70% since it was last accepted" in trip


def test_a_conflict_keeps_the_rise_that_one_side_has_accepted():
    base, routine = was("a", 1), was("a", 1.01, accepted=PerAttempt(None, 1))
    for sides in ((routine, was("a", 2)), (was("a", 2), routine)):
        found = joined(*(baseline_of([entry]) for entry in (base, *sides)))
        assert list(found.baseline.entries.values()) == [was("a", 2)]


def test_a_gated_save_keeps_the_accepted_figure_of_each_limit_apart():
    crept = was("a", 1, per_attempt=PerAttempt(100, 1), accepted=PerAttempt(None, 0.5))
    brief = now("a", 1, per_attempt=PerAttempt(100, 1))
    assert (passes([crept], [brief], TOKENS), passes([crept], [brief])) == (True, False)


@pytest.mark.parametrize("damaged", [-0.5, float("inf"), float("nan")])
def test_a_figure_that_cannot_be_is_unknown(damaged):
    assert "unknown in the baseline" in said([was("a", damaged)], [now("a", 1)])[0]
