"""The texts that changed since the baseline: prompts, tools, the model and its parameters."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.heads import Heads
from pytest_agentsuite.gate.requests import LINKS, named_tools
from pytest_agentsuite.records.tape import SCRUBBED, Head, Tape
from pytest_agentsuite.reports.diffs import DiffLine, compare
from pytest_agentsuite.wording import shorten

_MOST_HEADS = 12
"""A prompt that changes with every call has no end of them."""
_ORDER = "order of the tools"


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
    old, new = (dataclasses.replace(tape, heads=tape.heads[:_MOST_HEADS]) for tape in (old, new))
    heads = Heads(old, new)
    # Of the new heads that an old one fits, only the best took its place.
    pairs, found = dict(reversed(heads.pairs())), dict[object, Edit]()
    for earlier, at in sorted(pairs.items()):
        before, now = _texts(heads.old[earlier]), _texts(heads.new[at])
        for name in before | now:
            texts = before.get(name, ""), now.get(name, "")
            is_same = texts[0].replace(SCRUBBED, "") == texts[1].replace(SCRUBBED, "")
            if is_same or (name == _ORDER and before.keys() != now.keys()):
                continue
            # The lines of the other parts are ours, and so have no place in the user's files.
            if lines := compare(*texts) if name == "prompt" else compare(*texts, 0, numbered=False):
                state = " (new)" * (name not in before) + " (removed)" * (name not in now)
                edit = Edit(agent, name + state, lines)
                found.setdefault(edit.key, edit)
    return list(found.values())


def _texts(head: Head) -> dict[str, str]:
    """Each part of a head as a text."""
    parameters = {k: v for k, v in sorted(head.parameters.items()) if k not in LINKS}
    tools = {
        shorten(name, 80): {k: v for k, v in sorted(tool.items()) if k not in ("name", "type")}
        for name, tool in named_tools(head.tools).items()
    }
    return {
        "prompt": "\n\n".join(head.prompt),
        "model": head.model,
        "API": head.api,
        "parameters": "\n".join(_outline(parameters)),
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
