"""OpenAI's Responses."""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import (
    Call,
    Json,
    Outcome,
    Step,
    Unwatchable,
    chat_completions,
    counts,
    history,
)
from pytest_agentsuite.traffic.apis import response_items as items
from pytest_agentsuite.traffic.apis.history import Entry, Hidden, Sent, text_of
from pytest_agentsuite.traffic.apis.parts import ECHOED
from pytest_agentsuite.traffic.apis.streams import Received, received
from pytest_agentsuite.traffic.apis.streams import responses as stream

NAME = "OpenAI Responses"
HOME = chat_completions.HOME
PATH = "/responses"
HEADERS: dict[str, str] = {}
FROM_VARIABLES = chat_completions.FROM_VARIABLES
CUSTOM_HEADERS = chat_completions.CUSTOM_HEADERS
PRICE_FLAVOR = "responses"

refusal = chat_completions.refusal


def request(prompt: str, messages: list[Json], tools: Sequence[Tool]) -> Json:
    offered = [
        # Unlike Chat Completions, this API makes every argument required unless told not to.
        {"type": "function", "name": tool.name, "description": tool.description}
        | {"parameters": tool.schema, "strict": False}
        for tool in tools
    ]
    return {
        "input": [item for message in messages for item in items.from_message(message)],
        # Each request holds the whole conversation, so the provider need keep nothing.
        "store": False,
        **({"instructions": prompt} if prompt else {}),
        **({"tools": offered} if offered else {}),
    }


def structured(name: str, schema: Json) -> Json:
    form = {"type": "json_schema", "name": name, "strict": True, "schema": schema}
    return {"text": {"format": form}}


def usage(body: Json) -> dict[str, int] | None:
    read, written = counts(body.get("usage"), "input_tokens", "output_tokens")
    if read is None or written is None:
        return None
    return {"input_tokens": read, "output_tokens": written}


def read(body: Json) -> Step:
    """A reply is a list of items, so the step's message holds them under "output"."""
    output = body.get("output")
    if not isinstance(output, list):
        raise ValueError("the reply has no output")
    try:
        calls, hosted = items.calls_in(output), items.hosted_in(output)
        said = [item for item in output if item["type"] == "message"]
        # What a model says on its way is no part of its answer.
        said = [item for item in said if item.get("phase") == "final_answer"] or said
        parts = [part for item in said for part in items.parts_of(item)]
        refused = "".join(part.get("refusal") or "" for part in parts)
        text = refused or "".join(part.get("text") or "" for part in parts)
        status = body.get("status") or "completed"
        reason = (body.get("incomplete_details") or {}).get("reason") or status
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"an item of the output has another shape: {error!r}") from None
    if status in ("queued", "in_progress"):
        raise ValueError("the reply is still being written")
    message = {"id": body.get("id"), "output": output, "content": text if said else None}
    reason = {"completed": "stop", "failed": "error", "cancelled": "aborted"}.get(reason, reason)
    return Step(message, text, list(filter(None, calls)), reason, bool(refused), hosted)


def results(outcomes: Sequence[Outcome]) -> list[Json]:
    return [items.result({"type": "function_call"}, done) for done in outcomes]


def more_than_text(answer: Step) -> Json | None:
    output = items.sent_back(answer.message["output"], stored=False)
    is_plain = all(item["type"] == "message" and not item.get("phase") for item in output)
    return None if is_plain else answer.message


def sent(url: str, request: Json) -> Sent:
    if request.get("background"):
        raise Unwatchable(
            "the agent asks for its reply in the background, where its tool calls cannot be "
            "checked; remove background from its requests, or turn watch off"
        )
    # Codex, and a search for tools, offer them in the input.
    offers = (i for i in (request, *_input(request)) if i.get("type") != "mcp_list_tools")
    tools = [tool for offer in offers for tool in _tools(offer.get("tools") or ())]
    prompt = text_of(request.get("instructions"))
    if stored := request.get("prompt"):
        prompt = f"{as_text(stored)}\n\n{prompt}".strip()
    return history.sent_in(map(items.entry, _input(request)), request.get("model"), prompt, tools)


def _tools(offered: Sequence[Json], namespace: str | None = None) -> Iterator[Tool]:
    for tool in offered:
        if tool.get("type") == "namespace":
            yield from _tools(tool["tools"], tool["name"])
        else:
            name = items.qualified(namespace, tool.get("name") or tool["type"])
            yield history.tool_of(tool, "parameters", name=name)


def _input(request: Json) -> list[Json]:
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def with_usage(request: Json) -> Json:
    return request


def whole(raw: bytes) -> Json:
    got = received(raw)
    return got.events[0] if got.form == "whole" else stream.joined(got.events)


def replayed(url: str, request: Json, body: Json) -> Received:
    body = body | {key: request[key] for key in ECHOED if key in body and key in request}
    if not request.get("stream"):
        return Received("whole", [body])
    return Received("events", list(stream.events_of(body)), named=True)


def for_agent(request: Json, raw: bytes, without: Sequence[Call]) -> bytes:
    if not without:
        return raw
    got, body = received(raw), whole(raw)
    taken = history.places_of(without, items.calls_in(body["output"]))
    for place in taken:  # Fail now if we have no way to answer it, before the other calls run.
        items.result(body["output"][place], Outcome(without[0], ""))
    if got.form != "whole":
        return got.written(stream.without(got.events, taken))
    kept = [item for place, item in enumerate(body["output"]) if place not in taken]
    return got.written([body | {"output": kept}])


def answered(request: Json, body: Json, step: Step, outcomes: Sequence[Outcome]) -> Json:
    if request.get("conversation"):  # The provider has added the input and the reply to it.
        return request | {"input": _results(step, outcomes)}
    return request | {"input": [*_input(request), *_turn(request, step, outcomes)]}


def _turn(request: Json, step: Step, outcomes: Sequence[Outcome]) -> list[Json]:
    output = items.sent_back(step.message["output"], stored=request.get("store") is not False)
    return [*output, *_results(step, outcomes)]


def _results(step: Step, outcomes: Sequence[Outcome]) -> list[Json]:
    output = step.message["output"]
    taken = history.places_of([done.call for done in outcomes], items.calls_in(output))
    return [items.result(output[place], done) for place, done in zip(taken, outcomes, strict=True)]


def restored(request: Json, hidden: Sequence[Hidden]) -> Json:
    known = {i["id"]: i for one in hidden for i in one.shown.message["output"] if i.get("id")}

    def resolved(item: Json) -> Json:
        """An agent may send only the id of an item that the provider has stored."""
        only_id = item.keys() <= {"type", "id"} and item.get("id")
        return known.get(item["id"], item) if only_id else item

    def entries(request: Json) -> list[Entry]:
        given = _input(request)
        return [
            # The result of a hosted tool is part of the reply, unlike one that the agent sends.
            Entry("assistant") if entry.results and item.get("id") in known else entry
            for item, entry in zip(given, map(items.entry, map(resolved, given)), strict=True)
        ]

    chained = [one for one in hidden if _is_chained(request, one)]
    others = [one for one in hidden if not any(one is other for other in chained)]
    for one, start, end, results_end in history.found_in(request, others, entries):
        given = _input(request)
        if one.pinned:
            output, said = one.shown.message["output"], given[start:end]
            taken = history.places_of([done.call for done in one.pinned], items.calls_in(output))
            if not any(resolved(item).get("type") == "reasoning" for item in said):
                output = list(map(items.without_id, output))
            given[start:results_end] = [
                *history.woven(said, output, taken, lambda item: items.entry(resolved(item)).calls),
                *_with_results(given[end:results_end], one),
            ]
        given[start:start] = [item for turn in one.turns for item in _turn(request, *turn)]
        request = request | {"input": given}
    if chained and chained[-1].pinned:  # The provider has all but the results.
        request = request | {"input": _with_results(_input(request), chained[-1])}
    return request


def _with_results(theirs: list[Json], hidden: Hidden) -> list[Json]:
    ours = _results(hidden.shown, hidden.pinned)
    return history.woven_results(theirs, hidden, ours, lambda item: items.entry(item).results)


def _is_chained(request: Json, hidden: Hidden) -> bool:
    """Whether the request goes on from the provider's own copy of that reply."""
    if (previous := request.get("previous_response_id")) is not None:
        return bool(previous == hidden.shown.message["id"])
    conversation = _conversation(request)
    if not conversation or conversation != _conversation(hidden.request):
        return False
    ids = {call.id for call in hidden.passed_on}
    return any(done.call.id in ids for i in _input(request) for done in items.entry(i).results)


def _conversation(request: Json) -> Any:
    given = request.get("conversation")
    return given.get("id") if isinstance(given, dict) else given
