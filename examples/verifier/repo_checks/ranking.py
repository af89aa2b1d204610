"""Weigh the evidence of all checks, and put the likeliest places of the fault first."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from repo_checks.evidence import Finding, Report

# How far one check's complaint is believed. Wrong behaviour that was seen outweighs a pattern.
WEIGHTS = {"tests": 0.9, "contract": 0.85, "pages": 0.7, "types": 0.6, "security": 0.5, "lint": 0.4}


class Clue(NamedTuple):
    check: str
    finding: Finding

    def covers(self, other: "Clue") -> bool:
        file, first, _, _, last = self.finding
        return file == other.finding.file and first <= other.line <= (last or first)

    @property
    def is_suspect(self) -> bool:
        return self.finding.suspect_until is not None

    @property
    def line(self) -> int:
        """The middle of a block is nearest to all of its lines."""
        return (self.finding.line + (self.finding.suspect_until or self.finding.line)) // 2

    @property
    def message(self) -> str:
        _, first, text, _, last = self.finding
        if last:
            lines = f"lines {first} to {last} are" if last > first else "this line is"
            text = f"{lines} {text}"
        return f"{self.check}: {text}"


def _either(chances: Iterable[float]) -> float:
    return round(1.0 - math.prod(1 - chance for chance in chances), 4)


def confidence(report: Report) -> float:
    """Each check counts once, because one fault usually sets off many findings of one kind."""
    return _either(WEIGHTS[check] for check, findings in report.items() if findings)


def clues(report: Report) -> list[Clue]:
    return [
        Clue(check, finding)
        for check in WEIGHTS
        for finding in sorted(set(report.get(check, [])), key=lambda finding: finding[:4])
    ]


def _score(clue: Clue, neighbours: list[Clue]) -> float:
    """Each check adds its strongest fault on the line, and its strongest suspect."""
    strongest: dict[tuple[str, bool], float] = {}
    for other in neighbours:
        if other.covers(clue):
            kind, chance = (other.check, other.is_suspect), other.finding.suspicion
            strongest[kind] = max(strongest.get(kind, 0), WEIGHTS[other.check] * chance)
    return _either(strongest.values())


def best(report: Report, most: int) -> list[Clue]:
    """The clues with the highest scores, one for each place."""
    everything = clues(report)
    by_file: dict[str, list[Clue]] = {}
    for clue in everything:
        by_file.setdefault(clue.finding.file, []).append(clue)
    everything.sort(key=lambda clue: (-_score(clue, by_file[clue.finding.file]), clue.is_suspect))
    chosen: list[Clue] = []
    for clue in everything:
        if len(chosen) < most and not any(clue.covers(c) or c.covers(clue) for c in chosen):
            chosen.append(clue)
    return chosen
