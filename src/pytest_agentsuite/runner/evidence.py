"""Redacting a repair's diff and the logs of an attempt, and cutting the logs to size."""

from pytest_agentsuite.records.result import Attempt, CheckResult
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.storage import patches

_LOG_START = 8_000
_LOG_END = 56_000
_GAP = "\n… {:,} characters left out …\n"


def own_detail(check: CheckResult, log: str | None) -> str:
    """A check's detail, without the log of ``verify`` that it may end with."""
    return check.detail.rstrip().removesuffix((log or "").strip()).rstrip()


def seal(attempt: Attempt, redactor: Redactor) -> None:
    """Logs are cut only after they are redacted, as half a secret is not recognised."""
    if attempt.detail:
        attempt.detail = _cut(redactor.text(attempt.detail))
    if diff := attempt.diff:
        attempt.diff = redactor.text(diff)
        if patches.read(attempt.diff).patch != patches.read(diff).patch:
            attempt.diff = patches.noted(attempt.diff, [patches.REDACTED])
    if log := attempt.verify_log:
        attempt.verify_log = _cut(redactor.text(log))
        for check in attempt.checks:
            if (own := own_detail(check, log)) != check.detail.rstrip():
                check.detail = f"{own}\n" * bool(own) + attempt.verify_log


def _cut(log: str) -> str:
    left_out = len(log) - _LOG_START - _LOG_END
    if left_out <= 2 * len(_GAP):  # A stored result may come through here again.
        return log
    return log[:_LOG_START] + _GAP.format(left_out) + log[-_LOG_END:]
