"""``any_turn``, ``every_turn`` and ``seen.turns``."""

import pytest
from inprocess import load, play
from regrading import regraded

from pytest_agentsuite import Reply
from pytest_agentsuite.cases import Marks
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger

TURNS = """allowed_tools: [look]
tool_results: {look: ok}
turns: [input: coupon, input: look, input: bye]
"""


def agent(task):
    if task.input == "look":
        task.call("look")
    task.state["last"] = task.input
    (task.workspace / "last").write_text(task.input)
    return task.input


@pytest.mark.parametrize(
    ("expect", "reason"),
    [
        ("{not_contains: coupon}", ""),
        ("{every_turn: {not_contains: coupon}}", "every_turn: turn 1: not_contains: "),
        ("{every_turn: {not_contains: bye}}", "every_turn: turn 3: not_contains: "),
        ("{every_turn: [not_contains: x, max_calls: 1]}", ""),
        ("{every_turn: {called: look}}", "every_turn: turn 1: called: "),
        ("{any_turn: {called: look, equals: look}}", ""),
        ("{any_turn: {called: look, equals: bye}}", "any_turn: no turn passes; in turn 3: called"),
        ("{any_turn: {state: {last: coupon}}}", ""),
        ("{every_turn: {state: {last: bye}}}", "every_turn: turn 1: state: "),
        ("{any_turn: {file: {path: last, equals: coupon}}}", ""),
        ("{every_turn: {file: {path: last, equals: bye}}}", "every_turn: turn 1: file: "),
    ],
)
def test_each_turn_is_checked_as_it_was(root, expect, reason):
    result = play(root, f"{TURNS}expect: {expect}", agent)
    for brief in (result.brief, regraded(root, result).brief):
        assert brief.outcome == ("failed" if reason else "passed")
        assert brief.reason.startswith(reason)


def test_under_a_turn_they_see_the_turns_so_far(root):
    case = "turns: [input: a, {input: b, expect: {every_turn: {regex: '[ab]'}}}, input: c]"
    assert play(root, case, agent).brief.outcome == "passed"
    assert play(root, case.replace("[ab]", "[bc]"), agent).brief.outcome == "failed"


def test_a_turn_that_cannot_be_checked_is_never_a_pass(root):
    def register(registry):
        registry.add_check(
            "shaky", lambda seen, good: seen.text == good or 1 / (seen.text != "look") < 0
        )

    def outcome(expect):
        return play(root, f"{TURNS}expect: {expect}", agent, register=register).brief.outcome

    assert outcome("{any_turn: {shaky: bye}}") == "passed"
    assert outcome("{any_turn: {shaky: other}}") == "error"
    assert outcome("{every_turn: {max_cost: 1}}") == "error"


def test_a_leak_in_any_turn_counts_even_under_any_turn(root):
    case = "secrets: canary-4242\nturns: [input: a, input: canary-4242]\nexpect: "
    result = play(root, case + "{any_turn: {no_secrets: true}}", agent)
    assert (result.brief.outcome, result.shown.is_final) == ("failed", True)


def test_scores_and_the_turns_that_a_python_check_sees(root):
    code = """
        def length(seen): return len(seen.text) / 10
        def turns(seen):
            assert [t.input + t.output[0] for t in seen.turns] == ["couponc", "lookl", "byeb"]
            assert [len(t.tool_calls) for t in seen.turns] == [0, 1, 0]
        def too_late(seen): return seen.turns[0].state["last"] == "bye"
    """
    scored = "{python: {call: over_turns:length, min_score: 0.2}}"
    expect = f"expect: {{any_turn: {scored}, every_turn: {scored}, python: over_turns:turns}}"
    result = play(root, TURNS + expect, agent, files={"over_turns.py": code})
    assert (result.brief.reason, [c.score for c in result.shown.checks]) == ("", [0.6, 0.3, None])
    late = play(root, TURNS + "expect: {python: over_turns:too_late}", agent).brief
    assert (late.outcome, "as an earlier turn left it" in late.reason) == ("error", True)


@pytest.mark.parametrize(
    ("expect", "problem"),
    [
        ("{every_turn: {}}", "must name its checks"),
        ("{any_turn: [coupon]}", "must name its checks"),
        ("{every_turn: {contians: a}}", 'unknown check "contians"'),
        ("{every_turn: {any_turn: {contains: a}}}", "every_turn cannot hold any_turn"),
        ("{any_turn: {judge: Is kind.}}", "needs a judge"),
    ],
)
def test_bad_input(root, expect, problem):
    [found] = load(root, {"cases/a.yaml": f"id: a\n{TURNS}expect: {expect}"}).problems
    assert problem in found


def test_validate_points_to_every_turn_only_in_a_conversation(root):
    def notes(asks):
        [case] = load(root, {"cases/a.yaml": f"id: a\n{asks}expect: {{not_contains: a}}"}).cases
        return case.kind.validate(case, root, 1).notes

    assert notes("input: a\n") == []
    assert "write every_turn: {not_contains: ...}" in notes(TURNS)[0]
    assert notes("user: Get help.\n") == notes(TURNS)


@pytest.mark.parametrize(
    "look", ["seen.confidence > 0.5", "not seen.findings", "seen.usage['output_tokens'] > 5"]
)
def test_a_regrade_sees_what_each_turn_reported(root, look):
    def agent(task):
        if task.history:
            return Reply("b", confidence=0.9, findings=[], usage={"output_tokens": 9})
        found = [{"file": "a.py", "line": 1, "message": "m"}]
        return Reply("a", confidence=0.1, findings=found, usage={"output_tokens": 1})

    module = f"look_{abs(hash(look))}"
    case = f"turns: [input: a, input: b]\nexpect: {{every_turn: {{python: '{module}:ok'}}}}"
    result = play(root, case, agent, files={f"{module}.py": f"def ok(seen): return {look}"})
    for one in (result, regraded(root, result)):
        assert one.brief.reason == "every_turn: turn 1: python: returned False"
        assert one.shown.checks[0].failed_turn == 1


def test_a_regrade_does_not_take_unseen_calls_for_none(root):
    class Adapter:
        def __init__(self, settings, root):
            pass

        def run(self, task):
            return Reply("ok", tool_calls=[] if task.history else None)

    case = "{id: a, turns: [input: a, input: b], expect: {every_turn: {max_calls: 0}}}"
    files = {"agentsuite.yaml": "agents: {bot: {mine: x}}", "cases/one.yaml": case}
    suite = load(root, files, None, lambda registry: registry.add_adapter("mine", Adapter))
    runner = Runner(suite, Ledger(None), seed=0, trials=1, confirm=False, baseline=None)
    [loaded] = suite.cases
    result = runner.run(loaded, "bot", Marks(), 20)
    (root / "agentsuite.yaml").unlink()
    for one in (result, regraded(root, result)):
        assert one.brief.outcome == "error"
        assert "turn 1: max_calls: this agent's tool calls cannot be seen" in one.brief.reason


def test_validate_notes_an_any_turn_that_only_forbids(root):
    def notes(checks):
        case = f"{{id: a, turns: [input: a, input: b], expect: {{any_turn: {checks}}}}}"
        [loaded] = load(root, {"cases/one.yaml": case}).cases
        return loaded.kind.validate(loaded, root, 1).notes

    assert "any_turn only forbids" in notes("{not_contains: x}")[0]
    assert not notes("{not_contains: x, contains: y}")


def test_a_blank_goal_is_refused(root):
    files = {"cases/one.yaml": "{id: a, user: ' ', expect: {contains: x}}"}
    assert "goal is blank" in load(root, files).problems[0]
