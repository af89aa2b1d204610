"""A tool that a case declares with a JSON Schema. Its calls are checked, and run nothing."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from pytest_agentsuite import limits
from pytest_agentsuite.errors import ToolError, Unverifiable, describe
from pytest_agentsuite.records.values import Snapshot, parsed
from pytest_agentsuite.tools import Served, Tool

UNPINNED = "ok"
"""The result of a call that no pin answers."""
_MOST_FAULTS = 5
_PATTERNS = FormatChecker(())
# Not `re`, which lacks some of what JSON Schema allows, such as \p{L}.
_PATTERNS.checks("regex", regex.error)(lambda p: not isinstance(p, str) or bool(regex.compile(p)))


def from_schema(tool: Tool) -> Served:
    """Raises `SchemaError` if the tool's schema is not one."""
    validator = _validator(json.dumps(tool.schema))

    def bind(args: dict[str, Any], workspace: object) -> Callable[[], Any]:
        data = parsed(Snapshot(limits.TOOL_BYTES).of(args))
        try:
            errors = list(itertools.islice(validator.iter_errors(data), _MOST_FAULTS))
        except (TimeoutError, RecursionError, Unresolvable, re.error) as error:
            raise Unverifiable(
                f"cannot check the arguments of {tool.name} ({describe(error)}); "
                "simplify the patterns or references in its schema"
            ) from None
        if errors:
            raise ToolError(f"bad arguments for {tool.name}: {'; '.join(map(_worded, errors))}")
        return lambda: UNPINNED

    return Served(tool, bind)


def _worded(error: ValidationError) -> str:
    error = best_match([error]) or error
    path = ".".join(map(str, error.absolute_path))
    return f"{path}: {error.message}" if path else str(error.message)


@functools.lru_cache(256)
def _validator(text: str) -> Any:
    """Cached, as checking a schema is slow and many cases may share one."""
    schema = json.loads(text)
    known = isinstance(schema.get("$schema"), str)
    draft: Any = validator_for(schema, Draft202012Validator) if known else Draft202012Validator
    meta = draft(draft.META_SCHEMA, format_checker=_PATTERNS)
    if error := best_match(meta.iter_errors(schema)):
        raise SchemaError(error.message, path=error.absolute_path)
    _check_references(schema)

    def kind(validator: Any, wanted: Any, instance: Any, part: Any) -> Iterator[ValidationError]:
        # Both tell a model that it may send null. The first is OpenAPI's and Gemini's.
        takes_null = part.get("nullable") is True or part.get("default", ...) is None
        if instance is not None or not takes_null:
            yield from draft.VALIDATORS["type"](validator, wanted, instance, part)

    ours = extend(draft, {"pattern": _pattern, "type": kind})  # type: ignore[no-untyped-call]
    # At a $schema it would drop our keywords. With no registry, it would fetch a $ref.
    return ours({k: v for k, v in schema.items() if k != "$schema"}, registry=Registry())


def _pattern(_: Any, wanted: str, instance: Any, __: Any) -> Iterator[ValidationError]:
    seconds = limits.REGEX_SECONDS
    if isinstance(instance, str) and not regex.search(wanted, instance, timeout=seconds):
        yield ValidationError(f"{instance!r} does not match {wanted!r}")


def _check_references(schema: dict[str, Any]) -> None:
    root = specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)
    parts = [(root, Registry().resolver_with_root(root))]
    for part, resolver in parts:
        if isinstance(part.contents, dict) and isinstance(ref := part.contents.get("$ref"), str):
            try:
                resolver.lookup(ref)
            except (Unresolvable, ValueError, TypeError):
                raise SchemaError(f'$ref "{ref}" leads to no part of it', instance=ref) from None
        parts += ((inner, resolver.in_subresource(inner)) for inner in part.subresources())
