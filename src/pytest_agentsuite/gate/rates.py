"""What is known of a case's pass rate: from its own tally, and from the suite's other cases.

10/10 means more in a suite whose cases all pass 95% of the time than in one where many pass half
of the time. So the spread of rates is learned from the baseline, and each tally is read in its
light. benchmarks/noise.py measures the constants here, in `bars` and in `decline` as a set.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import mul

from pytest_agentsuite.records.result import Tally

_STEPS = 48
RATES = tuple(math.sin(math.pi / 2 * (step + 0.5) / _STEPS) ** 2 for step in range(_STEPS))
"""The rates that we tell apart. They lie closer together near 0 and 1, where attempts say more."""

# Each pair gives a Beta distribution: from "every rate is near 0 or 1" to "all are alike".
_PARAMETERS = [0.1 * 2**power for power in range(11)]
# Rounds that bend the result towards the cases, as no Beta distribution has two humps inside.
# More would follow the luck of single cases. So that a small suite bends little, the unbent result
# counts as further cases.
_ROUNDS, _UNBENT_CASES = 2, 10
# The spread of real agents' rates. It counts as a tenth of a case, so that no rate is ruled out.
_USUAL, _USUAL_CASES = (0.3, 0.4), 0.1
# A shape that fits worse than the best by this log of odds is not worth adding.
_HOPELESS = 12


@dataclass(frozen=True, eq=False)
class Belief:
    """How likely each of `RATES` is."""

    weights: Sequence[float]

    @functools.cached_property
    def mean(self) -> float:
        return math.fsum(map(mul, self.weights, RATES))

    def after(self, seen: Tally) -> "Belief":
        return _normalized(map(mul, self.weights, _likelihoods(seen)[1]))

    def log_chance(self, seen: Tally, share: float = 1, most: float = 1) -> float:
        """The log of the chance of these attempts, in one given order.

        Each rate is first cut to that ``share`` of itself, and to no more than ``most``.
        """
        peak, relative = _likelihoods(seen, share, most)
        return peak + math.log(sum(map(mul, self.weights, relative)))


@functools.lru_cache(512)
def spread_beside(own: Tally | None, *tallies: tuple[int, int, int]) -> Belief:
    """The spread of rates in a suite, from its (passes, attempts, number of such cases).

    One case with the tally ``own`` is left out, as its attempts would otherwise count twice.
    The shapes are averaged by how well they explain the rest. For that it does not matter why a
    case's attempts stopped.
    """
    counted = Counter({Tally(passes, attempts): number for passes, attempts, number in tallies})
    if not (cases := counted - Counter([own] if own else [])):
        return _beta(*_USUAL)
    numbers = list(cases.values())
    fits = [sum(map(mul, numbers, each)) for each in zip(*map(_fits, cases), strict=True)]
    best = max(fits)
    likely = [(s, fit) for s, fit in zip(_shapes(), fits, strict=True) if fit > best - _HOPELESS]
    spread = unbent = _mixed([s for s, _ in likely], [math.exp(fit - best) for _, fit in likely])
    for _ in range(_ROUNDS):
        spread = _mixed([unbent, *map(spread.after, cases)], [_UNBENT_CASES, *numbers])
    return _mixed([spread, _beta(*_USUAL)], [sum(numbers), _USUAL_CASES])


def log_chance(rate: float, seen: Tally) -> float:
    return seen.passes * math.log(rate) + seen.failures * math.log1p(-rate)


@functools.lru_cache(8192)
def _likelihoods(seen: Tally, share: float = 1, most: float = 1) -> tuple[float, list[float]]:
    """The highest log chance at any rate, and each rate's chance relative to that one."""
    logs = [log_chance(min(rate * share, most), seen) for rate in RATES]
    peak = max(logs)
    # With this floor, a product of two is still above zero.
    return peak, [math.exp(max(log - peak, -300)) for log in logs]


@functools.lru_cache(1024)
def _fits(seen: Tally) -> list[float]:
    return [shape.log_chance(seen) for shape in _shapes()]


@functools.cache
def _shapes() -> list[Belief]:
    return list(itertools.starmap(_beta, itertools.product(_PARAMETERS, repeat=2)))


@functools.cache
def _beta(a: float, b: float) -> Belief:
    # The width of a step adds a half to each power.
    return _normalized(rate ** (a - 0.5) * (1 - rate) ** (b - 0.5) for rate in RATES)


def _mixed(beliefs: Iterable[Belief], parts: Sequence[float]) -> Belief:
    steps = zip(*(belief.weights for belief in beliefs), strict=True)
    return _normalized(sum(map(mul, parts, step)) for step in steps)


def _normalized(weights: Iterable[float]) -> Belief:
    found = list(weights)
    total = sum(found)
    return Belief([weight / total for weight in found])
