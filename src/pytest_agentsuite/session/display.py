"""Making pytest's report say what the gate's table says.

Changing the report, rather than the exit status, keeps ``-x``, ``--lf`` and JUnit right.
"""

from typing import Any

import pytest

from pytest_agentsuite.gate.verdict import Shown
from pytest_agentsuite.model.result import Score
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.reports.text import inert


def show(report: pytest.TestReport, shown: Shown, score: Score) -> None:
    if shown == "xfailed":
        label = "quarantined" if score.quarantine else score.change or "known failure"
        report.outcome, report.wasxfail = "skipped", inert(f"{label}: {score.reason}")
    elif shown in ("failed", "error"):
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)
        if shown == "error" and report.when == "call":
            report.when = "setup"  # Only outside the call do pytest and JUnit say "error".


def plain_failure(text: str, headline: str, file: str, line: int) -> Any:
    """A report's ``longrepr`` with no traceback, and with its own line for the short summary."""
    try:
        raise AssertionError(text)
    except AssertionError:
        longrepr = pytest.ExceptionInfo.from_current().getrepr(style="value", chain=False)
    if crash := longrepr.reprcrash:
        crash.path, crash.lineno, crash.message = file, line, inert(headline)
    return longrepr


def scrub(report: pytest.TestReport | pytest.CollectReport, redactor: Redactor) -> None:
    """Redact what pytest captured, and a traceback that pytest rendered."""

    def clean(text: str) -> str:
        return inert(redactor.text(text))

    report.sections = [(title, clean(text)) for title, text in report.sections]
    if reason := vars(report).get("wasxfail"):
        vars(report)["wasxfail"] = clean(reason)
    if hasattr(context := vars(report).get("context"), "kwargs"):  # A subtest's name. It is frozen.
        msg, kwargs = context.msg, context.kwargs  # type: ignore[union-attr]
        object.__setattr__(context, "msg", msg and clean(str(msg)))
        object.__setattr__(context, "kwargs", redactor.data(dict(kwargs)))
    longrepr = report.longrepr
    if isinstance(longrepr, tuple):
        report.longrepr = (longrepr[0], longrepr[1], clean(longrepr[2]))
    elif longrepr and (cleaned := clean(text := str(longrepr))) != text:
        crash = getattr(longrepr, "reprcrash", None)
        headline = redactor.text(crash.message) if crash else ""
        path, line, _ = report.location or (report.fspath, 0, "")
        report.longrepr = plain_failure(cleaned, headline, path, (line or 0) + 1)
