"""The report for a pull request, in GitHub's Markdown: what broke and why, with the rest folded.

GitHub finds mentions, references, links and emoji after it has parsed the Markdown, so a backslash
does not stop them. It leaves only code alone, so all that is not a plain word is written as code.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports import conversation, failure, why
from pytest_agentsuite.reports.advice import next_steps
from pytest_agentsuite.reports.blame import causes
from pytest_agentsuite.reports.diffs import diff_text
from pytest_agentsuite.reports.repair import is_fixture
from pytest_agentsuite.reports.replay import went_live
from pytest_agentsuite.reports.tables import (
    Cell,
    Figures,
    Table,
    before_and_after,
    scores_by_case,
    side_by_side,
)
from pytest_agentsuite.reports.view import KINDS, View, place, reason
from pytest_agentsuite.wording import LONGEST_MISS, excerpt, inert, shorten, visible

_PLAIN = re.compile(r"(?!\(?(?i:www\.|gh-))\(?\+?[^\W_]+(?:[-_/.,'^][^\W_]+)*%?[).,:;]*|[=<→…]")


def code(text: str, most: int = 200) -> str:
    """A code span of one line."""
    line = shorten(visible(text[: most * 8 + 1]), most)
    ticks = _ticks(line, 1)
    pad = " " if line.startswith("`") or line.endswith("`") else ""
    return f"{ticks}{pad}{line}{pad}{ticks}" if line else ""


def prose(text: str, most: int = 2000) -> str:
    """One of our sentences, with any unsafe word as code. Never put it at the start of a line."""
    words = shorten(visible(text), most).split(" ")
    return " ".join(word if _PLAIN.fullmatch(word) else _as_code(word) for word in words)


def _as_code(word: str) -> str:
    """The punctuation after an option must not be copied with it."""
    option = word.rstrip(",.;") if word.startswith("--") else word
    return code(option) + word.removeprefix(option)


def block(text: str, language: str = "text") -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{visible(text)}\n{fence}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """A table of Markdown cells. The first ``left`` columns align left, and the others right."""
    rule = [":--" if index < left else "--:" for index in range(len(head))]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in (head, rule, *rows)
    )


def fold(title: str, *parts: str, opened: bool = False) -> str:
    """A folded section. The title is not escaped, so it must be our own text."""
    start = f"<details{' open' if opened else ''}><summary>{title}</summary>"
    return "\n\n".join([start, *parts, "</details>"])


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


COMMENT_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters. The rest is for what a workflow adds."""


_MOST_SCORES = 20
_TURN_LINES = 40


class _Room(NamedTuple):
    explained: int
    bad_rows: int
    rows: int
    diff_lines: int
    """Of each changed text, and of each cause."""


_ROOMS = [
    _Room(10, 200, 100, 60),
    _Room(10, 100, 20, 30),
    _Room(6, 100, 20, 30),
    _Room(3, 50, 10, 15),
    _Room(1, 20, 3, 8),
    _Room(0, 3, 1, 0),
]


def render(view: View, most_bytes: int = COMMENT_BYTES) -> str:
    """The longest report that fits. To fit, whole rows are left out and counted."""
    sides = side_by_side(view)
    for room in _ROOMS:
        text = inert("\n\n".join(_parts(view, sides, room))) + "\n"
        if len(text.encode()) <= most_bytes:
            return text
    return inert("\n\n".join(_verdict(view))) + "\n"


def _verdict(view: View) -> list[str]:
    (word, sentence), mark = view.headline, "✅" if view.run.verdict.passed else "❌"
    return [f"## {mark} {prose(view.title, 300)}", f"**{word}:** {prose(sentence)}"]


def _parts(view: View, sides: Figures, room: _Room) -> Iterator[str]:
    run, lists = view.run, view.by_kind
    yield from _verdict(view)
    # What turned the gate red is never folded, even a kind that is normally only a warning.
    bad = [kind for kind in lists if KINDS[kind].tone == "bad" or kind in view.tripped]
    explained = room.explained
    for kind in bad:
        yield f"### {KINDS[kind].text} ({len(lists[kind]):,})"
        yield from _cases(view, lists[kind], room.bad_rows)
        if kind == "regressed" and room.diff_lines:
            yield from (*_blame(view, room), *_edits(view, room))
        answered = [delta for delta in lists[kind] if delta.now and delta.now.tries][:explained]
        explained -= len(answered)
        if blocks := [text for delta in answered for text in _explanation(view, delta)]:
            some = "" if len(answered) == len(lists[kind]) else f" in {len(answered)} of them"
            yield fold(f"What happened{some}", *blocks)
    if run.baseline and (areas := before_and_after(view, room.rows)).rows:
        yield from ("### Before and after", *_figures(areas, room.rows))
    if (scored := scores_by_case(view)).rows:
        yield from _scores(scored, room.rows)
    if changed := [version for version in view.versions() if version.changed]:
        several = len(view.agents) > 1
        yield "Changed: " + ", ".join(
            f"{prose(f'{v.agent} {v.name}' if several else v.name, 80)} "
            f"{code(v.before or '', 60)} → {code(v.now, 60)}"
            for v in changed[:20]
        )
    agents = list(_figures(sides.agents, max(room.rows, 10))) if sides.agents.rows else []
    agents += [_bullets(sides.rules)] if sides.rules else []
    in_the_open = len(sides.agents.rows) > 1 or not run.baseline
    if agents and in_the_open:
        yield from ("### Agents", *agents)
    # A miss quotes a request and may give a pattern to copy, so all of it is code.
    notes = [
        f"- went live: {prose(n)}: {code(m, LONGEST_MISS)}" for n, m in went_live(run, view.name)
    ]
    if notes := notes + [_bullets([note.text]) for note in view.notes(misses=False)]:
        yield "\n".join(notes)
    for kind, deltas in lists.items():
        if kind not in bad:
            title = f"{KINDS[kind].text} ({len(deltas):,})"
            new = [d for d in deltas if kind == "new-failing" and d.now and is_fixture(d.now)]
            blocks = [text for delta in new[:explained] for text in _explanation(view, delta)]
            yield fold(title, *_cases(view, deltas, room.rows), *blocks)
    if agents and not in_the_open:
        yield fold("Latency and cost", *agents)
    if sides.areas.rows:
        yield fold("Figures by area", *_figures(sides.areas, room.rows))
    if advice := [str(step) for step in next_steps(view)]:
        yield fold("What to do next", block(excerpt("\n".join(advice))))
    yield f"Run {code(run.id)}, seed {run.seed}"


def _scores(scored: Table, most: int) -> Iterator[str]:
    """The scores that changed, with the others folded."""
    changed = [row for row in scored.rows if row.cells[-1].tone]
    if changed:
        yield "### Scores"
        yield from _figures(scored._replace(rows=changed), min(most, _MOST_SCORES))
    if others := scored.rows[len(changed) :]:
        title = f"{'Other scores' if changed else 'Scores'} ({len(others):,})"
        yield fold(title, *_figures(scored._replace(rows=others), most))


def _more(rows: Sequence[object], most: int) -> Iterator[str]:
    if len(rows) > most:
        yield f"And {len(rows) - most:,} more: `agentsuite report` lists them all."


def _cases(view: View, deltas: Sequence[Delta], most: int) -> Iterator[str]:
    rows = [
        [code(view.name(d)), prose(d.area, 60), _reason(view, d), code(place(d))]
        for d in deltas[:most]
    ]
    used = [index for index in range(4) if any(row[index] for row in rows)]
    head, *rows = ([row[i] for i in used] for row in (["case", "area", "why", "where"], *rows))
    yield table(head, rows, left=len(head))
    yield from _more(deltas, most)


def _reason(view: View, delta: Delta) -> str:
    return code(miss, LONGEST_MISS) if (miss := view.miss(delta)) else code(reason(delta), 400)


def _blame(view: View, room: _Room) -> Iterator[str]:
    found, most = causes(view), room.explained
    for cause in found[:most]:
        yield f"**Blame:** {prose(cause.part, 300)}"
        if cause.lines:
            yield block("\n".join(diff_text(cause.lines, room.diff_lines, why.WHOLE)), "diff")
        yield "\n".join(
            f"- {code(names, 700)}: {prose(evidence)}" if evidence else f"- {prose(names)}"
            for names, evidence in why.evidence(cause, most)
        )
    yield from _more(found, most)


def _edits(view: View, room: _Room) -> Iterator[str]:
    edits = why.titled_edits(view)
    for name, edit in edits[: room.explained]:
        title = f"**Diff of** {prose(name)}"
        yield f"{title}: {prose(edit.problem, 600)}" if edit.problem else title
        if edit.lines:
            yield block("\n".join(diff_text(edit.lines, room.diff_lines, why.WHOLE)), "diff")
    yield from _more(edits, room.explained)


def _explanation(view: View, delta: Delta) -> Iterator[str]:
    if result := view.result(delta):
        # A conversation or a repair is cut already, and must not lose its middle here.
        now = result.shown
        more = 2 * _TURN_LINES if now and (conversation.is_one(now) or now.diff is not None) else 0
        text = excerpt(failure.explain(result, _TURN_LINES), 60 + more, 240)
        told = view.contrast(delta) if delta.change == "regressed" else None
        for title, part in why.sections(result, told, "above", (), _TURN_LINES) if told else ():
            text += f"\n\n{title}:\n{excerpt(part, 45 + more, 240 if title == why.BEFORE else 420)}"
        yield block(text)


def _bullets(texts: Iterable[str]) -> str:
    return "\n".join(f"- {prose(text)}" for text in texts)


def _figures(figures: Table, most: int) -> Iterator[str]:
    head = [*figures.names, *figures.head]
    rows = [
        [*(prose(name, 80) for name in row.names), *map(_cell, row.cells), code(row.note)]
        for row in figures.rows[:most]
    ]
    for row in figures.totals[:most]:
        names = [*(prose(name, 80) for name in row.names), "**total**", ""][: len(figures.names)]
        rows.append([*names, *map(_cell, row.cells)])
    yield table(head, [(row + [""] * len(head))[: len(head)] for row in rows], len(figures.names))
    yield from _more(figures.rows, most)


def _cell(cell: Cell) -> str:
    # GitHub shows the text between two dollar signs as mathematics.
    text = code(cell.text) if "$" in cell.text else cell.text
    return f"**{text}**" if cell.tone == "bad" else text
