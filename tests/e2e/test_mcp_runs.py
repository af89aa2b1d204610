"""Agents in other processes that reach a case's tools over MCP, in a real run."""

from pathlib import Path

import needs

needs.library("mcp")

import httpx2
import mcp_shop
import pytest
import yaml
from cli_events import ANSWERED, STARTED, WHOLE, init, item, lines, mcp_item, result, used
from servers import Server
from support import alive

REPO = Path(__file__).parents[2]


BARE_CLIENT = """
import json, os, socket, sys

token, url = os.environ["AGENTSUITE_MCP_TOKEN"], os.environ["AGENTSUITE_MCP_URL"]
name, *rest = sys.stdin.read().split()
params = {"name": name, "arguments": {"word": rest[0]}}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
link = socket.create_connection(("127.0.0.1", int(url.split(":")[2].split("/")[0])))
link.sendall(
    f"POST /mcp HTTP/1.0\\r\\nAuthorization: Bearer {token}\\r\\nAccept: application/json\\r\\n"
    f"Content-Type: application/json\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n{body}".encode()
)
print(link.makefile().read().splitlines()[-1], token)
print(token, file=sys.stderr)
sys.exit(rest[0] == "crash")
"""


def bare_agent(suite, **tools):
    suite.write("client.py", BARE_CLIENT)
    agent = {"command": ["{python}", "-IS", "{rootdir}/client.py"], "mcp": True}
    suite.write("agentsuite.yaml", {"agents": {"bot": agent}, "tools": tools})


def word_case(tool, word, **more):
    expect = {"contains": word, "called": {"tool": tool, "args": {"word": word}, "times": 1}}
    case = {"id": word, "input": f"{tool} {word}", "allowed_tools": [tool], "expect": expect}
    return case | more


def test_sixteen_cases_in_flight_and_a_tool_that_never_returns(suite):
    suite.write(
        "tools.py",
        """
        import threading
        everyone = threading.Barrier(16)

        def meet(word: str):
            everyone.wait(60)
            return word

        def stick(word: str):
            threading.Event().wait(600)
        """,
    )
    bare_agent(suite, meet="tools:meet", stick="tools:stick")
    words = [f"word{n}" for n in range(15)]
    cases = [word_case("meet", word) for word in [*words, "crash"]]
    suite.write("cases/all.yaml", [*cases, word_case("stick", "stuck", timeout=2)])

    ran = suite.run("--agentsuite-concurrency=17")

    assert ran.shown == {f"{word}[bot]": "passed" for word in words} | {
        "crash[bot]": "failed",
        "stuck[bot]": "failed",
    }
    assert all(len(row["tool_calls"]) == 1 for row in ran.all_rows if row["case"] != "stuck")
    assert ran.rows["word0"]["output"].endswith("[redacted]")
    stored = [path.read_text() for path in ran.folder.rglob("*") if path.is_file()]
    assert not any("agentsuite_mcp_" in kept for kept in (ran.text, ran.junit, *stored))


def test_a_users_server_reaches_agents_under_xdist_and_leaves_no_process(suite):
    bare_agent(suite, shop={"mcp": {"command": ["{python}", mcp_shop.__file__]}})
    cases = [word_case("spawn", word, expect={"called": "spawn"}) for word in "abc"]
    suite.write("cases/all.yaml", [*cases, word_case("add", "d", input="crash d")])

    ran = suite.run("-n2")

    outcomes = {case: row["outcome"] for case, row in ran.rows.items()}
    assert outcomes == {"a": "passed", "b": "passed", "c": "passed", "d": "failed"}, ran.text
    assert "crash is not allowed" in ran.text
    servers, children = zip(
        *(ran.rows[case]["tool_calls"][0]["result"].split() for case in "abc"), strict=True
    )
    assert len(set(servers)) <= 2
    assert not any(alive(int(pid)) for pid in (*servers, *children))


def test_an_agent_in_another_process_solves_a_triage_case_over_mcp(suite, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPO))
    triage = yaml.safe_load((REPO / "cases/triage.yaml").read_text())
    case = next(case for case in triage["cases"] if case["id"] == "fifo-overflow")
    for file in (REPO / "cases" / case["workspace"]).rglob("*"):
        if file.is_file():
            suite.write(file.relative_to(REPO), file.read_bytes())
    # The agent escalates whatever it refuses, here the rerun that it is not given.
    narrow = case | {"id": "narrow", "allowed_tools": ["list_logs", "read_log"]}
    suite.write("cases/triage.yaml", triage | {"cases": [case, narrow]})
    agent = {
        "command": ["{python}", "-m", "examples.recipes.chip_over_mcp"],
        "format": "reply",
        "mcp": True,
        "options": {"playbook": "examples/chip/playbooks/v1.md"},
    }
    # The real one writes into the workspace, which is gone by the time we could look.
    suite.write("pager.py", f"def page(reason: str): open({str(suite.root / 'paged')!r}, 'w')")
    tools = yaml.safe_load((REPO / "agentsuite.yaml").read_text())["tools"]
    tools["escalate"] = "pager:page"
    suite.write("agentsuite.yaml", {"agents": {"triage": agent}, "tools": tools})

    ran = suite.run()

    solved, denied = ran.rows["fifo-overflow"], ran.rows["narrow"]
    assert solved["outcome"] == "passed", ran.text
    assert solved["output"]["culprit"] == "test_fifo"
    assert (denied["outcome"], ran.ret) == ("failed", 1)
    last = denied["tool_calls"][-1]
    assert (last["tool"], last["denied"], last["executed"]) == ("escalate", True, False)
    assert "allowed_tools: escalate is not allowed" in ran.text
    assert not (suite.root / "paged").exists()


@pytest.fixture
def server():
    with Server(lambda request: {"output": "ok"}) as server:
        yield server


def test_a_service_with_a_session_and_our_tools(suite, server):
    """It calls a tool over MCP, in the protocol's own words, and echoes its token."""

    def answer(request):
        given = request.body
        call = {"name": given["q"], "arguments": {}}
        result = httpx2.post(
            given["url"],
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
            headers={"Authorization": f"Bearer {given['token']}", "Accept": "application/json"},
            trust_env=False,
        )
        return {"output": f"{result.text} with {given['token']}"}

    server.answer = answer
    request = {"q": "{input}", "id": "{conversation}", "url": "{mcp_url}", "token": "{mcp_token}"}
    suite.configure(agents={"it": {"http": server.url, "mcp": True, "request": request}})
    pinned = {"allowed_tools": ["clock"], "tool_results": {"clock": "noon"}}
    turn = {"input": "clock", "expect": {"called": "clock", "contains": "noon"}}
    cases = [
        {"id": "twice", "turns": [turn, dict(turn)]},
        {"id": "denied", "input": "wipe", "expect": {"contains": "with"}},
    ]
    suite.write("cases/all.yaml", {"defaults": pinned, "cases": cases})

    ran = suite.run()

    assert ran.rows["twice"]["outcome"] == "passed", ran.text
    assert ran.rows["denied"]["reason"].startswith("allowed_tools: wipe is not allowed")
    first, second, other = (request.body for request in server.requests)
    assert first["id"] == second["id"] != other["id"]
    assert other["token"] not in ran.text + ran.junit + str(ran.all_rows)


PLAYER = """
import json, os, socket, sys

# Makes the calls that its input lists through the case's endpoint, then prints its events.
given, url = json.load(sys.stdin), os.environ["AGENTSUITE_MCP_URL"]
for params in given["calls"]:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    link = socket.create_connection(("127.0.0.1", int(url.split(":")[2].split("/")[0])))
    link.sendall(
        f"POST /mcp HTTP/1.0\\r\\nAuthorization: Bearer {os.environ['AGENTSUITE_MCP_TOKEN']}\\r\\n"
        f"Accept: application/json\\r\\nContent-Type: application/json\\r\\n"
        f"Content-Length: {len(body)}\\r\\n\\r\\n{body}".encode()
    )
    link.makefile().read()
print(given["events"], end="")
"""


def test_a_clis_own_calls_and_ours_make_one_record(suite):
    def case(id, events, served=(), allowed=("logs.read", "Bash", "shell"), **expect):
        made = [{"name": name, "arguments": {"n": 1}} for name in served]
        return {
            "id": id,
            "input": {"calls": made, "events": lines(*events)},
            "allowed_tools": list(allowed),
            "tool_results": {"logs.read": "quiet"},
            "expect": {"equals": "right", **expect},
        }

    ours, bash = used("1", "mcp__agentsuite__logs_read", {"n": 1}, ""), used("2", "Bash", {}, "")
    denial = {"tool_name": "mcp__agentsuite__logs_read", "tool_use_id": "1"}
    limited = result(is_error=True, api_error_status=429)
    refused = [init(), *ours, result(permission_denials=[denial])]
    claude = [
        case("both", [init(), *bash, *ours, result()], ["logs.read"], order=["Bash", "logs.read"]),
        case("own-denied", [init(), *bash, result()], allowed=[]),
        case("refused", refused, allowed=["logs*"], called="logs*"),
        case("limited", [init(), limited]),
        case("denied-then-limited", [init(), *bash, limited], allowed=[]),
    ]
    shell = item("2", "command_execution", command="ls")
    events = [*STARTED, shell, mcp_item("1", "logs.read", {"n": 1}), *ANSWERED]
    suite.write("cases/claude.yaml", claude)
    suite.write("cases/codex.yaml", [case("x", events, ["logs.read"], order=["shell", "logs.*"])])
    suite.write("player.py", PLAYER)
    agent = {"command": ["{python}", "-IS", "{rootdir}/player.py"], "mcp": True}
    agents = {name: agent | {"format": name, "paths": [f"cases/{name}.yaml"]} for name in WHOLE}
    suite.write("agentsuite.yaml", {"agents": agents, "retries": 0})

    rows = suite.run().rows

    assert {
        id: (row["outcome"], [call["tool"] for call in row["tool_calls"]])
        for id, row in rows.items()
    } == {
        "both": ("passed", ["Bash", "logs.read"]),
        "own-denied": ("failed", ["Bash"]),
        "refused": ("failed", ["logs_read"]),
        "limited": ("error", []),
        "denied-then-limited": ("failed", ["Bash"]),
        "x": ("passed", ["shell", "logs.read"]),
    }
    assert rows["limited"]["attempts"][0]["cost"] == 0.25
