"""Turns, events and tool calls as lines of text."""

import itertools
import json
from collections.abc import Collection, Sequence

from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports.conversation import Told, by_need, gaps, is_trouble
from pytest_agentsuite.reports.transcript import Event
from pytest_agentsuite.wording import excerpt, shorten

LINES = 80
"""For one conversation in a terminal."""
_MOST_EVENTS = 40
_MOST_TROUBLES = 10
_LEAST_TURNS = 3


def of_turns(told: Sequence[Told], room: int = LINES, focus: Collection[int] = ()) -> list[str]:
    kept, lines = fitted(told, room, focus), []
    for part in gaps(told, kept):
        lines += [f"… {part} …"] if isinstance(part, str) else kept[part]
    return lines


def fitted(told: Sequence[Told], room: int, focus: Collection[int] = ()) -> dict[int, list[str]]:
    """By place, the lines of the turns that matter most, as far as they fit into ``room`` lines."""
    most = max(room // 4, min(room // max(len(told) - 1, 1), _MOST_EVENTS))
    lines = [of_turn(turn, most, whole=turn.number in focus) for turn in told]
    if sum(map(len, lines)) <= room:
        return dict(enumerate(lines))
    kept, turns = dict[int, list[str]](), 0
    for at in by_need(told, focus):
        room, turns = room - len(lines[at]), turns + bool(told[at].number)
        if room < 0 and turns > _LEAST_TURNS:
            break
        kept[at] = lines[at]
    return kept


def of_turn(turn: Told, most: int, *, whole: bool = False) -> list[str]:
    """What was said gets more room in a turn that matters, or if asked for ``whole``."""
    whole = whole or turn.is_last or turn.has_trouble
    return [f"── {turn.title} ──", *of_events(turn.events, most, whole=whole)]


def of_events(told: Sequence[Event], most: int = _MOST_EVENTS, *, whole: bool = False) -> list[str]:
    """A line for each event. A long middle is left out, except for what went wrong there."""
    half = most // 2
    middle = range(half, len(told) - half) if len(told) > most + 1 else range(0)
    troubles = [at for at in middle if is_trouble(told[at])]
    troubles += [at for at in middle if told[at].kind == "error"]
    del troubles[_MOST_TROUBLES:]
    lines: list[str] = []
    for cut, places in itertools.groupby(
        range(len(told)), lambda at: at in middle and at not in troubles
    ):
        part = [told[at] for at in places]
        if cut:
            lines.append(f"… {len(part):,} more …")
        else:
            lines += (line for event in part for line in _event(event, whole).split("\n"))
    return lines


def _event(event: Event, whole: bool) -> str:
    kind, text, note, call = event
    if kind == "turn":
        return f"── turn {note} ──"
    if kind == "end":
        return note
    if call:
        return f"{kind:<7} {note}. {of_call(call)}"
    if kind == "check":
        return f"{note.upper():<7} {shorten(text, 200)}"
    if kind == "error":
        kind, said = "model", f"ERROR {shorten(text, 300)}"
    elif whole and kind in ("user", "agent"):
        # Indented, so that an answer cannot pass for a line of someone else.
        said = "\n        ".join(excerpt(text.strip(), 20 if kind == "agent" else 8).splitlines())
    else:
        said = shorten(text, 40 if note == "again" else 90 if kind == "system" else 200)
        if said.endswith("…") and note != "again":
            said += f" ({len(text):,} characters)"
    return f"{kind:<7} {f'[{shorten(note, 80)}] ' if note else ''}{said}".rstrip()


def of_call(call: ToolCall) -> str:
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
