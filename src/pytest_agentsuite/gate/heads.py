"""Which head of a tape took the place of which in an earlier one. Each sub-agent has its own."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

from pytest_agentsuite.gate.requests import Comparer, named_tools
from pytest_agentsuite.gate.texts import HOLE, overlap, words
from pytest_agentsuite.records.tape import SCRUBBED, Head, Tape, changed

_SAME_AGENT = 0.7
"""Less alike, two heads are different sub-agents. Those of one app reach about 0.6."""
_VARIANT = 0.85
"""So alike with their shared lines, they are one agent whose prompt changes as it works."""
_IN_STEP = 0.25
"""Added for two heads that were first used at the same point of the conversation."""
_KEPT = "\0"


class Heads:
    """The heads of two tapes, with a mark for each date, seed and scrubbed text."""

    def __init__(self, old: Tape, new: Tape, scrub: Sequence[str] = ()) -> None:
        """``scrub`` has today's patterns, which the old tape may have been made without."""
        comparer = Comparer(old, new)

        def marked(text: str) -> str:
            for pattern in scrub:
                pieces = text.split(SCRUBBED)
                text = SCRUBBED.join(
                    re.sub(pattern, lambda m: m[0] and SCRUBBED, p) for p in pieces
                )
            return comparer.text(text.replace(SCRUBBED, _KEPT)).replace(_KEPT, SCRUBBED)

        self.old, self.new = (
            [Head(**changed(vars(head), marked)) for head in tape.heads] for tape in (old, new)
        )
        self._tapes = old, new
        self._shared = shared_lines(self.old) | shared_lines(self.new)

    def pairs(self) -> list[tuple[int, int]]:
        """The places of an old and a new head, the best match first.

        An old head may be in several pairs. A sub-agent that only one tape has is in none.
        """
        was, now = (
            [_said_before(tape, at) for at in range(len(tape.heads))] for tape in self._tapes
        )
        ranked = []
        for at, head in enumerate(self.new):
            scores = [
                (
                    other != head,
                    -_likeness(other, head, self._shared) - _IN_STEP * step,
                    at,
                    earlier,
                )
                for earlier, other in enumerate(self.old)
                if (step := was[earlier] == now[at]) or _is_same_agent(other, head, self._shared)
            ]
            ranked += [min(scores)] if scores else []
        return [(earlier, at) for *_, at, earlier in sorted(ranked)]

    def is_reached(self, old: Head) -> bool:
        return any(_is_same_agent(old, head, self._shared) for head in self.new)


def same_agent(heads: Sequence[Head], live: Head) -> int | None:
    """The place of the head that is the same sub-agent as this one."""
    shared = shared_lines(heads)
    best = max(range(len(heads)), key=lambda at: _likeness(heads[at], live, shared))
    return best if _is_same_agent(heads[best], live, shared) else None


def without_heads(tape: Tape) -> Tape:
    """With only the conversations."""
    return dataclasses.replace(tape, heads=[Head("", "", [], [], {})] * len(tape.heads))


def shared_lines(heads: Sequence[Head]) -> frozenset[str]:
    """The lines that several prompts have, such as a framework's preamble."""
    prompts = {"\n".join(head.prompt) for head in heads}
    counts = Counter(line for prompt in prompts for line in set(prompt.splitlines()))
    return frozenset(line for line, count in counts.items() if count > 1)


def _said_before(tape: Tape, head: int) -> list[str]:
    first = next((at for at, call in enumerate(tape.calls) if call.head == head), 0)
    return [call.gist for call in tape.calls[:first]]


def _likeness(one: Head, other: Head, shared: frozenset[str]) -> float:
    """From 0 to about 1. The model and the parameters only break ties."""
    text, others = "\n".join(one.prompt), "\n".join(other.prompt)
    own, found = words(text, shared), words(others, shared)
    # A live prompt has further words where a taped one has holes.
    score = overlap(own, own & found if HOLE.search(text) and not HOLE.search(others) else found)
    if one.tools or other.tools:
        score = 0.6 * score + 0.4 * overlap(*(named_tools(h.tools).keys() for h in (one, other)))
    ties = (one.model == other.model, one.parameters == other.parameters, one.tools == other.tools)
    return score + 0.001 * sum(ties)


def _is_same_agent(one: Head, other: Head, shared: frozenset[str]) -> bool:
    if _likeness(one, other, shared) >= _SAME_AGENT:
        return True
    return bool(shared) and _likeness(one, other, frozenset()) >= _VARIANT
