"""Reading the answer from a service's response: whole, server-sent events or JSON lines."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from pytest_agentsuite.agents.reply import Reply, reply_from, spending_of
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, Unverifiable
from pytest_agentsuite.parsing.placeholders import WHOLE, JsonPath, at, has
from pytest_agentsuite.parsing.server_sent import server_sent
from pytest_agentsuite.parsing.validation import Model
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.system.endpoint import Endpoint
from pytest_agentsuite.traffic.apis import finish_fault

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
        """Whether the event is about thinking, tools or the like, and not part of the answer."""
        return bool(_NOT_THE_ANSWER(self.kind) or at(self.data, "thought"))

    @property
    def is_error(self) -> bool:
        return not self.is_aside and bool(_BROKEN_OFF(self.kind) or at(self.data, "error"))


def events_in(body: str, content_type: str) -> list[Event] | None:
    """The events of a stream, or None if it is not one. Services often mislabel streams."""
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
    return _whole([_event(kind, data) for kind, data in server_sent(body) if data != "[DONE]"])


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


_FINISH_REASONS = (
    *("choices[0].finish_reason", "candidates[0].finishReason", "finish_reason", "finishReason"),
    *("stop_reason", "message.stop_reason", "delta.stop_reason", "done_reason", "stopReason"),
    *("response_metadata.finish_reason", "output.response_metadata.finish_reason"),
    *("incomplete_details.reason", "response.incomplete_details.reason"),
)
"""Where a service that passes on a model's response says why the model stopped."""
_OF_AN_ERROR = {"error", "type", "code", "status", "message", "detail", "id", "request_id", "usage"}


class ResponsePaths(Model):
    output: JsonPath
    tool_calls: JsonPath | None = None
    findings: JsonPath | None = None
    confidence: JsonPath | None = None
    input_tokens: JsonPath | None = None
    output_tokens: JsonPath | None = None
    cost: JsonPath | None = None


_OF_A_REPLY = {name: name for name in ("tool_calls", "findings", "confidence", "usage", "cost")}


def read_reply(
    text: str,
    content_type: str,
    paths: ResponsePaths | None,
    endpoint: Endpoint,
    meter: Meter,
    id_path: str | None = None,
) -> Reply:
    """Read the reply. If it has no answer, what it spent is still added to the ``meter``."""
    stream = events_in(text, content_type)
    if paths and paths.output == WHOLE and "json" not in content_type:
        # JSON lines that are labelled as plain text, and hold no pieces of text, are the answer.
        rows = stream and text.startswith("{") and _streamed(stream, WHOLE) is None
        if rows or not stream:
            return Reply(output=text)
    events = stream or [Event("", _parsed(text), text)]
    reply = _without_output(events, paths)
    try:
        _refuse_errors(events, paths, endpoint, streamed=bool(stream))
        if stream:
            reply.output = _streamed(stream, paths.output if paths else WHOLE)
        elif paths is None:
            return reply_from(events[0].data, id_path)
        else:
            reply.output = at(events[0].data, paths.output)
        _require_output(reply, events, paths, text, streamed=bool(stream))
    except (AgentFailure, InfrastructureError, Unverifiable):
        meter.add(*spending_of(reply))
        raise
    return reply


def found_at(text: str, content_type: str, path: str) -> Any:
    """What a response holds at a path. In a stream, the last event that has something counts."""
    events = events_in(text, content_type) or [_event("", text)]
    found = (at(event.data, path) for event in reversed(events))
    return next((value for value in found if value not in (None, "")), None)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AgentFailure(f"the service did not answer with JSON: {error}", text) from None


def _without_output(events: Sequence[Event], paths: ResponsePaths | None) -> Reply:
    """What a service leaves out is unknown."""
    named = paths.model_dump(exclude_none=True, exclude={"output"}) if paths else _OF_A_REPLY
    several = ("tool_calls", "findings") if len(events) > 1 else ()
    found = {n: value_at(events, path, gathered=n in several) for n, path in named.items()}
    if paths:
        counts = {name: found.pop(name, None) for name in ("input_tokens", "output_tokens")}
        found["usage"] = {name: n for name, n in counts.items() if n is not None} or None
    return Reply(**found)


def _refuse_errors(
    events: Sequence[Event], paths: ResponsePaths | None, endpoint: Endpoint, *, streamed: bool
) -> None:
    """Raise a fault that the body reports. The status was sent before the work was done."""
    for event in events:
        if not event.is_error or not (streamed or _is_only_an_error(event.data, paths)):
            continue
        error = at(event.data, "error") or at(event.data, "response.error")
        body = json.dumps({"error": error}) if error else event.text
        if fault := endpoint.fault(200, {}, body, "check the key in the agent's headers"):
            raise fault
        # Where the whole body is the answer, a case may expect an error of the service's own.
        if streamed or not (paths and paths.output == WHOLE):
            raise InfrastructureError(f"the answer broke off: {endpoint.describe(200, body)}")
    places = ((event.data, path) for path in _FINISH_REASONS for event in events)
    reasons = [at(data, path) for data, path in places if has(data, path)]
    if unfinished := next(filter(None, map(finish_fault, reasons)), None):
        raise unfinished
    if streamed and ends_early(events, reasons):
        raise InfrastructureError(f"the stream from {endpoint.shown} ended before its answer did")


def _is_only_an_error(data: Any, paths: ResponsePaths | None) -> bool:
    if paths and paths.output == WHOLE:
        return bool(data.keys() <= _OF_AN_ERROR)
    return at(data, paths.output if paths else "output") in (None, "")


def _streamed(events: Sequence[Event], path: str) -> Any:
    if path != WHOLE:
        return answer_at(events, path)
    if (text := plain_text(events)) is not None:
        return text
    found = [answer_at(events, known) for known in TEXT_PATHS]
    texts = [text for text in found if isinstance(text, str)]
    return max(texts, key=len) if texts else answer_at(events, "output")


def _require_output(
    reply: Reply, events: Sequence[Event], paths: ResponsePaths | None, text: str, *, streamed: bool
) -> None:
    """Refuse null: failed services often send it, and it would pass ``not_contains``."""
    if reply.output is not None:
        return
    path = paths.output if paths else WHOLE
    acted = reply.tool_calls or reply.findings is not None
    if acted and path != WHOLE and any(has(event.data, path) for event in events):
        return
    if streamed and path == WHOLE:
        raise Unverifiable(
            "the response is a stream, and it is not clear where its events keep the answer; "
            'give that path as the agent\'s response, like "response: delta.text"',
            text,
        )
    raise AgentFailure(f"the response has nothing at {path}", text)
