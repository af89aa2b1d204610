"""The contract suite proves something only if its model refuses what a provider would."""

import pytest
from model_apis import Refused
from model_apis.chat_completions import ChatCompletions
from model_apis.gemini import Gemini
from model_apis.messages import Messages
from model_apis.responses import Responses

CALLS = [("look", {"key": "a"}), ("price", {"key": "b"})]
ASKED = {"role": "user", "content": "hi"}


def second_request(api):
    """The reply's parts, their results, and a function that makes a request of the two."""
    reply = api.reply({"model": "m", "input": "hi"}, "", CALLS)
    if isinstance(api, ChatCompletions):
        said = reply["choices"][0]["message"]["tool_calls"]
        told = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in said]
        turn = {"role": "assistant", "tool_calls": said}
        return said, told, lambda: {"messages": [ASKED, turn, *told]}
    if isinstance(api, Responses):
        said, result = reply["output"], {"type": "function_call_output", "output": "ok"}
        told = [result | {"call_id": call["call_id"]} for call in said[1:]]
        return said, told, lambda: {"input": [ASKED, *said, *told]}
    if isinstance(api, Messages):
        said = reply["content"]
        told = [{"type": "tool_result", "tool_use_id": b["id"], "content": "ok"} for b in said[1:]]
        turn = [{"role": "assistant", "content": said}, {"role": "user", "content": told}]
        return said, told, lambda: {"messages": [ASKED, *turn]}
    turn = reply["candidates"][0]["content"]
    told = [{"functionResponse": {"name": name, "response": {"result": "ok"}}} for name, _ in CALLS]
    contents = [{"parts": [{"text": "hi"}]}, turn, {"parts": told}]
    return turn["parts"], told, lambda: {"contents": contents}


@pytest.mark.parametrize("kind", [ChatCompletions, Responses, Messages, Gemini])
@pytest.mark.parametrize(("side", "index"), [(0, 0), (0, -1), (1, -1)])
def test_no_reasoning_call_or_result_may_be_dropped(kind, side, index):
    *sides, request = second_request(api := kind())
    assert api.read(request()).results == ["ok", "ok"]
    del sides[side][index]
    with pytest.raises(Refused):
        api.read(request())


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        (Responses, "encrypted_content"),
        (Messages, "thinking"),
        (Messages, "signature"),
        (Gemini, "thoughtSignature"),
    ],
)
def test_reasoning_may_not_be_altered(kind, field):
    said, _, request = second_request(api := kind())
    said[0][field] += "x"
    with pytest.raises(Refused):
        api.read(request())


def test_an_earlier_response_must_exist():
    with pytest.raises(Refused):
        Responses().read({"previous_response_id": "resp_0", "input": "hi"})
