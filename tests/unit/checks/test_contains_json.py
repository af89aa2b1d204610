"""``contains_json`` finds JSON objects in prose."""

import time

import pytest

from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import Grading, Observation
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.suite.registry import Registry, catalog

TOTAL = {"required": ["total"], "properties": {"total": {"type": "integer"}}}
NONE = "the answer has no valid JSON object"


def evaluated(answer):
    grading = Grading(None, 20, Redactor(), False, None)
    seen = Observation("q", answer, None, None, None, None, 0.0, 0, [], None, grading)
    kind = catalog(Registry()).checks["contains_json"]
    return Check("contains_json", kind.function, kind.validator(TOTAL), True).evaluate(seen)


@pytest.mark.parametrize(
    "answer",
    [
        'Here it is: {"total": 3}. Anything else?',
        'Dear {name}, "quote\n```json\n{\n  "note": "a \\" and a }",\n  "total": 3\n}\n```',
        '[{"total": "3"}, {"total": 3}]',
        {"total": 3},
        'Use { to open. Result: {"total": 3}',
        'Use "{" to open: {"total": 3}',
        'A {5" nail is {"total": 3}',
        '{"total": 2\nAgain: {"total": 3}',
        '{ {"total": 3}',
    ],
)
def test_one_object_that_fits_is_enough(answer):
    assert evaluated(answer).outcome == "passed"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, NONE),
        ("[3]", NONE),
        ("{total: 3}", NONE),
        ('{"total": 3, "mean": NaN}', NONE),
        ('{"cut": {"total": 3}', NONE),
        ('{"cut": [1, {"a": {}}, {"total": 3}', NONE),
        ('So {"order": {"total": 3}}', "$: 'total' is a required property"),
        ('{"total": "3"} {}', "none of its 2 JSON objects fits; in the first, $.total: '3' is not"),
    ],
)
def test_a_failure_says_what_was_found(answer, message):
    result = evaluated(answer)
    assert result.outcome == "failed"
    assert result.message.startswith(message)


@pytest.mark.parametrize("piece", ["{", '{"a":', "{x}", "{ x", ', "', ": ", '{"\\', '\\"'])
def test_a_long_broken_answer_is_read_in_one_pass(piece):
    began = time.process_time()
    assert evaluated("{" + piece * 20_000).message == NONE
    assert time.process_time() - began < 2
