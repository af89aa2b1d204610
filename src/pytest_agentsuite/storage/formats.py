"""The stored formats: a baseline file, and a row of ``results.jsonl``."""

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Attempt, Brief, CheckResult, Result, ToolCall, Turn
from pytest_agentsuite.records.run import Baseline, Entry, Versions
from pytest_agentsuite.records.values import Bare, map_texts
from pytest_agentsuite.storage import document, encode

FORMAT = 1


class NewerFormat(SuiteError):
    """A later release wrote the file, so that we must neither read nor replace it."""


def check_format(data: Any, name: str, ours: int) -> None:
    """Raises `ValueError` if it is none of ours, and `NewerFormat` if it is beyond us."""
    number = data.get("format") if isinstance(data, dict) else None
    if type(number) is not int or number < 1:
        raise ValueError("it has no format number")
    if number > ours:
        raise NewerFormat(
            f"{name}: has format {number}, and this release reads up to {ours}; "
            "upgrade pytest-agentsuite"
        )


def encode_baseline(baseline: Baseline) -> Iterator[bytes]:
    entries = sorted(baseline.entries.values(), key=lambda entry: (entry.agent, entry.case))
    head = {
        "format": FORMAT,
        "run": baseline.run,
        "versions": dataclasses.asdict(baseline.versions),
    }
    cases = (
        {
            "case": entry.case,
            "agent": entry.agent,
            "area": entry.area,
            "outcome": entry.outcome,
            "passes": entry.passes,
            "attempts": entry.attempts,
            "definition": entry.definition,
        }
        for entry in entries
    )
    # Apart from the cases, whose lines should change only when an outcome does.
    spend = (
        {"case": entry.case, "agent": entry.agent, "tokens": entry.tokens, "cost": entry.cost}
        for entry in entries
        if entry.tokens is not None or entry.cost
    )
    return document(head, {"cases": cases, "spend": spend})


def decode_baseline(text: str, name: str) -> Baseline:
    try:
        data = json.loads(text)
        check_format(data, name, FORMAT)
        baseline = Baseline({}, _versions(data["versions"]), _typed(data.get("run"), str, None))
        for line in _typed(data["cases"], list):
            entry = _entry(line)
            if baseline.entries.setdefault(entry.key, entry) is not entry:
                raise ValueError(f"{entry.key} is in it twice")
        for line in _typed(data.get("spend", []), list):
            if spender := baseline.entries.get((line["case"], line["agent"])):  # type: ignore[call-overload]
                spender.tokens = _typed(line["tokens"], int, None)
                spender.cost = _typed(line["cost"], float, int, None)
        return baseline
    except json.JSONDecodeError as error:
        conflict = re.search(r"(?m)^<<<<<<< ", text)
        name += f":{error.lineno}"
        problem = "it holds a merge conflict" if conflict else f"it is not JSON ({error.msg})"
    except KeyError as error:
        problem = f"{error} is missing"
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        problem = str(error)
    raise SuiteError(
        f"{name}: the baseline is corrupt: {problem}; restore it from version control, "
        "or record it again with --save-baseline on a commit that you trust"
    )


def _entry(line: dict[str, Any]) -> Entry:
    entry = Entry(
        _typed(line["case"], str),
        _typed(line["agent"], str),
        _typed(line["area"], str),
        line["outcome"],
        _typed(line["passes"], int),
        _typed(line["attempts"], int),
        _typed(line["definition"], str),
    )
    if entry.outcome not in ("passed", "failed", "skipped"):
        raise ValueError(f"{entry.key} has the outcome {entry.outcome!r}")
    if not 0 <= entry.passes <= entry.attempts:
        raise ValueError(f"{entry.key} has {entry.passes} passes in {entry.attempts} attempts")
    return entry


def _versions(data: dict[str, Any]) -> Versions:
    return Versions(
        _typed(data["plugin"], str),
        _typed(data["commit"], str, None),
        _typed(data["dirty"], bool, None),
        {
            agent: {name: _typed(value, str) for name, value in versions.items()}
            for agent, versions in data["agents"].items()
        },
    )


def _typed(value: Any, *kinds: type | None) -> Any:
    """By hand, as pydantic would take longer to set up than the rest of a small run."""
    if (None if value is None else type(value)) not in kinds:
        raise ValueError(f"{str(value)[:40]!r} is of the wrong type")
    return value


_SCORE_KEYS = [field.name for field in dataclasses.fields(Brief) if field.name != "tries"]
_EVIDENCE = ("output", "tool_calls", "checks")
"""These stand at the top of the row for the attempt that is shown, and only there."""


def encode_row(result: Result) -> str:
    brief, shown = result.brief, result.shown
    row = {key: getattr(brief, key) for key in _SCORE_KEYS}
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


def brief_from(row: dict[str, Any]) -> Brief:
    brief = Brief(**{key: row[key] for key in _SCORE_KEYS}, tries=len(row["attempts"]))
    if brief.outcome not in ("passed", "failed", "error", "skipped"):
        raise ValueError(f"its outcome is {brief.outcome!r}")
    return brief


def result_from(row: dict[str, Any]) -> Result:
    shown = {key: row[key] for key in _EVIDENCE}
    attempts = [_attempt(shown | attempt) for attempt in row["attempts"]]
    return Result(brief_from(row), row["input"], attempts, row["given"])


def _attempt(data: dict[str, Any]) -> Attempt:
    if decimals := set(data.get("decimals", ())):
        data = map_texts(data, lambda text: Bare(text) if text in decimals else text)
    calls = data["tool_calls"]
    nested: dict[str, Any] = {
        "tool_calls": calls and [ToolCall(**call) for call in calls],
        "checks": [CheckResult(**check) for check in data["checks"]],
        "turns": [Turn(**turn) for turn in data["turns"]],
    }
    return Attempt(**(data | nested))
