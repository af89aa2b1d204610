"""What an attempt's model calls add up to, with a model that is a list of replies."""

import asyncio
import json

import httpx2
import pytest
from inprocess import play
from regrading import regraded

from pytest_agentsuite import Reply
from pytest_agentsuite.traffic import owner, watcher

URL = "http://127.0.0.1:9/v1/chat/completions"
USAGE = {"prompt_tokens": 10, "completion_tokens": 1}


@pytest.fixture(autouse=True)
def _unpatch():
    yield
    owner.stop()


def calls(*made, id="call"):
    """A reply that calls tools, each given as a name or as (name, arguments)."""
    pairs = [one if isinstance(one, tuple) else (one, "{}") for one in made]
    functions = [{"name": name, "arguments": args} for name, args in pairs]
    return {"tool_calls": [{"id": f"{id}{n}", "function": f} for n, f in enumerate(functions)]}


class Shop:
    """An agent with a tool loop. A reply is a message, a text, a body, or a failure's status."""

    def __init__(self, *replies, use=lambda task, name, args: f"real {name}", tries=1):
        self.replies, self.use, self.tries = list(replies), use, tries
        self.requests, self.ran, self.session = [], [], None
        self.client = httpx2.Client(transport=httpx2.MockTransport(self.answer))

    def answer(self, request):
        self.requests.append(json.loads(request.content))
        reply = self.replies.pop(0)
        if isinstance(reply, bytes):
            return httpx2.Response(200, content=reply)
        if isinstance(reply, int):
            return httpx2.Response(reply, json={"error": {"message": "no"}})
        message = {"role": "assistant"} | ({"content": reply} if isinstance(reply, str) else reply)
        return httpx2.Response(200, json={"choices": [{"message": message}], "usage": USAGE})

    def __call__(self, task):
        messages = [*task.history] if self.session is None else self.session
        messages.append({"role": "user", "content": task.input})
        while task.input != "bye":
            for _ in range(self.tries):
                response = self.client.post(URL, json={"model": "m", "messages": messages})
                if response.is_success:
                    break
            else:
                return "Sorry, try later."
            message = response.json()["choices"][0]["message"]
            messages.append(message)
            if not message.get("tool_calls"):
                return message["content"]
            for call in message["tool_calls"]:
                name, args = call["function"]["name"], call["function"]["arguments"]
                self.ran.append(name)
                if (result := self.use(task, name, args)) is None or isinstance(result, Reply):
                    return result or "handed over"
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return "Goodbye."


def watch(root, case, agent, tools=None, **settings):
    def register(registry):
        registry.add_agent("bot", agent, **{"watch": True, "retries": 0} | settings)
        for name, tool in (tools or {}).items():
            registry.add_tool(name, tool)

    return play(root, case, None, register=register)


def record(result):
    return [(call.tool, call.result) for call in result.shown.tool_calls]


OK = {"expect": {"equals": "done"}}
ANY = OK | {"allowed_tools": ["*"]}


def test_own_and_served_calls_are_each_recorded_once_in_their_order(root):
    def use(task, name, args):
        if name == "plan":  # An own tool that uses a served one.
            return f"planned {task.call('stock', item=2)}"
        return str(task.call(name, **json.loads(args))) if name == "stock" else f"real {name}"

    def stock(item: int):
        return item * 10

    shop = Shop(calls("look"), calls(("stock", '{"item": 1}')), calls("plan"), "done", use=use)
    case = ANY | {"expect": {"order": ["look", "stock", "plan", "stock"]}}
    result = watch(root, case, shop, {"stock": stock})
    assert result.brief.reason == ""
    assert record(result) == [
        ("look", "real look"),
        ("stock", 10),
        ("plan", "planned 20"),
        ("stock", 20),
    ]


def test_equal_calls_with_equal_ids_each_get_their_own_result(root):
    results = iter(["first", "second"])
    shop = Shop(calls("roll"), calls("roll"), "done", use=lambda *_: next(results))
    assert record(watch(root, ANY, shop)) == [("roll", "first"), ("roll", "second")]


def test_a_result_that_no_request_carries_is_unknown_unless_the_agent_reports_it(root):
    case = ANY | {"expect": {"called": {"tool": "escalate", "result": "sent"}}}
    assert watch(root, case, Shop(calls("escalate"), use=lambda *_: None)).brief.outcome == "error"
    reply = Reply("", tool_calls=[{"tool": "escalate", "args": {}, "result": "sent"}])
    result = watch(root, case, Shop(calls("escalate"), use=lambda *_: reply))
    assert (result.brief.outcome, record(result)) == ("passed", [("escalate", "sent")])


@pytest.mark.parametrize("check", ["called", "order", "not_called"])
def test_an_unknown_result_is_explained(root, check):
    case = ANY | {"expect": {check: [{"tool": "escalate", "result": "sent"}]}}
    brief = watch(root, case, Shop(calls("escalate"), use=lambda *_: None)).brief
    assert (brief.outcome, "never sent it to the model" in brief.reason) == ("error", True)


def test_after_a_denied_call_no_later_turn_is_live(root):
    shop = Shop(calls("look", "wipe"), "done")
    case = {"turns": [{"input": "a"}, {"input": "b"}], "allowed_tools": ["look"]}
    result = watch(root, case | {"expect": {"contains": "Sorry"}}, shop)
    assert result.brief.reason == "allowed_tools: wipe is not allowed (allowed: look)"
    assert (shop.ran, len(shop.requests)) == ([], 1)
    assert regraded(root, result).brief.outcome == "failed"


@pytest.mark.parametrize(
    ("settings", "tool", "outcome"),
    [
        (True, "final_result", "passed"),
        ({"ignore_tools": ["write_*"]}, "write_todos", "passed"),
        ({"ignore_tools": ["write_*"]}, "final_result", "failed"),
    ],
)
def test_plumbing_is_neither_counted_nor_denied(root, settings, tool, outcome):
    result = watch(root, {"expect": {"max_calls": 0}}, Shop(calls(tool), "done"), watch=settings)
    assert result.brief.outcome == outcome


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        ({"not_called": "transfer_to_billing"}, "failed"),
        ({"max_calls": {"transfer_*": 0}}, "failed"),
        ({"called": "transfer_to_billing"}, "passed"),
        ({"order": ["transfer_to_billing"]}, "passed"),
        ({"not_called": "*"}, "passed"),
    ],
)
def test_a_check_sees_an_ignored_tool_that_it_names(root, check, outcome):
    shop, settings = Shop(calls("transfer_to_billing"), "done"), {"ignore_tools": "transfer_to_*"}
    assert watch(root, ANY | {"expect": check}, shop, watch=settings).brief.outcome == outcome


def test_a_pin_holds_for_a_tool_that_is_also_ignored(root):
    shop = Shop(calls("note"), "done")
    case = ANY | {"tool_results": {"note": "kept"}}
    result = watch(root, case, shop, watch={"ignore_tools": ["note"]})
    assert (record(result), shop.ran) == ([("note", "kept")], [])


@pytest.mark.parametrize(("session", "remembered"), [(None, []), ([], ["real look", "pinned"])])
def test_the_model_remembers_a_pinned_result_only_if_it_would_a_real_one(root, session, remembered):
    shop = Shop(calls("look", id="a"), "one", calls("find", id="b"), "two", "done")
    shop.session = session
    case = ANY | {"turns": [{"input": text} for text in "abc"], "tool_results": {"find": "pinned"}}
    assert watch(root, case, shop).brief.reason == ""
    messages = shop.requests[-1]["messages"]
    assert [m["content"] for m in messages if m["role"] == "tool"] == remembered


@pytest.mark.parametrize(
    ("key", "first", "whole", "remembered"),
    [
        ("_session", "hello", True, ["pinned"]),
        ("cart", "hello", False, []),
        ("_name", calls("look", id="a"), False, []),
    ],
)
def test_a_session_in_the_state_counts_as_keeping_results_until_one_is_dropped(
    root, key, first, whole, remembered
):
    opening = [first] if first == "hello" else [first, "one"]
    shop = Shop(*opening, calls("find", id="b"), "two", "done")

    def agent(task):
        kept = task.state.setdefault(key, [])
        shop.session = kept if whole else None
        return shop(task)

    case = ANY | {"turns": [{"input": text} for text in "abc"], "tool_results": {"find": "pinned"}}
    assert watch(root, case, agent).brief.reason == ""
    messages = shop.requests[-1]["messages"]
    assert [m["content"] for m in messages if m["role"] == "tool"] == remembered


def test_a_retry_after_a_pinned_call_does_not_make_that_call_again(root):
    shop = Shop(calls("look"), 429, "done", tries=2)
    result = watch(root, ANY | {"tool_results": {"look": "pinned"}}, shop)
    assert (result.brief.outcome, record(result)) == ("passed", [("look", "pinned")])
    assert shop.requests[-1]["messages"][-1]["content"] == "pinned"


@pytest.mark.parametrize(("goes_on", "outcome"), [(False, "passed"), (True, "error")])
def test_after_a_pin_another_api_may_be_used_but_not_to_go_on(root, goes_on, outcome):
    def use(task, name, args):
        call = {"type": "function_call", "call_id": "new", "name": name, "arguments": args}
        result = {"type": "function_call_output", "call_id": "new", "output": "real"}
        asked = {"model": "m", "input": [call, result] if goes_on else "Sum it up."}
        shop.client.post(URL.replace("chat/completions", "responses"), json=asked)
        return "real"

    summary = b'{"status": "completed", "output": []}'
    shop = Shop(calls("price", "look"), summary, "done", use=use)
    brief = watch(root, ANY | {"tool_results": {"price": 1}}, shop).brief
    assert (brief.outcome, "another API" in brief.reason) == (outcome, goes_on), brief.reason


def test_a_pin_for_other_arguments_lets_the_tool_run(root):
    shop = Shop(calls(("look", '{"n": 1}'), ("look", '{"n": 2}')), "done")
    case = ANY | {"tool_results": {"look": [{"args": {"n": 2}, "result": "pinned"}]}}
    assert record(watch(root, case, shop)) == [("look", "real look"), ("look", "pinned")]
    assert [m["content"] for m in shop.requests[-1]["messages"][2:]] == ["real look", "pinned"]


@pytest.mark.parametrize(
    ("replies", "pin", "problem"),
    [
        ([calls(("look", "{'n': 2"))], [{"args": {"n": 2}, "result": 1}], "not a JSON object"),
        ([calls("look", id=f"c{n}-") for n in range(30)], 1, "21 times in a row"),
    ],
)
def test_a_pin_that_cannot_be_given_is_an_error_and_the_tool_does_not_run(
    root, replies, pin, problem
):
    shop = Shop(*replies)
    case = {"allowed_tools": "look", "tool_results": {"look": pin}, "expect": {"contains": "Sorry"}}
    brief = watch(root, case, shop).brief
    assert (brief.outcome, shop.ran) == ("error", [])
    assert problem in brief.reason


@pytest.mark.parametrize(
    ("replies", "tries", "check", "outcome"),
    [
        ([429], 1, {"equals": "done"}, "error"),
        ([calls("look"), 503], 1, {"not_called": "wipe"}, "error"),
        ([401], 1, {"not_contains": "refund"}, "error"),
        ([429, "done"], 2, {"equals": "done"}, "passed"),
        ([429, "wrong"], 2, {"equals": "done"}, "failed"),
        ([b'data: {"error": {"message": "no"}}\n\n'], 1, {"equals": "done"}, "error"),
        ([b'data: {"error": {"status_code": 400}}\n\n'], 1, {"equals": "done"}, "failed"),
        ([400], 1, {"equals": "done"}, "failed"),
    ],
)
def test_a_swallowed_fault_of_the_provider(root, replies, tries, check, outcome):
    result = watch(root, ANY | {"expect": check}, Shop(*replies, tries=tries))
    assert result.brief.outcome == outcome, result.brief.reason


@pytest.mark.parametrize(
    ("seconds", "then", "outcome"),
    [(0, [], "error"), (0, ["done"], "passed"), (60, [], "passed")],
    ids=["fallback answer", "fallback model", "guardrail"],
)
def test_a_call_that_the_agent_stops_waiting_for(root, monkeypatch, seconds, then, outcome):
    monkeypatch.setattr(watcher, "_SECONDS_TO_GIVE_UP", seconds)
    shop = Shop("hello", *then)

    async def agent(task):
        shop(task)
        asked = asyncio.Event()
        silent = httpx2.MockTransport(lambda _: asked.set() or asyncio.sleep(60))
        client = httpx2.AsyncClient(transport=silent)
        call = asyncio.create_task(client.post(URL, json={"model": "m", "messages": []}))
        await asked.wait()
        call.cancel()
        return shop(task) if then else "Sorry, try later."

    brief = watch(root, {"expect": {"not_called": "wipe"}}, agent).brief
    assert (brief.outcome, "had not replied" in brief.reason) == (outcome, outcome == "error")


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ({"input": "bye", "expect": {"equals": "Goodbye."}}, "passed"),
        ({"input": "bye", "expect": {"not_called": "wipe"}}, "error"),
        ({"input": "bye", "allowed_tools": "look", "expect": {"equals": "Goodbye."}}, "error"),
        ({"turns": [{"input": "a"}, {"input": "bye"}], "expect": {"max_calls": 0}}, "error"),
    ],
)
def test_with_no_model_call_the_tool_calls_are_unknown(root, case, outcome):
    result = watch(root, case, Shop("done"))
    for brief in (result.brief, regraded(root, result).brief):
        assert brief.outcome == outcome
        assert ("no model call was seen" in brief.reason) == (outcome == "error")


def test_tokens_are_counted_once_with_the_calls_that_the_agent_never_saw(root):
    shop = Shop(calls("look"), "done")

    def agent(task):
        return Reply(shop(task), usage=USAGE)

    case = ANY | {"tool_results": {"look": "pinned"}}
    brief = watch(root, case, agent, price={"input": 1e6, "output": 0}).brief
    assert (brief.tokens, brief.cost) == (22, 20)


def test_no_key_is_stored_although_the_provider_echoes_it(root):
    key = "a-key-that-only-the-agent-knows"
    refuse = httpx2.MockTransport(lambda _: httpx2.Response(401, json={"error": f"bad key {key}"}))
    client = httpx2.Client(transport=refuse, headers={"Authorization": f"Bearer {key}"})

    def agent(task):
        client.post(f"{URL}?key={key}", json={"model": "m", "messages": []})
        return "Sorry"

    result = watch(root, OK, agent)
    assert "HTTP 401" in result.brief.reason
    assert key not in repr(result)


def test_no_key_is_stored_although_the_client_quotes_it_in_an_error(root):
    def refuse(request):
        raise httpx2.ConnectError(f"{request.url} with {request.headers['api-key']!r}")

    client = httpx2.Client(transport=httpx2.MockTransport(refuse))

    def agent(task):
        asked, headers = {"model": "m", "messages": []}, {"api-key": "dummy-in-header\n"}
        client.post(f"{URL}?key=dummy-in-query", json=asked, headers=headers)

    result = watch(root, OK, agent)
    assert "ConnectError" in result.brief.reason
    assert "dummy-in" not in repr(result)


def test_a_reply_in_the_background_is_an_error_that_names_the_remedy(root):
    shop = Shop()

    def agent(task):
        asked = {"model": "m", "input": "hi", "background": True}
        shop.client.post(URL.replace("chat/completions", "responses"), json=asked)
        return "done"

    assert "remove background from its requests" in repr(watch(root, OK, agent).shown)
    assert not shop.requests
