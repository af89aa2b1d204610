"""Which tally a save keeps for a case whose definition and outcome have not changed.

| the run | the tally becomes |
|---|---|
| confirmed, live, gated against this entry with the same versions | the old one plus the trials |
| confirmed, but not all of that | the trials, if they are no fewer than the old attempts |
| not confirmed | the run's, unless that is one pass |

Reruns never count: only failures get them, and they stop on a pass. After a gated run, the first
long tally stays beside the new one, so that a slow fall cannot lower the bar save by save.
"""

import dataclasses

from pytest_agentsuite.gate.sampling import LONG_TALLY, planned_trials
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Entry, Run


def tallied(new: Entry, old: Entry, now: Brief, run: Run, *, is_gated_entry: bool) -> Entry:
    """The ``new`` entry with its tally. ``old`` is the entry that it replaces."""
    if (new.outcome, new.definition) != (old.outcome, old.definition):
        return new
    was_learned = run.trials == "auto" and old.attempts < LONG_TALLY
    trials = now.tally if was_learned else now.first(planned_trials(run.trials))
    if not run.confirm:
        is_one_pass = new.outcome == "passed" and new.attempts == 1 and old.attempts > 1
        is_short = run.trials == "auto" and run.baseline and new.attempts < old.attempts
        tally = old.tally if is_one_pass or is_short else new.tally
    elif is_gated_entry and not run.replay and run.has_same_versions(new.agent):
        tally = old.tally.plus(trials)
    else:
        tally = trials if trials.attempts >= old.attempts else old.tally
    recorded = None
    if tally == old.tally and (run.baseline or new.attempts < old.attempts):
        recorded = old.recorded
    elif run.baseline:
        recorded = old.recorded or (old.tally if old.attempts >= LONG_TALLY else None)
    return dataclasses.replace(new, passes=tally.passes, attempts=tally.attempts, recorded=recorded)
