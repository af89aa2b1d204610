"""The parts of a change: what differs between the heads of two tapes, and can be undone alone."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pytest_agentsuite.gate.blame.hunks import Diff
from pytest_agentsuite.gate.heads import Heads, same_agent, shared_lines
from pytest_agentsuite.gate.requests import LINKS, SCHEMAS, differences, named_tools
from pytest_agentsuite.records.tape import Head, Tape
from pytest_agentsuite.wording import shorten

ABSENT = "⟨absent⟩"
"""The value of a parameter that a request does not have. None is JSON's null."""
_GROUPS = ("generationConfig", "generation_config")
_FIXED = ("stream", "stream_options", "store", "background", "include", "n", "anthropic-beta")
"""The agent's code would not work with the old value, or it is sent as a header."""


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
    """For a prompt, the `Hunk`. For a schema, those keys of the tool that have changed."""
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
        at = same_agent(heads, live)
        return self.pairs[at] if at is not None and at < len(self.pairs) else None

    def take_in(self, later: "Change") -> bool:
        """Add the sub-agents that only an attempt with parts undone has reached, if changed."""
        added = [pair for pair in later.pairs if pair.steps and not self.pair_for(pair.head)]
        self.pairs += added
        self.unreached = [head for head in self.unreached if head in later.unreached]
        return bool(added)


def change_between(old: Tape, new: Tape, scrub: Sequence[str] = ()) -> Change:
    heads = Heads(old, new, scrub)
    change, firsts = Change([Pair(head) for head in heads.new], []), dict[int, Pair]()
    for earlier, at in heads.pairs():
        pair, fixed = change.pairs[at], list[str]()
        _compare(heads.old[earlier], pair, _name(heads.new, at), fixed)
        if (first := firsts.setdefault(earlier, pair)) is pair:
            change.fixed += [what for what in fixed if what not in change.fixed]
        else:  # The baseline never came to this step, so its other differences may be old.
            known = {step.part for step in first.steps}
            pair.steps = [step for step in pair.steps if step.part in known]
    change.unreached = [
        head for at, head in enumerate(heads.old) if not (at in firsts or heads.is_reached(head))
    ]
    return change


def _name(heads: Sequence[Head], at: int) -> str:
    """One of several prompts is named by the first line that is its own."""
    if len({tuple(head.prompt) for head in heads}) == 1:
        return "the prompt"
    shared, lines = shared_lines(heads), "\n".join(heads[at].prompt).splitlines()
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
    steps += _tool_steps(named_tools(old.tools), named_tools(new.tools), fixed)
    if old.model != new.model:
        part = Part("model", (), _lines(old.model, new.model))
        steps.append(Step(part, "the model", old.model, new.model))
    before, now = _settings(old.parameters), _settings(new.parameters)
    for path in before | now:
        was, value = before.get(path, ABSENT), now.get(path, ABSENT)
        if was == value or path[0] in LINKS:
            continue
        if path[0] in _FIXED:
            fixed.append(f"the parameter {path[0]} has changed")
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
        if not _fits(*(next((one[k] for k in SCHEMAS if k in one), {}) for one in (was, now))):
            fixed.append(f"the tool {name} takes other arguments")
            continue
        lines = (
            _lines(*("" if v is None else f"{'.'.join(map(str, path))}: {_json(v)}" for v in both))
            for _, path, *both in found
        )
        keys = {
            k: was.get(k, ABSENT) for k in was | now if was.get(k, ABSENT) != now.get(k, ABSENT)
        }
        yield Step(
            Part("schema", (name,), "\n".join(lines)), f"the schema of the tool {name}", keys
        )


def _fits(old: Any, new: Any) -> bool:
    """Whether the new schema takes the arguments that the old one asks for."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return bool(old == new)
    if old.get("type") != new.get("type") or not _fits(old.get("items"), new.get("items")):
        return False
    was, now = old.get("properties") or {}, new.get("properties") or {}
    return all(name in (old.get("required") or ()) for name in new.get("required") or ()) and all(
        name in now and _fits(schema, now[name]) for name, schema in was.items()
    )


def _settings(parameters: dict[str, Any]) -> dict[tuple[str, ...], Any]:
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
