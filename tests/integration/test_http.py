"""The http adapter, and the client that it shares with chat."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from inprocess import play
from servers import DROP, HANG, DeadPort, Harness, Response, Server, question

from pytest_agentsuite.agents.http import HttpAdapter
from pytest_agentsuite.errors import AgentFailure, SuiteError, Unverifiable
from pytest_agentsuite.system import http_client
from pytest_agentsuite.system.endpoint import Endpoint

KEY = "hunter2-hunter2-key"
HISTORY = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]


@pytest.fixture
def server():
    with Server(lambda request: {"output": "ok"}) as server:
        yield server


def service(server, **settings):
    return Harness(HttpAdapter, {"http": f"{server.url}/run"} | settings)


def add(a: int) -> int:
    """Add one."""
    return a + 1


def test_the_default_request_and_reply(server):
    server.plays({"output": {"n": 1}, "confidence": 0.5, "usage": {"prompt_tokens": 3}, "cost": 2})
    agent = service(server, headers={"Authorization": f"Bearer {KEY}\n"})

    answer = agent.ask({"q": "é"}, tools={"add": add, "other": add}, allowed=["add"])

    (request,) = server.requests
    (tool,) = request.body.pop("tools")
    assert request.body == {"input": {"q": "é"}, "seed": 7}
    assert (tool["name"], tool["description"]) == ("add", "Add one.")
    assert tool["schema"]["required"] == ["a"]
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert (answer.output, answer.confidence, answer.tool_calls) == ({"n": 1}, 0.5, None)
    assert agent.spent == ({"input_tokens": 3}, 2)


def test_history_and_options_are_sent_when_there_are_some(server):
    Harness(HttpAdapter, {"http": server.url}, options={"mood": "dry"}).ask(history=HISTORY)
    body = server.requests[0].body
    assert (body["history"], body["options"]) == (HISTORY, {"mood": "dry"})


def test_a_template_keeps_types_and_fills_in_once(server):
    request = {
        "messages": ["{history}", {"role": "user", "content": "Q: {input} {other}"}],
        "raw": "{input}",
        "seed": "{seed}",
        "past": "{history}",
    }
    service(server, request=request).ask({"say": '"{seed}"'}, history=HISTORY)
    assert server.requests[0].body == {
        "messages": [*HISTORY, {"role": "user", "content": 'Q: {"say": "\\"{seed}\\""} {other}'}],
        "raw": {"say": '"{seed}"'},
        "seed": 7,
        "past": HISTORY,
    }


def test_a_conversation_that_the_template_would_lose_is_an_error(server):
    with pytest.raises(Unverifiable, match="cannot know the earlier turns"):
        service(server, request={"q": "{input}"}).ask(history=HISTORY)
    assert not server.requests


def test_response_paths(server):
    steps = [{"name": "look", "arguments": '{"at": 1}'}]
    server.plays({"data": [{"text": "no"}, {"text": "yes"}], "steps": steps, "n": {"in": 5}})
    paths = {"output": "data[-1].text", "tool_calls": "steps", "input_tokens": "n.in", "cost": "x"}

    answer = service(server, response=paths).ask()

    assert (answer.output, answer.usage, answer.cost) == ("yes", {"input_tokens": 5}, None)
    assert [(call.tool, call.args) for call in answer.tool_calls] == [("look", {"at": 1})]


@pytest.mark.parametrize("body", ["12 ünits", {"any": ["shape"]}])
def test_the_whole_body_can_be_the_answer(server, body):
    server.plays(body)
    assert service(server, response=".").ask().output == body


@pytest.mark.parametrize(
    ("response", "path", "message"),
    [
        ({"answer": "x"}, None, 'unknown key "answer"'),
        ("<html>", None, "did not answer with JSON"),
        ("[" * 100_000, None, "did not answer with JSON"),
        ({"a": []}, "a[0].b", r"nothing at a\[0\].b"),
        ({"a": "text"}, "a.0", "nothing at a.0"),
        (Response(422, {"detail": "too long"}), None, "HTTP 422 from .*/run: too long"),
    ],
    ids=range(6),
)
def test_what_fails_the_case(server, response, path, message):
    server.plays(response)
    with pytest.raises(AgentFailure, match=message):
        service(server, response=path).ask()


@pytest.mark.parametrize(
    ("response", "halts"),
    [
        *((Response(status), True) for status in (401, 402, 403, 404, 405)),
        (Response(429, {"error": {"code": "insufficient_quota"}}), True),
        *((Response(status), False) for status in (408, 429, 500, 529)),
        (Response(403, "Your input was flagged"), False),
        (DROP, False),
        (Response(200, '{"output": "', {"Content-Length": 99}), False),
        (Response(200, "not gzip", {"Content-Encoding": "gzip"}), False),
    ],
)
def test_what_is_an_error_and_whether_it_stops_the_other_cases(server, response, halts):
    server.plays(response)
    agent = service(server)
    for _ in range(2):
        with pytest.raises(Unverifiable, match=server.url):
            agent.ask()
    assert len(server.requests) == (1 if halts else 2)


def test_a_dead_endpoint_is_named_without_its_credentials():
    with DeadPort() as dead:
        url = dead.url.replace("//", f"//me:{KEY}@") + f"/run?api_key={KEY}"
        with pytest.raises(Unverifiable, match=f"^cannot connect to {dead.url}/run: .*is running"):
            Harness(HttpAdapter, {"http": url}).ask()


def test_a_proxy_setting_that_cannot_work_is_an_error(monkeypatch):
    """Started and no more, so nothing is sent."""
    monkeypatch.setenv("https_proxy", "gopher://127.0.0.1")
    monkeypatch.setenv("no_proxy", "localhost")
    agent = Harness(HttpAdapter, {"http": "https://service.invalid/"})
    with pytest.raises(Unverifiable, match=r"cannot start the agent: .*proxy"):
        agent.caller.retrying(lambda: None)


def test_a_redirect_is_not_followed(server):
    with Server() as other:
        server.plays(Response(307, "", {"Location": f"{other.url}/run"}))
        with pytest.raises(Unverifiable, match=f"redirects to {other.url}/run; give the final"):
            service(server, headers={"X-Api-Key": KEY}).ask()
    assert not other.requests


def test_a_deadline_hangs_up(server):
    server.plays(HANG)
    with pytest.raises(AgentFailure, match="timed out"):
        service(server).ask(timeout=1)
    assert server.hung_up.wait(10)


def test_a_response_is_bounded_after_it_is_unpacked(server, monkeypatch):
    monkeypatch.setattr(http_client, "_MOST_BYTES", 2**20)
    small, large = (gzip.compress(b'{"output": "%s"}' % (b"x" * n)) for n in (3, 2**21))
    server.plays(*(Response(200, body, {"Content-Encoding": "gzip"}) for body in (small, large)))
    assert service(server).ask().output == "xxx"
    with pytest.raises(AgentFailure, match="larger than 1 MB"):
        service(server).ask()


def test_cases_share_no_cookies(server):
    server.plays(Response(200, {"output": "ok"}, {"Set-Cookie": "session=1"}))
    agent = service(server)
    agent.ask()
    agent.ask()
    assert "cookie" not in server.requests[1].headers


def test_64_cases_are_in_flight_at_once(server):
    everyone = threading.Barrier(64, timeout=30)
    server.answer = lambda request: (everyone.wait(), {"output": question(request)})[1]
    agent = service(server)
    with ThreadPoolExecutor(64) as pool:
        assert [answer.output for answer in pool.map(agent.ask, range(64))] == list(range(64))


def test_what_counts_as_a_secret():
    endpoint = Endpoint(
        "https://me:pass%20word1@example.test/?api-key=query-key&api-version=2024-01-01",
        {
            "Authorization": "Basic dXNlcjpiYXNpYy1wYXNz",
            "X-Tenant": "tenant-0001",
            "Cookie": "a=cookie-one; b=2",
            "X-Debug": "1",
            "Content-Type": "application/json",
        },
    )
    assert {"pass word1", "query-key", "basic-pass", "tenant-0001", "cookie-one"} <= {
        *endpoint.secrets
    }
    assert not {"1", "2", "application/json", "2024-01-01"} & {*endpoint.secrets}
    assert endpoint.shown == "https://example.test/"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"http": "localhost:8000"}, "http must be a URL"),
        ({"http": "http://host:port/"}, "http must be a URL"),
        ({"headers": {"A": f"{KEY}\nB: c"}}, "line break or a non-ASCII character in A"),
        ({"headers": {"A B": "c"}}, "no header name"),
        ({"request": {"q": "fixed"}}, "never sends the input"),
        ({"request": {"q": "{inptu}"}}, 'did you mean "input"'),
        ({"request": {"q": {"input": None}}}, 'write "{input}"'),
        ({"request": ["{input}", "{mcp_url}"]}, 'add "mcp: true"'),
        ({"request": ["{input}"], "mcp": True}, "never hands over the MCP endpoint"),
        ({"http": "http://{input}/run"}, "placeholder in its host"),
        ({"http": "http://127.0.0.1/{thread}/{convesation}"}, 'did you mean "conversation"'),
        ({"headers": {"X-Session": "{session}"}}, "not filled in here; use {conversation}"),
        ({"request": ["{input}", "at {rootdir}"]}, "not filled in here"),
        ({"request": ["{input}", "{history.text}"]}, "not filled in here"),
        ({"response": "$.answer"}, "must be a path like"),
        ({"response": {"output": "a", "costs": "b"}}, 'did you mean "cost"'),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(SuiteError, match=message) as raised:
        Harness(HttpAdapter, {"http": "http://127.0.0.1/"} | settings)
    assert KEY not in str(raised.value)


def test_a_null_in_place_of_the_answer_is_no_answer(server):
    agent = service(server, response={"output": "text", "tool_calls": "calls"})
    server.plays({"text": None, "calls": []})
    with pytest.raises(AgentFailure, match="nothing at text"):
        agent.ask()
    server.plays({"text": None, "calls": ["refund"]})
    assert [call.tool for call in agent.ask().tool_calls] == ["refund"]


def test_placeholders_in_the_url_headers_and_keys(server):
    agent = service(
        server,
        http=f"{server.url}/threads/{{conversation}}?q={{input.city}}",
        headers={"X-Session": "{conversation}", "X-User": "id {input.user.ids[1]}"},
        request={"{input.city}": "{input.user}"},
    )
    given = {"city": "São Paulo/SP&x", "user": {"ids": [1, 2]}}

    agent.ask(given)
    agent.ask(given, history=HISTORY)

    first, second = server.requests
    session = first.headers["x-session"]
    assert first.path == f"/threads/{session}?q=S%C3%A3o%20Paulo%2FSP%26x"
    assert (first.headers["x-user"], first.body) == ("id 2", {"São Paulo/SP&x": {"ids": [1, 2]}})
    assert second.headers["x-session"] != session
    assert "{conversation}" not in agent.adapter.secrets


@pytest.mark.parametrize(
    ("given", "message"),
    [({"town": "Oslo"}, "no city in the input"), ({"city": "a\nB: c"}, "line break")],
)
def test_an_input_that_cannot_be_filled_in_is_an_error(server, given, message):
    with pytest.raises(Unverifiable, match=message):
        service(server, headers={"X-City": "{input.city}"}).ask(given)
    assert not server.requests


def test_the_turns_of_an_attempt_share_their_cookies(root, server):
    server.answer = lambda request: Response(
        200,
        {"output": request.headers["cookie"]},
        {"Set-Cookie": f"sid={request.body['q']}; Secure"},
    )
    settings = {"http": server.url, "request": {"q": "{input}"}, "headers": {"Cookie": "a=1"}}
    case = {"turns": [{"input": "red"}, {"input": "x"}], "expect": {"equals": "sid=red; a=1"}}

    result = play(root, case, None, register=lambda r: r.add_agent("bot", **settings))

    assert [turn.output for turn in result.shown.turns] == ["a=1", "sid=red; a=1"]


def sse(*events, kind="text/event-stream", end="\n"):
    """Each event is its data, or (name, data)."""
    lines = []
    for name, data in (e if isinstance(e, tuple) else (None, e) for e in events):
        text = data if isinstance(data, str) else json.dumps(data)
        lines += [f"event: {name}"] if name else []
        lines += [*(f"data: {line}" for line in text.split("\n")), ""]
    return Response(200, end.join([": hello", "", *lines, ""]), {"Content-Type": kind})


def json_lines(*events, kind="application/x-ndjson"):
    return Response(200, "".join(f"{json.dumps(e)}\n" for e in events), {"Content-Type": kind})


def chunk(text, reason=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": reason}]}


def gemini(*parts, **more):
    return {"candidates": [{"content": {"parts": parts}} | more]}


def typed(kind, **fields):
    return {"type": kind} | fields


@pytest.mark.parametrize(
    ("response", "path"),
    [
        (sse("Use SAVE", "20", "\n today", ("end", "bye")), "."),
        (sse('"Use SAVE"', '"20\\n today"', end="\r\n"), "."),
        (sse("Use SAVE", "20\n today", kind="text/plain"), "."),
        (sse(chunk("Use SAVE"), chunk("20\n today"), chunk(None, "stop"), "[DONE]"), "."),
        (sse({"output": "Use SAVE"}, {"output": "20\n today"}), None),
        (sse({"a": {"b": "Use SAVE"}}, {"n": 1}, {"a": {"b": "20\n today"}}), "a.b"),
        (sse({"text": "Use"}, {"text": "Use SAVE"}, {"text": "Use SAVE20\n today"}), "text"),
        (sse({"t": "Use SAVE"}, {"t": "20\n today"}, {"t": "Use SAVE20\n today"}), "t"),
        (
            sse(
                typed("reasoning-delta", delta="No coupons."),
                typed("tool-result", error="no such order"),
                typed("text-delta", delta="Use SAVE20\n today"),
            ),
            ".",
        ),
        (
            sse(
                gemini({"text": "No.", "thought": True}, {"text": "Use SAVE"}, {"text": "20"}),
                gemini({"text": "\n today"}, finishReason="STOP"),
            ),
            ".",
        ),
        (
            sse(
                typed("response.created"),
                typed("response.mcp_call_arguments.delta", delta="{}"),
                typed("response.output_text.delta", delta="Use SAVE20\n today"),
                typed("response.completed"),
            ),
            "delta",
        ),
        (sse(typed("sources", content="a.md"), typed("token", content="Use SAVE20\n today")), "."),
        (json_lines({"response": "Use SAVE"}, {"response": "20\n today", "done": True}), "."),
        (json_lines({"t": "Use SAVE"}, {"t": "20\n today"}, kind="application/json"), "t"),
        (json_lines({"text": "Use SAVE"}, {"text": "20\n today"}, kind="text/plain"), "."),
    ],
)
def test_a_stream_is_joined(server, response, path):
    server.plays(response)
    assert service(server, response=path).ask().output == "Use SAVE20\n today"


def test_a_stream_gives_all_of_its_calls_and_its_last_count(server):
    steps = [{"call": {"name": name}, "n": n} for n, name in enumerate(["look", "refund"], 1)]
    server.plays(sse(*steps, {"say": "ha"}, {"say": "ha"}))
    paths = {"output": "say", "tool_calls": "call", "output_tokens": "n"}

    answer = service(server, response=paths).ask()

    assert [call.tool for call in answer.tool_calls] == ["look", "refund"]
    assert (answer.output, answer.usage) == ("haha", {"output_tokens": 2})


@pytest.mark.parametrize(
    ("response", "fault", "message"),
    [
        (sse(chunk("Sure"), {"error": {"message": "boom"}}), Unverifiable, "broke off.*boom"),
        (sse("Sure", ("error", "boom")), Unverifiable, "broke off"),
        (sse(chunk("Sure")), Unverifiable, "ended before its answer did"),
        (sse(chunk("Sure"), '{"choi'), Unverifiable, "in the middle of an event"),
        (json_lines({"response": "Sure", "done": False}), Unverifiable, "ended before"),
        (sse(gemini({"text": "Sure"})), Unverifiable, "ended before"),
        (sse(typed("text-start"), typed("text-delta", delta="S")), Unverifiable, "ended before"),
        (sse(typed("response.created"), {"text": "Sure"}), Unverifiable, "ended before"),
        (sse({"delta": "Sure"}, typed("RUN_ERROR", message="x")), Unverifiable, "broke off"),
        ({"output": "Sure", "stopReason": "max_tokens"}, AgentFailure, "cut off"),
        (sse(), Unverifiable, "no event"),
        (sse({"odd": "Sure"}), Unverifiable, "give that path"),
        (sse(chunk("Sure", "length")), AgentFailure, "cut off"),
        ({"content": "Sure", "stop_reason": "max_tokens"}, AgentFailure, "cut off"),
    ],
)
def test_an_answer_that_is_not_whole_is_not_graded(server, response, fault, message):
    server.plays(response)
    with pytest.raises(fault, match=message):
        service(server, response=".").ask()


@pytest.mark.parametrize("text", ['{"id": 1}\n{"id": 2}\n', "data: none\n", "1\n2\n"])
def test_plain_text_is_not_taken_for_a_stream(server, text):
    server.plays(text)
    assert service(server, response=".").ask().output == text


def test_a_response_with_no_answer_has_still_cost_money(server):
    server.plays({"output": None, "error": "rate_limit", "cost": 0.5})
    agent = service(server)
    with pytest.raises(Unverifiable, match="rate_limit"):
        agent.ask()
    assert agent.spent == (None, 0.5)


def test_an_error_beside_no_answer_is_not_graded_but_one_in_an_answer_is(server):
    server.plays({"answer": "", "error": "Connection error."})
    with pytest.raises(Unverifiable, match="broke off"):
        service(server, response="answer").ask()
    for body in ({"category": "quota", "error": "rate_limit"}, {"error": "no such order"}):
        server.plays(body)
        assert service(server, response=".").ask().output == body


def test_an_address_that_one_case_chose_is_not_wrong_for_the_others(server):
    server.plays(Response(404, "no such order"), {"output": "ok"})
    request = {"template": "Use {tool} on {context}"}
    agent = service(server, http=f"{server.url}/orders/{{input}}", request=request)
    with pytest.raises(AgentFailure, match="no such order"):
        agent.ask()
    assert agent.ask().output == "ok"
    assert server.requests[1].body == request
