"""The chunks of Gemini's generateContent. Each has the form of a whole reply."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from pytest_agentsuite.traffic.apis import Json

SIGNATURE = "thoughtSignature"
CUTS = "streamed_as"
"""Our own key in a candidate. Google's client keeps each chunk as a message, so the cuts count.

Chunks are separated by "|". In each, "." begins the next part, a number goes on with the last part
from that place in its text, and "-" is an empty text.
"""

_STEP = re.compile(r"""\[(\d+)\]|\[['"](.*?)['"]\]|\.([^.\[]+)""")
_VALUES = ("stringValue", "numberValue", "boolValue", "nullValue")


def call_in(part: Json) -> Json | None:
    call: Json | None = part.get("functionCall", part.get("function_call"))
    return call


def parts_of(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def joined(chunks: list[Json], *, streamed: bool) -> Json:
    body: Json = {}
    candidates: dict[int, Json] = {}
    parts: dict[int, list[Json]] = {}
    cuts: dict[int, list[str]] = {}
    for chunk in chunks:
        if chunk.get("error"):
            return chunk
        usage = {**body.get("usageMetadata", {}), **(chunk.get("usageMetadata") or {})}
        body |= chunk | {"usageMetadata": usage}
        for place, candidate in enumerate(chunk.get("candidates") or ()):
            index = candidate.get("index", place)
            given = {key: value for key, value in candidate.items() if value or key == "index"}
            candidates.setdefault(index, {}).update(given)
            marks = [_add(parts.setdefault(index, []), part) for part in parts_of(candidate)]
            if any(marks):
                cuts.setdefault(index, []).append(" ".join(filter(None, marks)))
    if not (candidates or body.get("usageMetadata") or "promptFeedback" in body):
        raise ValueError("the reply has no candidates")
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    finished = candidates and all(c.get("finishReason") for c in candidates.values())
    if streamed and not (finished or blocked):
        raise EOFError
    for index, marks in cuts.items():
        if streamed and (written := "|".join(marks)).strip(". "):
            candidates[index][CUTS] = written
    whole = [
        candidates[index] | {"content": {"role": "model", "parts": parts.get(index, [])}}
        for index in sorted(candidates)
    ]
    return body | {"candidates": whole}


def _add(parts: list[Json], part: Json) -> str:
    """Gives the part's mark for `CUTS`."""
    last = parts[-1] if parts else {}
    if (call := call_in(part)) is not None:
        if call.get("name"):
            parts.append(part := {k: v for k, v in part.items() if k != "function_call"})
            made = part["functionCall"] = {k: call[k] for k in ("id", "name") if call.get(k)}
        else:  # Vertex can send a call's arguments in pieces.
            made = [earlier for earlier in parts if "functionCall" in earlier][-1]["functionCall"]
        if call.get("args") is not None:
            made["args"] = call["args"]
        for piece in call.get("partialArgs") or ():
            _set(made.setdefault("args", {}), piece)
        return "." if call.get("name") else ""
    goes_on = "text" in part and part.keys() == last.keys() and SIGNATURE not in part
    if goes_on and part.get("thought") == last.get("thought"):
        parts[-1] = last | {"text": last["text"] + part["text"]}
        return str(len(last["text"]))
    if part == {"text": ""}:
        return "-"
    parts.append(part)
    return "."


def _set(args: Json, piece: Json) -> None:
    if not (kind := next((kind for kind in _VALUES if kind in piece), None)):
        return
    steps = [
        int(n) if n else quoted or name for n, quoted, name in _STEP.findall(piece["jsonPath"])
    ]
    place: Any = args
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(place, list) and step == len(place):
            place.append(None)
        value = place[step] if isinstance(place, list) else place.get(step)
        if following is not None:
            value = value or ([] if isinstance(following, int) else {})
        elif kind == "stringValue":
            value = (value or "") + piece[kind]
        else:
            value = None if kind == "nullValue" else piece[kind]
        place[step] = value
        place = value


def events_of(body: Json) -> Iterator[Json]:
    """Chunks that `joined` makes into this body."""
    head = {key: value for key, value in body.items() if key != "usageMetadata"}
    endings = []
    for place, candidate in enumerate(body["candidates"]):
        which = {"index": place} if place or "index" in candidate else {}
        *earlier, last = ({"content": {"role": "model", "parts": p}} for p in _cut(candidate))
        yield from (head | {"candidates": [which | content]} for content in earlier)
        endings.append({"finishReason": "STOP"} | uncut(candidate) | last)
    yield body | {"candidates": endings}


def uncut(candidate: Json) -> Json:
    return {key: value for key, value in candidate.items() if key != CUTS}


def _cut(candidate: Json) -> list[list[Json]]:
    """The parts of each chunk."""
    if CUTS not in candidate:
        return [parts_of(candidate)]
    chunks: list[list[Json]] = []
    parts, last, start = iter(parts_of(candidate)), Json(), 0
    for marks in candidate[CUTS].split("|"):
        chunks.append(chunk := [])
        for mark in marks.split():
            if mark == "-":
                chunk.append({"text": ""})
                continue
            if mark == ".":
                last, start = dict(next(parts)), 0
            else:
                size, start = int(mark) - start, int(mark)
                last["text"], last = last["text"][:size], last | {"text": last["text"][size:]}
            chunk.append(last)
    return chunks


def without(chunks: list[Json], taken: Collection[int]) -> list[Json]:
    """The chunks of one candidate, without the calls at these places."""
    kept: list[Json] = []
    place, signature = -1, None
    for chunk in chunks:
        candidate = (chunk.get("candidates") or [{}])[0]
        left = []
        for part in (parts := parts_of(candidate)):
            if (call := call_in(part)) is not None:
                place += bool(call.get("name"))
                if place in taken:
                    signature = (
                        part.get(SIGNATURE) if place == 0 and call.get("name") else signature
                    )
                    continue
                if signature:  # Only a turn's first call is signed, and clients look for that.
                    part.setdefault(SIGNATURE, signature)
                    signature = None
            left.append(part)
        if left or not parts:
            parts[:] = left
            kept.append(chunk)
        elif candidate.get("finishReason"):
            # Google's client drops a reply from its history if any chunk of it has no parts.
            last = [earlier for earlier in kept if earlier.get("candidates")][-1]
            candidate["content"] = last["candidates"][0].get("content")
            last |= chunk
    return kept
