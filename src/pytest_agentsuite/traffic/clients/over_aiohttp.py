"""Model calls over aiohttp.

We wrap the method behind all of a session's requests. Middlewares would be neater, but old versions
have none, and a request may replace its session's.
"""

import asyncio
import inspect
from collections.abc import Callable
from http.client import responses
from types import SimpleNamespace
from typing import Any

from pytest_agentsuite.traffic import owner
from pytest_agentsuite.traffic.clients import calls
from pytest_agentsuite.traffic.exchange import Response
from pytest_agentsuite.traffic.patching import Patch

_BUFFER = 2**16


async def _request(
    original: Callable[..., Any], session: Any, method: str, str_or_url: Any, **options: Any
) -> Any:
    found = owner.may_be_watched() and _candidate(session, method, str_or_url, options)
    if not found:
        return await original(method, str_or_url, **options)
    url, headers = found
    whole = await _read(session, options, headers)
    if not (call := calls.begin(str(url), headers, whole)):
        return await original(method, str_or_url, **options)
    got, check = [], options.get("raise_for_status")
    # The exchange must see a failed response too, and can read no compressed one.
    options["raise_for_status"] = False
    if not options.get("auto_decompress", session.auto_decompress):
        options["auto_decompress"] = True

    async def send(body: bytes | None) -> Response:
        sent = options
        if body is not None:
            fitting = calls.headers_for(body, headers.items())[:-1]  # aiohttp adds the length.
            sent = {**options, "json": None, "data": body, "headers": fitting}
        got.append(response := await original(method, call.url or str_or_url, **sent))
        try:
            return Response(response.status, response.headers, await response.content.read())
        except BaseException:
            response.close()
            raise

    answer = await call.arun(send)
    real = got and got[-1].status == answer.status
    response = got[-1] if real else _blank(session, method, url, headers, answer.status)
    _fill(response, answer)
    check = session._raise_for_status if check is None else check
    if callable(check):
        await check(response)
    elif check:
        response.raise_for_status()
    return response


def _candidate(session: Any, method: str, address: Any, options: dict[str, Any]) -> Any:
    """The whole address and all headers, if the request may be a model call."""
    try:
        url, headers = session._build_url(address), session._prepare_headers(options.get("headers"))
    except (ValueError, TypeError, AssertionError):
        return None  # aiohttp has its own words for this.
    return calls.needs_a_look(method, str(url), headers) and (url, headers)


async def _read(session: Any, options: dict[str, Any], headers: Any) -> bytes:
    """The body. If reading uses it up, it is put back into ``options``."""
    from aiohttp import FormData, MultipartWriter, payload

    data, parts = options.get("data"), list[bytes]()
    if data is None and options.get("json") is not None:
        to_bytes = getattr(session, "_json_serialize_bytes", None)
        data = calls.as_bytes((to_bytes or session.json_serialize)(options["json"]))
        headers.setdefault("Content-Type", "application/json")
        options.update(json=None, data=data, headers=headers)
    if isinstance(data, bytes | bytearray | str):
        return calls.as_bytes(data)
    if isinstance(data, FormData | MultipartWriter):
        return b""
    try:
        source = payload.get_payload(data, disposition=None)
    except payload.LookupError:
        return b""  # A form, or nothing.

    async def write(part: bytes, **_: object) -> None:
        parts.append(bytes(part))

    await source.write(SimpleNamespace(write=write))  # type: ignore[arg-type]
    if close := getattr(source, "close", None):
        await close()
    headers.setdefault("Content-Type", source.content_type)
    options.update(data=(whole := b"".join(parts)), headers=headers)
    return whole


def _blank(session: Any, method: str, url: Any, headers: Any, status: int) -> Any:
    """A response that came over no connection."""
    from aiohttp import ClientResponse, HttpVersion11, RequestInfo

    known = {
        "request_info": RequestInfo(url, method, headers, url),
        "traces": [],
        "loop": asyncio.get_running_loop(),
        "session": session,
        "stream_writer": SimpleNamespace(output_size=0),
    }
    # Which keywords it takes depends on the version.
    names = list(inspect.signature(ClientResponse).parameters)[2:]
    response = session._response_class(method, url, **{name: known.get(name) for name in names})
    response.version, response.status, response.reason = HttpVersion11, status, responses[status]
    return response


def _fill(response: Any, answer: Response) -> None:
    from aiohttp import StreamReader
    from multidict import CIMultiDict, CIMultiDictProxy

    headers = calls.headers_for(answer.body, answer.headers.items())
    response._headers = CIMultiDictProxy(CIMultiDict(headers))
    response._raw_headers = tuple(
        (name.encode(), value.encode(errors="surrogateescape")) for name, value in headers
    )
    response._cache.pop("headers", None)
    response._cache.pop("raw_headers", None)
    limit = max(_BUFFER, len(answer.body))
    response.content = StreamReader(_NoConnection(), limit, loop=asyncio.get_running_loop())  # type: ignore[arg-type]
    response.content.feed_data(answer.body)
    response.content.feed_eof()


class _NoConnection:
    """What a stream asks of its protocol, when all of its data is there already."""

    connected, _reading_paused = True, False

    def resume_reading(self, *args: object, **options: object) -> None:
        pass

    pause_reading = resume_reading


PATCHES = [Patch("aiohttp.client", "ClientSession._request", _request)]
