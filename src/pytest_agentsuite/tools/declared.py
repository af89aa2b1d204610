"""A tool that a case declares with a JSON Schema. Its calls are checked, and run nothing."""

import functools
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from pytest_agentsuite import limits
from pytest_agentsuite.errors import ToolError, Unverifiable, describe
from pytest_agentsuite.records.values import Snapshot, parsed
from pytest_agentsuite.tools import Served, Tool
from pytest_agentsuite.tools.validating import validator_of

UNPINNED = "ok"
"""The result of a call that no pin answers."""
_MOST_FAULTS = 5
_PATTERNS = FormatChecker(())
# Not `re`, which lacks some of what JSON Schema allows, such as \p{L}.
_PATTERNS.checks("regex", regex.error)(lambda p: not isinstance(p, str) or bool(regex.compile(p)))


def from_schema(tool: Tool) -> Served:
    """Raises `SchemaError` if the tool's schema is not one."""
    draft = _draft(json.dumps(tool.schema))

    def kind(validator: Any, wanted: Any, instance: Any, part: Any) -> Iterator[ValidationError]:
        # Both tell a model that it may send null. The first is OpenAPI's and Gemini's.
        takes_null = part.get("nullable") is True or part.get("default", ...) is None
        if instance is not None or not takes_null:
            yield from draft.VALIDATORS["type"](validator, wanted, instance, part)

    def bind(args: dict[str, Any], workspace: object) -> Callable[[], Any]:
        data = parsed(Snapshot(limits.TOOL_BYTES).of(args))
        finds = functools.partial(_finds, defaultdict(float))
        try:
            validator = validator_of(tool.schema, draft, data, finds, {"type": kind})
            errors = list(itertools.islice(validator.iter_errors(data), _MOST_FAULTS))
        except (TimeoutError, RecursionError, Unresolvable, regex.error) as error:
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
def _draft(text: str) -> Any:
    """Cached, as checking a schema is slow and many cases may share one."""
    schema = json.loads(text)
    known = isinstance(schema.get("$schema"), str)
    draft: Any = validator_for(schema, Draft202012Validator) if known else Draft202012Validator
    meta = draft(draft.META_SCHEMA, format_checker=_PATTERNS)
    if error := best_match(meta.iter_errors(schema)):
        raise SchemaError(error.message, path=error.absolute_path)
    _check_references(schema)
    return draft


def _finds(spent: dict[str, float], pattern: str, text: str) -> bool:
    """All the searches of one call with one pattern share a time limit."""
    began, left = time.thread_time(), max(limits.REGEX_SECONDS - spent[pattern], 0)
    found = regex.search(pattern, text, timeout=left, concurrent=True)
    spent[pattern] += time.thread_time() - began
    return bool(found)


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
