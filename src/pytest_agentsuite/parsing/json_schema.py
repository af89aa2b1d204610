"""Reading a JSON Schema from YAML, where only the schema can tell whether ``1.10`` is text."""

from typing import Any

from pytest_agentsuite.records.values import YES_NO, Bare, parsed

_TEXTS = {
    *("title", "description", "pattern", "format", "$comment", "$anchor", "$id", "$ref"),
    *("type", "required", "dependentRequired", "propertyOrdering"),
}
_SWITCHES = {"uniqueItems", "deprecated", "readOnly", "writeOnly", "nullable"}
_CHOICES = ("anyOf", "oneOf", "allOf")
_SCHEMAS = {
    *(*_CHOICES, "not", "if", "then", "else", "items", "prefixItems", "contains"),
    *("additionalProperties", "additionalItems", "propertyNames", "contentSchema"),
    *("unevaluatedProperties", "unevaluatedItems"),
}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
Schema = dict[str, Any]


def typed_schema(root: Schema) -> Schema:
    """The schema as plain data, with each unquoted value in the type that its place calls for."""

    def read(node: Any, around: list[Any]) -> Any:
        """``around`` are the schemas that describe the same value, as that of an ``anyOf`` does."""
        if isinstance(node, list):
            return [read(item, around) for item in node]
        if not isinstance(node, dict):
            return _switch(node)
        own = [node] if "type" in node else [node, *around]
        return {key: member(key, value, own) for key, value in node.items()}

    def member(key: str, value: Any, own: list[Any]) -> Any:
        if key in _TEXTS:
            return _texts(value)
        if key in _SWITCHES:
            return _switch(value)
        if key in _SCHEMAS:
            return read(value, own if key in (*_CHOICES, "not") else [])
        if key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            return {name: read(item, []) for name, item in value.items()}
        if key in ("enum", "examples") and isinstance(value, list):
            return [_instance(item, own, root) for item in value]
        return _instance(value, own if key in ("const", "default", "example") else [], root)

    schema: Schema = read(root, [])
    return schema


def _texts(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _texts(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_texts(item) for item in value]
    return str(value) if isinstance(value, Bare) else value


def _switch(value: Any) -> Any:
    return YES_NO.get(value.lower(), value.value) if isinstance(value, Bare) else parsed(value)


def _instance(value: Any, schemas: list[Any], root: Schema) -> Any:
    """A value that these schemas describe."""
    parts = _with_choices(schemas, root)
    if isinstance(value, list):
        return [_instance(item, [part.get("items") for part in parts], root) for item in value]
    if isinstance(value, dict):
        return {
            key: _instance(item, [_property(part, key) for part in parts], root)
            for key, item in value.items()
        }
    if not isinstance(value, Bare) or value.value is None:
        return parsed(value)
    kinds = [kind for part in parts for kind in listed(part.get("type"))]
    if value.lower() in YES_NO and "boolean" in kinds:
        return _switch(value)
    is_number = value.lower() not in YES_NO and ("number" in kinds or "integer" in kinds)
    return str(value) if "string" in kinds and not is_number else value.value


def _property(schema: Schema, name: str) -> Any:
    named = schema.get("properties")
    is_named = isinstance(named, dict) and name in named
    return schema["properties"][name] if is_named else schema.get("additionalProperties")


def alternatives(schemas: list[Any], root: Schema) -> list[Schema]:
    """The schemas that a value may fit, without those that only lead to others."""
    parts = _with_choices([{} if schema is True else schema for schema in schemas], root)
    return [part for part in parts if "type" in part or part.keys().isdisjoint(("$ref", *_CHOICES))]


def _with_choices(schemas: list[Any], root: Schema) -> list[Schema]:
    """The schemas, with those that they refer to or choose from."""
    found, pending = dict[int, Schema](), list(schemas)
    for part in pending:
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            pending += (choice for key in _CHOICES for choice in listed(part.get(key)))
            pending.append(_target(part.get("$ref"), root))
    return list(found.values())


def _target(ref: Any, node: Any) -> Any:
    if not isinstance(ref, str) or not ref.startswith("#"):
        return None
    for step in ref.split("/")[1:]:
        node = node.get(step) if isinstance(node, dict) else None
    return node


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
