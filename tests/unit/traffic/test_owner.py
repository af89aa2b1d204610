"""Whose model call it is, across threads, pools and tasks."""

import asyncio
import contextlib
import contextvars
import json
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import anyio
import httpx2
import pytest
from watched import URL, Attempt, installed, question, reply, text_of  # noqa: F401

from pytest_agentsuite.system import deadline, event_loop
from pytest_agentsuite.traffic import owner

pytestmark = pytest.mark.usefixtures("installed")
CLIENT = httpx2.Client(
    transport=httpx2.MockTransport(
        lambda r: httpx2.Response(200, json=reply(json.loads(r.content)))
    )
)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(owner, "_SECONDS_TO_END", 0.05)


def ask(text):
    response = CLIENT.post(URL, json=question(text))
    return text_of(response.content) if response.is_success else "refused"


def run(function):
    return deadline.within(30, function)


def in_thread(function, *args):
    done = Future()
    thread = threading.Thread(target=lambda: done.set_result(function(*args)))
    thread.start()
    thread.join()
    return done.result(0)


def elsewhere(function):
    """Run it as the runner runs another case: with nothing of this one's context."""
    return contextvars.Context().run(run, function)


def attempted(agent):
    def work():
        with Attempt().turn() as attempt:
            attempt.answer = run(agent)
        return attempt

    return elsewhere(work)


class Worker:
    """Asks the model for whoever wants it to."""

    def __init__(self, start, ask=ask):
        self._jobs, self._start, self._ask = queue.SimpleQueue(), start, ask

    def start(self):
        start, self._start = self._start, lambda _: None
        start(self._serve)

    def _serve(self):
        for text, done in iter(self._jobs.get, None):
            done.set_result(self._ask(text))

    def __call__(self, text):
        self.start()
        self._jobs.put((text, done := Future()))
        return done.result(30)

    def close(self):
        self._jobs.put(None)


def as_thread(serve):
    threading.Thread(target=serve, daemon=True).start()


def as_thread_with_context(serve):
    threading.Thread(target=contextvars.copy_context().run, args=[serve], daemon=True).start()


def as_job(serve):
    ThreadPoolExecutor(1).submit(serve)


def as_job_with_context(serve):
    ThreadPoolExecutor(1).submit(contextvars.copy_context().run, serve)


TASKS = []


def as_task(serve):
    async def start():
        TASKS.append(asyncio.create_task(event_loop.in_thread(serve)))

    event_loop.wait_for(start())


@pytest.fixture(scope="module")
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture
def loop():
    """An agent's own loop, on a thread that the first attempt to need it starts."""
    events, lock = asyncio.new_event_loop(), threading.Lock()
    thread = threading.Thread(target=events.run_forever)

    def started():
        with lock:
            thread.ident or thread.start()
        return events

    yield started
    started().call_soon_threadsafe(events.stop)
    thread.join()
    events.close()


async def asked(text):
    return ask(text)


async def by_executor(text):
    return await asyncio.get_running_loop().run_in_executor(None, ask, text)


async def by_subtask(text):
    return await asyncio.create_task(asked(text))


@pytest.mark.parametrize(
    "way", ["thread", "nested", "pool", "executor", "task", "anyio", "own loop", "own queue"]
)
def test_overlapping_attempts_each_get_their_own_calls(way, pool, loop):
    worker = Worker(as_thread, lambda job: job[0].run(ask, job[1]))
    ways = {
        "thread": lambda text: in_thread(ask, text),
        "nested": lambda text: in_thread(lambda: pool.submit(in_thread, ask, text).result()),
        "pool": lambda text: pool.submit(ask, text=text).result(),
        "executor": lambda text: event_loop.wait_for(by_executor(text)),
        "task": lambda text: event_loop.wait_for(by_subtask(text)),
        "anyio": lambda text: event_loop.wait_for(anyio.to_thread.run_sync(ask, text)),
        "own loop": lambda text: in_thread(
            lambda: asyncio.run_coroutine_threadsafe(asked(text), loop()).result()
        ),
        "own queue": lambda text: worker((contextvars.copy_context(), text)),
    }
    together = threading.Barrier(8, timeout=30)

    def agent(text):
        together.wait()
        ways[way](text)
        together.wait()

    with contextlib.closing(worker), ThreadPoolExecutor(8) as cases:
        attempts = list(cases.map(lambda text: attempted(lambda: agent(text)), "abcdefgh"))
    assert [(a.said, a.problem) for a in attempts] == [([text], "") for text in "abcdefgh"]


STARTS = [as_thread, as_thread_with_context, as_job, as_job_with_context, as_task]


@pytest.mark.parametrize("start", STARTS)
def test_a_worker_started_at_import_spoils_all_in_flight_and_is_refused(start):
    with contextlib.closing(Worker(start)) as worker:
        run(worker.start)
        assert worker("free") == "free"
        with Attempt().turn() as bystander:
            attempt = attempted(lambda: (ask("seen"), worker("call wipe")))
    assert attempt.answer == ("seen", "refused")
    assert "cannot be tied to its attempt; start the worker anew" in attempt.problem
    assert bystander.problem == attempt.problem


@pytest.mark.parametrize("start", STARTS)
def test_a_worker_left_by_an_earlier_attempt_spoils_the_next(start):
    with contextlib.closing(Worker(start)) as worker:
        first, second = attempted(lambda: worker("a")), attempted(lambda: worker("b"))
    assert (first.said, first.problem) == (["a"], "")
    assert second.answer == "refused"
    assert "cannot be tied" in second.problem


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    "inner", [ask, lambda text: in_thread(ask, text), lambda text: asyncio.run(by_subtask(text))]
)
def test_a_worker_that_the_first_attempt_starts_for_all_is_found_out(start, inner):
    with contextlib.closing(Worker(start, inner)) as worker, Attempt().turn() as second:
        outside = contextvars.copy_context()
        first = attempted(lambda: (worker("a"), outside.run(worker, "b")))
    assert "outlived its attempt" in first.problem
    assert second.problem == first.problem


def test_a_worker_that_ends_just_after_the_attempt_is_found_out_by_its_late_reply():
    sent, returned = threading.Event(), threading.Event()

    def slow(request):
        sent.set()
        returned.wait(30)
        return httpx2.Response(200, json=reply(question()))

    def agent():
        client = httpx2.Client(transport=httpx2.MockTransport(slow))
        as_thread(lambda: client.post(URL, json=question()))
        sent.wait(30)
        threading.Timer(0.2, returned.set).start()

    with Attempt().turn():
        assert "outlived its attempt" in attempted(agent).problem


@pytest.mark.usefixtures("impatient")
def test_a_thread_that_calls_no_model_may_outlive_its_attempt():
    with contextlib.closing(Worker(as_thread, str)) as worker, Attempt().turn() as other:
        attempt = attempted(lambda: worker(ask("a")))
    assert (attempt.problem, other.problem) == ("", "")


@pytest.mark.usefixtures("impatient")
def test_a_task_may_be_left_on_a_loop_that_has_stopped():
    async def lingering():
        ask("a")
        events.stop()
        await asyncio.Event().wait()

    def agent():
        task = events.create_task(lingering())
        events.run_forever()
        return task

    with contextlib.closing(asyncio.new_event_loop()) as events, Attempt().turn():
        attempt = attempted(agent)
        attempt.answer.cancel()
        events.run_until_complete(asyncio.wait([attempt.answer]))
    assert (attempt.said, attempt.problem) == (["a"], "")


def test_a_session_that_ends_inside_another_leaves_its_attempts_watched():
    with Attempt().turn() as attempt:
        elsewhere(owner.stop)
        in_thread(ask, "a")
    assert attempt.said == ["a"]
    assert not hasattr(threading.Thread.start, "__wrapped__")


def test_a_conversation_keeps_its_worker_between_turns():
    attempt = Attempt()
    with contextlib.closing(Worker(as_thread)) as worker:
        for text in "ab":
            with attempt.turn():
                run(lambda: worker(text))  # noqa: B023
    assert (attempt.said, attempt.problem) == (["a", "b"], "")


def test_an_abandoned_attempt_is_refused_and_spoils_only_who_saw_no_call():
    with contextlib.closing(Worker(as_thread)) as worker:
        with contextlib.suppress(TimeoutError), Attempt().turn():
            run(worker.start)
            raise TimeoutError
        busy = attempted(lambda: (ask("b"), worker("late")))
        dependent = attempted(lambda: worker("c"))
    assert (busy.answer, busy.problem) == (("b", "refused"), "")
    assert "cannot be tied" in dependent.problem


def test_judges_checks_and_unwatched_agents_are_left_alone(pool):
    def unwatched():
        text = "call wipe"
        return [
            ask(text),
            in_thread(ask, text),
            pool.submit(in_thread, ask, text).result(),
            event_loop.wait_for(by_executor(text)),
        ]

    with Attempt().turn() as attempt:
        pool.submit(str).result()
        assert elsewhere(unwatched) == [None] * 4
        outside = contextvars.Context()
        assert outside.run(ask, "main") == "main"
        assert outside.run(pool.submit, ask, "main").result() == "main"
        with owner.unwatched():
            assert in_thread(ask, "ours") == "ours"
    assert (attempt.said, attempt.problem) == ([], "")


def test_an_unwatched_agent_that_timed_out_spoils_nobody():
    with contextlib.closing(Worker(as_thread)) as worker:
        scope = deadline.Scope()
        scope.run(worker.start)
        scope.stop()
        attempt = attempted(lambda: worker("late"))
    assert (attempt.answer, attempt.problem) == ("late", "")


def test_an_agent_that_loses_its_origin_is_refused_and_not_left_alone():
    def agent():
        ask("first")
        owner._origin.set(owner._UNKNOWN)
        return ask("second")

    assert attempted(agent).answer == "refused"
