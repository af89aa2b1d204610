"""Running jobs on a limited number of threads, with a further limit for each group of jobs."""

import contextvars
import itertools
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from pytest_agentsuite.system import deadline

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Job(Generic[T]):
    group: str
    work: Callable[[], T]
    order: int = 0
    scope: deadline.Scope | None = None
    done: bool = False
    value: T | None = None
    error: BaseException | None = None


class Pool:
    """Runs jobs on threads. A `ThreadPoolExecutor` cannot stop its jobs, and would block exit."""

    def __init__(self, size: int, limits: Mapping[str, int]) -> None:
        self._size = size
        self._limits = limits
        self._queues: dict[str, deque[Job[object]]] = defaultdict(deque)
        self._running: set[Job[object]] = set()
        self._busy: Counter[str] = Counter()
        self._threads = 0
        self._orders = itertools.count()
        self._changed = threading.Condition()

    def submit(self, jobs: Iterable[Job[T]]) -> None:
        with self._changed:
            for job in jobs:
                job.order = next(self._orders)
                self._queues[job.group].append(job)  # type: ignore[arg-type]
            wanted = min(self._size - self._threads, sum(map(len, self._queues.values())))
            self._threads += wanted
        for _ in range(wanted):
            serve = contextvars.copy_context().run
            threading.Thread(
                target=serve, args=[self._serve], name="agentsuite", daemon=True
            ).start()

    def offer(self, group: str, work: Callable[[], None], most: int) -> None:
        """Submit the work up to ``most`` times, but only for threads that no job is waiting for."""
        with self._changed:
            taken = self._busy[group] + len(self._queues[group])
            room = min(self._size - self._threads, self._limits.get(group, self._size) - taken)
        self.submit(Job(group, work) for _ in range(min(room, most)))

    def wait(self, job: Job[T]) -> T:
        """Raises what the job raised, or `Cancelled`."""
        with self._changed:
            self._changed.wait_for(lambda: job.done)
        if job.error:
            raise job.error
        return job.value  # type: ignore[return-value]

    def cancel(self) -> None:
        """Stop all jobs. Their processes have ended when this returns."""
        with self._changed:
            for queue in self._queues.values():
                while queue:
                    job = queue.pop()
                    job.error, job.done = deadline.Cancelled(), True
            doomed = [job.scope for job in self._running if job.scope]
            self._changed.notify_all()
        for scope in doomed:
            scope.stop()

    def drain(self, seconds: float) -> None:
        """Give cancelled jobs time to remove their workspaces."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running, seconds)

    def _serve(self) -> None:
        while job := self._take():
            assert job.scope is not None
            try:
                job.value = job.scope.run(job.work)
            except BaseException as error:
                job.error = error
            with self._changed:
                job.done, job.scope = True, None
                self._running.discard(job)
                self._busy[job.group] -= 1
                self._changed.notify_all()

    def _take(self) -> Job[object] | None:
        """The earliest job whose group has room. With none, the thread ends.

        A group that is full has as many threads as it can use, and they go on to its other jobs.
        """
        with self._changed:
            ready = [
                queue
                for group, queue in self._queues.items()
                if queue and self._busy[group] < self._limits.get(group, self._size)
            ]
            if not ready:
                self._threads -= 1
                return None
            job = min(ready, key=lambda queue: queue[0].order).popleft()
            job.scope = deadline.Scope()
            self._running.add(job)
            self._busy[job.group] += 1
            return job
