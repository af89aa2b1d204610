"""Tool calls and transcripts, as data for the page. Calls that differ never look the same."""

import json
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import Any

from pytest_agentsuite.records.result import Attempt, ToolCall
from pytest_agentsuite.reports.html.cuts import Room, apart, clip, lean, text_of
from pytest_agentsuite.reports.transcript import Event, events
from pytest_agentsuite.wording import shorten, visible

_LINE = 120
_CALLS_BEFORE_A_DIFFERENCE = 2


def side_by_side(sides: Sequence[list[ToolCall] | None], room: Room) -> list[dict[str, Any]]:
    """The calls of one or two attempts. Long lists start just before their first difference."""
    old, new, start = sides[0] or [], sides[-1] or [], 0
    if old is not new and max(len(old), len(new)) > room.items:
        equal = [_identity(a) == _identity(b) for a, b in zip(old, new, strict=False)]
        at = equal.index(False) if False in equal else len(equal) if len(old) != len(new) else 0
        start = at - _CALLS_BEFORE_A_DIFFERENCE if at >= room.items - 1 else 0
    end = start + room.items
    shown = iter(_described([call for side in sides for call in (side or [])[start:end]], room))
    return [
        {}
        if calls is None
        else {
            "calls": [next(shown) for _ in calls[start:end]],
            "earlierCalls": start or None,
            "moreCalls": len(calls[end:]) or None,
        }
        for calls in sides
    ]


def transcript(attempt: Attempt, room: Room) -> list[Any]:
    """Its start and its end, with the number of the events left out between them."""
    return of_events([list(events(attempt))], room)[0]


def unshared(before: Sequence[ToolCall], now: Sequence[ToolCall]) -> set[int]:
    """The ``id`` of each call that the other side has not made, in whatever turn."""
    found = set()
    for own, others in ((before, now), (now, before)):
        left = Counter(map(_identity, others))
        for call in own:
            left[key := _identity(call)] -= 1
            found |= {id(call)} if left[key] < 0 else set()
    return found


def of_events(
    sides: Sequence[Sequence[Event]], room: Room, alone: Container[int] = ()
) -> list[list[Any]]:
    """Each list as `transcript` gives it. They are cut together, so their differences stay.

    ``alone`` comes from `unshared`.
    """
    half = room.items // 2
    kept = [[*told[:half], *told[half:][-half:]] for told in sides]
    calls = iter(_described([event.call for told in kept for event in told if event.call], room))
    answers = [event.text for told in kept for event in told if event.kind == "agent"]
    texts = dict(zip(answers, apart(answers, room.other), strict=True))

    def data(event: Event) -> dict[str, Any]:
        text = texts.get(event.text) or clip(
            event.text, 80 if event.note == "again" else room.other
        )
        note, call = shorten(visible(event.note), 100), event.call and next(calls)
        shown = {"kind": event.kind, "note": note, "text": text, "call": call}
        return lean(shown | {"alone": id(event.call) in alone})

    found: list[list[Any]] = [[data(event) for event in told] for told in kept]
    for shown, told in zip(found, sides, strict=True):
        shown[half:half] = [len(told) - len(shown)] * (len(told) > len(shown))
    return found


def _identity(call: ToolCall) -> tuple[str, str]:
    """What was asked, and all that came of it."""
    asked = json.dumps([call.tool, call.args], sort_keys=True)
    return asked, asked + json.dumps([call.result, call.error, _state(call)], sort_keys=True)


def _state(call: ToolCall) -> str | None:
    if call.denied:
        return "not allowed, but ran" if call.executed else "denied"
    return "raised" if call.error else None if call.executed else "not run"


def _described(calls: Sequence[ToolCall], room: Room) -> list[dict[str, Any]]:
    """Equal calls have the same number as ``asks``, and as ``does`` if their results are equal."""
    if not calls:
        return []
    args = [", ".join(f"{k}={_json(v)}" for k, v in call.args.items()) for call in calls]
    results = [call.error or call.result for call in calls]
    lines = _lines(results)
    short = min(_LINE, room.other)
    tools = apart([call.tool for call in calls], 100, "…")
    arg_lines, all_args = apart(args, short, " … "), apart(args, room.other)
    result_lines = apart(lines, short, " … ")
    all_results = apart([text_of(result) for result in results], room.other)
    numbers: dict[str, int] = {}
    described = []
    for at, call in enumerate(calls):
        asks, does = (numbers.setdefault(key, len(numbers)) for key in _identity(call))
        data = {
            "tool": tools[at],
            "args": arg_lines[at],
            "allArgs": all_args[at] != arg_lines[at] and all_args[at],
            "result": result_lines[at],
            "allResult": all_results[at] != result_lines[at] and all_results[at],
            "asks": asks,
            "does": does,
            "state": _state(call),
            "pinned": call.pinned,
            "failed": bool(call.error) or (call.denied and not call.executed),
            "start": call.start and round(call.start, 5),
            "seconds": call.duration and round(call.duration, 5),
        }
        described.append(lean(data))
    return described


def _lines(results: Sequence[Any]) -> list[str]:
    """Each result on one line. Texts get quotes where they would look like another result."""
    exact = [_json(result) for result in results]
    lines = [
        visible(text_of(result)).strip().replace("\n", " ↵ ")
        if result is None or isinstance(result, str)
        else data
        for result, data in zip(results, exact, strict=True)
    ]
    meanings = defaultdict(set)
    for line, data in zip(lines, exact, strict=True):
        meanings[line].add(data)
    return [d if len(meanings[line]) > 1 else line for line, d in zip(lines, exact, strict=True)]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
