"""Replaying a case: what its attempts are answered from, and when they may go live."""

import copy
from collections.abc import Mapping

from pytest_agentsuite.errors import AgentFailure, SuiteError, Unverifiable, no_key
from pytest_agentsuite.records.result import Attempt, Key
from pytest_agentsuite.records.run import Baseline
from pytest_agentsuite.records.tape import AGENT, JUDGE
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.suite.keys import Keys
from pytest_agentsuite.traffic.taping import Source, Taping


class Replay:
    """A case's transcript in the baseline."""

    def __init__(self, baseline: Baseline, key: Key, redactor: Redactor, *, only: bool) -> None:
        self.only = only
        self.recorded: Attempt | None = None
        self._redactor = redactor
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
        failure = failure and failure.removeprefix("as recorded: ")
        return Source(tape, self.only, self._lack, failure, self._redactor.text)

    def note(
        self, attempt: Attempt, tapings: Mapping[str, Taping], problem: Exception | None
    ) -> None:
        """Record how far the attempt was replayed. ``problem`` is what its watcher ended it for."""
        if own := tapings.get(AGENT):
            attempt.replayed, attempt.miss = bool(own.played and not own.miss), own.miss
        if self.only and self.recorded and isinstance(problem, AgentFailure):
            # A known failure that was not played to its end keeps the tapes that lead there.
            attempt.replayed, attempt.tapes = True, copy.deepcopy(self.recorded.tapes)
        if (judge := tapings.get(JUDGE)) and judge.miss:
            attempt.miss = attempt.miss or f"the judge: {judge.miss}"


class KeyGuard:
    """Keeps one attempt from making a live call with a dummy key, or on a spent budget."""

    def __init__(self, keys: Keys | None, refusal: str | None) -> None:
        """With a ``refusal``, no call at all may be live."""
        self._keys, self._refusal = keys, refusal
        self.dummy: str | None = None
        """The variable whose dummy was in a request."""
        self.met_dummy = False
        """That request had to go live. Without the dummy, the agent may find a key of its own."""

    def __call__(self, url: str, headers: Mapping[str, str], live: bool) -> None:
        if live and self._refusal:
            raise Unverifiable(self._refusal)
        if self._keys and (dummy := self._keys.dummy_in([url, *headers.values()])):
            self.dummy, self.met_dummy = dummy, self.met_dummy or live
            if live:
                raise Unverifiable(no_key(dummy))

    @staticmethod
    def found_no_key(attempt: Attempt) -> bool:
        """Whether an agent that got no dummy called no model, or was turned away by each."""
        errors = [call.error or "" for call in attempt.model_calls or ()]
        return all(error.startswith(("HTTP 401", "HTTP 403")) for error in errors)
