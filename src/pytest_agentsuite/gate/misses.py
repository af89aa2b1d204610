"""Saying in words how a request differs from the recorded one."""

from typing import Any

from pytest_agentsuite.gate.requests import differences
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.wording import shorten


def describe(before: dict[str, Any] | None, now: dict[str, Any]) -> str:
    """The smallest difference between two plain requests. ``before`` is None if none was left."""
    if before is None:
        return "the recording has no further call"
    part, path, old, new = next(differences(before, now))
    where = ".".join(map(str, (part, *path)))
    return f"{where} was {shorten(as_text(old), 80)}, and is now {shorten(as_text(new), 80)}"
