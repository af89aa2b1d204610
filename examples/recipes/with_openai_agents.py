import os

from agents import Agent, RunConfig, Runner, function_tool
from shop_tools import order_status, refund

tools = [function_tool(order_status), function_tool(refund)]
agent = Agent("support", model=os.environ["MODEL"], tools=tools)


async def run(task):
    messages = [*task.history, {"role": "user", "content": task.input}]
    result = await Runner.run(agent, messages, run_config=RunConfig(tracing_disabled=True))
    return result.final_output
