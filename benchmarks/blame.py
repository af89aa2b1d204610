"""Simulate random agents against the shipped search of blame, and check its targets.

Every run draws a baseline in which the case passed, and the places of the harmful parts. All
attempts count, also those that only confirm. A missed target exits 1.
"""

from __future__ import annotations

import argparse
import random
import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytest_agentsuite.gate.blame.search import Parts, search
from pytest_agentsuite.records.result import Tally
from pytest_agentsuite.wording import columns

LEAST_NAMED, MOST_WRONG, MOST_ATTEMPTS = 0.95, 0.01, 40


@dataclass(frozen=True)
class Scenario:
    """The case passes at `sound` without the harm, and at `broken` with it."""

    parts: int = 8
    sound: float = 0.9
    broken: float = 0.05
    harm: Literal["one part", "two together", "two, each alone", "in no part"] = "one part"
    baseline_trials: int = 1


class Figures(NamedTuple):
    named: float
    """The share of runs that name just the harmful parts."""
    wrong: float
    """The share that name a harmless one."""
    attempts: float

    @property
    def are_met(self) -> bool:
        named, wrong, attempts = self
        return named >= LEAST_NAMED and wrong <= MOST_WRONG and attempts <= MOST_ATTEMPTS


TARGETS = (Scenario(), Scenario(baseline_trials=10))
OTHERS = (
    *(Scenario(parts=parts) for parts in (1, 2, 32, 128)),
    Scenario(sound=1, broken=0),
    Scenario(sound=0.8, broken=0.05),
    Scenario(sound=0.9, broken=0.3),
    Scenario(sound=0.7, broken=0.2, baseline_trials=10),
    Scenario(harm="two together"),
    Scenario(harm="two, each alone"),
    *(Scenario(harm="in no part", broken=rate) for rate in (0.05, 0.5, 0.7, 0.9)),
)


def run_once(scenario: Scenario, rng: random.Random) -> tuple[bool, bool, int]:
    size = {"one part": 1, "in no part": 0}.get(scenario.harm, 2)
    harmful, made = Parts(rng.sample(range(scenario.parts), size)), 0
    passes, trials = 0, scenario.baseline_trials
    while 2 * passes <= trials:
        passes = sum(rng.random() < scenario.sound for _ in range(trials))

    def trial(undone: Parts) -> bool:
        nonlocal made
        made += 1
        is_sound = harmful <= undone if scenario.harm == "two, each alone" else harmful & undone
        return rng.random() < (scenario.sound if is_sound else scenario.broken)

    named = Parts().union(*search(scenario.parts, trial, Tally(passes, trials)).causes)
    return named == harmful, bool(named - harmful), made


def measure(scenario: Scenario, runs: int, seed: int) -> Figures:
    rng = random.Random(f"{seed} {scenario}")
    results = [run_once(scenario, rng) for _ in range(runs)]
    return Figures(*(sum(column) / runs for column in zip(*results, strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = [["harm", "parts", "passes", "baseline", "right", "wrong", "attempts", "target"]]
    for one in (*TARGETS, *OTHERS):
        figures = measure(one, args.runs, args.seed)
        rates = f"{one.sound:.0%} to {one.broken:.0%}"
        shown = [f"{figures.named:.1%}", f"{figures.wrong:.2%}", f"{figures.attempts:.1f}"]
        target = ("met" if figures.are_met else "MISSED") if one in TARGETS else ""
        rows.append([one.harm, str(one.parts), rates, str(one.baseline_trials), *shown, target])
    print("\n".join(columns(rows)))
    print(
        f"\nTarget: right in at least {LEAST_NAMED:.0%} of runs, wrong in at most "
        f"{MOST_WRONG:.0%}, at most {MOST_ATTEMPTS} attempts on average.\n"
        f"{args.runs:,} runs each, seed {args.seed}. The baseline is in trials."
    )
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
