"""The agents side by side, over the whole run and in each area."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_agentsuite.gate.statistics import measure
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Metrics
from pytest_agentsuite.reports.stored import Stored
from pytest_agentsuite.reports.view import Totals
from pytest_agentsuite.wording import money, some

UNKNOWN = "unknown"
NOT_MEASURED = "n/a"


def percent(rate: float | None) -> str:
    """Never rounded to all or none: one failure in 10,000 is not 100%."""
    if rate is None:
        return UNKNOWN
    return ">99%" if 0.99 < rate < 1 else "<1%" if 0 < rate < 0.01 else f"{rate:.0%}"


def seconds(time: float | None) -> str:
    if time is None:
        return UNKNOWN
    if time < 0.001:
        return "<1 ms"
    return f"{time * 1000:.0f} ms" if time < 0.9995 else f"{time:,.1f} s"


def number(value: float | None, form: str = ",") -> str:
    return UNKNOWN if value is None else format(value, form)


def spending(row: Totals) -> list[str]:
    """Tokens and cost, each before and after."""
    return [
        f"{number(row.tokens_before)} → {number(row.tokens)}",
        f"{money(row.cost_before)} → {money(row.cost)}",
    ]


def is_paid(row: Totals) -> bool:
    return any((row.tokens, row.cost, row.tokens_before, row.cost_before))


_COLUMNS: dict[str, Callable[[Metrics], str]] = {
    "passed": lambda m: f"{m.passed}/{m.cases - m.skipped}",
    "pass rate": lambda m: percent(m.pass_rate),
    "errors": lambda m: number(m.errors),
    "skipped": lambda m: number(m.skipped),
    "detected": lambda m: percent(m.detection_rate),
    "false pos.": lambda m: number(m.false_positives),
    "false neg.": lambda m: number(m.false_negatives),
    "confidence": lambda m: number(m.mean_confidence, ".2f"),
    "p50": lambda m: seconds(m.p50_seconds),
    "p95": lambda m: seconds(m.p95_seconds),
    "tokens": lambda m: number(m.tokens),
    "cost": lambda m: money(m.cost),
}
_OF_DETECTION = ("detected", "false pos.", "false neg.")


class Row(NamedTuple):
    area: str
    agent: str
    metrics: Metrics
    cells: list[str]
    """Empty when every case was skipped."""
    skipped: str
    """Why, if so."""


@dataclass
class Figures:
    head: list[str]
    agents: list[Row]
    areas: list[Row]
    """Empty where they would only repeat the agents' rows."""
    rules: list[str]


def side_by_side(stored: Stored) -> Figures:
    by_agent: dict[tuple[str, str], list[Brief]] = defaultdict(list)
    by_area: dict[tuple[str, str], list[Brief]] = defaultdict(list)
    for delta in stored.deltas:
        if delta.now:
            by_agent["", delta.agent].append(delta.now)
            by_area[delta.area, delta.agent].append(delta.now)
    measured = {agent: measure(briefs) for (_, agent), briefs in by_agent.items()}
    ran = {agent: m for agent, m in measured.items() if m.skipped < m.cases}
    rules = {agent: rule for agent, rule in stored.run.rules.items() if agent in ran}
    wanted = {
        "errors": any(m.errors for m in ran.values()),
        "skipped": any(m.skipped for m in ran.values()),
        "confidence": bool(rules) or any(m.mean_confidence is not None for m in ran.values()),
        **dict.fromkeys(_OF_DETECTION, bool(rules)),
    }
    head = [name for name in _COLUMNS if wanted.get(name, True)]
    agents = [_row(*key, briefs, head, rules) for key, briefs in sorted(by_agent.items())]
    areas = [_row(*key, s, head, rules) for key, s in sorted(by_area.items()) if key[1] in ran]
    said = [
        f"{some([agent for agent in rules if rules[agent] == rule])}: scored on {rule}"
        for rule in dict.fromkeys(rules.values())
    ]
    return Figures(head, agents, areas if len(areas) > len(ran) else [], said)


def _row(
    area: str, agent: str, briefs: Sequence[Brief], head: Sequence[str], rules: dict[str, str]
) -> Row:
    metrics = measure(briefs)
    if metrics.skipped == metrics.cases:
        reasons = list(dict.fromkeys(brief.reason or "skipped" for brief in briefs))
        return Row(area, agent, metrics, [], some(reasons, 2))
    cells = [
        NOT_MEASURED if name in _OF_DETECTION and agent not in rules else _COLUMNS[name](metrics)
        for name in head
    ]
    return Row(area, agent, metrics, cells, "")
