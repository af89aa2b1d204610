"""Running the items that are cases, in a serial session or on a worker."""

import dataclasses
import json
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.cases import PREFIX, Marker, Marks, read_marks
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.verdict import Shown, shown_as
from pytest_agentsuite.parsing.validation import Place
from pytest_agentsuite.pytest_plugin import capture, outcomes
from pytest_agentsuite.pytest_plugin.collection import RUN_CASE, CaseItem, NotPassed
from pytest_agentsuite.pytest_plugin.options import Options, Orders
from pytest_agentsuite.pytest_plugin.outcomes import Finished, Timeouts
from pytest_agentsuite.pytest_plugin.selection import BLANK
from pytest_agentsuite.records.result import Brief, Outcome, Result, is_worse
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner import Runner, blank_result
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.storage.formats import encode_row, result_from
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import inert

if TYPE_CHECKING:
    from pytest_agentsuite.pytest_plugin.marked_body import Bodies, Body
    from pytest_agentsuite.pytest_plugin.prefetch import Ahead
    from pytest_agentsuite.runner.together import Offer


_FINISHED = pytest.StashKey[Finished]()
_SAMPLED = pytest.StashKey[Result]()


class Executor:
    def __init__(
        self,
        config: pytest.Config,
        suite: Suite,
        options: Options,
        orders: Orders,
        record: Callable[[Brief, str, bool], None] | None = None,
    ) -> None:
        """``record`` takes each result. A worker has none, and sends results on its reports."""
        settings = suite.config.settings
        self.record = record
        self.orders = orders
        self._suite = suite
        self._saving = options.save_as is not None
        self._policy = settings.policy
        ledger = Ledger(settings.budget, orders.ledger, 1 / orders.workers, orders.spent)
        self._note_databases, stop_noting = orders.note_writes(suite.root)
        config.add_cleanup(stop_noting)
        self.runner = Runner(
            suite,
            ledger,
            seed=orders.seed,
            trials=orders.trials,
            confirm=options.confirm,
            baseline=orders.baseline,
            replay=options.replay,
            saving=self._saving,
            kept=orders.kept,
        )
        self._run = self.runner.run
        if config.getoption("usepdb", False):
            from pytest_agentsuite.pytest_plugin.debugger import Debugger

            config.pluginmanager.register(debugger := Debugger(self.runner))
            self._run = debugger.run
        self._bodies: Bodies | None = None
        self._unsettled: dict[str, Brief] = {}
        self._failed_late: dict[str, str] = {}
        self._timeouts = Timeouts(config)
        config.pluginmanager.register(self._timeouts)
        config.stash[RUN_CASE] = self._run_case
        self._ahead: Ahead | None = None
        if options.concurrency > 1 or orders.durations or config.getoption("capture", "no") == "no":
            from pytest_agentsuite.pytest_plugin import prefetch

            self._ahead = prefetch.Ahead(
                config, suite, orders, options.concurrency, self.compute, record
            )
            config.pluginmanager.register(self._ahead)
        if options.concurrency == 1 and config.getoption("capture", "no") == "tee-sys":
            capture.Taps(config, suite.redactor)

    def compute(self, item: CaseItem, offer: "Offer | None" = None) -> Finished:
        """Run the case. It touches none of pytest's state, so that any thread may call it."""
        case, agent = item.case, item.agent.name
        if done := self.orders.done.get(item.key):
            note = f"{done.file}:{done.line}: {done.key}, from before the interruption"
            return Finished(done, self._shown(done), f"{note}\n{done.reason}", None)
        try:
            marks = self._marks(item)
            timeout = self._timeouts.seconds(item, self.runner.timeout(agent))
        except (SuiteError, ValueError, TypeError) as error:
            return self._without_attempt(item, "error", f"its marks are wrong: {error}")
        token = capture.own_redactor.set(self.redactor(item))
        try:
            return self._finish(item, self._run(case, agent, marks, timeout, offer), marks)
        finally:
            capture.own_redactor.reset(token)

    def _run_case(self, item: CaseItem) -> None:
        # A plugin that reruns failures gets the same result again: retrying is for our marks.
        if _FINISHED not in item.stash:
            self._timeouts.pause(item)
            try:
                compute = self._ahead.result if self._ahead else self.compute
                item.stash[_FINISHED] = compute(item)
            finally:
                self._timeouts.restart(item)
        brief = item.stash[_FINISHED].brief
        if brief.outcome == "skipped":
            pytest.skip(brief.reason)
        if brief.outcome != "passed":
            raise NotPassed(brief.reason)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Register again, so that our wrapper is outside those of conftest files loaded since."""
        plugins = session.config.pluginmanager
        name = plugins.get_name(self)
        plugins.unregister(self)
        plugins.register(self, name)
        if tests := [item for item in session.items if BLANK in item.stash]:
            from pytest_agentsuite.pytest_plugin.marked_body import Bodies

            self._bodies = Bodies(self.runner, self._timeouts, self.redactor, self.orders.done)
            plugins.register(self._bodies)
            for item in dict.fromkeys(tests):
                self._sample_test(item, self._bodies)

    def _sample_test(self, item: pytest.Item, bodies: "Bodies") -> None:
        """Give an ordinary test its trials and reruns."""
        blank, once = item.stash[BLANK], item.runtest

        def runtest() -> None:
            __tracebackhide__ = True
            if done := self.orders.done.get(blank.key):
                item.stash[_FINISHED] = Finished(done, self._shown(done), "", None)
                if done.outcome != "passed":
                    end = pytest.skip if done.outcome == "skipped" else pytest.fail
                    end(f"from before the interruption: {done.reason}")
                return
            # A plugin that reruns failures gets the same result again, as for any case.
            if (earlier := item.stash.get(_FINISHED, None)) and earlier.brief.outcome != "passed":
                pytest.fail(earlier.brief.reason, pytrace=False)
            item.stash[_SAMPLED], error = bodies.run(item, self._marks(item), once)
            if error is not None:
                raise error

        item.runtest = runtest  # type: ignore[method-assign]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not isinstance(item, CaseItem) and BLANK not in item.stash:
            return report
        error = outcomes.error_of(report, call) if call.excinfo or not report.passed else None
        body = self._body(item)
        if body and self._bodies and self._bodies.running is item:
            body.take_subtest(report, error)
            return report
        ours = isinstance(error, NotPassed)
        if isinstance(item, CaseItem) and (ours or error is None):
            if call.when == "call" and _FINISHED in item.stash:
                self._present(item, report, item.stash[_FINISHED], ours)
        elif call.when == "call" or error is not None:
            finished = self._from_pytest(item, call.when, error)
            if call.when == "call" and body:
                body.explain(report, finished, error)
            self._present(item, report, finished, False)
        if report.sections or (report.longrepr and not ours):
            outcomes.scrub(report, self.redactor(item))
        if call.when == "teardown":
            self._hand_over(item, report)
        elif call.when == "setup" and not self.record:
            blank = self._blank(item)  # All that the controller will have if this worker dies.
            blank.brief.quarantine = self._marks_or_none(item).excuse
            report.agentsuite_started = dataclasses.asdict(blank.brief)  # type: ignore[attr-defined]
        return report

    def _present(
        self, item: pytest.Item, report: pytest.TestReport, finished: Finished, ours: bool
    ) -> None:
        brief = finished.brief
        if ours:
            report.longrepr = outcomes.plain_failure(
                finished.explanation, brief.reason, brief.file, brief.line
            )
        # A sub-test or a rerun may pass within a test that has failed.
        if report.longrepr or not report.passed:
            report.longrepr = report.longrepr or inert(brief.reason)  # JUnit needs one.
            outcomes.show(report, finished.shown, brief)
        if brief.outcome == "passed" and brief.change and compat.is_strict_xpass(report):
            # A strict xfail mark cannot fail a gated pass.
            report.outcome, report.longrepr = "passed", None
        if report.failed:
            report.agentsuite_case = True  # type: ignore[attr-defined]
        if body := self._body(item):
            held, body.held = body.held, []
            for subtest in held if report.failed else ():
                subtest.agentsuite_case = True  # type: ignore[attr-defined]
                item.ihook.pytest_runtest_logreport(report=subtest)
        if brief.change == "regressed" and (not body or body.script.has_asked):
            report.agentsuite_regressed = tuple(brief.key)  # type: ignore[attr-defined]
            report.agentsuite_row = finished.row  # type: ignore[attr-defined]
        if isinstance(item, CaseItem) and report.when == "call" and brief.tries:
            report.duration = brief.duration * brief.tries

    def _from_pytest(self, item: pytest.Item, when: str, error: BaseException | None) -> Finished:
        """The result of an ordinary test, or of a case that something else skipped or failed."""
        earlier = item.stash.get(_FINISHED, None)
        sampled = item.stash.get(_SAMPLED, None) if when == "call" else None
        outcome, reason = outcomes.of_phase(item, when, error)
        if earlier and not is_worse(outcome, earlier.brief.outcome):
            return earlier
        if sampled and (sampled.brief.outcome == "passed") == (outcome == "passed"):
            finished = self._finish(item, sampled, self._marks_or_none(item), error)
        elif earlier:
            result = _overruled(earlier.brief, earlier.row, outcome, reason)
            finished = self._finish(item, result, self._marks_or_none(item), error)
        else:
            finished = self._without_attempt(item, outcome, reason, error)
        item.stash[_FINISHED] = finished
        return finished

    def _without_attempt(
        self, item: pytest.Item, outcome: Outcome, reason: str, error: BaseException | None = None
    ) -> Finished:
        result = self._blank(item)
        result.brief.outcome, result.brief.reason = outcome, reason
        if isinstance(item, CaseItem):
            result.brief.absent_env = item.agent.absent_env
        elif body := self._body(item):
            result.brief.absent_env = body.script.absent_env
        return self._finish(item, result, self._marks_or_none(item), error)

    def _finish(
        self, item: pytest.Item, result: Result, marks: Marks, error: BaseException | None = None
    ) -> Finished:
        brief = result.brief
        if brief.outcome == "failed":
            called = isinstance(error, pytest.xfail.Exception)
            brief.xfail = called or outcomes.expects_failure(item)
        return self.seal(result, self.redactor(item), marks)

    def seal(self, result: Result, redactor: Redactor, marks: Marks | None = None) -> Finished:
        brief, explanation = result.brief, ""
        self._note_databases()
        self.runner.finalize(result, marks, redactor)
        if brief.outcome in ("failed", "error"):
            from pytest_agentsuite.reports.failure import explain

            explanation = explain(result)
        return Finished(brief, self._shown(brief), explanation, encode_row(result))

    def _hand_over(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if not (finished := item.stash.get(_FINISHED, None)):
            return
        brief, row = finished.brief, finished.row
        # A plugin that reruns a failure may drop this report, and then the next must carry the row.
        if self.record or finished.shown not in ("failed", "error"):
            finished.row = None
        named = {"agent": brief.agent, "area": brief.area, "change": brief.change}
        if report.user_properties:
            data = self.redactor(item).data
            report.user_properties = [(name, data(value)) for name, value in report.user_properties]
        report.user_properties += [(name, value) for name, value in named.items() if value]
        if self.record:
            self.keep(report, brief, row)
        elif row:
            report.agentsuite_result = row  # type: ignore[attr-defined]

    def keep(self, report: pytest.TestReport, brief: Brief, row: str | None) -> None:
        """Record the result of the case that this teardown report ends. Not for a worker."""
        assert self.record
        if row:
            self.record(brief, row, False)
        self._unsettled[report.nodeid] = brief

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A plugin can still fail a report after we have seen it. The case is then an error."""
        if report.failed and self.record and not hasattr(report, "agentsuite_case"):
            self._failed_late[report.nodeid] = str(outcomes.FailedByPlugin(report))
        if report.when == "teardown":
            nodeid = report.nodeid
            brief, reason = self._unsettled.pop(nodeid, None), self._failed_late.pop(nodeid, None)
            if brief and reason and self.record:
                late = self.seal(_overruled(brief, None, "error", reason), self._suite.redactor)
                self.record(late.brief, late.row or "", False)

    def _shown(self, brief: Brief) -> Shown:
        return shown_as(brief, self._policy, saving=self._saving)

    def _body(self, item: pytest.Item) -> "Body | None":
        return self._bodies.of(item) if self._bodies else None

    def _blank(self, item: pytest.Item) -> Result:
        if isinstance(item, CaseItem):
            return blank_result(item.case, item.agent.name)
        return Result(dataclasses.replace(item.stash[BLANK]))

    def redactor(self, item: pytest.Item) -> Redactor:
        if isinstance(item, CaseItem):
            return self._suite.redactor_of(item.case)
        body, redactor = self._body(item), self._suite.redactor
        return redactor.plus(body.script.secrets) if body and body.script.secrets else redactor

    def _marks(self, item: pytest.Item) -> Marks:
        ours = [
            Marker(m.name, m.args, m.kwargs)
            for m in item.iter_markers()
            if m.name.startswith(PREFIX)
        ]
        return read_marks(reversed(ours), Place(item.nodeid, 0)) if ours else Marks()

    def _marks_or_none(self, item: pytest.Item) -> Marks:
        try:
            return self._marks(item)
        except SuiteError:
            return Marks()


def _overruled(brief: Brief, row: str | None, outcome: Outcome, reason: str) -> Result:
    """An earlier result with a worse outcome. What it spent still counts."""
    result = result_from(json.loads(row)) if row else Result(dataclasses.replace(brief))
    result.brief.outcome, result.brief.reason = outcome, reason
    result.brief.passes, result.brief.tries = 0, len(result.attempts)
    return result
