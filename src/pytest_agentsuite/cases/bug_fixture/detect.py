"""``mode: detect``: showing an agent both states, and deciding which findings count."""

import hashlib
from collections.abc import Sequence

from pytest_agentsuite.cases import Asker, FixtureMode, Review
from pytest_agentsuite.cases.bug_fixture import Fixture
from pytest_agentsuite.cases.bug_fixture.places import (
    Finding,
    Patched,
    Spans,
    among,
    findings_at,
    in_words,
    near,
    only,
    unplaced,
)
from pytest_agentsuite.cases.bug_fixture.program import Program
from pytest_agentsuite.cases.bug_fixture.staging import ask, staged
from pytest_agentsuite.cases.bug_fixture.states import States
from pytest_agentsuite.cases.bug_fixture.tree import Tree, fingerprint
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.records.result import CheckResult
from pytest_agentsuite.wording import count


def detect(asker: Asker, fixture: Fixture, states: States) -> None:
    # Nothing counts as found until both states have been answered.
    rule, asker.review = asker.fixture_mode, Review()
    patched, program = Patched(states.buggy, states.fixed), Program(states.buggy, states.fixed)
    bug = only(patched.in_old, program)
    seen = {
        name: _scan(asker, fixture, name, tree, bug if name == "buggy" else {})
        for name, tree in _order(states, asker.seed)
    }
    buggy = seen["buggy"]
    files = states.buggy | states.fixed
    reported, alarms = (among(files, seen[name].findings or ()) for name in ("buggy", "fixed"))
    found = reported
    if rule.only_new:
        found = patched.only_old(found, alarms)
    located = near(found, bug, rule.reach)
    if rule.within_lines is not None:
        found, alarms = located, near(alarms, only(patched.in_new, program), rule.reach)
    false_positive = None if rule.only_new else bool(alarms)
    asker.review = Review(bool(found), bool(located), false_positive, found, buggy)
    asker.record(_detection(found, reported, rule))
    if not rule.only_new:
        asker.record(quiet(alarms, "on the fixed state", "when fixed"))


def _order(states: States, seed: int) -> list[tuple[str, Tree]]:
    """Order the two states so that the agent, which knows the seed, cannot tell which is first."""
    both = fingerprint(states.buggy) + fingerprint(states.fixed)
    order = [("buggy", states.buggy), ("fixed", states.fixed)]
    return order[::-1] if hashlib.sha256(b"%d" % seed + both).digest()[0] % 2 else order


def _scan(asker: Asker, fixture: Fixture, name: str, tree: Tree, bug: Spans) -> Observation:
    try:
        with staged(asker, fixture, tree, "") as workspace:
            seen = ask(asker, workspace, "", lambda: findings_at(bug))
            if seen.findings is None:
                raise Unverifiable(
                    "the answer does not say whether anything was found; return "
                    "Reply(findings=[...]), or give the command a format such as sarif or exit-code"
                )
            return seen
    except AgentFailure as error:
        asker.review = Review(detected=False, located=False)
        raise AgentFailure(f"on the {name} state: {error}", error.detail) from None


def _detection(
    found: Sequence[Finding], reported: Sequence[Finding], rule: FixtureMode
) -> CheckResult:
    if found:
        return CheckResult("detected", "passed", f"{count(len(found), 'finding')} when buggy")
    message = "no finding on the buggy state"
    if reported:
        message += f" counts ({len(reported):,} reported; the rule is {rule.rule})"
        message += "" if rule.within_lines is None else unplaced(reported)
    return CheckResult("detected", "failed", message, detail="\n".join(map(in_words, reported)))


def quiet(alarms: Sequence[Finding], where: str, if_none: str = "") -> CheckResult:
    if not alarms:
        return CheckResult("no_false_positive", "passed", f"no finding {if_none or where}")
    lines = [in_words(finding) for finding in alarms]
    message = f"{count(len(alarms), 'finding')} {where}: {lines[0]}"
    detail = "\n".join(lines) if lines[1:] else ""
    return CheckResult("no_false_positive", "failed", message, detail=detail)
