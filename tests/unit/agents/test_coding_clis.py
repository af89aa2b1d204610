"""The formats ``claude`` and ``codex``, on events in the shapes that those programs print."""

from pathlib import Path

import pytest
from cli_events import (
    ANSWERED,
    STARTED,
    WHOLE,
    assistant,
    init,
    item,
    lines,
    mcp_item,
    result,
    used,
)

from pytest_agentsuite.agents.command.coding_clis import Unfinished
from pytest_agentsuite.agents.command.formats import CommandSettings, reader
from pytest_agentsuite.agents.reply import read_answer
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, Outage, Unverifiable
from pytest_agentsuite.system.process import Completed

WORKSPACE = Path("/scratch/work")


def read(name, stdout, code=0, stderr="", mcp=False):
    settings = CommandSettings(command=[name], format=name, mcp=mcp)
    return read_answer(reader(name)(Completed(code, stdout, stderr), settings, WORKSPACE))


def unfinished(*args, **keywords):
    with pytest.raises(Unfinished) as caught:
        read(*args, **keywords)
    return caught.value


def kind(fault):
    return "permanent" if isinstance(fault, Outage) and fault.permanent else type(fault)


def calls(answer):
    return [(c.tool, c.args, c.result, c.error, c.executed) for c in answer.tool_calls]


both = pytest.mark.parametrize("name", WHOLE)


def test_claude_gives_answer_calls_usage_and_cost():
    spent = {"inputTokens": 100, "cacheReadInputTokens": 20, "cacheCreationInputTokens": 3}
    spent["outputTokens"] = 7
    denial = {"tool_name": "Bash", "tool_use_id": "4", "tool_input": {"command": "rm a"}}
    events = [
        {"type": "a kind yet to come"},
        init(),
        assistant({"type": "thinking"}, {"type": "text", "text": "Let me look."}),
        *used("0", "ToolSearch", {"query": "logs"}, "found"),
        *used("1", "Read", {"file_path": f"{WORKSPACE}/a.py"}, "x = 1"),
        *used("2", "mcp__agentsuite__lint", {}, [{"type": "text", "text": "clean"}]),
        *used("3", "mcp__other__send", {}, "no route", is_error=True),
        *used("4", "Bash", {"command": "rm a"}, "denied", is_error=True),
        *used("5", "Nope", {}, "<tool_use_error>none</tool_use_error>", is_error=True),
        {"type": "user", "message": {"content": "Go on."}},
        result(
            result="ja\u2028✓", permission_denials=[denial], modelUsage={"a": spent, "b": spent}
        ),
    ]
    answer = read("claude", lines(*events), mcp=True)
    assert (answer.output, answer.cost) == ("ja\u2028✓", 0.25)
    assert answer.usage == {"input_tokens": 246, "output_tokens": 14}
    assert calls(answer) == [
        ("Read", {"file_path": "a.py"}, "x = 1", None, True),
        ("lint", {}, "clean", None, True),
        ("mcp__other__send", {}, None, "no route", True),
        ("Bash", {"command": "rm a"}, None, "denied", False),
        ("Nope", {}, None, "<tool_use_error>none</tool_use_error>", False),
    ]


def test_claude_answers_with_data_when_it_was_given_a_schema():
    handed_in = used("1", "StructuredOutput", {"n": 1}, "ok")
    answer = read("claude", lines(init(), *handed_in, result(structured_output={"n": 1})))
    assert (answer.output, answer.tool_calls) == ({"n": 1}, [])


def test_codex_gives_answer_calls_and_usage():
    said = {"content": [{"type": "text", "text": "clean"}]}
    events = [
        *STARTED,
        item("a", "error", message="a warning"),
        item("b", "reasoning", text="hm"),
        item("c", "todo_list", items=[]),
        item("d", "agent_message", text="Let me look."),
        {"type": "error", "message": "Reconnecting... 1/5 (unexpected status 502 Bad Gateway)"},
        item("1", "command_execution", "started", command="ls b", status="in_progress"),
        mcp_item("2", "lint", {}, result=said, status="completed"),
        item("1", "command_execution", command="ls b", aggregated_output="no b", exit_code=2),
        item("3", "command_execution", command="rm a", status="declined"),
        item("4", "file_change", changes=[{"path": f"{WORKSPACE}/a.py", "kind": "update"}]),
        mcp_item("5", "send", {"to": 1}, "other", result=said, status="failed"),
        mcp_item("6", "lint", None, error={"message": "cancelled"}, status="failed"),
        item("7", "web_search", query="fifo"),
        item("8", "a_kind_yet_to_come", target="x"),
        *ANSWERED,
    ]
    log = "ERROR codex_core::tools::router: error=unsupported call: mcp__agentsuitewipe\n"
    answer = read("codex", lines(*events), stderr=log, mcp=True)
    assert (answer.output, answer.cost) == ("right", None)
    assert calls(answer) == [
        ("shell", {"command": "ls b"}, "no b", "exited with 2", True),
        ("lint", {}, "clean", None, True),
        ("shell", {"command": "rm a"}, None, "declined", False),
        ("apply_patch", {"changes": [{"path": "a.py", "kind": "update"}]}, None, None, True),
        ("mcp__other__send", {"to": 1}, None, "clean", True),
        ("lint", {}, None, "cancelled", False),
        ("web_search", {"query": "fifo"}, None, None, True),
        ("a_kind_yet_to_come", {"target": "x"}, None, None, True),
        ("wipe", {}, None, "Codex has no such tool", False),
    ]


def test_another_server_with_our_name_keeps_its_prefix():
    claude = read("claude", lines(init(), *used("1", "mcp__agentsuite__lint", {}, ""), result()))
    codex = read("codex", lines(*STARTED, mcp_item("1", "lint", {}), *ANSWERED))
    assert claude.tool_calls[0].tool == codex.tool_calls[0].tool == "mcp__agentsuite__lint"


@both
def test_no_stream_that_is_cut_short_is_an_answer(name):
    whole = lines(*WHOLE[name]).rstrip()
    answer = read(name, whole)
    assert (answer.output, answer.usage) == ("right", {"input_tokens": 15, "output_tokens": 2})
    for size in range(len(whole)):
        started = size >= whole.index("\n")
        assert kind(unfinished(name, whole[:size]).fault) is (
            AgentFailure if started else Unverifiable
        )
    assert "before its last event" in str(unfinished(name, whole + '\n{"type": "ass'))


@both
def test_an_answer_does_not_excuse_a_crash(name):
    fault = unfinished(name, lines(*WHOLE[name]), -9, "out of memory").fault
    assert (kind(fault), fault.detail) == (AgentFailure, "out of memory")


@pytest.mark.parametrize(
    ("name", "more"), [("claude", assistant()), ("codex", {"type": "turn.started"})]
)
def test_work_after_the_answer_must_end_too(name, more):
    assert kind(unfinished(name, lines(*WHOLE[name], more)).fault) is AgentFailure


@both
@pytest.mark.parametrize("line", ["Warning: hello", "[1]", "null", "{}", "[" * 100_000], ids=len)
def test_a_line_that_is_no_event_is_an_error(name, line):
    first, *rest = WHOLE[name]
    fault = unfinished(name, f"{lines(first)}{line}\n{lines(*rest)}").fault
    assert kind(fault) is Unverifiable
    assert str(fault).startswith("line 2 of the output is not an event")


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("claude", [init(), assistant({"type": "tool_use", "id": "1"}), result()]),
        ("claude", [init(), result(result=None)]),
        ("claude", [result()]),  # --output-format json, which shows no calls.
        ("claude", WHOLE["codex"]),
        ("codex", [*STARTED, item("1", "command_execution"), *ANSWERED]),
        ("codex", WHOLE["claude"]),
    ],
)
def test_events_of_another_shape_are_an_error(name, events):
    assert kind(unfinished(name, lines(*events)).fault) is Unverifiable


@pytest.mark.parametrize(
    ("error", "fields", "expected"),
    [
        ("authentication_failed", {"api_error_status": 401}, "permanent"),
        ("authentication_failed", {}, "permanent"),
        ("billing_error", {"api_error_status": 400}, "permanent"),
        ("rate_limit", {"api_error_status": 429}, InfrastructureError),
        ("rate_limit", {}, InfrastructureError),
        ("unknown", {"api_error_status": 529}, InfrastructureError),
        ("server_error", {"api_error": "connection_failed"}, Outage),
        ("model_not_found", {"api_error_status": 404}, "permanent"),
        (None, {"subtype": "error_during_execution"}, Unverifiable),
        (None, {"subtype": "error_max_turns", "errors": ["too many turns"]}, AgentFailure),
        ("max_output_tokens", {}, AgentFailure),
        ("invalid_request", {"stop_reason": "refusal"}, AgentFailure),
        (
            "invalid_request",
            {"api_error_status": 400, "result": "Prompt is too long"},
            AgentFailure,
        ),
    ],
)
def test_whose_fault_it_is_that_claude_stopped(error, fields, expected):
    events = [init(), assistant(error=error), result(is_error=True, **fields)]
    stopped = unfinished("claude", lines(*events), 1)
    assert (kind(stopped.fault), stopped.so_far.cost) == (expected, 0.25)


@pytest.mark.parametrize(
    ("status", "expected"), [(None, Unverifiable), ("failed", InfrastructureError)]
)
def test_claude_without_the_cases_tools_is_not_graded(status, expected):
    assert kind(unfinished("claude", lines(init(status), result()), mcp=True).fault) is expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("unexpected status 401 Unauthorized: bad key", "permanent"),
        ("Missing environment variable: `CODEX_API_KEY`.", "permanent"),
        ("Quota exceeded.", "permanent"),
        ("exceeded retry limit, last status: 429 Too Many Requests", InfrastructureError),
        ("We are experiencing high demand", InfrastructureError),
        ("stream disconnected before completion: reset", InfrastructureError),
        ("Connection failed: error sending request", Outage),
        ("unexpected status 404 Not Found", "permanent"),
        ("something new", Unverifiable),
        ("stream disconnected before completion: reason: max_output_tokens", AgentFailure),
        ("ran out of room in the model's context window", AgentFailure),
    ],
)
def test_whose_fault_it_is_that_codex_stopped(message, expected):
    failed = {"type": "turn.failed", "error": {"message": message}}
    fault = unfinished("codex", lines(*STARTED, ANSWERED[0], failed), 1).fault
    assert kind(fault) == expected
    assert str(fault).startswith(f"Codex: {message.rstrip('.')}")
