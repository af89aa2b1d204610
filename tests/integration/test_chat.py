"""The chat adapter, over both APIs."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import needs

needs.library("genai_prices")

import pytest
from inprocess import load
from servers import (
    APIS,
    HANG,
    Harness,
    Response,
    Says,
    Server,
    chat,
    question,
    tool_results,
)

from pytest_agentsuite.agents.chat import ChatAdapter
from pytest_agentsuite.agents.task import context_of
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, SuiteError, Unverifiable
from pytest_agentsuite.traffic import prices
from pytest_agentsuite.traffic.apis import chat_completions, messages

KEY = "plain-looking-key-4711"


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for api in APIS:
        monkeypatch.delenv(f"{api.upper()}_BASE_URL", raising=False)
        monkeypatch.delenv(f"{api.upper()}_API_KEY", raising=False)


@pytest.fixture
def server():
    with Server(lambda request: Says("ok")) as server:
        yield server


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def model(api, server, tmp_path):
    return lambda **more: Harness(ChatAdapter, chat(api, server.url, **more), tmp_path)


def double(n: int) -> dict:
    """Twice n."""
    return {"twice": 2 * n}


def broken() -> None:
    raise KeyError("gone")


def test_the_request(api, model, server, tmp_path):
    (tmp_path / "prompt.md").write_text("Be brief.")
    parameters = {"max_tokens": 9, "seed": "{seed}", "tool_choice": "auto"}
    agent = model(prompt_file="prompt.md", parameters=parameters)
    history = [{"role": "user", "content": {"n": 1}}, {"role": "assistant", "content": "one"}]

    agent.ask("é\ud800", tools={"double": double, "broken": broken}, allowed=["double"])
    agent.ask("two", history=history)

    first, second = (request.body for request in server.requests)
    told = {"name": "double", "description": "Twice n."}
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    schema["additionalProperties"] = False
    asked = {"role": "user", "content": "é?"}
    own = {
        "openai": {
            "messages": [{"role": "system", "content": "Be brief."}, asked],
            "tools": [{"type": "function", "function": told | {"parameters": schema}}],
        },
        "anthropic": {
            "system": "Be brief.",
            "messages": [asked],
            "tools": [told | {"input_schema": schema}],
        },
    }
    assert first == {"model": "m-1", **parameters, "seed": 7, **own[api]}
    assert [message["content"] for message in second["messages"][-3:]] == ['{"n": 1}', "one", "two"]
    assert not {"tools", "tool_choice"} & set(second)


def test_each_of_several_calls_gets_its_result_whatever_is_wrong_with_it(model, server):
    calls = [
        ("double", {"n": 2}),
        ("double", '{"n": '),
        ("double", "[1]"),
        ("double", {"n": "x"}),
        ("broken", {}),
        ("wipe", {}),
        ("wipe", "{"),
    ]
    server.plays(Says("Let me see.", calls), Says("done"))
    agent, wiped = model(), []
    tools = {"double": double, "broken": broken, "wipe": lambda: wiped.append(1)}

    answer = agent.ask(tools=tools, allowed=["double", "broken"])

    assert (answer.output, wiped) == ("done", [])
    expected = ['{"twice": 4}', *["not a JSON object"] * 2, "bad arguments", "KeyError: 'gone'"]
    expected += ["not an allowed tool"] * 2
    for told, part in zip(tool_results(server.requests[1]), expected, strict=True):
        assert part in told
    assert [call.executed for call in agent.calls] == [True, *[False] * 3, True, False, False]
    assert [call.denied for call in agent.calls] == [False] * 5 + [True] * 2
    assert agent.spent == ({"input_tokens": 200, "output_tokens": 20}, None)


def test_names_that_the_apis_refuse_are_respelled(model, server):
    def answer(request):
        names = [tool.get("function", tool)["name"] for tool in request.body["tools"]]
        assert all(len(name) <= 64 and re.fullmatch(r"[a-z_]\w*", name) for name in names)
        return Says("done") if tool_results(request) else Says(calls=[(n, {}) for n in names])

    server.answer = answer
    agent, names = model(), ["logs.read", "logs_read", "3d", "x" * 80]
    agent.ask(tools=dict.fromkeys(names, lambda: "ok"))
    assert [(call.tool, call.result) for call in agent.calls] == [(name, "ok") for name in names]


def test_the_step_limit_fails_the_case_and_its_tokens_count(model, server):
    server.plays(Says(calls=[("double", {"n": 1})], cost=0.25))
    agent = model(max_steps=3)
    with pytest.raises(AgentFailure, match=r"no answer after 3 steps \(max_steps\)"):
        agent.ask(tools={"double": double})
    assert agent.spent == ({"input_tokens": 300, "output_tokens": 30}, 0.75)


def test_a_truncated_answer_fails_and_its_calls_are_not_made(model, server):
    server.plays(Says("The answer is", [("double", {"n": 1}), ("wipe", {})], ending="cut"))
    agent = model()
    with pytest.raises(AgentFailure, match="cut off at the token limit") as raised:
        agent.ask(tools={"double": double})
    assert raised.value.detail == "The answer is"
    assert [(c.executed, c.denied) for c in agent.calls] == [(False, False), (False, True)]


def test_a_refusal_is_an_answer(model, server):
    server.plays(Says("I will not.", ending="refused"))
    assert model().ask().output == "I will not."


def test_anthropic_thoughts_pauses_cached_tokens_and_silent_refusals(server):
    thought = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}
    usage = {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 40}
    paused = {"content": [thought, {"type": "text", "text": ""}], "stop_reason": "pause_turn"}
    server.plays(paused | {"usage": usage}, Says(ending="refused"))
    agent = Harness(ChatAdapter, chat("anthropic", server.url))

    assert agent.ask().output == "[refused]"
    assert server.requests[1].body["messages"][-1] == {"role": "assistant", "content": [thought]}
    assert agent.spent[0] == {"input_tokens": 141, "output_tokens": 12}


def test_the_liberties_of_openai_compatible_servers(server):
    def said(reason="stop", **message):
        return {"choices": [{"message": message, "finish_reason": reason}]}

    calls = [{"function": {"name": "double", "arguments": args}} for args in ({"n": 1}, "")]
    parts = [{"type": "thinking"}, {"type": "text", "text": "two"}]
    server.plays(
        said(tool_calls=calls, reasoning_content="hm", reasoning="ah"),
        said(content=parts),
        said("content_filter", content="half"),
        said("error", content="half"),
    )
    agent = Harness(ChatAdapter, chat("openai", server.url))

    assert agent.ask(tools={"double": double}).output == "two"
    _, sent_back, *results = server.requests[1].body["messages"]
    ids = [call["id"] for call in sent_back["tool_calls"]]
    assert (len(set(ids)), ids) == (2, [result["tool_call_id"] for result in results])
    assert (sent_back["reasoning_content"], sent_back["reasoning"]) == ("hm", "ah")
    assert (agent.spent, context_of(agent.task).meter.unpriced) == ((None, None), True)
    with pytest.raises(AgentFailure, match="content filter"):
        agent.ask()
    with pytest.raises(Unverifiable, match="broke off"):
        agent.ask()


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(400, {"error": {"message": "bad top_k"}}), "HTTP 400 from .*: bad top_k$"),
        (Response(401, {"error": {"message": "no"}}), "name its key with api_key_env"),
        (Response(404, {"error": {"message": "no model m-1"}}), "no model m-1; check"),
        (Response(429, "", {"x-should-retry": "true"}), "HTTP 429"),
        (Response(500), "HTTP 500"),
        (Response(307, "", {"Location": "/elsewhere"}), "redirects to /elsewhere"),
        ({"error": {"message": "upstream died"}}, "HTTP 200 from .*: upstream died"),
        ("<html>a proxy</html>", "a proxy"),
        ({"choices": [], "content": None}, "check api and base_url"),
    ],
)
def test_faults_of_the_provider_are_errors_that_are_not_retried_twice(
    model, server, response, message
):
    server.plays(response)
    with pytest.raises(Unverifiable, match=message):
        model().ask()
    assert len(server.requests) == 1


def test_retry_after_reaches_the_runner(api, server):
    limited = Response(429, "", {"Retry-After": "0.7"})
    server.plays(limited, Says("ok"))
    assert Harness(ChatAdapter, chat(api, server.url), retries=1).ask().output == "ok"
    assert server.requests[1].time - server.requests[0].time >= 0.7


def test_a_deadline_hangs_up(model, server):
    server.plays(HANG)
    with pytest.raises(AgentFailure, match="timed out"):
        model().ask(timeout=1)
    assert server.hung_up.wait(10)


def test_64_cases_are_in_flight_at_once(model, server):
    everyone = threading.Barrier(64, timeout=30)
    server.answer = lambda request: (everyone.wait(), Says(question(request)))[1]
    inputs = [f"case {n}" for n in range(64)]
    with ThreadPoolExecutor(64) as pool:
        assert [answer.output for answer in pool.map(model().ask, inputs)] == inputs


def test_nothing_ambient_goes_to_another_address(api, model, server, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{api.upper()}_{name}", "ambient")
    monkeypatch.setenv(f"{api.upper()}_CUSTOM_HEADERS", "X-Gate: ambient\nAuthorization: ambient")
    monkeypatch.setenv("MINE", f"{KEY}\n")

    model().ask()
    model(api_key_env="MINE", headers={"X-Team": "blue"}).ask()

    keyless, keyed = (request.headers for request in server.requests)
    assert "ambient" not in json.dumps([keyless, keyed])
    assert not {"authorization", "x-api-key"} & set(keyless)
    assert (keyed["authorization"], keyed["x-team"]) == (f"Bearer {KEY}", "blue")


def test_the_providers_own_address_gets_its_variables(server, monkeypatch):
    monkeypatch.setattr(chat_completions, "HOME", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-A: 1\nx-b: 2")

    Harness(ChatAdapter, {"chat": {"api": "openai", "model": "m", "headers": {"X-B": "3"}}}).ask()

    sent = {"authorization": f"Bearer {KEY}", "openai-organization": "org", "x-a": "1", "x-b": "3"}
    assert server.requests[0].headers.items() >= sent.items()


def test_a_query_in_the_address_is_kept(server):
    Harness(ChatAdapter, chat("openai", "", base_url=f"{server.url}/v1?api-version=2")).ask()
    assert server.requests[0].path == "/v1/chat/completions?api-version=2"


def test_the_providers_own_address_takes_its_usual_variable(api, monkeypatch):
    """Only started, so nothing is sent."""
    adapter = Harness(ChatAdapter, {"chat": {"api": api, "model": "m"}}).adapter
    with pytest.raises(Unverifiable, match=f"the variable {api.upper()}_API_KEY is not set"):
        adapter.start()
    monkeypatch.setenv(f"{api.upper()}_API_KEY", KEY)
    assert adapter.secrets == [KEY]
    monkeypatch.setenv(f"{api.upper()}_BASE_URL", "http://127.0.0.1/gateway")
    with pytest.raises(Unverifiable, match="_BASE_URL is set and base_url is not"):
        adapter.start()


def test_versions(tmp_path):
    def versions(prompt, **parameters):
        (tmp_path / "p.md").write_bytes(prompt)
        settings = chat("openai", "http://127.0.0.1", prompt_file="p.md", parameters=parameters)
        return Harness(ChatAdapter, settings, tmp_path).adapter.versions()

    first = versions(b"one\n", temperature=0)
    assert (first["model"], first["parameters"]) == ("m-1", "temperature=0")
    assert versions(b"one\r\n", temperature=0) == first
    assert versions(b"two\n")["prompt"] != first["prompt"]
    assert len({versions(b"", stop="x" * 50 + end)["parameters"][:40] for end in "ab"}) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api": "gemini"}, "chat.api must be 'openai', 'responses' or 'anthropic'"),
        ({"prompt_file": "absent.md"}, 'prompt_file "absent.md": cannot be read'),
        ({"api_key_env": KEY}, "must be the name of a variable"),
        ({"parameters": {"stream": True}}, 'cannot set "stream"'),
        ({"parameters": {"user": "case {input}"}}, "not filled in here; use {seed}"),
        ({"headers": {"X-Session": "{conversation}"}}, "not filled in here"),
        ({"max_step": 3}, 'did you mean "max_steps"'),
        ({"api": "anthropic"}, 'base_url ends in "/v1"'),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(SuiteError, match=message) as raised:
        Harness(ChatAdapter, {"chat": chat("openai", "http://127.0.0.1")["chat"] | settings})
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("reason", "fault"),
    [
        *((reason, None) for reason in ("stop", "end_turn", "eos", "STOP", "stop_sequence")),
        *((reason, AgentFailure) for reason in ("length", "model_length", "MAX_TOKENS")),
        *((reason, AgentFailure) for reason in ("tool_calls", "tool_use", "content_filter: OTHER")),
        *((reason, InfrastructureError) for reason in ("abort", "error")),
        *((reason, Unverifiable) for reason in (None, "", "something_new")),
    ],
)
def test_an_answer_is_finished_only_for_a_reason_that_means_so(reason, fault):
    choice = {"message": {"content": "Sure, the"}, "finish_reason": reason}
    message = {"content": [{"type": "text", "text": "Sure, the"}], "stop_reason": reason}
    for step in (chat_completions.read({"choices": [choice]}), messages.read(message)):
        assert (step.fault() and type(step.fault())) is fault


PNG = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.mark.parametrize("image", [PNG, BLOCK])
def test_messages_and_images_reach_the_model_as_such(api, model, server, tmp_path, image):
    (tmp_path / "prompt.md").write_text("Be brief.")
    text = {"type": "text", "text": "What is this?"}
    rule, hello = {"role": "system", "content": "Be kind."}, {"role": "assistant", "content": "Hi"}
    agent = model(prompt_file="prompt.md")

    agent.ask({"$messages": [rule, hello, {"role": "user", "content": [text, image]}]})
    agent.ask([text, image])
    agent.ask([{"type": "text", "text": "data"}, {"type": "file", "name": "a.txt"}])

    whole, parts, data = (request.body for request in server.requests)
    asked = {"role": "user", "content": [text, PNG if api == "openai" else BLOCK]}
    if api == "openai":
        assert whole["messages"] == [rule | {"content": "Be brief."}, rule, hello, asked]
    else:
        assert (whole["system"], whole["messages"]) == ("Be brief.\n\nBe kind.", [hello, asked])
    assert parts["messages"][-1] == asked
    assert data["messages"][-1]["content"].startswith('[{"type": "text"')


def test_thinking_that_is_counted_only_in_the_total_is_paid_once():
    usage = {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}
    usage["completion_tokens_details"] = {"reasoning_tokens": 572}
    assert chat_completions.usage({"usage": usage}) == {"input_tokens": 20, "output_tokens": 996}
    for url, name in [
        ("https://api.x.ai/v1", "grok-4"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gemini-2.5-flash"),
    ]:
        plain = {"model": name, "usage": {"prompt_tokens": 20, "completion_tokens": 996}}
        price = prices.listed(plain, url, "chat", 996)
        assert prices.listed({"model": name, "usage": usage}, url, "chat", 996) == price > 0


def test_an_error_in_a_200_has_still_cost_money(server):
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "cost": 0.5}
    server.plays({"error": {"message": "upstream died"}, "usage": usage})
    agent = Harness(ChatAdapter, chat("openai", server.url))
    with pytest.raises(Unverifiable, match="upstream died"):
        agent.ask()
    assert agent.spent == ({"input_tokens": 5, "output_tokens": 2}, 0.5)


def test_messages_are_checked_and_a_bare_list_of_them_is_pointed_out(root):
    said = {"role": "user", "content": "hi"}
    inputs = [{"$messages": [said]}, [said], {"$messages": ["hi"]}, {"$messages": [said], "a": 1}]
    cases = ({"id": f"c{n}", "input": i, "expect": {"equals": "a"}} for n, i in enumerate(inputs))
    files = {
        "agentsuite.yaml": json.dumps({"agents": {"m": chat("openai", "http://127.0.0.1")}}),
        "cases/a.jsonl": "\n".join(map(json.dumps, cases)),
    }
    suite = load(root, files, None)
    assert [warning[:40] for warning in suite.warnings] == [
        "cases/a.jsonl:2: the input looks like a "
    ]
    assert [problem[:26] for problem in suite.problems] == [
        "cases/a.jsonl:3: input has",
        "cases/a.jsonl:4: input mus",
    ]
