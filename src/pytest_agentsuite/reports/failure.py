"""What pytest shows for a case that did not pass."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from pytest_agentsuite.records.matching import IS
from pytest_agentsuite.records.result import Attempt, CheckResult, Result, ToolCall
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports.diffs import compare, written
from pytest_agentsuite.reports.transcript import Event, events
from pytest_agentsuite.wording import excerpt, inert, pretty, shorten

_LABEL = 11
_MOST_CALLS = 30
_MOST_EVENTS = 40
_MOST_TROUBLES = 10
_DIFFED = ("equals", "json", "file")


def explain(result: Result) -> str:
    brief, attempt = result.brief, result.shown
    what = "could not be verified" if brief.outcome == "error" else "failed"
    what = "regressed" if brief.change == "regressed" else what
    lines = [f"{brief.file}:{brief.line}: {brief.key} {what}"]
    if result.input is not None:
        lines += field("input", result.input)
    if attempt is None or brief.reason != shorten(attempt.reason, 400):
        lines += field("result", brief.reason)
    if attempt and attempt.replayed:
        lines += field("replayed", "the model's replies are those of the baseline")
    elif brief.miss and attempt and brief.miss not in attempt.reason:
        lines += field("went live", brief.miss, width=1200)
    if attempt:
        lines += _attempt(attempt, max(brief.tries, len(result.attempts)))
    return inert("\n".join(lines))


def earlier_answer(attempt: Attempt) -> str:
    """What the baseline's run answered, to show under a regression."""
    return inert("\n".join([*field("answer", attempt.output), *_calls(attempt.tool_calls)]))


def _attempt(attempt: Attempt, tries: int) -> Iterator[str]:
    if tries > 1:
        yield from field("attempt", f"{attempt.number} of {tries}, with seed {attempt.seed}")
    bad = [check for check in attempt.checks if check.outcome != "passed"]
    if not attempt.graded and not any(check.unforgivable for check in bad):
        yield from field(attempt.outcome, attempt.reason, width=1200 if attempt.miss else 400)
    for check in bad:
        yield from _check(check, attempt.output)
    if attempt.graded:
        passed = [check.name for check in attempt.checks if check.outcome == "passed"]
        if passed:
            yield from field("passed", ", ".join(passed))
        for number, turn in enumerate(attempt.turns[:-1], 1):
            yield from field(f"answer {number}", turn.output)
        if not any(check.expected is not None and check.actual == attempt.output for check in bad):
            yield from field("answer", attempt.output)
    if attempt.thinking:
        yield from field("thinking", attempt.thinking, 4)
    if attempt.findings:
        found = (f"{f['file']}:{f['line']}: {f['message']}" for f in attempt.findings)
        yield from field("findings", "\n".join(found))
    if attempt.model_calls:
        yield from _transcript(list(events(attempt)))
    elif attempt.graded or attempt.tool_calls:
        yield from _calls(attempt.tool_calls)
    # After a denied call we refuse the agent's request, and its traceback then shows only that.
    stopped = attempt.model_calls and any(call.denied for call in attempt.tool_calls or ())
    if attempt.detail and not stopped:
        yield from ("", excerpt(attempt.detail, 60))


def _check(check: CheckResult, answer: Any) -> Iterator[str]:
    turn = f"turn {check.turn}, " if check.turn else ""
    yield from field(check.outcome, f"{turn}{check.name}: {check.message}")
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
        lines = [f"{number}. {_call(call)}" for number, call in enumerate(calls, 1)]
        yield from field("tool calls", "\n".join(lines) or "none", _MOST_CALLS)
        denied = [line for line, call in zip(lines, calls, strict=True) if call.denied]
        if denied and len(lines) > _MOST_CALLS:  # They may be in the part that was cut.
            yield from field("not allowed", "\n".join(denied), 10)


def _transcript(told: list[Event]) -> list[str]:
    """A line for each event. A long middle is left out, except for what went wrong there."""
    half = _MOST_EVENTS // 2
    middle = range(half, len(told) - half) if len(told) > _MOST_EVENTS + 1 else range(0)
    denied = [at for at in middle if (call := told[at].call) and call.denied]
    troubles = [*denied, *(at for at in middle if told[at].kind == "error")][:_MOST_TROUBLES]
    lines: list[str] = []
    for cut, places in itertools.groupby(
        range(len(told)), lambda at: at in middle and at not in troubles
    ):
        part = [told[at] for at in places]
        lines += [f"… {len(part):,} more …"] if cut else map(_event, part)
    return field("transcript", "\n".join(lines), len(lines))


def _event(event: Event) -> str:
    kind, text, note, call = event
    if kind == "turn":
        return f"── turn {note} ──"
    if call:
        return f"{kind:<7} {note}. {_call(call)}"
    if kind == "error":
        kind, said = "model", f"ERROR {shorten(text, 300)}"
    else:
        said = shorten(text, 40 if note == "again" else 90 if kind == "system" else 200)
        if said.endswith("…") and note != "again":
            said += f" ({len(text):,} characters)"
    return f"{kind:<7} {f'[{shorten(note, 80)}] ' if note else ''}{said}".rstrip()


def _call(call: ToolCall) -> str:
    args = ", ".join(
        f"{name}={shorten(json.dumps(value, ensure_ascii=False), 60)}"
        for name, value in call.args.items()
    )
    if call.error:
        ending = f"raised {shorten(call.error, 100)}"
    elif not call.executed:
        ending = "(not run)"
    elif "result" in call.unknown:
        ending = "(no result was reported)"
    else:
        ending = f"{'PINNED ' * call.pinned}→ {shorten(as_text(call.result), 80)}"
    if call.denied:
        ending = f"NOT ALLOWED, BUT IT RAN {ending}" if call.executed else "DENIED"
    return f"{call.tool}({args or '?' * ('args' in call.unknown)}) {ending}"


def field(label: str, value: Any, lines: int = 20, width: int = 400) -> list[str]:
    first, *rest = (excerpt(pretty(value), lines, width) or "(empty)").split("\n")
    return [f"{label:<{_LABEL}} {first}", *(f"{'':<{_LABEL}} {line}" for line in rest)]
