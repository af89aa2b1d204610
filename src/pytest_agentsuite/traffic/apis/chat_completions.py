"""OpenAI's Chat Completions, and the variations of it that compatible servers send."""

import json
import uuid
from collections.abc import Sequence

from pydantic import BaseModel, Field

from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import (
    Call,
    Json,
    Outcome,
    Step,
    arguments,
    counts,
    history,
    with_parts,
)
from pytest_agentsuite.traffic.apis.history import Entry, Hidden, Sent, text_of
from pytest_agentsuite.traffic.apis.streams import Received, received
from pytest_agentsuite.traffic.apis.streams import chat_completions as stream

NAME = "OpenAI Chat Completions"
HOME = "https://api.openai.com/v1"
PATH = "/chat/completions"
HEADERS: dict[str, str] = {}
FROM_VARIABLES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
CUSTOM_HEADERS = "OPENAI_CUSTOM_HEADERS"
PRICE_FLAVOR = "chat"

_SENT_BACK = (
    *("content", "reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"),
    "extra_content",
)
"""Reasoning models need their thoughts again to go on after a tool call."""
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class _ToolCall(BaseModel):
    id: str | None = None


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: Json | None = None
    executed_tools: list[Json] | None = None
    annotations: list[Json] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = "stop"
    """The finish reason. Some servers leave the key out, but null means "not finished"."""


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


def request(prompt: str, messages: list[Json], tools: Sequence[Tool]) -> Json:
    system = [{"role": "system", "content": prompt}] if prompt else []
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in tools
    ]
    offered = [{"type": "function", "function": function} for function in functions]
    messages = [with_parts(message, part_of) for message in messages]
    return {"messages": [*system, *messages], **({"tools": offered} if offered else {})}


def structured(name: str, schema: Json) -> Json:
    form = {"name": name, "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": form}}


def part_of(part: Json) -> Json:
    """An image in Anthropic's form becomes one in this API's."""
    if part.get("type") != "image" or not isinstance(source := part.get("source"), dict):
        return part
    url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
    return {"type": "image_url", "image_url": {"url": url}}


def usage(body: Json) -> dict[str, int] | None:
    """Gemini and xAI bill thinking as output, but count it only in the total."""
    names = ("prompt_tokens", "completion_tokens", "total_tokens")
    read, written, total = counts(body.get("usage"), *names)
    if read is None or (written is None and total is None):
        return None
    return {"input_tokens": read, "output_tokens": max(written or 0, (total or 0) - read)}


def read(body: Json) -> Step:
    """The text is the first choice's. The calls are those of all, as an agent may run any."""
    choice = _Completion.model_validate(body).choices[0]
    said, raws = choice.message, [each["message"] for each in body["choices"]]
    text = said.content or ""
    if isinstance(text, list):
        text = "".join(part.text for part in text if part.type == "text")
    given = [call for raw in raws for call in raw.get("tool_calls") or ()]
    calls = [_call(call, f"call_{uuid.uuid4().hex}") for call in given]
    message = {"role": "assistant", **{key: raws[0][key] for key in _SENT_BACK if key in raws[0]}}
    message["tool_calls"] = list(map(_sent_back, given, calls))
    if legacy := [call for raw in raws for call in _legacy_call(raw)]:
        if not calls:
            message["function_call"] = _function(legacy[0])
            del message["tool_calls"]
        # Some gateways give a call in both forms.
        calls += [one for one in legacy if one[1:] not in [call[1:] for call in calls]]
    text, hosted = said.refusal or text, [done for raw in raws for done in _hosted(raw)]
    return Step(message, text, calls, choice.finish_reason, bool(said.refusal), hosted)


def _hosted(message: Json) -> list[Outcome]:
    """Groq lists the tools that it ran. Elsewhere a search shows only in what the answer cites."""
    ran = {tool.get("index"): tool for tool in message.get("executed_tools") or ()}.values()
    hosted = [
        Outcome(
            Call("", tool.get("name") or tool.get("type", ""), arguments(tool.get("arguments"))),
            text_of(tool.get("output")),
        )
        for tool in ran
    ]
    cites = any(note.get("type") == "url_citation" for note in message.get("annotations") or ())
    return hosted or [Outcome(Call("", "web_search", None), "")] * cites


def results(outcomes: Sequence[Outcome]) -> list[Json]:
    return [
        {"role": "tool", "tool_call_id": done.call.id, "content": done.marked}
        if done.call.id
        else {"role": "function", "name": done.call.name, "content": done.marked}
        for done in outcomes
    ]


def more_than_text(answer: Step) -> Json | None:
    message = {key: value for key, value in answer.message.items() if value}
    return None if message == {"role": "assistant", "content": answer.text} else message


def _call(given: Json, id_if_none: str = "") -> Call:
    id = given.get("id") or id_if_none
    function = given.get(kind := stream.kind_of(given))
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError("a tool call names no function")
    if kind == "custom":
        return Call(id, function["name"], {"input": function.get("input", "")})
    return Call(id, function["name"], arguments(function.get("arguments")))


def _legacy_call(message: Json) -> list[Call]:
    function = message.get("function_call")
    return [_call({"function": function})] if function and any(function.values()) else []


def _sent_back(given: Json, call: Call) -> Json:
    if stream.kind_of(given) == "custom":
        return given | {"id": call.id, "type": "custom"}
    return given | {"id": call.id, "type": "function", "function": _function(call)}


def _function(call: Call) -> Json:
    """Local servers parse the arguments of earlier calls, and refuse all if they are malformed."""
    return {"name": call.name, "arguments": json.dumps(call.args or {}, ensure_ascii=False)}


def sent(url: str, request: Json) -> Sent:
    offered = [tool.get(tool.get("type", "function"), tool) for tool in request.get("tools") or ()]
    offered += request.get("functions") or ()
    tools = [history.tool_of({"type": "tool"} | tool, "parameters") for tool in offered]
    deployment = url.partition("/deployments/")[2].partition("/")[0]
    model = request.get("model") or deployment
    return history.sent_in(_entries(request), model, "", tools, request.get("n"))


def _entries(request: Json) -> list[Entry]:
    entries = []
    for message in request["messages"]:
        role, text = message.get("role"), text_of(message.get("content"))
        if role in ("tool", "function"):
            call = Call(message.get("tool_call_id") or "", message.get("name") or "", None)
            entries.append(Entry("", results=[Outcome(call, text)]))
        else:
            calls = [*map(_call, message.get("tool_calls") or ())] or _legacy_call(message)
            entries.append(Entry(_ROLES.get(role, ""), text, calls))
    return entries


def with_usage(request: Json) -> Json:
    options = request.get("stream_options") or {}
    if not request.get("stream") or options.get("include_usage"):
        return request
    return request | {"stream_options": options | {"include_usage": True}}


def whole(raw: bytes) -> Json:
    got = received(raw)
    return got.events[0] if got.form == "whole" else stream.joined(got)


def replayed(url: str, request: Json, body: Json) -> Received:
    if not request.get("stream"):
        return Received("whole", [body])
    return Received("events", list(stream.events_of(body)), done=True)


def for_agent(request: Json, raw: bytes, without: Sequence[Call]) -> bytes:
    if without:
        got, body = received(raw), whole(raw)
        messages = [choice["message"] for choice in body["choices"]]
        if any(map(_legacy_call, messages)):
            raise ValueError("the reply has both tool_calls and a function_call")
        if got.form == "whole":
            for message in messages:
                given = message.get("tool_calls") or []
                taken = history.places_of(without, [*map(_call, given)])
                given[:] = [call for place, call in enumerate(given) if place not in taken]
            return got.written([body])
        taken = history.places_of(without, read(body).calls)
        raw = got.written(stream.without(got.events, taken))
    # Code that reads ``choices[0]`` of each chunk fails on the one that we asked for.
    return raw if with_usage(request) is request else stream.without_usage(raw)


def answered(request: Json, body: Json, step: Step, outcomes: Sequence[Outcome]) -> Json:
    return request | {"messages": [*request["messages"], step.message, *results(outcomes)]}


def restored(request: Json, hidden: Sequence[Hidden]) -> Json:
    for one, start, end, results_end in history.found_in(request, hidden, _entries):
        messages = list(request["messages"])
        if one.pinned:
            theirs, ours = messages[end:results_end], results(one.pinned)
            messages[end:results_end] = history.woven_results(theirs, one, ours, bool)
            at = max((n for n in range(start, end) if messages[n].get("tool_calls")), default=None)
            if at is None:
                raise ValueError("the agent sent its tool calls back in another form")
            taken = history.places_of([done.call for done in one.pinned], one.shown.calls)
            all_calls = one.shown.message["tool_calls"]
            calls = history.woven(messages[at]["tool_calls"], all_calls, taken, bool)
            messages[at] = messages[at] | {"tool_calls": calls}
        messages[start:start] = [
            message for step, done in one.turns for message in (step.message, *results(done))
        ]
        request = request | {"messages": messages}
    return request


def refusal(message: str) -> Json:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    return {"error": error}
