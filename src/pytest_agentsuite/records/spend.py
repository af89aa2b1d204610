"""Tokens and dollars, and how they add up. None always means unknown, never zero."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_agentsuite.records.result import TESTS, Attempt, Brief, PerAttempt
from pytest_agentsuite.records.run import Entry, Policy

DIGITS = 9
"""The decimals that are kept of a cost, and of a mean."""
NOTHING_KNOWN = PerAttempt(None, None)


class Spend(NamedTuple):
    tokens: int | None = 0
    cost: float | None = 0

    def plus(self, other: "Spend") -> "Spend":
        """A sum with an unknown part is unknown."""
        return Spend(
            None if self.tokens is None or other.tokens is None else self.tokens + other.tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    def beyond(self, counted: "Spend") -> "Spend":
        """The part of this that is not already counted."""
        return Spend(
            self.tokens and max(0, self.tokens - (counted.tokens or 0)),
            self.cost and max(0, round(self.cost - (counted.cost or 0), 6)),
        )


def spend(cases: Iterable[Brief | Entry]) -> Spend:
    """The total of those that report any. Tokens that have no price make the dollars unknown."""
    cases = list(cases)
    known = [one for one in cases if one.tokens is not None or one.cost is not None]
    tokens = [one.tokens for one in known if one.tokens is not None]
    costs = [one.cost for one in known if one.cost is not None]
    # If all reported costs are 0, the total is known only when every case reported one.
    priced = costs and len(costs) == len(known if any(costs) else cases)
    return Spend(sum(tokens) if tokens else None, math.fsum(costs) if priced else None)


def scaled(entry: Entry, attempts: int) -> Entry:
    """With the spend of that many attempts, if we know how many its own is for."""
    if entry.paid_attempts in (None, attempts):
        return entry
    times = attempts / (entry.paid_attempts or 1)
    tokens, cost = entry.tokens and round(entry.tokens * times), entry.cost and entry.cost * times
    return replace(entry, tokens=tokens, cost=cost, spent_on=attempts)


@dataclass
class Meter:
    """Adds up what calls report. Usage with no cost makes the cost unknown, never too low."""

    usage: dict[str, int] = field(default_factory=dict)
    known_cost: float | None = None
    unpriced: bool = False
    uncounted: bool = False
    """A model call gave no usage, so ``usage`` is too low."""
    estimated: bool = False

    def add(
        self, usage: Mapping[str, int] | None, cost: float | None, estimate: float | None = None
    ) -> None:
        """An ``estimate`` is from list prices, and gives way to a price that the user has set."""
        if cost is None and estimate is not None:
            cost, self.estimated = estimate, True
        for name, count in (usage or {}).items():
            self.usage[name] = self.usage.get(name, 0) + count
        if cost is not None:
            self.known_cost = (self.known_cost or 0.0) + cost
        elif usage:
            self.unpriced = True

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost

    @property
    def tokens(self) -> int | None:
        usage = self.usage
        if usage.keys().isdisjoint(("input_tokens", "output_tokens", "total_tokens")):
            return None
        parts = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
        return max(parts, usage.get("total_tokens", 0))


def note_replay(brief: Brief, attempts: Sequence[Attempt]) -> None:
    """Put in the brief what its attempts say of a replay."""
    live = sum(not attempt.replayed for attempt in attempts)
    brief.tries, brief.replayed, brief.miss = live or 1, not live, attempts[0].miss
    if any(attempt.if_live for attempt in attempts):
        total = Spend()
        for attempt in [a for a in attempts if not a.replayed] or attempts:
            tokens = Meter(attempt.usage or {}).tokens
            total = total.plus(Spend(*attempt.if_live or (tokens, attempt.cost)))
        brief.if_live = total.tokens, total.cost and round(total.cost, DIGITS)


def increase_limits(policy: Policy) -> dict[str, float]:
    """Those that are set, by the field of `PerAttempt` that they limit."""
    limits = {"cost": policy.max_cost_increase, "tokens": policy.max_tokens_increase}
    return {figure: limit for figure, limit in limits.items() if limit is not None}


def note_per_attempt(brief: Brief, attempts: Sequence[Attempt]) -> None:
    """Put in the brief what an attempt spends. Replayed calls count as they were recorded."""
    showing = [attempt for attempt in attempts if _shows_spend(attempt, brief.agent)]
    if not any(map(_has_figures, showing)):
        brief.per_attempt = NOTHING_KNOWN if showing else None
        return
    answers = []
    for attempt in showing:
        total = Spend(*attempt.if_live or (Meter(attempt.usage or {}).tokens, attempt.cost))
        own = Spend(attempt.answer_tokens, attempt.answer_cost)
        if not attempt.graded and total.cost is not None and attempt.turns:
            own = Spend(own.tokens, math.fsum(t.cost or 0 for t in attempt.turns))  # To its crash.
        answers.append(own)
        brief.judge_spent |= not attempt.retries and _is_more(total, own)
    brief.per_attempt = _mean(answers)


def _has_figures(attempt: Attempt) -> bool:
    return bool(attempt.usage or attempt.if_live or attempt.answer_cost is not None)


def _is_more(total: Spend | PerAttempt, own: Spend | PerAttempt) -> bool:
    pairs = zip(total, own, strict=True)
    return any(round((whole or 0) - (part or 0), DIGITS) for whole, part in pairs)


def _shows_spend(attempt: Attempt, agent: str) -> bool:
    """False for an error, a crash that reported nothing, and a test that asked no agent."""
    if attempt.outcome not in ("passed", "failed"):
        return False
    if _has_figures(attempt):
        return True
    asked = agent != TESTS or attempt.output is not None or attempt.tool_calls is not None
    return attempt.graded and asked


def _mean(spent: Sequence[Spend]) -> PerAttempt:
    return _divided(functools.reduce(Spend.plus, spent), len(spent))


def _divided(total: Spend, attempts: int) -> PerAttempt:
    return PerAttempt(*(None if part is None else round(part / attempts, DIGITS) for part in total))


def total_per_attempt(entry: Entry) -> PerAttempt:
    """With the judge and retries. Unknown if the entry does not say how many attempts it is for."""
    paid = entry.paid_attempts
    return _divided(Spend(entry.tokens, entry.cost), paid) if paid else NOTHING_KNOWN


def has_more_than_answers(entry: Entry) -> bool:
    """Whether its totals are not just its ``per_attempt``, as when the judge has spent too."""
    own = entry.per_attempt
    return bool(own and _is_more(total_per_attempt(entry), own))
