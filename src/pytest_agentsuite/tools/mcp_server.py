"""Serving an attempt's tools over MCP to an agent in another process. It needs an extra."""

import contextlib
import hashlib
import json
import logging
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple

import uvicorn
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from pytest_agentsuite import limits
from pytest_agentsuite._version import __version__
from pytest_agentsuite.errors import ToolError, Unverifiable, describe
from pytest_agentsuite.records.values import Snapshot, as_text
from pytest_agentsuite.system import deadline, event_loop
from pytest_agentsuite.tools import MCP_SERVER_NAME
from pytest_agentsuite.tools.broker import Broker

_TOKEN_PREFIX = "agentsuite_mcp_"
"""Redaction finds a token by this, as tokens are made after the list of secrets."""
_GRANT = "agentsuite.grant"
_KEEP_ALIVE_SECONDS = 3600
"""Closing a connection while a model thinks would race with the agent's next call on it."""


@dataclass(frozen=True, repr=False)
class Access:
    """What an agent needs to call its tools."""

    url: str
    token: str
    config: str
    """The path of a file for Claude Code's ``--mcp-config``."""

    @property
    def placeholders(self) -> dict[str, str]:
        return {"mcp_url": self.url, "mcp_token": self.token, "mcp_config": self.config}

    @property
    def environment(self) -> dict[str, str]:
        return {"AGENTSUITE_MCP_URL": self.url, "AGENTSUITE_MCP_TOKEN": self.token}


class _Grant(NamedTuple):
    broker: Broker
    context: Context
    """The attempt's, so that its tools have its deadline and their output goes to its case."""


class ToolServer:
    """Listens on loopback. A request's token says which attempt it belongs to."""

    def __init__(self) -> None:
        self._grants: dict[bytes, _Grant] = {}
        server: Server[Any] = Server(
            MCP_SERVER_NAME, version=__version__, on_list_tools=_list_tools, on_call_tool=_call_tool
        )
        server.middleware.append(_record_unreadable_calls)
        # With no sessions, nothing but the token ties a request to an attempt, or outlives one.
        self._manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=limits.TOOL_BYTES
        )
        config = uvicorn.Config(
            self._admit,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        config.load()
        try:
            listener = socket.create_server(("127.0.0.1", 0))
        except OSError as error:
            raise Unverifiable(f"cannot serve MCP on 127.0.0.1: {error}") from None
        # asyncio leaves Nagle's algorithm on for a socket made this way, which delays each answer.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        self._running = event_loop.submit(self._run(uvicorn.Server(config), listener))

    def close(self) -> None:
        """Stop at once, and without a traceback for each call of a tool that is stuck."""
        logging.getLogger("uvicorn.error").disabled = True
        self._running.cancel()

    @contextlib.contextmanager
    def serve(self, broker: Broker) -> Iterator[Access]:
        """Serve an attempt's tools. On leaving or at the deadline, its token and its tools stop."""
        if self._running.done():
            raise Unverifiable(f"the MCP endpoint has stopped: {self._running.exception()!r}")
        token, attempt = _TOKEN_PREFIX + secrets.token_hex(24), deadline.current()
        scope = deadline.Scope(attempt.remaining)
        entry = {"type": "http", "url": self.url, "headers": {"Authorization": f"Bearer {token}"}}
        with tempfile.NamedTemporaryFile("w", prefix="agentsuite-mcp-", suffix=".json") as config:
            json.dump({"mcpServers": {MCP_SERVER_NAME: entry}}, config)
            config.flush()

            def end() -> None:
                self._grants.pop(_key(token), None)
                scope.stop()
                config.close()  # Now, as a thread that is stuck may never leave the block.

            self._grants[_key(token)] = _Grant(broker, scope.run(copy_context))
            scope.running = True  # Its tools run in that context, for as long as the attempt.
            try:
                with attempt.on_stop(end):
                    yield Access(self.url, token, config.name)
            finally:
                end()

    async def _run(self, server: uvicorn.Server, listener: socket.socket) -> None:
        with listener:
            async with self._manager.run():
                await server.serve([listener])

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (grant := self._grants.get(_key(token.strip()))):
            await self._manager.handle_request({**scope, _GRANT: grant}, receive, send)
        else:
            remedy = 'send "Authorization: Bearer TOKEN" with the token of a running attempt'
            refusal = PlainTextResponse(remedy, 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)


def _key(token: str) -> bytes:
    """Hashed, so that the time a look-up takes says nothing about any token."""
    return hashlib.sha256(token.encode()).digest()


def _grant(request: ServerRequestContext[Any]) -> _Grant:
    assert request.request is not None
    grant: _Grant = request.request.scope[_GRANT]
    return grant


async def _list_tools(request: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[
            types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema)
            for tool in _grant(request).broker.offered()
        ]
    )


async def _call_tool(
    request: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    """Every name goes to the broker, listed or not: that is how a denied call gets on record."""
    broker, context = _grant(request)

    def call() -> types.CallToolResult:
        try:
            value = Snapshot(limits.TOOL_BYTES).of(broker.call(params.name, params.arguments or {}))
        except BaseException as error:  # A tool's SystemExit must not stop everyone's server.
            return _result(str(error) if isinstance(error, ToolError) else describe(error), True)
        return _result(value)

    return await event_loop.in_thread(lambda: context.copy().run(call))


def _result(value: Any, is_error: bool = False) -> types.CallToolResult:
    text = as_text(value)
    sendable = text.encode(errors="replace").decode()  # UTF-8 has no form for a lone surrogate.
    result = types.CallToolResult(content=[types.TextContent(text=sendable)], is_error=is_error)
    if isinstance(value, dict) and sendable == text:
        result.structured_content = value
    return result


async def _record_unreadable_calls(
    ctx: ServerRequestContext[Any], call_next: CallNext
) -> HandlerResult:
    """The SDK turns away arguments that are not an object, but the agent did try that tool."""
    params = ctx.params or {}
    if ctx.method == "tools/call" and isinstance(name := params.get("name"), str):
        try:
            types.CallToolRequestParams.model_validate(params)
        except ValidationError:
            problem = f"the call of {name} is malformed; its arguments must be a JSON object"
            try:
                _grant(ctx).broker.reject(name, problem)
            except ToolError as error:
                problem = str(error)
            return _result(problem, True)
    return await call_next(ctx)
