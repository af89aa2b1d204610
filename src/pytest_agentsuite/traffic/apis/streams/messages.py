"""The events of Anthropic's Messages."""

from collections.abc import Collection

from pytest_agentsuite.traffic.apis import Json, arguments

_ADDS_TO = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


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
