"""Catch the cases that an AI agent used to pass and now fails.

The names in ``__all__`` are the whole Python API. They load on first use, because pytest imports
this package in every session, including those that do not use it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pytest_agentsuite._version import __version__ as __version__

if TYPE_CHECKING:
    from pytest_agentsuite.agents.reply import Reply
    from pytest_agentsuite.agents.task import Task
    from pytest_agentsuite.checks.observation import Observation
    from pytest_agentsuite.errors import InfrastructureError, ToolDenied, ToolError
    from pytest_agentsuite.pytest_plugin.fixture import AgentSuite, Seen
    from pytest_agentsuite.records.result import ToolCall
    from pytest_agentsuite.records.state import State
    from pytest_agentsuite.suite.registry import Registry
    from pytest_agentsuite.tools import Tool

__all__ = [
    "AgentSuite",
    "InfrastructureError",
    "Observation",
    "Registry",
    "Reply",
    "Seen",
    "State",
    "Task",
    "Tool",
    "ToolCall",
    "ToolDenied",
    "ToolError",
]

_HOMES = {
    "AgentSuite": "pytest_plugin.fixture",
    "InfrastructureError": "errors",
    "Observation": "checks.observation",
    "Registry": "suite.registry",
    "Reply": "agents.reply",
    "Seen": "pytest_plugin.fixture",
    "State": "records.state",
    "Task": "agents.task",
    "Tool": "tools",
    "ToolCall": "records.result",
    "ToolDenied": "errors",
    "ToolError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
