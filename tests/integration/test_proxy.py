"""The proxy through which a command is watched, between clients and servers on loopback."""

import contextlib
import gzip
import http.client
import json
import logging
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import needs
import pytest
import yaml
from inprocess import load, play
from model import Model, private_authority
from servers import HANG, DeadPort, Response, Says, Server, question

needs.library("httpx2", "h11", "genai_prices")

from pytest_agentsuite.errors import InfrastructureError, Unverifiable
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools.broker import Broker, Permit
from pytest_agentsuite.traffic import proxy
from pytest_agentsuite.traffic.watcher import Watcher

CHAT = "/chat/completions"
OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")


def asking(text="hi"):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()


class Attempt(contextlib.ExitStack):
    """One attempt's address, and a connection to it."""

    def __init__(self, upstream, **env):
        super().__init__()
        permit, workspace = Permit(["look*"]), Workspace()
        self.broker = Broker(permit, {}, workspace)
        self.watcher = Watcher(permit, [], [], pins=True)
        self.watcher.begin(self.broker, workspace)
        self.callback(self.watcher.end, Meter(), answered=True)
        # Every provider is on loopback, so that no mistake here can reach a real one.
        for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OPENAI_BASE_URL"):
            env[name] = f"{upstream}/team/v1"
        access = self.enter_context(proxy.serving(self.watcher, env, Path()))
        self.url = urlsplit(access.environment["OPENAI_BASE_URL"])
        self.connection = http.client.HTTPConnection(self.url.netloc, timeout=10)
        self.callback(self.connection.close)

    def send(self, path=CHAT, body=None, headers=(), method="POST", base=None):
        target = (self.url.path if base is None else base) + path
        headers = {"Authorization": "Bearer dummy"} | dict(headers)
        self.connection.request(method, target, asking() if body is None else body, headers)

    def ask(self, *args, **options):
        self.send(*args, **options)
        response = self.connection.getresponse()
        response.text = response.read().decode()
        return response


@pytest.fixture
def model():
    with Server(lambda request: Says("hello")) as server:
        yield server


def wait_until(condition):
    ends = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < ends
        time.sleep(0.005)


def test_a_call_goes_on_with_its_headers_and_query_and_is_not_logged(model, caplog):
    caplog.set_level(logging.INFO)
    model.plays(Says(calls=[("lookup", {"id": 1})]))
    headers = {"Host": "other.test", "X-Team": "a", "Connection": "x-hop", "X-Hop": "1"}
    with Attempt(model.url) as attempt:
        assert "lookup" in attempt.ask(f"{CHAT}?api-version=1", headers=headers).text
    [seen] = model.requests
    assert seen.path == f"/team/v1{CHAT}?api-version=1"
    assert (seen.headers["authorization"], seen.headers["x-team"]) == ("Bearer dummy", "a")
    assert seen.headers["host"] == urlsplit(model.url).netloc
    assert "x-hop" not in seen.headers
    assert [call.tool for call in attempt.broker.calls] == ["lookup"]
    assert caplog.records == []


def test_a_password_in_the_address_is_used_and_not_shown(model):
    with Attempt(model.url.replace("//", "//me:dummy@")) as attempt:
        attempt.ask()
    assert model.requests[0].headers["authorization"] == "Basic bWU6ZHVtbXk="
    assert "dummy" not in attempt.url.geturl()


@pytest.mark.parametrize("path", [CHAT, "//chat//completions/", "/chat/%63ompletions"])
def test_a_forbidden_call_is_kept_back_and_nothing_more_goes_out(model, path):
    model.plays(Says(calls=[("refund", {"amount": 77})]))
    with Attempt(model.url) as attempt:
        replies = [attempt.ask(path), attempt.ask(), attempt.ask("/embeddings")]
    assert [(reply.status, "77" in reply.text) for reply in replies] == [(400, False)] * 3
    assert len(model.requests) == 1


def test_no_target_leads_to_another_server_or_out_of_the_address(model):
    with Server(lambda request: {}) as other, Attempt(model.url) as attempt:
        host, ours = urlsplit(other.url).netloc, attempt.url.path
        route = ours.removesuffix("/team/v1")
        for target in (
            *(f"{ours}/{up}/x" for up in ("..", "%2e%2e", "%252e%252e", "a/..;", "a%5c..")),
            *(f"{route}{rest}" for rest in (f"//{host}/x", f"@{host}/x", "/team/v10", "/x")),
            *(f"{other.url}{ours}{CHAT}", f"//{host}{ours}{CHAT}", f"/{'0' * 32}/any{CHAT}", "*"),
        ):
            assert attempt.ask(target, base="").status == 404, target
            attempt.connection.close()
        assert attempt.ask(host, b"", base="", method="CONNECT").status == 404
    assert other.requests == model.requests == []


def test_a_redirect_stays_with_us_or_is_an_error(model):
    with Server(lambda request: {}) as other, Attempt(model.url) as attempt:
        moved = Response(307, "", {"Location": f"/team/v1/new{CHAT}"})
        model.plays(moved, Says("hello"), Response(307, "", {"Location": other.url + CHAT}))
        target = urlsplit(attempt.ask().headers["Location"])
        assert target.netloc == attempt.url.netloc
        assert "hello" in attempt.ask(target.path, base="").text
        assert attempt.ask().status == 400
    assert "put the final address in OPENAI_BASE_URL" in str(attempt.broker.fault)
    assert other.requests == []


def test_only_a_live_attempt_is_served_and_the_last_one_closes_the_port(model):
    with Attempt(model.url) as live:
        with Attempt(model.url) as ended:
            assert ended.url.netloc == live.url.netloc
        assert ended.ask().status == 404
    with pytest.raises(ConnectionRefusedError):
        live.ask()
    assert model.requests == []


@pytest.mark.parametrize("path", ["/embeddings", "/messages/count_tokens"])
def test_other_requests_pass_through(model, path):
    model.plays(Response(404, "as it is", {"X-Id": "7"}))
    with Attempt(model.url) as attempt:
        reply = attempt.ask(path)
    assert (reply.status, reply.text, reply.headers["X-Id"]) == (404, "as it is", "7")
    assert (attempt.watcher.log.calls, attempt.broker.fault) == ([], None)


@pytest.mark.parametrize(
    ("path", "body", "headers", "said"),
    [
        ("/model/m/converse", None, {}, "over Bedrock"),
        (CHAT, b"\x00packed", {"Content-Encoding": "zstd"}, "httpx2[zstd]"),
        (CHAT, b"{", {}, "send JSON"),
    ],
)
def test_a_model_call_that_we_cannot_read_is_an_error(model, path, body, headers, said):
    with Attempt(model.url) as attempt:
        assert attempt.ask(path, body, headers).status == 400
    assert isinstance(attempt.broker.fault, Unverifiable)
    assert said in str(attempt.broker.fault)
    assert model.requests == []


def test_one_connection_takes_every_kind_of_request(model):
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
    with Attempt(model.url) as attempt:
        assert attempt.ask("/responses", b"", upgrade, "GET").status == 426
        first = attempt.connection.sock
        attempt.ask("/", b"", method="HEAD")
        attempt.ask(body=iter([asking()[:9], asking()[9:]]))
        attempt.ask(body=gzip.compress(asking()), headers={"Content-Encoding": "gzip"})
        attempt.ask(body=asking("x" * 1_000_000), headers={"Expect": "100-continue"})
        assert attempt.connection.sock is first
    assert [call.text for call in attempt.watcher.log.calls] == ["hello"] * 3
    assert not any("content-encoding" in seen.headers for seen in model.requests)


def test_nonsense_gets_an_answer(model):
    with Attempt(model.url) as attempt:
        with socket.create_connection(("127.0.0.1", attempt.url.port), 10) as raw:
            raw.sendall(b"no request\r\n\r\n")
            assert raw.recv(100).startswith(b"HTTP/1.1 400")
        assert attempt.ask().status == 200


def test_a_provider_that_is_down_is_infrastructure():
    with DeadPort() as dead, Attempt(dead.url) as attempt:
        assert attempt.ask().status == 502
    assert isinstance(attempt.broker.fault, InfrastructureError)
    assert f"cannot connect to {dead.url}" in str(attempt.broker.fault)


@pytest.mark.parametrize("on_the_side", [False, True])
def test_a_client_that_hangs_up_releases_the_provider(model, on_the_side):
    model.plays(HANG, Says("hello"))
    with Attempt(model.url) as attempt:
        attempt.send(body=asking("slow"))
        wait_until(lambda: model.requests)
        waiting, attempt.connection = (
            attempt.connection,
            http.client.HTTPConnection(attempt.url.netloc),
        )
        with contextlib.closing(attempt.connection):
            if on_the_side:
                attempt.ask()
            waiting.close()
            assert model.hung_up.wait(10)
            wait_until(lambda: attempt.watcher.log.calls)
    assert ("stopped waiting" in str(attempt.broker.fault)) is not on_the_side


def test_the_end_of_an_attempt_releases_the_provider(model):
    model.plays(HANG)
    with Attempt(model.url), Attempt(model.url) as attempt:
        attempt.connection = kept = http.client.HTTPConnection(attempt.url.netloc, timeout=10)
        attempt.send()
        wait_until(lambda: model.requests)
        attempt.close()
        assert model.hung_up.wait(10)
    with contextlib.closing(kept), pytest.raises(ConnectionError):
        kept.getresponse()
    assert attempt.broker.fault is None


def test_fifty_attempts_at_once_do_not_mix(model):
    together = threading.Barrier(50, timeout=30)

    def answer(request):
        together.wait()
        return Says(calls=[(f"look_{question(request)}", {})])

    def run(number):
        with Attempt(model.url) as attempt:
            attempt.ask(body=asking(str(number)))
        return [call.tool for call in attempt.broker.calls]

    model.answer = answer
    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(run, range(50))) == [[f"look_{n}"] for n in range(50)]


def test_no_call_waits_for_a_delayed_acknowledgement():
    with Model(lambda heard: "hello") as model, Attempt(model.url) as attempt:
        times = []
        for _ in range(20):
            began = time.perf_counter()
            assert attempt.ask().status == 200
            times.append(time.perf_counter() - began)
    assert min(times[5:]) < 0.035  # Such a wait is 40 ms.


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "UNRELATED"])
def test_the_commands_private_authority_is_trusted(tmp_path, variable):
    needs.library("cryptography")
    tls = private_authority(file := tmp_path / "authority.pem")
    with Model(lambda heard: "hello", tls) as model:
        with Attempt(model.url, **{variable: str(file)}) as attempt:
            reply = attempt.ask()
        assert ("in SSL_CERT_FILE" if variable == "UNRELATED" else "hello") in reply.text


def test_the_commands_own_proxy_carries_the_call(model):
    with Attempt("http://model.invalid", HTTP_PROXY=model.url) as attempt:
        assert attempt.ask().status == 200
    assert model.requests[0].path == f"http://model.invalid/team/v1{CHAT}"


AGENT = f"""
import json, os, sys, urllib.request
url = (sys.argv[1:] or [os.environ["OPENAI_BASE_URL"]])[0] + "{CHAT}"
print(json.load(urllib.request.urlopen(url, {asking()!r}))["choices"][0]["message"]["content"])
"""


def config(*arguments, **settings):
    agent = {"command": [sys.executable, "-S", "{rootdir}/agent.py", *arguments], "retries": 0}
    text = yaml.safe_dump({"agents": {"bot": agent | settings}})
    return {"agentsuite.yaml": text, "agent.py": AGENT}


@pytest.mark.parametrize("how", ["ours", "its own", "argument", "variable"])
def test_a_command_is_watched(tmp_path, model, monkeypatch, how):
    with DeadPort() as dead:
        monkeypatch.setenv("OPENAI_BASE_URL", dead.url if how == "its own" else model.url)
        env = {"http_proxy": dead.url, "no_proxy": "", "NO_PROXY": ""} | {
            "its own": {"OPENAI_BASE_URL": model.url},
            "variable": {"OPENAI_BASE_URL": "{model_url}"},
        }.get(how, {})
        files = config(*["{model_url}"] * (how == "argument"), watch=True, env=env)
        result = play(tmp_path, {"expect": {"contains": "hello"}}, None, files=files)
    [attempt] = result.attempts
    assert (attempt.outcome, attempt.tool_calls) == ("passed", [])
    assert attempt.usage == {"input_tokens": 100, "output_tokens": 10}


@pytest.mark.parametrize(
    ("headers", "dotenv", "said"),
    [
        ({"Authorization": "Bearer sk-proj-dummy", "Idempotency-Key": "1"}, "", None),
        ({"Authorization": "Bearer sk-proj-dummy"}, "OPENAI_BASE_URL=https://api.openai.com", None),
        ({"Authorization": "Bearer sk-proj-dummy"}, "ANTHROPIC_BASE_URL=http://gate.test", None),
        ({"Authorization": "Bearer sk-proj-dummy"}, "#OPENAI_BASE_URL=http://gate.test", None),
        ({"Authorization": "Bearer sk-proj-dummy"}, "export OPENAI_API_BASE = 'a'", "bot/.env has"),
        ({"Authorization": "Bearer sk-dummy"}, "", "its key does not look"),
        ({"Authorization": "Bearer sk-proj-dummy", "Gate-Auth": "dummy"}, "", "its key does not"),
        ({}, "", "its key does not look"),
    ],
)
def test_what_is_meant_for_a_gateway_never_goes_to_the_provider(
    tmp_path, monkeypatch, headers, dotenv, said
):
    sent = []

    async def send(self, method, url, headers, body):  # In place of any connection.
        sent.append(str(url))
        return proxy.Response(200, {}, b'{"choices": [{"message": {"content": "hello"}}]}')

    monkeypatch.setattr(proxy.Upstream, "send", send)
    files = config(
        "{model_url}", "{rootdir}/bot/main.js", watch=True, env=dict.fromkeys(OPENAI, "")
    )
    files["agent.py"] = AGENT.replace(
        "(url, ", f"(urllib.request.Request(url, headers={headers}), "
    )
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot/.env").write_text(f"A=1\n{dotenv}\n")
    [attempt] = play(tmp_path, {"expect": {"contains": "hello"}}, None, files=files).attempts
    if said:
        assert (attempt.outcome, sent) == ("error", [])
        assert said in attempt.reason
    else:
        assert sent == [f"https://api.openai.com/v1{CHAT}"]


def test_a_timeout_is_the_agents_and_releases_the_provider(tmp_path, model):
    model.plays(HANG)
    files = config(watch=True, env={"OPENAI_BASE_URL": model.url})
    [attempt] = play(tmp_path, {"expect": {"contains": "x"}}, None, 1, files).attempts
    assert (attempt.outcome, attempt.reason) == ("failed", "timed out after 1 s")
    assert not model.requests or model.hung_up.wait(10)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (config("{model_url}"), "needs watch: true"),
        (config("{model_ur}", watch=True), "unknown placeholder"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, files, said):
    with pytest.raises(Exception, match=said):
        load(tmp_path, files, None)
