"""Model calls that cannot be read are stopped, and a tool's ordinary requests are not."""

import gzip
import json

import httpx2
import pytest
from watched import URL, Attempt, installed, question, reply  # noqa: F401

pytestmark = pytest.mark.usefixtures("installed")


def post(path, **options):
    """The attempt, and whether the request was sent."""
    sent = []

    def handle(request):
        sent.append(request)
        return httpx2.Response(200, json=reply(question()))

    with Attempt().turn() as attempt:
        client = httpx2.Client(transport=httpx2.MockTransport(handle))
        client.post(URL, json=question())
        client.request(options.pop("method", "POST"), f"http://127.0.0.1{path}", **options)
    return attempt, len(sent) == 2


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        ("/model/anthropic.claude-v1:0/invoke", {"messages": []}, "Bedrock"),
        ("/model/arn%3Aaws%2Fx/converse-stream", {"messages": []}, "Bedrock"),
        ("/agents/A1/agentAliases/B2/sessions/s-1/text", {"inputText": "hi"}, "Bedrock Agents"),
        ("/api/chat", question(), "Ollama's /v1"),
        ("/v2/chat", question(tools=[]), "Cohere"),
        ("/v1/threads/t/runs", {"assistant_id": "asst_1"}, "Assistants"),
        ("/v1/threads/t/runs/r/submit_tool_outputs", {"tool_outputs": []}, "Assistants"),
        ("/v1beta/interactions", {"model": "m", "input": "hi"}, "Interactions"),
        ("/v1/conversations", {"agent_id": "a", "inputs": "hi"}, "Mistral"),
    ],
)
def test_another_api_is_stopped_even_after_a_readable_call(path, body, name):
    attempt, sent = post(path, json=body)
    assert not sent
    assert name in attempt.problem
    assert "turn watch off" in attempt.problem


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("/model/amazon.titan-embed-text-v2:0/invoke", {"json": {"inputText": "hi"}}),
        ("/api/chat", {"json": {"channel": "c", "text": "hi"}}),
        ("/v1/chat", {"json": {"message": "hi"}}),
        ("/threads/t/runs", {"json": {"assistant_id": "agent"}}),
        ("/v1/interactions", {"json": {"customer": 7, "input": "phone"}}),
        ("/v1/conversations", {"json": {"items": []}}),
        ("/v1/messages", {"json": {"to": "+1", "text": "hi"}}),
        ("/v1/messages", {"data": {"to": "+1"}}),
        ("/v1/messages", {"files": {"attachment": b"\xff"}}),
        ("/forms/7/responses", {"json": ["yes"]}),
        ("/rooms/7/messages", {"content": b"\xff", "headers": {"content-encoding": "br"}}),
        ("/v1/embeddings", {"json": {"model": "m", "input": "hi"}}),
        ("/v1/responses", {"method": "GET"}),
        ("/prices/realtime", {"method": "GET", "headers": {"upgrade": "websocket"}}),
    ],
)
def test_an_ordinary_request_is_sent(path, options):
    attempt, sent = post(path, **options)
    assert (sent, attempt.problem, attempt.said) == (True, "", ["hi"])


def test_a_compressed_request_is_read_or_stopped():
    body = gzip.compress(json.dumps(question()).encode())
    attempt, sent = post("/chat/completions", content=body, headers={"content-encoding": "gzip"})
    assert (sent, attempt.said) == (True, ["hi", "hi"])
    attempt, sent = post("/chat/completions", content=b"\xff", headers={"content-encoding": "zstd"})
    assert not sent
    assert "send plain JSON" in attempt.problem


def test_a_signed_request_is_never_changed():
    bodies = []

    def handle(request):
        bodies.append(json.loads(request.content))
        return httpx2.Response(200, json=reply(bodies[-1]))

    signed = {"Authorization": "AWS4-HMAC-SHA256 dummy"}
    client = httpx2.Client(transport=httpx2.MockTransport(handle), headers=signed)
    asked = [question(stream=True), question("call price")]
    with Attempt().turn() as attempt:
        assert [client.post(URL, json=body).status_code for body in asked] == [200, 400]
    assert bodies == asked
    assert "AWS credentials have signed" in attempt.problem
