"""Checks that make other checks on each turn of a conversation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator

from pytest_agentsuite.checks.evaluate import Because, Check, Evidence, InTurn, reads, worst
from pytest_agentsuite.checks.observation import (
    NotStored,
    Observation,
    each_turn,
    grading_of,
)
from pytest_agentsuite.records.result import CheckResult


def _names_checks(value: Any) -> Any:
    mappings = value if isinstance(value, list) else [value]
    if not (mappings and all(mapping and isinstance(mapping, dict) for mapping in mappings)):
        raise ValueError("must name its checks, like {contains: text}")
    return value


Checks = Annotated[Any, AfterValidator(_names_checks)]
"""Written as ``expect`` is. The loader makes a list of `Check` from it."""


def _all_evidence(checks: Sequence[Check]) -> list[Evidence]:
    return ["turns", *(evidence for check in checks for evidence in check.reads)]


@reads(also_reads=_all_evidence, holds_checks=True)
def every_turn(seen: Observation, checks: Checks) -> Because:
    scores = []
    for results in _by_turn(seen, checks):
        if bad := worst(results):
            raise _failure(bad, _score(results))
        scores.append(_score(results))
    return Because("", score=min((score for score in scores if score is not None), default=None))


@reads(also_reads=_all_evidence, holds_checks=True)
def any_turn(seen: Observation, checks: Checks) -> Because:
    failures, scores = list[CheckResult](), list[float | None]()
    for results in _by_turn(seen, checks):
        scores.append(_score(results))
        if not (bad := worst(results)):
            return Because(f"turn {len(scores)}", score=scores[-1])
        if bad.unforgivable:
            raise _failure(bad, None)
        failures.append(bad)
    # A turn that could not be checked may be the one that passes.
    bad = next((one for one in failures if one.outcome == "error"), failures[-1])
    best = max((score for score in scores if score is not None), default=None)
    raise _failure(bad, best, is_alone=False)


def _by_turn(seen: Observation, checks: Sequence[Check]) -> Iterator[list[CheckResult]]:
    """One turn at a time, so that a judge is not asked once the outcome is known."""
    for number, turn in enumerate(each_turn(seen), 1):
        yield [_result(check, turn, number) for check in checks]


def _result(check: Check, turn: Observation, number: int) -> CheckResult:
    grading = grading_of(turn)
    if made := grading.made_in_turn.get((id(check), number)):
        return made[1]
    try:
        return check.evaluate(turn, number)
    except NotStored as lack:
        if grading.is_stored:
            raise
        return CheckResult(check.name, "error", str(lack), turn=number)


def _score(results: Sequence[CheckResult]) -> float | None:
    scores = [result.score for result in results if result.score is not None]
    return math.fsum(scores) / len(scores) if scores else None


def _failure(bad: CheckResult, score: float | None, *, is_alone: bool = True) -> InTurn:
    """``is_alone`` says that this turn decides, whatever the others did."""
    where = f"turn {bad.turn}" if is_alone else f"no turn passes; in turn {bad.turn}"
    return InTurn(
        replace(
            bad,
            message=f"{where}: {bad.name}: {bad.message}",
            score=None if bad.outcome == "error" else score,
            failed_turn=bad.turn if is_alone else None,
        )
    )
