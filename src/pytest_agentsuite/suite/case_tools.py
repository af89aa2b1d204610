"""What a case says about tools: those that it declares, allows and pins."""

import glob
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.expected import forgotten_matchers
from pytest_agentsuite.errors import SuiteError, Unverifiable
from pytest_agentsuite.parsing import line_of
from pytest_agentsuite.parsing.validation import Place
from pytest_agentsuite.records.matching import IS
from pytest_agentsuite.records.values import leaves, parsed
from pytest_agentsuite.suite.case_keys import RAISES, SEQUENCE, CaseKeys, ToolKeys
from pytest_agentsuite.tools import Served, Tool, from_function
from pytest_agentsuite.tools.broker import Permit
from pytest_agentsuite.tools.pins import Pin, Series

_NO_TOOLS = Permit()
_NEAR_MISSES = {"$raise": RAISES, "$throws": RAISES, "$sequences": SEQUENCE, "$seq": SEQUENCE}
_PIN_AS_TEXT = re.compile(r"""\s*\{?\s*["']?(\$(?:raises|sequence|is))["']?\s*:""").match


def read_permit(keys: CaseKeys, raw: dict[str, Any], place: Place, *, from_yaml: bool) -> Permit:
    if not (keys.allowed_tools or keys.tool_results or keys.tools):
        return _NO_TOOLS
    declared, problems = {}, list[str]()
    for name, tool in (keys.tools or {}).items():
        at = Place(place.file, line_of(raw, ["tools", name], place.line), f"tools.{name}")
        try:
            declared[name] = (
                from_function(name, tool)
                if callable(tool)
                else _declared(name, tool, raw["tools"][name], at, from_yaml)
            )
        except Unverifiable as error:
            problems.append(f"{at}: {error}")
        except SuiteError as error:
            problems += error.problems
    if problems:
        raise SuiteError(*problems)
    pinned = {
        name: [Pin(pin.args, pin.result) for pin in pins]
        for name, pins in (keys.tool_results or {}).items()
    }
    allowed = [*map(glob.escape, declared)] if keys.allowed_tools is None else keys.allowed_tools
    return Permit(allowed or (), pinned, declared)


def _declared(name: str, keys: ToolKeys, raw: Any, place: Place, from_yaml: bool) -> Served:
    from jsonschema import SchemaError

    from pytest_agentsuite.parsing.json_schema import typed_schema
    from pytest_agentsuite.tools.declared import from_schema

    def wrong(path: Any, problem: str) -> SuiteError:
        at = place._replace(line=line_of(raw, ["schema", *path], place.line))
        return SuiteError(f"{at}: {place.key}.schema {problem}")

    schema = (typed_schema if from_yaml else parsed)(keys.arguments) or {"properties": {}}
    # The APIs and MCP refuse a schema that does not say so.
    schema = schema if "type" in schema else {"type": "object", **schema}
    if schema["type"] != "object":
        raise wrong(["type"], "must have type: object; put each argument under its properties")
    try:
        schema = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise wrong([], f"is not JSON ({error}); give it plain data") from None
    try:
        return from_schema(Tool(name, keys.description, schema))
    except SchemaError as error:
        references = (p for p, v in leaves(schema) if p[-1] == "$ref" and v == error.instance)
        path = tuple(error.path) or next(references, ())
        inside = f" at {'.'.join(map(str, path))}" if path else ""
        raise wrong(path, f"is not a JSON Schema{inside}: {error.message}; correct it") from None


def told(permit: Permit) -> dict[str, Any]:
    """What the agent is told of the declared tools. It stands for them in a fingerprint."""
    return {name: vars(served.tool) for name, served in permit.declared.items()}


def declared_doubts(checks: Sequence[Check], permit: Permit, place: Place) -> list[str]:
    """Arguments that the checks and pins describe, and the case's own tools rule out."""
    if not permit.declared:
        return []
    from pytest_agentsuite.suite.arguments import argument_doubts

    schemas = {name: served.tool.schema for name, served in permit.declared.items()}
    return [f"{place}: {doubt}" for doubt in argument_doubts(checks, permit.pinned, schemas)]


def schema_doubts(tool: Tool) -> Iterator[str]:
    """Keywords that check nothing, and arguments that were written beside ``properties``."""
    from pytest_agentsuite.checks.schema import keyword_doubts

    schema = dict(tool.schema)
    for key, value in tool.schema.items() if "properties" not in tool.schema else ():
        is_keyword = key.startswith(("$", "x-")) or key.endswith(("Properties", "Names"))
        is_keyword = is_keyword or key in ("not", "if", "then", "else", "definitions", "default")
        if isinstance(value, dict) and "type" in value and not is_keyword:
            del schema[key]
            yield f'has "{key}" at the top of its schema; put it under properties'
    yield from (f"has a schema in which {doubt}" for doubt in keyword_doubts(schema))


def pin_doubts(pins: Sequence[Pin]) -> Iterator[str]:
    """Pins that do not do what they seem to."""
    if not all(pin.args for pin in pins[:-1]):
        yield "has a pin with no args that hides the later ones; put it last"
    for pin in pins:
        yield from (f"has args in which {d}" for d in forgotten_matchers(pin.args, is_args=True))
    given = (pin.result for pin in pins)
    for result in (r for one in given for r in (one.results if isinstance(one, Series) else [one])):
        if isinstance(result, str) and (found := _PIN_AS_TEXT(result)):
            yield (
                f'returns "{found[1]}" as text; remove the quotes, or in a table '
                "write {TOOL: PIN} in a column tool_results"
            )
        if any(IS in path[:-1] for path, _ in leaves(result)):
            yield "returns a matcher as data; give the result itself, and put matchers in args"
        if isinstance(result, list) and any(isinstance(r, dict) and RAISES in r for r in result):
            yield f"returns a list with {RAISES} in it as data; write {{{SEQUENCE}: [...]}}"
        for key in result.keys() & _NEAR_MISSES if isinstance(result, dict) else ():
            yield f'returns "{key}" as data; did you mean "{_NEAR_MISSES[key]}"?'
