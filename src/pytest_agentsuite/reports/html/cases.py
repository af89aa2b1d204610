"""The evidence of each case, as data: its input, answers, checks, and where it left the baseline.

It is cut so that the page opens quickly.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_agentsuite.limits import MB
from pytest_agentsuite.records.result import AT_MAX_TURNS, TESTS, Attempt, CheckResult, Result
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports import conversation, repair
from pytest_agentsuite.reports.contrast import Contrast
from pytest_agentsuite.reports.failure import kept_workspaces
from pytest_agentsuite.reports.html import calls, repairs, turns
from pytest_agentsuite.reports.html.cuts import Room, apart, clip, cut_lines, first, lean, text_of
from pytest_agentsuite.reports.json_report import inert_json
from pytest_agentsuite.reports.view import KINDS, View
from pytest_agentsuite.runner.evidence import own_detail
from pytest_agentsuite.wording import pretty, shorten, visible

_PAGE_BYTES = 12 * MB
_CASE_BYTES = 200_000
_ROOMS = [Room(20_000, 4000, 200), Room(4000, 600, 60), Room(1000, 160, 20), Room(160, 40, 5)]
_COMPARABLE = ("equals", "json", "file")
"""The checks whose expected value is of the same kind as the actual one."""


def evidence(view: View, ordered: Sequence[Delta]) -> Iterator[str]:
    """JSON for each case, given the worst first.

    They share the page's size evenly, but failures get more, and the first hundred of them most.
    """
    left, source = _PAGE_BYTES, Evidence(view)
    failures = sum(KINDS[view.kinds(delta)[0]].tone == "bad" for delta in ordered)
    for number, delta in enumerate(ordered):
        share = left // (len(ordered) - number)
        if number < failures:
            share = max(share, left // max(60, failures - number if number >= 100 else 0))
        share = min(share, _CASE_BYTES)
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
            if steps is not None and told and told.forked:
                steps.insert(0, [_sentence(f"they part {told.forked}"), []])
            if steps is not None and told and told.state:
                steps.append(["The state changed differently.", cut_lines(told.state, room.other)])
            data = _evidence(result, earlier.shown if earlier else None, room, told)
            yield lean(data | why | {"steps": steps or None})
        if earlier:
            yield lean(_evidence(result, None, rooms[-1]) | why | {"beforeLeftOut": True})


def _sentence(words: str) -> str:
    return words and visible(words[0].upper() + words[1:].removesuffix(".") + ".")


def _evidence(
    result: Result, before: Attempt | None, room: Room, told: Contrast | None = None
) -> dict[str, Any]:
    now, goal = result.shown, conversation.goal(result)
    data: dict[str, Any] = {
        "input": clip(goal or text_of(result.input), room.answer),
        "isGoal": bool(goal),
        "miss": clip(result.brief.miss or "", max(room.other, 200)),
    }
    if now is None:
        return data
    checks = sorted(conversation.named_checks(now), key=lambda pair: pair[1].outcome == "passed")
    tries = result.attempts if len(result.attempts) > 1 else []
    is_talk = conversation.is_one(now)
    attempts = [
        [a.outcome, f"seed {a.seed}" + ", replayed" * a.replayed, clip(a.reason, room.other)]
        for a in tries
    ]
    why, miss = result.brief.reason.removeprefix(AT_MAX_TURNS), result.brief.miss
    said = (shorten(f"{check.name}: {check.message}", 400) for _, check in checks[:1])
    explained = why in said or bool(miss and shorten(miss, 40)[:-1] in why)
    *old, new = _sides([before, now] if before else [now], room)
    return data | {
        "explained": explained and not result.brief.quarantine,
        "now": new,
        "before": old[0] if old else None,
        "detail": clip(now.detail, room.other),
        "isLog": now.outcome == "error" and not now.duration and repair.is_fixture(result.brief),
        "repairs": repairs.cards(result, before, room),
        "kept": clip(kept_workspaces(result), room.other),
        "thinking": clip(now.thinking or "", room.other),
        "checks": first([_check(*pair, now, room) for pair in checks], room),
        "turns": turns.rows(now, told, room) if is_talk else None,
        "transcript": calls.transcript(now, room) if now.model_calls and not is_talk else None,
        "attempts": first(attempts, room) or None,
    }


def _sides(attempts: Sequence[Attempt], room: Room) -> Iterator[dict[str, Any]]:
    """What is compared of the baseline's attempt, if there is one, and of this run's."""
    answers = apart([text_of(attempt.output) for attempt in attempts], room.answer)
    findings = apart(["\n".join(map(_finding, a.findings or ())) for a in attempts], room.answer)
    made = calls.side_by_side([attempt.tool_calls for attempt in attempts], room)
    for at, attempt in enumerate(attempts):
        changes = conversation.state_changes(attempt)
        data = {
            "answer": answers[at],
            "state": None
            if changes is None
            else clip("\n".join(changes) or "Unchanged.", room.answer),
            "answered": attempt.graded or attempt.output is not None,
            "findings": attempt.findings and findings[at],
            "seconds": round(attempt.duration, 5) or None,
        }
        yield lean(data | made[at])


def _finding(finding: dict[str, Any]) -> str:
    place = ":".join(str(finding[key]) for key in ("file", "line") if finding.get(key))
    return f"{place}: {finding.get('message')}" if place else str(finding.get("message"))


def _check(name: str, check: CheckResult, attempt: Attempt, room: Room) -> dict[str, Any]:
    data: dict[str, Any] = {"name": visible(name), "outcome": check.outcome}
    data["kind"] = None if name == check.name else visible(check.name)
    data["score"] = None if check.score is None else f"{check.score:.2f}"
    if check.outcome != "passed":
        expected, actual = apart(_values(check, attempt.output), room.other)
        data |= {
            "message": clip(check.message, max(room.other, 200)),
            "expected": expected,
            "actual": actual,
            "comparable": check.name in _COMPARABLE,
            "detail": clip(own_detail(check, attempt.verify_log), room.other),
        }
    return lean(data)


def _values(check: CheckResult, answer: Any) -> list[str]:
    """The expected and the actual value, as texts. The answer is not repeated on its own."""
    expected, actual = check.expected, check.actual
    if expected is None:
        return ["", "" if actual in (None, answer, as_text(answer)) else pretty(actual)]
    both_maps = isinstance(expected, dict) and isinstance(actual, dict)
    if check.name == "json" and both_maps and expected.keys() <= actual.keys():
        actual = {key: actual[key] for key in expected}  # It does not look at the other keys.
    texts = [pretty(expected), pretty(actual)]
    if texts[0].strip() == texts[1].strip() or not all(texts):
        return [json.dumps(value, ensure_ascii=False) for value in (expected, actual)]
    if any("\n" in text for text in texts):  # Both get a line for each value, for the diff.
        return [text_of(value) or "null" for value in (expected, actual)]
    return texts
