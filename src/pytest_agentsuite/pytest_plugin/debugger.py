"""With ``--pdb``: opening an agent's exception in the agent's own frame.

The runner turns the exception into a result, so pytest alone would stop in our code.
"""

import site
import sysconfig
import traceback
from types import FrameType
from typing import Any

import pytest

from pytest_agentsuite.cases import Case, Marks
from pytest_agentsuite.pytest_plugin.collection import CaseItem, NotPassed
from pytest_agentsuite.records.result import Key, Result
from pytest_agentsuite.runner import Runner, calling
from pytest_agentsuite.runner.together import Offer
from pytest_agentsuite.system.user_code import is_plumbing


class Debugger:
    """It holds the exception of one case at most, as ``--pdb`` runs one case at a time."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._raised: dict[Key, BaseException] = {}
        self._steps_up = 0

    def run(
        self, case: Case, agent: str, marks: Marks, timeout: float, offer: Offer | None = None
    ) -> Result:
        """`Runner.run`, keeping what the agent raised in the attempt that is shown."""
        raised: dict[tuple[str, int], BaseException] = {}
        token = calling.exceptions.set(raised)
        try:
            result = self._runner.run(case, agent, marks, timeout, offer)
        finally:
            calling.exceptions.reset(token)
        error = raised.get((agent, result.shown.number)) if result.shown else None
        self._raised = {} if error is None else {result.brief.key: error}
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[None]) -> Any:
        theirs = call.excinfo
        ours = theirs and isinstance(theirs.value, NotPassed) and isinstance(node, CaseItem)
        if ours and (error := self._raised.pop(node.key, None)) is not None:  # type: ignore[attr-defined]
            # A task group's own traceback ends where it waited, and not where the task broke.
            while (inner := _first_of_group(error)) is not None:
                error = inner
            self._steps_up = _steps_to_the_agent(error)
            call.excinfo = pytest.ExceptionInfo.from_exception(error)
        try:
            return (yield)
        finally:
            call.excinfo, self._steps_up = theirs, 0

    def pytest_enter_pdb(self, pdb: Any) -> None:
        """Move up, and do not cut the traceback, so that ``down`` still leads into a library."""
        if self._steps_up and hasattr(pdb, "cmdqueue"):  # Not every --pdbcls has it.
            pdb.cmdqueue.append(f"up {self._steps_up}")
        self._steps_up = 0


def _first_of_group(error: BaseException) -> BaseException | None:
    group = getattr(error, "exceptions", None)
    first = group[0] if isinstance(group, tuple) and group else None
    return first if isinstance(first, BaseException) and first.__traceback__ else None


def _steps_to_the_agent(error: BaseException) -> int:
    """How far the user's last frame is above the one in which pytest starts the debugger."""
    frames: list[FrameType] = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    while frames and frames[-1].f_locals.get("__tracebackhide__"):
        frames.pop()
    files = [frame.f_code.co_filename for frame in reversed(frames)]
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    others = [steps for steps, file in enumerate(files) if not is_plumbing(file)]
    own = [steps for steps in others if not files[steps].startswith((*libraries, "<frozen"))]
    return (own or others or [0])[0]  # The agent itself may be an installed package.
