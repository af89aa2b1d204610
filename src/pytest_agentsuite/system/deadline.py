"""Calling user code so that we can stop waiting for it.

pytest-timeout cannot do this: its signal can be swallowed, and its thread ends the session. So
user code runs on a daemon thread while the caller keeps the time. Whatever that code starts, such
as a process, registers with the current `Scope` and is ended before the caller goes on.
"""

import atexit
import contextlib
import contextvars
import functools
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pytest_agentsuite import compat
from pytest_agentsuite.system.imports import Finder

T = TypeVar("T")

GRACE = 0.25
"""Seconds that stopped code gets to unwind before it is abandoned."""


class TimedOut(Exception):
    """The deadline passed."""

    def __init__(self, held_up: float = 0) -> None:
        self.held_up = held_up


class Cancelled(BaseException):
    """The work is no longer wanted. Not an `Exception`, so that ordinary handlers let it pass."""


class Scope:
    """A piece of work that another thread can stop."""

    def __init__(self, seconds: float | None = None) -> None:
        self.stopped = False
        self.running = False
        self.held_up = 0.0
        """Seconds for which other work blocked the event loop that this shares."""
        self._ends = None if seconds is None else time.monotonic() + seconds
        self._callbacks: list[Callable[[], object]] = []
        self._lock = threading.RLock()

    @property
    def remaining(self) -> float | None:
        return None if self._ends is None else max(0.0, self._ends - time.monotonic())

    def stop(self) -> None:
        """Returns once everything that registered has been ended."""
        with self._lock:
            self.stopped = True
            while self._callbacks:
                self._callbacks.pop()()

    @contextlib.contextmanager
    def on_stop(self, callback: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            if self.stopped:
                callback()
                raise Cancelled
            self._callbacks.append(callback)
        try:
            yield
        finally:
            with self._lock:
                if not self.stopped:
                    self._callbacks.remove(callback)

    def sleep(self, seconds: float) -> None:
        woken = threading.Event()
        with self.on_stop(woken.set):
            if woken.wait(seconds):
                raise Cancelled

    def run(self, function: Callable[[], T]) -> T:
        """Call the function, on this thread, with this as the current scope."""
        token, self.running = _current.set(self), True
        try:
            return function()
        finally:
            self.running = False
            _current.reset(token)


_current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
_NOTHING = contextlib.nullcontext()


def current() -> Scope:
    return _current.get() or Scope()


class Raised(Exception):
    """User code raised ``error``. Wrapped, so that its `SystemExit` cannot end the session."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


def within(seconds: float, function: Callable[[], T]) -> T:
    """Call user code. Raises `Raised`, `TimedOut`, or `Cancelled` if our own scope is stopped."""
    outer, scope = _current.get(), Scope(seconds)
    answers: queue.SimpleQueue[tuple[Any, BaseException | None] | None] = queue.SimpleQueue()

    def cancel() -> None:
        scope.stop()
        answers.put(None)

    with outer.on_stop(cancel) if outer else _NOTHING:
        worker = None
        try:  # Ctrl-C may come as soon as the code has started.
            worker = start(lambda: scope.run(function), answers.put)
            answer = answers.get(timeout=scope.remaining)
        except queue.Empty:
            answer = None
        except BaseException:
            scope.stop()
            if worker:
                worker.abandon()
            raise
    assert worker
    # Code that holds the interpreter can keep us from waking on time. It still counts as late.
    if answer is None or scope.stopped or not scope.remaining:
        scope.stop()
        with contextlib.suppress(queue.Empty):
            answer = answer or answers.get(timeout=GRACE)
        if answer:
            worker.release()
        else:
            worker.abandon()
        raise Cancelled if outer and outer.stopped else TimedOut(scope.held_up)
    worker.release()
    value, error = answer
    if error is not None:
        raise Raised(error)
    return value  # type: ignore[no-any-return]


class Worker(threading.Thread):
    """A daemon thread that is used again, since starting one costs as much as a trivial case."""

    def __init__(self) -> None:
        super().__init__(name="agentsuite", daemon=True)
        _allow_get_event_loop()
        self.jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        with contextlib.suppress(Cancelled):
            while job := self.jobs.get():
                job()
                del job

    def release(self) -> None:
        background.idle.append(self)

    def abandon(self) -> None:
        """Interrupt the thread if it is running Python code; otherwise leave it running."""
        compat.raise_in_thread(self, Cancelled)
        self.jobs.put(None)


@functools.cache
def _allow_get_event_loop() -> None:
    """Only once the user's code has imported asyncio, which takes as long as 30 cases."""

    def allow(*_: object) -> None:
        compat.allow_get_event_loop(Worker)
        # A new list, as another thread may be going through the old one.
        sys.meta_path = [other for other in sys.meta_path if other is not finder]

    sys.meta_path.insert(0, finder := Finder("asyncio".__eq__, allow))
    if "asyncio" in sys.modules:
        allow()


class Background:
    """Owns the threads, event loops, servers and connections that outlive a case.

    It closes them when the process ends, and not with the pytest session: the ``agentsuite``
    command uses a suite after its session, and one session may run inside another.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget everything. A forked child has none of its parent's threads."""
        self.idle: list[Worker] = []
        self._things: dict[object, Any] = {}
        self._lock = threading.RLock()

    def shared(self, key: object, make: Callable[[], T]) -> T:
        """The thing with this key, made on first use. It must have a ``close`` method."""
        with self._lock:
            if key not in self._things:
                self._things[key] = make()
                # Again, to come before any exit handler of the user's, which may call os._exit.
                atexit.unregister(self.close)
                atexit.register(self.close)
            thing: T = self._things[key]
            return thing

    def forget(self, thing: object) -> None:
        with self._lock:
            self._things = {key: kept for key, kept in self._things.items() if kept is not thing}

    def close(self) -> None:
        """Close the newest first, as a server needs the loop that it runs on."""
        while self._things:
            with contextlib.suppress(Exception):
                self._things.popitem()[1].close()
        while self.idle:
            self.idle.pop().jobs.put(None)


background = Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background.reset)


def start(
    function: Callable[[], Any], deliver: Callable[[tuple[Any, BaseException | None]], object]
) -> Worker:
    """Call the function on a daemon thread, in our context, and deliver (value, exception)."""
    context = contextvars.copy_context()

    def job() -> None:
        answer: tuple[Any, BaseException | None]
        try:
            answer = context.run(function), None
        except BaseException as error:
            answer = None, error
        deliver(answer)

    try:
        worker = background.idle.pop()
    except IndexError:
        worker = Worker()
    worker.jobs.put(job)
    return worker


@contextlib.contextmanager
def interrupted_by(name: str) -> Iterator[None]:
    """Treat the signal as Ctrl-C, so that we clean up. A handler of the user's stays in place."""
    number, pid = getattr(signal, name, None), os.getpid()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (number and in_main_thread and signal.getsignal(number) is signal.SIG_DFL):
        yield
        return

    def interrupt(number: int, frame: object) -> None:
        if number == signal.SIGTERM or os.getpid() != pid:  # A second SIGTERM ends us at once.
            signal.signal(number, signal.SIG_DFL)
        if os.getpid() != pid:  # A forked child is meant to die of it.
            signal.raise_signal(number)
        raise KeyboardInterrupt

    signal.signal(number, interrupt)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL)
