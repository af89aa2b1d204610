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
    """Make attempts, numbered from 1, until the plan has a verdict, and score the result by it."""
    score, decision = result.score, None
    while decision is None:
        last = attempt(len(result.attempts) + 1)
        result.attempts.append(last)
        score.tries += 1
        score.passes += last.outcome == "passed"
        if last.outcome == "error" or any(check.unforgivable for check in last.checks):
            score.outcome, score.reason = last.outcome, last.reason
            break
        decision = decide(plan, Tally(score.passes, score.tries))
    else:
        score.outcome = "error" if decision == "undecided" else decision
        score.reason = _reason(result, plan, decision == "undecided")
    _add_up(result)


def _reason(result: Result, plan: Plan, undecided: bool) -> str:
    score = result.score
    if score.passes == score.tries:
        return ""
    failure = next(a.reason for a in reversed(result.attempts) if a.outcome == "failed")
    if score.tries == 1:
        return failure
    now, before = f"{score.passes}/{score.tries}", plan.before
    tally = (
        f"passed {before.passes}/{before.attempts} before, {now} now" if before else f"passed {now}"
    )
    return f"{'undecided at the cap: ' if undecided else ''}{tally}; {failure}"


def _add_up(result: Result) -> None:
    score, attempts, shown = result.score, result.attempts, result.shown
    meter = Meter()
    for attempt in attempts:
        meter.add(attempt.usage, attempt.cost)
    score.tokens, score.cost = meter.tokens, meter.cost and round(meter.cost, 9)
    score.duration = round(sum(attempt.duration for attempt in attempts) / len(attempts), 6)
    if shown:
        score.confidence = shown.confidence
        score.detected, score.false_positive = shown.detected, shown.false_positive


def apply_quarantine(result: Result, marks: Marks) -> None:
    if not (quarantine := marks.quarantine):
        return
    score = result.score
    if quarantine.in_force:
        score.quarantine = f"{quarantine.reason} (until {quarantine.until})"
    elif score.outcome in ("failed", "error"):
        score.reason = f"its quarantine expired after {quarantine.until}; {score.reason}"


def _decimals(attempt: Attempt) -> list[str]:
    if type(attempt.output) is str and not (attempt.turns or attempt.tool_calls):
        return []
    evidence = [attempt.output, *(turn.output for turn in attempt.turns)]
    evidence += [[call.args, call.result] for call in attempt.tool_calls or ()]
    return sorted({str(value) for _, value in leaves(evidence) if isinstance(value, Bare)})


def redact(result: Result, redactor: Redactor) -> None:
    """In place. Nothing of a result is shortened, printed or stored before this."""
    text, data, score = redactor.text, redactor.data, result.score
    result.input = data(result.input)
    score.reason = score.reason and shorten(text(score.reason), _LONGEST_REASON)
    score.quarantine = score.quarantine and text(score.quarantine)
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
