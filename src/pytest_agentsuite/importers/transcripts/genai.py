"""Model calls in spans that follow OpenTelemetry's GenAI conventions, new or old."""

from typing import Any

from pytest_agentsuite.importers.transcripts import messages
from pytest_agentsuite.importers.transcripts.exchange import Exchange, loaded
from pytest_agentsuite.importers.transcripts.otlp import Span, numbered
from pytest_agentsuite.traffic.apis import Json
from pytest_agentsuite.traffic.apis.history import Said

_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_CHOICE = "gen_ai.choice"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def read(span: Span, into: Exchange) -> None:
    given = dict(span.attributes)
    for _, event in span.events:  # The content may be in an event of the span.
        given |= event
    if _INPUT in given or _OUTPUT in given:
        asked, reply = _list(given.get(_INPUT)), _list(given.get(_OUTPUT))
    elif any(key.startswith("gen_ai.prompt.0.") for key in given):
        asked = [_indexed(message, "user") for message in span.listed("gen_ai.prompt")]
        reply = [_indexed(message, "assistant") for message in span.listed("gen_ai.completion")[:1]]
    elif "gen_ai.prompt" in given:
        asked, reply = _list(given["gen_ai.prompt"]), _list(given.get("gen_ai.completion"))
    else:
        asked, reply = _events(span)
    if prompt := given.get("gen_ai.system_instructions"):
        into.asked.append(Said("system", str(prompt)))
    into.asked += messages.read(asked, into)
    # The messages of a model's reply are choices. Those of an agent's reply are its steps.
    is_agent = given.get("gen_ai.operation.name") == "invoke_agent"
    into.reply += messages.read(reply if is_agent else reply[:1], into)
    into.id = str(given.get("gen_ai.response.id") or "")
    into.previous = str(given.get("gen_ai.request.previous_response.id") or "")
    functions = span.listed("llm.request.functions")
    functions = [tool | {"parameters": loaded(tool.get("parameters"))} for tool in functions]
    messages.read_tools(loaded(given.get("gen_ai.tool.definitions")) or functions, into)


def _list(value: Any) -> list[Any]:
    if not isinstance(said := loaded(value or []), list):
        raise ValueError("the messages are not a list, as when a limit on length cuts their JSON")
    return [loaded(message) for message in said]


def _indexed(message: Json, role: str) -> Json:
    """From attributes such as ``gen_ai.prompt.0.tool_calls.0.name``."""
    calls = [
        {"id": call.get("id"), "function": call.get("function", call)}
        for call in numbered(message.get("tool_calls"))
    ]
    content = message.get("content")
    parts = loaded(content)
    is_parts = isinstance(parts, list) and message.get("role") != "tool" and parts
    if is_parts and all(isinstance(part, dict) and "type" in part for part in parts):
        content = parts
    return {"role": role} | message | {"content": content, "tool_calls": calls}


def _events(span: Span) -> tuple[list[Json], list[Json]]:
    """From one event for each message. Old versions of pydantic-ai list them in an attribute."""
    listed = _list(span.first("events")) if "gen_ai.system" in span.attributes else []
    asked, reply = list[Json](), list[Json]()
    for name, event in [*span.events, *((event.get("event.name"), event) for event in listed)]:
        if name == _CHOICE or name in _ROLES:
            body = loaded(event.get("gen_ai.event.content")) or event
            inner = loaded(body.get("message", body))
            message = inner if isinstance(inner, dict) else {"content": inner}
            message = {"role": _ROLES.get(name, "assistant"), "content": None} | message
            message |= {"tool_calls": loaded(message.get("tool_calls"))}
            (reply if name == _CHOICE else asked).append({"tool_call_id": body.get("id")} | message)
    return asked, reply
