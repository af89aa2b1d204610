"""Checks on the state that the agent and its tools left."""

import itertools
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

from pytest_agentsuite import limits
from pytest_agentsuite.checks import answer
from pytest_agentsuite.checks.evaluate import Mismatch, reads
from pytest_agentsuite.checks.expected import ExpectedArgs
from pytest_agentsuite.checks.observation import NotStored, Observation, grading_of, store_of
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import Several, Text
from pytest_agentsuite.records.matching import mismatch
from pytest_agentsuite.records.state import Store
from pytest_agentsuite.records.state_changes import Path, changes, dotted
from pytest_agentsuite.records.values import Snapshot, as_text, composed, normal
from pytest_agentsuite.wording import count

_MOST_NAMED = 5
_EMPTY = "{$is: {exactly: {}}}"


def _says_something(expected: Any) -> Any:
    if expected == {}:
        raise ValueError("is empty, so it cannot fail; for no change, write state_changed_only: []")
    return expected


def _doubts(expected: Any, _: object, path: Path = ()) -> Iterator[str]:
    if not path:
        yield from answer.matcher_doubts(expected)
    if isinstance(expected, dict) and not expected:
        yield f"{dotted(path)}: {{}} fits every mapping; for an empty one, write {_EMPTY}"
    for key, value in expected.items() if isinstance(expected, dict) else ():
        yield from _doubts(value, _, (*path, key))


def _store(seen: Observation) -> Store:
    store = store_of(seen)
    if not (grading_of(seen).reaches_state or any(changes(store))):
        raise Unverifiable(
            "this agent cannot reach the state, so it never changes; "
            "serve the agent tools that take a State, with mcp: true"
        )
    return store


@reads("state", doubts=_doubts)
def state(
    seen: Observation, expected: Annotated[ExpectedArgs, AfterValidator(_says_something)]
) -> None:
    store = _store(seen)
    own = {key for key in expected if store.is_agents_own(key)}
    if own and grading_of(seen).is_stored:
        raise NotStored("needs the agent's own part of the state")
    now: dict[str, Any] = store.state
    if not isinstance(expected, dict):
        now = {key: now[key] for key in now if key in own or not store.is_agents_own(key)}
    if problem := mismatch(expected, _as_data(now, expected, "state"), subset=True, path="state"):
        raise Mismatch(problem.removeprefix("state."))  # The check's name comes before it.


def _as_data(value: Any, expected: Any, path: str) -> Any:
    """As much of the value as is expected, as an answer would be read. The rest may be huge."""
    if isinstance(expected, dict) and isinstance(value, dict):
        keys: dict[str, Any] = {key: key for key in expected}
        if not expected.keys() <= value.keys():
            names = {normal(as_text(Snapshot().of(key))): key for key in value}
            keys = {key: names[normal(key)] for key in expected if normal(key) in names}
        return {n: _as_data(value[key], expected[n], f"{path}.{n}") for n, key in keys.items()}
    try:
        return Snapshot(limits.TOOL_BYTES, strict=True).of(value)
    except ValueError as error:
        part = path.removeprefix("state.")
        raise Unverifiable(f"{part} {error}; check a part of it, or use a python check") from None


def _path_doubts(paths: list[str], _: object) -> Iterator[str]:
    if any(set(path) == {"*"} for path in paths):
        yield '"*" allows every change, so it cannot fail; name the parts that may change'


@reads("state", cell="names", doubts=_path_doubts)
def state_changed_only(seen: Observation, paths: Several[Text]) -> None:
    allowed = [_pattern(composed(path)) for path in paths]
    others = (
        change
        for change in changes(_store(seen))
        for path in [composed("\0".join(map(str, change.path)))]
        if not any(pattern.match(path) for pattern in allowed)
    )
    if named := list(itertools.islice(others, _MOST_NAMED)):
        problem = f"also changed {', '.join(dotted(change.path) for change in named)}"
        if more := sum(1 for _ in others):
            problem += f" and {count(more, 'more part')}"
        if any(change.is_addition and len(change.path) == 1 for change in named):
            problem += '; if that is the agent\'s session, start its key with "_"'
        raise Mismatch(problem)


def _pattern(path: str) -> re.Pattern[str]:
    """A path stands for all that is under it. A key may itself hold a dot or brackets."""
    signs = {".": "[.\0]", "*": "[^\0]*", "[": "[\\[\0]", "]": r"\]?"}
    return re.compile("".join(signs.get(one) or re.escape(one) for one in path) + r"(\0|\Z)")
