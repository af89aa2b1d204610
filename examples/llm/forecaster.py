"""An agent on the OpenAI Agents SDK, which runs its own tool. It knows nothing of the suite."""

import os
from pathlib import Path

from agents import Agent, ModelSettings, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI
from tools import weather

client = AsyncOpenAI(base_url=f"{os.environ['LLM_URL']}/v1", api_key=os.environ["LLM_KEY"])
agent = Agent(
    "forecaster",
    instructions=(Path(__file__).parent / os.environ["LLM_PROMPT"]).read_text(),
    model=OpenAIResponsesModel("SmolLM2-135M-Instruct", client),
    model_settings=ModelSettings(temperature=0, max_tokens=100),
    tools=[function_tool(weather)],
)


async def run(task):
    messages = [*task.history, {"role": "user", "content": task.input}]
    messages = [{"type": "message"} | message for message in messages]  # llama.cpp requires it.
    config = RunConfig(tracing_disabled=True)
    return (await Runner.run(agent, messages, max_turns=4, run_config=config)).final_output
