"""Posting requests to a model's API."""

import contextlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from pytest_agentsuite.errors import InfrastructureError, Unverifiable
from pytest_agentsuite.system.endpoint import Endpoint, check_headers
from pytest_agentsuite.traffic.apis import Api, Json


class Connection:
    ask: Callable[[Json], Awaitable[Json]]
    """From a request's body to the response's."""
    status: int | None = None
    """Of the response to the latest request, also if that raised. None if there was none."""

    async def note(self, response: Any) -> None:
        self.status = response.status_code


class Provider:
    def __init__(
        self, api: Api, endpoint: Endpoint, key: str, key_hint: str, *, at_home: bool
    ) -> None:
        self._endpoint = endpoint
        self._key_hint = key_hint
        base, mark, query = endpoint.url.partition("?")
        self._url = f"{base.rstrip('/')}{api.PATH}{mark}{query}"
        self._headers = [
            ("Accept", "application/json"),
            ("Content-Type", "application/json"),
            *api.HEADERS.items(),
            *([("Authorization", f"Bearer {key}")] if key else []),
            *(_from_environment(api).items() if at_home else ()),
            *endpoint.headers.items(),
        ]

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[Connection]:
        from pytest_agentsuite.system.http_client import Client  # It needs the extra.

        headers = {name.lower(): value for name, value in self._headers}  # The last one counts.
        async with Client(self._endpoint, self._key_hint, headers=headers) as client:
            connection = Connection()
            client.event_hooks["response"].append(connection.note)

            async def ask(body: Json) -> Json:
                connection.status = None
                # Half a surrogate pair, as from a tool that read a binary file, has no UTF-8 form.
                content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
                response = await client.post(self._url, content=content)
                if not response.is_success:
                    # A request that was refused says nothing about how the model would answer.
                    raise Unverifiable(self._endpoint.describe(response.status_code, response.text))
                with contextlib.suppress(ValueError, RecursionError):
                    if isinstance(answer := json.loads(response.content), dict):
                        return answer
                raise self.fault(response.text)

            connection.ask = ask
            yield connection

    def fault(self, body: str) -> InfrastructureError:
        """The fault for a 200 with no answer. Gateways send the status before the model fails."""
        known = self._endpoint.fault(200, {}, body, self._key_hint)
        return known or InfrastructureError(self._endpoint.describe(200, body))


def _from_environment(api: Api) -> dict[str, str]:
    """The headers that the provider's own client would add. They are for its address alone."""
    headers = {name: os.environ.get(variable, "") for name, variable in api.FROM_VARIABLES.items()}
    for line in os.environ.get(api.CUSTOM_HEADERS, "").splitlines():
        name, _, value = line.partition(":")
        headers[name.strip()] = value
    return check_headers({name: value.strip() for name, value in headers.items() if value})
