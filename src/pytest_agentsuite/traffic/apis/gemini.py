"""Gemini's generateContent, at Google AI and at Vertex."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.tools import Tool
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, Step, arguments, counts, history
from pytest_agentsuite.traffic.apis.history import Entry, Hidden, Sent, text_of
from pytest_agentsuite.traffic.apis.streams import Received, received
from pytest_agentsuite.traffic.apis.streams import gemini as stream
from pytest_agentsuite.traffic.apis.streams.gemini import SIGNATURE, call_in, parts_of

NAME = "Gemini generateContent"
PRICE_FLAVOR = "default"

_MODEL = re.compile(r"([^/]+):(?:stream)?generateContent", re.IGNORECASE)
_SCHEMAS = ("parameters", "parametersJsonSchema", "parameters_json_schema")
_SIGNATURES = (SIGNATURE, "thought_signature")
_WRAPPERS = ("result", "output", "return_value", "content")
"""A result must be an object, so clients put a tool's value under one of these keys."""


def usage(body: Json) -> dict[str, int] | None:
    """Thinking is billed as output. A count of 0 is left out."""
    read, for_tools, *written = counts(
        body.get("usageMetadata"),
        *("promptTokenCount", "toolUsePromptTokenCount"),
        *("candidatesTokenCount", "thoughtsTokenCount"),
    )
    if read is None:
        return None
    return {"input_tokens": read + (for_tools or 0), "output_tokens": sum(filter(None, written))}


def read(body: Json) -> Step:
    """The text is the first candidate's. The calls are those of all, as an agent may run any."""
    if not (candidates := body["candidates"]):
        blocked = (body.get("promptFeedback") or {}).get("blockReason")
        return Step({"role": "model", "parts": []}, "", reason=blocked, refused=bool(blocked))
    first = candidates[0]
    return Step(
        first["content"],
        _text(parts_of(first), ""),
        [call for each in candidates for part in parts_of(each) if (call := _call(part))],
        first.get("finishReason", "STOP"),
        hosted=[done for each in candidates for done in _hosted(each)],
    )


def _text(parts: list[Json], between: str) -> str:
    return between.join(p["text"] for p in parts if p.get("text") and not p.get("thought"))


def _call(part: Json) -> Call | None:
    if not (call := call_in(part)):
        return None
    return Call(call.get("id") or "", call.get("name") or "", arguments(call.get("args")))


def _hosted(candidate: Json) -> list[Outcome]:
    done: list[Outcome] = []
    for part in parts_of(candidate):
        if code := part.get("executableCode"):
            args = {key: value for key, value in code.items() if key != "id"}
            done.append(Outcome(Call(code.get("id", ""), "code_execution", args), ""))
        elif (ran := part.get("codeExecutionResult")) and done:
            failed = ran.get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
            done[-1] = Outcome(done[-1].call, ran.get("output", ""), failed)
        elif call := part.get("toolCall"):
            name = call.get("toolName") or call.get("toolType", "tool").lower()
            name = "google_search" if name.startswith("google_search") else name
            done.append(Outcome(Call(call.get("id", ""), name, call.get("args") or {}), ""))
        elif answer := part.get("toolResponse"):
            text = as_text(answer.get("response") or "")
            done = [o._replace(text=text) if o.call.id == answer.get("id") else o for o in done]
    listed = {outcome.call.name for outcome in done}
    return done + [one for one in _grounding(candidate) if one.call.name not in listed]


def _grounding(candidate: Json) -> Iterator[Outcome]:
    """Unless the request asks for more, a search shows only in the sources that it found."""
    grounding = candidate.get("groundingMetadata") or {}
    sources = grounding.get("groundingChunks") or []
    kinds = {kind for source in sources for kind in source}
    queries = [q for key, qs in grounding.items() if key.endswith("Queries") for q in qs or ()]
    pages = (candidate.get("urlContextMetadata") or {}).get("urlMetadata") or ()
    if urls := [page.get("retrievedUrl") for page in pages]:
        yield Outcome(Call("", "url_context", {"urls": urls}), as_text(pages))
    if queries or kinds - ({"web"} if urls else set()):
        stored = "retrievedContext" in kinds or "retrievalQueries" in grounding
        name = "google_maps" if "maps" in kinds else "file_search" if stored else "google_search"
        yield Outcome(Call("", name, {"queries": queries}), as_text(sources or ""))


def sent(url: str, request: Json) -> Sent:
    if "contents" not in request:
        raise ValueError("the request has no contents")
    tools = [tool for group in _listed(request.get("tools")) for tool in _tools(group)]
    system = request.get("systemInstruction") or request.get("system_instruction") or {}
    prompt = text_of(system if isinstance(system, str) else _listed(system.get("parts")))
    config = request.get("generationConfig") or request.get("generation_config") or {}
    choices = config.get("candidateCount") or config.get("candidate_count")
    model = _MODEL.search(unquote(url.partition("?")[0]))
    return history.sent_in(_entries(request), model and model[1], prompt, tools, choices)


def _tools(group: Json) -> Iterator[Tool]:
    for kind, given in group.items():
        if kind in ("functionDeclarations", "function_declarations"):
            yield from (history.tool_of(function, *_SCHEMAS) for function in _listed(given))
        elif given is not None:  # Its settings may hold a key.
            yield Tool(re.sub("([A-Z])", r"_\1", kind).lower(), "", {})


def _listed(given: Any) -> list[Json]:
    """This API takes a single item in place of a list."""
    return [given] if isinstance(given, dict) else list(given or ())


def _entries(request: Json) -> list[Entry]:
    entries = []
    for content in _listed(request["contents"]):
        parts = _listed(content.get("parts"))
        calls = [call for part in parts if (call := _call(part))]
        outcomes = [_outcome(result) for part in parts if (result := _result_in(part))]
        if content.get("role") in ("model", "assistant") and not outcomes:
            entries.append(Entry("assistant", _text(parts, ""), calls))
        else:
            entries.append(Entry("user", _text(parts, "\n"), calls, outcomes))
    return entries


def _result_in(part: Json) -> Json | None:
    return part.get("functionResponse") or part.get("function_response")


def _outcome(result: Json) -> Outcome:
    response = result.get("response") or {}
    call = Call(result.get("id") or "", result.get("name") or "", None)
    keys = list(response)
    value = response[keys[0]] if len(keys) == 1 and keys[0] in _WRAPPERS else response
    if sorted(keys) == ["content", "name"] and response["name"] == call.name:
        value = response["content"]  # How Vercel's SDK wraps a result.
    return Outcome(call, as_text(value), keys == ["error"])


def with_usage(request: Json) -> Json:
    return request


def whole(raw: bytes) -> Json:
    got = received(raw)
    return stream.joined(got.events, streamed=got.form != "whole")


def replayed(url: str, request: Json, body: Json) -> Received:
    path, _, query = unquote(url).lower().partition("?")
    if ":streamgeneratecontent" not in path:
        return Received("whole", [body | {"candidates": [*map(stream.uncut, body["candidates"])]}])
    return Received("events" if "alt=sse" in query else "array", list(stream.events_of(body)))


def for_agent(request: Json, raw: bytes, without: Sequence[Call]) -> bytes:
    if not without:
        return raw
    got, body = received(raw), whole(raw)
    if len(body["candidates"]) > 1:
        raise ValueError("the reply has several candidates")
    return got.written(stream.without(got.events, history.places_of(without, read(body).calls)))


def answered(request: Json, body: Json, step: Step, outcomes: Sequence[Outcome]) -> Json:
    return request | {"contents": [*_listed(request["contents"]), *_turn(step, outcomes)]}


def _turn(step: Step, outcomes: Sequence[Outcome]) -> list[Json]:
    return [step.message, {"role": "user", "parts": list(map(_result, outcomes))}]


def _result(outcome: Outcome) -> Json:
    """A result must be an object. Google's client puts other values under "result"."""
    try:
        value = json.loads(outcome.text) if outcome.text.startswith(("{", "[")) else outcome.text
    except ValueError:
        value = outcome.text
    id, name, _ = outcome.call
    response = value if isinstance(value, dict) else {"result": value}
    if outcome.is_error:
        response = {"error": outcome.text}
    return {"functionResponse": {**({"id": id} if id else {}), "name": name, "response": response}}


def restored(request: Json, hidden: Sequence[Hidden]) -> Json:
    for one, start, end, results_end in history.found_in(request, hidden, _entries):
        contents = _listed(request["contents"])
        if one.pinned:
            # A turn's calls must be in one content, and as many results in the next.
            theirs, ours = _parts(contents[end:results_end]), list(map(_result, one.pinned))
            contents[start:results_end] = [
                {"role": "model", "parts": _with_calls(_parts(contents[start:end]), one)},
                {"role": "user", "parts": history.woven_results(theirs, one, ours, _result_in)},
            ]
        contents[start:start] = [content for turn in one.turns for content in _turn(*turn)]
        request = request | {"contents": contents}
    return request


def _parts(contents: list[Json]) -> list[Json]:
    return [part for content in contents for part in _listed(content.get("parts"))]


def _with_calls(theirs: list[Json], hidden: Hidden) -> list[Json]:
    parts = hidden.shown.message["parts"]
    taken = history.places_of([done.call for done in hidden.pinned], [*map(_call, parts)])
    first_kept = next(part for n, part in enumerate(parts) if _call(part) and n not in taken)
    if SIGNATURE not in first_kept:  # If it has one now, we moved it there from a pinned call.
        at = next(place for place, part in enumerate(theirs) if _call(part))
        theirs[at] = {key: value for key, value in theirs[at].items() if key not in _SIGNATURES}
    return history.woven(theirs, parts, taken, _call)


def refusal(message: str) -> Json:
    return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}
