"""Where two states differ, and where a finding lies among those lines."""

import bisect
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from difflib import SequenceMatcher
from typing import Any

from pytest_agentsuite.cases.bug_fixture.tree import Tree, changed

Finding = dict[str, Any]
Span = tuple[int, int]
"""A first and a last line, counted from 1."""
Spans = dict[str, list[Span]]
"""By file."""

_ABSOLUTE = re.compile(r"([a-zA-Z]:)?/").match
_INSTALLED = re.compile(r"/(site-packages|dist-packages|node_modules)/").search


class Patched:
    """How the lines of one state relate to those of another."""

    def __init__(self, old: Tree, new: Tree) -> None:
        self.in_old: Spans = {}
        self.in_new: Spans = {}
        self._renamed = _renamed(old, new)
        self._became: dict[str, dict[int, range]] = {}
        """For each line of a changed file, the new lines that stand for it."""
        self._kept: dict[str, set[int]] = defaultdict(set)
        """The lines of a changed file that stay as they are."""
        self._lengths: dict[str, int] = {}
        for name in changed(old, new):
            if name not in self._renamed.values():
                after = self._renamed.get(name, name)
                self._compare(name, lines_of(old, name), after, lines_of(new, after))

    def _compare(self, name: str, old: list[bytes], after: str, new: list[bytes]) -> None:
        became = self._became[name] = {}
        self._lengths[after] = len(new) if any(map(bytes.strip, new)) else 0
        for tag, i, i_end, j, j_end in SequenceMatcher(None, old, new).get_opcodes():
            if tag == "equal":
                became |= {i + n: range(j + n, j + n + 1) for n in range(1, i_end - i + 1)}
                self._kept[name].update(range(i + 1, i_end + 1))
            else:
                became |= dict.fromkeys(range(i + 1, i_end + 1), _with_code(new, j, j_end))
                self.in_old.setdefault(name, []).append(_span(i, i_end))
                self.in_new.setdefault(after, []).append(_span(j, j_end))

    def only_old(self, on_old: Sequence[Finding], on_new: Sequence[Finding]) -> list[Finding]:
        """The findings that the new state lacks, by place and rule. Their words do not matter."""
        invented = self._invented_rules(on_old, on_new)

        def key(name: str, finding: Finding) -> tuple[str, str]:
            return name, "" if rule_of(finding) in invented else rule_of(finding)

        standing, asked = defaultdict(set), defaultdict(list)
        for finding in on_new:
            name, line = file_of(finding), finding["line"] or 0
            is_there = line <= self._lengths.get(name, line)
            standing[key(name, finding)].add(line if is_there else 0)
        for finding in on_old:
            asked[key(self._new_name(finding), finding)].append(finding)
        rules, left = {rule for _, rule in standing}, list[Finding]()
        for (name, rule), findings in asked.items():
            # A file that is gone has no line to compare, so its rule anywhere stands for it.
            if self._lengths.get(name) != 0 or rule not in rules:
                left += self._unmatched(findings, standing[name, rule])
        # What comes and goes in files that are the same in both states is noise, and so is as
        # much of what is left. That in the changed files goes last.
        noise = sum(
            max(len(lines) - len({one["line"] or 0 for one in asked[name, rule]}), 0)
            for (name, rule), lines in standing.items()
            if name not in self._lengths
        )
        left.sort(key=lambda finding: file_of(finding) in self._became)
        counted = set(map(id, left[noise:]))
        return [finding for finding in on_old if id(finding) in counted]

    def not_in_place(self, on_old: Sequence[Finding], on_new: Sequence[Finding]) -> list[Finding]:
        """All but those on an unchanged line that has the same rule in the new state."""
        there = {(file_of(one), one["line"], rule_of(one)) for one in on_new}
        return [
            one
            for one in on_old
            if not (same := self._same_line(one)) or (*same, rule_of(one)) not in there
        ]

    def _invented_rules(self, on_old: Sequence[Finding], on_new: Sequence[Finding]) -> set[str]:
        """Those that only one state has, if an unchanged line has one of them in each state."""
        lone = set(map(rule_of, on_old)) ^ set(map(rule_of, on_new))
        there = {(file_of(one), one["line"]) for one in on_new if rule_of(one) in lone}
        varies = any(self._same_line(one) in there for one in on_old if rule_of(one) in lone)
        return lone if varies else set()

    def _same_line(self, finding: Finding) -> tuple[str, int] | None:
        """Its file and line in the new state, unless that line has changed."""
        name, line = file_of(finding), finding["line"]
        if not line or (name in self._became and line not in self._kept[name]):
            return None
        return self._new_name(finding), self._place(finding).start

    def _new_name(self, finding: Finding) -> str:
        name = file_of(finding)
        return self._renamed.get(name, name)

    def _unmatched(self, findings: list[Finding], lines: set[int]) -> list[Finding]:
        """Those of one file and rule that have nothing at their place among these new lines."""
        places = [(self._place(finding), finding) for finding in findings]
        covered = {place: lines.intersection(place) for place in {place for place, _ in places}}
        left = sorted((p for p in places if not covered[p[0]]), key=lambda pair: pair[0].start)
        # One that is at another place in each state has only moved. It takes the nearest away.
        for line in sorted(lines.difference(*covered.values()))[: len(left)]:
            at = bisect.bisect(left, line, key=lambda pair: pair[0].start)
            around = range(max(at - 1, 0), min(at + 1, len(left)))
            del left[min((abs(left[n][0].start - line), n) for n in around)[1]]
        return [finding for _, finding in left]

    def _place(self, finding: Finding) -> range:
        """In the new state. Line 0 stands for no line, and for one that the file does not have."""
        line, became = finding["line"] or 0, self._became.get(file_of(finding))
        return range(line, line + 1) if became is None else became.get(line, range(1))


def only(spans: Spans, files: Container[str]) -> Spans:
    return {name: own for name, own in spans.items() if name in files}


def near(findings: Iterable[Finding], spans: Spans, lines: int) -> list[Finding]:
    return [
        finding
        for finding in findings
        if finding["line"] is not None
        and any(
            first - lines <= finding["line"] <= last + lines
            for first, last in spans.get(file_of(finding), ())
        )
    ]


def findings_at(spans: Spans) -> list[Finding]:
    """What an agent reports that knows the place."""
    return [
        {"file": name, "line": max(first, 1), "message": "the bug is here"}
        for name, own in spans.items()
        for first, _ in own
    ]


def in_words(finding: Finding) -> str:
    parts = finding["file"], finding["line"], f" {finding['message']}"
    return ":".join(str(part) for part in parts if part).strip()


def file_of(finding: Finding) -> str:
    name: str = finding["file"] or ""
    return posixpath.normpath(name.removeprefix("file://").replace("\\", "/"))


def among(files: Collection[str], findings: Iterable[Finding]) -> list[Finding]:
    """With the paths that a tool has spelt in its own way changed to those of these files."""

    @functools.cache
    def meant(name: str) -> str | None:
        if name.startswith(("a/", "b/")) and name[2:] in files:  # As a diff has it.
            return name[2:]
        if _ABSOLUTE(name):  # In a container, or in a copy of the workspace.
            parts = name.split("/")
            tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
            return None if _INSTALLED(name) else next((one for one in tails if one in files), None)
        below = [one for one in files if one.endswith(f"/{name}")]  # From a subfolder.
        return below[0] if len(below) == 1 else None

    return [
        one if file_of(one) in files else one | {"file": meant(file_of(one)) or one["file"]}
        for one in findings
    ]


def unplaced(findings: Sequence[Finding]) -> str:
    """The end of a message, if these findings cannot be near anything."""
    lacking = [key for key in ("file", "line") if all(one[key] is None for one in findings)]
    return f"; no finding has a {' or a '.join(lacking)}" if findings and lacking else ""


def lines_of(tree: Tree, name: str) -> list[bytes]:
    return tree[name].data.splitlines() if name in tree else []


def rule_of(finding: Finding) -> str:
    return str(finding.get("rule") or "")


def _span(start: int, end: int) -> Span:
    """Where lines are missing, the two around the gap stand for them."""
    return (start + 1, end) if end > start else (start, start + 1)


def _with_code(lines: list[bytes], start: int, end: int) -> range:
    """The numbers of ``lines[start:end]``. If they hold no code, up to the code on each side."""
    if any(map(bytes.strip, lines[start:end])):
        return range(start + 1, end + 1)
    first = next((n for n in range(start, 0, -1) if lines[n - 1].strip()), 1)
    last = next((n for n in range(end + 1, len(lines)) if lines[n - 1].strip()), len(lines))
    return range(first, last + 1)


def _renamed(old: Tree, new: Tree) -> dict[str, str]:
    renamed: dict[str, str] = {}
    added = sorted(new.keys() - old.keys())
    for gone in sorted(old.keys() - new.keys()):
        likeness = {
            name: SequenceMatcher(None, lines_of(old, gone), lines_of(new, name)).quick_ratio()
            for name in added
        }
        if likeness and likeness[best := max(likeness, key=likeness.__getitem__)] > 0.5:
            renamed[gone] = best
            added.remove(best)
    return renamed
