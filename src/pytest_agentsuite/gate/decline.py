"""A fall that is spread over many cases, none of which is convicted alone.

Only cases that the baseline holds as passed count, so a fixed case offsets nothing. They are added
from the most reliable down, and the test is made after each step. So the gains of less reliable
cases, which have the most room to gain, do not hide the fall of the others.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_agentsuite.gate.bars import Bar, Bars
from pytest_agentsuite.gate.sampling import planned_trials
from pytest_agentsuite.records.result import Brief, Tally
from pytest_agentsuite.records.run import Run, Trip
from pytest_agentsuite.wording import count

# The falls that are looked for: which part of the cases falls, and to which share of its rate.
_FALLS = ((1, 0.8), (0.5, 0.6), (0.25, 0.5))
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
        if before and now and delta.change == "passing" and is_evidence(now):
            for side, bar in enumerate(bars.of(before)):
                by_agent[delta.agent].setdefault(side, defaultdict(list))[bar].append(now)
    # Every agent and every shard is a further chance of a false red.
    tests = len(by_agent) * (run.shard[1] if run.shard else 1)
    for agent, sides in by_agent.items():
        odds, groups = max(map(_strongest, sides.values()), key=lambda found: found[0])
        if odds >= math.log(tests / run.policy.confirm.false_reds):
            whose = f" of {agent}" if len(run.metrics) > 1 else ""
            yield Trip("decline", f"a decline{whose}: {_in_words(run, groups)}")


def is_evidence(now: Brief) -> bool:
    """Whether its attempts were live, and no mark excuses their failures."""
    return bool(now.tries) and not (now.replayed or now.quarantine or now.mark == "flaky")


def _strongest(groups: Groups) -> tuple[float, Groups]:
    """The log of the longest odds on any fall, and the cases that give them."""
    ordered = sorted(groups, key=lambda bar: (-bar.belief.mean, bar.tally))
    best, size = -math.inf, 0
    for part, share in _FALLS:
        odds = 0.0
        for number, bar in enumerate(ordered, 1):
            each = (_odds(bar, now.tally, share) for now in groups[bar])
            odds += math.fsum(math.log(1 - part + part * own) for own in each)
            if odds > best:
                best, size = odds, number
    return best, {bar: groups[bar] for bar in ordered[:size]}


def _odds(bar: Bar, now: Tally, share: float) -> float:
    """The odds that this case has fallen to that share of its rate."""
    # Short tallies do not show the suite's spread, and an error in it is the same for all cases.
    # After one attempt, a case that passed may be no better than the suite's mean.
    attempts = max(bar.tally.attempts, 1)
    lead = max(1 - bar.spread.mean / bar.belief.mean, 0)
    sound = max(round(1 - lead / attempts**2 - _LUCK / attempts, 2), 0.01)
    log = bar.belief.log_chance(now, sound * share) - bar.belief.log_chance(now, sound)
    return math.exp(max(min(log, math.log(_LONGEST_ODDS)), -300))


def _in_words(run: Run, groups: Groups) -> str:
    """Reruns are left out of the figures, as only the cases that fail get them."""
    now, expected = Tally(0, 0), 0.0
    for bar, briefs in groups.items():
        for brief in briefs:
            first = brief.first(planned_trials(run.trials))
            now, expected = now.plus(first), expected + bar.belief.mean * first.attempts
    cases = count(sum(map(len, groups.values())), "previously passing case")
    return (
        f"{cases} passed {now.passes:,} of {now.attempts:,} attempts, where about "
        f"{expected:,.0f} were expected, although none is convicted alone"
    )
