"""JavaScript's regular expressions, and the JSON Schemas that hold them, as Python's."""

import re
from typing import Any

from pytest_agentsuite.importers import NotConverted

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NO_SPACE = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e"
    r"\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
_OUTSIDE_BRACKETS = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "{": r"\{",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
    "[]": "(?!)",
    "[^]": r"[\s\S]",
    r"[\s\S]": r"[\s\S]",
}
_INSIDE_BRACKETS = {r"\s": _SPACE, r"\S": _NO_SPACE} | {c: "\\" + c for c in "[-&~|"}

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-9]+|k<\w+>|.)"
_REPEAT = r"(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})"
_TOKEN = re.compile(
    rf"(?s)\[(?:\\.|[^\]\\])*\]|{_ESCAPE}|\(\?(?:<[=!]|.)|(?:{_REPEAT}|[^\0-\uffff]){_REPEAT}?|."
)
_MEMBER = re.compile(rf"(?s)({_ESCAPE}|.)(?:-({_ESCAPE}|.))?")
_SAME_ESCAPE = re.compile(r"\\(?:[bBdDfnrsStvwW0]|x..|u(?![dD][89a-fA-F])....|[^A-Za-z0-9])")


def python_pattern(source: str) -> tuple[str, str]:
    """The flags and the pattern. Raises `NotConverted` for what cannot be translated."""
    pattern = "".join(map(_token, _TOKEN.finditer(source)))
    try:  # Compile it alone: brackets that we add around it could make it valid.
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise NotConverted(f"it is not a regular expression in Python: {error}") from None
    # In JavaScript these classes are ASCII only.
    return "(?a)" if re.search(r"\\[wWdDbB]", pattern) else "", pattern


def _token(match: re.Match[str]) -> str:
    token = match[0]
    if token in _OUTSIDE_BRACKETS:
        return _OUTSIDE_BRACKETS[token]
    if token == "[":
        raise NotConverted("a [ is not closed")
    if token[0] == "[":
        start = "[^" if token[1] == "^" else "["
        return start + _MEMBER.sub(_members, token[len(start) : -1]) + "]"
    if token == "(?<":
        return "(?P<"
    # A repeat clears its groups in JavaScript, and a group that is not set matches nothing.
    reference = re.fullmatch(r"\\([1-9])|\\k<(\w+)>", token)
    if reference and not re.search(r"\)[*+{]", match.string[: match.start()]):
        number, name = reference.groups()
        return f"(?({number}){token})" if number else f"(?({name})(?P={name}))"
    is_pythons_group = token.startswith("(?") and token[2:] not in (":", "=", "!", "<=", "<!")
    if is_pythons_group or re.fullmatch(rf"{_REPEAT}\+|[^\0-\uffff].+", token):
        raise _differs(token)
    return _checked(token)


def _members(match: re.Match[str]) -> str:
    ends = [_checked(end) for end in match.groups() if end]
    # JavaScript takes an emoji in brackets as two characters.
    if wide := re.search(r"[^\0-\uffff]", match[0]):
        raise _differs(f"[{wide[0]}]")
    is_range = not any(re.fullmatch(r"\\[dDsSwW]", end) for end in ends)
    return ("-" if is_range else r"\-").join(_INSIDE_BRACKETS.get(end, end) for end in ends)


def _checked(token: str) -> str:
    if token[0] == "\\" and not _SAME_ESCAPE.fullmatch(token):
        raise _differs(token)
    return token


def _differs(token: str) -> NotConverted:
    return NotConverted(f"JavaScript and Python read {token} differently")


def python_schema(node: Any) -> Any:
    """A schema as promptfoo's Ajv reads it (draft 7, JavaScript's patterns), in draft 2020-12."""
    if isinstance(node, list):
        return [python_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    is_tuple = isinstance(node.get("items"), list)
    renamed = {"additionalItems": "items", "items": "prefixItems"} if is_tuple else {}
    schema: dict[str, Any] = {}
    for key, value in node.items():
        match key, value:
            case "$ref", str() if not value.startswith("#"):
                raise NotConverted("its schema refers to another file")
            case "$schema" | "nullable", _:
                pass
            case "const" | "enum" | "default" | "examples", _:
                schema[key] = value
            case "type", _ if node.get("nullable") is True and "null" not in str(value):
                schema[key] = [*(value if isinstance(value, list) else [value]), "null"]
            case "pattern", str():
                schema[key] = "".join(python_pattern(value))
            case "patternProperties", dict():
                schema[key] = {
                    "".join(python_pattern(k)): python_schema(v) for k, v in value.items()
                }
            case "properties" | "definitions" | "$defs", dict():
                schema[key] = {name: python_schema(item) for name, item in value.items()}
            case "dependencies", dict():
                schema["dependentSchemas"] = {
                    name: {"required": item} if isinstance(item, list) else python_schema(item)
                    for name, item in value.items()
                }
            case _ if re.match("format[A-Z]", key):
                raise NotConverted(f"{key} is not part of JSON Schema")
            case _:
                schema[renamed.get(key) or key] = python_schema(value)
    return schema
