"""A support agent that follows a few rules, so that it needs no model."""

import re

from pytest_agentsuite import Task, ToolError


def run(task: Task) -> str:
    if (number := task.state.pop("_to_cancel", None)) and task.input.lower().startswith("yes"):
        coupon = 10 if task.options["coupons"] else 0
        task.call("cancel", number=number, coupon=coupon)
        return f"Order {number} is cancelled." + (" Here is a coupon." if coupon else "")
    if not (named := re.search(r"\d+", task.input)):
        return "What is the order's number?"
    try:
        order = task.call("find_order", number=named[0])
    except ToolError:
        return "I cannot find that order. What is its number?"
    if order["status"] != "open":
        return f"Sorry, it has been {order['status']}, so I cannot cancel it."
    task.state["_to_cancel"] = named[0]
    return f"Its total is ${order['total']}. Shall I cancel it?"
