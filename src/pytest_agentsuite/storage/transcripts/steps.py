"""An attempt's turns, model calls and tool calls as one conversation, and back.

A step leaves out what follows from its place. The API and the model are named when they change,
and the first model call of a turn lists its messages only if they are not just the input.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from pytest_agentsuite.records.result import FOR_REGRADES, Attempt, ModelCall, ToolCall, Turn

Step = dict[str, Any]


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {
        f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory()
        for f in dataclasses.fields(kind)
    }


def unusual(record: Any, *but: str) -> dict[str, Any]:
    """The fields of a record that do not have their default."""
    usual = _defaults(record.__class__)
    return {k: v for k, v in vars(record).items() if v != usual[k] and k not in but}


def to_steps(input: Any, attempt: Attempt) -> Iterator[Step]:
    tools, asked = attempt.tool_calls or [], attempt.model_calls or []
    turns = attempt.turns
    if not (turns or attempt.ended_by):  # A simulated user may have said nothing.
        turns = [Turn(input, attempt.output, len(tools))]
    done = at = end = 0
    last: Step = {}
    for number, turn in enumerate(turns, 1):
        is_last, began = number == len(turns), done
        end = len(tools) if is_last else end + turn.calls
        yield {"input": turn.input}
        usual = _as_messages(turn.input)
        while at < len(asked) and (is_last or asked[at].turn <= number):
            call, at = asked[at], at + 1
            yield from map(_tool_step, before := tools[done : call.calls_before])
            done += len(before)
            if call.prompt is not None:
                yield {"prompt": call.prompt}
            if call.messages != usual:
                yield from map(_message_step, call.messages)
            known = last | {"turn": number, "calls_before": done}
            last = {"api": call.api, "model": call.model}
            now = last | {"turn": call.turn, "calls_before": call.calls_before}
            if usual and not call.messages:
                now["messages"] = []
            usual = []
            yield _model_step(call) | {k: v for k, v in now.items() if known.get(k) != v}
        yield from map(_tool_step, rest := tools[done:end])
        done += len(rest)
        counted = {} if turn.calls == done - began else {"calls": turn.calls}
        more = unusual(turn, "input", "output", "calls", "duration", *FOR_REGRADES)
        yield {"answer": turn.output} | more | counted


def _as_messages(input: Any) -> list[dict[str, str]]:
    return [{"role": "user", "content": input}] if isinstance(input, str) else []


def _message_step(message: dict[str, str]) -> Step:
    is_plain = [message] == _as_messages(message.get("content"))
    return {"user": message["content"]} if is_plain else {"message": message}


def _tool_step(call: ToolCall) -> Step:
    reported = {"reported": True} if call.start is None else {}
    return unusual(call, "start", "duration") | reported


def _model_step(call: ModelCall) -> Step:
    placed = ("api", "model", "turn", "calls_before", "duration", "prompt", "messages", "text")
    return {"assistant": call.text} | unusual(call, *placed, "usage")  # The reply has that.


def from_steps(steps: list[Step]) -> tuple[list[Turn], list[ModelCall], list[ToolCall]]:
    turns: list[Turn] = []
    asked: list[ModelCall] = []
    tools: list[ToolCall] = []
    sent: Step = {"prompt": None, "messages": []}
    input, began, usual = None, 0, []
    for step in steps:
        kind, *others = step
        value, more = step[kind], {key: step[key] for key in others}
        if kind == "input":
            input, began, usual = value, len(tools), _as_messages(value)
        elif kind == "answer":
            more.setdefault("calls", len(tools) - began)
            turns.append(Turn(input, value, **more))
        elif kind == "tool":
            start = None if more.pop("reported", False) else 0.0
            tools.append(ToolCall(value, **more, start=start))
        elif kind == "prompt":
            sent["prompt"] = value
        elif kind == "assistant":
            known: Step = {"api": asked[-1].api, "model": asked[-1].model} if asked else {}
            place: Step = {"turn": len(turns) + 1, "calls_before": len(tools), "duration": 0.0}
            sent["messages"] = sent["messages"] or usual
            asked.append(ModelCall(text=value, **known | place | sent | more))
            sent, usual = {"prompt": None, "messages": []}, []
        else:
            sent["messages"] += _as_messages(value) if kind == "user" else [value]
    return turns, asked, tools
