"""The providers' own clients must read what we make of a reply, and the model what we restore."""

import itertools
import json

import needs

needs.library("openai", "anthropic", "google.genai", "httpx2", "genai_prices")

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai
from model_apis.chat_completions import ChatCompletions
from model_apis.gemini import Gemini
from model_apis.messages import Messages
from model_apis.responses import Responses

from pytest_agentsuite.traffic import prices
from pytest_agentsuite.traffic.apis import Outcome, chat_completions, gemini, messages, responses
from pytest_agentsuite.traffic.apis.wire import Hidden, identify

URL = "http://127.0.0.1:9"
"""Nothing is sent there: every client has a mock transport."""
CALLS = [("a", {"n": 1}), ("a", {"n": 2}), ("b", {"n": 3})]
ASKED = {"role": "user", "content": "hi"}


class Pinning:
    """A transport. The model first calls a pinned tool alone, and then `CALLS`."""

    def __init__(self, model, taken):
        self.model, self.taken, self.hidden, self.heard = model, taken, [], None

    def client(self, library):
        def handle(request):
            url, data = str(request.url), json.loads(request.content)
            stream = data.get("stream") or ":stream" in url
            headers = {"content-type": "text/event-stream" if stream else "application/json"}
            content = self.reply(identify(url, data), data, stream)
            return library.Response(200, headers=headers, content=content)

        return library.Client(transport=library.MockTransport(handle))

    def reply(self, api, request, stream):
        def ask(data, text, calls):
            self.heard = self.model.read(data := api.with_usage(data))
            body = self.model.reply(data, text, calls)
            raw = ("".join(self.model.events(data, body)) if stream else json.dumps(body)).encode()
            return raw, api.read(api.whole(raw))

        if self.hidden:
            return api.for_agent(request, ask(api.restored(request, self.hidden), "ok", [])[0], [])
        raw, first = ask(request, "", [("alone", {})])
        turn = first, [Outcome(first.calls[0], "pin")]
        raw, step = ask(api.answered(request, api.whole(raw), *turn), "Let me look.", CALLS)
        pinned = [Outcome(step.calls[place], "pin") for place in self.taken]
        self.hidden.append(Hidden([turn], step, pinned, request))
        return api.for_agent(request, raw, [outcome.call for outcome in pinned])


def over_chat(transport, stream):
    client = openai.OpenAI(base_url=URL, api_key="dummy", http_client=transport.client(httpx2))
    api, said = client.chat.completions, [ASKED]
    if stream:
        with api.stream(model="m", messages=said) as events:
            assert all(event.chunk.choices for event in events if event.type == "chunk")
            message = events.get_final_completion().choices[0].message
    else:
        message = api.create(model="m", messages=said).choices[0].message
    said.append(message)
    said += [{"role": "tool", "tool_call_id": c.id, "content": "real"} for c in message.tool_calls]
    api.create(model="m", messages=said)
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]


def over_responses(transport, stream, chained=False):
    client = openai.OpenAI(base_url=URL, api_key="dummy", http_client=transport.client(httpx2))
    if stream:
        with client.responses.stream(model="m", input="hi") as events:
            seen, reply = list(events), events.get_final_response()
        assert [event.sequence_number for event in seen] == list(range(len(seen)))
        done = [(e.output_index, e.item.id) for e in seen if e.type == "response.output_item.done"]
        assert done == list(enumerate(item.id for item in reply.output))
    else:
        reply = client.responses.create(model="m", input="hi")
    calls = [item for item in reply.output if item.type == "function_call"]
    told = [{"type": "function_call_output", "call_id": c.call_id, "output": "real"} for c in calls]
    if chained:
        client.responses.create(model="m", input=told, previous_response_id=reply.id)
    else:
        client.responses.create(model="m", input=[ASKED, *reply.output, *told])
    return [(call.name, json.loads(call.arguments)) for call in calls]


def over_a_chain(transport, stream):
    return over_responses(transport, stream, chained=True)


def over_messages(transport, stream):
    http = transport.client(httpx2)
    api = anthropic.Anthropic(base_url=URL, api_key="dummy", http_client=http).messages
    if stream:
        with api.stream(model="m", max_tokens=9, messages=[ASKED]) as events:
            reply = events.get_final_message()
    else:
        reply = api.create(model="m", max_tokens=9, messages=[ASKED])
    calls = [block for block in reply.content if block.type == "tool_use"]
    told = [{"type": "tool_result", "tool_use_id": call.id, "content": "real"} for call in calls]
    said = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": told}]
    api.create(model="m", max_tokens=9, messages=[ASKED, *said])
    return [(call.name, call.input) for call in calls]


def over_gemini(transport, stream):
    options = {"base_url": URL, "httpx_client": transport.client(httpx)}
    client = genai.Client(api_key="dummy", vertexai=False, http_options=options)
    chat = client.chats.create(model="m")
    chunks = list(chat.send_message_stream("hi")) if stream else [chat.send_message("hi")]
    parts = [part for chunk in chunks for part in chunk.parts]
    assert parts[0].thought_signature
    assert chunks[-1].candidates[0].finish_reason == "STOP"
    calls = [part.function_call for part in parts]
    result = genai.types.Part.from_function_response
    chat.send_message([result(name=call.name, response={"result": "real"}) for call in calls])
    return [(call.name, call.args) for call in calls]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("agent", "model"),
    [
        (over_chat, ChatCompletions),
        (over_responses, Responses),
        (over_a_chain, Responses),
        (over_messages, Messages),
        (over_gemini, Gemini),
    ],
)
def test_any_calls_can_be_taken_out_and_put_back(agent, model, stream):
    for taken in (some for size in range(3) for some in itertools.combinations(range(3), size)):
        transport = Pinning(model(), taken)

        got = agent(transport, stream)

        assert got == [call for place, call in enumerate(CALLS) if place not in taken]
        results = [(*call, "pin" if n in taken else "real") for n, call in enumerate(CALLS)]
        assert transport.heard.turns == [[("alone", {}, "pin")], results]


@pytest.mark.parametrize(
    ("api", "model", "name", "host"),
    [
        (chat_completions, ChatCompletions, "gpt-4o", "api.openai.com"),
        (responses, Responses, "gpt-4o", "api.openai.com"),
        (responses, Responses, "gpt-4o", "ours.openai.azure.com"),
        (messages, Messages, "claude-sonnet-4-5", "api.anthropic.com"),
        (messages, Messages, "claude-sonnet-4-5", "aiplatform.googleapis.com"),
        (gemini, Gemini, "gemini-2.5-flash", "generativelanguage.googleapis.com"),
    ],
)
def test_a_streamed_reply_has_a_price(api, model, name, host):
    """The address is only looked up in the list of prices."""
    request = api.with_usage({"model": name, "input": "hi", "stream": True})
    body = model().reply(request, "ok", []) | {"modelVersion": name}
    body = api.whole("".join(model().events(request, body)).encode())
    assert 0 < prices.listed(body, f"https://{host}/v1", api.PRICE_FLAVOR, 10) < 0.001
