"""The first steps at which two attempts at a case part."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_agentsuite.gate.heads import without_heads
from pytest_agentsuite.gate.misses import change
from pytest_agentsuite.gate.requests import Comparer, first_change
from pytest_agentsuite.records.result import Attempt, ToolCall
from pytest_agentsuite.records.tape import AGENT
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports.diffs import DiffLine, compare, pair
from pytest_agentsuite.wording import shorten


class Step(NamedTuple):
    words: str
    """Such as "tool call 2 has other arguments"."""
    lines: tuple[DiffLine, ...]
    """Before ("-") and now ("+")."""
    call: int | None = None
    """The place of the tool call in both attempts' ``tool_calls``, from 0."""
    given: bool = False
    """It is about what the agent or its model was given, and not about what they did."""


class _Act(NamedTuple):
    """A tool call, or else the answer that ends a turn."""

    call: ToolCall | None
    answer: Any = None


def steps(before: Attempt, now: Attempt) -> list[Step]:
    """The first thing done differently, after the first difference in what led up to it.

    The last answer is no step, as every report shows it anyway.
    """
    given, done, calls, turn = None, None, 0, 1
    known = before.tool_calls is not None and now.tool_calls is not None
    for old, new in itertools.zip_longest(_acts(before, known), _acts(now, known)):
        if old and new and old.call and new.call and (old.call.tool == new.call.tool):
            if done := _other_arguments(old.call, new.call, calls):
                break
            if not given and not _looked_the_same(before, now, calls):
                given = _other_result(old.call, new.call, calls)
            calls += 1
        elif (old and old.call) or (new and new.call):
            lines = DiffLine("-", (_did(old, before),)), DiffLine("+", (_did(new, now),))
            how = "is missing" if not (new and new.call) else "is new"
            how = "is to another tool" if old and new and old.call and new.call else how
            done = Step(f"tool call {calls + 1} {how}", lines, calls)
            break
        elif old and new and (changed := compare(value_text(old.answer), value_text(new.answer))):
            done = Step(f"the answer in turn {turn} differs", changed)
            break
        else:
            turn += 1
    # A changed result is in the next request too, and is plainer to read as a result.
    sent = _sent(before, now, calls if given is None else given.call or 0)
    return [step for step in (sent or given, done) if step]


def value_text(value: Any) -> str:
    """Data gets a line for each value, so that a diff shows which one changed."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _acts(attempt: Attempt, with_calls: bool) -> Iterator[_Act]:
    calls = map(_Act, (attempt.tool_calls or ()) if with_calls else ())
    for turn in attempt.turns[:-1]:
        yield from itertools.islice(calls, turn.calls)
        yield _Act(None, turn.output)
    yield from calls


def _did(act: _Act | None, attempt: Attempt) -> str:
    if act and act.call:
        return shorten(_called(act.call), 300)
    return "(it answered)" if act or attempt.graded else "(it stopped)"


def _called(call: ToolCall, order: dict[str, Any] | None = None) -> str:
    names = [name for name in (order or {}) | call.args if name in call.args]
    args = (f"{n}={json.dumps(call.args[n], ensure_ascii=False, sort_keys=True)}" for n in names)
    return f"{call.tool}({', '.join(args)})"


def _other_arguments(old: ToolCall, new: ToolCall, at: int) -> Step | None:
    before, now = _called(old), _called(new, old.args)
    if before == now or "args" in (*old.unknown, *new.unknown):
        return None
    lines = tuple(line.cut(2000) for line in pair(before, now))
    return Step(f"tool call {at + 1} has other arguments", lines, at)


def _other_result(old: ToolCall, new: ToolCall, at: int) -> Step | None:
    def result(call: ToolCall) -> str:
        if call.denied or not call.executed:
            return "(not allowed)" if call.denied else "(not run)"
        return f"raised {call.error}" if call.error else as_text(call.result)

    same = old.result == new.result and (old.error, old.denied) == (new.error, new.denied)
    if same or "result" in (*old.unknown, *new.unknown):
        return None
    words = f"tool call {at + 1}, {shorten(_called(new), 80)}, has another result"
    return Step(words, compare(result(old), result(new)) or pair(*_as_json(old, new)), at, True)


def _as_json(*calls: ToolCall) -> Iterator[str]:
    """For results that read the same, such as 7 and "7"."""
    return (shorten(json.dumps(call.result, ensure_ascii=False), 200) for call in calls)


def _calls_before(attempt: Attempt) -> list[int]:
    """For each taped model call, how many tool calls came before it."""
    return [call.calls_before for call in attempt.model_calls or () if not call.error]


def _looked_the_same(before: Attempt, now: Attempt, at: int) -> bool:
    """Whether a model got the same after this tool call, but for dates and scrubbed text."""
    old, new = before.tape(AGENT), now.tape(AGENT)
    if (
        not (old and new)
        or (before.tool_calls or [])[at].result == (now.tool_calls or [])[at].result
    ):
        return False
    comparer, seen = Comparer(old, new), []
    for attempt, tape in ((before, old), (now, new)):
        requests = zip(_calls_before(attempt), tape.requests(), strict=False)
        asked = next((asked for calls, asked in requests if calls > at), None)
        seen.append(asked and comparer.own(asked)["messages"])
    return seen[0] is not None and seen[0] == seen[1]


def _sent(before: Attempt, now: Attempt, calls: int) -> Step | None:
    """A message that the agent wrote differently, before it had made more than so many calls."""
    old, new = before.tape(AGENT), now.tape(AGENT)
    parting = old and new and first_change(without_heads(old), without_heads(new))
    if not parting or [*_calls_before(now)[parting.call :], calls][0] > calls:
        return None
    number = parting.call + 1
    if parting.before is None:
        return Step(f"the agent made model call {number}, which it did not before", (), None, True)
    found = change(parting.before, parting.now)
    lines = compare(found.before or "", found.now or "")
    return Step(f"in model call {number}, {found.where} differs", lines, None, True)
