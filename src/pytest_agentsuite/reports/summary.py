"""The summary at the end of a run: one screen, the worst news first."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pytest_agentsuite.gate.saving import Saved
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Delta, Run
from pytest_agentsuite.reports import view
from pytest_agentsuite.reports.view import advice_for
from pytest_agentsuite.wording import columns, inert, money, shorten, some

Tone = Literal["plain", "bad", "warn", "good"]

_MOST_ROWS = 8
_MOST_REGRESSIONS = 10
_MOST_OF_A_KIND = 4
_LABEL = 12


class Line(NamedTuple):
    text: str
    tone: Tone = "plain"


def title(run: Run) -> str:
    agents = some(sorted({delta.agent for delta in run.changes}), 4) or "no cases"
    against = run.baseline
    if against is None:
        return inert(f"agentsuite: {agents}")
    source = "" if against.source in ("", against.name) else f" ({against.source})"
    return inert(f"agentsuite: {agents} against {against.name}{source}")


def summarise(run: Run, width: int = 100, paths: Sequence[str] = ()) -> list[Line]:
    """``paths`` are the path arguments that the commands in the advice should repeat."""
    lines = []
    # When the session broke before any case ran, a list of all that did not run says nothing.
    if run.briefs or not run.coverage.faults:
        lines += [*_versions(run), *_table(run), *_cases(run, max(width, 100))]
    lines += [Line(note) for note in run.verdict.notes]
    lines += [Line(warning, "warn") for warning in view.warnings(run)]
    for rule in dict.fromkeys(run.rules.values()):
        if agents := [a for a, used in run.rules.items() if used == rule and a in run.metrics]:
            lines.append(Line(f"{some(agents)}: scored on {rule}"))
    if partial := view.left_out(run):
        lines.append(Line(partial, "warn"))
    if context := view.context(run):
        lines.append(Line(context))
    lines.append(Line(view.headline(run), "good" if run.verdict.passed else "bad"))
    lines += map(Line, advice_for(run, paths))
    return [Line(inert(line.text), line.tone) for line in lines]


def saving(saved: Saved, name: str, places: Sequence[str]) -> list[Line]:
    """What a save did, with every pass that it gave up."""
    cases = sum(entry.outcome != "skipped" for entry in saved.baseline.entries.values())
    lines = [
        *(
            Line(f"ACCEPTED     {key} passed, and is now a known failure", "warn")
            for key in saved.accepted
        ),
        *(
            Line(f"DROPPED      {key} passed, and is gone from the suite", "warn")
            for key in saved.dropped
        ),
    ]
    if saved.kept:
        lines.append(Line(f"still held as passing: {some([str(key) for key in saved.kept])}"))
    where = " and ".join(place for place in places if place != name)
    lines.append(
        Line(f"saved {name}{where and f' ({where})'}: {saved.passes}/{cases} pass", "good")
    )
    return [Line(inert(line.text), line.tone) for line in lines]


def _versions(run: Run) -> Iterator[Line]:
    changes = view.version_changes(run)
    for change in changes:
        parts = [f"{name}  {_short(a)} → {_short(b)}" for name, (a, b) in change.changed.items()]
        if parts or len(changes) == 1:
            parts += [f"{', '.join(change.unchanged)} unchanged"] if change.unchanged else []
            agent = f"{change.agent}: " if len(changes) > 1 else ""
            yield Line(agent + "      ".join(parts), "warn" if change.changed else "plain")
    if len(changes) > 1 and (same := [change.agent for change in changes if not change.changed]):
        yield Line(f"{some(same)}: versions unchanged")
    if run.baseline and (before := view.commit_of(run.baseline.versions)) != view.commit_of(
        run.versions
    ):
        yield Line(f"commit  {before} → {view.commit_of(run.versions)}")


def _short(version: str | None) -> str:
    if version is None:
        return "none"
    return version[:6] if re.fullmatch("[0-9a-f]{12}", version) else shorten(version, 40)


def _table(run: Run) -> Iterator[Line]:
    groups = view.by_area(run)
    several = len({agent for agent, _ in groups}) > 1
    named = {f"{agent} {area}" if several else area: ds for (agent, area), ds in groups.items()}
    if several and len(named) > _MOST_ROWS:
        named = defaultdict(list)
        for (agent, _), deltas in groups.items():
            named[agent] += deltas
    rows = {name: view.totals(deltas) for name, deltas in named.items()}
    rows = {name: row for name, row in rows.items() if row.cases or row.cases_before}
    if not rows:
        return
    listed = list(rows.items())
    if len(listed) > _MOST_ROWS:
        listed.sort(key=lambda item: -item[1].regressed)
        rest = [delta for name, _ in listed[_MOST_ROWS - 1 :] for delta in named[name]]
        listed[_MOST_ROWS - 1 :] = [(f"{len(listed) - _MOST_ROWS + 1} more", view.totals(rest))]
    whole = view.totals(run.changes)
    listed += [("total", whole)] if len(listed) > 1 else []
    paid = any(
        row.tokens or row.cost or row.tokens_before or row.cost_before for row in rows.values()
    )
    head = ["before", "after", "regressed", "fixed"] if run.baseline else ["passed"]
    table = [["agent" if several else "area", *head, *(["tokens", "cost"] if paid else [])]]
    table += [[shorten(name, 40), *_cells(row, bool(run.baseline), paid)] for name, row in listed]
    yield from map(Line, columns(table))


def _cells(row: view.Totals, compared: bool, paid: bool) -> list[str]:
    cells = [f"{row.passed}/{row.cases}"]
    spent = [_tokens(row.tokens), money(row.cost)]
    if compared:
        cells = [
            f"{row.passed_before}/{row.cases_before}",
            *cells,
            str(row.regressed),
            str(row.fixed),
        ]
        spent = [
            f"{_tokens(row.tokens_before)} → {spent[0]}",
            f"{money(row.cost_before)} → {spent[1]}",
        ]
    return cells + spent if paid else cells


def _tokens(tokens: int | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,}"


def _cases(run: Run, width: int) -> Iterator[Line]:
    several = len({delta.agent for delta in run.changes}) > 1
    kinds = defaultdict(list)
    for delta in run.changes:
        kinds[view.kind_of(delta)].append(delta)
        if delta.edited:
            kinds["edited"].append(delta)
        if view.is_unstable(delta):
            kinds["unstable"].append(delta)
        if delta.now and delta.now.quarantine and delta.now.outcome == "passed":
            kinds["quarantined"].append(delta)

    def name(delta: Delta) -> str:
        return str(delta.key) if several else delta.case

    def listing(kind: str, tone: Tone, most: int, *, grouped: bool = False) -> Iterator[Line]:
        """A line for each case, or for each reason where many share one."""
        groups: dict[tuple[str, Key | None], list[str]] = defaultdict(list)
        for delta in kinds[kind]:
            quarantine = delta.now.quarantine if delta.now and kind == "quarantined" else None
            groups[quarantine or delta.reason, None if grouped else delta.key].append(name(delta))
        shown = [(some(names, 2), reason) for (reason, _), names in groups.items()][:most]
        pad = min(max((len(names) for names, _ in shown), default=0), 32)
        label = f"{kind.upper() if tone == 'bad' else kind:<{_LABEL}}"
        for names, reason in shown:
            reason = reason.removeprefix(f"{kind}: ")
            room = max(width * (3 if grouped else 1) - _LABEL - max(pad, len(names)) - 4, 40)
            yield Line(f"{label} {names:<{pad}}   {shorten(reason, room)}".rstrip(), tone)
        if len(groups) > most:
            more = sum(map(len, list(groups.values())[most:]))
            yield Line(f"{label} and {more:,} more; see agentsuite report", tone)

    def names(kind: str, tone: Tone) -> Iterator[Line]:
        if kinds[kind]:
            yield Line(f"{kind:<{_LABEL}} {some([name(d) for d in kinds[kind]], 8)}", tone)

    yield from listing("regressed", "bad", _MOST_REGRESSIONS)
    yield from listing("unverified", "bad", _MOST_OF_A_KIND, grouped=True)
    if kinds["missing"]:
        yield Line(
            f"{'MISSING':<{_LABEL}} {some([str(d.key) for d in kinds['missing']], 8)}", "bad"
        )
    yield from listing("new-failing", "warn", _MOST_OF_A_KIND)
    yield from listing("quarantined", "warn", _MOST_OF_A_KIND)
    yield from listing("unstable", "warn", _MOST_OF_A_KIND)
    yield from names("fixed", "good")
    yield from names("new-passing", "good")
    yield from names("edited", "plain")
    yield from listing("skipped", "plain", 2, grouped=True)
