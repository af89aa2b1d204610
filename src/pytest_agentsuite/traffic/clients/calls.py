"""What all the clients share: telling a model call from other requests, and running it."""

import json
import zlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.traffic import owner
from pytest_agentsuite.traffic.apis import wire
from pytest_agentsuite.traffic.clients import unreadable
from pytest_agentsuite.traffic.exchange import Request, Response, adrive, drive, exchange
from pytest_agentsuite.traffic.watcher import Watcher

_ABOUT_THE_BYTES = ("content-length", "content-encoding", "transfer-encoding")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class ModelCall:
    """``send`` is given a new body, or None for the agent's own request as it is."""

    def __init__(self, watcher: Watcher, request: Request | None) -> None:
        """Without a request, the watcher has given up and the call is refused."""
        self._watcher, self._request = watcher, request
        self.url: str | None = None
        """Where to send it, if not to the agent's own address. Set before ``send`` is called."""

    def run(self, send: Callable[[bytes | None], Response]) -> Response:
        if self._request is None:
            return self._refusal()
        # A transport may use another client that we intercept.
        with owner.unwatched():
            response = drive(exchange(self._watcher, self._request), lambda b: send(self._new(b)))
        owner.note_answer(self._watcher)
        return response

    async def arun(self, send: Callable[[bytes | None], Awaitable[Response]]) -> Response:
        if self._request is None:
            return self._refusal()
        with owner.unwatched():
            steps = exchange(self._watcher, self._request)
            response = await adrive(steps, lambda body: send(self._new(body)))
        owner.note_answer(self._watcher)
        return response

    def _new(self, body: bytes) -> bytes | None:
        request = self._request
        assert request is not None
        if edit := self._watcher.edit:
            url = edit.url(request.api, request.url, request.data)
            self.url = None if url == request.url else url
        if body is request.raw:
            return None
        if not request.headers.get("authorization", "").startswith("AWS4-"):
            return body
        if json.loads(body) == request.api.with_usage(request.data):
            return None  # Better no count of tokens than a signature that does not fit.
        if edit:
            raise Unverifiable("a request that AWS credentials have signed cannot be changed")
        raise Unverifiable(
            "a pinned result cannot be put into a request that AWS credentials have signed; "
            "use an API key, remove the pin, or serve that tool from the suite"
        )

    def _refusal(self) -> Response:
        message = f"pytest-agentsuite stopped this attempt: {self._watcher.stopped}"
        body = json.dumps({"error": {"message": message}, "message": message})
        return Response(400, {"content-type": "application/json"}, body.encode())


def needs_a_look(method: str, url: str, headers: Mapping[str, str]) -> bool:
    """Whether the body is to be read. It is not, for nearly all requests but model calls."""
    if method.upper() != "POST":
        return "upgrade" in headers and unreadable.socket(urlsplit(url).path) is not None
    path = urlsplit(url).path
    fits = wire.may_be_a_model_call(url) or unreadable.may_be_one(path) or unreadable.by_path(path)
    return fits and not str(headers.get("content-type")).startswith("multipart/")


def recognize(
    url: str, headers: Mapping[str, str], body: bytes | None
) -> Request | Unverifiable | None:
    """A model call that we read, the error for one that we cannot, or None for anything else."""
    path = urlsplit(url).path
    if "upgrade" in headers and (problem := unreadable.socket(path)):
        return problem
    if body is not None and headers.get("content-encoding", "identity") != "identity":
        try:
            body = zlib.decompress(body, _GZIP_OR_ZLIB)
        except zlib.error:
            body = None
    try:
        data = json.loads(body or b"")
    except (ValueError, RecursionError):
        if body is not None or not unreadable.by_path(path):
            return None
        return unreadable.error(
            "with a body that is compressed or streamed in an unusual way", "send plain JSON"
        )
    if body and (api := wire.identify(url, data)):
        return Request(api, url, headers, data, body)
    return unreadable.by_body(path, data) if isinstance(data, dict) else None


def begin(url: str, headers: Mapping[str, str], body: bytes | None) -> ModelCall | None:
    """None if the request is to be left alone. ``headers`` must ignore letter case."""
    if not ((found := recognize(url, headers, body)) and (watcher := owner.claim())):
        return None
    if isinstance(found, Request):
        return ModelCall(watcher, found)
    if not watcher.is_strict:
        return None
    watcher.give_up(found)
    return ModelCall(watcher, None)


def headers_for(body: bytes, headers: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """The headers, changed to fit a body that is whole and not compressed."""
    kept = [(name, value) for name, value in headers if name.lower() not in _ABOUT_THE_BYTES]
    return [*kept, ("Content-Length", str(len(body)))]


def as_bytes(part: str | bytes | bytearray | memoryview) -> bytes:
    return part.encode() if isinstance(part, str) else bytes(part)
