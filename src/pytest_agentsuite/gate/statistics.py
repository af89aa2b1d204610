"""An agent's figures over its results, and the statistics that put them in context."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from pytest_agentsuite.records.result import Brief, Tally
from pytest_agentsuite.records.run import Metrics, Run
from pytest_agentsuite.records.spend import spend

_FEWEST_FOR_AN_INTERVAL = 12
"""With fewer cases, the 95% interval can cover more than half of the range from 0% to 100%."""
_FEWEST_FOR_A_P_VALUE = 6
"""With fewer changed cases, p cannot be below 0.05: five regressions and no fix give 0.06."""


def measure(briefs: Sequence[Brief]) -> Metrics:
    """Skipped cases count in no rate. Errors count against the pass rate and in nothing else."""
    ran = [brief for brief in briefs if brief.outcome != "skipped"]
    answered = [brief for brief in ran if brief.outcome != "error"]
    passed = sum(brief.outcome == "passed" for brief in ran)
    detected = [brief.detected for brief in answered if brief.detected is not None]
    alarms = [brief.false_positive for brief in answered if brief.false_positive is not None]
    located = [brief.located for brief in answered if brief.located is not None]
    comments = [brief.comments / 2 for brief in answered if brief.comments is not None]
    durations = sorted(brief.duration for brief in answered)
    tokens, cost = spend(ran)
    return Metrics(
        cases=len(briefs),
        passed=passed,
        skipped=len(briefs) - len(ran),
        errors=len(ran) - len(answered),
        pass_rate=passed / len(ran) if ran else None,
        detection_rate=_mean(detected),
        false_positive_rate=_mean(alarms),
        false_positives=sum(alarms) if alarms else None,
        false_negatives=detected.count(False) if detected else None,
        mean_confidence=_mean([s.confidence for s in answered if s.confidence is not None]),
        p50_seconds=_percentile(durations, 50),
        p95_seconds=_percentile(durations, 95),
        tokens=tokens,
        cost=cost,
        # A row of the first release does not say, and the others must not stand for it.
        located_rate=_mean(located) if len(located) == len(detected) else None,
        comments_per_review=_mean(comments),
    )


def _mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


def _percentile(ordered: Sequence[float], percent: int) -> float | None:
    """By nearest rank, so that it is always a time that was measured."""
    return ordered[-(-len(ordered) * percent // 100) - 1] if ordered else None


_Z95 = 1.959963984540054


def wilson(passes: int, total: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a pass rate; with no results, (0, 1)."""
    _check_tally(passes, total)
    if total == 0:
        return 0.0, 1.0
    square = _Z95 * _Z95
    centre = (passes + square / 2) / (total + square)
    reach = _Z95 * math.sqrt(passes * (total - passes) / total + square / 4) / (total + square)
    # Set exactly, as rounding could put these ends on the wrong side of the observed rate.
    return 0.0 if passes == 0 else centre - reach, 1.0 if passes == total else centre + reach


def pass_power(tallies: Iterable[tuple[int, int]], k: int) -> float | None:
    """Estimate pass^k, the chance that k attempts at a case all pass, from (passes, attempts).

    Cases with fewer than k attempts are left out of the mean; None if that is all of them.
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    shares = []
    for passes, attempts in tallies:
        _check_tally(passes, attempts)
        if attempts >= k:
            # Drawn without replacement, because (passes / attempts) ** k is biased upwards.
            shares.append(math.comb(passes, k) / math.comb(attempts, k))
    return math.fsum(shares) / len(shares) if shares else None


def paired_p(regressed: int, fixed: int) -> float:
    """Return the chance of so uneven a split if each change were a coin toss.

    This is the exact two-sided McNemar test.
    """
    if regressed < 0 or fixed < 0:
        raise ValueError(f"counts cannot be negative: {regressed} regressed, {fixed} fixed")
    changed, fewer = regressed + fixed, min(regressed, fixed)
    if changed - 2 * fewer <= 1:
        return 1.0
    # The tail is summed relative to its largest term: whole binomial coefficients
    # would have tens of thousands of digits.
    tail = term = 1.0
    for count in range(fewer, 0, -1):
        term *= count / (changed - count + 1)
        if tail + term == tail:
            break
        tail += term
    ways = math.lgamma(changed + 1) - math.lgamma(fewer + 1) - math.lgamma(changed - fewer + 1)
    return 2 * tail * math.exp(ways - changed * math.log(2))


def chance_of_gap(better: Tally, worse: Tally) -> float:
    """The chance of so wide a gap if both had one pass rate: Fisher's exact test, one-sided."""
    passes = better.passes + worse.passes
    ways = sum(
        math.comb(better.attempts, own) * math.comb(worse.attempts, passes - own)
        for own in range(better.passes, passes + 1)
    )
    return ways / math.comb(better.attempts + worse.attempts, passes)


def in_words(run: Run, agent: str) -> Iterator[str]:
    """How much the agent's counts mean. Never part of the verdict, and never of replayed cases."""
    ran = [brief for brief in run.briefs if brief.agent == agent and brief.outcome != "skipped"]
    # Without the replayed cases, those that could not be replayed would be all that is left.
    live = [s for s in ran if not (s.replayed or (s.miss and run.replay == "only"))]
    trials, which = run.trials, f" of the {len(live):,} live cases" * (len(live) < len(ran))
    if len(live) >= _FEWEST_FOR_AN_INTERVAL:
        passed = sum(brief.outcome == "passed" for brief in live)
        low, high = wilson(passed, len(live))
        yield f"pass rate{which} {passed / len(live):.0%} (95% interval {low:.0%} to {high:.0%})"
    if trials != "auto" and trials > 1:
        tallies = [(brief.passes, brief.tries) for brief in live]
        if (once := pass_power(tallies, 1)) is not None:
            yield f"pass^1{which} {once:.0%}"
        # A case that stopped at its first failure counts as one that does not always pass.
        tallies += [(0, trials) for s in live if s.outcome == "failed" and s.tries < trials]
        if (power := pass_power(tallies, trials)) is not None:
            yield f"pass^{trials}{which} {power:.0%}"
    regressed, fixed = (sum(s.change == kind for s in live) for kind in ("regressed", "fixed"))
    if regressed + fixed >= _FEWEST_FOR_A_P_VALUE:
        p = paired_p(regressed, fixed)
        shown = f"p = {p:.2f}" if p >= 0.01 else "p < 0.01"
        yield f"{regressed} broken against {fixed} fixed: {shown}"


def _check_tally(passes: int, attempts: int) -> None:
    if not 0 <= passes <= attempts:
        raise ValueError(f"passes must lie between 0 and {attempts}, not {passes}")
