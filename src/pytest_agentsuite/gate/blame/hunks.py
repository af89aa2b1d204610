"""Cutting the change of a text into its smallest hunks, and undoing them in a live text.

The old and the new text are templates: a hole such as ``⟨today⟩`` stands for what differs from one
attempt to the next. Undoing fills the holes from the live text.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from pytest_agentsuite.gate.texts import ALIKE, HOLE, likeness
from pytest_agentsuite.records.tape import SCRUBBED
from pytest_agentsuite.redact import MASK

_BORDER = "\x1e\n"
"""A line that stands between two texts of one prompt."""
_LONG_LINE = 160
"""A longer line is a paragraph, and is cut into sentences."""
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])(?= +[^\sa-z])|(?<=[\u3002\uff01\uff1f])(?=\S)")
_SPACE_BEFORE_A_SENTENCE = re.compile(r"\A (?=\S.*\Z)")
_LOOK_AHEAD = 20


class Hunk(NamedTuple):
    """The pieces from ``start`` to ``end`` of the new text stand where ``old`` stood."""

    start: int
    end: int
    old: tuple[str, ...]
    number: int = 0
    """Tells apart equal lines that were removed from one place."""


class Diff:
    """Two versions of a prompt, in pieces: lines, or the sentences of a paragraph."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        sides = [_lines(old), _lines(new)]
        long = [line for side in sides for line in side if len(line) > _LONG_LINE or len(side) == 1]
        self._sentences = {sentence.strip() for line in long for sentence in _cut(line)}
        before, self._new = self._pieces(old), self._pieces(new)
        hunks = [
            hunk
            for tag, i1, i2, j1, j2 in _compared(before, self._new)
            if tag != "equal"
            for hunk in self._narrowed(before[i1:i2], j1, j2)
        ]
        self.hunks = [hunk._replace(number=number) for number, hunk in enumerate(hunks)]

    def _pieces(self, texts: Sequence[str]) -> list[str]:
        pieces = []
        for line in _lines(texts):
            # A line that was or becomes part of a paragraph is cut on both sides.
            sentences = _cut(line)
            is_cut = line.strip() and any(one.strip() in self._sentences for one in sentences)
            pieces += [*sentences, "\n"] if is_cut else [line]
        return pieces

    def _narrowed(self, old: list[str], start: int, end: int) -> list[Hunk]:
        """One hunk for each line of a changed block. A blank line goes with its neighbour."""
        found: list[Hunk] = []
        for hunk in _line_by_line(old, self._new, start, end):
            if found and not (self._says(hunk) and self._says(found[-1])):
                last = found.pop()
                hunk = Hunk(last.start, hunk.end, last.old + hunk.old)
            found.append(hunk)
        return found

    def _says(self, hunk: Hunk) -> bool:
        return any(map(str.strip, (*hunk.old, *self._new[hunk.start : hunk.end])))

    def shown(self, hunk: Hunk) -> str:
        """Its changed lines, each after "- " or "+ "."""
        sides = (("-", hunk.old), ("+", self._new[hunk.start : hunk.end]))
        lines = [(sign, piece) for sign, pieces in sides for piece in pieces]
        said = [(sign, piece) for sign, piece in lines if piece.strip()] or lines
        return "\n".join(f"{sign} {_key(piece).rstrip()}" for sign, piece in said)

    def line(self, hunk: Hunk) -> int:
        """Where it is in the new prompt, from 1."""
        own = range(hunk.start, hunk.end)
        first = next((at for at in own if self._new[at].strip()), hunk.start)
        return 1 + sum(piece.endswith("\n") for piece in self._new[:first])

    def undo(
        self, live: Sequence[str], hunks: Sequence[Hunk], fills: Mapping[str, str]
    ) -> tuple[list[str], list[Hunk]]:
        """The live texts with these hunks undone, and the hunks whose place was found.

        ``fills`` are for the holes that the live text has no value for.
        """
        pieces, new = self._pieces(live), self._new
        places = self._places(pieces)
        fills = {**fills, **dict(reversed(list(self._all_values(pieces, places))))}
        done, found, at = list[str](), [], 0
        for hunk in self.hunks:
            if not (hunk in hunks and hunk.start in places and hunk.end in places):
                continue
            start, end = max(at, places[hunk.start][-1]), places[hunk.end][0]
            template, own = "".join(new[hunk.start : hunk.end]), "".join(pieces[start:end])
            if not (_values(template, own) or likeness(template, own) >= ALIKE):
                continue
            done += pieces[at:start]
            old = refilled("".join(hunk.old), template, own, fills)
            starts_a_line = "".join(done)[-1:] in ("", "\n")
            done.append(_SPACE_BEFORE_A_SENTENCE.sub("", old) if starts_a_line else old)
            at = max(start, end)
            found.append(hunk)
        texts = _joined([*done, *pieces[at:]]).split(_BORDER)
        return [text.removesuffix("\n") for text in texts if text], found

    def _places(self, live: list[str]) -> dict[int, list[int]]:
        """For each border between two new pieces, the first and the last that it is in the live."""
        known = set(self._new)
        holed = [p for p in known if HOLE.search(p) and HOLE.sub("", p).strip()]
        holed.sort(key=lambda piece: (-len(HOLE.sub("", piece)), piece))
        seen = [
            piece if piece in known else next((t for t in holed if _values(t, piece)), piece)
            for piece in live
        ]
        places: dict[int, list[int]] = {}
        for _, i1, i2, j1, j2 in _compared(self._new, seen):
            inside = zip(range(i1, i2), range(j1, j2), strict=True) if i2 - i1 == j2 - j1 else ()
            for border, place in ((i1, j1), *inside, (i2, j2)):
                places.setdefault(border, []).append(place)
        return places or {0: [0]}

    def _all_values(
        self, live: list[str], places: Mapping[int, list[int]]
    ) -> Iterator[tuple[str, str]]:
        for at, piece in enumerate(self._new):
            if at in places and at + 1 in places:
                own = "".join(live[places[at][-1] : places[at + 1][0]])
                # Another line's id or secret is no stand-in for a lost one.
                yield from (one for one in _values(piece, own) if one[0] not in (SCRUBBED, MASK))


def refilled(old: str, new: str, live: str, fills: Mapping[str, str]) -> str:
    """``old``, with the values in its holes that ``live`` has in those of ``new``."""
    values = _values(new, live)

    def fill(hole: re.Match[str]) -> str:
        own = next((one for one in values if one[0] == hole[0]), None)
        if own is None:
            return "" if hole[0] == SCRUBBED else fills.get(hole[0], hole[0])
        values.remove(own)
        return own[1]

    return HOLE.sub(fill, old)


def _values(template: str, live: str) -> list[tuple[str, str]]:
    """Each hole with what the live text has in it. Empty if the text does not fit."""
    first, *rest = HOLE.split(template)
    if not (rest and live.startswith(first) and live[len(first) :].endswith(rest[-1])):
        return []
    left, values = live[len(first) : len(live) - len(rest[-1])], []
    for hole, between in zip(rest[:-2:2], rest[1:-2:2], strict=True):
        if (at := left.find(between)) < 0:
            return []
        values.append((hole, left[:at]))
        left = left[at + len(between) :]
    return [*values, (rest[-2], left)]


def _lines(texts: Sequence[str]) -> list[str]:
    return re.findall(".*\n", _BORDER.join(f"{text}\n" for text in texts))


def _cut(line: str) -> list[str]:
    return _SENTENCE_END.split(line.removesuffix("\n"))


def _key(piece: str) -> str:
    """A sentence is the same at the start of a line as after another."""
    return piece if piece.endswith("\n") else piece.lstrip()


def _compared(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, int, int, int, int]]:
    """As difflib's opcodes. Pieces that occur once are matched first, as blank lines mislead."""
    before, now = ([_key(piece).replace(SCRUBBED, "") for piece in side] for side in (old, new))
    was, is_now = Counter(before), Counter(now)
    olds, news = (
        {piece: at for at, piece in enumerate(side) if was[piece] == is_now[piece] == 1}
        for side in (before, now)
    )
    once = list(olds)
    blocks = SequenceMatcher(None, once, list(news), autojunk=False).get_matching_blocks()
    kept = [(olds[p], news[p]) for at, _, size in blocks for p in once[at : at + size] if p.strip()]
    i = j = 0
    for a, b in [*kept, (len(before), len(now))]:
        between = SequenceMatcher(None, before[i:a], now[j:b], autojunk=False)
        for tag, i1, i2, j1, j2 in between.get_opcodes():
            yield tag, i + i1, i + i2, j + j1, j + j2
        if a < len(before):
            yield "equal", a, a + 1, b, b + 1
        i, j = a + 1, b + 1


def _joined(pieces: Sequence[str]) -> str:
    """Puts a space between two sentences that have none, as one used to be the first."""
    text = ""
    for piece in filter(None, pieces):
        text += f" {piece}" if text.endswith((".", "!", "?")) and piece[0].strip() else piece
    return text


def _line_by_line(old: list[str], new: list[str], start: int, end: int) -> Iterator[Hunk]:
    """Pairs each reworded line with its old form. Between those, lines are added or removed."""
    taken, free = 0, start
    for at in range(start, end):
        ahead = range(taken, min(taken + _LOOK_AHEAD, len(old)))
        best = max(ahead, key=lambda one: _likeness(old[one], new[at]), default=None)
        if best is None or (score := _likeness(old[best], new[at])) < ALIKE:
            continue
        later = new[at + 1 : min(at + _LOOK_AHEAD, end)]
        if all(_likeness(old[best], line) <= score for line in later):
            yield from _unpaired(old[taken:best], free, at)
            yield Hunk(at, at + 1, (old[best],))
            taken, free = best + 1, at + 1
    yield from _unpaired(old[taken:], free, end)


def _unpaired(old: list[str], start: int, end: int) -> Iterator[Hunk]:
    if len(old) == end - start == 1:
        yield Hunk(start, end, (old[0],))
        return
    yield from (Hunk(start, start, (piece,)) for piece in old)
    yield from (Hunk(at, at + 1, ()) for at in range(start, end))


def _likeness(old: str, new: str) -> float:
    return likeness(old, new) if old.strip() and new.strip() else 0.0
