"""A run's budget: once it is spent, no further call is made."""

import contextlib
import math
import threading
from collections.abc import Sequence
from pathlib import Path

from pytest_agentsuite.suite.config import Budget


class Ledger:
    """What has been spent.

    The ``file`` is the run's journal, which its workers share and a resume reads again. A worker
    that cannot see it keeps to its ``share`` of what is left after the spending ``before``.
    """

    def __init__(
        self,
        budget: Budget | None,
        file: str | None = None,
        share: float = 1,
        before: Sequence[float] = (0, 0),
    ) -> None:
        self._budget = budget
        self._file = Path(file) if file and Path(file).exists() else None
        self._share = 1 if self._file else share
        self._read = 0
        self._tokens, self._cost = (0 if self._file else part * share for part in before)
        self._lock = threading.Lock()

    def add(self, tokens: float | None, cost: float | None, *, paid: bool = False) -> None:
        """An agent that reports nothing is taken to be free, unless it is known to be ``paid``."""
        if not (tokens or cost or paid):
            return
        # NaN marks what is unknown, and stays NaN whatever is added to it.
        used = math.nan if tokens is None else tokens
        dollars = math.nan if cost is None else cost
        with self._lock:
            if self._file:
                # On a full disk the run is red anyway, and this process still keeps count.
                with contextlib.suppress(OSError):
                    with self._file.open("a", encoding="ascii") as file:
                        file.write(f"{used} {dollars}\n")
                    return
            self._tokens += used
            self._cost += dollars

    def spent(self) -> tuple[float, float]:
        """Tokens and dollars so far. NaN is unknown."""
        self._catch_up()
        return self._tokens, self._cost

    def refusal(self) -> str | None:
        """Why nothing more may be spent, if that is so."""
        if not self._budget:
            return None
        self._catch_up()
        most_cost, most_tokens = self._budget.max_cost, self._budget.max_tokens
        if most_tokens is not None and math.isnan(self._tokens):
            return "the budget cannot be kept, as an agent reports no tokens; remove max_tokens"
        if most_cost is not None and math.isnan(self._cost):
            return (
                "the budget cannot be kept, as a cost is unknown; "
                "set the agent's price, and report input_tokens and output_tokens"
            )
        if most_cost is not None and round(self._cost, 9) >= most_cost * self._share:
            return f"the budget of ${most_cost:g} is spent"
        if most_tokens is not None and self._tokens >= most_tokens * self._share:
            return f"the budget of {most_tokens:,} tokens is spent"
        return None

    def _catch_up(self) -> None:
        if not self._file:
            return
        with self._lock, contextlib.suppress(OSError), self._file.open("rb") as file:
            file.seek(self._read)
            for line in file:
                if line.endswith(b"\n"):
                    try:
                        tokens, dollars = map(float, line.split())
                    except ValueError:  # A full disk cut a line short.
                        tokens = dollars = math.nan
                    self._tokens += tokens
                    self._cost += dollars
                    self._read += len(line)
