"""The stored formats: a baseline file, and a row of ``results.jsonl``."""

import dataclasses
import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import (
    Attempt,
    Brief,
    CheckResult,
    Key,
    ModelCall,
    Result,
    Setup,
    Tally,
    ToolCall,
    Turn,
    setups_from,
    setups_of,
)
from pytest_agentsuite.records.run import Baseline, Entry, Versions
from pytest_agentsuite.records.spend import note_replay
from pytest_agentsuite.records.tape import Head, Tape, Taped
from pytest_agentsuite.records.values import Bare, map_texts
from pytest_agentsuite.storage import document, encode

T = TypeVar("T")

FORMAT = 1
RESOLVE = 'run "agentsuite resolve"'
_CASE_KEYS = ("case", "agent", "area", "outcome", "passes", "attempts", "definition")


class NewerFormat(SuiteError):
    """A later release wrote the file, so we must neither read nor replace it."""


class Conflict(SuiteError):
    """Git could not merge the file. Replacing it would drop the passes of both sides."""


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


def encode_baseline(baseline: Baseline) -> Iterator[bytes]:
    entries = sorted(baseline.entries.values(), key=lambda entry: (entry.agent, entry.case))
    head = {
        "format": FORMAT,
        "run": baseline.run,
        "versions": versions_data(baseline.versions),
    }
    cases = (stored(entry, *_CASE_KEYS) for entry in entries)
    # In a list of its own, so that a case's line changes only when its outcome does.
    spenders = (entry for entry in entries if entry.tokens is not None or entry.cost)
    spend = (
        stored(entry, "case", "agent", "tokens", "cost", *["spent_on"] * bool(entry.spent_on))
        for entry in spenders
    )
    lists: dict[str, Iterable[Any]] = {"cases": cases, "spend": spend}
    if any(entry.recorded for entry in entries):
        lists["recorded"] = (
            stored(entry, "case", "agent") | entry.recorded._asdict()
            for entry in entries
            if entry.recorded
        )
    # One line for each setup and not for each case, so that an edited prompt changes few lines.
    users = defaultdict(list)
    for entry in entries:
        for setup in entry.setups if entry.agent in baseline.versions.watched else ():
            users[entry.agent, setup].append(entry.case)
    if users:
        lists["setups"] = (
            {"agent": agent, **setup._asdict(), "cases": users[agent, setup]}
            for agent, setup in sorted(users, key=lambda key: (key[0], users[key][0], key[1]))
        )
    if ties := baseline.fingerprints:
        tied = (entry for entry in entries if entry.key in ties)
        lists["transcripts"] = (
            {"case": entry.case, "agent": entry.agent, "fingerprint": ties[entry.key]}
            for entry in tied
        )
    if baseline.texts:
        lists["texts"] = ({"version": v, "file": f} for v, f in sorted(baseline.texts.items()))
    return document(head, lists)


@dataclasses.dataclass(slots=True)
class _SetupLine:
    agent: str
    prompt: str
    model: str
    tools: str
    replaced: bool
    cases: list[str]


@dataclasses.dataclass(slots=True)
class _Spend:
    case: str
    agent: str
    tokens: int | None
    cost: float | None
    spent_on: int | None = None


@dataclasses.dataclass(slots=True)
class _Recorded:
    case: str
    agent: str
    passes: int
    attempts: int


@dataclasses.dataclass
class _BaselineFile:
    versions: Versions
    cases: list[Entry]
    spend: list[_Spend] = dataclasses.field(default_factory=list)
    recorded: list[_Recorded] = dataclasses.field(default_factory=list)
    setups: list[_SetupLine] = dataclasses.field(default_factory=list)
    run: str | None = None


def _read_file_lists(data: dict[str, Any], baseline: Baseline) -> None:
    """Read which transcripts are the baseline's. Their names become paths, so they are checked."""
    try:
        ties = {Key(t["case"], t["agent"]): t["fingerprint"] for t in data.get("transcripts", ())}
        texts = {text["version"]: text["file"] for text in data.get("texts", ())}
        names = [*ties.values(), *(name.removeprefix("text-") for name in texts.values())]
        if names and not "".join(names).isalnum():
            raise TypeError
    except (TypeError, KeyError, AttributeError):
        raise ValueError("its list of transcripts or of texts is not valid") from None
    baseline.fingerprints = {key: ties[key] for key in baseline.entries if key in ties}
    baseline.texts = texts


def _checked_tally(line: Entry | _Recorded) -> Tally:
    if not 0 <= line.passes <= line.attempts:
        key = Key(line.case, line.agent)
        raise ValueError(f"{key} has {line.passes} passes in {line.attempts} attempts")
    return Tally(line.passes, line.attempts)


def decode_baseline(text: str, name: str) -> Baseline:
    try:
        data = json.loads(text)
        check_format(data, name, FORMAT)
        file = validated(_BaselineFile, data)
        entries: dict[Key, Entry] = {}
        for entry in file.cases:
            if entries.setdefault(entry.key, entry) is not entry:
                raise ValueError(f"{entry.key} is in it twice")
            if entry.outcome == "error":
                raise ValueError(f"{entry.key} has the outcome 'error'")
            _checked_tally(entry)
        for first in file.recorded:
            if holder := entries.get(Key(first.case, first.agent)):
                holder.recorded = _checked_tally(first)
        for line in file.spend:
            if spender := entries.get(Key(line.case, line.agent)):
                spender.tokens, spender.cost = line.tokens, line.cost
                spender.spent_on = line.spent_on
        for used in file.setups:
            setup = Setup(used.prompt, used.model, used.tools, used.replaced)
            for case in used.cases:
                if user := entries.get(Key(case, used.agent)):
                    user.setups = setups_from([*user.setups, setup])
        baseline = Baseline(entries, file.versions, file.run)
        _read_file_lists(data, baseline)
        return baseline
    except json.JSONDecodeError as error:
        name += f":{error.lineno}"
        if re.search(r"(?m)^<<<<<<< ", text):
            raise Conflict(
                f"{name}: the baseline is corrupt: it holds a merge conflict; {RESOLVE} during "
                "the merge, or restore it from version control"
            ) from None
        problem = f"it is not JSON ({error.msg})"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise SuiteError(
        f"{name}: the baseline is corrupt: {problem}; restore it from version control, "
        "or record it again with --save-baseline on a commit that you trust"
    )


_IF_SET = ("tapes", "replayed", "miss", "if_live")
"""An attempt has these keys only if they say something."""
_FROM_ATTEMPTS = ("tries", "failed_at", "setups", *_IF_SET)
_BRIEF_KEYS = [f.name for f in dataclasses.fields(Brief) if f.name not in ("mark", *_FROM_ATTEMPTS)]
_UNWATCHED_CALL_KEYS = [f.name for f in dataclasses.fields(ToolCall) if f.name != "pinned"]
_EVIDENCE = ("output", "tool_calls", "checks")
"""For the attempt that is shown, these are stored at the top of the row and not in the attempt."""


def encode_row(result: Result) -> str:
    brief, shown = result.brief, result.shown
    row = stored(brief, *_BRIEF_KEYS)
    if brief.mark:
        row["mark"] = brief.mark
    row |= stored(result, "input", "given") | {"output": None, "tool_calls": None, "checks": []}
    row["attempts"] = attempts = [attempt_data(attempt) for attempt in result.attempts]
    for attempt, data in zip(result.attempts, attempts, strict=True):
        if attempt is shown:
            row.update({key: data.pop(key) for key in _EVIDENCE})
    return encode(row)


def attempt_data(attempt: Attempt) -> dict[str, Any]:
    calls = attempt.tool_calls
    data = vars(attempt) | {
        "tool_calls": None if calls is None else [vars(call) for call in calls],
        "checks": [vars(check) for check in attempt.checks],
        "turns": [vars(turn) for turn in attempt.turns],
    }
    for key in _IF_SET:
        if not data[key]:
            del data[key]
    if attempt.tapes:
        data["tapes"] = [tape_data(tape) for tape in attempt.tapes]
    if attempt.model_calls is None:
        del data["model_calls"], data["versions"]
        if calls:
            data["tool_calls"] = [stored(call, *_UNWATCHED_CALL_KEYS) for call in calls]
    else:
        data["model_calls"] = [vars(call) for call in attempt.model_calls]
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
    brief.mark = row.get("mark")
    if brief.passes < brief.tries:
        live = [one for one in row["attempts"] if not one.get("replayed")] or row["attempts"]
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
    shown = {key: row[key] for key in _EVIDENCE}
    attempts = [attempt_from(shown | attempt) for attempt in row["attempts"]]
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
    if "tapes" in data:
        nested["tapes"] = [tape_from(tape) for tape in data["tapes"]]
    if "if_live" in data:
        nested["if_live"] = tuple(data["if_live"])
    return Attempt(**(data | nested))
