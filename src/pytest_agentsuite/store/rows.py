"""The format of a row of ``results.jsonl``."""

import dataclasses
from typing import Any

from pytest_agentsuite.model.result import (
    Attempt,
    CheckResult,
    Exchange,
    Result,
    Score,
    ToolCall,
)
from pytest_agentsuite.model.values import Bare, map_texts
from pytest_agentsuite.store.files import encode

_SCORE_KEYS = [field.name for field in dataclasses.fields(Score) if field.name != "tries"]
_EVIDENCE = ("output", "tool_calls", "checks")
"""These stand at the top of the row for the attempt that is shown, and only there."""


def encode_row(result: Result) -> str:
    score, shown = result.score, result.shown
    row = {key: getattr(score, key) for key in _SCORE_KEYS}
    row |= {
        "input": result.input,
        "given": result.given,
        "output": None,
        "tool_calls": None,
        "checks": [],
    }
    row["attempts"] = attempts = [_attempt_data(attempt) for attempt in result.attempts]
    for attempt, data in zip(result.attempts, attempts, strict=True):
        if attempt is shown:
            row.update({key: data.pop(key) for key in _EVIDENCE})
    return encode(row)


def _attempt_data(attempt: Attempt) -> dict[str, Any]:
    calls = attempt.tool_calls
    return vars(attempt) | {
        "tool_calls": None if calls is None else [vars(call) for call in calls],
        "checks": [vars(check) for check in attempt.checks],
        "turns": [vars(turn) for turn in attempt.turns],
    }


def score_from(row: dict[str, Any]) -> Score:
    score = Score(**{key: row[key] for key in _SCORE_KEYS}, tries=len(row["attempts"]))
    if score.outcome not in ("passed", "failed", "error", "skipped"):
        raise ValueError(f"its outcome is {score.outcome!r}")
    return score


def result_from(row: dict[str, Any]) -> Result:
    shown = {key: row[key] for key in _EVIDENCE}
    attempts = [_attempt(shown | attempt) for attempt in row["attempts"]]
    return Result(score_from(row), row["input"], attempts, row["given"])


def _attempt(data: dict[str, Any]) -> Attempt:
    if decimals := set(data.get("decimals", ())):
        data = map_texts(data, lambda text: Bare(text) if text in decimals else text)
    calls = data["tool_calls"]
    nested: dict[str, Any] = {
        "tool_calls": calls and [ToolCall(**call) for call in calls],
        "checks": [CheckResult(**check) for check in data["checks"]],
        "turns": [Exchange(**turn) for turn in data["turns"]],
    }
    return Attempt(**(data | nested))
