"""The format ``claude``: the events that Claude Code prints."""

from pathlib import Path
from typing import Any

from pytest_agentsuite.adapters import finish_reasons
from pytest_agentsuite.adapters.formats import CommandSettings
from pytest_agentsuite.adapters.formats.events import (
    Event,
    read_events,
    relative,
    text_of,
)
from pytest_agentsuite.adapters.mcp_endpoint import SERVER_NAME
from pytest_agentsuite.model.errors import AgentFailure, InfrastructureError, Outage, Unverifiable
from pytest_agentsuite.model.reply import Reply
from pytest_agentsuite.runtime import faults
from pytest_agentsuite.runtime.process import Completed

_USAGE = "claude -p --output-format stream-json --verbose"
_PLUMBING = ("StructuredOutput", "ToolSearch")
"""Tools that act on nothing: one hands in the answer, the other loads another tool's schema."""
_PATHS = ("file_path", "notebook_path", "path")
_OWN_LIMITS = ("error_max_turns", "error_max_budget_usd", "error_max_structured_output_retries")


def read(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    return read_events(done, _Transcript(settings.mcp, workspace), _USAGE)


class _Transcript:
    def __init__(self, serves_mcp: bool, workspace: Path) -> None:
        self.started = self.ended = False
        self._serves_mcp = serves_mcp
        self._workspace = workspace
        self._calls: dict[str, dict[str, Any]] = {}
        self._endpoint: str | None = None
        self._api_error: str | None = None
        self._errors = ""
        self._result: Event = {}
        self._usage: dict[str, int] | None = None

    def take(self, event: Event) -> None:
        kind = event["type"]
        if kind == "system" and event.get("subtype") == "init":
            self.started = True
            servers = {server["name"]: server["status"] for server in event.get("mcp_servers", ())}
            self._endpoint = servers.get(SERVER_NAME)
        elif kind == "assistant":
            self.ended, self._api_error = False, event.get("error")
            for block in event["message"]["content"]:
                if block["type"].endswith("tool_use") and block["name"] not in _PLUMBING:
                    self._calls.setdefault(block["id"], self._call(block["name"], block["input"]))
        elif kind == "user" and not isinstance(content := event["message"]["content"], str):
            for block in content:
                if block["type"] == "tool_result" and block["tool_use_id"] in self._calls:
                    self._calls[block["tool_use_id"]] |= _outcome(block)
        elif kind == "result":
            for denial in event.get("permission_denials", ()):
                call = self._call(denial["tool_name"], denial.get("tool_input", {}))
                self._calls.setdefault(denial["tool_use_id"], call)["executed"] = False
            self._usage, self._errors = _usage(event), "; ".join(event.get("errors") or ())
            self._result, self.ended = event, True

    def _call(self, name: str, args: Any) -> dict[str, Any]:
        if self._serves_mcp and name.startswith(prefix := f"mcp__{SERVER_NAME}__"):
            return {"tool": name.removeprefix(prefix), "args": args}
        if isinstance(args, dict):
            args = {k: relative(v, self._workspace) if k in _PATHS else v for k, v in args.items()}
        return {"tool": name, "args": args}

    def reply(self) -> Reply:
        data = self._result.get("structured_output")
        return Reply(
            self._result.get("result") if data is None else data,
            tool_calls=list(self._calls.values()),
            usage=self._usage,
            cost=self._result.get("total_cost_usd"),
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
            return Unverifiable(f'the last event of "{_USAGE}" holds no result')
        return finish_reasons.fault(result.get("stop_reason"))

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
    # In this tag Claude Code turns down a tool that it lacks, or arguments that do not fit.
    refused = str(content).startswith("<tool_use_error>")
    return {"error": content or "failed", "executed": not refused}


def _usage(result: Event) -> dict[str, int] | None:
    """The input includes what the cache served or took. Only ``modelUsage`` has subagents'."""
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
