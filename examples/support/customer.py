"""Stands in for a model that plays the customer."""

import re

from pytest_agentsuite import Task


def run(task: Task) -> str:
    if not task.history:
        return "I would like to cancel an order."
    heard = task.history[-1]["content"]
    if "number?" in heard:
        return f"It is {re.findall('[0-9]+', task.state['goal'])[0]}."
    return "Yes, please." if heard.endswith("?") else "[done]"
