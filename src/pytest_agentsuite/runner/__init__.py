"""Running a case: the same way for every agent and every kind of case."""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from pytest_agentsuite.cases import Case, Marks
from pytest_agentsuite.gate.sampling import Plan, Planner
from pytest_agentsuite.records.result import Attempt, Brief, Outcome, Result
from pytest_agentsuite.records.run import Baseline, Trials
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner.attempt import Attempts
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.runner.finalize import finalize, sample
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.versions import judge_identity

if TYPE_CHECKING:
    from pytest_agentsuite.runner.together import Offer


class Runner:
    """One for each process. Safe to use from any thread."""

    def __init__(
        self,
        suite: Suite,
        ledger: Ledger,
        *,
        seed: int,
        trials: Trials,
        confirm: bool,
        baseline: Baseline | None,
        replay: str | None = None,
        saving: bool = False,
    ) -> None:
        settings = suite.config.settings
        self._suite = suite
        self._ledger = ledger
        self._seed = seed
        self._baseline, self._replay = baseline, replay
        self.keeps_tapes = settings.transcripts
        self._planner = Planner(baseline, settings.policy, trials, confirm=confirm, saving=saving)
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

    def plan(self, blank: Brief, marks: Marks) -> Plan:
        return self._planner.plan(
            blank.key,
            blank.definition,
            flaky_attempts=marks.flaky_attempts,
            critical=marks.critical,
            excused=bool(marks.excuse),
        )

    def seed(self, case: str, attempt: int) -> int:
        """An attempt's seed, the same for any order, worker or agent. 31 bits fit every API."""
        text = f"{self._seed}\0{case}\0{attempt}".encode(errors="backslashreplace")
        return int.from_bytes(hashlib.sha256(text).digest()[:4], "big") >> 1

    def attempts(self, case: Case, agent: str, timeout: float) -> Attempts:
        return Attempts(self._suite, case, self._callers[agent], self._judge, self._ledger, timeout)

    def run(
        self, case: Case, agent: str, marks: Marks, timeout: float, offer: "Offer | None" = None
    ) -> Result:
        """Run the case as often as its plan asks. The result still needs `finalize`.

        With an ``offer``, idle threads make some of the attempts.
        """
        attempts = self.attempts(case, agent, timeout)
        attempts.keeps_tapes = self.keeps_tapes
        result = blank_result(case, agent)
        plan = self.plan(result.brief, marks)
        if self._replay and self._baseline:
            from pytest_agentsuite.runner.replaying import Replay

            attempts.replay = Replay(self._baseline, result.brief.key, only=self._replay == "only")

        def make(number: int) -> Attempt:
            return attempts.make(number, self.seed(case.id, number))

        # A replayed attempt decides alone, so no other is sure to be needed beside it.
        if offer is None or attempts.replay or plan.is_one_attempt:
            sample(result, plan, make, live=self._replay != "only")
            return result
        from pytest_agentsuite.runner.together import Together

        with contextlib.closing(Together(result, plan, make, offer)) as together:
            sample(result, plan, together.attempt)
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
        sample(result, self.plan(blank, marks), attempt)
        return result

    def finalize(self, result: Result, marks: Marks | None, redactor: Redactor) -> Result:
        return finalize(result, marks, redactor, self._baseline)


def blank_result(case: Case, agent: str) -> Result:
    """A result with no attempt. It is an error until an outcome is recorded."""
    brief = Brief(
        case.id, agent, case.area, "error", None, "", case.file, case.line, case.definition
    )
    return Result(brief, case.input, given=case.given)
