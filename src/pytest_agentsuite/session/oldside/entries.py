"""What the old side's results say about REF. What they do not say must never read as harmless."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.model.result import TESTS, Key, Outcome, Result
from pytest_agentsuite.model.run import Entry
from pytest_agentsuite.model.words import some
from pytest_agentsuite.session.oldside.plugin import Listed

# A fresh checkout lacks build products, untracked data and packages that were since removed.
_LACKING = re.compile(
    r"ModuleNotFoundError|ImportError|No module named|FileNotFoundError"
    r"|[Nn]o such file or directory|Cannot find (module|package)|command not found"
    r"|unable to open database file|CannotOverwriteExistingCassette"
)


@dataclass
class Reading:
    entries: dict[Key, Entry] = field(default_factory=dict)
    doubts: dict[Key, str] = field(default_factory=dict)
    """Why a case that ran on the old side tells nothing."""


def read(
    results: Iterable[Result],
    former: Sequence[Listed],
    today: Sequence[Listed],
    agents: Sequence[str],
    absent: Sequence[str] = (),
) -> Reading:
    """``former`` are REF's own cases and ``agents`` its agents, and ``absent`` its submodules
    that could not be checked out.

    An entry with the outcome "error" stands for no result: if the case fails now, it is
    unverified.
    """
    reading, was, now = Reading(), _by_key(former), _by_key(today)
    entries, crashed, answered = reading.entries, dict[Key, str](), {TESTS}
    for result in results:
        score, last = result.score, result.shown
        key = score.key
        entries[key] = entry_of(score)
        if any(attempt.graded for attempt in result.attempts):
            answered.add(key.agent)
        if score.outcome == "error":
            reading.doubts[key] = score.reason
        elif score.outcome == "failed" and absent:
            reading.doubts[key] = f"it failed, and this clone lacks the submodule {some(absent)}"
        elif score.outcome == "failed" and (key.agent == TESTS or not (last and last.graded)):
            crashed[key] = score.reason
            if _LACKING.search(f"{score.reason}\n{last.detail if last else ''}"):
                reading.doubts[key] = score.reason
    # An agent that never once answered did not run properly, whatever it says.
    reading.doubts |= {key: why for key, why in crashed.items() if key.agent not in answered}

    for key, case in now.items():
        entry = entries.get(key)
        if key.agent not in (*agents, TESTS):
            continue
        if case["skipped"] and key in was and not was[key]["skipped"]:
            # Today's mark skips it on both sides, which must not be a way to silence it.
            if not entry or entry.outcome == "skipped":
                entries[key] = _presumed(case, "passed")
        elif not entry:
            entries[key] = _presumed(case, "error")
    for key, entry in entries.items():
        if key in reading.doubts or entry.outcome == "skipped":
            entry.outcome, entry.passes, entry.attempts = "error", 0, 0
    for key, case in was.items():
        if key in now:
            if key in entries:
                entries[key].definition = case["definition"]  # So that edits are listed.
        else:
            entries[key] = _presumed(case, "passed")
    return reading


def _by_key(cases: Iterable[Listed]) -> dict[Key, Listed]:
    return {Key(case["case"], case["agent"]): case for case in cases}


def _presumed(case: Listed, outcome: Outcome) -> Entry:
    return Entry(case["case"], case["agent"], case["area"], outcome, 0, 0, case["definition"])
