"""Checks on the answer, as text and as data."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from pytest_agentsuite.checks.evaluate import Mismatch, reads
from pytest_agentsuite.checks.expected import Expected
from pytest_agentsuite.checks.observation import Observation, known_calls
from pytest_agentsuite.checks.patterns import Pattern, Search, traits
from pytest_agentsuite.parsing.validation import Several, Text
from pytest_agentsuite.records.matching import (
    Matcher,
    Spent,
    choices,
    holds_matcher,
    is_not,
    is_optional,
    mismatch,
    none_fits,
    written,
)
from pytest_agentsuite.records.values import Snapshot, look_alikes, loose, normal


def parse_answer(text: str) -> Any:
    """Parse JSON, also from inside a Markdown code fence. Raises `ValueError`."""
    text = text.lstrip("\ufeff").strip()
    if fence := re.match(r"`{3,}|~{3,}", text):
        # The closing fence may be longer than the opening one, or missing.
        text = text[fence.end() :]
        text = text.rstrip(fence[0][0]) if text.endswith(fence[0]) else text
        # The first line only describes the block. Some models start the JSON on it anyway.
        with contextlib.suppress(ValueError):
            return _loads(re.sub(r"^\w*", "", text))
        text = re.sub(r"^[^\r\n]*", "", text)
    return _loads(text)


def _loads(text: str) -> Any:
    try:
        return Snapshot().of(json.loads(text))
    except RecursionError:
        raise ValueError("it is nested too deep") from None


def answer_data(seen: Observation) -> Any:
    if type(seen.output) is not str:
        return seen.output
    try:
        return parse_answer(seen.output)
    except ValueError as error:
        raise Mismatch(f"the answer is not JSON: {error}", actual=seen.output) from None


_LONG = 400
"""A report may cut a longer text, so a failed check also gives the part that matters."""
Form = Callable[[str], str]
_ESCAPE = re.compile(r"\\(u....|.)")


def _given(value: Any) -> Any:
    if value is None:
        raise ValueError("has no value")
    return value


def _visible(text: str) -> str:
    if not loose(text):
        raise ValueError("has only invisible characters, which are ignored; use contains or regex")
    return text


Given = Annotated[Expected, AfterValidator(_given)]
"""Any expected value, but not a key left blank."""
LooseTexts = Annotated[Several[Annotated[Text, AfterValidator(_visible)]], Field(min_length=1)]
Texts = Annotated[Several[Text], Field(min_length=1)]
Patterns = Annotated[Several[Pattern], Field(min_length=1)]


def matcher_doubts(expected: Any, _: object = None) -> Iterator[str]:
    """Inside data, a pattern that matches every text still requires its key and some text."""
    for value, _subset in choices(expected):
        if pattern := getattr(value, "only_pattern", ""):
            yield from pattern_doubts([pattern])


@reads("answer", cell="as typed", doubts=matcher_doubts)
def equals(seen: Observation, expected: Given) -> None:
    if type(seen.output) is str and isinstance(expected, str | Matcher):
        text_equals(seen.output, expected, "the answer")
    else:
        _data_matches(expected, answer_data(seen), subset=False, narrow=holds_matcher(expected))


def _json_doubts(expected: Any, _: object) -> Iterator[str]:
    if ({}, True) in choices(expected):
        yield "{} matches every mapping; name the keys that you expect, or use equals: {}"


@reads("answer", doubts=_json_doubts)
def json_subset(seen: Observation, expected: Given) -> None:
    narrow = len(seen.text) > _LONG or holds_matcher(expected)
    _data_matches(expected, answer_data(seen), subset=True, narrow=narrow)


def _data_matches(expected: Any, actual: Any, *, subset: bool, narrow: bool) -> None:
    """With ``narrow``, keep only the part that differs. A diff would mark every matcher."""
    if problem := mismatch(expected, actual, subset=subset):
        if narrow:
            expected, actual = _at_the_mismatch(expected, actual, subset)
        raise Mismatch(problem, expected=written(expected), actual=actual)


def _at_the_mismatch(expected: Any, actual: Any, subset: bool) -> tuple[Any, Any]:
    """The two values at the path that `mismatch` names."""
    pairs: list[tuple[Any, Any]] = []
    if len(options := choices(expected, subset)) == 1:
        [(expected, subset)] = options
    if isinstance(expected, dict) and isinstance(actual, dict):
        needed = (key for key in expected if key in actual or not is_optional(expected[key]))
        pairs = [(expected[key], actual[key]) for key in takewhile(actual.__contains__, needed)]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = list(zip(expected, actual, strict=True))
    wrong = next((pair for pair in pairs if mismatch(*pair, subset=subset)), None)
    return _at_the_mismatch(*wrong, subset) if wrong else (expected, actual)


@reads("answer", cell="one text")
def contains(seen: Observation, texts: Texts) -> None:
    text_contains(_readings(seen), texts, "the answer")


@reads("answer", cell="one text")
def not_contains(seen: Observation, texts: Texts) -> None:
    text_lacks(_readings(seen), texts, "the answer")


@reads("answer", cell="one text")
def icontains(seen: Observation, texts: LooseTexts) -> None:
    text_contains(_readings(seen), texts, "the answer", loose)


@reads("answer", cell="one text")
def not_icontains(seen: Observation, texts: LooseTexts) -> None:
    text_lacks(_readings(seen), texts, "the answer", loose)


def pattern_doubts(patterns: Sequence[str], _: object = None) -> Iterator[str]:
    for pattern in patterns:
        if traits(pattern).matches_all:
            yield f"/{pattern}/ matches every text, so it cannot fail; make it require something"


@reads("answer", cell="text", doubts=pattern_doubts)
def regex(seen: Observation, patterns: Patterns) -> None:
    text_matches(_readings(seen), patterns, "the answer")


def require_answer(seen: Observation) -> None:
    """Fail if the agent gave nothing at all, as an empty answer would pass ``not_contains``."""
    if seen.output is None and seen.findings is None and not known_calls(seen):
        raise Mismatch("there is no answer: the agent returned nothing and called no tool")


def _readings(seen: Observation) -> list[str]:
    """The answer as text. Data has a second reading: its JSON with the strings unescaped."""
    require_answer(seen)
    text = seen.text
    if isinstance(seen.output, str) or "\\" not in text:
        return [text]
    return [text, _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)]


def text_equals(text: str, expected: str | Matcher, what: str) -> None:
    if isinstance(expected, Matcher):
        if problem := text_mismatch(expected, text, subset=False, what=what, path="$", spent={}):
            raise Mismatch(problem, expected=expected.written, actual=text)
        return
    wanted, actual = normal(expected).strip(), normal(text).strip()
    if wanted != actual:
        problem = f"{what} is not the expected text{look_alikes(wanted, actual)}"
        raise Mismatch(problem, expected=str(expected), actual=text)


def text_mismatch(
    expected: Any, text: str, *, subset: bool, what: str, path: str, spent: Spent
) -> str | None:
    """Compare a whole text, without the white space around it, or else the JSON in it."""
    problems: list[str] = []
    data: Any = text
    for value, inexact in choices(expected, subset):
        if isinstance(value, str):
            wanted, actual = normal(value).strip(), normal(text).strip()
            if wanted == actual:
                return None
            problem: str | None = is_not(what, text, f'"{value}"') + look_alikes(wanted, actual)
        elif isinstance(value, Matcher) and value.reads_text:
            problem = value.mismatch(text.strip(), inexact, what, spent)
        else:
            data = _data_in(text) if data is text else data
            at = path if isinstance(data, dict | list) else what
            problem = mismatch(value, data, subset=inexact, path=at, spent=spent)
        if not problem:
            return None
        problems.append(problem)
    if len(problems) > 1 and not isinstance(data, dict | list):
        return is_not(what, text, str(expected))
    return none_fits(problems)


def _data_in(text: str) -> Any:
    try:
        return parse_answer(text)
    except ValueError:
        return text


def text_contains(
    readings: Sequence[str], wanted: Sequence[str], what: str, form: Form = normal
) -> None:
    texts = [form(text) for text in readings]
    absent = [
        f'"{part}"{look_alikes(form(part), texts[-1], lambda part, text: part in text)}'
        for part in wanted
        if not any(form(part) in text for text in texts)
    ]
    if absent:
        raise Mismatch(f"{what} lacks {', '.join(absent)}", actual=readings[0])


def text_lacks(
    readings: Sequence[str], unwanted: Sequence[str], what: str, form: Form = normal
) -> None:
    texts = [form(text) for text in readings]
    if present := [f'"{part}"' for part in unwanted if any(form(part) in t for t in texts)]:
        lines = enumerate(readings[0].split("\n"), 1) if len(readings[0]) > _LONG else ()
        held = (f"line {n}: {x}" for n, x in lines if any(form(u) in form(x) for u in unwanted))
        detail = next(held, "") if "\n" in readings[0].strip() else ""
        raise Mismatch(f"{what} holds {', '.join(present)}", actual=readings[0], detail=detail)


def text_matches(readings: Sequence[str], patterns: Sequence[str], what: str) -> None:
    search, unmatched = Search(), []
    for pattern in patterns:
        if not search.finds_in_answer(pattern, readings):
            unmatched.append(f"/{pattern}/")
            # The hint tries changed patterns. If one is invalid or slow, the check still failed.
            with contextlib.suppress(Exception):
                if not traits(pattern).only_forbids:
                    unmatched[-1] += look_alikes(pattern, readings[-1], search.finds)
    if unmatched:
        raise Mismatch(f"{what} does not match {', '.join(unmatched)}", actual=readings[0])
