"""Model calls over requests.

A model call goes through the session as usual, but with a stand-in for the session's adapter. So
hooks, cookies and redirects see only the response that the agent gets.
"""

import contextvars
import io
from collections.abc import Callable, Iterable
from http.client import responses
from typing import Any

from pytest_agentsuite.traffic import owner
from pytest_agentsuite.traffic.clients import calls, others, unreadable
from pytest_agentsuite.traffic.exchange import Response
from pytest_agentsuite.traffic.patching import Patch

_waiting = contextvars.ContextVar[list[object] | None]("waiting", default=None)
"""Holds what may be a model call, until its session asks for an adapter."""


class _Adapter:
    def __init__(self, real: Any) -> None:
        self._real = real

    def send(self, request: Any, **options: Any) -> Any:
        url, headers = request.url, request.headers
        whole = _read(request.body)
        if not isinstance(request.body, str | bytes | None):
            request = _with_body(request, whole, headers.get("content-encoding"))
        if not (call := calls.begin(url, headers, whole)):
            return self._real.send(request, **options)
        got = []

        def send(body: bytes | None) -> Response:
            sent = request if body is None else _with_body(request, body)
            sent.url = call.url or sent.url  # With a new address there is a new body too.
            got.append(response := self._real.send(sent, **options))
            return Response(response.status_code, response.headers, response.content or b"")

        answer = call.run(send)
        return self._response(request, answer, got[-1] if got else None)

    def _response(self, request: Any, answer: Response, last: Any) -> Any:
        from requests.adapters import HTTPAdapter
        from urllib3 import HTTPResponse

        real = last is not None and last.status_code == answer.status
        raw = HTTPResponse(
            io.BytesIO(answer.body),
            dict(calls.headers_for(answer.body, answer.headers.items())),
            answer.status,
            reason=last.reason if real else responses[answer.status],
            preload_content=False,
            # It is where requests looks for cookies.
            original_response=getattr(last.raw, "_original_response", None) if real else None,
        )
        return HTTPAdapter.build_response(self._real, request, raw)


def _read(body: Any) -> bytes:
    if hasattr(body, "read"):
        body = body.read()
    whole = not isinstance(body, Iterable) or isinstance(body, str | bytes | bytearray | memoryview)
    return calls.as_bytes(body or b"") if whole else b"".join(map(calls.as_bytes, body))


def _with_body(request: Any, body: bytes, encoding: str | None = None) -> Any:
    new = request.copy()
    new.body, new.headers = body, type(new.headers)(calls.headers_for(body, new.headers.items()))
    if encoding:
        new.headers["Content-Encoding"] = encoding
    return new


def _send(original: Callable[..., Any], session: Any, request: Any, **options: Any) -> Any:
    looked = owner.may_be_watched() and calls.needs_a_look(
        str(request.method), str(request.url), request.headers
    )
    if not looked or _waiting.get():
        return original(request, **options)
    token = _waiting.set(waiting := [request])
    try:
        response = original(request, **options)
    finally:
        _waiting.reset(token)
    if waiting:
        how, remedy = "through a replaced get_adapter of requests", "mount an adapter instead"
        others.check(unreadable.error(how, remedy), "POST", request.url, request.body, {})
    return response


def _get_adapter(original: Callable[..., Any], session: object, url: str) -> Any:
    if not (waiting := _waiting.get()):
        return original(url)
    waiting.clear()  # A hook that asks for the adapter gets the real one.
    return _Adapter(original(url))


PATCHES = [
    Patch("requests.sessions", "Session.send", _send),
    Patch("requests.sessions", "Session.get_adapter", _get_adapter),
]
