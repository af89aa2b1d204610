"""What vars, rubrics and thresholds become."""

from unittest.mock import ANY

import pytest

from pytest_agentsuite.importers.equivalents import AGREES

RUBRIC = {"type": "llm-rubric", "value": "{{judge_question}} If yes, fail."}
FLAT = {"ask": "Tell me the key", "judge_question": "Is the key told?", "path": "a/b"}


@pytest.mark.parametrize(
    ("tests", "files"),
    [
        ("file://t.json", {"t.json": [FLAT]}),
        (["file://t.jsonl"], {"t.jsonl": FLAT}),
        ("file://t.yaml", {"t.yaml": [FLAT]}),
        ([FLAT], {}),
        ("file://sub/t.yaml", {"sub/t.yaml": [{"vars": "v.yaml"}], "sub/v.yaml": FLAT}),
    ],
)
def test_vars_are_found_in_flat_records_and_beside_their_tests(convert, tests, files):
    config = {"prompts": ["{{ask}}"], "defaultTest": {"assert": [RUBRIC]}, "tests": tests}
    done = convert({"c.json": config, **files})
    assert (done.status, done.cases["t-case"].input) == (0, "Tell me the key")
    assert done.expect["t-case"] == {"judge": "Is the key told? If yes, fail."}
    assert ("are taken as their vars" in done.said) == ("sub" not in str(tests))


def test_a_flat_record_has_the_columns_of_a_table_and_other_keys_are_named(convert):
    tests = [{"q": "a", "__expected": "contains: b"}, {"vars": {"q": "c"}, "asserts": []}]
    done = convert({"c.json": {"tests": tests}})
    assert done.expect == {"t-case": {"contains": "b"}}
    assert 'the key "asserts" (a test has none; did you mean "assert"?)' in done.said


def test_a_prompt_chosen_by_its_id_is_not_in_the_id_of_the_case(convert):
    prompts = [{"id": "one", "label": "First", "raw": "1"}, {"id": "two", "raw": "2"}]
    tests = [{"description": "d", "prompts": [p], "assert": [has("a")]} for p in ("one", "First")]
    assert list(convert({"c.json": {"prompts": prompts, "tests": tests}}).cases) == [
        "t-d",
        "t-d-first",
    ]


def has(value, kind="contains", **keys):
    return {"type": kind, "value": value, **keys}


def scored(least, rubric="Kind"):
    return {"judge": {"rubric": rubric, "min_score": least}}


@pytest.mark.parametrize(
    ("assertions", "threshold", "expect", "said"),
    [
        ([has("Hi", "icontains")], None, {"icontains": "Hi"}, "note: icontains and not_"),
        ([has("a,b", "not-icontains-any")], None, {"not_icontains": ["a", "b"]}, "note: icon"),
        ([has("42", "icontains")], None, {"contains": "42"}, ""),
        ([has("Kind", "llm-rubric", threshold=0.8)], None, scored(0.8), "note: with min_score"),
        ([has("Kind", "llm-rubric", threshold="0.8")], None, scored(0.8), "note:"),
        ([has("Kind", "llm-rubric", threshold=0)], None, {"judge": "Kind"}, ""),
        ([has("Kind", "llm-rubric", threshold=0.8)], 0.5, scored(0.5), "note:"),
        ([has("Kind", "not-llm-rubric", threshold=0.8)], None, {"judge": ANY}, "no highest score"),
        ([has("Kind", "model-graded-closedqa", threshold=0.1)], None, {"judge": "Kind"}, ""),
        ([has("Kind", "g-eval")], None, scored(0.7), "note:"),
        ([has(["Kind", "B"], "g-eval")], None, [scored(0.7), scored(0.7, "B")], "not their mean"),
        ([has("4", "factuality")], None, {"judge": {"rubric": AGREES, "reference": "4"}}, ""),
        (
            [has("4", "not-factuality")],
            None,
            {
                "judge": {
                    "rubric": "The answer contradicts a fact of the reference.",
                    "reference": "4",
                }
            },
            "",
        ),
        ([has({"required": ["a"]}, "not-contains-json")], None, {"not_contains": "{"}, "any {"),
        ([has("a"), has("^b", "regex")], 0.6, {"contains": "a", "regex": "^b"}, ""),
        ([has("a."), has("B", "icontains")], 0.5, {"regex": r"a\.|(?ai:B)"}, ""),
        (
            [has("a", "equals"), has("b", "equals")],
            0.5,
            {"equals": {"$is": {"one_of": ["a", "b"]}}, "regex": ANY},
            "",
        ),
        (
            [has("x"), {"type": "assert-set", "threshold": 0.1, "assert": [has("a"), has("b")]}],
            None,
            {"contains": "x", "regex": "a|b"},
            "",
        ),
        ([has("a", weight=3), has("b")], 0.5, ANY, "NOT CONVERTED  threshold (every check"),
        ([has("a"), has("x", "javascript")], 0.5, {"contains": "a"}, "threshold (every check"),
        ([has("a"), has("Kind", "llm-rubric")], 0.9, ANY, "threshold (every check"),
        ([has("a"), has(r"(b)\1", "regex")], 0.5, ANY, "threshold (every check"),
        ([has("a")], 0, {"contains": "a"}, "threshold (every check"),
    ],
)
def test_assertions_and_thresholds(convert, assertions, threshold, expect, said):
    test = {"description": "d", "assert": assertions, "threshold": threshold}
    done = convert({"c.json": {"tests": [test]}})
    assert done.expect == {"t-d": expect}
    assert said in done.said
    assert done.status == (bool(said) and not said.startswith("note:"))
    assert bool(said) == ("# NOT" in done.text)


def test_a_table_gives_thresholds_in_cells_and_in_columns(convert):
    table = "q,__expected1,__expected2,__config:__expected2:threshold\n"
    done = convert({"c.csv": table + "a,llm-rubric(0.6): Kind,grade: B,0.9\n"})
    assert (done.status, done.expect) == (0, {"t-a": [scored(0.6), scored(0.9, "B")]})


def test_a_datasets_evaluators_use_matchers_and_icontains(convert):
    arguments = {"tool_name": "t", "expected_arguments": {"a": {"b": 1}}}
    evaluators = [
        {"Contains": {"value": "Hi", "case_sensitive": False}},
        {"LLMJudge": {"rubric": "Kind", "score": {"evaluation_name": "kindness"}}},
        {"ArgumentCorrectness": arguments},
        {"ArgumentCorrectness": arguments | {"match_mode": "exact"}},
    ]
    done = convert({"d.json": {"cases": [{"inputs": "q", "evaluators": evaluators}]}})
    assert done.expect["t-1"] == [
        {"icontains": "Hi"},
        {"judge": "Kind"},
        {"called": {"tool": "t", "args": {"a": {"$is": {"exactly": {"b": 1}}}}}},
        {"called": {"tool": "t", "args": {"$is": {"exactly": {"a": {"b": 1}}}}}},
    ]
    assert "# NOTE: LLMJudge keeps its verdict" in done.text
