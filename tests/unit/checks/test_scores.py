"""A ``python`` check gives a score, and passes at its ``min_score``."""

import json
from decimal import Decimal
from fractions import Fraction

import needs
import pytest
from inprocess import load, play

from pytest_agentsuite.checks.code import python
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import Grading, Observation
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.suite.schemas import case_schema


def evaluated(value):
    """The result of a check as Python gives it, where ``call`` may be a function."""
    grading = Grading(None, 20, Redactor(), False, None)
    seen = Observation("q", "an answer", None, None, None, None, 0.0, 0, [], None, grading)
    valid = catalog(Registry()).checks["python"].validator(value)
    return Check("python", python, valid, trusted=True).evaluate(seen)


def returning(value, **keys):
    def overlap(seen):
        return value

    return evaluated({"call": overlap, **keys})


@pytest.mark.parametrize(
    ("returned", "outcome", "score"),
    [
        (0.9, "passed", 0.9),
        (0.8, "passed", 0.8),
        (0.1 + 0.7, "passed", 0.8),
        (0.79, "failed", 0.79),
        (1, "passed", 1),
        (0, "failed", 0),
        (1.0000001, "passed", 1),
        (True, "passed", 1),
        (False, "failed", 0),
        (Decimal("0.85"), "passed", 0.85),
        (Fraction(1, 3), "failed", 0.333333),
    ],
)
def test_a_score_is_kept_on_a_pass_and_on_a_failure(returned, outcome, score):
    result = returning(returned, min_score=0.8)
    assert (result.outcome, result.score, type(result.score)) == (outcome, score, float)


def test_a_score_reaches_a_min_score_that_equals_it():
    assert returning(1 / 3, min_score=1 / 3).outcome == "passed"


@pytest.mark.parametrize(
    "returned", [None, float("nan"), float("inf"), Decimal("nan"), 1.01, -0.01, 10**400, "0.9", [1]]
)
def test_what_is_no_score_is_an_error(returned):
    result = returning(returned, min_score=0)
    assert (result.outcome, result.score) == ("error", None)
    assert result.message.endswith("with min_score, it must return a number from 0 to 1")


@pytest.mark.parametrize("returned", [0.9, 1, 0])
def test_a_number_needs_a_min_score(returned):
    result = returning(returned)
    assert (result.outcome, result.score) == ("error", None)
    assert "give the check a min_score" in result.message


def test_numbers_of_numpy():
    needs.library("numpy")
    import numpy

    scores = [numpy.float32(0.7), numpy.float64(0.7), numpy.int64(1), numpy.True_]
    results = [returning(score, min_score=0.7) for score in scores]
    assert {result.outcome for result in results} == {"passed"}
    assert json.dumps([result.score for result in results]) == "[0.7, 0.7, 1.0, 1.0]"


def test_the_short_form_takes_a_function_and_gives_no_score():
    results = [evaluated(lambda seen, word=word: word in seen.text) for word in ("answer", "no")]
    assert [(r.outcome, r.score) for r in results] == [("passed", None), ("failed", None)]


def test_the_editor_schema_takes_only_text_for_call():
    call = case_schema(Registry())["$defs"]["Function"]["properties"]["call"]
    assert call == {"type": ["string", "number", "boolean"]}


def test_a_case_fails_below_its_min_score(root):
    files = {"share.py": "def of(seen, word): return seen.text.split().count(word) / 4"}
    case = "expect: {python: {call: 'share:of', args: {word: a}, min_score: 0.5}}"
    result = play(root, case, lambda _: "a b c d", files=files)
    assert result.brief.reason == "python: share:of scored 0.25, below min_score 0.5"
    assert result.shown.checks[0].score == 0.25


@pytest.mark.parametrize(
    ("min_score", "problems", "warnings"),
    [("0.1", 0, 0), ("0", 0, 1), ("80", 1, 0), ("-1", 1, 0), ("high", 1, 0)],
)
def test_a_min_score_is_checked_at_collection(root, min_score, problems, warnings):
    case = f"id: a\ninput: x\nexpect: {{python: {{call: 'm:f', min_score: {min_score}}}}}"
    suite = load(root, {"cases/a.yaml": case})
    assert (len(suite.problems), len(suite.warnings)) == (problems, warnings)
    assert all("min_score" in said for said in [*suite.problems, *suite.warnings])


def test_a_failed_assert_scores_0_if_a_score_was_asked_for():
    def check(seen):
        raise AssertionError("no")

    assert [evaluated({"call": check, **keys}).score for keys in ({"min_score": 1}, {})] == [
        0,
        None,
    ]
