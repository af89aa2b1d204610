"""The parts of a change: what differs between the heads of two tapes, and can be undone alone."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pytest_agentsuite.gate.blame.hunks import Diff, has_holes, overlap, words
from pytest_agentsuite.gate.blame.tools import still_takes, tools_of
from pytest_agentsuite.gate.requests import Comparer, differences
from pytest_agentsuite.records.tape import SCRUBBED, Head, Tape, changed
from pytest_agentsuite.wording import shorten

ABSENT = "⟨absent⟩"
"""The value of a parameter that a request does not have. None is JSON's null."""
_GROUPS = ("generationConfig", "generation_config")
_DELIVERY = (
    *("stream", "stream_options", "store", "background", "include", "n"),
    *("previous_response_id", "conversation", "container"),
)
"""They say how the reply reaches the agent, whose code would not work with the old value."""
_HEADER = "anthropic-beta"
"""A head has it among the parameters."""
_SAME_AGENT = 0.7
"""Less alike, two heads are different sub-agents. Those of one app reach about 0.6."""
_VARIANT = 0.85
"""So alike with their shared lines, they are one agent whose prompt changes as it works."""
_IN_STEP = 0.25
"""Speaks for two heads that were first used at the same point of the conversation."""
_KEPT = "\0"


class Part(NamedTuple):
    """Equal parts of several heads, such as a line of a shared prompt, are undone together."""

    kind: Literal["prompt", "description", "schema", "tool", "model", "parameter"]
    name: tuple[str, ...]
    lines: str
    """What changed, each line after "- " or "+ "."""
    turn: int = 0
    """Tells equal hunks of one prompt apart."""


class Step(NamedTuple):
    """How to undo a part in one head."""

    part: Part
    place: str
    old: Any
    """For a prompt, the `Hunk`."""
    new: Any = None


@dataclass
class Pair:
    """A head of the regressed attempt, with what has changed in it."""

    head: Head
    diff: Diff | None = None
    steps: list[Step] = field(default_factory=list)


@dataclass
class Change:
    pairs: list[Pair]
    fixed: list[str]
    """What has changed too, but cannot be undone in a request."""
    unreached: list[Head] = field(default_factory=list)
    """The baseline's other sub-agents, which must not be taken for a similar one."""

    @property
    def places(self) -> dict[Part, str]:
        """Each part in the order of the search, with where it is."""
        places: dict[Part, str] = {}
        for step in (step for pair in self.pairs for step in pair.steps):
            places.setdefault(step.part, step.place)
        return places

    def pair_for(self, live: Head) -> Pair | None:
        """None for a sub-agent that the regressed attempt did not reach."""
        heads = [*(pair.head for pair in self.pairs), *self.unreached]
        shared = _shared_lines(heads)
        best = max(range(len(heads)), key=lambda at: _likeness(heads[at], live, shared))
        is_known = best < len(self.pairs) and _is_same_agent(heads[best], live, shared)
        return self.pairs[best] if is_known else None

    def take_in(self, later: "Change") -> bool:
        """Add the sub-agents that only an attempt with parts undone has reached, if changed."""
        added = [pair for pair in later.pairs if pair.steps and not self.pair_for(pair.head)]
        self.pairs += added
        self.unreached = [head for head in self.unreached if head in later.unreached]
        return bool(added)


def change_between(old: Tape, new: Tape, scrub: Sequence[str] = ()) -> Change:
    """``scrub`` has today's patterns, which the old tape may have been made without."""
    comparer = Comparer(old, new)

    def template(text: str) -> str:
        for pattern in scrub:
            parts = (re.sub(pattern, lambda m: m[0] and SCRUBBED, p) for p in text.split(SCRUBBED))
            text = SCRUBBED.join(parts)
        return comparer.text(text.replace(SCRUBBED, _KEPT)).replace(_KEPT, SCRUBBED)

    olds, news = ([Head(**changed(vars(h), template)) for h in tape.heads] for tape in (old, new))
    shared = _shared_lines(olds) | _shared_lines(news)
    ranked = []
    for at, head in enumerate(news):
        for earlier, other in enumerate(olds):
            score = _likeness(other, head, shared)
            in_step = _said_before(old, earlier) == _said_before(new, at)
            if in_step or _is_same_agent(other, head, shared):
                ranked.append((other != head, -score - _IN_STEP * in_step, at, earlier))
    change, firsts, paired = Change([Pair(head) for head in news], []), dict[int, Pair](), set()
    for *_, at, earlier in sorted(ranked):
        if at in paired:
            continue
        paired.add(at)
        pair, fixed = change.pairs[at], list[str]()
        _compare(olds[earlier], pair, _name(news, at), fixed)
        if (first := firsts.setdefault(earlier, pair)) is pair:
            change.fixed += [what for what in fixed if what not in change.fixed]
        else:  # The baseline never came to this step, so its other differences may be old.
            known = {step.part for step in first.steps}
            pair.steps = [step for step in pair.steps if step.part in known]
    change.unreached = [
        head
        for at, head in enumerate(olds)
        if at not in firsts and not any(_is_same_agent(head, other, shared) for other in news)
    ]
    return change


def _said_before(tape: Tape, head: int) -> list[str]:
    first = next((at for at, call in enumerate(tape.calls) if call.head == head), 0)
    return [call.gist for call in tape.calls[:first]]


def _shared_lines(heads: Sequence[Head]) -> set[str]:
    """The lines that several prompts have, such as a framework's preamble."""
    prompts = {"\n".join(head.prompt) for head in heads}
    counts = Counter(line for prompt in prompts for line in set(prompt.splitlines()))
    return {line for line, count in counts.items() if count > 1}


def _likeness(one: Head, other: Head, shared: set[str]) -> float:
    """From 0 to about 1. The model and the parameters only break ties."""
    text, others = "\n".join(one.prompt), "\n".join(other.prompt)
    own, found = words(text, shared), words(others, shared)
    # A live prompt has further words where a taped one has holes.
    score = overlap(own, own & found if has_holes(text) and not has_holes(others) else found)
    if one.tools or other.tools:
        score = 0.6 * score + 0.4 * overlap(*(set(tools_of(head.tools)) for head in (one, other)))
    ties = (one.model == other.model, one.parameters == other.parameters, one.tools == other.tools)
    return score + 0.001 * sum(ties)


def _is_same_agent(one: Head, other: Head, shared: set[str]) -> bool:
    return _likeness(one, other, shared) >= _SAME_AGENT or _likeness(one, other, set()) >= _VARIANT


def _name(heads: Sequence[Head], at: int) -> str:
    """One of several prompts is named by the first line that is its own."""
    if len({tuple(head.prompt) for head in heads}) == 1:
        return "the prompt"
    shared, lines = _shared_lines(heads), "\n".join(heads[at].prompt).splitlines()
    own = next((line for line in lines if line.strip() and line not in shared), None)
    return f'the prompt "{shorten(own, 40)}"' if own else "the prompt"


def _compare(old: Head, pair: Pair, name: str, fixed: list[str]) -> None:
    new, steps = pair.head, pair.steps
    pair.diff = diff = Diff(old.prompt, new.prompt)
    seen = Counter[str]()
    for hunk in diff.hunks:
        part = Part("prompt", (), lines := diff.shown(hunk), seen[lines])
        seen[lines] += 1
        steps.append(Step(part, f"{name}, line {diff.line(hunk)}", hunk))
    if old.api != new.api:
        fixed.append(f"the API was {old.api}")
        return
    steps += _tool_steps(tools_of(old.tools), tools_of(new.tools), fixed)
    if old.model != new.model:
        part = Part("model", (), _lines(old.model, new.model))
        steps.append(Step(part, "the model", old.model, new.model))
    before, now = settings_of(old.parameters), settings_of(new.parameters)
    for path in before | now:
        was, value = before.get(path, ABSENT), now.get(path, ABSENT)
        if was == value or path[0] in _DELIVERY:
            continue
        if path == (_HEADER,):
            fixed.append(f"the header {_HEADER} has changed")
            continue
        shown = ("" if one == ABSENT else f"{path[-1]}: {_json(one)}" for one in (was, value))
        part = Part("parameter", path, _lines(*shown))
        steps.append(Step(part, f"the parameter {path[-1]}", was, value))
    if old.frame != new.frame and len(old.prompt) == len(new.prompt):
        fixed.append("the prompt is sent in another form")


def _tool_steps(old: dict[str, Any], new: dict[str, Any], fixed: list[str]) -> Iterator[Step]:
    # The model would call it, and the agent could not run it.
    fixed += [f"the tool {name} was removed" for name in old if name not in new]
    if [name for name in old if name in new] != [name for name in new if name in old]:
        fixed.append("the tools are in another order")
    for name, tool in new.items():
        if name not in old:
            said = f"{name}: {tool['description']}" if tool.get("description") else name
            yield Step(Part("tool", (name,), _lines("", said)), f"the new tool {name}", None)
            continue
        was, now = (dict(one) for one in (old[name], tool))
        texts = [str(one.pop("description", None) or "") for one in (was, now)]
        if (diff := Diff(texts[:1], texts[1:])).hunks:
            part = Part("description", (name,), "\n".join(map(diff.shown, diff.hunks)))
            yield Step(part, f"the description of the tool {name}", *texts)
        if not (found := list(differences({"": was}, {"": now}))):
            continue
        if not still_takes(was, now):
            fixed.append(f"the tool {name} takes other arguments")
            continue
        lines = (
            _lines(*("" if v is None else f"{'.'.join(map(str, path))}: {_json(v)}" for v in both))
            for _, path, *both in found
        )
        yield Step(Part("schema", (name,), "\n".join(lines)), f"the schema of the tool {name}", was)


def settings_of(parameters: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    """Each parameter by its path. Gemini has most of them in one group."""
    found: dict[tuple[str, ...], Any] = {}
    for key, value in parameters.items():
        grouped = key in _GROUPS and isinstance(value, dict)
        found |= {(key, name): one for name, one in value.items()} if grouped else {(key,): value}
    return found


def _lines(old: str, new: str) -> str:
    sides = (("-", old), ("+", new))
    return "\n".join(f"{sign} {line}" for sign, text in sides for line in text.splitlines())


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
