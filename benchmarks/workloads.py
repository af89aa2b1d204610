"""The same work for plain pytest, pydantic-evals and us: read the cases, call, compare."""

import json
import os
import sys
from pathlib import Path

CASES_PER_FILE = 1000

AGENTS = {
    "no-op": "def answer(question):\n    return question\n",
    "one second": (
        "import asyncio\n\n"
        "async def answer(question):\n    await asyncio.sleep(1)\n    return question\n"
    ),
    "one second, sync": (
        "import time\n\ndef answer(question):\n    time.sleep(1)\n    return question\n"
    ),
    "1 MB": "def answer(question):\n    return question + ' lorem ipsum' * 87_382\n",
}

MODEL_CALLS = 5
"""In each case of `CALLS_A_MODEL`, unless the model is "slow". Requests are 20 KB on average."""
CALLS_A_MODEL = """\
from openai import OpenAI

client = OpenAI(base_url=URL, api_key="none", max_retries=0)
PROMPT = "Follow these rules with care.\\n" * 400
QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": "Finds it. " * 25,
                                      "parameters": QUERY}}
    for n in range(10)
]

def ask(messages):
    reply = client.chat.completions.create(
        model=MODEL, messages=messages, tools=TOOLS, stream=STREAM
    )
    if not STREAM:
        message = reply.choices[0].message
        call = message.tool_calls and message.tool_calls[0]
        return message.content, call and (call.id, call.function.arguments)
    deltas = [chunk.choices[0].delta for chunk in reply]
    parts = [delta.tool_calls[0] for delta in deltas if delta.tool_calls]
    call = parts and (parts[0].id, "".join(part.function.arguments for part in parts))
    return "".join(delta.content or "" for delta in deltas), call

def answer(question):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    while True:
        text, call = ask(messages)
        if not call:
            return text
        made = {"id": call[0], "type": "function",
                "function": {"name": "tool_0", "arguments": call[1]}}
        messages.append({"role": "assistant", "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": call[0], "content": "a result " * 160})

def run(task):
    return answer(task.input)
"""

READ = """\
import pathlib, yaml
from agent import answer

CASES = [
    case
    for file in sorted(pathlib.Path("cases").iterdir())
    for case in yaml.load(file.read_text(), yaml.CSafeLoader)
]
"""
PLAIN = f"""\
import pytest
{READ}
@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_case(case):
    assert case["expect"]["contains"] in answer(case["input"])
"""
PEER = f"""\
import sys
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains
{READ}
cases = [
    Case(name=case["id"], inputs=case["input"], evaluators=[Contains(case["expect"]["contains"])])
    for case in CASES
]
report = Dataset(name="cases", cases=cases).evaluate_sync(
    answer, max_concurrency=int(sys.argv[1]), progress=False
)
assert len(report.cases) == len(CASES) and report.averages().assertions == 1
if "--print" in sys.argv:
    report.print()
"""

# Whatever else is installed stays out, and both pytest runs load the plugins that ours needs.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTEST_", "PYTHONDONTWRITE", "GITHUB_"))
} | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "no_proxy": "127.0.0.1"}
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "xdist", "-p", "timeout"]
WITH_PLUGIN = [*PYTEST, "-p", "agentsuite"]
PLAIN_RUN = [*PYTEST, "test_plain.py"]
RUN = [*WITH_PLUGIN, "--agentsuite"]
SAVE = [*RUN, "--save-baseline=baselines/main.json"]
GATE = [*RUN, "--baseline=main"]
_EACH_FORMAT = 'for to in r.html r.md r.json r.txt; do "$@" --output $to; done'
REPORTS = ["sh", "-ec", _EACH_FORMAT, "sh", sys.executable, "-m", "pytest_agentsuite", "report"]


def write_suite(folder: Path, cases: int, agent: str) -> Path:
    (folder / "cases").mkdir(parents=True)
    for first in range(0, cases, CASES_PER_FILE):
        (folder / f"cases/{first:06}.yaml").write_text(
            "".join(
                f"- id: case-{n}\n  input: question {n}\n  expect:\n    contains: question {n}\n"
                for n in range(first, min(first + CASES_PER_FILE, cases))
            )
        )
    run = "\ndef run(task):\n    return answer(task.input)\n"
    (folder / "agent.py").write_text(AGENTS[agent] + run)
    (folder / "agentsuite.yaml").write_text("agents: {bot: {python: 'agent:run'}}\n")
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_plain.py").write_text(PLAIN)
    (folder / "peer.py").write_text(PEER)
    return folder


def write_model_suite(
    folder: Path, cases: int, url: str, model: str, *, stream: bool, watch: bool
) -> Path:
    write_suite(folder, cases, "no-op")
    (folder / "agent.py").write_text(f"URL, MODEL, STREAM = {url, model, stream}\n{CALLS_A_MODEL}")
    agent = f"python: 'agent:run', watch: {str(watch).lower()}"
    (folder / "agentsuite.yaml").write_text(f"agents: {{bot: {{{agent}}}}}\n")
    if model != "slow":
        for file in (folder / "cases").iterdir():
            allowed = "  allowed_tools: [tool_0]\n  expect:"
            file.write_text(file.read_text().replace("  expect:", allowed))
    return folder


def write_ordinary_tests(folder: Path, files: int = 20, tests: int = 25) -> Path:
    folder.mkdir(parents=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    body = "".join(f"def test_{n}():\n    assert {n} + 1 > {n}\n\n" for n in range(tests))
    for number in range(files):
        (folder / f"test_{number}.py").write_text(body)
    return folder


TALKS = """\
from pytest_agentsuite import State

WORDS = " lorem ipsum" * 20

def note(state: State, order: str):
    state["orders"][order]["notes"] += 1
    return state["orders"][order]

def run(task):
    task.state.setdefault("_session", []).append(task.input)
    task.call("note", order=task.input.split()[0])
    return f"noted {len(task.state['_session'])}{WORDS}"

def user(task):
    return f"0 is my order, for time {len(task.history) // 2}{WORDS}"
"""
TALKS_TO_A_MODEL = """\
import httpx

client = httpx.Client()

def run(task):
    messages = task.state.setdefault("_session", [{"role": "system", "content": "Help."}])
    messages.append({"role": "user", "content": task.input})
    reply = client.post(f"{URL}/chat/completions", json={"model": "fast", "messages": messages})
    messages.append(reply.json()["choices"][0]["message"])
    return messages[-1]["content"]
"""


def write_state_suite(folder: Path, orders: int, cases: list[dict]) -> Path:
    """An agent that changes one order in each turn. An order is 250 bytes."""
    (folder / "cases").mkdir(parents=True)
    items = [{"sku": f"sku-{n:06}", "count": n, "price": 19.99} for n in range(4)]
    order = {"notes": 0, "status": "open", "items": items}
    (folder / "shop.json").write_text(json.dumps({"orders": dict.fromkeys(range(orders), order)}))
    shared = {"state_file": "../shop.json", "allowed_tools": ["note"]}
    cases = [{"id": f"case-{n}"} | shared | case for n, case in enumerate(cases)]
    (folder / "cases/all.yaml").write_text(json.dumps(cases, indent=1))
    (folder / "agent.py").write_text(TALKS)
    (folder / "agentsuite.yaml").write_text(
        "agents: {bot: {python: 'agent:run'}}\n"
        "user: {python: 'agent:user'}\ntools: {note: 'agent:note'}\n"
    )
    (folder / "pytest.ini").write_text("[pytest]\n")
    return folder


def noted(order: int, times: int) -> dict:
    return {
        "state": {"orders": {str(order): {"notes": times}}},
        "state_changed_only": [f"orders.{order}.notes"],
    }


def fixed_turns(turns: int) -> list[dict]:
    return [{"input": f"0 for time {n}{' lorem ipsum' * 20}"} for n in range(turns)]


def write_conversations(folder: Path, cases: int, turns: int, *, simulated: bool) -> Path:
    every_turn = {"contains": "noted", "called": "note", "state_changed_only": ["orders.0"]}
    user = {"goal": "Have order 0 noted.", "max_turns": turns}
    case = {"user": user} if simulated else {"turns": fixed_turns(turns)}
    case["expect"] = noted(0, turns) | {"every_turn": every_turn}
    return write_state_suite(folder, 5, [case] * cases)


def write_model_conversations(
    folder: Path, cases: int, turns: int, *, url: str, chat: bool
) -> Path:
    """The agent is ``chat``, or else one in Python that is watched."""
    case = {"turns": fixed_turns(turns), "expect": {"every_turn": {"contains": "lorem"}}}
    write_state_suite(folder, 5, [case | {"allowed_tools": []}] * cases)
    (folder / "agent.py").write_text(f"URL = {url!r}\n{TALKS_TO_A_MODEL}")
    (folder / "prompt.md").write_text("Help.")
    settings = {"api": "openai", "model": "fast", "base_url": url, "prompt_file": "prompt.md"}
    agent = {"chat": settings} if chat else {"python": "agent:run", "watch": True}
    (folder / "agentsuite.yaml").write_text(json.dumps({"agents": {"bot": agent}}))
    return folder


def write_one_change_each(folder: Path, cases: int, orders: int) -> Path:
    each = [{"input": str(n % orders), "expect": noted(n % orders, 1)} for n in range(cases)]
    return write_state_suite(folder, orders, each)
