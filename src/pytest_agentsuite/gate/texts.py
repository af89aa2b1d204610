"""How alike two texts are, and the marks that stand in taped ones."""

import functools
import re
from collections.abc import Sequence, Set
from typing import Any

from pytest_agentsuite.records.tape import shared

HOLE = re.compile(r"(⟨(?:today|seed|scrubbed|workspace)⟩|\[redacted\])")
"""A mark for what is secret, or differs from one attempt to the next."""
ALIKE = 0.4
"""A line that shares this much with a removed one is taken for its new wording."""


@functools.lru_cache(512)
def words(text: str, without: frozenset[str] = frozenset()) -> frozenset[str]:
    """The words of those lines that are not in ``without``."""
    kept = "\n".join(line for line in text.splitlines() if line not in without)
    return frozenset(re.findall(r"\w+", HOLE.sub(" ", kept).lower()))


def overlap(one: Set[str], other: Set[str]) -> float:
    return 2 * len(one & other) / (len(one) + len(other)) if one or other else 1.0


def likeness(one: str, other: str) -> float:
    """From 0 to 1, by the words that two texts share near their start."""
    return overlap(words(one[:20_000]), words(other[:20_000]))


def shared_ends(old: Sequence[Any], new: Sequence[Any]) -> tuple[int, int]:
    """How many items the two have in common at the start, and then at the end."""
    start = shared(list(old), list(new))
    return start, shared(list(old[start:][::-1]), list(new[start:][::-1]))
