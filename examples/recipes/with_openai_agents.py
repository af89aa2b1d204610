import os

from agents import Agent, RunConfig, Runner, function_tool
from shop_tools import order_status, refund

tools = [function_tool(order_status), function_tool(refund)]
agent = Agent("support", model=os.environ["MODEL"], tools=tools)


async def run(task):
    speaker, items = task.state.get("_session", (agent, []))
    items = [*items, {"role": "user", "content": task.input}]
    result = await Runner.run(speaker, items, run_config=RunConfig(tracing_disabled=True))
    task.state["_session"] = result.last_agent, result.to_input_list()
    return result.final_output
