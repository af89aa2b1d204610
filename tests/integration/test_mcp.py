"""MCP both ways: an attempt's tools served to an agent, and a user's server as the tools."""

import asyncio
import json
import select
import socket
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import needs

needs.library("mcp")

import httpx2
import mcp_shop
import pytest
import yaml
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from support import alive

from pytest_agentsuite import errors
from pytest_agentsuite.agents.task import Task, context_of, tool_server
from pytest_agentsuite.errors import (
    InfrastructureError,
    Outage,
    SuiteError,
    ToolError,
    Unverifiable,
)
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.suite.toolbox import Toolbox
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import from_function
from pytest_agentsuite.tools.broker import Broker, Permit
from pytest_agentsuite.tools.mcp_client import connect
from pytest_agentsuite.tools.pins import Pin

REPO = Path(__file__).parents[2]
KEY = {"Authorization": "Bearer open"}


def serve(task):
    return tool_server().serve(context_of(task).broker)


def task_with(allowed, pinned=None, **functions):
    tools = {name: from_function(name, function) for name, function in functions.items()}
    workspace = Workspace()
    broker = Broker(Permit(allowed, pinned or {}), tools, workspace)
    return Task("", [], {}, 0, 1, workspace, broker, Meter())


def post(endpoint, name, arguments=None, token=None):
    """One call, as a client with no SDK makes it."""
    params = {"name": name, "arguments": {} if arguments is None else arguments}
    return httpx2.post(
        endpoint.url,
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
        headers={
            "Authorization": f"Bearer {token or endpoint.token}",
            "Accept": "application/json, text/event-stream",
        },
        trust_env=False,
        verify=False,  # There is no TLS here, and loading the certificates is slow.
        timeout=60,
    )


def text(response):
    return response.json()["result"]["content"][0]["text"]


def add(a: int, b: int = 1):
    """Add two numbers."""
    return {"sum": a + b}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_gets_exactly_the_allowed_tools(mode):
    wiped = []
    pins = {"weather": [Pin({}, "sonnig ☀")]}
    task = task_with(["add", "weather"], pins, add=add, wipe=lambda: wiped.append(1))

    async def agent(endpoint):
        headers = {"Authorization": f"Bearer {endpoint.token}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as http,
            Client(streamable_http_client(endpoint.url, http_client=http), mode=mode) as client,
        ):
            calls = [("add", {"a": 2}), ("weather", None), ("add", {"a": "x"}), ("wipe", {})]
            return (await client.list_tools()).tools, [await client.call_tool(*c) for c in calls]

    with serve(task) as endpoint:
        tools, (added, pinned, bad, denied) = asyncio.run(agent(endpoint))

    assert [tool.name for tool in tools] == ["add", "weather"]
    assert (tools[0].description, tools[0].input_schema["required"]) == ("Add two numbers.", ["a"])
    assert added.structured_content == json.loads(added.content[0].text) == {"sum": 3}
    assert pinned.content[0].text == "sonnig ☀"
    assert [result.is_error for result in (added, pinned, bad, denied)] == [0, 0, 1, 1]
    assert "wipe is not an allowed tool" in denied.content[0].text
    assert not wiped
    assert [(call.tool, call.executed, call.denied) for call in context_of(task).broker.calls] == [
        ("add", True, False),
        ("weather", True, False),
        ("add", False, False),
        ("wipe", False, True),
    ]


def test_a_denied_call_with_malformed_arguments_is_still_on_record():
    task = task_with(["add"], add=add)
    with serve(task) as endpoint:
        assert "must be a JSON object" in text(post(endpoint, "add", [1]))
        assert "not an allowed tool" in text(post(endpoint, "wipe", "all"))
    seen = [(call.tool, call.executed, call.denied) for call in context_of(task).broker.calls]
    assert seen == [("add", False, False), ("wipe", False, True)]


def test_a_token_opens_its_own_attempt_and_only_while_it_lasts():
    mine, theirs = task_with(["add"], add=add), task_with([])
    with serve(mine) as first:
        with serve(theirs) as second:
            assert first.url == second.url
            assert first.url.startswith("http://127.0.0.1:")
            assert "not an allowed tool" in text(post(first, "add", {"a": 1}, second.token))
        assert post(second, "add").status_code == 401
        assert post(first, "add", token="wrong").status_code == 401
        assert post(first, "add", {"a": 1}).status_code == 200
    assert (len(context_of(mine).broker.calls), len(context_of(theirs).broker.calls)) == (1, 1)
    assert Redactor().text(f"Bearer {first.token}") == "Bearer [redacted]"


def test_the_config_file_is_private_and_goes_with_the_attempt():
    with serve(task_with([])) as endpoint:
        config = Path(endpoint.placeholders["mcp_config"])
        assert stat.S_IMODE(config.stat().st_mode) == 0o600
        assert json.loads(config.read_text())["mcpServers"]["agentsuite"] == {
            "type": "http",
            "url": endpoint.environment["AGENTSUITE_MCP_URL"],
            "headers": {"Authorization": f"Bearer {endpoint.environment['AGENTSUITE_MCP_TOKEN']}"},
        }
    assert not config.exists()


def test_the_deadline_voids_the_token_and_stops_a_running_tool():
    began, stopped = threading.Event(), threading.Event()

    async def slow():
        began.set()
        try:
            await asyncio.sleep(60)
        finally:
            stopped.set()

    attempt, serving = deadline.Scope(), serve(task_with(["slow"], slow=slow))
    endpoint = attempt.run(serving.__enter__)
    with ThreadPoolExecutor() as pool:
        pool.submit(post, endpoint, "slow")
        assert began.wait(30)
        attempt.stop()
        assert stopped.wait(30)
    assert post(endpoint, "slow").status_code == 401
    serving.__exit__(None, None, None)


def test_no_tool_can_break_the_server():
    def down():
        raise ConnectionRefusedError("the database is down")

    tools = {"quit": lambda: sys.exit(2), "odd": lambda: {"x": "\ud800", "p": Path("a")}}
    task = task_with(["*"], down=down, echo=lambda text: text, **tools)
    with serve(task) as endpoint:
        assert text(post(endpoint, "quit")) == "SystemExit: 2"
        assert json.loads(text(post(endpoint, "odd"))) == {"x": "?", "p": "a"}
        assert "the database is down" in text(post(endpoint, "down"))
        large = "é" * 3_000_000
        assert text(post(endpoint, "echo", {"text": large})) == large
    assert isinstance(context_of(task).broker.fault, InfrastructureError)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(Unverifiable, match=r"pip install .pytest-agentsuite\[mcp\]"):
        errors.require_extra("mcp")


def tools_of(root=REPO, **given):
    settings = {"command": None, "url": None, "env": {}, "headers": {}} | given
    tools = {served.tool.name: served for served in connect("shop", root, **settings)}
    return Broker(Permit(["*"]), tools, Workspace())


def test_a_stdio_server_from_start_to_crash_and_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("WITHHELD", "x")
    command = ["{python}", mcp_shop.__file__]
    shop = tools_of(tmp_path, command=command, env={"GIVEN": "{rootdir}/db"})
    assert [tool.name for tool in shop.offered()] == mcp_shop.NAMES

    with ThreadPoolExecutor(16) as pool:
        sums = pool.map(lambda n: shop.call("add", {"a": n, "b": 1}), range(32))
    assert list(sums) == [{"sum": n + 1} for n in range(32)]
    assert shop.call("picture", {}) == [{"type": "image", "data": "AA==", "mimeType": "image/png"}]
    pid, *seen = shop.call("whoami", {}).split()
    assert seen == [str(tmp_path), f"{tmp_path}/db", "None"]

    for name, message in [("fail", "no such order"), ("refuse", "Sundays"), ("add", "'a' is a")]:
        with pytest.raises(ToolError, match=message):
            shop.call(name, {})
    assert not shop.calls[-1].executed
    with pytest.raises(deadline.TimedOut):
        deadline.within(0.1, lambda: shop.call("hang", {}))
    assert shop.fault is None
    assert shop.call("whoami", {}).split()[0] == pid

    with pytest.raises(InfrastructureError, match='lost MCP server "shop": out of memory'):
        shop.call("crash", {})
    assert isinstance(shop.fault, InfrastructureError)
    assert shop.call("whoami", {}).split()[0] != pid


@pytest.mark.parametrize(
    ("command", "message", "detail"),
    [
        (["{rootdir}/absent"], "No such file", ""),
        (["{python}", "-c", "raise SystemExit('no database')"], "cannot connect", "no database"),
    ],
)
def test_a_server_that_does_not_start_is_an_error(command, message, detail):
    with pytest.raises(Unverifiable, match=message) as caught:
        tools_of(command=command)
    assert detail in caught.value.detail


def test_a_server_that_never_answers_is_an_error_and_is_ended(tmp_path):
    with pytest.raises(Unverifiable, match=r"no answer within 0\.2 s"):
        tools_of(tmp_path, command=["sh", "-c", "echo $$ >pid; exec sleep 120"], timeout=0.2)
    assert not alive(int((tmp_path / "pid").read_text()))


def test_an_http_server_through_refusals_and_a_restart():
    statuses = []
    with mcp_shop.over_http(mcp_shop.paged(), statuses) as url:
        with pytest.raises(Outage, match="HTTP 401; check its headers") as wrong_key:
            tools_of(url=url)
        assert wrong_key.value.permanent
        shop = tools_of(url=url, headers=KEY, timeout=2)
        assert [tool.name for tool in shop.offered()] == mcp_shop.NAMES
        for status in (408, 429, 503):
            statuses.append(status)
            with pytest.raises(InfrastructureError, match=f"HTTP {status}") as busy:
                shop.call("add", {"a": 1})
            assert busy.value.retry_after == 7
        for status in (400, 404):
            statuses.append(status)
            with pytest.raises(InfrastructureError, match="lost MCP server"):
                shop.call("add", {"a": 1})
            assert shop.call("add", {"a": 1}) == {"sum": 1}
        with pytest.raises(ToolError, match="Sundays"):
            shop.call("refuse", {})
        with pytest.raises(InfrastructureError, match="did not answer within 2 s"):
            shop.call("hang", {})
    for _ in range(2):
        with pytest.raises(InfrastructureError, match="shop"):
            shop.call("add", {"a": 1})
    with mcp_shop.over_http(mcp_shop.paged(), port=httpx2.URL(url).port):
        assert shop.call("add", {"a": 1}) == {"sum": 1}


def toolbox(folder, **server):
    (folder / "agentsuite.yaml").write_text(yaml.safe_dump({"tools": {"shop": {"mcp": server}}}))
    return Toolbox(find_config(folder, folder), Registry())


def test_a_server_that_comes_up_late_is_found(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    tools = toolbox(tmp_path, url=f"http://127.0.0.1:{port}/mcp", headers=KEY)
    with pytest.raises(Outage, match=f"check that it runs at 127.0.0.1:{port},") as dead:
        tools.serving(Permit(["greet"]))
    assert not dead.value.permanent
    with mcp_shop.over_http(mcp_shop.decorated(), port=port):
        assert list(tools.serving(Permit(["greet"]))) == ["greet"]
        greet, judge = tools.serving(Permit(["*"])).values()
        assert greet.tool.description == "Say hello."
        assert greet.bind({"name": "dich"}, Workspace())() == "grüß dich"
        assert judge.bind({}, Workspace())() == {"result": "won"}


def test_cases_do_not_wait_in_turn_for_a_server_that_hangs(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute, ThreadPoolExecutor(16) as pool:
        tools = toolbox(tmp_path, url=f"http://127.0.0.1:{mute.getsockname()[1]}", timeout=0.5)
        waits = [pool.submit(tools.serving, Permit(["*"])) for _ in range(16)]
        assert all("no answer within 0.5 s" in str(wait.exception()) for wait in waits)
        tries = 0
        while select.select([mute], [], [], 0)[0]:
            mute.accept()[0].close()
            tries += 1
    assert tries < 8


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"env": {"A": "b"}}, "needs either a command or a url"),
        ({"command": ["x"], "url": "http://127.0.0.1"}, "needs either a command or a url"),
        ({"command": ["x"], "headers": KEY}, "takes no headers"),
        ({"url": "http://127.0.0.1", "env": {"A": "b"}}, "takes no env"),
        ({"url": "127.0.0.1:80"}, "start it with http://"),
        ({"url": "http://[::1/mcp"}, "not HTTP"),
        ({"url": "http://127.0.0.1/mcp", "headers": {"Key": "a\nb"}}, "line break"),
    ],
)
def test_a_server_that_is_misconfigured_is_refused(tmp_path, server, message):
    with pytest.raises(SuiteError, match=f"agentsuite.yaml:2.*{message}"):
        toolbox(tmp_path, **server)


def test_a_servers_keys_are_secrets(tmp_path):
    headers = {"Authorization": "Bearer in-the-header", "Accept-Language": "de-DE, en-GB"}
    headers["X-Access"] = "by-any-name"
    tools = toolbox(tmp_path, url="http://127.0.0.1/mcp?api_key=in-the-query", headers=headers)
    assert set(tools.secrets) == {
        "Bearer in-the-header",
        "in-the-header",
        "by-any-name",
        "in-the-query",
    }
