"""The spans in OTLP JSON, with their attributes as plain data."""

import base64
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_agentsuite.importers.transcripts.exchange import MALFORMED, LeftOut
from pytest_agentsuite.traffic.apis import Json

_HEX = re.compile(r"(?:[0-9a-fA-F]{16}){1,2}").fullmatch


@dataclass(eq=False)
class Span:
    trace: str
    id: str
    parent: str
    name: str
    start: int
    attributes: Json
    events: list[tuple[str, Json]]
    error: str | None
    """None unless it failed. It may fail with no message."""
    is_cut: bool
    """It had more attributes than the tracer keeps."""

    def first(self, *keys: str) -> Any:
        return next((self.attributes[key] for key in keys if key in self.attributes), None)

    def listed(self, prefix: str) -> list[Any]:
        """The list that attributes such as ``PREFIX.0.role`` spell out."""
        root: Json = {}
        for key, value in self.attributes.items():
            if key.startswith(f"{prefix}."):
                *path, last = key.removeprefix(f"{prefix}.").split(".")
                node = root
                for step in path:
                    node = node.setdefault(step, {})
                node[last] = value
        return numbered(root)


def numbered(node: Json | None) -> list[Any]:
    """The values under keys that are numbers, in their order."""
    return [node[key] for key in sorted(filter(str.isdecimal, node), key=int)] if node else []


def is_export(document: Any) -> bool:
    if isinstance(document, list):
        return any(isinstance(item, dict) and is_export(item) for item in document)
    return isinstance(document, dict) and bool(_field(document, "resourceSpans"))


def spans(documents: list[tuple[str, Any]], left_out: LeftOut) -> list[Span]:
    """By their start. A span that was exported twice counts once."""
    found = {}
    for place, document in documents:
        for export in document if isinstance(document, list) else [document]:
            try:
                if not is_export(export):
                    left_out.add("a record with no spans, such as logs or metrics", place)
                    continue
                for span in _spans(export):
                    found[span.trace, span.id] = span
            except MALFORMED:
                left_out.add("spans that are not in the form of OTLP JSON", place)
    return sorted(found.values(), key=lambda span: (span.start, span.trace, span.id))


def _spans(export: Json) -> Iterator[Span]:
    for resource in _field(export, "resourceSpans"):
        for scope in _field(resource, "scopeSpans") or ():
            for raw in scope.get("spans") or ():
                events = [(e.get("name", ""), _attributes(e)) for e in raw.get("events") or ()]
                attributes, status = _attributes(raw), raw.get("status") or {}
                failed = (
                    status.get("code") in (2, "STATUS_CODE_ERROR") or "error.type" in attributes
                )
                raised = (e.get("exception.message") for _, e in events)
                yield Span(
                    _id(_field(raw, "traceId")),
                    _id(_field(raw, "spanId")),
                    _id(_field(raw, "parentSpanId") or ""),
                    str(raw.get("name", "")),
                    int(_field(raw, "startTimeUnixNano") or 0),
                    attributes,
                    events,
                    str(next(filter(None, raised), status.get("message", ""))) if failed else None,
                    bool(int(_field(raw, "droppedAttributesCount") or 0)),
                )


def _field(holder: Json, name: str) -> Any:
    """Protobuf's own JSON may keep the names of its fields."""
    return holder[name] if name in holder else holder.get(re.sub("(?=[A-Z])", "_", name).lower())


def _id(text: str) -> str:
    """In hex, as viewers show it. OTLP says hex, but protobuf's own JSON has base64."""
    if not _HEX(text):
        with contextlib.suppress(ValueError):
            if len(raw := base64.b64decode(text, validate=True)) in (8, 16):
                return raw.hex()
        return text.strip()
    return text.lower()


def _attributes(holder: Json, key: str = "attributes") -> Json:
    return {str(pair["key"]): _value(pair.get("value")) for pair in holder.get(key) or ()}


def _value(typed: Json | None) -> Any:
    for kind, value in (typed or {}).items():
        if kind.startswith("array"):
            return [_value(item) for item in value.get("values") or ()]
        if kind.startswith("kvlist"):
            return _attributes(value, "values")
        return int(value) if kind.startswith("int") else value
    return None
