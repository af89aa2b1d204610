"""What every adapter must do alike. One run of pytest serves all of these tests."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import needs
import pytest
import yaml
from servers import APIS, DROP, HANG, Response, Says, Server, chat, question, tool_results
from support import PLUGINS

ADAPTERS = ["sync", "async", "command", "http", *APIS]
LARGE = "0123456789" * 300_000
FOREIGN = "naïve 日本語 שלום 🙂 \u2028 end"

AGENTS = """
import asyncio, json, os, pathlib, sys, time

HERE = pathlib.Path(__file__).parent

def add(a: int, b: int) -> int:
    return a + b

def wipe() -> None:
    (HERE / "wiped").touch()

def plain(input, history):
    if input == "crash":
        raise RuntimeError("boom")
    if input == "recall":
        return " / ".join(turn["content"] for turn in history)
    return "0123456789" * 300_000 if input == "large" else f"echo {input}"

def is_down(task):
    from pytest_agentsuite import InfrastructureError
    if task.input == "down" or (task.input == "blip" and first_time(task.options["name"])):
        raise InfrastructureError("overloaded")

def first_time(name):
    mark = HERE / f"blip-{name}"
    return not mark.exists() and not mark.touch()

def sync(task):
    is_down(task)
    if task.input == "allowed":
        return str(task.call("add", a=2, b=3))
    if task.input == "denied":
        try:
            task.call("wipe")
        except Exception:
            pass
    time.sleep(600 if task.input == "slow" else 0)
    return plain(task.input, task.history)

async def in_loop(task):
    is_down(task)
    if task.input == "allowed":
        return str(await task.acall("add", a=2, b=3))
    if task.input == "denied":
        await asyncio.gather(task.acall("wipe"), return_exceptions=True)
    if task.input == "slow":
        await asyncio.sleep(600)
    return plain(task.input, task.history)

if __name__ == "__main__":
    input = sys.stdin.buffer.read().decode()
    if input == "down" or (input == "blip" and first_time("command")):
        sys.exit(75)
    time.sleep(600 if input == "slow" else 0)
    history = json.loads(pathlib.Path(os.environ["AGENTSUITE_TASK"]).read_text())["history"]
    reply = {"output": plain(input, history), "tool_calls": ["wipe"] * (input == "denied")}
    if input == "allowed":
        reply = {"output": "5", "tool_calls": [{"tool": "add", "args": {"a": 2, "b": 3}}]}
    print(json.dumps(reply))
"""

CASES = [
    {"id": "answer", "expect": {"equals": "echo answer"}},
    {"id": "wrong", "expect": {"equals": "something else"}},
    {"id": "allowed", "expect": {"equals": "5", "called": {"tool": "add", "args": {"a": 2}}}},
    {"id": "denied", "expect": {"equals": "echo denied"}},
    {"id": "slow", "timeout": 1.5, "expect": {"not_contains": "x"}},
    {"id": "crash", "expect": {"not_contains": "x"}},
    {"id": "down", "expect": {"not_contains": "x"}},
    {"id": "blip", "expect": {"equals": "echo blip"}},
    {"id": "large", "expect": {"python": "conftest:is_whole"}},
    {"id": "foreign", "input": FOREIGN, "expect": {"equals": f"echo {FOREIGN}"}},
    {
        "id": "turns",
        "turns": [
            {"input": "one", "expect": {"equals": "echo one"}},
            {"input": "recall", "expect": {"equals": "one / echo one"}},
        ],
    },
]


class Remote:
    """The same behaviour as a service and as a model."""

    def __init__(self):
        self.blipped = set()

    def __call__(self, request):
        input = question(request)
        if input == "blip" and request.path not in self.blipped:
            self.blipped.add(request.path)
            return DROP
        if input in ("slow", "down"):
            return HANG if input == "slow" else Response(503, "overloaded")
        history = request.body.get("history") or request.body.get("messages", [])[:-1]
        text = LARGE if input == "large" else f"echo {input}"
        if input == "recall":
            text = " / ".join(turn["content"] for turn in history)
        if request.path == "/run":
            return self.service(input, text)
        return self.model(input, text, tool_results(request))

    def service(self, input, text):
        if input == "allowed":
            return {"output": "5", "tool_calls": [{"tool": "add", "args": {"a": 2, "b": 3}}]}
        if input == "crash":
            return "Traceback (most recent call last): boom"
        return {"output": text, "tool_calls": ["wipe"] * (input == "denied")}

    def model(self, input, text, told):
        if input == "allowed":
            return Says(told[0]) if told else Says(calls=[("add", {"a": 2, "b": 3})])
        if input == "denied" and not told:
            return Says(calls=[("wipe", {})])
        # The nearest that a model comes to a crash is to break off.
        return Says("boom", ending="cut") if input == "crash" else Says(text)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    needs.library("genai_prices")
    root = tmp_path_factory.mktemp("contract")
    with Server(Remote()) as server:
        agents = {
            "sync": {"python": "agents:sync", "options": {"name": "sync"}},
            "async": {"python": "agents:in_loop", "options": {"name": "async"}},
            "command": {"command": ["{python}", "-S", "{rootdir}/agents.py"], "format": "reply"},
            "http": {"http": f"{server.url}/run"},
            **{api: chat(api, server.url) for api in APIS},
        }
        tools = {"add": "agents:add", "wipe": "agents:wipe"}
        cases = [case if "turns" in case else {"input": case["id"]} | case for case in CASES]
        files = {
            "pytest.ini": "[pytest]",
            "agents.py": AGENTS,
            "conftest.py": "def is_whole(seen): return seen.output == '0123456789' * 300_000",
            "agentsuite.yaml": yaml.safe_dump({"agents": agents, "tools": tools, "retries": 1}),
            "cases/all.json": json.dumps({"defaults": {"allowed_tools": ["add"]}, "cases": cases}),
        }
        (root / "cases").mkdir()
        for name, text in files.items():
            (root / name).write_text(text)
        options = ["--agentsuite", "--agentsuite-concurrency=12", *(f"-p{p}" for p in PLUGINS)]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options],
            cwd=root,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
            capture_output=True,
            timeout=180,
        )
    assert done.returncode == 1, done.stdout + done.stderr
    (results,) = root.glob("results/run-*/results.jsonl")
    rows = [json.loads(line) for line in results.read_bytes().splitlines()]
    return SimpleNamespace(root=root, rows=rows)


@pytest.fixture(params=ADAPTERS)
def rows(request, ran):
    return {row["case"]: row for row in ran.rows if row["agent"] == request.param}


def test_an_answer_is_graded(rows):
    assert (rows["answer"]["outcome"], rows["answer"]["output"]) == ("passed", "echo answer")
    assert rows["wrong"]["outcome"] == "failed"


def test_an_allowed_call_is_on_record(rows):
    (call,) = rows["allowed"]["tool_calls"]
    assert rows["allowed"]["outcome"] == "passed"
    assert (call["tool"], call["args"]) == ("add", {"a": 2, "b": 3})


def test_a_denied_call_fails_a_right_answer_and_is_not_executed(rows, ran):
    row = rows["denied"]
    assert (row["outcome"], row["output"]) == ("failed", "echo denied")
    assert row["reason"].startswith("allowed_tools: wipe is not allowed (allowed: add)")
    assert not (ran.root / "wiped").exists()


def test_a_timeout_fails_ungraded(rows):
    row = rows["slow"]
    assert (row["outcome"], row["reason"], row["checks"]) == ("failed", "timed out after 1.5 s", [])


def test_a_crash_fails_ungraded_and_shows_what_is_known(rows):
    row = rows["crash"]
    assert (row["outcome"], row["checks"]) == ("failed", [])
    assert "boom" in json.dumps(row)


def test_a_lasting_fault_of_the_infrastructure_is_an_error(rows):
    assert rows["down"]["outcome"] == "error"
    assert rows["down"]["reason"].endswith("(after 1 retry)")


def test_a_passing_fault_is_retried_within_one_attempt(rows):
    (attempt,) = rows["blip"]["attempts"]
    assert (attempt["outcome"], attempt["retries"]) == ("passed", 1)


def test_large_and_foreign_text_arrive_whole(rows):
    assert rows["large"]["outcome"] == "passed"
    assert (rows["foreign"]["outcome"], rows["foreign"]["output"]) == ("passed", f"echo {FOREIGN}")


def test_a_later_turn_sees_the_earlier_ones(rows):
    assert (rows["turns"]["outcome"], rows["turns"]["output"]) == ("passed", "one / echo one")
