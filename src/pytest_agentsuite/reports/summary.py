"""Plain text: the summary at the end of a run, worst news first, and the full text report."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_agentsuite.gate.saving import Saved
from pytest_agentsuite.records.result import Key, Tally
from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports import scores
from pytest_agentsuite.reports.advice import next_steps
from pytest_agentsuite.reports.tables import (
    Row,
    Table,
    before_and_after,
    scores_by_case,
    side_by_side,
)
from pytest_agentsuite.reports.view import (
    KINDS,
    Line,
    Tone,
    View,
    commit_of,
    place,
    reason,
)
from pytest_agentsuite.wording import LONGEST_MISS, columns, count, inert, shorten, some

_MOST_ROWS = 8
_MOST_EDITS = 3
_MOST_SCORES = 4
_MOST_CAUSES = 4
_MOST_EXPLAINED = 50
_FAILURES = ("unverified", "failed", "new-failing", "quarantined", "failing")
_DIFF_LINES = 15
_WHOLE_LINES = 5000
_LABEL = 12
_KINDS = {
    "regressed": 10,
    "unverified": 4,
    "missing": None,
    "new-failing": 4,
    "quarantined": 4,
    "unstable": 4,
    "fixed": None,
    "new-passing": None,
    "edited": None,
    "skipped": 2,
}
"""The kinds that the summary lists, with the most lines for each. None: only the cases' names."""


def summarise(
    view: View,
    width: int = 100,
    *,
    has_cache: bool = True,
    whole: bool = False,
) -> list[Line]:
    """``has_cache`` is for the advice. The ``whole`` report follows, so no diff is needed here."""
    run, lines, width = view.run, list[Line](), max(width, 100)
    see = "" if whole else "; see agentsuite report"
    # When the session broke before any case ran, a list of all that did not run says nothing.
    if run.briefs or not run.coverage.faults:
        lines += _versions(view)
        lines += _edits(view, width) if run.finished and not whole else []
        lines += map(Line, _table(before_and_after(view, _MOST_ROWS)))
        lines += [*_cases(view, width, see), *_blame(view, width, whole)] if run.finished else []
        lines += [] if whole else _scores(view)
    lines += view.notes(view.rules(run.metrics))
    lines.append(Line(str(view.headline), "good" if run.verdict.passed else "bad"))
    lines += (Line(str(step)) for step in next_steps(view, has_cache=has_cache))
    return [Line(inert(line.text), line.tone) for line in lines]


def render(view: View) -> str:
    """The text report: the summary, every list in full, and the agents side by side."""
    sides, scored = side_by_side(view), scores_by_case(view)
    parts = [
        [view.title, f"{view.run.id}, seed {view.run.seed}"],
        [line.text for line in summarise(view, whole=True)],
        *_explanations(view),
        *_fixtures(view),
        *([f"{KINDS[k].text} ({len(d):,})", *_in_full(view, d)] for k, d in view.by_kind.items()),
        [f"Scores ({len(scored.rows):,})", *_table(scored, 100)] if scored.rows else [],
        _table(sides.areas),
        _table(sides.agents) + sides.rules,
    ]
    return inert("\n\n".join("\n".join(part) for part in parts if part)) + "\n"


def saving(saved: Saved, name: str, places: Sequence[str]) -> list[Line]:
    """What a save did, with every pass that it gave up."""
    cases = sum(entry.outcome != "skipped" for entry in saved.baseline.entries.values())
    lost = [f"ACCEPTED     {key} passed, and is now a known failure" for key in saved.accepted]
    lost += [f"DROPPED      {key} passed, and is gone from the suite" for key in saved.dropped]
    lines = [Line(text, "warn") for text in lost]
    if saved.kept:
        lines.append(Line(f"still held as passing: {some([str(key) for key in saved.kept])}"))
    if saved.grown:
        lines.append(Line(f"{count(saved.grown, 'tally has', 'tallies have')} grown"))
    elif saved.grown == 0:
        lines.append(
            Line("no tally has grown: only a live run with the same versions adds to them")
        )
    where = " and ".join(other for other in places if other != name)
    done = f"saved {name}{where and f' ({where})'}: {saved.passes}/{cases} pass"
    return [Line(inert(line.text), line.tone) for line in (*lines, Line(done, "good"))]


def _versions(view: View) -> Iterator[Line]:
    if view.run.baseline is None:
        return
    before, now = view.run.baseline.versions, view.run.versions
    agents = [agent for agent in now.agents if agent in before.agents and agent in view.agents]
    unchanged = []
    for agent in agents:
        versions = view.versions_of(agent)
        parts = [f"{v.name}  {_short(v.before)} → {_short(v.now)}" for v in versions if v.changed]
        same = [version.name for version in versions if version.before == version.now]
        if parts or len(agents) == 1:
            text = "      ".join([*parts, f"{', '.join(same)} unchanged"] if same else parts)
            yield Line(f"{agent}: {text}" if agents[1:] else text, "warn" if parts else "plain")
        else:
            unchanged.append(agent)
    if unchanged:
        yield Line(f"{some(unchanged)}: versions unchanged")
    if commit_of(before) != commit_of(now):
        yield Line(f"commit  {commit_of(before)} → {commit_of(now)}")


def _edits(view: View, width: int) -> Iterator[Line]:
    """The start of each changed text that is behind a regression."""
    if "regressed" not in view.by_kind:
        return
    from pytest_agentsuite.reports import why
    from pytest_agentsuite.reports.diffs import diff_text

    # The line of versions has just named both models.
    edits = [(title, edit) for title, edit in why.titled_edits(view) if edit.name != "model"]
    for title, edit in edits[:_MOST_EDITS]:
        yield Line(f"diff of {title}: {shorten(edit.problem, 600)}".rstrip(), "warn")
        most = _DIFF_LINES // len(edits[:_MOST_EDITS])
        yield from _coloured(diff_text(edit.lines, most, why.WHOLE, width), "  ")
    if more := list(dict.fromkeys(edit.name for _, edit in edits[_MOST_EDITS:])):
        yield Line(f"also changed: {some(more, 3)}; {why.WHOLE}", "warn")


def _blame(view: View, width: int, whole: bool) -> Iterator[Line]:
    if not view.run.blame:
        return
    from pytest_agentsuite.reports import blame, why
    from pytest_agentsuite.reports.diffs import diff_text

    causes, indent = blame.causes(view), " " * (_LABEL + 1)
    for cause in causes if whole else causes[:_MOST_CAUSES]:
        yield Line(f"{'blame':<{_LABEL}} {shorten(cause.part, 300)}", "warn")
        most = _WHOLE_LINES if whole else _DIFF_LINES
        yield from _coloured(diff_text(cause.lines, most, why.WHOLE * (not whole), width), indent)
        for names, evidence in why.evidence(cause, len(cause.cases) if whole else 4):
            yield Line(f"{indent}{names}{evidence and ': '}{evidence}")
    if not whole and (more := sum(len(cause.cases) for cause in causes[_MOST_CAUSES:])):
        yield Line(f"{'blame':<{_LABEL}} and {count(more, 'more case')}; see agentsuite report")


def _coloured(diff: Sequence[str], indent: str) -> Iterator[Line]:
    tones: dict[str, Tone] = {"-": "bad", "+": "good"}
    return (Line(f"{indent}{text}".rstrip(), tones.get(text[:1], "plain")) for text in diff)


def _explanations(view: View) -> Iterator[list[str]]:
    """Each changed text in full, and then what happened in each regression."""
    if not (regressed := view.by_kind.get("regressed")):
        return
    from pytest_agentsuite.reports import failure, why
    from pytest_agentsuite.reports.diffs import diff_text

    for title, edit in why.titled_edits(view)[:_MOST_EXPLAINED]:
        diff = diff_text(edit.lines, _WHOLE_LINES, width=2000) or [edit.problem]
        yield [f"Diff of {title}", *(f"  {line}".rstrip() for line in diff)]
    for delta in regressed[:_MOST_EXPLAINED]:
        if result := view.result(delta):
            told = view.contrast(delta)
            parts = why.sections(result, told, "above") if told else ()
            yield [failure.explain(result), *(f"── {title} ──\n{text}" for title, text in parts)]
    if (more := len(regressed) - _MOST_EXPLAINED) > 0:
        yield [f"The HTML report explains the other {count(more, 'regression')}."]


def _fixtures(view: View) -> Iterator[list[str]]:
    """The other failed repairs, and once each error that has a log, such as a failed build."""
    from pytest_agentsuite.reports import failure
    from pytest_agentsuite.reports.repair import is_fixture

    shown, errors = 0, set[str]()
    for delta in (delta for kind in _FAILURES for delta in view.by_kind.get(kind, ())):
        result = view.result(delta) if delta.now and is_fixture(delta.now) else None
        if not (result and (now := result.shown)) or now.outcome == "passed":
            continue
        if now.diff is None:
            if now.outcome != "error" or not now.detail or now.reason in errors:
                continue
            errors.add(now.reason)
        if (shown := shown + 1) > _MOST_EXPLAINED:
            yield ["The HTML report explains the other fixtures."]
            return
        yield [failure.explain(result)]


def _short(version: str | None) -> str:
    version = version or "none"
    return version[:6] if re.fullmatch("[0-9a-f]{12}", version) else shorten(version, 40)


def _table(table: Table, longest_name: int = 40) -> list[str]:
    rows = [*table.rows, *(Row([*row.names, "total"], row.cells) for row in table.totals)]
    left = len(table.names)
    names = [table.names]
    names += ([shorten(n, longest_name) for n in [*row.names, ""][:left]] for row in rows)
    cells = [table.head, *([c.text for c in row.cells] or [""] * len(table.head) for row in rows)]
    first, *lines = columns([a + b for a, b in zip(names, cells, strict=True)], left)
    pad = max(map(len, columns(names, left)))
    lines = [
        f"{line:<{pad}}   {row.note}" if row.note else line
        for row, line in zip(rows, lines, strict=True)
    ]
    return [first, *lines] if lines else []


def _cases(view: View, width: int, see: str) -> Iterator[Line]:
    for kind, most in _KINDS.items():
        deltas, tone = view.by_kind.get(kind, []), KINDS[kind].tone
        if kind == "quarantined":  # Also those that pass, whose quarantine may no longer be needed.
            keys = {delta.key for delta in deltas}
            keys |= {s.key for s in view.run.briefs if s.quarantine and s.outcome == "passed"}
            deltas = [delta for delta in view.deltas if delta.key in keys] if keys else []
        if kind == "unstable" and view.run.confirm:
            deltas = sorted(deltas, key=_change_of_rate)
        label = f"{kind.upper() if tone == 'bad' else kind:<{_LABEL}}"
        if most:
            lines = _with_reasons(view, kind, deltas, most, width, see)
            yield from (Line(f"{label} {text}".rstrip(), tone) for text in lines)
        elif deltas:
            names = [str(delta.key) if kind == "missing" else view.name(delta) for delta in deltas]
            yield Line(f"{label} {some(names, 8)}", tone)


def _scores(view: View) -> Iterator[Line]:
    """The cases whose score fell most, and those whose score rose most."""
    changed = [(view.name(delta), own) for delta, own in scores.by_case(view.deltas) if own.change]
    fell, rose = [c for c in changed if c[1].change < 0], [c for c in changed if c[1].change > 0]
    shown = (*fell[:_MOST_SCORES], *rose[:_MOST_SCORES])
    pad = min(max((len(name) for name, _ in shown), default=0), 32)
    parts: tuple[tuple[str, Tone], ...] = (("score fell", "warn"), ("score rose", "good"))
    for (label, tone), cases in zip(parts, (fell, rose), strict=True):
        for name, own in cases[:_MOST_SCORES]:
            yield Line(f"{label:<{_LABEL}} {name:<{pad}}   {own}", tone)
        if (more := len(cases) - _MOST_SCORES) > 0:
            yield Line(f"{label:<{_LABEL}} and {more:,} more; see agentsuite report", tone)


def _change_of_rate(delta: Delta) -> float:
    before, now = (side.tally if side else Tally(0, 0) for side in (delta.before, delta.now))
    return now.passes / max(now.attempts, 1) - before.passes / max(before.attempts, 1)


def _with_reasons(
    view: View, kind: str, deltas: Sequence[Delta], most: int, width: int, see: str
) -> Iterator[str]:
    """A line for each case, or for each reason if many cases usually share one."""
    grouped = kind in ("unverified", "skipped")
    groups: dict[tuple[str, Key | None], list[str]] = defaultdict(list)
    for delta in deltas:
        quarantine = delta.now.quarantine if delta.now and kind == "quarantined" else None
        why = quarantine or view.miss(delta) or delta.reason
        groups[why, None if grouped else delta.key].append(view.name(delta))
    misses = set(map(view.miss, deltas))
    shown = [(some(names, 2), why) for (why, _), names in groups.items()][:most]
    pad = min(max((len(names) for names, _ in shown), default=0), 32)
    for names, why in shown:
        room = max(width * (3 if grouped else 1) - _LABEL - max(pad, len(names)) - 4, 40)
        room = LONGEST_MISS if why in misses else room
        # The label already says "skipped", as many reasons for a skip do.
        yield f"{names:<{pad}}   {shorten(why.removeprefix(f'{kind}: '), room)}"
    if len(groups) > most:
        yield f"and {sum(map(len, list(groups.values())[most:])):,} more{see}"


def _in_full(view: View, deltas: Sequence[Delta]) -> Iterator[str]:
    rows = [[view.name(delta), place(delta), view.miss(delta) or reason(delta)] for delta in deltas]
    # One long name must not push all the other lines apart.
    pads = [min(max(len(row[index]) for row in rows), 64) for index in (0, 1)]
    for name, where, why in rows:
        yield f"  {name:<{pads[0]}}   {where:<{pads[1]}}   {shorten(why, 1000)}".rstrip()
