"""Comparing taped requests: whether two are the same, and where they are not."""

import difflib
import json
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from pytest_agentsuite.gate import dates
from pytest_agentsuite.gate.messages import (
    calls_given,
    is_said,
    is_sealed,
    plain_id,
    tool_name,
    tool_of,
)
from pytest_agentsuite.gate.texts import shared_ends
from pytest_agentsuite.records.tape import (
    LOOK_BACK,
    SCRUBBED,
    Asked,
    Head,
    Tape,
    changed,
    shared,
)
from pytest_agentsuite.records.values import as_text

TODAY, SEED = dates.TODAY, "⟨seed⟩"
_SHORTEST_SEED = 100_000
"""A smaller number in a text is more likely to be something else."""
LINKS = ("previous_response_id", "conversation", "container")
"""Parameters that name something which the provider has kept for one attempt."""
SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
"""Where a tool has its schema, in any of the APIs."""
_GROUPS = ("functionDeclarations", "function_declarations", "tools")
_Path = tuple[str | int, ...]


class Difference(NamedTuple):
    """One value that is not the same in two requests. None stands for an absent one."""

    part: str
    """"API", "model", "prompt", "tools", "parameters", "frame" or "messages"."""
    path: _Path
    """It starts with a tool's name, or a message's place: the old one only if it is gone."""
    before: Any
    now: Any


class _Conversation(NamedTuple):
    """A request's messages in plain form. The next request mostly goes on from them."""

    raw: list[Any]
    plain: list[Any]
    ids: list[tuple[int, str, str]]
    """The place of each message that brings in an id, that id, and its plain form."""


class Comparer:
    """Compares the requests of two tapes, without what differs from one attempt to the next."""

    def __init__(
        self, old: Tape, new: Tape, clean: Callable[[str], str] = str, *, spelled: bool = False
    ) -> None:
        """``clean`` removes more from each text of both sides.

        With ``spelled``, it is a difference if today's date is written in another way.
        """
        self._clean, self._spelled = clean, spelled
        self._dates = dates.Dates([*old.days, *new.days])
        self._seeds = [str(tape.seed) for tape in (old, new) if tape.seed >= _SHORTEST_SEED]
        self._given = calls_given(new) | calls_given(old)
        # A stream has the same thoughts twice, encrypted differently, and clients keep either.
        self._seals = any(is_sealed(i) for call in old.calls for i in call.reply.get("output", ()))
        self._texts: dict[str, str] = {}
        self._recent: dict[bool, list[_Conversation]] = {False: [], True: []}
        # These two keep each object alive, so that its id is not reused.
        self._heads: dict[int, tuple[Head, dict[str, Any]]] = {}
        self._keys: dict[int, tuple[Any, str]] = {}

    def text(self, text: str) -> str:
        """The text as it would be on any day and with any seed."""
        if (known := self._texts.get(text)) is not None:
            return known
        plain = self._dates.marked(self._clean(text).replace(SCRUBBED, ""), spelled=self._spelled)
        for seed in self._seeds:
            if seed in plain:
                plain = re.sub(rf"(?<!\d)(?<!\d\.){seed}(?!\.?\d)", SEED, plain)
        self._texts[text] = plain
        return plain

    def plain(self, asked: Asked) -> dict[str, Any]:
        """The request by parts, ready to compare.

        A call's id becomes its tool's name and a number, so that each result still belongs to its
        call. Ids that the model gave stand for that number, as the call may not be in the request.
        """
        return self.head(asked.head) | {"messages": self._messages(asked.messages, own=False)}

    def own(self, asked: Asked) -> dict[str, Any]:
        """`plain`, with only what the agent wrote. The rest differs between two live attempts."""
        parts = self.head(asked.head)
        parameters = {k: v for k, v in parts["parameters"].items() if k not in LINKS}
        messages = [one for one in self._messages(asked.messages, own=True) if one is not None]
        return parts | {"parameters": parameters, "messages": messages}

    def _messages(self, raw: list[Any], *, own: bool) -> list[Any]:
        recent = self._recent[own]
        starts = ((shared(raw, one.raw), one) for one in recent)
        kept, base = max(starts, key=lambda pair: pair[0], default=(0, _Conversation([], [], [])))
        made = _Conversation(raw, base.plain[:kept], [one for one in base.ids if one[0] < kept])
        forms = {id: form for _, id, form in made.ids}

        def numbered(id: str, holder: dict[str, Any]) -> str:
            tool = tool_name(holder)
            if id not in forms or tool not in ("", tool_of(forms[id])):  # Some servers reuse ids.
                # Between two live attempts, the model's own ids differ too.
                number = id if id in self._given and not own else len(made.ids)
                forms[id] = plain_id(tool or self._given.get(id, ""), number)
                made.ids.append((len(made.plain), id, forms[id]))
            return forms[id]

        for message in raw[kept:]:
            plain = changed(message, self.text, numbered)
            # An item's own id may change within a stream. It counts only if it is all there is.
            if isinstance(plain, dict) and plain.keys() - {"id", "type"}:
                plain.pop("id", None)
            if self._seals and is_sealed(message):
                plain["encrypted_content"] = "⟨thoughts⟩"
            made.plain.append(None if own and is_said(message) else plain)
        others = [one for one in recent if one is not base or kept < len(base.raw)]
        recent[:] = [*others[1 - LOOK_BACK :], made]
        return made.plain

    def key(self, parts: dict[str, Any]) -> Hashable:
        """Like `fingerprint`, but it reads only what is new in a conversation."""
        head = (value for name, value in parts.items() if name != "messages")
        return tuple(map(self._key, (*head, *parts["messages"])))

    def _key(self, value: Any) -> str:
        if id(value) not in self._keys:
            self._keys[id(value)] = value, fingerprint(value)
        return self._keys[id(value)][1]

    def head(self, head: Head) -> dict[str, Any]:
        if id(head) not in self._heads:
            parts = {"API": head.api, "model": head.model}
            for name in ("prompt", "tools", "parameters", "frame"):
                parts[name] = changed(getattr(head, name), self.text)
            self._heads[id(head)] = head, parts
        return self._heads[id(head)][1]


def fingerprint(parts: Any) -> str:
    """Equal for two plain requests if and only if they have no `differences`."""
    return json.dumps(_ordered(parts), sort_keys=True)


def _ordered(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        items = {name: _ordered(item, name) for name, item in value.items()}
        return list(items.items()) if key == "properties" else items
    return [_ordered(item) for item in value] if isinstance(value, list) else value


def differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[Difference]:
    """Every value that differs between two plain requests, the head's first."""
    for part in before:
        compare = {"tools": _unequal_tools, "messages": _unequal_messages}.get(part, _unequal)
        for path, old, new in compare(before[part], now[part], ()):
            yield Difference(part, path, old, new)


def _unequal_tools(old: Any, new: Any, path: _Path) -> Iterator[tuple[Any, Any, Any]]:
    if fingerprint(old) != fingerprint(new):
        named = named_tools(old), named_tools(new)
        yield from list(_unequal(*named, path)) or [(path, *map(", ".join, named))]


def named_tools(tools: list[Any]) -> dict[str, Any]:
    """Each tool by its name, without the wrapping that its API demands."""
    found: dict[str, Any] = {}
    for tool in (tool if isinstance(tool, dict) else {"name": tool} for tool in tools):
        group = next((key for key in _GROUPS if isinstance(tool.get(key), list)), "")
        rest = {key: value for key, value in tool.items() if key not in (group, "function")}
        if isinstance(function := tool.get("function"), dict):
            rest |= function
        name = tool_name(tool) or str(
            rest.get("server_label") or rest.get("type") or next(iter(rest), "")
        )
        inner = named_tools(tool[group]) if group else {}
        for key, one in [*([(name, rest)] if rest else []), *inner.items()]:
            found[f"{key} ({len(found) + 1})" if key in found else key] = one
    return found


def _unequal_messages(old: Any, new: Any, path: _Path) -> Iterator[tuple[Any, Any, Any]]:
    """Messages are paired by their roles, so that an added one does not shift the others."""
    pairs: list[tuple[int | None, int | None]] = [(at, at) for at in range(len(new))]
    if len(old) != len(new):
        start, end = shared_ends(old, new)
        was_by, is_by = (
            [_role(one) for one in side[start : len(side) - end]] for side in (old, new)
        )
        pairs = []
        for tag, a, b, c, d in difflib.SequenceMatcher(None, was_by, is_by, False).get_opcodes():
            gone, come = range(start + a, start + b), range(start + c, start + d)
            if tag == "equal":
                pairs += zip(gone, come, strict=True)
            else:
                pairs += [*((at, None) for at in gone), *((None, at) for at in come)]
    for was, at in pairs:
        if was is not None and at is not None:
            yield from _unequal(old[was], new[at], (*path, at))
        elif was is not None:
            yield (*path, was), old[was], None
        elif at is not None:
            yield (*path, at), None, new[at]


def _role(message: Any) -> str:
    return str(message.get("role") or message.get("type")) if isinstance(message, dict) else "user"


def _unequal(old: Any, new: Any, path: _Path) -> Iterator[tuple[Any, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key in old and key in new:
                yield from _unequal(old[key], new[key], (*path, key))
            else:
                yield (*path, key), old.get(key), new.get(key)
        # A model writes a schema's properties in their order, so that order counts.
        if path[-1:] == ("properties",) and old.keys() == new.keys() and list(old) != list(new):
            yield path, list(old), list(new)
    elif isinstance(old, list) and isinstance(new, list):
        for at in range(max(len(old), len(new))):
            if at < len(old) and at < len(new):
                yield from _unequal(old[at], new[at], (*path, at))
            else:
                yield (*path, at), [*old[at:], None][0], [*new[at:], None][0]
    elif type(old) is not type(new) or old != new:
        yield path, old, new


class Parting(NamedTuple):
    """A request that the old tape does not hold, although the model had said the same so far."""

    call: int
    """Its place on the new tape."""
    before: dict[str, Any] | None
    """The most similar old request that was left, in plain form."""
    now: dict[str, Any]


def first_change(old: Tape, new: Tape) -> Parting | None:
    """Where the agent itself sent something else. None also if the model went another way first."""
    comparer = Comparer(old, new, spelled=True)
    left = [
        (comparer.key(parts), parts, call.gist)
        for call, parts in zip(old.calls, map(comparer.own, old.requests()), strict=True)
        if not call.is_fault
    ]
    for at, (call, asked) in enumerate(zip(new.calls, new.requests(), strict=True)):
        if call.is_fault:
            break
        key = comparer.key(now := comparer.own(asked))
        if not (same := [one for one in left if one[0] == key]):
            return Parting(at, nearest([parts for _, parts, _ in left], now), now)
        if not (agreed := [one for one in same if one[2] == call.gist]):
            return None
        left.remove(agreed[0])
    return None


def nearest(candidates: list[dict[str, Any]], now: dict[str, Any]) -> dict[str, Any] | None:
    """The plain request that differs least from this one."""

    def gap(before: dict[str, Any]) -> int:
        return abs(len(before["messages"]) - len(now["messages"]))

    best, least = None, (float("inf"), 0.0)
    for before in sorted(candidates, key=gap):
        if gap(before) > least[0]:  # Each message that only one of them has is a difference.
            break
        found = list(differences(before, now))
        distance = len(found), sum(_unlikeness(as_text(d.before), as_text(d.now)) for d in found)
        if distance < least:
            best, least = before, distance
    return best


def _unlikeness(old: str, new: str) -> float:
    return 1 - difflib.SequenceMatcher(None, old.split(), new.split(), False).quick_ratio()
