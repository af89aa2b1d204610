"""Saying in words how a request differs from the recorded one."""

import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_agentsuite.gate import scrubs
from pytest_agentsuite.gate.messages import is_said, tool_answered
from pytest_agentsuite.gate.requests import SCHEMAS, Difference, differences
from pytest_agentsuite.gate.texts import shared_ends
from pytest_agentsuite.records.values import as_text, leaves
from pytest_agentsuite.wording import count

_CONTEXT, _LONGEST = 20, 44
"""How many characters are shown on each side of a change, and of the change itself."""
_MOST_PATTERNS = 4
_MOST_COMPARED = 1000
"""Lines or words. Comparing them takes quadratic time."""
_NOT_SAID = ("role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status")


class Change(NamedTuple):
    """The smallest difference between two requests."""

    where: str
    """Such as "line 3 of the prompt" or "the result of order_status"."""
    before: str | None
    """The changed words with a little context, on one line. None if the thing is new."""
    now: str | None
    """None if it is gone."""
    more: int = 0
    """How many further differences there are."""
    scrub: Sequence[str] = ()
    """Patterns that remove every difference, if all look like clocks or ids."""

    def __str__(self) -> str:
        if self.before is not None and self.now is not None:
            said = f"{self.where} was `{self.before}` and is now `{self.now}`"
        else:
            text = self.before or self.now
            said = f"{self.where} is {'new' if self.before is None else 'missing'}"
            said += f": `{text}`" if text else ""
        return said + (f" (and {count(self.more, 'more difference')})" if self.more else "")

    @property
    def hint(self) -> str:
        """How to ignore the difference, if it looks like a clock or an id."""
        quoted = ", ".join("'" + pattern.replace("'", "''") + "'" for pattern in self.scrub)
        return quoted and f"if that is a clock or an id, set watch: {{scrub: [{quoted}]}}"


def describe(before: dict[str, Any] | None, now: dict[str, Any]) -> str:
    """`change` as a sentence, with its hint."""
    found = change(before, now)
    return "; ".join(filter(None, (str(found), found.hint)))


def change(before: dict[str, Any] | None, now: dict[str, Any]) -> Change:
    """How two plain requests differ, as they must. ``before`` is None if no call was left."""
    if before is None:
        return Change("the whole call", None, "")
    found = list(differences(before, now))
    patterns: list[str] = []
    for shown in found:  # A real change says more than a clock does.
        if not (fitting := _patterns(shown)):
            patterns = []
            break
        patterns += [pattern for pattern in fitting if pattern not in patterns]
    else:
        shown = found[0]
    more = sum(len(_hunks(d.before, d.now)) if _are_texts(d) else 1 for d in found) - 1
    where, scrub = _where(shown, now), patterns if len(patterns) <= _MOST_PATTERNS else []
    if not _are_texts(shown):
        return Change(where, *_values(shown), more, scrub)
    old, new = _hunks(shown.before, shown.now)[0]
    if shown.part == "prompt" or "\n" in shown.now.strip():
        line = shown.now.count("\n", 0, new.start + shown.now.startswith("\n", new.start)) + 1
        where = f"line {line} of {where}"
    return Change(where, _excerpt(shown.before, old), _excerpt(shown.now, new), more, scrub)


def _are_texts(found: Difference) -> bool:
    is_name = found.part in ("API", "model")
    return isinstance(found.before, str) and isinstance(found.now, str) and not is_name


def _patterns(found: Difference) -> list[str]:
    if _are_texts(found):
        return scrubs.patterns(found.before, found.now)
    if "response" in found.path and {type(found.before), type(found.now)} <= {int, float}:
        return scrubs.patterns(*(f'"{found.path[-1]}": {n}' for n in (found.before, found.now)))
    return []


def _where(found: Difference, now: dict[str, Any]) -> str:
    part, path = found[:2]
    if part in ("API", "model"):
        return f"the {part}"
    if part == "prompt":
        is_one = len(now["prompt"]) == 1 and path == (0,)
        return "the prompt" if is_one else f"part {int(path[0]) + 1} of the prompt"
    if part == "parameters":
        return f"the parameter {_dotted(path)}"
    if part == "frame":
        return f"the prompt's setting {_dotted(path)}"
    if part == "messages":
        return _in_message(found, now["messages"])
    if not path:
        return "the order of the tools"
    tool, inner = f"the tool {path[0]}", path[1:]
    if inner == ("description",):
        return f"the description of {tool}"
    if inner and inner[0] in SCHEMAS:
        return f"{_dotted(inner[1:])} in the schema of {tool}".removeprefix(" in ")
    return f"{_dotted(inner)} of {tool}" if inner else tool


def _dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).strip(".")


def _in_message(found: Difference, messages: list[Any]) -> str:
    path, value = found.path, found.before if found.now is None else found.now
    holders = [messages[int(path[0])] if len(path) > 1 else value]
    for step in path[1:-1]:
        holders.append(holders[-1][step])
    message = holders[0]
    inner = [item for v in (value if isinstance(value, dict) else {}).values() for item in _all(v)]
    tools = (tool_answered(holder) for holder in (*holders, value, *inner))
    if tool := next(filter(None, tools), None):
        keys = path[path.index("response") + 1 :] if "response" in path else ()
        field = f"{_dotted(keys)} in " if keys and keys != ("result",) else ""
        return f"{field}the result of {tool}"
    role = message.get("role", "") if isinstance(message, dict) else "user"
    if is_said(message):
        return "the model's earlier reply"
    if role in ("system", "developer"):
        return f"a {role} message"
    return "the user's message" if role == "user" else f"message {int(path[0]) + 1}"


def _all(value: Any) -> list[Any]:
    """A message's blocks, and what each of them holds."""
    items = value if isinstance(value, list) else [value]
    return [*items, *(inner for item in items if isinstance(item, dict) for inner in item.values())]


def _values(found: Difference) -> tuple[str | None, str | None]:
    if found.before is None and found.now is None:
        return "null or absent", "the other of these"

    def shown(value: Any) -> str | None:
        if value is None:
            return None
        if found.part == "tools" and len(found.path) == 1:
            return ""
        if found.part == "messages" and isinstance(value, dict):
            said = (v for path, v in leaves(value) if path and path[-1] not in _NOT_SAID)
            value = " ".join(text for text in said if isinstance(text, str)) or value
        is_retyped = type(found.before) is not type(found.now) and None not in found[2:]
        text = f'"{value}"' if is_retyped and isinstance(value, str) else as_text(value)
        return _one_line(_cut(text, _LONGEST + _CONTEXT))

    return shown(found.before), shown(found.now)


def _hunks(before: str, now: str) -> list[tuple[range, range]]:
    """Where each text has something else: the changed words, within the changed lines."""
    found: list[tuple[range, range]] = []
    for old, new in _unlike(before.splitlines(True), now.splitlines(True), 0, 0):
        pieces = scrubs.words(before[old.start : old.stop]), scrubs.words(now[new.start : new.stop])
        for one, other in _unlike(*pieces, old.start, new.start):
            if found and one.start - found[-1][0].stop < _CONTEXT // 2:
                near = found.pop()
                one, other = range(near[0].start, one.stop), range(near[1].start, other.stop)
            found.append((one, other))
    return found


def _unlike(old: list[str], new: list[str], at: int, to: int) -> Iterator[tuple[range, range]]:
    """The runs of pieces that differ, as places in texts in which they start ``at`` and ``to``."""
    same, end = shared_ends(old, new)
    at, to = (start + sum(map(len, old[:same])) for start in (at, to))
    old, new = old[same : len(old) - end], new[same : len(new) - end]
    runs = [(0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        codes = difflib.SequenceMatcher(None, old, new).get_opcodes()
        runs = [code[1:] for code in codes if code[0] != "equal"]
    olds = list(itertools.accumulate(map(len, old), initial=at))
    news = list(itertools.accumulate(map(len, new), initial=to))
    return ((range(olds[a], olds[b]), range(news[c], news[d])) for a, b, c, d in runs)


def _excerpt(text: str, span: range) -> str:
    """The changed words, with some whole words of their lines on each side."""
    head = text[: span.start].rpartition("\n")[2]
    tail = "" if text.endswith("\n", span.start, span.stop) else text[span.stop :].split("\n")[0]
    if len(head) > _CONTEXT:
        near = scrubs.words(head[-_CONTEXT:])
        head = "…" + "".join(near[1:] or near).lstrip(" ")
    if len(tail) > _CONTEXT:
        near = scrubs.words(tail[:_CONTEXT])
        tail = "".join(near[:-1] or near).rstrip(" ") + "…"
    if len(span) > _LONGEST:
        tail = ""
    return _one_line(head + _cut(text[span.start : span.stop], _LONGEST) + tail)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def _one_line(text: str) -> str:
    """White space stays visible, as it may be the whole difference."""
    for space, mark in (("\r", r"\r"), ("\n", r"\n"), ("\t", r"\t"), ("  ", " ·")):
        text = text.replace(space, mark)
    return text
