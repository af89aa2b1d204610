from openai import AsyncOpenAI
from pydantic_ai import Agent, ModelRequest, ModelResponse, TextPart, Tool, ToolFailed
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from pytest_agentsuite import Reply

provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0))


def as_tool(task, tool):
    async def call(**args):
        try:
            return await task.acall(tool.name, **args)
        except Exception as error:
            raise ToolFailed(str(error)) from None

    return Tool.from_schema(call, tool.name, tool.description, tool.schema)


async def run(task):
    tools = {tool.name: as_tool(task, tool) for tool in task.tools}
    agent = Agent(OpenAIChatModel(task.options["model"], provider=provider), tools=tools.values())
    history = [
        ModelRequest.user_text_prompt(turn["content"])
        if turn["role"] == "user"
        else ModelResponse([TextPart(turn["content"])])
        for turn in task.history
    ]
    result = await agent.run(task.input, message_history=history)
    if result.response.finish_reason == "length":
        raise RuntimeError("the answer was cut off at the token limit")
    asked = [call for m in result.new_messages() if m.kind == "response" for call in m.tool_calls]
    return Reply(
        result.output,
        tool_calls=[
            {"tool": call.tool_name, "args": call.args, "executed": False}
            for call in asked
            if call.tool_name not in tools
        ],
        usage={key: getattr(result.usage, key) for key in ("input_tokens", "output_tokens")},
    )
