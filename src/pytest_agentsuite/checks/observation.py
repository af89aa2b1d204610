"""What a check gets to see of an attempt."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.result import CheckResult, ToolCall
from pytest_agentsuite.records.state import State, Store
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.system.workspace import Workspace

NO_MODEL_CALL = (
    "no model call was seen. If the agent rightly made none, give the case no allowed_tools and no "
    "check on calls; else have it call an OpenAI, Anthropic or Gemini API over HTTP, from its own "
    "process. A command must take that address from its base-URL variable, or from {model_url}"
)


class NotStored(Unverifiable):
    """A check asked for evidence that is gone: of a stored attempt, or of an earlier turn."""


@dataclass
class Grading:
    """What checks may use besides the evidence."""

    root: Path
    timeout: float
    secrets: Redactor
    """Knows what this case must not leak."""
    has_tools: bool
    """Whether the case allows any."""
    judge: Callable[[str], tuple[Any, str]]
    """Asks the suite's judge a question, and gives its answer and its thinking."""
    is_stored: bool = False
    """The attempt is from a stored run, so it is redacted and has no workspace."""
    is_watched: bool = False
    reaches_state: bool = True
    """False for an agent in another process that is served no tools."""
    made_in_turn: dict[tuple[int, int], tuple[object, CheckResult]] = field(default_factory=dict)
    """By the id of a check over turns and a turn's number: that check, and its result then."""


@dataclass
class Observation:
    input: Any
    output: Any
    findings: list[dict[str, Any]] | None
    confidence: float | None
    usage: dict[str, int] | None
    cost: float | None
    duration: float
    seed: int

    _calls: list[ToolCall] | None = field(repr=False)
    _workspace: Workspace | None = field(repr=False)
    _grading: Grading = field(repr=False)
    _turns: Sequence["Observation"] = field(default=(), repr=False)
    """Each turn so far by itself, the latest too. Empty in the first turn."""
    _store: Store | None = field(default=None, repr=False)
    """None for a turn that others have followed, and where a stored run lacks the state."""

    @property
    def text(self) -> str:
        """The answer as text: data as JSON, and no answer as the empty string."""
        return "" if self.output is None else as_text(self.output)

    @property
    def tool_calls(self) -> list[ToolCall]:
        if self._calls is None and self._grading.is_watched:
            raise Unverifiable(f"the tool calls are unknown: {NO_MODEL_CALL}")
        if self._calls is None:
            raise Unverifiable(
                "this agent's tool calls cannot be seen; have it report them in tool_calls, "
                "serve its tools over MCP, or set watch: true if it is a command"
            )
        return self._calls

    @property
    def turns(self) -> "list[Observation]":
        """Each turn so far by itself, with its ``input``, ``output`` and ``tool_calls``."""
        return list(each_turn(self))

    @property
    def state(self) -> State:
        """The state as the agent left it."""
        if self._grading.is_stored:  # What the agent keeps for itself is not stored.
            raise _gone("state", self)
        return store_of(self).state

    @property
    def workspace(self) -> Path:
        """The workspace as the agent left it."""
        return self._live().path

    @property
    def untouched(self) -> Path:
        """A copy of the workspace as the agent found it."""
        return self._live().untouched

    def _live(self) -> Workspace:
        if self._workspace is None:
            raise _gone("workspace", self)
        return self._workspace


def _gone(what: str, seen: Observation) -> NotStored:
    if seen._grading.is_stored:
        return NotStored(f"needs the {what}")
    return NotStored(
        f"needs the {what} as an earlier turn left it, which is gone; check it with any_turn or "
        "every_turn, and give those before the turns are taken, as in run(..., expect={...})"
    )


# For our own checks. These are functions so that they stay out of the public class.


def grading_of(seen: Observation) -> Grading:
    return seen._grading


def earlier_turns(seen: Observation) -> Sequence[Observation]:
    return seen._turns[:-1]


def each_turn(seen: Observation) -> Iterator[Observation]:
    """The workspace and the state are those of now, so the earlier turns come without them."""
    turns = seen._turns
    for number, turn in enumerate(earlier_turns(seen), 1):
        yield replace(turn, _turns=turns[:number], _workspace=None, _store=None)
    yield replace(turns[-1], _turns=turns) if turns else seen


def store_of(seen: Observation) -> Store:
    if seen._store is None:
        raise _gone("state", seen)
    return seen._store


def last_turn(seen: Observation) -> Observation:
    """The turn that is being checked, with only its own calls."""
    return seen._turns[-1] if seen._turns else seen


def known_calls(seen: Observation) -> list[ToolCall]:
    """The tool calls, or none if they cannot be seen."""
    return seen._calls or []
