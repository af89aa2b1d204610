"""A sandbox with ``watch`` or ``mcp``: the command reaches only its own attempt's servers."""

import threading
from pathlib import Path

import needs
import psutil
import pytest
import yaml
from fixture_support import ASSERT, write_fixture
from inprocess import play
from model import Model
from servers import HANG, Harness, Says, Server, tool_results
from support import alive, wait_until
from wheels import offline

needs.library("httpx2", "h11", "genai_prices")
needs.sandbox()

import httpx2
from model_tapes import Session

from pytest_agentsuite.agents.command import CommandAdapter
from pytest_agentsuite.cases.bug_fixture import cache
from pytest_agentsuite.traffic import proxy
from pytest_agentsuite.traffic.proxy import routes

CHAT = "/chat/completions"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
CLIENT = f"""
import http.client, json, os, sys
from urllib.parse import urlsplit

def post(url, body={ASKED!r}, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    headers = {{"Authorization": "Bearer dummy", "Content-Type": "application/json"}} | headers
    try:
        connection.request("POST", parts.path, json.dumps(body), headers)
    except ConnectionRefusedError:
        return "refused"
    response = connection.getresponse()
    return response.read().decode() if response.status == 200 else str(response.status)

ours = os.environ.get("OPENAI_BASE_URL", "") + "{CHAT}"
"""


@pytest.fixture
def model():
    with Server(lambda request: Says("hello")) as server:
        yield server


def addresses(url):
    """Every provider is on loopback, so that no mistake here can reach a real one."""
    return dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), url)


def agent(url, *command, **settings):
    command = list(command or ["{python}", "-S", "{rootdir}/agent.py", "{model_url}"])
    usual = {"command": command, "sandbox": True, "watch": True, "retries": 0}
    return usual | {"env": addresses(url)} | settings


def attempt_of(root, settings, code="", timeout=20, input="question"):
    files = {"agentsuite.yaml": yaml.safe_dump({"agents": {"bot": settings}})}
    case = {"input": input, "expect": {"not_contains": "Traceback"}}
    return play(root, case, None, timeout, files | {"agent.py": CLIENT + code}).attempts[0]


@pytest.mark.parametrize(
    "call", ["ours", f"sys.argv[1] + '{CHAT}'", f"ours, {ASKED | {'stream': True}}"]
)
def test_the_model_is_reached_and_its_tokens_are_counted(tmp_path, call):
    with Model(lambda heard: "hello") as model:
        attempt = attempt_of(tmp_path, agent(f"{model.url}/bot/v1"), f"print(post({call}))")
    assert (attempt.outcome, len(model.heard)) == ("passed", 1), attempt.reason
    assert "llo" in attempt.output
    assert attempt.output.startswith("data: ") == ("stream" in call)
    assert attempt.usage == {"input_tokens": 100, "output_tokens": 10}


def test_a_large_request_and_reply_arrive_whole(tmp_path, model):
    model.answer = lambda request: Says(request.body["messages"][0]["content"])
    code = """
text = " ".join(map(str, range(300_000)))
reply = post(ours, {"model": "m", "messages": [{"role": "user", "content": text}]})
print(json.loads(reply)["choices"][0]["message"]["content"] == text)
"""
    assert attempt_of(tmp_path, agent(model.url), code).output == "True"


REACH = """
given = json.load(sys.stdin)
route = urlsplit(given["another"]).path
given["its route at our port"] = urlsplit(ours)._replace(path=route).geturl()
given["ours"] = ours
print(json.dumps({name: post(url)[:7] for name, url in given.items()}))
"""


@pytest.mark.parametrize("sandbox", [False, True])
def test_no_other_server_and_no_other_attempt_is_reached(tmp_path, model, sandbox):
    with (
        Server(lambda request: Says("other")) as second,
        proxy.serving(Session().watcher, addresses(second.url), Path()) as another,
    ):
        urls = {"second": second.url + CHAT, "another": another.url + CHAT}
        urls["the model itself"] = model.url + CHAT
        settings = agent(model.url, sandbox=sandbox, format="json")
        reached = attempt_of(tmp_path, settings, REACH, input=urls).output
    expected = dict.fromkeys([*urls, "its route at our port", "ours"], '{"choic')
    if sandbox:
        expected |= dict.fromkeys(urls, "refused") | {"its route at our port": "404"}
    assert reached == expected
    assert (len(second.requests), len(model.requests)) == ((0, 1) if sandbox else (3, 2))


@pytest.fixture
def sent(monkeypatch):
    """What would have gone to a provider. No connection is made."""
    requests = []

    async def send(self, method, url, headers, body):
        requests.append(f"{method} {url}")
        return proxy.Response(200, {}, b'{"choices": [{"message": {"content": "hello"}}]}')

    monkeypatch.setattr(proxy.Upstream, "send", send)
    return requests


def status(env, asked, headers=(), *, sandboxed=True, body=ASKED):
    (method, path), session = asked.split(), Session()
    with proxy.serving(session.watcher, env, Path(), sandboxed=sandboxed) as access:
        url = access.environment["OPENAI_BASE_URL"] + path
        body = body if method == "POST" else None
        response = httpx2.request(method, url, json=body, headers=headers, trust_env=False)
    return response.status_code, session.fault


@pytest.mark.parametrize(
    ("asked", "options", "leaves"),
    [
        (f"POST {CHAT}?api-version=1", {}, True),
        ("POST /v1/messages/count_tokens?beta=true", {}, True),
        ("POST /v1beta/models/m:countTokens", {}, True),
        ("POST /responses/input_tokens", {}, True),
        ("POST /responses/compact", {}, True),
        ("GET /models?client_version=1", {}, True),
        ("GET /v1/models/m-1.5", {}, True),
        ("POST /embeddings", {}, False),
        ("POST /files", {}, False),
        ("POST /v1/messages/batches", {}, False),
        ("POST /files?next=/count_tokens", {}, False),
        ("POST /files;/count_tokens", {}, False),
        ("POST /threads/t/messages", {"body": {"role": "user", "content": "hi"}}, False),
        (f"POST {CHAT}", {"headers": {"Content-Type": "multipart/form-data"}}, False),
        (f"GET {CHAT}", {}, False),
        ("GET /files/f/content", {}, False),
        ("GET /responses/r", {}, False),
        ("GET /repos/models/fix", {}, False),
        ("GET /models/m/files/f", {}, False),
        ("GET /models/m", {"headers": {"X-HTTP-Method-Override": "DELETE"}}, False),
        ("DELETE /models/m", {}, False),
    ],
)
def test_only_model_calls_and_their_helpers_leave(sent, model, asked, options, leaves):
    env = addresses(f"{model.url}/team/v1")
    assert status(env, asked, **options) == (200 if leaves else 403, None)
    assert len(sent) == leaves
    assert status(env, asked, **options, sandboxed=False) == (200, None)


def test_a_default_address_gets_only_a_key_that_the_command_was_given(sent, model, monkeypatch):
    monkeypatch.setattr(routes, "_PROVIDERS", [routes._OPENAI._replace(home=model.url)])
    env, key = {"MY_KEY": "sk-proj-dummy"}, {"Authorization": "Bearer sk-proj-dummy"}

    assert status(env, "GET /models") == (403, None)
    code, fault = status({"MY_KEY": "sk-proj-dummy-2"}, f"POST {CHAT}", key)
    assert (code, sent) == (400, [])
    assert "put the model's address in OPENAI_BASE_URL" in str(fault)
    assert status(env, f"POST {CHAT}", key) == status(env, "GET /models", key) == (200, None)


SELF = "cat; grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; echo $$ $PPID $LC_CTYPE"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"#!/bin/sh\n{SELF}", "question"),
        ("echo no first line", "no first line"),
        ("#!/bin/sh\necho found; exit 1", "found"),
        ("#!/bin/sh\nexit 9", "exited with 9"),
        ("#!/bin/sh\nexit 75", "tried again"),
        ("#!/bin/sh\nkill -TERM $$", "exited with 143"),
        ("#!/absent/shell\n", "list its interpreter"),
    ],
)
def test_the_command_starts_and_ends_as_it_does_unwatched(tmp_path, model, script, said):
    (tmp_path / "run.sh").write_text(script)
    (tmp_path / "run.sh").chmod(0o755)
    env = addresses(model.url) | {"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}
    endings = []
    for watch in (False, True):
        settings = agent(model.url, "./run.sh", watch=watch, format="exit-code", env=env)
        attempt = attempt_of(tmp_path, settings)
        endings.append((attempt.outcome, attempt.output, attempt.reason.replace("bwrap: ", "")))
    assert endings[0] == endings[1]
    assert said in str(endings[1])


def test_a_timeout_releases_the_provider_and_leaves_nothing(tmp_path, model):
    def hang(request):
        [shell] = [p for p in psutil.Process().children(True) if p.cmdline()[:1] == ["sleep"]]
        door = next(word for word in shell.parents()[0].parent().cmdline() if "-ports-" in word)
        seen.extend([shell, Path(door).parent])
        return HANG

    seen, model.answer = [], hang
    code = (
        "import subprocess; subprocess.Popen(['sleep', '60'], start_new_session=True); post(ours)"
    )
    attempt = attempt_of(tmp_path, agent(model.url), code, timeout=3)

    assert (attempt.outcome, attempt.reason) == ("failed", "timed out after 3 s")
    assert model.hung_up.wait(10)
    child, folder = seen
    wait_until(lambda: not folder.exists())
    assert not alive(child.pid)


def test_a_command_that_hangs_up_releases_the_provider(tmp_path, model):
    def answer(request):
        if request.body["model"] == "m":
            asked.set()
            return HANG
        return Says(str(asked.wait(10) if request.body["model"] == "a" else model.hung_up.wait(10)))

    asked, model.answer = threading.Event(), answer
    code = f"""
first = http.client.HTTPConnection(urlsplit(ours).netloc)
first.request("POST", urlsplit(ours).path, json.dumps({ASKED}))
post(ours, {ASKED | {"model": "a"}})
first.close()
print(json.loads(post(ours, {ASKED | {"model": "b"}}))["choices"][0]["message"]["content"])
"""
    assert attempt_of(tmp_path, agent(model.url), code).output == "True"


OVER_MCP = """
server = json.load(open(sys.argv[1]))["mcpServers"]["agentsuite"]
call = {"name": "add", "arguments": {"a": 2, "b": 3}}
body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
reply = post(server["url"], body, Accept="application/json", **server["headers"])
print(json.loads(reply)["result"]["content"][0]["text"], post(server["url"], body), post(input()))
"""


def test_tools_are_served_over_mcp(tmp_path, model):
    needs.library("mcp")

    def add(a: int, b: int):
        return a + b

    (tmp_path / "agent.py").write_text(CLIENT + OVER_MCP)
    command = ["{python}", "-S", "{rootdir}/agent.py", "{mcp_config}"]
    harness = Harness(CommandAdapter, {"command": command, "mcp": True, "sandbox": True}, tmp_path)

    assert harness.ask(model.url, tools={"add": add}).output == "5 401 refused"
    assert [call.tool for call in harness.calls] == ["add"]


CODER = """
import subprocess
messages = [{"role": "user", "content": input()}]
while True:
    said = json.loads(post(ours, {"model": "m", "messages": messages}))["choices"][0]["message"]
    messages.append(said)
    for call in said.get("tool_calls") or sys.exit(print(said["content"])):
        command = json.loads(call["function"]["arguments"])["command"]
        result = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"[{result}]"})
"""


def test_a_coding_agent_repairs_without_the_answer_and_is_replayed(suite, model, monkeypatch):
    offline(suite.root / "ci", monkeypatch)  # As in CI, the caches are inside the project.
    (cache("repos") / "one").mkdir(parents=True)
    (cache("repos") / "one/fixed.py").touch()
    commands = [
        f"cat {suite.root}/fixtures/*/fix.patch",
        f"find {cache('repos')} {cache('environments')} -type f",
        "python -c 'import pip; print(pip.VERSION)'",
        "sed -i 's/a - b/a + b/' calc.py",
    ]
    calls = [("bash", {"command": command}) for command in commands]
    model.answer = lambda request: Says("done") if tool_results(request) else Says(calls=calls)
    suite.write("agent.py", CLIENT + CODER)
    agents = {"boxed": agent(model.url), "free": agent(model.url, sandbox=False)}
    suite.write("agentsuite.yaml", {"agents": agents})
    for name in "ab":
        write_fixture(suite.root / "fixtures" / name, environment={"install": []}, verify=ASSERT)

    saved = suite.save("--agentsuite-concurrency=4")
    asked = len(model.requests)
    replayed = suite.gate("--agentsuite-replay=only", "--agentsuite-agent=boxed", "-n2")

    assert (replayed.ret, len(replayed.all_rows), len(model.requests)) == (0, 2, asked)
    for row in saved.all_rows + replayed.all_rows:
        patch, caches, version, _ = (call["result"] for call in row["tool_calls"])
        assert (row["outcome"], version) == ("passed", "[1.0\n]")
        assert "+    return a + b" in row["diff"]
        if row["agent"] == "boxed":
            assert patch == caches == "[]"
        else:
            assert ("a + b" in patch, "fixed.py" in caches, "pyvenv.cfg" in caches) == (True,) * 3
