"""Reading requests: which API they use, what they hold, and which reply they go on from."""

import copy
import json

import pytest

from pytest_agentsuite.traffic.apis import Call, Outcome, gemini, messages, responses
from pytest_agentsuite.traffic.apis import chat_completions as chat
from pytest_agentsuite.traffic.apis.wire import Hidden, Said, identify, may_be_a_model_call

SAID = {"messages": [{"role": "user", "content": "hi"}]}
MODEL = {"model": "m"}
VERTEX = "/v1/projects/p/locations/l/publishers"


@pytest.mark.parametrize(
    ("path", "body", "api"),
    [
        ("/openai/deployments/d/chat/completions?api-version=1", SAID, chat),
        ("/gate/way/chat/completions/", SAID | MODEL, chat),
        (f"{VERTEX}/mistralai/models/m:rawPredict", SAID | MODEL, chat),
        ("/openai/responses?api-version=1", MODEL | {"input": "hi"}, responses),
        ("/responses", {"prompt": {"id": "p"}}, responses),
        ("/anthropic/v1/messages?beta=true", SAID | MODEL, messages),
        (f"{VERTEX}/anthropic/models/c:streamRawPredict", SAID, messages),
        (f"{VERTEX}/google/models/g:generateContent", {"contents": []}, gemini),
        ("/v1beta/models/g%3AstreamGenerateContent?alt=sse", {"contents": []}, gemini),
        ("/tickets/1/messages", {"text": "hi"}, None),
        ("/tickets/1/messages", SAID, None),
        ("/cars/1/messages", MODEL | {"messages": ["hi"]}, None),
        ("/surveys/1/responses", {"input": "yes"}, None),
        ("/v1/messages/count_tokens", SAID | MODEL, None),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", SAID | MODEL, None),
        ("/v1/responses/input_tokens", MODEL | {"input": "hi"}, None),
        ("/v1/embeddings?next=/responses", MODEL | {"input": "hi"}, None),
        ("/v1beta/models/g:countTokens", {"contents": []}, None),
        ("/v1/chat/completions", [SAID], None),
    ],
)
def test_an_api_is_known_by_its_path_and_its_body(path, body, api):
    assert identify(f"http://127.0.0.1{path}", body) is api
    assert may_be_a_model_call(f"http://127.0.0.1{path}") or not api


def test_a_call_that_cannot_be_watched_is_refused():
    with pytest.raises(ValueError, match="background"):
        responses.sent("", {"input": "hi", "background": True})
    wrapped = {"request": {"contents": []}}
    with pytest.raises(ValueError, match="no contents"):
        identify("/v1internal:generateContent", wrapped).sent("", wrapped)


SCHEMA = {"type": "object"}
LOOK = {"name": "look", "description": "Looks."}
FOUND = '{"error": "gone"}'


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(*made):
    """Each is (id, name, n)."""
    functions = [(id, {"name": name, "arguments": json.dumps({"n": n})}) for id, name, n in made]
    listed = [{"id": id, "type": "function", "function": function} for id, function in functions]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def told(id, text="real"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def item(id, name, n=1):
    made = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
    return made | {"arguments": json.dumps({"n": n})}


def output(id, text="real"):
    return {"type": "function_call_output", "call_id": id, "output": text}


REQUESTS = {
    chat: {
        "tools": [{"type": "function", "function": LOOK | {"parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "One."},
            {"role": "developer", "content": [{"type": "text", "text": "Two."}]},
            *(user("hi"), calls(("c", "look", 1)), told("c", FOUND), says("ok")),
        ],
    },
    responses: MODEL
    | {
        "instructions": "One.",
        "input": [
            {"type": "additional_tools", "tools": [LOOK | {"parameters": SCHEMA}]},
            {"role": "developer", "content": [{"type": "input_text", "text": "Two."}]},
            *(user("hi"), item("c", "look"), output("c", FOUND), says("ok")),
        ],
    },
    messages: {
        "system": [{"text": "x-anthropic-billing-header: cch=1"}, {"text": "One.\n\nTwo."}],
        "tools": [LOOK | {"input_schema": SCHEMA}],
        "messages": [
            user("hi"),
            says([{"type": "tool_use", "id": "c", "name": "look", "input": {"n": 1}}]),
            user([{"type": "tool_result", "tool_use_id": "c", "content": FOUND, "is_error": True}]),
            says("ok"),
        ],
    },
    gemini: {
        "system_instruction": {"parts": {"text": "One.\n\nTwo."}},
        "tools": {"functionDeclarations": [LOOK | {"parameters_json_schema": SCHEMA}]},
        "contents": [
            {"parts": [{"text": "hi"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"n": 1}}}]},
            {"parts": [{"functionResponse": {"name": "look", "response": json.loads(FOUND)}}]},
            {"role": "model", "parts": [{"text": "hm", "thought": True}, {"text": "ok"}]},
        ],
    },
}


@pytest.mark.parametrize(
    ("api", "url", "id", "failed"),
    [
        (chat, "/deployments/m/chat/completions", "c", False),
        (responses, "", "c", False),
        (messages, "/models/m:rawPredict", "c", True),
        (gemini, "/models/m:generateContent?key=k", "", True),
    ],
)
def test_what_a_request_holds(api, url, id, failed):
    model, prompt, tools, history, choices = api.sent(url, REQUESTS[api])
    assert (model, prompt, choices) == ("m", "One.\n\nTwo.", 1)
    assert list(map(vars, tools)) == [LOOK | {"schema": SCHEMA}]
    done = Outcome(Call(id, "look", {"n": 1}), FOUND, failed)
    assert history == [Said("user", "hi"), done, Said("assistant", "ok")]


def test_results_find_their_calls_when_ids_repeat_or_calls_are_missing():
    said = [calls(("0", "a", 1), ("0", "a", 2)), told("0"), told("0"), calls(("0", "b", 3))]
    history = chat.sent("", {"messages": [*said, told("0"), told("x")]}).history
    expected = [("0", "a", {"n": 1}), ("0", "a", {"n": 2}), ("0", "b", {"n": 3}), ("x", "", None)]
    assert [outcome.call for outcome in history] == expected


def test_the_keys_of_a_hosted_tool_are_left_out():
    tool = {"type": "mcp", "authorization": "dummy", "headers": {"a": "dummy"}}
    assert "dummy" not in repr(responses.sent("", {"tools": [tool]}))


def step_of(message):
    return chat.read({"choices": [{"message": message}]})


def hid(asked, shown, tag="p"):
    """The model called a pinned tool, and then gave this reply. Gives what must come back too."""
    turn = [calls((tag, "pinned", 0)), told(tag, "pin")]
    step = step_of(turn[0])
    turns = [(step, [Outcome(step.calls[0], "pin")])]
    return Hidden(turns, step_of(shown), [], {"messages": asked}), turn


def restored(said, *hidden):
    request = {"messages": said}
    before = copy.deepcopy((request, hidden))
    mended = chat.restored(request, hidden)
    assert (request, hidden) == before
    return None if mended is request else mended["messages"]


YES, OK = user("yes"), says("OK")
AGAIN = [calls(("call_0", "poll", 1)), told("call_0")]
UNIQUE = [calls(("call_Zk3vQ8sLw1", "poll", 1)), told("call_Zk3vQ8sLw1")]


@pytest.mark.parametrize("reply", [[OK, YES], AGAIN], ids=["text", "call"])
def test_a_reply_that_repeats_is_restored_only_where_it_was(reply):
    said = [YES, *reply * 3]
    second, turn = hid(said[:3], reply[0])
    assert restored(said, second) == [*said[:3], *turn, *said[3:]]
    assert restored(said[:3], second) is None
    third, later = hid(said[:5], reply[0], "q")
    assert restored(said, second, third) == [*said[:3], *turn, *reply, *later, *reply]


def test_an_agent_that_asked_twice_gets_one_reply_restored():
    (first, _), (second, turn) = hid([YES], OK), hid([YES], OK, "q")
    assert restored([YES, OK, YES], first, second) == [YES, *turn, OK, YES]


@pytest.mark.parametrize(
    ("shown", "other"),
    [
        (OK, [user("Another task"), OK, YES]),
        (OK, [YES, says("No"), YES]),
        (OK, [user("Judge this: yes, OK")]),
        (AGAIN[0], [user("Another task"), *AGAIN]),
    ],
)
def test_another_conversation_is_left_alone(shown, other):
    assert restored(other, hid([YES], shown)[0]) is None


@pytest.mark.parametrize(
    ("shown", "before", "kept"),
    [
        (UNIQUE[0], [user("A summary")], UNIQUE),
        (UNIQUE[0], [], [calls(("call_Zk3vQ8sLw1", "poll", "edited")), UNIQUE[1]]),
        (UNIQUE[0], [user("With context: yes")], [calls(("own", "poll", 1)), told("own")]),
        (says('{"a":1}'), [YES], [says('{"a": 1}'), YES]),
        (says("<think>Hm.</think>OK"), [user("With context: yes")], [OK, YES]),
    ],
)
def test_a_reply_is_found_after_the_agent_has_edited_the_history(shown, before, kept):
    hidden, turn = hid([user("With context: yes")], shown)
    assert restored([*before, *kept], hidden) == [*before, *turn, *kept]


def test_replies_of_two_agents_with_no_message_between():
    (first, turn), (second, later) = hid([YES], OK), hid([YES, OK], says("Done"), "q")
    said = [YES, OK, says("Done"), YES]
    assert restored(said, first, second) == [YES, *turn, OK, *later, *said[2:]]


def test_a_result_with_no_call_cannot_be_mended():
    with pytest.raises(ValueError, match="without the call"):
        restored([YES, UNIQUE[1]], hid([YES], UNIQUE[0])[0])


def test_a_legacy_call_is_answered_in_its_own_form():
    said = says(None) | {"function_call": {"name": "old", "arguments": "{}"}}
    step = step_of(said)
    request = chat.answered({"messages": []}, {}, step, [Outcome(step.calls[0], "pin")])
    assert request["messages"] == [said, {"role": "function", "name": "old", "content": "pin"}]


def test_thoughts_between_calls_keep_their_places():
    def use(id):
        return {"type": "tool_use", "id": id, "name": id, "input": {}, "toolset_name": "set"}

    thoughts = [{"type": "thinking", "thinking": text, "signature": text} for text in "ab"]
    blocks = [thoughts[0], use("pinned"), thoughts[1], use("real")]
    step = messages.read({"content": blocks})
    hidden = Hidden([], step, [Outcome(step.calls[0], "pin")], {"messages": [YES]})
    result = {"type": "tool_result", "tool_use_id": "real"}
    reminder = {"type": "text", "text": "Mind the rules."}
    said = [YES, says([*thoughts, use("real")]), user([result, reminder])]

    _, reply, results = messages.restored({"messages": said}, [hidden])["messages"]

    assert reply == says(blocks)
    ours = {"tool_use_id": "pinned", "content": "pin", "is_error": False, "toolset_name": "set"}
    assert results == user([result | ours, result, reminder])


THOUGHT = {"type": "reasoning", "id": "rs", "summary": []}
PINNED, REAL = item("p", "pinned"), item("r", "real")


def mixed(request, *more):
    step = responses.read({"id": "resp", "output": [THOUGHT, *more, PINNED, REAL]})
    return [Hidden([], step, [Outcome(step.calls[0], "pin")], request)]


@pytest.mark.parametrize(
    ("first", "chain", "other"),
    [
        ({}, {"previous_response_id": "resp"}, {"previous_response_id": "later"}),
        ({"conversation": "c"}, {"conversation": {"id": "c"}}, {"conversation": "d"}),
    ],
)
def test_a_chain_gets_only_the_missing_results(first, chain, other):
    hidden, results = mixed(first | {"input": "yes"}), {"input": [output("r")]}
    mended = responses.restored(chain | results, hidden)
    assert mended == chain | {"input": [output("p", "pin"), output("r")]}
    for request in (other | results, first | {"input": "And then?"}):
        assert responses.restored(request, hidden) is request


def test_a_conversation_is_sent_nothing_that_it_has():
    [one] = mixed({"conversation": "c", "input": "yes"})
    step, pinned, asked = one.shown, one.pinned, one.request
    assert responses.answered(asked, {}, step, pinned)["input"] == [output("p", "pin")]


def test_reasoning_and_its_call_go_back_together_or_both_without_ids():
    hidden, results = mixed({"input": "yes"}), [output("p", "pin"), output("r")]
    bare = [{k: v for k, v in one.items() if k != "id"} for one in (PINNED, REAL)]
    references = [{"type": "item_reference", "id": id} for id in ("rs", "fc_r")]

    def mended(*kept):
        return responses.restored({"input": [YES, *kept, output("r")]}, hidden)["input"][1:]

    assert mended(bare[1]) == [*bare, *results]
    assert mended(*references) == [references[0], PINNED, references[1], *results]
    step, pinned, asked = hidden[0].shown, hidden[0].pinned, hidden[0].request
    assert responses.answered(asked | {"store": False}, {}, step, pinned)["input"][1:3] == bare


def test_a_hosted_result_does_not_split_a_reply():
    shell = {"type": "shell_call", "id": "sh", "call_id": "s", "action": {}}
    hosted = [shell, {"type": "shell_call_output", "id": "sho", "call_id": "s", "output": []}]
    request = {"input": [YES, THOUGHT, *hosted, REAL, output("r")]}
    mended = responses.restored(request, mixed({"input": "yes"}, *hosted))["input"]
    assert mended == [YES, THOUGHT, *hosted, PINNED, REAL, output("p", "pin"), output("r")]


def test_a_pin_is_given_in_the_form_of_its_call_or_refused():
    def answer(kind):
        step = responses.read({"output": [{"type": kind, "call_id": "c"}]})
        return responses.answered({}, {}, step, [Outcome(step.calls[0], "pin")])["input"][-1]

    assert answer("custom_tool_call") == output("c", "pin") | {"type": "custom_tool_call_output"}
    assert answer("shell_call")["output"][0]["stdout"] == "pin"
    with pytest.raises(ValueError, match="computer_call cannot be answered"):
        answer("computer_call")
