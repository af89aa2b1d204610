"""The event loops that we keep running: one for async user code, and one for MCP."""

import asyncio
import contextlib
import contextvars
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from pytest_agentsuite import compat
from pytest_agentsuite.system import deadline

T = TypeVar("T")
Answer = tuple[Any, BaseException | None]

_BLOCKING_SECONDS = 0.1
"""A step that takes longer than this blocks the loop. asyncio's debug mode says the same."""


class _Loop:
    """An event loop on a thread of its own, which knows whose code is blocking it."""

    def __init__(self) -> None:
        self.events = asyncio.new_event_loop()
        self._waiting: dict[deadline.Scope, float] = {}
        """The scopes whose work is on the loop, and since when."""
        self._step: tuple[deadline.Scope, float] | None = None
        """Whose code is running, and since when."""
        compat.wrap_steps(self.events, self._timed)
        self._thread = threading.Thread(target=self._serve, name="agentsuite-loop", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.events.call_soon_threadsafe(self.events.stop)
        self._thread.join(deadline.GRACE)

    def _serve(self) -> None:
        while True:
            # asyncio lets these out of any task, and one agent must not stop the others.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.events.run_forever()
                break
        with contextlib.closing(self.events):
            if left := [task for task in asyncio.all_tasks(self.events) if task.cancel()]:
                self.events.run_until_complete(asyncio.gather(*left, return_exceptions=True))

    def _timed(self, step: Callable[..., object], *args: Any) -> None:
        self._step = _, began = deadline.current(), time.monotonic()
        try:
            step(*args)
        finally:
            if time.monotonic() - began > _BLOCKING_SECONDS:
                for scope in self._waiting.copy():
                    self._note_delay(scope)
            self._step = None

    def _note_delay(self, scope: deadline.Scope) -> None:
        step, since, now = self._step, self._waiting.get(scope), time.monotonic()
        if step and since and step[0] is not scope and now - step[1] > _BLOCKING_SECONDS:
            scope.held_up += now - max(step[1], since)

    def run(self, awaitable: Awaitable[T]) -> T:
        answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        scope = deadline.current()

        async def guarded() -> None:
            try:
                answers.put((await awaitable, None))
            except BaseException as error:
                answers.put((None, error))

        def cancel() -> None:
            self._note_delay(scope)
            self._waiting.pop(scope, None)
            future.cancel()
            if (step := self._step) and step[0] in self._waiting:
                return  # A case that is still running holds the loop, and may still release it.
            alive = threading.Event()
            self.events.call_soon_threadsafe(self.events.call_soon, alive.set)
            if not alive.wait(deadline.GRACE * 4):
                # Blocking code holds the loop, so later cases get a new one.
                deadline.background.forget(self)

        self._waiting[scope] = time.monotonic()
        future = asyncio.run_coroutine_threadsafe(guarded(), self.events)
        try:
            with scope.on_stop(cancel):
                return _unpack(answers.get())  # type: ignore[no-any-return]
        finally:
            self._waiting.pop(scope, None)


class _AgentsLoop(_Loop):
    def close(self) -> None:
        """Leave it running. Users' clients and exit handlers use it until the very end."""


def wait_for(awaitable: Awaitable[T]) -> T:
    """Run it to its end from ordinary code. It is cancelled when the current scope stops."""
    if threading.current_thread().name == "agentsuite-loop":
        # Async code made a blocking call, so its own loop cannot run this.
        with contextlib.closing(_Loop()) as loop:
            return loop.run(awaitable)
    return deadline.background.shared("agents' loop", _AgentsLoop).run(awaitable)


async def in_thread(function: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but with no limit on how many run at once."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Answer] = loop.create_future()

    def settle(answer: Answer) -> None:
        if not done.cancelled():
            done.set_result(answer)
        worker.release()

    def deliver(answer: Answer) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(settle, answer)

    worker = deadline.start(function, deliver)
    return _unpack(await done)  # type: ignore[no-any-return]


def _unpack(answer: Answer) -> Any:
    value, error = answer
    if error is not None:
        raise error
    return value


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start the work on the MCP loop. Not on the agents' loop, which any agent may block."""
    loop = deadline.background.shared("mcp loop", _Loop)
    # The work may outlast the attempt that asked for it, so it gets an empty context.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop.events)
