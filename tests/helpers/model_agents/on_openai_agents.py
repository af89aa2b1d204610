"""The OpenAI Agents SDK, with a handoff and a sub-agent."""

from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI

from . import KEY, PROMPT, TOOLS, address


def build(name):
    client = AsyncOpenAI(base_url=f"{address(name)}/v1", api_key=KEY, max_retries=1)
    model, tools = OpenAIResponsesModel("gpt-5", client), list(map(function_tool, TOOLS.values()))
    clerk = Agent("clerk", instructions="You are the clerk.", model=model, tools=tools)
    expert = clerk.as_tool("ask_expert", "Ask the expert.")
    front = Agent(
        "front", instructions=PROMPT, model=model, tools=[*tools, expert], handoffs=[clerk]
    )

    async def ask(question):
        if "stream" not in name:
            return (await Runner.run(front, question)).final_output
        run = Runner.run_streamed(front, question, auto_previous_response_id=True)
        async for _ in run.stream_events():
            pass
        return run.final_output

    return ask


AGENTS = {name: build(name) for name in ("openai-agents", "openai-agents-chained-stream")}
