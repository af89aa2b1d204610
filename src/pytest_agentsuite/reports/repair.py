"""What a repair changed, and what ``verify`` said of it, as data."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.reports.diffs import DiffLine, replaced
from pytest_agentsuite.storage import patches
from pytest_agentsuite.suite.discovery import MANIFESTS
from pytest_agentsuite.wording import count, excerpt, some

WHOLE = "results.jsonl has the whole"
_MOST_PAIRED = 1000
"""After this many lines the words that changed are not looked for, as few reports show them."""
_HUNK = re.compile(r"(?m)^@@ -\d+(?:,\d+)? \+(\d+).*\n")
_NAME = re.compile(r'diff --git ("?)a/(.*)\1 \1b/\2\1\n')
_WHOLE_FILE = re.compile(r"\n(new|deleted) file").search
_EVENTS = {
    "new file mode 100": "new",
    "new file mode 120": "new symlink",
    "deleted file": "deleted",
    "new mode 100755": "now executable",
    "new mode 100644": "no longer executable",
    "GIT binary patch": "binary",
}


class Work(NamedTuple):
    words: str
    """Such as ``calc.py (+1 -1)``, or ``nothing``."""
    notes: list[str]
    lines: tuple[DiffLine, ...]


def is_fixture(brief: Brief) -> bool:
    return brief.file.rpartition("/")[2] in MANIFESTS


@functools.lru_cache(8)
def work(diff: str) -> Work:
    stored, names, lines = patches.read(diff), list[str](), list[DiffLine]()
    parts = map(_HUNK.split, re.split(r"(?m)^(?=diff --git )", stored.patch)[1:])
    removed = 0
    # A fix is most often an edit, and a long new script must not push it out of sight.
    for head, *hunks in sorted(parts, key=lambda part: bool(_WHOLE_FILE(part[0]))):
        name = _name(head)
        events = [word for start, word in _EVENTS.items() if f"\n{start}" in head]
        title = f"{name} ({', '.join(events)})" if events else name
        names.append(name)
        if "deleted" in events:
            removed += sum(f"\n{body}".count("\n-") for body in hunks[1::2])
            hunks = []
        if not hunks:
            lines.append(DiffLine("@", (title,)))
        for start, body in zip(hunks[::2], hunks[1::2], strict=True):
            lines.append(DiffLine("@", (title if events else f"{name}:{start}",)))
            lines += _lines(body, paired=len(lines) < _MOST_PAIRED)
            events = []
    if not names:
        return Work("files that the diff lacks" if stored.gaps else "nothing", stored.notes, ())
    names, marks = list(dict.fromkeys(names)), [line.mark for line in lines]
    words = f"{count(len(names), 'file')}: {some(names)}" if names[1:] else names[0]
    added, removed = marks.count("+"), removed + marks.count("-")
    words += f" (+{added:,} -{removed:,})" if added or removed else ""
    return Work(words, stored.notes, tuple(lines))


def _name(head: str) -> str:
    if not (found := _NAME.match(head)):
        return head.partition("\n")[0].removeprefix("diff --git ")
    if not found[1]:
        return found[2]
    # Git writes a name that is not ASCII as C would.
    raw = found[2].encode().decode("unicode_escape", "replace").encode("latin-1", "replace")
    return raw.decode(errors="backslashreplace").replace("\n", "\\n")


def _lines(body: str, *, paired: bool) -> Iterator[DiffLine]:
    rows = body.removesuffix("\n").split("\n")
    if all(row.endswith("\r") for row in rows if row[:1] != "\\"):
        rows = [row.removesuffix("\r") for row in rows]
    while rows[-1:] == [" "]:
        rows.pop()
    for is_change, group in itertools.groupby(rows, lambda row: row[:1] in ("-", "+")):
        block = list(group)
        old, new = ([row[1:] for row in block if row[:1] == mark] for mark in "-+")
        if not is_change:
            for row in block:
                is_remark = row[:1] == "\\"
                yield DiffLine("@", (row[2:].lower(),)) if is_remark else DiffLine(" ", (row[1:],))
        elif paired:
            yield from replaced(old, new)
        else:
            yield from (DiffLine("-", (text,)) for text in old)
            yield from (DiffLine("+", (text,)) for text in new)


def log_end(log: str, most: int, width: int = 400) -> str:
    """The last lines, where a test runner sums up."""
    lines = [line for line in log.replace("\r\n", "\n").split("\n") if line.strip()]
    if len(lines) > most + 1:
        lines = ["… earlier lines are in verify_log, in results.jsonl", *lines[-most:]]
    return excerpt("\n".join(lines), most + 1, width)
