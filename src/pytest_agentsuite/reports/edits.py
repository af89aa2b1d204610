"""The texts that changed since the baseline: prompts, tools, the model and its parameters."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.requests import Comparer, named_tools
from pytest_agentsuite.records.tape import Asked, Tape
from pytest_agentsuite.reports.diffs import DiffLine, compare, likeness
from pytest_agentsuite.wording import shorten

_MOST_HEADS = 12
"""A prompt that changes with every call has no end of them."""
_ORDER = "order of the tools"
_SAME_AGENT = 0.5
"""Two heads that have less in common belong to different sub-agents."""


class Edit(NamedTuple):
    """One changed text. Cases that saw the same change have equal ones."""

    agent: str
    name: str
    """Such as "prompt", "model", "tool refund", or the name of a declared version."""
    lines: tuple[DiffLine, ...]
    problem: str = ""
    """Why there are no lines."""

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for the same change, even where the text around it holds a case's own input."""
        changed = ((mark, parts[1::2] or parts) for mark, parts in self.lines if mark in "-+")
        return self.agent, self.name, self.problem, *changed


def of_versions(
    agent: str, changed: Iterable[tuple[str, str, str]], text: Callable[[str], str | None]
) -> Iterator[Edit]:
    """For each changed (name, before, now) that stands for a text. ``text`` looks those up."""
    for name, *versions in changed:
        try:
            before, now = ("" if version == "none" else text(version) for version in versions)
        except SuiteError as error:
            yield Edit(agent, name, (), str(error))
            continue
        if before is None and now:
            yield Edit(agent, name, (), "the baseline does not hold its earlier text")
        elif before is not None and now is not None and (lines := compare(before, now)):
            yield Edit(agent, name, lines)


def of_tapes(agent: str, old: Tape, new: Tape) -> list[Edit]:
    """What changed in the heads of a watched agent's requests."""
    comparer, found = Comparer(old, new), dict[object, Edit]()
    olds, news = (
        [_texts(comparer.own(Asked(h, []))) for h in t.heads[:_MOST_HEADS]] for t in (old, new)
    )
    for before, now in _paired(olds, news):
        for name in before | now:
            if name == _ORDER and before.keys() != now.keys():
                continue
            texts = before.get(name, ""), now.get(name, "")
            # The lines of the other parts are ours, and so have no place in the user's files.
            if lines := compare(*texts) if name == "prompt" else compare(*texts, 0, numbered=False):
                state = " (new)" * (name not in before) + " (removed)" * (name not in now)
                edit = Edit(agent, name + state, lines)
                found.setdefault(edit.key, edit)
    return list(found.values())


def _paired(
    olds: list[dict[str, str]], news: list[dict[str, str]]
) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """Each head that is gone, with the one that took its place.

    A sub-agent that only one run reached has no partner, and so is no edit.
    """
    lost = {at for at, head in enumerate(olds) if head not in news}
    gained = {at for at, head in enumerate(news) if head not in olds}
    scores = {(a, b): _likeness(olds[a], news[b]) for a, b in itertools.product(lost, gained)}
    pairs = sorted((p for p in scores if scores[p] >= _SAME_AGENT), key=lambda p: (-scores[p], p))
    # Both runs start with the same sub-agent, however much it was rewritten.
    for a, b in [*pairs, (0, 0)]:
        if a in lost and b in gained:
            lost.remove(a)
            gained.remove(b)
            yield olds[a], news[b]


def _likeness(before: dict[str, str], now: dict[str, str]) -> float:
    tools = [" ".join(n[5:] for n in head if n.startswith("tool ")) for head in (before, now)]
    prompts = likeness(before["prompt"], now["prompt"])
    return (2 * prompts + likeness(*tools)) / 3 if any(tools) else prompts


def _texts(head: dict[str, Any]) -> dict[str, str]:
    """Each part of a plain head as a text."""
    tools = {
        shorten(name, 80): {k: v for k, v in sorted(tool.items()) if k not in ("name", "type")}
        for name, tool in named_tools(head["tools"]).items()
    }
    return {
        "prompt": "\n\n".join(head["prompt"]),
        "model": head["model"],
        "API": head["API"],
        "parameters": "\n".join(_outline(dict(sorted(head["parameters"].items())))),
        _ORDER: ", ".join(tools),
        **{f"tool {name}": "\n".join(_outline(tool or name)) for name, tool in tools.items()},
    }


def _outline(value: Any, path: str = "") -> Iterator[str]:
    """A line for each value, with its whole path, so that a changed line explains itself."""
    if isinstance(value, dict) and (value or not path):
        for key, item in value.items():
            yield from _outline(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for at, item in enumerate(value):
            yield from _outline(item, f"{path}[{at}]")
    else:
        is_text = isinstance(value, str) and path.endswith("description")
        text = value if is_text else json.dumps(value, ensure_ascii=False)
        yield f"{path}: {text}" if path else text
