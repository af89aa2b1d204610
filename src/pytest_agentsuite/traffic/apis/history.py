"""The conversation in a request: pairing results with calls, and finding a reply in it again."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, Step

_NOT_SETTINGS = ("name", "description", "headers", "authorization", "cache_control", "container")
_NOT_A_WORD = re.compile(r"\W+")
_COUNTED_ID = re.compile(r".{0,9}|.*[\W_]\d{1,4}").fullmatch
"""An id such as ``call_0``, which a server may also use in another turn or conversation."""


class Said(NamedTuple):
    """A message's text. ``role`` is "user" or "assistant"."""

    role: str
    text: str


class Sent(NamedTuple):
    """What a request holds."""

    model: str
    prompt: str
    """All of its system and developer text."""
    tools: list[Tool]
    history: list[Said | Outcome]
    """In order. An outcome whose call is not in the request has a call with only its id."""
    choices: int = 1
    """How many replies it asks for."""


@dataclass
class Hidden:
    """What the model did in one exchange and the agent never saw, because we answered it."""

    turns: list[tuple[Step, list[Outcome]]]
    """Earlier replies in which every call was pinned, each with our results."""
    shown: Step
    """The reply that the agent got, with all of its calls."""
    pinned: list[Outcome]
    """The calls that were taken out of ``shown``, with our results."""
    request: Json
    """The agent's own request, to which ``shown`` was the reply."""
    trail: "list[Entry] | None" = field(default=None, compare=False)
    """What was said in that request. It is read once, as every later request needs it."""

    @property
    def passed_on(self) -> list[Call]:
        """The calls that the agent got."""
        taken = places_of([outcome.call for outcome in self.pinned], self.shown.calls)
        return [call for place, call in enumerate(self.shown.calls) if place not in taken]


class Entry(NamedTuple):
    """One of a request's messages, in the same form for every API."""

    role: str
    """"system", "user", "assistant", or "" for anything else."""
    text: str = ""
    calls: Sequence[Call] = ()
    results: Sequence[Outcome] = ()
    """Their calls have only what the result says of them: an id, a name or both."""


def text_of(content: Any) -> str:
    """The text of a message or a result. Images, files and the like are left out."""
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    texts = (part if type(part) is str else part.get("text") for part in content)
    return "\n".join(text for text in texts if type(text) is str and text)


def sent_in(
    entries: Iterable[Entry], model: Any, prompt: str, tools: list[Tool], choices: Any = 1
) -> Sent:
    prompts = [prompt]
    history: list[Said | Outcome] = []
    waiting: list[Call] = []
    for entry in entries:
        waiting += entry.calls
        for result in entry.results:
            id, name, _ = result.call
            found = [call for call in waiting if id and call.id == id] or [
                call for call in waiting if call.name == name and not (id and call.id)
            ]
            if found:  # The oldest, as results come in the order of their calls.
                waiting.remove(found[0])
            history.append(result._replace(call=found[0]) if found else result)
        if entry.role == "system":
            prompts.append(entry.text)
        elif entry.role and entry.text:
            history.append(Said(entry.role, entry.text))
    return Sent(str(model or ""), "\n\n".join(filter(None, prompts)), tools, history, choices or 1)


def tool_of(given: Json, *schema_keys: str, name: str = "") -> Tool:
    """A provider's own tool has no schema. Its settings stand in, as they belong to its version."""
    schema = next((given[key] for key in schema_keys if isinstance(given.get(key), dict)), None)
    if schema is None:
        schema = {"settings": {k: v for k, v in given.items() if k not in _NOT_SETTINGS}}
    return Tool(name or given.get("name") or given["type"], given.get("description") or "", schema)


def _content(call: Call) -> tuple[str, str]:
    return call.name, json.dumps(call.args, sort_keys=True)


def places_of(taken: Sequence[Call], calls: Sequence[Call | None]) -> list[int]:
    """Where these calls are. Ids may be missing or repeated, and a pin does not go by them."""
    contents = set(map(_content, taken))
    return [place for place, call in enumerate(calls) if call and _content(call) in contents]


def woven(
    theirs: list[Json], whole: list[Json], taken: Sequence[int], counts: Callable[[Json], Any]
) -> list[Json]:
    """The agent's copy of a list, with the items that we took out of ``whole`` back in place.

    If the agent added or dropped something, only the order among the items that count is kept.
    """
    kept = [bool(counts(item)) for place, item in enumerate(whole) if place not in taken]
    unchanged = kept == [bool(counts(item)) for item in theirs]
    slots = [place for place, item in enumerate(theirs) if unchanged or counts(item)]
    slots.append(slots[-1] + 1 if slots else 0)
    mended = list(theirs)
    for place in reversed(taken):
        earlier = [i for n, i in enumerate(whole[:place]) if n not in taken]
        before = sum(unchanged or bool(counts(item)) for item in earlier)
        mended.insert(slots[min(before, len(slots) - 1)], whole[place])
    return mended


def woven_results(
    theirs: list[Json], hidden: Hidden, ours: list[Json], is_result: Callable[[Json], Any]
) -> list[Json]:
    """The agent's results and ``ours`` for the pinned calls, in the order of the calls."""
    taken = places_of([outcome.call for outcome in hidden.pinned], hidden.shown.calls)
    placed = dict(zip(taken, ours, strict=True))
    whole = [placed.get(place, ours[0]) for place in range(len(hidden.shown.calls))]
    return woven(theirs, whole, taken, is_result)


class Found(NamedTuple):
    """Where a reply is among a request's messages."""

    hidden: Hidden
    start: int
    end: int
    results_end: int
    """The messages with results follow the reply, up to here."""


def found_in(
    request: Json, hidden: Sequence[Hidden], entries_of: Callable[[Json], list[Entry]]
) -> Iterator[Found]:
    """The replies that the request goes on from. The last comes first, so places stay valid."""
    entries = entries_of(request) if hidden else []
    places = [place for place, entry in enumerate(entries) if _is_spoken(entry)]
    trail = _trail(entries)
    best: dict[int, tuple[tuple[int, ...], Hidden]] = {}

    def fitting(one: Hidden, asked: list[Entry], among: range) -> list[tuple[tuple[int, ...], int]]:
        text, calls = one.shown.text, one.passed_on
        return [
            (fit, -at)
            for at in among
            if trail[at].role == "assistant"
            and (fit := _fit(text, calls, asked, trail, at, _run(entries, places[at])))
        ]

    for one in hidden:
        one.trail = asked = one.trail or _trail(entries_of(one.request))
        calls = one.passed_on
        # Mostly the reply still follows its request. Only a call's id can be a surer sign.
        fits = fitting(one, asked, range(len(asked), len(trail))[:1])
        if not any(follows and (certain or not calls) for (certain, follows, *_), _ in fits):
            fits = fitting(one, asked, range(len(trail)))
        if fits:
            fit, at = max(fits)
            # An agent that asked the same again goes on from the later reply.
            if fit >= best.get(places[-at], ((),))[0]:
                best[places[-at]] = fit, one
        elif any(_same_id(c, r.call) for c in calls for e in entries for r in e.results):
            raise ValueError("the agent sent the result of a call without the call")
    for start in sorted(best, reverse=True):
        end = start + len(_run(entries, start))
        results = list(takewhile(lambda entry: entry.results, entries[end:]))
        yield Found(best[start][1], start, end, end + len(results))


def _is_spoken(entry: Entry) -> bool:
    return entry.role == "assistant" or (entry.role == "user" and not entry.results)


def _trail(entries: list[Entry]) -> list[Entry]:
    """Without prompts and results, which agents rewrite and shorten as they go on."""
    return [entry for entry in entries if _is_spoken(entry)]


def _run(entries: list[Entry], start: int) -> list[Entry]:
    """One reply may be kept as several messages."""
    end = start
    while end < len(entries) and entries[end].role == "assistant":
        end += 1
    return entries[start:end]


def _fit(
    text: str, calls: list[Call], asked: list[Entry], trail: list[Entry], at: int, run: list[Entry]
) -> tuple[int, ...] | None:
    """How surely ``run``, which starts at ``trail[at]``, is the reply to ``asked``."""
    theirs = [call for entry in run for call in entry.calls]
    pairs = [(a, b) for a in calls for b in theirs if a.name == b.name or _same_id(a, b)]
    if calls and not pairs:
        return None
    before = trail[:at]
    if at < len(asked) and trail[: at + 1] == asked[: at + 1]:
        return None  # It was there before the reply was.
    if calls:
        same = any(one.args == other.args for one, other in pairs)
        alike = any(one.id == other.id for one, other in pairs)
    else:
        # Agents may strip markup from a reply, or write its JSON in another way.
        said = (text, "".join(entry.text for entry in run))
        text, kept = (_NOT_A_WORD.sub("", one) or one for one in said)
        same, alike = text == kept and bool(text or not theirs), _overlap(text, kept)
    certain = any(_same_id(one, other) for one, other in pairs)
    if before == asked:
        return (certain, True, same, alike, len(asked)) if certain or same or alike else None
    # Agents cut old messages, and add to the user's, so what came before need not be equal.
    if not (certain or (same and _same_question(before, asked))):
        return None
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(before[::-1], asked[::-1]))  # noqa: B905
    return certain, False, same, alike, len(list(shared))


def _same_id(one: Call, other: Call) -> bool:
    return one.id == other.id and not _COUNTED_ID(one.id)


def _same_question(before: list[Entry], asked: list[Entry]) -> bool:
    now, then = ([_bare(e.text) for e in trail if e.role == "user"] for trail in (before, asked))
    if now and then:
        return now[-1] == then[-1] or _overlap(now[-1], then[-1])
    return before[-1:] == asked[-1:]


def _bare(text: str) -> str:
    return "".join(text.split())


def _overlap(one: str, other: str) -> bool:
    return bool(one and other) and (one in other or other in one)
