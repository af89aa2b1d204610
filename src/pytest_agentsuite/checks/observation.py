"""What a check gets to see of an attempt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.system.workspace import Workspace

NO_MODEL_CALL = (
    "no model call was seen. If the agent rightly made none, give the case no allowed_tools and no "
    "check on calls; else have it call an OpenAI, Anthropic or Gemini API over HTTP, from its own "
    "process. A command must take that address from its base-URL variable, or from {model_url}"
)


class NotStored(Unverifiable):
    """A check asked a stored run for evidence that only a live attempt has."""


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
    def workspace(self) -> Path:
        """The workspace as the agent left it."""
        return self._live().path

    @property
    def untouched(self) -> Path:
        """A copy of the workspace as the agent found it."""
        return self._live().untouched

    def _live(self) -> Workspace:
        if self._workspace is None:
            raise NotStored("needs the workspace")
        return self._workspace


# For our own checks. These are functions so that they stay out of the public class.


def grading_of(seen: Observation) -> Grading:
    return seen._grading


def earlier_turns(seen: Observation) -> Sequence[Observation]:
    return seen._turns[:-1]


def last_turn(seen: Observation) -> Observation:
    """The turn that is being checked, with only its own calls."""
    return seen._turns[-1] if seen._turns else seen


def known_calls(seen: Observation) -> list[ToolCall]:
    """The tool calls, or none if they cannot be seen."""
    return seen._calls or []
