"""A case for each conversation."""

import glob
import re
from typing import Any, NamedTuple

from pytest_agentsuite.importers import Converted, Draft
from pytest_agentsuite.importers.stable_ids import stable_ids
from pytest_agentsuite.importers.transcripts import calls, secrets
from pytest_agentsuite.importers.transcripts.exchange import Exchange, LeftOut
from pytest_agentsuite.importers.transcripts.threads import Link
from pytest_agentsuite.importers.transcripts.turns import Turn, Use, turns_of
from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Json

_PERSONAL = "names, addresses and other personal data are not removed; look before you commit this"
_PROPOSED = "the checks demand what the agent did, right or wrong; correct them where it was wrong"
_REDACTED = f"secrets became {MASK}, and any value fits in their place; some may have been missed"
_PROSE = "an argument that is whole sentences is in no check or pin, as a model words it anew"
_PROMPT = "the system prompt is left out, as it belongs to the agent and not to a case"
_NO_FACT = "the answers (nothing in them is sure to come again; add a check, such as judge)"
_FACT = re.compile(r"(?<![\w.,:/-])(?=[\w.,:/-]{0,40}\d)\w[\w.,:/-]*\w").findall
_MOST_FACTS = 3
_SHORT_ANSWER = 3


class _Made(NamedTuple):
    draft: Draft
    place: str
    identity: Json
    """What its id is made from."""


def drafted(conversations: list[list[Link]], area: str, left_out: LeftOut) -> Converted:
    made: list[_Made] = []
    for links in conversations:
        first = links[0].exchange
        try:
            made += filter(None, [_case(links, left_out)])
        except (ValueError, RecursionError):
            left_out.add("a conversation with data that is too large or too deep", first.place)
    converted = Converted({"area": area})
    ids = stable_ids([one.identity for one in made], [one.place for one in made], [])
    for id, (draft, place, _) in zip(ids, made, strict=True):
        if id:
            draft.keys = {"id": id} | draft.keys
            converted.drafts.append(draft)
        else:
            converted.warnings.append(
                f"{place}: repeats an earlier conversation, so it is left out"
            )
    converted.lost += secrets.writable(left_out.lines())
    return converted


def _case(links: list[Link], left_out: LeftOut) -> _Made | None:
    exchanges = [link.exchange for link in links]
    place, lost = exchanges[0].place, [what for exchange in exchanges for what in exchange.lost]
    if not (recorded := turns_of(links, lost)):
        left_out.add("a conversation with no message of the user's that was answered", place)
        for what in secrets.redactor_for([], ()).data(lost):  # One of these may be the cause.
            left_out.add(what, place)
        return None
    prompts = {exchange.prompt for exchange in exchanges}
    redactor = secrets.redactor_for(recorded, prompts)
    turns = [secrets.redacted(turn, redactor) for turn in recorded]
    uses = [use for turn in turns for use in turn.uses]
    hosted = list(dict.fromkeys(name for exchange in exchanges for name in exchange.hosted))
    lost += [
        f"the calls of {name} (the provider runs it, so it is only allowed)" for name in hosted
    ]
    lost += filter(None, map(_lack, uses))
    draft = Draft({"metadata": _metadata(exchanges)}, notes=[_PERSONAL, _PROPOSED])
    _add_turns(draft, turns, lost)
    if limits := calls.most_calls(uses):
        draft.checks.append(("max_calls", limits))
    elif not (uses or hosted):
        draft.checks.append(("max_calls", 0))
    if names := [name for name in dict.fromkeys([*(use.tool for use in uses), *hosted]) if name]:
        draft.keys["allowed_tools"] = [glob.escape(name) for name in names]
    sent = [use for turn in recorded for use in turn.uses]
    _add_tools(draft, uses, sent, _offered(exchanges, redactor))
    draft.keys["metadata"] = secrets.writable(redactor.data(draft.keys["metadata"]))
    draft.lost = secrets.writable(redactor.data(list(dict.fromkeys(lost))))
    identity = {
        "input": [turn.input for turn in reversed(turns)],  # The last one gives the id its words.
        "calls": [[vars(use) for use in turn.uses] for turn in turns],
        "answers": [] if uses else [turn.answer for turn in turns],
    }
    draft.notes += [_REDACTED] * (MASK in str(identity))
    draft.notes += [_PROSE] * any(calls.has_prose(use.args) for use in uses)
    draft.notes += [_PROMPT] * any(prompts)
    return _Made(draft, place, identity)


def _lack(use: Use) -> str:
    if use.args is None or not use.tool:
        return f"a call of {use.tool or 'a tool'} (it cannot be read, so it is not checked)"
    if not calls.fits_a_file(use.args):
        return f"an argument of {use.tool} (a case file cannot hold it, so it is not checked)"
    if use.result is None and not use.failed:
        return f'a result of {use.tool} (the transcript lacks it, so the pin says "ok")'
    return ""


def _metadata(exchanges: list[Exchange]) -> Json:
    first = exchanges[0]
    traces = list(dict.fromkeys(exchange.trace for exchange in exchanges))
    found = {"trace_id": first.trace} if first.trace else {"source": first.place}
    more = {"later_trace_ids": traces[1:], "conversation_id": first.session}
    return found | first.labels | {key: value for key, value in more.items() if value}


def _add_turns(draft: Draft, turns: list[Turn], lost: list[str]) -> None:
    """Each turn's calls are its checks. With no call to check, the facts in the answers are."""
    expects: list[Json] = [
        {"called": entries} if (entries := calls.called([u for u in turn.uses if u.tool])) else {}
        for turn in turns
    ]
    if not any(expects):
        told = {fact for turn in turns for fact in _FACT(turn.input)}
        expects = [_answer_checks(turn.answer, told) for turn in turns]
        if not any(expects):
            lost.append(_NO_FACT)
            draft.checks.append(("regex", r"\S"))
    if len(turns) == 1:
        draft.keys["input"] = turns[0].input
        draft.checks[:0] = expects[0].items()
    else:
        draft.keys["turns"] = [
            {"input": turn.input} | ({"expect": expect} if expect else {})
            for turn, expect in zip(turns, expects, strict=True)
        ]


def _answer_checks(answer: str, told: set[str]) -> Json:
    """What another right answer would have too: all of a short one, or its numbers and codes.

    A short one must be equal, as "unsafe" contains "safe". What the user has ``told`` proves
    nothing, as any answer may repeat it.
    """
    if len(answer.split()) <= _SHORT_ANSWER and re.search(r"\w", answer) and MASK not in answer:
        return {"equals": answer.strip()}
    facts = [fact for fact in dict.fromkeys(_FACT(answer)) if not any(fact in one for one in told)]
    return {"contains": facts[:_MOST_FACTS]} if facts else {}


def _offered(exchanges: list[Exchange], redactor: Redactor) -> dict[str, Tool]:
    latest = {str(tool.name): tool for exchange in exchanges for tool in exchange.tools}
    return {
        name: Tool(name, *secrets.writable(redactor.data([tool.description, tool.schema])))
        for name, tool in latest.items()
    }


def _add_tools(draft: Draft, uses: list[Use], sent: list[Use], offered: dict[str, Tool]) -> None:
    """``sent`` are the calls before they were redacted. An agent may make them in either form."""
    declared: Json = {}
    pinned: dict[str, Any] = {}
    for name in filter(None, dict.fromkeys(use.tool for use in uses)):
        tool = offered.get(name)
        if tool and calls.can_declare(tool, [u.args for u in [*uses, *sent] if u.tool == name]):
            described = {"description": tool.description} if tool.description else {}
            declared[name] = described | {"schema": tool.schema}
        elif tool:
            draft.notes.append(f"{name} is not under tools where its schema or a call is invalid")
            tool = None
        pinned[name] = calls.pins([use for use in uses if use.tool == name], tool)
    draft.keys |= {key: v for key, v in (("tools", declared), ("tool_results", pinned)) if v}
