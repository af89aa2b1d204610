"""An HTTP server on loopback that gives each request to the attempt whose token starts its path."""

import asyncio
import contextlib
import hashlib
import secrets
import socket
from collections.abc import Iterator
from http.client import responses
from typing import NamedTuple, Protocol

import h11
import httpx2

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.system import event_loop
from pytest_agentsuite.traffic.exchange import Response
from pytest_agentsuite.traffic.proxy.upstream import MOST_BYTES

_CHUNK = 256 * 1024
_CLOSING_SECONDS = 5


class Incoming(NamedTuple):
    method: str
    target: str
    """The path after the token, and the query."""
    headers: httpx2.Headers
    body: bytes
    hung_up: "asyncio.Event"


class Handler(Protocol):
    async def answer(self, request: Incoming) -> Response: ...

    async def close(self) -> None: ...


class _Lease(NamedTuple):
    handler: Handler
    connections: "set[asyncio.Task[None]]"


def plain(status: int, text: str) -> Response:
    return Response(status, {"content-type": "text/plain"}, f"pytest-agentsuite: {text}\n".encode())


class Server:
    """One for each process, and one for each sandbox. It listens only while an attempt needs it."""

    def __init__(self) -> None:
        self._leases: dict[bytes, _Lease] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._port = 0

    @contextlib.contextmanager
    def serving(self, handler: Handler) -> Iterator[str]:
        """Gives the handler's address. At the end, its requests are cut off wherever they are."""
        token = secrets.token_hex(16)
        key = _key(token)
        try:
            port = event_loop.submit(self._open(key, handler)).result()
            yield f"http://127.0.0.1:{port}/{token}"
        finally:
            event_loop.submit(self._end(key)).result(_CLOSING_SECONDS)

    def close(self) -> None:
        """At the end of the process. The loop has ended, and so have the connections."""
        if self._port:
            self._listener.close()

    async def _open(self, key: bytes, handler: Handler) -> int:
        self._leases[key] = _Lease(handler, set())
        if not self._port:
            try:
                listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
            except OSError as error:
                raise Unverifiable(f"cannot watch a command from 127.0.0.1: {error}") from None
            listener.setblocking(False)
            self._port = listener.getsockname()[1]
            self._listener = listener
            asyncio.get_running_loop().add_reader(listener, self._accept)
        return self._port

    async def _end(self, key: bytes) -> None:
        if not (lease := self._leases.pop(key, None)):
            return
        ending = set(lease.connections)
        if self._port and not self._leases:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
            self._port, ending = 0, set(self._connections)
        for task in ending:
            task.cancel()
        await asyncio.gather(*ending, return_exceptions=True)
        await lease.handler.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            peer = self._listener.accept()[0]
            task = asyncio.ensure_future(self._converse(peer))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)
            task.add_done_callback(lambda _: peer.close())

    async def _converse(self, peer: socket.socket) -> None:
        with contextlib.suppress(OSError, h11.LocalProtocolError):
            connection = _Connection(peer)
            try:
                while await self._serve_one(connection):
                    connection.state.start_next_cycle()
            except h11.RemoteProtocolError as error:
                await connection.reply(plain(error.error_status_hint, "bad request"), close=True)

    async def _serve_one(self, connection: "_Connection") -> bool:
        """Gives whether the connection can be used again."""
        head = await connection.next_event()
        if not isinstance(head, h11.Request):
            return False
        method, target = head.method.decode(), head.target.decode()
        connection.wants_body = method != "HEAD"
        before, _, path = target.partition("/")
        token, _, rest = path.partition("/")
        lease = None if before or method == "CONNECT" else self._leases.get(_key(token))
        if lease is None:
            await connection.reply(plain(404, "no running attempt has this address"), close=True)
            return False
        task = asyncio.current_task()
        assert task is not None
        lease.connections.add(task)
        try:
            headers = httpx2.Headers(head.headers.raw_items())
            request = Incoming(method, rest, headers, await connection.body(), asyncio.Event())
            listening = asyncio.ensure_future(connection.wait_for_end(request.hung_up))
            try:
                response = await lease.handler.answer(request)
            finally:
                listening.cancel()
                await asyncio.wait([listening])
            await connection.reply(response)
        finally:
            lease.connections.discard(task)
        return connection.state.our_state is connection.state.their_state is h11.DONE


class _Connection:
    def __init__(self, peer: socket.socket) -> None:
        peer.setblocking(False)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.state = h11.Connection(h11.SERVER)
        self.wants_body = True
        self._peer, self._loop = peer, asyncio.get_running_loop()

    async def next_event(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self._loop.sock_recv(self._peer, _CHUNK))
        return event

    async def body(self) -> bytes:
        if self.state.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self.next_event(), h11.Data):
            body += event.data
            if len(body) > MOST_BYTES:
                raise h11.RemoteProtocolError("too large", 413)
        return bytes(body)

    async def wait_for_end(self, ended: asyncio.Event) -> None:
        """Set the event if the client hangs up. What it sends instead is its next request."""
        with contextlib.suppress(OSError):
            if early := await self._loop.sock_recv(self._peer, _CHUNK):
                return self.state.receive_data(early)
        return ended.set()

    async def reply(self, response: Response, *, close: bool = False) -> None:
        status, headers = response.status, httpx2.Headers(response.headers)
        headers["content-length"] = str(len(response.body))
        if close:
            headers["connection"] = "close"
        head = h11.Response(
            status_code=status, headers=headers.raw, reason=responses.get(status, "")
        )
        body = response.body if self.wants_body else b""
        await self._send(head, *([h11.Data(body)] if body else []), h11.EndOfMessage())

    async def _send(self, *events: h11.Event) -> None:
        data = b"".join(self.state.send(event) or b"" for event in events)
        await self._loop.sock_sendall(self._peer, data)


def _key(token: str) -> bytes:
    """Hashed, so that the time of a look-up says nothing about the token."""
    return hashlib.sha256(token.encode()).digest()
