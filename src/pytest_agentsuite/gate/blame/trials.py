"""Whether a case passes with some parts undone: Wald's sequential probability ratio test.

It chooses between two pass rates: "sound", read from the baseline, and "broken". The gate has
already convicted the case, so this test can be quicker than the gate's, and needs no long tally.
"""

import math
from typing import NamedTuple

from pytest_agentsuite.records.result import Tally

# A case that passes 85% of the time scores 10/10 in one baseline of five, so a short clean
# record is taken to mean this and no more.
_ASSUMED_RATE = 0.85
# A long record sets a higher rate, if it still beats the one above with this many failures added.
_UNSEEN_FAILURES = 4
# The baseline holds the case as passed, which means at least half.
_LOWEST_RATE = 0.5
# Above this, one or two chance failures would be enough to call it broken.
_HIGHEST_RATE = 0.95
# "Broken" passes this share as often as "sound". Nearer to 1 costs more attempts.
_BROKEN_SHARE = 0.55
# The odds on "sound" at which it passes.
_CLEARING_ODDS = 15


class Test(NamedTuple):
    trials: int
    """The fewest attempts. If all of them pass, so does the case."""
    odds: float
    """The odds on "broken" at which it fails."""

    def passes(self, before: Tally, now: Tally) -> bool | None:
        """None if another attempt is needed."""
        if now.attempts < self.trials:
            return None
        sound = _sound_rate(before)
        broken = sound * _BROKEN_SHARE
        evidence = now.passes * math.log(broken / sound)
        evidence += now.failures * math.log((1 - broken) / (1 - sound))
        if not now.failures or evidence <= -math.log(_CLEARING_ODDS):
            return True
        return False if evidence >= math.log(self.odds) else None


def _sound_rate(before: Tally) -> float:
    seen = before.passes / max(before.attempts, 1)
    earned = before.passes / (before.attempts + _UNSEEN_FAILURES)
    return min(max(min(seen, _ASSUMED_RATE), earned, _LOWEST_RATE), _HIGHEST_RATE)
