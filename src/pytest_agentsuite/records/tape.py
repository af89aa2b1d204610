"""A tape: the requests and replies of an attempt, whole enough to be compared and replayed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

AGENT, JUDGE, USER = "agent", "judge", "user"
AIDES = {JUDGE: "judge", USER: "simulated user"}
"""The agents that help to test another: by their key in the configuration, what we call them."""
SCRUBBED = "⟨scrubbed⟩"
"""Stands in a taped request for what ``scrub`` matched."""
LOOK_BACK = 8
"""A request goes on from one of the last few, as sub-agents take turns."""
CALL_IDS = ("tool_call_id", "tool_use_id", "call_id")
_TO_CALLS = {
    *("tool_calls", "content", "parts"),
    *("functionCall", "function_call", "functionResponse", "function_response"),
}
"""The keys that lead from a message to its calls and results. Any other ``id`` is data."""

CallId = Callable[[str, dict[str, Any]], str]
"""Is given an id, and the object that holds it."""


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


def tape_name(of: str, conversation: int) -> str:
    """A test in Python may hold several conversations, and each has its own tapes."""
    return of if conversation == 1 else f"{of} {conversation}"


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

    @property
    def is_fault(self) -> bool:
        """The provider never answered this request, and the agent went on with another."""
        return self.status != 200 and "fault" in self.reply


@dataclass
class Tape:
    of: str
    """Whose calls these are: `AGENT`, `JUDGE` or `USER`, as `tape_name` gives it."""
    seed: int
    days: list[str]
    """The date of the attempt, locally and in UTC."""
    heads: list[Head] = field(default_factory=list)
    calls: list[Taped] = field(default_factory=list)
    """In the order of their replies. Faults come last, and not if a retry overcame them."""
    timed_out: bool = False

    def requests(self) -> list[Asked]:
        """The whole request of each call."""
        found: list[Asked] = []
        for call in self.calls:
            kept = found[-call.back].messages[: call.kept] if call.kept else []
            found.append(Asked(self.heads[call.head], kept + call.messages))
        return found


def shared(messages: list[Any], earlier: list[Any]) -> int:
    """How many messages at the start are the same."""
    if messages[: len(earlier)] == earlier:
        return len(earlier)
    pairs = enumerate(zip(messages, earlier, strict=False))
    return next((at for at, (a, b) in pairs if a != b), len(messages))


def changed(
    value: Any, text: Callable[[str], str], call_id: CallId | None = None, under: str = ""
) -> Any:
    """A copy of messages with each text changed, and each id of a call by ``call_id`` instead."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, list):
        return [changed(item, text, call_id, under) for item in value]
    if not isinstance(value, dict):
        return value
    if under == "content" and not str(value.get("type")).endswith(("tool_use", "tool_result")):
        call_id = None
    copy = {}
    for key, item in value.items():
        if isinstance(item, str):
            is_id = key in CALL_IDS or (key == "id" and under)
            copy[key] = call_id(item, value) if call_id and is_id else text(item)
        elif key == "response" and call_id:
            copy[key] = _with_numbers(item, text, key)
        else:
            leads_on = key in _TO_CALLS and under != "content"
            copy[key] = changed(item, text, call_id if leads_on else None, key)
    return copy


def _with_numbers(data: Any, text: Callable[[str], str], key: str | int) -> Any:
    """Gemini takes a tool's result as data. A number in it is changed as it would be in JSON."""
    if isinstance(data, dict):
        return {name: _with_numbers(item, text, name) for name, item in data.items()}
    if isinstance(data, list):
        return [_with_numbers(item, text, at) for at, item in enumerate(data)]
    if type(data) in (int, float):
        label = f'"{key}": '
        now = text(written := f"{label}{data}")
        return data if now == written else now.removeprefix(label)
    return text(data) if isinstance(data, str) else data
