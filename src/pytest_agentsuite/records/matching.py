"""Comparing a value with what is expected of it.

Only a `Matcher` object acts as a matcher. `checks.expected` makes those from what a case says, so
a ``$is`` key in an agent's data is always plain data.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import (
    YES_NO,
    Bare,
    as_text,
    leaves,
    look_alikes,
    normal,
    parsed,
)

IS = "$is"
KINDS = (
    ("one_of",),
    ("regex", "contains"),
    ("near", "at_least", "at_most"),
    ("exactly",),
    ("any_order",),
    ("literal",),
)
"""A matcher has keys from one of these groups, and all that it has must hold."""
LONGEST_QUOTED = 60

Spent = dict[str, float]
"""The seconds that each pattern has used. All the comparisons of one check share it."""
Choice = tuple[Any, bool]
"""An expected value, and whether its mappings may have further keys."""


class Matcher(ABC):
    """Stands in an expected value for all the values that it matches. ``str`` names them."""

    written: Any
    """As the case wrote it, in plain data."""
    optional = False
    reads_text = False
    """It is given a text answer as it is, and not the JSON in it."""
    types: tuple[str, ...] = ()
    """The JSON types that it can match, if not all."""

    @abstractmethod
    def mismatch(self, actual: Any, subset: bool, path: str, spent: Spent) -> str | None: ...

    def choices(self, subset: bool) -> Iterator[Choice]:
        yield self, subset

    def __iter__(self) -> Iterator[str]:
        """The keys that it names, as a mapping would give them."""
        mappings = (value for value, _ in self.choices(True) if isinstance(value, dict))
        return iter(dict.fromkeys(key for mapping in mappings for key in mapping))

    def covers(self, other: "Matcher") -> bool:
        """Whether it surely matches all that the other one does."""
        return type(self) is type(other) and str(self) == str(other)


Args = dict[str, Any] | Matcher
"""The expected arguments of a call. All the `choices` of such a matcher are mappings."""


def choices(expected: Any, subset: bool = True) -> list[Choice]:
    """The values that this one stands for, without the ``one_of`` and ``exactly`` at its top."""
    return list(expected.choices(subset)) if isinstance(expected, Matcher) else [(expected, subset)]


def is_approx(value: Any) -> bool:
    """Whether it came from ``pytest.approx``, which this layer may not import."""
    return hasattr(value, "nan_ok") and type(value).__name__.startswith("Approx")


def names_a_matcher(typed: Any) -> bool:
    """Whether a value that is still as the case wrote it holds ``$is`` or ``approx``."""
    if isinstance(typed, dict):
        return IS in typed or any(map(names_a_matcher, typed.values()))
    return any(map(names_a_matcher, typed)) if isinstance(typed, list) else is_approx(typed)


def is_optional(expected: Any) -> bool:
    return isinstance(expected, Matcher) and expected.optional


def holds_matcher(expected: Any) -> bool:
    return any(isinstance(value, Matcher) for _, value in leaves(expected))


def written(expected: Any) -> Any:
    """An expected value as plain data, which can be stored."""
    if isinstance(expected, dict):
        return {key: written(item) for key, item in expected.items()}
    if isinstance(expected, list):
        return [written(item) for item in expected]
    return expected.written if isinstance(expected, Matcher) else parsed(expected)


def in_words(expected: Any) -> str:
    """An expected value for a message: JSON, with each matcher as ``<what it matches>``."""
    if isinstance(expected, dict):
        return f"{{{', '.join(f'{in_words(k)}: {in_words(v)}' for k, v in expected.items())}}}"
    if isinstance(expected, list):
        return f"[{', '.join(map(in_words, expected))}]"
    if isinstance(expected, Matcher):
        return f"<{expected}>"
    if isinstance(expected, Bare) and isinstance(expected.value, float):
        return str(expected)  # 1.10 is not the text 1.1.
    return json.dumps(parsed(expected), ensure_ascii=False)


def mismatch(
    expected: Any, actual: Any, *, subset: bool, path: str = "$", spent: Spent | None = None
) -> str | None:
    """Say where the data first differs from what is expected, or None if it does not.

    With ``subset``, mappings may have further keys. The message quotes the data whole or not at
    all: it may hold a secret, and a shortened secret could not be redacted. Raises `Unverifiable`
    if a pattern takes too long.
    """
    spent = {} if spent is None else spent
    if isinstance(expected, dict):
        if not isinstance(actual, dict):
            return is_not(path, actual, "a mapping")
        if not expected.keys() <= actual.keys():
            expected, actual = ({normal(k): v for k, v in d.items()} for d in (expected, actual))
        for key, item in expected.items():
            at = f"{path}.{key}"
            if key in actual:
                if found := mismatch(item, actual[key], subset=subset, path=at, spent=spent):
                    return found
            elif not is_optional(item):
                hints = (look_alikes(key, other) for other in actual)
                should = f"; expected {item}" if isinstance(item, Matcher) else ""
                return f"{at} is missing{next(filter(None, hints), '')}{should}"
        extra = [] if subset else [key for key in actual if key not in expected]
        return f"{path}.{extra[0]} is not expected" if extra else None
    if isinstance(expected, list):
        if found := not_as_long(path, actual, len(expected)):
            return found
        for index, (item, other) in enumerate(zip(expected, actual, strict=True)):
            if found := mismatch(item, other, subset=subset, path=f"{path}[{index}]", spent=spent):
                return found
        return None
    if isinstance(expected, Matcher):
        return expected.mismatch(actual, subset, path, spent)
    wanted = parsed(expected)
    if isinstance(expected, Bare) and isinstance(actual, bool):
        wanted = YES_NO.get(expected.lower(), wanted)
    if isinstance(wanted, str) and isinstance(actual, str):
        if wanted == actual or normal(wanted) == normal(actual):
            return None
        return is_not(path, actual, f'"{wanted}"') + look_alikes(normal(wanted), normal(actual))
    actual = actual.value if isinstance(actual, Bare) else actual
    if wanted == actual and isinstance(wanted, bool) == isinstance(actual, bool):
        return None
    shown = f'"{wanted}"' if isinstance(wanted, str) else as_text(wanted)
    return is_not(path, actual, shown)


def is_not(path: str, actual: Any, wanted: str) -> str:
    """Say that a value is not as wanted, and what it is if that is short."""
    if isinstance(actual, dict | list) and actual:
        return f"{path} is {'a mapping' if isinstance(actual, dict) else 'a list'}, not {wanted}"
    found = (
        json.dumps(actual, ensure_ascii=False, default=str)
        if len(str(actual)) <= LONGEST_QUOTED
        else None
    )
    return f"{path} is {found}, not {wanted}" if found else f"{path} is not {wanted}"


def not_as_long(path: str, actual: Any, length: int) -> str | None:
    if not isinstance(actual, list):
        return is_not(path, actual, "a list")
    has = len(actual)
    return None if has == length else f"{path} has {has} item{'s' * (has != 1)}, not {length}"


def none_fits(problems: list[str]) -> str:
    """Say why a value is none of several choices, given the mismatch with each."""
    if len(distinct := list(dict.fromkeys(problems))) == 1:
        return distinct[0]
    more = f"; and {len(distinct) - 3:,} more" if len(distinct) > 3 else ""
    return f"no choice of one_of fits ({'; '.join(distinct[:3])}{more})"


def args_match(expected: Args, call: ToolCall, spent: Spent | None = None) -> bool | None:
    """Whether a call has these arguments. None if that depends on some that we could not read."""
    verdict: bool | None = False
    for args, subset in choices(expected):
        if not _args_differ(args, subset, call, spent):
            if "args" not in call.unknown or (subset and args.keys() <= call.args.keys()):
                return True
            verdict = None
    return verdict


def args_mismatch(expected: Args, call: ToolCall, spent: Spent | None = None) -> str | None:
    """Say why a call cannot have had these arguments, or None if it can."""
    problems = []
    for args, subset in choices(expected):
        if not (problem := _args_differ(args, subset, call, spent)):
            return None
        problems.append(problem)
    return none_fits(problems)


def _args_differ(
    expected: dict[str, Any], subset: bool, call: ToolCall, spent: Spent | None
) -> str | None:
    """Each argument may match as it was sent, or as the tool received it.

    ``exactly`` and ``optional`` are about the keys that the agent sent, so they see no default.
    """
    if "args" in call.unknown:
        expected = {name: value for name, value in expected.items() if name in call.args}
    args = dict(call.args) if call.received else call.args
    for name in call.received.keys() & expected.keys():
        wanted, value = expected[name], call.received[name]
        if name in call.args:
            if not subset or holds_matcher(wanted):
                value = _with_dropped_keys(value, call.args[name])
            if not mismatch(wanted, value, subset=subset, spent=spent):
                args[name] = value
        elif subset and not is_optional(wanted):
            args[name] = value
    return mismatch(expected, args, subset=subset, path="args", spent=spent)


def _with_dropped_keys(received: Any, sent: Any) -> Any:
    """Converting an argument drops the keys that its type lacks, which ``exactly`` must see."""
    if isinstance(received, dict) and isinstance(sent, dict):
        return sent | {key: _with_dropped_keys(v, sent.get(key)) for key, v in received.items()}
    if isinstance(received, list) and isinstance(sent, list) and len(received) == len(sent):
        return list(map(_with_dropped_keys, received, sent))
    return received
