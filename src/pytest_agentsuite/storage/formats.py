"""What the stored formats share, and a row of ``results.jsonl``."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import (
    FOR_REGRADES,
    Attempt,
    Brief,
    CheckResult,
    ModelCall,
    Part,
    PerAttempt,
    Result,
    ToolCall,
    Turn,
)
from pytest_agentsuite.records.run import Entry, Versions
from pytest_agentsuite.records.setup import setups_of
from pytest_agentsuite.records.spend import note_replay
from pytest_agentsuite.records.tape import Head, Tape, Taped
from pytest_agentsuite.records.values import Bare, map_texts
from pytest_agentsuite.storage import encode

T = TypeVar("T")

RESOLVE = 'run "agentsuite resolve"'


class NewerFormat(SuiteError):
    """A later release wrote the file, so we must neither read nor replace it."""


def check_format(data: Any, name: str, ours: int) -> None:
    """Raises `ValueError` if the data has no format number, and `NewerFormat` if it is too new."""
    number = data.get("format") if isinstance(data, dict) else None
    if type(number) is not int or number < 1:
        raise ValueError("it has no format number")
    if number > ours:
        raise NewerFormat(
            f"{name}: has format {number}, and this release reads up to {ours}; "
            "upgrade pytest-agentsuite"
        )


def stored(record: object, *keys: str) -> dict[str, Any]:
    """These fields of a record, as data to store."""
    return {key: getattr(record, key) for key in keys}


def figures(record: Brief | Entry, *keys: str) -> dict[str, Any]:
    """Its score and these `PerAttempt` fields, as far as it has them."""
    found = {key: value._asdict() for key in keys if (value := getattr(record, key))}
    return found if record.score is None else {"score": record.score} | found


_adapter: Callable[[Any], Callable[[Any], Any]] = functools.cache(
    lambda kind: TypeAdapter(kind).validate_python
)


def validated(kind: type[T], data: Any) -> T:
    """Stored data as a record. Raises `ValueError`, which names the first value that is wrong."""
    try:
        return cast(T, _adapter(kind)(data))
    except ValidationError as failure:
        error = failure.errors(include_url=False)[0]
    *parents, key = error["loc"] or ["content"]
    holder = ".".join(map(str, parents)) or "it"
    if error["type"] == "missing":
        raise ValueError(f"{key!r} is missing from {holder}")
    name = f"the {key}" if isinstance(key, str) else "the item"
    raise ValueError(f"{holder} has {name} {error['input']!r:.40}, which is not valid")


def versions_data(versions: Versions) -> dict[str, Any]:
    return {k: v for k, v in dataclasses.asdict(versions).items() if k != "watched" or v}


_IF_SET = ("tapes", "replayed", "miss", "if_live")
"""An attempt has these keys only if they say something."""
_OF_A_REPAIR = ("diff", "verify_log")
_OF_FINDINGS = ("located", "comments")
_UNLESS_NONE = (
    *("answer_tokens", "state_changes", "ended_by", "last_words", "kept_workspaces"),
    *_OF_A_REPAIR,
    *_OF_FINDINGS,
)
_FROM_ATTEMPTS = ("tries", "failed_at", "setups", "at_max_turns", *_IF_SET)
_OPTIONAL = ("mark", "score", "per_attempt", "judge_spent", *_OF_FINDINGS, *_FROM_ATTEMPTS)
_BRIEF_KEYS = [f.name for f in dataclasses.fields(Brief) if f.name not in _OPTIONAL]
_UNWATCHED_CALL_KEYS = [f.name for f in dataclasses.fields(ToolCall) if f.name != "pinned"]
_EVIDENCE = ("output", "tool_calls", "checks", *_OF_A_REPAIR)
"""For the attempt that is shown, these are stored at the top of the row and not in the attempt."""


def encode_row(result: Result) -> str:
    brief, shown = result.brief, result.shown
    row = stored(brief, *_BRIEF_KEYS, "located")
    if brief.comments is not None:
        row["comments"] = brief.comments
    if brief.mark:
        row["mark"] = brief.mark
    if brief.judge_spent:
        row["judge_spent"] = True
    row |= figures(brief, "per_attempt")
    row |= stored(result, "input", "given") | {"output": None, "tool_calls": None, "checks": []}
    row["attempts"] = attempts = [attempt_data(attempt) for attempt in result.attempts]
    for attempt, data in zip(result.attempts, attempts, strict=True):
        if attempt is shown:
            row.update({key: data.pop(key) for key in _EVIDENCE if key in data})
    return encode(row)


def attempt_data(attempt: Attempt) -> dict[str, Any]:
    calls = attempt.tool_calls
    data = vars(attempt) | {
        "tool_calls": None if calls is None else [vars(call) for call in calls],
        "checks": [_lean(check, "failed_turn") for check in attempt.checks],
        "turns": [_lean(turn, *FOR_REGRADES) for turn in attempt.turns],
    }
    for key in _IF_SET:
        if not data[key]:
            del data[key]
    for key in _UNLESS_NONE:
        if data[key] is None:
            del data[key]
    if parts := data.pop("conversations"):
        data["conversations"] = [vars(part) for part in parts]
    if attempt.tapes:
        data["tapes"] = [tape_data(tape) for tape in attempt.tapes]
    if attempt.model_calls is None:
        del data["model_calls"], data["versions"]
        if calls:
            data["tool_calls"] = [stored(call, *_UNWATCHED_CALL_KEYS) for call in calls]
    else:
        data["model_calls"] = [vars(call) for call in attempt.model_calls]
    return data


def _lean(record: CheckResult | Turn, *optional: str) -> dict[str, Any]:
    """Its fields, but for the optional ones that are not set."""
    data = vars(record).copy()
    for key in optional:
        if data[key] is None or data[key] is False:
            del data[key]
    return data


def tape_data(tape: Tape) -> dict[str, Any]:
    return vars(tape) | {"heads": [*map(vars, tape.heads)], "calls": [*map(vars, tape.calls)]}


def tape_from(data: dict[str, Any]) -> Tape:
    nested: dict[str, Any] = {
        "heads": [Head(**head) for head in data["heads"]],
        "calls": [Taped(**call) for call in data["calls"]],
    }
    return Tape(**(data | nested))


def brief_from(row: dict[str, Any]) -> Brief:
    brief = Brief(**{key: row[key] for key in _BRIEF_KEYS}, tries=len(row["attempts"]))
    brief.mark, brief.score = row.get("mark"), row.get("score")
    brief.located, brief.comments = row.get("located"), row.get("comments")
    brief.judge_spent = row.get("judge_spent", False)
    if "per_attempt" in row:
        brief.per_attempt = PerAttempt(**row["per_attempt"])
    live = [one for one in row["attempts"] if not one.get("replayed")] or row["attempts"]
    brief.at_max_turns = sum(one.get("ended_by") == "max_turns" for one in live)
    if brief.passes < brief.tries:
        brief.failed_at = tuple(n for n, one in enumerate(live, 1) if one["outcome"] != "passed")
    brief.setups = setups_of(attempt.get("versions") for attempt in row["attempts"])
    if (first := row["attempts"][:1]) and not first[0].keys().isdisjoint(_IF_SET[1:]):
        note_replay(brief, [Attempt(0, 0, **_replay_data(one)) for one in row["attempts"]])
    if brief.outcome not in ("passed", "failed", "error", "skipped"):
        raise ValueError(f"its outcome is {brief.outcome!r}")
    return brief


def _replay_data(attempt: dict[str, Any]) -> dict[str, Any]:
    return {key: attempt[key] for key in ("usage", "cost", *_IF_SET[1:]) if key in attempt}


def result_from(row: dict[str, Any]) -> Result:
    shown = {key: row[key] for key in _EVIDENCE if key in row or key not in _OF_A_REPAIR}
    attempts = [attempt_from(one if "checks" in one else shown | one) for one in row["attempts"]]
    return Result(brief_from(row), row["input"], attempts, row["given"])


def attempt_from(data: dict[str, Any]) -> Attempt:
    if decimals := set(data.get("decimals", ())):
        data = map_texts(data, lambda text: Bare(text) if text in decimals else text)
    calls = data["tool_calls"]
    nested: dict[str, Any] = {
        "tool_calls": calls and [ToolCall(**call) for call in calls],
        "checks": [CheckResult(**check) for check in data["checks"]],
        "turns": [Turn(**turn) for turn in data["turns"]],
    }
    if "model_calls" in data:
        nested["model_calls"] = [ModelCall(**call) for call in data["model_calls"]]
    if "conversations" in data:
        nested["conversations"] = [Part(**part) for part in data["conversations"]]
    if "tapes" in data:
        nested["tapes"] = [tape_from(tape) for tape in data["tapes"]]
    if "if_live" in data:
        nested["if_live"] = tuple(data["if_live"])
    return Attempt(**(data | nested))
