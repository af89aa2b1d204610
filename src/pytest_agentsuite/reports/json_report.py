"""The JSON report: ``run.json`` with its totals, and the row of each case."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from pytest_agentsuite import storage
from pytest_agentsuite.gate.statistics import measure
from pytest_agentsuite.reports import protection, scores
from pytest_agentsuite.reports.view import View, totals
from pytest_agentsuite.storage import runs
from pytest_agentsuite.storage.formats import encode_row


def render(view: View) -> str:
    run = view.run
    head = runs.run_data(run) | {
        "headline": str(view.headline),
        "totals": view.totals._asdict() if run.finished else None,
    }
    by_agent = {a: scores.mean(d for d in run.changes if d.agent == a) for a in view.agents}
    if scored := {agent: own._asdict() for agent, own in by_agent.items() if own}:
        head["scores"] = scored
    if protected := protection.figures(run):
        head["protection"] = protected
    chunks = storage.document(head, {"areas": _areas(view), "changes": _changes(view)})
    return inert_json(b"".join(chunks).decode())


def inert_json(text: str) -> str:
    """Escape ``##[``, which a CI runner takes for a command, and ``<``, which may end a script."""
    return text.replace("##", "#\\u0023").replace("<", "\\u003c")


def _areas(view: View) -> Iterator[dict[str, Any]]:
    for (agent, area), deltas in view.by_area.items():
        yield {
            "agent": agent,
            "area": area,
            "totals": totals(deltas)._asdict(),
            "metrics": dataclasses.asdict(measure([d.now for d in deltas if d.now])),
        } | _scores(scores.mean(deltas))


def _changes(view: View) -> Iterator[dict[str, Any]]:
    for delta in view.deltas:
        result = view.result(delta)
        row = {"result": result and json.loads(encode_row(result))}
        yield runs.change_data(delta) | _scores(scores.of_case(delta)) | row


def _scores(found: scores.Scores | None) -> dict[str, Any]:
    return {"scores": found._asdict()} if found else {}
