"""What a baseline becomes when a run is saved into it."""

import dataclasses
from dataclasses import dataclass, field

from pytest_agentsuite.gate.compare import is_quarantined, retirement
from pytest_agentsuite.gate.tallies import tallied
from pytest_agentsuite.records.result import Brief, Key, Outcome
from pytest_agentsuite.records.run import Baseline, Delta, Entry, Run
from pytest_agentsuite.records.spend import (
    NOTHING_KNOWN,
    has_more_than_answers,
    increase_limits,
    total_per_attempt,
)

_ACTIONS = {
    # The case in this run: what to do if the baseline holds (a pass, another outcome, nothing).
    "passed": ("write", "write", "write"),
    "failed": ("accept", "write", "write"),
    "excused": ("keep", "write", "write"),
    "skipped": ("keep", "keep", "write"),
    "error": ("keep", "keep", "keep"),
    "missing": ("drop", "drop", "drop"),
}
"""``accept`` writes a failure over a pass. ``keep`` leaves the entry as it was, or absent."""


@dataclass
class Saved:
    baseline: Baseline
    accepted: list[Key] = field(default_factory=list)
    """Passes that became known failures."""
    dropped: list[Key] = field(default_factory=list)
    """Passes whose cases are gone from the suite, and were not retired."""
    kept: list[Key] = field(default_factory=list)
    """Passes that stay, although this run did not see them pass."""
    changed: dict[Key, tuple[Outcome | None, Outcome | None]] = field(default_factory=dict)
    """Every outcome that is not as it was. None is for an absent case."""
    written: set[Key] = field(default_factory=set)
    """The entries that stand for this run's results."""
    grown: int | None = None
    """How many tallies have more attempts than before. None unless a gate confirmed."""

    @property
    def passes(self) -> int:
        return sum(entry.outcome == "passed" for entry in self.baseline.entries.values())


def updated(existing: Baseline | None, run: Run, *, late: bool = False) -> Saved:
    """Fold a concluded run into a baseline. A partial run touches only its own cases.

    A ``late`` run may be older than some of the baseline's cases, so it keeps the passes that it
    knows nothing of.
    """
    old = existing.entries if existing else {}
    entries = dict(old) if run.verdict.partial else {}
    agents = dict(existing.versions.agents) if existing else {}
    versions = dataclasses.replace(run.versions, agents=agents | run.versions.agents)
    saved = Saved(Baseline(entries, versions, run.id))
    for delta in run.changes:
        key, now = delta.key, delta.now
        known = [e for e in (old.get(key), delta.before) if e and e.outcome != "error"]
        held = next((entry for entry in known if entry.outcome == "passed"), None)
        column = 0 if held else 1 if known else 2
        action = _ACTIONS[_state(delta, gated=run.baseline is not None)][column]
        if action == "drop":
            entries.pop(key, None)
        elif action == "keep" and known:
            entries[key] = held or known[0]
            saved.kept += [key] if held else []
        elif action != "keep" and now:
            new = _priced(entry_of(now), delta.before, run)
            if now.replayed:
                new = _untallied(new, known)
            elif known:
                new = tallied(new, held or known[0], now, delta.before, run)
            entries[key] = new
            saved.written.add(key)
            saved.accepted += [key] if action == "accept" else []
    is_retired = retirement(run.policy.retired)
    if late and existing:
        for key in sorted(old.keys() - entries.keys() - {delta.key for delta in run.changes}):
            if old[key].outcome == "passed" and not is_retired(key):
                entries[key] = old[key]
                saved.baseline.run = existing.run
                saved.kept.append(key)
    saved.dropped = [
        key
        for key, entry in old.items()
        if entry.outcome == "passed" and key not in entries and not is_retired(key)
    ]
    for key in sorted(old.keys() | entries.keys()):
        before, after = (side[key].outcome if key in side else None for side in (old, entries))
        if before != after:
            saved.changed[key] = before, after
    if run.confirm and run.baseline:
        pairs = ((old[key], entries[key]) for key in old.keys() & entries.keys())
        saved.grown = sum(a.attempts < b.attempts for a, b in pairs if a.outcome == b.outcome)
    present = {key.agent for key in entries}
    versions.agents = {name: of for name, of in versions.agents.items() if name in present}
    if versions.watched or (existing and existing.versions.watched):
        from pytest_agentsuite.gate.setups import save_setups

        save_setups(saved.baseline, existing, run)
    return saved


def _state(delta: Delta, *, gated: bool) -> str:
    """The case's row in the table."""
    if delta.now is None:
        return "missing" if delta.change == "missing" else "error"
    # A gated run is saved only when it is green, so a failure in it was tolerated.
    excused = gated or is_quarantined(delta.now)
    return "excused" if excused and delta.now.outcome == "failed" else delta.now.outcome


def entry_of(brief: Brief) -> Entry:
    """A replayed attempt is no evidence of a pass rate, so it gives no tally."""
    tokens, cost = brief.if_live or (brief.tokens, brief.cost)
    return Entry(
        brief.case,
        brief.agent,
        brief.area,
        brief.outcome,
        0 if brief.replayed else brief.passes,
        0 if brief.replayed else brief.tries,
        brief.definition,
        tokens,
        cost,
        brief.setups,
        spent_on=brief.tries if brief.tries > 1 and (tokens is not None or cost) else None,
        score=brief.score,
        per_attempt=brief.per_attempt,
    )


def _priced(new: Entry, gated: Entry | None, run: Run) -> Entry:
    """With the spend that later runs are held to.

    A gated save keeps what was last accepted, so that many small rises cannot add up unseen.
    """
    if not increase_limits(run.policy):
        new.per_attempt = new.per_attempt if has_more_than_answers(new) else None
    elif run.baseline and gated and gated.outcome == new.outcome and new.per_attempt:
        accepted = gated.accepted or gated.per_attempt or total_per_attempt(gated)
        new.accepted = accepted if accepted not in (new.per_attempt, NOTHING_KNOWN) else None
    return new


def _untallied(new: Entry, known: list[Entry]) -> Entry:
    """After a replay, the entry keeps the tally, the spend and the score that it had."""
    for old in known:
        if (old.outcome, old.definition) == (new.outcome, new.definition):
            return dataclasses.replace(old, area=new.area, setups=new.setups)
    return new
