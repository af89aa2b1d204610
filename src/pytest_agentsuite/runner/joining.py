"""The conversations that a test has held, as one attempt."""

import dataclasses
import math
from collections.abc import Sequence

from pytest_agentsuite.records.result import Attempt, Ending, Part, is_worse

_ENDINGS: tuple[Ending, ...] = ("max_turns", "fault", "user")
"""The first that any conversation had stands for all. A fault shows in the outcome anyway."""


def join(whole: Attempt, parts: Sequence[Attempt]) -> None:
    """Fill ``whole`` in, with one conversation after another. It is still to be graded."""
    whole.graded = True
    for part in parts:
        _append(whole, part)
        if not part.graded and (whole.graded or is_worse(part.outcome, whole.outcome)):
            whole.graded = False
            whole.outcome, whole.reason, whole.detail = part.outcome, part.reason, part.detail
    costs = [turn.cost for turn in whole.turns if turn.cost is not None]
    whole.answer_cost = math.fsum(costs) if costs and len(costs) == len(whole.turns) else None
    tokens = [part.answer_tokens for part in parts if part.turns]
    whole.answer_tokens = sum(filter(None, tokens)) if tokens and None not in tokens else None
    whole.replayed = all(part.replayed for part in parts)
    whole.miss = next(filter(None, (part.miss for part in parts)), whole.miss)
    # A known failure that was not played to its end brings all the tapes of its transcript.
    whole.tapes = list({tape.of: tape for part in parts for tape in part.tapes}.values())
    endings = {part.ended_by for part in parts}
    whole.ended_by = next((ending for ending in _ENDINGS if ending in endings), None)
    if len(parts) > 1:
        whole.conversations = [
            Part(len(p.turns), len(p.checks), p.state_changes, p.ended_by, p.last_words)
            for p in parts
        ]
    if len(whole.turns) < 2:
        for check in whole.checks:
            check.turn = None


def _append(whole: Attempt, part: Attempt) -> None:
    turns, calls = len(whole.turns), len(whole.tool_calls or ())
    if part.turns:
        whole.output, whole.thinking = part.output, part.thinking
        whole.findings, whole.confidence = part.findings, part.confidence
    if part.ended_by:
        whole.last_words = part.last_words
    if part.state_changes is not None:
        whole.state_changes = [*(whole.state_changes or ()), *part.state_changes]
    whole.duration = round(whole.duration + part.duration, 6)
    whole.checks += (
        dataclasses.replace(
            check,
            turn=check.turn and check.turn + turns,
            failed_turn=check.failed_turn and check.failed_turn + turns,
        )
        for check in part.checks
    )
    if part.tool_calls is None:
        whole.turns += (dataclasses.replace(turn, calls=0) for turn in part.turns)
    else:
        whole.turns += part.turns
        whole.tool_calls = [*(whole.tool_calls or ()), *part.tool_calls]
    if part.model_calls is not None:
        whole.model_calls = (whole.model_calls or []) + [
            dataclasses.replace(
                call, turn=call.turn + turns, calls_before=call.calls_before + calls
            )
            for call in part.model_calls
        ]
        known = whole.versions or []
        whole.versions = known + [one for one in part.versions or () if one not in known]
