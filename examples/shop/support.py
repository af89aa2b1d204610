"""An ordinary agent with its own tools. It knows nothing of pytest-agentsuite."""

import json
from pathlib import Path

from openai import OpenAI

HERE = Path(__file__).parent
client = OpenAI()


def order_status(order):
    """Say where an order is."""
    return {7: "shipped", 8: "lost"}.get(order, "unknown")


def refund(order):
    """Pay an order back."""
    with (HERE / "refunds.log").open("a") as log:
        print(order, file=log)
    return "refunded"


TOOLS = {"order_status": order_status, "refund": refund}
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
SCHEMAS = [
    {"type": "function", "function": {"name": name, "description": f.__doc__, "parameters": ORDER}}
    for name, f in TOOLS.items()
]


def answer(question):
    messages = [
        {"role": "system", "content": (HERE / "prompt.md").read_text()},
        {"role": "user", "content": question},
    ]
    while True:
        reply = client.chat.completions.create(model="shop-1", messages=messages, tools=SCHEMAS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
