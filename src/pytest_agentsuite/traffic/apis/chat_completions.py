"""OpenAI's Chat Completions, and the variations of it that compatible servers send."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, Step, counts, with_parts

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


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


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
    messages = [with_parts(message, _part) for message in messages]
    return {"messages": [*system, *messages], **({"tools": offered} if offered else {})}


def _part(part: Json) -> Json:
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
    choice = _Completion.model_validate(body).choices[0]
    said, raw = choice.message, body["choices"][0]["message"]
    text = said.content or ""
    if isinstance(text, list):
        text = "".join(part.text for part in text if part.type == "text")
    calls = [
        Call(call.id or f"call_{uuid.uuid4().hex}", call.function.name, _args(call.function))
        for call in said.tool_calls or ()
    ]
    message = {"role": "assistant", **{key: raw[key] for key in _SENT_BACK if key in raw}}
    message["tool_calls"] = [
        # Local servers parse the arguments of earlier calls, and refuse all if they are malformed.
        given | {"id": call.id, "type": "function", "function": _function(call)}
        for given, call in zip(raw.get("tool_calls") or (), calls, strict=True)
    ]
    return Step(message, said.refusal or text, calls, choice.finish_reason, bool(said.refusal))


def results(outcomes: Sequence[Outcome]) -> list[Json]:
    return [
        {"role": "tool", "tool_call_id": call.id, "content": f"Error: {text}" if failed else text}
        for call, text, failed in outcomes
    ]


def _args(function: _Function) -> Json | None:
    args = function.arguments
    if isinstance(args, str):
        try:
            args = json.loads(args.strip() or "{}")
        except (ValueError, RecursionError):
            return None
    return {} if args is None else args if isinstance(args, dict) else None


def _function(call: Call) -> Json:
    return {"name": call.name, "arguments": json.dumps(call.args or {}, ensure_ascii=False)}
