"""promptfoo's assertions as checks, one at a time."""

import re
import sys
from collections.abc import Callable
from typing import Any

from pytest_agentsuite.importers import DIFFERS, NOTE, Checks, NotConverted
from pytest_agentsuite.importers.equivalents import (
    AGREES,
    FURTHER_ON,
    any_case,
    as_data,
    exactly,
    in_any_case,
    literal,
    no_further_keys,
    search,
)
from pytest_agentsuite.importers.javascript import python_pattern, python_schema
from pytest_agentsuite.importers.promptfoo_sources import as_javascript_text
from pytest_agentsuite.parsing import unquoted
from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.records.values import parsed

Assertion = dict[str, Any]

_ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}
_ONLY_JSON = r'\A(?:"(?:\\.|[^"\\])*"|[-+.,:0-9a-zE{}\[\] \t\r\n])+\Z'
"""Our checks on data also read a code fence and ``NaN``, and promptfoo does not."""
_STRICT_JSON = (
    "contains_json takes only valid JSON; promptfoo also takes {a: 1} and a cut-off object"
)
_ANY_BRACE = "not-contains-json fails on any {, as promptfoo takes nearly every { for JSON"
_BY_SCORE = "with min_score the score alone decides; promptfoo's llm-rubric also needs a pass"
_CONTRADICTS = "The answer contradicts a fact of the reference."
_FIELD = re.compile(r'(?s)"((?:\\.|""|[^"\\])*)"\s*(?=,|\Z)|([^,\s][^,]*)')


def convert(kind: str, value: Any, assertion: Assertion) -> Checks:
    """``value`` has its files read and its variables filled in. Raises `NotConverted`."""
    if assertion.get("normalizeUnicode") in ("NFKC", "NFKD"):
        raise NotConverted("no check takes look-alike characters as equal")
    negated = kind.startswith("not-")
    return CONVERTERS[kind.removeprefix("not-")](value, negated, assertion)


def is_convertible(kind: str) -> bool:
    return kind.removeprefix("not-") in CONVERTERS


def _text(value: Any) -> str:
    if isinstance(value, dict | list) or value in (None, ""):
        raise NotConverted("its value is not a text")
    return as_javascript_text(value)


def items(value: Any) -> list[str]:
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


def _containing(*, several: bool, needs_all: bool, ignores_case: bool) -> Callable[..., Checks]:
    def converter(value: Any, negated: bool, _: Assertion) -> Checks:
        texts = items(value) if several else [_text(value)]
        if len(texts) == 1 or needs_all != negated:
            if ignores_case:
                return in_any_case(texts, negated)
            return [("not_contains" if negated else "contains", texts if several else texts[0])]
        flags, patterns = any_case(texts) if ignores_case else ("", list(map(literal, texts)))
        if not needs_all:
            return search("|".join(patterns), negated, flags)
        each = "".join(f"(?={FURTHER_ON}{pattern})" for pattern in patterns)
        return [("regex", rf"{flags}\A(?!{each})")]

    return converter


def _equals(value: Any, negated: bool, _: Assertion) -> Checks:
    if isinstance(value, dict | list):
        if negated:
            return [("schema", {"not": {"const": value}}), (DIFFERS, "the answer must be JSON")]
        return [("equals", as_data(value)), ("regex", _ONLY_JSON)]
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
    return search(pattern, negated, flags)


def _schema(value: Any) -> Any:
    if isinstance(value, str):
        value = next(map(parsed, parse_yaml(value, "its schema")), None)
    if value and not isinstance(value, dict):
        raise NotConverted("its value is not a JSON Schema")
    return python_schema(value)


def _is_json(value: Any, negated: bool, _: Assertion) -> Checks:
    _refuse_negation(negated)
    return [("schema", _schema(value) or _ANY_JSON), ("regex", _ONLY_JSON)]


def _contains_json(value: Any, negated: bool, _: Assertion) -> Checks:
    schema = _schema(value)
    if not negated:
        return [("contains_json", schema or {"type": "object"}), (NOTE, _STRICT_JSON)]
    if schema:
        return [("not_contains", "{"), (DIFFERS, "any { fails, whatever the schema")]
    return [("not_contains", "{"), (NOTE, _ANY_BRACE)]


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


def number(value: Any) -> float | None:
    """A threshold or a weight, also one that is written as text."""
    value = parsed(unquoted(value.strip())) if isinstance(value, str) else value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and abs(value) <= sys.float_info.max else None


def _judge(rubric: str, negated: bool, assertion: Assertion, **keys: Any) -> Checks:
    rubric = f"The answer does not meet this: {rubric}" if negated else rubric
    checks: Checks = [("judge", {"rubric": rubric, **keys} if keys else rubric)]
    if "rubricPrompt" in assertion:
        checks.append((DIFFERS, "the judge has no rubricPrompt"))
    return checks


def _scored(rubric: str, negated: bool, assertion: Assertion, threshold: Any) -> Checks:
    if (least := number(threshold)) is None or not 0 < least <= 1:
        why = f"its threshold {as_javascript_text(threshold)} is not above 0 and at most 1"
    elif negated:
        why = "the judge has no highest score, so it passes or fails"
    else:
        return [*_judge(rubric, negated, assertion, min_score=least), (NOTE, _BY_SCORE)]
    return [*_judge(rubric, negated, assertion), (DIFFERS, why)]


def _rubric(value: Any, negated: bool, assertion: Assertion) -> Checks:
    # At 0 only the verdict counts, as it does with no threshold.
    if (threshold := assertion.get("threshold")) is None or number(threshold) == 0:
        return _criterion(value, negated, assertion)
    return _scored(_text(value).strip(), negated, assertion, threshold)


def _criterion(value: Any, negated: bool, assertion: Assertion) -> Checks:
    return _judge(_text(value).strip(), negated, assertion)


def _factuality(value: Any, negated: bool, assertion: Assertion) -> Checks:
    rubric = _CONTRADICTS if negated else AGREES
    return _judge(rubric, False, assertion, reference=_text(value).strip())


def _g_eval(value: Any, negated: bool, assertion: Assertion) -> Checks:
    criteria = items(value if isinstance(value, list) else [value])
    threshold = 0.7 if assertion.get("threshold") is None else assertion["threshold"]
    checks = [c for text in criteria for c in _scored(text.strip(), negated, assertion, threshold)]
    return checks + [(DIFFERS, "each criterion must pass, not their mean")] * (len(criteria) > 1)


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
    if not isinstance(value, dict) or value.get("mode", "partial") not in ("partial", "exact"):
        raise NotConverted("only a partial or an exact match converts")
    tool = _tool(value, "args", "arguments", "mode")
    args = value.get("args", value.get("arguments"))
    args = no_further_keys(args) if value.get("mode") == "exact" else as_data(args)
    return [("called", {"tool": tool, "args": args})]


def _refuse_negation(negated: bool) -> None:
    if negated:
        raise NotConverted("no check tests its opposite")


CONVERTERS: dict[str, Callable[[Any, bool, Assertion], Checks]] = {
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
    "contains-json": _contains_json,
    "word-count": _word_count,
    "latency": _limit("max_seconds", 1000),
    "cost": _limit("max_cost", 1),
    "llm-rubric": _rubric,
    "g-eval": _g_eval,
    "model-graded-closedqa": _criterion,
    "factuality": _factuality,
    "model-graded-factuality": _factuality,
    "trajectory:tool-used": _tool_used,
    "trajectory:tool-sequence": _tool_sequence,
    "trajectory:tool-args-match": _tool_args,
}
