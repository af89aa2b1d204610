"""Taking the turns of an attempt, keeping the record of them, and grading it."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_agentsuite.agents.reply import Answer
from pytest_agentsuite.cases import Case, Goal
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import NO_MODEL_CALL, Grading, Observation
from pytest_agentsuite.errors import (
    AgentFailure,
    InfrastructureError,
    Outage,
    SuiteError,
    Unverifiable,
)
from pytest_agentsuite.records.result import Attempt, CheckResult, Outcome, ToolCall, Turn
from pytest_agentsuite.records.spend import Meter, Spend
from pytest_agentsuite.records.state import Store
from pytest_agentsuite.records.tape import AGENT, JUDGE, USER, tape_name
from pytest_agentsuite.records.values import map_texts
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller, Spending
from pytest_agentsuite.runner.checking import BaseAsker
from pytest_agentsuite.runner.grading import check_permit, grade
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system.workspace import Provision, Workspace
from pytest_agentsuite.tools.broker import Broker
from pytest_agentsuite.tools.pins import Positions

if TYPE_CHECKING:
    from pytest_agentsuite.runner.keeping import Keeper
    from pytest_agentsuite.runner.replaying import Replay
    from pytest_agentsuite.traffic.guard import Guard
    from pytest_agentsuite.traffic.taping import Taping
    from pytest_agentsuite.traffic.watcher import Edit


@dataclass
class Pairing:
    """One case with one agent."""

    suite: Suite
    case: Case
    caller: Caller
    aide: Callable[[str], Caller | None]
    ledger: Ledger
    timeout: float
    edit: "Edit | None" = None
    keeps_tapes: bool = True


class LiveAsker(BaseAsker):
    def __init__(
        self,
        of: Pairing,
        attempt: Attempt,
        spending: Spending,
        replay: "Replay | None",
        guard: "Guard | None",
        number: int,
    ) -> None:
        """``number`` is that of the conversation, as a test in Python may hold several."""
        self._of, self._spending, self._replay, self._number = of, spending, replay, number
        self.caller, self.guard = of.caller, guard
        self.outage: InfrastructureError | None = None
        self.keeper: Keeper | None = None
        self._positions = Positions()
        self._tapings: dict[str, Taping] = {}
        self._workspaces: list[Workspace] = []
        self._store: Store | None = None
        self._has_judge = self._guards_secrets = self._checks_state = False
        secrets, has_tools = of.suite.secrets_of(of.case), bool(of.case.permit.allowed)
        judge = functools.partial(_ask_judge, None, attempt.seed, spending, None)
        grading = Grading(of.suite.root, of.timeout, secrets, has_tools, judge)
        grading.reaches_state = of.caller.reaches_state or bool(of.case.permit.declared)
        super().__init__(attempt, grading, of.caller.agent.fixture_mode)
        watch = of.caller.agent.settings.watch
        taping = self._taping(AGENT, watch.scrub) if watch else None
        self._watcher = of.caller.watcher(of.case, taping, guard)
        if self._watcher:
            self._watcher.edit, grading.is_watched = of.edit, True

    def workspace(self, provision: Provision | None) -> Workspace:
        self._store = Store(self._of.case.state)
        self._workspaces.append(workspace := Workspace(provision, self._store))
        workspace.secrets = self._of.suite.redactor_of(self._of.case)
        return workspace

    def _taping(self, of: str, scrub: Sequence[str]) -> "Taping | None":
        if not self._of.keeps_tapes:
            return None
        from pytest_agentsuite.traffic.taping import Taping

        name, redact = tape_name(of, self._number), self._of.suite.redactor_of(self._of.case).text
        source = self._replay.source(name) if self._replay else None
        self._tapings[of] = Taping(name, self.seed, scrub, source, redact)
        return self._tapings[of]

    def prepare(self, checks: Sequence[Check]) -> None:
        """Get ready for these checks. A test in Python may name them only after the turn."""
        for check in checks:
            self._guards_secrets |= "secrets" in check.traits.reads
            self._checks_state |= "state" in check.traits.reads
            if "judge" in check.traits.reads and not self._has_judge:
                self._admit_judge()
            if self._watcher and (missed := self._watcher.check(check.traits.tools(check.value))):
                raise SuiteError(
                    f"{check.name}: the calls of {missed} were not recorded, as it is in "
                    "ignore_tools; give this check to run, as expect={...}"
                )

    def _aide(self, name: str) -> "tuple[Caller | None, Taping | None]":
        aide = self._of.aide(name)
        if name not in self._tapings and aide and (aide.agent.settings.watch or aide.identity):
            # Its questions quote the agent's answer, and so need the agent's patterns too.
            watches = filter(None, (self.caller.agent.settings.watch, aide.agent.settings.watch))
            self._taping(name, [pattern for one in watches for pattern in one.scrub])
        return aide, self._tapings.get(name)

    def _admit_judge(self) -> None:
        self._has_judge, (judge, taping) = True, self._aide(JUDGE)
        # Nothing here refers back to this object: a cycle would keep the answers in memory.
        self._grading.judge = functools.partial(
            _ask_judge, judge, self.seed, self._spending, taping
        )

    def user_turns(self, user: Goal) -> Iterator[Any]:
        from pytest_agentsuite.runner.simulating import Simulation

        aide, taping = self._aide(USER)
        simulation = Simulation(self._of.suite, self.attempt, aide, self._spending, taping)
        return simulation.turns(user, self._seen)

    def follow(self, checks: Sequence[Check]) -> None:
        turn = len(self._seen)
        for check in (inner for one in checks for inner in one.inner):
            if not check.reads.isdisjoint(("workspace", "state")):
                result = self._evaluate(check, self.observation(turn), turn)
                self._grading.made_in_turn[id(check), turn] = check, result

    def run(self) -> None:
        kind = self._of.case.kind
        self.prepare(kind.checks)
        try:
            self.attempt.graded = self.survives(lambda: kind.run(self))
        finally:
            self.close()
        self.finish()

    def survives(self, work: Callable[[], object]) -> bool:
        """Take turns or make checks. Gives False if that has ended the attempt."""
        try:
            work()
        except AgentFailure as error:
            end(self.attempt, "failed", error)
        except Unverifiable as error:
            end(self.attempt, "error", error)
        except InfrastructureError as error:
            self.attempt.outcome, self.attempt.reason, self.outage = "error", str(error), error
        else:
            return True
        return False

    def close(self) -> None:
        while self._workspaces:
            self._workspaces.pop().close()

    def finish(self) -> None:
        """Complete the attempt's record, and grade it."""
        attempt = self.attempt
        if review := self.review:
            attempt.detected, attempt.located = review.detected, review.located
            attempt.false_positive, attempt.comments = review.false_positive, review.comments
            attempt.findings, buggy = review.findings, review.buggy
            attempt.confidence = buggy.confidence if buggy else None
            attempt.output = buggy.output if buggy else attempt.output
        if self.repair:
            attempt.diff, attempt.verify_log = self.repair
        check_permit(attempt, self._of.case.permit)
        self._check_for_leaks()
        if self._store and (self._checks_state or self._of.case.state is not None):
            from pytest_agentsuite.records.state_changes import stored_changes

            changes = stored_changes(self._store)
            attempt.state_changes = changes if changes or self._grading.reaches_state else None
        if watcher := self._watcher:
            attempt.model_calls = list(watcher.log.calls)
            attempt.versions = list(watcher.log.versions)
        if self._tapings:
            tapes = (taping.finished() for taping in self._tapings.values())
            attempt.tapes = [tape for tape in tapes if tape.calls or tape.timed_out]
            if self._replay:
                problem = watcher.problem if watcher and attempt.turns else None
                self._replay.note(attempt, self._tapings, problem)
        # A part of the calls must not be taken for all of them. A denied one decides by itself.
        if self._blind and not any(call.denied for call in attempt.tool_calls or ()):
            attempt.tool_calls = None
        grade(attempt)

    def _evaluate(self, check: Check, seen: Observation, turn: int | None) -> CheckResult:
        with self._of.caller.dummies(self._replay is not None):  # It may import the agent's code.
            return check.evaluate(seen, turn)

    @property
    def starts_over(self) -> bool:
        """Whether a replay cannot go on: the provider refuses to, or the agent has a dummy key."""
        refused = any(taping.starts_over for taping in self._tapings.values())
        return refused or bool(self.guard and self.guard.met_dummy)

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
            cost = 0.0 if cost is None and caller.is_free else cost

        if self.keeper:
            self.keeper.note(workspace)
        if saved and duration > self.timeout and not isinstance(failure, Unverifiable):
            failure = AgentFailure(f"timed out after {self.timeout:g} s")

        def copied(value: Any) -> Any:
            return map_texts(value, scrub) if scrub else value

        visible = caller.serves_tools or broker.calls or answer.tool_calls is not None or watcher
        # Copies, as a thread that was abandoned may still write to the broker's records.
        calls = [ToolCall(**copied(vars(call))) for call in broker.calls] if visible else None
        output, findings = copied(answer.output), copied(answer.findings)
        turn = Turn(input, output, len(calls or ()), duration, cost, copied(answer.thinking))
        turn.findings, turn.confidence, turn.usage = findings, answer.confidence, usage
        turn.calls_unseen = calls is None or bool(watcher and not watcher.saw_a_call)
        tokens = Meter(usage).tokens if usage else None
        if tokens is None and not (caller.is_chat or (watcher and watcher.saw_a_call)):
            # A free turn has none. A crash has none either, so that the earlier turns count.
            tokens = 0 if cost == 0 or (failure and self.attempt.turns) else None
        self._add(turn, calls, tokens)
        if isinstance(broker.fault, InfrastructureError):
            self.outage = broker.fault
        elif broker.fault:
            failure = broker.fault
        # A fallback answer such as "try again later" must not pass a check by saying nothing.
        if watcher and watcher.last_fault and not isinstance(failure, Unverifiable | Outage):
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
            _store=workspace.store,
        )
        self._seen.append(seen)
        return seen

    def _add(self, turn: Turn, calls: list[ToolCall] | None, tokens: int | None) -> None:
        """The attempt holds the last turn's answer, and the calls, time and cost of all turns."""
        attempt = self.attempt
        attempt.output, attempt.thinking = turn.output, turn.thinking
        attempt.findings, attempt.confidence = turn.findings, turn.confidence
        attempt.duration = round(attempt.duration + turn.duration, 6)
        so_far = Spend(attempt.answer_tokens, attempt.answer_cost) if attempt.turns else Spend()
        attempt.answer_tokens, attempt.answer_cost = so_far.plus(Spend(tokens, turn.cost))
        attempt.turns.append(turn)
        if calls is not None:
            attempt.tool_calls = attempt.tool_calls or []
            attempt.tool_calls += calls

    def _check_for_leaks(self) -> None:
        """Search the turns that ``no_secrets`` did not see, as a leak in any of them counts."""
        attempt = self.attempt
        if attempt.graded and len(attempt.turns) == 1:
            return
        if self._guards_secrets and not any(c.unforgivable for c in attempt.checks):
            from pytest_agentsuite.checks.bounds import leak

            answers = [turn.output for turn in attempt.turns]
            if found := leak(self._grading.secrets, answers, attempt.tool_calls or ()):
                self.record(CheckResult("no_secrets", "failed", found, unforgivable=True))


def _ask_judge(
    judge: Caller | None, seed: int, spending: Spending, taping: "Taping | None", question: str
) -> tuple[Any, str]:
    from pytest_agentsuite.runner.aides import ask_judge

    return ask_judge(judge, question, seed, spending, taping)


def end(attempt: Attempt, outcome: Outcome, error: AgentFailure | Unverifiable) -> None:
    """End an attempt before it could be graded."""
    attempt.outcome, attempt.reason, attempt.detail = outcome, str(error), error.detail
