"""Reading the answer out of a service's response, which may be a stream."""

import json
from collections.abc import Sequence
from typing import Any

from pytest_agentsuite.adapters import finish_reasons, streams
from pytest_agentsuite.adapters.endpoint import Endpoint
from pytest_agentsuite.adapters.replies import reply_from, spending_of
from pytest_agentsuite.adapters.streams import Event
from pytest_agentsuite.documents.validation import Model
from pytest_agentsuite.model.errors import AgentFailure, InfrastructureError, Unverifiable
from pytest_agentsuite.model.reply import Meter, Reply
from pytest_agentsuite.runtime.template import WHOLE, JsonPath, at, has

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
    text: str, content_type: str, paths: ResponsePaths | None, endpoint: Endpoint, meter: Meter
) -> Reply:
    """If there is no answer, what the response says it spent goes to the ``meter``."""
    stream = streams.events_in(text, content_type)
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
            return reply_from(events[0].data)
        else:
            reply.output = at(events[0].data, paths.output)
        _require_output(reply, events, paths, text, streamed=bool(stream))
    except (AgentFailure, InfrastructureError, Unverifiable):
        meter.add(*spending_of(reply))
        raise
    return reply


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AgentFailure(f"the service did not answer with JSON: {error}", text) from None


def _without_output(events: Sequence[Event], paths: ResponsePaths | None) -> Reply:
    """What a service leaves out is unknown."""
    named = paths.model_dump(exclude_none=True, exclude={"output"}) if paths else _OF_A_REPLY
    several = ("tool_calls", "findings") if len(events) > 1 else ()
    found = {n: streams.value_at(events, path, gathered=n in several) for n, path in named.items()}
    if paths:
        counts = {name: found.pop(name, None) for name in ("input_tokens", "output_tokens")}
        found["usage"] = {name: n for name, n in counts.items() if n is not None} or None
    return Reply(**found)


def _refuse_errors(
    events: Sequence[Event], paths: ResponsePaths | None, endpoint: Endpoint, *, streamed: bool
) -> None:
    """The status was sent before the work was done, so what went wrong is in the body."""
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
    if unfinished := next(filter(None, map(finish_reasons.fault, reasons)), None):
        raise unfinished
    if streamed and streams.ends_early(events, reasons):
        raise InfrastructureError(f"the stream from {endpoint.shown} ended before its answer did")


def _is_only_an_error(data: Any, paths: ResponsePaths | None) -> bool:
    if paths and paths.output == WHOLE:
        return bool(data.keys() <= _OF_AN_ERROR)
    return at(data, paths.output if paths else "output") in (None, "")


def _streamed(events: Sequence[Event], path: str) -> Any:
    if path != WHOLE:
        return streams.answer_at(events, path)
    if (text := streams.plain_text(events)) is not None:
        return text
    found = [streams.answer_at(events, known) for known in streams.TEXT_PATHS]
    texts = [text for text in found if isinstance(text, str)]
    return max(texts, key=len) if texts else streams.answer_at(events, "output")


def _require_output(
    reply: Reply, events: Sequence[Event], paths: ResponsePaths | None, text: str, *, streamed: bool
) -> None:
    """A service that failed tends to leave null there, which not_contains would pass."""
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
