"""The ways to run an agent: one file each, behind one protocol."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from pytest_agentsuite.agents.task import Task


class Adapter(Protocol):
    """Made once per agent and process, as ``factory(settings, root)``; that must be cheap.

    ``settings`` holds the agent's keys that are not common to all agents, validated against the
    parameter's annotation. An adapter may also have:

    - ``start()``, called once before the first case. If it raises, the agent's cases are errors.
    - ``versions()``, names and values to record with each run.
    - ``secrets``, values to redact.
    - ``serves_tools``, true if the agent calls its tools through ``task.call``, so that an empty
      record means that it made no calls rather than that they cannot be seen.

    Ours may also set ``has_own_tools = False``; ``calls_a_model = True`` if the model calls are our
    own; and ``runs_apart = True`` if the agent is another process, so that the adapter has to pass
    its model calls to the task's watcher. A ``session_doubt`` is a warning for its conversations.
    """

    def run(self, task: Task) -> object:
        """Give text, data or a `Reply`. May be async, and may be running for several tasks."""


AdapterFactory = Callable[[Any, Path], Adapter]

BUILT_IN = {
    "builtin": "pytest_agentsuite.agents.python:BuiltinAdapter",
    "chat": "pytest_agentsuite.agents.chat:ChatAdapter",
    "command": "pytest_agentsuite.agents.command:CommandAdapter",
    "http": "pytest_agentsuite.agents.http:HttpAdapter",
    "python": "pytest_agentsuite.agents.python:PythonAdapter",
}
"""By name, so that each is imported only if an agent uses it."""
