"""How far a baseline's tallies protect its passes, and what more attempts would add."""

import functools
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pytest_agentsuite.gate.bars import BROKEN_SHARE, Bar, Bars
from pytest_agentsuite.gate.sampling import LEARNED_TALLY
from pytest_agentsuite.records.result import Brief, Tally
from pytest_agentsuite.records.run import Entry

# More attempts may turn a case with a lower rate into a known failure, which is not protected.
_SAFE_RATE = 0.6


class Protection(NamedTuple):
    cases: int
    weak: list[Entry]
    """Those that are red only if they never pass."""
    promising: list[Entry]
    """The weak ones that a longer tally at the same rate would protect."""
    falls: list[tuple[float, float]]
    """For each protected case: half of its rate, and the chance that reruns convict it at that."""

    def caught(self, trials: int) -> float:
        """The chance, near enough, that a run is red if one protected case falls to half."""
        return fmean((1 - rate**trials) * convicted for rate, convicted in self.falls)


def protection(held: Sequence[tuple[Entry, Brief]], bars: Bars) -> Protection:
    """``held`` has the entries of passes, each with its result."""
    fall, is_worth_more = functools.cache(_fall), functools.cache(_is_worth_more)
    weak, falls, more = [], [], []
    for entry, now in held:
        bar = max(bars.of(entry), key=lambda bar: bar.reach)
        if now.mark == "critical":
            falls.append((BROKEN_SHARE * bar.belief.mean, 1.0))
        elif bar.reach and now.mark != "flaky":
            falls.append(fall(bar))
        else:
            weak.append(entry)
            more += [entry] * (now.mark is None and is_worth_more(bar))
    return Protection(len(held), weak, more, falls)


def _fall(bar: Bar) -> tuple[float, float]:
    rate = BROKEN_SHARE * bar.belief.mean
    return rate, bar.chance_to_convict(rate)


def _is_worth_more(bar: Bar) -> bool:
    passes, attempts = bar.tally if bar.tally.attempts else (1, 1)
    times = max(2, LEARNED_TALLY // attempts)
    longer = bar.with_tally(Tally(passes * times, attempts * times))
    return passes >= _SAFE_RATE * attempts and longer.reach > 0
