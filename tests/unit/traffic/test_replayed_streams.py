"""A taped reply is written back as the stream that it came in."""

import json

import pytest
from model_tapes import Session

from pytest_agentsuite.traffic.apis import chat_completions, gemini, messages, responses

STREAM = {"model": "m", "stream": True}
GEMINI = "/v1beta/models/m:streamGenerateContent"
CITED = {"type": "url_citation", "url": "u"}


def choice(index, reason="stop", **message):
    return {"index": index, "finish_reason": reason, "message": {"role": "assistant"} | message}


def call(id, args):
    return {"id": id, "type": "function", "function": {"name": "look", "arguments": args}}


THOUGHTS = [{"type": "reasoning.text", "text": t, "signature": t} for t in "ab"]
BODIES = {
    chat_completions: {
        "model": "m",
        "choices": [
            choice(0, content="<think>a</think>b", reasoning_details=THOUGHTS, annotations=[CITED])
            | {"logprobs": {"content": [{"token": "b"}]}},
            choice(1, "tool_calls", content=None, tool_calls=[call("a", "{}"), call("b", "")]),
        ],
        "usage": {"prompt_tokens": 3, "completion_tokens": 2},
    },
    messages: {
        "content": [
            {"type": "thinking", "thinking": "a", "signature": "s"},
            {"type": "redacted_thinking", "data": "d"},
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": "é"}},
            {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
            {"type": "text", "text": "b", "citations": [CITED]},
            {"type": "compaction", "content": "so far"},
            {"type": "tool_use", "id": "t", "name": "look", "input": {}},
        ],
        "stop_reason": "tool_use",
        "context_management": {"applied_edits": []},
        "usage": {"input_tokens": 3, "output_tokens": 2},
    },
    responses: {
        "status": "incomplete",
        "output": [
            {"type": "reasoning", "id": "r", "encrypted_content": "sealed"}
            | {"summary": [{"type": "summary_text", "text": "a"}]},
            {"type": "code_interpreter_call", "id": "c", "code": "1", "status": "completed"},
            {"type": "message", "id": "m", "role": "assistant"}
            | {"content": [{"type": "output_text", "text": "b", "annotations": [CITED]}]},
            {"type": "function_call", "id": "f", "call_id": "a", "name": "look", "arguments": "{}"},
        ],
    },
    gemini: {
        "candidates": [
            {"index": n, "finishReason": "STOP", "content": {"role": "model", "parts": [part]}}
            for n, part in enumerate([{"text": "a"}, {"text": "b", "thoughtSignature": "s"}])
        ],
        "usageMetadata": {"promptTokenCount": 3},
    },
}


def events_in(raw):
    return [json.loads(line[6:]) for line in raw.splitlines() if line.startswith(b"data: {")]


def stream(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


@pytest.mark.parametrize("api", BODIES, ids=lambda api: api.NAME)
def test_nothing_is_lost(api):
    got = api.replayed(f"{GEMINI}?alt=sse", STREAM, BODIES[api])
    assert got.form == "events"
    assert api.whole(got.written(got.events)) == BODIES[api]
    assert api.replayed("", {}, BODIES[api])[:2] == ("whole", [BODIES[api]])


@pytest.mark.parametrize("query", ["?alt=sse", ""])
def test_gemini_is_cut_into_the_same_chunks(query):
    signed = {"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "s"}
    pieces = [[{"text": "a", "thought": True}], [{"text": "bc"}], [{"text": "d"}]]
    pieces += [[{"text": "ef"}, signed], [{"text": ""}]]
    chunks = [{"candidates": [{"content": {"parts": parts}}]} for parts in pieces]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    request, path = {"contents": []}, GEMINI + query
    (recorded := Session()).ask(request, stream(chunks) if query else chunks, path=path)
    raw = Session(recorded).ask(request, path=path).body
    again = events_in(raw) if query else json.loads(raw)
    assert [chunk["candidates"][0]["content"]["parts"] for chunk in again] == pieces
    assert b"streamed_as" not in raw


@pytest.mark.parametrize("asked", [True, False])
def test_the_usage_chunk_comes_only_if_it_was_asked_for(asked):
    request = STREAM | {"messages": [], "stream_options": {"include_usage": asked}}
    (recorded := Session()).ask(request, BODIES[chat_completions])
    response = (replay := Session(recorded)).ask(request)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert (events_in(response.body)[-1]["choices"] == []) == asked
    assert replay.watcher.log.calls[0].usage == {"input_tokens": 3, "output_tokens": 2}


def test_the_prompt_that_a_reply_repeats_is_not_taped_again():
    request = {"model": "m", "instructions": "Be kind.", "input": "hi"}
    (recorded := Session()).ask(request, request | {"output": []}, path="/v1/responses")
    assert "kind" not in repr(recorded.taping.finished().calls)
    assert b"Be kind." in Session(recorded).ask(request, path="/v1/responses").body


def test_a_client_may_keep_another_copy_of_the_models_reasoning():
    def talk(session, copy):
        request = {"model": "m", "input": []}
        session.ask(request, BODIES[responses], path="/v1/responses")
        request["input"] = [BODIES[responses]["output"][0] | copy]
        return session.ask(request, {"output": []}, path="/v1/responses").status

    talk(recorded := Session(), {"id": "other", "encrypted_content": "sealed again"})
    assert talk(Session(recorded), {}) == 200
    assert talk(Session(recorded), {"encrypted_content": None}) == 400
