"""Whose model call it is.

Code belongs to the attempt that started it: a context variable follows it into tasks, threads and
the jobs of thread pools. That is wrong for a worker that serves several attempts, so we also note
the threads, tasks and jobs through which each call came. A worker outlives the attempt.
"""

import contextlib
import contextvars
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pytest_agentsuite import compat
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.system import deadline
from pytest_agentsuite.traffic import patching
from pytest_agentsuite.traffic.patching import Patch
from pytest_agentsuite.traffic.watcher import Watcher

_SECONDS_TO_END = 2.0
"""For a thread or task that has handed over its result, on a busy machine."""
_REMEDY = (
    "start the worker anew for each task and end it before the agent returns, or use a "
    "ThreadPoolExecutor, or run each job in the contextvars.copy_context() of the code that "
    "asked for it"
)
_STRAY = (
    "a model call came from a thread or task that no running attempt started, so it cannot be "
    f"tied to its attempt; {_REMEDY}"
)
_SHARED = (
    "a thread or task that called the model outlived its attempt while other attempts ran, so "
    f"their calls may be mixed up; {_REMEDY}"
)


class _Carrier:
    """A thread, a task or a pool's job."""

    def __init__(self, done: Callable[[], bool] = lambda: False) -> None:
        self.done = done

    def end(self) -> None:
        self.done = lambda: True


class _Origin(NamedTuple):
    """Where the running code comes from. With nothing set, we do not know."""

    watcher: Watcher | None = None
    carriers: tuple[_Carrier, ...] = ()
    scope: deadline.Scope | None = None
    """For code that a judge, a check, an import or an unwatched agent started."""
    left_alone: bool = False


class _Turn:
    """One time that a watched agent is asked."""

    def __init__(self) -> None:
        self.carriers: set[_Carrier] = set()
        self.overlapped: weakref.WeakSet[Watcher] = weakref.WeakSet()
        self.alone = True
        self.returned = 0.0
        """When the agent did, if it has."""
        self.answered_late = False
        self.may_have_been_refused = False


_UNKNOWN, _LEFT_ALONE = _Origin(), _Origin(left_alone=True)
_origin = contextvars.ContextVar("origin", default=_UNKNOWN)
_thread = threading.local()
"""Its ``job`` is the origin of what the thread runs, for when that enters another context."""
_turns: weakref.WeakKeyDictionary[Watcher, _Turn] = weakref.WeakKeyDictionary()
_in_flight: set[Watcher] = set()
_watched_scopes: weakref.WeakSet[deadline.Scope] = weakref.WeakSet()
_stopping = threading.Event()
_lock = threading.RLock()


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Give the watcher the model calls of all code that is started from here."""
    turn = _Turn()
    with _lock:
        patching.apply()
        for other in _in_flight:
            turn.overlapped.add(other)
            _turns[other].overlapped.add(watcher)
            turn.alone = _turns[other].alone = False
        _turns[watcher] = turn
        _in_flight.add(watcher)
    try:
        with _coming_from(_Origin(watcher)):
            yield
        turn.returned = time.monotonic()
    finally:
        with _lock:
            _in_flight.discard(watcher)
            _tidy()
        if turn.may_have_been_refused and not watcher.saw_a_call:
            watcher.give_up(Unverifiable(_STRAY))
    with _lock:
        others = [_turns[other] for other in turn.overlapped]
    if not turn.alone and _has_a_worker(turn):
        with _lock:
            spoiled = [watcher, *(other for other in turn.overlapped if other in _in_flight)]
        for other in spoiled:
            other.give_up(Unverifiable(_SHARED))
    # Another attempt may find its worker out only after this one has been graded.
    elif any(_has_a_worker(other) for other in others if other.returned):
        watcher.give_up(Unverifiable(_SHARED))


def _has_a_worker(turn: _Turn) -> bool:
    """Whether something that called the model runs on after the agent has returned."""
    ends, pause = turn.returned + _SECONDS_TO_END, 0.0005
    while not all(carrier.done() for carrier in turn.carriers.copy()):
        if time.monotonic() > ends:
            return True
        time.sleep(pause := min(pause * 2, 0.05))
    turn.carriers.clear()  # Settled, even if a later attempt starts their loop again.
    return turn.answered_late


def unwatched() -> contextlib.AbstractContextManager[None]:
    """Leave the requests that are made here alone."""
    return _coming_from(_LEFT_ALONE)


@contextlib.contextmanager
def _coming_from(origin: _Origin) -> Iterator[None]:
    token = _changing(_origin.set, origin)
    try:
        yield
    finally:
        # A coroutine that was left unfinished is closed in whatever context collects it.
        with contextlib.suppress(ValueError):
            _changing(_origin.reset, token)


def _changing(change: Callable[[Any], Any], value: object) -> Any:
    """Change the variable safely.

    Before Python 3.12, garbage can be collected in the middle of a change. If a finalizer then sets
    any variable, as LiteLLM's streams do, the table that is being copied is freed, and our variable
    is lost. A copy of the context keeps that table alive.
    """
    _kept = contextvars.copy_context()
    return change(value)


def stop() -> None:
    """Take off all patches, once no attempt needs them: one session may run inside another."""
    with _lock:
        _stopping.set()
        _tidy()


def _tidy() -> None:
    if _in_flight:
        return
    patching.uncover()
    if _stopping.is_set():
        _stopping.clear()
        patching.remove()


def may_be_watched() -> bool:
    """Whether a model call that is made here would concern a watched attempt."""
    origin = _origin.get()
    if origin.watcher or origin.left_alone:
        return not origin.left_alone
    if not _in_flight or threading.current_thread() is threading.main_thread():
        return False
    # Code that timed out runs on for itself. What other code leaves behind may serve anyone.
    scopes = (deadline.current(), origin.scope)
    if scopes[0] in _watched_scopes:
        return True  # A watched agent has lost its origin, so its call will be refused.
    return not any(scope and (scope.running or scope.stopped) for scope in scopes)


def claim() -> Watcher | None:
    """The watcher for a model call that is being made here. None if it is to be left alone.

    A call with no attempt makes errors of all that it may belong to, and gets a watcher that has
    stopped, so that it is refused.
    """
    if not may_be_watched():
        return None
    origin = _here()
    with _lock:
        watcher, others = origin.watcher, list(_in_flight)
        if watcher and not (turn := _turns[watcher]).returned:
            turn.carriers.update(origin.carriers)
            _watched_scopes.add(deadline.current())
            if watcher not in _in_flight and origin.carriers:
                # Most likely the abandoned agent is running on, but this may be its worker.
                for other in others:
                    _turns[other].may_have_been_refused = True
            return watcher
    if watcher and not any(one.is_strict for one in (watcher, *others)):
        return None  # A worker that serves only a judge, whose calls need not be taped.
    for other in others:
        other.give_up(Unverifiable(_STRAY))
    if watcher and others:
        watcher.give_up(Unverifiable(_SHARED))  # If it is still waiting for its threads to end.
    elif watcher:
        watcher.stop("the attempt has ended")
    return watcher or next(iter(others), None)


def note_answer(watcher: Watcher) -> None:
    """A reply that comes after the agent has returned was not for that agent's answer."""
    turn = _turns[watcher]
    turn.answered_late |= bool(turn.returned)


def _here() -> _Origin:
    """The origin of the running code, with the carriers that the context does not show."""
    origin = _origin.get()
    if not origin.watcher:
        scope = deadline.current()
        return origin._replace(scope=scope) if scope.running or scope.stopped else origin
    more = []
    job: _Origin = getattr(_thread, "job", _UNKNOWN)
    if job.watcher is origin.watcher:
        more.append(job.carriers[-1])
    if asyncio := sys.modules.get("asyncio"):
        with contextlib.suppress(RuntimeError, AttributeError):  # No loop, or it is half imported.
            more += [_Carrier(_is_done(task))] if (task := asyncio.current_task()) else []
    return origin._replace(carriers=(*origin.carriers, *more))


def _through(origin: _Origin, carrier: _Carrier) -> _Origin:
    # Without those that have ended, or a task that starts its successor would pile them up.
    alive = dict.fromkeys(earlier for earlier in origin.carriers if not earlier.done())
    return origin._replace(carriers=(*alive, carrier))


def _run(
    origin: _Origin, carrier: _Carrier, is_one_job: bool, work: Callable[[], object]
) -> object:
    before, origin = getattr(_thread, "job", _UNKNOWN), _through(origin, carrier)
    _thread.job = origin if is_one_job else before
    try:
        with _coming_from(origin):
            return work()
    finally:
        _thread.job = before
        carrier.end()


def _start_thread(start: Callable[[], None], thread: threading.Thread) -> None:
    origin, own = _here(), vars(thread).get("run")
    if origin is _UNKNOWN or thread.ident:
        return start()
    # Any other thread that enters a context does so for one job of many, as anyio's do.
    work, is_one_job = thread.run, compat.runs_in_a_given_context(thread)

    def run() -> None:
        vars(thread).update(run=own) if own else vars(thread).pop("run", None)
        _run(origin, _Carrier(), is_one_job, work)

    vars(thread)["run"] = run
    return start()


def _submit(
    submit: Callable[..., Any], pool: object, work: Any, /, *args: Any, **options: Any
) -> Any:
    if type(pool).__name__ == "InterpreterPoolExecutor":  # Its jobs are pickled.
        return submit(work, *args, **options)
    origin = _here()
    if not origin.watcher and threading.current_thread() is threading.main_thread():
        origin = _LEFT_ALONE
    # The pool's threads belong to nobody, whoever causes them to start.
    with _coming_from(_UNKNOWN):
        return submit(lambda: _run(origin, _Carrier(), True, lambda: work(*args, **options)))


def _create_task(create: Callable[..., Any], loop: object, /, *args: Any, **options: Any) -> Any:
    if not _origin.get().watcher:
        return create(*args, **options)
    carrier = _Carrier()
    with _coming_from(_through(_here(), carrier)):
        task = create(*args, **options)
    carrier.done = _is_done(task)
    return task


def _is_done(task: Any) -> Callable[[], bool]:
    """A task that is left on a loop that has stopped serves nobody either."""
    alive = weakref.ref(task)  # Its context holds the carrier.
    return lambda: not (found := alive()) or found.done() or not found.get_loop().is_running()


PATCHES = (
    Patch("threading", "Thread.start", _start_thread),
    Patch("concurrent.futures.thread", "ThreadPoolExecutor.submit", _submit),
    Patch("asyncio.base_events", "BaseEventLoop.create_task", _create_task),
)
