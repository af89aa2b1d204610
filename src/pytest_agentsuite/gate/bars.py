"""What a case that passed is held to: which tallies convict it, and which clear it."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from operator import add

from pytest_agentsuite.gate.rates import Belief, log_chance, spread_beside
from pytest_agentsuite.records.result import Decision, Tally
from pytest_agentsuite.records.run import Baseline, Census, Confirm, Entry

BROKEN_SHARE = 0.5
"""The test looks for a fall to this share of the expected rate. Nearer to 1 costs more reruns."""

# The part of `confirm.false_reds` that the cases share. The rest is left for a decline.
_FOR_CASES = 2 / 3
# The bar of a grown tally is a further chance of a false red, so it gets this part of a share.
_FOR_A_SECOND_BAR = 1 / 4
# No case is held to more. Otherwise two failures in a row could be enough for a regression.
_HIGHEST_RATE = 0.95
# The odds against a fall that clear a reliable case. Longer odds miss less and cost more reruns.
_CLEARING_ODDS = 10
# If only rates below this can be convicted, reruns after a pass are not worth their cost.
_LEAST_REACH = 0.15
# More attempts would tell little more, and the number of their orders would overflow a float.
_LONGEST_TEST = 500
# Among more different tallies, one case hardly moves the spread, and leaving out each is slow.
_MANY_TALLIES = 100


class Bar:
    """The sequential test for the cases that have this ``tally`` in a suite with this ``spread``.

    If the spread is right, an unchanged case is convicted with no more than the chance
    ``allowed``, or else has failed in all of its ``most`` attempts.
    """

    def __init__(self, spread: Belief, tally: Tally, allowed: float, most: int) -> None:
        self.spread, self.tally, self.belief = spread, tally, spread.after(tally)
        self._length = min(most, _LONGEST_TEST)
        self._allowed, self._most = allowed, most

    def decide(self, now: Tally) -> Decision | None:
        passes, attempts = now
        if attempts > self._length and passes:
            return "failed" if passes / attempts <= self.reach else "passed"
        if passes <= self._convicting[min(attempts, self._length)]:
            return "failed"
        if not passes:
            return "failed" if attempts >= self._most else None
        if passes > self._convicting[-1]:
            return "passed"
        expected = self.belief.mean
        broken = min(self.reach, BROKEN_SHARE * expected)
        odds = self.belief.log_chance(now, most=_HIGHEST_RATE) - log_chance(broken, now)
        # A case that often fails is often rerun, so it is cleared at shorter odds.
        return "passed" if odds >= math.log(min(_CLEARING_ODDS, 1 / (1 - expected))) else None

    @property
    def reach(self) -> float:
        """The highest rate that can be convicted. At 0, only a total failure is."""
        return max(self._convicting[-1], 0) / self._length

    def chance_to_convict(self, rate: float) -> float:
        """For a case that passes at this rate, if it is not cleared first."""
        fewest, chances = 0, [1.0]
        for most in self._convicting[1:]:
            steps = zip([*chances, 0.0], [0.0, *chances], strict=True)
            chances = [same * (1 - rate) + fewer * rate for same, fewer in steps]
            del chances[: most + 1 - fewest]
            fewest = most + 1
        return 1 - sum(chances)

    def with_tally(self, tally: Tally) -> "Bar":
        return Bar(self.spread, tally, self._allowed, self._most)

    @functools.cached_property
    def _convicting(self) -> list[int]:
        """For each number of attempts, the most passes that convict, or -1.

        Each attempt releases some of the allowance, the early ones most. It is spent on the worst
        tallies that can still come up, at their exact chance.
        """
        found, spent = [-1], 0.0
        fewest, orders = 0, [1.0]  # From the fewest passes up, the ways to get there unconvicted.
        for attempts in range(1, self._length + 1):
            orders = list(map(add, [*orders, 0.0], [0.0, *orders]))
            released = self._allowed * math.sqrt(attempts / self._length)
            while True:
                worst = self.belief.log_chance(Tally(fewest, attempts), most=_HIGHEST_RATE)
                if (more := spent + orders[0] * math.exp(worst)) > released:
                    break
                spent, fewest = more, fewest + 1
                del orders[0]
            found.append(fewest - 1)
        if found[-1] < _LEAST_REACH * self._length:
            return [min(passes, 0) for passes in found]
        return found


class Bars:
    """The bars of all cases in a baseline. Each is worked out on first use, by any thread."""

    def __init__(self, census: Census, confirm: Confirm, trials: int) -> None:
        allowed = confirm.false_reds * _FOR_CASES / max(census.held, 1)
        most = max(confirm.max_attempts, trials)

        @functools.cache
        def spread(agent: str, recorded: bool, own: Tally | None) -> Belief:
            tallies = (census.recorded if recorded else census.tallies).get(agent, ())
            if own and len(tallies) > _MANY_TALLIES:
                return spread(agent, recorded, None)
            return spread_beside(own, *tallies)

        @functools.cache
        def bar(agent: str, recorded: bool, tally: Tally) -> Bar:
            is_second = agent in census.recorded and not recorded
            share = allowed * _FOR_A_SECOND_BAR if is_second else allowed
            return Bar(spread(agent, recorded, tally), tally, share, most)

        self._census, self._bar = census, bar

    def of(self, entry: Entry) -> tuple[Bar, ...]:
        """The bar of its tally, and that of the recording if saves have changed any tally since.

        Either can convict. So a save can raise what a case is held to, but not lower it.
        """
        own = self._bar(entry.agent, False, entry.tally)
        if entry.agent not in self._census.recorded:
            return (own,)
        return own, self._bar(entry.agent, True, entry.recorded or entry.tally)


def census_of(baseline: Baseline) -> Census:
    if baseline.census:
        return baseline.census
    entries = baseline.entries.values()

    def counted(tally_of: Callable[[Entry], Tally]) -> dict[str, list[tuple[int, int, int]]]:
        found: dict[str, Counter[Tally]] = defaultdict(Counter)
        for entry in entries:
            if entry.attempts:
                found[entry.agent][tally_of(entry)] += 1
        return {a: sorted((*tally, n) for tally, n in found[a].items()) for a in sorted(found)}

    changed = {entry.agent for entry in entries if entry.recorded}
    recorded = counted(lambda entry: entry.recorded or entry.tally) if changed else {}
    return Census(
        sum(entry.outcome == "passed" for entry in entries),
        counted(lambda entry: entry.tally),
        {agent: tallies for agent, tallies in recorded.items() if agent in changed},
    )
