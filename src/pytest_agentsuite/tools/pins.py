"""Pinned results: data, errors, and sequences with each attempt's place in them."""

import copy
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_agentsuite.errors import PinnedError
from pytest_agentsuite.records.matching import Args


class Pin(NamedTuple):
    """The answer to calls that have these arguments."""

    args: Args
    result: Any
    """Data, `Verbatim`, `Raises` or `Series`."""


@dataclass(frozen=True)
class Verbatim:
    """``{$is: {literal: DATA}}``: data that is meant as it is, whatever it looks like."""

    data: Any


@dataclass(frozen=True)
class Raises:
    """``{$raises: TEXT}``: the tool fails with this message."""

    text: str


@dataclass(frozen=True)
class Series:
    """``{$sequence: [...]}``: one result for each call. The last one answers all later calls."""

    results: tuple[Any, ...]


def give(result: Any) -> Any:
    if isinstance(result, Raises):
        raise PinnedError(result.text)
    return copy.deepcopy(result.data if isinstance(result, Verbatim) else result)


class Positions:
    """How far one attempt has got in each sequence. Its turns share it, from any thread."""

    def __init__(self) -> None:
        self._taken: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    def take(self, tool: str, number: int, pinned: Any) -> Any:
        """The result that the tool's pin of this number gives to one more call."""
        if not isinstance(pinned, Series):
            return pinned
        key = tool, number
        with self._lock:
            self._taken[key] += 1
            return pinned.results[min(self._taken[key], len(pinned.results)) - 1]
