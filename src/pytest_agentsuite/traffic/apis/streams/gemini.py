"""The chunks of Gemini's generateContent. Each has the form of a whole reply."""

import re
from collections.abc import Collection
from typing import Any

from pytest_agentsuite.traffic.apis import Json

SIGNATURE = "thoughtSignature"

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
    for chunk in chunks:
        if chunk.get("error"):
            return chunk
        usage = {**body.get("usageMetadata", {}), **(chunk.get("usageMetadata") or {})}
        body |= chunk | {"usageMetadata": usage}
        for place, candidate in enumerate(chunk.get("candidates") or ()):
            index = candidate.get("index", place)
            candidates.setdefault(index, {}).update((k, v) for k, v in candidate.items() if v)
            for part in parts_of(candidate):
                _add(parts.setdefault(index, []), part)
    if not (candidates or body.get("usageMetadata") or "promptFeedback" in body):
        raise ValueError("the reply has no candidates")
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    finished = candidates and all(c.get("finishReason") for c in candidates.values())
    if streamed and not (finished or blocked):
        raise EOFError
    whole = [
        candidates[index] | {"content": {"role": "model", "parts": parts.get(index, [])}}
        for index in sorted(candidates)
    ]
    return body | {"candidates": whole}


def _add(parts: list[Json], part: Json) -> None:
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
    elif "text" in part and part.keys() == last.keys() and SIGNATURE not in part:
        if part.get("thought") == last.get("thought"):
            parts[-1] = last | {"text": last["text"] + part["text"]}
        else:
            parts.append(part)
    elif part != {"text": ""}:
        parts.append(part)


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
