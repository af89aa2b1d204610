import os

from pydantic_ai import Agent
from shop_tools import order_status, refund

agent = Agent(f"openai:{os.environ['MODEL']}", tools=[order_status, refund])


async def run(task):
    result = await agent.run(task.input, message_history=task.state.get("_messages"))
    task.state["_messages"] = result.all_messages()
    return result.output
