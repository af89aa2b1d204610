"""What a case is replayed from: its transcript in the baseline."""

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Attempt, Key
from pytest_agentsuite.records.run import Baseline
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.traffic.taping import Source


class Replay:
    def __init__(self, baseline: Baseline, key: Key, redactor: Redactor, *, only: bool) -> None:
        self.only = only
        self._redactor = redactor
        self._recorded: Attempt | None = None
        self._lack = "the baseline has no transcript of this case"
        try:
            result = baseline.transcripts.get(key) if baseline.transcripts else None
        except SuiteError as error:
            self._lack = str(error)
        else:
            if result and result.shown:
                self._recorded, self._lack = result.shown, "its transcript has no such calls"

    @property
    def seed(self) -> int | None:
        """The recorded attempt's, so that tools which use it give the same results again."""
        return self._recorded.seed if self._recorded and self._recorded.tapes else None

    def source(self, of: str) -> Source:
        recorded = self._recorded
        tape = recorded.tape(of) if recorded else None
        failure = recorded.reason if recorded and recorded.outcome == "failed" else None
        return Source(tape, self.only, self._lack, failure, self._redactor.text)
