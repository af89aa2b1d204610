"""Anthropic's Messages."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, Step, counts, history, with_parts
from pytest_agentsuite.traffic.apis.history import Entry, Hidden, Sent, text_of
from pytest_agentsuite.traffic.apis.streams import Received, received
from pytest_agentsuite.traffic.apis.streams import messages as stream

NAME = "Anthropic Messages"
HOME = "https://api.anthropic.com"
PATH = "/v1/messages"
HEADERS = {"anthropic-version": "2026-10-21"}
FROM_VARIABLES: dict[str, str] = {}
CUSTOM_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
PRICE_FLAVOR = "anthropic"

_MAX_TOKENS = 4096
"""The API demands a figure."""
_SYSTEM_ROLES = ("system", "developer")
_HOSTED = ("server_tool_use", "mcp_tool_use")


class _Block(BaseModel):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = {}


class _Message(BaseModel):
    content: list[_Block]
    stop_reason: str | None = "end_turn"


def request(prompt: str, messages: list[Json], tools: Sequence[Tool]) -> Json:
    offered = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
        for tool in tools
    ]
    # This API has no system role. Such messages join the prompt.
    system = [prompt, *(_text(m["content"]) for m in messages if m["role"] in _SYSTEM_ROLES)]
    prompt = "\n\n".join(filter(None, system))
    return {
        "max_tokens": _MAX_TOKENS,
        "messages": [
            with_parts(message, _block)
            for message in messages
            # An earlier turn may have had an empty answer, which the API does not take back.
            if message["role"] not in _SYSTEM_ROLES
            and (message.get("content") != "" or message["role"] == "user")
            and message.get("content") != []
        ],
        **({"system": prompt} if prompt else {}),
        **({"tools": offered} if offered else {}),
    }


def structured(name: str, schema: Json) -> Json:
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _block(part: Json) -> Json:
    """An image in OpenAI's form becomes one in this API's."""
    if part.get("type") != "image_url":
        return part
    image = part.get("image_url")
    url = str(image.get("url") if isinstance(image, dict) else image)
    if inline := re.fullmatch(r"data:([^;,]+)[^,]*;base64,(.*)", url, re.DOTALL):
        source = {"type": "base64", "media_type": inline[1], "data": inline[2]}
    else:
        source = {"type": "url", "url": url}
    return {"type": "image", "source": source}


def usage(body: Json) -> dict[str, int] | None:
    """This API leaves cached tokens out of ``input_tokens``."""
    fresh, written, *cached = counts(
        body.get("usage"),
        *("input_tokens", "output_tokens"),
        *("cache_read_input_tokens", "cache_creation_input_tokens"),
    )
    if fresh is None or written is None:
        return None
    return {"input_tokens": fresh + sum(filter(None, cached)), "output_tokens": written}


def read(body: Json) -> Step:
    said = _Message.model_validate(body)
    calls = [call for block in body["content"] if (call := _call(block))]
    # Thinking blocks are signed and go back untouched. Empty text and bad arguments are refused.
    content = [
        raw | {"input": {}}
        if block.type == "tool_use" and not isinstance(block.input, dict)
        else raw
        for raw, block in zip(body["content"], said.content, strict=True)
        if block.type != "text" or block.text.strip()
    ]
    return Step(
        {"role": "assistant", "content": content},
        "".join(block.text for block in said.content if block.type == "text"),
        calls,
        said.stop_reason,
        refused=said.stop_reason == "refusal",
        hosted=_hosted(body["content"]),
    )


def results(outcomes: Sequence[Outcome]) -> list[Json]:
    blocks = [
        {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": failed}
        for call, text, failed in outcomes
    ]
    return [{"role": "user", "content": blocks}] if blocks else []


def more_than_text(answer: Step) -> Json | None:
    blocks = answer.message["content"]
    is_plain = all(block["type"] == "text" and not block.get("citations") for block in blocks)
    return None if is_plain else answer.message


def _call(block: Json) -> Call | None:
    """The call, if the block asks the agent to run a tool."""
    kind = block.get("type", "")
    return _use(block) if kind.endswith("tool_use") and kind not in _HOSTED else None


def _use(block: Json) -> Call:
    name, args = block.get("name", ""), block.get("input", {})
    if server := block.get("server_name"):
        name = f"mcp__{server}__{name}"
    elif toolset := block.get("toolset_name"):
        name = f"{toolset}.{name}"
    return Call(block.get("id", ""), name, args if isinstance(args, dict) else None)


def _hosted(blocks: list[Json]) -> list[Outcome]:
    ended = {block["tool_use_id"]: block for block in blocks if "tool_use_id" in block}
    uses = [_use(block) for block in blocks if block["type"] in _HOSTED]
    return [_outcome(use, ended.get(use.id, {})) for use in uses]


def _outcome(call: Call, block: Json) -> Outcome:
    content = block.get("content")
    failed = isinstance(content, dict) and str(content.get("type")).endswith("_error")
    text = text_of(content)
    if content and not text and block.get("type") != "tool_result":
        text = as_text(content)  # Such as the hits of a search.
    return Outcome(call, text, failed or bool(block.get("is_error")))


def sent(url: str, request: Json) -> Sent:
    offered = ({"type": "tool"} | tool for tool in request.get("tools") or ())
    tools = [history.tool_of(tool, "input_schema") for tool in offered]
    model = request.get("model") or url.partition("/models/")[2].partition(":")[0]
    prompt = text_of(request.get("system"))
    if prompt.startswith("x-anthropic-billing-header:"):  # Claude Code's, and not for the model.
        prompt = prompt.partition("\n")[2]
    return history.sent_in(_entries(request), model, prompt, tools)


def _entries(request: Json) -> list[Entry]:
    entries = []
    for message in request["messages"]:
        content = message.get("content")
        blocks = content if isinstance(content, list) else []
        calls = [call for block in blocks if (call := _call(block))]
        ended = (block for block in blocks if _is_result(block))
        outcomes = [_outcome(Call(block["tool_use_id"], "", None), block) for block in ended]
        role = "system" if message["role"] in _SYSTEM_ROLES else message["role"]
        # Citations split a reply's text into blocks in the middle of a sentence.
        text = _text(blocks) if blocks and role == "assistant" else text_of(content)
        entries.append(Entry(role, text, calls, outcomes))
    return entries


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def with_usage(request: Json) -> Json:
    return request


def whole(raw: bytes) -> Json:
    got = received(raw)
    return got.events[0] if got.form == "whole" else stream.joined(got.events)


def replayed(url: str, request: Json, body: Json) -> Received:
    if not request.get("stream"):
        return Received("whole", [body])
    return Received("events", list(stream.events_of(body)), named=True)


def for_agent(request: Json, raw: bytes, without: Sequence[Call]) -> bytes:
    if not without:
        return raw
    got, body = received(raw), whole(raw)
    taken = history.places_of(without, [*map(_call, body["content"])])
    if got.form != "whole":
        return got.written(stream.without(got.events, taken))
    kept = [block for place, block in enumerate(body["content"]) if place not in taken]
    return got.written([body | {"content": kept}])


def answered(request: Json, body: Json, step: Step, outcomes: Sequence[Outcome]) -> Json:
    if container := body.get("container"):  # Code that called the tool is waiting in it.
        request = {"container": container["id"]} | request
    return request | {"messages": [*request["messages"], *_turn(step, outcomes)]}


def _turn(step: Step, outcomes: Sequence[Outcome]) -> list[Json]:
    """The reply and the results. Each result names the toolset of its call, if that has one."""
    toolsets = {block.get("id"): block.get("toolset_name") for block in step.message["content"]}
    (message,) = results(outcomes)
    for block in message["content"]:
        if toolset := toolsets.get(block["tool_use_id"]):
            block["toolset_name"] = toolset
    return [step.message, message]


def restored(request: Json, hidden: Sequence[Hidden]) -> Json:
    for one, start, end, results_end in history.found_in(request, hidden, _entries):
        messages = list(request["messages"])
        if one.pinned:
            blocks, ours = one.shown.message["content"], _turn(one.shown, one.pinned)[1]["content"]
            taken = history.places_of([done.call for done in one.pinned], [*map(_call, blocks)])
            said = history.woven(_blocks(messages[start:end]), blocks, taken, _call)
            done = history.woven_results(_blocks(messages[end:results_end]), one, ours, _is_result)
            messages[start:results_end] = [
                {"role": "assistant", "content": said},
                {"role": "user", "content": done},
            ]
        messages[start:start] = [message for turn in one.turns for message in _turn(*turn)]
        request = request | {"messages": messages}
    return request


def _blocks(messages: list[Json]) -> list[Json]:
    contents = (message["content"] for message in messages if message["content"])
    lists = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return [block for blocks in lists for block in blocks]


def refusal(message: str) -> Json:
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
