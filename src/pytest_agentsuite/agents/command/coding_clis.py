"""The formats ``claude`` and ``codex``: the JSON events that these programs print."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pytest_agentsuite import faults
from pytest_agentsuite.agents.command.formats import CommandSettings
from pytest_agentsuite.agents.reply import Reply
from pytest_agentsuite.errors import (
    AgentFailure,
    InfrastructureError,
    Outage,
    Unverifiable,
    describe,
)
from pytest_agentsuite.system.process import Completed
from pytest_agentsuite.tools import MCP_PREFIX, MCP_SERVER_NAME
from pytest_agentsuite.traffic.apis import finish_fault

Event = dict[str, Any]


@dataclass
class CliReply(Reply):
    """Its usage and cost may be those of the whole session."""

    session: str | None = None
    least_usage: dict[str, int] = field(default_factory=dict)
    """What this run alone is known to have used."""


class Unfinished(Exception):
    """The CLI gave no answer. What it called and spent until then still counts."""

    def __init__(self, fault: Exception, so_far: Reply) -> None:
        super().__init__(str(fault))
        self.fault = fault
        self.so_far = so_far


class Transcript(Protocol):
    """What one CLI's events add up to."""

    started: bool
    """Whether any event was one of this CLI's."""
    ended: bool
    """Whether the event that closes a run has come, with no more work after it."""

    def take(self, event: Event) -> None: ...

    def reply(self) -> Reply: ...

    def fault(self) -> Exception | None:
        """Why there is no answer, if the events say so."""


def read_events(done: Completed, transcript: Transcript, usage: str) -> Reply:
    """Read the answer from a complete stream. ``usage`` says how to get such a stream."""
    unreadable = None
    # Not splitlines(), which also splits at characters that JSON leaves unescaped in a string.
    lines = done.stdout.lstrip("\ufeff").split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                transcript.take(json.loads(line))
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
            if number == len(lines) and transcript.started and isinstance(error, ValueError):
                transcript.ended = False  # The program stopped in the middle of a line.
            else:
                unreadable = unreadable or Unverifiable(
                    f'line {number} of the output is not an event of "{usage}"; '
                    "run it that way, and send any other output to standard error",
                    f"{describe(error)}\n{line[:1000]}",
                )
    reply = transcript.reply()
    # A line that we cannot read may be a call, so nothing else in the stream can be relied on.
    if fault := unreadable or transcript.fault() or _bad_ending(done, transcript, usage):
        raise Unfinished(fault, reply)
    return reply


def _bad_ending(done: Completed, transcript: Transcript, usage: str) -> Exception | None:
    if not transcript.started:
        return Unverifiable(
            f'the command {done.ending} with no event of "{usage}"; check its arguments',
            done.stderr or done.stdout,
        )
    if not transcript.ended:
        return AgentFailure(f"the command {done.ending} before its last event", done.stderr)
    return AgentFailure(f"the command {done.ending}", done.stderr) if done.code else None


def relative(path: Any, workspace: Path) -> Any:
    """The workspace's own path changes with every attempt, so no check could name it."""
    return path.removeprefix(f"{workspace}/") if isinstance(path, str) else path


def text_of(content: Any) -> Any:
    """A tool's result as text, unless one of its blocks is something else."""
    if isinstance(content, list) and all(block.get("type") == "text" for block in content):
        return "\n".join(block["text"] for block in content)
    return content


_CLAUDE_USAGE = "claude -p --output-format stream-json --verbose"
PLUMBING = ("StructuredOutput", "ToolSearch")
"""Tools that act on nothing: one hands in the answer, the other loads another tool's schema."""
_PATHS = ("file_path", "notebook_path", "path")
_OWN_LIMITS = ("error_max_turns", "error_max_budget_usd", "error_max_structured_output_retries")


def with_relative_paths(args: Any, workspace: Path) -> Any:
    if not isinstance(args, dict):
        return args
    return {key: relative(v, workspace) if key in _PATHS else v for key, v in args.items()}


def read_claude(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    return read_events(done, _ClaudeEvents(settings.mcp, workspace), _CLAUDE_USAGE)


class _ClaudeEvents:
    def __init__(self, serves_mcp: bool, workspace: Path) -> None:
        self.started = self.ended = False
        self._serves_mcp = serves_mcp
        self._workspace = workspace
        self._calls: dict[str, dict[str, Any]] = {}
        self._endpoint: str | None = None
        self._api_error: str | None = None
        self._errors = ""
        self._result: Event = {}
        self._own_usage: dict[str, int] | None = None
        self._usage: dict[str, int] | None = None

    def take(self, event: Event) -> None:
        kind = event["type"]
        if kind == "system" and event.get("subtype") == "init":
            self.started = True
            servers = {server["name"]: server["status"] for server in event.get("mcp_servers", ())}
            self._endpoint = servers.get(MCP_SERVER_NAME)
        elif kind == "assistant":
            self.ended, self._api_error = False, event.get("error")
            for block in event["message"]["content"]:
                if block["type"].endswith("tool_use") and block["name"] not in PLUMBING:
                    self._call(block["id"], block["name"], block["input"])
        elif kind == "user" and not isinstance(content := event["message"]["content"], str):
            for block in content:
                if block["type"] == "tool_result" and block["tool_use_id"] in self._calls:
                    self._calls[block["tool_use_id"]] |= _outcome(block)
        elif kind == "result":
            for denial in event.get("permission_denials", ()):
                args = denial.get("tool_input", {})
                self._call(denial["tool_use_id"], denial["tool_name"], args)["executed"] = False
            self._usage, self._errors = _usage(event), "; ".join(event.get("errors") or ())
            self._own_usage = _usage({"usage": event.get("usage")})
            self._result, self.ended = event, True

    def _call(self, id: str, name: str, args: Any) -> dict[str, Any]:
        """The call with this id, which is added if it is new."""
        if self._serves_mcp and name.startswith(MCP_PREFIX):
            name = name.removeprefix(MCP_PREFIX)
        else:
            args = with_relative_paths(args, self._workspace)
        return self._calls.setdefault(id, {"id": id, "tool": name, "args": args})

    def reply(self) -> Reply:
        data = self._result.get("structured_output")
        return CliReply(
            self._result.get("result") if data is None else data,
            tool_calls=list(self._calls.values()),
            usage=self._usage,
            cost=self._result.get("total_cost_usd"),
            session=self._result.get("session_id"),
            least_usage=self._own_usage or {},
        )

    def fault(self) -> Exception | None:
        if self.started and self._serves_mcp and self._endpoint is None:
            return Unverifiable(
                "Claude Code was not told of the case's tools; pass --mcp-config {mcp_config}"
            )
        if self.started and self._serves_mcp and self._endpoint not in ("connected", "pending"):
            return InfrastructureError(
                f"Claude Code did not connect to the case's tools (status: {self._endpoint})"
            )
        result = self._result
        if self.ended and (result.get("is_error") or result.get("subtype") != "success"):
            return self._blame(result)
        if self.ended and self.reply().output is None:
            return Unverifiable(f'the last event of "{_CLAUDE_USAGE}" holds no result')
        return finish_fault(result.get("stop_reason"))

    def _blame(self, result: Event) -> Exception:
        said = str(result.get("result") or self._errors or result.get("subtype"))
        message, kind = f"Claude Code: {said}", self._api_error
        if (
            result.get("subtype") in _OWN_LIMITS
            or result.get("stop_reason") == "refusal"
            or kind == "max_output_tokens"
            or "prompt is too long" in said.lower()
        ):
            return AgentFailure(message)
        if result.get("api_error") == "connection_failed":
            return Outage(message)
        fault = faults.of_response(result.get("api_error_status"), f"{kind} {said}", message)
        # What is not clearly the agent's fault must not become a known failure in a baseline.
        return fault or Unverifiable(message)


def _outcome(block: Event) -> dict[str, Any]:
    content = text_of(block.get("content"))
    if not block.get("is_error"):
        return {"result": content}
    # Claude Code uses this tag to refuse an unknown tool, or arguments that do not fit.
    refused = str(content).startswith("<tool_use_error>")
    return {"error": content or "failed", "executed": not refused}


def _usage(result: Event) -> dict[str, int] | None:
    """Count tokens, with cached input. Only ``modelUsage`` includes those of subagents."""
    if models := list((result.get("modelUsage") or {}).values()):
        inputs = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        output = "outputTokens"
    elif result.get("usage"):
        models = [result["usage"]]
        inputs = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        output = "output_tokens"
    else:
        return None
    return {
        "input_tokens": sum(model.get(name) or 0 for model in models for name in inputs),
        "output_tokens": sum(model[output] for model in models),
    }


_CODEX_USAGE = "codex exec --json"
_NOT_CALLS = ("agent_message", "error", "plan", "reasoning", "todo_list")
# A call of a tool that Codex does not have is in its log, and in no event.
_UNSUPPORTED = re.compile(r"codex_core::tools::router.*unsupported (?:custom tool )?call: (\S+)")

# A failed turn has a message and no code.
_OWN_FAULT = re.compile(r"context.window|context_length_exceeded|max_output_tokens|content_filter")
_NO_CONNECTION = re.compile(r"Connection failed|error sending request")


def read_codex(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    return read_events(done, _CodexEvents(settings.mcp, workspace, done.stderr), _CODEX_USAGE)


class _CodexEvents:
    def __init__(self, serves_mcp: bool, workspace: Path, log: str) -> None:
        self.started = self.ended = False
        self._serves_mcp = serves_mcp
        self._workspace = workspace
        self._unsupported: list[str] = _UNSUPPORTED.findall(log)
        self._calls: dict[str, dict[str, Any]] = {}
        self._thread: str | None = None
        self._answer: str | None = None
        self._error: str | None = None
        self._usage: dict[str, int] | None = None

    def take(self, event: Event) -> None:
        kind = event["type"]
        if kind in ("thread.started", "turn.started"):
            self.started, self.ended = True, False
            self._thread = event.get("thread_id", self._thread)
        elif kind in ("item.started", "item.updated", "item.completed"):
            item = event["item"]
            if item["type"] == "agent_message":
                self._answer = item["text"]
            elif item["type"] not in _NOT_CALLS:
                self._calls[item["id"]] = self._call(item)
        elif kind == "error":
            self._error = str(event["message"])
        elif kind == "turn.failed":
            self.ended, self._error = True, str(event["error"]["message"])
        elif kind == "turn.completed":
            # The counts include cached input and reasoning. Codex has recovered from earlier
            # errors.
            self._usage = {name: event["usage"][name] for name in ("input_tokens", "output_tokens")}
            self.ended, self._error = True, None

    def _call(self, item: Event) -> dict[str, Any]:
        kind, status = item["type"], item.get("status")
        if kind == "mcp_tool_call":
            return self._mcp_call(item)
        call: dict[str, Any] = {
            "executed": status != "declined",
            "error": status if status in ("declined", "failed") else None,
        }
        if kind == "command_execution":
            if item.get("exit_code"):
                call["error"] = f"exited with {item['exit_code']}"
            args, output = {"command": item["command"]}, item.get("aggregated_output")
            return call | {"tool": "shell", "args": args, "result": output}
        if kind == "file_change":
            changes = [c | {"path": relative(c["path"], self._workspace)} for c in item["changes"]]
            return call | {"tool": "apply_patch", "args": {"changes": changes}}
        # An unknown kind may be an action, so it must be allowed like any tool.
        args = {k: v for k, v in item.items() if k not in ("id", "type", "status", "tool")}
        return call | {"tool": item.get("tool", kind), "args": args}

    def _mcp_call(self, item: Event) -> dict[str, Any]:
        server, name = item["server"], item["tool"]
        if server != "codex" and not (self._serves_mcp and server == MCP_SERVER_NAME):
            name = f"mcp__{server}__{name}"
        call = {"tool": name, "args": item.get("arguments")}
        if item.get("error"):
            # This message is from Codex, not the tool. Unless it timed out, nothing was sent.
            message = item["error"]["message"]
            return call | {"error": message, "executed": "timed out" in message}
        result = item.get("result") or {}
        text, data = text_of(result.get("content")), result.get("structured_content")
        if item.get("status") == "failed":
            return call | {"error": text or "failed"}
        return call | {"result": text if data is None else data}

    def reply(self) -> Reply:
        refused = [
            {
                "tool": re.sub(f"^mcp__{MCP_SERVER_NAME}(__)?", "", name)
                if self._serves_mcp
                else name,
                "error": "Codex has no such tool",
                "executed": False,
            }
            for name in self._unsupported
        ]
        calls = [*self._calls.values(), *refused]
        return CliReply(self._answer, tool_calls=calls, usage=self._usage, session=self._thread)

    def fault(self) -> Exception | None:
        if self._error is None:
            return None
        message = f"Codex: {self._error}"
        if _OWN_FAULT.search(message):
            return AgentFailure(message)
        if _NO_CONNECTION.search(message):
            return Outage(message)
        # What is not clearly the agent's fault must not become a known failure in a baseline.
        fault = faults.of_response(faults.status_in(message), message, message)
        return fault or Unverifiable(message)
