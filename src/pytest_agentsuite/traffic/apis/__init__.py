"""The model APIs: one reader each, and what they share. `chat` and watching both use them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pytest_agentsuite.errors import AgentFailure, InfrastructureError, Unverifiable
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.tools import Tool

Json = dict[str, Any]

REFUSED = "[refused]"
"""The answer that we record when a model refuses and gives no text."""

ANSWERED = {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"}
CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}

_CUT_OFF = "the answer was cut off at the token limit; raise that limit, or ask for less"
_FILTERED = "the provider's content filter cut the answer"
_FAILURES = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), _CUT_OFF),
    **dict.fromkeys(
        ("model_length", "model_context_window_exceeded"),
        "the answer was cut off at the end of the context window",
    ),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), _FILTERED),
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "sensitive"), _FILTERED),
    "malformed_function_call": "the model wrote a tool call that the provider could not read",
    "schema_enforcement_failed": "the model's output did not match the schema that was demanded",
}
_BROKEN_OFF = {"abort", "aborted", "error", "insufficient_system_resource", "network_error"}


def finish_fault(reason: object, text: str = "") -> AgentFailure | InfrastructureError | None:
    """The fault, if the finish reason is known to mean an incomplete answer."""
    # Gemini's compatible API adds its own reason after a colon.
    name = str(reason).partition(":")[0].lower()
    if name in _BROKEN_OFF:
        return InfrastructureError(f"the provider broke off its answer ({reason})")
    return AgentFailure(_FAILURES[name], text) if name in _FAILURES else None


class Unwatchable(ValueError):
    """A valid use of an API that we cannot follow. The message gives the remedy."""


class Call(NamedTuple):
    id: str
    name: str
    args: Json | None
    """None if the model's arguments are not a JSON object."""


class Outcome(NamedTuple):
    call: Call
    text: str
    is_error: bool = False

    @property
    def marked(self) -> str:
        """The text for an API that has no other way to say that a call failed."""
        return f"Error: {self.text}" if self.is_error else self.text


@dataclass
class Step:
    message: Json
    """To send back with the next request."""
    text: str
    calls: list[Call] = field(default_factory=list)
    reason: str | None = "stop"
    """Why the model stopped, in the provider's word."""
    refused: bool = False
    hosted: list[Outcome] = field(default_factory=list)
    """Calls of tools that the provider ran by itself, such as a web search."""

    @property
    def paused(self) -> bool:
        """The model wants to go on although it called nothing."""
        return self.reason == "pause_turn"

    def fault(self) -> Exception | None:
        """The fault, if the step has neither a whole answer nor calls to make."""
        if known := finish_fault(self.reason, self.text):
            return known
        reason = (self.reason or "").lower()
        if reason in CALLED and not self.calls:
            return AgentFailure("the model stopped to call a tool, but named none", self.text)
        if self.calls and not reason:
            return None  # Calls that can be read are whole.
        if self.refused or self.paused or reason in ANSWERED | CALLED:
            return None
        return Unverifiable(
            f"the model stopped for a reason that is not known to mean a whole answer: "
            f"{as_text(self.reason)}; check the server's log",
            self.text,
        )


class Api(Protocol):
    """A module with these names. Its readers raise `ValueError` for a body of another shape."""

    HOME: str
    PATH: str
    HEADERS: dict[str, str]
    FROM_VARIABLES: dict[str, str]
    """Headers, each with the variable that holds its value."""
    CUSTOM_HEADERS: str
    """The variable that holds further ones, as lines of ``name: value``."""
    PRICE_FLAVOR: str

    def request(self, prompt: str, messages: list[Json], tools: Sequence[Tool]) -> Json: ...

    def structured(self, name: str, schema: Json) -> Json:
        """The one parameter that holds the answer to a JSON Schema."""

    def usage(self, body: Json) -> dict[str, int] | None: ...

    def read(self, body: Json) -> Step: ...

    def results(self, outcomes: Sequence[Outcome]) -> list[Json]: ...

    def more_than_text(self, answer: Step) -> Json | None:
        """The message to send back in later turns. None if its text says all."""


def arguments(given: Any) -> Json | None:
    """A call's arguments, which may be JSON text. None if they are not an object."""
    if isinstance(given, str):
        try:
            given = json.loads(given.strip() or "{}")
        except (ValueError, RecursionError):
            return None
    return {} if given is None else given if isinstance(given, dict) else None


def counts(usage: Any, *names: str) -> list[int | None]:
    """The token counts of these names, with None for each that is not one."""
    found = (usage.get(name) if isinstance(usage, dict) else None for name in names)
    return [count if type(count) is int and count >= 0 else None for count in found]


_MEDIA = ("image_url", "image", "input_audio", "file", "document")


def messages_of(role: str, content: Any) -> list[Json]:
    """Data becomes JSON text, unless it is ``{$messages: [...]}`` or holds an image or a file."""
    if role == "user" and isinstance(content, dict) and list(content) == ["$messages"]:
        return list(content["$messages"])
    as_it_is = role == "user" and _is_parts(content)
    return [{"role": role, "content": content if as_it_is else as_text(content)}]


def with_parts(message: Json, convert: Callable[[Json], Json]) -> Json:
    """The message with each of its parts converted, if it has any."""
    content = message.get("content")
    return (
        message | {"content": list(map(convert, content))} if isinstance(content, list) else message
    )


def _is_parts(content: Any) -> bool:
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return False
    media = [part for part in content if part.get("type") != "text"]
    return bool(media) and all(
        part.get("type") in _MEDIA and (part["type"] in part or "source" in part) for part in media
    )
