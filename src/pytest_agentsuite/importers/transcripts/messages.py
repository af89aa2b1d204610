"""Reading messages, requests and replies. Each message goes to the reader of its API."""

import re
from collections.abc import Iterator
from typing import Any

from pytest_agentsuite.importers.transcripts.exchange import Event, Exchange
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.traffic.apis import (
    Call,
    Json,
    Outcome,
    Step,
    arguments,
    chat_completions,
    response_items,
    responses,
)
from pytest_agentsuite.traffic.apis import messages as anthropic
from pytest_agentsuite.traffic.apis.history import Said, text_of, tool_of

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_KNOWN_ROLES = ("system", "user", "assistant", "tool", "function")
_ITEMS = ("_call", "_output", "_request", "_response", "reasoning", "item_reference", "_tools")
_MEDIA = {"image": "an image", "audio": "audio", "video": "a video"}
_MEDIA |= dict.fromkeys(("file", "document", "blob", "uri", "binary"), "a file")
_PAYLOADS = {"image_url", "image", "input_audio", "file", "source", "data"}
_KNOWN_PART = re.compile(
    r"|.*(text|thinking|reasoning|tool_use|tool_result)|refusal|(server_)?tool_call(_response)?"
).fullmatch
_NAMES_CALLS = re.compile(r"(?i)(tool|function)_?(calls?|invocations)").fullmatch
_EMPTY = "a message of the user's with no text (the calls after it join the turn before)"
_SCHEMAS = ("parameters", "input_schema", "inputSchema")


def is_message(value: Any) -> bool:
    """Whether it is a message of any API, or another item of Responses."""
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("role"), str):
        return not value.keys().isdisjoint(("content", "parts", "tool_calls", "function_call"))
    return str(value.get("type")).endswith(_ITEMS)


def is_messages(value: Any) -> bool:
    """One odd item does not hide a conversation. It is named when the list is read."""
    return isinstance(value, list) and sum(map(is_message, value)) * 2 > len(value)


def is_response(value: Any) -> bool:
    """Whether it is the body of a reply."""
    if not isinstance(value, dict):
        return False
    is_anthropic = value.get("type") == "message" and value.get("role") == "assistant"
    return (
        is_anthropic or isinstance(value.get("choices"), list) or is_messages(value.get("output"))
    )


def read_request(request: Json, into: Exchange) -> None:
    said = request.get("messages") or request.get("input") or []
    said = [{"role": "user", "content": said}] if isinstance(said, str) else said
    prompt = text_of(request.get("system") or request.get("instructions"))
    into.asked += [Said("system", prompt)] * bool(prompt) + read(said, into)
    into.previous = str(request.get("previous_response_id") or "")
    if kept := request.get("conversation"):
        kept = kept.get("id") if isinstance(kept, dict) else kept
        into.session = into.session or (kept if isinstance(kept, str) else "")
    read_tools(request.get("tools") or request.get("functions"), into)


def read_reply(reply: Any, into: Exchange) -> None:
    """It is a body, a message, a list of messages or only the text."""
    if isinstance(reply, dict):
        into.id = str(reply.get("id") or "")
        if "choices" in reply:
            reply = [choice["message"] for choice in reply["choices"][:1]]
        else:
            reply = [reply] if is_message(reply) else reply.get("output")
    elif isinstance(reply, str):
        reply = [{"role": "assistant", "content": reply}]
    into.reply += read(reply or [], into)


def read_tools(offered: Any, into: Exchange) -> None:
    for tool in offered if isinstance(offered, list) else ():
        tool = tool.get("function", tool) if isinstance(tool, dict) else {}
        if tool.get("name") and any(isinstance(tool.get(key), dict) for key in _SCHEMAS):
            into.tools.append(tool_of(tool, *_SCHEMAS))


def read(said: list[Any], into: Exchange) -> list[Event]:
    """The events in these messages. What they hold besides is noted in the exchange."""
    events: list[Event] = []
    for message in said:
        if not is_message(message):
            into.lost.append("an item that is not a message")
        elif "role" not in message:
            events += _item(message, into)
        elif (role := _role(message)) not in _KNOWN_ROLES:
            into.lost.append(f'a message with the role "{role}"')
        elif "parts" in message:
            events += _parts(role, message["parts"], into)
        else:
            events += _message(message | {"role": role}, into)
    names = [*into.hosted, *(event.name for event in events if isinstance(event, Call))]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("the name of a tool is not text")
    return events


def _role(message: Json) -> str:
    role: str = message["role"].strip().lower()
    return _ROLES.get(role, role)


def _message(message: Json, into: Exchange) -> list[Event]:
    content = message.get("content")
    blocks = [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []
    role, kinds = message["role"], [str(block.get("type")) for block in blocks]
    if role in ("tool", "function") and not _is_content(content):  # The log holds it as data.
        message, blocks, kinds = message | {"content": as_text(content)}, [], []
    elif blocks and "None" in kinds and not all("text" in block for block in blocks):
        raise ValueError("a part of a message has no type")
    media = _media(blocks, into)
    if role == "assistant":
        for key in message.keys() - {"tool_calls", "function_call"}:
            if message[key] and _NAMES_CALLS(key):
                into.lost.append(f'the calls under "{key}" (they are in an unknown form)')
        if any(kind.endswith("tool_use") for kind in kinds) and not message.get("tool_calls"):
            return _step(anthropic.read({"content": blocks}), into)
        text = "".join(b.get("text") or b.get("refusal") or "" for b in blocks)
        message = message | {"content": text if blocks else text_of(content)}
        step = chat_completions.read({"choices": [{"message": message}]})
        # That reader makes up the ids that are missing, which no result would then have.
        given = {call.get("id") for call in message.get("tool_calls") or ()}
        step.calls = [call if call.id in given else call._replace(id="") for call in step.calls]
        return _step(step, into)
    sent = (anthropic if "tool_result" in kinds else chat_completions).sent(
        "", {"messages": [message]}
    )
    events: list[Event] = [Said("system", sent.prompt)] if sent.prompt else [*sent.history]
    if message.get("is_error") or message.get("status") == "error":
        events = [e._replace(is_error=True) if isinstance(e, Outcome) else e for e in events]
    if role == "user" and not (events or media):
        into.lost.append(_EMPTY)
    return events or [Said(role, f"[{what}]") for what in media[:1] if role == "user"]


def _is_content(content: Any) -> bool:
    if not isinstance(content, list):
        return isinstance(content, str | None)
    return bool(content) and all(
        isinstance(part, dict)
        and (str(part.get("type")).endswith("text") or (_medium(part) and part.keys() & _PAYLOADS))
        for part in content
    )


def _step(step: Step, into: Exchange) -> list[Event]:
    into.hosted += [done.call.name for done in step.hosted]
    said: list[Event] = [Said("assistant", step.text)] if step.text else []
    return [*said, *step.calls]


def _item(item: Json, into: Exchange) -> list[Event]:
    if call := response_items.calls_in([item])[0]:
        return [call]
    if item["type"].endswith("_output"):
        _media(item.get("output"), into)
        return [*response_items.entry(item).results]
    if item["type"] == "item_reference":
        into.lost.append("an item that the provider keeps (the log has only its id)")
    return _step(responses.read({"output": [item]}), into)


def _parts(role: str, parts: list[Json], into: Exchange) -> Iterator[Event]:
    """A message in the form of OpenTelemetry's GenAI conventions."""
    media, texts = _media(parts, into), []
    calls: list[Event] = []
    for part in parts:
        kind = part["type"]
        call = Call(str(part.get("id") or ""), part.get("name") or "", None)
        if kind == "text":
            texts.append(text_of(part.get("content")))
        elif kind == "server_tool_call" or (kind == "tool_call" and part.get("builtin")):
            into.hosted.append(call.name)
        elif kind == "tool_call":
            calls.append(call._replace(args=arguments(part.get("arguments"))))
        elif kind == "tool_call_response" and not part.get("builtin"):
            # The conventions say "response", and pydantic-ai says "result".
            for key in part.keys() & {"response", "result"}:
                yield Outcome(call, as_text(part[key]))
    if text := ("" if role == "assistant" else "\n").join(filter(None, texts)):
        yield Said(role, text)
    elif media and role == "user":
        yield Said(role, f"[{media[0]}]")
    elif role == "user" and all(part["type"] == "text" for part in parts):
        into.lost.append(_EMPTY)
    yield from calls


def _media(parts: Any, into: Exchange) -> list[str]:
    """Note the parts that are not text, also those in a tool's result."""
    found: list[str] = []
    for part in parts if isinstance(parts, list) else ():
        if isinstance(part, dict):
            kind = str(part.get("type") or "")
            if kind == "tool_result":
                _media(part.get("content"), into)
            elif what := _medium(part):
                found.append(what)
            elif not _KNOWN_PART(kind):
                into.lost.append(f'a part of a message with the type "{kind}"')
    into.lost += [f"{what} in a message (only text is kept)" for what in found]
    return found


def _medium(part: Json) -> str:
    words = [part.get("modality"), *re.split("[_-]", str(part.get("type")))]
    return next((what for word, what in _MEDIA.items() if word in words), "")
