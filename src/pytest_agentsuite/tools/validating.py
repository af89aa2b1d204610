"""A JSON Schema validator that cannot hang and fetches nothing, for tools and for checks."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from jsonschema import FormatChecker, ValidationError
from jsonschema.validators import extend, validator_for
from referencing import Registry

Finds = Callable[[str, str], bool]
"""Whether a pattern has a match in a text. It limits its own time."""


def validator_of(
    schema: dict[str, Any],
    draft: Any,
    data: Any,
    finds: Finds,
    keywords: dict[str, Any],
    formats: FormatChecker | None = None,
) -> Any:
    """A validator for this data only. ``keywords`` replace those of the draft."""

    def pattern(_: Any, wanted: str, instance: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not finds(wanted, instance):
            yield ValidationError(f"{instance!r} does not match {wanted!r}")

    ours = {"pattern": pattern, "uniqueItems": _unique, **keywords}
    kind = extend(draft, ours)  # type: ignore[no-untyped-call]
    timed = _timed(schema, set(_names(data)), finds, draft)
    # An empty registry, or a $ref would be fetched from the network.
    return kind(timed, registry=Registry(), format_checker=formats)


def _unique(_: Any, wanted: bool, instance: Any, __: Any) -> Iterator[ValidationError]:
    """jsonschema's own compares every pair of objects."""
    if wanted and isinstance(instance, list) and len({*map(_key, instance)}) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _key(data: Any) -> Any:
    """The same for equal values. 1 equals 1.0, but not true."""
    if isinstance(data, dict):
        return frozenset((name, _key(item)) for name, item in data.items())
    if isinstance(data, list):
        return tuple(map(_key, data))
    return (bool, data) if isinstance(data, bool) else data


def _names(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from data
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _names(item)


def _timed(node: Any, names: set[str], finds: Finds, draft: Any) -> Any:
    """The schema, changed so that jsonschema runs no pattern by itself: it has no timeout."""
    if isinstance(node, list):
        return [_timed(item, names, finds, draft) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _timed(value, names, finds, draft) for key, value in node.items()}
    # At a $schema it would go back to its own validator, and drop our keywords.
    if isinstance(node.get("$schema"), str) and validator_for(node, draft) is draft:
        del node["$schema"]
    if isinstance(by_pattern := node.get("patternProperties"), dict):
        node["patternProperties"] = {
            rf"(?#{index})^(?:{'|'.join(matched) if matched else '(?!)'})\Z": wanted
            for index, (pattern, wanted) in enumerate(by_pattern.items())
            for matched in [[re.escape(n) for n in sorted(names) if finds(pattern, n)]]
        }
    return node
