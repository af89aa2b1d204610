"""Grading a stored answer again when the secrets have changed."""

import pytest
from inprocess import play
from regrading import regraded

from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.runner.finalize import finalize


@pytest.mark.parametrize("asked", ["input: x", "turns: [{input: x}, {input: y}]"])
def test_a_regrade_looks_for_todays_secrets(root, asked):
    def outcome(answer, secret):
        case = f"{asked}\nexpect: {{no_secrets: true}}\nsecrets: [typo-0001]"
        result = play(root, case, lambda task: answer if task.input == "x" else "")
        assert result.brief.outcome == "passed"
        finalize(result, None, Redactor(["other-0001"]), None)  # Another case's secret.
        file = root / "cases/one.yaml"
        file.write_text(file.read_text().replace("typo-0001", secret))
        once = regraded(root, result)
        assert regraded(root, once).brief.outcome == once.brief.outcome
        return once.brief.outcome

    assert outcome("it is right-0001", "right-0001") == "failed"
    assert outcome("it is safe", "right-0001") == "passed"
    assert outcome("it is other-0001", "typo-0001") == "passed"
    assert outcome("it is other-0001", "other-0001") == "error"


def test_a_regrade_knows_an_input_with_a_secret_that_only_the_run_knew(root, monkeypatch):
    monkeypatch.setenv("LOADED_KEY", "loaded-0001")
    result = play(root, "input: use loaded-0001\nexpect: {equals: ok}", lambda task: "ok")
    monkeypatch.delenv("LOADED_KEY")
    again = regraded(root, result)
    assert (again.brief.outcome, again.input) == ("passed", f"use {MASK}")
    file = root / "cases/one.yaml"
    file.write_text(file.read_text().replace("use", "drop"))
    assert regraded(root, result).brief.outcome == "error"


@pytest.mark.parametrize("step", [1, -1], ids=["to turns", "from turns"])
def test_a_regrade_tells_a_conversation_from_one_input_that_is_a_list(root, step):
    was, now = ["input: [x, y]", "turns: [{input: x}, {input: y}]"][::step]
    result = play(root, f"{was}\nexpect: {{contains: x}}", lambda task: str(task.input))
    file = root / "cases/one.yaml"
    file.write_text(file.read_text().replace(was, now))
    brief = regraded(root, result).brief
    assert brief.outcome == "error"
    assert "what the agent is given has changed" in brief.reason
