"""What ``--agentsuite-blame`` found, with the cases of one cause together."""

from collections import defaultdict
from typing import NamedTuple

from pytest_agentsuite.records.result import Key
from pytest_agentsuite.reports.diffs import DiffLine, from_marked
from pytest_agentsuite.reports.view import View


class Cause(NamedTuple):
    part: str
    lines: tuple[DiffLine, ...]
    """Empty if no cause was found."""
    cases: list[tuple[str, str]]
    """Each case's name and evidence."""


def causes(view: View) -> list[Cause]:
    """The cause of the most cases first, and the cases that have none last."""
    groups, several = defaultdict(list), len(view.agents) > 1
    for found in view.run.blame:
        name = str(Key(found.case, found.agent)) if several else found.case
        part = "no cause found" if found.cause is None else found.part
        groups[part, found.cause].append((name, found.evidence))
    ordered = sorted(groups, key=lambda key: (key[1] is None, -len(groups[key])))
    return [Cause(part, from_marked(cause or ""), groups[part, cause]) for part, cause in ordered]
