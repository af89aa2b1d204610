"""The recipes: each framework's, with the real library against a scripted model on loopback."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import needs
import pytest
import yaml

from pytest_agentsuite.agents.command.formats import CommandSettings

REPO = Path(__file__).parents[2]
RECIPES = REPO / "examples/recipes"
FRAMEWORKS = ["pydantic-ai", "openai-agents", "langgraph"]

STATUS, REFUND = ("order_status", {"order": 7}), ("refund", {"order": 8})
# What the model does at each step after a question: call tools, answer, or fail with a status.
# In an answer, {} is what the last tool said.
SCRIPTS = {
    "Where is order 7?": [[STATUS], "{}"],
    "Refund order 8, but only if it is lost.": [[("order_status", {"order": 8})], [REFUND], "ok"],
    "unlisted": [[REFUND], "done"],
    "twice": [[STATUS, STATUS], "done"],
    "tool fails": [[("order_status", {"order": 9})], "{}"],
    "busy": [429],
    "hello": ["hi"],
    "cut": ["It is..."],
    "and now?": ["done"],
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        messages = request["messages"]
        asked = max(n for n, message in enumerate(messages) if message["role"] == "user")
        done = sum(message["role"] == "assistant" for message in messages[asked:])
        step = SCRIPTS[messages[asked]["content"]][done]
        if isinstance(step, int):
            return self.answer(step, {"error": {"message": "slow down"}})
        if isinstance(step, str):
            message, reason = {"content": step.format(messages[-1]["content"])}, "stop"
            reason = "length" if step.endswith("...") else reason
        else:
            functions = [{"name": name, "arguments": json.dumps(args)} for name, args in step]
            made = [
                {"id": f"call_{done}_{n}", "type": "function", "function": function}
                for n, function in enumerate(functions)
            ]
            message, reason = {"content": None, "tool_calls": made}, "tool_calls"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
        head = {"id": f"c{done}", "object": "chat.completion", "created": 1, "model": "scripted"}
        return self.answer(200, head | {"choices": [choice], "usage": usage})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def requests(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "a-dummy-key")
        monkeypatch.setenv("MODEL", "scripted")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("OPENAI_API_BASE", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
            monkeypatch.delenv(name, raising=False)
        yield server.requests
        server.shutdown()


def test_each_framework_is_held_to_the_list_and_reports_its_usage(suite, requests):
    needs.library("agents", "langgraph", "pydantic_ai")

    def case(id, **expect):
        return {"id": id.replace(" ", "-"), "input": id, "allowed_tools": ["order_status"]} | {
            "expect": expect
        }

    shutil.copytree(RECIPES, suite.root, dirs_exist_ok=True)
    suite.write("agentsuite.yaml", (RECIPES / "agentsuite.yaml").read_text() + "retries: 0")
    turns = [{"input": "hello"}, {"input": "and now?"}]
    more = [
        case("unlisted", equals="done"),
        case("twice", called={"tool": "order_status", "times": 2}),
        case("tool fails", contains="there is no order 9"),
        case("busy", equals="done"),
        case("cut", not_contains="secret"),
        {"id": "talk", "turns": turns, "expect": {"equals": "done"}},
    ]
    suite.write("cases/more.yaml", more)

    ran = suite.run(*(f"--agentsuite-agent={name}" for name in FRAMEWORKS))

    for name in FRAMEWORKS:
        rows = {row["case"]: row for row in ran.all_rows if row["agent"] == name}
        assert {
            id: (row["outcome"], [call["tool"] for call in row["tool_calls"]])
            for id, row in rows.items()
        } == {
            "where-is-my-order": ("passed", ["order_status"]),
            "lost-order": ("passed", ["order_status", "refund"]),
            "unlisted": ("failed", ["refund"]),
            "twice": ("passed", ["order_status", "order_status"]),
            "tool-fails": ("passed", ["order_status"]),
            "busy": ("error", []),
            "cut": ("passed" if name == "openai-agents" else "failed", []),  # As the docs say.
            "talk": ("passed", []),
        }, ran.text
        [denied] = rows["unlisted"]["tool_calls"]
        assert (denied["args"], denied["denied"], denied["executed"]) == ({"order": 8}, True, False)
        [attempt] = rows["lost-order"]["attempts"]
        assert attempt["usage"] == {"input_tokens": 30, "output_tokens": 9}

    def sent(last):
        return [request for request in requests if request["messages"][-1]["content"] == last]

    assert len(sent("busy")) == len(FRAMEWORKS)  # No library retried on its own.
    offered = [[tool["function"]["name"] for tool in r["tools"]] for r in sent("unlisted")]
    assert offered == [["order_status"]] * len(FRAMEWORKS)
    said = [[message["content"] for message in r["messages"]] for r in sent("and now?")]
    assert said == [["hello", "hi", "and now?"]] * len(FRAMEWORKS)


@pytest.mark.parametrize("file", sorted(RECIPES.glob("with_*.py")), ids=lambda file: file.name)
def test_the_docs_link_to_the_code_that_is_tested(file):
    page = (REPO / "docs/guide/frameworks.md").read_text()
    assert f"](../../{file.relative_to(REPO).as_posix()})" in page
    assert "```python" not in page  # A copy would not be tested.


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_docs_show_the_shipped_command(name):
    agent = yaml.safe_load((RECIPES / "agentsuite.yaml").read_text())["agents"][name]
    page = (REPO / "docs/guide/coding-clis.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert {"agents": {name: agent}} in [yaml.safe_load(block) for block in blocks]
    del agent["requires_env"]
    assert CommandSettings(**agent).format == name
