"""Each HTTP client's model calls are seen once, and the client behaves as it does unwatched."""

import asyncio
import contextlib
import gzip
import http.client
import io
import json
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import needs
import pytest
from watched import PATH, Attempt, installed, question, reply, text_of  # noqa: F401

needs.library("aiohttp", "botocore", "httpx", "requests", "websockets")

import aiohttp
import httpx
import httpx2
import requests
import urllib3

pytestmark = pytest.mark.usefixtures("installed")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if not size:
                break
        self.server.heard.append(self.headers)
        if self.path.startswith("/moved"):
            return self.answer(307, b"", Location=PATH)
        if self.path == "/endless":
            self.answer(200, b"first\n", length=99)
            return self.server.finish.wait(30)
        said = json.loads(body)["messages"][-1]["content"]
        if said == "break off":
            self.close_connection = True
            return self.answer(200, b"{", length=99)
        headers = {"Content-Encoding": "gzip", "Set-Cookie": "seen=1; Path=/", "X-Id": "7"}
        body = gzip.compress(json.dumps(reply(json.loads(body))).encode())
        return self.answer(429 if said == "busy" else 200, body, **headers)

    def answer(self, status, body, length=None, **headers):
        self.send_response(status)
        headers |= {"Content-Type": "application/json", "Content-Length": length or len(body)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.finish = [], threading.Event()
        server.base = f"http://127.0.0.1:{server.server_port}"
        server.url = server.base + PATH
        threading.Thread(target=server.serve_forever, args=[0.002], daemon=True).start()
        yield server
        server.finish.set()
        server.shutdown()


class Got(NamedTuple):
    status: int
    headers: object
    body: bytes
    cookies: list


AUTH = {"Authorization": "Bearer dummy"}


def by_httpx(library):
    def post(url, body):
        key = "json" if isinstance(body, dict) else "content"
        client = library.Client(headers=AUTH, follow_redirects=True, trust_env=False)
        with client, client.stream("POST", url, **{key: body}) as got:
            whole = b"".join(got.iter_bytes())
        assert got.elapsed
        return Got(got.status_code, got.headers, whole, list(client.cookies))

    return post


async def later(parts):
    for part in parts:
        yield part


def by_async_httpx(library, transport=lambda: None):
    async def post(url, body):
        key = "json" if isinstance(body, dict) else "content"
        body = body if isinstance(body, dict | str | bytes) else later(body)
        client = library.AsyncClient(
            headers=AUTH, follow_redirects=True, trust_env=False, transport=transport()
        )
        async with client, client.stream("POST", url, **{key: body}) as got:
            whole = b"".join([part async for part in got.aiter_bytes()])
        return Got(got.status_code, got.headers, whole, list(client.cookies))

    return lambda *args: asyncio.run(post(*args))


class OverAiohttp(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request):
        url, headers, body = str(request.url), dict(request.headers), await request.aread()
        headers.pop("transfer-encoding", None)
        async with aiohttp.ClientSession(auto_decompress=False) as session:
            got = await session.post(url, data=body, headers=headers, allow_redirects=False)
            stream = httpx.ByteStream(await got.read())
            return httpx.Response(got.status, headers=got.raw_headers, stream=stream)


def by_aiohttp(url, body):
    async def post():
        key = "json" if isinstance(body, dict) else "data"
        data = body if isinstance(body, dict | str | bytes | io.IOBase) else later(body)
        session = aiohttp.ClientSession(headers=AUTH, cookie_jar=aiohttp.CookieJar(unsafe=True))
        async with session, session.post(url, **{key: data}) as got:
            whole = b"".join([line async for line in got.content])
            return Got(got.status, got.headers, whole, [c.key for c in session.cookie_jar])

    return asyncio.run(post())


def by_requests(url, body):
    key = "json" if isinstance(body, dict) else "data"
    with requests.Session() as session:
        session.trust_env = False
        with session.post(url, headers=AUTH, stream=True, **{key: body}) as got:
            whole = b"".join(got.iter_content(7))
        return Got(got.status_code, got.headers, whole, session.cookies.keys())


CLIENTS = {
    "httpx": by_httpx(httpx),
    "httpx2": by_httpx(httpx2),
    "async httpx": by_async_httpx(httpx),
    "async httpx2": by_async_httpx(httpx2),
    "httpx over aiohttp": by_async_httpx(httpx, OverAiohttp),
    "aiohttp": by_aiohttp,
    "requests": by_requests,
}


@pytest.fixture(params=CLIENTS)
def post(request):
    return CLIENTS[request.param]


def test_a_call_is_seen_once_whatever_its_body_and_its_response_is_as_usual(post, server):
    text = json.dumps(question("é"))
    raw = text.encode()
    with Attempt().turn() as attempt:
        for body in (question("é"), text, raw, iter([raw[:9], raw[9:]]), io.BytesIO(raw)):
            got = post(server.url, body)
            assert (got.status, text_of(got.body), got.cookies) == (200, "é", ["seen"])
            assert (got.headers["x-id"], got.headers["content-length"]) == ("7", f"{len(got.body)}")
            assert "content-encoding" not in got.headers
    assert (attempt.said, attempt.problem, len(server.heard)) == (["é"] * 5, "", 5)


def test_a_pinned_call_is_answered_with_the_agents_own_headers(post, server):
    with Attempt().turn():
        assert text_of(post(server.url, question("call price")).body) == "pinned"
    sent = [(headers["Authorization"], headers["Content-Type"]) for headers in server.heard]
    assert sent == [("Bearer dummy", "application/json")] * 2


def test_a_forbidden_call_is_refused_and_so_is_all_that_follows(post, server):
    with Attempt().turn():
        for got in (post(server.url, question("call wipe")), post(server.url, question())):
            assert got.status == 400
            assert "wipe is not an allowed tool" in json.loads(got.body)["error"]["message"]
    assert len(server.heard) == 1


def test_a_redirect_is_followed(post, server):
    with Attempt().turn() as attempt:
        assert text_of(post(f"{server.base}/moved{PATH}", question()).body) == "hi"
    assert attempt.said == ["hi"]


def test_the_providers_faults_reach_both_the_agent_and_the_attempt(post, server):
    with Attempt().turn() as attempt:
        assert post(server.url, question("busy")).status == 429
    assert "HTTP 429" in attempt.problem
    own = (httpx.HTTPError, httpx2.HTTPError, aiohttp.ClientError, requests.RequestException)
    with Attempt().turn() as attempt, contextlib.suppress(*own):
        # Old versions of urllib3 do not notice that a body is short.
        assert post(server.url, question("break off")).status >= 400
    assert attempt.problem


def test_other_responses_are_not_buffered(server):
    url = f"{server.base}/endless"

    async def first_line():
        async with aiohttp.ClientSession() as session, session.post(url) as got:
            return await got.content.readline()

    with Attempt().turn():
        with httpx2.stream("POST", url, trust_env=False, timeout=5) as got:
            assert next(got.iter_raw()) == b"first\n"
        with requests.post(url, stream=True, timeout=5) as got:
            assert got.raw.read(6) == b"first\n"
        assert asyncio.run(asyncio.wait_for(first_line(), 5)) == b"first\n"


def test_aiohttps_own_options_apply(server):
    async def agent():
        options = {"raise_for_status": True, "auto_decompress": False}
        async with aiohttp.ClientSession(server.base, **options) as session:
            got = await session.post(PATH, json=question("x" * 300_000))
            assert len((await got.json())["choices"][0]["message"]["content"]) == 300_000
            got.release()
            for text, status in (("busy", 429), ("call wipe", 400), ("hi", 400)):
                with pytest.raises(aiohttp.ClientResponseError, match=f"{status}.*{PATH}"):
                    await session.post(PATH, json=question(text))

    with Attempt().turn() as attempt:
        asyncio.run(agent())
    assert "HTTP 429" in attempt.problem


def test_a_hook_of_requests_sees_only_what_the_agent_gets(server):
    seen = []
    with Attempt().turn(), pytest.raises(requests.HTTPError, match="400"):
        requests.post(
            server.url,
            json=question("call wipe"),
            hooks={"response": lambda got, **_: seen.append(got.status_code)},
        ).raise_for_status()
    assert seen == [400]


BODY = json.dumps(question()).encode()


def bedrock(server):
    import botocore.session

    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    session = botocore.session.get_session()
    session.set_config_variable("defaults_mode", "legacy")
    client = session.create_client("bedrock-runtime", "us-east-1", endpoint_url=server.base, **keys)
    client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "hi"}]}])


def websockets(server):
    from websockets.sync.client import connect

    with connect(f"ws://127.0.0.1:{server.server_port}/v1/realtime?model=m"):
        pass


def aiohttp_socket(server):
    async def connect():
        async with aiohttp.ClientSession() as session:
            await session.ws_connect(f"{server.base}/v1/responses")

    asyncio.run(connect())


def http_client(server):
    http.client.HTTPConnection(*server.server_address).request("POST", PATH, io.BytesIO(BODY))


@pytest.mark.parametrize(
    ("call", "how"),
    [
        (lambda server: urllib.request.urlopen(server.url, BODY), "with urllib"),
        (lambda server: urllib3.PoolManager().request("POST", server.url, body=BODY), "urllib3"),
        (http_client, "http.client"),
        (bedrock, "over Bedrock"),
        (websockets, "over a WebSocket"),
        (aiohttp_socket, "over a WebSocket"),
    ],
)
def test_a_call_that_cannot_be_watched_is_stopped(call, how, server, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with Attempt().turn() as attempt, pytest.raises(Exception, match=r"cannot be watched|400"):
        call(server)
    assert how in attempt.problem
    assert not server.heard


@pytest.mark.parametrize("kind", ["unary_unary", "unary_stream", "stream_stream"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_over_grpc_is_stopped(kind, is_async, server):
    needs.library("grpc")
    import grpc

    async def agent():
        channel = (grpc.aio if is_async else grpc).insecure_channel(server.base[len("http://") :])
        method = "/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent"
        try:
            getattr(channel, kind)(method)(b"", timeout=1)
        finally:
            await channel.close() if is_async else channel.close()

    with Attempt().turn() as attempt, pytest.raises(Exception, match="over gRPC"):
        asyncio.run(agent())
    assert 'transport="rest"' in attempt.problem


def test_a_call_that_gets_past_us_to_a_mocks_adapter_is_an_error(server):
    class Mock(requests.adapters.BaseAdapter):
        def send(self, request, **options):
            raw = urllib3.HTTPResponse(b"{}", status=200)
            return requests.adapters.HTTPAdapter.build_response(self, request, raw)

    session = requests.Session()
    session.get_adapter = lambda url: Mock()
    with Attempt().turn() as attempt, pytest.raises(Exception, match="cannot be watched"):
        session.post(server.url, json=question(), stream=True)
    assert "mount an adapter" in attempt.problem


def test_a_tools_own_request_over_urllib_is_sent(server):
    with Attempt().turn() as attempt:
        body = json.dumps({"messages": [{"content": "hello"}]}).encode()
        urllib.request.urlopen(f"{server.base}/v1/messages", body).close()
    assert (len(server.heard), attempt.problem) == (1, "")


def test_installing_imports_no_client():
    code = "from pytest_agentsuite.traffic import clients; clients.install(); import sys; "
    run = subprocess.run([sys.executable, "-c", code + "print(*sys.modules)"], capture_output=True)
    loaded = set(run.stdout.decode().split())
    assert "threading" in loaded
    assert not loaded & {"httpx", "httpx2", "aiohttp", "requests", "urllib3", "websockets"}
