"""What watching needs of a model API, beyond what `chat` does, and telling which API is in use."""

import re
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import unquote

from pytest_agentsuite.traffic.apis import (
    Call,
    Json,
    Outcome,
    Step,
    chat_completions,
    gemini,
    messages,
    responses,
)
from pytest_agentsuite.traffic.apis.history import Hidden, Said, Sent
from pytest_agentsuite.traffic.apis.streams import Received

__all__ = ["Hidden", "Said", "Sent", "Wire", "identify", "may_be_a_model_call"]

_ENDING = re.compile(
    r"(/chat/completions|/responses|/messages|:(?:stream)?(?:generatecontent|rawpredict))/*$"
)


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

    def replayed(self, url: str, request: Json, body: Json) -> Received:
        """Undo `whole`: the response with this body, streamed if the request asks for that."""

    def usage(self, body: Json) -> dict[str, int] | None: ...

    def read(self, body: Json) -> Step: ...

    def for_agent(self, request: Json, raw: bytes, without: Sequence[Call]) -> bytes:
        """The response as the agent's own ``request`` asked for it, without these calls."""

    def answered(self, request: Json, body: Json, step: Step, outcomes: Sequence[Outcome]) -> Json:
        """The next request, once we have answered all of the reply's calls."""

    def restored(self, request: Json, hidden: Sequence[Hidden]) -> Json:
        """The agent's request, with the hidden calls of each reply that it goes on from."""

    def refusal(self, message: str) -> Json:
        """The body of a response with status 400."""


def identify(url: str, request: object) -> Wire | None:
    """The API that a POST of this JSON to this address uses, if it is one that we read."""
    path = _path(url)
    if not isinstance(request, dict) or not (found := _ENDING.search(path)):
        return None
    ending, keys = found[1], request.keys()
    if ending.endswith("generatecontent"):
        # Code Assist wraps the request. It is a model call, so it must be refused and not missed.
        return gemini if keys & {"contents", "request"} else None
    if ending == "/responses":
        asks = keys & {"input", "previous_response_id", "conversation", "prompt", "instructions"}
        stored_prompt = isinstance(request.get("prompt"), dict)
        to_a_model = "model" in keys or stored_prompt or path.endswith("/v1/responses")
        return responses if asks and to_a_model else None
    said = request.get("messages")
    if not isinstance(said, list):
        return None
    if ending == "/chat/completions":
        return chat_completions
    if not all(isinstance(message, dict) and "role" in message for message in said):
        return None
    if ending == "/messages":
        return messages if keys & {"model", "max_tokens", "anthropic_version"} else None
    if "/count-tokens:" in path:
        return None
    # Vertex serves each publisher's models in that publisher's own API.
    return messages if "anthropic_version" in keys or "/anthropic/" in path else chat_completions


def may_be_a_model_call(url: str) -> bool:
    """Whether the address alone fits an API that we read. Other requests need no parsing."""
    return bool(_ENDING.search(_path(url)))


def _path(url: str) -> str:
    return unquote(url.partition("?")[0].partition("#")[0]).lower()
