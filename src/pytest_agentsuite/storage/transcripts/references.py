"""Storing each text of a transcript once. A later use refers to the first.

| written | stands for |
|---|---|
| ``"@7"``, ``"@above"`` | the first value of step 7 of the conversation, or of the step before |
| ``"@7.args"``, ``"@checks.2.message"`` | the value at that path, where lists count from 1 |
| ``"@7.args as json"`` | the same, as text in one of the `_STYLES` |
| ``"@text-0123456789ab"`` | a shared file |
| ``{"@json": DATA}`` | that data as text, which saves escaping it |
| ``{"@join": [...]}`` | texts and references, one after the other |
| ``{"@lines": [...]}`` | lines, among them ranges such as ``"@text-0123456789ab:3-40"`` |

A text or key of the user's that starts with ``@`` gets a second one.
"""

import contextlib
import difflib
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from pytest_agentsuite import limits
from pytest_agentsuite.records.values import leaves
from pytest_agentsuite.storage.transcripts.names import SHARED_NAME, fingerprint

_STYLES: dict[str, Callable[[Any], str]] = {
    "json": json.JSONEncoder(ensure_ascii=False).encode,
    "compact": json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode,
    "ascii": json.JSONEncoder().encode,
    "compact-ascii": json.JSONEncoder(separators=(",", ":")).encode,
    "indented": json.JSONEncoder(ensure_ascii=False, indent=2).encode,
    "python": repr,
}
_SHORTEST = 24
"""A shorter text reads better than a reference to it."""
_SHORTEST_IN_STEPS = 200
"""In the conversation a shorter value is repeated, so that a reader need not count steps."""
_SHORTEST_SHARED = {"text": _SHORTEST, "tools": 60, "form": 60}
_DEEPEST = 4
"""Data that lies deeper than this is not looked up whole. Its texts still are."""
_MOST_LINES = 2000
"""Comparing longer prompts line by line could take seconds."""
_MOST_PROMPTS = 8
"""A prompt is compared with this many of other cases."""
_MOST_QUOTED = 100
"""A text is searched for this many of the last long ones."""
STEPS = "conversation"


def _path(parent: str, step: str | int) -> str:
    return str(step) if parent in ("", STEPS) else f"{parent}.{step}"


def _escaped(text: str) -> str:
    return f"@{text}" if text.startswith("@") else text


def _identity(value: Any) -> tuple[bool, str]:
    return (True, value) if isinstance(value, str) else (False, _STYLES["json"](value))


def shared_file(kind: str, value: Any) -> tuple[str, Any]:
    """Its name and its data. A text is a list of lines, so that an edit reads as a diff."""
    data = value.split("\n") if kind == "text" else value
    return f"{kind}-{fingerprint(data)}", data


class Prompts:
    """Those of the transcripts that one save has written so far for an agent."""

    def __init__(self) -> None:
        self.files: dict[str, Any] = {}
        """The first few that have a shared file."""
        self.seen: set[str] = set()
        """The names of all. One that comes again is no variant, and gets a file."""

    def add(self, files: dict[str, Any]) -> None:
        for name, data in files.items():
            if name.startswith("text") and len(self.files) < _MOST_PROMPTS:
                self.files[name] = data


class Packer:
    """Packs one transcript."""

    def __init__(self, earlier: Prompts) -> None:
        self._earlier = earlier
        self.files: dict[str, Any] = {}
        """The shared files that it refers to."""
        self._known: dict[tuple[bool, str], Any] = {}
        self._long: deque[str] = deque(maxlen=_MOST_QUOTED)

    def share(self, kind: str, value: Any) -> None:
        """Keep a value that other transcripts are likely to have too in a file of its own."""
        identity = _identity(value)
        if len(identity[1]) >= _SHORTEST_SHARED[kind] and identity not in self._known:
            name, data = shared_file(kind, value)
            self.files[name], self._known[identity] = data, f"@{name}"

    def share_prompt(self, text: str) -> None:
        """`share` it, unless it only varies another case's prompt, as with a customer's name."""
        name = shared_file("text", text)[0]
        if name in self._earlier.seen or not self._as_variant(text, self._earlier.files):
            self.share("text", text)
        self._earlier.seen.add(name)

    def share_shown_prompt(self, text: str) -> None:
        """The conversation has a prompt as it was sent: in one piece, and with its clock."""
        if not self._as_variant(text, self.files):
            self.share_prompt(text)

    def _as_variant(self, text: str, files: dict[str, Any]) -> bool:
        """Refer to the lines that it has in common with these files, if that is most of it."""
        if (True, text) in self._known:
            return True
        lines, used = text.split("\n"), {}
        parts: list[str | None] = [*map(_escaped, lines)]
        for name, shared in files.items():
            if name.startswith("text") and max(len(lines), len(shared)) <= _MOST_LINES:
                matcher = difflib.SequenceMatcher(None, shared, lines, autojunk=False)
                for start, at, size in matcher.get_matching_blocks():
                    block = lines[at : at + size]
                    if sum(map(len, block)) > 2 * _SHORTEST and parts[at : at + size] == block:
                        span = f"@{name}:{start + 1}-{start + size}"
                        parts[at : at + size] = [span, *[None] * (size - 1)]
                        used[name] = shared
        left = [part for part in parts if part is not None]
        if not used or sum(map(len, left)) >= len(text) / 2:
            return False
        self.files |= used
        self._known[True, text] = {"@lines": left}
        return True

    def pack(self, value: Any, path: str = "", depth: int = 0, alias: str = "") -> Any:
        if not value or not isinstance(value, str | dict | list):
            return value
        # The sections stay in place, and so does a repeated step or check.
        shallowest = 2 if path.startswith("forms.") else 3
        if not isinstance(value, str) and not shallowest <= depth <= _DEEPEST:
            return self._inside(value, path, depth)
        is_text, text = identity = _identity(value)
        if len(text) < _SHORTEST:
            return self._inside(value, path, depth)
        if (known := self._known.get(identity)) is not None:
            if alias and known == f"@{int(alias) - 1}":
                return "@above"
            is_step = path[0].isdigit() and isinstance(known, str) and known[1].isdigit()
            if not is_step or len(text) >= _SHORTEST_IN_STEPS:
                return known
        packed = self._inside(value, path, depth)
        if known is None and len(name := alias or path) < len(text) and "?" not in path:
            self._known[identity] = f"@{name}"
            if is_text and len(text) >= 3 * _SHORTEST:
                self._long.append(text)
            for style, write in _STYLES.items() if not is_text and len(text) < limits.MB else ():
                self._known.setdefault((True, write(value)), f"@{name} as {style}")
        return packed

    def _inside(self, value: Any, path: str, depth: int) -> Any:
        if isinstance(value, str):
            # The conversation is for reading, so its texts stay whole.
            parts = [] if path[0].isdigit() else self._parts(value)
            return {"@join": parts} if len(parts) > 1 else _as_data(value) or _escaped(value)
        if isinstance(value, list):
            return [self.pack(v, _path(path, n), depth + 1) for n, v in enumerate(value, 1)]
        packed: dict[str, Any] = {}
        for key, item in value.items():
            alias = path if path.isdigit() and not packed else ""
            packed[_escaped(key)] = self.pack(item, _path(path, _named(key)), depth + 1, alias)
        return packed

    def _parts(self, text: str) -> list[str]:
        """The text, split around the longest earlier one that it quotes, as a judge's does."""
        if not (quoted := max((one for one in self._long if one in text), key=len, default="")):
            return [_escaped(text)] if text else []
        before, _, after = text.partition(quoted)
        rest = [_escaped(after)] if quoted in after else self._parts(after)
        return [*self._parts(before), self._known[True, quoted], *rest]


def _named(key: str) -> str:
    """A key as part of a path. Nothing refers to what lies under a key that could be misread."""
    return key if key.isidentifier() else "?"


def _as_data(text: str) -> dict[str, Any] | None:
    if len(text) >= _SHORTEST and text[0] in "{[" and text[-1] in "}]" and '"@' not in text:
        with contextlib.suppress(ValueError, RecursionError):
            data = json.loads(text)
            json.dumps(data, allow_nan=False)
            if any(len(path) > limits.NESTING for path, _ in leaves(data)):
                return None
            for style, write in _STYLES.items():
                if write(data) == text:
                    return {f"@{style}": data}
    return None


def unpack(data: Any, shared: Callable[[str], Any]) -> Any:
    """The data that was packed. ``shared`` gives the value of a shared file."""
    seen: dict[str, Any] = {}

    def referred(name: str, path: str) -> Any:
        name, _, style = name.partition(" as ")
        if name == "above":
            name = str(int(path.partition(".")[0]) - 1)
        value = shared(name) if re.fullmatch(SHARED_NAME, name) else seen[name]
        return _STYLES[style](value) if style else value

    def lines(part: str) -> str:
        if not (span := re.fullmatch(rf"@({SHARED_NAME}):(\d+)-(\d+)", part)):
            return part.removeprefix("@")
        return "\n".join(shared(span[1]).split("\n")[int(span[2]) - 1 : int(span[3])])

    def walk(value: Any, path: str) -> Any:
        if isinstance(value, str) and value.startswith("@"):
            value = value[1:] if value.startswith("@@") else referred(value[1:], path)
        elif isinstance(value, list):
            value = [walk(item, _path(path, at)) for at, item in enumerate(value, 1)]
        elif isinstance(value, dict):
            first = next(iter(value), "")
            if first == "@lines":
                value = "\n".join(map(lines, value[first]))
            elif first == "@join":
                value = "".join(walk(part, "?") for part in value[first])
            elif first.startswith("@") and not first.startswith("@@"):
                value = _STYLES[first[1:]](value[first])
            else:
                value = dict(items(value, path))
        seen.setdefault(path, value)
        return value

    def items(mapping: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
        for key, item in mapping.items():
            item = walk(item, _path(path, _named(key)))
            if path.isdigit():
                seen.setdefault(path, item)  # A step's number stands for its first value.
            yield key.removeprefix("@"), item

    return walk(data, "")
