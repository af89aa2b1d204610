"""The index of all cases for the page's script: their kinds, facts and history."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.limits import MB
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.records.spend import scaled
from pytest_agentsuite.reports import scores
from pytest_agentsuite.reports.blame import causes
from pytest_agentsuite.reports.html.cuts import lean
from pytest_agentsuite.reports.view import KINDS, View, place, reason, totals
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.wording import count, money, seconds, visible

_MOST_RUNS = 20
_HISTORY_BYTES = 128 * MB
"""Reading the rows of earlier runs is the slow part, so their total size is limited."""
_LABELS = {kind: {"label": text, "tone": tone} for kind, (text, tone) in KINDS.items()} | {
    "replayed": {"label": "Replayed"},
    "missed": {"label": "Not replayed"},
}


def _earlier_runs(view: View) -> dict[str, dict[Key, str]]:
    """The outcomes in the last few runs that share a case with this one, by id, oldest first."""
    keys, left = {delta.key for delta in view.deltas}, _HISTORY_BYTES
    paths = view.folder.parent.glob(f"run-*/{layout.ROWS}")
    found: dict[str, dict[Key, str]] = {}
    for path in sorted((p for p in paths if p.parent.name < view.run.id), reverse=True):
        try:
            left -= path.stat().st_size
            if left < 0 or len(found) == _MOST_RUNS:
                break
            briefs = runs.read_briefs(path.parent)
        except (SuiteError, OSError):
            continue
        if path.parent != view.folder and not keys.isdisjoint(briefs):
            found[path.parent.name] = {k: s.outcome for k, s in briefs.items() if k in keys}
    return dict(reversed(found.items()))


def started(run_id: str) -> str:
    try:
        return f"{datetime.strptime(run_id, 'run-%Y%m%dT%H%M%S.%fZ'):%Y-%m-%d %H:%M:%S} UTC"
    except ValueError:
        return run_id


def worst_first(view: View) -> list[Delta]:
    rank = {kind: number for number, kind in enumerate(KINDS)}
    return sorted(view.deltas, key=lambda delta: min(rank[k] for k in view.kinds(delta)))


def index(view: View, ordered: Sequence[Delta]) -> dict[str, Any]:
    run, past = view.run, _earlier_runs(view)
    roles = {run.baseline.run if run.baseline else None: "baseline", run.id: "this run"}
    blame = {
        name: {"cause": number, "part": visible(cause.part), "evidence": visible(found)}
        for number, cause in enumerate(causes(view))
        for name, found in cause.cases
    }
    return {
        "kinds": _LABELS,
        "scores": [
            [visible(area), visible(agent), _passes(deltas, compared=bool(run.baseline))]
            for (agent, area), deltas in view.by_area.items()
        ],
        "runs": [_run(one, roles.get(one)) for one in (*past, run.id)],
        "cases": [
            _case(view, delta, past.values()) | lean({"blame": blame.get(view.name(delta))})
            for delta in ordered
        ],
    }


def _run(run_id: str, role: str | None) -> dict[str, Any]:
    day, _, time = visible(started(run_id)).removesuffix(" UTC").partition(" ")
    return lean({"day": day, "time": time, "role": role})


def _passes(deltas: Sequence[Delta], *, compared: bool) -> list[str]:
    row = totals(deltas)
    before = f"{row.passed_before:,}/{row.cases_before:,}" if compared and row.cases_before else ""
    return [before, f"{row.passed:,}/{row.cases:,}" if row.cases or before else "skipped"]


def _case(view: View, delta: Delta, past: Iterable[dict[Key, str]]) -> dict[str, Any]:
    now = delta.now
    is_fixture = now and now.file.endswith("fixture.yaml")
    replay = ["replayed"] if now and now.replayed else ["missed"] if now and now.miss else []
    return {
        "id": visible(delta.case),
        "agent": visible(delta.agent),
        "area": visible(delta.area),
        "kinds": view.kinds(delta) + replay,
        "reason": visible(reason(delta)),
        "now": now and now.outcome,
        "facts": [visible(fact) for fact in facts(delta)],
        "history": "".join(outcomes.get(delta.key, "-")[0] for outcomes in past),
        **({"inputHidden": True} if is_fixture and delta.agent in view.run.rules else {}),
    }


def facts(delta: Delta) -> list[str]:
    now, before = delta.now, delta.before
    facts = [place(delta)] if place(delta) else []
    if now is None or not now.tries:
        return facts
    facts.append(seconds(now.duration))
    if now.tries > 1:
        facts.append(f"passed {now.passes} of {now.tries} attempts")
    if now.at_max_turns:
        facts.append("reached max_turns" + f" in {now.at_max_turns} of them" * (now.tries > 1))
    if scored := scores.of_case(delta):
        facts.append(f"score {scored}")
    if now.miss and now.outcome == "error":
        return facts  # It stopped at the miss, so what it spent says nothing.
    # What was replayed cost nothing, and that is no saving against the baseline.
    tokens, cost = now.if_live or (now.tokens, now.cost)
    before = before and scaled(before, now.tries)
    if_live = " if live" if now.if_live else ""
    if tokens is not None:
        was = f"{before.tokens:,} → " if before and before.tokens is not None else ""
        facts.append(f"{was}{tokens:,} tokens{if_live}")
    if cost is not None:
        was = f"{money(before.cost)} → " if before and before.cost is not None else ""
        facts.append(was + money(cost) + if_live)
    if now.detected is not None:
        facts.append("bug detected" if now.detected else "bug missed")
    if now.detected and now.located is not None:
        facts.append("located" if now.located else "not located")
    if now.false_positive:
        facts.append("false positive")
    if now.comments:
        facts.append(count(now.comments, "other comment"))
    if now.confidence is not None:
        facts.append(f"confidence {now.confidence:.2f}")
    return facts
