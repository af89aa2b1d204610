"""What a watched agent's model calls were made with."""

import functools
from collections.abc import Iterable
from typing import NamedTuple


class Setup(NamedTuple):
    """What a model call was made with. The prompt and the tools are fingerprints."""

    prompt: str
    model: str
    tools: str
    replaced: bool = False
    """In a baseline: a later save saw it edited, but did not run this case again."""


_MOST_SETUPS = 32
"""For one case. A prompt that changes with every call would have no end of them."""


def setups_of(attempts: Iterable[list[dict[str, str]] | None]) -> tuple[Setup, ...]:
    """The first few setups in the ``versions`` of a case's attempts."""
    used = [Setup(v["prompt"], v["model"], v["tools"]) for each in attempts if each for v in each]
    return setups_from(list(dict.fromkeys(used))[:_MOST_SETUPS]) if used else ()


def setups_from(found: Iterable[Setup]) -> tuple[Setup, ...]:
    """Sorted. Most cases have the same ones, and then share one tuple."""
    return _shared(tuple(sorted(found)))


@functools.lru_cache(256)
def _shared(setups: tuple[Setup, ...]) -> tuple[Setup, ...]:
    return setups
