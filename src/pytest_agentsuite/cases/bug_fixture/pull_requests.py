"""The two pull requests that a fixture gives: one brings the bug in, and one is harmless."""

from typing import NamedTuple

from pytest_agentsuite.cases.bug_fixture import BUG_PATCH, CONTROL_PATCH, FIX_PATCH, Fixture
from pytest_agentsuite.cases.bug_fixture.places import Patched, Spans, only
from pytest_agentsuite.cases.bug_fixture.program import Program
from pytest_agentsuite.cases.bug_fixture.repair import Reference
from pytest_agentsuite.cases.bug_fixture.states import States, apply_patch
from pytest_agentsuite.cases.bug_fixture.tree import Tree, changed, overlay
from pytest_agentsuite.errors import Unverifiable


class PullRequest(NamedTuple):
    base: Tree
    head: Tree
    lines: Spans
    """Those of ``head`` that it changes."""


class Pair(NamedTuple):
    bug: PullRequest
    control: PullRequest
    place: Spans
    """Where the bug is, among the lines that its pull request changes."""


def make_pair(fixture: Fixture, states: States) -> Pair:
    """Raises `SuiteError` or `Unverifiable` if the fixture cannot be reviewed."""
    buggy, program = states.buggy, Program(states.buggy, states.fixed)

    def shown(state: Tree) -> Tree:
        """Docs and tests are the buggy state's in all commits: later ones describe the bug."""
        others = changed(buggy, state)
        kept = {name: file for name, file in buggy.items() if name in state or name not in program}
        return overlay(kept, {n: state[n] for n in others if n in state and n in program})

    fixed, source = shown(states.fixed), BUG_PATCH
    if (base := shown(states.repo)) == buggy:
        base, source = fixed, FIX_PATCH
    bug = _between(base, buggy)
    if not _can_be_commented_on(bug):
        raise Unverifiable(
            f"{fixture.name(source)}: the bug is on no line of text that a review could comment "
            "on; leave this fixture out of the agent's paths"
        )
    if fixture.has(CONTROL_PATCH):
        control = _between(fixed, shown(_controlled(fixture, states)))
        if control.head == buggy:
            raise Unverifiable(f"{fixture.name(CONTROL_PATCH)}: brings the bug in; {_HARMLESS}")
        problem = f"{fixture.name(CONTROL_PATCH)}: {_NO_LINE}; {_HARMLESS}"
    else:
        control = _between(buggy, base)
        problem = f"{fixture.manifest}: the bug's change reversed {_NO_LINE}; add a {CONTROL_PATCH}"
    # An agent that comments on every line would pass.
    if not _can_be_commented_on(control):
        raise Unverifiable(problem)
    # A large change may hold the bug in one line. The fix says in which, unless it is elsewhere.
    repaired = {} if base == fixed else Patched(buggy, fixed).in_old
    place = bug._replace(lines=_overlap(bug.lines, repaired))
    return Pair(bug, control, (place if _can_be_commented_on(place) else bug).lines)


_NO_LINE = "leaves no line of the program to comment on"
_HARMLESS = "make it a harmless change to the code of the fixed state"


def prove_control(fixture: Fixture, states: States, reference: Reference, seconds: float) -> None:
    """Raises as `make_pair` does, also if the tests do not pass after ``control.patch``."""
    if not fixture.has(CONTROL_PATCH):
        return
    make_pair(fixture, states)
    check, log = reference.grade(states, _controlled(fixture, states), 0, seconds)
    if check.outcome != "passed":
        problem = f"verify fails after it ({check.message})"
        raise Unverifiable(f"{fixture.name(CONTROL_PATCH)}: {problem}; {_HARMLESS}", log)


def _controlled(fixture: Fixture, states: States) -> Tree:
    return apply_patch(states.fixed, fixture.folder / CONTROL_PATCH, fixture.name(CONTROL_PATCH))


def _between(base: Tree, head: Tree) -> PullRequest:
    lines = Patched(base, head).in_new
    text = {n for n in lines if not any(b"\0" in t[n].data for t in (base, head) if n in t)}
    return PullRequest(base, head, only(lines, text))


def _can_be_commented_on(change: PullRequest) -> bool:
    return any(name in change.head and change.head[name].data.strip() for name in change.lines)


def _overlap(some: Spans, others: Spans) -> Spans:
    both = {
        name: [(max(a, c), min(b, d)) for a, b in own for c, d in others[name] if a <= d and c <= b]
        for name, own in only(some, others).items()
    }
    return {name: spans for name, spans in both.items() if spans}
