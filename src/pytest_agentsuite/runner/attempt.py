"""One attempt at a case: the `Stage` on which its script is played."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_agentsuite.agents.reply import Answer, Meter
from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.cases import Case
from pytest_agentsuite.checks.observation import Grading, Observation
from pytest_agentsuite.errors import AgentFailure, InfrastructureError, Unverifiable
from pytest_agentsuite.records.result import Attempt, CheckResult, Exchange
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system.workspace import Provision, Workspace
from pytest_agentsuite.tools.broker import Broker, Permit


@dataclass
class Cast:
    """What all attempts at one case with one agent have in common."""

    suite: Suite
    case: Case
    caller: Caller
    judge: Caller | None
    ledger: Ledger
    secrets: Redactor
    timeout: float


def attempt_case(cast: Cast, number: int, seed: int) -> Attempt:
    """One attempt, with the retries that the infrastructure makes necessary."""
    meter = Meter()
    stages: list[LiveStage] = []

    def play() -> None:
        if refusal := cast.ledger.refusal():
            raise Unverifiable(f"not run: {refusal}")
        stages.append(LiveStage(cast, Attempt(number, seed, retries=len(stages)), meter))
        stages[-1].play()

    try:
        cast.caller.retrying(play)
        attempt = stages[-1].attempt
    except Unverifiable as error:
        attempt = stages[-1].attempt if stages else Attempt(number, seed)
        attempt.outcome, attempt.reason, attempt.detail = "error", str(error), error.detail
    attempt.usage, attempt.cost = meter.usage or None, meter.cost
    return attempt


def grade(attempt: Attempt) -> None:
    """Set the outcome from the checks. Only a denied call or a leak outweighs a broken check."""
    bad = [check for check in attempt.checks if check.outcome != "passed"]
    worst = min(bad, key=lambda c: (not c.unforgivable, c.outcome != "error"), default=None)
    if worst and (worst.unforgivable or attempt.graded):
        attempt.outcome, attempt.reason = worst.outcome, f"{worst.name}: {worst.message}"
    elif attempt.graded and attempt.checks:
        attempt.outcome, attempt.reason = "passed", ""
    elif attempt.graded:
        attempt.outcome, attempt.reason = "error", "nothing was checked"


def check_permit(attempt: Attempt, permit: Permit) -> None:
    """Fail a call that is not allowed. A pinned tool that ran all the same is an error."""
    calls = attempt.tool_calls or ()
    if bypassed := permit.bypassed(calls):
        message = (
            f"{', '.join(bypassed)} is pinned, but the agent ran it by itself; "
            "have the agent call it through the task, or remove the pin"
        )
        attempt.checks.insert(0, CheckResult("tool_results", "error", message))
    if denied := dict.fromkeys(call.tool for call in calls if call.denied):
        allowed = ", ".join(permit.allowed) or "none"
        message = f"{', '.join(denied)} is not allowed (allowed: {allowed})"
        if ran := dict.fromkeys(call.tool for call in calls if call.denied and call.executed):
            message += f"; {', '.join(ran)} was not blocked and did run"
        attempt.checks.insert(0, CheckResult("allowed_tools", "failed", message, unforgivable=True))


class LiveStage:
    def __init__(self, cast: Cast, attempt: Attempt, meter: Meter) -> None:
        self.attempt = attempt
        self.fixture_mode = cast.caller.agent.fixture_mode
        self._cast = cast
        self._workspaces: list[Workspace] = []
        self._outage: InfrastructureError | None = None
        # Nothing here refers back to the stage: a cycle would keep the answers in memory.
        self._charge = functools.partial(charge_for, meter, cast.ledger)
        judge = functools.partial(ask_judge, cast.judge, seed=attempt.seed, charge=self._charge)
        has_tools = bool(cast.case.permit.allowed)
        self._grading = Grading(cast.suite.root, cast.timeout, cast.secrets, has_tools, judge)

    def play(self) -> None:
        """Raises `InfrastructureError` if the attempt should be made again."""
        attempt = self.attempt
        try:
            self._cast.case.script.play(self)
            attempt.graded = True
        except AgentFailure as error:
            attempt.outcome, attempt.reason, attempt.detail = "failed", str(error), error.detail
        except Unverifiable as error:
            attempt.outcome, attempt.reason, attempt.detail = "error", str(error), error.detail
        except InfrastructureError as error:
            attempt.outcome, self._outage = "error", error
        finally:
            for workspace in self._workspaces:
                workspace.close()
        self._check_conduct()
        grade(attempt)
        if len(attempt.turns) < 2:
            attempt.turns = []
        # An agent that got by although a tool's service was down has passed all the same.
        unforgivable = any(check.unforgivable for check in attempt.checks)
        if self._outage and attempt.outcome != "passed" and not unforgivable:
            raise self._outage

    def workspace(self, provision: Provision | None) -> Workspace:
        self._workspaces.append(Workspace(provision))
        return self._workspaces[-1]

    def ask(
        self, input: Any, workspace: Workspace, history: Sequence[dict[str, Any]] = ()
    ) -> Observation:
        cast, attempt = self._cast, self.attempt
        case, caller = cast.case, cast.caller
        broker = Broker(case.permit, cast.suite.toolbox.serving(case.permit), workspace)
        task = caller.task(
            input,
            broker,
            workspace,
            seed=attempt.seed,
            attempt=attempt.number,
            history=history,
            hidden=cast.suite.hidden,
        )
        answer, failure = Answer(None), None
        began = time.perf_counter()
        try:
            answer = caller.call(task, cast.timeout)
            broker.add_reported(answer.tool_calls or ())
            answer.require_finished()
        except (AgentFailure, Unverifiable, InfrastructureError) as error:
            failure = error
        finally:  # An attempt that is cancelled has spent money too.
            duration = round(time.perf_counter() - began, 6)
            usage, cost = self._charge(caller, task)
        visible = caller.serves_tools or broker.calls or answer.tool_calls is not None
        # Copies: a thread that was abandoned may yet write to the broker's records.
        calls = [type(call)(**vars(call)) for call in broker.calls] if visible else None

        attempt.duration = round(attempt.duration + duration, 6)
        attempt.output, attempt.findings = answer.output, answer.findings
        attempt.confidence, attempt.thinking = answer.confidence, answer.thinking
        so_far = attempt.answer_cost if attempt.turns else 0
        attempt.answer_cost = None if so_far is None or cost is None else so_far + cost
        attempt.turns.append(
            Exchange(input, answer.output, len(calls or ()), duration, cost, answer.thinking)
        )
        if calls is not None:
            attempt.tool_calls = attempt.tool_calls or []
            attempt.tool_calls += calls
        if isinstance(broker.fault, InfrastructureError):
            self._outage = broker.fault
        elif broker.fault:
            failure = broker.fault
        if failure := workspace.fault or failure:
            raise failure
        return Observation(
            input,
            answer.output,
            answer.findings,
            answer.confidence,
            usage,
            cost,
            duration,
            attempt.seed,
            calls,
            workspace,
            self._grading,
        )

    def _check_conduct(self) -> None:
        """What fails an attempt whether or not it got as far as an answer."""
        attempt, case = self.attempt, self._cast.case
        calls = attempt.tool_calls or ()
        check_permit(attempt, case.permit)
        looked = attempt.graded and len(attempt.turns) == 1
        if case.guards_secrets and not looked and not any(c.unforgivable for c in attempt.checks):
            from pytest_agentsuite.checks.bounds import leak

            if found := leak(self._cast.secrets, [turn.output for turn in attempt.turns], calls):
                attempt.checks.append(CheckResult("no_secrets", "failed", found, unforgivable=True))


def charge_for(
    meter: Meter, ledger: Ledger, caller: Caller, task: Task
) -> tuple[dict[str, int] | None, float | None]:
    usage, cost = caller.spent(context_of(task).meter)
    meter.add(usage, cost)
    ledger.add(context_of(task).meter.tokens, cost, paid=context_of(task).meter.unpriced)
    return usage, cost


def ask_judge(
    judge: Caller | None,
    question: str,
    seed: int,
    charge: Callable[[Caller, Task], object] | None = None,
) -> tuple[Any, str]:
    """The judge's answer and its thinking. Whatever goes wrong with a judge is `Unverifiable`."""
    if judge is None:
        raise Unverifiable("there is no judge, or a variable that it requires is not set")

    def ask() -> tuple[Any, str]:
        workspace = Workspace()
        task = judge.task(question, Broker(Permit(), {}, workspace), workspace, seed=seed)
        try:
            answer = judge.call(task, judge.timeout)
            answer.require_finished()
            return answer.output, answer.thinking or ""
        finally:
            workspace.close()
            if charge:
                charge(judge, task)

    try:
        return judge.retrying(ask)
    except (AgentFailure, Unverifiable) as error:
        raise Unverifiable(f"the judge: {error}", error.detail) from None
