"""The task: all that an agent is given. It does not reveal the case's id, checks or patches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_agentsuite.errors import require_extra
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.records.state import State
from pytest_agentsuite.system.deadline import background
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import Tool
from pytest_agentsuite.tools.broker import Broker

if TYPE_CHECKING:
    from pytest_agentsuite.tools.mcp_server import ToolServer
    from pytest_agentsuite.traffic.watcher import Watcher


@dataclass
class Task:
    input: Any
    history: list[dict[str, Any]]
    """Earlier turns, each ``{"role": "user" or "assistant", "content": ...}``."""
    options: Mapping[str, Any]
    seed: int
    attempt: int
    """Counted from 1."""

    _workspace: Workspace = field(repr=False)
    _broker: Broker = field(repr=False)
    _meter: Meter = field(repr=False)
    _hidden: tuple[Path, ...] = field(default=(), repr=False)
    _watcher: "Watcher | None" = field(default=None, repr=False)

    @property
    def workspace(self) -> Path:
        """A folder that belongs to this attempt alone."""
        return self._workspace.path

    @property
    def env(self) -> dict[str, str]:
        """All variables for a program that the agent runs, with a fixture's environment."""
        from pytest_agentsuite.system import process

        return process.inherited() | process.agent_variables(self._workspace.kit, {})

    @property
    def state(self) -> State:
        """This attempt's copy of the case's state. Its turns and the served tools share it."""
        return self._workspace.store.state

    @property
    def tools(self) -> list[Tool]:
        """The allowed tools, each with ``name``, ``description`` and ``schema``."""
        return self._broker.offered()

    def call(self, name: str, /, **args: Any) -> Any:
        """Call a tool. One that is not allowed raises `ToolDenied`, and fails the case."""
        return self._broker.call(name, args)

    async def acall(self, name: str, /, **args: Any) -> Any:
        """`call`, for async agents."""
        return await self._broker.acall(name, args)


class Context(NamedTuple):
    """What the runner and our own adapters may use of a task. It is not public."""

    workspace: Workspace
    broker: Broker
    meter: Meter
    """Takes what is spent step by step, so that it counts even if no answer comes."""
    hidden: tuple[Path, ...]
    """What a sandbox must keep out of sight."""
    watcher: "Watcher | None"


def context_of(task: Task) -> Context:
    return Context(task._workspace, task._broker, task._meter, task._hidden, task._watcher)


def tool_server() -> "ToolServer":
    """This process's MCP server. Call this in an adapter's ``start``, so that no attempt waits."""
    require_extra("mcp")
    from pytest_agentsuite.tools.mcp_server import ToolServer

    return background.shared("mcp server", ToolServer)
