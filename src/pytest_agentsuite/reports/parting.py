"""The first steps at which two attempts at a case part."""

import bisect
import itertools
import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pytest_agentsuite.gate.heads import without_heads
from pytest_agentsuite.gate.misses import change
from pytest_agentsuite.gate.requests import Comparer, first_change
from pytest_agentsuite.records.result import Attempt, ToolCall
from pytest_agentsuite.records.tape import AGENT
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports import conversation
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
    turns: tuple[int, int] | None = None
    """In a conversation, the number of its turn before, and now."""
    lacks: Literal["before", "now"] | None = None
    """The side that has made no call in that place."""


class Fork(NamedTuple):
    """The first turn in which two conversations are not the same."""

    turn: int
    by_user: bool
    """The agent was asked something else."""


class _Act(NamedTuple):
    """A tool call, or else the answer that ends a turn."""

    call: ToolCall | None
    answer: Any = None


def fork(before: Attempt, now: Attempt) -> Fork | None:
    """If one only goes on for longer, they part where the other has ended."""
    known = before.tool_calls is not None and now.tool_calls is not None

    def deeds(attempt: Attempt) -> Iterator[tuple[Any, Any]]:
        calls = iter((attempt.tool_calls or ()) if known else ())
        for turn in attempt.turns:
            own = itertools.islice(calls, turn.calls)
            yield turn.input, (turn.output, [(c.tool, c.args, c.result, c.error) for c in own])

    for number, (old, new) in enumerate(itertools.zip_longest(deeds(before), deeds(now)), 1):
        if old != new:
            return Fork(number, not (old and new) or old[0] != new[0])
    return None


def steps(before: Attempt, now: Attempt) -> list[Step]:
    """The first thing done differently, after the first difference in what led up to it.

    The last answer is no step, as every report shows it anyway. Nor are a simulated user's words,
    or the answers to other words. Words often differ by chance, so the tool calls are compared on.
    """
    if not (conversation.is_one(before) and conversation.is_one(now)):
        return _steps(before, now, max(len(before.turns), len(now.turns)))
    pairs = itertools.zip_longest(before.turns, now.turns)
    others = (n for n, (a, b) in enumerate(pairs) if not (a and b) or a.input != b.input)
    alike = next(others, None) if before.ended_by or now.ended_by else None
    found = _steps(before, now, len(before.turns) + len(now.turns) if alike is None else alike)
    if found and found[-1].turns:
        found += [step for step in _steps(before, now, 0) if step not in found]
    return [_in_its_turn(step, before, now) for step in found]


def _in_its_turn(step: Step, before: Attempt, now: Attempt) -> Step:
    if (at := step.call) is None:
        return step
    numbers, names = list[int](), list[str]()
    for attempt in (before, now):
        ends = list(itertools.accumulate(turn.calls for turn in attempt.turns))
        numbers.append(bisect.bisect_right(ends, at) + 1)
        names.append(conversation.title(attempt, numbers[-1]) if ends and at < ends[-1] else "")
    if step.lacks:
        made = step.lacks == "before"
        numbers, names = [numbers[made]] * 2, [names[made]] * 2
        where = names[0] + (" of the baseline" if not made and now.ended_by else "")
    else:
        where = names[1] + (f" (before: {names[0]})" if names[0] != names[1] else "")
    words = f"in {where}, {step.words}" if all(names) else step.words
    return step._replace(words=words, turns=(numbers[0], numbers[1]))


def _steps(before: Attempt, now: Attempt, alike: int) -> list[Step]:
    """The first ``alike`` turns had the same inputs. In the others, only tool calls count."""
    given, done, calls, turn = None, None, 0, 1
    known = before.tool_calls is not None and now.tool_calls is not None
    for old, new in itertools.zip_longest(_acts(before, known, alike), _acts(now, known, alike)):
        if old and new and old.call and new.call and (old.call.tool == new.call.tool):
            if done := _other_arguments(old.call, new.call, calls):
                break
            if not given and not _looked_the_same(before, now, calls):
                given = _other_result(old.call, new.call, calls)
            calls += 1
        elif (old and old.call) or (new and new.call):
            lines = DiffLine("-", (_did(old, before),)), DiffLine("+", (_did(new, now),))
            name = f"tool call {calls + 1}"
            if not (new and new.call):
                done = Step(f"{name} is missing", lines, calls, lacks="now")
            elif not (old and old.call):
                done = Step(f"{name} is new", lines, calls, lacks="before")
            else:
                done = Step(f"{name} is to another tool", lines, calls)
            break
        elif old and new and (changed := compare(value_text(old.answer), value_text(new.answer))):
            where = conversation.title(now, turn)
            done = Step(f"the answer in {where} differs", changed, turns=(turn, turn))
            break
        else:
            turn += 1
    # A changed result is in the next request too, and is plainer to read as a result.
    sent = _sent(before, now, calls if given is None else given.call or 0, alike)
    return [step for step in (sent or given, done) if step]


def value_text(value: Any) -> str:
    """Data gets a line for each value, so that a diff shows which one changed."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _acts(attempt: Attempt, with_calls: bool, answers: int) -> Iterator[_Act]:
    calls = map(_Act, (attempt.tool_calls or ()) if with_calls else ())
    # One side's last turn may be in the middle of the other's conversation.
    for turn in (attempt.turns if attempt.ended_by else attempt.turns[:-1])[:answers]:
        yield from itertools.islice(calls, turn.calls)
        yield _Act(None, turn.output)
    yield from calls


def _did(act: _Act | None, attempt: Attempt) -> str:
    if act and act.call:
        return shorten(_called(act.call), 300)
    if attempt.ended_by and attempt.graded and not act:
        return "(no further call)"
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


def _sent(before: Attempt, now: Attempt, calls: int, alike: int) -> Step | None:
    """A message that the agent wrote differently, before it had made more than so many calls."""
    old, new = before.tape(AGENT), now.tape(AGENT)
    parting = old and new and first_change(without_heads(old), without_heads(new))
    if not parting or [*_calls_before(now)[parting.call :], calls][0] > calls:
        return None
    asked = [call.turn for call in now.model_calls or () if not call.error][parting.call :]
    if now.turns and (asked[0] if asked else len(now.turns)) > alike:
        return None
    number = parting.call + 1
    if parting.before is None:
        return Step(f"the agent made model call {number}, which it did not before", (), None, True)
    found = change(parting.before, parting.now)
    lines = compare(found.before or "", found.now or "")
    return Step(f"in model call {number}, {found.where} differs", lines, None, True)
