"""Running a marked test's body as often as its plan asks."""

import copy
import traceback
from collections.abc import Callable, Container, Generator

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.cases import Marks
from pytest_agentsuite.pytest_plugin import outcomes
from pytest_agentsuite.pytest_plugin.outcomes import Finished, Timeouts
from pytest_agentsuite.pytest_plugin.selection import BLANK
from pytest_agentsuite.records.result import Key, Result
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.script import Ending, Script, Stopped
from pytest_agentsuite.wording import count

_ENDS_THE_SESSION = (KeyboardInterrupt, pytest.exit.Exception)


class Body:
    """The body of one marked test.

    A failed subtest fails its attempt. pytest counts a subtest's report at once, so the report is
    held back until we know whether the case has failed.
    """

    def __init__(
        self, item: pytest.Item, script: Script, timeouts: Timeouts, *, is_done: bool
    ) -> None:
        self.script = script
        self.is_done = is_done
        """It has a result from before an interruption, so its fixtures must run no agent."""
        self.held: list[pytest.TestReport] = []
        """The failed subtests of the last attempt that failed."""
        self.failed_setup: BaseException | None = None
        self._item, self._timeouts = item, timeouts
        self._last: Ending | None = None
        self._errors: list[BaseException] = []
        self._reports: list[pytest.TestReport] = []

    def run(self, marks: Marks, runtest: Callable[[], None]) -> tuple[Result, BaseException | None]:
        instance = getattr(self._item, "instance", None)
        # unittest runs an instance only once, and IsolatedAsyncioTestCase relies on that. A new
        # one would lack what pytest fixtures have set, so this one is put back as it was.
        fresh = dict(vars(instance)) if hasattr(instance, "doCleanups") else None

        def once() -> Ending:
            self._timeouts.restart(self._item)
            if fresh is not None and not self.script.has_fixture:
                vars(instance).clear()
                vars(instance).update(fresh)
            try:
                self._last = self._set_up() or self._call(runtest)
                return self._last
            finally:
                self._timeouts.pause(self._item)  # It must not count the wait before a retry.

        try:
            return self.script.run(marks, once)
        finally:
            self._timeouts.restart(self._item)

    def _set_up(self) -> Ending | None:
        """Renew the function-scoped fixtures. Gives an ending only if that fails.

        A test without our fixture keeps its own, as the first release has promised.
        """
        item, when = self._item, "setup"
        try:
            if self._last and self.script.has_fixture:
                when = "teardown"
                self._tell_own_hooks(self._last.error)
                compat.tear_down(item)
                when = "setup"
                compat.set_up(item)
            elif self.failed_setup:
                raise self.failed_setup
        except _ENDS_THE_SESSION:
            raise
        except BaseException as error:
            return Ending(*outcomes.of_phase(item, when, error), error)
        return None

    def _tell_own_hooks(self, error: BaseException | None) -> None:
        """Show the project's hooks a report of the attempt, before its fixtures are torn down.

        pytest's manual has a recipe in which such a hook keeps the report for a fixture. Installed
        plugins do not see it, as they would count it as a test.
        """
        item, plugins = self._item, self._item.config.pluginmanager
        installed = [plugin for plugin, _ in plugins.list_plugin_distinfo()]
        own = [
            hook.plugin
            for hook in item.ihook.pytest_runtest_makereport.get_hookimpls()
            if hook.function.__module__.partition(".")[0] not in ("_pytest", "pytest_agentsuite")
            and hook.plugin not in installed
        ]
        if not own:
            return

        def again() -> None:
            if error:
                raise error

        others = [p for p in plugins.get_plugins() if p not in (*own, plugins.get_plugin("runner"))]
        make = plugins.subset_hook_caller("pytest_runtest_makereport", others)
        report = make(item=item, call=pytest.CallInfo.from_call(again, "call"))
        if report.failed and not error:
            raise outcomes.FailedByPlugin(report)

    def _call(self, runtest: Callable[[], None]) -> Ending:
        __tracebackhide__ = True
        self._errors, self._reports = [], []
        own = None
        try:
            runtest()
            if (raised := compat.pop_unittest_error(self._item)) is not None:
                raise raised
        except _ENDS_THE_SESSION:
            raise
        except BaseException as error:
            if not _is_skip(error):
                own = error
            elif not self._errors:
                return Ending("skipped", "", error)
        errors = self._errors if own is None else [own, *self._errors]
        if not errors:
            return Ending()
        self.held, self._errors = self._reports, []
        worst = max(
            (Ending(*outcomes.of_body(error), error) for error in errors),
            key=lambda e: (e.outcome == "error", not isinstance(e.error, pytest.xfail.Exception)),
        )
        if worst.error is own or isinstance(worst.error, pytest.xfail.Exception | Stopped):
            return worst
        # The subtest's own report has the traceback.
        failed = count(len(errors) - (own is not None), "failed subtest")
        return worst._replace(error=own or pytest.fail.Exception(f"contains {failed}", False))

    def explain(
        self, report: pytest.TestReport, finished: Finished, error: BaseException | None
    ) -> None:
        """Show what the agent did: alone if that is the failure, and else under the traceback."""
        brief, text = finished.brief, finished.explanation
        if isinstance(error, Stopped) and text:
            frames, path = traceback.walk_tb(error.__traceback__), str(self._item.path)
            lines = [line for frame, line in frames if frame.f_code.co_filename == path]
            line = lines[-1] if lines else brief.line
            text = text.replace(f"{brief.file}:{brief.line}:", f"{brief.file}:{line}:", 1)
            report.longrepr = outcomes.plain_failure(text, brief.reason, brief.file, line)
        elif error and error is self.script.take.mistake:
            report.longrepr = outcomes.plain_failure(
                str(error), brief.reason, brief.file, brief.line
            )
        elif text and self.script.has_asked and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("agentsuite", text)  # type: ignore[union-attr]

    def take_subtest(self, report: pytest.TestReport, error: BaseException | None) -> None:
        if error is not None and not _is_skip(error):
            self._errors.append(error)
            report.agentsuite_held = True  # type: ignore[attr-defined]
        elif not report.failed:
            return
        # A setup that passed is the one report that nobody shows or counts.
        report.when, report.outcome = "setup", "passed"
        vars(report).pop("wasxfail", None)

    def keep_if_held(self, report: pytest.TestReport) -> None:
        if vars(report).pop("agentsuite_held", False):
            failed = copy.copy(report)
            failed.when, failed.outcome, report.longrepr = "call", "failed", None
            self._reports.append(failed)


BODY = pytest.StashKey[Body]()
"""On a marked test, from its setup on."""


class Bodies:
    """A plugin, for a session that has marked tests."""

    def __init__(
        self,
        runner: Runner,
        timeouts: Timeouts,
        redactor: Callable[[pytest.Item], Redactor],
        done: Container[Key],
    ) -> None:
        self.running: pytest.Item | None = None
        self._runner, self._timeouts, self._redactor, self._done = runner, timeouts, redactor, done

    def of(self, item: pytest.Item) -> Body | None:
        return item.stash.get(BODY, None)

    def run(
        self, item: pytest.Item, marks: Marks, runtest: Callable[[], None]
    ) -> tuple[Result, BaseException | None]:
        """The result, and what to raise if it is not a pass."""
        self.running = item
        try:
            return item.stash[BODY].run(marks, runtest)
        finally:
            self.running = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        """If a fixture has run an agent, its failure is the first attempt's, and may be retried."""
        if not (blank := item.stash.get(BLANK, None)):
            return (yield)
        script, is_done = Script(self._runner, blank), blank.key in self._done
        body = item.stash[BODY] = Body(item, script, self._timeouts, is_done=is_done)
        try:
            return (yield)
        except BaseException as error:
            if not (body.script.has_asked or body.is_done) or isinstance(error, _ENDS_THE_SESSION):
                raise
            body.failed_setup = error
            return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Only when a subtest's report is logged does it have its name and output."""
        if item := self.running:
            outcomes.scrub(report, self._redactor(item))
            item.stash[BODY].keep_if_held(report)


def _is_skip(error: BaseException) -> bool:
    return isinstance(error, pytest.skip.Exception) or type(error).__name__ == "SkipTest"
