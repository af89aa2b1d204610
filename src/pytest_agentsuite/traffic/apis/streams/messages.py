"""The events of Anthropic's Messages."""

import json
from collections.abc import Collection, Iterator

from pytest_agentsuite.traffic.apis import Json, arguments

_ADDS_TO = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}
_IN_THE_DELTA = ("stop_reason", "stop_sequence", "stop_details", "container")
_BESIDE_THE_DELTA = ("context_management",)


def joined(events: list[Json]) -> Json:
    body: Json | None = None
    blocks: list[Json] = []
    at_index: dict[int | None, Json] = {}
    usage: Json = {}
    stopped = False
    for event in events:
        kind = event.get("type")
        if kind == "content_block_delta":
            _add(at_index[event.get("index")], event["delta"])
        elif kind == "content_block_start":
            blocks.append(block := dict(event["content_block"]))
            at_index[event.get("index")] = block
        elif kind == "message_start":
            body, stopped = dict(event["message"]), False
            usage = dict(event["message"].get("usage") or {})
            given = [dict(block) for block in event["message"].get("content") or ()]
            blocks, at_index = blocks + given, dict(enumerate(given))
        elif kind == "message_delta" and body is not None:
            body |= {key: value for key, value in event["delta"].items() if value is not None}
            usage |= {key: n for key, n in (event.get("usage") or {}).items() if n is not None}
            body |= {key: event[key] for key in _BESIDE_THE_DELTA if event.get(key) is not None}
        elif kind == "message_stop":
            stopped = True
        elif kind == "error" or event.get("error"):
            return {"error": event.get("error") or event}
    if body is None and any(event.get("type") != "ping" for event in events):
        raise ValueError("the stream has no message_start")
    if body is None or not (stopped or body.get("stop_reason")):
        raise EOFError
    for block in blocks:
        if text := block.pop("partial_json", ""):
            block["input"] = text if (args := arguments(text)) is None else args
    return body | {"content": blocks, "usage": usage}


def _add(block: Json, delta: Json) -> None:
    if key := _ADDS_TO.get(delta.get("type", "")):
        block[key] = (block.get(key) or "") + delta[key]
    elif "citation" in delta:
        block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
    else:  # A signature, or the summary of a compaction.
        block |= {key: value for key, value in delta.items() if key not in ("type", "name")}


def events_of(body: Json) -> Iterator[Json]:
    """Events that `joined` makes into this body."""
    usage = body.get("usage") or {}
    ending = {key: body[key] for key in _IN_THE_DELTA if key in body}
    # Some clients add up the output that each event counts.
    so_far = usage | {"output_tokens": 0} if "output_tokens" in usage else usage
    start: Json = body | dict.fromkeys(ending) | {"content": [], "usage": so_far}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(body["content"]):
        emptied, deltas = _pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    beside = {key: body[key] for key in _BESIDE_THE_DELTA if key in body}
    yield {"type": "message_delta", "delta": ending, "usage": usage} | beside
    yield {"type": "message_stop"}


def _pieces(block: Json) -> tuple[Json, list[Json]]:
    """What the block lacks at its start, and the deltas that bring it."""
    kind = block["type"]
    if kind.endswith("tool_use") and "input" in block:
        args = block["input"]
        text = args if isinstance(args, str) else json.dumps(args, ensure_ascii=False)
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": text if args else ""}]
    if kind == "compaction":
        summary = {key: block[key] for key in ("content", "encrypted_content") if key in block}
        return dict.fromkeys(summary), [{"type": "compaction_delta"} | summary]
    keys = [key for key in ("text", "thinking", "signature") if block.get(key)]
    if kind not in ("text", "thinking"):
        return {}, []
    deltas = [{"type": "citations_delta", "citation": one} for one in block.get("citations") or ()]
    emptied: Json = dict.fromkeys(keys, "") | ({"citations": []} if deltas else {})
    return emptied, deltas + [{"type": f"{key}_delta", key: block[key]} for key in keys]


def without(events: list[Json], taken: Collection[int]) -> list[Json]:
    """The events without the blocks at these places. Clients use an index as a place in a list."""
    kept, seen = [], 0
    places: dict[int | None, int] = {}
    for event in events:
        kind = event.get("type", "")
        if kind == "message_start" and (given := event["message"].get("content")):
            event["message"]["content"] = [b for n, b in enumerate(given, seen) if n not in taken]
            places = {index: seen + index for index in range(len(given))}
            seen += len(given)
        elif kind == "content_block_start":
            places[event.get("index")], seen = seen, seen + 1
        if kind.startswith("content_block_"):
            if (place := places[event.get("index")]) in taken:
                continue
            event["index"] = place - sum(other < place for other in taken)
        kept.append(event)
    return kept
