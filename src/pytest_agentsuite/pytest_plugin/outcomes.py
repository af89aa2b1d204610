"""Turning pytest's reports into our outcomes and back, and reading pytest-timeout's settings.

We change the report and not the exit status, which keeps ``-x``, ``--lf`` and JUnit right.
"""

import os
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.errors import SuiteError, Unverifiable, describe
from pytest_agentsuite.faults import as_infrastructure
from pytest_agentsuite.gate.verdict import Shown
from pytest_agentsuite.pytest_plugin.collection import CaseItem
from pytest_agentsuite.records.result import Brief, Outcome
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.wording import inert


@dataclass(slots=True)
class Finished:
    """A result that has been redacted, compared and encoded."""

    brief: Brief
    shown: Shown
    explanation: str
    row: str | None
    """None once it has been handed over, so that no answer stays in memory."""


def error_of(report: pytest.TestReport, call: pytest.CallInfo[None]) -> BaseException | None:
    """What was raised. A plugin can also fail a report without raising, as pytest-check does."""
    error = call.excinfo.value if call.excinfo else None
    if error is not None and not (report.failed and isinstance(error, pytest.skip.Exception)):
        return error
    if (report.failed and not compat.is_strict_xpass(report)) or (
        report.skipped and hasattr(report, "wasxfail")
    ):
        return FailedByPlugin(report)
    return None


class FailedByPlugin(Exception):
    def __init__(self, report: pytest.TestReport) -> None:
        said = report.longreprtext.strip() if report.longrepr else ""
        super().__init__(f"a plugin or conftest.py failed it{': ' if said else ''}{said}")


def of_phase(item: pytest.Item, when: str, error: BaseException | None) -> tuple[Outcome, str]:
    """The outcome of a phase. Only a marked test's own body can fail; the rest is an error."""
    if error is None:
        return "passed", ""
    if isinstance(error, pytest.skip.Exception):
        return "skipped", f"skipped: {error.msg}"
    if isinstance(error, pytest.xfail.Exception) and when == "setup":
        return "skipped", f"skipped by xfail: {error.msg}"
    if when == "call" and not isinstance(item, CaseItem):
        return of_body(error)
    said = str(error) if isinstance(error, FailedByPlugin) else describe(error)
    return "error", f"{when} failed: {said}"


def of_body(error: BaseException) -> tuple[Outcome, str]:
    """What an exception from the test's own body means."""
    if isinstance(error, FailedByPlugin):
        return "failed", str(error)
    if isinstance(error, SuiteError | Unverifiable):
        return "error", str(error)
    if fault := as_infrastructure(error):
        return "error", str(fault) or describe(error)
    return "failed", describe(error)


def expects_failure(item: pytest.Item) -> bool:
    """Whether an ``xfail`` mark applies. A condition given as text counts as false."""
    for mark in item.iter_markers("xfail"):
        conditions = mark.args or (mark.kwargs.get("condition", True),)
        if any(condition and not isinstance(condition, str) for condition in conditions):
            return not item.config.option.runxfail
    return False


def show(report: pytest.TestReport, shown: Shown, brief: Brief) -> None:
    if shown == "xfailed":
        label = "quarantined" if brief.quarantine else brief.change or "known failure"
        report.outcome, report.wasxfail = "skipped", inert(f"{label}: {brief.reason}")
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
    if crash := compat.crash_of(longrepr):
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
        crash = compat.crash_of(longrepr)
        headline = redactor.text(crash.message) if crash else ""
        path, line, _ = report.location or (report.fspath, 0, "")
        report.longrepr = plain_failure(cleaned, headline, path, (line or 0) + 1)


_SETTINGS = pytest.StashKey[Any]()


class Timeouts:
    def __init__(self, config: pytest.Config) -> None:
        self._general = None
        if config.pluginmanager.has_plugin("timeout"):
            given = (
                config.option.timeout,
                os.environ.get("PYTEST_TIMEOUT"),
                config.getini("timeout"),
            )
            self._general = float(next((value for value in given if value not in (None, "")), 0))

    def seconds(self, item: CaseItem, default: float) -> float:
        """The case's time limit.

        The marker replaces the default; ``--timeout`` only shortens it.
        """
        own, marker = item.case.timeout, item.get_closest_marker("timeout")
        marked = marker and (marker.args[0] if marker.args else marker.kwargs.get("timeout"))
        if marked is not None:
            return min(filter(None, (own, float(marked))), default=default)
        return min(filter(None, (own or default, self._general)))

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        item.stash[_SETTINGS] = settings

    def pause(self, item: pytest.Item) -> None:
        """Stop pytest-timeout's timer, which would also count a case's retries and queueing."""
        if _SETTINGS in item.stash:
            item.config.hook.pytest_timeout_cancel_timer(item=item)

    def restart(self, item: pytest.Item) -> None:
        """Start the timer again, for a teardown or a further attempt. It fires only once."""
        if _SETTINGS in item.stash:
            self.pause(item)
            item.config.hook.pytest_timeout_set_timer(item=item, settings=item.stash[_SETTINGS])
