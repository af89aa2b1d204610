"""The parts of the page that need no script. All that we did not write as a tag is text."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from pytest_agentsuite.records.run import Run
from pytest_agentsuite.reports import figures, outline, view
from pytest_agentsuite.reports.html.cases import started
from pytest_agentsuite.reports.stored import Stored
from pytest_agentsuite.wording import money, shorten, visible


class Markup(str):
    """HTML that is ready, and is not escaped again."""

    __slots__ = ()


def join(*parts: str | None) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else _text(p) for p in parts if p))


def tag(name: str, *children: str | None, **attributes: str | None) -> Markup:
    """``tag("p.note", ...)`` is a paragraph of that class."""
    name, *classes = name.split(".")
    named = {"class": " ".join(filter(None, classes)), **attributes}
    pairs = "".join(f' {k.replace("_", "-")}="{_text(v)}"' for k, v in named.items() if v)
    return Markup(f"<{name}{pairs}>{join(*children)}</{name}>")


def table(label: str, head: Sequence[str], rows: Iterable[Markup], left: int = 1) -> Markup:
    """In a frame that scrolls sideways, by keyboard too, where the screen is narrow."""
    names = (tag("th" if i < left else "th.figure", n, scope="col") for i, n in enumerate(head))
    whole = tag("table", tag("thead", tag("tr", *names)), tag("tbody", *rows))
    return tag("div.frame", whole, tabindex="0", role="group", aria_label=label)


def _text(text: str) -> str:
    """A page may be printed into a CI log, whose runner obeys ``##[`` and a leading ``::``."""
    return escape(visible(text)).replace("#", "&num;").replace("\n", "&NewLine;")


_MOST_ROWS = 200


def verdict(stored: Stored) -> Markup:
    run = stored.run
    word, _, sentence = view.headline(run).partition(": ")
    facts = [started(run.id), f"seed {run.seed}"]
    facts += [f"{run.trials} trials"] if run.trials > 1 else []
    facts += ["shard {}/{}".format(*run.shard)] if run.shard else []
    changed = (
        join(f"{v.agent} " if len(stored.agents) > 1 else "", v.name, " ", _versions(v))
        for v in outline.versions(stored)
        if v.changed
    )
    listed = [join(", " if number else "changed: ", one) for number, one in enumerate(changed)]
    notes = [tag("li", *listed[:6], " and more" if listed[6:] else None)] if listed else []
    notes += [tag("li", note) for note in outline.notes(stored)]
    return tag(
        f"header.verdict.{'good' if run.verdict.passed else 'bad'}",
        tag("p.about", tag("b", stored.title), *(tag("span", fact) for fact in facts)),
        tag(
            "h1",
            tag("span.seal", "✓" if run.verdict.passed else "✕", aria_hidden="true"),
            word.capitalize(),
        ),
        tag("p.sentence", sentence[:1].upper() + sentence[1:]),
        tag("dl.totals", *_totals(run)) if run.briefs else None,
        tag("ul.notes", *notes) if notes else None,
        _advice(run),
    )


def _totals(run: Run) -> Iterator[Markup]:
    whole = view.totals(run.changes)

    def total(name: str, now: str, before: str | None = None, tone: str = "") -> Markup:
        earlier = tag("span.was", before, " → ") if run.baseline and before else None
        return tag("div", tag("dt", name), tag(f"dd.{tone}", earlier, now))

    before = f"{whole.passed_before:,}/{whole.cases_before:,}"
    yield total("Passed", f"{whole.passed:,}/{whole.cases:,}", before)
    if run.baseline:
        yield total("Regressed", f"{whole.regressed:,}", tone="bad" if whole.regressed else "")
        yield total("Fixed", f"{whole.fixed:,}", tone="good" if whole.fixed else "")
    if len(run.metrics) > 1:
        return  # A sum over agents would pass off one's unknown cost as nothing.
    yield total("Latency, p95", figures.seconds(next(iter(run.metrics.values())).p95_seconds))
    if whole.tokens or whole.tokens_before:
        yield total("Tokens", figures.number(whole.tokens), figures.number(whole.tokens_before))
    if whole.cost or whole.cost_before:
        yield total("Cost", money(whole.cost), money(whole.cost_before))


def _advice(run: Run) -> Markup | None:
    steps = [line.partition(":  ") for line in outline.advice(run)]
    items = (tag("li", words, tag("code", typed) if typed else None) for words, _, typed in steps)
    whole = tag("details.advice", tag("summary", "What to do next"), tag("ul", *items))
    return whole if steps else None


def agents(stored: Stored) -> Markup | None:
    sides = figures.side_by_side(stored)
    if not sides.agents:
        return None
    by_area = tag("summary", "By area"), _figures(sides.head, sides.areas, by_area=True)
    return _section(
        "Agents" if len(sides.agents) > 1 else "Latency and cost",
        _figures(sides.head, sides.agents, by_area=False),
        tag("ul.notes", *(tag("li", rule) for rule in sides.rules)) if sides.rules else None,
        tag("details", *by_area) if sides.areas else None,
    )


def _figures(head: Sequence[str], rows: Sequence[figures.Row], *, by_area: bool) -> Markup:
    lines = []
    for index, row in enumerate(rows[:_MOST_ROWS]):
        repeats = by_area and index and rows[index - 1].area == row.area
        cells = [
            tag(
                "td.figure.faint"
                if cell in (figures.UNKNOWN, figures.NOT_MEASURED)
                else "td.figure",
                _bar(row.metrics.pass_rate) if name == "pass rate" else None,
                cell,
            )
            for name, cell in zip(head, row.cells, strict=False)
        ]
        lines.append(
            tag(
                "tr.continued" if repeats else "tr",
                tag("td", tag("span", row.area)) if by_area else None,
                tag("th", row.agent, scope="row"),
                *(cells or [tag("td.faint", row.skipped, colspan=str(len(head)))]),
            )
        )
    names = ["area", "agent"] if by_area else ["agent"]
    label = "Figures by area" if by_area else "Figures by agent"
    return join(table(label, [*names, *head], lines, len(names)), _more(rows))


def _bar(rate: float | None) -> Markup:
    filled = tag("rect", width=f"{(rate or 0) * 100:.1f}%", height="100%")
    return tag("svg.bar", filled, aria_hidden="true")


def areas(stored: Stored) -> Markup | None:
    run, several = stored.run, len(stored.agents) > 1
    groups = outline.areas(run)
    if not (run.baseline and groups):
        return None
    groups.sort(key=lambda group: -group[1].regressed)
    paid = any(figures.is_paid(row) for _, row in groups)
    lines = []
    for (agent, area), row in groups[:_MOST_ROWS]:
        spent = figures.spending(row) if paid else []
        lines.append(
            tag(
                "tr",
                tag("td", agent) if several else None,
                tag("th", area, scope="row"),
                tag("td.figure", f"{row.passed_before}/{row.cases_before}"),
                tag("td.figure", f"{row.passed}/{row.cases}"),
                tag(f"td.figure.{'bad' if row.regressed else 'faint'}", str(row.regressed)),
                tag(f"td.figure.{'good' if row.fixed else 'faint'}", str(row.fixed)),
                *(tag("td.figure", cell) for cell in spent),
            )
        )
    names = ["agent", "area"] if several else ["area"]
    head = [*names, "before", "after", "regressed", "fixed", *(["tokens", "cost"] if paid else [])]
    return _section("Before and after", table("Areas", head, lines, len(names)), _more(groups))


def versions(stored: Stored) -> Markup:
    run, rows, last = stored.run, [], None
    for version in outline.versions(stored):
        state = "changed" if version.changed else "unchanged" if version.before else ""
        rows.append(
            tag(
                "tr.continued" if version.agent == last else "tr",
                tag("td", tag("span", version.agent or "the suite")),
                tag("th", version.name, scope="row"),
                tag("td", _versions(version)),
                tag("td.warn" if version.changed else "td.faint", state) if run.baseline else None,
            )
        )
        last = version.agent
    head = ["of", "part", "version", *(["against the baseline"] if run.baseline else [])]
    return _section("Versions", table("Versions", head, rows, len(head)), tag("p.faint", run.id))


def _versions(version: outline.Version) -> Markup:
    now = tag("code", shorten(version.now, 80))
    before = tag("code", shorten(version.before or "", 80))
    return join(before, " → ", now) if version.changed else now


def without_scripts(stored: Stored) -> Markup:
    listed = [
        (outline.KINDS[kind].label, stored.name(delta), outline.reason(delta))
        for kind, deltas in outline.lists(stored).items()
        for delta in deltas
    ]
    rows = (tag("tr", *(tag("td", cell) for cell in row)) for row in listed[:_MOST_ROWS])
    return join(
        tag("p.faint", "Scripts are off. Download the page to see its answers and tool calls."),
        table("Cases", ["change", "case", "why"], rows, 3) if listed else None,
        _more(listed),
    )


def _section(title: str, *parts: Markup | None) -> Markup:
    return tag("section", tag("h2", title), *parts)


def _more(rows: Sequence[object]) -> Markup | None:
    more = len(rows) - _MOST_ROWS
    return tag("p.faint", f"And {more:,} more; see agentsuite report.") if more > 0 else None
