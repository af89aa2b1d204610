"""Why a case broke, as data: its result beside the baseline's transcript."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from pytest_agentsuite.gate.requests import Comparer
from pytest_agentsuite.records.result import TESTS, Attempt, Result
from pytest_agentsuite.records.tape import AGENT
from pytest_agentsuite.reports.diffs import compare
from pytest_agentsuite.reports.edits import Edit, of_tapes
from pytest_agentsuite.reports.parting import Step, steps, value_text

NO_TRANSCRIPT = (
    "the baseline has no transcript of this case; "
    "to get one, save the baseline again where the case passes"
)


class Contrast(NamedTuple):
    before: Attempt | None
    """The baseline's transcript. If there is none, the remark says why."""
    edits: list[Edit]
    steps: list[Step]
    """Where the two first part. At most two: what led up to it, and what was then done."""
    remark: str
    """A sentence of ours, or nothing."""


def contrast(
    result: Result | None, earlier: Result | None, declared: Sequence[Edit], problem: str | None
) -> Contrast:
    """``declared`` are the agent's changed versions, and ``problem`` is a transcript's damage."""
    before, now = earlier and earlier.shown, result and result.shown
    if not (earlier and before):
        return Contrast(None, list(declared), [], problem or NO_TRANSCRIPT)
    if not (result and now):
        return Contrast(before, list(declared), [], problem or "")
    was = earlier.input
    if result.brief.agent == TESTS and (taken := len(now.turns) or 1) < len(before.turns):
        before = _first_turns(before, taken)  # A test stops at its first failure.
        was = [turn.input for turn in before.turns] or earlier.input[0]
    pairs, agent = now.beside(before, AGENT), result.brief.agent
    found_edits = (edit for old, new in pairs if old for edit in of_tapes(agent, old, new))
    edits = list({edit.key: edit for edit in found_edits}.values())
    # A declared prompt is the same text as the one that was seen.
    seen = {edit.name for edit in edits}
    edits += [edit for edit in declared if edit.name not in seen]
    found = steps(before, now)
    if asked := compare(value_text(was), value_text(result.input)):
        found = [Step("the case's input differs", asked, None, True)] + [
            step for step in found if not step.given
        ]
    edited = earlier.brief.definition != result.brief.definition
    return Contrast(before, edits, found, problem or _remark(before, now, found, edited))


def _first_turns(attempt: Attempt, taken: int) -> Attempt:
    turns, calls = attempt.turns[:taken], attempt.tool_calls
    calls = calls and calls[: sum(turn.calls for turn in turns)]
    output, turns = turns[-1].output, turns if taken > 1 else []
    return dataclasses.replace(attempt, output=output, turns=turns, tool_calls=calls)


def _remark(before: Attempt, now: Attempt, found: list[Step], edited: bool) -> str:
    if not found and now.graded and (before.output, before.findings) == (now.output, now.findings):
        same = "the tool calls and the answer are" if now.tool_calls else "the answer is"
        return f"{same} the same as before{', but the case was edited' * edited}"
    old, new = before.tape(AGENT), now.tape(AGENT)
    if not (old and new and new.calls) or any(step.given for step in found):
        return ""
    comparer = Comparer(old, new)
    sides = (zip(tape.calls, tape.requests(), strict=True) for tape in (old, new))
    for (one, was), (other, asked) in zip(*sides, strict=False):
        if one.is_fault or other.is_fault or comparer.own(was) != comparer.own(asked):
            return ""
        if one.gist != other.gist:
            return "the model went another way by itself: up to there it was sent the same"
    if len(old.calls) == len(new.calls):
        return "the model was sent the same and replied the same, so look at the agent's own code"
    return ""
