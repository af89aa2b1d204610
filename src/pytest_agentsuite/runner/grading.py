"""From an attempt's calls and checks to its outcome."""

from pytest_agentsuite.checks.evaluate import worst
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.result import Attempt, CheckResult
from pytest_agentsuite.tools.broker import Permit


def check_permit(attempt: Attempt, permit: Permit) -> None:
    """Fail a call that is not allowed. A pinned tool that really ran is an error."""
    if not (calls := attempt.tool_calls):
        return
    try:
        bypassed = permit.bypassed(calls)
    except Unverifiable as error:  # A pattern in a pin's args took too long.
        bypassed = []
        attempt.checks.insert(0, CheckResult("tool_results", "error", str(error)))
    if bypassed:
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


def grade(attempt: Attempt) -> None:
    """Set the outcome from the checks."""
    if (bad := worst(attempt.checks)) and (bad.unforgivable or attempt.graded):
        attempt.outcome, attempt.reason = bad.outcome, f"{bad.name}: {bad.message}"
    elif attempt.graded and attempt.checks:
        attempt.outcome, attempt.reason = "passed", ""
    elif attempt.graded:
        attempt.outcome, attempt.reason = "error", "nothing was checked"
