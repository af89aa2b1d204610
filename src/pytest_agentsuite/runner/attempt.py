"""One attempt at a case: taking its turns, keeping the record, and grading it."""

import copy
import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_agentsuite.agents.reply import Answer
from pytest_agentsuite.cases import Case, FixtureMode, Review
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import NO_MODEL_CALL, Grading, Observation
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, Unverifiable, no_key
from pytest_agentsuite.records.result import Attempt, CheckResult, Outcome, ToolCall, Turn
from pytest_agentsuite.records.tape import AGENT, JUDGE
from pytest_agentsuite.records.values import map_texts
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller, Spending
from pytest_agentsuite.runner.grading import check_permit, grade
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system.workspace import Provision, Workspace
from pytest_agentsuite.tools.broker import Broker
from pytest_agentsuite.tools.pins import Positions

if TYPE_CHECKING:
    from pytest_agentsuite.runner.replaying import Replay
    from pytest_agentsuite.traffic.guard import Guard
    from pytest_agentsuite.traffic.taping import Taping
    from pytest_agentsuite.traffic.watcher import Edit


class BaseAsker:
    """The part of an `Asker` that is the same for a live attempt and a stored one."""

    def __init__(self, attempt: Attempt, grading: Grading, fixture_mode: FixtureMode) -> None:
        self.seed, self.timeout, self.fixture_mode = attempt.seed, grading.timeout, fixture_mode
        self.review: Review | None = None
        self.attempt = attempt
        self._grading = grading
        self._workspaces: list[Workspace] = []
        self._seen: list[Observation] = []
        """Each turn by itself."""
        self._blind = False
        """The tool calls of some turn are unknown."""

    def workspace(self, provision: Provision | None) -> Workspace:
        self._workspaces.append(Workspace(provision))
        return self._workspaces[-1]

    def check(self, checks: Sequence[Check], turn: int | None = None) -> None:
        attempt, seen = self.attempt, self._seen[-1]
        if len(self._seen) > 1:
            seen = dataclasses.replace(seen, _turns=tuple(self._seen))
        if turn is None and len(attempt.turns) > 1:
            calls = None if self._blind else attempt.tool_calls
            seen = dataclasses.replace(
                seen, duration=attempt.duration, cost=attempt.answer_cost, _calls=calls
            )
        for check in checks:
            self.record(self._evaluate(check, seen, turn))

    def record(self, result: CheckResult) -> None:
        self.attempt.checks.append(result)

    def _evaluate(self, check: Check, seen: Observation, turn: int | None) -> CheckResult:
        return check.evaluate(seen, turn)


@dataclass
class Attempts:
    """Makes the attempts at one case with one agent."""

    suite: Suite
    case: Case
    caller: Caller
    judge: Caller | None
    ledger: Ledger
    timeout: float
    replay: "Replay | None" = None
    edit: "Edit | None" = None
    keeps_tapes: bool = True
    _dummy: str | None = None
    """The variable whose dummy key the agent has sent in an attempt at this case."""

    def make(self, number: int, seed: int) -> Attempt:
        """Make one attempt, and make it again for as long as the infrastructure fails."""
        spending, made = Spending(self.ledger), list[Attempt]()
        # Reruns are live: the same replies again would show nothing new.
        replay = self.replay if self.replay and (number == 1 or self.replay.only) else None
        is_watched, miss = bool(self.caller.agent.settings.watch), None
        if is_watched and replay and replay.recorded and replay.recorded.tape(AGENT):
            seed = replay.recorded.seed  # Tools that use it then give the same results again.

        def once() -> bool:
            """Gives False if it must start over, live."""
            nonlocal replay, miss
            spending.begin()
            if (refusal := self.caller.refusal(spending)) and not (replay and is_watched):
                raise Unverifiable(refusal)
            made.append(attempt := Attempt(number, seed, retries=len(made), miss=miss))
            guard = self.caller.guard(refusal)
            asker = _LiveAsker(self, attempt, spending, replay, guard)
            asker.run()
            self._dummy = self._dummy or (guard.dummy if guard else None)
            if replay and (asker.starts_over or (guard and guard.met_dummy)):
                replay, miss = None, made.pop().miss
                spending.worth = copy.deepcopy(spending.paid)
                return False
            if self._dummy and not replay and _found_no_key(attempt):
                raise Unverifiable(no_key(self._dummy), attempt.detail)
            asker.require_no_outage()
            return True

        try:
            with self.caller.dummies(False):
                self.caller.retrying(lambda: once() or once())
        except Unverifiable as error:
            made = made or [Attempt(number, seed, miss=miss)]
            _end(made[-1], "error", error)
        paid, worth = spending.paid, spending.worth
        made[-1].usage, made[-1].cost = paid.usage or None, paid.cost
        if self.replay and paid != worth:
            made[-1].if_live = worth.tokens, worth.cost
        return made[-1]

    def tapings(self, seed: int, replay: "Replay | None") -> "dict[str, Taping]":
        """One for each party whose calls we can see."""
        watch, found = self.caller.agent.settings.watch, {}
        scrubs = {AGENT: watch.scrub} if watch else {}
        if (judge := self.judge) and self.case.checks_on("judge"):
            own = judge.agent.settings.watch
            if own or judge.identity:  # Its questions quote the agent's answer.
                scrubs[JUDGE] = [*scrubs.get(AGENT, ()), *(own.scrub if own else ())]
        for of, scrub in scrubs.items() if self.keeps_tapes else ():
            from pytest_agentsuite.traffic.taping import Taping

            source = replay.source(of) if replay else None
            found[of] = Taping(of, seed, scrub, source, self.suite.redactor_of(self.case).text)
        return found


class _LiveAsker(BaseAsker):
    def __init__(
        self,
        of: Attempts,
        attempt: Attempt,
        spending: Spending,
        replay: "Replay | None",
        guard: "Guard | None",
    ) -> None:
        self._of, self._spending, self._replay = of, spending, replay
        self._positions = Positions()
        self._outage: InfrastructureError | None = None
        self._tapings = tapings = of.tapings(attempt.seed, replay)
        self._watcher = of.caller.watcher(of.case, tapings.get(AGENT), guard)
        if self._watcher:
            self._watcher.edit = of.edit
        # Nothing here refers back to this object: a cycle would keep the answers in memory.
        judge = functools.partial(_ask_judge, of.judge, attempt.seed, spending, tapings.get(JUDGE))
        secrets, has_tools = of.suite.secrets_of(of.case), bool(of.case.permit.allowed)
        grading = Grading(of.suite.root, of.timeout, secrets, has_tools, judge)
        grading.is_watched = self._watcher is not None
        super().__init__(attempt, grading, of.caller.agent.fixture_mode)

    def run(self) -> None:
        attempt, case = self.attempt, self._of.case
        try:
            case.kind.run(self)
            attempt.graded = True
        except AgentFailure as error:
            _end(attempt, "failed", error)
        except Unverifiable as error:
            _end(attempt, "error", error)
        except InfrastructureError as error:
            attempt.outcome, self._outage = "error", error
        finally:
            for workspace in self._workspaces:
                workspace.close()
        if review := self.review:
            attempt.detected, attempt.false_positive, attempt.findings, buggy = review
            attempt.confidence = buggy.confidence if buggy else None
            attempt.output = buggy.output if buggy else attempt.output
        check_permit(attempt, case.permit)
        self._check_for_leaks()
        if watcher := self._watcher:
            attempt.model_calls = list(watcher.log.calls)
            attempt.versions = list(watcher.log.versions)
        if self._tapings:
            tapes = (taping.finished() for taping in self._tapings.values())
            attempt.tapes = [tape for tape in tapes if tape.calls or tape.timed_out]
            if self._replay:
                self._replay.note(attempt, self._tapings, watcher.problem if watcher else None)
        # A part of the calls must not be taken for all of them. A denied one decides by itself.
        if self._blind and not any(call.denied for call in attempt.tool_calls or ()):
            attempt.tool_calls = None
        grade(attempt)
        if len(attempt.turns) < 2:
            attempt.turns = []

    def _evaluate(self, check: Check, seen: Observation, turn: int | None) -> CheckResult:
        with self._of.caller.dummies(self._replay is not None):  # It may import the agent's code.
            return check.evaluate(seen, turn)

    def require_no_outage(self) -> None:
        """Raises `InfrastructureError` for a retry."""
        # An agent that passed although a tool's service was down has still passed.
        unforgivable = any(check.unforgivable for check in self.attempt.checks)
        if self._outage and self.attempt.outcome != "passed" and not unforgivable:
            raise self._outage

    @property
    def starts_over(self) -> bool:
        """Whether the provider refused to go on from replayed calls."""
        return any(taping.starts_over for taping in self._tapings.values())

    def ask(
        self,
        input: Any,
        workspace: Workspace,
        history: Sequence[dict[str, Any]] = (),
        scrub: Callable[[str], str] | None = None,
    ) -> Observation:
        suite, permit, caller = self._of.suite, self._of.case.permit, self._of.caller
        watcher = self._watcher
        with caller.dummies(True):  # A tool's module may build a client as it is imported.
            broker = Broker(permit, suite.toolbox.serving(permit), workspace, self._positions)
        task = caller.task(
            input,
            broker,
            workspace,
            seed=self.seed,
            attempt=self.attempt.number,
            history=history,
            hidden=suite.hidden,
            watcher=watcher,
        )
        answer, failure = Answer(None), None
        began = time.perf_counter()
        try:
            with caller.dummies(self._replay is not None):
                answer = caller.call(task, self.timeout)
            reported = answer.tool_calls or ()
            broker.add_reported([c for c in reported if not (watcher and watcher.ignores(c.tool))])
            answer.require_finished()
        except (AgentFailure, Unverifiable, InfrastructureError) as error:
            failure = error
        finally:  # An attempt that is cancelled has spent money too.
            # A replay must not meet a limit on time that the model itself does not meet.
            saved = watcher.taping.take_saved_seconds() if watcher and watcher.taping else 0
            duration = round(time.perf_counter() - began + saved, 6)
            usage, cost = self._spending.charge(caller, task)

        if saved and duration > self.timeout and not isinstance(failure, Unverifiable):
            failure = AgentFailure(f"timed out after {self.timeout:g} s")

        def copied(value: Any) -> Any:
            return map_texts(value, scrub) if scrub else value

        visible = caller.serves_tools or broker.calls or answer.tool_calls is not None or watcher
        # Copies, as a thread that was abandoned may still write to the broker's records.
        calls = [ToolCall(**copied(vars(call))) for call in broker.calls] if visible else None
        output, findings = copied(answer.output), copied(answer.findings)
        turn = Turn(input, output, len(calls or ()), duration, cost, copied(answer.thinking))
        self._add(turn, calls, findings, answer.confidence)
        if isinstance(broker.fault, InfrastructureError):
            self._outage = broker.fault
        elif broker.fault:
            failure = broker.fault
        # A fallback answer such as "try again later" must not pass a check by saying nothing.
        if watcher and watcher.last_fault and not isinstance(failure, Unverifiable):
            failure = watcher.last_fault
        if watcher and isinstance(failure, AgentFailure) and any(c.denied for c in broker.calls):
            failure.detail = ""  # It would only show our refusal passing through the client.
        if failure := workspace.fault or failure:
            raise failure
        if watcher and not watcher.saw_a_call:
            calls, self._blind = None, True
            if permit.allowed or permit.pinned:
                raise Unverifiable(
                    f"allowed_tools and tool_results cannot be kept: {NO_MODEL_CALL}"
                )
        seen = Observation(
            input,
            output,
            findings,
            answer.confidence,
            usage,
            cost,
            duration,
            self.seed,
            calls,
            workspace,
            self._grading,
        )
        self._seen.append(seen)
        return seen

    def _add(
        self, turn: Turn, calls: list[ToolCall] | None, findings: Any, confidence: float | None
    ) -> None:
        """The attempt holds the last turn's answer, and the calls, time and cost of all turns."""
        attempt = self.attempt
        attempt.output, attempt.thinking = turn.output, turn.thinking
        attempt.findings, attempt.confidence = findings, confidence
        attempt.duration = round(attempt.duration + turn.duration, 6)
        so_far = attempt.answer_cost if attempt.turns else 0
        attempt.answer_cost = None if so_far is None or turn.cost is None else so_far + turn.cost
        attempt.turns.append(turn)
        if calls is not None:
            attempt.tool_calls = attempt.tool_calls or []
            attempt.tool_calls += calls

    def _check_for_leaks(self) -> None:
        """Search the turns that ``no_secrets`` did not see, as a leak in any of them counts."""
        attempt = self.attempt
        if attempt.graded and len(attempt.turns) == 1:
            return
        if self._of.case.checks_on("secrets") and not any(c.unforgivable for c in attempt.checks):
            from pytest_agentsuite.checks.bounds import leak

            answers = [turn.output for turn in attempt.turns]
            if found := leak(self._grading.secrets, answers, attempt.tool_calls or ()):
                self.record(CheckResult("no_secrets", "failed", found, unforgivable=True))


def _ask_judge(
    judge: Caller | None, seed: int, spending: Spending, taping: "Taping | None", question: str
) -> tuple[Any, str]:
    from pytest_agentsuite.runner.judging import ask_judge

    return ask_judge(judge, question, seed, spending, taping)


def _found_no_key(attempt: Attempt) -> bool:
    """Whether an agent that got no dummy called no model, or was turned away by each."""
    errors = (call.error or "" for call in attempt.model_calls or ())
    return all(error.startswith(("HTTP 401", "HTTP 403")) for error in errors)


def _end(attempt: Attempt, outcome: Outcome, error: AgentFailure | Unverifiable) -> None:
    attempt.outcome, attempt.reason, attempt.detail = outcome, str(error), error.detail
