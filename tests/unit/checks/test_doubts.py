"""A check that cannot fail is pointed out, and a sound one is not."""

from pathlib import Path

import pytest
from inprocess import load, play

from pytest_agentsuite import Registry
from pytest_agentsuite.suite.audit import Audit
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.discovery import scan

DRAFT7 = "$schema: 'http://json-schema.org/draft-07/schema#'"


def suite_of(root, check, more=""):
    case = f"id: a\ninput: x\nallowed_tools: [refund, get_order, plan_v1, 'w*']\n{more}"
    files = {"cases/a.yaml": f"expect:\n  {check}\n{case}"}
    return load(root, files, register=lambda r: r.add_tool("wipe_disk", lambda disk: None))


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("not_called: refnud", 'did you mean "refund"'),
        ("not_called: {tool: getOrder, args: {a: 1}}", 'did you mean "get_order"'),
        ("not_called: wipe_disc", 'did you mean "wipe_disk"'),
        ("not_called: refund, get_order", "is read as one name"),
        ("max_calls: {refunds: 1}", 'did you mean "refund"'),
        ("called: {tool: refun, times: 0}", 'did you mean "refund"'),
        ("json: {}", "matches every mapping"),
        *((f"regex: '{p}'", "matches every text") for p in ("^.*", "a|", "(yes)?$", "(?s)^.*$")),
        ("file: {path: a, regex: 'x*'}", "matches every text"),
        ("file: {path: '*.tmp', exists: false}", "is read as one name"),
        ("changed_only: ['**']", "allows every file"),
        ("command: [echo, ok]", "always exits with 0"),
        ("schema: {items: {anyOf: [{requierd: [a]}]}}", 'did you mean "required"'),
        ("schema: {title: Order}", "all JSON passes"),
        ("schema: {format: datetime}", 'did you mean "date-time"'),
        ("schema: {type: array, minLength: 1}", "where the type is array"),
        ("schema: {then: false}", 'without "if"'),
        ("schema: {pattern: '[a-z]*'}", "matches every text"),
        (f"schema: {{{DRAFT7}, prefixItems: [false]}}", 'unknown keyword "prefixItems"'),
        (f"schema: {{{DRAFT7}, items: {{$ref: '#', type: array}}}}", "beside $ref"),
    ],
)
def test_a_check_that_cannot_fail(root, check, words):
    suite = suite_of(root, check)
    [warning] = suite.warnings
    assert warning.startswith(f"cases/a.yaml:2: {check.partition(':')[0]}: ")
    assert (words in warning, suite.problems) == (True, [])


@pytest.mark.parametrize(
    "check",
    [
        "not_called: [refund, cancel, set_order, plan_v2, refund_all, get_offer, wipe_disk, 'x*']",
        "max_calls: {'*': 3, cancel: 0}",
        "json: {a: {}}",
        r"regex: ['^$', '^.*$', '.+', '\b', '^[^@]*$', '^(?!x)', '(a|b)c?', '(?s)^.{0,500}$']",
        "schema: {properties: {requierd: {const: {odd: 1}}}, x-note: 1, description: d}",
        "schema: {$ref: '#/components/a', components: {a: {type: integer, format: int32}}}",
        "schema: {if: true, then: {type: [string, null], minLength: 1, nullable: true}}",
        "command: {run: [echo, '{input}'], contains: x}",
    ],
)
def test_a_sound_check(root, check):
    suite = suite_of(root, check)
    assert (suite.warnings, suite.problems) == ([], [])


@pytest.mark.parametrize(
    ("pins", "words"),
    [
        ("{cancel: x}", '"cancel" is not allowed'),
        ("{wipe_disc: x}", 'did you mean "wipe_disk"'),
        ("{refund: [{result: x}, {args: {a: 1}, result: y}]}", "hides the later ones"),
    ],
)
def test_a_pin_that_is_never_used(root, pins, words):
    [warning] = suite_of(root, "equals: x", f"tool_results: {pins}").warnings
    assert (warning.startswith("cases/a.yaml:6: "), words in warning) == (True, True)


def test_what_cases_share_is_judged_once_and_for_all_of_them(root):
    text = """
        defaults:
          input: x
          tool_results: {refund: done}
          expect: {not_called: [refnud, orders]}
        cases:
          - {id: a, allowed_tools: [order]}
          - {id: b, allowed_tools: [refund, orders]}
    """
    [warning] = load(root, {"cases/a.yaml": text}).warnings
    assert warning.startswith('cases/a.yaml:4: not_called: "refnud"')


def test_validate_knows_the_tools_arguments(root):
    suite_of(root, "not_called: {tool: wipe_disk, args: {disc: 1}}")
    registry = Registry()
    registry.add_tool("wipe_disk", lambda disk: None)
    [warning] = Audit(root, root, registry).suite.warnings
    assert 'no argument "disc"' in warning


@pytest.mark.parametrize("folder", [".", "examples/llm", "examples/recipes", "examples/shop"])
def test_our_own_suites_give_no_warning(folder):
    root = Path(__file__).parents[3] / folder
    suite = scan(find_config(root, root), Registry())
    assert (suite.warnings, any(suite.cases)) == ([], True)


FORMATS = {
    "date-time": "2024-01-02T03:04:05Z",
    "date": "2024-01-02",
    "time": "03:04:05+01:00",
    "duration": "P1D",
    "email": "a@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/a",
    "uri-reference": "../a",
    "json-pointer": "/a",
    "uuid": "2d04399b-a923-4ec0-ba59-daa9c2422474",
}


@pytest.mark.parametrize("draft", ["", "http://json-schema.org/draft-04/schema#"])
def test_formats_are_checked_in_every_draft(root, draft):
    dialect = {"$schema": draft} if draft else {}
    expect = [{"schema": dialect | {"properties": {name: {"format": name}}}} for name in FORMATS]
    for answer, outcome in ((FORMATS, "passed"), (dict.fromkeys(FORMATS, "next @ week"), "failed")):
        checks = play(root, {"expect": expect}, lambda _, a=answer: a).shown.checks
        assert [check.outcome for check in checks] == [outcome] * len(FORMATS)


@pytest.mark.parametrize(
    ("schema", "answer", "outcome"),
    [
        ("{items: {format: phone}}", ["1"], "error"),
        ("{items: {not: {format: phone}}}", ["1"], "error"),
        ("{items: {format: phone}}", [None], "passed"),
        ("{items: {anyOf: [{format: phone}, {const: '1'}]}}", ["1"], "passed"),
        ("{items: {format: phone}, minItems: 2}", ["1"], "failed"),
        ("{items: {format: int32}}", [2**31], "failed"),
        (f"{{{DRAFT7}, items: {{$ref: '#'}}, format: phone}}", [["1"]], "error"),
    ],
)
def test_an_unknown_format_is_an_error_only_if_it_decides(root, schema, answer, outcome):
    assert play(root, f"expect:\n  schema: {schema}", lambda _: answer).brief.outcome == outcome


@pytest.mark.parametrize(
    ("check", "refused"),
    [
        ("regex: '(a{400}b{1}){400}'", True),
        ("regex: '(?x) (?: a{400} | b ) {400,}'", True),
        ("regex: '(?=(a{400})+){400}'", True),
        ("regex: 'a{60000}b{60000}'", True),
        ("no_new_warnings: {run: [x], pattern: '(a{400}b{1}){400}'}", True),
        ("schema: {items: {pattern: '(a{400}){400}'}}", True),
        ("schema: {patternProperties: {'(a{400}){400}': true}}", True),
        ("regex: '(a){400}(b){400}'", False),
        ("regex: '[{999999}]'", False),
    ],
)
def test_repeats_are_counted_from_the_parsed_pattern(root, check, refused):
    problems = suite_of(root, check).problems
    assert ["repeats more than 100,000 times" in problem for problem in problems] == [
        True
    ] * refused
