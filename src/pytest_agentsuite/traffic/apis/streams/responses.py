"""The events of OpenAI's Responses.

A call is sent up to three times: in pieces, as a finished item, and in the last event's response.
Each of those is what some client acts on, so a call counts if it is in any of them.
"""

from collections.abc import Collection, Iterator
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
_WRITTEN = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "mcp_call": ("arguments", "response.mcp_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
    "code_interpreter_call": ("code", "response.code_interpreter_call_code"),
    "output_text": ("text", "response.output_text"),
    "refusal": ("refusal", "response.refusal"),
    "reasoning_text": ("text", "response.reasoning_text"),
    "summary_text": ("text", "response.reasoning_summary_text"),
}
"""For each kind of item or part, the key whose text is streamed, and the events that bring it."""
_PARTS = {"summary": "response.reasoning_summary_part", "content": "response.content_part"}
_WITH_PROGRESS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools"),
)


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


def events_of(body: Json) -> Iterator[Json]:
    """Events that `joined` makes into this body."""
    begun: Json = body | {"status": "in_progress", "output": [], "usage": None}
    events: list[Json] = [
        {"type": f"response.{step}", "response": begun} for step in ("created", "in_progress")
    ]
    for index, item in enumerate(body["output"]):
        events += (event | {"output_index": index} for event in _item_events(item))
    end = "incomplete" if body.get("status") == "incomplete" else "completed"
    events.append({"type": f"response.{end}", "response": body})
    return (event | {"sequence_number": number} for number, event in enumerate(events))


def _item_events(item: Json) -> Iterator[Json]:
    kind, about = item["type"], {"item_id": item.get("id") or ""}
    lists = [key for key in _PARTS if isinstance(item.get(key), list)]
    lists = lists if kind in ("message", "reasoning") else []
    begun: Json = _emptied(item) | {key: [] for key in lists}
    begun |= {"status": "in_progress"} if item.get("status") else {}
    yield {"type": "response.output_item.added", "item": begun}
    if kind in _WITH_PROGRESS:
        yield {"type": f"response.{kind}.in_progress"} | about
    yield from _text_events(item, about | ({"name": item["name"]} if "name" in item else {}))
    for key in lists:
        for index, part in enumerate(item[key]):
            place = about | {f"{key}_index": index}
            yield {"type": f"{_PARTS[key]}.added", "part": _emptied(part)} | place
            yield from _text_events(part, place)
            yield {"type": f"{_PARTS[key]}.done", "part": part} | place
    if kind in _WITH_PROGRESS:
        has_failed = kind.startswith("mcp_") and item.get("error")
        yield {"type": f"response.{kind}.{'failed' if has_failed else 'completed'}"} | about
    yield {"type": "response.output_item.done", "item": item}


def _emptied(holder: Json) -> Json:
    key, _ = _WRITTEN.get(holder.get("type", ""), ("", ""))
    blank: Json = {key: "", "annotations": []}
    return holder | {name: value for name, value in blank.items() if holder.get(name)}


def _text_events(holder: Json, place: Json) -> Iterator[Json]:
    key, subject = _WRITTEN.get(holder.get("type", ""), ("", ""))
    if not isinstance(text := holder.get(key), str):
        return
    if holder["type"] == "output_text":
        place = place | {"logprobs": holder.get("logprobs") or []}
    if text:
        yield {"type": f"{subject}.delta", "delta": text} | place
    for index, note in enumerate(holder.get("annotations") or ()):
        added = {"annotation_index": index, "annotation": note}
        yield {"type": f"{subject}.annotation.added"} | added | place
    yield {"type": f"{subject}.done", key: text} | place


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
