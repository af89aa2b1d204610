"""A user's MCP server as the suite's tools, over stdio or HTTP. Importing this needs an extra."""

import asyncio
import contextlib
import json
import math
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
from jsonschema import Draft202012Validator, validators
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from referencing import Registry

from pytest_agentsuite import faults, limits
from pytest_agentsuite.errors import InfrastructureError, Outage, ToolError, Unverifiable, describe
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.system import deadline, event_loop, process
from pytest_agentsuite.system.endpoint import Endpoint
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import Served, Tool

_STDERR_BYTES = 4000

refusals: ContextVar[list[httpx2.Response]] = ContextVar("refusals")
"""Collects the error responses to one piece of work, as the SDK does not pass on their status."""


class Stdio:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
        self._argv, self._env, self._folder = argv, env, folder
        self.stderr = ""
        """The end of what the server wrote there, once it has ended."""

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        tree = process.Tree()
        server = StdioServerParameters(
            command=self._argv[0],
            args=list(self._argv[1:]),
            env={"PATH": process.search_path(), **self._env, **tree.variable},
            cwd=self._folder,
        )
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
            try:
                async with stdio_client(server, log) as streams:
                    yield streams
            finally:
                tree.kill()  # The SDK misses what a server that exits by itself leaves running.
                log.seek(max(0, os.fstat(log.fileno()).st_size - _STDERR_BYTES))
                self.stderr = log.read()

    def unreachable(self, message: str) -> Exception:
        """Not an outage: a program that did not start will not start for the next case."""
        return Unverifiable(f'{message}; check that "{self._argv[0]}" serves stdio', self.stderr)


class Http:
    stderr = ""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        # The connection keeps the time, for both transports alike.
        client = httpx2.AsyncClient(
            headers=self._endpoint.headers,
            timeout=None,
            event_hooks={"response": [_note_refusal]},
            trust_env=not self._endpoint.is_local,
        )
        async with (
            client,
            streamable_http_client(
                self._endpoint.url,
                http_client=client,
                max_sse_event_size=limits.TOOL_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def unreachable(self, message: str) -> Exception:
        # Only the host, as some services put the key in the path or the query.
        host = urlsplit(self._endpoint.shown).netloc
        return Outage(f"{message}; check that it runs at {host}, and its url")


async def _note_refusal(response: httpx2.Response) -> None:
    if response.is_error and response.request.method == "POST":
        refusals.get([]).append(response)


T = TypeVar("T")

_CLOSE_SECONDS = 10
_MOST_PAGES = 1000
_NOT_ABOUT_THE_CALL = (types.PARSE_ERROR, types.INVALID_REQUEST, types.METHOD_NOT_FOUND)


class _Session:
    """A task that holds a client open, since the task that enters one must also leave it."""

    def __init__(self, transport: Stdio | Http, timeout: float) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.over = asyncio.Event()
        self._connecting = anyio.move_on_after(timeout)
        self.task = asyncio.create_task(self._hold(transport, timeout))

    async def end(self) -> None:
        if not self.client.done():
            self._connecting.cancel()
        self.over.set()
        await asyncio.wait([self.task])

    async def _hold(self, transport: Stdio | Http, timeout: float) -> None:
        fault: Exception = TimeoutError(f"no answer within {timeout:g} s")
        try:
            with self._connecting:
                async with Client(
                    transport.open(),
                    read_timeout_seconds=timeout,
                    cache=None,
                    validate_tool_results=False,
                ) as client:
                    self._connecting.deadline = math.inf
                    self.client.set_result(client)
                    await self.over.wait()
        except Exception as error:
            fault = error
        self.over.set()
        if not self.client.done():
            self.client.set_exception(fault)
            self.client.exception()  # Or asyncio would log it, if all who waited have given up.


class Connection:
    """Reconnects when it breaks. Any thread may use it, as its state changes only on the loop."""

    def __init__(self, name: str, transport: Stdio | Http, timeout: float) -> None:
        self._server = f'MCP server "{name}"'
        self._transport = transport
        self._timeout = timeout
        self._session: _Session | None = None
        self._sessions: list[_Session] = []

    def list_tools(self) -> list[types.Tool]:
        async def pages(client: Client) -> list[types.Tool]:
            tools, cursor = [], None
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
            raise Unverifiable(f"{self._server} lists tools endlessly; check its nextCursor")

        try:
            return self._do(pages)
        except BaseException as error:
            self.close()
            if isinstance(error, ToolError):
                raise Unverifiable(f"{self._server} does not list its tools: {error}") from None
            raise

    def call_tool(self, name: str, args: dict[str, Any]) -> types.CallToolResult:
        """Raises `ToolError` if the server turned the call down, and others if it is at fault."""
        return self._do(lambda client: client.call_tool(name, args))

    def close(self) -> None:
        async def end() -> None:
            await asyncio.gather(*(session.end() for session in self._sessions))

        deadline.background.forget(self)
        with contextlib.suppress(Exception):
            event_loop.submit(end()).result(_CLOSE_SECONDS)

    def _do(self, work: Callable[[Client], Awaitable[T]]) -> T:
        future = event_loop.submit(self._connected(work))
        deadline.background.shared(self, lambda: self)  # After its loop, so it is closed before.
        try:
            with deadline.current().on_stop(future.cancel):
                return future.result()
        except CancelledError:
            raise deadline.Cancelled from None

    async def _connected(self, work: Callable[[Client], Awaitable[T]]) -> T:
        refusals.set([])
        if self._session is None or self._session.over.is_set():
            self._session = _Session(self._transport, self._timeout)
            self._sessions = [s for s in self._sessions if not s.task.done()] + [self._session]
        session = self._session
        try:
            client = await asyncio.shield(session.client)
        except Exception as error:
            message = f"cannot connect to {self._server}: {_explain(error)}"
            raise self._refusal() or self._transport.unreachable(message) from None
        refusals.set([])
        try:
            return await work(client)
        except Unverifiable:
            raise
        except Exception as error:
            raise await self._blame(error, session) from None

    async def _blame(self, error: Exception, session: _Session) -> Exception:
        lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
        lost = lost or _is_session_refused(error)
        if not lost and (refusal := self._refusal()):
            return refusal
        if isinstance(error, RequestTimeoutError):
            return InfrastructureError(
                f"{self._server} did not answer within {self._timeout:g} s; "
                "raise its timeout if the tool is that slow"
            )
        if lost or session.over.is_set():
            await session.end()
            last_words = self._transport.stderr.strip().rpartition("\n")[2]
            return InfrastructureError(f"lost {self._server}: {last_words or _explain(error)}")
        if isinstance(error, MCPError) and error.code not in _NOT_ABOUT_THE_CALL:
            return ToolError(error.message)
        return Unverifiable(f"cannot read the answer of {self._server}: {_explain(error)}")

    def _refusal(self) -> InfrastructureError | None:
        """What the last HTTP status says, if that is about the service and not about the call."""
        refused = refusals.get()
        if not refused:
            return None
        status, headers = refused[-1].status_code, refused[-1].headers
        problem = f"{self._server} answered HTTP {status}"
        # A server that is starting may answer 404, so that does not count as permanent.
        return (
            None
            if status in (404, 405)
            else faults.of_response(status, "", problem, headers, "check its headers")
        )


def _is_session_refused(error: Exception) -> bool:
    """The protocol answers a session that is gone with 404, but many servers send 400."""
    refused = refusals.get()
    if not refused or refused[-1].status_code not in (400, 404, 405, 409, 410):
        return False
    return not (isinstance(error, MCPError) and error.code == types.INVALID_PARAMS)


def _explain(error: BaseException) -> str:
    """The innermost exception, as task groups and the SDK wrap the one that says why."""
    while members := getattr(error, "exceptions", None):
        error = members[0]
    if isinstance(error, MCPError):
        return describe(error.__cause__) if error.__cause__ else error.message
    return describe(error)


def connect(
    name: str,
    root: Path,
    *,
    command: Sequence[str] | None,
    url: str | None,
    env: Mapping[str, str],
    headers: Mapping[str, str],
    timeout: float = 60,
) -> list[Served]:
    """The server's tools, over a connection that lasts until the process ends.

    Raises `Unverifiable`, or `InfrastructureError` for a URL that may answer later.
    """
    values = {"python": sys.executable, "rootdir": str(root)}
    argv = [placeholders.fill_text(argument, values) for argument in command or ()]
    filled = {key: placeholders.fill_text(text, values) for key, text in env.items()}
    transport = Stdio(argv, filled, root) if command else Http(Endpoint(url or "", headers))
    connection = Connection(name, transport, timeout)
    return [_served(connection, tool) for tool in connection.list_tools()]


def _served(connection: Connection, tool: types.Tool) -> Served:
    def bind(args: dict[str, Any], workspace: Workspace) -> Callable[[], Any]:
        if problems := _problems(tool.input_schema, args):
            raise ToolError(f"bad arguments for {tool.name}: {'; '.join(problems)}")
        return lambda: _value(tool, connection.call_tool(tool.name, args))

    return Served(Tool(tool.name, tool.description or "", tool.input_schema), bind)


def _problems(schema: dict[str, Any], args: dict[str, Any]) -> list[str]:
    """Validate the arguments, or a pinned result could answer a call that the server refuses."""
    try:
        # The empty registry keeps a remote $ref from being fetched.
        kind = validators.validator_for(schema, Draft202012Validator)
        return [
            ": ".join(filter(None, (".".join(map(str, fault.absolute_path)), fault.message)))
            for fault in kind(schema, registry=Registry()).iter_errors(args)
        ]
    except Exception:  # A schema that we cannot apply is not the agent's fault; the server decides.
        return []


def _value(tool: types.Tool, result: types.CallToolResult) -> Any:
    """What a Python tool would have returned or raised."""
    texts = [block.text for block in result.content if block.type == "text"]
    if result.is_error:
        said = "\n".join(texts)
        # With this cause, the agent is not blamed for a service that the tool cannot reach.
        raise ToolError(said or f"{tool.name} failed") from faults.of_text(said)
    if len(texts) < len(result.content):
        return [b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in result.content]
    data = result.structured_content
    if data is None:
        return "\n".join(texts)
    # Older protocols take only an object here, so servers wrap other values, though not as text.
    wrapped = isinstance(data, dict) and list(data) == ["result"] and not _spells(texts, data)
    return data["result"] if wrapped else data


def _spells(texts: list[str], data: Any) -> bool:
    try:
        return bool(json.loads("".join(texts)) == data)
    except (ValueError, RecursionError):
        return False
