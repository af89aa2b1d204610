"""Checks on the answer as data."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_agentsuite.checks.answer import Given
from pytest_agentsuite.checks.evaluate import Mismatch, doubted_by
from pytest_agentsuite.model.matching import mismatch
from pytest_agentsuite.model.values import Snapshot, parsed
from pytest_agentsuite.runtime.observation import Observation


def parse_answer(text: str) -> Any:
    """JSON, which models like to put in a Markdown code fence. Raises `ValueError`."""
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


def _json_doubts(expected: Any, _: object) -> Iterator[str]:
    if expected == {}:
        yield "{} matches every mapping; name the keys that you expect, or use equals: {}"


@doubted_by(_json_doubts)
def json_subset(seen: Observation, expected: Given) -> None:
    actual = answer_data(seen)
    if problem := mismatch(expected, actual, subset=True):
        raise Mismatch(problem, expected=parsed(expected), actual=actual)
