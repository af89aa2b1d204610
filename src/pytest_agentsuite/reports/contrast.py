"""Why a case broke, as data: its result beside the baseline's transcript."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from pytest_agentsuite.gate.requests import Comparer
from pytest_agentsuite.records.result import TESTS, Attempt, Part, Result
from pytest_agentsuite.records.tape import AGENT
from pytest_agentsuite.reports import conversation
from pytest_agentsuite.reports.diffs import DiffLine, compare
from pytest_agentsuite.reports.edits import Edit, of_tapes
from pytest_agentsuite.reports.parting import Fork, Step, fork, steps, value_text
from pytest_agentsuite.storage import patches
from pytest_agentsuite.wording import count

NO_TRANSCRIPT = (
    "the baseline has no transcript of this case; "
    "to get one, save the baseline again where the case passes"
)


class Contrast(NamedTuple):
    before: Attempt | None
    """The baseline's transcript. If there is none, the remark says why."""
    edits: list[Edit]
    steps: list[Step]
    """Where the two first part: what led up to it, and what was then done."""
    remark: str
    """A sentence of ours, or nothing."""
    fork: Fork | None = None
    forked: str = ""
    """The ``fork`` in words, unless the first step says it."""
    state: tuple[DiffLine, ...] = ()
    """The changes of state that only the baseline made ("-"), or only this run ("+")."""

    def focus(self, *, now: bool) -> list[int]:
        """The turns of one side that explain the difference."""
        turns = [step.turns[now] for step in self.steps if step.turns]
        return [*turns, self.fork.turn] if self.fork else turns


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
    is_simulated, taken = bool(before.ended_by or now.ended_by), len(now.turns) or 1
    if result.brief.agent == TESTS and not is_simulated and taken < len(before.turns):
        before = _first_turns(before, taken)  # A test stops at its first failure.
        was = [turn.input for turn in before.turns] or earlier.input[0]
    elif is_simulated and (held := len(now.conversations) or 1) < len(before.conversations):
        before = _first_conversations(before, held)
        asked_now = result.input if isinstance(result.input, list) else []
        was = (was[: len(asked_now)] or was[0]) if isinstance(was, list) else was
    if not before.conversations and now.conversations and len(before.turns) == len(now.turns):
        # Not every transcript says where its conversations start.
        parts = [Part(part.turn_count, 0) for part in now.conversations]
        before = dataclasses.replace(before, conversations=parts)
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
    state = _state(before, now)
    told = Contrast(before, edits, found, problem or _remark(before, now, found, edited))
    if conversation.is_one(before) and conversation.is_one(now) and (at := fork(before, now)):
        said = not is_simulated and at.turn in told.focus(now=True)[:1]
        told = told._replace(fork=at, forked="" if said else _forked(before, now, at))
    return told._replace(state=state)


def _forked(before: Attempt, now: Attempt, at: Fork) -> str:
    lengths = len(before.turns), len(now.turns)
    words = f"in {conversation.title(now if at.turn <= lengths[1] else before, at.turn)}"
    if at.turn > min(lengths):
        words += f", which only {'this run' if at.turn > lengths[0] else 'the baseline'} has"
    elif at.by_user and before.ended_by and now.ended_by:
        words += ", where the simulated user chose other words, which alone is no cause"
    elif at.by_user:
        words += ", where the input differs"
    if lengths[0] != lengths[1]:
        words += f"; {count(lengths[0], 'turn')} before, {lengths[1]:,} now"
    return words


def _state(before: Attempt, now: Attempt) -> tuple[DiffLine, ...]:
    """The order of changes means nothing. They are compared whole, as their words are cut."""
    if before.state_changes is None or now.state_changes is None:
        return ()
    old, new = conversation.keyed_changes(before), conversation.keyed_changes(now)
    gone = [(text, key[0]) for key, text in old.items() if key not in new]
    added = [(text, key[0]) for key, text in new.items() if key not in old]
    alike = dict(gone).keys() & dict(added).keys()
    texts = ("\n".join(whole if t in alike else t for t, whole in side) for side in (gone, added))
    return compare(*texts, 0, numbered=False)


def _first_turns(attempt: Attempt, taken: int) -> Attempt:
    turns, calls = attempt.turns[:taken], attempt.tool_calls
    calls = calls and calls[: sum(turn.calls for turn in turns)]
    output, turns = turns[-1].output, turns if taken > 1 else []
    attempt = dataclasses.replace(attempt, state_changes=None, conversations=[])
    return dataclasses.replace(attempt, output=output, turns=turns, tool_calls=calls)


def _first_conversations(attempt: Attempt, held: int) -> Attempt:
    parts = attempt.conversations[:held]
    turns = attempt.turns[: sum(part.turn_count for part in parts)]
    calls = attempt.tool_calls and attempt.tool_calls[: sum(turn.calls for turn in turns)]
    changes = [part.state_changes for part in parts if part.state_changes is not None]
    return dataclasses.replace(
        attempt,
        output=turns[-1].output if turns else None,
        turns=turns,
        tool_calls=calls,
        conversations=parts if held > 1 else [],
        state_changes=[change for some in changes for change in some] if changes else None,
        ended_by=next((part.ended_by for part in parts if part.ended_by), None),
        last_words=parts[-1].last_words,
    )


def _remark(before: Attempt, now: Attempt, found: list[Step], edited: bool) -> str:
    if now.diff is not None:
        if before.diff is None:
            return "the baseline has no diff; to get one, delete the case's transcript and save"
        if before.diff == now.diff and now.graded and not patches.read(now.diff).gaps:
            return f"the agent made the same change as before{', but the case was edited' * edited}"
    elif (
        not found and now.graded and (before.output, before.findings) == (now.output, now.findings)
    ):
        answer = "last answer" if now.ended_by else "answer"
        same = f"the tool calls and the {answer} are" if now.tool_calls else f"the {answer} is"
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
