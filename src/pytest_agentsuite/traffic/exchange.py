"""One model call on its way: passing it on, and deciding what of the reply the agent gets.

An exchange does no I/O. It is a generator that yields each body to send and is given the response,
so that every HTTP client, and the proxy, can run it with their own connections.
"""

import contextlib
import functools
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
from pytest_agentsuite.system.workspace import mark_paths
from pytest_agentsuite.traffic.apis import Json, Step, Unwatchable, finish_fault, parts
from pytest_agentsuite.traffic.apis.wire import Hidden, Sent, Wire
from pytest_agentsuite.traffic.masking import masked
from pytest_agentsuite.traffic.watcher import Watcher

_MOST_PINNED_TURNS = 20
"""In a row. The agent's own limit on steps cannot end a loop that it never sees."""
_OPTION_REFUSED = (400, 422)
_STATE_REFUSED = (400, 404, 409, 422)
"""How a provider answers an id or a signature that it no longer knows."""
_JSON = {"content-type": "application/json"}
_EVENTS = {"content-type": "text/event-stream; charset=utf-8"}
_NO_RETRY = {"x-should-retry": "false"}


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
_Ended = tuple[Response, Json, Step | None]
"""There is no step if the provider gave no reply."""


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
            response, body, step = yield from _Call(watcher, request, sent, data).run()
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
                f"the model called only pinned or declared tools {len(turns) + 1} times in a row; "
                "pin a result that lets it finish, and do not force such a tool with tool_choice"
            )
        turns.append((step, pinned))
        with _pinning():
            data = api.answered(data, body, step, pinned)
    if turns or pinned:
        watcher.hide(api, Hidden(turns, step, pinned, request.data))
    with _pinning():
        shown = api.for_agent(request.data, response.body, [outcome.call for outcome in pinned])
    return response if shown is response.body else response._replace(body=shown)


class _Call:
    """One call to the model, which is made or replayed, and noted."""

    def __init__(self, watcher: Watcher, request: Request, sent: Sent, data: Json) -> None:
        self._watcher, self._request, self._sent, self._api = watcher, request, sent, request.api
        edited = watcher.edit.body(self._api, request.url, data) if watcher.edit else data
        # A line that was put back from a tape has a mark in place of the workspace's path.
        self._data = data if edited is data else map_texts(edited, watcher.workspace.fill_path)
        self._played: Taped | None = None
        if taping := watcher.taping:
            taping.add_scrub(watcher.dialect.scrub)
            asked = parts.split(
                self._api.NAME, request.url, sent.model, self._data, request.headers
            )
            self._asked = masked(asked, request.raw)
            self._played = taping.answer(self._asked)
        # All replayed calls share a key, so that the reply of a fallback clears a replayed fault.
        self._key = "replayed" if self._played else digest(request.raw)
        self._began = time.perf_counter()

    def run(self) -> Generator[bytes, Response, _Ended]:
        request = self._request
        if guard := self._watcher.guard:
            guard.check(request.url, request.headers, live=not self._played)
        self._watcher.note_request(self._api, self._sent)
        response = self._replayed(self._played) if self._played else (yield from self._live())
        if 300 <= response.status < 400:
            return response, {}, None  # The client will follow it, and call again.
        if response.status >= 400:
            return self._refused(response), {}, None
        try:
            with _reading(request, "response"):
                body = self._api.whole(response.body)
                step = None if body.get("error") else self._api.read(body)
        except EOFError:
            # Half a reply may hold a whole call that we could not check, so none is passed on.
            problem = f"the stream from {Endpoint(request.url, {}).shown} broke off"
            return self._unavailable(InfrastructureError(problem)), {}, None
        if step is None:
            return self._with_error(response, body), {}, None
        self._answered(body, step)
        return response, body, step

    def _live(self) -> Exchange:
        data, request = self._data, self._request

        def encoded(data: Json) -> bytes:
            return request.raw if data is request.data else json.dumps(data).encode()

        if data.get("conversation"):  # The provider's copy of it would lack the replayed calls.
            self._require_all_live()
        try:
            response = yield encoded(counted := self._api.with_usage(data))
            if counted is not data and response.status in _OPTION_REFUSED:
                response = yield encoded(data)  # Some compatible servers refuse to state the usage.
        except Unverifiable:
            raise  # We did not let it go out.
        except Exception as error:
            # Whatever the client's own name for it, the provider gave no answer.
            fault = faults.as_infrastructure(error) or InfrastructureError(describe(error))
            # The client's message may quote the address with its key, or a header that it refuses.
            problem = self._endpoint.redactor.text(str(fault))
            self._unavailable(InfrastructureError(problem, retry_after=fault.retry_after))
            raise
        return response

    def _replayed(self, call: Taped) -> Response:
        reply = map_texts(call.reply, self._watcher.workspace.fill_path)
        try:
            if call.status != 200:
                return Response(call.status, _JSON | _NO_RETRY, reply["text"].encode())
            got = self._api.replayed(self._request.url, self._data, reply)
        except (LookupError, TypeError, AttributeError, ValueError, StopIteration):
            raise Unverifiable(
                "cannot be replayed: a reply in its transcript is damaged; restore that file, "
                "or save the baseline again"
            ) from None
        return Response(200, _EVENTS if got.form == "events" else _JSON, got.written(got.events))

    def _refused(self, response: Response) -> Response:
        if not self._played and response.status in _STATE_REFUSED:
            self._require_all_live()
        text = response.body.decode(errors="replace")
        problem = self._endpoint.describe(response.status, text)
        self._failed(response, problem, self._fault(response, text))
        return response

    def _require_all_live(self) -> None:
        if (taping := self._watcher.taping) and taping.played:
            taping.starts_over = True
            raise Unverifiable("the provider would not go on from replayed calls")

    def _with_error(self, response: Response, body: Json) -> Response:
        """For an error that came with status 200."""
        text = as_text(body)
        fault = self._fault(response, text)
        if not fault and faults.read_body(body)[0] == 400:  # Groq streams a bad tool call so.
            refusal = json.dumps({"error": body["error"]}).encode()
            return self._refused(Response(400, _JSON, refusal))
        return self._unavailable(fault or InfrastructureError(self._endpoint.describe(200, text)))

    def _unavailable(self, fault: InfrastructureError) -> Response:
        response = Response(502, _JSON, json.dumps(self._api.refusal(str(fault))).encode())
        self._failed(response, str(fault), fault)
        return response

    def _failed(self, response: Response, problem: str, fault: InfrastructureError | None) -> None:
        """It is taped, as the agent may go on: with a shorter request, or with another model."""
        seconds = time.perf_counter() - self._began
        self._watcher.note_failure(self._key, self._api, self._sent, seconds, problem, fault)
        text = self._endpoint.redactor.text(response.body.decode(errors="replace"))
        reply = {"text": text} | ({"fault": problem} if fault else {})
        self._tape(Taped(0, [], reply, status=response.status))

    def _answered(self, body: Json, step: Step) -> None:
        broken = finish_fault(step.reason)
        outage = broken if isinstance(broken, InfrastructureError) else None
        call = self._key, self._api, self._request.url, self._sent
        seconds = time.perf_counter() - self._began
        self._watcher.note_reply(*call, seconds, body, step, outage, played=bool(self._played))
        if not outage:
            said = mark_paths(json.dumps([step.text, [c[1:] for c in step.calls]], sort_keys=True))
            self._tape(Taped(0, [], parts.without_echo(body), gist=digest(said.encode())[:6]))

    def _tape(self, call: Taped) -> None:
        if taping := self._watcher.taping:
            taping.add(self._asked, self._played or call, None if self._played else self._began)

    @functools.cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint(self._request.url, self._request.headers)

    def _fault(self, response: Response, body: str) -> InfrastructureError | None:
        hint = "check the agent's API key"
        fault = self._endpoint.fault(response.status, response.headers, body, hint)
        # Never an outage, which would end the agent's other cases: they may use another model.
        return fault and InfrastructureError(str(fault), retry_after=fault.retry_after)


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
            f"a pinned result cannot be given to the model: {error}; remove the pin or the "
            "case's tool, or serve that tool from the suite"
        ) from None
