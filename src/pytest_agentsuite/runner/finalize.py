"""From attempts to a result: when to stop, what they add up to, and redacting them."""

from collections.abc import Callable

from pytest_agentsuite.agents.reply import Meter
from pytest_agentsuite.cases import Marks
from pytest_agentsuite.gate.sampling import Plan, Tally, decide
from pytest_agentsuite.records.result import Attempt, Result
from pytest_agentsuite.records.values import Bare, leaves
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.wording import shorten

_LONGEST_REASON = 400


def sample(result: Result, plan: Plan, attempt: Callable[[int], Attempt]) -> None:
    """Make attempts, numbered from 1, until the plan has a verdict, and record it in the result."""
    brief, decision = result.brief, None
    while decision is None:
        last = attempt(len(result.attempts) + 1)
        result.attempts.append(last)
        brief.tries += 1
        brief.passes += last.outcome == "passed"
        if last.outcome == "error" or any(check.unforgivable for check in last.checks):
            brief.outcome, brief.reason = last.outcome, last.reason
            break
        decision = decide(plan, Tally(brief.passes, brief.tries))
    else:
        brief.outcome = "error" if decision == "undecided" else decision
        brief.reason = _reason(result, plan, decision == "undecided")
    _add_up(result)


def _reason(result: Result, plan: Plan, undecided: bool) -> str:
    brief = result.brief
    if brief.passes == brief.tries:
        return ""
    failure = next(a.reason for a in reversed(result.attempts) if a.outcome == "failed")
    if brief.tries == 1:
        return failure
    now, before = f"{brief.passes}/{brief.tries}", plan.before
    tally = (
        f"passed {before.passes}/{before.attempts} before, {now} now" if before else f"passed {now}"
    )
    return f"{'undecided at the cap: ' if undecided else ''}{tally}; {failure}"


def _add_up(result: Result) -> None:
    brief, attempts, shown = result.brief, result.attempts, result.shown
    meter = Meter()
    for attempt in attempts:
        meter.add(attempt.usage, attempt.cost)
    brief.tokens, brief.cost = meter.tokens, meter.cost and round(meter.cost, 9)
    brief.duration = round(sum(attempt.duration for attempt in attempts) / len(attempts), 6)
    if shown:
        brief.confidence = shown.confidence
        brief.detected, brief.false_positive = shown.detected, shown.false_positive


def apply_quarantine(result: Result, marks: Marks) -> None:
    if not (quarantine := marks.quarantine):
        return
    brief = result.brief
    if quarantine.in_force:
        brief.quarantine = f"{quarantine.reason} (until {quarantine.until})"
    elif brief.outcome in ("failed", "error"):
        brief.reason = f"its quarantine expired after {quarantine.until}; {brief.reason}"


def _decimals(attempt: Attempt) -> list[str]:
    if type(attempt.output) is str and not (attempt.turns or attempt.tool_calls):
        return []
    evidence = [attempt.output, *(turn.output for turn in attempt.turns)]
    evidence += [[call.args, call.result] for call in attempt.tool_calls or ()]
    return sorted({str(value) for _, value in leaves(evidence) if isinstance(value, Bare)})


def redact(result: Result, redactor: Redactor) -> None:
    """In place. Nothing of a result is shortened, printed or stored before this."""
    text, data, brief = redactor.text, redactor.data, result.brief
    result.input = data(result.input)
    brief.reason = brief.reason and shorten(text(brief.reason), _LONGEST_REASON)
    brief.quarantine = brief.quarantine and text(brief.quarantine)
    for attempt in result.attempts:
        attempt.decimals = data(_decimals(attempt))
        attempt.reason, attempt.detail = text(attempt.reason), text(attempt.detail)
        attempt.output, attempt.findings = data(attempt.output), data(attempt.findings)
        attempt.usage, attempt.thinking = data(attempt.usage), data(attempt.thinking)
        for part in (*(attempt.tool_calls or ()), *attempt.turns):
            vars(part).update({name: data(value) for name, value in vars(part).items()})
        for check in attempt.checks:
            check.message, check.detail = text(check.message), text(check.detail)
            check.expected, check.actual = data(check.expected), data(check.actual)
