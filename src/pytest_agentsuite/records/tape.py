"""A tape: the requests and replies of an attempt, whole enough to be compared and replayed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

AGENT, JUDGE = "agent", "judge"
SCRUBBED = "⟨scrubbed⟩"
"""Stands in a taped request for what ``scrub`` matched."""
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id")
_CONTENTS = ("input", "args", "arguments", "response", "output", "result")
"""A tool's own data, in which an ``id`` is not that of a call."""


@dataclass
class Head:
    """All of a request but its conversation. Most calls of an attempt share one."""

    api: str
    model: str
    prompt: list[str]
    """The system texts that come before the conversation."""
    tools: list[Any]
    parameters: dict[str, Any]
    frame: dict[str, Any] = field(default_factory=dict)
    """The keys and messages that held the prompt, with its texts left empty."""


class Asked(NamedTuple):
    """A request, with its messages in the form of its API."""

    head: Head
    messages: list[Any]


@dataclass
class Taped:
    """One model call."""

    head: int
    """Its place in the tape's ``heads``."""
    messages: list[Any]
    """Those that follow the ``kept`` ones."""
    reply: dict[str, Any]
    """The body, as it would be if it were not streamed."""
    kept: int = 0
    """How many messages it shares with the request that came ``back`` calls before it."""
    back: int = 1
    status: int = 200
    seconds: float = 0.0
    """The wait for it, without the time that another call of the tape has counted."""
    gist: str = ""
    """A fingerprint of what the model said and called, without ids."""
    redacted: bool = False
    """The reply held a secret, so this is not what the model said."""


@dataclass
class Tape:
    of: str
    """Whose calls these are: `AGENT` or `JUDGE`."""
    seed: int
    days: list[str]
    """The date of the attempt, locally and in UTC."""
    heads: list[Head] = field(default_factory=list)
    calls: list[Taped] = field(default_factory=list)
    """In the order of their replies. A call that met a provider's fault is left out."""
    timed_out: bool = False

    def requests(self) -> list[Asked]:
        """The whole request of each call."""
        found: list[Asked] = []
        for call in self.calls:
            shared = found[-call.back].messages[: call.kept] if call.kept else []
            found.append(Asked(self.heads[call.head], shared + call.messages))
        return found


def changed(
    value: Any, text: Callable[[str], str], call_id: Callable[[str], str] | None = None
) -> Any:
    """A copy of messages with each text changed, and each id of a call by ``call_id`` instead."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, list):
        return [changed(item, text, call_id) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: call_id(item)
        if call_id and isinstance(item, str) and _is_call_id(key, value)
        else changed(item, text, None if key in _CONTENTS else call_id)
        for key, item in value.items()
    }


def _is_call_id(key: str, holder: dict[str, Any]) -> bool:
    if key != "id":
        return key in _CALL_IDS
    return not holder.keys().isdisjoint(("function", "custom", "name", "call_id"))
