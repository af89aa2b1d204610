"""``mode: review``: showing an agent two pull requests, and grading its comments."""

import contextlib
import re
from typing import NamedTuple

from pytest_agentsuite.agents.reply import Reply, read_answer
from pytest_agentsuite.cases import Asker, Review
from pytest_agentsuite.cases.bug_fixture import Fixture
from pytest_agentsuite.cases.bug_fixture.detect import quiet
from pytest_agentsuite.cases.bug_fixture.places import (
    Finding,
    Patched,
    Spans,
    among,
    findings_at,
    in_words,
    near,
    rule_of,
    unplaced,
)
from pytest_agentsuite.cases.bug_fixture.pull_requests import PullRequest, make_pair
from pytest_agentsuite.cases.bug_fixture.staging import ask, staged_change
from pytest_agentsuite.cases.bug_fixture.states import States
from pytest_agentsuite.cases.bug_fixture.tree import fingerprint
from pytest_agentsuite.checks.answer import parse_answer
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.records.result import CheckResult
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.wording import count, some

_FENCED = re.compile(r"^```.*?^```", re.M | re.S)


class _Reviewed(NamedTuple):
    seen: Observation
    findings: list[Finding]


def review(asker: Asker, fixture: Fixture, states: States) -> None:
    # Nothing counts as found until both have been answered.
    rule, asker.review = asker.fixture_mode, Review()
    bug, control, place = make_pair(fixture, states)
    both = [("the change with the bug", bug, place), ("the harmless change", control, {})]
    answers = {
        one[0]: _ask(asker, fixture, *one) for one in sorted(both, key=lambda o: _rank(o[1]))
    }
    on_bug, on_control = (answers[name] for name, _, _ in both)
    found, alarms = on_bug.findings, on_control.findings
    if rule.only_new:
        found = Patched(bug.head, control.head).only_old(found, alarms)
    # One reach for both, or a comment just beside every change would pass.
    found = near(found, place, rule.reach)
    if rule.only_new:
        alarms = _not_standing(Patched(control.head, bug.head), alarms, on_bug.findings, found)
    alarms = near(alarms, control.lines, rule.reach)
    comments = len(on_bug.findings) + len(on_control.findings) - len(found) - len(alarms)
    asker.review = Review(bool(found), bool(found), bool(alarms), found, on_bug.seen, comments)
    asker.record(_detection(found, on_bug.findings, place, rule.reach))
    asker.record(quiet(alarms, "on the lines of the harmless change"))


def _not_standing(
    patched: Patched, on_control: list[Finding], on_bug: list[Finding], found: list[Finding]
) -> list[Finding]:
    """A rule that has found the bug is excused only on a line that both pull requests have.

    Or a comment on every added line would pass, wherever the bug adds more lines.
    """
    rules = set(map(rule_of, found))
    alike = [one for one in patched.not_in_place(on_control, on_bug) if rule_of(one) in rules]
    counted = set(map(id, [*patched.only_old(on_control, on_bug), *alike]))
    return [one for one in on_control if id(one) in counted]


def _rank(change: PullRequest) -> str:
    """Orders the two by what each holds, whichever has the bug.

    The agent has both trees, so it could work out any order that depends on where the bug is.
    Without the seed, the turns of two runs can be compared.
    """
    return digest([fingerprint(change.base).hex(), fingerprint(change.head).hex()])


def _ask(asker: Asker, fixture: Fixture, name: str, change: PullRequest, bug: Spans) -> _Reviewed:
    try:
        with staged_change(asker, fixture, change.base, change.head) as (workspace, diff):
            seen = ask(asker, workspace, diff, lambda: findings_at(bug))
        findings = _in_answer(seen) if seen.findings is None else seen.findings
    except AgentFailure as error:
        asker.review = Review(detected=False, located=False)
        raise AgentFailure(f"on {name}: {error}", error.detail) from None
    return _Reviewed(seen, among(change.base | change.head, findings))


def _in_answer(seen: Observation) -> list[Finding]:
    """A model can only answer in text: JSON alone, or in one code fence among other words."""
    given = [seen.output]
    if isinstance(seen.output, str):
        fenced = _FENCED.findall(seen.output)
        for text in fenced or [seen.output]:
            with contextlib.suppress(ValueError):
                given.append(parse_answer(text))
    lists = [data.get("findings") if isinstance(data, dict) else data for data in given]
    if len(lists := [one for one in lists if isinstance(one, list)]) != 1:
        raise Unverifiable(
            'the answer does not say whether anything was found; answer {"findings": [...]}, '
            "return Reply(findings=[...]), or give the command a format such as sarif",
            seen.text,
        )
    return read_answer(Reply(findings=lists[0])).findings or []


def _detection(found: list[Finding], every: list[Finding], place: Spans, reach: int) -> CheckResult:
    if found:
        return CheckResult("detected", "passed", f"{count(len(found), 'finding')} at the bug")
    where = some([f"{one['file']}:{one['line']}" for one in findings_at(place)], 2)
    message = f"no finding at the bug ({where})"
    if near(every, place, reach):
        message += " is new: the harmless change has the same"
    elif every:
        message += unplaced(every) or f"; {count(len(every), 'finding')} elsewhere"
    return CheckResult("detected", "failed", message, detail="\n".join(map(in_words, every)))
