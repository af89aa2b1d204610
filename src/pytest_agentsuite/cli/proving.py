"""Proving cases on all cores for ``validate``, and showing how far that has come."""

import contextlib
import functools
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from pytest_agentsuite.cases import Case, Proof
from pytest_agentsuite.system.pool import Job, Pool
from pytest_agentsuite.wording import shorten, some, visible

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 10.0
"""Elsewhere each line stays, as in the log of a CI job, so there are fewer."""
_CLEAN_UP_SECONDS = 5


class Progress:
    """A line on standard error. Proofs that end quickly print none."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._began = total, 0, time.monotonic()
        self._running: dict[str, None] = {}
        self._in_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._ended = threading.Event()

    def during(self, case: Case, work: Callable[[Case], Proof]) -> Proof:
        with self._lock:
            self._running[case.id] = None
        try:
            return work(case)
        finally:
            with self._lock:
                self._running.pop(case.id, None)
                self._done += 1

    def keep_showing(self) -> None:
        while not self._ended.wait(_TERMINAL_SECONDS if self._in_terminal else _LOG_SECONDS):
            with self._lock:
                if self._running and not self._ended.is_set():
                    self._show()

    def _show(self) -> None:
        line = visible(
            f"checked {self._done:,} of {self._total:,} in {time.monotonic() - self._began:.0f} s; "
            f"now {some(list(self._running), 3)}"
        )
        if self._in_terminal:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{shorten(line, width)}", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def cleared(self) -> Iterator[None]:
        """Make way for other output."""
        with self._lock:
            if self._in_terminal:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            yield

    def end(self) -> None:
        with self.cleared():
            self._ended.set()


def prove(
    cases: Sequence[Case], work: Callable[[Case], Proof], show: Callable[[Proof], None]
) -> None:
    """Show the proofs that have something to say, in the order of the cases."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    pool, progress = Pool(cores or 1, {}), Progress(len(cases))
    jobs = [Job("", functools.partial(progress.during, case, work)) for case in cases]
    threading.Thread(target=progress.keep_showing, daemon=True).start()
    try:
        pool.submit(jobs)
        for job in jobs:
            if (proof := pool.wait(job)).problems or proof.notes:
                with progress.cleared():
                    show(proof)
    finally:
        progress.end()
        pool.cancel()
        pool.drain(_CLEAN_UP_SECONDS)
