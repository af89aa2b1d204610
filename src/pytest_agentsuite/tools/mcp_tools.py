"""A user's MCP server as the suite's tools."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_agentsuite import errors, faults
from pytest_agentsuite.errors import ToolError
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.system.endpoint import Endpoint
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import Served, Tool

if TYPE_CHECKING:
    from mcp import types

    from pytest_agentsuite.tools.mcp_client import Connection


def connect(
    name: str,
    root: Path,
    *,
    command: Sequence[str] | None,
    url: str | None,
    env: Mapping[str, str],
    headers: Mapping[str, str],
    timeout: float = 60,
) -> list[Served]:
    """The server's tools, over a connection that lasts until the process ends.

    Raises `Unverifiable`, or `InfrastructureError` for a URL that may answer later.
    """
    errors.require_extra("mcp")
    from pytest_agentsuite.tools.mcp_client import Connection, Http, Stdio

    values = {"python": sys.executable, "rootdir": str(root)}
    if command:
        # As for a command agent, the virtual environment's programs are found unactivated.
        path = os.pathsep.join([os.getenv("PATH", os.defpath), os.path.dirname(sys.executable)])
        argv = [placeholders.fill_text(argument, values) for argument in command]
        filled = {key: placeholders.fill_text(text, values) for key, text in env.items()}
        connection = Connection(name, Stdio(argv, {"PATH": path, **filled}, root), timeout)
    else:
        connection = Connection(name, Http(Endpoint(url or "", headers)), timeout)
    return [_served(connection, tool) for tool in connection.list_tools()]


def _served(connection: "Connection", tool: "types.Tool") -> Served:
    def bind(args: dict[str, Any], workspace: Workspace) -> Callable[[], Any]:
        if problems := _problems(tool.input_schema, args):
            raise ToolError(f"bad arguments for {tool.name}: {'; '.join(problems)}")
        return lambda: _value(tool, connection.call_tool(tool.name, args))

    return Served(Tool(tool.name, tool.description or "", tool.input_schema), bind)


def _problems(schema: dict[str, Any], args: dict[str, Any]) -> list[str]:
    """Checked here, or a pinned result would answer a call that the server would refuse."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    try:
        # The empty registry keeps a remote $ref from being fetched.
        kind = validators.validator_for(schema, Draft202012Validator)
        return [
            ": ".join(filter(None, (".".join(map(str, fault.absolute_path)), fault.message)))
            for fault in kind(schema, registry=Registry()).iter_errors(args)
        ]
    except Exception:  # A schema that we cannot apply is not the agent's fault; the server decides.
        return []


def _value(tool: "types.Tool", result: "types.CallToolResult") -> Any:
    """What a Python tool would have returned or raised."""
    texts = [block.text for block in result.content if block.type == "text"]
    if result.is_error:
        said = "\n".join(texts)
        # As its cause, a service that the tool could not reach is not held against the agent.
        raise ToolError(said or f"{tool.name} failed") from faults.of_text(said)
    if len(texts) < len(result.content):
        return [b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in result.content]
    data = result.structured_content
    if data is None:
        return "\n".join(texts)
    # Older protocols take only an object here, so servers wrap other values, though not as text.
    wrapped = isinstance(data, dict) and list(data) == ["result"] and not _spells(texts, data)
    return data["result"] if wrapped else data


def _spells(texts: list[str], data: Any) -> bool:
    try:
        return bool(json.loads("".join(texts)) == data)
    except (ValueError, RecursionError):
        return False
