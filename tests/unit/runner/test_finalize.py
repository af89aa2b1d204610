"""`finalize` redacts the whole record, whatever fields it has."""

import dataclasses
from datetime import date

from pytest_agentsuite.cases import Marks, Quarantine
from pytest_agentsuite.records.result import Attempt, Brief, CheckResult, Result, ToolCall, Turn
from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.runner.finalize import finalize

SECRET = "hunter2-0001"


def test_a_field_that_finalize_has_never_heard_of_is_redacted():
    @dataclasses.dataclass
    class Step:
        said: dict

    @dataclasses.dataclass
    class LaterAttempt(Attempt):
        plan: str = ""
        steps: list = dataclasses.field(default_factory=list)

    attempt = LaterAttempt(1, 0, plan=f"+{SECRET}", steps=[Step({SECRET: [SECRET]})])
    result = Result(Brief("a", "bot", "area", "passed"), None, [attempt])
    finalize(result, Marks(), Redactor([SECRET]), None)
    assert (attempt.plan, attempt.steps) == (f"+{MASK}", [Step({MASK: [MASK]})])


def test_all_that_an_agent_or_a_mark_can_write_is_redacted():
    s = SECRET
    attempt = Attempt(1, 0, "failed", s, s, output=s, thinking=s, usage={s: 1}, findings=[{s: s}])
    attempt.tool_calls = [ToolCall(s, {s: s}, s, s, received={s: s})]
    attempt.checks = [CheckResult("equals", "failed", s, s, s, s)]
    attempt.turns = [Turn(s, s, 1, thinking=s)]
    result = Result(Brief("a", "bot", "area", "failed", reason="x" * 390 + s), s, [attempt])
    finalize(result, Marks(quarantine=Quarantine(s, date.max)), Redactor([s]), None)
    assert s[:6] not in repr(result)


def test_the_key_of_a_case_is_kept_although_it_holds_a_secret():
    """Or the baseline would no longer know the case."""
    result = Result(Brief(SECRET, SECRET, "area", "passed"))
    assert finalize(result, Marks(), Redactor([SECRET]), None).brief.key == (SECRET, SECRET)
