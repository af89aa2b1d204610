"""Making an attempt's checks on its turns, be they live or stored."""

import dataclasses
from collections.abc import Sequence

from pytest_agentsuite.cases import FixtureMode, Repair, Review
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import Grading, Observation
from pytest_agentsuite.records.result import Attempt, CheckResult
from pytest_agentsuite.system.workspace import Provision, Workspace


class BaseAsker:
    """The part of an `Asker` that is the same for a live attempt and a stored one."""

    def __init__(self, attempt: Attempt, grading: Grading, fixture_mode: FixtureMode) -> None:
        self.seed, self.timeout, self.fixture_mode = attempt.seed, grading.timeout, fixture_mode
        self.review: Review | None = None
        self.repair: Repair | None = None
        self.attempt = attempt
        self._grading = grading
        self._seen: list[Observation] = []
        """Each turn by itself."""
        self._blind = False
        """The tool calls of some turn are unknown."""

    def workspace(self, provision: Provision | None) -> Workspace:
        return Workspace(provision)

    def observation(self, turn: int | None) -> Observation:
        """The turn with this number. With no number, all turns as one."""
        attempt, turns = self.attempt, self._seen[:turn]
        if len(turns) == 1:
            return turns[0]
        seen = dataclasses.replace(turns[-1], _turns=turns)
        if turn is None:
            calls = None if self._blind else attempt.tool_calls
            seen = dataclasses.replace(
                seen, duration=attempt.duration, cost=attempt.answer_cost, _calls=calls
            )
        return seen

    def follow(self, checks: Sequence[Check]) -> None:
        """A stored attempt has no workspace or state of its earlier turns to show."""

    def check(self, checks: Sequence[Check], turn: int | None = None) -> None:
        for check in checks:
            self.record(self._evaluate(check, self.observation(turn), turn))

    def record(self, result: CheckResult) -> None:
        self.attempt.checks.append(result)

    def _evaluate(self, check: Check, seen: Observation, turn: int | None) -> CheckResult:
        return check.evaluate(seen, turn)
