"""Carrying chosen loopback ports into a sandbox, which has a network of its own.

A socket stays in the network where it was made. So `entry` listens on those ports inside and hands
its sockets out, and we join each connection to the same port here. Nothing of ours stays inside.
"""

import asyncio
import contextlib
import socket
import sys
import tempfile
from collections.abc import Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.system import event_loop

_ENTRY = str(Path(__file__).with_name("entry.py"))
_CHUNK = 256 * 1024
_CLOSING_SECONDS = 5
_PAUSE_SECONDS = 0.1


@contextlib.contextmanager
def carrying(ports: Sequence[int]) -> Iterator["Carrier"]:
    """For one run of a command. At the end, its connections are cut off wherever they are."""
    with contextlib.ExitStack() as stack:
        try:
            # Not in TMPDIR, which may be longer than the 107 bytes that a socket's path can have.
            folder = tempfile.TemporaryDirectory(prefix="agentsuite-ports-", dir="/tmp")
            address = f"{stack.enter_context(folder)}/socket"
            door = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        except OSError as error:
            raise Unverifiable(
                f"the sandbox needs a socket in /tmp for watch and mcp: {error}; make it writable"
            ) from None
        carrier = Carrier(address, ports)
        stack.callback(lambda: event_loop.submit(carrier.close()).result(_CLOSING_SECONDS))
        event_loop.submit(carrier.open(door)).result()
        yield carrier


class Carrier:
    def __init__(self, address: str, ports: Sequence[int]) -> None:
        self.files = (_ENTRY, address)
        """What the sandbox must show."""
        self.prefix = (sys.executable, "-I", "-S", *self.files, ",".join(map(str, ports)))
        """What goes before the command."""
        self.started = False
        """Whether the command itself has run. If not, the exit status is not its own."""
        self._ports = ports
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self, door: socket.socket) -> None:
        self._spawn(self._receive(door), door)

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _spawn(self, work: Coroutine[Any, Any, None], own: socket.socket) -> None:
        """The socket closes when the work ends, even if that is cancelled before it begins."""

        def end(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            own.close()

        own.setblocking(False)
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(end)

    async def _receive(self, door: socket.socket) -> None:
        """Take one connection only, which is made before the command runs."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError), await _accept(door) as entry:
            await _readable(entry)
            handed = socket.recv_fds(entry, 1, len(self._ports))[1]
            for port, number in zip(self._ports, handed, strict=False):
                listener = socket.socket(fileno=number)
                listener.set_inheritable(False)
                self._spawn(self._listen(listener, port), listener)
            if len(handed) == len(self._ports):
                self.started = True
                await loop.sock_sendall(entry, b".")
                self.started = not await loop.sock_recv(entry, 1)

    async def _listen(self, listener: socket.socket, port: int) -> None:
        while True:
            inside = await _accept(listener)
            self._spawn(_join(inside, port), inside)


async def _readable(waiting: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(waiting, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(waiting)


async def _accept(listener: socket.socket) -> socket.socket:
    """Unlike asyncio's own, it loses no connection when it is cancelled."""
    while True:
        await _readable(listener)
        try:
            peer = listener.accept()[0]
        except OSError:  # Such as too many open files.
            await asyncio.sleep(_PAUSE_SECONDS)
        else:
            peer.setblocking(False)
            return peer


async def _join(inside: socket.socket, port: int) -> None:
    with contextlib.suppress(OSError), socket.socket() as outside:
        outside.setblocking(False)
        await asyncio.get_running_loop().sock_connect(outside, ("127.0.0.1", port))
        await asyncio.gather(_copy(inside, outside), _copy(outside, inside), return_exceptions=True)


async def _copy(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    try:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := await loop.sock_recv(source, _CHUNK):
            await loop.sock_sendall(target, data)
    finally:
        target.shutdown(socket.SHUT_WR)  # So the proxy sees that the command has hung up.
