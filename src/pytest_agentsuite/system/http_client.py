"""The HTTP client under the ``http`` and ``chat`` adapters. Importing this needs an extra."""

import functools
import ssl
from collections.abc import Mapping
from http.cookiejar import CookieJar
from typing import Any

import httpx2

from pytest_agentsuite import limits
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, Outage
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.endpoint import Endpoint

_CONNECT_SECONDS = 10.0
_MOST_BYTES = 4 * limits.OUTPUT_BYTES
"""Room for the largest answer that we take, with JSON's escapes."""


@functools.cache
def _trust() -> ssl.SSLContext:
    """Shared, as loading the certificates is the only costly part of making a client."""
    return httpx2.create_ssl_context()


def prepare(endpoint: Endpoint) -> None:
    """Try the address, proxy and certificate settings, so that no case fails because of them."""
    Client(endpoint, "").build_request("POST", endpoint.url)


class Client(httpx2.AsyncClient):
    """A client for one call of an agent, so that cases share no cookies or connections.

    It is async because only then can a deadline end a request that is under way. It raises our
    exceptions for every fault that is not the agent's, and never retries or follows a redirect.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        key_hint: str,
        *,
        headers: Mapping[str, str] | None = None,
        cookies: CookieJar | None = None,
    ) -> None:
        """``headers`` replace the endpoint's own."""
        # A host that never accepts must show as dead before the agent is blamed for being slow.
        connect = min(_CONNECT_SECONDS, (deadline.current().remaining or _CONNECT_SECONDS * 2) / 2)
        super().__init__(
            verify=_trust(),
            timeout=httpx2.Timeout(None, connect=connect),
            trust_env=not endpoint.is_local,
            cookies=cookies,
        )
        self._configured = endpoint.headers if headers is None else headers
        self._endpoint = endpoint
        self._key_hint = key_hint

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        endpoint = self._endpoint
        received = request.headers.get("Cookie")
        request.headers.update(self._configured)
        if received and received != (configured := request.headers["Cookie"]):
            request.headers["Cookie"] = f"{received}; {configured}"
        try:
            response = await self._read(request)
        except httpx2.RequestError as error:
            reason = endpoint.redactor.text(str(error) or type(error).__name__).rstrip(".")
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise Outage(
                    f"cannot connect to {endpoint.shown}: {reason}; "
                    "check the address, and that the server is running"
                ) from None
            raise InfrastructureError(
                f"the connection to {endpoint.shown} broke: {reason}"
            ) from None
        if not response.is_success and (
            fault := endpoint.fault(
                response.status_code, response.headers, response.text, self._key_hint
            )
        ):
            raise fault
        return response

    async def _read(self, request: httpx2.Request) -> httpx2.Response:
        streamed = await super().send(request, stream=True, follow_redirects=False)
        body = bytearray()
        try:
            async for chunk in streamed.aiter_bytes():
                body += chunk
                if len(body) > _MOST_BYTES:
                    if not streamed.is_success:
                        break
                    raise AgentFailure(f"the response is larger than {_MOST_BYTES // limits.MB} MB")
        finally:
            await streamed.aclose()
        headers = streamed.headers.copy()
        headers.pop("Content-Encoding", None)
        return httpx2.Response(
            streamed.status_code, headers=headers, content=bytes(body), request=request
        )
