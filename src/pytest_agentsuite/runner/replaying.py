"""What a case's attempts are replayed from."""

import copy
from collections.abc import Mapping

from pytest_agentsuite.errors import AgentFailure, SuiteError
from pytest_agentsuite.records.result import Attempt, Key
from pytest_agentsuite.records.run import Baseline
from pytest_agentsuite.records.tape import AGENT, AIDES
from pytest_agentsuite.traffic.taping import AS_RECORDED, Source, Taping


class Replay:
    """A case's transcript in the baseline."""

    def __init__(self, baseline: Baseline, key: Key, *, only: bool) -> None:
        self.only = only
        self.recorded: Attempt | None = None
        self._lack = "the baseline has no transcript of this case"
        try:
            result = baseline.transcripts.get(key) if baseline.transcripts else None
        except SuiteError as error:
            self._lack = str(error)
        else:
            if result and result.shown:
                self.recorded, self._lack = result.shown, "its transcript has no such calls"

    def source(self, of: str) -> Source:
        recorded = self.recorded
        tape = recorded.tape(of) if recorded else None
        failure = recorded.reason if recorded and recorded.outcome == "failed" else None
        failure = failure and failure.removeprefix(AS_RECORDED)
        return Source(tape, self.only, self._lack, failure)

    def note(
        self, attempt: Attempt, tapings: Mapping[str, Taping], problem: Exception | None
    ) -> None:
        """Record how far the attempt was replayed. ``problem`` is what its watcher ended it for."""
        if own := tapings.get(AGENT):
            attempt.replayed, attempt.miss = bool(own.played and not own.miss), own.miss
        if self.only and self.recorded and isinstance(problem, AgentFailure):
            # A known failure that was not played to its end keeps the tapes that lead there.
            attempt.replayed, attempt.tapes = True, copy.deepcopy(self.recorded.tapes)
        for name, taping in tapings.items():
            if name in AIDES and taping.miss:
                attempt.miss = attempt.miss or f"the {AIDES[name]}: {taping.miss}"
