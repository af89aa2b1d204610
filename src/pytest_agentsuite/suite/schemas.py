"""JSON Schemas of the files that users write, derived from the annotations that load them."""

import copy
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonRef

from pytest_agentsuite.cases import OURS, PREFIX
from pytest_agentsuite.checks import expected
from pytest_agentsuite.checks.matcher_keys import Is, read_value
from pytest_agentsuite.parsing.validation import parameter_type
from pytest_agentsuite.records.matching import IS, KINDS
from pytest_agentsuite.records.tape import AIDES
from pytest_agentsuite.records.values import Bare, map_texts
from pytest_agentsuite.suite.agents import own_keys
from pytest_agentsuite.suite.case_keys import (
    RAISES,
    SEQUENCE,
    CaseKeys,
    FileKeys,
    PinKeys,
    SharedKeys,
    TurnKeys,
)
from pytest_agentsuite.suite.config import AgentSettings, Settings
from pytest_agentsuite.suite.registry import Registry, catalog

Schema = dict[str, Any]

_NULL = {"type": "null"}
_IGNORED_KEYS = {r"^(x-|\$schema)": True}
_MAPPING = {"type": "object"}
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"}
_SWITCH_AS_TEXT = {
    "type": "string",
    "pattern": "^([Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[Tt]rue|TRUE|[Ff]alse|FALSE)$",
}
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+(:-[^}]*)?\}"}
_EXPECTED = {"$dynamicRef": "#/$defs/expected"}
"""Becomes a ``$ref`` at the end. Pydantic refuses one to a definition that it did not make."""
_MATCHED: dict[Any, Schema] = {
    expected.read_value: _EXPECTED,
    read_value: _EXPECTED,
    expected.read_args: _EXPECTED | _MAPPING,
    expected.read_text: _EXPECTED
    | {"anyOf": [{"type": ["string", "number", "boolean"]}, _MAPPING | {"required": [IS]}]},
}


class _AsTyped(GenerateJsonSchema):
    """Describes what the loader accepts. Plain pydantic would describe the loaded value."""

    def scalar(self, *forms: Schema) -> Schema:
        return _either(*forms)

    def str_schema(self, schema: Any) -> Schema:
        # An editor reads 1.10 as a number, and we read it as text.
        text = super().str_schema(schema) | {"type": ["string", "number", "boolean"]}
        return self.scalar(text) if "pattern" in text else text

    def int_schema(self, schema: Any) -> Schema:
        return self.scalar(super().int_schema(schema), _NUMBER_AS_TEXT)

    def float_schema(self, schema: Any) -> Schema:
        return self.scalar(super().float_schema(schema), _NUMBER_AS_TEXT)

    def bool_schema(self, schema: Any) -> Schema:
        return self.scalar(super().bool_schema(schema), _SWITCH_AS_TEXT)

    def literal_schema(self, schema: Any) -> Schema:
        return self.scalar(super().literal_schema(schema))

    def function_before_schema(self, schema: Any) -> Schema:
        """Describe a shorthand form. It is found by trying it, which also works for plugins."""
        forms, word, switch = [super().function_before_schema(schema)], "probe", Bare("true")
        spelled_out = _tried(schema, word)
        if isinstance(spelled_out, list | dict):
            if (short := self._part(forms[0], spelled_out, word)) is not None:
                forms.append(copy.deepcopy(short))
        elif isinstance(_tried(schema, switch), dict):
            forms.append(self.bool_schema({"type": "bool"}))
        return _either(*forms)

    def function_after_schema(self, schema: Any) -> Schema:
        matched = _MATCHED.get(schema["function"]["function"])
        return copy.deepcopy(matched) if matched else super().function_after_schema(schema)

    def _part(self, schema: Schema, value: Any, probe: str) -> Schema | None:
        """The schema of the place in ``value`` where the probe stands."""
        if value is probe:
            return schema
        if "$ref" in schema:
            schema = self.get_schema_from_definitions(JsonRef(schema["$ref"])) or {}
        if isinstance(value, list) and len(value) == 1:
            return self._part(schema.get("items", {}), value[0], probe)
        if isinstance(value, dict) and len(value) == 1:
            ((key, item),) = value.items()
            inner = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
            if (part := self._part(inner if isinstance(inner, dict) else {}, item, probe)) is None:
                return None
            return {"allOf": [part], "not": _MAPPING} if item is probe and part else part
        return None

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass


class _WithVariables(_AsTyped):
    def scalar(self, *forms: Schema) -> Schema:
        return _either(*forms, _VARIABLE)


class _Parts:
    """The schemas of some annotations, with the definitions that they share."""

    def __init__(self, annotations: dict[Any, Any], kind: type[_AsTyped] = _AsTyped) -> None:
        inputs = [
            (key, "validation", TypeAdapter(annotation).core_schema)
            for key, annotation in annotations.items()
        ]
        schemas, definitions = kind().generate_definitions(inputs)  # type: ignore[arg-type]
        self.of: dict[Any, Schema] = {key: schema for (key, _), schema in schemas.items()}
        self.definitions: dict[str, Schema] = {str(name): d for name, d in definitions.items()}

    def body(self, key: Any) -> Schema:
        schema = self.of[key]
        return self.definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def define(self, name: str, schema: Schema) -> Schema:
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def document(self, title: str, schema: Schema) -> Schema:
        head = {"$schema": GenerateJsonSchema.schema_dialect, "title": title}
        body = {k: v for k, v in schema.items() if k != "title"} | {"$defs": self.definitions}
        return {**head, **map_texts(body, lambda text: "$ref" if text in _EXPECTED else text)}


def _tried(schema: Any, value: Any) -> Any:
    try:
        return schema["function"]["function"](value)
    except Exception:
        return None


def _either(*schemas: Schema) -> Schema:
    return schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)}


def _several(schema: Schema) -> Schema:
    return _either(schema, {"type": "array", "items": schema}, _NULL)


def _marks(parts: _Parts) -> Schema:
    ours = {}
    for name, model in OURS.items():
        first = list(parts.body(model).get("properties", {}).values())[:1]
        ours[name] = ours[PREFIX + name] = _either(parts.of[model], *first, _NULL)
    with_value = _MAPPING | {"properties": ours, "minProperties": 1, "maxProperties": 1}
    name_only = {"type": "string", "examples": [*OURS, "skip"]}
    return parts.define("marks", _several(_either(name_only, with_value)))


def _define_expected(parts: _Parts) -> None:
    """Any data, in which a mapping with the key ``$is`` is a matcher."""
    keys = parts.body(Is)
    for key in keys["properties"].values():
        key.pop("default", None)
    keys["oneOf"] = [{"anyOf": [{"required": [key]} for key in kind]} for kind in KINDS]
    keys["dependentRequired"] = {"near": ["within"], "within": ["near"]}
    parts.define(
        "expected",
        {
            "properties": {IS: parts.of[Is]},
            "dependentSchemas": {IS: {"maxProperties": 1}},
            "additionalProperties": _EXPECTED,
            "items": _EXPECTED,
        },
    )


def _pins(parts: _Parts) -> Schema:
    """Any data is a result, but for a list with ``args`` in it, and our keys at its top."""
    text = {"type": ["string", "number", "boolean"], "pattern": r"\S"}
    item = {"$ref": "#/$defs/result", "not": _MAPPING | {"required": [SEQUENCE]}}
    keys = {RAISES: text, SEQUENCE: {"type": "array", "minItems": 1, "items": item}}
    alone = {key: {"maxProperties": 1} for key in keys}
    result = parts.define("result", {"properties": keys, "dependentSchemas": alone})
    parts.body(PinKeys)["properties"]["result"] = result
    by_arguments = {"type": "array", "contains": _MAPPING | {"required": ["args"]}}
    pin = {"if": by_arguments, "then": {"items": parts.of[PinKeys]}, "else": result}
    return parts.define("pins", _either(_MAPPING | {"additionalProperties": pin}, _NULL))


def case_schema(registry: Registry) -> Schema:
    models = (CaseKeys, FileKeys, SharedKeys, TurnKeys, PinKeys, Is, *OURS.values())
    checks = {
        name: parameter_type(catalog(registry).checks[name].function, 1)
        for name in catalog(registry).checks
    }
    parts = _Parts({model: model for model in models} | checks)
    _define_expected(parts)
    over_turns = (name for name in checks if catalog(registry).checks[name].traits.holds_checks)
    values = parts.of | {name: {"$ref": "#/$defs/expect"} for name in over_turns}
    named = {"properties": {name: values[name] for name in checks}, "additionalProperties": False}
    expect = parts.define("expect", _several(parts.define("checks", _MAPPING | named)))
    parts.body(TurnKeys)["properties"]["expect"] = expect
    for model in (CaseKeys, SharedKeys):
        parts.body(model)["properties"] |= {
            "expect": expect,
            "marks": _marks(parts),
            "tool_results": _pins(parts),
        }
    cases = {"type": "array", "items": parts.of[CaseKeys]}
    parts.body(FileKeys)["properties"]["cases"] = cases
    parts.body(FileKeys)["patternProperties"] = _IGNORED_KEYS
    return parts.document(
        "agentsuite cases", _either(parts.of[FileKeys], cases, parts.of[CaseKeys])
    )


def fixture_schema(registry: Registry) -> Schema:
    from pytest_agentsuite.cases.bug_fixture.manifest import FixtureKeys

    parts = _Parts({model: model for model in (FixtureKeys, *OURS.values())})
    fixture = parts.body(FixtureKeys)
    fixture["properties"]["marks"] = _marks(parts)
    fixture["patternProperties"] = _IGNORED_KEYS
    return parts.document("agentsuite fixture", _blank_allowed(fixture))


def config_schema(registry: Registry) -> Schema:
    adapters = {
        n: parameter_type(catalog(registry).adapters[n].function, 0)
        for n in catalog(registry).adapters
    }
    parts = _Parts({Settings: Settings, AgentSettings: AgentSettings} | adapters, _WithVariables)
    kinds = []
    for name in adapters:
        own = parts.body(name)
        not_ours = {"watch"} if name == "http" else own_keys(name, registry)
        common = parts.body(AgentSettings)["properties"]
        keys = {k: v for k, v in common.items() if k not in not_ours} | own.get("properties", {})
        required = list(dict.fromkeys([name, *own.get("required", ())]))
        kinds.append(own | _MAPPING | {"title": name, "properties": keys, "required": required})
    agent = parts.define("agent", {"oneOf": kinds})
    settings = parts.body(Settings)
    settings["properties"]["agents"] = _MAPPING | {"additionalProperties": agent}
    settings["properties"] |= dict.fromkeys(AIDES, agent)
    return parts.document("agentsuite.yaml", _blank_allowed(settings))


def _blank_allowed(model: Schema) -> Schema:
    """A key that is left blank counts as absent."""
    keys = {
        key: schema if key in model.get("required", ()) else _either(schema, _NULL)
        for key, schema in model["properties"].items()
    }
    return model | {"properties": keys}


SCHEMAS: dict[str, Callable[[Registry], Schema]] = {
    "case": case_schema,
    "fixture": fixture_schema,
    "config": config_schema,
}
