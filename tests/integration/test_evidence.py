"""Checks see what really happened, and agents get what was typed."""

import dataclasses
import enum
from decimal import Decimal
from pathlib import Path

import pytest
from inprocess import load, play
from regrading import regraded

from pytest_agentsuite import Reply


class Speed(enum.Enum):
    FAST = "fast"


def refund(order: int, amount: Decimal, log: Path, speed: Speed = Speed.FAST, dry: bool = False):
    return "really refunded"


SENT = {"order": "1142", "amount": "12.50", "log": "./a.log"}


@pytest.mark.parametrize(
    ("args", "matches"),
    [
        ("{order: 1142}", True),
        ("{order: '1142'}", True),
        ("{order: '1142', amount: 12.5, log: a.log}", True),
        ("{dry: false, speed: fast}", True),
        ("{order: 1143}", False),
        ("{order: 1142, dry: true}", False),
    ],
)
def test_an_argument_matches_as_sent_and_as_received(root, args, matches):
    def agent(task):
        return Reply(task.call("refund", **SENT), [{"tool": "refund", "args": SENT}])

    call = f"{{tool: refund, args: {args}}}"
    case = f"""
        allowed_tools: refund
        tool_results: {{refund: [{{args: {args}, result: pinned}}]}}
        expect: {{equals: pinned, called: {call}, order: {call}, not_called: {call}, max_calls: 1}}
    """
    result = play(root, case, agent, register=lambda r: r.add_tool("refund", refund))
    for graded in (result, regraded(root, result)):
        passed = [check.outcome == "passed" for check in graded.shown.checks]
        assert passed == [matches, matches, matches, not matches, True]


@pytest.mark.parametrize("pointer", [" --> ", "\x1b[94m--> \x1b[0m", "  ╭─["])
@pytest.mark.parametrize(("after", "outcome"), [("F401 os", "passed"), ("F821 x", "failed")])
def test_a_warning_whose_place_is_on_the_next_line(root, pointer, after, outcome):
    def agent(task):
        (task.workspace / "log").write_text(f"{after}\n{pointer}a.py:7:1\n", "utf-8")

    files = {"log": f"F401 os\n{pointer}a.py:1:8\n"}
    brief = play(root, {"files": files, "expect": {"no_new_warnings": ["cat", "log"]}}, agent).brief
    assert (brief.outcome, after in brief.reason) == (outcome, outcome == "failed")


@pytest.mark.parametrize(
    ("run", "outcome"),
    [
        (["{python}", "-m", "no_such_linter", "a.py"], "error"),
        (["{python}", "-m", "no_such_linter.cli"], "error"),
        (["sh", "-c", "no-such-linter a.py"], "error"),
        (["env", "no-such-linter"], "error"),
        (["{python}", "verify.py"], "error"),
        (["{python}", "{rootdir}/verfy.py"], "error"),
        (["{python}", "solution.py"], "failed"),
        (["{python}", "{workspace}/other.py"], "failed"),
        (["{python}", "main.py"], "failed"),
        (["{python}", "-m", "main"], "failed"),
        (["{python}", "-m", "removed"], "failed"),
        (["sh", "-c", "./solution.sh"], "failed"),
        (["sh", "broken.sh"], "failed"),
        (["cat", "README.md"], "passed"),
    ],
    ids=str,
)
def test_whose_fault_it_is_that_a_command_did_not_start(root, run, outcome):
    case = {
        "input": "Write main.py, and mind no_such_linter.",
        "files": {"removed.py": "", "broken.sh": "no-such-tool"},
        "expect": {"command": {"run": run, "exit_code": 1}},
    }
    files = dict.fromkeys(["verify.py", "main.py", "README.md"], "")
    result = play(root, case, lambda task: (task.workspace / "removed.py").unlink(), files=files)
    assert result.brief.outcome == outcome, result.brief.reason


@pytest.mark.parametrize(
    ("answer", "check", "outcome"),
    [
        (None, "not_contains: x", "failed"),
        (Reply(tool_calls=[]), "regex: '^(?!x)'", "failed"),
        (None, "not_called: x", "passed"),
        ("", "not_contains: x", "passed"),
        (Reply(tool_calls=["act"]), "not_contains: x", "passed"),
        (Reply(findings=[]), "not_contains: x", "passed"),
    ],
)
def test_no_answer_does_not_pass_by_absence(root, answer, check, outcome):
    result = play(root, f"allowed_tools: act\nexpect:\n  {check}", lambda _: answer)
    for brief in (result.brief, regraded(root, result).brief):
        assert (brief.outcome, "no answer" in brief.reason) == (outcome, outcome == "failed")


def test_private_fields_are_not_part_of_an_answer(root):
    answer = dataclasses.make_dataclass("Answer", ["text", "_prompt"])("14 days", "30 days")
    result = play(root, "expect: {contains: 30 days}", lambda _: answer)
    assert (result.brief.outcome, result.shown.output) == ("failed", {"text": "14 days"})


@pytest.mark.parametrize(
    ("module", "name", "hint"),
    [
        ("pydantic_ai.run", "AgentRunResult", "return its .output"),
        ("agents.result", "RunResult", "return its .final_output"),
        ("mine", "RunResult", ""),
    ],
)
def test_the_run_result_of_a_framework_is_no_answer(root, module, name, hint):
    kind = dataclasses.make_dataclass(name, ["input"])
    kind.__module__ = module
    brief = play(root, "expect: {contains: prompt}", lambda _: kind("prompt")).brief
    assert brief.reason.partition("; ")[2] == hint


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ("input: Où est la commande #1142?", '"#1142?" starts a comment'),
        ("input:\r\n  colour: #fff", '"#fff" starts a comment'),
        ("input: a # comment", ""),
        ("input: 'a #1' #comment", ""),
        ("input: | #comment\n  a #1", ""),
        ("input: {python: [3.9, 3.10]}", "3.10 is read as the number 3.1"),
        ("turns: [{input: {sha: 1234e56}}]", "1234e56 is read as"),
        ("input: x\ntool_results: {t: {apiVersion: 1.20}}", "1.20 is read as"),
        ("input: x\ntool_results: {t: [{args: {}, result: {id: 1.20}}]}", "1.20 is read as"),
        ("input: {price: 12.50, paid: 3.10, rate: 1e-3, n: 1e6, version: 3.0, id: '1.10'}", ""),
        ("input: 1234e56\ntool_results: {version: 3.10}", ""),
    ],
)
def test_a_value_that_is_not_read_as_typed_gets_a_warning(root, text, warned):
    case = f"id: a\nallowed_tools: '*'\nexpect: {{json: {{version: 1.10}}}}\n{text}\n"
    suite = load(root, {"cases/a.yaml": case.encode()})
    start = f"cases/a.yaml:{case.count(chr(10))}: {warned}"
    assert [warning[: len(start)] for warning in suite.warnings] == [start] * bool(warned)
    assert suite.problems == []


def test_a_cell_that_is_cut_at_a_hash_gets_a_warning(root):
    [warning] = load(root, {"cases/a.csv": "id,input,json\na,order #1,order: no #9"}).warnings
    assert warning.startswith('cases/a.csv:2: "#9" starts a comment')


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        ("{commit: 123e456}", {"commit": "123e456"}),
        ("[{type: text, text: 3.10}]", [{"type": "text", "text": "3.10"}]),
        *(
            (
                f"{{$messages: [{{role: {role}, content: {typed}}}]}}",
                {"$messages": [{"role": role, "content": content}]},
            )
            for role, typed, content in [
                ("user", "3.10", "3.10"),
                ("user", "null", "null"),
                ("assistant", "null", None),
                ("user", "[{type: text, text: 42}]", [{"type": "text", "text": "42"}]),
            ]
        ),
    ],
)
def test_what_reaches_the_agent_as_text(root, typed, given):
    result = play(root, f"input: {typed}\nexpect: {{not_contains: '?'}}", lambda task: task.input)
    assert result.shown.output == given
    assert regraded(root, result).brief.outcome == "passed"
