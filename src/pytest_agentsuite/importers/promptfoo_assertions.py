"""promptfoo's assertions as checks, with JavaScript's regular expressions as Python's."""

import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any

from pytest_agentsuite.importers import DIFFERS, Checks, NotConverted, any_case, exactly, literal
from pytest_agentsuite.importers.promptfoo_sources import as_javascript_text
from pytest_agentsuite.parsing import unquoted
from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.records.values import parsed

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


Assertion = dict[str, Any]

_ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}
_ONLY_JSON = r'\A(?:"(?:\\.|[^"\\])*"|[-+.,:0-9a-zE{}\[\] \t\r\n])+\Z'
"""Our checks on data also read a code fence and ``NaN``, and promptfoo does not."""
_FIELD = re.compile(r'(?s)"((?:\\.|""|[^"\\])*)"\s*(?=,|\Z)|([^,\s][^,]*)')
_FURTHER_ON = r"[\s\S]*?"


def convert(kind: str, value: Any, assertion: Assertion) -> Checks:
    """``value`` has its files read and its variables filled in. Raises `NotConverted`."""
    if assertion.get("normalizeUnicode") in ("NFKC", "NFKD"):
        raise NotConverted("no check takes look-alike characters as equal")
    negated = kind.startswith("not-")
    return _CONVERTERS[kind.removeprefix("not-")](value, negated, assertion)


def is_convertible(kind: str) -> bool:
    return kind.removeprefix("not-") in _CONVERTERS


def _text(value: Any) -> str:
    if isinstance(value, dict | list) or value in (None, ""):
        raise NotConverted("its value is not a text")
    return as_javascript_text(value)


def _texts(value: Any) -> list[str]:
    if isinstance(value, str):
        fields = _FIELD.findall(value)
        if any(bare.startswith('"') for _, bare in fields):
            raise NotConverted("its quotes do not enclose a whole item; write it as a list")
        value = [
            bare.strip() or re.sub(r'\\([\\"])|"(")', r"\1\2", quoted) for quoted, bare in fields
        ]
    if not isinstance(value, list) or not value:
        raise NotConverted("its value is not a list")
    return [_text(item) for item in value]


def _search(pattern: str, negated: bool, flags: str = "") -> Checks:
    return [("regex", rf"{flags}\A(?!{_FURTHER_ON}(?:{pattern}))" if negated else flags + pattern)]


def _containing(*, several: bool, needs_all: bool, ignores_case: bool) -> Callable[..., Checks]:
    def converter(value: Any, negated: bool, _: Assertion) -> Checks:
        texts = _texts(value) if several else [_text(value)]
        flags, patterns = any_case(texts) if ignores_case else ("", list(map(literal, texts)))
        if not flags and (len(texts) == 1 or needs_all != negated):
            return [("not_contains" if negated else "contains", texts if several else texts[0])]
        if not needs_all:
            return _search("|".join(patterns), negated, flags)
        if negated:
            each = "".join(f"(?={_FURTHER_ON}{pattern})" for pattern in patterns)
            return [("regex", rf"{flags}\A(?!{each})")]
        return [("regex", [flags + pattern for pattern in patterns])]

    return converter


def _equals(value: Any, negated: bool, _: Assertion) -> Checks:
    if isinstance(value, dict | list):
        if negated:
            return [("schema", {"not": {"const": value}}), (DIFFERS, "the answer must be JSON")]
        return [("equals", value), ("regex", _ONLY_JSON)]
    text = value if value == "" else _text(value)
    if negated:
        return [("regex", rf"\A(?!{literal(text)}\Z)")]
    # Unquoted, 4 also equals an answer that is the number. But "no" must not equal false.
    typed = unquoted(text)
    return exactly(text if isinstance(parsed(typed), str) else typed)


def _starts_with(value: Any, negated: bool, _: Assertion) -> Checks:
    start = literal(_text(value))
    return [("regex", rf"\A(?!{start})" if negated else rf"\A{start}")]


def _regex(value: Any, negated: bool, _: Assertion) -> Checks:
    flags, pattern = python_pattern(_text(value))
    return _search(pattern, negated, flags)


def _is_json(value: Any, negated: bool, _: Assertion) -> Checks:
    _refuse_negation(negated)
    if isinstance(value, str):
        value = next(map(parsed, parse_yaml(value, "its schema")), None)
    if value and not isinstance(value, dict):
        raise NotConverted("its value is not a JSON Schema")
    return [("schema", _schema(value) or _ANY_JSON), ("regex", _ONLY_JSON)]


def _schema(node: Any) -> Any:
    """A schema as promptfoo's Ajv reads it (draft 7, JavaScript's patterns), in draft 2020-12."""
    if isinstance(node, list):
        return [_schema(item) for item in node]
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
                schema[key] = {"".join(python_pattern(k)): _schema(v) for k, v in value.items()}
            case "properties" | "definitions" | "$defs", dict():
                schema[key] = {name: _schema(item) for name, item in value.items()}
            case "dependencies", dict():
                schema["dependentSchemas"] = {
                    name: {"required": item} if isinstance(item, list) else _schema(item)
                    for name, item in value.items()
                }
            case _ if re.match("format[A-Z]", key):
                raise NotConverted(f"{key} is not part of JSON Schema")
            case _:
                schema[renamed.get(key) or key] = _schema(value)
    return schema


def _word_count(value: Any, negated: bool, assertion: Assertion) -> Checks:
    bounds = value if isinstance(value, dict) else {"min": value, "max": value}
    repeats = as_javascript_text([bounds.get("min", 0), bounds.get("max")])
    if not re.fullmatch(r"[0-9]+,[0-9]*", repeats):
        raise NotConverted("its value is not a number of words")
    return _regex(rf"^\s*(?:\S+(?:\s+|$)){{{repeats}}}$", negated, assertion)


def _limit(check: str, divisor: int) -> Callable[..., Checks]:
    def converter(_: Any, negated: bool, assertion: Assertion) -> Checks:
        _refuse_negation(negated)
        if not isinstance(threshold := assertion.get("threshold"), int | float):
            raise NotConverted("it has no threshold")
        if abs(threshold) > sys.float_info.max:
            raise NotConverted("its threshold is too large")
        return [(check, threshold / divisor)]

    return converter


def _judged(wording: str) -> Callable[..., Checks]:
    def converter(value: Any, negated: bool, assertion: Assertion) -> Checks:
        rubric = wording.format(_text(value).strip())
        rubric = f"The answer does not meet this: {rubric}" if negated else rubric
        unused = [key for key in ("threshold", "rubricPrompt") if key in assertion]
        return [("judge", rubric), *((DIFFERS, f"the judge has no {key}") for key in unused)]

    return converter


def _tool(step: Any, *others: str) -> str:
    if isinstance(step, dict) and not step.keys() <= {"name", "pattern", *others}:
        raise NotConverted("only a match by name or pattern converts")
    name = _text(step.get("pattern") or step.get("name") if isinstance(step, dict) else step)
    # promptfoo ignores case, and its only wildcards are * and ?.
    return "".join(
        f"[{c}{c.swapcase()}]" if c != c.swapcase() else c.replace("[", "[[]") for c in name
    )


def _tool_used(value: Any, negated: bool, _: Assertion) -> Checks:
    if not isinstance(value, dict):
        tools = [_tool(step) for step in (value if isinstance(value, list) else [value])]
        # One call may match several entries, so each is a check of its own.
        return [("not_called", tools)] if negated else [("called", tool) for tool in tools]
    _refuse_negation(negated)
    tool, least = _tool(value, "min", "max"), value.get("min", 1)
    if not isinstance(least, int) or least > 100:
        raise NotConverted("its min is not a small number")
    checks: Checks = [("called", [tool] * least)] if least > 0 else []
    return checks + ([("max_calls", {tool: value["max"]})] if "max" in value else [])


def _tool_sequence(value: Any, negated: bool, _: Assertion) -> Checks:
    _refuse_negation(negated)
    given = value if isinstance(value, dict) else {"steps": value}
    if not isinstance(steps := given.get("steps"), list):
        raise NotConverted("it has no list of steps")
    checks: Checks = [("order", [_tool(step) for step in steps])]
    return checks + ([("max_calls", len(steps))] if given.get("mode") == "exact" else [])


def _tool_args(value: Any, negated: bool, _: Assertion) -> Checks:
    _refuse_negation(negated)
    if not isinstance(value, dict) or value.get("mode", "partial") != "partial":
        raise NotConverted("only a partial match converts")
    tool = _tool(value, "args", "arguments", "mode")
    return [("called", {"tool": tool, "args": value.get("args", value.get("arguments"))})]


def _refuse_negation(negated: bool) -> None:
    if negated:
        raise NotConverted("no check tests its opposite")


_CONVERTERS: dict[str, Callable[[Any, bool, Assertion], Checks]] = {
    **{
        f"{prefix}contains{suffix}": _containing(
            several=bool(suffix), needs_all=suffix == "-all", ignores_case=bool(prefix)
        )
        for prefix in ("", "i")
        for suffix in ("", "-any", "-all")
    },
    "equals": _equals,
    "starts-with": _starts_with,
    "regex": _regex,
    "is-json": _is_json,
    "word-count": _word_count,
    "latency": _limit("max_seconds", 1000),
    "cost": _limit("max_cost", 1),
    "llm-rubric": _judged("{}"),
    "model-graded-closedqa": _judged("{}"),
    "factuality": _judged("The answer does not disagree with these facts: {}"),
    "model-graded-factuality": _judged("The answer does not disagree with these facts: {}"),
    "trajectory:tool-used": _tool_used,
    "trajectory:tool-sequence": _tool_sequence,
    "trajectory:tool-args-match": _tool_args,
}

# A cell that starts with anything else, such as "Total: 4", is an expected answer.
_UNCONVERTED = (
    r"(?:is|contains|context|trace)-[a-z-]+|(?:trajectory|similar|promptfoo):[a-z-]+|javascript|"
    r"python|ruby|webhook|similar|levenshtein|rouge-[lns]|bleu|gleu|meteor|perplexity(?:-score)?|"
    r"pi|classifier|moderation|guardrails|g-eval|answer-relevance|conversation-relevance|skill-used|"
    r"finish-reason|tool-call-f1|(?:agent|search)-rubric|select-best|max-score"
)
_CELL = re.compile(
    rf"(?s)((?:not-)?(?:{'|'.join(_CONVERTERS)}|{_UNCONVERTED}))"
    r"(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?"
).fullmatch
_CELL_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}


def from_cell(text: str) -> Assertion:
    """An ``__expected`` cell: ``type: value``, ``type(threshold): value``, or the whole answer."""
    head, colon, rest = text.partition(":")
    if colon and head in _CELL_ALIASES:
        return {"type": _CELL_ALIASES[head], "value": rest.strip()}
    if not (match := _CELL(text)):
        return {"type": "equals", "value": text}
    assertion: Assertion = {"type": match[1], "value": match[3] and match[3].strip()}
    if match[1].endswith(("-any", "-all")):
        # A cell is split before its vars are filled in. A bad one is reported later.
        with contextlib.suppress(NotConverted):
            assertion["value"] = _texts(match[3])
    return assertion | ({"threshold": float(match[2])} if match[2] else {})
