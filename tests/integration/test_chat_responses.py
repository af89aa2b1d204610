"""The chat adapter over OpenAI's Responses."""

import needs

needs.library("genai_prices")

import pytest
from model import Model
from servers import Harness, Server, chat

from pytest_agentsuite.agents.chat import ChatAdapter
from pytest_agentsuite.errors import AgentFailure, SuiteError, Unverifiable


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def double(n: int) -> int:
    return 2 * n


def says(*parts, **more):
    return {"output": [{"type": "message", "role": "assistant", "content": parts}], **more}


def test_the_tool_loop_sends_reasoning_back(tmp_path, monkeypatch):
    def script(heard):
        return "+".join(heard.results) or [("double", {"n": 1}), ("double", {"n": 2})]

    (tmp_path / "prompt.md").write_text("Be brief.")
    monkeypatch.setenv("MINE", "dummy")
    with Model(script) as model:
        settings = chat("responses", f"{model.url}/v1", api_key_env="MINE", prompt_file="prompt.md")
        agent = Harness(ChatAdapter, settings, tmp_path)
        assert agent.ask(tools={"double": double}).output == "2+4"
    assert (model.heard[1].prompt, model.heard[1].tools) == ("Be brief.", ["double"])
    assert agent.spent[0] == {"input_tokens": 200, "output_tokens": 20}


def test_messages_and_images_become_items():
    parts = [{"type": "text", "text": "This?"}, {"type": "image", "source": {"url": "data:x"}}]
    function = {"name": "double", "arguments": "{}"}
    said = [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": "2"},
    ]
    with Server(lambda request: says({"text": "ok"})) as server:
        Harness(ChatAdapter, chat("responses", server.url)).ask({"$messages": said})
    image = {"type": "input_image", "image_url": "data:x", "detail": "auto"}
    assert server.requests[0].body == {
        "model": "m-1",
        "store": False,
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "This?"}, image]},
            {"type": "function_call", "call_id": "c", **function},
            {"type": "function_call_output", "call_id": "c", "output": "2"},
        ],
    }


def test_a_refusal_an_answer_that_is_cut_off_and_another_api():
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    with Server() as server:
        server.plays(says({"refusal": "No."}), says({"text": "Ha"}, **cut), {"output": ["hi"]})
        agent = Harness(ChatAdapter, chat("responses", server.url))
        assert agent.ask().output == "No."
        with pytest.raises(AgentFailure, match="token limit"):
            agent.ask()
        with pytest.raises(Unverifiable, match="did not answer as the responses API does"):
            agent.ask()


def test_it_takes_the_variables_of_openai(monkeypatch):
    """Only started, so nothing is sent."""
    adapter = Harness(ChatAdapter, {"chat": {"api": "responses", "model": "m"}}).adapter
    with pytest.raises(Unverifiable, match="the variable OPENAI_API_KEY is not set"):
        adapter.start()
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-4711")
    assert Harness(ChatAdapter, chat("responses", "http://127.0.0.1")).adapter.secrets == []
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/gateway")
    with pytest.raises(Unverifiable, match="OPENAI_BASE_URL is set and base_url is not"):
        adapter.start()


def test_attempts_cannot_share_a_conversation():
    settings = chat("responses", "http://127.0.0.1", parameters={"conversation": "c"})
    with pytest.raises(SuiteError, match='cannot set "conversation"'):
        Harness(ChatAdapter, settings)
