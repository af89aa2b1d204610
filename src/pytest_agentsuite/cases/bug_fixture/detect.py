"""``mode: detect``: showing an agent both states, and deciding which findings count."""

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from pytest_agentsuite.cases import Asker, FixtureMode, Review
from pytest_agentsuite.cases.bug_fixture import Fixture
from pytest_agentsuite.cases.bug_fixture.staging import ask, staged
from pytest_agentsuite.cases.bug_fixture.states import States
from pytest_agentsuite.cases.bug_fixture.tree import Tree, changed, fingerprint
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.records.result import CheckResult
from pytest_agentsuite.wording import count

Finding = dict[str, Any]
Span = tuple[int, int]

_POSITION = re.compile(r"(?<=\w)(:\d+)+|\b(lines?|col|column) \d+(\s*[-,]\s*\d+)*", re.I)


class Patched:
    """How the lines of the buggy state relate to those of the fixed one."""

    def __init__(self, buggy: Tree, fixed: Tree) -> None:
        self.in_buggy: dict[str, list[Span]] = {}
        self.in_fixed: dict[str, list[Span]] = {}
        self._renamed = _renamed(buggy, fixed)
        self._moved: dict[str, dict[int, int]] = {}
        for name in changed(buggy, fixed):
            if name not in self._renamed.values():
                after = self._renamed.get(name, name)
                self._compare(name, _lines(buggy, name), after, _lines(fixed, after))

    def _compare(self, name: str, old: list[bytes], after: str, new: list[bytes]) -> None:
        moved = self._moved[name] = {}
        for tag, i, i_end, j, j_end in SequenceMatcher(None, old, new).get_opcodes():
            if tag == "equal":
                moved.update(zip(range(i + 1, i_end + 1), range(j + 1, j_end + 1), strict=True))
            else:
                self.in_buggy.setdefault(name, []).append(_span(i, i_end))
                self.in_fixed.setdefault(after, []).append(_span(j, j_end))

    def only_new(self, on_buggy: Sequence[Finding], on_fixed: Sequence[Finding]) -> list[Finding]:
        """Drop one finding on the buggy state for each similar one on the fixed state."""
        standing = Counter((_file(f), _gist(f)) for f in on_fixed)
        places = Counter((_file(f), _gist(f), f["line"]) for f in on_fixed)
        # Match those on the same line first, so that the new one of several is left.
        unplaced = []
        for finding in on_buggy:
            name, line = _file(finding), finding["line"]
            key = self._renamed.get(name, name), _gist(finding)
            line = self._moved[name].get(line) if name in self._moved else line
            if places[(*key, line)] > 0:
                places[(*key, line)] -= 1
                standing[key] -= 1
            else:
                unplaced.append((key, finding))
        new = []
        for key, finding in unplaced:
            standing[key] -= 1
            if standing[key] < 0:
                new.append(finding)
        return new


def near(findings: Sequence[Finding], spans: dict[str, list[Span]], lines: int) -> list[Finding]:
    return [
        finding
        for finding in findings
        if finding["line"] is not None
        and any(
            first - lines <= finding["line"] <= last + lines
            for first, last in spans.get(_file(finding), ())
        )
    ]


def _span(start: int, end: int) -> Span:
    """Counted from 1. Where lines are missing, the two around the gap stand for them."""
    return (start + 1, end) if end > start else (start, start + 1)


def _lines(tree: Tree, name: str) -> list[bytes]:
    return tree[name].data.splitlines() if name in tree else []


def _renamed(buggy: Tree, fixed: Tree) -> dict[str, str]:
    renamed: dict[str, str] = {}
    added = sorted(fixed.keys() - buggy.keys())
    for old in sorted(buggy.keys() - fixed.keys()):
        likeness = {
            new: SequenceMatcher(None, _lines(buggy, old), _lines(fixed, new)).quick_ratio()
            for new in added
        }
        if likeness and likeness[best := max(likeness, key=likeness.__getitem__)] > 0.5:
            renamed[old] = best
            added.remove(best)
    return renamed


def _file(finding: Finding) -> str:
    name: str = finding["file"] or ""
    return posixpath.normpath(name.removeprefix("file://").replace("\\", "/"))


def _gist(finding: Finding) -> str:
    return f"{finding.get('rule')} {_POSITION.sub('', finding['message'])}"


def detect(asker: Asker, fixture: Fixture, states: States) -> None:
    # Nothing counts as found until both states have been answered.
    rule, asker.review = asker.fixture_mode, Review()
    order = _order(states, asker.seed)
    seen = {name: _review(asker, fixture, name, tree) for name, tree in order}
    buggy = seen["buggy"]
    found, alarms = _counted(rule, states, buggy.findings or [], seen["fixed"].findings or [])
    asker.review = Review(bool(found), None if rule.only_new else bool(alarms), found, buggy)
    asker.record(_detection(found, len(buggy.findings or ()), rule))
    if not rule.only_new:
        asker.record(_quiet(alarms))


def _order(states: States, seed: int) -> list[tuple[str, Tree]]:
    """Order the two states so that the agent, which knows the seed, cannot tell which is first."""
    both = fingerprint(states.buggy) + fingerprint(states.fixed)
    order = [("buggy", states.buggy), ("fixed", states.fixed)]
    return order[::-1] if hashlib.sha256(b"%d" % seed + both).digest()[0] % 2 else order


def _review(asker: Asker, fixture: Fixture, name: str, tree: Tree) -> Observation:
    try:
        with staged(asker, fixture, tree, "") as workspace:
            seen = ask(asker, workspace, "", list)
            if seen.findings is None:
                raise Unverifiable(
                    "the answer does not say whether anything was found; return "
                    "Reply(findings=[...]), or give the command a format such as sarif or exit-code"
                )
            return seen
    except AgentFailure as error:
        asker.review = Review(detected=False)
        raise AgentFailure(f"on the {name} state: {error}", error.detail) from None


def _counted(
    rule: FixtureMode, states: States, found: list[Finding], alarms: list[Finding]
) -> tuple[list[Finding], list[Finding]]:
    if not rule.only_new and rule.within_lines is None:
        return found, alarms
    patched = Patched(states.buggy, states.fixed)
    if rule.only_new:
        found = patched.only_new(found, alarms)
    if rule.within_lines is not None:
        found = near(found, patched.in_buggy, rule.within_lines)
        alarms = near(alarms, patched.in_fixed, rule.within_lines)
    return found, alarms


def _detection(found: Sequence[Finding], reported: int, rule: FixtureMode) -> CheckResult:
    if found:
        return CheckResult("detected", "passed", f"{count(len(found), 'finding')} when buggy")
    message = "no finding on the buggy state"
    if reported:
        message += f" counts ({reported:,} reported; the rule is {rule.rule})"
    return CheckResult("detected", "failed", message)


def _quiet(alarms: Sequence[Finding]) -> CheckResult:
    if not alarms:
        return CheckResult("no_false_positive", "passed", "no finding when fixed")
    lines = [
        ":".join(str(part) for part in (f["file"], f["line"], f" {f['message']}") if part).strip()
        for f in alarms
    ]
    message = f"{count(len(alarms), 'finding')} on the fixed state: {lines[0]}"
    detail = "\n".join(lines) if lines[1:] else ""
    return CheckResult("no_false_positive", "failed", message, detail=detail)
