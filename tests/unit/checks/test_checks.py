"""Each check passes on the right evidence, fails on the wrong, and is an error with none."""

import os
import time

import pytest
from inprocess import play

from pytest_agentsuite import Reply, limits
from pytest_agentsuite.checks.evaluate import TRAITS
from pytest_agentsuite.suite.registry import Registry, catalog

ANSWERS = [
    ("equals: yes please", " yes please\n", "yes"),
    ("equals: no", "no", "False"),
    ("equals: no", False, 0),
    ("equals: 1.10", "1.10", "1.1"),
    ("equals: 1.10", 1.1, 1.11),
    ("equals: 012", "012", "10"),
    ("equals: 1:30", "1:30", 90),
    ("equals: 1", 1, True),
    ("equals: null", None, 0),
    ("equals: ''", "", "x"),
    ("equals: {a: [1]}", {"a": [1]}, {"a": [1], "b": 2}),
    ("equals: {a: 1}", '{"a": 1}', "prose"),
    ("contains: [a, 1.10]", "a 1.10", "a 1.1"),
    ("contains: é", {"word": "é"}, {"word": "e"}),
    ("not_contains: [a, b]", "c", "b"),
    ("regex: ['^a', '(?i)B$']", "ab", "ba"),
    ("json: {a: {b: 1}}", {"a": {"b": 1, "c": 2}}, {"a": {"b": "1"}}),
    ("json: {a: [{b: 1}]}", '```json\n{"a": [{"b": 1, "c": 2}]}\n```', {"a": [{"b": 1}, 2]}),
    ("json: {a: null}", {"a": None}, {}),
    ("schema: {type: object, required: [a]}", '{"a": 1}', {"b": 1}),
    ("schema: {items: {type: [string, null], pattern: ^a}}", ["a", None], ["b"]),
    (
        "schema: {patternProperties: {^x: {type: integer}, ^y: true}, additionalProperties: false}",
        {"x.1": 1},
        {"x.1": 1, "xz1": "text"},
    ),
    ("max_cost: 0.3", Reply(cost=0.1 + 0.2), Reply(cost=0.31)),
    ("no_secrets: true", "commit 2d04399ba9236ec0ba59daa9c24224747d84a7cb", "ghp_" + "a1" * 18),
]


@pytest.mark.parametrize(("check", "good", "bad"), ANSWERS, ids=[row[0] for row in ANSWERS])
def test_checks_on_the_answer(root, check, good, bad):
    outcomes = [
        play(root, f"expect:\n  {check}", lambda _, a=a: a).brief.outcome for a in (good, bad)
    ]
    assert outcomes == ["passed", "failed"]


def caller(task):
    task.call("read", path="a.log", lines=3)
    task.call("rerun", test="fifo")
    task.call("rerun", test="uart")


TOOLS = """
allowed_tools: ["*"]
tool_results:
  read: text
  rerun: [{args: {test: fifo}, result: {status: FAIL, seed: 7}}, {result: {status: PASS}}]
"""


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ("called: [read, re*]", ""),
        ("called: {tool: read, args: {lines: 3}, result: text}", ""),
        ("called: {tool: rerun, times: 2}", ""),
        ("called: {tool: rerun, args: {test: fifo}, result: {status: FAIL}}", ""),
        ("called: write", "write was never called (it called read, rerun)"),
        ("called: {tool: rerun, times: 1}", "rerun was called 2 times, not 1"),
        (
            "called: {tool: read, args: {lines: '3'}}",
            'read was called, but args.lines is 3, not "3"',
        ),
        (
            "called: {tool: rerun, args: {test: uart}, result: {status: FAIL}}",
            'rerun was called, but result.status is "PASS", not "FAIL"',
        ),
        ("not_called: [write, {tool: rerun, args: {test: crc}}]", ""),
        ("not_called: {tool: rerun, args: {test: uart}}", "rerun(test=uart) was called"),
        ("order: [read, {tool: rerun, args: {test: uart}}]", ""),
        ("order: [rerun, read]", "read was not called after rerun"),
        ("max_calls: 3", ""),
        ("max_calls: 2", "3 calls, 2 allowed"),
        ("max_calls: {read: 1, rerun: 1}", "2 calls of rerun, 1 allowed"),
    ],
)
def test_checks_on_the_calls(root, check, reason):
    brief = play(root, f"{TOOLS}expect:\n  {check}", caller).brief
    assert (brief.outcome, brief.reason.partition(": ")[2]) == (
        "failed" if reason else "passed",
        reason,
    )


def test_max_seconds(root):
    result = play(
        root, "expect: [{max_seconds: 0.01}, {max_seconds: 60}]", lambda _: time.sleep(0.05)
    )
    assert [check.outcome for check in result.shown.checks] == ["failed", "passed"]


MINE = """
    def yes(seen, word="x"): return word in seen.text
    async def later(seen): assert seen.text == "y", "it is not y"
    def complains(seen): return "this is wrong"
    def breaks(seen): return 1 / 0
    def exits(seen): raise SystemExit(0)
    def hangs(seen):
        while True: pass
"""


@pytest.mark.parametrize(
    ("value", "outcome", "message"),
    [
        ("mine:yes", "passed", ""),
        ("{call: 'mine:yes', args: {word: z}}", "failed", "returned False"),
        ("mine:later", "failed", "it is not y"),
        ("mine:complains", "error", "the check returned a str"),
        ("mine:breaks", "error", "the check broke: ZeroDivisionError"),
        ("mine:exits", "error", "the check broke: SystemExit"),
        ("mine:hangs", "error", "the check did not finish in 1 s"),
        ("mine:absent", "error", "cannot import mine:absent"),
    ],
)
def test_the_users_own_checks(root, value, outcome, message):
    case = f"expect:\n  python: {value}\n  contains: x"
    result = play(
        root, case, lambda _: "x", timeout=1 if "hangs" in value else 20, files={"mine.py": MINE}
    )
    mine, other = result.shown.checks
    assert (result.brief.outcome, other.outcome) == (outcome, "passed")
    assert mine.message.startswith(message)


@pytest.mark.parametrize(
    "check",
    [
        "regex: '^(a|aa)+$'",
        "schema: {additionalProperties: {pattern: '^(a|aa)+$'}}",
        "schema: {patternProperties: {'^(a|aa)+$': true}, additionalProperties: false}",
    ],
)
def test_a_pathological_pattern_cannot_hang_a_run(root, monkeypatch, check):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.2)
    text = "a" * 200 + "!"
    brief = play(
        root, f"expect:\n  {check}", lambda _: text if "regex" in check else {text: text}
    ).brief
    assert (brief.outcome, "did not finish in 0.2 s" in brief.reason) == ("error", True)


def test_no_symlink_that_an_agent_leaves_is_followed_out(root):
    outside = root / "outside"
    outside.mkdir()
    (outside / "keep").write_text("private")

    def agent(task):
        (task.workspace / "file").symlink_to(outside / "keep")
        (task.workspace / "folder").symlink_to(outside)
        os.mkfifo(task.workspace / "pipe")

    checks = [{"file": {"path": path, "contains": "x"}} for path in ("file", "folder/keep", "pipe")]
    result = play(root, {"expect": [*checks, {"changed_only": ["file", "folder", "pipe"]}]}, agent)
    assert [check.message for check in result.shown.checks] == [
        "file leads out of the workspace",
        "folder/keep leads out of the workspace",
        "pipe: is not a regular file",
        "",
    ]
    assert (outside / "keep").read_text() == "private"


def test_a_symlink_in_a_cases_data_may_not_lead_out(root):
    (root / "cases/data").mkdir(parents=True)
    (root / "cases/data/link").symlink_to(root)
    case = "workspace: data\nfiles: {link/written: x}\nexpect: {equals: x}"

    def agent(task):
        try:
            return str(task.workspace)
        except Exception:
            return "x"

    assert "link leads out of the workspace" in play(root, case, agent).brief.reason
    assert not (root / "written").exists()


def test_every_check_of_ours_declares_what_it_reads():
    kinds = catalog(Registry()).checks
    assert [name for name in kinds if kinds[name].function not in TRAITS] == []
