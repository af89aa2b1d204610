"""Model calls over httpx and httpx2.

We wrap the step between a client and its transport. Authentication, redirects and event hooks lie
above it, and every kind of transport below.
"""

import sys
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from pytest_agentsuite.traffic import owner
from pytest_agentsuite.traffic.clients import calls
from pytest_agentsuite.traffic.exchange import Response
from pytest_agentsuite.traffic.patching import Patch


class _Hop:
    """Turns the library's requests and responses into the exchange's, and back."""

    def __init__(self, library: str, request: Any) -> None:
        self._httpx, self._request = sys.modules[library], request
        self._began = time.perf_counter()
        self._last: Any = None

    def request(self, body: bytes | None, url: str | None) -> Any:
        old = self._request
        if body is None:
            return old
        headers = calls.headers_for(body, old.headers.multi_items())
        return self._httpx.Request(
            old.method, url or old.url, headers=headers, content=body, extensions=old.extensions
        )

    def took(self, response: Any) -> Response:
        self._last = response
        return Response(response.status_code, response.headers, response.content)

    def response(self, answer: Response) -> Any:
        httpx, last = self._httpx, self._last
        headers = httpx.Headers(answer.headers)
        response = httpx.Response(
            answer.status,
            headers=[
                (calls.as_bytes(name), calls.as_bytes(value))
                for name, value in calls.headers_for(
                    answer.body, ((name.decode("latin-1"), value) for name, value in headers.raw)
                )
            ],
            stream=httpx.ByteStream(answer.body),
            request=self._request,
        )
        if last is not None and last.status_code == answer.status:
            response.extensions, response.default_encoding = last.extensions, last.default_encoding
        response.elapsed = timedelta(seconds=time.perf_counter() - self._began)
        return response


def _needs_a_look(request: Any) -> bool:
    return owner.may_be_watched() and calls.needs_a_look(
        request.method, str(request.url), request.headers
    )


def _send(library: str, original: Callable[[Any], Any], client: object, request: Any) -> Any:
    if not _needs_a_look(request):
        return original(request)
    if not (call := calls.begin(str(request.url), request.headers, request.read())):
        return original(request)
    hop = _Hop(library, request)

    def send(body: bytes | None) -> Response:
        response = original(hop.request(body, call.url))
        try:
            response.read()
        finally:
            response.close()
        return hop.took(response)

    return hop.response(call.run(send))


async def _asend(library: str, original: Callable[[Any], Any], client: object, request: Any) -> Any:
    if not _needs_a_look(request):
        return await original(request)
    if not (call := calls.begin(str(request.url), request.headers, await request.aread())):
        return await original(request)
    hop = _Hop(library, request)

    async def send(body: bytes | None) -> Response:
        response = await original(hop.request(body, call.url))
        try:
            await response.aread()
        finally:
            await response.aclose()
        return hop.took(response)

    return hop.response(await call.arun(send))


PATCHES = [
    Patch(library, f"{client}._send_single_request", partial(wrapper, library))
    for library in ("httpx", "httpx2")
    for client, wrapper in (("Client", _send), ("AsyncClient", _asend))
]
