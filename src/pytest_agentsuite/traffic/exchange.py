"""One model call on its way: passing it on, and deciding what of the reply the agent gets.

An exchange does no I/O. It is a generator that yields each body to send and is given the response,
so that every HTTP client, and the proxy, can run it with their own connections.
"""

import contextlib
import json
import time
from collections.abc import Awaitable, Callable, Generator, Mapping
from typing import NamedTuple

from pytest_agentsuite import faults
from pytest_agentsuite.errors import (
    AgentFailure,
    InfrastructureError,
    ToolError,
    Unverifiable,
    describe,
)
from pytest_agentsuite.records.tape import Taped
from pytest_agentsuite.records.values import as_text, digest, map_texts
from pytest_agentsuite.system.endpoint import Endpoint
from pytest_agentsuite.traffic.apis import Json, Step, Unwatchable, finish_fault, parts
from pytest_agentsuite.traffic.apis.wire import Hidden, Sent, Wire
from pytest_agentsuite.traffic.watcher import Watcher

_MOST_PINNED_TURNS = 20
"""In a row. The agent's own limit on steps cannot end a loop that it never sees."""
_OPTION_REFUSED = (400, 422)
_STATE_REFUSED = (400, 404, 409, 422)
"""How a provider answers an id or a signature that it no longer knows."""
_JSON = {"content-type": "application/json"}


class Request(NamedTuple):
    api: Wire
    url: str
    headers: Mapping[str, str]
    """Only to keep their secrets out of error messages. They are never stored."""
    data: Json
    raw: bytes


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    """Whole, and no longer compressed."""


Exchange = Generator[bytes, Response, Response]


def drive(steps: Exchange, send: Callable[[bytes], Response]) -> Response:
    """Run an exchange. What ``send`` raises is noted, and raised again."""
    try:
        body = next(steps)
        while True:
            try:
                response = send(body)
            except Exception as error:
                steps.throw(error)
            body = steps.send(response)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def adrive(steps: Exchange, send: Callable[[bytes], Awaitable[Response]]) -> Response:
    """`drive`, for async clients."""
    try:
        body = next(steps)
        while True:
            try:
                response = await send(body)
            except Exception as error:
                steps.throw(error)
            body = steps.send(response)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def exchange(watcher: Watcher, request: Request) -> Exchange:
    """Gives the response for the agent: the model's last one itself, unless it had to change."""
    try:
        return (yield from _exchange(watcher, request))
    except (Unverifiable, AgentFailure) as error:
        watcher.give_up(error)
    except ToolError as error:  # The record is full, or the attempt has ended.
        watcher.stop(str(error))
    refusal = request.api.refusal(f"pytest-agentsuite stopped this attempt: {watcher.stopped}")
    return Response(400, _JSON, json.dumps(refusal).encode())


def _exchange(watcher: Watcher, request: Request) -> Exchange:
    api, data = request.api, request.data
    watcher.require_live()
    with _reading(request, "request"):
        sent = api.sent(request.url, data)
        watcher.take_results(sent)
    with _pinning():
        data = api.restored(data, watcher.hidden_from(api, sent))
    # A retry goes on after the calls that we have answered, or they would be recorded twice.
    turns, data = watcher.unfinished.pop(request.raw, ([], data))
    while True:
        step = None
        try:
            response, body, step = yield from _call(watcher, request, sent, data)
        finally:
            if turns and step is None:
                watcher.unfinished[request.raw] = turns, data
        if step is None:
            return response
        with _pinning():
            pinned = watcher.take_calls(step, sent)
        watcher.require_live()
        if not pinned or len(pinned) < len(step.calls):
            break
        if len(turns) == _MOST_PINNED_TURNS:
            raise Unverifiable(
                f"the model called only pinned tools {len(turns) + 1} times in a row; "
                "pin a result that lets it finish, and do not force a pinned tool with tool_choice"
            )
        turns.append((step, pinned))
        with _pinning():
            data = api.answered(data, body, step, pinned)
    if turns or pinned:
        watcher.hide(api, Hidden(turns, step, pinned, request.data))
    with _pinning():
        shown = api.for_agent(request.data, response.body, [outcome.call for outcome in pinned])
    return response if shown is response.body else response._replace(body=shown)


def _call(
    watcher: Watcher, request: Request, sent: Sent, data: Json
) -> Generator[bytes, Response, tuple[Response, Json, Step | None]]:
    """Make one call, or replay it. There is no step if the provider gave no reply."""
    api, began, key = request.api, time.perf_counter(), digest(request.raw)

    def encoded(data: Json) -> bytes:
        return request.raw if data is request.data else json.dumps(data).encode()

    def failed(problem: str, fault: InfrastructureError | None) -> None:
        watcher.note_failure(key, api, sent, time.perf_counter() - began, problem, fault)

    data = watcher.edit.body(api, request.url, data) if watcher.edit else data
    taping, played = watcher.taping, None
    if taping:
        taping.add_scrub(watcher.dialect.scrub)
        asked = parts.split(api.NAME, request.url, sent.model, data)
        played = taping.answer(asked)

    def tape(status: int, body: Json, step: Step | None = None) -> None:
        if taping:
            gist = digest([step.text, [call[1:] for call in step.calls]])[:6] if step else ""
            call = played or Taped(0, [], body, status=status, gist=gist)
            taping.add(asked, call, None if played else began)

    watcher.note_key(request.url, request.headers, live=not played)
    watcher.note_request(api, sent)
    try:
        if played:
            reply = map_texts(played.reply, watcher.workspace.fill_path)
            response = _replayed(request, api.with_usage(data), played.status, reply)
        else:
            response = yield encoded(counted := api.with_usage(data))
            if counted is not data and response.status in _OPTION_REFUSED:
                response = yield encoded(data)  # Some compatible servers refuse to state the usage.
    except Exception as error:
        # Whatever the client's own name for it, the provider gave no answer.
        fault = faults.as_infrastructure(error) or InfrastructureError(describe(error))
        # The client's message may quote the address with its key, or a header that it refuses.
        problem = Endpoint(request.url, request.headers).redactor.text(str(fault))
        failed(problem, InfrastructureError(problem, retry_after=fault.retry_after))
        raise
    if 300 <= response.status < 400:
        return response, {}, None  # The client will follow it, and call again.
    if response.status >= 400:
        if taping and taping.played and not played and response.status in _STATE_REFUSED:
            taping.starts_over = True
            raise Unverifiable("the provider would not go on from replayed calls")
        problem, known = _fault(request, response, text := response.body.decode(errors="replace"))
        failed(problem, known)
        if not known:  # The agent may go on from it, as by shortening its request.
            tape(
                response.status,
                {"text": Endpoint(request.url, request.headers).redactor.text(text)},
            )
        return response, {}, None
    try:
        with _reading(request, "response"):
            body = api.whole(response.body)
            step = None if body.get("error") else api.read(body)
    except EOFError:
        # Half a reply may hold a whole call that we could not check, so none of it is passed on.
        problem = f"the stream from {Endpoint(request.url, {}).shown} broke off"
        failed(problem, InfrastructureError(problem))
        return _unavailable(api, problem), {}, None
    if step is None:
        problem, known = _fault(request, response, as_text(body))
        if not known and faults.read_body(body)[0] == 400:  # Groq streams a bad tool call so.
            failed(problem, None)
            return Response(400, _JSON, json.dumps({"error": body["error"]}).encode()), {}, None
        failed(problem, known or InfrastructureError(problem))
        return _unavailable(api, problem), {}, None
    broken = finish_fault(step.reason)
    outage = broken if isinstance(broken, InfrastructureError) else None
    seconds = time.perf_counter() - began
    watcher.note_reply(
        key, api, request.url, sent, seconds, body, step, outage, played=bool(played)
    )
    if not outage:
        tape(200, body, step)
    return response, body, step


def _replayed(request: Request, data: Json, status: int, reply: Json) -> Response:
    return Response(status, _JSON, (json.dumps(reply) if status == 200 else reply["text"]).encode())


def _fault(
    request: Request, response: Response, body: str
) -> tuple[str, InfrastructureError | None]:
    endpoint = Endpoint(request.url, request.headers)
    fault = endpoint.fault(response.status, response.headers, body, "check the agent's API key")
    # Never an outage, which would end the agent's other cases: they may use another model.
    fault = fault and InfrastructureError(str(fault), retry_after=fault.retry_after)
    return endpoint.describe(response.status, body), fault


def _unavailable(api: Wire, problem: str) -> Response:
    body = json.dumps(api.refusal(problem)).encode()
    return Response(502, _JSON, body)


@contextlib.contextmanager
def _reading(request: Request, what: str) -> Generator[None, None, None]:
    try:
        yield
    except Unwatchable as error:
        raise Unverifiable(str(error)) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unverifiable(
            f"a {what} at {Endpoint(request.url, {}).shown} is not in the form of "
            f"{request.api.NAME}, so its tool calls cannot be checked; check the address, or "
            "turn watch off and have the agent report its tool_calls"
        ) from None


@contextlib.contextmanager
def _pinning() -> Generator[None, None, None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Unverifiable(
            f"a pinned result cannot be given to the model: {error}; remove the pin, "
            "or serve that tool from the suite"
        ) from None
