"""What a log or a trace says of one model call, in the same form for every format."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Call, Outcome
from pytest_agentsuite.traffic.apis.history import Said
from pytest_agentsuite.wording import some

Event = Said | Call | Outcome
"""A `Said` has the role "user", "assistant" or "system"."""

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading data of an unexpected shape can raise."""


@dataclass(eq=False)
class Exchange:
    """A request and its reply. A log of a whole conversation is all request."""

    place: str
    asked: list[Event] = field(default_factory=list)
    reply: list[Event] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    hosted: list[str] = field(default_factory=list)
    """The tools that the provider ran by itself."""
    lost: list[str] = field(default_factory=list)
    labels: dict[str, Any] = field(default_factory=dict)
    """For the case's ``metadata``."""
    session: str = ""
    trace: str = ""
    is_whole: bool = False
    """It neither goes on from another exchange, nor does one go on from it."""
    id: str = ""
    previous: str = ""
    """The id of the reply that it goes on from, if the provider keeps the history."""
    ran: list[tuple[Call, Outcome]] = field(default_factory=list)
    """What the spans of tools say, each with the call in the reply that it carried out."""
    unasked: list[Event] = field(default_factory=list)
    """Calls that the agent then made with no model asking for them, and their results."""

    @property
    def prompt(self) -> str:
        return "\n".join(e.text for e in self.asked if isinstance(e, Said) and e.role == "system")


class LeftOut:
    """What is in no case, each with the places where it is."""

    def __init__(self) -> None:
        self._places: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add(self, what: str, place: str) -> None:
        self._places[what][place] = None

    def lines(self) -> list[str]:
        return [f"{what}: {some([*places], 3)}" for what, places in self._places.items()]


def is_user(event: Event) -> bool:
    return isinstance(event, Said) and event.role == "user"


def is_reply(event: Event) -> bool:
    return isinstance(event, Call) or (isinstance(event, Said) and event.role == "assistant")


def loaded(value: Any) -> Any:
    """The mapping or list in a JSON text. Anything else is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value
