"""What the page's script knows of every case: its place in the grid, and its history."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.limits import MB
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports import figures, outline, view
from pytest_agentsuite.reports.stored import Stored
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.wording import money, visible

_MOST_RUNS = 20
_MOST_BYTES = 128 * MB
"""Of rows read in all, which is what takes the time."""


class Past(NamedTuple):
    id: str
    outcomes: dict[Key, str]


def earlier_runs(stored: Stored) -> list[Past]:
    """The latest few before this one that share a case with it, oldest first."""
    keys = {delta.key for delta in stored.deltas}
    paths = stored.folder.parent.glob(f"run-*/{layout.ROWS}")
    found: list[Past] = []
    left = _MOST_BYTES
    for path in sorted((p for p in paths if p.parent.name < stored.run.id), reverse=True):
        try:
            left -= path.stat().st_size
            if left < 0 or len(found) == _MOST_RUNS:
                break
            briefs = runs.read_briefs(path.parent)
        except (SuiteError, OSError):
            continue
        outcomes: dict[Key, str] = {k: s.outcome for k, s in briefs.items() if k in keys}
        if outcomes and path.parent != stored.folder:
            found.append(Past(path.parent.name, outcomes))
    return found[::-1]


def started(run_id: str) -> str:
    try:
        return f"{datetime.strptime(run_id, 'run-%Y%m%dT%H%M%S.%fZ'):%Y-%m-%d %H:%M:%S} UTC"
    except ValueError:
        return run_id


def worst_first(stored: Stored) -> list[Delta]:
    rank = {kind: number for number, kind in enumerate(outline.KINDS)}
    return sorted(
        stored.deltas, key=lambda delta: min(rank[k] for k in outline.kinds_of(delta, stored.run))
    )


def index(stored: Stored, ordered: Sequence[Delta]) -> dict[str, Any]:
    run, past = stored.run, earlier_runs(stored)
    against = run.baseline.run if run.baseline else None
    return {
        "kinds": {kind: about._asdict() for kind, about in outline.KINDS.items()},
        "scores": [
            [visible(area), visible(agent), _brief(deltas, compared=bool(run.baseline))]
            for (agent, area), deltas in view.by_area(run).items()
        ],
        "detecting": [visible(agent) for agent in run.rules],
        "runs": [
            visible(started(one.id)) + (", the baseline's run" if one.id == against else "")
            for one in past
        ],
        "cases": [
            _case(stored, delta)
            | {"history": "".join(p.outcomes.get(delta.key, "-")[0] for p in past)}
            for delta in ordered
        ],
    }


def _brief(deltas: Sequence[Delta], *, compared: bool) -> list[str]:
    row = view.totals(deltas)
    before = f"{row.passed_before:,}/{row.cases_before:,}" if compared and row.cases_before else ""
    return [before, f"{row.passed:,}/{row.cases:,}" if row.cases or before else "skipped"]


def _case(stored: Stored, delta: Delta) -> dict[str, Any]:
    return {
        "id": visible(delta.case),
        "agent": visible(delta.agent),
        "area": visible(delta.area),
        "kinds": outline.kinds_of(delta, stored.run),
        "reason": visible(outline.reason(delta)),
        "was": delta.before and delta.before.outcome,
        "now": delta.now and delta.now.outcome,
        "facts": [visible(fact) for fact in (outline.place(delta), *_facts(delta)) if fact],
    }


def _facts(delta: Delta) -> list[str]:
    now, before = delta.now, delta.before
    if now is None or not now.tries:
        return []
    facts = [figures.seconds(now.duration)]
    if now.tries > 1:
        facts.append(f"passed {now.passes} of {now.tries} attempts")
    if now.tokens is not None:
        was = f"{before.tokens:,} → " if before and before.tokens is not None else ""
        facts.append(f"{was}{now.tokens:,} tokens")
    if now.cost is not None:
        was = f"{money(before.cost)} → " if before and before.cost is not None else ""
        facts.append(was + money(now.cost))
    if now.detected is not None:
        facts.append("bug detected" if now.detected else "bug missed")
    if now.false_positive:
        facts.append("false positive")
    if now.confidence is not None:
        facts.append(f"confidence {now.confidence:.2f}")
    return facts
