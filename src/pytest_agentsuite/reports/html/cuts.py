"""Cutting long texts and lists to size, without losing what tells them apart."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pytest_agentsuite.reports.diffs import DiffLine
from pytest_agentsuite.wording import count, visible

_GAP = "\n… {:,} characters left out …\n"


class Room(NamedTuple):
    answer: int
    """Characters of an input or an answer."""
    other: int
    """Characters of any other text."""
    items: int


def text_of(value: Any) -> str:
    """The value as text. Data gets a line for each value, so a diff shows which one changed."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, indent=2)


def lean(data: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in data.items() if v is not None and v is not False and v != ""}


def first(items: list[Any], room: Room) -> list[Any]:
    """The first few items, then the number of those left out."""
    more = len(items) - room.items
    return [*items[: room.items], more] if more > 0 else items


def cut_lines(
    lines: Sequence[DiffLine], most: int, see: str = "see agentsuite report"
) -> list[list[str]]:
    """A diff's first lines, in about so many characters. Each is its mark, then its parts."""
    rows, left = list[list[str]](), most
    for line in lines:
        if left <= 0 and len(rows) > 3:
            more = count(len(lines) - len(rows), "more line")
            return [*rows, ["@", f"{more}; {see}"]]
        short = line.cut(max(most // 2, 80))
        rows.append([short.mark, *map(visible, short.parts)])
        left -= len(short.text) + 20
    return rows


def clip(text: str, most: int) -> str:
    return _cut(text, [0], most, _GAP)


def apart(texts: Sequence[str], most: int, gap: str = _GAP) -> list[str]:
    """Cut each text to about ``most`` characters, keeping each place where it parts from others."""
    if all(len(text) <= most for text in texts):
        return [visible(text) for text in texts]
    places = {text: [0] for text in texts}
    groups = [[text for text in places if text]]
    while groups:
        group = groups.pop()
        at, alike = _shared(group), defaultdict(list)
        for text in group:
            places[text] += [at] if at and group[1:] else []
            alike[text[at : at + _reach(most)]].append(text)
        groups += [rest for rest in alike.values() if rest[1:]]
    return [_cut(text, places[text], most, gap) for text in texts]


def _reach(most: int) -> int:
    """So many characters are always kept from each place on."""
    return max(8, most // 16)


def _shared(texts: Sequence[str]) -> int:
    """The length of the start that they all have."""
    low, high = min(texts), max(texts)
    return bisect_left(range(len(low)), True, key=lambda end: low[: end + 1] != high[: end + 1])


def _cut(text: str, places: Sequence[int], most: int, gap: str) -> str:
    if len(text) <= most:
        return visible(text)
    width = max(2 * _reach(most), (most - most // 4) // len(places))
    starts = [max(0, place - width // 3) for place in places]
    pieces, done = [], 0
    for start, end in [*((at, at + width) for at in starts), (len(text) - most // 4, len(text))]:
        if (skipped := min(start, len(text)) - done) > len(gap):
            pieces.append(gap.format(skipped))
            done += skipped
        pieces.append(text[done:end])
        done = max(done, min(end, len(text)))
    return visible("".join(pieces))
