"""Running a case: the same way for every agent and every kind of case."""

import contextlib
import hashlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_agentsuite.cases import Case, Marks
from pytest_agentsuite.gate.sampling import Plan, Planner
from pytest_agentsuite.records.result import Attempt, Brief, Key, Result
from pytest_agentsuite.records.run import Baseline, Trials
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner.attempt import Attempts
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.runner.finalize import finalize, sample
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.versions import aide_identity

if TYPE_CHECKING:
    from pytest_agentsuite.runner.replaying import Replay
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
        kept: str | None = None,
    ) -> None:
        """``kept`` is the folder for the workspaces of attempts that do not pass."""
        settings = suite.config.settings
        self._suite = suite
        self.ledger = ledger
        self._seed, self._kept = seed, kept
        self._baseline, self._replay = baseline, replay
        self.may_go_live = replay != "only"
        self.keeps_tapes = settings.transcripts
        self._planner = Planner(baseline, settings.policy, trials, confirm=confirm, saving=saving)
        self._callers: dict[str, Caller] = {}
        self._aides: dict[str, Caller] = {}
        self._lock = threading.Lock()

    def _caller(self, name: str) -> Caller:
        with self._lock:
            if name not in self._callers:
                config, agent = self._suite.config, self._suite.started(name)
                self._callers[name] = Caller(agent, config.settings, keys=config.keys)
            return self._callers[name]

    def aide(self, name: str) -> Caller | None:
        suite, config = self._suite, self._suite.config
        with self._lock:
            if name not in self._aides and (aide := suite.aide(name)) and aide.adapter:
                identity = aide_identity(suite, aide)
                self._aides[name] = Caller(aide, config.settings, identity, config.keys)
            return self._aides.get(name)

    def timeout(self, agent: str) -> float:
        return self._caller(agent).timeout

    def replay_of(self, key: Key) -> "Replay | None":
        if not (self._replay and self._baseline):
            return None
        from pytest_agentsuite.runner.replaying import Replay

        return Replay(self._baseline, key, only=not self.may_go_live)

    def keep_in(self, key: Key) -> Path | None:
        if not self._kept:
            return None
        from pytest_agentsuite.storage.kept import of_case

        return of_case(Path(self._kept), key)

    def plan(self, blank: Brief, marks: Marks, *, shares_state: bool = False) -> Plan:
        return self._planner.plan(
            blank.key,
            blank.definition,
            flaky_attempts=marks.flaky_attempts,
            critical=marks.critical,
            excused=bool(marks.excuse),
            shares_state=shares_state,
        )

    def seed(self, case: str, attempt: int) -> int:
        """An attempt's seed, the same for any order, worker or agent. 31 bits fit every API."""
        text = f"{self._seed}\0{case}\0{attempt}".encode(errors="backslashreplace")
        return int.from_bytes(hashlib.sha256(text).digest()[:4], "big") >> 1

    def attempts(self, case: Case, agent: str, timeout: float) -> Attempts:
        return Attempts(self._suite, case, self._caller(agent), self.aide, self.ledger, timeout)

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
        attempts.replay = self.replay_of(result.brief.key)
        attempts.keep_in = self.keep_in(result.brief.key)

        def make(number: int) -> Attempt:
            return attempts.make(number, self.seed(case.id, number))

        # A replayed attempt decides alone, so no other is sure to be needed beside it.
        if offer is None or attempts.replay or plan.is_one_attempt:
            sample(result, plan, make, live=self.may_go_live)
            return result
        from pytest_agentsuite.runner.together import Together

        with contextlib.closing(Together(result, plan, make, offer)) as together:
            sample(result, plan, together.attempt)
        return result

    def finalize(self, result: Result, marks: Marks | None, redactor: Redactor) -> Result:
        return finalize(result, marks, redactor, self._baseline)


def blank_result(case: Case, agent: str) -> Result:
    """A result with no attempt. It is an error until an outcome is recorded."""
    brief = Brief(
        case.id, agent, case.area, "error", None, "", case.file, case.line, case.definition
    )
    return Result(brief, case.input, given=case.given)
