"""What pytest shows for a case that did not pass."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from pytest_agentsuite.records.matching import IS
from pytest_agentsuite.records.result import AT_MAX_TURNS, Attempt, CheckResult, Result, ToolCall
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports import conversation, repair, turn_text
from pytest_agentsuite.reports.diffs import compare, diff_text, written
from pytest_agentsuite.reports.transcript import events
from pytest_agentsuite.runner.evidence import own_detail
from pytest_agentsuite.wording import excerpt, inert, pretty, shorten

_LABEL = 11
_MOST_CALLS = 30
_MOST_CHECKS = 10
"""Of a conversation, where one check may fail in every turn."""
_DIFFED = ("equals", "json", "file")


def explain(result: Result, room: int = turn_text.LINES) -> str:
    """A conversation gets about ``room`` lines, and so does a repair."""
    brief, attempt = result.brief, result.shown
    what = "could not be verified" if brief.outcome == "error" else "failed"
    what = "regressed" if brief.change == "regressed" else what
    lines = [f"{brief.file}:{brief.line}: {brief.key} {what}"]
    if goal := conversation.goal(result):
        lines += field("user's goal", goal, width=1200)
    elif result.input is not None and not (attempt and conversation.is_one(attempt)):
        lines += field("input", result.input)
    if attempt is None or brief.reason.removeprefix(AT_MAX_TURNS) != shorten(attempt.reason, 400):
        lines += field("result", brief.reason)
    if attempt and attempt.replayed:
        lines += field("replayed", "the model's replies are those of the baseline")
    elif attempt and attempt.ended_by == "fault" and not attempt.turns:
        pass  # The simulated user gave no first message, and the reason says why.
    elif brief.miss and attempt and brief.miss not in attempt.reason:
        lines += field("went live", brief.miss, width=1200)
    if attempt:
        lines += _attempt(attempt, max(brief.tries, len(result.attempts)), room)
    if kept := kept_workspaces(result):
        lines += field("kept in", kept, 10, 1000)
    return inert("\n".join(lines))


def kept_workspaces(result: Result) -> str:
    return "\n".join(path for attempt in result.attempts for path in attempt.kept_workspaces or ())


def earlier_answer(
    attempt: Attempt, focus: Collection[int] = (), room: int = turn_text.LINES
) -> str:
    """What the baseline's run answered, to show under a regression. ``focus`` are turns to keep."""
    if conversation.is_one(attempt):
        lines = transcript(turn_text.of_turns(conversation.turns(attempt, plain=True), room, focus))
    elif attempt.diff is not None:
        lines = [*_work(attempt.diff, room), *_said(attempt), *_calls(attempt.tool_calls or None)]
    else:
        lines = [*field("answer", attempt.output), *_calls(attempt.tool_calls)]
    return inert("\n".join([*lines, *_state(attempt)]))


def _attempt(attempt: Attempt, tries: int, room: int) -> Iterator[str]:
    is_talk = conversation.is_one(attempt)
    if tries > 1:
        yield from field("attempt", f"{attempt.number} of {tries}, with seed {attempt.seed}")
    bad = [check for check in attempt.checks if check.outcome != "passed"]
    if not attempt.graded and not any(check.unforgivable for check in bad):
        yield from field(attempt.outcome, attempt.reason, width=1200 if attempt.miss else 400)
    named = [pair for pair in conversation.named_checks(attempt) if pair[1].outcome != "passed"]
    if log := attempt.verify_log:
        named = [(n, dataclasses.replace(c, detail=own_detail(c, log))) for n, c in named]
    if is_talk and len(named) > _MOST_CHECKS + 1:
        half = _MOST_CHECKS // 2  # The checks of the whole conversation come last.
        first, more, last = named[:half], len(named) - 2 * half, named[-half:]
    else:
        first, more, last = named, 0, []
    yield from (line for pair in first for line in _check(*pair, attempt.output))
    yield from field("", f"… {more:,} more checks did not pass …") if more else ()
    yield from (line for pair in last for line in _check(*pair, attempt.output))
    passed = [check.name for check in attempt.checks if check.outcome == "passed"]
    if is_talk:
        passed = [name + f" ({n:,} times)" * (n > 1) for name, n in Counter(passed).items()]
    if attempt.graded and passed:
        yield from field("passed", ", ".join(passed))
    if attempt.diff is not None:
        yield from _work(attempt.diff, room)
        if log and log.strip():
            yield from transcript(repair.log_end(log, room // 4).split("\n"), "verify log")
        yield from _said(attempt)
    elif attempt.graded and not is_talk:
        for number, turn in enumerate(attempt.turns[:-1] if attempt.detected is None else (), 1):
            yield from field(f"answer {number}", turn.output)
        if not any(check.expected is not None and check.actual == attempt.output for check in bad):
            yield from field("answer", attempt.output)
        # A fixture's answer is the one with the bug, which may have come first.
        for turn in attempt.turns if attempt.detected is not None else ():
            yield from field("without bug", turn.output) if turn.output != attempt.output else ()
    if attempt.thinking:
        yield from field("thinking", attempt.thinking, 4)
    if attempt.findings:
        found = (f"{f['file']}:{f['line']}: {f['message']}" for f in attempt.findings)
        yield from field("findings", "\n".join(found))
    if is_talk:
        yield from transcript(turn_text.of_turns(conversation.turns(attempt), room))
    elif attempt.model_calls:
        yield from transcript(turn_text.of_events(list(events(attempt))))
    elif attempt.tool_calls or (attempt.graded and attempt.diff is None):
        yield from _calls(attempt.tool_calls)
    yield from _state(attempt)
    # After a denied call we refuse the agent's request, and its traceback then shows only that.
    stopped = attempt.model_calls and any(call.denied for call in attempt.tool_calls or ())
    if attempt.detail and not stopped:
        yield from ("", excerpt(attempt.detail, 60))


def _work(diff: str, room: int) -> list[str]:
    words, notes, lines = repair.work(diff)
    return transcript([words, *notes, *diff_text(lines, room // 2, repair.WHOLE)], "changed")


def _said(attempt: Attempt) -> list[str]:
    """A repair needs no answer."""
    return [] if attempt.output in (None, "") else field("answer", attempt.output, 10)


def _check(name: str, check: CheckResult, answer: Any) -> Iterator[str]:
    yield from field(check.outcome, f"{name}: {check.message}")
    if check.expected is not None:
        expected, actual = pretty(check.expected), pretty(check.actual)
        alike = check.name in _DIFFED and isinstance(check.expected, str) == isinstance(
            check.actual, str
        )
        alike &= check.name == "equals" or isinstance(check.actual, str)
        alike &= f'"{IS}": ' not in expected  # A matcher differs from what it matches, too.
        long = "\n" in expected.strip() or len(expected) > 80
        if alike and long and (lines := compare(expected.strip(), actual.strip(), 2)):
            yield from field("  diff", "\n".join(["(- expected, + actual)", *written(lines)]), 40)
        else:
            yield from field("  expected", expected)
            yield from field("  actual", actual)
    elif check.actual is not None and check.actual not in (answer, as_text(answer)):
        yield from field("  actual", check.actual)
    if check.detail:
        yield from field("", check.detail, 30)


def _calls(calls: list[ToolCall] | None) -> Iterator[str]:
    if calls is not None:
        lines = [f"{number}. {turn_text.of_call(call)}" for number, call in enumerate(calls, 1)]
        yield from field("tool calls", "\n".join(lines) or "none", _MOST_CALLS)
        denied = [line for line, call in zip(lines, calls, strict=True) if call.denied]
        if denied and len(lines) > _MOST_CALLS:  # They may be in the part that was cut.
            yield from field("not allowed", "\n".join(denied), 10)


def transcript(lines: list[str], label: str = "transcript") -> list[str]:
    """These are cut already."""
    return field(label, "\n".join(lines), len(lines), 1000)


def _state(attempt: Attempt) -> list[str]:
    changes = conversation.state_changes(attempt)
    return [] if changes is None else field("state", "\n".join(changes) or "unchanged")


def field(label: str, value: Any, lines: int = 20, width: int = 400) -> list[str]:
    first, *rest = (excerpt(pretty(value), lines, width) or "(empty)").split("\n")
    return [f"{label:<{_LABEL}} {first}", *(f"{'':<{_LABEL}} {line}" for line in rest)]
