"""An attempt in the order in which it happened: prompts, messages, replies, tool calls."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pytest_agentsuite.records.result import Attempt, ModelCall, ToolCall
from pytest_agentsuite.wording import count


class Event(NamedTuple):
    kind: str
    """turn, system, user, assistant (a message that the agent wrote), model, error or tool.

    A conversation also has agent (its answer), check (one that did not pass) and end.
    """
    text: str = ""
    """The agent's, the model's or the provider's own words."""
    note: str = ""
    """Ours. For a turn or a tool call, its number."""
    call: ToolCall | None = None


def events(attempt: Attempt) -> Iterator[Event]:
    """Each turn starts with an event of its own, if there are several."""
    calls, asked = attempt.tool_calls or [], defaultdict(list)
    tools = (Event("tool", note=str(n), call=call) for n, call in enumerate(calls, 1))
    ends = list(itertools.accumulate(turn.calls for turn in attempt.turns))[:-1]
    for call in attempt.model_calls or ():
        asked[call.turn if ends else 1].append(call)
    done, model, prompts = 0, None, set[str]()
    for turn, end in enumerate([*ends, len(calls)], 1):
        if ends:
            yield Event("turn", note=str(turn))
        own = asked[turn]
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
