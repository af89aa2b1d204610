"""Simulate random agents against the shipped code for planning, gating and saving.

Every run draws new pass rates and a new baseline. A target is met only when the whole 95% interval
of the measurement meets it; a miss exits 1.
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pytest_agentsuite.gate.sampling import Planner, decide
from pytest_agentsuite.gate.saving import updated
from pytest_agentsuite.gate.statistics import wilson
from pytest_agentsuite.gate.verdict import conclude
from pytest_agentsuite.records.result import Brief
from pytest_agentsuite.records.run import Baseline, Confirm, Policy, Run, Trials, Versions


class Real(NamedTuple):
    """An agent that was run several times on each task of a public suite, with nothing changed."""

    name: str
    tasks: tuple[int, ...]
    """How many tasks passed 0, 1, 2... times."""
    alpha: float
    beta: float
    """Our beta-binomial fit of those counts."""

    def rates(self, draw: random.Random) -> list[float]:
        runs = len(self.tasks) - 1
        return [
            draw.betavariate(self.alpha + passes, self.beta + runs - passes)
            for passes, number in enumerate(self.tasks)
            for _ in range(number)
        ]


class Uniform(NamedTuple):
    rate: float

    @property
    def name(self) -> str:
        return f"48 cases at {self.rate:.0%}"

    def rates(self, draw: random.Random) -> list[float]:
        return [self.rate] * 48


# Counted from the logs of github.com/laude-institute/terminal-bench-leaderboard
# (terminal-bench-core 0.1.1), and the last one from github.com/sierra-research/tau-bench (airline).
REAL = (
    Real("OpenHands, Claude Sonnet 4", (37, 7, 4, 3, 4, 25), 0.12, 0.17),
    Real("Cursor CLI, Claude Sonnet 4", (48, 6, 4, 7, 5, 10), 0.14, 0.40),
    Real("Goose, Claude Opus 4", (35, 6, 2, 3, 8, 26), 0.13, 0.16),
    Real("Orchestrator, Claude Sonnet 4", (34, 11, 5, 9, 9, 12), 0.29, 0.52),
    Real("Orchestrator, Qwen3 Coder", (49, 12, 5, 5, 5, 4), 0.21, 0.88),
    Real("Droid, Claude Opus 4.1", (25, 2, 6, 2, 10, 35), 0.19, 0.14),
    Real("OB-1", (30, 2, 2, 1, 7, 38), 0.09, 0.08),
    Real("gpt-4o on τ-bench", (14, 12, 10, 4, 10), 0.64, 0.86),
)
# More agents of that leaderboard. Do not choose constants by them.
HELD_OUT = (
    Real("Goose, Claude Sonnet 4", (39, 4, 4, 3, 6, 24), 0.11, 0.16),
    Real("Orchestrator, Claude Opus 4.1", (34, 6, 10, 5, 7, 18), 0.22, 0.34),
    Real("Chaterm, Claude Sonnet 4", (29, 7, 4, 5, 8, 27), 0.20, 0.21),
    Real("Droid, Claude Sonnet 4", (28, 9, 2, 3, 10, 28), 0.20, 0.20),
    Real("Droid, GPT-5", (27, 5, 3, 7, 12, 26), 0.25, 0.24),
    Real("mini-SWE-agent, Claude Sonnet 4", (62, 3, 4, 5, 5, 1), 0.10, 0.76),
)
Agent = Real | Uniform


@dataclass(frozen=True)
class Scenario:
    baseline: Trials = "auto"
    trials: int = 1
    confirm: bool = True
    one_falls_to: float | None = None
    """The new rate of one case that passed 90% of the time or more."""
    all_keep: float = 1
    """The share of its rate that every case keeps."""
    correlated: Literal["by case", "by run"] | None = None
    saves: int = 0
    """Gated runs that are saved, if they are green, before the one that is measured."""

    def __str__(self) -> str:
        parts = ["unchanged"]
        if self.one_falls_to is not None:
            parts = [f"one case falls to {self.one_falls_to:.0%}"]
        elif self.all_keep != 1:
            parts = [f"every case loses {1 - self.all_keep:.0%} of its rate"]
        parts += ["auto baseline" if self.baseline == "auto" else f"{self.baseline}-trial baseline"]
        parts += [f"{self.trials} trials"] * (self.trials > 1)
        parts += ["plain gate"] * (not self.confirm)
        parts += [f"attempts correlated {self.correlated}"] * bool(self.correlated)
        parts += [f"after {self.saves} saves"] * bool(self.saves)
        return ", ".join(parts)


class Sample(NamedTuple):
    red: bool
    gating: float
    recording: float
    """Like ``gating``, the calls per case."""


class Simulation:
    def __init__(self, agent: Agent, scenario: Scenario, seed: int, confirm: Confirm) -> None:
        self._agent, self._scenario = agent, scenario
        self._draw = random.Random(f"{seed} {agent.name} {scenario}")
        self._policy = Policy(confirm=confirm)

    def sample(self) -> Sample:
        scenario, rates = self._scenario, self._agent.rates(self._draw)
        while scenario.one_falls_to is not None and max(rates) < 0.9:
            rates = self._agent.rates(self._draw)
        cases = dict(enumerate(rates))
        recording = self._run(cases, None, scenario.baseline, saving=True)
        baseline = updated(None, recording).baseline
        for _ in range(scenario.saves):
            if (run := self._run(cases, baseline, scenario.trials, saving=True)).verdict.passed:
                baseline = updated(baseline, run).baseline
        if scenario.one_falls_to is None:
            now = {case: rate * scenario.all_keep for case, rate in cases.items()}
            run = self._run(now, baseline, scenario.trials)
            return Sample(not run.verdict.passed, _calls(run), _calls(recording))
        # The fall counts as caught only if that very case is red, so the others need not run.
        case = self._draw.choice([case for case, rate in cases.items() if rate >= 0.9])
        run = self._run({case: scenario.one_falls_to}, baseline, scenario.trials)
        return Sample(run.briefs[0].change == "regressed", _calls(run), _calls(recording))

    def _run(
        self,
        rates: dict[int, float],
        baseline: Baseline | None,
        trials: Trials,
        saving: bool = False,
    ) -> Run:
        confirm = bool(baseline and self._scenario.confirm)
        planner = Planner(baseline, self._policy, trials, confirm=confirm, saving=saving)
        briefs = []
        for case, rate in self._today(rates).items():
            now = Brief(str(case), "agent", "", "error")
            plan, decision = planner.plan(now.key, now.definition), None
            while decision is None:
                now.add_try(passed=self._draw.random() < rate)
                decision = decide(plan, now.tally)
            now.outcome = decision
            briefs.append(now)
        run = Run("", 0, Versions(), self._policy, True, trials, confirm)
        run.save_as = "main" if saving else None
        conclude(run, briefs, baseline)
        return run

    def _today(self, rates: dict[int, float]) -> dict[int, float]:
        """The rates of one run. That of the baseline is drawn in the same way."""
        draw = self._draw
        if self._scenario.correlated == "by case":  # Two attempts at a case correlate by 0.1.
            return {
                case: draw.betavariate(9 * rate + 1e-9, 9 * (1 - rate) + 1e-9)
                for case, rate in rates.items()
            }
        if self._scenario.correlated == "by run":  # A good or a bad day, for all cases at once.
            odds = draw.lognormvariate(0, 0.5)
            return {case: rate * odds / (rate * odds + 1 - rate) for case, rate in rates.items()}
        return rates


def _calls(run: Run) -> float:
    return statistics.fmean(brief.tries for brief in run.briefs)


class Row(NamedTuple):
    agents: Sequence[Agent]
    scenario: Scenario
    measure: Literal["red", "gating", "recording"] = "red"
    at_most: float | None = None
    at_least: float | None = None
    each_at_most: float | None = None


AUTO, TEN, ONE = Scenario(), Scenario(baseline=10), Scenario(baseline=1)
TO_ZERO = Scenario(one_falls_to=0)
TO_45 = Scenario(one_falls_to=0.45, trials=3)
A_FIFTH = Scenario(all_keep=0.8, trials=3)
AT_95, AT_90 = [Uniform(0.95)], [Uniform(0.90)]


def targets_for(agents: Sequence[Agent]) -> list[Row]:
    return [
        Row(agents, AUTO, at_most=0.01, each_at_most=0.03),
        Row(agents, TEN, at_most=0.01, each_at_most=0.03),
        Row(agents, AUTO, "gating", at_most=1.5),
        Row(agents, TEN, "gating", at_most=1.5),
        Row(agents, AUTO, "recording", at_most=10),
        Row(agents, TO_ZERO, at_least=0.99),
        Row(agents, TO_45, at_least=0.60),
        Row(agents, A_FIFTH, at_least=0.75),
    ]


TARGETS = [
    *targets_for(REAL),
    Row(AT_95, TEN, at_most=0.01),
    Row(AT_90, TEN, at_most=0.01),
    Row(AT_95, TEN, "gating", at_most=1.5),
    Row(AT_95, replace(TEN, one_falls_to=0), at_least=0.995),
    Row(AT_95, replace(TEN, one_falls_to=0.5, trials=3), at_least=0.80),
]
REPORTED = [
    Row(REAL, replace(TEN, confirm=False)),
    Row(REAL, ONE),
    Row(REAL, replace(TO_ZERO, baseline=1)),
    Row(REAL, replace(TO_45, baseline=1)),
    Row(REAL, Scenario(correlated="by case")),
    Row(REAL, Scenario(correlated="by run")),
]
LIMITS = [
    *(Row(*row[:3]) for row in targets_for(HELD_OUT)),
    Row(REAL, Scenario(trials=3)),
    Row(REAL, Scenario(saves=10)),
    Row(REAL, TO_ZERO, "gating"),
    Row(REAL, replace(TO_ZERO, baseline=1), "gating"),
    Row(REAL, replace(TO_45, trials=1)),
    Row(REAL, replace(TO_45, baseline=10)),
    Row(REAL, replace(A_FIFTH, trials=1)),
    Row(REAL, replace(A_FIFTH, baseline=10)),
    Row(AT_90, ONE),
    Row([Uniform(0.7)], TEN),
    Row([Uniform(0.7)], TEN, "gating"),
]
_MEASURES = {"red": "red", "gating": "calls per case", "recording": "calls per case to record"}


def simulate(
    agent: Agent, scenario: Scenario, runs: int, seed: int, confirm: Confirm
) -> list[Sample]:
    """Saves are slow, so their scenarios get half of the runs."""
    simulation = Simulation(agent, scenario, seed, confirm)
    return [simulation.sample() for _ in range(runs // 2 if scenario.saves else runs)]


def estimate(samples: Sequence[Sample], measure: str) -> tuple[float, float, float]:
    """The mean and the ends of its 95% interval."""
    values = [getattr(sample, measure) for sample in samples]
    mean = statistics.fmean(values)
    if measure == "red":
        return mean, *wilson(sum(values), len(values))
    reach = 1.96 * statistics.stdev(values) / math.sqrt(len(values))
    return mean, mean - reach, mean + reach


def report(row: Row, samples: Sequence[Sequence[Sample]]) -> bool:
    """Print the row of a Markdown table, and say whether it meets its target."""
    show = ("{:.2%}" if row.measure == "red" else "{:.2f}").format
    mean, low, high = estimate([sample for own in samples for sample in own], row.measure)
    each = [estimate(own, row.measure) for own in samples]
    targets = []
    if row.at_least is not None:
        targets.append((low >= row.at_least, f"at least {show(row.at_least)}"))
    if row.at_most is not None:
        targets.append((high <= row.at_most, f"at most {show(row.at_most)}"))
    if row.each_at_most is not None:
        worst = max(high for _, _, high in each)
        targets.append((worst <= row.each_at_most, f"{show(row.each_at_most)} for any one"))
    group = "held-out" if row.agents is HELD_OUT else "real"
    cells = [
        f"{len(each)} {group}" if each[1:] else row.agents[0].name,
        str(row.scenario),
        _MEASURES[row.measure],
        f"{show(mean)} ({show(low)} to {show(high)})",
        f"{show(min(each)[0])} to {show(max(each)[0])}" if each[1:] else "",
        ", ".join(words if met else f"MISSED: {words}" for met, words in targets),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return all(met for met, _ in targets)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=8000, help="simulated runs in a row, shared by its agents"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--false-reds", type=float, default=Confirm.false_reds)
    parser.add_argument("--max-attempts", type=int, default=Confirm.max_attempts)
    parser.add_argument("--limits", action="store_true", help="add more rows that have no target")
    args = parser.parse_args()
    if args.runs < 2 * len(REAL):
        parser.error(f"--runs must be at least {2 * len(REAL)}")
    try:
        confirm = Confirm(args.false_reds, args.max_attempts)
    except ValueError as error:
        parser.error(str(error))
    rows = [*TARGETS, *REPORTED, *(LIMITS if args.limits else ())]
    print(f"{args.runs} runs a row, seed {args.seed}, {confirm}\n")
    print("| agents | scenario | measure | mean (95% interval) | by agent | target |")
    print("|---" * 6 + "|")
    with ProcessPoolExecutor() as pool:
        runs = {(a, row.scenario): args.runs // len(row.agents) for row in rows for a in row.agents}
        jobs = {key: pool.submit(simulate, *key, n, args.seed, confirm) for key, n in runs.items()}
        met = [report(row, [jobs[a, row.scenario].result() for a in row.agents]) for row in rows]
    print(f"\n{len(TARGETS) - met.count(False)} of {len(TARGETS)} targets met")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
