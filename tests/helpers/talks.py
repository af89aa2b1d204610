"""The fields of attempts that hold a conversation."""

from pytest_agentsuite.records.result import ToolCall, Turn

LOOK = ToolCall("look", {"order": 7}, "open")
CANCEL, WRONG = (ToolCall("cancel", {"order": order}, "ok") for order in (7, 8))


def talk(*turns, **more):
    """Each turn is the input, any tool calls, and the answer."""
    return {
        "turns": [Turn(said, answer, len(calls)) for said, *calls, answer in turns],
        "tool_calls": [call for turn in turns for call in turn[1:-1]],
        "output": turns[-1][-1] if turns else None,
    } | more


def simulated(*turns, **more):
    return talk(*turns, **{"ended_by": "user"} | more)


def changed(order, after="gone"):
    return {"path": ["orders", order], "before": "open", "after": after}
