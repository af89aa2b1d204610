"""Whose fault it is, by the real exceptions of real clients, and the same for every adapter."""

import asyncio
import binascii
import json
import ssl
import struct
import sys
import traceback
import urllib.request

import needs

needs.library("aiohttp", "anthropic", "botocore", "genai_prices", "openai")

import aiohttp
import anthropic
import botocore.config
import botocore.session
import httpx
import httpx2
import openai
import pytest
import requests
from google import genai
from servers import DROP, HANG, DeadPort, Harness, Response, Server, chat

from pytest_agentsuite import faults
from pytest_agentsuite.agents.chat import ChatAdapter
from pytest_agentsuite.agents.command import CommandAdapter
from pytest_agentsuite.agents.http import HttpAdapter
from pytest_agentsuite.errors import AgentFailure, Outage, Unverifiable

ASK = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "hi"}]}
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Never used, but a client that is given none spends most of its time loading certificates."""


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture(autouse=True)
def nothing_ambient(monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI"):
        for suffix in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY"):
            monkeypatch.delenv(f"{name}_{suffix}", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")


def with_urllib(url, wait):
    with urllib.request.urlopen(url, b"{}", timeout=wait) as response:
        response.read()


def with_aiohttp(url, wait):
    async def post():
        timeout = aiohttp.ClientTimeout(total=wait)
        async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session:
            await (await session.post(url, json={})).read()

    asyncio.run(post())


def settings(url, wait):
    given = {"api_key": "dummy", "base_url": url, "max_retries": 0, "timeout": wait}
    return given | {"http_client": httpx2.Client(verify=TLS)}


def with_openai(url, wait, stream=False):
    with openai.OpenAI(**settings(url, wait)) as client:
        list(client.chat.completions.create(**ASK, stream=stream))


def with_anthropic(url, wait, stream=False):
    with anthropic.Anthropic(**settings(url, wait)) as client:
        list(client.messages.create(**ASK, stream=stream))


def with_google(url, wait, stream=False):
    options = {"base_url": url, "timeout": int(wait * 1000)}
    options |= {"client_args": {"verify": TLS}, "async_client_args": {"verify": TLS, "ssl": TLS}}
    with genai.Client(api_key="dummy", http_options=options) as client:
        ask = client.models.generate_content_stream if stream else client.models.generate_content
        list(ask(model="m", contents="hi"))


AWS = botocore.session.Session()


def with_aws(url, wait, stream=False):
    client = AWS.create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=wait),
    )
    ask = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    list(client.converse_stream(**ask)["stream"] if stream else client.converse(**ask))


CLIENTS = {
    "urllib": with_urllib,
    "requests": lambda url, wait: requests.post(url, json={}, timeout=wait).raise_for_status(),
    "httpx": lambda url, wait: httpx.post(
        url, json={}, timeout=wait, verify=TLS
    ).raise_for_status(),
    "httpx2": lambda url, wait: httpx2.post(
        url, json={}, timeout=wait, verify=TLS
    ).raise_for_status(),
    "aiohttp": with_aiohttp,
    "openai": with_openai,
    "anthropic": with_anthropic,
    "google": with_google,
    "aws": with_aws,
}


def raised(client, url, wait=20, **more):
    with pytest.raises(Exception, match=r".*") as caught:
        CLIENTS[client](url, wait, **more)
    return caught.value


def error(status, **fields):
    return Response(status, {"error": {"message": "not now"} | fields})


@pytest.mark.parametrize("client", CLIENTS)
def test_statuses_wherever_a_client_keeps_them(server, client):
    theirs = []
    for status in (400, 401, 402, 403, 408, 422, 429, 500, 529):
        server.plays(error(status))
        if faults.as_infrastructure(raised(client, server.url)):
            theirs.append(status)
    assert theirs == [401, 402, 403, 408, 429, 500, 529]


@pytest.mark.parametrize("client", CLIENTS)
def test_connections_that_fail_time_out_or_are_cut(server, client):
    broken = {
        "dropped": DROP,
        "cut": Response(200, {"output": "half"}, {"Content-Length": 999}),
        "cut in a chunk": Response(200, "9\r\n{", {"Transfer-Encoding": "chunked"}),
    }
    errors = {}
    for name, response in broken.items():
        server.plays(response)
        errors[name] = raised(client, server.url)
    server.plays(HANG)
    errors["silent"] = raised(client, server.url, 0.1)
    with DeadPort() as dead:
        errors["dead"] = raised(client, dead.url)
    assert {name: e for name, e in errors.items() if not faults.as_infrastructure(e)} == {}


def events(*items, name=None):
    head = f"event: {name}\n" if name else ""
    body = "".join(f"{head}data: {json.dumps(item)}\n\n" for item in items)
    return Response(200, body, {"Content-Type": "text/event-stream"})


def aws_event(kind):
    """One message of AWS's binary event stream."""
    named = {":message-type": "exception", ":exception-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in named.items()
    )
    payload = b'{"message": "not now"}'
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", binascii.crc32(prelude)) + headers + payload
    return Response(200, message + struct.pack(">I", binascii.crc32(message)))


@pytest.mark.parametrize(
    ("client", "response", "theirs"),
    [
        ("openai", events({"error": {"type": "server_error", "message": "x"}}), True),
        ("openai", events({"error": {"code": 502, "message": "x"}}), True),
        ("openai", events({"error": {"message": "something new"}}), True),
        ("openai", events({"error": {"code": "context_length_exceeded"}}), False),
        ("openai", events({"error": {"code": 400, "message": "x"}}), False),
        ("anthropic", events({"error": {"type": "overloaded_error"}}, name="error"), True),
        ("anthropic", events({"error": {"type": "invalid_request_error"}}, name="error"), False),
        ("google", events({"error": {"code": 503, "status": "UNAVAILABLE"}}), True),
        ("google", events({"error": {"code": 400, "status": "INVALID_ARGUMENT"}}), False),
        ("aws", aws_event("throttlingException"), True),
        ("aws", aws_event("modelStreamErrorException"), True),
        ("aws", aws_event("validationException"), False),
    ],
)
def test_an_error_inside_a_stream(server, client, response, theirs):
    server.plays(response)
    assert bool(faults.as_infrastructure(raised(client, server.url, stream=True))) is theirs


BAD_GEMINI_KEY = error(400, details=[{"reason": "API_KEY_INVALID"}])
NO_CREDIT = error(400, message="Your credit balance is too low to access the Anthropic API.")


@pytest.mark.parametrize(
    ("client", "response", "theirs"),
    [
        ("google", BAD_GEMINI_KEY, True),
        ("openai", Response(400, [BAD_GEMINI_KEY.body]), True),
        ("requests", BAD_GEMINI_KEY, True),
        ("anthropic", NO_CREDIT, True),
        ("aws", Response(400, {}, {"x-amzn-ErrorType": "ThrottlingException"}), True),
        ("aws", Response(400, {}, {"x-amzn-ErrorType": "ValidationException"}), False),
        ("anthropic", error(404), True),
        ("google", error(404), True),
        ("requests", error(404), False),
        ("requests", error(404, code="model_not_found"), True),
        ("httpx2", Response(422, {"detail": [{"input": "what is insufficient_quota?"}]}), False),
    ],
)
def test_what_the_status_alone_does_not_say(server, client, response, theirs):
    server.plays(response)
    fault = faults.as_infrastructure(raised(client, server.url))
    assert bool(fault) is theirs
    assert not isinstance(fault, Outage)


@pytest.mark.parametrize(
    "keyless",
    [
        lambda url: openai.OpenAI(base_url=url),
        lambda url: anthropic.Anthropic(base_url=url).messages.create(**ASK),
        lambda url: genai.Client(),
    ],
)
def test_a_key_that_is_not_set_is_no_wrong_answer(server, keyless):
    server.plays(error(400))
    with pytest.raises(Exception, match=r"(?i)key") as caught:
        keyless(server.url)
    assert faults.as_infrastructure(caught.value)


def test_the_agents_own_errors_stay_its_own():
    class OrderError(Exception):
        code = 500

    with pytest.raises(asyncio.TimeoutError) as own_deadline:
        asyncio.run(asyncio.wait_for(asyncio.sleep(9), 0.001))
    own = [
        own_deadline.value,
        OrderError(),
        SystemExit(503),
        KeyError("rate_limit"),
        TimeoutError(),
    ]
    assert [e for e in own if faults.as_infrastructure(e)] == []


@pytest.mark.parametrize("client", CLIENTS)
def test_the_stack_trace_of_a_command(server, client):
    def printed(url, wait=20):
        return "".join(traceback.format_exception(raised(client, url, wait)))

    server.plays(Response(429, {}, {"x-amzn-ErrorType": "ThrottlingException"}))
    assert faults.of_stack_trace(printed(server.url))
    with DeadPort() as dead:
        assert faults.of_stack_trace(printed(dead.url))
    server.plays(DROP)
    assert faults.of_stack_trace(printed(server.url))
    server.plays(error(400))
    assert not faults.of_stack_trace(printed(server.url))


@pytest.mark.parametrize(
    ("response", "stops_the_rest"),
    [
        (error(402), True),
        (BAD_GEMINI_KEY, True),
        (NO_CREDIT, True),
        (error(200, code=402), True),
        (error(408), False),
        (error(200, type="overloaded_error"), False),
        (error(400, type="rate_limit_error"), False),
    ],
)
def test_chat_and_http_agree(server, response, stops_the_rest):
    server.plays(response)
    for kind, settings in [
        (ChatAdapter, chat("openai", server.url)),
        (HttpAdapter, {"http": server.url}),
        (HttpAdapter, {"http": server.url, "response": "answer"}),
        (HttpAdapter, {"http": server.url, "response": "."}),
    ]:
        server.requests.clear()
        agent = Harness(kind, settings)
        for _ in range(2):
            with pytest.raises(Unverifiable, match=server.url):
                agent.ask()
        assert len(server.requests) == (1 if stops_the_rest else 2)


@pytest.mark.parametrize(("status", "outcome"), [(429, Unverifiable), (400, AgentFailure)])
def test_a_command_that_crashes_on_a_status(server, status, outcome):
    server.plays(error(status))
    program = f"import urllib.request as u; u.urlopen({server.url!r}, b'1')"
    with pytest.raises(outcome) as caught:
        Harness(CommandAdapter, {"command": [sys.executable, "-c", program]}).ask()
    assert f"HTTP Error {status}" in f"{caught.value} {caught.value.detail}"


def test_only_the_exception_that_ended_a_command_counts():
    handled = "Traceback (most recent call last):\n  ...\nConnectionError: retried\n"
    assert not faults.of_stack_trace(f"{handled}Traceback (most recent call last):\nKeyError: 1\n")
    node = "TypeError: fetch failed\n    at x {\n  [cause]: Error: connect ECONNREFUSED ::1:80\n"
    assert faults.of_stack_trace(node)


@pytest.mark.parametrize(
    ("printed", "theirs"),
    [
        ("    | httpx.HTTPStatusError: Client error '429 Too Many Requests' for url", True),
        ("TimeoutError: timed out", True),
        ("anthropic.NotFoundError: Error code: 404 - model: gone", True),
        ("curl: (22) The requested URL returned error: 503", True),
        ("urllib.error.HTTPError: HTTP Error 404: Not Found", False),
        ("KeyError: 'rate_limit'", False),
        ("TimeoutError", False),
    ],
)
def test_the_last_words_of_a_command(printed, theirs):
    assert bool(faults.of_stack_trace(printed)) is theirs
