"""A case's tools as a model sees them, and its calls of them."""

import dataclasses
import re

from pytest_agentsuite.adapters.chat.step import Call, Outcome
from pytest_agentsuite.model import limits
from pytest_agentsuite.model.errors import InfrastructureError, ToolError, describe
from pytest_agentsuite.model.values import Snapshot, as_text, digest
from pytest_agentsuite.runtime.task import Task

_LONGEST_NAME = 64


class Toolbelt:
    def __init__(self, task: Task) -> None:
        tools = task.tools
        self.offered = [dataclasses.replace(tool, name=_on_the_wire(tool.name)) for tool in tools]
        self._names = {ours.name: t.name for ours, t in zip(self.offered, tools, strict=True)}
        self._broker = task._broker

    async def use(self, call: Call) -> Outcome:
        """What goes wrong is told to the model, which may yet recover. The broker has seen it."""
        if call.args is None:
            return self.decline(call, "the arguments are not a JSON object")
        try:
            result = await self._broker.acall(self._names.get(call.name, call.name), call.args)
            return Outcome(call, as_text(Snapshot(limits.TOOL_BYTES).of(result)))
        except Exception as error:
            fault = self._broker.fault
            if fault and not isinstance(fault, InfrastructureError):
                raise fault from None  # It decides the attempt, so spend no more.
            said = str(error) if isinstance(error, ToolError) else describe(error)
            return Outcome(call, said, is_error=True)

    def decline(self, call: Call, problem: str) -> Outcome:
        """Record a call without making it. One that is not allowed still fails the case."""
        try:
            self._broker.reject(self._names.get(call.name, call.name), problem)
        except ToolError as error:
            problem = str(error)
        return Outcome(call, problem, is_error=True)


def _on_the_wire(name: str) -> str:
    """The APIs take fewer characters than MCP servers use. The digest keeps names apart."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    plain = plain if re.match(r"[A-Za-z_]", plain) else f"_{plain}"  # Gemini demands this start.
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 7]}_{digest(name)[:6]}"
