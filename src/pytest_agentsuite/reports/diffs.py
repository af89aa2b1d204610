"""The difference between two texts, by lines and by the words within them."""

import difflib
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pytest_agentsuite.gate.texts import ALIKE, likeness, shared_ends

_MOST_COMPARED = 2000
"""Lines or words on each side, from the first difference on. difflib is quadratic."""
_MOST_PAIRED = 20
"""In a larger block of changed lines, each is compared only with the line opposite."""
_LONGEST_LINE = 2000
_PLAIN_LINE = 160
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)


class DiffLine(NamedTuple):
    mark: Literal[" ", "-", "+", "@"]
    """A line marked "@" is ours. It says where the next lines are, or what is left out."""
    parts: tuple[str, ...]
    """The text in pieces. The second, the fourth and so on are the words that changed."""

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def cut(self, width: int) -> "DiffLine":
        """About so many characters, taken from around the first changes."""
        if len(self.text) <= width:
            return self
        if len(self.parts) == 1:
            return self._replace(parts=(f"{self.text[:width]}…",))
        near, kept = max(width // 5, 8), list[str]()
        for at, part in enumerate(self.parts):
            if at % 2:
                kept.append(part if len(part) <= width // 2 else f"{part[: width // 2]}…")
            elif at == len(self.parts) - 1:
                kept.append(part if len(part) <= near else f"{part[:near]}…")
            elif at and sum(map(len, kept)) + near > width:
                kept.append(f"{part[:near]}… (and more changes)")
                break
            else:
                start = part[:near] if at else ""
                long = len(part) > len(start) + near + 1
                kept.append(f"{start}…{part[-near:]}" if long else part)
        return self._replace(parts=tuple(kept))


@functools.lru_cache(64)
def compare(
    before: str, now: str, context: int = 1, *, numbered: bool = True
) -> tuple[DiffLine, ...]:
    """The changed lines, with ``context`` lines around them. Empty if the texts are equal."""
    if before == now:
        return ()
    old, new = (text.split("\n") if text else [] for text in (before, now))
    if old[-1:] in ([""], []) and new[-1:] in ([""], []):
        old, new = old[:-1], new[:-1]
    several = numbered and max(len(old), len(new)) > 1
    start, end = (max(same - context, 0) for same in shared_ends(old, new))
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    matcher = difflib.SequenceMatcher(None, old[:_MOST_COMPARED], new[:_MOST_COMPARED])
    lines: list[DiffLine] = []
    for hunk in matcher.get_grouped_opcodes(context):
        if several:
            first = next(code[3] for code in hunk if code[0] != "equal")
            lines.append(DiffLine("@", (f"line {start + first + 1:,}",)))
        for kind, a, a_end, b, b_end in hunk:
            if kind == "equal":
                lines += (DiffLine(" ", (line,)) for line in old[a:a_end])
            else:
                lines += replaced(old[a:a_end], new[b:b_end])
    if max(len(old), len(new)) > _MOST_COMPARED:
        lines.append(DiffLine("@", (f"not compared after line {start + _MOST_COMPARED:,}",)))
    return tuple(line.cut(_LONGEST_LINE) for line in lines)


def from_marked(text: str) -> tuple[DiffLine, ...]:
    """A diff that is already written, with "-" and "+" before its lines."""
    lines: list[DiffLine] = []
    for mark, group in itertools.groupby(text.split("\n") if text else (), lambda line: line[:1]):
        texts = [line[1:].removeprefix(" ") if mark in ("-", "+") else line for line in group]
        if mark == "+":
            removed = list(itertools.takewhile(lambda line: line.mark == "-", reversed(lines)))
            lines[len(lines) - len(removed) :] = replaced([r.text for r in removed[::-1]], texts)
        else:
            lines += (DiffLine("-" if mark == "-" else " ", (line,)) for line in texts)
    return tuple(line.cut(_LONGEST_LINE) for line in lines)


def replaced(old: list[str], new: list[str]) -> list[DiffLine]:
    """The removed lines, then the added ones. Where two are alike, their words are compared."""
    removed = [DiffLine("-", (line,)) for line in old]
    added = [DiffLine("+", (line,)) for line in new]
    few, free = max(len(old), len(new)) <= _MOST_PAIRED, 0
    for a, line in enumerate(old[: _MOST_PAIRED * 10]):
        places = range(free, len(new)) if few else range(a, min(a + 1, len(new)))
        alike, b = max(((likeness(line, new[b]), -b) for b in places), default=(0, 0))
        if alike >= ALIKE or len(old) == len(new) == 1:
            removed[a], added[-b] = pair(line, new[-b])
            free = 1 - b
    return removed + added


def pair(before: str, now: str) -> tuple[DiffLine, DiffLine]:
    """Two versions of one line, with the words that changed."""
    old, new = _WORD.findall(before), _WORD.findall(now)
    start, end = shared_ends(old, new)
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    pieces = [("".join(a), "".join(b))]
    if max(len(a), len(b)) <= _MOST_COMPARED and likeness(*pieces[0]) >= ALIKE:
        pieces = [("", "")]
        for kind, i, i_end, j, j_end in difflib.SequenceMatcher(None, a, b).get_opcodes():
            was, is_now = "".join(a[i:i_end]), "".join(b[j:j_end])
            if kind == "equal" and was.strip():
                pieces += [(was, is_now), ("", "")]
            else:
                pieces[-1] = pieces[-1][0] + was, pieces[-1][1] + is_now
    lead, tail = "".join(old[:start]), "".join(old[len(old) - end :])
    # A long word, such as an id or encoded data, may differ only far from its start.
    if (same := shared_ends(*pieces[0])[0]) > 24:
        lead, pieces[0] = lead + pieces[0][0][:same], (pieces[0][0][same:], pieces[0][1][same:])
    olds, news = zip(*pieces, strict=True)
    return DiffLine("-", (lead, *olds, tail)), DiffLine("+", (lead, *news, tail))


def written(lines: Sequence[DiffLine], width: int = 160) -> Iterator[str]:
    """As plain text. Words that would be hard to find are marked as git marks them."""
    marks = "".join(["@", *(line.mark for line in lines), "@"])
    for at, line in enumerate(lines):
        if line.mark == "@":
            yield f"@@ {line.text}"
        elif line.mark == " ":
            if line.text.strip() or "@" not in marks[at : at + 3]:  # No blank line at a hunk's end.
                yield f"  {line.cut(width // 2).text}".rstrip()
        else:
            yield f"{line.mark} {_marked(line, width)}".rstrip()


def diff_text(lines: Sequence[DiffLine], most: int, see: str = "", width: int = 160) -> list[str]:
    """``see`` says where to find the lines that do not fit. Unchanged lines are the first to go."""
    if len(lines) > most + 1:
        lines = [line for line in lines if line.mark != " "]
    shown = list(written(lines[:most] if len(lines) > most + 1 else lines, width))
    if len(lines) > most + 1:
        shown.append(f"… {len(lines) - most:,} more lines{see and f'; {see}'}")
    return shown


def _marked(line: DiffLine, width: int) -> str:
    changes = [part for part in line.parts[1::2] if part]
    subtle = any(not part.strip() or _escaped(part) != part for part in changes)
    # Without marks, a line can be searched for and copied.
    is_plain = len(line.text) <= _PLAIN_LINE or len("".join(line.parts[::2])) <= 60
    if not subtle and (is_plain or len(line.parts) == 1):
        return line.cut(width * 2).text
    start, end = ("[-", "-]") if line.mark == "-" else ("{+", "+}")
    parts = enumerate(line.cut(width).parts)
    return "".join(f"{start}{_escaped(p)}{end}" if at % 2 and p else p for at, p in parts)


def _escaped(text: str) -> str:
    """With the characters that cannot be seen written out."""
    return "".join(
        ascii(c)[1:-1] if c != " " and unicodedata.category(c)[0] in "CZ" else c for c in text
    )
