"""An answer that a service sends in pieces, as server-sent events or JSON lines."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from pytest_agentsuite.model.errors import InfrastructureError
from pytest_agentsuite.runtime.template import at, has

TEXT_PATHS = (
    *("choices[0].delta.content", "choices[0].text", "candidates[0].content.parts[0].text"),
    *("delta.text", "delta", "token.text", "token", "message.content"),
    *("output", "text", "content", "response", "answer", "chunk"),
)
"""Where well-known services keep the text of an event."""

_JSON_LINES = re.compile(r"ndjson|jsonl|json-seq|stream\+json").search
_FIELDS = ("data:", "event:", "id:", "retry:", ":")
_NOT_THE_ANSWER = re.compile(
    r"(?i)think|thought|reason|tool|function|status|progress|source|citation|\bping"
    r"|response\.(?!output_text|refusal|failed)"  # OpenAI's Responses has many more kinds.
).search
_BROKEN_OFF = re.compile(r"(?i)(?<![a-z])(error|failed|abort|aborted)( |$)").search
_CLOSED_BY = {
    "response.created": {"response.completed", "response.incomplete"},
    "text-start": {"finish"},
    "RUN_STARTED": {"RUN_FINISHED"},
}
"""The events that must follow another in OpenAI's Responses, Vercel's AI SDK and AG-UI."""
_ONLY_A_SIGNAL = re.compile(
    r"(?i)(?<![a-z])(start|end|done|close|finish|complete|stop|meta|usage)"
).search


class Event(NamedTuple):
    kind: str
    """Its name or its ``type``, or empty."""
    data: Any
    """The parsed JSON, or else the text."""
    text: str

    @property
    def is_aside(self) -> bool:
        """Whether it tells of thoughts, tools or the like, and so is no part of the answer."""
        return bool(_NOT_THE_ANSWER(self.kind) or at(self.data, "thought"))

    @property
    def is_error(self) -> bool:
        return not self.is_aside and bool(_BROKEN_OFF(self.kind) or at(self.data, "error"))


def events_in(body: str, content_type: str) -> list[Event] | None:
    """None if the body is no stream. Services often label one as plain text, or as JSON."""
    body = body.replace("\r\n", "\n").replace("\r", "\n")
    lines = [line for line in body.replace("\x1e", "").split("\n") if line.strip()]
    has_fields = all(line.startswith(_FIELDS) for line in lines) and "data:" in body
    if "event-stream" in content_type or (has_fields and "\n\n" in body):
        return _server_sent(body)
    if _JSON_LINES(content_type):
        return _whole([_event("", line) for line in lines])
    if len(lines) > 1 and all(line.startswith("{") for line in lines):
        events = [_event("", line) for line in lines]
        if all(isinstance(event.data, dict) for event in events[:-1]):
            return _whole(events)
    return None


def _server_sent(body: str) -> list[Event]:
    events = []
    for block in body.split("\n\n"):
        fields = [line.partition(":") for line in block.split("\n")]
        data = [value.removeprefix(" ") for name, _, value in fields if name == "data"]
        kinds = [value.strip() for name, _, value in fields if name == "event"]
        if data and data != ["[DONE]"]:
            events.append(_event(kinds[-1] if kinds else "", "\n".join(data)))
    return _whole(events)


def _event(kind: str, text: str) -> Event:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        data = text
    if isinstance(parts := at(data, "candidates[0].content.parts"), list):
        # One event of Gemini's may hold several pieces of text, and thoughts among them.
        said = [at(part, "text", "") for part in parts if not at(part, "thought")]
        parts[:] = [{"text": "".join(map(str, said))}, *(p for p in parts if not has(p, "text"))]
    own = (at(data, "type") or at(data, "event")) if isinstance(data, dict) else None
    names = [kind if kind != "message" else "", own if isinstance(own, str) else ""]
    return Event(" ".join(dict.fromkeys(filter(None, names))), data, text)


def _whole(events: list[Event]) -> list[Event]:
    """With no length given, a connection that breaks looks like the end of the body."""
    if not events:
        raise InfrastructureError("the stream ended with no event")
    if isinstance(events[0].data, dict) and str(events[-1].data).startswith('{"'):
        raise InfrastructureError("the stream ended in the middle of an event")
    return events


def ends_early(events: Sequence[Event], reasons: Sequence[Any]) -> bool:
    """Whether a stream of a known kind lacks its end. ``reasons`` are its finish reasons."""
    kinds = {kind for event in events for kind in event.kind.split()}
    if any(first in kinds and kinds.isdisjoint(last) for first, last in _CLOSED_BY.items()):
        return True
    gives_reasons = bool(reasons) or has(events[0].data, "candidates")
    return (gives_reasons and not any(reasons)) or at(events[-1].data, "done") is False


def plain_text(events: Sequence[Event]) -> str | None:
    """The answer of a stream whose events are text rather than objects."""
    said = [e for e in events if not (e.is_aside or _ONLY_A_SIGNAL(e.kind))]
    kinds = {event.kind for event in said if not isinstance(event.data, dict)}
    said = [event for event in said if event.kind in kinds]
    if not said:
        return None
    quoted = all(isinstance(event.data, str) and event.data != event.text for event in said)
    return "".join(event.data if quoted else event.text for event in said)


def answer_at(events: Sequence[Event], path: str) -> Any:
    """Text is joined, and of other values the last counts. None if no event has one."""
    said = [event for event in events if not event.is_aside]
    found = [(e.kind, value) for e in said if (value := at(e.data, path)) is not None]
    if not found or not isinstance(found[-1][1], str):
        return found[-1][1] if found else None
    *earlier, (last_kind, last) = [(kind, text) for kind, text in found if isinstance(text, str)]
    pieces = [text for _, text in earlier if text]
    # Some services repeat the whole answer at the end, and some repeat all so far in each event.
    closes = len(pieces) > 1 or (earlier and last_kind != earlier[0][0])
    if closes and last.strip() == "".join(pieces).strip():
        return last
    pieces += [last] if last else []
    if len(set(pieces)) > 2 and all(later.startswith(piece) for piece, later in pairwise(pieces)):
        return pieces[-1]
    return "".join(pieces)


def value_at(events: Sequence[Event], path: str, *, gathered: bool) -> Any:
    """The last event's value, or with ``gathered`` the items of them all. None if none has one."""
    found = [value for event in events if (value := at(event.data, path)) is not None]
    if not (found and gathered):
        return found[-1] if found else None
    return [item for value in found for item in (value if isinstance(value, list) else [value])]
