"""The tables of a report, as data: before and after, and the agents side by side."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from pytest_agentsuite.gate.statistics import measure
from pytest_agentsuite.records.run import Delta, Metrics
from pytest_agentsuite.records.spend import Spend, scaled, spend
from pytest_agentsuite.reports import scores
from pytest_agentsuite.reports.view import View, totals
from pytest_agentsuite.wording import money, number, percent, seconds, some


class Cell(NamedTuple):
    text: str
    tone: Literal["", "bad", "good", "faint"] = ""
    bar: float | None = None
    """A rate that a format may also draw."""


class Row(NamedTuple):
    names: Sequence[str]
    cells: Sequence[Cell]
    note: str = ""
    """Shown in place of the cells, if there are none."""


class Table(NamedTuple):
    names: list[str]
    """The headings of the columns that say what a row is about."""
    head: list[str]
    """The headings of the figures."""
    rows: list[Row]
    totals: Sequence[Row] = ()
    """Named by their agent, or by nothing for the whole run."""


def before_and_after(view: View, most: int, *, worst_first: bool = False) -> Table:
    """The passes of each area, in at most so many rows. With no baseline, only this run's."""
    compared, several = bool(view.run.baseline), len(view.agents) > 1
    names = ["agent", "area"] if several else ["area"]
    groups: dict[tuple[str, ...], list[Delta]] = defaultdict(list)
    if several and len(view.by_area) > most:
        names = ["agent"]
    for (agent, area), deltas in view.by_area.items():
        groups[tuple(agent if name == "agent" else area for name in names)] += deltas
    rows = [(key, totals(deltas)) for key, deltas in groups.items()]
    rows = [(key, row) for key, row in rows if row.cases or row.cases_before]
    replayed = view.is_replay and any(brief.if_live for brief in view.run.briefs)
    paid = replayed or any(
        row.tokens or row.cost or row.tokens_before or row.cost_before for _, row in rows
    )
    head = ["before", "after", "regressed", "fixed"] if compared else ["passed"]
    head += ["score"] if scores.mean(view.run.changes) else []
    head += ["tokens", "cost"] if paid else []

    def cells(deltas: Sequence[Delta]) -> list[Cell]:
        row = totals(deltas)
        spent = spend_if_live(deltas) if replayed else Spend(row.tokens, row.cost)
        tokens, cost = number(spent.tokens), money(spent.cost)
        before = spend_before(deltas)
        pooled = len({delta.agent for delta in deltas} & view.by_agent.keys()) > 1
        passed = Cell("" if pooled else f"{row.passed}/{row.cases}")
        found = {
            "before": Cell("" if pooled else f"{row.passed_before}/{row.cases_before}"),
            "after": passed,
            "passed": passed,
            "regressed": Cell(str(row.regressed), "bad" if row.regressed else "faint"),
            "fixed": Cell(str(row.fixed), "good" if row.fixed else "faint"),
            "score": Cell(str(scores.mean(deltas) or "") if "score" in head and not pooled else ""),
            "tokens": Cell(f"{number(before.tokens)} → {tokens}" if compared else tokens),
            "cost": Cell(f"{money(before.cost)} → {cost}" if compared else cost),
        }
        return [found[name] for name in head]

    if worst_first or len(rows) > most:
        rows.sort(key=lambda item: -item[1].regressed)
    listed = [(key, groups[key]) for key, _ in rows]
    if len(listed) > most:
        rest = listed[most - 1 :]
        listed[most - 1 :] = [((f"{len(rest)} more",), [d for _, part in rest for d in part])]
    sums, rivals = [], len(view.by_agent) > 1
    for agent in view.by_agent if rivals else ():
        if sum(key[0] == agent for key, _ in rows) > 1:
            sums.append(Row([agent], cells([d for d in view.run.changes if d.agent == agent])))
    # Over several agents, a total is only useful for what they spent.
    if len(rows) > 1 and (paid or not rivals):
        sums.append(Row([], cells(view.run.changes)))
    titles = [f"{n} if live" if replayed and n in ("tokens", "cost") else n for n in head]
    return Table(names, titles, [Row(key, cells(deltas)) for key, deltas in listed], sums)


def scores_by_case(view: View) -> Table:
    """Every case that has a score. Those that changed come first, and have a tone."""
    found = scores.by_case(view.deltas)
    compared = any(own.before is not None for _, own in found)

    def cells(own: scores.Scores) -> list[Cell]:
        now = Cell(f"{own.now:.2f}")
        if own.before is None:
            return [Cell(""), now, Cell("")] if compared else [now]
        change = Cell(f"{own.change:+.2f}", "bad" if own.change < 0 else "good")
        return [Cell(f"{own.before:.2f}"), now, change if own.change else Cell("")]

    rows = [Row([delta.area, view.name(delta)], cells(own)) for delta, own in found]
    return Table(["area", "case"], ["before", "after", "change"] if compared else ["score"], rows)


def spend_before(deltas: Sequence[Delta]) -> Spend:
    """For as many attempts as were made now, so that fewer do not look like a saving."""
    return spend(
        scaled(delta.before, (delta.now and delta.now.tries) or 1)
        for delta in deltas
        if delta.before and delta.before.outcome in ("passed", "failed")
    )


def spend_if_live(deltas: Sequence[Delta]) -> Spend:
    """With replayed calls as they were recorded, so that a replay does not look like a saving."""
    ran = (delta.now for delta in deltas if delta.now and delta.now.outcome != "skipped")
    return spend(
        replace(s, tokens=s.if_live[0], cost=s.if_live[1]) if s.if_live else s for s in ran
    )


_COLUMNS: dict[str, Callable[[Metrics], Cell]] = {
    "passed": lambda m: Cell(f"{m.passed}/{m.cases - m.skipped}"),
    "pass rate": lambda m: Cell(percent(m.pass_rate), bar=m.pass_rate),
    "errors": lambda m: _figure(m.errors),
    "skipped": lambda m: _figure(m.skipped),
    "detected": lambda m: _figure(m.detection_rate, percent),
    "located": lambda m: _figure(m.located_rate, percent),
    "false pos.": lambda m: _figure(m.false_positives),
    "false neg.": lambda m: _figure(m.false_negatives),
    "comments/review": lambda m: _figure(m.comments_per_review, lambda n: number(n, ",.1f")),
    "confidence": lambda m: _figure(m.mean_confidence, lambda value: number(value, ".2f")),
    "p50": lambda m: _figure(m.p50_seconds, seconds),
    "p95": lambda m: _figure(m.p95_seconds, seconds),
    "tokens": lambda m: _figure(m.tokens),
    "cost": lambda m: _figure(m.cost, money),
}
_OF_DETECTION = ("detected", "located", "false pos.", "false neg.")
_SCORE_AT = 2
"""Beside the pass rate."""


def _figure(value: float | None, written: Callable[[float | None], str] = number) -> Cell:
    return Cell(written(value), "faint" if value is None else "")


class Figures(NamedTuple):
    agents: Table
    areas: Table
    """It has no rows if they would only repeat those of the agents."""
    rules: list[str]


def side_by_side(view: View) -> Figures:
    """Each agent's figures, over the whole run and in each area."""
    by_agent, by_area = defaultdict(list), defaultdict(list)
    for delta in view.deltas:
        if delta.now:
            by_agent[delta.agent].append(delta)
            by_area[delta.area, delta.agent].append(delta)
    measured = {agent: _measure(deltas) for agent, deltas in by_agent.items()}
    ran = {agent: m for agent, m in measured.items() if m.skipped < m.cases}
    rules = view.rules(ran)
    wanted = {
        "errors": any(m.errors for m in ran.values()),
        "skipped": any(m.skipped for m in ran.values()),
        "confidence": bool(rules) or any(m.mean_confidence is not None for m in ran.values()),
        "comments/review": any(m.comments_per_review is not None for m in ran.values()),
        **dict.fromkeys(_OF_DETECTION, bool(rules)),
    }
    head = [name for name in _COLUMNS if wanted.get(name, True)]
    scored = scores.mean_now(view.deltas) is not None

    def row(names: Sequence[str], deltas: Sequence[Delta]) -> Row:
        metrics = _measure(deltas)
        if metrics.skipped == metrics.cases:
            reasons = dict.fromkeys(delta.reason or "skipped" for delta in deltas)
            return Row(names, [], some(list(reasons), 2))
        absent = set() if names[-1] in view.run.rules else set(_OF_DETECTION)
        absent |= {"comments/review"} if metrics.comments_per_review is None else set()
        cells = [Cell("n/a", "faint") if n in absent else _COLUMNS[n](metrics) for n in head]
        if scored:
            score = scores.mean_now(deltas)
            cells.insert(_SCORE_AT, Cell("n/a", "faint") if score is None else Cell(f"{score:.2f}"))
        return Row(names, cells)

    agents = [row([agent], by_agent[agent]) for agent in sorted(by_agent)]
    areas = [row(key, by_area[key]) for key in sorted(by_area) if key[1] in ran]
    areas = areas if len(areas) > len(ran) else []
    head[_SCORE_AT:_SCORE_AT] = ["score"] * scored
    return Figures(Table(["agent"], head, agents), Table(["area", "agent"], head, areas), rules)


def _measure(deltas: Sequence[Delta]) -> Metrics:
    return measure([delta.now for delta in deltas if delta.now])
