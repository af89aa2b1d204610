"""What an agent answers, and what that cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Reply:
    """An answer with more to it than text or data. Every field is optional."""

    output: Any = None
    tool_calls: Sequence[Mapping[str, Any] | str] | None = None
    """Calls that the agent made by itself, each ``{tool, args, result}``. None is "unknown"."""
    findings: Sequence[Mapping[str, Any]] | None = None
    """Each ``{file, line, message}``."""
    confidence: float | None = None
    usage: Mapping[str, Any] | None = None
    """``input_tokens`` and ``output_tokens``."""
    cost: float | None = None
    """In dollars."""


@dataclass
class Meter:
    """Adds up tokens and dollars. A sum with an unknown part is unknown, never a low figure."""

    usage: dict[str, int] = field(default_factory=dict)
    known_cost: float | None = None
    unpriced: bool = False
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
