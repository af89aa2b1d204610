"""pydantic-evals datasets, as ``Dataset.to_file`` writes them."""

import glob
from collections.abc import Callable
from datetime import timedelta
from inspect import signature
from typing import Any

import yaml
from pydantic import TypeAdapter

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import (
    DIFFERS,
    NOTE,
    Checks,
    Converted,
    Draft,
    NotConverted,
    slug,
    unrestricted,
)
from pytest_agentsuite.importers.equivalents import as_data, exactly, in_any_case, no_further_keys
from pytest_agentsuite.records.matching import IS
from pytest_agentsuite.records.values import Bare, as_text, parsed

_COSMETIC = ("evaluation_name", "model", "model_settings", "include_input")
_FAILED_CALLS = (DIFFERS, "a call that raised counts too")
_NO_SCORE = "LLMJudge keeps its verdict; to see its score in place of that, add a min_score"


def is_dataset(data: Any) -> bool:
    cases = data.get("cases") if isinstance(data, dict) else None
    return isinstance(cases, list) and any(isinstance(c, dict) and "inputs" in c for c in cases)


def convert(dataset: dict[str, Any], name: str, area: str) -> Converted:
    converted = unrestricted(area)
    for spec in _evaluators(dataset, "report_evaluators", name):
        converted.lost.append(f"{_split(spec)[0]} (it judges a whole report)")
    for number, given in enumerate(dataset["cases"], 1):
        if not isinstance(given, dict) or "inputs" not in given:
            line = dataset["cases"].lines[number - 1]
            raise SuiteError(f'{name}:{line}: this case has no "inputs"; add them')
        case = _plain(given, name)
        title = "" if case.get("name") is None else str(given["name"])
        is_id = title.isprintable() and title == title.strip() != "*" and "::" not in title
        wanted = (title if is_id else slug(title)) or f"{area}-{number}"
        draft = Draft({"id": converted.new_id(wanted), "input": case["inputs"]})
        expected = case.get("expected_output")
        specs = [*_evaluators(dataset, "evaluators", name), *_evaluators(given, "evaluators", name)]
        for spec in specs:
            _evaluate(draft, spec, expected)
        if not specs and expected is not None:
            draft.add(_equals(None, expected), "expected_output")
            draft.lose("the evaluators", None, "the file has none, so equals is used")
        converted.drafts.append(draft)
    return converted


def _plain(node: Any, name: str) -> Any:
    """Data as pydantic-evals reads it. In its YAML, 1e5 is a text and yes is true."""
    if isinstance(node, dict):
        return {key: _plain(item, name) for key, item in node.items()}
    if isinstance(node, list):
        return [_plain(item, name) for item in node]
    is_yaml = not name.lower().endswith(".json")
    return yaml.safe_load(str(node)) if is_yaml and isinstance(node, Bare) else parsed(node)


def _evaluators(holder: dict[str, Any], key: str, name: str) -> list[Any]:
    specs = _plain(holder.get(key), name) or []
    if not isinstance(specs, list):
        raise SuiteError(f"{name}:{getattr(holder, 'line', 1)}: {key} must be a list, like [a, b]")
    return specs


def _split(spec: Any) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    """An evaluator's name and arguments. It may give none, its first, or a mapping of them."""
    if not isinstance(spec, dict) or len(spec) != 1:
        return as_text(spec), (), {}
    ((name, value),) = spec.items()
    return (name, (), value) if isinstance(value, dict) else (name, (value,), {})


def _evaluate(draft: Draft, spec: Any, expected: Any) -> None:
    name, args, kwargs = _split(spec)
    shown = args[0] if args else kwargs or None
    kwargs = {key: value for key, value in kwargs.items() if key not in _COSMETIC}
    try:
        if not (converter := _CONVERTERS.get(name)):
            raise NotConverted("it has no equivalent check")
        try:
            signature(converter).bind(expected, *args, **kwargs)
        except TypeError as error:
            raise NotConverted(error) from None
        draft.add(converter(expected, *args, **kwargs), name)
    except NotConverted as error:
        draft.lose(name, shown, error)


def _equals(_: Any, /, value: Any) -> Checks:
    return exactly(value) if isinstance(value, str) else [("equals", as_data(value))]


def _equals_expected(expected: Any, /) -> Checks:
    return [] if expected is None else _equals(None, expected)


def _contains(
    expected: Any, /, value: Any, case_sensitive: bool = True, as_strings: bool = False
) -> Checks:
    """``Contains`` depends on the answer's type, which we guess from the expected output."""
    if as_strings and (
        isinstance(value, dict | list | bool | None) or isinstance(expected, dict | list | bool)
    ):
        raise NotConverted("it compares Python's spelling of data")
    if as_strings or (isinstance(value, str) and not isinstance(expected, dict | list)):
        return [("contains", str(value))] if case_sensitive else in_any_case([str(value)])
    if isinstance(expected, dict) and isinstance(value, str):
        return [("schema", {"type": "object", "required": [value]})]
    if isinstance(expected, list) or not isinstance(value, dict):
        return [("schema", {"type": "array", "contains": {"const": value}})]
    return [("json", _these_keys(value))]


def _these_keys(value: Any) -> Any:
    """A mapping that may have further keys, but whose values may not."""
    if not isinstance(value, dict) or IS in value:
        return as_data(value)
    return {key: no_further_keys(item) for key, item in value.items()}


def _max_duration(_: Any, /, seconds: Any) -> Checks:
    try:
        return [("max_seconds", TypeAdapter(timedelta).validate_python(seconds).total_seconds())]
    except ValueError:
        raise NotConverted("its value is not a duration") from None


def _judge(
    expected: Any,
    /,
    rubric: Any,
    include_expected_output: bool = False,
    score: Any = False,
    assertion: Any = None,
) -> Checks:
    keys = {"reference": expected} if include_expected_output and expected is not None else {}
    if assertion is False:
        raise NotConverted("it gives a score, and cannot fail; add it as a judge with a min_score")
    checks: Checks = [("judge", {"rubric": rubric, **keys} if keys else rubric)]
    return checks if score is False else [*checks, (NOTE, _NO_SCORE)]


def _tools(
    _: Any, /, expected_tools: Any, allow_extra: bool = False, include_failed: bool = False
) -> Checks:
    if not isinstance(expected_tools, list):
        raise NotConverted("its tools are not a list")
    names = [glob.escape(str(tool)) for tool in expected_tools]
    checks: Checks = [("called", names)] if names else []
    checks += [] if allow_extra else [("max_calls", len(names))]
    return checks if include_failed else [*checks, _FAILED_CALLS]


def _arguments(
    _: Any,
    /,
    tool_name: Any,
    expected_arguments: Any,
    match_mode: str = "subset",
    occurrence: Any = None,
    include_failed: bool = False,
) -> Checks:
    if match_mode not in ("subset", "exact"):
        raise NotConverted("only a subset or an exact match converts")
    args = (no_further_keys if match_mode == "exact" else _these_keys)(expected_arguments)
    call = {"tool": glob.escape(str(tool_name)), "args": args}
    checks: Checks = [("called", call), (DIFFERS, "any call may match")]
    return checks if include_failed else [*checks, _FAILED_CALLS]


def _max_calls(_: Any, /, max_calls: Any, include_failed: bool = True) -> Checks:
    checks: Checks = [("max_calls", max_calls)]
    return checks if include_failed else [*checks, _FAILED_CALLS]


_CONVERTERS: dict[str, Callable[..., Checks]] = {
    "Equals": _equals,
    "EqualsExpected": _equals_expected,
    "Contains": _contains,
    "MaxDuration": _max_duration,
    "LLMJudge": _judge,
    "ToolCorrectness": _tools,
    "ArgumentCorrectness": _arguments,
    "MaxToolCalls": _max_calls,
}
