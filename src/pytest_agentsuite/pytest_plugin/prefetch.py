"""Running cases ahead of pytest, which then takes their results one by one as usual."""

import contextlib
import functools
import itertools
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Generator
from typing import IO, TYPE_CHECKING

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.pytest_plugin import capture
from pytest_agentsuite.pytest_plugin.collection import CaseItem
from pytest_agentsuite.pytest_plugin.options import Orders, deal
from pytest_agentsuite.pytest_plugin.outcomes import Finished
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.pool import Job, Pool

if TYPE_CHECKING:
    from pytest_agentsuite.runner.together import Offer

_POLL_SECONDS = 0.05


class FailureLimit:
    """Calls ``stop`` when ``most`` cases have failed, or never if ``most`` is 0.

    Workers on one machine count together in a file, a byte for each failure, as xdist lets a
    worker finish all that it has been dealt.
    """

    def __init__(self, most: int | None, file: str | None, stop: Callable[[], None]) -> None:
        self.reached = False
        self._most = most
        self._file = file if most and file and os.path.exists(file) else None
        self._stop = stop
        self._failures = itertools.count(1)
        self._closed = threading.Event()
        if self._file:
            threading.Thread(target=self._watch, args=[self._file], daemon=True).start()

    def count_failure(self) -> None:
        if self._file:
            with open(self._file, "ab") as file:
                file.write(b"F")
        self._stop_at(next(self._failures))

    def close(self) -> None:
        self._closed.set()

    def _watch(self, file: str) -> None:
        while not self.reached and not self._closed.wait(_POLL_SECONDS):
            self._stop_at(os.path.getsize(file))

    def _stop_at(self, failures: int) -> None:
        if self._most and failures >= self._most:
            self.reached = True
            self._stop()


Done = tuple[Finished, capture.Captured, tuple[int, int] | None]
"""The result, what it printed, and where its row waits in the spool."""

_LARGE_ROW = 16 * 1024
_STOPPED = "stopped, because another case has failed"


class Ahead:
    def __init__(
        self,
        config: pytest.Config,
        suite: Suite,
        orders: Orders,
        size: int,
        compute: "Callable[[CaseItem, Offer | None], Finished]",
        record: Callable[[Brief, str, bool], None] | None,
    ) -> None:
        self._config = config
        self._orders = orders
        self._compute = compute
        self._record = record
        self._size = size
        self._limits = limits = {
            name: max(1, agent.settings.concurrency // orders.workers)
            for name, agent in suite.agents.items()
            if agent.settings.concurrency
        }
        self.pool = Pool(size, limits)
        # The pool applies one limit to a job. If that is its group's, these apply the agent's.
        self._seats = {name: threading.Semaphore(most) for name, most in limits.items()}
        self._groups: dict[CaseItem, str] = {}
        uncaptured = config.getoption("capture", "no") == "no"
        self._taps = capture.Taps(config, suite.redactor) if size > 1 or uncaptured else None
        self._waiting: dict[frozenset[str], list[CaseItem]] | None = None
        self._jobs: dict[CaseItem, Job[Done]] = {}
        most = config.option.maxfail if size > 1 else 0
        self._max_fail = FailureLimit(most, orders.failures, self.pool.cancel)
        self._spool: IO[bytes] | None = None
        self._lock = threading.Lock()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Put the longest cases first, before any test whose fixtures could disturb them."""
        yield
        durations = self._orders.durations
        asked = any(self._config.getoption(name, False) for name in ("failedfirst", "stepwise"))
        if self._size > 1 or (durations and not asked):
            items.sort(
                key=lambda item: (
                    self._size > 1 and not can_run_ahead(item),
                    -durations.get(item.name, 0) if isinstance(item, CaseItem) and not asked else 0,
                )
            )

    def result(self, item: CaseItem) -> Finished:
        """Wait for the item's result. Called in its turn, when its pytest fixtures are set up."""
        if self._size == 1:
            return self._compute(item, None)
        assert self._taps is not None
        self._taps.tap()
        if self._max_fail.reached and item not in self._jobs:
            pytest.skip(_STOPPED)
        self._queue_alike(item)
        if (job := self._jobs.pop(item, None)) is None:
            return self._compute(item, None)
        try:
            finished, captured, span = self.pool.wait(job)
        except deadline.Cancelled:
            pytest.skip(_STOPPED)
        except BaseException:
            self.pool.cancel()
            raise
        for name, pieces in captured.items():
            if self._config.getoption("capture", "no") == "no" and name != "log":
                print("".join(pieces), end="")
            else:
                item.add_report_section("call", name, "".join(pieces))
        if span and self._spool:
            with self._lock:
                self._spool.seek(span[0])
                finished.row = self._spool.read(span[1]).decode()
        return finished

    def _queue_alike(self, item: CaseItem) -> None:
        """Queue this process's cases that need no other pytest fixtures than this one has."""
        if self._waiting is None:
            self._waiting = defaultdict(list)
            in_turn = set()  # Groups whose later cases must wait for an item that runs in its turn.
            for later, group in self._share_from(item):
                if isinstance(later, CaseItem) and can_run_ahead(later) and group not in in_turn:
                    self._waiting[frozenset(later.fixturenames)].append(later)
                    if group is not None:
                        self._groups[later] = name = f"group {group}"
                        self._limits[name] = 1
                elif group is not None:
                    in_turn.add(group)
        needs = frozenset(item.fixturenames)
        if item not in self._waiting.get(needs, ()):
            return
        alike = self._waiting.pop(needs)
        alike = alike[alike.index(item) :]
        for later in alike:
            name = self._groups.get(later, later.agent.name)
            self._jobs[later] = Job(name, functools.partial(self._work, later))
        self.pool.submit(self._jobs[later] for later in alike)

    def _share_from(self, first: CaseItem) -> list[tuple[pytest.Item, str | None]]:
        """The items that this process still has to run, as `deal` gives them, with their groups."""
        items, config = first.session.items, self._config
        sent = getattr(config, "workerinput", {})
        mode = sent.get("agentsuite_dist") or config.getoption("dist", "no")
        marks = [compat.marked_group(item) for item in items] if mode == "loadgroup" else []
        groups = compat.groups_of(mode, [item.nodeid for item in items], marks)
        dealt, start = deal(groups, self._orders.workers), items.index(first)
        return [(items[i], groups[i]) for i in range(start, len(items)) if dealt[i] == dealt[start]]

    def _work(self, item: CaseItem) -> Done:
        seat = self._seats.get(item.agent.name) or contextlib.nullcontext()

        def offer(work: Callable[[], None], most: int) -> None:
            def seated() -> None:
                with seat:
                    work()

            self.pool.offer(item.agent.name, seated, most)

        # The cases of a group share something, and so would the attempts at one of them.
        in_turn = item in self._groups or compat.marked_group(item)
        with seat, capture.capturing() as captured:
            finished = self._compute(item, None if in_turn else offer)
        row, span = finished.row, None
        if row and self._record:
            # At once, not in its turn: a run that is killed must keep all that it has finished.
            self._record(finished.brief, row, True)
            finished.row = None
        elif row and len(row) > _LARGE_ROW:
            with self._lock:
                self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
                span = self._spool.seek(0, 2), self._spool.write(row.encode())
            finished.row = None
        if finished.shown in ("failed", "error"):
            self._max_fail.count_failure()
        return finished, captured, span

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        if job := self._jobs.pop(item, None):  # type: ignore[call-overload]
            job.work = lambda: None  # A hook skipped it, so it must not run.
        if nextitem is None:
            self._stop()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._stop()

    def _stop(self) -> None:
        self._max_fail.close()
        self.pool.cancel()
        self.pool.drain(5)

    def pytest_unconfigure(self) -> None:
        if self._spool:
            self._spool.close()


def can_run_ahead(item: pytest.Item) -> bool:
    """Whether it is a case that pytest will surely run, and that needs only session fixtures."""
    if not isinstance(item, CaseItem):
        return False
    if any(mark.name in ("skip", "skipif", "xfail") for mark in item.iter_markers()):
        return False
    return not item.needs_its_own_setup
