"""Matchers in each place that takes one, and the errors for those that are wrong."""

import json
import math
import time
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import pytest
from inprocess import load, play
from pydantic import TypeAdapter, ValidationError
from pytest import approx  # noqa: PT013
from regrading import regraded

from pytest_agentsuite import Reply, limits
from pytest_agentsuite.checks.expected import Expected, ExpectedArgs
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.matching import args_match, mismatch, written
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import Snapshot
from pytest_agentsuite.reports.failure import explain
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.suite.schemas import case_schema

read = TypeAdapter(Expected).validate_python


def graded(root, check, answer="ok", calls=None, **options):
    case = f"allowed_tools: '*'\nexpect: {{{check}}}"
    result = play(root, case, lambda task: Reply(answer, calls), **options)
    assert regraded(root, result).brief.reason == result.brief.reason
    return result


def says(result, words):
    """No words mean a pass."""
    assert result.brief.outcome == ("failed" if words else "passed"), result.brief.reason
    assert (words or "") in result.brief.reason


NEAR = "{$is: {near: 0.3, within: 0.1}}"


@pytest.mark.parametrize(
    ("check", "answer", "words"),
    [
        *((f"equals: {NEAR}", answer, None) for answer in (0.1 + 0.2, " 0.4\n", Decimal("0.2"))),
        (f"equals: {NEAR}", "0.41", 'the answer is "0.41", not within 0.1 of 0.3'),
        (f"equals: {NEAR}", "about 0.3", "not a number that is within 0.1 of 0.3"),
        ("equals: {$is: {at_most: 1}}", True, "$ is true, not a number"),
        ("equals: {$is: {at_most: 1}}", math.nan, "not a number"),
        ("equals: {$is: {at_most: 1}}", math.inf, "not at most 1"),
        ("equals: {$is: {at_most: 1}}", "1e999999999", "not at most 1"),
        ("equals: {$is: {at_least: 9007199254740993}}", 2**53, "not at least"),
        ("equals: {$is: {one_of: [yes, 1.10]}}", "1.10\n", None),
        ("equals: {$is: {one_of: [yes, 1.10]}}", True, None),
        ("equals: {$is: {one_of: [a, b]}}", "c", 'the answer is "c", not one of "a", "b"'),
        ("equals: {$is: {one_of: [none, {a: 1}]}}", '```json\n{"a": 1}\n```', None),
        ("equals: {$is: {one_of: [{a: 1}, {a: 2}]}}", {"a": 3}, "$.a is 3, not 1; $.a is 3, not 2"),
        ("equals: {$is: {regex: '^ok$', ignore_case: true}}", " OK\n", None),
        ("equals: {$is: {contains: strasse, ignore_case: yes}}", "Die Straße", None),
        ("equals: {$is: {contains: a, regex: b}}", "a", 'not text that has "a" and matches /b/'),
        ("json: {id: {$is: {regex: '^1'}}}", {"id": 12}, "$.id is 12, not text that matches"),
        ("json: {a: {$is: {exactly: {b: {}}}}}", {"a": {"b": {"c": 1}}}, "$.a.b.c is not expected"),
        ("json: {a: {$is: {at_least: 1}}}", {}, "$.a is missing; expected at least 1"),
        ("json: {a: {$is: {at_least: 1, optional: true}}}", {}, None),
        ("json: {a: {$is: {at_least: 1, optional: true}}}", {"a": None}, "$.a is null"),
        ("json: {$is: {any_order: [a, a, b]}}", ["b", "a", "b"], '$ has too few items for "a"'),
        ("json: {$is: {any_order: [{n: 1}, {n: 2}]}}", [{"n": 3}, {"n": 1}], "$[0].n is 3, not 2"),
        ("json: {$ref: a, $isa: {one_of: [1]}}", {"$ref": "a", "$isa": {"one_of": [1]}}, None),
        ("json: {$isa: {one_of: [1]}}", {"$isa": 1}, "$.$isa is 1, not a mapping"),
        ("equals: {$is: {literal: {$is: {at_least: 1}}}}", {"$is": {"at_least": 1}}, None),
        ("equals: {$is: {literal: {$is: {at_least: 1}}}}", 2, "$ is 2, not a mapping"),
        ("equals: {a: 2}", {"a": {"$is": {"at_least": 1}}}, "$.a is a mapping, not 2"),
        ("icontains: [it's 9-5, STRASSE]", "It\u2019s\u00a0\n9\u20135 in der Straße", None),
        ("icontains: [istanbul, café, ok]", "\u0130STANBUL CAFE\u0301 \uff2f\u200b\uff2b", None),
        ("icontains: 'say \"hi\" now'", {"text": "SAY \u201cHI\u201d\nnow"}, None),
        ("icontains: cafe", "café", 'lacks "cafe"'),
        ("icontains: 102", "10²", 'lacks "102"'),
        ("icontains: ' no '", "I know", "lacks"),
        ("not_icontains: I can't help", ["i\tCAN\u2019T help"], 'holds "I can\'t help"'),
        ("not_icontains: sorry", None, "there is no answer"),
        ("not_icontains: sorry", "fine", None),
    ],
)
def test_answers(tmp_path, check, answer, words):
    says(graded(tmp_path, check, answer), words)


def test_a_failure_shows_the_part_that_differs_and_no_secret(tmp_path):
    case = f"secrets: [s3cr3t-value]\nexpect: {{equals: {{a: {NEAR}, b: [{NEAR}]}}}}"
    result = play(tmp_path, case, lambda task: {"a": 0.3, "b": ["x" * 55 + "s3cr3t-value"]})
    [check] = result.shown.checks
    assert check.message == "$.b[0] is not a number that is within 0.1 of 0.3"
    assert check.expected == {"$is": {"near": 0.3, "within": 0.1}}
    assert "s3cr" not in explain(result)


@pytest.mark.parametrize(("text", "words"), [("12\n", None), ("9", 'out is "9", not at least 10')])
def test_a_file(tmp_path, text, words):
    def agent(task):
        (task.workspace / "out").write_text(text)

    says(play(tmp_path, "expect: {file: {path: out, equals: {$is: {at_least: 10}}}}", agent), words)


def pay(**args):
    return {"tool": "pay", "args": args, "result": '{"left": 5}'}


def paid(args, more=""):
    return f"{{tool: pay, args: {args}{more}}}"


BIG, ANY = paid("{n: {$is: {at_least: 5}}}"), "{n: {$is: {at_least: 1}}}"


@pytest.mark.parametrize(
    ("check", "calls", "words"),
    [
        (f"called: {paid('{$is: {exactly: {n: 1}}}')}", [pay(n=1, force=True)], "args.force is"),
        (f"called: {paid('{$is: {one_of: [{n: 1}, {m: 1}]}}')}", [pay(m=1)], None),
        (f"called: [{BIG}, {paid('{n: 1}')}]", [pay(n=1), pay(n=4)], "args.n is 4, not at least 5"),
        (f"called: [{paid(ANY)}, {BIG}]", [pay(n=5), pay(n=1)], None),
        (f"called: [{paid(ANY)}, {BIG}]", [pay(n=5)], "each entry needs a call of its own"),
        (f"called: [{paid(ANY, ', times: 2')}, {BIG}]", [pay(n=5), pay(n=6)], None),
        (f"called: [{{tool: pay, times: 1}}, {BIG}]", [pay(n=5)], None),
        (f"called: [{paid('{m: 1}', ', times: 1')}, {BIG}]", [pay(n=5, m=1)], "of its own"),
        ("called: {tool: pay, result: {left: {$is: {at_most: 4}}}}", [pay()], "result.left is 5"),
        ("called: {tool: pay, result: {$is: {contains: left}}}", [pay()], None),
        (f"not_called: {BIG}", [pay(n=4)], None),
        (f"not_called: {BIG}", [pay(n="5")], "pay(n=<at least 5>) was called"),
        (f"not_called: {BIG}", [pay(n=math.inf)], "was called"),
        (f"order: [pay, {BIG}]", [pay(n=1), pay(n=5)], None),
        (f"order: [{BIG}]", [pay(n=1)], "was not called: args.n is 1, not at least 5"),
    ],
)
def test_calls(tmp_path, check, calls, words):
    says(graded(tmp_path, check, calls=calls), words)


def test_a_pin_answers_the_calls_that_its_matcher_fits(tmp_path):
    case = """
        allowed_tools: pay
        tool_results:
          pay:
          - {args: {$is: {exactly: {n: {$is: {at_most: 5}}}}}, result: small}
          - {args: {n: {$is: {at_least: 5, optional: true}}}, result: large}
        expect: {equals: [small, large, large]}
    """
    sent = [{"n": 5}, {"n": 5, "force": True}, {}]
    says(play(tmp_path, case, lambda task: [task.call("pay", **args) for args in sent]), None)


OPTIONAL = {"n": {"$is": {"at_least": 5, "optional": True}}}


@pytest.mark.parametrize(
    ("expected", "call", "verdict"),
    [
        (OPTIONAL, {"received": {"n": 1}}, True),
        (OPTIONAL, {"args": {"n": 1}}, False),
        (OPTIONAL, {"unknown": ["args"]}, None),
        ({"n": {"$is": {"at_least": 5}}}, {"received": {"n": 5}}, True),
        ({"$is": {"exactly": {"a": 1}}}, {"args": {"a": "1"}, "received": {"a": 1, "b": 0}}, True),
        ({"$is": {"exactly": {"a": 1}}}, {"args": {"a": 1, "b": 0}}, False),
        ({"$is": {"exactly": {"a": 1}}}, {"args": {"a": 1}, "unknown": ["args"]}, None),
        ({"$is": {"exactly": {"a": 1}}}, {"received": {"a": 1}}, False),
        (
            {"a": {"$is": {"exactly": [{"n": 1}]}}},
            {"args": {"a": [{"n": 1, "force": True}]}, "received": {"a": [{"n": 1}]}},
            False,
        ),
        ({"$is": {"exactly": {}}}, {"args": {"a": 1}, "unknown": ["args"]}, False),
        ({"$is": {"one_of": [{"b": 1}, {"a": 1}]}}, {"args": {"a": 1}, "unknown": ["args"]}, True),
        (approx({"a": 0.3}), {"args": {"a": 0.1 + 0.2}}, True),
    ],
)
def test_defaults_and_unknown_arguments(expected, call, verdict):
    expected = TypeAdapter(ExpectedArgs).validate_python(expected)
    assert args_match(expected, ToolCall("t", **call)) is verdict


@pytest.mark.parametrize(
    ("expected", "actual", "problem"),
    [
        ({"a": [approx(0.3)]}, {"a": [0.1 + 0.2]}, None),
        ({"a": approx([1, 2], abs=0.5)}, {"a": [1.2, 3]}, "$.a[1] is 3, not 2 ± 0.5"),
        (approx({"a": 1, "b": "x"}), {"a": 1, "b": "x", "c": 2}, "$.c is not expected"),
        ({"$is": {"any_order": [approx(1), approx(2)]}}, [2.0000001, 1], None),
        (approx(1, abs=0.5), True, "$ is true, not 1 ± 0.5"),
        (approx(1, abs=0.5), "1", '$ is "1", not 1 ± 0.5'),
        (approx(0.3), Decimal("0.30"), None),
        (approx(Decimal("0.3")), 0.3, None),
        (approx(math.inf), math.inf, None),
        (approx(math.nan, nan_ok=True), math.nan, None),
    ],
)
def test_approx(expected, actual, problem):
    assert mismatch(read(expected), Snapshot().of(actual), subset=True) == problem
    assert "0x" not in json.dumps(written(read(expected)), allow_nan=False)


@pytest.mark.parametrize("wrong", [approx(math.nan), {"$is": {"literal": [approx(1)]}}])
def test_an_approx_that_cannot_match_is_refused(wrong):
    with pytest.raises(ValidationError, match="approx"):
        read({"a": wrong})


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("{$is: {oneof: [1]}}", 'unknown key "oneof" in json.b.$is; did you mean "one_of"'),
        ("{$is: {near: 1}}", "needs both near and within"),
        ("{$is: {near: 1, within: -1}}", "cannot pass"),
        ("{$is: {at_least: 2, at_most: 1}}", "cannot pass"),
        ("{$is: {at_least: true}}", "must be a finite number"),
        ("{$is: {at_least: .nan}}", "must be a finite number"),
        ("{$is: {one_of: []}}", "one_of is empty"),
        ("{$is: {one_of: a}}", "must be a list"),
        ("{$is: {contains: ''}}", "contains is empty"),
        ("{$is: {regex: '('}}", "is not a regular expression"),
        ("{$is: {}}", "cannot fail"),
        ("{$is: {optional: true}}", "cannot fail"),
        ("{$is: 3}", "must be a mapping"),
        ("{$is: {one_of: [a], regex: a}}", "has both one_of and regex"),
        ("{$is: {one_of: [a], ignore_case: true}}", "only for regex and contains"),
        ("{$is: {one_of: [a]}, optional: true}", 'has "optional" beside $is'),
        ("[{$is: {one_of: [a], optional: true}}]", "only the value of a key can be absent"),
        ("{$is: {any_order: [{c: {$is: {near: 1}}}]}}", "json.b.$is.any_order.c.$is needs both"),
        ("{$is: {contains: {$is: {one_of: [a]}}}}", "json.b.$is.contains takes no matcher"),
    ],
)
def test_a_wrong_matcher_is_refused_with_its_line(tmp_path, value, words):
    case = f"id: a\ninput: x\nexpect:\n  json:\n    a: 1\n    b: {value}"
    [problem] = load(tmp_path, {"cases/a.yaml": case}).problems
    assert problem.startswith("cases/a.yaml:6: ")
    assert words in problem


@pytest.mark.parametrize(
    "check",
    [
        *(f"{name}: M" for name in ("not_contains", "not_icontains", "not_called", "max_calls")),
        "not_called: {tool: M}",
        "called: {tool: t, times: M}",
        "file: {path: a, not_contains: [M]}",
    ],
)
def test_a_place_that_takes_no_matcher_says_so(tmp_path, check):
    case = f"id: a\ninput: x\nexpect:\n  {check.replace('M', '{$is: {one_of: [1]}}')}"
    assert "takes no matcher" in load(tmp_path, {"cases/a.yaml": case}).problems[-1]


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("not_called: {tool: t, args: {$is: {contains: a}}}", "args must be a mapping"),
        ('not_icontains: "\\u200b"', "only invisible characters"),
        ("not_icontains: []", "is empty"),
        ("not_called: {tool: t, args: {n: {at_least: 5}}}", "a matcher is written {$is"),
        ("equals: {$is: {regex: '.*'}}", "matches every text"),
        ("json: {$is: {one_of: [{}, 1]}}", "matches every mapping"),
    ],
)
def test_a_check_that_cannot_fail_is_pointed_out(tmp_path, check, words):
    suite = load(tmp_path, {"cases/a.yaml": f"id: a\ninput: x\nexpect:\n  {check}"})
    [said] = [*suite.problems, *suite.warnings]
    assert words in said


def test_cells(tmp_path):
    cells = [
        NEAR,
        '{""a"": [{""$is"": {""at_least"": 1}}]}',
        "{a: $issue}",
        "So $is: a key",
        "$is: 5",
    ]
    rows = "".join(f'r{n},x,"{cell}",Yes\n' for n, cell in enumerate(cells))
    suite = load(tmp_path, {"cases/a.csv": f"id,input,equals,icontains\n{rows}"})
    assert [written(case.kind.final_checks[0].value) for case in suite.cases] == [
        {"$is": {"near": 0.3, "within": 0.1}},
        {"a": [{"$is": {"at_least": 1}}]},
        *cells[2:],
    ]
    assert next(iter(suite.cases)).kind.final_checks[1].value == ["Yes"]


@pytest.mark.parametrize(("cell", "warnings"), [(NEAR, 1), ('{""$is"": 1}', 0)])
def test_a_cell_of_a_check_on_text_stays_text(tmp_path, cell, warnings):
    table = {"cases/a.csv": f'id,input,not_contains\na,x,"{cell}"'}
    [file] = load(tmp_path, table).files.values()
    assert file.cases[0].kind.final_checks[0].value == [cell.replace('""', '"')]
    assert ["is read as text" in warning for warning in file.warnings] == [True] * warnings


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "id,input,tools\na,x,2"), ("a.jsonl", '{"id":1,"input":1,"tools":2}')],
)
def test_the_column_tools_gives_way_to_a_users_check(tmp_path, name, text):
    suite = load(
        tmp_path,
        {f"cases/{name}": text},
        register=lambda r: r.add_check("tools", lambda seen, n: True),
    )
    assert [(check.name, check.value) for case in suite.cases for check in case.kind.checks] == [
        ("tools", 2)
    ]


def test_a_message_shows_a_number_as_it_was_typed(tmp_path):
    says(graded(tmp_path, "equals: {$is: {one_of: [1.10, 2.0]}}", "1.1"), "not one of 1.10, 2.0")


def test_approx_of_any_real_number():
    assert mismatch(read(approx(Fraction(1, 3))), 0.3333333, subset=False) is None
    with pytest.raises(ValidationError, match="complex"):
        read(approx(1j))


def test_any_order_keeps_no_message_for_each_pair():
    expected = read({"$is": {"any_order": [{"$is": {"near": n, "within": 0}} for n in range(250)]}})
    tracemalloc.start()
    try:
        assert mismatch(expected, [*range(250)], subset=False) is None
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_all_the_values_of_a_check_share_a_patterns_time(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.05)
    check = "not_called: " + paid("{n: {$is: {regex: '^(a|aa)+$'}}}")
    result = graded(tmp_path, check, calls=[pay(n="a" * 19 + "!")] * 500)
    assert result.brief.outcome == "error"
    assert "did not finish" in result.brief.reason


def test_any_order_is_quick_when_deep_or_long():
    deep, wrong = 1, 2
    for _ in range(30):
        deep, wrong = {"$is": {"any_order": [deep, 0]}}, [0, wrong]
    rows = [{"kind": "a", "id": n} for n in range(3000)]
    began = time.process_time()
    assert "is 2, not 1" in mismatch(read(deep), wrong, subset=True)
    assert mismatch(read({"$is": {"any_order": rows}}), rows[::-1], subset=True) is None
    assert time.process_time() - began < 3


def test_a_users_own_icontains_keeps_its_meaning(tmp_path):
    def own(seen, words: list[int]):
        return len(seen.text) in words

    def register(registry):
        registry.add_check("icontains", own)

    says(play(tmp_path, "expect: {icontains: [2]}", lambda task: "ok", register=register), None)
    table = {"cases/one.yaml": "cases: []", "cases/a.csv": 'id,input,icontains\na,x,"[1, 2]"'}
    [case] = load(tmp_path, table, register=register).cases
    assert case.kind.final_checks[0].value == [1, 2]

    register(registry := Registry())
    assert case_schema(registry)["$defs"]["checks"]["properties"]["icontains"]["type"] == "array"
    for taken in ("icontains", "contains"):
        with pytest.raises(SuiteError, match="already is a check"):
            registry.add_check(taken, own)
