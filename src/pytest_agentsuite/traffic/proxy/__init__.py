"""Watching a command: its model calls come to an address of ours, and we pass them on."""

import asyncio
import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import httpx2

from pytest_agentsuite.errors import InfrastructureError, Unverifiable, describe
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.endpoint import Endpoint
from pytest_agentsuite.traffic.apis import wire
from pytest_agentsuite.traffic.clients import unreadable
from pytest_agentsuite.traffic.exchange import Request, Response, adrive, exchange
from pytest_agentsuite.traffic.proxy import confined, defaults, routes
from pytest_agentsuite.traffic.proxy.server import Incoming, Server, plain
from pytest_agentsuite.traffic.proxy.upstream import MOST_BYTES, Upstream
from pytest_agentsuite.traffic.watcher import Watcher

_JSON = {"content-type": "application/json"}


class Access(NamedTuple):
    """What makes a command call its model through us."""

    url: str
    """For ``{model_url}``."""
    environment: dict[str, str]


@contextlib.contextmanager
def serving(
    watcher: Watcher,
    env: Mapping[str, str],
    folder: Path,
    sources: Sequence[Path] = (),
    *,
    sandboxed: bool = False,
) -> Iterator[Access]:
    """Serve one run of a command, which would have had these variables, in this folder.

    ``sources`` are where its code is.
    """
    relay = _Relay(watcher, env, folder, sources, sandboxed)
    # A sandbox gets a port of its own, behind which there is no other attempt.
    server = Server() if sandboxed else deadline.background.shared("model proxy", Server)
    with server.serving(relay) as ours:
        relay.ours = ours
        yield Access(f"{ours}/{routes.ANY}", routes.variables(relay.routes, env, ours))


class _Abandoned(BaseException):
    """The command no longer waits for a reply. Not an `Exception`, which would count as a fault."""


class _Relay:
    def __init__(
        self,
        watcher: Watcher,
        env: Mapping[str, str],
        folder: Path,
        sources: Sequence[Path],
        sandboxed: bool,
    ) -> None:
        self.routes = routes.routes_in(env)
        self.ours = ""
        self._watcher, self._env, self._sandboxed = watcher, env, sandboxed
        self._near = (folder, *sources)
        self._scope = deadline.current()
        self._upstream = Upstream(env, str(folder), self._scope.remaining)

    async def close(self) -> None:
        await self._upstream.close()

    async def answer(self, request: Incoming) -> Response:
        if "websocket" in request.headers.get("upgrade", "").lower():
            return plain(426, "calls over a WebSocket cannot be watched; use HTTP")
        try:
            return await self._pass_on(request)
        except _Abandoned:
            return plain(502, "the request was given up")
        except InfrastructureError as error:
            return _error(502, str(error))
        except Unverifiable as error:
            self._watcher.give_up(error)
        except Exception as error:  # A call that we dropped must not pass for one never made.
            self._watcher.give_up(Unverifiable(f"cannot pass a request on: {describe(error)}"))
        return self._refusal()

    async def _pass_on(self, request: Incoming) -> Response:
        asked, _, query = request.target.partition("?")
        name, slash, asked = asked.partition("/")
        asked = slash + asked
        if name == routes.ANY:
            route = routes.guess(self.routes, asked, request.headers)
        elif name in self.routes:
            route = self.routes[name]
        else:
            return plain(404, "no provider has this address")
        if (path := route.path_for(asked)) is None or "#" in request.target:
            return plain(404, "this path leads outside the provider's address")
        url = httpx2.URL(route.address)
        query = query or ("" if route.exact else url.query.decode())
        url = url.copy_with(raw_path=((path or "/") + (query and f"?{query}")).encode())
        call = _model_call(request, url)
        if self._sandboxed and not self._may_leave(request, route, url, is_call=call is not None):
            asked = f"{request.method} {url.path}"
            return _error(403, f"pytest-agentsuite: the sandbox lets out model calls, not {asked}")
        if call and (edit := self._watcher.edit):
            url = httpx2.URL(edit.url(call.api, call.url, call.data))

        async def send(body: bytes) -> Response:
            if route.assumed:
                defaults.require_meant_for(route.provider, url, request, self._near)
                if self._sandboxed:
                    defaults.require_given_key(route.provider, url, request, self._env)
            return await self._unless_hung_up(request, url, body)

        if call:
            request.headers.pop("content-encoding", None)
            response = await adrive(exchange(self._watcher, call), send)
        elif self._watcher.stopped:
            return self._refusal()
        elif stand_in := self._instead(request, url):
            return stand_in
        else:
            response = await send(request.body)
        if 300 <= response.status < 400 and "location" in response.headers:
            return self._redirect(response, route, url, is_call=call is not None)
        return response

    def _may_leave(
        self, request: Incoming, route: routes.Route, url: httpx2.URL, *, is_call: bool
    ) -> bool:
        if route.assumed and not (is_call or defaults.keys_in(url, request.headers)):
            return False  # Nothing says that this provider is the command's.
        path = url.path.removeprefix(httpx2.URL(route.address).path.rstrip("/"))
        return confined.allows(request, path, is_call=is_call)

    def _instead(self, request: Incoming, url: httpx2.URL) -> Response | None:
        """Our own answer to a request that is no model call, if a replay must not pass it on."""
        guard, is_offline = self._watcher.guard, self._watcher.is_offline
        if not (is_offline or (guard and guard.dummy_in([str(url), *request.headers.values()]))):
            return None
        if confined.COUNTS_TOKENS(url.path):  # If refused, Claude Code counts with a model call.
            counts = dict.fromkeys(("input_tokens", "totalTokens"), len(request.body) // 4)
            return Response(200, _JSON, json.dumps(counts).encode())
        if request.method in ("GET", "HEAD") or url.path.startswith("/api/"):
            return _error(404, "pytest-agentsuite is replaying, and does not pass this request on")
        if guard and not is_offline:
            guard.check(str(url), request.headers, live=True)
        raise Unverifiable(
            f"cannot be replayed: the request to {_shown(url)} is no model call, so it is not "
            "recorded; pin the tool that makes it, or run with a key and --agentsuite-replay=auto"
        )

    async def _unless_hung_up(self, request: Incoming, url: httpx2.URL, body: bytes) -> Response:
        """A reply that the command never gets must not be recorded, nor paid for to its end."""
        calls_before = len(self._watcher.log.calls)
        sending = asyncio.ensure_future(
            self._upstream.send(request.method, url, request.headers, body)
        )
        both = [sending, asyncio.ensure_future(request.hung_up.wait())]
        try:
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in both:
                task.cancel()
            await asyncio.gather(*both, return_exceptions=True)
        if not request.hung_up.is_set():
            if isinstance(error := sending.exception(), Unverifiable):
                self._watcher.give_up(error)
            return sending.result()
        # If other calls were answered meanwhile, this was one on the side, such as for a title.
        if self._scope.stopped or len(self._watcher.log.calls) > calls_before:
            raise _Abandoned
        raise InfrastructureError(f"the command stopped waiting for {_shown(url)}")

    def _redirect(
        self, response: Response, route: routes.Route, url: httpx2.URL, *, is_call: bool
    ) -> Response:
        """The command would follow it by itself, and so make a call that we do not see."""
        target = url.join(response.headers["location"])
        path = target.raw_path.decode()
        same_server = (target.scheme, target.netloc) == (url.scheme, url.netloc)
        if same_server and route.covers(path.partition("?")[0]):
            self.routes[name := f"moved{len(self.routes)}"] = route._replace(exact=True)
            headers = httpx2.Headers(response.headers)
            headers["location"] = f"{self.ours}/{name}{path}"
            return response._replace(headers=headers)
        problem = (
            f"{_shown(url)} redirects to {_shown(target)}, where calls are not watched; "
            f"put the final address in {route.provider.variables[0]}"
        )
        if is_call:
            raise Unverifiable(problem)
        return _error(502, problem)

    def _refusal(self) -> Response:
        return _error(400, f"pytest-agentsuite stopped this attempt: {self._watcher.stopped}")


def _model_call(request: Incoming, url: httpx2.URL) -> Request | None:
    """None if it is no model call. Raises `Unverifiable` for one that we cannot read."""
    is_upload = request.headers.get("content-type", "").startswith("multipart/")
    if request.method != "POST" or is_upload or not request.body:
        return None
    # As the provider may read it, so that no spelling of the path gets a call past us.
    path = re.sub("/+", "/", unquote(url.path)).rstrip("/")
    address = str(url.copy_with(path=path or "/"))
    if not (wire.may_be_a_model_call(address) or unreadable.may_be_one(path)):
        return None
    raw, data = _parsed(request, url)
    if api := wire.identify(address, data):
        return Request(api, address, request.headers, data, raw)
    if isinstance(data, dict) and (problem := unreadable.by_body(path, data)):
        raise problem
    return None


def _parsed(request: Incoming, url: httpx2.URL) -> tuple[bytes, Any]:
    coding = request.headers.get("content-encoding", "")
    try:
        raw = _decompressed(request.body, coding) if coding else request.body
        return raw, json.loads(raw)
    except (ValueError, RecursionError, httpx2.DecodingError):
        extra = {"zstd": "zstd", "br": "brotli"}.get(coding.lower())
        remedy = f'run: pip install "httpx2[{extra}]"' if extra else "send JSON, or turn watch off"
        raise Unverifiable(
            f"cannot read a request to {_shown(url)}, so its calls cannot be checked; {remedy}"
        ) from None


def _decompressed(body: bytes, coding: str) -> bytes:
    packed = httpx2.Response(200, headers={"content-encoding": coding}, content=iter([body]))
    raw = bytearray()
    for chunk in packed.iter_bytes():
        raw += chunk
        if len(raw) > MOST_BYTES:
            raise ValueError("too large")
    return bytes(raw)


def _shown(url: httpx2.URL) -> str:
    return Endpoint(str(url), {}).shown


def _error(status: int, message: str) -> Response:
    """In a form from which the clients of every provider take the message."""
    body = {"type": "error", "error": {"type": "api_error", "code": status, "message": message}}
    return Response(status, _JSON, json.dumps(body).encode())
