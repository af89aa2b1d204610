"""Reading what pytest saw of an item as one of our outcomes."""

import pytest

from pytest_agentsuite.model.errors import SuiteError, describe
from pytest_agentsuite.model.result import Outcome
from pytest_agentsuite.runtime.faults import as_infrastructure
from pytest_agentsuite.session.items import CaseItem


def error_of(report: pytest.TestReport, call: pytest.CallInfo[None]) -> BaseException | None:
    """What was raised. A plugin can also fail a report without raising, as pytest-check does."""
    error = call.excinfo.value if call.excinfo else None
    if error is not None and not (report.failed and isinstance(error, pytest.skip.Exception)):
        return error
    if (report.failed and not is_strict_xpass(report)) or (
        report.skipped and hasattr(report, "wasxfail")
    ):
        return FailedByPlugin(report)
    return None


class FailedByPlugin(Exception):
    def __init__(self, report: pytest.TestReport) -> None:
        said = report.longreprtext.strip() if report.longrepr else ""
        super().__init__(f"a plugin or conftest.py failed it{': ' if said else ''}{said}")


def is_strict_xpass(report: pytest.TestReport) -> bool:
    """Whether the report failed only because the test passed under a strict ``xfail`` mark."""
    return isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS(strict)]")


def of_phase(item: pytest.Item, when: str, error: BaseException | None) -> tuple[Outcome, str]:
    """Only an ordinary test's own body can fail. What else goes wrong is an error."""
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
    if isinstance(error, SuiteError):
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
