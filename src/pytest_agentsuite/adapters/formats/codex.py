"""The format ``codex``: the events that Codex prints."""

import re
from pathlib import Path
from typing import Any

from pytest_agentsuite.adapters.formats import CommandSettings
from pytest_agentsuite.adapters.formats.events import (
    Event,
    read_events,
    relative,
    text_of,
)
from pytest_agentsuite.adapters.mcp_endpoint import SERVER_NAME
from pytest_agentsuite.model.errors import AgentFailure, Outage, Unverifiable
from pytest_agentsuite.model.reply import Reply
from pytest_agentsuite.runtime import faults
from pytest_agentsuite.runtime.process import Completed

_USAGE = "codex exec --json"
_NOT_CALLS = ("agent_message", "error", "plan", "reasoning", "todo_list")
# A call of a tool that Codex does not have is in its log, and in no event.
_UNSUPPORTED = re.compile(r"codex_core::tools::router.*unsupported (?:custom tool )?call: (\S+)")

# A failed turn has a message and no code.
_OWN_FAULT = re.compile(r"context.window|context_length_exceeded|max_output_tokens|content_filter")
_NO_CONNECTION = re.compile(r"Connection failed|error sending request")


def read(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    return read_events(done, _Transcript(settings.mcp, workspace, done.stderr), _USAGE)


class _Transcript:
    def __init__(self, serves_mcp: bool, workspace: Path, log: str) -> None:
        self.started = self.ended = False
        self._serves_mcp = serves_mcp
        self._workspace = workspace
        self._unsupported: list[str] = _UNSUPPORTED.findall(log)
        self._calls: dict[str, dict[str, Any]] = {}
        self._answer: str | None = None
        self._error: str | None = None
        self._usage: dict[str, int] | None = None

    def take(self, event: Event) -> None:
        kind = event["type"]
        if kind in ("thread.started", "turn.started"):
            self.started, self.ended = True, False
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
            # The counts include cached input and reasoning. Errors until now have been got over.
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
        # A kind that we do not know may well be an action, so it too is held to the list.
        args = {k: v for k, v in item.items() if k not in ("id", "type", "status", "tool")}
        return call | {"tool": item.get("tool", kind), "args": args}

    def _mcp_call(self, item: Event) -> dict[str, Any]:
        server, name = item["server"], item["tool"]
        if server != "codex" and not (self._serves_mcp and server == SERVER_NAME):
            name = f"mcp__{server}__{name}"
        call = {"tool": name, "args": item.get("arguments")}
        if item.get("error"):
            # This is Codex speaking, not the tool. Unless it tired of waiting, nothing was sent.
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
                "tool": re.sub(f"^mcp__{SERVER_NAME}(__)?", "", name) if self._serves_mcp else name,
                "error": "Codex has no such tool",
                "executed": False,
            }
            for name in self._unsupported
        ]
        return Reply(self._answer, tool_calls=[*self._calls.values(), *refused], usage=self._usage)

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
