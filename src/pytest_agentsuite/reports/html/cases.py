"""The data for the page's script: an index of all cases, and the evidence of each.

The evidence (input, answers, checks and tool calls) is cut so that the page opens quickly.
"""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.limits import MB
from pytest_agentsuite.records.result import Attempt, CheckResult, Key, Result, ToolCall
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports.json_report import inert_json
from pytest_agentsuite.reports.transcript import events
from pytest_agentsuite.reports.view import KINDS, View, place, reason, totals
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.wording import money, seconds, shorten, visible

_MOST_RUNS = 20
_HISTORY_BYTES = 128 * MB
"""Reading the rows of earlier runs is the slow part, so their total size is limited."""
_PAGE_BYTES = 12 * MB
_CASE_BYTES = 200_000


class _Room(NamedTuple):
    answer: int
    """Characters of an input or an answer."""
    other: int
    """Characters of any other text."""
    items: int


_ROOMS = [_Room(20_000, 4000, 200), _Room(4000, 600, 60), _Room(1000, 160, 20), _Room(160, 40, 5)]


def _earlier_runs(view: View) -> dict[str, dict[Key, str]]:
    """The outcomes in the last few runs that share a case with this one, by id, oldest first."""
    keys, left = {delta.key for delta in view.deltas}, _HISTORY_BYTES
    paths = view.folder.parent.glob(f"run-*/{layout.ROWS}")
    found: dict[str, dict[Key, str]] = {}
    for path in sorted((p for p in paths if p.parent.name < view.run.id), reverse=True):
        try:
            left -= path.stat().st_size
            if left < 0 or len(found) == _MOST_RUNS:
                break
            briefs = runs.read_briefs(path.parent)
        except (SuiteError, OSError):
            continue
        if path.parent != view.folder and not keys.isdisjoint(briefs):
            found[path.parent.name] = {k: s.outcome for k, s in briefs.items() if k in keys}
    return dict(reversed(found.items()))


def started(run_id: str) -> str:
    try:
        return f"{datetime.strptime(run_id, 'run-%Y%m%dT%H%M%S.%fZ'):%Y-%m-%d %H:%M:%S} UTC"
    except ValueError:
        return run_id


def worst_first(view: View) -> list[Delta]:
    rank = {kind: number for number, kind in enumerate(KINDS)}
    return sorted(view.deltas, key=lambda delta: min(rank[k] for k in view.kinds(delta)))


def index(view: View, ordered: Sequence[Delta]) -> dict[str, Any]:
    run, past = view.run, _earlier_runs(view)
    against = run.baseline.run if run.baseline else None
    return {
        "kinds": {kind: {"label": text, "tone": tone} for kind, (text, tone) in KINDS.items()},
        "scores": [
            [visible(area), visible(agent), _passes(deltas, compared=bool(run.baseline))]
            for (agent, area), deltas in view.by_area.items()
        ],
        "runs": [
            visible(started(one)) + (", the baseline's run" if one == against else "")
            for one in past
        ],
        "cases": [_case(view, delta, past.values()) for delta in ordered],
    }


def _passes(deltas: Sequence[Delta], *, compared: bool) -> list[str]:
    row = totals(deltas)
    before = f"{row.passed_before:,}/{row.cases_before:,}" if compared and row.cases_before else ""
    return [before, f"{row.passed:,}/{row.cases:,}" if row.cases or before else "skipped"]


def _case(view: View, delta: Delta, past: Iterable[dict[Key, str]]) -> dict[str, Any]:
    is_fixture = delta.now and delta.now.file.endswith("fixture.yaml")
    return {
        "id": visible(delta.case),
        "agent": visible(delta.agent),
        "area": visible(delta.area),
        "kinds": view.kinds(delta),
        "reason": visible(reason(delta)),
        "was": delta.before and delta.before.outcome,
        "now": delta.now and delta.now.outcome,
        "facts": [visible(fact) for fact in (place(delta), *_facts(delta)) if fact],
        "history": "".join(outcomes.get(delta.key, "-")[0] for outcomes in past),
        **({"inputHidden": True} if is_fixture and delta.agent in view.run.rules else {}),
    }


def _facts(delta: Delta) -> list[str]:
    now, before = delta.now, delta.before
    if now is None or not now.tries:
        return []
    facts = [seconds(now.duration)]
    if now.tries > 1:
        facts.append(f"passed {now.passes} of {now.tries} attempts")
    if now.tokens is not None:
        was = f"{before.tokens:,} → " if before and before.tokens is not None else ""
        facts.append(f"{was}{now.tokens:,} tokens")
    if now.cost is not None:
        was = f"{money(before.cost)} → " if before and before.cost is not None else ""
        facts.append(was + money(now.cost))
    if now.detected is not None:
        facts.append("bug detected" if now.detected else "bug missed")
    if now.false_positive:
        facts.append("false positive")
    if now.confidence is not None:
        facts.append(f"confidence {now.confidence:.2f}")
    return facts


def evidence(view: View, ordered: Sequence[Delta]) -> Iterator[str]:
    """JSON for each case. The cases share the page's size evenly, but failures get more."""
    left = _PAGE_BYTES
    for number, delta in enumerate(ordered):
        bad = KINDS[view.kinds(delta)[0]].tone == "bad"
        sharers = len(ordered) - number
        share = min(_CASE_BYTES, max(left // sharers, left // 60 if bad else 0))
        result = view.result(delta)
        text = _fit(result, view.earlier(delta), share) if result else "null"
        left -= len(text)
        yield text


def _fit(result: Result, earlier: Result | None, share: int) -> str:
    rooms = [room for room in _ROOMS[:-1] if room.answer < share]
    choices = [(room, earlier) for room in (*rooms, _ROOMS[-1])]
    for room, before in [*choices, *([(_ROOMS[-1], None)] if earlier else [])]:
        data = _evidence(result, before, room)
        data["beforeLeftOut"] = before is not earlier
        text = inert_json(json.dumps(_lean(data), separators=(",", ":")))
        if len(text) <= share:
            return text
    return '{"leftOut":true}'


def _lean(data: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in data.items() if v is not None and v is not False and v != ""}


def _evidence(result: Result, earlier: Result | None, room: _Room) -> dict[str, Any]:
    now, before = result.shown, earlier.shown if earlier else None
    data: dict[str, Any] = {"input": _clip(_text(result.input), room.answer)}
    if now is None:
        return data
    old, new = _window(_text(before.output) if before else "", _text(now.output), room.answer)
    checks = sorted(now.checks, key=lambda check: check.outcome == "passed")
    tries = result.attempts if len(result.attempts) > 1 else []
    # A fixture's turns have no input. Its answer is the one for the buggy state.
    spoken = now.turns if any(turn.input for turn in now.turns) else []
    turns = [[_clip(_text(text), room.other) for text in (t.input, t.output)] for t in spoken]
    return data | {
        "now": _attempt(now, new, room),
        "before": before and _attempt(before, old, room),
        "detail": _clip(now.detail, room.other),
        "thinking": _clip(now.thinking or "", room.other),
        "checks": _some([_check(check, now.output, room) for check in checks], room),
        "turns": _some(turns, room) or None,
        "transcript": _transcript(now, room) if now.model_calls else None,
        "attempts": _some(
            [[a.outcome, f"seed {a.seed}", _clip(a.reason, room.other)] for a in tries], room
        )
        or None,
    }


def _attempt(attempt: Attempt, answer: str, room: _Room) -> dict[str, Any]:
    findings, calls = attempt.findings, attempt.tool_calls
    return _lean(
        {
            "answer": answer,
            "answered": attempt.graded or attempt.output is not None,
            "findings": findings and _clip("\n".join(map(_finding, findings)), room.answer),
            "seconds": round(attempt.duration, 5),
            "calls": calls and [_call(call, room) for call in calls[: room.items]],
            "moreCalls": len(calls or ()) > room.items and len(calls or ()) - room.items,
        }
    )


def _transcript(attempt: Attempt, room: _Room) -> list[Any]:
    """Its start and its end, with the number of the events left out between them."""
    told, half = list(events(attempt)), room.items // 2
    more = len(told) - 2 * half
    shown: list[Any] = [
        _lean(
            {
                "kind": kind,
                "note": shorten(visible(note), 100),
                "text": _clip(text, 80 if note == "again" else room.other),
                "call": call and _call(call, room),
            }
        )
        for kind, text, note, call in (told[:half] + told[-half:] if more > 0 else told)
    ]
    return [*shown[:half], more, *shown[half:]] if more > 0 else shown


def _finding(finding: dict[str, Any]) -> str:
    place = ":".join(str(finding[key]) for key in ("file", "line") if finding.get(key))
    return f"{place}: {finding.get('message')}" if place else str(finding.get("message"))


def _check(check: CheckResult, answer: Any, room: _Room) -> dict[str, Any]:
    name = f"turn {check.turn}, {check.name}" if check.turn else check.name
    data: dict[str, Any] = {"name": visible(name), "outcome": check.outcome}
    if check.outcome != "passed":
        # The answer is shown just below, so only "equals" repeats it, for the diff.
        repeats = check.name != "equals" and check.actual in (answer, as_text(answer))
        seen = "" if repeats else _text(check.actual)
        expected, actual = _window(_text(check.expected), seen, room.other)
        data |= {
            "message": _clip(check.message, max(room.other, 200)),
            "expected": expected,
            "actual": actual,
            "detail": _clip(check.detail, room.other),
        }
    return _lean(data)


def _call(call: ToolCall, room: _Room) -> dict[str, Any]:
    args = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in call.args.items())
    state = "raised" if call.error else None if call.executed else "not run"
    if call.denied:
        state = "not allowed, but ran" if call.executed else "denied"
    return _lean(
        {
            "tool": shorten(visible(call.tool[:800]), 100),
            "args": _clip(", ".join(args), room.other),
            "result": _clip(call.error or _text(call.result), room.other),
            "state": state,
            "pinned": call.pinned,
            "failed": bool(call.error) or (call.denied and not call.executed),
            "start": call.start and round(call.start, 5),
            "seconds": call.duration and round(call.duration, 5),
        }
    )


def _some(items: list[Any], room: _Room) -> list[Any]:
    """The first few items, then the number of those left out."""
    more = len(items) - room.items
    return [*items[: room.items], more] if more > 0 else items


def _text(value: Any) -> str:
    """The value as text. Data gets a line for each value, so a diff shows which one changed."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, indent=2)


def _clip(text: str, most: int) -> str:
    if len(text) <= most:
        return visible(text)
    end = most // 4
    return visible(f"{text[: most - end]}\n{_gap(len(text) - most)}\n{text[-end:]}")


def _window(old: str, new: str, most: int) -> tuple[str, str]:
    """Cut two long texts to start just before their first difference, so that it is shown."""
    start = 0
    if old and new and old != new and max(len(old), len(new)) > most:
        ends = range(min(len(old), len(new)))
        same = bisect_left(ends, True, key=lambda end: old[: end + 1] != new[: end + 1])
        start = max(0, same - most // 4)
    lead = f"{_gap(start)}\n" if start else ""
    return lead + _clip(old[start:], most), lead + _clip(new[start:], most)


def _gap(characters: int) -> str:
    return f"… {characters:,} characters left out …"
