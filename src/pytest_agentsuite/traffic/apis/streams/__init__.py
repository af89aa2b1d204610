"""Streamed replies. Each API has a module here that joins, makes and filters its events."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pytest_agentsuite.parsing.server_sent import server_sent
from pytest_agentsuite.traffic.apis import Json

_DONE = "[DONE]"
_FIELDS = ("data:", "event:", "id:", "retry:", ":")
_SPACE = re.compile(r"\s*")
_decode = json.JSONDecoder().raw_decode


class Received(NamedTuple):
    """A response's body, parsed. Its events are new objects, which the caller may change."""

    form: Literal["whole", "array", "events"]
    events: list[Json]
    """A body that is not streamed is the only event."""
    named: bool = False
    """Whether events have an ``event:`` line."""
    done: bool = False
    """Whether the stream has a ``[DONE]``."""

    def written(self, events: list[Json]) -> bytes:
        """These events, in the form that this body came in."""
        if self.form != "events":
            return json.dumps(events if self.form == "array" else events[0]).encode()
        lines = []
        for event in events:
            name = f"event: {event['type']}\n" if self.named and "type" in event else ""
            lines.append(f"{name}data: {json.dumps(event)}\n\n")
        return "".join([*lines, f"data: {_DONE}\n\n" if self.done else ""]).encode()


def received(raw: bytes) -> Received:
    """Raises `EOFError` if the body stops in the middle of a value, or has none."""
    text = raw.decode(errors="replace").removeprefix("\ufeff").lstrip()
    if text.startswith(("{", "[")):
        (value,) = _values(text, last=True)
        if isinstance(value, list):
            return Received("array", _objects(value))
        return Received("whole", [value])
    if any(field.startswith(text) for field in _FIELDS):
        raise EOFError
    if not text.startswith(_FIELDS) and "\ndata:" not in text:
        raise ValueError("neither JSON nor server-sent events")
    found = server_sent(text)
    kept = [(name, data) for name, data in found if data and not data.startswith(_DONE)]
    done = any(data.startswith(_DONE) for _, data in found[-2:])
    try:
        # One pass of the parser costs half as much as one for each event.
        events = json.loads(f"[{','.join(data for _, data in kept)}]")
    except ValueError:
        events = []
    if len(events) != len(kept):
        kept, events = _one_by_one(kept, ended=text.endswith(("\n\n", "\r\n\r\n")))
    named = False
    for (name, _), event in zip(kept, events, strict=True):
        if name and isinstance(event, dict):
            named = True
            event.setdefault("type", name)
    if "\n{" in text:  # Gemini breaks off with an error as plain JSON, which its client reads.
        lines = (line for line in re.split("[\r\n]", text) if not line.startswith(_FIELDS))
        events += _values("\n".join(lines).strip(), last=True)
    return Received("events", _objects(events), named, done)


def _one_by_one(
    found: list[tuple[str, str]], *, ended: bool
) -> tuple[list[tuple[str, str]], list[Any]]:
    """Some servers put no blank line between events, or send an error or a ping as plain text."""
    kept, events = [], []
    for index, (name, data) in enumerate(found, 1):
        last = index == len(found) and not ended
        if data.lstrip().startswith("{"):
            values = list(_values(data.removesuffix(_DONE).strip(), last=last))
        elif name == "error":
            values = [{"error": {"message": data}}]
        elif name == "ping" or (last and _DONE.startswith(data)):
            values = []
        else:
            raise ValueError("an event is not a JSON object")
        kept += [(name, data)] * len(values)
        events += values
    return kept, events


def _values(text: str, *, last: bool) -> Iterator[Any]:
    at = 0
    while at < len(text):
        try:
            value, at = _decode(text, at)
        except json.JSONDecodeError as error:
            # An error close to the end is in a word such as "true", or in an escape.
            if last and (len(text) - error.pos < 12 or error.msg.startswith("Unterminated")):
                raise EOFError from None
            raise
        yield value
        at = space.end() if (space := _SPACE.match(text, at)) else at


def _objects(events: list[Any]) -> list[Json]:
    if not events:
        raise EOFError
    if not all(type(event) is dict for event in events):
        raise ValueError("an event is not a JSON object")
    return events
