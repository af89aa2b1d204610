"""The one process that gates: it opens the baseline, keeps the results and sets the exit status."""

import contextlib
import random
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.pytest_plugin import marked_tests
from pytest_agentsuite.pytest_plugin.options import Options, Orders
from pytest_agentsuite.pytest_plugin.selection import Selection, coverage_of
from pytest_agentsuite.pytest_plugin.terminal import Terminal
from pytest_agentsuite.records.result import TESTS, Brief, Key
from pytest_agentsuite.records.run import Baseline, Run
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.reports import summary
from pytest_agentsuite.reports.view import Line
from pytest_agentsuite.runs import sources
from pytest_agentsuite.runs.recording import (
    Recorder,
    check_writable,
    read_durations,
    resume,
    write_durations,
)
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.baselines import Shelf, absent_transcripts, save_run
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.versions import current_versions, detection_rules, suite_fingerprint
from pytest_agentsuite.system import git
from pytest_agentsuite.wording import count, some


class Controller:
    def __init__(
        self,
        config: pytest.Config,
        suite: Suite,
        options: Options,
        shelf: Shelf,
        selection: Selection,
    ) -> None:
        self.suite = suite
        self.options = options
        self.selection = selection
        self._config = config
        self._shelf = shelf
        self._collect_errors = 0
        status = git.status(suite.root)
        behind = sources.record(suite, status)
        self._texts: dict[str, str] = {}
        self.run = run = Run(
            id="",
            seed=random.SystemRandom().randrange(10**6) if options.seed is None else options.seed,
            versions=current_versions(suite, status, self._texts),
            policy=suite.config.settings.policy,
            trials=options.trials or 1,
            confirm=options.confirm,
            replay=options.replay,
            shard=options.shard,
            suite=suite_fingerprint(suite),
            code=digest(behind.settings),
            rules=detection_rules(suite),
            save_as=options.save_as,
            transcripts=suite.config.settings.transcripts,
            paths=suite.redactor.data(options.paths),
            warnings=suite.redactor.data(suite.warnings),
        )
        folder: Path | None = None
        done: dict[Key, Brief] = {}
        if options.resume is not None:
            folder = layout.find_run(suite.root, shelf.cwd, options.resume)
            done = resume(folder, run, suite, options.baseline, options.trials, options.seed)
        # Before the baseline is opened, as the old side of a git:REF costs money.
        check_writable(folder or suite.root / layout.RESULTS)
        self._to_replace = shelf.check_writable(options.save_as) if options.save_as else None
        self._baseline = baseline = self._open_baseline()
        run.baseline = baseline.against if baseline else None
        parallel = options.concurrency > 1 or config.getoption("dist", "no") != "no"
        durations = read_durations(shelf.cache) if parallel else {}
        self.recorder = recorder = Recorder(suite.root, run, behind, folder, done)
        with recorder.writing():
            runs.write_texts(recorder.folder, self._texts)
        self._keep_before()  # No case has changed yet, but a failure's report needs the texts.
        config.add_cleanup(runs.mark_in_use(recorder.folder).close)
        self.orders = Orders(run.seed, run.trials, baseline, done, durations)
        self.orders.ledger, self.orders.spent = str(recorder.journal), recorder.ledger.spent()
        if options.keep_failed:
            from pytest_agentsuite.pytest_plugin.keeping import open_folder

            self.orders.kept = open_folder(config, suite.root)
        self.record = self.recorder.record
        self._terminal = Terminal(config, suite, options, run, self.recorder, self.orders)
        config.pluginmanager.register(self._terminal, "agentsuite-terminal")

    def _open_baseline(self) -> Baseline | None:
        name = self.options.baseline
        if name is None:
            return None
        if name.startswith("git:"):
            from pytest_agentsuite.pytest_plugin.git_baseline import baseline_at

            return baseline_at(name, self._config, self.suite, self.options, self.run)
        baseline = self._shelf.read(name)
        if not self.suite.problems and not self._shares_a_case(baseline):
            raise SuiteError(
                f'the baseline "{name}" ({baseline.source}) shares no case with the suite in '
                f"{self.suite.root}; check its name, or record it again: --save-baseline={name}"
            )
        if self.run.transcripts and not self.options.save_as:  # A save writes them again.
            self.run.warnings[:0] = self.suite.redactor.data(absent_transcripts(baseline))
        return baseline

    def _shares_a_case(self, baseline: Baseline) -> bool:
        held = [key for key, entry in baseline.entries.items() if entry.outcome != "skipped"]
        if any(key.case in self.suite.cases_by_id for key in held):
            return True
        tests = {key.case.partition("[")[0] for key in held if key.agent == TESTS}
        declared = (name for m in self.suite.modules for name in marked_tests.declared_ids(m))
        return bool(tests) and any(
            name in tests or name == marked_tests.ANY_ID for name in declared
        )

    def pytest_report_header(self) -> list[str]:
        against = self.run.baseline
        parts = [f"seed {self.run.seed}"]
        parts += [f"baseline {against.name} ({against.source})"] if against else []
        parts += [f"resuming {self.run.id}"] if self.options.resume is not None else []
        if self.options.concurrency != self._config.option.agentsuite_concurrency:
            parts.append("one case at a time because of --pdb")
        note = "the short options are this project's; use --agentsuite-baseline and so on"
        lines = [", ".join(parts), *([note] if self.run.long_options else [])]
        return [f"agentsuite: {line}" for line in lines]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collect_errors += report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and not hasattr(report, "agentsuite_case"):
            self.run.other_failures += 1

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        """Outermost, so as to decide before JUnit is written and set the exit status last."""
        status = session.exitstatus
        self._conclude(session)
        self._terminal.concluded(session)
        try:
            return (yield)
        finally:
            if not self.run.verdict.passed and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = status or pytest.ExitCode.TESTS_FAILED
            self._terminal.finish()

    def _conclude(self, session: pytest.Session) -> None:
        run, recorder, options = self.run, self.recorder, self.options
        recorder.close()
        known = self._baseline or self._to_replace
        run.coverage = coverage_of(self.suite, self.selection, recorder.briefs, known)
        run.coverage.filters = self.suite.redactor.data(run.coverage.filters)
        run.coverage.faults = self._faults(session)
        run.coverage.unloaded = bool(self.suite.problems or self._collect_errors)
        run.finished = True
        conclude(run, recorder.briefs.values(), self._baseline)
        # A run that cannot be stored fails, so store it before saving a baseline.
        stored = recorder.fault is None
        self._keep_before()
        recorder.write_run()
        if stored and recorder.fault:
            self.run.verdict.fail("fault", recorder.fault)
        if options.save_as:
            self._save(options.save_as)
        if in_turn := self.selection.account and self.selection.account["in_turn"]:
            note = (
                "ran one at a time, because of a setup hook or a pytest fixture below session scope"
            )
            self._terminal.after.append(Line(f"{count(in_turn, 'case')} {note}", "warn"))
        if self.orders.kept:
            from pytest_agentsuite.pytest_plugin import keeping

            self._terminal.after += keeping.summary(self.orders.kept)
        write_durations(self._shelf.cache, run.briefs)
        if keep := self.suite.config.settings.keep_runs:
            from pytest_agentsuite.storage.pruning import prune

            with contextlib.suppress(OSError):
                prune(self._shelf, keep)

    def _keep_before(self) -> None:
        run, suite, baseline = self.run, self.suite, self._baseline
        if not (baseline and baseline.transcripts):
            return
        same = run.versions.declared.agents.items() <= baseline.versions.declared.agents.items()
        is_new = self.options.resume is None
        if same and is_new and all(delta.change == "passing" for delta in run.changes):
            return
        from pytest_agentsuite.runs.before import keep_before

        with self.recorder.writing():
            keep_before(run, baseline, self.recorder.folder, self._texts, suite)

    def _faults(self, session: pytest.Session) -> list[str]:
        faults, suite = [], self.suite
        account = self.selection.account
        broken = [
            path.relative_to(suite.root).as_posix()
            if path.is_relative_to(suite.root)
            else str(path)
            for path, loaded in suite.files.items()
            if loaded.problems
        ]
        if broken:
            faults.append(f"{some(broken, 3)} did not load")
            if not self._collect_errors:
                problems = suite.problems[:10]
                self._terminal.before += [suite.redactor.text(problem) for problem in problems]
        elif self._collect_errors or (account and account["problems"]):
            faults.append(f"pytest met {count(self._collect_errors or 1, 'collection error')}")
        elif session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            faults.append("pytest stopped with an error")
        elif session.exitstatus == pytest.ExitCode.INTERRUPTED:
            faults.append("the run was interrupted")
        return faults + ([self.recorder.fault] if self.recorder.fault else [])

    def _save(self, name: str) -> None:
        lines = self._terminal.after
        if not self.run.verdict.passed:
            lines.append(Line(f"{name} was not saved, as the run failed", "warn"))
            return
        try:
            saved, places = save_run(
                self._shelf,
                name,
                self.run,
                self._baseline,
                answers=runs.Answers(self.recorder.folder),
            )
        except SuiteError as error:
            self.run.verdict.fail("not-saved", f"{name} was not saved: {error}")
            self.recorder.write_run()
        else:
            lines += summary.saving(saved, name, places)
