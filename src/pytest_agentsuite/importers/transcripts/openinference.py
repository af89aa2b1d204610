"""Model calls in spans that follow OpenInference's conventions."""

from typing import Any

from pytest_agentsuite.importers.transcripts import messages
from pytest_agentsuite.importers.transcripts.exchange import Exchange, loaded
from pytest_agentsuite.importers.transcripts.otlp import Span, numbered
from pytest_agentsuite.traffic.apis import Json
from pytest_agentsuite.traffic.apis.history import Said, text_of

KIND = "openinference.span.kind"
HIDDEN = "__REDACTED__"
"""What stands in place of content that the tracer was told to hide."""
CUT = "messages that the tracer dropped (raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT)"


def is_model_call(span: Span) -> bool:
    """A span with too many attributes may have lost its kind."""
    if KIND in span.attributes:
        return bool(span.attributes[KIND] == "LLM")
    return any(key.startswith("llm.input_messages.") for key in span.attributes)


def read(span: Span, into: Exchange) -> None:
    """The bodies come first. The attributes of each message say less, and a tracer keeps few."""
    request, reply = loaded(span.first("input.value")), loaded(span.first("output.value"))
    asked = [_message(item["message"]) for item in span.listed("llm.input_messages")]
    if said := _langchain(request, "messages"):
        into.asked += messages.read(said, into)
    elif (body := _request(request)) and (messages.is_response(reply) or span.is_cut):
        messages.read_request(body, into)
        if not into.prompt:  # The Agents SDK logs the input without the instructions.
            into.asked[:0] = [Said("system", m["content"]) for m in asked if m["role"] == "system"]
    else:
        into.asked += messages.read(asked, into)
        into.lost += [CUT] * span.is_cut
    if said := _langchain(reply, "generations"):
        messages.read_reply(said[:1], into)
    elif messages.is_response(reply) or (span.is_cut and messages.is_messages(reply)):
        messages.read_reply(reply, into)
    else:
        said = [_message(item["message"]) for item in span.listed("llm.output_messages")]
        messages.read_reply(said, into)
    if isinstance(settings := loaded(span.first("llm.invocation_parameters")), dict):
        into.previous = into.previous or str(settings.get("previous_response_id") or "")
    offered = [loaded(item["tool"].get("json_schema")) for item in span.listed("llm.tools")]
    messages.read_tools(offered, into)


def _request(value: Any) -> Json | None:
    if messages.is_messages(value):
        return {"messages": value}
    if not isinstance(value, dict):
        return None
    said = value.get("messages") or value.get("input")
    return value if messages.is_messages(said) or isinstance(said, str) else None


def _message(flat: Json) -> Json:
    """As a message of Chat Completions."""
    parts = [item["message_content"] for item in numbered(flat.get("contents"))]
    parts = [{"type": "text"} | part for part in parts if part.get("text") != HIDDEN]
    parts = [part for part in parts if part["type"] not in ("tool_use", "reasoning")]
    content = flat.get("content")
    message = {
        "role": "tool" if flat.get("tool_call_id") else flat.get("role", "assistant"),
        "content": parts or "" if content in (None, HIDDEN) else content,
        "tool_calls": [item["tool_call"] for item in numbered(flat.get("tool_calls"))],
    }
    if name := flat.get("function_call_name"):
        arguments = flat.get("function_call_arguments_json")
        message["function_call"] = {"name": name, "arguments": arguments}
    if message["role"] == "system":
        message["content"] = text_of(message["content"])
    return flat | message


def _langchain(body: Any, key: str) -> list[Json]:
    """The messages in LangChain's form of a request or a reply, as Chat Completions has them."""
    batch = body.get(key) if isinstance(body, dict) else None
    if not (isinstance(batch, list) and batch and isinstance(batch[0], list)):
        return []
    said = []
    for item in batch[0]:
        fields = item.get("message", item).get("kwargs") if isinstance(item, dict) else None
        if not fields or "type" not in fields:
            return []
        calls = [
            {"id": call.get("id"), "function": {"name": call["name"], "arguments": call["args"]}}
            for call in fields.get("tool_calls") or ()
        ]
        role = fields.get("role") or fields["type"].removesuffix("MessageChunk").lower()
        said.append({"content": ""} | fields | {"role": role, "tool_calls": calls})
    return said
