"""The events of OpenAI's Responses.

A call is sent up to three times: in pieces, as a finished item, and in the last event's response.
Each of those is what some client acts on, so a call counts if it is in any of them.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pytest_agentsuite.traffic.apis import Json, arguments

_ENDS = ("response.completed", "response.incomplete", "response.done")
_ADDS_TO = {
    "response.function_call_arguments": "arguments",
    "response.mcp_call_arguments": "arguments",
    "response.custom_tool_call_input": "input",
    "response.output_text": "text",
}


@dataclass
class _Item:
    data: Json
    done: bool
    sources: list[Json] = field(default_factory=list)
    """The events, and the entries of a response's output, that are about it."""
    pieces: str = ""
    key: str = ""

    def is_also(self, other: Json) -> bool:
        """Whether both tell of one item. Gateways change ids on the way, so those may differ."""
        if any(self.data.get(k) not in (None, "", other.get(k)) for k in ("type", "name")):
            return False
        if not self.done:
            return True
        mine, theirs = self.data.get("arguments"), other.get("arguments")
        same = mine == theirs or arguments(mine) == arguments(theirs)
        return same and all(self.data.get(k) == other.get(k) for k in ("input", "namespace"))

    def whole(self) -> Json:
        if self.key == "text" and not self.data.get("content"):
            return self.data | {"content": [{"type": "output_text", "text": self.pieces}]}
        if self.key in ("arguments", "input") and not (self.done and self.data.get(self.key)):
            return self.data | {self.key: self.pieces}
        return self.data


def _read(events: list[Json]) -> tuple[Json | None, list[_Item]]:
    body = None
    items: list[_Item] = []
    latest: dict[Any, _Item] = {}
    for event in events:
        kind, index = event.get("type", ""), event.get("output_index")
        if kind in ("error", "response.error") or event.get("error"):
            return {"error": event.get("error") or event}, []
        if isinstance(response := event.get("response"), dict):
            if kind == "response.failed":
                return {"error": response.get("error") or {"message": "the response failed"}}, []
            body = response if kind in _ENDS else body
            items = _with_output(items, response.get("output") or [], done=kind in _ENDS)
        elif data := event.get("item"):
            done = kind.endswith("done")
            item = latest.get((index, data.get("id"))) or latest.get(index)
            if done and item and item.is_also(data) and _same_call_id(item, data):
                item.data, item.done = data, True
            else:
                items.append(item := _Item(data, done))
            latest[index] = latest[index, data.get("id")] = item
            item.sources.append(event)
        elif index is not None or "item_id" in event:
            if item := latest.get((index, event.get("item_id"))) or latest.get(index):
                item.sources.append(event)
                _add(item, event)
            elif kind.endswith(("call_arguments.done", "call_input.done")):
                raise ValueError("a call has arguments, but no item")
    return body, items


def _same_call_id(item: _Item, data: Json) -> bool:
    return not item.done or item.data.get("call_id") == data.get("call_id")


def _add(item: _Item, event: Json) -> None:
    subject, _, stage = event.get("type", "").rpartition(".")
    if key := _ADDS_TO.get(subject):
        item.key = key
        if stage == "delta":
            item.pieces += event["delta"]
        elif key != "text":
            item.pieces = event.get(key) or item.pieces


def _with_output(items: list[_Item], output: list[Json], *, done: bool) -> list[_Item]:
    """The items of a response's output, and any others that were streamed."""
    left, listed = list(items), []
    for data in output:
        fitting = [item for item in left if item.is_also(data)]
        same_id = (i for i in fitting if i.data.get("call_id") == data.get("call_id"))
        if item := next(same_id, fitting[0] if fitting else None):
            left = [other for other in left if other is not item]
            item.data, item.done = (data, True) if done else (item.data, item.done)
        listed.append(item := item or _Item(data, done))
        item.sources.append(data)
    return [*items, *(i for i in listed if len(i.sources) == 1)] if left else listed


def joined(events: list[Json]) -> Json:
    body, items = _read(events)
    if body is None:
        if not any(event.get("type", "").startswith(("response.", "keep")) for event in events):
            raise ValueError("no event is about a response")
        raise EOFError
    return body if body.get("error") else body | {"output": [item.whole() for item in items]}


def without(events: list[Json], taken: Collection[int]) -> list[Json]:
    """The events without the items at these places, and with no gap in their numbers."""
    items = _read(events)[1]
    gone = {id(source) for place in taken for source in items[place].sources}
    for place, item in enumerate(item for n, item in enumerate(items) if n not in taken):
        for source in item.sources:
            if "output_index" in source:
                source["output_index"] = place
    kept = [event for event in events if id(event) not in gone]
    for number, event in enumerate(kept, events[0].get("sequence_number") or 0):
        if "sequence_number" in event:
            event["sequence_number"] = number
        if isinstance(response := event.get("response"), dict) and response.get("output"):
            response["output"] = [data for data in response["output"] if id(data) not in gone]
    return kept
