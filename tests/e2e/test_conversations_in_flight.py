"""Conversations that are under way at the same time never see each other's state."""

import json

import needs
import pytest

MANY, TURNS = 50, 3
ORDERS = 600
"""Enough for the orders, and for the log, to be copied only as they are read."""

# All write to the same places, wait until all others have written too, and only then read.
SHOP = """
import asyncio, threading
from pytest_agentsuite import InfrastructureError, State

threads, tasks = threading.Barrier(MANY), asyncio.Barrier(MANY)
failed = set()

def write(state, name):
    state["orders"]["7"]["notes"].append(name)
    state["log"][7]["by"].append(name)
    state["log"].append({"by": [name]})
    state["orders"].pop(str(len(state["orders"]) - 1))

def read(state):
    found = [note for order in state["orders"].values() for note in order["notes"]]
    return found + [name for entry in state["log"] for name in entry["by"]]

def sign(state: State, name: str):
    write(state, name)
    threads.wait(60)
    return read(state)

async def asign(state: State, name: str):
    write(state, name)
    await asyncio.wait_for(tasks.wait(), 60)
    return read(state)

def answer(task, found):
    session = task.state.setdefault("_session", [])
    session.append(task.input)
    assert "goal" not in task.state
    assert session == [task.input] * (len(task.history) // 2 + 1)
    assert found == read(task.state) == session * 3
    return "mine alone"

def run(task):
    return answer(task, task.call("sign", name=task.input))

async def arun(task):
    return answer(task, await task.acall("asign", name=task.input))

def fails_once(task):
    said = run(task)
    if task.history and task.seed not in failed:
        failed.add(task.seed)
        raise InfrastructureError("the service is busy")
    return said

def user(task):
    name = f"{task.state['goal']} in attempt {task.attempt}"
    said = task.state.setdefault("said", [])
    assert said == [name] * (len(task.history) // 2)
    assert "orders" not in task.state
    said.append(name)
    return name
"""
MCP_CLIENT = """
import json, os, socket, sys

name = sys.stdin.read().strip()
params = {"name": "sign", "arguments": {"name": name}}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
port = int(os.environ["AGENTSUITE_MCP_URL"].split(":")[2].split("/")[0])
link = socket.create_connection(("127.0.0.1", port))
link.sendall(
    f"POST /mcp HTTP/1.0\\r\\nAuthorization: Bearer {os.environ['AGENTSUITE_MCP_TOKEN']}\\r\\n"
    f"Accept: application/json\\r\\nContent-Type: application/json\\r\\n"
    f"Content-Length: {len(body)}\\r\\n\\r\\n{body}".encode()
)
found = json.loads(link.makefile().read().splitlines()[-1])["result"]["content"][0]["text"]
print("mine alone" if set(json.loads(found)) == {name} else found)
"""


@pytest.fixture
def converse(suite):
    """Holds `MANY` conversations at once, checks what each saw and left, and gives the attempts."""

    def converse(agent, trials=1):
        orders = {str(number): {"notes": []} for number in range(ORDERS)}
        suite.write("shop.json", json.dumps({"orders": orders, "log": [{"by": []}] * ORDERS}))
        suite.write("shop.py", f"MANY = {MANY}{SHOP}")
        tools = {"sign": "shop:sign", "asign": "shop:asign"}
        config = {"agents": {"bot": agent}, "user": {"python": "shop:user"}, "tools": tools}
        suite.write("agentsuite.yaml", config)
        case = {"state_file": "../shop.json", "allowed_tools": list(tools)}
        case["expect"] = {"every_turn": {"equals": "mine alone"}}
        names = [f"guest-{number}" for number in range(MANY // trials)]
        cases = [case | {"id": n, "user": {"goal": n, "max_turns": TURNS}} for n in names]
        suite.write("cases/all.yaml", json.dumps(cases))

        ran = suite.run(f"--agentsuite-concurrency={MANY}", f"--agentsuite-trials={trials}")

        attempts = {
            f"{row['case']} in attempt {attempt['number']}": attempt
            for row in ran.all_rows
            for attempt in row["attempts"]
        }
        assert (ran.ret, len(attempts)) == (0, MANY), ran.text
        for name, attempt in attempts.items():
            assert attempt["outcome"] == "passed", attempt["reason"]
            assert attempt["state_changes"] == changes_by(name)
        return attempts.values()

    return converse


def changes_by(name):
    turns, removed = range(TURNS), range(ORDERS - TURNS, ORDERS)
    return [
        *({"path": ["orders", "7", "notes", at], "after": name} for at in turns),
        *({"path": ["orders", str(key)], "before": {"notes": []}} for key in removed),
        *({"path": ["log", 7, "by", at], "after": name} for at in turns),
        *({"path": ["log", ORDERS + at], "after": {"by": [name]}} for at in turns),
    ]


@pytest.mark.parametrize("function", ["run", "arun"])
@pytest.mark.parametrize("trials", [1, MANY], ids=["cases", "attempts at one case"])
def test_each_conversation_has_a_state_of_its_own(converse, function, trials):
    converse({"python": f"shop:{function}"}, trials)


def test_a_retry_starts_from_the_cases_state(converse):
    attempts = converse({"python": "shop:fails_once"})
    assert {attempt["retries"] for attempt in attempts} == {1}


def test_tools_served_over_mcp_get_the_state_of_their_caller(converse, suite):
    needs.library("mcp")
    suite.write("client.py", MCP_CLIENT)
    converse({"command": ["{python}", "-IS", "{rootdir}/client.py"], "mcp": True})
