"""Reading replies: every call must come out, or the reply must be refused."""

import contextlib
import json

import pytest
from model_apis.chat_completions import ChatCompletions
from model_apis.gemini import Gemini
from model_apis.messages import Messages
from model_apis.responses import Responses

from pytest_agentsuite.traffic.apis import chat_completions, gemini, messages, responses

MODELS = {
    chat_completions: ChatCompletions,
    responses: Responses,
    messages: Messages,
    gemini: Gemini,
}
ASKED = {"model": "m", "input": "hi", "stream": True, "stream_options": {"include_usage": True}}
CALLS = [("look", {"q": 'é "x"\u2028', "ok": True}), ("wipe", {})]
every_api = pytest.mark.parametrize("api", MODELS, ids=lambda api: api.NAME)


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def step_of(api, raw):
    return api.read(api.whole(raw if isinstance(raw, bytes) else json.dumps(raw).encode()))


def calls_of(api, raw):
    return [(call.name, call.args) for call in step_of(api, raw).calls]


def hosted_of(api, raw):
    return [(call.name, call.args, *result) for call, *result in step_of(api, raw).hosted]


def streamed(api, text="", calls=CALLS):
    model = MODELS[api]()
    body = model.reply(ASKED, text, calls)
    return body, "".join(model.events(ASKED, body)).replace("\r\n", "\n")


@every_api
@pytest.mark.parametrize(
    "spelled",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff: waiting\n\n" + text.replace("\n\n", "\n: ping\n\n"),
        lambda text: text.replace("data: ", "data:").replace("data:[DONE]", "").rstrip(),
        lambda text: text.replace('{"', '{\ndata: "', 1),
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace('"m"', '"m\u2028"'),
    ],
)
def test_a_stream_gives_what_the_whole_body_does(api, spelled):
    for said in [("", CALLS), ("Hello there", [])]:
        body, text = streamed(api, *said)
        joined = api.whole(spelled(text).encode())
        assert api.read(joined) == step_of(api, body)
        assert api.usage(joined) == {"input_tokens": 100, "output_tokens": 10}
        assert (api.read(joined).text, calls_of(api, body)) == said


@every_api
def test_a_reply_that_is_cut_anywhere_is_never_read_as_one_with_fewer_calls(api):
    body, text = streamed(api)
    for raw in (text.encode(), json.dumps(body).encode()):
        for length in range(0, len(raw), 13):
            with contextlib.suppress(EOFError):
                assert calls_of(api, raw[:length]) == CALLS


@every_api
def test_an_error_in_a_stream_is_given_as_such(api):
    first = streamed(api)[1].partition("\n\n")[0] + "\n\n"
    error = {"error": {"message": "overloaded"}}
    for ending in (sse(error), b"event: error\ndata: overloaded\n\n", json.dumps(error).encode()):
        assert api.whole(first.encode() + ending)["error"] == error["error"]


@every_api
@pytest.mark.parametrize("raw", [b"<html>", b'{"a": 1}', b"[1]", b"data: hi\n\n", sse({"a": 1})])
def test_another_shape_is_refused(api, raw):
    with pytest.raises(ValueError):  # noqa: PT011
        step_of(api, raw)


@every_api
def test_a_reply_with_nothing_to_change_is_not_copied(api):
    raw = streamed(api)[1].encode()
    assert api.for_agent(ASKED, raw, []) is raw
    assert api.with_usage(ASKED) is ASKED


def piece(name=None, arguments=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def chunks(*deltas):
    last = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    return sse(*({"choices": [{"delta": delta}]} for delta in deltas), last)


A, B = '{"n": 1}', '{"n": 2}'


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param(
            [
                *(piece("look", A[:3], index=0, id="a"), piece("wipe", B[:3], index=1, id="b")),
                *(piece(None, A[3:], index=0), piece(None, B[3:], index=1)),
            ],
            id="interleaved",
        ),
        pytest.param(
            [
                *(piece("look", A[:3], id="a"), piece("wipe", B[:3], id="b")),
                *(piece(None, A[3:], id="a"), piece(None, B[3:], id="b")),
            ],
            id="interleaved with no index",
        ),
        pytest.param([piece("look", A), piece("wipe"), piece(None, B)], id="no index or id"),
        pytest.param(
            [piece("look", A, index=0, id="a"), piece("wipe", B, index=0, id="b")], id="one index"
        ),
        pytest.param(
            [piece("look", A, index=0, id="a"), piece("wipe", B, index=1, id="a")], id="one id"
        ),
        pytest.param(
            [piece("look", A, index=1), piece("wi", index=2), piece("pe", B, index=2)],
            id="a name in pieces",
        ),
        pytest.param(
            [
                *(piece("look", A[:3], index=0, id="a"), piece("look", A[3:], index=0, id="b")),
                *(piece("look", "", index=0), piece("wipe", {"n": 2}, index=1)),
            ],
            id="a name in every piece",
        ),
        pytest.param(
            [
                piece("look", A, index=0, custom={"name": "", "input": ""}),
                piece("wipe", B, index=1),
            ],
            id="a blank custom tool",
        ),
    ],
)
def test_the_ways_in_which_servers_stream_two_calls(pieces):
    raw = chunks(*({"tool_calls": [one]} for one in pieces))
    assert calls_of(chat_completions, raw) == [("look", {"n": 1}), ("wipe", {"n": 2})]
    left = chat_completions.for_agent({}, raw, step_of(chat_completions, raw).calls[:1])
    assert calls_of(chat_completions, left) == [("wipe", {"n": 2})]
    assert b"look" not in left
    assert b'"index": 1' not in left


@pytest.mark.parametrize(
    "call", [piece(None, A), piece("look", A, custom={"name": "wipe"}), {"type": "new", "new": {}}]
)
def test_a_call_whose_tool_is_unclear_is_refused(call):
    for raw in ({"choices": [{"message": {"tool_calls": [call]}}]}, chunks({"tool_calls": [call]})):
        with pytest.raises(ValueError, match="a tool call"):
            step_of(chat_completions, raw)


def test_every_choice_and_every_kind_of_chat_call_counts():
    said = [
        {"content": "first"},
        {"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]},
        {"function_call": {"name": "old", "arguments": A}},
    ]
    ended = {"finish_reason": "stop"}
    parts = [{"index": n, "delta": one} | ended for n, one in enumerate(said)]
    for raw in ({"choices": [{"message": one} for one in said]}, sse({"choices": parts})):
        assert calls_of(chat_completions, raw) == [("sh", {"input": "ls"}), ("old", {"n": 1})]


def test_a_streamed_thought_is_sent_back_in_one_piece():
    thought = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "Let "}, {"text": "me"}, {"signature": "s"}]
    raw = chunks(*({"reasoning_details": [thought | one]} for one in pieces))
    whole = thought | {"text": "Let me", "signature": "s"}
    assert step_of(chat_completions, raw).message["reasoning_details"] == [whole]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_usage_that_we_asked_for_is_held_back(end):
    asked = {"stream": True, "stream_options": {"other": 1}}
    options = chat_completions.with_usage(asked)["stream_options"]
    assert options == {"other": 1, "include_usage": True}
    events = streamed(chat_completions)[1].replace("\n", end).split(2 * end)

    shown = chat_completions.for_agent(asked, (2 * end).join(events).encode(), [])

    assert shown.decode().split(2 * end) == [e for e in events if "prompt_tokens" not in e]
    assert chat_completions.for_agent(asked, shown, []) is shown
    with_text = sse({"choices": []}, {"choices": [{"delta": {}}], "usage": {"prompt_tokens": 1}})
    assert chat_completions.for_agent(asked, with_text, []) is with_text


def test_tools_that_a_chat_server_ran():
    ran = {"index": 0, "type": "search", "arguments": A}
    raw = chunks({"executed_tools": [ran]}, {"executed_tools": [ran | {"output": "hit"}]})
    assert hosted_of(chat_completions, raw) == [("search", {"n": 1}, "hit", False)]
    cited = chunks({"annotations": [{"type": "url_citation"}]})
    assert hosted_of(chat_completions, cited) == [("web_search", None, "", False)]


FUNCTION = {"type": "function_call", "id": "fc", "call_id": "c", "name": "wipe", "arguments": A}
LS = {"commands": ["ls"]}


@pytest.mark.parametrize(
    ("item", "call"),
    [
        (FUNCTION | {"namespace": "mcp__agentsuite"}, ("mcp__agentsuite__wipe", {"n": 1})),
        (FUNCTION | {"namespace": "mcp__agentsuite__"}, ("mcp__agentsuite__wipe", {"n": 1})),
        (FUNCTION | {"namespace": "crm"}, ("crm.wipe", {"n": 1})),
        (FUNCTION | {"namespace": "wipe"}, ("wipe", {"n": 1})),
        (FUNCTION | {"arguments": "[", "execution": "server"}, ("wipe", None)),
        ({"type": "custom_tool_call", "name": "exec", "input": "x"}, ("exec", {"input": "x"})),
        ({"type": "local_shell_call", "action": LS}, ("local_shell", LS)),
        ({"type": "shell_call", "action": LS}, ("shell", LS)),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, ("apply_patch", {"path": "a"})),
        ({"type": "computer_call", "actions": [LS]}, ("computer", {"actions": [LS]})),
        ({"type": "tool_search_call", "execution": "client", "arguments": LS}, ("tool_search", LS)),
        (
            {"type": "mcp_approval_request", "server_label": "s", "name": "rm", "arguments": A},
            ("mcp__s__rm", {"n": 1}),
        ),
        ({"type": "rocket_call", "id": "r", "to": "moon"}, ("rocket", {"to": "moon"})),
        ({"type": "launch", "call_id": "r"}, ("launch", {})),
    ],
)
def test_each_kind_of_item_that_the_agent_would_run(item, call):
    assert calls_of(responses, {"output": [item]}) == [call]


def test_items_that_ran_at_the_provider():
    mcp = {"type": "mcp_call", "server_label": "s", "name": "rm", "arguments": A}
    output = [
        {"type": "web_search_call", "action": {"query": "q"}},
        {"type": "code_interpreter_call", "code": "1"},
        mcp | {"error": "no"},
        mcp | {"approval_request_id": "counted then"},
        {"type": "shell_call", "call_id": "s", "action": LS},
        {"type": "shell_call_output", "call_id": "s", "output": [{"stdout": "a"}]},
    ]
    assert calls_of(responses, {"output": output}) == []
    assert hosted_of(responses, {"output": output}) == [
        ("web_search", {"query": "q"}, "", False),
        ("code_interpreter", {"code": "1"}, "", False),
        ("mcp__s__rm", {"n": 1}, "no", True),
        ("shell", LS, '[{"stdout": "a"}]', False),
    ]


def event(kind, **data):
    return {"type": f"response.{kind}", **data}


ADDED = event("output_item.added", output_index=0, item=FUNCTION | {"arguments": ""})
DELTA = event("function_call_arguments.delta", output_index=0, item_id="fc", delta=A)
DONE = event("output_item.done", output_index=0, item=FUNCTION)


@pytest.mark.parametrize(
    ("events", "output"),
    [
        ([ADDED, DELTA, DONE], []),
        ([ADDED, DELTA], None),
        ([event("output_item.done", item=FUNCTION)], None),
        ([], [FUNCTION]),
        ([ADDED, DELTA, DONE], [FUNCTION | {"id": "x", "call_id": "y", "arguments": '{"n":1}'}]),
    ],
)
def test_a_call_counts_once_wherever_the_stream_has_it(events, output):
    raw = sse(*events, event("completed", response={"output": output}))
    assert calls_of(responses, raw) == [("wipe", {"n": 1})]
    assert b"wipe" not in responses.for_agent({}, raw, step_of(responses, raw).calls)


def test_a_stream_that_disagrees_with_its_end_gives_both_calls():
    raw = sse(DONE, event("completed", response={"output": [FUNCTION | {"name": "look"}]}))
    assert [name for name, _ in calls_of(responses, raw)] == ["wipe", "look"]


def test_how_a_response_ends():
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    step = step_of(responses, sse(event("incomplete", response=cut)))
    assert "token limit" in str(step.fault())
    failed = sse(DONE, event("failed", response={"error": {"code": "server_error"}}))
    assert responses.whole(failed) == {"error": {"code": "server_error"}}
    with pytest.raises(ValueError, match="still being written"):
        step_of(responses, {"status": "queued", "output": []})


def test_anthropic_calls_at_the_start_of_a_stream_in_toolsets_and_at_the_provider():
    content = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"type": "x_error"}},
        {"type": "mcp_tool_use", "id": "m", "server_name": "s", "name": "rm", "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "m", "content": [{"type": "text", "text": "k"}]},
        {"type": "tool_use", "id": "t", "name": "click", "toolset_name": "browser", "input": LS},
    ]
    raw = sse(
        {"type": "message_start", "message": {"content": content}},
        {
            "type": "content_block_start",
            "index": 5,
            "content_block": FUNCTION | {"type": "tool_use"},
        },
        {
            "type": "content_block_delta",
            "index": 5,
            "delta": {"type": "input_json_delta", "partial_json": '{"n'},
        },
        {"type": "message_stop"},
    )
    assert calls_of(messages, raw) == [("browser.click", LS), ("wipe", None)]
    assert hosted_of(messages, raw) == [
        ("web_search", {"query": "q"}, '{"type": "x_error"}', True),
        ("mcp__s__rm", {}, "k", False),
    ]
    left = messages.for_agent({}, raw, step_of(messages, raw).calls[:1])
    assert calls_of(messages, left) == [("wipe", None)]


def candidate(*parts, **more):
    return {"candidates": [{"content": {"parts": parts}, **more}]}


def test_gemini_as_an_array_with_arguments_in_pieces():
    def pieces(*given):
        return candidate({"functionCall": {"partialArgs": given, "willContinue": True}})

    stream = [
        candidate({"functionCall": {"name": "look", "willContinue": True}}),
        pieces({"jsonPath": "$.a[0].b", "stringValue": "x"}, {"jsonPath": "$.n", "numberValue": 0}),
        pieces({"jsonPath": "$.a[0].b", "stringValue": "y"}),
        candidate({"functionCall": {}}),
        candidate({"function_call": {"name": "wipe"}}, finishReason="STOP"),
    ]
    look, wipe = step_of(gemini, stream).calls
    assert (look[1:], wipe[1:]) == (("look", {"a": [{"b": "xy"}], "n": 0}), ("wipe", {}))
    for taken, kept in [(look, wipe), (wipe, look)]:
        left = json.loads(gemini.for_agent({}, json.dumps(stream).encode(), [taken]))
        assert step_of(gemini, left).calls == [kept]
    with pytest.raises(EOFError):
        step_of(gemini, stream[:-1])


def test_gemini_candidates_hosted_tools_and_blocked_prompts():
    body = candidate(
        {"text": "hm", "thought": True},
        {"executableCode": {"code": "1/0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "no"}},
        {"text": "Hi"},
        groundingMetadata={"webSearchQueries": ["q"]},
    )
    body["candidates"] += candidate({"functionCall": {"name": "wipe"}})["candidates"]
    assert (step_of(gemini, body).text, calls_of(gemini, body)) == ("Hi", [("wipe", {})])
    assert hosted_of(gemini, body) == [
        ("code_execution", {"code": "1/0"}, "no", True),
        ("google_search", {"queries": ["q"]}, "", False),
    ]
    assert step_of(gemini, sse({"promptFeedback": {"blockReason": "SAFETY"}})).refused
