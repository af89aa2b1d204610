"""What a command is given, as an agent or a check, and what is read from it."""

import itertools
import json
import sys

import pytest
from inprocess import play
from servers import Harness

from pytest_agentsuite import limits
from pytest_agentsuite.agents.command import CommandAdapter
from pytest_agentsuite.checks import patterns
from pytest_agentsuite.errors import Unverifiable

OK = "expect: {equals: ok}\n"


def test_a_command_gets_its_placeholders_once_and_no_word_of_the_case(root, monkeypatch):
    script = (
        "import json, os, sys; "
        "print(json.dumps([sys.stdin.read(), os.getcwd(), *sys.argv[1:], "
        "os.environ.get('PYTEST_CURRENT_TEST')]))"
    )
    command = ["{python}", "-c", script, "{input}", "{workspace}", "{rootdir}", "{seed}", "{other}"]
    result = play(
        root, OK + "input: '{seed} é'", None, register=lambda r: r.add_agent("bot", command=command)
    )
    stdin, cwd, *rest = json.loads(result.shown.output)
    assert [stdin, *rest] == [
        "{seed} é",
        "{seed} é",
        cwd,
        str(root),
        str(result.shown.seed),
        "{other}",
        None,
    ]


CASE = {"expect": {"equals": "ok"}}


def test_so_has_a_command_that_crashes_after_its_reply(root):
    program = f"print({json.dumps({'output': 'ok', 'cost': 0.5})!r}); raise SystemExit(3)"
    settings = {"command": [sys.executable, "-c", program], "format": "reply"}
    brief = play(root, CASE, None, register=lambda r: r.add_agent("bot", **settings)).brief
    assert (brief.outcome, brief.cost) == ("failed", 0.5)


ECHO = [sys.executable, "-c", "import os, sys; history = 1; print(f'{history}', *sys.argv[1:])"]


def test_parts_of_the_input_are_filled_in_and_other_braces_are_left():
    arguments = ["--city={input.city}", "{input.ids[-1]}", "{}", "{print}", '{"a":1}']
    agent = Harness(CommandAdapter, {"command": ECHO + arguments})
    answer = agent.ask({"city": "{seed}", "ids": [1, 2]})
    assert answer.output == '1 --city={seed} 2 {} {print} {"a":1}'


@pytest.mark.parametrize(
    "command",
    [
        ["{python}", "-S", "-m", "no_such_scanner"],
        ["{python}", "-S", "{rootdir}/no_such_agent.py"],
        ["sh", "-c", "no-such-scanner ."],
        ["env", "no-such-scanner"],
    ],
)
def test_a_tool_that_its_interpreter_lacks_is_no_known_failure(tmp_path, command):
    with pytest.raises(Unverifiable, match=r"did not start: .*no.such"):
        Harness(CommandAdapter, {"command": command, "format": "sarif"}, tmp_path).ask()


@pytest.mark.parametrize(
    "check", ["schema: {items: {pattern: x}}", "no_new_warnings: [seq, -f, 'a.py:%g', '9']"]
)
def test_a_pattern_has_its_time_once_for_all_lines_or_strings(root, monkeypatch, check):
    clock = itertools.count(step=limits.REGEX_SECONDS / 2)
    monkeypatch.setattr(patterns.time, "thread_time", lambda: next(clock))
    brief = play(root, f"expect:\n  {check}", lambda _: ["x"] * 9).brief
    assert (brief.outcome, "did not finish in 5 s" in brief.reason) == ("error", True)


NFC, NFD = "Z\u00fcrich", "Zu\u0308rich"


def test_a_commands_output_is_compared_whatever_its_unicode_form_and_line_ends(root):
    check = {"command": {"run": ["cat"], "contains": NFC + "\n."}}
    assert play(root, {"expect": check}, lambda task: NFD + "\r\n.").brief.outcome == "passed"


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        ("command: [grep, -q, ready]", "ready", "not yet"),
        ("command: {run: [cat], contains: ready}", "ready", "not yet"),
        ("command: {run: [grep, -q, bad], exit_code: 1}", "good", "bad"),
    ],
)
def test_a_command_checks_the_answer(root, check, good, bad):
    outcomes = [
        play(root, f"expect:\n  {check}", lambda _, a=a: a).brief.outcome for a in (good, bad)
    ]
    assert outcomes == ["passed", "failed"]


def editor(task):
    (task.workspace / "src/a.py").write_text("# moved down\nTODO old\nTODO new\n")
    (task.workspace / "src/deep").mkdir()
    (task.workspace / "src/deep/b.py").write_text("1.10")
    (task.workspace / "gone.txt").unlink()


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ("file: [src/a.py, {path: gone.txt, exists: false}]", ""),
        ("file: {path: src/deep/b.py, equals: 1.10, regex: '^1', not_contains: x}", ""),
        ("file: gone.txt", "gone.txt does not exist"),
        ("file: {path: src/a.py, contains: DONE}", 'src/a.py lacks "DONE"'),
        ("changed_only: [src, gone.txt]", ""),
        ("changed_only: ['**/*.py', '*.txt']", ""),
        ("changed_only: ['src/*']", "also touched gone.txt (removed), src/deep/b.py (added)"),
        ("changed_only: [gone.txt, src/deep]", "also touched src/a.py (changed)"),
        ("no_new_warnings: [grep, -Hn, old, src/a.py]", ""),
        ("no_new_warnings: [grep, -Hn, TODO, '{workspace}/src/a.py']", "src/a.py:3:TODO new"),
        ("no_new_warnings: {run: [cat, src/a.py], pattern: ^TODO}", "TODO new"),
    ],
)
def test_checks_on_the_workspace(root, check, reason):
    case = f"files: {{src/a.py: TODO old, gone.txt: ''}}\nexpect:\n  {check}"
    brief = play(root, case, editor).brief
    assert (brief.outcome, brief.reason.partition(": ")[2]) == (
        "failed" if reason else "passed",
        reason,
    )


@pytest.mark.parametrize(
    "check",
    [
        "max_cost: 1",
        "not_called: x",
        "max_calls: 0",
        "called: x",
        "order: [x]",
        "no_secrets: true",
        "command: [no-such-program]",
        "no_new_warnings: [grep, --no-such-option]",
        "schema: {$ref: 'http://127.0.0.1:9/schema'}",
    ],
)
def test_a_check_without_its_evidence_is_an_error(root, check):
    def register(registry):
        registry.add_agent("bot", command=["echo", "1"])

    result = play(root, f"allowed_tools: x\nexpect:\n  {check}", None, register=register)
    assert result.brief.outcome == "error"
