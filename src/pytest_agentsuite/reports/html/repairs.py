"""A repair's attempts as data for the page: each one's diff, and the end of its log."""

from typing import Any

from pytest_agentsuite.records.result import Attempt, Result
from pytest_agentsuite.reports import repair
from pytest_agentsuite.reports.html.cuts import Room, clip, cut_lines, lean
from pytest_agentsuite.wording import visible


def cards(result: Result, before: Attempt | None, room: Room) -> list[dict[str, Any]] | None:
    """First the attempt that explains the outcome, then the baseline's, then the others."""
    now, several = result.shown, len(result.attempts) > 1
    made = [attempt for attempt in result.attempts if attempt.diff is not None]
    if not made or now is None:
        return None

    def title(attempt: Attempt) -> str:
        return f"Attempt {attempt.number}, {attempt.outcome}" if several else "This run"

    found = [_card(title(now), now, room.answer, room.other)] if now.diff is not None else []
    if before and before.diff is not None:
        found.append(_card(f"In the baseline, {before.outcome}", before, room.answer, 0))
    found = [card | {"open": True} for card in found]
    others = [attempt for attempt in made if attempt is not now]
    shown = others[: room.items]
    share = max(room.answer // max(len(shown), 1), room.other // 4)
    found += (_card(title(attempt), attempt, share, share // 2) for attempt in shown)
    if more := len(others) - len(shown):
        found.append({"title": f"And {more:,} more", "words": "see results.jsonl", "lines": []})
    return found


def _card(title: str, attempt: Attempt, diff_room: int, log_room: int) -> dict[str, Any]:
    words, notes, lines = repair.work(attempt.diff or "")
    log = attempt.verify_log or ""
    if len(log) > log_room:
        lines_in_room = log.count("\n", -log_room) if log_room else 0
        log = repair.log_end(log, max(lines_in_room, 1), max(log_room, 80)) if log_room else ""
    return lean(
        {
            "title": title,
            "words": clip(f"changed {words}", 300),
            "notes": [clip(note, 400) for note in notes] or None,
            "lines": cut_lines(lines, diff_room, repair.WHOLE),
            "log": visible(log.strip("\n")),
        }
    )
