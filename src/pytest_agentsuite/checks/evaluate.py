"""Evaluating one check, ours or the user's, into a `CheckResult`."""

import contextvars
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pytest_agentsuite.checks.call_matching import ToolNames
from pytest_agentsuite.checks.observation import NotStored, Observation
from pytest_agentsuite.errors import AgentFailure, Unverifiable, describe
from pytest_agentsuite.records.result import CheckResult
from pytest_agentsuite.system import deadline, user_code

CheckFunction = Callable[[Observation, Any], Any]
Doubts = Callable[[Any, ToolNames], Iterable[str]]
"""Given a check's value, says why the check, or a part of it, cannot fail."""
F = TypeVar("F", bound=CheckFunction)

DOUBTS: dict[CheckFunction, Doubts] = {}


def doubted_by(doubts: Doubts) -> Callable[[F], F]:
    """Have these doubts about a check raised as warnings when a case is loaded."""

    def register(check: F) -> F:
        DOUBTS[check] = doubts
        return check

    return register


class Mismatch(AssertionError):
    """How our own checks fail: with what was expected and what was there."""

    def __init__(
        self,
        message: str,
        *,
        expected: Any = None,
        actual: Any = None,
        detail: str = "",
        unforgivable: bool = False,
    ) -> None:
        super().__init__(message)
        self.expected = expected
        self.actual = actual
        self.detail = detail
        self.unforgivable = unforgivable


class Because(NamedTuple):
    """A pass whose reason is worth keeping."""

    reason: str
    detail: str = ""


@dataclass
class Source:
    """The case file that is being read, for checks that refer to other files."""

    folder: Path
    root: Path
    data: list[Path] = field(default_factory=list)


source: contextvars.ContextVar[Source] = contextvars.ContextVar("source")


class Check(NamedTuple):
    name: str
    function: CheckFunction
    value: Any
    trusted: bool = False
    """Ours, which keep their own time. The user's are run under the case's timeout."""
    definition: int = 0

    def evaluate(self, seen: Observation, turn: int | None = None) -> CheckResult:
        """Raises only `NotStored`, for the caller to keep the stored result, and `Cancelled`."""
        result = CheckResult(self.name, "passed", turn=turn, definition=self.definition)
        try:
            if self.trusted:
                returned = self.function(seen, self.value)
            else:
                returned = call_user(seen, lambda: self.function(seen, self.value))
            if isinstance(returned, Because):
                result.message, result.detail = returned
            elif returned is not None and not _truth(returned):
                result.outcome, result.message = "failed", "returned False"
        except NotStored:
            raise
        except Mismatch as mismatch:
            result.outcome, result.message = "failed", str(mismatch)
            result.expected, result.actual = mismatch.expected, mismatch.actual
            result.detail, result.unforgivable = mismatch.detail, mismatch.unforgivable
        except (Unverifiable, AgentFailure) as error:
            result.outcome, result.message, result.detail = "error", str(error), error.detail
        except Exception as error:
            result.outcome, result.message = "error", f"the check broke: {describe(error)}"
        return result


def call_user(seen: Observation, function: Callable[[], Any]) -> Any:
    """Call a check of the user's, and word its exceptions as ours."""
    try:
        return within_timeout(seen, lambda: user_code.settled(function()))
    except deadline.Raised as raised:
        error = raised.error
    # pytest.fail() raises "Failed", which is not an AssertionError.
    if isinstance(error, AssertionError) or type(error).__name__ == "Failed":
        if message := str(error):
            raise Mismatch(message)
        raise Mismatch("an assert failed", detail=user_code.user_traceback(error))
    raise Unverifiable(f"the check broke: {describe(error)}", user_code.user_traceback(error))


def within_timeout(seen: Observation, function: Callable[[], Any]) -> Any:
    seconds = seen._grading.timeout
    try:
        return deadline.within(seconds, function)
    except deadline.TimedOut:
        raise Unverifiable(f"the check did not finish in {seconds:g} s") from None
    except deadline.Raised as raised:
        if isinstance(raised.error, Unverifiable | AgentFailure):
            raise raised.error from None
        raise


def _truth(returned: Any) -> bool:
    # Any truthy value would let a check that returns its complaint as text always pass.
    if type(returned).__name__ not in ("bool", "bool_"):
        raise Unverifiable(
            f"the check returned a {type(returned).__name__}; return True or False, or use assert"
        )
    return bool(returned)
