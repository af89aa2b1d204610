"""A failed check gives the actual value beside the expected one."""

import pytest
from inprocess import play

from pytest_agentsuite import Reply
from pytest_agentsuite.reports.failure import explain

LONG = "".join(f"line {number}\n" for number in range(200))
PAY = {"tool": "pay", "args": {"to": "x" * 70 + "Bob"}, "result": "done"}


@pytest.mark.parametrize(
    ("check", "reply", "shown"),
    [
        ({"json": {"a": {"b": 1}}}, {"a": {"b": "1"}}, '$.a.b is "1", not 1'),
        ({"json": {"a": [1]}}, {"a": {"b": 1}}, "$.a is a mapping, not a list"),
        ({"equals": {"a": "x"}}, {"a": None}, '$.a is null, not "x"'),
        (
            {"json": {"middle": {"b": 1}}},
            {"start": [*range(99)], "middle": {"c": 2}, "end": [*range(99)]},
            'expected  {"b": 1}\n  actual    {"c": 2}',
        ),
        ({"equals": f"a\n{'b ' * 400}c"}, f"a\n{'b ' * 400}d", "b b {+d+}"),
        ({"not_contains": "line 100"}, LONG, "line 101: line 100"),
        ({"called": "look"}, Reply("ok", []), "look was never called (no tool ran)"),
        ({"called": {"tool": "pay", "args": {"to": "Ann"}}}, Reply("ok", [PAY]), "xBob)"),
        ({"called": {"tool": "pay", "result": "no"}}, Reply("ok", [PAY]), 'is "done", not "no"'),
        ({"not_called": "p*"}, Reply("ok", [PAY]), "actual    pay(to=xxx"),
        ({"order": [{"tool": "pay", "args": {"to": "Ann"}}]}, Reply("ok", [PAY]), "xBob)"),
        ({"max_cost": 0.1}, Reply("ok", cost=0.100004), "cost $0.100004, $0.1 allowed"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_the_failure_shows_what_was_there(root, check, reply, shown):
    case = {"input": "x", "allowed_tools": "*", "expect": check}
    assert shown in explain(play(root, case, lambda _: reply))


def test_a_missing_file_is_shown_with_those_beside_it(root):
    def agent(task):
        (task.workspace / "Report.md").touch()

    result = play(root, {"input": "x", "expect": {"file": "report.txt"}}, agent)
    assert "its folder holds Report.md" in explain(result)


@pytest.mark.parametrize("padding", [0, 15, 50])
def test_no_part_of_a_secret_is_quoted(root, padding):
    value = "a " * padding + "ghp_" + "a1" * 18
    expect = {"json": {"key": "x"}, "called": {"tool": "pay", "args": {"to": "Ann"}}}
    reply = Reply({"key": value}, [{"tool": "pay", "args": {"to": value}}])
    result = play(root, {"input": "x", "allowed_tools": "*", "expect": expect}, lambda _: reply)
    assert "[redacted]" in explain(result)
    assert "ghp_" not in repr(result)
