"""Stopping the model calls of clients that we cannot pass through an exchange."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.traffic import owner
from pytest_agentsuite.traffic.clients import calls, unreadable
from pytest_agentsuite.traffic.exchange import Request
from pytest_agentsuite.traffic.patching import Patch

_Method = Callable[..., Any]
_CLIENTS = "use httpx, aiohttp, requests or the provider's own package"


def _stop(problem: Unverifiable | None) -> None:
    if problem and (watcher := owner.claim()) and watcher.is_strict:
        watcher.give_up(problem)
        # No OSError, which clients would try again.
        raise Unverifiable(str(problem))


def check(
    problem: Unverifiable, method: str, url: str, body: Any, headers: Mapping[Any, Any]
) -> None:
    """Raise if it is a model call. ``problem`` is for one in an API that we could read."""
    if not (owner.may_be_watched() and calls.needs_a_look(method, url, {})):
        return
    headers = {_text(name).lower(): _text(value) for name, value in (headers or {}).items()}
    if not calls.needs_a_look(method, url, headers):
        return
    found: Request | Unverifiable | None = None
    if isinstance(body, str | bytes | bytearray | memoryview | None):
        found = calls.recognize(url, headers, calls.as_bytes(body or b""))
    elif unreadable.by_path(urlsplit(url).path):  # Reading a stream would use it up.
        found = problem
    _stop(problem if isinstance(found, Request) else found)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _http(
    library: str, original: _Method, _: object, method: str, url: str, *args: Any, **options: Any
) -> Any:
    given = dict(zip(("body", "headers"), args, strict=False)) | options
    problem = unreadable.error(f"with {library}", _CLIENTS)
    check(problem, method, url, given.get("body"), given.get("headers", {}))
    return original(method, url, *args, **options)


def _socket(address: _Method, original: _Method, this: Any, *args: Any, **options: Any) -> Any:
    if owner.may_be_watched():
        _stop(unreadable.socket(urlsplit(str(address(this, *args, **options))).path))
    return original(*args, **options)


def _given(_: object, first: Any = None, *args: object, **options: Any) -> object:
    """The address that a connection is opened with: text, or what websockets has made of it."""
    uri = first or options.get("uri") or options.get("wsuri") or options.get("url")
    return getattr(uri, "path", uri)


def _held(protocol: Any, *args: object, **options: object) -> object:
    return _given(protocol, getattr(protocol, "uri", None) or getattr(protocol, "wsuri", None))


def _rpc(original: _Method, call: Any, *args: Any, **options: Any) -> Any:
    if owner.may_be_watched():
        _stop(unreadable.rpc(_text(getattr(call, "_method", ""))))
    return original(*args, **options)


_RPCS = {
    "grpc._channel": (
        "_UnaryUnaryMultiCallable.__call__",
        "_UnaryUnaryMultiCallable.with_call",
        "_UnaryUnaryMultiCallable.future",
        "_UnaryStreamMultiCallable.__call__",
        "_SingleThreadedUnaryStreamMultiCallable.__call__",
        "_StreamStreamMultiCallable.__call__",
    ),
    "grpc.aio._channel": (
        "UnaryUnaryMultiCallable.__call__",
        "UnaryStreamMultiCallable.__call__",
        "StreamStreamMultiCallable.__call__",
    ),
}
PATCHES = [
    Patch("http.client", "HTTPConnection.request", partial(_http, "urllib or http.client")),
    # botocore sends with it too.
    Patch("urllib3.connectionpool", "HTTPConnectionPool.urlopen", partial(_http, "urllib3")),
    Patch("websockets.client", "ClientProtocol.__init__", partial(_socket, _given)),
    # For a socket that was opened before the attempt.
    Patch("websockets.client", "ClientProtocol.send_frame", partial(_socket, _held)),
    Patch("websockets.legacy.client", "Connect.__init__", partial(_socket, _given)),
    Patch("websocket", "WebSocket.connect", partial(_socket, _given)),
    *(Patch(module, method, _rpc) for module, methods in _RPCS.items() for method in methods),
]
