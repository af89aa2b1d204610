"""The checks with a JSON Schema. They also report the unknown keywords that jsonschema ignores."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import AfterValidator
from referencing.jsonschema import DRAFT202012, specification_with

from pytest_agentsuite.checks import patterns
from pytest_agentsuite.checks.answer import answer_data, parse_answer, pattern_doubts
from pytest_agentsuite.checks.evaluate import Mismatch, reads, source
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import SuiteError, Unverifiable, suggest
from pytest_agentsuite.parsing.documents import read_mapping
from pytest_agentsuite.records.matching import IS, names_a_matcher
from pytest_agentsuite.records.values import (
    YES_NO,
    Bare,
    as_text,
    composed,
    look_alikes,
    map_texts,
    normal,
    parsed,
)
from pytest_agentsuite.system.workspace import Escape, inside
from pytest_agentsuite.tools.validating import validator_of

_NOTES = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("definitions", "id", "contentEncoding", "contentMediaType", "contentSchema"),
    *("$schema", "$id", "$defs", "$comment", "$anchor", "$dynamicAnchor", "$recursiveAnchor"),
    *("example", "discriminator", "nullable", "externalDocs", "xml", "propertyOrdering"),
}
"""Keywords that are not meant to check anything. The last ones are OpenAPI's and Gemini's."""
_READ_BY = {
    "then": "if",
    "else": "if",
    "minContains": "contains",
    "maxContains": "contains",
    "exclusiveMinimum": "minimum",
    "exclusiveMaximum": "maximum",
}
"""Keywords that act only beside another one. The last two did so until draft 6."""
_FOR_TYPE = {
    keyword: types
    for types, keywords in {
        ("string",): "minLength maxLength pattern",
        ("number", "integer"): "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
        ("array",): "items minItems maxItems uniqueItems contains",
        ("object",): "properties required minProperties maxProperties",
    }.items()
    for keyword in keywords.split()
}

# The newest draft's formats serve for all drafts. The others are OpenAPI's.
_FORMATS = FormatChecker(())
_FORMATS.checkers = dict(Draft202012Validator.FORMAT_CHECKER.checkers)
_FORMATS.checks("int32")(lambda n: not isinstance(n, int) or -(2**31) <= n < 2**31)
_FORMATS.checks("int64")(lambda n: not isinstance(n, int) or -(2**63) <= n < 2**63)
for _name in ("float", "double", "password"):
    _FORMATS.checks(_name)(lambda _: True)
for _name in ("email", "idn-email"):  # jsonschema takes any text with an @ for an address.
    _FORMATS.checks(_name)(
        lambda s: not isinstance(s, str) or bool(re.fullmatch(r'("[^"]*"|[^@\s]+)@[^@\s]+', s))
    )
_OPTIONAL_FORMATS = ("idn-hostname", "iri", "iri-reference", "uri-template")
_BRACE = re.compile("{")
# A quote in prose starts no string: JSON has punctuation before and after each one.
_BRACE_OR_STRING = re.compile(
    r'[{}]|(?<=[{\[,:])\s*"(?:\\.|[^"\\\n])*(?:"(?=\s*(?:[:,\]}]|\Z))|\Z)'
)
_LEADS_TO_A_VALUE = re.compile(r"\w*(?=[:,\[])(?:[-+.\deE\s:,\[\]]|true|false|null)+(?<=[:,\[])")


def _schema(value: Any) -> dict[str, Any]:
    if isinstance(value, bool) or (isinstance(value, Bare) and value.lower() in YES_NO):
        raise ValueError("must be a JSON Schema; {type: object} takes any object")
    if isinstance(value, str):
        origin = source.get()
        try:
            path = inside(origin.root, origin.folder / value)
            origin.data.append(path)
            value = read_mapping(path, value)
        except Escape:
            raise ValueError(f"{value} is outside the suite; move it in") from None
        except SuiteError as error:
            raise ValueError(str(error)) from None
    if not isinstance(value, dict) or not value:
        raise ValueError("must be a JSON Schema, or the path of a file that holds one")
    schema: dict[str, Any] = _with_null_types(parsed(value))
    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: {error.message} at {error.json_path}") from None
    for part in _parts(schema):
        for pattern in (part.get("pattern"), *part.get("patternProperties", ())):
            if pattern:
                patterns.valid(pattern)
    return schema


def _parts(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schema and all schemas in it."""
    dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    parts: list[Any] = [schema]
    for part in parts:
        if isinstance(part, dict):
            yield part
            parts += dialect.subresources_of(part)


def _doubts(schema: dict[str, Any], _: object) -> Iterator[str]:
    if schema.keys() <= _NOTES:
        yield "it has no keyword that checks anything, so all JSON passes; add type or required"
    yield from keyword_doubts(schema)
    for part in _parts(schema):
        if "format" in part and part["format"] not in _FORMATS.checkers:
            yield _unknown_format(part["format"])
        yield from pattern_doubts([part["pattern"]] if "pattern" in part else [])


def keyword_doubts(schema: dict[str, Any]) -> Iterator[str]:
    """Keywords that do not check what they seem to."""
    known = validator_for(schema, Draft202012Validator).VALIDATORS
    for part in _parts(schema):
        if IS in part or names_a_matcher([part.get("const"), part.get("enum")]):
            yield "a matcher is plain data in a schema; use keywords such as minimum or pattern"
        for key in part:
            if key == IS or key in known or key in _NOTES or key.startswith("x-"):
                continue
            if key in _READ_BY and _READ_BY[key] not in part:
                yield f'"{key}" checks nothing without "{_READ_BY[key]}"; add that'
            # An unknown key may hold schemas for a $ref, as OpenAPI's "components" does.
            elif key not in _READ_BY and f'"#/{key}' not in as_text(schema):
                yield f'unknown keyword "{key}" checks nothing; {suggest(key, {*known, *_NOTES})}'
        if isinstance(kind := part.get("type"), str):
            for key in part:
                if kind not in _FOR_TYPE.get(key, [kind]):
                    yield f'"{key}" checks nothing where the type is {kind}; remove or replace it'
        if "$ref" in part and "draft-0" in schema.get("$schema", ""):
            for key in sorted(part.keys() & known.keys() - {"$ref"}):
                yield f'"{key}" checks nothing beside $ref in this draft; put both under allOf'


def _unknown_format(name: str) -> str:
    optional = name in _OPTIONAL_FORMATS
    remedy = "install jsonschema[format-nongpl]" if optional else suggest(name, _FORMATS.checkers)
    return f'format "{name}" cannot be checked; {remedy}'


def _with_null_types(node: Any) -> Any:
    """In YAML, ``type: [string, null]`` is meant to name the type "null"."""
    if isinstance(node, list):
        return [_with_null_types(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {k: v if k in ("const", "enum") else _with_null_types(v) for k, v in node.items()}
    if isinstance(kinds := node.get("type"), list):
        node["type"] = ["null" if kind is None else kind for kind in kinds]
    return node


def _fault(schema: dict[str, Any], data: Any) -> ValidationError | None:
    """Raises `Unverifiable` if the verdict depends on a format that we cannot check."""
    draft, search, unknown = validator_for(schema), patterns.Search(), list[str]()

    def format(validator: Any, name: str, instance: Any, part: Any) -> Iterator[ValidationError]:
        if name in _FORMATS.checkers:
            yield from draft.VALIDATORS["format"](validator, name, instance, part)
        elif isinstance(instance, str) or (type(instance) in (int, float) and "int" in name):
            unknown.append(name)
            if not trusting:
                yield ValidationError(name)

    def equal(key: str, validator: Any, wanted: Any, instance: Any, part: Any) -> Any:
        wanted, instance = map_texts(wanted, normal), map_texts(instance, normal)
        for error in draft.VALIDATORS[key](validator, wanted, instance, part):
            texts = [text for text in (wanted if key == "enum" else [wanted]) if type(text) is str]
            hints = (look_alikes(text, instance) for text in texts if isinstance(instance, str))
            yield ValidationError(error.message + next(filter(None, hints), ""))

    ours: dict[str, Any] = {"format": format}
    ours |= {k: functools.partial(equal, k) for k in ("const", "enum") if k in draft.VALIDATORS}
    data = map_texts(data, composed)
    validator = validator_of(map_texts(schema, composed), draft, data, search.finds, ours, _FORMATS)
    trusting = True
    error: ValidationError | None = best_match(validator.iter_errors(data))
    trusting = False
    if unknown and validator.is_valid(data) != (error is None):
        raise Unverifiable(_unknown_format(unknown[0]))
    return error


@reads("answer", "code", doubts=_doubts, loads_file=True)
def schema(seen: Observation, schema: Annotated[Any, AfterValidator(_schema)]) -> None:
    actual = answer_data(seen)
    # A Decimal may count as text or as a number.
    if (error := _fault(schema, actual)) and (
        parsed(actual) == actual or _fault(schema, parsed(actual))
    ):
        raise Mismatch(f"{error.json_path}: {error.message}", actual=actual)


def _objects(text: str) -> Iterator[Any]:
    """The JSON objects in a text. One that stands inside other braces is a part, and is skipped."""
    for start, end in _outer_braces(text):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text[start:end], parse_constant=int)  # This refuses NaN and Infinity.
            yield parse_answer(text[start:end])


def _outer_braces(text: str) -> list[tuple[int, int]]:
    """A brace that is never closed hides only the values of the cut-off object that it starts."""
    spans, opened, end = list[tuple[int, int]](), list[tuple[int, bool]](), 0
    while token := (_BRACE_OR_STRING if opened else _BRACE).search(text, end):
        if token[0] == "{":
            before = text[end : token.start()].strip()
            opened.append((token.start(), bool(opened and _LEADS_TO_A_VALUE.fullmatch(before))))
        elif token[0] == "}":
            start, is_a_value = opened.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            if not is_a_value:
                spans.append((start, token.end()))
        end = token.end()
    return spans


def _object_doubts(schema: dict[str, Any], tools: object) -> Iterator[str]:
    if not schema.keys() <= _NOTES:  # An answer with no JSON still fails.
        yield from _doubts(schema, tools)


def _for_an_object(value: Any) -> dict[str, Any]:
    schema = _schema(value)
    if "object" not in schema.get("type", "object"):
        raise ValueError("looks for JSON objects only, so it cannot pass; use type: object")
    return schema


@reads("answer", "code", doubts=_object_doubts, loads_file=True)
def contains_json(
    seen: Observation, schema: Annotated[Any, AfterValidator(_for_an_object)]
) -> None:
    errors = []
    for found in _objects(seen.text):
        if not (error := _fault(schema, found)):
            return
        errors.append(f"{error.json_path}: {error.message}")
    if not errors:
        raise Mismatch("the answer has no valid JSON object", actual=seen.output)
    which = f"none of its {len(errors):,} JSON objects fits; in the first, " * (len(errors) > 1)
    raise Mismatch(which + errors[0], actual=seen.output)
