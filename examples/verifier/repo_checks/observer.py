"""Watch each run of the repository's code, a test or a request: its lines, and whether it ends."""

import contextlib
import signal
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import FrameType
from typing import NoReturn

from coverage import Coverage

from repo_checks import hangs, spectrum
from repo_checks.evidence import Finding, Report, is_test, own_file


class Observer:
    def __init__(
        self, root: Path, hang_seconds: float, on_hang: Callable[["Observer"], NoReturn]
    ) -> None:
        self.root = root
        # The check that runs now.
        self.check = ""
        self._hang_seconds = hang_seconds
        self._on_hang = on_hang
        self._findings: dict[str, dict[Hashable, Finding]] = {}
        # The check of each run that counts, and what went wrong in each that failed.
        self._runs: list[str] = []
        self._failures: dict[int, str] = {}
        self._coverage = Coverage(data_file=None, config_file=False, source_dirs=[str(root)])
        # The default on newer Pythons sees each line only once.
        self._coverage.set_option("run:core", "ctrace")
        self._coverage.set_option("run:disable_warnings", ["no-data-collected"])

    def __enter__(self) -> "Observer":
        self._coverage.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._coverage.stop()

    def applies(self) -> None:
        """List the check in the report, even if it finds nothing."""
        self._findings.setdefault(self.check, {})

    def found(self, finding: Finding, same: Hashable = None) -> None:
        """Of the findings that have one value for ``same``, only the first is kept."""
        self._findings.setdefault(self.check, {}).setdefault(same or finding, finding)

    def failed(self, why: str) -> None:
        """Count the latest run as failing."""
        self._failures.setdefault(len(self._runs) - 1, why)

    @contextlib.contextmanager
    def run(self, what: str) -> Iterator[None]:
        """Record the lines that one test or request executes."""
        self._coverage.switch_context(str(len(self._runs)))
        self._runs.append(self.check)
        try:
            with self.limit(what, in_run=True):
                yield
        finally:
            self._coverage.switch_context("")

    @contextlib.contextmanager
    def limit(self, what: str, in_run: bool = False) -> Iterator[None]:
        """Report a hang if this takes too long. Limits cannot be nested."""
        halfway: list[FrameType] = []

        def look(_: int, frame: FrameType | None) -> None:
            if not halfway:
                halfway.extend(hangs.stack(frame))
                return
            signal.setitimer(signal.ITIMER_REAL, 0)
            finding = hangs.place(self.root, halfway, hangs.stack(frame), what)
            self.found(finding._replace(message=f"{finding.message}, and the check stops here"))
            if in_run:
                self.failed(finding.message)
            self._on_hang(self)

        previous = signal.signal(signal.SIGALRM, look)
        signal.setitimer(signal.ITIMER_REAL, self._hang_seconds / 2, self._hang_seconds / 2)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)

    def report(self) -> Report:
        """What the checks found, and for each check the suspects of its failing runs."""
        report = {check: list(found.values()) for check, found in self._findings.items()}
        if not self._failures:
            return report
        data = self._coverage.get_data()
        for name in sorted(data.measured_files()):
            file = own_file(self.root, name)
            # A compiled template has its file's name, but not its line numbers.
            if not file or not file.endswith(".py") or is_test(file):
                continue
            lines: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
            for line, contexts in data.contexts_by_lineno(name).items():
                for run in map(int, filter(None, contexts)):
                    lines[self._runs[run]][line].add(run)
            for check in lines.keys() & report.keys():
                failures = {n: why for n, why in self._failures.items() if self._runs[n] == check}
                report[check] += spectrum.suspects(self.root, file, lines[check], failures)
        return report
