"""What a baseline becomes when two branches have each saved it."""

import dataclasses
from typing import NamedTuple, TypeVar

from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Baseline, Entry

T = TypeVar("T")


class Joined(NamedTuple):
    baseline: Baseline
    theirs: set[Key]
    """The entries that came from their side. The others are ours."""
    kept: list[Key]
    """Passes that one side has, and the other has given up or never reached."""


def joined(base: Baseline, ours: Baseline, theirs: Baseline) -> Joined:
    """Each case takes the side on which it passes, and otherwise the side that changed it more."""
    newer = max(ours, theirs, key=lambda side: side.run or "")
    versions = dataclasses.replace(newer.versions, agents={}, watched={})
    found = Joined(Baseline({}, versions, newer.run), set(), [])
    for key in sorted(ours.entries.keys() | theirs.entries.keys()):
        was, our, their = (side.entries.get(key) for side in (base, ours, theirs))
        if _passes(our) != _passes(their):
            take_theirs = _passes(their)
            if _passes(was) or (their if _passes(our) else our) not in (was, None):
                found.kept.append(key)
        else:
            take_theirs = _weight(base, theirs, key) > _weight(base, ours, key)
        if entry := their if take_theirs else our:
            found.baseline.entries[key] = _with_best_tally(entry, our, their, was)
            found.theirs.update([key] * take_theirs)
    for agent in sorted({key.agent for key in found.baseline.entries}):
        was_of, our_of, their_of = (s.versions.agents.get(agent, {}) for s in (base, ours, theirs))
        chosen = {
            name: _changed(was_of.get(name), our_of.get(name), their_of.get(name))
            for name in our_of | their_of
        }
        if own := {name: version for name, version in chosen.items() if version is not None}:
            versions.agents[agent] = own
        if watched := _changed(*(s.versions.watched.get(agent) for s in (base, ours, theirs))):
            versions.watched[agent] = watched
    return found


def _with_best_tally(
    entry: Entry, our: Entry | None, their: Entry | None, was: Entry | None
) -> Entry:
    """If both sides have it alike: a new recording before a grown tally, and then the longer."""
    if not (our and their) or (our.outcome, our.definition) != (their.outcome, their.definition):
        return entry

    def rank(side: Entry) -> tuple[bool, bool, int]:
        is_changed = not was or (side.tally, side.recorded) != (was.tally, was.recorded)
        return is_changed, side.recorded is None and side.attempts > 1, side.attempts

    best = max(entry, our, their, key=rank)
    return entry if best is entry else entry.with_tally(best.tally, best.recorded)


def _weight(base: Baseline, side: Baseline, key: Key) -> int:
    """How much a side has changed a case. Any live save changes the spend, so that counts least."""
    was, now = base.entries.get(key), side.entries.get(key)
    if now is None:
        return 4 if was else 0
    if was is None or (now.definition, now.outcome) != (was.definition, was.outcome):
        return 5
    if now.per_attempt not in (None, was.per_attempt) and not now.accepted:
        return 3  # Its spend was accepted, and not merely saved after a green gate.
    if side.fingerprints.get(key) not in (None, base.fingerprints.get(key)):
        return 2
    return 1 if now != was else 0


def _passes(entry: Entry | None) -> bool:
    return entry is not None and entry.outcome == "passed"


def _changed(base: T, ours: T, theirs: T) -> T:
    return theirs if ours == base else ours
