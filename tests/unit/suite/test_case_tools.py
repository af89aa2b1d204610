"""The tools that a case declares, the pins that raise or answer in sequence, and Python cases."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from inprocess import load, play

from pytest_agentsuite import InfrastructureError, ToolError, limits
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.validation import Place
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.tools.broker import Permit

HEAD = "id: one\ninput: hi\nexpect: {contains: a}\n"
HERE = Place("test_shop.py", 12)


def loaded(root, text, name="one.yaml"):
    [file] = load(root, {f"cases/{name}": text}).files.values()
    return file


def schema_of(root, text, name="one.yaml"):
    file = loaded(root, text, name)
    assert file.problems == []
    return file.cases[0].permit.declared["t"].tool.schema


def tried(task, name, **args):
    try:
        return task.call(name, **args)
    except ToolError as error:
        return f"error: {error}"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("{type: string, enum: [1.10, 2, no, true]}", {"enum": ["1.10", "2", "no", "true"]}),
        ("{type: number, enum: [1.10, 2], maximum: 3}", {"enum": [1.1, 2], "maximum": 3}),
        ("{description: 1.10, title: null}", {"description": "1.10", "title": "null"}),
        ("{type: [string, null], default: null}", {"type": ["string", "null"], "default": None}),
        ("{type: null}", {"type": "null"}),
        ("{type: boolean, default: no}", {"default": False}),
        ("{required: [1], additionalProperties: no}", {"additionalProperties": False}),
        ("{anyOf: [{type: string}, {type: null}], default: 3.10}", {"default": "3.10"}),
        ("{type: string, oneOf: [{const: 3.10}]}", {"oneOf": [{"const": "3.10"}]}),
        ("{type: array, items: {$ref: '#/$defs/v'}, default: [1.0]}", {"default": ["1.0"]}),
        (
            "{properties: {title: {type: string}}, default: {title: 1, type: 1}}",
            {"default": {"title": "1", "type": 1}},
        ),
    ],
)
def test_unquoted_values_get_the_type_that_the_schema_calls_for(tmp_path, typed, meant):
    tools = f"tools: {{t: {{schema: {{$defs: {{v: {{type: string}}}}, properties: {{a: {typed}"
    read = schema_of(tmp_path, HEAD + tools + "}}}}")["properties"]["a"]
    assert json.dumps({key: read[key] for key in meant}) == json.dumps(meant)


def test_a_schema_in_json_is_sent_as_it_is(tmp_path):
    schema = {"type": "object", "properties": {"a": {"type": "string", "default": 0}}}
    case = {"id": "a", "input": "", "expect": {"called": "t"}, "tools": {"t": {"schema": schema}}}
    assert schema_of(tmp_path, json.dumps(case), "one.json") == schema


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,input,called,tools\na,hi,t,"{t: {schema: {required: [1]}}}"'),
        (
            "a.yaml",
            "defaults: {tools: {t: {schema: {required: [1]}}}}\n"
            "cases: [{id: a, input: hi, expect: {called: t}}]",
        ),
    ],
)
def test_tools_come_from_a_column_or_from_defaults(tmp_path, name, text):
    assert schema_of(tmp_path, text, name) == {"type": "object", "required": ["1"]}


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("tools: [a]", 4, "to name the suite's tools, use allowed_tools"),
        ("tools:\n  t:\n    parameters: {}", 6, 'unknown key "parameters" in tools.t'),
        ("tools:\n  t:\n    schema:\n      type: dict", 7, "must have type: object"),
        (
            "tools:\n  t:\n    schema:\n      properties:\n        a:\n          type: float",
            9,
            "tools.t.schema is not a JSON Schema at properties.a.type: 'float' is not",
        ),
        (
            "tools:\n  t:\n    schema:\n      properties:\n        a: {$ref: '#/$defs/b'}",
            8,
            '$ref "#/$defs/b" leads to no part of it',
        ),
        ("tools: {t: {schema: {$ref: other.json}}}", 4, "leads to no part of it"),
        ("tools: {t: {schema: {$schema: [1]}}}", 4, "is not a JSON Schema at $schema"),
        ("tools: {t: {schema: {properties: {a: {pattern: (}}}}}", 4, "is not a 'regex'"),
        ("tool_results:\n  t: {$raises: }", 5, "has $raises with no text"),
        ("tool_results:\n  t: {$raises: [a]}", 5, "has $raises with no text"),
        ("tool_results:\n  t: {$raises: a, code: 1}", 5, 'has "code" beside $raises'),
        ("tool_results:\n  t: {$sequence: []}", 5, "has $sequence with no list"),
        ("tool_results:\n  t: {$sequence: a}", 5, "has $sequence with no list"),
        ("tool_results:\n  t: {$sequence: [{$sequence: [a]}]}", 5, "write them as one list"),
        ("tool_results:\n  t:\n  - args: {a: {$is: {near: 1}}}\n    result: a", 6, "within"),
    ],
)
def test_what_is_malformed_is_an_error_with_its_line(tmp_path, text, line, said):
    [problem] = loaded(tmp_path, HEAD + text).problems
    assert problem.startswith(f"cases/one.yaml:{line}: ")
    assert said in problem


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tools: {t: {}}\nallowed_tools: []", '4: tools: "t" is not allowed, so it is never'),
        ("tools: {t: {schema: {city: {type: string}}}}", "put it under properties"),
        ("tools: {t: {}}\ntool_results: {t: [{$raises: a}, b]}", "write {$sequence: [...]}"),
        ("tools: {t: {schema: {properties: {}, requird: [a]}}}", 'did you mean "required"?'),
        ("tools: {t: {}}\ntool_results: {t: '{$raises: a}'}", 'returns "$raises" as text'),
        ("tools: {t: {}}\ntool_results: {t: {$is: {one_of: [a]}}}", "returns a matcher as data"),
        ("tools: {t: {}}\ntool_results: {t: [{args: {a: {regex: b}}, result: c}]}", '"regex" is'),
        ("tools: {t: {}}\ntool_results: {t: {$raise: a}}", 'did you mean "$raises"?'),
    ],
)
def test_a_likely_mistake_gets_a_warning(tmp_path, text, said):
    [warning] = loaded(tmp_path, HEAD + text).warnings
    assert said in warning


@pytest.mark.parametrize("data", ["{$is: {a: 1}}", "{$raise: a}", "[{$raises: a}]", "'$raises: a'"])
@pytest.mark.parametrize("form", ["%s", "{$sequence: [a, %s]}"])
def test_a_literal_gets_no_warning(tmp_path, data, form):
    pin = form % f"{{$is: {{literal: {data}}}}}"
    assert loaded(tmp_path, f"{HEAD}tools: {{t: {{}}}}\ntool_results: {{t: {pin}}}").warnings == []


def test_a_declared_tool_needs_no_pin_and_no_permission(tmp_path):
    case = """
        tools:
          math.factorial:
            description: n!
            schema:
              properties:
                n: {type: integer}
                base: {default: 10}
                mod: {type: number, default: null}
                unit: {type: string, nullable: true, pattern: '^\\p{L}+$'}
              required: [n]
        expect: {called: {tool: math.factorial, args: {n: 5, base: 10}, times: 1}}
    """

    def agent(task):
        calls = [{"n": "five"}, {}, {"n": 5, "unit": "1"}, {"n": 5, "unit": None, "mod": None}]
        return [tried(task, tool.name, **args) for tool in task.tools for args in calls]

    result = play(tmp_path, case, agent)
    assert result.attempts[0].outcome == "passed"
    assert result.attempts[0].output == [
        "error: bad arguments for math.factorial: n: 'five' is not of type 'integer'",
        "error: bad arguments for math.factorial: 'n' is a required property",
        r"error: bad arguments for math.factorial: unit: '1' does not match '^\\p{L}+$'",
        "ok",
    ]


PAY = """
tools:
  pay:
    schema:
      properties:
        order: {type: string}
        cents: {anyOf: [{type: integer}, {type: null}], default: 5}
        to: {type: array, items: {type: object, properties: {city: {type: string}}}}
        regex: {}
"""


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("{regex: {contains: DROP}}", '"contains" is read as a key of the data'),
        ("{regex: {regex: a, ignore_case: true}}", '"regex" is read as a key'),
        ("{regex: {near: 1, within: 1}}", '"near" is read as a key'),
        ("{regex: {is: {regex: a}}}", '"regex" is read as a key'),
        ("{$is: {exactly: {regex: {contains: a}}}}", '"contains" is read as a key'),
        ("{regex: '{$is: {at_least: 1}}'}", "a matcher in quotes"),
        ("{order: 1142}", 'takes "order" as string, so no valid call can match 1142; put it in'),
        ("{ordr: a}", 'no argument "ordr" in its schema; did you mean "order"?'),
        ("{to: [{cty: a}]}", 'no argument "to[0].cty"'),
        ("{cents: {$is: {regex: '^1'}}}", 'takes "cents" as integer or null'),
        ("{to: {$is: {contains: a}}}", 'takes "to" as array'),
        ("{regex: a}", None),
        ("{$is: {one_of: [{regex: a}]}}", None),
        ("{regex: {$is: {literal: {contains: a}}}}", None),
        ("{regex: {contains: a, page: 1}}", None),
        ("{order: no, cents: 1.0, to: [{city: a}]}", None),
        ("{order: {$is: {one_of: [1142, '1142']}}, cents: {$is: {at_least: 1}}}", None),
        ("{note: {$is: {contains: a, optional: true}}}", None),
    ],
)
def test_args_that_would_silently_miss_get_a_warning(tmp_path, args, said):
    check = f"expect: {{not_called: {{tool: pay, args: {args}}}}}"
    file = loaded(tmp_path, f"id: one\ninput: hi{PAY}{check}")
    assert file.problems == []
    assert [said in warning for warning in file.warnings] == [True] * bool(said)


@pytest.mark.parametrize(
    "check",
    [
        "not_called: pay",
        "called: {tool: pay, times: 0}",
        "not_called: {tool: pay, args: {cents: 5}}",
    ],
)
def test_a_refused_call_counts_where_none_is_wanted(tmp_path, check):
    result = play(tmp_path, f"{PAY}expect: {{{check}}}", lambda task: tried(task, "pay", order=1))
    assert result.attempts[0].outcome == "failed"


def test_a_schema_cannot_hang_a_call(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.05)

    def outcome(schema, **args):
        case = {"tools": {"t": {"schema": schema}}, "expect": {"called": "t"}}
        return play(tmp_path, case, lambda task: tried(task, "t", **args)).attempts[0].outcome

    began = time.process_time()
    assert outcome({"patternProperties": {"^(a|aa)+$": {}}}, **{"a" * 60 + "!": 1}) == "error"
    letters = {"patternProperties": {r"^\p{L}+$": {"type": "integer"}}}
    assert [outcome(letters, é=value) for value in (1, "x")] == ["passed", "failed"]
    unique = {"properties": {"v": {"uniqueItems": True}}}
    many = [True, 1, *({"a": n} for n in range(3000))]
    assert [outcome(unique, v=v) for v in (many, [*many, {"a": 1.0}])] == ["passed", "failed"]
    assert time.process_time() - began < 5


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("equals: {$is: {contains: [a, b]}}", "takes one text, not a list"),
        ("contains_json: true", "{type: object} takes any"),
        ("schema: {not: {const: {$is: {at_least: 1}}}}", "a matcher is plain data in a schema"),
    ],
)
def test_a_misplaced_value_is_named(tmp_path, check, said):
    file = loaded(tmp_path, f"id: one\ninput: hi\nexpect: {{{check}}}")
    [message] = file.problems + file.warnings
    assert said in message


def test_a_pin_cannot_return_approx(tmp_path):
    reader = CaseFile(tmp_path / "t.py", "t.py", tmp_path, Registry())
    with pytest.raises(SuiteError, match="cannot hold approx"):
        reader.read_case({"id": "a", "input": "x", "tool_results": {"t": [pytest.approx(1)]}}, HERE)


def test_allowed_tools_decides_when_it_is_given(tmp_path):
    case = "tools: {a: {}, b: {}}\nallowed_tools: [a]\nexpect: {contains: a}"
    result = play(tmp_path, case, lambda task: [[t.name for t in task.tools], tried(task, "b")])
    assert result.attempts[0].output[0] == ["a"]
    assert result.attempts[0].reason.startswith("allowed_tools: b is not allowed")


def test_a_declared_tool_takes_the_place_of_the_suites(tmp_path):
    result = play(
        tmp_path,
        "tools: {t: {description: ours}}\nallowed_tools: '*'\nexpect: {equals: [ours, ok]}",
        lambda task: [*(tool.description for tool in task.tools), task.call("t")],
        register=lambda registry: registry.add_tool("t", lambda: "real"),
    )
    assert result.attempts[0].outcome == "passed"


def test_tools_are_part_of_both_fingerprints(tmp_path):
    forms = ["", *(f"tools: {{t: {{schema: {{default: {v}}}}}}}" for v in ("1", "'1'", "2"))]
    cases = [loaded(tmp_path, HEAD + form).cases[0] for form in forms]
    assert len({case.definition for case in cases}) == len({case.given for case in cases}) == 4


@pytest.mark.parametrize(
    ("pin", "given"),
    [
        ("{$raises: 503}", ["error: 503"] * 3),
        ("{$sequence: [{$raises: busy}, 1.10]}", ["error: busy", "1.10", "1.10"]),
        ("{$sequence: [null, [1], {a: 1}, 4]}", [None, [1], {"a": 1}]),
        ("{$ref: a, $is: b}", [{"$ref": "a", "$is": "b"}] * 3),
        ("{a: {$raises: b}}", [{"a": {"$raises": "b"}}] * 3),
        ("{$is: {literal: {$sequence: 1}}}", [{"$sequence": 1}] * 3),
        ("{$sequence: [{$is: {literal: {$raises: a}}}, b]}", [{"$raises": "a"}, "b", "b"]),
        (
            "[{args: {n: {$is: {one_of: [0, 2]}}}, result: {$sequence: [a, b]}}, "
            "{result: {$sequence: [a, c]}}]",
            ["a", "a", "b"],
        ),
    ],
)
def test_what_a_pin_gives_to_three_calls(tmp_path, pin, given):
    case = f"allowed_tools: t\ntool_results: {{t: {pin}}}\nexpect: {{called: t}}"
    result = play(tmp_path, case, lambda task: [tried(task, "t", n=n) for n in range(3)])
    assert (result.attempts[0].outcome, result.attempts[0].output) == ("passed", given)


def test_a_sequence_goes_on_across_turns_and_starts_again_for_each_try(tmp_path):
    got = []

    def agent(task):
        got.append(task.call("t"))
        if len(got) == 1:
            raise InfrastructureError(retry_after=0.001)
        return "a"

    case = """
        turns: [{input: a}, {input: b}]
        tools: {t: {}}
        tool_results: {t: {$sequence: [1, 2, 3]}}
        expect: {contains: a}
    """
    play(tmp_path, case, None, register=lambda r: r.add_agent("bot", agent, retries=1))
    assert got == [1, 1, 2]


def test_threads_each_get_another_item(tmp_path):
    def agent(task):
        with ThreadPoolExecutor(8) as pool:
            return sorted(pool.map(lambda _: task.call("t"), range(200)))

    numbers = list(range(200))
    case = {"tools": {"t": {}}, "tool_results": {"t": {"$sequence": numbers}}}
    assert (
        play(tmp_path, case | {"expect": {"equals": numbers}}, agent).attempts[0].outcome
        == "passed"
    )


class Shop:
    def refund(self, order: int) -> str:
        """Pay an order back."""
        return f"refunded {order}"


@pytest.fixture
def reader(tmp_path):
    return CaseFile(tmp_path / "test_shop.py", "test_shop.py", tmp_path, Registry())


def test_a_case_in_python_may_have_functions_and_no_check(reader):
    def read(shop):
        pins = [{"args": {"order": pytest.approx(1)}, "result": object()}]
        raw = {"id": "a", "input": "hi", "tools": {"refund": shop.refund}, "turns": None}
        return reader.read_case(raw | {"tool_results": {"refund": pins}}, HERE)

    first, second = read(Shop()), read(Shop())
    assert first.permit.declared["refund"].tool.description == "Pay an order back."
    assert (first.definition, first.given) == (second.definition, second.given)
    assert reader.warnings() == []


def test_all_problems_of_python_checks_are_raised_and_then_forgotten(reader):
    with pytest.raises(SuiteError) as raised:
        reader.read_checks({"contain": "a", "regex": "("}, HERE, Permit())
    assert [problem[:17] for problem in raised.value.problems] == ["test_shop.py:12: "] * 2
    with pytest.raises(SuiteError, match="expect must name its checks"):
        reader.read_checks("text", HERE, Permit())
    assert [check.name for check in reader.read_checks([{"regex": ".*"}], HERE, Permit())] == [
        "regex"
    ]
    [warning] = reader.warnings()
    assert warning.startswith("test_shop.py:12: regex: ")
