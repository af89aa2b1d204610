"""A run's repairs as the ``predictions.jsonl`` that SWE-bench's harness reads."""

import json
from collections import defaultdict
from typing import NamedTuple

from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.records.result import Result
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports.json_report import inert_json
from pytest_agentsuite.reports.repair import is_fixture
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.storage import patches
from pytest_agentsuite.wording import count, shorten, some


class Export(NamedTuple):
    text: str
    notes: list[str]
    gaps: list[str]
    """Where the file is not all that the agent did."""


def export(view: View, agent: str | None, number: int | None) -> Export:
    """One agent's attempt of this number at each fixture, whether it passed or not."""
    agent, deltas = _repairs(view, agent)
    lines, gaps, littered, most = [], [], [], 0
    for delta in deltas:
        result = view.result(delta)
        stored, problems = _patch(result, number or 1)
        line = {"instance_id": delta.case, "model_name_or_path": agent, "model_patch": stored.patch}
        lines.append(f"{inert_json(json.dumps(line))}\n")
        gaps += [f"{delta.case}: {shorten(problem, 400)}" for problem in problems]
        littered += [delta.case] * (stored.gaps != stored.notes)
        most = max(most, len(result.attempts) if result else 0)
    if number and number > most:
        raise SuiteError(f"--attempt is {number}, but no fixture had more than {most}")
    notes = [f"{count(len(lines), 'prediction')} of {agent}"]
    if most > 1:
        notes[0] += f", each from attempt {number or 1} of up to {most}"
    if littered:
        notes.append(f"new files that .gitignore names are left out of {some(littered)}")
    run = view.run
    if run.verdict.partial or run.shard:
        notes.append("the run covers only a part of the suite, and so does the file")
    if not run.finished or run.coverage.unrun or run.coverage.faults:
        gaps.append("the run did not finish all of its cases, and those have no line")
    return Export("".join(lines), notes, gaps)


def _repairs(view: View, agent: str | None) -> tuple[str, list[Delta]]:
    found = defaultdict(list)
    for delta in sorted(view.deltas, key=lambda delta: delta.case):
        # An agent with a rule for findings is in another mode.
        if delta.now and is_fixture(delta.now) and delta.agent not in view.run.rules:
            found[delta.agent].append(delta)
    briefs = {name: [d.now for d in own if d.now and d.now.tries] for name, own in found.items()}
    ran = sorted(n for n, own in briefs.items() if own and all(b.detected is None for b in own))
    if not ran:
        raise SuiteError(
            f"{view.run.id}: no agent repaired a fixture in this run; choose another with --run"
        )
    if agent is None and ran[1:]:
        raise SuiteError(
            f"{view.run.id}: has the repairs of {some(ran)}, and the harness takes one patch for "
            "each instance; choose an agent with --agent"
        )
    if agent is not None and agent not in ran:
        raise SuiteError(f'{view.run.id}: has no repair by "{agent}"; {suggest(agent, ran)}')
    return agent or ran[0], found[agent or ran[0]]


def _patch(result: Result | None, number: int) -> tuple[patches.Stored, list[str]]:
    """The patch, and what is wrong with it."""
    attempt = next((a for a in result.attempts if a.number == number), None) if result else None
    if attempt and attempt.diff is not None:
        stored = patches.read(attempt.diff)
        unsure = [f"the attempt was an error: {attempt.reason}"] * (attempt.outcome == "error")
        return stored, stored.gaps + unsure
    if result is None:
        why = "its row cannot be read"
    elif attempt:
        why = f"no diff was stored ({attempt.reason or 'run it again'})"
    else:
        why = f"it had no attempt {number}" if result.attempts else result.brief.reason
    return patches.Stored([], ""), [f"the patch is empty: {why}"]
