import os

from pydantic_ai import Agent
from shop_tools import order_status, refund

agent = Agent(f"openai:{os.environ['MODEL']}", tools=[order_status, refund])


async def run(task):
    return (await agent.run(task.input)).output
