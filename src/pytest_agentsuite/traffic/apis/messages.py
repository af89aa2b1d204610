"""Anthropic's Messages."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, Step, counts, with_parts

HOME = "https://api.anthropic.com"
PATH = "/v1/messages"
HEADERS = {"anthropic-version": "2026-10-21"}
FROM_VARIABLES: dict[str, str] = {}
CUSTOM_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
PRICE_FLAVOR = "default"

_MAX_TOKENS = 4096
"""The API demands a figure."""
_SYSTEM_ROLES = ("system", "developer")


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
    calls = [
        Call(block.id, block.name, block.input if isinstance(block.input, dict) else None)
        for block in said.content
        if block.type == "tool_use"
    ]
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
    )


def results(outcomes: Sequence[Outcome]) -> list[Json]:
    blocks = [
        {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": failed}
        for call, text, failed in outcomes
    ]
    return [{"role": "user", "content": blocks}] if blocks else []
