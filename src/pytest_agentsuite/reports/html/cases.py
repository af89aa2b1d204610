"""The data for the page's script: an index of all cases, and the evidence of each.

The evidence (input, answers, checks and tool calls) is cut so that the page opens quickly.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.limits import MB
from pytest_agentsuite.records.result import TESTS, Attempt, CheckResult, Key, Result
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports.blame import causes
from pytest_agentsuite.reports.html import calls
from pytest_agentsuite.reports.html.cuts import Room, apart, clip, cut_lines, first, lean, text_of
from pytest_agentsuite.reports.json_report import inert_json
from pytest_agentsuite.reports.view import KINDS, View, place, reason, totals
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.wording import money, seconds, visible

_MOST_RUNS = 20
_HISTORY_BYTES = 128 * MB
"""Reading the rows of earlier runs is the slow part, so their total size is limited."""
_PAGE_BYTES = 12 * MB
_CASE_BYTES = 200_000
_ROOMS = [Room(20_000, 4000, 200), Room(4000, 600, 60), Room(1000, 160, 20), Room(160, 40, 5)]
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
    # What was replayed cost nothing, and that is no saving against the baseline.
    tokens, cost = now.if_live or (now.tokens, now.cost)
    if_live = " if live" if now.if_live else ""
    if tokens is not None:
        was = f"{before.tokens:,} → " if before and before.tokens is not None else ""
        facts.append(f"{was}{tokens:,} tokens{if_live}")
    if cost is not None:
        was = f"{money(before.cost)} → " if before and before.cost is not None else ""
        facts.append(was + money(cost) + if_live)
    if now.detected is not None:
        facts.append("bug detected" if now.detected else "bug missed")
    if now.false_positive:
        facts.append("false positive")
    if now.confidence is not None:
        facts.append(f"confidence {now.confidence:.2f}")
    return facts


def evidence(view: View, ordered: Sequence[Delta]) -> Iterator[str]:
    """JSON for each case. The cases share the page's size evenly, but failures get more."""
    left, source = _PAGE_BYTES, Evidence(view)
    for number, delta in enumerate(ordered):
        bad = KINDS[view.kinds(delta)[0]].tone == "bad"
        sharers = len(ordered) - number
        share = min(_CASE_BYTES, max(left // sharers, left // 60 if bad else 0))
        rooms = [*(room for room in _ROOMS[:-1] if room.answer < share), _ROOMS[-1]]
        forms = (json.dumps(form, separators=(",", ":")) for form in source.forms(delta, rooms))
        text = next((t for t in map(inert_json, forms) if len(t) <= share), '{"leftOut":true}')
        left -= len(text)
        yield text


class Evidence:
    def __init__(self, view: View) -> None:
        self.view = view
        self.edits = {edit: number for number, edit in enumerate(view.edits)}

    def of(self, delta: Delta, room: Room) -> dict[str, Any]:
        return next(self.forms(delta, [room]))

    def forms(self, delta: Delta, rooms: Sequence[Room]) -> Iterator[dict[str, Any]]:
        """A case's evidence in each of the rooms, and last without the baseline's side."""
        view = self.view
        if (result := view.result(delta)) is None:
            yield {}
            return
        earlier = view.earlier(delta)
        regressed = delta.change == "regressed"
        told = view.contrast(delta) if regressed or (earlier and delta.change == "fixed") else None
        why = {
            "edits": told and [self.edits[e] for e in told.edits if e in self.edits],
            "remark": told and _sentence(told.remark if regressed else ""),
        }
        if not told and delta.change == "fixed" and delta.agent != TESTS:
            problem = view.transcripts.problem(delta.key)
            why["remark"] = _sentence(problem or "the baseline has no transcript of this case")
        for room in rooms:
            steps = told and [
                [_sentence(step.words), cut_lines(step.lines, room.other)] for step in told.steps
            ]
            data = _evidence(result, earlier.shown if earlier else None, room)
            yield lean(data | why | {"steps": steps or None})
        if earlier:
            yield lean(_evidence(result, None, rooms[-1]) | why | {"beforeLeftOut": True})


def _sentence(words: str) -> str:
    return words and visible(words[0].upper() + words[1:].removesuffix(".") + ".")


def _evidence(result: Result, before: Attempt | None, room: Room) -> dict[str, Any]:
    now = result.shown
    data: dict[str, Any] = {
        "input": clip(text_of(result.input), room.answer),
        "miss": clip(result.brief.miss or "", max(room.other, 200)),
    }
    if now is None:
        return data
    checks = sorted(now.checks, key=lambda check: check.outcome == "passed")
    tries = result.attempts if len(result.attempts) > 1 else []
    # A fixture's turns have no input. Its answer is the one for the buggy state.
    spoken = now.turns if any(turn.input for turn in now.turns) else []
    turns = [[clip(text_of(text), room.other) for text in (t.input, t.output)] for t in spoken]
    attempts = [
        [a.outcome, f"seed {a.seed}" + ", replayed" * a.replayed, clip(a.reason, room.other)]
        for a in tries
    ]
    *old, new = _sides([before, now] if before else [now], room)
    return data | {
        "now": new,
        "before": old[0] if old else None,
        "detail": clip(now.detail, room.other),
        "thinking": clip(now.thinking or "", room.other),
        "checks": first([_check(check, now.output, room) for check in checks], room),
        "turns": first(turns, room) or None,
        "transcript": calls.transcript(now, room) if now.model_calls else None,
        "attempts": first(attempts, room) or None,
    }


def _sides(attempts: Sequence[Attempt], room: Room) -> Iterator[dict[str, Any]]:
    """What is compared of the baseline's attempt, if there is one, and of this run's."""
    answers = apart([text_of(attempt.output) for attempt in attempts], room.answer)
    findings = apart(["\n".join(map(_finding, a.findings or ())) for a in attempts], room.answer)
    made = calls.side_by_side([attempt.tool_calls for attempt in attempts], room)
    for at, attempt in enumerate(attempts):
        data = {
            "answer": answers[at],
            "answered": attempt.graded or attempt.output is not None,
            "findings": attempt.findings and findings[at],
            "seconds": round(attempt.duration, 5) or None,
        }
        yield lean(data | made[at])


def _finding(finding: dict[str, Any]) -> str:
    place = ":".join(str(finding[key]) for key in ("file", "line") if finding.get(key))
    return f"{place}: {finding.get('message')}" if place else str(finding.get("message"))


def _check(check: CheckResult, answer: Any, room: Room) -> dict[str, Any]:
    name = f"turn {check.turn}, {check.name}" if check.turn else check.name
    data: dict[str, Any] = {"name": visible(name), "outcome": check.outcome}
    if check.outcome != "passed":
        # The answer is shown just below, so only "equals" repeats it, for the diff.
        repeats = check.name != "equals" and check.actual in (answer, as_text(answer))
        seen = "" if repeats else text_of(check.actual)
        expected, actual = apart([text_of(check.expected), seen], room.other)
        data |= {
            "message": clip(check.message, max(room.other, 200)),
            "expected": expected,
            "actual": actual,
            "detail": clip(check.detail, room.other),
        }
    return lean(data)
