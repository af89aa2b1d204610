"""Why cases broke, in plain text: changed texts, first differences, and what blame found."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_agentsuite.gate.texts import likeness
from pytest_agentsuite.records.result import Attempt, Result
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports import conversation, failure, turn_text
from pytest_agentsuite.reports.blame import Cause
from pytest_agentsuite.reports.contrast import Contrast
from pytest_agentsuite.reports.diffs import compare, diff_text
from pytest_agentsuite.reports.edits import Edit
from pytest_agentsuite.reports.parting import value_text
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.wording import count, inert, shorten, some

BEFORE, CHANGED = "in the baseline's run", "what changed"
WHOLE = '"agentsuite report" has the whole'
_STEP_LINES = 12
_EDIT_LINES = 30
_MOST_EDITS = 5
_SHORT_ANSWER = 200
_ALIKE = 0.75


def titled_edits(view: View) -> list[tuple[str, Edit]]:
    """Each diff once, with its agents, and its cases if they are not all that regressed."""
    groups: dict[Edit, list[Delta]] = defaultdict(list)
    for edit, deltas in view.edits.items():
        groups[edit._replace(agent="")] += deltas
    titled = []
    for edit, deltas in groups.items():
        agents = list(dict.fromkeys(delta.agent for delta in deltas))
        title = f"{edit.name} of {some(agents, 4)}" if view.agents[1:] else edit.name
        if len(deltas) < sum(delta.agent in agents for delta in view.by_kind["regressed"]):
            title += f", in {some(list(dict.fromkeys(delta.case for delta in deltas)), 3)}"
        titled.append((shorten(title, 200), edit))
    return titled


def sections(
    result: Result | None,
    told: Contrast,
    where: str,
    unshown: Sequence[Edit] = (),
    room: int = turn_text.LINES,
) -> Iterator[tuple[str, str]]:
    """Titles and texts to follow a failure. The diffs of ``unshown`` are here, others ``where``.

    ``room`` is what `failure.explain` was given.
    """
    now = result.shown if result else None
    if told.before:
        # A failed turn had a good answer there, unless a simulated user went another way.
        focus = told.focus(now=False)
        if now and conversation.is_one(now) and not now.ended_by:
            focus += [t.number for t in conversation.turns(now) if t.number and t.has_trouble][:1]
        if not (now and now.diff is not None and told.before.diff is None):
            yield BEFORE, failure.earlier_answer(told.before, focus, room)
    lines: list[str] = []
    for edit in unshown[:_MOST_EDITS]:
        diff = diff_text(edit.lines, _EDIT_LINES, WHOLE) or [edit.problem]
        lines += failure.field("changed", "\n".join([edit.name, *diff]), _EDIT_LINES + 2)
    if names := [e.name for e in told.edits if e.lines and e not in unshown[:_MOST_EDITS]]:
        lines += failure.field("changed", f"{some(names)}; the diff is {where}")
    if told.forked:
        lines += failure.field("they part", told.forked)
    labels = itertools.chain(["first diff"], itertools.repeat("then"))
    for label, step in zip(labels, told.steps, strict=False):
        lines += failure.field(label, "\n".join([step.words, *diff_text(step.lines, _STEP_LINES)]))
    if now and (unseen := _unseen_turns(now, told.focus(now=True), room)):
        lines += failure.transcript(unseen, "now")
    if told.state:
        lines += failure.field("state diff", "\n".join(diff_text(told.state, _STEP_LINES)))
    if told.before and now and now.graded and not now.ended_by:
        old, new = value_text(told.before.output), value_text(now.output)
        # Short answers are easy to compare by eye, and unlike ones have no useful diff.
        if old != new and len(old) > _SHORT_ANSWER and likeness(old, new) > _ALIKE:
            lines += failure.field(
                "answer diff", "\n".join(diff_text(compare(old, new), _STEP_LINES))
            )
    if told.remark:
        lines += failure.field("note", told.remark)
    if lines:
        yield CHANGED, inert("\n".join(lines))


def _unseen_turns(now: Attempt, focus: Sequence[int], room: int) -> list[str]:
    """Those of these turns that the failure has left out, as it knew nothing of the baseline."""
    turns = conversation.turns(now) if focus else []
    shown = turn_text.fitted(turns, room)
    unseen = (turn for at, turn in enumerate(turns) if turn.number in focus and at not in shown)
    return [line for turn in unseen for line in turn_text.of_turn(turn, _STEP_LINES, whole=True)]


def evidence(cause: Cause, most: int) -> Iterator[tuple[str, str]]:
    """The names of cases, and the evidence that they share."""
    groups = defaultdict(list)
    for name, found in cause.cases:
        groups[found].append(shorten(name, 200))
    for found in list(groups)[:most]:
        yield some(groups[found], 3), shorten(found, 600)
    if more := sum(map(len, list(groups.values())[most:])):
        yield f"and {count(more, 'more case')}", ""
