"""The chunks of Chat Completions. Compatible servers differ most in how they send calls."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.traffic.apis import Json, arguments
from pytest_agentsuite.traffic.apis.streams import Received

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r|\Z")
_THOUGHTS = ("text", "summary", "thinking")
_THINK_TAG = re.compile("(</?think>)")


def kind_of(call: Json) -> str:
    """The key that holds a call's name and arguments. Snowflake sends both keys, one blank."""
    if not any((call.get("custom") or {}).values()):
        return "function"
    if (call.get("function") or {}).get("name") not in (None, "", call["custom"].get("name")):
        raise ValueError("a tool call names two tools")
    return "custom"


@dataclass
class _Call:
    index: Any = None
    id: str = ""
    name: str = ""
    args: str = ""
    pieces: list[Json] = field(default_factory=list)

    def is_over(self, id: str, name: str, args: str) -> bool:
        """Whether a piece starts another call. Some servers give all calls the same index."""
        if not (name and self.name):
            return False
        other_id = bool(id and self.id) and id != self.id
        if not self.args:
            return other_id
        if name != self.name:
            return other_id or arguments(self.args) is not None
        # Others repeat the name in every piece.
        return (other_id or bool(args.strip())) and arguments(self.args) is not None

    def add(self, piece: Json, name: str, args: str) -> None:
        self.id = self.id or piece.get("id") or ""
        self.name += "" if name == self.name else name
        self.args += args
        self.pieces.append(piece)

    def whole(self) -> Json:
        if not self.name:
            raise ValueError("a tool call has no name")
        call = {key: value for piece in self.pieces for key, value in piece.items() if value}
        call.pop("index", None)
        if any(kind_of(piece) == "custom" for piece in self.pieces):
            call.pop("function", None)
            return call | {"id": self.id, "custom": {"name": self.name, "input": self.args}}
        call.pop("custom", None)
        return call | {"id": self.id, "function": {"name": self.name, "arguments": self.args}}


@dataclass
class _Choice:
    fields: Json = field(default_factory=dict)
    calls: list[_Call] = field(default_factory=list)
    legacy: _Call = field(default_factory=_Call)
    reason: str | None = None
    beside: Json = field(default_factory=dict)
    """Its keys other than the message."""

    def add_beside(self, part: Json) -> None:
        for key, value in part.items():
            if key == "logprobs" and value:
                for kind, tokens in value.items():
                    self.beside.setdefault(key, {}).setdefault(kind, []).extend(tokens or ())
            elif value and key not in ("delta", "message"):
                self.beside[key] = value

    def add(self, delta: Json) -> None:
        fields = self.fields
        for key, value in delta.items():
            if value is None or key == "role":
                continue
            if key == "tool_calls":
                for piece in value:
                    self._add_call(piece)
            elif key == "function_call":
                self.legacy.add({}, *_name_and_args(value))
            elif type(value) is str and type(so_far := fields.get(key, "")) is str:
                fields[key] = so_far + value
            elif isinstance(value, list | str):
                fields[key] = _joined(_as_list(fields.get(key)), _as_list(value))
            else:
                fields[key] = value

    def _add_call(self, piece: Json) -> None:
        index, id = piece.get("index"), piece.get("id") or ""
        name, args = _name_and_args(piece.get(kind_of(piece)) or {})
        fitting = [call for call in self.calls if index is None or call.index == index]
        if index is not None and not fitting and not name:
            fitting = [call for call in self.calls if id and call.id == id]
        call = next((c for c in reversed(fitting) if c.id == id), fitting[-1] if fitting else None)
        if call is None or call.is_over(id, name, args):
            self.calls.append(call := _Call(index))
        call.add(piece, name, args)

    def made(self) -> list[_Call]:
        """Some servers send a blank call with each piece of text."""
        return [c for c in self.calls if c.name or c.args or any(map(_is_unknown, c.pieces))]

    def whole(self, index: int) -> Json:
        message = {"role": "assistant", "content": None, **self.fields}
        if calls := self.made():
            message["tool_calls"] = [call.whole() for call in calls]
        if self.legacy.name or self.legacy.args:
            message["function_call"] = self.legacy.whole()["function"]
        ending = {"index": index, "message": message, "finish_reason": self.reason or "stop"}
        return self.beside | ending


def _is_unknown(piece: Json) -> bool:
    return piece.get("type") not in (None, "", "function")


def _name_and_args(function: Json) -> tuple[str, str]:
    args = function.get("arguments", function.get("input"))
    return function.get("name") or "", "" if args is None else as_text(args)


def _as_list(value: Any) -> list[Any]:
    return [] if not value else [{"type": "text", "text": value}] if type(value) is str else value


def _joined(items: list[Any], more: list[Any]) -> list[Any]:
    """A signed thought comes in pieces, and is only taken back in one."""
    for item in more:
        last = items[-1] if items else None
        if (
            isinstance(last, dict)
            and isinstance(item, dict)
            and not last.get("signature")
            and all(last.get(key) == item.get(key) for key in ("type", "index"))
            and (key := next((k for k in _THOUGHTS if type(last.get(k)) is str), None))
        ):
            given = {name: value for name, value in item.items() if value}
            items[-1] = last | given | {key: last[key] + (item.get(key) or "")}
        else:
            items = [*items, item]
    return items


def _read(chunks: list[Json]) -> tuple[Json, dict[int, _Choice]]:
    body: Json = {}
    choices: dict[int, _Choice] = {}
    for chunk in chunks:
        if chunk.get("error"):
            return chunk, {}
        if not body.get("model"):  # Azure's first chunk names none.
            body |= chunk
        if chunk.get("usage"):
            body = chunk | body | {"usage": chunk["usage"]}
        elif "x_groq" in chunk:
            body["usage"] = (chunk["x_groq"] or {}).get("usage") or body.get("usage")
        for part in chunk.get("choices") or ():
            if (choice := choices.get(index := part.get("index") or 0)) is None:
                choice = choices[index] = _Choice()
            choice.add(_delta(part))
            if part.get("finish_reason") or part.get("logprobs"):
                choice.add_beside(part)
                choice.reason = part.get("finish_reason") or choice.reason
    return body, choices


def _delta(part: Json) -> Json:
    return part.get("delta", part.get("message")) or {}


def joined(stream: Received) -> Json:
    body, choices = _read(stream.events)
    if body.get("error"):
        return body
    if not any("choices" in chunk for chunk in stream.events):
        raise ValueError("no event has choices")
    if not (choices and (stream.done or all(choice.reason for choice in choices.values()))):
        raise EOFError
    return body | {"choices": [choices[index].whole(index) for index in sorted(choices)]}


def events_of(body: Json) -> Iterator[Json]:
    """Chunks that `joined` makes into this body. The last has only the usage."""
    head = {key: value for key, value in body.items() if not (key == "usage" and value)}
    for place, choice in enumerate(body["choices"]):
        going = {"index": choice.get("index", place), "finish_reason": None}
        for delta in _deltas(choice["message"]):
            yield head | {"choices": [going | {"delta": delta}]}
        ending = {key: value for key, value in choice.items() if key != "message"}
        yield head | {"choices": [going | ending | {"delta": {}}]}
    if body.get("usage"):
        yield body | {"choices": []}


def _deltas(message: Json) -> Iterator[Json]:
    """In the order in which a model writes: thoughts, text, calls."""
    yield {"role": "assistant"}
    later = ("role", "content", "annotations", "tool_calls", "function_call")
    yield from ({k: v} for k, v in message.items() if k not in later and v is not None)
    if isinstance(content := message.get("content"), str) and content:
        # Clients know these tags only as chunks of their own.
        yield from ({"content": piece} for piece in _THINK_TAG.split(content) if piece)
    elif content is not None:
        yield {"content": content}
    yield from ({k: v} for k, v in message.items() if k in ("annotations", "function_call"))
    for index, call in enumerate(message.get("tool_calls") or ()):
        key = "input" if (kind := kind_of(call)) == "custom" else "arguments"
        opening = {k: v for k, v in call.items() if v} | {kind: call[kind] | {key: ""}}
        yield {"tool_calls": [{"index": index} | opening]}
        if args := call[kind].get(key):
            yield {"tool_calls": [{"index": index, kind: {key: as_text(args)}}]}


def without(chunks: list[Json], taken: Collection[int]) -> list[Json]:
    """The chunks without the calls at these places. Clients use an index as a place in a list."""
    choices = _read(chunks)[1]
    places: dict[int, int] = {}
    calls = [(index, call) for index in sorted(choices) for call in choices[index].made()]
    for index in choices:
        kept = [c for n, (owner, c) in enumerate(calls) if owner == index and n not in taken]
        places |= {id(piece): place for place, call in enumerate(kept) for piece in call.pieces}
    for delta in (_delta(part) for chunk in chunks for part in chunk.get("choices") or ()):
        pieces = delta.pop("tool_calls", None) or ()
        if left := [
            piece | {"index": places[id(piece)]} for piece in pieces if id(piece) in places
        ]:
            delta["tool_calls"] = left
    return chunks


def without_usage(raw: bytes) -> bytes:
    """Cut out the chunk that has only the usage. It is at the end, so the rest needs no parsing."""
    at = raw.rfind(b'"prompt_tokens"')
    start = raw.rfind(b"\ndata:", 0, max(at, 0)) + 1
    if not start or not (end := _EVENT_END.search(raw, at)):
        return raw
    try:
        chunk = json.loads(raw[start : end.start()].replace(b"\ndata:", b"\n")[len("data:") :])
    except ValueError:
        return raw
    return raw if chunk.get("choices") else raw[:start] + raw[end.end() :]
