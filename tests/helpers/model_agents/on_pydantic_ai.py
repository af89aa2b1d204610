"""pydantic-ai, with a structured answer, on three providers."""

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from . import PROMPT, TOOLS, on_anthropic, on_gemini, on_openai


class Answer(BaseModel):
    text: str


async def _listen(context, events):
    async for _ in events:
        pass


def build(name):
    if "anthropic" in name:
        provider = AnthropicProvider(anthropic_client=on_anthropic.client(name))
        model = AnthropicModel("claude-test", provider=provider)
    elif "gemini" in name:
        model = GoogleModel(
            "gemini-3-flash", provider=GoogleProvider(client=on_gemini.client(name))
        )
    else:
        provider = OpenAIProvider(openai_client=on_openai.client(name))
        model = OpenAIResponsesModel("gpt-5", provider=provider)
    agent = Agent(model, name=name, instructions=PROMPT, tools=TOOLS.values(), output_type=Answer)

    async def ask(question):
        handler = _listen if "stream" in name else None
        return (await agent.run(question, event_stream_handler=handler)).output.text

    return ask


NAMES = ["pydantic-ai-async", "pydantic-ai-anthropic-async-stream", "pydantic-ai-gemini-async"]
AGENTS = {name: build(name) for name in NAMES}
