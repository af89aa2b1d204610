"""Imported cases in a real run."""

import json

from inprocess import Imported

from pytest_agentsuite.cli import main


def all_calls(*tools):
    return {"ToolCorrectness": {"expected_tools": tools, "include_failed": True}}


NAMED = {"type": "object", "required": ["a"]}
EXACT = {"name": "pay", "mode": "exact"}

# The assertion, its value, answers that pass it and answers that fail it.
PROMPTFOO = [
    ("contains", 42, ["is 42"], ["4 2"]),
    ("not-contains", "a.b", ["axb"], ["a.b"]),
    ("icontains", "Dónde (1)", ["DÓNDE (1)?"], ["dónde 1"]),
    ("icontains-any", ["is", "x"], ["IS"], ["\u0130s", "i\u017f"]),
    ("icontains", "\u0131şi", ["\u0131ŞI"], ["IŞI", "\u0131ş\u0131"]),
    ("icontains", "a\nb", ["A\nB"], ["a b"]),
    ("not-icontains", "\u2014", ["a-b"], ["a\u2014b"]),
    ("not-icontains", "It\u2019s", ["it's"], ["IT\u2019S"]),
    ("contains-json", None, ['So: {"a": "}"}.', {"a": 1}], ["[1]", "no", '{"a": }}']),
    ("contains-json", NAMED, ['{} ```json\n{"a": 1}```'], ['{"b": {"a": 1}}', '{b: {"a": 1}}']),
    ("not-contains-json", None, ["[1]"], ["a {}", "{a: 1}"]),
    ("equals", {"$is": {"at_least": 1}}, ['{"$is": {"at_least": 1}}'], ["2"]),
    ("contains", 0.00001, ["0.00001"], ["1e-05"]),
    ("contains-all", 'a\nb,, "c\\"d""" ', ['a\nb c"d"'], ['a b c"d"', "a\nb cd"]),
    ("not-icontains", "AI", ["human"], ["I am\nan ai"]),
    ("contains-any", ["a+", "b"], ["a+", "b"], ["aa", "B"]),
    ("contains-any", 'x, "y, z"', ["x", "y, z"], ["y"]),
    ("not-contains-any", ["a", "b"], ["c"], ["a", "b"]),
    ("contains-all", ["a", "b"], ["ba"], ["a"]),
    ("not-contains-all", ["a", "b"], ["a", "b"], ["b\na"]),
    ("icontains-any", ["a", "b"], ["B"], ["c"]),
    ("not-icontains-any", ["a", "b"], ["c"], ["cB"]),
    ("icontains-all", ["a", "b"], ["BA"], ["A"]),
    ("not-icontains-all", ["a", "b"], ["A"], ["BA"]),
    ("equals", "no", ["no"], ["No", "not", "no\n", " no", False]),
    ("equals", "a\n", ["a\n"], ["a"]),
    ("equals", "", [""], [" "]),
    ("equals", [1], [" [1.0]\n", [1]], ["~~~\n[1]\n~~~", "\xa0[1]"]),
    ("equals", 4, ["4", 4], ["44"]),
    ("equals", {"a": "1"}, ['{"a":"1"}'], ['{"a":1}', '{"a":"1","b":2}', '```{"a":"1"}```']),
    ("not-equals", "a.", ["ab", "a.b", "a.\n"], ["a."]),
    ("starts-with", "[1]", ["[1] a"], ["a\n[1]"]),
    ("not-starts-with", "a", ["ba"], ["ab"]),
    ("regex", r"^(?<word>\w+)$", ["abc"], ["é", "a b"]),
    ("not-regex", r"^a|\d", ["ba"], ["ab", "b\n1"]),
    ("regex", "^[0-9]+$", ["42"], ["42\n"]),
    ("not-regex", "a$", ["a\n"], ["a"]),
    ("regex", r"[$.]\$\\$", ["$$\\"], ["a$\\", "$$\\\n"]),
    ("regex", "a.b", ["a b"], ["a\u2028b"]),
    ("regex", r"\d\s\d", ["4\xa02", "4\ufeff2"], ["4\x852", "4 \u0662"]),
    ("regex", r"^[^\S\n][\S]$", ["\ufeffa"], ["\na", " \ufeff"]),
    ("regex", r"^[\w-.]+$", ["a-b."], ["a,"]),
    ("regex", "^a{,2}b{e}$", ["a{,2}b{e}"], ["ab"]),
    ("regex", "[[:alpha:]]", [":]"], ["b"]),
    ("regex", "^[^]$|b[]", ["\n"], ["bb"]),
    ("regex", r"^(a)?b\1(?<c>c)\k<c>$", ["bcc", "abacc"], ["abcc", "bc"]),
    ("is-json", None, ["[1]", "null", '"NaN"'], ["a", "```json\n{}\n```", "[NaN]"]),
    ("is-json", {"pattern": r"^\d$"}, ['"4"'], ['"4\\n"', '"\u0662"']),
    ("is-json", {"patternProperties": {r"^\w$": False}}, ['{"é": 1}'], ['{"e": 1}']),
    ("is-json", {"dependencies": {"a": ["b"]}}, ['{"a": 1, "b": 1}'], ['{"a": 1}']),
    ("is-json", {"type": "integer", "nullable": True}, ["null"], ["[]"]),
    ("is-json", {"items": [{"const": 1}], "additionalItems": False}, ["[1]"], ["[2]", "[1,1]"]),
    ("is-json", {"properties": {"nullable": False}}, ["{}"], ['{"nullable": 1}']),
    ("is-json", NAMED, ['{"a": 1}'], ["{}"]),
    ("word-count", 2, [" a\nbc "], ["abc", "a b c", "a\x85b"]),
    ("word-count", {"max": 2}, ["", "a b"], ["a b c"]),
    ("not-word-count", {"min": 2}, ["abc"], ["a b c"]),
    ("trajectory:tool-used", "find", ["CALL find"], ["CALL pay"]),
    ("trajectory:tool-used", ["F*", "find"], ["CALL find"], ["CALL pay"]),
    ("not-trajectory:tool-used", ["Pay", "[f]ind"], ["CALL find"], ["CALL pay"]),
    (
        "trajectory:tool-used",
        {"pattern": "f*", "min": 2, "max": 2},
        ["CALL find pay find"],
        ["CALL find", "CALL find find find"],
    ),
    ("trajectory:tool-sequence", ["find", "pay"], ["CALL find find pay"], ["CALL pay find"]),
    ("trajectory:tool-sequence", {"mode": "exact", "steps": ["pay"]}, [], ["CALL find pay"]),
    ("trajectory:tool-args-match", {"name": "pay", "args": {"n": 1}}, ["CALL pay"], ["CALL find"]),
    ("trajectory:tool-args-match", EXACT | {"args": {"n": 1}}, ["CALL pay"], ["CALL find"]),
    ("trajectory:tool-args-match", EXACT | {"args": {}}, [], ["CALL pay"]),
]

# The evaluator and the expected output, then the same.
PYDANTIC = [
    ("EqualsExpected", {"a": [1]}, [{"a": [1]}], [{"a": [1], "b": 2}]),
    ({"Equals": "1e5"}, None, ["1e5"], [100000, "1e5\n"]),
    ("EqualsExpected", " a", [" a"], ["a"]),
    ({"Contains": "ab"}, None, ["cab"], ["AB"]),
    ({"Contains": {"value": "a.", "case_sensitive": False}}, None, ["A."], ["ab"]),
    ({"Contains": "ab"}, ["x"], [["ab"]], [["abc"]]),
    ({"Contains": "a"}, {"a": 1}, [{"a": 2}], [{"b": "a"}]),
    ({"Contains": {"value": {"a": 1}}}, None, [{"a": 1, "b": 2}], [{"a": 2}]),
    ({"Contains": {"value": {"a": {}}}}, None, [{"a": {}, "b": 2}], [{"a": {"b": 2}}]),
    (all_calls("pay", "find"), None, ["CALL find pay"], ["CALL pay", "CALL pay pay"]),
    (all_calls("pay", "pay"), None, ["CALL pay pay"], ["CALL pay find", "CALL pay pay find"]),
    (all_calls("p*"), None, [], ["CALL pay"]),
    ({"MaxToolCalls": 1}, None, ["CALL pay"], ["CALL pay pay"]),
]

ECHO = """
def run(task):
    answer = task.input["answer"]["is"]
    if str(answer).startswith("CALL "):
        for tool in answer.split()[1:]:
            task.call(tool, n=1)
    return answer

def tool(n: int): ...
"""


def test_converted_checks_pass_and_fail_the_same_answers(suite):
    def trials(table):
        for number, (first, second, good, bad) in enumerate(table):
            for index, answer in enumerate(good + bad):
                outcome = "passed" if index < len(good) else "failed"
                # Nested, because a var loses its last line end, and a list stands for each item.
                yield f"{number}-{index}-{outcome}", {"answer": {"is": answer}}, first, second

    tests = [
        {"description": name, "vars": given, "assert": [{"type": kind, "value": value}]}
        for name, given, kind, value in trials(PROMPTFOO)
    ]
    cases = [
        {"name": name, "inputs": given, "evaluators": [spec], "expected_output": expected}
        for name, given, spec, expected in trials(PYDANTIC)
    ]
    suite.write("foo.json", json.dumps({"tests": tests}))
    suite.write("evals.json", json.dumps({"cases": cases}))
    suite.configure(tools={"find": "agent:tool", "pay": "agent:tool"})
    suite.write("agent.py", ECHO)
    assert [main(["import", name]) for name in ("foo.json", "evals.json")] == [0, 0]
    rows = suite.run("--tb=no").rows
    assert len(rows) == len(tests) + len(cases)
    assert [name for name, row in rows.items() if not name.endswith(row["outcome"])] == []


def test_a_table_keeps_its_values_and_its_paths(suite):
    suite.write("old/repo/a.txt", "a")
    suite.write("old/t.csv", "id;input;workspace;equals;contains\n007;42;repo;1.10;no")
    assert suite.command("import", "old/t.csv").ret == 0
    done = Imported(suite.root, 0, "")
    case = done.cases["007"]
    assert (case.input, case.kind.folder) == ("42", suite.root / "old/repo")
    assert [check.value for check in case.kind.checks] == ["1.10", ["no"]]


def test_a_suites_own_check_is_not_given_an_imported_assertion(suite):
    suite.write(
        "conftest.py",
        """
        def pytest_agentsuite_register(registry):
            for name in ("icontains", "contains_json"):
                registry.add_check(name, lambda seen, value: True)
        """,
    )
    wanted = [{"type": "icontains", "value": "Hi"}, {"type": "contains-json"}]
    suite.write("t.json", json.dumps({"tests": [{"description": "d", "assert": wanted}]}))
    done = suite.command("import", "t.json")
    assert done.ret == 1
    assert "the suite has its own check of that name" in Imported(suite.root, 1, "").text
    assert Imported(suite.root, 1, "").expect == {"t-d": {"regex": ["(?ai)Hi"]}}
