"""Scores from 0 to 1: reading one, and holding it to a check's ``min_score``."""

from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Annotated, Any

from pydantic import Field

MinScore = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]

_DIGITS = 6
"""So that 0.1 + 0.7 reaches 0.8, and a cosine of 1.0000001 in single precision is in range."""


def is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def as_score(value: Any) -> float | None:
    """None for anything but a number from 0 to 1."""
    if not is_number(value) or value != value or not -1 < value < 2:
        return None
    score = round(float(value), _DIGITS)
    return abs(score) if 0 <= score <= 1 else None


def against(score: float, min_score: float) -> tuple[bool, str]:
    """Whether the score passes, and that in words."""
    if score >= round(min_score, _DIGITS):
        return True, f"scored {score:g}"
    return False, f"scored {score:g}, below min_score {min_score:g}"


def doubts(min_score: float | None) -> Iterator[str]:
    if min_score is not None and against(0, min_score)[0]:
        yield "no score is below min_score 0, so it cannot fail; raise it, unless you only track it"
