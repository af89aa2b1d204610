"""Evaluating one check, ours or the user's, into a `CheckResult`."""

import contextvars
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pytest_agentsuite.checks.call_matching import ToolNames
from pytest_agentsuite.checks.observation import NotStored, Observation, grading_of
from pytest_agentsuite.errors import AgentFailure, Unverifiable, describe, is_failed_assert
from pytest_agentsuite.records.result import CheckResult
from pytest_agentsuite.system import deadline, user_code
from pytest_agentsuite.tools.broker import Permit

CheckFunction = Callable[[Observation, Any], Any]
Evidence = Literal[
    "answer", "calls", "turns", "workspace", "state", "cost", "secrets", "judge", "code", "command"
]
"""What a check may read. A regrade decides by this whether a stored attempt is enough for it.

``calls`` are their arguments and results, not their number. With ``turns``, it reads the same of
the earlier turns. ``code`` is any file that the check's value names, and ``command`` a program that
it runs.
"""
F = TypeVar("F", bound=CheckFunction)


class Traits(NamedTuple):
    """All that other modules know about a check. The defaults are those of a user's check."""

    reads: Collection[Evidence] = ("answer", "calls", "workspace", "code")
    also_reads: Callable[[Any], Iterable[Evidence]] = lambda value: ()
    """Given its value, what more it reads of the attempt."""
    cell: Literal["yaml", "text", "one text", "names", "number", "as typed"] = "yaml"
    """How its cell in a table is read."""
    doubts: Callable[[Any, ToolNames], Iterable[str]] | None = None
    """Given its value, says why it cannot fail. These are warnings when the case is loaded."""
    problems: Callable[[Any, Permit], Iterable[str]] | None = None
    """Given its value, says why it cannot pass. Only ``validate`` asks, as it may import code."""
    tools: Callable[[Any], Iterable[str]] = lambda value: ()
    """Given its value, the tools that it names. A watched agent's calls of them always count."""
    loads_file: bool = False
    """Its value may come from a file, whose content then belongs to the case's definition."""
    holds_checks: bool = False
    """Its value is a list of `Check`, which it makes on each turn."""


TRAITS: dict[CheckFunction, Traits] = {}


def reads(*evidence: Evidence, **traits: Any) -> Callable[[F], F]:
    """Declare what a check of ours reads, and any other of its `Traits`."""

    def declare(check: F) -> F:
        TRAITS[check] = Traits(evidence, **traits)
        return check

    return declare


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
        score: float | None = None,
    ) -> None:
        super().__init__(message)
        self.expected = expected
        self.actual = actual
        self.detail = detail
        self.unforgivable = unforgivable
        self.score = score


class InTurn(Exception):
    """How a check over turns does not pass: for the ``result`` of one of its checks."""

    def __init__(self, result: CheckResult) -> None:
        super().__init__(result.message)
        self.result = result


class Because(NamedTuple):
    """A pass whose reason is worth keeping."""

    reason: str
    detail: str = ""
    score: float | None = None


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
    """True for our own checks, which limit their own time. A user's get the case's timeout."""
    definition: int = 0
    traits: Traits = Traits()

    @property
    def reads(self) -> set[Evidence]:
        return {*self.traits.reads, *self.traits.also_reads(self.value)}

    @property
    def inner(self) -> "list[Check]":
        return self.value if self.traits.holds_checks else []

    def evaluate(self, seen: Observation, turn: int | None = None) -> CheckResult:
        """Raises only `NotStored`, for the caller to keep the stored result, and `Cancelled`."""
        result = CheckResult(self.name, "passed", turn=turn, definition=self.definition)
        try:
            if self.trusted:
                returned = self.function(seen, self.value)
            else:
                returned = call_user(seen, lambda: self.function(seen, self.value))
            if isinstance(returned, Because):
                result.message, result.detail, result.score = returned
            elif returned is not None and not _truth(returned):
                result.outcome, result.message = "failed", "returned False"
        except NotStored:
            raise
        except InTurn as failure:
            return replace(failure.result, name=self.name, turn=turn, definition=self.definition)
        except Mismatch as mismatch:
            result.outcome, result.message = "failed", str(mismatch)
            result.expected, result.actual = mismatch.expected, mismatch.actual
            result.detail, result.unforgivable = mismatch.detail, mismatch.unforgivable
            result.score = mismatch.score
        except (Unverifiable, AgentFailure) as error:
            result.outcome, result.message, result.detail = "error", str(error), error.detail
        except Exception as error:
            result.outcome, result.message = "error", f"the check broke: {describe(error)}"
        return result


def worst(results: Iterable[CheckResult]) -> CheckResult | None:
    """The one that decides, unless all pass. Only a denied call or a leak outweighs an error."""
    bad = (result for result in results if result.outcome != "passed")
    return min(bad, key=lambda one: (not one.unforgivable, one.outcome != "error"), default=None)


def call_user(seen: Observation, function: Callable[[], Any]) -> Any:
    """Call a user's check, and turn its exceptions into ours."""
    try:
        return within_timeout(seen, lambda: user_code.settled(function()))
    except deadline.Raised as raised:
        error = raised.error
    if is_failed_assert(error):
        if message := str(error):
            raise Mismatch(message)
        raise Mismatch("an assert failed", detail=user_code.user_traceback(error))
    raise Unverifiable(f"the check broke: {describe(error)}", user_code.user_traceback(error))


def within_timeout(seen: Observation, function: Callable[[], Any]) -> Any:
    seconds = grading_of(seen).timeout
    try:
        return deadline.within(seconds, function)
    except deadline.TimedOut:
        raise Unverifiable(f"the check did not finish in {seconds:g} s") from None
    except deadline.Raised as raised:
        if isinstance(raised.error, Unverifiable | AgentFailure):
            raise raised.error from None
        raise


def is_bool(value: Any) -> bool:
    """numpy's counts too."""
    return type(value).__name__ in ("bool", "bool_")


def _truth(returned: Any) -> bool:
    # Any truthy value would let a check that returns its complaint as text always pass.
    if not is_bool(returned):
        raise Unverifiable(
            f"the check returned a {type(returned).__name__}; return True or False, or use assert"
        )
    return bool(returned)
