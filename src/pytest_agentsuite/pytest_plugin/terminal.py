"""What the controller shows: progress, the summary, and the gate's own failure in JUnit."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.gate.verdict import shown_as
from pytest_agentsuite.pytest_plugin import outcomes
from pytest_agentsuite.pytest_plugin.options import Options, Orders
from pytest_agentsuite.pytest_plugin.selection import key_of
from pytest_agentsuite.records.result import Brief, Key
from pytest_agentsuite.records.run import Run
from pytest_agentsuite.records.spend import spend
from pytest_agentsuite.reports.summary import summarise
from pytest_agentsuite.reports.view import Line, View
from pytest_agentsuite.runs.recording import Recorder
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import count, inert, money

if TYPE_CHECKING:
    from pytest_agentsuite.pytest_plugin.regressions import Regressions

SECONDS_ON_A_TERMINAL = 10.0
SECONDS_IN_A_LOG = 30.0


def progress_line(
    briefs: Sequence[Brief], total: int, running: int, *, done_here: int, elapsed: float
) -> str:
    """One line of progress. ``done_here`` does not count cases from before a resume."""
    parts = [f"{len(briefs)}/{total} done", f"{running} running"]
    if any(brief.change for brief in briefs):
        parts.append(f"{sum(brief.change == 'regressed' for brief in briefs)} regressed")
    else:
        parts.append(f"{sum(brief.outcome == 'failed' for brief in briefs)} failed")
    tokens, cost = spend(briefs)
    if tokens or cost:
        parts.append(f"cost {money(cost)}")
    if done_here:
        left = elapsed / done_here * max(total - len(briefs), 0)
        parts.append(f"about {left:.0f} s left" if left < 90 else f"about {left / 60:.0f} min left")
    return f"agentsuite: {', '.join(parts)}"


class Progress:
    """Prints progress from its own thread, because pytest may be waiting for one slow case."""

    def __init__(self, describe: Callable[[float], str], at_line_start: Callable[[], bool]) -> None:
        self._describe = describe
        self._at_line_start = at_line_start
        self._stopped = threading.Event()
        # pytest is not capturing now, so this copy still reaches the terminal when it does.
        self._terminal = os.dup(1)
        threading.Thread(target=self._report, name="agentsuite-progress", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _report(self) -> None:
        began = time.monotonic()
        tty = os.isatty(self._terminal)
        while not self._stopped.wait(SECONDS_ON_A_TERMINAL if tty else SECONDS_IN_A_LOG):
            line = self._describe(time.monotonic() - began)
            lead = "" if self._at_line_start() else "\n"
            text = f"{lead}\x1b[2m{line}\x1b[0m\n" if tty else f"{lead}{line}\n"
            with contextlib.suppress(OSError):
                os.write(self._terminal, text.encode())
        os.close(self._terminal)


_MARKUP = {"plain": {}, "bad": {"red": True}, "warn": {"yellow": True}, "good": {"green": True}}


class Terminal:
    def __init__(
        self,
        config: pytest.Config,
        suite: Suite,
        options: Options,
        run: Run,
        recorder: Recorder,
        orders: Orders,
    ) -> None:
        self.before: list[str] = []
        """Problems that pytest has not shown."""
        self.after: list[Line] = []
        self._config = config
        self._suite = suite
        self._options = options
        self._run = run
        self._recorder = recorder
        self._orders = orders
        self._total = 0
        self._progress: Progress | None = None
        self._printed = False
        self._width = -1

    @property
    def _reporter(self) -> Any:
        return self._config.pluginmanager.get_plugin("terminalreporter")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._total = sum(key_of(item) is not None for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._total = sum(not nodeid.endswith("::purity") for nodeid in ids)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if self._reporter:
            self._progress = Progress(self._describe, self._at_line_start)
        try:
            return (yield)
        finally:
            if self._progress:
                self._progress.stop()

    def _describe(self, elapsed: float) -> str:
        briefs = self._recorder.snapshot()
        lanes = self._options.concurrency * self._orders.workers
        limits = [a.settings.concurrency or lanes for a in self._suite.agents.values() if a.adapter]
        running = min(lanes, sum(limits) or lanes, max(self._total - len(briefs), 0))
        here = len(briefs) - len(self._orders.done)
        return progress_line(briefs, self._total, running, done_here=here, elapsed=elapsed)

    def _at_line_start(self) -> bool:
        """Whether pytest has written nothing since its last line ended, or since ours did."""
        width, self._width = self._width, self._config.get_terminal_writer().width_of_current_line
        return self._width in (0, width)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        """Add to a regression's failure why it broke."""
        key, row = (vars(report).pop(f"agentsuite_{name}", None) for name in ("regressed", "row"))
        if not (key and hasattr(report.longrepr, "addsection")):
            return (yield)
        for_junit, for_terminal = self._regressions.sections(Key(*key), row)
        sections = report.longrepr.sections  # type: ignore[union-attr]
        others = len(sections)
        sections += for_junit
        try:
            return (yield)
        finally:
            sections[others : others + len(for_junit)] = for_terminal

    @functools.cached_property
    def _regressions(self) -> "Regressions":
        from pytest_agentsuite.pytest_plugin.regressions import Regressions

        return Regressions(self._view(), self._orders.baseline, self._suite.redactor)

    def _view(self) -> View:
        """A new one each time, as a view caches its counts and the run is still changing."""
        return View(self._run, self._recorder.folder, self._suite.root)

    def _summary(self, width: int) -> list[Line]:
        has_cache = hasattr(self._config, "cache")
        return summarise(self._view(), width, has_cache=has_cache)

    def concluded(self, session: pytest.Session) -> None:
        run = self._run
        shown = [shown_as(s, run.policy, saving=bool(run.save_as)) for s in run.briefs]
        unverified = [delta for delta in run.changes if delta.change == "unverified"]
        by_tests = {"regressed", "failed"} if "failed" in shown else set()
        if all(delta.now and delta.now.outcome in ("error", "failed") for delta in unverified):
            by_tests.add("unverified")
        if any(trip.kind not in by_tests or not session.testsfailed for trip in run.verdict.trips):
            self._add_junit_failure()
        if (others := run.other_failures) and run.verdict.passed:
            self.after.append(Line(f"but {count(others, 'other test')} failed; see above", "bad"))

    def _add_junit_failure(self) -> None:
        """Report the failed gate to JUnit only: ``--lf`` would remember a test it cannot rerun."""
        file = self._suite.config.file
        text = "\n".join(line.text for line in self._summary(200))
        longrepr = outcomes.plain_failure(text, str(self._view().headline), file, 1)
        report = functools.partial(pytest.TestReport, "agentsuite::gate", (file, 0, "gate"), {})
        for plugin in compat.junit_writers(self._config):
            plugin.pytest_runtest_logreport(report("failed", longrepr, "call"))
            plugin.pytest_runtest_logreport(report("passed", None, "teardown"))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        """Print our summary last, and show an error that stopped many cases only once."""
        for warning in terminalreporter.stats.get("warnings", []):
            warning.message = inert(self._suite.redactor.text(warning.message))
        errors = terminalreporter.stats.get("error", [])
        first: dict[object, object] = {}
        for report in errors:
            crash = compat.crash_of(report.longrepr)
            ours = crash and not crash.path.endswith(".py")
            first.setdefault(crash.message if crash and ours else id(report), report)
        if errors:
            terminalreporter.stats["error"] = list(first.values())
        try:
            yield
        finally:
            if errors:
                terminalreporter.stats["error"] = errors
        self._print()

    def finish(self) -> None:
        if not self._printed and self._reporter:  # As with --no-summary.
            self._print()
        if os.environ.get("GITHUB_ACTIONS") == "true" and self._reporter:
            from pytest_agentsuite.reports.github import publish

            for line in publish(self._view()):
                self._reporter.write_line(line)

    def _print(self) -> None:
        self._printed = True
        run, reporter = self._run, self._reporter
        width = self._config.get_terminal_writer().fullwidth
        where = os.path.relpath(self._recorder.folder, self._config.invocation_params.dir)
        reporter.ensure_newline()
        reporter.write_sep("=", self._view().title, bold=True)
        for line in (
            *(Line(inert(problem), "bad") for problem in self.before),
            *self._summary(width),
            *self.after,
            Line(f"seed {run.seed}, results in {where}"),
        ):
            reporter.write_line(line.text, **_MARKUP[line.tone])
