"""Asking a model through its provider's client library. Importing this needs the extra."""

import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx2

from pytest_agentsuite.adapters.chat.step import Api, Json
from pytest_agentsuite.adapters.endpoint import Endpoint
from pytest_agentsuite.adapters.wire import Client
from pytest_agentsuite.model.errors import AgentFailure, InfrastructureError, Unverifiable

_NO_KEY = "no-key"
"""Given no key, the libraries would look for one in the environment and on disk."""
_PLAIN_HEADERS = {
    *("accept", "accept-encoding", "anthropic-version", "connection"),
    *("content-length", "content-type", "host", "user-agent"),
}


class Provider:
    def __init__(
        self, api: Api, endpoint: Endpoint, key: str, key_hint: str, *, at_home: bool
    ) -> None:
        self._api = api
        self._library = api.library()
        self._endpoint = endpoint
        self._key = key
        self._key_hint = key_hint
        self._at_home = at_home

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[Callable[[Json], Awaitable[Json]]]:
        """Gives a function from a request's body to the response's."""
        edit = None if self._at_home else self._drop_ambient_headers
        base_url, _, query = self._endpoint.url.partition("?")
        async with Client(self._endpoint, self._key_hint, edit) as http:
            client = self._library(
                api_key=self._key or _NO_KEY,
                base_url=base_url,
                default_query=dict(httpx2.QueryParams(query)),
                http_client=http,
                timeout=http.timeout,
                max_retries=0,
            )

            async def ask(body: Json) -> Json:
                # Half a surrogate pair, as from a tool that read a binary file, has no UTF-8 form.
                body = json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
                try:
                    response = await client.post(self._api.PATH, body=body, cast_to=httpx2.Response)
                except Exception as error:
                    raise self._blame(error) from None
                return self._parse(response)

            yield ask

    def _drop_ambient_headers(self, headers: httpx2.Headers) -> None:
        """The libraries add headers from the environment, which are meant for the provider."""
        ours = (self._key, f"Bearer {self._key}") if self._key else ()
        for name, value in list(headers.items()):
            if name not in _PLAIN_HEADERS and value not in ours:
                del headers[name]
        if ours and not any(value in ours for value in headers.values()):
            headers["Authorization"] = ours[1]

    def _blame(self, error: Exception) -> Exception:
        """A request that the provider turns down says nothing about how the model would answer."""
        for cause in (error, error.__cause__):
            if isinstance(cause, InfrastructureError | AgentFailure):
                return cause
        if isinstance(response := getattr(error, "response", None), httpx2.Response):
            return Unverifiable(self._endpoint.describe(response.status_code, response.text))
        reason = self._endpoint.redactor.text(str(error.__cause__ or error))
        return Unverifiable(f"the request to {self._endpoint.shown} could not be made: {reason}")

    def _parse(self, response: httpx2.Response) -> Json:
        try:
            body = json.loads(response.content)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise self.fault(response.text)
        return body

    def fault(self, body: str) -> InfrastructureError:
        """For a 200 with no answer. Gateways send that at once, and then the model fails them."""
        known = self._endpoint.fault(200, {}, body, self._key_hint)
        return known or InfrastructureError(self._endpoint.describe(200, body))
