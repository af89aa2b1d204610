"""The report for a pull request, in GitHub's Markdown: what broke and why, with the rest folded.

Mentions, references, links and emoji are found after parsing, where a backslash no longer helps.
Only code is left alone, so that whatever is not a plain word is set as code.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports import failure, figures, outline, view
from pytest_agentsuite.reports.stored import Stored
from pytest_agentsuite.wording import excerpt, inert, shorten, visible

_PLAIN = re.compile(r"(?!\(?(?i:www\.|gh-))\(?\+?[^\W_]+(?:[-_/.,'^][^\W_]+)*%?[).,:;]*|[=<→…]")


def code(text: str, most: int = 200) -> str:
    """A code span of one line."""
    line = shorten(visible(text[: most * 8 + 1]), most)
    ticks = _ticks(line, 1)
    pad = " " if line.startswith("`") or line.endswith("`") else ""
    return f"{ticks}{pad}{line}{pad}{ticks}" if line else ""


def prose(text: str, most: int = 2000) -> str:
    """A sentence of ours that quotes names. It must not start a line."""
    words = shorten(visible(text), most).split(" ")
    return " ".join(word if _PLAIN.fullmatch(word) else code(word) for word in words)


def block(text: str, language: str = "text") -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{visible(text)}\n{fence}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """Of cells that are Markdown already: so many columns to the left, the rest to the right."""
    rule = [":--" if index < left else "--:" for index in range(len(head))]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in (head, rule, *rows)
    )


def fold(title: str, *parts: str, opened: bool = False) -> str:
    """The title is HTML, and so must be our own words."""
    start = f"<details{' open' if opened else ''}><summary>{title}</summary>"
    return "\n\n".join([start, *parts, "</details>"])


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


COMMENT_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters. The rest is for what a workflow adds."""


class _Room(NamedTuple):
    explained: int
    bad_rows: int
    rows: int


_ROOMS = [
    _Room(10, 200, 100),
    _Room(10, 100, 20),
    _Room(3, 50, 10),
    _Room(1, 20, 3),
    _Room(0, 3, 1),
]


def render(stored: Stored, most_bytes: int = COMMENT_BYTES) -> str:
    """The fullest report that fits: whole rows are left out and counted, never cut through."""
    lists, sides = outline.lists(stored), figures.side_by_side(stored)
    for room in _ROOMS:
        text = inert("\n\n".join(_parts(stored, lists, sides, room))) + "\n"
        if len(text.encode()) <= most_bytes:
            return text
    return inert("\n\n".join(_verdict(stored))) + "\n"


def _verdict(stored: Stored) -> list[str]:
    run = stored.run
    word, _, rest = view.headline(run).partition(": ")
    mark = "✅" if run.verdict.passed else "❌"
    return [f"## {mark} {prose(stored.title, 300)}", f"**{word}:** {prose(rest)}"]


def _parts(
    stored: Stored, lists: dict[str, list[Delta]], sides: figures.Figures, room: _Room
) -> Iterator[str]:
    run = stored.run
    yield from _verdict(stored)
    # What turned the gate red is never folded, though it be only a warning by default.
    tripped = {trip.kind for trip in run.verdict.trips}
    bad = [kind for kind in lists if outline.KINDS[kind].tone == "bad" or kind in tripped]
    explained = room.explained
    for kind in bad:
        yield f"### {outline.KINDS[kind].label} ({len(lists[kind]):,})"
        yield from _cases(stored, lists[kind], room.bad_rows)
        answered = [delta for delta in lists[kind] if delta.now and delta.now.tries][:explained]
        explained -= len(answered)
        if blocks := [text for delta in answered for text in _explanation(stored, delta)]:
            some = "" if len(answered) == len(lists[kind]) else f" in {len(answered)} of them"
            yield fold(f"What happened{some}", *blocks)
    if run.baseline and run.changes:
        yield "### Before and after"
        yield from _areas(stored, room.rows)
    if changed := [version for version in outline.versions(stored) if version.changed]:
        several = len(stored.agents) > 1
        yield "Changed: " + ", ".join(
            f"{prose(f'{v.agent} {v.name}' if several else v.name, 80)} "
            f"{code(v.before or '', 60)} → {code(v.now, 60)}"
            for v in changed[:20]
        )
    agents = list(_agents(sides, room.rows))
    in_the_open = len(sides.agents) > 1 or not run.baseline
    if agents and in_the_open:
        yield from ("### Agents", *agents)
    if notes := outline.notes(stored):
        yield "\n".join(f"- {prose(note)}" for note in notes)
    for kind, deltas in lists.items():
        if kind not in bad:
            title = f"{outline.KINDS[kind].label} ({len(deltas):,})"
            yield fold(title, *_cases(stored, deltas, room.rows))
    if agents and not in_the_open:
        yield fold("Latency and cost", *agents)
    if sides.areas:
        yield fold("Figures by area", *_figures(sides.head, sides.areas, room.rows, by_area=True))
    if advice := outline.advice(run):
        yield fold("What to do next", block(excerpt("\n".join(advice))))
    yield f"Run {code(run.id)}, seed {run.seed}"


def _more(rows: Sequence[object], most: int) -> Iterator[str]:
    if len(rows) > most:
        yield f"And {len(rows) - most:,} more: `agentsuite report` lists them all."


def _cases(stored: Stored, deltas: Sequence[Delta], most: int) -> Iterator[str]:
    rows = [
        [
            code(stored.name(d)),
            prose(d.area, 60),
            code(outline.reason(d), 400),
            code(outline.place(d)),
        ]
        for d in deltas[:most]
    ]
    used = [index for index in range(4) if any(row[index] for row in rows)]
    head, *rows = ([row[i] for i in used] for row in (["case", "area", "why", "where"], *rows))
    yield table(head, rows, left=len(head))
    yield from _more(deltas, most)


def _explanation(stored: Stored, delta: Delta) -> Iterator[str]:
    if result := stored.result(delta):
        text = excerpt(failure.explain(result), 60, 240)
        earlier = stored.earlier(delta) if delta.change == "regressed" else None
        if earlier and (before := failure.earlier_answer(earlier)):
            text += f"\n\nin the baseline's run:\n{excerpt(before, 30, 240)}"
        yield block(text)


def _areas(stored: Stored, most: int) -> Iterator[str]:
    several = len(stored.agents) > 1
    groups = outline.areas(stored.run)
    if len(groups) > most:
        groups.sort(key=lambda group: -group[1].regressed)
    named = [(prose(" ".join(key) if several else key[1], 80), row) for key, row in groups[:most]]
    whole = view.totals(stored.run.changes)
    named += [("**total**", whole)] if len(groups) != 1 else []
    paid = any(figures.is_paid(row) for _, row in groups)
    head = ["area", "before", "after", "regressed", "fixed", *(["tokens", "cost"] if paid else [])]
    rows = [
        [
            name,
            f"{row.passed_before}/{row.cases_before}",
            f"{row.passed}/{row.cases}",
            f"**{row.regressed}**" if row.regressed else "0",
            str(row.fixed),
            *map(_figure, figures.spending(row)),
        ][: len(head)]
        for name, row in named
    ]
    yield table(head, rows, left=1)
    yield from _more(groups, most)


def _agents(sides: figures.Figures, most: int) -> Iterator[str]:
    if sides.agents:
        yield from _figures(sides.head, sides.agents, max(most, 10), by_area=False)
    if sides.rules:
        yield "\n".join(f"- {prose(rule)}" for rule in sides.rules)


def _figures(
    head: Sequence[str], rows: Sequence[figures.Row], most: int, *, by_area: bool
) -> Iterator[str]:
    names = ["area", "agent"] if by_area else ["agent"]
    cells = [
        [
            *(prose(name, 60) for name in (row.area, row.agent)[-len(names) :]),
            *(map(_figure, row.cells) if row.cells else [code(row.skipped), *[""] * len(head[1:])]),
        ]
        for row in rows[:most]
    ]
    yield table([*names, *head], cells, left=len(names))
    yield from _more(rows, most)


def _figure(text: str) -> str:
    """GitHub sets what stands between two dollar signs as mathematics."""
    return code(text) if "$" in text else text
