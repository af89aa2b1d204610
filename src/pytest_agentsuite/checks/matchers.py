"""The kinds of matcher."""

import decimal
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pytest_agentsuite.checks.call_matching import ValueIndex, identity, unserved
from pytest_agentsuite.checks.patterns import Search
from pytest_agentsuite.records.matching import (
    Choice,
    Matcher,
    Spent,
    choices,
    in_words,
    is_not,
    is_optional,
    mismatch,
    none_fits,
    not_as_long,
    written,
)
from pytest_agentsuite.records.values import Bare, caseless, look_alikes, normal

_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,9})?").fullmatch
_PAIRS_KEPT = 10_000
_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_INFINITE = ("inf", "-inf")
"""The text that such a float becomes when we copy an agent's data."""


def as_number(value: Any) -> Decimal | None:
    """A finite number, or text that is one, as it is written. So 0.4 is within 0.1 of 0.3."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    return Decimal(text) if _NUMBER(text := str(value).strip()) else None


@dataclass(eq=False)
class OneOf(Matcher):
    options: list[Any]

    def mismatch(self, actual: Any, subset: bool, path: str, spent: Spent) -> str | None:
        problems = []
        for option in self.options:
            if not (found := mismatch(option, actual, subset=subset, path=path, spent=spent)):
                return None
            problems.append(found)
        if len(problems) == 1 or isinstance(actual, dict | list):
            return none_fits(problems)
        texts = [o for o in self.options if isinstance(o, str) and isinstance(actual, str)]
        hints = (look_alikes(normal(text), normal(actual)) for text in texts)
        return is_not(path, actual, str(self)) + next(filter(None, hints), "")

    def choices(self, subset: bool) -> Iterator[Choice]:
        for option in self.options:
            yield from choices(option, subset)

    def __str__(self) -> str:
        return "one of " * (len(self.options) > 1) + ", ".join(map(in_words, self.options))


@dataclass(eq=False)
class Exactly(Matcher):
    value: Any

    def mismatch(self, actual: Any, subset: bool, path: str, spent: Spent) -> str | None:
        return mismatch(self.value, actual, subset=False, path=path, spent=spent)

    def choices(self, subset: bool) -> Iterator[Choice]:
        yield from choices(self.value, subset=False)

    def __str__(self) -> str:
        return f"exactly {in_words(self.value)}"


@dataclass(eq=False)
class Words(Matcher):
    pattern: str
    part: str
    ignore_case: bool
    reads_text = True
    types = ("string",)

    def mismatch(self, actual: Any, subset: bool, path: str, spent: Spent) -> str | None:
        if not isinstance(actual, str):
            return is_not(path, actual, str(self))
        part, text = self._form(self.part), self._form(actual)
        if part not in text:
            return is_not(path, actual, str(self)) + look_alikes(part, text, lambda a, b: a in b)
        if self.pattern and not Search(spent).finds(
            "(?i)" * self.ignore_case + self.pattern, actual
        ):
            return is_not(path, actual, str(self))
        return None

    @property
    def only_pattern(self) -> str:
        return "" if self.part else self.pattern

    def _form(self, text: str) -> str:
        return caseless(text) if self.ignore_case else normal(text)

    def covers(self, other: Matcher) -> bool:
        return (
            isinstance(other, Words)
            and self.ignore_case >= other.ignore_case
            and self.pattern in ("", other.pattern)
            and self._form(self.part) in self._form(other.part)
        )

    def __str__(self) -> str:
        parts = [self.part and f'has "{self.part}"', self.pattern and f"matches /{self.pattern}/"]
        return f"text that {' and '.join(filter(None, parts))}" + " in any case" * self.ignore_case


class Range(Matcher):
    reads_text = True
    types = ("number", "string")

    def __init__(
        self,
        near: Decimal | None,
        within: Decimal | None,
        at_least: Decimal | None,
        at_most: Decimal | None,
    ) -> None:
        self._low = Decimal("-inf") if at_least is None else at_least
        self._high = Decimal("inf") if at_most is None else at_most
        bounds = {"at least": at_least, "at most": at_most}
        self._words = [f"{words} {bound:f}" for words, bound in bounds.items() if bound is not None]
        if near is not None and within is not None:
            self._low = max(self._low, _EXACT.subtract(near, within))
            self._high = min(self._high, _EXACT.add(near, within))
            self._words.insert(0, f"within {within:f} of {near:f}")
        if self._low > self._high:
            raise ValueError(f"cannot pass, as no number is {self}; correct the bounds")

    def mismatch(self, actual: Any, subset: bool, path: str, spent: Spent) -> str | None:
        # Infinity is above every at_least, so that a not_called with a limit catches it.
        number = Decimal(actual) if actual in _INFINITE else as_number(actual)
        if number is None:
            return is_not(path, actual, f"a number that is {self}")
        return None if self._low <= number <= self._high else is_not(path, actual, str(self))

    def covers(self, other: Matcher) -> bool:
        return isinstance(other, Range) and self._low <= other._low and other._high <= self._high

    def __str__(self) -> str:
        return " and ".join(self._words)


class Approx(Matcher):
    """``pytest.approx`` of one number. As in pytest, text is not a number."""

    types = ("number",)

    def __init__(self, approx: Any) -> None:
        self._approx = approx
        self._kind = Decimal if isinstance(approx.expected, Decimal) else float
        try:
            _ = approx.tolerance
        except (ValueError, TypeError) as error:
            if str(approx.expected) != "nan":
                raise ValueError(f"has an approx that cannot be used: {error}") from None
        if approx.expected != approx:
            raise ValueError("has an approx of NaN, which matches nothing; pass nan_ok=True")
        self.written = repr(approx)

    def mismatch(self, actual: Any, subset: bool, path: str, spent: Spent) -> str | None:
        is_number = type(actual) in (int, float, Bare) or actual in (*_INFINITE, "nan")
        if is_number and self._kind(str(actual)) == self._approx:
            return None
        return is_not(path, actual, str(self))

    def __str__(self) -> str:
        return str(self.written)


@dataclass(eq=False)
class AnyOrder(Matcher):
    items: list[Any]
    types = ("array",)

    def mismatch(self, actual: Any, subset: bool, path: str, spent: Spent) -> str | None:
        if found := not_as_long(path, actual, len(self.items)):
            return found

        # To compare a pair again for the message would double the time with each level of nesting.
        @functools.lru_cache(_PAIRS_KEPT)
        def problem(entry: int, at: int) -> str | None:
            item = self.items[entry]
            return mismatch(item, actual[at], subset=subset, path=f"{path}[{at}]", spent=spent)

        index = ValueIndex()
        for at, item in enumerate(actual):
            index.add(at, item)
        fits = {
            first: [at for at in index.candidates(self.items[first]) if not problem(first, at)]
            for first in dict.fromkeys(self._first_equal)
        }
        fitting = [fits[first] for first in self._first_equal]
        if (short := unserved(fitting, [1] * len(fitting))) is None:
            return None
        strays = set(range(len(actual))).difference(*fits.values())
        lacks = f"{path} has {'too few items' if fitting[short] else 'no item'} for"
        nearest = f" ({problem(short, *strays)})" if len(strays) == 1 else ""
        return f"{lacks} {in_words(self.items[short])}{nearest}"

    @functools.cached_property
    def _first_equal(self) -> list[int]:
        """For each item, the position of the first one that is the same."""
        first: dict[Any, int] = {}
        return [first.setdefault(identity(item), at) for at, item in enumerate(self.items)]

    def __str__(self) -> str:
        return f"{in_words(self.items)} in any order"


def covers(wide: Any, narrow: Any, subset: bool = True, narrow_subset: bool = True) -> bool:
    """Whether one expected value surely matches all that another does."""
    return all(
        any(_covers(*choice, *other) for choice in choices(wide, subset))
        for other in choices(narrow, narrow_subset)
    )


def _covers(wide: Any, subset: bool, narrow: Any, narrow_subset: bool) -> bool:
    if isinstance(narrow, Matcher):
        return isinstance(wide, Matcher) and wide.covers(narrow)
    if isinstance(wide, dict) and isinstance(narrow, dict):
        return (subset or (not narrow_subset and narrow.keys() <= wide.keys())) and all(
            is_optional(item) >= is_optional(narrow[key])
            and covers(item, narrow[key], subset, narrow_subset)
            if key in narrow
            else is_optional(item) and not narrow_subset
            for key, item in wide.items()
        )
    if isinstance(wide, list) and isinstance(narrow, list) and len(wide) == len(narrow):
        return all(covers(*pair, subset, narrow_subset) for pair in zip(wide, narrow, strict=True))
    return not mismatch(wide, written(narrow), subset=subset)
