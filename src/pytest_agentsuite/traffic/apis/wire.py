"""What watching needs of a model API, beyond what `chat` does, and telling which API is in use."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, Step


class Said(NamedTuple):
    """A message's text. ``role`` is "user" or "assistant"."""

    role: str
    text: str


class Sent(NamedTuple):
    """What a request holds."""

    model: str
    prompt: str
    """All of its system and developer text."""
    tools: list[Tool]
    history: list[Said | Outcome]
    """In order. An outcome whose call is not in the request has a call with only its id."""
    choices: int = 1
    """How many replies it asks for."""


class Hidden(NamedTuple):
    """What the model did in one exchange and the agent never saw, because we answered it."""

    turns: list[tuple[Step, list[Outcome]]]
    """Earlier replies in which every call was pinned, each with our results."""
    shown: Step
    """The reply that the agent got, with all of its calls."""
    pinned: list[Outcome]
    """The calls that were taken out of ``shown``, with our results."""


class Wire(Protocol):
    """A module with these names. Each function raises `ValueError` for data of another shape.

    None changes its arguments. One that has nothing to change returns its argument itself.
    """

    NAME: str
    PRICE_FLAVOR: str

    def sent(self, url: str, request: Json) -> Sent: ...

    def with_usage(self, request: Json) -> Json:
        """The request, changed if need be so that its reply states the usage."""

    def whole(self, raw: bytes) -> Json:
        """A response with status 200, streamed or not, as the body of one that is not streamed.

        An error in it is under "error". Raises `EOFError` if a stream breaks off.
        """

    def usage(self, body: Json) -> dict[str, int] | None: ...

    def read(self, body: Json) -> Step: ...

    def for_agent(self, request: Json, raw: bytes, without: Sequence[Call]) -> bytes:
        """The response as the agent's own ``request`` asked for it, without these calls."""

    def answered(self, request: Json, body: Json, step: Step, outcomes: Sequence[Outcome]) -> Json:
        """The next request, once we have answered all of the reply's calls."""

    def restored(self, request: Json, hidden: Hidden) -> Json:
        """The request with the hidden calls put back, if it goes on from that reply."""

    def refusal(self, message: str) -> Json:
        """The body of a response with status 400."""


def identify(url: str, request: object) -> Wire | None:
    """The API that a POST of this JSON to this address uses, if it is one that we read."""
    raise NotImplementedError


def may_be_a_model_call(url: str) -> bool:
    """Whether the address alone fits an API that we read. Other requests need no parsing."""
    raise NotImplementedError
