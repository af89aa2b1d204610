"""Which tally a save keeps for a case that the baseline has.

| the run | the tally becomes |
|---|---|
| confirmed, of a known failure that may have passed by luck | the old one plus the run's |
| of a case that is edited, or has another outcome | the run's |
| confirmed, live, gated against this entry with the same versions | the old one plus the trials |
| confirmed but not all of that, or gated with `auto` | the trials, unless they are fewer |
| any other | the run's, unless that is one pass |

Reruns never count: only failures get them, and they stop on a pass. After a gated run, the first
tally stays beside the new one, so that a slow fall cannot lower the bar save by save.
"""

import dataclasses

from pytest_agentsuite.gate.sampling import LONG_TALLY, without_reruns
from pytest_agentsuite.gate.statistics import chance_of_gap
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Entry, Run

# A known failure counts as really fixed if chance would give so large a rise less often than this.
_BY_CHANCE = 0.001


def tallied(new: Entry, old: Entry, now: Brief, gated: Entry | None, run: Run) -> Entry:
    """The ``new`` entry, which replaces ``old``. ``gated`` is the one that the run was held to."""
    if new.outcome != old.outcome:
        is_lucky = run.confirm and gated and _may_be_luck(new, old)
        return new.with_tally(old.tally.plus(new.tally), None) if is_lucky else new
    if new.definition != old.definition:
        has_bar = gated and old.outcome == "passed" and (old.recorded or old.attempts > 1)
        return dataclasses.replace(new, recorded=old.recorded or old.tally) if has_bar else new
    trials = without_reruns(now, old, run.trials)
    # The tallies differ if this run was saved before, or another one since it began.
    adds = run.confirm and gated and gated.tally == old.tally
    adds = adds and not run.replay and run.has_same_versions(new.agent)
    if run.confirm and now.quarantine:  # Only its passes would count, as its failures are excused.
        tally = old.tally
    elif adds:
        tally = old.tally.plus(trials)
    elif run.confirm or (gated and run.trials == "auto"):
        tally = trials if trials.attempts >= old.attempts else old.tally
    elif new.outcome == "passed" and new.attempts == 1 < old.attempts:
        tally = old.tally
    elif gated:
        tally = new.tally
    else:
        return new
    recorded = old.recorded
    if tally != old.tally and old.attempts:
        # A recording of one attempt is no bar. It gives way to the tally that has grown from it.
        has_grown = old.attempts >= LONG_TALLY or not adds
        recorded = old.tally if not recorded or (recorded.attempts <= 1 and has_grown) else recorded
    return new.with_tally(tally, recorded)


def _may_be_luck(new: Entry, old: Entry) -> bool:
    """A middling case has a good streak sooner or later. It must not be held to that streak."""
    if (old.outcome, new.outcome, old.definition) != ("failed", "passed", new.definition):
        return False
    is_clean = new.passes == new.attempts >= LONG_TALLY
    return not is_clean and chance_of_gap(new.tally, old.tally) > _BY_CHANCE
