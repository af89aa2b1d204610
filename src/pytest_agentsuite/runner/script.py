"""Running a marked test as a case: its body takes the place of a case file.

The body may start any number of conversations. What happens in them is recorded here, so it counts
whatever the body does with our exceptions.
"""

import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_agentsuite.cases import Case, Marks
from pytest_agentsuite.cases.conversation import Conversation, Dialogue
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import InfrastructureError, SuiteError, Unverifiable
from pytest_agentsuite.records.result import Attempt, Brief, CheckResult, Outcome, Result
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.runner.asking import LiveAsker, end
from pytest_agentsuite.runner.attempt import Attempts, Tries
from pytest_agentsuite.runner.finalize import sample
from pytest_agentsuite.runner.grading import grade
from pytest_agentsuite.runner.joining import join
from pytest_agentsuite.system import deadline

if TYPE_CHECKING:
    from pytest_agentsuite.runner import Runner

__tracebackhide__ = True

_ENDED = "the attempt has ended; call run and expect before the test returns, and await arun"


class Stopped(AssertionError):
    """Ends a test's body. The reason is in the attempt already."""


class Ending(NamedTuple):
    """How the body itself ended."""

    outcome: Outcome = "passed"
    reason: str = ""
    error: BaseException | None = None


class Talk:
    """One conversation with one agent. Safe to use from any thread."""

    def __init__(self, take: "Take", of: Attempts, number: int) -> None:
        self.of, self.turns = of, 0
        self.asker: LiveAsker | None = None
        self.attempt = Attempt(take.tries.number, take.tries.seed, graded=True)
        self._take, self._number = take, number
        self._dialogue: Dialogue | None = None
        self._lock = threading.Lock()

    def say(self, said: Conversation, after: int) -> tuple[Observation, int | None, int]:
        """Take these turns, after that many.

        Gives what their checks saw, its turn's number, and the number of turns so far.
        """

        def turns(asker: LiveAsker) -> None:
            self._dialogue = self._dialogue or Dialogue(asker, said)
            asker.prepare(said.checks)
            try:
                self._dialogue.hold(said)
            finally:
                self.turns = max(self.turns, self._dialogue.turns)
            asker.check(said.final_checks, number)

        number = after + 1 if len(said.turns) == 1 else None
        with self._lock:
            if after != self.turns:
                raise SuiteError("after must be the latest turn of its conversation")
            self.turns += len(said.turns) or 1
            return self._step(turns).observation(number), number, self.turns

    def check(self, checks: Sequence[Check], turn: int | None) -> None:
        def grade_turn(asker: LiveAsker) -> None:
            asker.prepare([one for check in checks for one in (check, *check.inner)])
            asker.check(checks, turn)

        with self._lock:
            self._step(grade_turn)

    def _step(self, work: Callable[[LiveAsker], None]) -> LiveAsker:
        """Raises `Stopped` if the conversation cannot go on, or one of the new checks fails."""
        attempt, before = self.attempt, len(self.attempt.checks)
        if self._take.has_ended:
            raise SuiteError(_ENDED)
        with self.of.caller.dummies(False):
            if attempt.graded and (asker := self.asker or self._begin()):
                attempt.graded = self._take.scope.run(lambda: asker.survives(lambda: work(asker)))
        if not (attempt.graded and self.asker):
            raise Stopped(attempt.reason)
        if bad := [check for check in attempt.checks[before:] if check.outcome != "passed"]:
            raise Stopped("; ".join(f"{check.name}: {check.message}" for check in bad))
        return self.asker

    def _begin(self) -> LiveAsker | None:
        try:
            self.of.caller.start()
            self.asker = self._take.tries.asker(self.of, self.attempt, self._number)
        except Unverifiable as error:
            self.attempt.graded = False
            end(self.attempt, "error", error)
        return self.asker

    @property
    def inputs(self) -> list[Any]:
        """The goal stands for a simulated user's words, which differ every time."""
        case = self.of.case
        return [case.input] if case.has_user else [turn.input for turn in self.attempt.turns]

    @property
    def is_pending(self) -> bool:
        return not self.turns or self._lock.locked()

    def finish(self) -> None:
        """Waits for a turn that the test has stopped waiting for, as its calls count too."""
        with self._lock, self.of.caller.dummies(False):
            if self.asker:
                self.asker.finish()


class Take:
    """One run of the body."""

    def __init__(self, runner: "Runner", tries: Tries, secrets: set[str]) -> None:
        self.tries = tries
        self.talks: list[Talk] = []
        self.mistake: SuiteError | None = None
        """The first wrong call of the fixture."""
        self.scope = deadline.Scope()
        self.has_ended = False
        self._runner, self._secrets = runner, secrets
        self._lock = threading.Lock()
        tries.begin()

    def open(self, agent: str, case: Case) -> Talk:
        """Start a conversation. Their order is the order of their tapes."""
        of = self._runner.attempts(case, agent, case.timeout or self._runner.timeout(agent))
        of.keeps_tapes = self._runner.keeps_tapes
        with self._lock:
            if self.has_ended:
                raise SuiteError(_ENDED)
            self._secrets.update(case.secrets)
            case.secrets = sorted(self._secrets)  # One conversation may leak another's.
            self.talks.append(Talk(self, of, len(self.talks) + 1))
            return self.talks[-1]

    @property
    def askers(self) -> list[LiveAsker]:
        return [talk.asker for talk in self.talks if talk.asker]

    def abandon(self) -> None:
        """Stop what is still running, and remove the workspaces."""
        self.has_ended = True
        self.scope.stop()
        for asker in self.askers:
            asker.close()

    def conclude(self, attempt: Attempt, ending: Ending, seconds: float) -> None:
        """Grade the attempt by its conversations, and by how the body ended."""
        with self._lock:
            self.has_ended = True
        outcome, reason, error = ending
        if self.mistake:
            outcome, reason, error = "error", str(self.mistake), None
        elif outcome == "passed" and any(talk.is_pending for talk in self.talks):
            outcome, reason = "error", "the test ended before its agent had answered; wait for it"
        failed = outcome in ("failed", "error")
        if not self.talks:
            attempt.outcome, attempt.reason = (outcome, reason) if failed else ("passed", "")
            attempt.graded, attempt.duration = True, round(seconds, 6)
            return
        for talk in self.talks:
            talk.finish()
        join(attempt, [talk.attempt for talk in self.talks])
        if failed and not isinstance(error, Stopped):
            message, _, rest = reason.removeprefix("AssertionError: ").partition("\n")
            attempt.checks.append(CheckResult("test", outcome, message, detail=rest.strip()))
        elif attempt.graded and not attempt.checks:
            attempt.checks.append(CheckResult("test", "passed"))
        grade(attempt)


class Script:
    """The attempts at one marked test."""

    def __init__(self, runner: "Runner", blank: Brief) -> None:
        self.secrets: set[str] = set()
        """Those that its conversations have planted."""
        self.has_fixture = False
        """It uses the pytest fixture ``agentsuite``, and so each attempt starts afresh."""
        self.absent_env: str | None = None
        """The variable whose absence has skipped it."""
        self._runner, self._blank = runner, blank
        self._replay = runner.replay_of(blank.key)
        self._take: Take | None = None
        self._dummy: str | None = None
        self._asked: dict[int, tuple[Any, str]] = {}
        """By attempt, the result's ``input`` and ``given``. They may depend on the seed."""
        self._errors: dict[int, BaseException] = {}
        """What to raise, for each attempt that did not pass."""

    @property
    def take(self) -> Take:
        """The current one. The first begins with pytest's setup, as a fixture may run an agent."""
        self._take = self._take or Take(self._runner, self._tries(1), self.secrets)
        return self._take

    @property
    def has_asked(self) -> bool:
        return bool(self._take and self._take.talks)

    def run(self, marks: Marks, body: Callable[[], Ending]) -> tuple[Result, BaseException | None]:
        """The result, and what to raise if it is not a pass. A skip is raised at once."""
        runner, result = self._runner, Result(dataclasses.replace(self._blank))
        plan = runner.plan(self._blank, marks, shares_state=not self.has_fixture)
        sample(result, plan, lambda number: self._attempt(number, body), live=runner.may_go_live)
        assert result.shown
        result.input, result.given = self._asked[result.shown.number]
        if result.brief.outcome == "passed":
            return result, None
        return result, self._errors.get(result.shown.number) or Stopped(result.brief.reason)

    def _tries(self, number: int) -> Tries:
        seed = self._runner.seed(self._blank.case, number)
        ledger, keep_in = self._runner.ledger, self._runner.keep_in(self._blank.key)
        return Tries(ledger, self._replay, number, seed, self._dummy, keep_in, watched=True)

    def _attempt(self, number: int, body: Callable[[], Ending]) -> Attempt:
        tries = self.take.tries if number == 1 else self._tries(number)
        try:
            for retries in itertools.count():
                try:
                    if self._once(tries, body) or self._once(tries, body):
                        break
                except InfrastructureError as error:
                    asker = next(one for one in self.take.askers if one.outage is error)
                    asker.caller.wait_to_retry(error, retries)
        except Unverifiable as error:
            tries.give_up(error)
        self._dummy = tries.dummy
        return tries.attempt()

    def _once(self, tries: Tries, body: Callable[[], Ending]) -> bool:
        if self.take.has_ended:
            self._take = Take(self._runner, tries, self.secrets)
        take, began = self.take, time.perf_counter()
        try:
            ending = body()
            if ending.outcome == "skipped" and self._errors.keys() - {tries.number}:
                ending = Ending("error", "it was skipped, after an attempt that had failed")
            attempt = tries.add()
            take.conclude(attempt, ending, time.perf_counter() - began)
        finally:
            take.abandon()
        if ending.outcome == "skipped" and ending.error and attempt.outcome == "passed":
            raise ending.error
        inputs = [input for talk in take.talks for input in talk.inputs]
        given = [talk.of.case.given for talk in take.talks if talk.of.case.given]
        self._asked[tries.number] = (
            inputs if inputs[1:] else next(iter(inputs), None),
            digest(given) if given[1:] else "".join(given),
        )
        self._errors.pop(tries.number, None)
        raised = ending.error if ending.outcome != "skipped" else None
        if attempt.outcome != "passed":
            self._errors[tries.number] = raised or Stopped(attempt.reason)
        return tries.stands(take.askers)
