"""Running a case: the same way for every agent and every kind of case."""

import dataclasses
import hashlib
import time
from collections.abc import Callable

from pytest_agentsuite.cases import Case, Marks
from pytest_agentsuite.gate.sampling import Confirm, Plan, Tally
from pytest_agentsuite.records.result import Attempt, Brief, Key, Outcome, Result
from pytest_agentsuite.records.run import Baseline
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner.attempt import Attempts
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.runner.finalize import finalize, sample
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.versions import judge_identity


class Runner:
    """One for each process. Safe to use from any thread."""

    def __init__(
        self,
        suite: Suite,
        ledger: Ledger,
        *,
        seed: int,
        trials: int,
        confirm: bool,
        baseline: Baseline | None,
        replay: str | None = None,
    ) -> None:
        settings = suite.config.settings
        self._suite = suite
        self._ledger = ledger
        self._seed = seed
        self._trials = trials
        self._baseline, self._replay = baseline, replay
        self.keeps_tapes = settings.transcripts
        self._confirm = Confirm(**dict(settings.confirm or {})) if confirm else None
        entries = baseline.entries if baseline else {}
        self._passed = {key: entry for key, entry in entries.items() if entry.outcome == "passed"}
        keys, agents = suite.config.keys, suite.agents.values()
        self._callers = {a.name: Caller(a, settings, keys=keys) for a in agents if a.adapter}
        judge = suite.judge
        self._judge = (
            Caller(judge, settings, judge_identity(suite), keys)
            if judge and judge.adapter
            else None
        )

    def timeout(self, agent: str) -> float:
        return self._callers[agent].timeout

    def plan(self, key: Key, marks: Marks) -> Plan:
        before = self._passed.get(key)
        return Plan(
            trials=self._trials,
            flaky_attempts=marks.flaky_attempts,
            critical=marks.critical,
            # Reruns are wasted on a case that cannot trip the gate.
            confirm=None if marks.excuse else self._confirm,
            before=Tally(before.passes, before.attempts) if before else None,
            protected=len(self._passed),
        )

    def seed(self, case: str, attempt: int) -> int:
        """An attempt's seed, the same for any order, worker or agent. 31 bits fit every API."""
        text = f"{self._seed}\0{case}\0{attempt}".encode(errors="backslashreplace")
        return int.from_bytes(hashlib.sha256(text).digest()[:4], "big") >> 1

    def attempts(self, case: Case, agent: str, timeout: float) -> Attempts:
        return Attempts(self._suite, case, self._callers[agent], self._judge, self._ledger, timeout)

    def run(self, case: Case, agent: str, marks: Marks, timeout: float) -> Result:
        """Run the case as often as its plan asks. The result still needs `finalize`."""
        attempts = self.attempts(case, agent, timeout)
        attempts.keeps_tapes = self.keeps_tapes
        result = blank_result(case, agent)
        plan = self.plan(result.brief.key, marks)
        if self._replay and self._baseline:
            from pytest_agentsuite.runner.replaying import Replay

            attempts.replay = Replay(self._baseline, result.brief.key, only=self._replay == "only")
        sample(
            result,
            plan,
            lambda n: attempts.make(n, self.seed(case.id, n)),
            live=self._replay != "only",
        )
        return result

    def run_test(
        self, blank: Brief, marks: Marks, body: Callable[[], tuple[Outcome, str]]
    ) -> Result:
        """`run` for a marked test. ``body`` runs it once, and gives the outcome and the reason."""

        def attempt(number: int) -> Attempt:
            began = time.perf_counter()
            made = Attempt(number, self.seed(blank.case, number), *body(), graded=True)
            made.duration = round(time.perf_counter() - began, 6)
            return made

        result = Result(dataclasses.replace(blank))
        sample(result, self.plan(blank.key, marks), attempt)
        return result

    def finalize(self, result: Result, marks: Marks | None, redactor: Redactor) -> Result:
        return finalize(result, marks, redactor, self._baseline)


def blank_result(case: Case, agent: str) -> Result:
    """A result with no attempt. It is an error until an outcome is recorded."""
    brief = Brief(
        case.id, agent, case.area, "error", None, "", case.file, case.line, case.definition
    )
    return Result(brief, case.input, given=case.given)
