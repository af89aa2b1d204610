"""Warnings about the arguments that a case describes, where a tool's schema rules them out."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pytest_agentsuite.checks.call_search import Call
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.errors import suggest
from pytest_agentsuite.parsing.json_schema import Schema, alternatives, listed
from pytest_agentsuite.records.matching import Matcher, choices, in_words, is_optional
from pytest_agentsuite.records.values import YES_NO, Bare, parsed
from pytest_agentsuite.tools.pins import Pin

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean"}
_TYPES |= dict.fromkeys((int, float), "number")


def argument_doubts(
    checks: Iterable[Check], pinned: Mapping[str, Iterable[Pin]], schemas: Mapping[str, Schema]
) -> Iterator[str]:
    lists = [check.value for check in checks if isinstance(check.value, list)]
    described = [(c.tool, c.args) for calls in lists for c in calls if isinstance(c, Call)]
    described += [(tool, pin.args) for tool, pins in pinned.items() for pin in pins]
    for tool, args in described:
        if schema := schemas.get(tool):
            yield from (f"{tool} {doubt}" for doubt in _doubts(args, [schema], schema, ""))


def _doubts(expected: Any, schemas: list[Any], root: Schema, path: str) -> list[str]:
    """There are none if any one choice of the expected value is possible."""
    parts = alternatives(schemas, root)
    if not parts or is_optional(expected) or not all("type" in part for part in parts):
        return []
    found = [list(_ruled_out(value, parts, root, path)) for value, _ in choices(expected)]
    return found[0] if all(found) else []


def _ruled_out(value: Any, parts: list[Schema], root: Schema, path: str) -> Iterator[str]:
    kinds = list(dict.fromkeys(kind for part in parts for kind in listed(part["type"])))
    if (types := _types(value)) and types.isdisjoint(k.replace("integer", "number") for k in kinds):
        remedy = "put it in quotes" if isinstance(value, Bare) and "string" in kinds else ""
        yield (
            f'takes "{path}" as {" or ".join(kinds)}, so no valid call can match '
            f"{in_words(value)}; {remedy or 'expect that type'}"
        )
    elif isinstance(value, list) and not any("prefixItems" in part for part in parts):
        items = [part.get("items", {}) for part in parts if "array" in listed(part["type"])]
        for index, item in enumerate(value):
            yield from _doubts(item, items, root, f"{path}[{index}]")
    elif isinstance(value, dict):
        objects = [part for part in parts if "object" in listed(part["type"])]
        known = {name for part in objects for name in part.get("properties", ())}
        for name, item in value.items():
            at = f"{path}.{name}" if path else name
            if name in known:
                inner = [part.get("properties", {}).get(name, {}) for part in objects]
                yield from _doubts(item, inner, root, at)
            elif not is_optional(item) and all(map(_lists_all, objects)):
                yield f'has no argument "{at}" in its schema; {suggest(name, known)}'


def _lists_all(schema: Schema) -> bool:
    """Whether a model that follows it sends no other keys than its ``properties``."""
    is_open = schema.get("additionalProperties", not schema.get("properties")) is not False
    return not is_open and "patternProperties" not in schema


def _types(value: Any) -> set[str]:
    """The JSON types that an expected value can match. Empty if we do not know."""
    if isinstance(value, Matcher):
        return {*value.types}
    if isinstance(value, Bare) and value.lower() in YES_NO:
        return {"boolean", _TYPES[type(value.value)]}
    return {name for kind, name in _TYPES.items() if type(parsed(value)) is kind}
