"""A conversation as data for the page: a row for each turn, with the baseline's beside it."""

import itertools
from typing import Any

from pytest_agentsuite.records.result import Attempt
from pytest_agentsuite.reports import conversation
from pytest_agentsuite.reports.contrast import Contrast
from pytest_agentsuite.reports.conversation import Told
from pytest_agentsuite.reports.html.calls import of_events, unshared
from pytest_agentsuite.reports.html.cuts import Room, lean

_UNFOLDED = 12
_Pair = tuple[Told | None, Told | None]


def rows(now: Attempt, told: Contrast | None, room: Room) -> list[dict[str, Any] | str]:
    """A text stands for turns that were left out. Rows have ``before`` if there are two sides."""
    before = told.before if told and told.before and conversation.is_one(told.before) else None
    pairs = _paired(conversation.turns(before) if before else [], conversation.turns(now))
    # The rows are chosen as one conversation: this run's, and the baseline's where it has more.
    line = [_numbered(pair, at) for at, pair in enumerate(pairs, 1)]
    focus, fork = set[int](), set[int]()
    if told and before:
        focus = _rows_of(pairs, told.focus(now=False), told.focus(now=True))
        fork = _rows_of(pairs, *[[told.fork.turn]] * 2) if told.fork else fork
    needed = conversation.by_need(line, focus)
    unfolded = set(needed[:_UNFOLDED] if len(line) > 2 * _UNFOLDED else range(len(line)))
    needed = list(dict.fromkeys([*needed, *reversed(range(len(line)))]))
    sides = before.tool_calls if before else None, now.tool_calls
    alone = set() if sides[0] is None or sides[1] is None else unshared(sides[0], sides[1])

    def row(at: int) -> dict[str, Any]:
        old, new = of_events([turn.events if turn else [] for turn in pairs[at]], room, alone)
        data = {"title": line[at].title.capitalize(), "before": old if before else None, "now": new}
        return lean(data | {"fork": at + 1 == min(fork, default=0), "folded": at not in unfolded})

    kept = conversation.gaps(line, set(needed[: room.items]))
    return [at if isinstance(at, str) else row(at) for at in kept]


def _rows_of(pairs: list[_Pair], *numbers: list[int]) -> set[int]:
    """From 1, the rows that hold these turns of the baseline, and these of this run."""
    return {
        at
        for at, pair in enumerate(pairs, 1)
        for turn, wanted in zip(pair, numbers, strict=True)
        if turn and turn.number in wanted
    }


def _numbered(pair: _Pair, number: int) -> Told:
    turn = pair[1] or pair[0]
    assert turn
    return turn._replace(number=turn.number and number)


def _paired(before: list[Told], now: list[Told]) -> list[_Pair]:
    """Each conversation's turns by their number, and then its end."""
    pairs: list[_Pair] = []
    for place in sorted({(turn.conversation, not turn.number) for turn in (*before, *now)}):
        old, new = (
            [t for t in side if (t.conversation, not t.number) == place] for side in (before, now)
        )
        pairs += itertools.zip_longest(old, new)
    return pairs
