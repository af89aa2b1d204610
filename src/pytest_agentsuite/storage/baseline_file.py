"""The stored format of a baseline."""

import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import Field

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Key, PerAttempt, Tally
from pytest_agentsuite.records.run import Baseline, Entry, Versions
from pytest_agentsuite.records.setup import Setup, setups_from
from pytest_agentsuite.storage import document
from pytest_agentsuite.storage.formats import (
    RESOLVE,
    check_format,
    stored,
    validated,
    versions_data,
)

FORMAT = 1
_CASE_KEYS = ("case", "agent", "area", "outcome", "passes", "attempts", "definition")


class Conflict(SuiteError):
    """Git could not merge the file. Replacing it would drop the passes of both sides."""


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
    if any(entry.per_attempt for entry in entries):
        lists["per_attempt"] = (
            stored(entry, "case", "agent")
            | entry.per_attempt._asdict()
            | ({"accepted": entry.accepted._asdict()} if entry.accepted else {})
            for entry in entries
            if entry.per_attempt
        )
    if scored := [entry for entry in entries if entry.score is not None]:
        lists["scores"] = (stored(entry, "case", "agent", "score") for entry in scored)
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
class _PerAttemptLine:
    case: str
    agent: str
    tokens: float | None
    cost: float | None
    accepted: PerAttempt | None = None


@dataclasses.dataclass(slots=True)
class _ScoreLine:
    case: str
    agent: str
    score: Annotated[float, Field(ge=0, le=1)]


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
    per_attempt: list[_PerAttemptLine] = dataclasses.field(default_factory=list)
    scores: list[_ScoreLine] = dataclasses.field(default_factory=list)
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


def _read_figures(file: _BaselineFile, entries: dict[Key, Entry]) -> None:
    for spent in file.spend:
        if entry := entries.get(Key(spent.case, spent.agent)):
            entry.tokens, entry.cost, entry.spent_on = spent.tokens, spent.cost, spent.spent_on
    for line in file.per_attempt:
        if entry := entries.get(Key(line.case, line.agent)):
            entry.per_attempt, entry.accepted = PerAttempt(line.tokens, line.cost), line.accepted
    for scored in file.scores:
        if entry := entries.get(Key(scored.case, scored.agent)):
            entry.score = scored.score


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
        _read_figures(file, entries)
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
