"""Agents that run in pytest's process, so that mocks reach them: a function, or a built-in."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pytest_agentsuite.agents.reply import Reply
from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import Model
from pytest_agentsuite.system import user_code


class PythonSettings(Model):
    python: user_code.Reference


class FunctionAdapter:
    """For a function that was registered in code."""

    serves_tools = True

    def __init__(self, function: Callable[[Task], Any]) -> None:
        self._function = function

    def start(self) -> None:
        try:
            inspect.signature(self._function).bind(None)
        except TypeError as error:
            raise Unverifiable(f"an agent takes one argument, the task: {error}") from None
        except ValueError:
            pass  # Some built-in callables have no signature to check.

    def run(self, task: Task) -> object:
        return self._function(task)


class PythonAdapter:
    serves_tools = True

    def __init__(self, settings: PythonSettings, root: Path) -> None:
        self._reference = settings.python

    def start(self) -> None:
        FunctionAdapter(user_code.load(self._reference)).start()

    def run(self, task: Task) -> object:
        # Looked up each time, as a pytest fixture may have patched it for this case.
        return user_code.load(self._reference)(task)


class BuiltinSettings(Model):
    builtin: Literal["noop", "oracle"]


class BuiltinAdapter:
    serves_tools = True

    def __init__(self, settings: BuiltinSettings, root: Path) -> None:
        self.is_oracle = settings.builtin == "oracle"

    def run(self, task: Task) -> Reply:
        if not self.is_oracle:
            return Reply(output="", findings=[], cost=0.0)
        if not (oracle := context_of(task).workspace.kit.oracle):
            raise Unverifiable(
                "oracle knows only the fixes of bug fixtures; give it paths: [fixtures]"
            )
        return Reply(output="", findings=oracle() or [], cost=0.0)
