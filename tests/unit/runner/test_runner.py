"""The task, the broker, and whose fault a fault is."""

import dataclasses
import threading
import urllib.error
from pathlib import Path
from types import SimpleNamespace

import pytest
from inprocess import play

from pytest_agentsuite import InfrastructureError, Reply, ToolDenied, ToolError
from pytest_agentsuite.runner import calling

OK = "expect: {equals: ok}\n"


def test_each_attempt_has_a_private_workspace_that_tells_nothing(root):
    seen = []

    def agent(task):
        seen.append((task.workspace, sorted(path.name for path in task.workspace.iterdir())))
        (task.workspace / "left").touch()
        assert "one" not in f"{task.workspace.parent.name[:11]} {task!r}".replace("None", "")
        return "ok"

    for _ in range(2):
        case = OK + "workspace: data\nfiles: {b: two}"
        assert play(root, case, agent, files={"cases/data/a": "1"}).brief.outcome == "passed"
    (first, names), (second, again) = seen
    assert (names, again, first != second) == (["a", "b"], ["a", "b"], True)
    assert not first.parent.exists()


def tools(registry):
    def read(workspace, path: Path, lines: int = 1) -> str:
        """Read a file."""
        return f"{path.relative_to(workspace)} {lines}"

    def down():
        raise ConnectionRefusedError

    registry.add_tool("read", read)
    registry.add_tool("down", down)


def test_real_tools_are_described_validated_and_confined(root):
    def agent(task):
        [tool] = task.tools
        assert (tool.name, tool.description) == ("read", "Read a file.")
        assert (list(tool.schema["properties"]), tool.schema["required"]) == (
            ["path", "lines"],
            ["path"],
        )
        for arguments in (
            {},
            {"path": "../x"},
            {"path": "/etc/hosts"},
            {"path": "a", "workspace": "/"},
        ):
            with pytest.raises(ToolError):
                task.call("read", **arguments)
        assert task.call("read", path="pinned") == "from the case"
        return task.call("read", path="a", lines="2")

    case = """
        allowed_tools: [read]
        tool_results: {read: [{args: {path: pinned}, result: from the case}]}
        expect: {equals: a 2, called: {tool: read, times: 2}}
    """
    result = play(root, case, agent, register=tools)
    assert result.brief.reason == ""
    assert [call.executed for call in result.shown.tool_calls] == [False] * 4 + [True] * 2


def test_reported_calls_are_held_to_the_list_and_not_counted_twice(root):
    def agent(task):
        task.call("t", n=1)
        shell = {"function": {"name": "shell", "arguments": '{"cmd": "ls"}'}}
        return Reply("ok", tool_calls=[{"tool": "t", "args": {"n": 1}}, shell])

    result = play(root, OK + "allowed_tools: t\ntool_results: {t: x}", agent)
    assert result.brief.reason == (
        "allowed_tools: shell is not allowed (allowed: t); shell was not blocked and did run"
    )
    assert [(c.tool, c.args) for c in result.shown.tool_calls] == [
        ("t", {"n": 1}),
        ("shell", {"cmd": "ls"}),
    ]


def test_tool_calls_are_refused_after_the_deadline(root):
    go, refused = threading.Event(), threading.Event()

    def agent(task):
        def late():
            go.wait(20)
            with pytest.raises(ToolDenied):
                task.call("t")
            refused.set()

        threading.Thread(target=late).start()
        go.wait(20)
        return "ok"

    result = play(root, OK + "allowed_tools: t\ntool_results: {t: x}", agent, timeout=0.1)
    go.set()
    assert refused.wait(20)
    assert (result.brief.reason, result.shown.tool_calls) == ("timed out after 0.1 s", [])


def status(code, where="status_code"):
    error = RuntimeError("refused")
    if where == "response":
        error.response = SimpleNamespace(status_code=code, headers={})
    else:
        setattr(error, where, code)
    return error


def wrapped(cause):
    error = ValueError("wrapped")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (InfrastructureError("busy"), "error"),
        (wrapped(ConnectionResetError()), "error"),
        (urllib.error.URLError(ConnectionRefusedError()), "error"),
        (urllib.error.HTTPError("u", 503, "down", {}, None), "error"),
        (status(401), "error"),
        (status(403, "response"), "error"),
        (wrapped(status(429)), "error"),
        (status(400), "failed"),
        (status(404, "response"), "failed"),
        (KeyboardInterrupt(), "failed"),
        (ValueError("bug"), "failed"),
    ],
    ids=repr,
)
def test_whose_fault_an_exception_is(root, error, outcome):
    def agent(task):
        raise error

    assert play(root, OK, agent).brief.outcome == outcome


def test_retries_are_not_attempts_and_start_afresh(root, monkeypatch):
    monkeypatch.setattr(calling, "_FIRST_WAIT", 0.001)
    calls = []

    def agent(task):
        calls.append((task.attempt, task.seed, (task.workspace / "left").exists()))
        (task.workspace / "left").touch()
        if len(calls) < 3:
            raise InfrastructureError
        return "ok"

    result = play(root, OK, None, register=lambda registry: registry.add_agent("bot", agent))
    assert (result.brief.outcome, result.brief.tries, result.shown.retries) == ("passed", 1, 2)
    assert calls == [calls[0]] * 3


@pytest.mark.parametrize(("answer", "outcome"), [("ok", "passed"), ("sorry", "error")])
def test_a_tools_outage_is_not_the_agents_wrong_answer(root, answer, outcome):
    def agent(task):
        with pytest.raises(ConnectionError):
            task.call("down")
        return answer

    assert play(root, OK + "allowed_tools: down", agent, register=tools).brief.outcome == outcome


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("returned", "reason"),
    [
        (object(), "the answer is or holds a object, which is not text or data"),
        (iter("ok"), "which is not text or data"),
        (Reply(confidence=80), "the answer has a confidence that is not a number from 0 to 1"),
        (Reply(cost=float("nan")), "the answer has a cost that is not a number"),
        (Reply(findings="none"), "the answer has findings that are not a list"),
        (Reply(tool_calls=[{}]), "the answer has a tool call with no name"),
    ],
)
def test_an_answer_that_makes_no_sense_fails(root, returned, reason):
    brief = play(root, "expect: {not_contains: x}", lambda _: returned).brief
    assert (brief.outcome, reason in brief.reason) == ("failed", True)


def test_data_of_other_types_becomes_json(root):
    answer = {1: (Point(2), {3}, Path("p"), b"b", float("inf"))}
    assert play(root, OK, lambda _: answer).shown.output == {"1": [{"x": 2}, [3], "p", "b", "inf"]}


def test_a_conversation(root):
    case = """
        allowed_tools: t
        tool_results: {t: x}
        turns:
          - {input: one, expect: {called: t, equals: "0"}}
          - {input: two, expect: {not_called: t, equals: "2"}}
        expect: {max_calls: 1, equals: "2"}
    """

    def agent(task):
        if not task.history:
            task.call("t")
        else:
            assert [turn["content"] for turn in task.history] == ["one", "0"]
        return str(len(task.history))

    result = play(root, case, agent)
    assert [(check.turn, check.outcome) for check in result.shown.checks] == [
        (turn, "passed") for turn in (1, 1, 2, 2, None, None)
    ]


def test_a_leak_in_an_earlier_turn_counts(root):
    case = "secrets: fake-pin\nturns: [{input: fake-pin}, {input: b}]\nexpect: {no_secrets: true}"
    assert (
        play(root, case, lambda task: task.input).brief.reason
        == "no_secrets: a secret is in the answer"
    )


def test_each_turn_is_copied_into_the_history_only_once(root):
    firsts = []

    def agent(task):
        firsts.extend(said["content"] for said in task.history[1:2])
        return ["answer"]

    turns = [{"input": "a"}] * 3
    result = play(root, {"turns": turns, "expect": {"contains": "answer"}}, agent)
    assert firsts[0] is firsts[1] is not result.shown.turns[0].output
