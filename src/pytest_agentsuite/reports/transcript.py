"""A watched attempt in the order in which it happened: prompts, messages, replies, tool calls."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from pytest_agentsuite.records.result import Attempt, ModelCall, ToolCall
from pytest_agentsuite.wording import count


class Event(NamedTuple):
    kind: str
    """turn, system, user, assistant (a message that the agent wrote), model, error or tool."""
    text: str = ""
    """The agent's, the model's or the provider's own words."""
    note: str = ""
    """Ours. For a turn or a tool call, its number."""
    call: ToolCall | None = None


def events(attempt: Attempt) -> Iterator[Event]:
    calls, asked = attempt.tool_calls or [], attempt.model_calls or []
    tools = (Event("tool", note=str(n), call=call) for n, call in enumerate(calls, 1))
    ends = list(itertools.accumulate(turn.calls for turn in attempt.turns))[:-1]
    done, model, prompts = 0, None, set[str]()
    for turn, end in enumerate([*ends, len(calls)], 1):
        if ends:
            yield Event("turn", note=str(turn))
        own = [call for call in asked if call.turn == turn or not ends]
        starts = [*(min(call.calls_before, end) for call in own), end]
        for call, (start, stop) in zip(own, itertools.pairwise(starts), strict=True):
            yield from itertools.islice(tools, max(start - done, 0))
            done = max(start, done)
            if call.prompt in prompts:
                yield Event("system", call.prompt or "", "again")
            elif call.prompt or (call.prompt == "" and prompts):
                prompts.add(call.prompt)
                yield Event("system", call.prompt, "" if call.prompt else "none")
            yield from (Event(said["role"], said["content"]) for said in call.messages)
            yield _reply(call, stop - start, named=call.model != model)
            model = call.model
        yield from itertools.islice(tools, max(end - done, 0))
        done = max(end, done)


def _reply(call: ModelCall, tools: int, *, named: bool) -> Event:
    notes = [call.model] if named and call.model else []
    if call.error:
        return Event("error", call.error, ", ".join(notes))
    if not call.text.strip():
        notes.append(count(tools, "tool call") if tools else "no text")
    return Event("model", call.text, ", ".join(notes))
