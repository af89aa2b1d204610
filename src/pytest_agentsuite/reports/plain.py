"""The text report: the summary, every list in full, and the agents side by side."""

from collections.abc import Iterator, Sequence

from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports import figures, outline, summary
from pytest_agentsuite.reports.stored import Stored
from pytest_agentsuite.wording import columns, inert, shorten


def render(stored: Stored) -> str:
    run, sides = stored.run, figures.side_by_side(stored)
    head = [stored.title, f"{run.id}, seed {run.seed}"]
    verdict = [line.text.removesuffix("; see agentsuite report") for line in summary.summarise(run)]
    if not run.finished:
        verdict += [*outline.notes(stored), *outline.advice(run)]
    parts = [head, verdict]
    for kind, deltas in outline.lists(stored).items():
        parts.append([f"{outline.KINDS[kind].label} ({len(deltas):,})", *_cases(stored, deltas)])
    if sides.areas:
        parts.append(list(_table(sides.head, sides.areas, by_area=True)))
    if sides.agents:
        parts.append([*_table(sides.head, sides.agents, by_area=False), *sides.rules])
    return inert("\n\n".join("\n".join(part) for part in parts)) + "\n"


def _table(head: Sequence[str], rows: Sequence[figures.Row], *, by_area: bool) -> Iterator[str]:
    names = ["area", "agent"] if by_area else ["agent"]
    cells = [
        [
            *(shorten(name, 40) for name in (row.area, row.agent)[-len(names) :]),
            *(row.cells or [""] * len(head)),
        ]
        for row in rows
    ]
    first, *lines = columns([[*names, *head], *cells], left=len(names))
    yield first
    for row, line in zip(rows, lines, strict=True):
        yield line if row.cells else f"{line:<{first.index(head[0]) - 3}}   {row.skipped}"


def _cases(stored: Stored, deltas: Sequence[Delta]) -> Iterator[str]:
    rows = [[stored.name(delta), outline.place(delta), outline.reason(delta)] for delta in deltas]
    # One long name must not push all the other lines apart.
    pads = [min(max(len(row[index]) for row in rows), 64) for index in (0, 1)]
    for name, place, reason in rows:
        yield f"  {name:<{pads[0]}}   {place:<{pads[1]}}   {shorten(reason, 1000)}".rstrip()
