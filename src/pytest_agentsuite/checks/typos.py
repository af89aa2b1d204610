"""Telling a mistyped tool name from the name of another tool."""

import functools
import re
from collections.abc import Iterable


class ToolNames:
    """The tools that we know to exist. An agent may have others of its own."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name for name in names if not is_glob(name)}

    def meant(self, name: str) -> str | None:
        """The known tool that this name is one slip away from, if it is not known itself."""
        if name in self._names or is_glob(name):
            return None
        near = (self._by_slip.get(slip) for slip in _slips(name))
        return next((known for known in near if known and not _on_purpose(name, known)), None)

    @functools.cached_property
    def _by_slip(self) -> dict[str, str]:
        return {slip: name for name in sorted(self._names) for slip in _slips(name)}


def is_glob(name: str) -> bool:
    return not set("*?[").isdisjoint(name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _slips(name: str) -> list[str]:
    """Two names share one of these if a letter was added, dropped, changed or moved."""
    word = _letters(name)
    return [word, *(word[:i] + word[i + 1 :] for i in range(len(word)) if len(word) > 3)]


def _on_purpose(one: str, other: str) -> bool:
    """Sound names that are close: get_x and set_x, plan_v1 and plan_v2, tool_a and tool_b."""
    if _letters(one) == _letters(other):
        return False
    labels = [re.findall(r"\d+|(?<=[_.-])[A-Za-z]$", name) for name in (one, other)]
    return labels[0] != labels[1] or _letters(one)[1:] == _letters(other)[1:]
