"""One response of a model, the same for every API, and what an API must offer to give one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pytest_agentsuite.adapters import finish_reasons
from pytest_agentsuite.model.errors import AgentFailure, Unverifiable
from pytest_agentsuite.model.values import as_text
from pytest_agentsuite.runtime.tools import Tool

Json = dict[str, Any]

REFUSED = "[refused]"
"""The answer of a model that refused without a word."""


class Call(NamedTuple):
    id: str
    name: str
    args: Json | None
    """None if the model's arguments are not a JSON object."""


class Outcome(NamedTuple):
    call: Call
    text: str
    is_error: bool = False


@dataclass
class Step:
    message: Json
    """To send back with the next request."""
    text: str
    calls: list[Call] = field(default_factory=list)
    reason: str | None = "stop"
    """Why the model stopped, in the provider's word."""
    refused: bool = False

    @property
    def paused(self) -> bool:
        """The model wants to go on although it called nothing."""
        return self.reason == "pause_turn"

    def fault(self) -> Exception | None:
        """Why this is no answer, and no calls to be made."""
        if known := finish_reasons.fault(self.reason, self.text):
            return known
        reason = (self.reason or "").lower()
        if reason in finish_reasons.CALLED and not self.calls:
            return AgentFailure("the model stopped to call a tool, but named none", self.text)
        if self.calls and not reason:
            return None  # Calls that can be read are whole.
        if self.refused or self.paused or reason in finish_reasons.ANSWERED | finish_reasons.CALLED:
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

    def usage(self, body: Json) -> dict[str, int] | None: ...

    def read(self, body: Json) -> Step: ...

    def results(self, outcomes: Sequence[Outcome]) -> list[Json]: ...


def counts(usage: Any, *names: str) -> list[int | None]:
    """The token counts of these names, with None for each that is not one."""
    found = (usage.get(name) if isinstance(usage, dict) else None for name in names)
    return [count if type(count) is int and count >= 0 else None for count in found]
