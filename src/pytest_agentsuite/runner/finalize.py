"""From attempts to a result: when to stop, what they add up to, and what may be stored."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from pytest_agentsuite.cases import Marks
from pytest_agentsuite.gate.compare import change_of
from pytest_agentsuite.gate.sampling import Plan, decide
from pytest_agentsuite.records.result import AT_MAX_TURNS, Attempt, Result
from pytest_agentsuite.records.run import Baseline
from pytest_agentsuite.records.setup import setups_of
from pytest_agentsuite.records.spend import Meter, note_per_attempt, note_replay
from pytest_agentsuite.records.values import Bare, leaves
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.runner.evidence import seal
from pytest_agentsuite.wording import shorten

_LONGEST_REASON = 400
_SCORE_DIGITS = 4
_TOKENS = ("logprobs", "logprobsResult")
_NEVER_REDACTED = {
    *("case", "agent", "area", "file", "line", "name", "definition", "given"),
    *("outcome", "change", "passes", "tries", "tokens", "number", "seed", "retries"),
    *("turn", "failed_turn", "maybe_earlier", "calls_before", "mark", "failed_at"),
    *("of", "days", "head", "kept", "back", "status", "gist"),
    *("per_attempt", "answer_tokens", "ended_by", "turn_count", "check_count", "at_max_turns"),
    "comments",
}
"""Names, fingerprints and counts, by which results are matched. None comes from an agent."""


def sample(
    result: Result, plan: Plan, attempt: Callable[[int], Attempt], *, live: bool = True
) -> None:
    """Make attempts, numbered from 1, until the plan has a verdict, and record it in the result.

    A replayed attempt decides alone, unless it fails and ``live`` ones are to confirm that.
    """
    brief, decision = result.brief, None
    brief.mark = "critical" if plan.critical else "flaky" if plan.flaky_attempts else None
    while decision is None:
        last = attempt(len(result.attempts) + 1)
        result.attempts.append(last)
        is_final = last.is_final
        if last.replayed and last.outcome == "failed" and live and plan.doubts and not is_final:
            continue
        brief.add_try(passed=last.outcome == "passed")
        if is_final or last.replayed:
            brief.outcome, brief.reason = last.outcome, last.reason
            if (
                last.outcome == "error"
                and (first := result.attempts[0]).replayed
                and first is not last
            ):
                brief.reason += f"; it is rerun as its replay failed: {first.reason}"
            break
        decision = decide(plan, brief.tally)
    else:
        brief.outcome, brief.reason = decision, _reason(result, plan)
    _add_up(result)


def _reason(result: Result, plan: Plan) -> str:
    now, before = result.brief.tally, plan.before
    if not now.failures:
        return ""
    failure = next(a.reason for a in reversed(result.attempts) if a.outcome == "failed")
    if now.attempts == 1:
        return failure
    if before is None:
        return f"passed {now}; {failure}"
    recorded = f" ({before.recorded} when recorded)" if before.recorded else ""
    return f"passed {before.tally} before{recorded}, {now} now; {failure}"


def _add_up(result: Result) -> None:
    brief, attempts, shown = result.brief, result.attempts, result.shown
    meter = Meter()
    for attempt in attempts:
        meter.add(attempt.usage, attempt.cost)
    brief.tokens, brief.cost = meter.tokens, meter.cost and round(meter.cost, 9)
    brief.duration = round(sum(attempt.duration for attempt in attempts) / len(attempts), 6)
    if attempts[0].replayed or attempts[0].miss or attempts[0].if_live:
        note_replay(brief, attempts)
    note_per_attempt(brief, attempts)
    brief.score = _score(attempts)
    for attempt in attempts:
        if attempt.tapes and attempt is not shown:
            attempt.tapes = []
    tries = [attempt for attempt in attempts if not attempt.replayed] or attempts
    brief.at_max_turns = sum(attempt.ended_by == "max_turns" for attempt in tries)
    if shown:
        if shown.ended_by == "max_turns" and brief.outcome == "failed":
            brief.reason = AT_MAX_TURNS + brief.reason
        brief.confidence = shown.confidence
        brief.detected, brief.false_positive = shown.detected, shown.false_positive
        brief.located, brief.comments = shown.located, shown.comments


def _score(attempts: Sequence[Attempt]) -> float | None:
    """The mean of the attempts' means. One that crashed, or failed with no score, counts as 0."""
    if all(check.score is None for attempt in attempts for check in attempt.checks):
        return None
    means = []
    for attempt in [one for one in attempts if not one.replayed] or attempts:
        scores = [check.score for check in attempt.checks if check.score is not None]
        if scores and attempt.graded:
            means.append(math.fsum(scores) / len(scores))
        elif attempt.outcome == "failed":
            means.append(0.0)
    return round(math.fsum(means) / len(means), _SCORE_DIGITS) if means else None


def finalize(
    result: Result, marks: Marks | None, redactor: Redactor, baseline: Baseline | None
) -> Result:
    """Make a result ready to be stored or shown, in place. Every result comes through here.

    With no ``marks``, a stored result keeps the quarantine that it had.
    """
    brief = result.brief
    if brief.outcome not in ("passed", "failed"):
        brief.score = None
    if not result.attempts:  # A regrade may have dropped them.
        brief.at_max_turns = 0
    if marks is not None:
        brief.quarantine = marks.excuse
        if marks.quarantine and not marks.excuse and brief.outcome in ("failed", "error"):
            brief.reason = f"its quarantine expired after {marks.quarantine.until}; {brief.reason}"
    for attempt in result.attempts:
        attempt.decimals = _decimals(attempt)
        seal(attempt, redactor)
    replies = [(c, c.reply) for a in result.attempts for tape in a.tapes for c in tape.calls]
    _redact(result, redactor)
    for call, reply in replies:
        call.redacted |= call.reply != reply
    if any(call.redacted for call, _ in replies):
        for call, _ in replies:
            call.reply, call.messages = _without_tokens([call.reply, call.messages])
    brief.setups = setups_of(attempt.versions for attempt in result.attempts)
    # Only now: a secret that was cut in half would no longer be recognised.
    brief.reason = brief.reason and shorten(brief.reason, _LONGEST_REASON)
    brief.change = change_of(baseline.entries.get(brief.key), brief) if baseline else None
    return result


def _without_tokens(value: Any) -> Any:
    """Log probabilities repeat a reply in pieces too small to be known as a secret."""
    if isinstance(value, dict):
        return {k: _without_tokens(v) for k, v in value.items() if not (v and k in _TOKENS)}
    return [_without_tokens(item) for item in value] if isinstance(value, list) else value


def _decimals(attempt: Attempt) -> list[str]:
    if type(attempt.output) is str and not (attempt.turns or attempt.tool_calls):
        return []
    evidence = [attempt.output, *(turn.output for turn in attempt.turns)]
    evidence += [[call.args, call.result] for call in attempt.tool_calls or ()]
    return sorted({str(value) for _, value in leaves(evidence) if isinstance(value, Bare)})


def _redact(record: Any, redactor: Redactor) -> None:
    """Redact every field of a record and of those inside it, so that a new field is safe."""
    for name in _fields_to_redact(record.__class__):
        if not (value := getattr(record, name)) or type(value) in (bool, float):
            continue
        parts = value if type(value) is list else [value]
        if hasattr(parts[0], "__dataclass_fields__"):
            for part in parts:
                _redact(part, redactor)
        elif name != "calls":  # In a turn, that is a count.
            setattr(record, name, redactor.data(value))


@functools.cache
def _fields_to_redact(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in _NEVER_REDACTED]
