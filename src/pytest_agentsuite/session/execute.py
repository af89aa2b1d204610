"""Running the items that are cases, in a serial session or on a worker."""

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from pytest_agentsuite.documents.validation import Place
from pytest_agentsuite.gate.compare import change_of
from pytest_agentsuite.gate.verdict import Shown, shown_as
from pytest_agentsuite.model.errors import SuiteError
from pytest_agentsuite.model.result import Outcome, Result, Score, is_worse
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.runner import Runner, blank_result
from pytest_agentsuite.runner.scoring import apply_quarantine, redact
from pytest_agentsuite.runtime.case import Marker, Marks
from pytest_agentsuite.runtime.marks import PREFIX, read_marks
from pytest_agentsuite.session import display, marked, outcomes
from pytest_agentsuite.session.items import RUN_CASE, CaseItem, NotPassed
from pytest_agentsuite.session.options import Options
from pytest_agentsuite.session.orders import Orders
from pytest_agentsuite.session.selection import BLANK
from pytest_agentsuite.session.timeouts import Timeouts
from pytest_agentsuite.store.rows import encode_row
from pytest_agentsuite.suite.project import Project

if TYPE_CHECKING:
    from pytest_agentsuite.session.ahead import Ahead


@dataclass(slots=True)
class Finished:
    """A result that has been redacted, compared and encoded."""

    score: Score
    shown: Shown
    explanation: str
    row: str | None
    """None once it has been handed over, so that no answer stays in memory."""


_FINISHED = pytest.StashKey[Finished]()
_SAMPLED = pytest.StashKey[Result]()


class Executor:
    def __init__(
        self,
        config: pytest.Config,
        project: Project,
        options: Options,
        orders: Orders,
        record: Callable[[Score, str, bool], None] | None = None,
    ) -> None:
        """``record`` takes each result. A worker has none, and sends results on its reports."""
        settings = project.config.settings
        self.record = record
        self.orders = orders
        self._project = project
        self._saving = options.save_as is not None
        self._policy = settings.policy
        ledger = Ledger(settings.budget, orders.ledger, 1 / orders.workers, orders.spent)
        config.add_cleanup(orders.note_writes(project.root))
        self._runner = Runner(
            project,
            ledger,
            seed=orders.seed,
            trials=orders.trials,
            confirm=options.confirm,
            baseline=orders.baseline,
        )
        self._timeouts = Timeouts(config)
        config.pluginmanager.register(self._timeouts)
        config.stash[RUN_CASE] = self._run_case
        self._ahead: Ahead | None = None
        if options.concurrency > 1 or orders.durations or config.getoption("capture", "no") == "no":
            from pytest_agentsuite.session import ahead

            self._ahead = ahead.Ahead(config, project, self, options.concurrency)
            config.pluginmanager.register(self._ahead)

    def compute(self, item: CaseItem) -> Finished:
        """Run the case. It touches none of pytest's state, so that any thread may call it."""
        case, agent = item.case, item.agent.name
        if done := self.orders.done.get(item.key):
            note = f"{done.file}:{done.line}: {done.key}, from before the interruption"
            return Finished(done, self._shown(done), f"{note}\n{done.reason}", None)
        try:
            marks = self._marks(item)
            timeout = self._timeouts.seconds(item, self._runner.timeout(agent))
        except (SuiteError, ValueError, TypeError) as error:
            return self._without_attempt(item, "error", f"its marks are wrong: {error}")
        return self._finish(item, self._runner.run(case, agent, marks, timeout), marks)

    def _run_case(self, item: CaseItem) -> None:
        # A plugin that reruns failures gets the same result again: retrying is for our marks.
        if _FINISHED not in item.stash:
            self._timeouts.pause(item)
            try:
                compute = self._ahead.result if self._ahead else self.compute
                item.stash[_FINISHED] = compute(item)
            finally:
                self._timeouts.restart(item)
        score = item.stash[_FINISHED].score
        if score.outcome == "skipped":
            pytest.skip(score.reason)
        if score.outcome != "passed":
            raise NotPassed(score.reason)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        for item in items:
            if BLANK in item.stash:
                self._sample_test(item)

    def _sample_test(self, item: pytest.Item) -> None:
        """Give an ordinary test its trials and reruns."""
        blank, original = item.stash[BLANK], item.runtest

        def attempt() -> None:
            __tracebackhide__ = True
            self._timeouts.restart(item)
            original()
            if raised := vars(item).pop("_excinfo", None):  # unittest keeps what it catches.
                raise raised[0].value

        def runtest() -> None:
            __tracebackhide__ = True
            if done := self.orders.done.get(blank.key):
                item.stash[_FINISHED] = Finished(done, self._shown(done), "", None)
                if done.outcome != "passed":
                    end = pytest.skip if done.outcome == "skipped" else pytest.fail
                    end(f"from before the interruption: {done.reason}")
                return
            # A plugin that reruns failures gets the same result again, as for any case.
            if (earlier := item.stash.get(_FINISHED, None)) and earlier.score.outcome != "passed":
                pytest.fail(earlier.score.reason, pytrace=False)
            plan = self._runner.plan(blank.key, self._marks(item))
            item.stash[_SAMPLED], error = marked.sampled(
                attempt, blank, plan, lambda number: self._runner.seed(blank.case, number)
            )
            if error:
                raise error

        item.runtest = runtest  # type: ignore[method-assign]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not isinstance(item, CaseItem) and BLANK not in item.stash:
            return report
        ours = call.excinfo is not None and isinstance(call.excinfo.value, NotPassed)
        if call.when == "call" or call.excinfo:
            if isinstance(item, CaseItem) and call.when == "call" and (ours or not call.excinfo):
                finished = item.stash.get(_FINISHED, None)
            else:
                finished = None
            self._present(item, report, finished or self._from_pytest(item, call), ours)
        if report.sections or (report.longrepr and not ours):
            display.scrub(report, self.redactor(item))
        if call.when == "teardown":
            self._hand_over(item, report)
        elif call.when == "setup" and not self.record:
            blank = self._blank(item)  # All that the controller will have if this worker dies.
            apply_quarantine(blank, self._marks_or_none(item))
            report.agentsuite_started = dataclasses.asdict(blank.score)  # type: ignore[attr-defined]
        return report

    def _present(
        self, item: pytest.Item, report: pytest.TestReport, finished: Finished, ours: bool
    ) -> None:
        score = finished.score
        if ours:
            report.longrepr = display.plain_failure(
                finished.explanation, score.reason, score.file, score.line
            )
        # A sub-test or a rerun may pass within a test that has failed.
        if report.longrepr:
            display.show(report, finished.shown, score)
        if report.failed and score.outcome == "passed" and score.change:
            report.outcome, report.longrepr = "passed", None  # A strict xfail mark has no say.
        if report.failed:
            report.agentsuite_case = True  # type: ignore[attr-defined]
        if score.change == "regressed":
            report.agentsuite_regressed = tuple(score.key)  # type: ignore[attr-defined]
        if isinstance(item, CaseItem) and report.when == "call" and score.tries:
            report.duration = score.duration * score.tries

    def _from_pytest(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Finished:
        """The result of an ordinary test, or of a case that pytest skipped or could not set up."""
        earlier, error = item.stash.get(_FINISHED, None), call.excinfo and call.excinfo.value
        sampled = item.stash.get(_SAMPLED, None) if call.when == "call" else None
        outcome, reason = outcomes.of_phase(item, call.when, error)
        if earlier and not is_worse(outcome, earlier.score.outcome):
            return earlier
        if sampled and (sampled.score.outcome == "passed") == (outcome == "passed"):
            finished = self._finish(item, sampled, self._marks_or_none(item), error)
        else:
            finished = self._without_attempt(item, outcome, reason, error)
        item.stash[_FINISHED] = finished
        return finished

    def _without_attempt(
        self, item: pytest.Item, outcome: Outcome, reason: str, error: BaseException | None = None
    ) -> Finished:
        result = self._blank(item)
        result.score.outcome, result.score.reason = outcome, reason
        if isinstance(item, CaseItem):
            result.score.absent_env = item.agent.absent_env
        return self._finish(item, result, self._marks_or_none(item), error)

    def _finish(
        self, item: pytest.Item, result: Result, marks: Marks, error: BaseException | None = None
    ) -> Finished:
        score = result.score
        if score.outcome == "failed":
            called = isinstance(error, pytest.xfail.Exception)
            score.xfail = called or outcomes.expects_failure(item)
        apply_quarantine(result, marks)
        return self.seal(result, self.redactor(item))

    def seal(self, result: Result, redactor: Redactor) -> Finished:
        score, baseline, explanation = result.score, self.orders.baseline, ""
        redact(result, redactor)
        if baseline:
            score.change = change_of(baseline.entries.get(score.key), score)
        if score.outcome in ("failed", "error"):
            from pytest_agentsuite.reports.failure import explain

            explanation = explain(result)
        return Finished(score, self._shown(score), explanation, encode_row(result))

    def _hand_over(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if not (finished := item.stash.get(_FINISHED, None)):
            return
        score, row = finished.score, finished.row
        # A plugin that reruns a failure may drop this report, and then the next must carry the row.
        if self.record or finished.shown not in ("failed", "error"):
            finished.row = None
        named = {"agent": score.agent, "area": score.area, "change": score.change}
        report.user_properties += [(name, value) for name, value in named.items() if value]
        if row and self.record:
            self.record(score, row, False)
        elif row:
            report.agentsuite_result = row  # type: ignore[attr-defined]

    def _shown(self, score: Score) -> Shown:
        return shown_as(score, self._policy, saving=self._saving)

    def _blank(self, item: pytest.Item) -> Result:
        if isinstance(item, CaseItem):
            return blank_result(item.case, item.agent.name)
        return Result(dataclasses.replace(item.stash[BLANK]))

    def redactor(self, item: pytest.Item) -> Redactor:
        secrets = item.case.secrets if isinstance(item, CaseItem) else ()
        return self._project.redactor.plus(secrets) if secrets else self._project.redactor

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
