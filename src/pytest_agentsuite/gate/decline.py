"""A fall that is spread over many cases, none of which is convicted alone.

Only cases that the baseline holds as passed count, so a fixed case offsets nothing. They are added
from the most reliable down, and the test is made after each step. So the gains of less reliable
cases, which have the most room to gain, do not hide the fall of the others.

Reruns count. For the odds it does not matter why attempts were made, and a short hiccup that fails
a few cases once is outweighed by their later passes.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_agentsuite.gate.bars import Bar, Bars
from pytest_agentsuite.gate.sampling import planned_trials
from pytest_agentsuite.records.result import Brief, Tally
from pytest_agentsuite.records.run import Run, Trip
from pytest_agentsuite.wording import count

# The falls that are looked for: which part of the cases falls, and to which share of its rate.
_FALLS = ((1, 0.8), (0.5, 0.6), (0.25, 0.5))
# The odds that trip the gate, times `confirm.false_reds`. Chance reaches odds of x far less often
# than once in x runs, so this keeps within the third of the false reds that the cases leave.
_ODDS_NEEDED = 0.5
# The most that one case adds to the odds. One case alone is for its own test to convict.
_LONGEST_ODDS = 8
# A tally of one attempt may be lucky by this share of the rate, and a longer one by less.
_LUCK = 0.08

Groups = Mapping[Bar, Sequence[Brief]]


def declines(run: Run, bars: Bars) -> Iterator[Trip]:
    """A trip for each agent that has declined."""
    by_agent: dict[str, dict[int, dict[Bar, list[Brief]]]] = defaultdict(dict)
    for delta in run.changes:
        before, now = delta.before, delta.now
        if before and now and delta.change == "passing" and _is_evidence(now):
            for side, bar in enumerate(bars.of(before)):
                by_agent[delta.agent].setdefault(side, defaultdict(list))[bar].append(now)
    # Every agent and every shard is a further chance of a false red.
    tests = len(by_agent) * (run.shard[1] if run.shard else 1)
    for agent, sides in by_agent.items():
        odds, groups = max(map(_strongest, sides.values()), key=lambda found: found[0])
        if odds >= math.log1p(tests * _ODDS_NEEDED / run.policy.confirm.false_reds):
            whose = f" of {agent}" if len(run.metrics) > 1 else ""
            yield Trip(
                "decline", f"a decline{whose}: {_in_words(groups, planned_trials(run.trials))}"
            )


def _is_evidence(now: Brief) -> bool:
    """Whether its attempts were live, and no mark excuses their failures."""
    return not (now.replayed or now.quarantine or now.mark == "flaky")


def _strongest(groups: Groups) -> tuple[float, Groups]:
    """The log of the longest odds on any fall, and the cases that give them."""
    ordered = sorted(groups, key=lambda bar: (-bar.belief.mean, bar.tally))
    seen = [Counter(now.tally for now in groups[bar]) for bar in ordered]
    found: list[tuple[float, int]] = []
    for part, share in _FALLS:
        steps = (
            math.fsum(n * math.log1p(part * (_odds(bar, t, share) - 1)) for t, n in tallies.items())
            for bar, tallies in zip(ordered, seen, strict=True)
        )
        found += zip(itertools.accumulate(steps), itertools.count(1))
    odds, size = max(found)
    return odds, {bar: groups[bar] for bar in ordered[:size]}


def _odds(bar: Bar, now: Tally, share: float) -> float:
    """The odds that this case has fallen to that share of its rate."""
    # Short tallies do not show the suite's spread, and an error in it is the same for all cases.
    # After one attempt, a case that passed may be no better than the suite's mean.
    attempts = max(bar.tally.attempts, 1)
    lead = max(1 - bar.spread.mean / bar.belief.mean, 0)
    sound = max(round(1 - lead / attempts**2 - _LUCK / attempts, 2), 0.01)
    log = bar.belief.log_chance(now, sound * share) - bar.belief.log_chance(now, sound)
    return math.exp(min(max(log, -30), math.log(_LONGEST_ODDS)))


def _in_words(groups: Groups, trials: int) -> str:
    """Reruns are left out of the figures, as only the cases that fail get them."""
    now, expected = Tally(0, 0), 0.0
    for bar, briefs in groups.items():
        for first in (brief.first(trials) for brief in briefs):
            now, expected = now.plus(first), expected + bar.belief.mean * first.attempts
    cases = count(sum(map(len, groups.values())), "previously passing case")
    return (
        f"{cases} passed {now.passes:,} of {now.attempts:,} attempts, where about "
        f"{expected:,.0f} were expected, although no single one has clearly regressed"
    )
