"""Grading a stored attempt again: the case runs as usual, but its answers come from the record."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_agentsuite.cases import Case, FixtureMode, Goal
from pytest_agentsuite.checks.bounds import leak
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import (
    Grading,
    NotStored,
    Observation,
    earlier_turns,
    known_calls,
)
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.result import Attempt, CheckResult, Turn
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.records.state import Store
from pytest_agentsuite.records.state_changes import rebuilt
from pytest_agentsuite.records.tape import JUDGE
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.runner.aides import ask_judge
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Caller, Spending
from pytest_agentsuite.runner.checking import BaseAsker
from pytest_agentsuite.runner.grading import check_permit, grade
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system.workspace import Workspace

if TYPE_CHECKING:
    from pytest_agentsuite.traffic.taping import Taping

GIVEN_CHANGED = "what the agent is given has changed"


class Staleness(NamedTuple):
    """Why something stored can no longer be trusted. None where it can."""

    of_check: Callable[[Check], str | None]
    of_cost: str | None


class _TooFewTurns(Exception):
    """The case asks more often than the stored attempt answered."""


class StoredAsker(BaseAsker):
    def __init__(
        self,
        old: Attempt,
        case: Case,
        suite: Suite,
        judge: Caller | None,
        ledger: Ledger,
        stale: Staleness,
    ) -> None:
        self.kept: Counter[str] = Counter()
        """By name, the checks that kept their stored results."""
        self._old, self._case, self._stale = old, case, stale
        self._knows_usage_by_turn = any(turn.usage for turn in old.turns)
        spending = Spending(ledger)
        self._meter = spending.paid
        self._meter.add(old.usage, old.cost)
        self._taping = taping = _judge_taping(old, case, suite, judge)

        def ask(question: str) -> tuple[Any, str]:
            if refusal := ledger.refusal():
                raise Unverifiable(f"the judge was not asked: {refusal}")
            return ask_judge(judge, question, old.seed, spending, taping)

        calls = old.tool_calls and [
            dataclasses.replace(call, denied=call.denied or not case.permit.allows(call.tool))
            for call in old.tool_calls
        ]
        only = Turn(case.input, old.output, len(calls or ()), old.duration, old.answer_cost)
        self._turns, self._calls_taken = iter(old.turns or [only]), 0
        timeout, has_tools = (
            case.timeout or suite.config.settings.timeout,
            bool(case.permit.allowed),
        )
        grading = Grading(suite.root, timeout, suite.secrets_of(case), has_tools, ask, True)
        grading.is_watched = old.model_calls is not None
        super().__init__(
            dataclasses.replace(old, tool_calls=calls, checks=[]), grading, FixtureMode()
        )

    def run(self, *, edited: bool) -> Attempt:
        """``edited`` says that the case has changed since the attempt was made."""
        attempt, case = self.attempt, self._case
        # The stored input of a conversation is a list, and so equals one input that is a list.
        try:
            case.kind.run(self)
        except _TooFewTurns:
            return refused(attempt.number, GIVEN_CHANGED)
        if next(self._turns, None):
            return refused(attempt.number, GIVEN_CHANGED)
        if case.checks_on("secrets") and not any(check.unforgivable for check in attempt.checks):
            more = _leaks(self._old, self._grading.secrets, edited=edited)
            attempt.checks += [check for check in more if check not in attempt.checks]
        check_permit(attempt, case.permit)
        grade(attempt)
        attempt.usage, attempt.cost = self._meter.usage or None, self._meter.cost
        self._replace_judge_tape()
        return attempt

    def _replace_judge_tape(self) -> None:
        """The tape must hold what the judge said of today's rubrics, and nothing else."""
        attempt, new = self.attempt, self._taping and self._taping.finished()
        if (new and new.calls) or not any(
            c.name in self.kept for c in self._case.kind.checks if "judge" in c.reads
        ):
            attempt.tapes = [tape for tape in attempt.tapes if tape.of != JUDGE]
            attempt.tapes += [new] if new and new.calls else []

    def ask(
        self,
        input: Any,
        workspace: Workspace,
        history: Sequence[dict[str, Any]] = (),
        scrub: Callable[[str], str] | None = None,
    ) -> Observation:
        old, calls, first = self._old, self.attempt.tool_calls, self._calls_taken
        if not (turn := next(self._turns, None)):
            raise _TooFewTurns
        self._calls_taken += turn.calls
        is_last = len(self._seen) + 1 >= len(old.turns)
        seen = Observation(
            turn.input,
            turn.output,
            old.findings if is_last else turn.findings,
            old.confidence if is_last else turn.confidence,
            turn.usage if self._knows_usage_by_turn else _usage_if_live(old),
            turn.cost,
            turn.duration,
            old.seed,
            None if turn.calls_unseen else calls and calls[first : self._calls_taken],
            None,
            self._grading,
            _store=self._last_state() if is_last else None,
        )
        self._seen.append(seen)
        return seen

    def _last_state(self) -> Store | None:
        changes = self._old.state_changes
        if changes is None or MASK in as_text(changes):
            return None
        return rebuilt(self._case.state, changes)

    def user_turns(self, user: Goal) -> Iterator[Any]:
        return (turn.input for turn in self._old.turns)

    def _evaluate(self, check: Check, seen: Observation, turn: int | None) -> CheckResult:
        problem = self._stale.of_cost if "cost" in check.reads else None
        try:
            if not problem:
                _refuse_redacted(check, seen)
                return check.evaluate(seen, turn)
        except NotStored as lack:
            same = (check.name, turn, check.definition)
            kept = [c for c in self._old.checks if (c.name, c.turn, c.definition) == same]
            if not (stale := self._stale.of_check(check) if kept else "is new or edited"):
                self.kept[check.name] += 1
                return kept[0]
            problem = f"{stale}, and {'it ' * bool(kept)}{lack}"
        return CheckResult(check.name, "error", f"{problem}; run the case again", turn=turn)


def _judge_taping(old: Attempt, case: Case, suite: Suite, judge: Caller | None) -> "Taping | None":
    watch = judge and judge.agent.settings.watch
    if not (judge and (watch or judge.identity) and case.checks_on("judge")):
        return None
    from pytest_agentsuite.traffic.taping import Taping

    scrub = watch.scrub if watch else ()
    taping = Taping(JUDGE, old.seed, scrub, None, suite.redactor_of(case).text)
    if old.tapes:  # Its questions quote an answer of that day.
        taping.tape.days = old.tapes[0].days
    return taping


def _usage_if_live(old: Attempt) -> dict[str, int] | None:
    """A replayed call is not in the attempt's usage, but a check must still count it."""
    if not (old.if_live and old.model_calls):
        return old.usage
    meter = Meter()
    for call in old.model_calls:
        meter.add(call.usage, None)
    return meter.usage or None


def refused(number: int, why: str) -> Attempt:
    """An attempt that the stored run cannot stand in for."""
    return Attempt(number, 0, "error", f"{why}; run it again")


def _leaks(old: Attempt, secrets: Redactor, *, edited: bool) -> list[CheckResult]:
    """What today's secrets show in any turn, or else what the run found before it redacted."""
    answers = [old.output, old.findings, *(turn.output for turn in old.turns)]
    calls = old.tool_calls or ()
    if found := leak(secrets, answers, calls):
        return [CheckResult("no_secrets", "failed", found, unforgivable=True)]
    kept = [c for c in old.checks if c.name == "no_secrets" and c.outcome != "passed"]
    if not kept and edited and MASK in as_text([answers, [call.args for call in calls]]):
        problem = "the case is edited, and a new secret may be in what was redacted; run it again"
        return [CheckResult("no_secrets", "error", problem)]
    return kept


def _refuse_redacted(check: Check, seen: Observation) -> None:
    reads = check.reads
    is_users = "code" in reads  # It may look at seen.turns.
    for turn in [seen, *(earlier_turns(seen) if "turns" in reads or is_users else ())]:
        if "answer" in reads and MASK in as_text(turn.output):
            raise NotStored("needs the unredacted answer")
        if "calls" in reads and MASK in as_text([*map(vars, known_calls(turn))]):
            raise NotStored("needs the unredacted tool calls")
