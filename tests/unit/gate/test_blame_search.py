"""The search for the parts that broke a case."""

import itertools

import pytest

from pytest_agentsuite.gate.blame import trials
from pytest_agentsuite.gate.blame.search import Parts, Stop, search
from pytest_agentsuite.records.result import Tally


def searched(passes, size=8, **options):
    """The finding, and what was undone in each attempt."""
    made = []

    def trial(undone):
        made.append(undone)
        return passes(undone)

    return search(size, trial, Tally(1, 1), **options), made


@pytest.mark.parametrize(("size", "harmful"), [(1, 0), (8, 0), (8, 7), (5, 2)])
def test_one_part(size, harmful):
    finding, made = searched(lambda undone: harmful in undone, size)
    assert finding.causes == [{harmful}]
    assert (finding.tally(Parts([harmful])), finding.tally()) == ((6, 6), (0, 6))
    assert len(made) <= 26


def test_any_two_parts_together_or_each_alone():
    for two in map(Parts, itertools.combinations(range(6), 2)):
        together, _ = searched(lambda undone, two=two: bool(two & undone), 6)
        assert together.causes == [{part} for part in sorted(two)]
        assert searched(two.issubset, 6)[0].causes == [two]


def test_no_cause():
    assert searched(lambda undone: True)[0].kind == "chance"
    finding, made = searched(lambda undone: False)
    assert (finding.kind, finding.causes, len(made)) == ("elsewhere", [], 12)


def test_an_error_is_no_evidence():
    turns = itertools.count()
    finding, _ = searched(lambda undone: None if next(turns) % 2 else 3 in undone)
    assert (finding.causes, finding.tally()) == ([{3}], (0, 6))
    assert searched(lambda undone: None)[0].kind == "errors"
    assert searched(lambda undone: None if undone else False)[0].kind == "errors"


@pytest.mark.parametrize("with_the_unsafe_one", [None, False])
def test_safe_parts_are_tried_alone(with_the_unsafe_one):
    def passes(undone):
        return with_the_unsafe_one if 7 in undone else 2 in undone

    assert searched(passes, safe=Parts(range(7)))[0].causes == [{2}]


def test_a_lucky_half_is_not_named():
    luck = iter([True, True])
    finding, _ = searched(lambda undone: 6 in undone or (0 in undone and next(luck, False)))
    assert finding.causes == [{6}]


def test_a_hint_saves_attempts_and_a_wrong_one_does_no_harm():
    finding, made = searched(lambda undone: 5 in undone, hints=[Parts([5])])
    assert (finding.causes, len(made)) == ([{5}], 14)
    assert searched(lambda undone: 5 in undone, hints=[Parts([1])])[0].causes == [{5}]


def test_stopping_early():
    finding, made = searched(lambda undone: 1 in undone, most=11)
    assert (finding.kind, finding.causes, len(made)) == ("stopped", [], 11)
    assert finding.suspects == {0, 1, 2, 3}

    def broke(undone):
        raise Stop("no money")

    assert searched(broke)[0].stopped == "no money"


@pytest.mark.parametrize(
    ("before", "script", "end"),
    [
        ((1, 1), "+", (True, 2)),
        ((1, 1), "-", (False, 4)),
        ((1, 1), "-" + "+" * 99, (True, 8)),
        ((6, 10), "-", (False, 9)),
        ((1, 30), "-", (False, 13)),
        ((100, 100), "-", (False, 3)),
    ],
)
def test_when_a_set_of_parts_is_decided(before, script, end):
    now = Tally(0, 0)
    while (passes := trials.Test(trials=2, odds=100).passes(Tally(*before), now)) is None:
        now = now.plus(Tally(script[now.attempts % len(script)] == "+", 1))
    assert (passes, now.attempts) == end
