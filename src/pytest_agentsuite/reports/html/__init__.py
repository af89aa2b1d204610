"""The HTML report: one file that loads nothing, and runs no script but its own."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

from pytest_agentsuite.reports import scores
from pytest_agentsuite.reports.advice import next_steps
from pytest_agentsuite.reports.html import changes, plain
from pytest_agentsuite.reports.html.cases import evidence
from pytest_agentsuite.reports.html.listing import index, started, worst_first
from pytest_agentsuite.reports.html.markup import Markup, join, pre, section, table, tag
from pytest_agentsuite.reports.json_report import inert_json
from pytest_agentsuite.reports.tables import (
    Table,
    before_and_after,
    scores_by_case,
    side_by_side,
    spend_before,
    spend_if_live,
)
from pytest_agentsuite.reports.view import Version, View
from pytest_agentsuite.storage import encode
from pytest_agentsuite.wording import count, money, number, seconds, shorten

_STYLES = ("page.css", "cases.css", "changes.css", "turns.css")
_SCRIPTS = ("dom.js", "diff.js", "calls.js", "turns.js", "detail.js", "explorer.js")
_MOST_ROWS = 200


def render(view: View) -> str:
    """The page. It can be read without its script and its styles, which a CI server may forbid."""
    ordered = worst_first(view)
    style = "".join(map(_asset, _STYLES))
    script = '"use strict";\n' + "".join(map(_asset, _SCRIPTS))
    agents, compared = _agents(view), len(view.agents) > 1
    return Template(_asset("page.html")).substitute(
        policy=(
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
        ),
        title=join(view.headline.word, " · ", view.title),
        style=style,
        verdict=_verdict(view),
        above=join(changes.blamed(view), changes.changed(view), agents if compared else None),
        plain=plain.cases(view, ordered),
        below=join(_areas(view), _scores(view), None if compared else agents, _versions(view)),
        index=inert_json(encode(index(view, ordered))),
        evidence=f"[{','.join(evidence(view, ordered))}]",
        script=script,
    )


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _verdict(view: View) -> Markup:
    run = view.run
    word, sentence = view.headline
    facts = [started(run.id), f"seed {run.seed}"]
    facts += [f"{run.trials} trials"] if run.trials != 1 else []
    facts += ["shard {}/{}".format(*run.shard)] if run.shard else []
    changed = (
        join(f"{v.agent} " if len(view.agents) > 1 else "", v.name, " ", _version(v))
        for v in view.versions()
        if v.changed
    )
    listed = [join(", " if at else "changed: ", one) for at, one in enumerate(changed)]
    notes = [tag("li", *listed[:6], " and more" if listed[6:] else None)] if listed else []
    notes += [tag("li", note.text) for note in view.notes()]
    return tag(
        f"header.verdict.{'good' if run.verdict.passed else 'bad'}",
        tag("p.about", join(tag("b", view.title), *(tag("span", f) for f in facts), between=" ")),
        tag(
            "h1",
            tag("span.seal", "✓" if run.verdict.passed else "✕", aria_hidden="true"),
            " ",
            word.capitalize(),
        ),
        tag("p.sentence", sentence[:1].upper() + sentence[1:]),
        changes.named(view),
        tag("dl.totals", *_totals(view)) if run.briefs else None,
        tag("ul.notes", *notes) if notes else None,
        _advice(view),
    )


def _totals(view: View) -> Iterator[Markup]:
    run, whole = view.run, view.totals

    def total(name: str, now: str, before: str | None = None, tone: str = "") -> Markup:
        earlier = tag("span.was", before, " → ") if run.baseline and before else None
        return tag("div", tag("dt", name), tag(f"dd.{tone}", earlier, now))

    for name, own in (view.by_agent if len(view.by_agent) > 1 else {"Passed": whole}).items():
        before = f"{own.passed_before:,}/{own.cases_before:,}"
        yield total(shorten(name, 30), f"{own.passed:,}/{own.cases:,}", before)
    if run.baseline:
        yield total("Regressed", f"{whole.regressed:,}", tone="bad" if whole.regressed else "")
        yield total("Fixed", f"{whole.fixed:,}", tone="good" if whole.fixed else "")
    if len(run.metrics) > 1:
        return  # In a sum over agents, one agent's unknown cost would count as zero.
    if scored := scores.mean(run.changes):
        earlier = None if scored.before is None else f"{scored.before:.2f}"
        yield total("Score", f"{scored.now:.2f}", earlier)
    yield total("Latency, p95", seconds(next(iter(run.metrics.values())).p95_seconds))
    # What was replayed cost nothing, and that is no saving against the baseline.
    if_live = " if live" * any(brief.if_live for brief in run.briefs)
    tokens, cost = spend_if_live(run.changes)
    was = spend_before(view.run.changes)
    if tokens or was.tokens:
        yield total(f"Tokens{if_live}", number(tokens), number(was.tokens))
    if cost or was.cost:
        yield total(f"Cost{if_live}", money(cost), money(was.cost))


def _advice(view: View) -> Markup | None:
    steps = [tag("li", words, pre(typed)) for words, typed in next_steps(view)]
    whole = tag("details.advice", tag("summary", "What to do next"), tag("ul", *steps))
    return whole if steps else None


def _agents(view: View) -> Markup | None:
    agents, areas, rules = side_by_side(view)
    if not agents.rows:
        return None
    by_area = tag("summary", "By area"), _figures("Figures by area", areas)
    return section(
        "Agents" if len(agents.rows) > 1 else "Latency and cost",
        _figures("Figures by agent", agents),
        tag("ul.notes", *(tag("li", rule) for rule in rules)) if rules else None,
        tag("details", *by_area) if areas.rows else None,
    )


def _areas(view: View) -> Markup | None:
    """The before-and-after table, without the totals, which the verdict shows."""
    found = before_and_after(view, _MOST_ROWS, worst_first=True)
    whole = section("Before and after", _figures("Areas", found))
    return whole if view.run.baseline and found.rows else None


def _scores(view: View) -> Markup | None:
    """The scores that changed, with the others folded."""
    scored = scores_by_case(view)
    changed = [row for row in scored.rows if row.cells[-1].tone]
    parts = [_figures("Changed scores", scored._replace(rows=changed))] if changed else []
    if others := scored.rows[len(changed) :]:
        title = tag("summary", count(len(others), "other case" if changed else "case"))
        parts.append(tag("details", title, _figures("Scores", scored._replace(rows=others))))
    return section("Scores", *parts) if parts else None


def _figures(label: str, figures: Table) -> Markup:
    lines, last = [], None
    for (*group, name), cells, note in figures.rows[:_MOST_ROWS]:
        shown = [tag(f"td.figure.{cell.tone}", _bar(cell.bar), cell.text) for cell in cells]
        lines.append(
            tag(
                "tr.continued" if group and group == last else "tr",
                *(tag("td", tag("span", text)) for text in group),
                tag("th", name, scope="row"),
                *(shown or [tag("td.faint", note, colspan=str(len(figures.head)))]),
            )
        )
        last = group
    head = [*figures.names, *figures.head]
    return join(table(label, head, lines, len(figures.names)), _more(figures.rows))


def _bar(rate: float | None) -> Markup | None:
    filled = tag("rect", width=f"{(rate or 0) * 100:.1f}%", height="100%")
    return (
        None if rate is None else tag("svg.bar", filled, width="68", height="6", aria_hidden="true")
    )


def _versions(view: View) -> Markup:
    run, rows, last = view.run, [], None
    for version in view.versions():
        state = "changed" if version.changed else "unchanged" if version.before else ""
        rows.append(
            tag(
                "tr.continued" if version.agent == last else "tr",
                tag("td", tag("span", version.agent or "the suite")),
                tag("th", version.name, scope="row"),
                tag("td", _version(version)),
                tag("td.warn" if version.changed else "td.faint", state) if run.baseline else None,
            )
        )
        last = version.agent
    head = ["of", "part", "version", *(["against the baseline"] if run.baseline else [])]
    return section("Versions", table("Versions", head, rows, len(head)), tag("p.faint", run.id))


def _version(version: Version) -> Markup:
    now = tag("code", shorten(version.now, 80))
    before = tag("code", shorten(version.before or "", 80))
    return join(before, " → ", now) if version.changed else now


def _more(rows: Sequence[object]) -> Markup | None:
    more = len(rows) - _MOST_ROWS
    return tag("p.faint", f"And {more:,} more; see agentsuite report.") if more > 0 else None
