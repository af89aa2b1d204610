"""A run's budget: once it is spent, no further call is made."""

import contextlib
import json
import threading
from pathlib import Path

from pytest_agentsuite.records.spend import Spend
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
        before: tuple[int | None, float | None] = (0, 0),
    ) -> None:
        self._budget = budget
        self._file = Path(file) if file and Path(file).exists() else None
        self._share = 1 if self._file else share
        self._read = 0
        tokens, cost = (0, 0) if self._file else before
        self._spent = Spend(tokens and round(tokens * share), cost and cost * share)
        self._lock = threading.Lock()

    def add(self, spent: Spend, *, paid: bool = False) -> None:
        """An agent that reports nothing is taken to be free, unless it is known to be ``paid``."""
        if not (any(spent) or paid):
            return
        with self._lock:
            if self._file:
                # On a full disk the run is red anyway, and this process still keeps count.
                with contextlib.suppress(OSError):
                    with self._file.open("a", encoding="ascii") as file:
                        file.write(f"{json.dumps(spent)}\n")
                    return
            self._spent = self._spent.plus(spent)

    def spent(self) -> Spend:
        self._catch_up()
        return self._spent

    def refusal(self) -> str | None:
        """Why nothing more may be spent, if that is so."""
        if not self._budget:
            return None
        tokens, cost = self.spent()
        most_cost, most_tokens = self._budget.max_cost, self._budget.max_tokens
        if most_tokens is not None and tokens is None:
            return "the budget cannot be kept, as an agent reports no tokens; remove max_tokens"
        if most_cost is not None and cost is None:
            return (
                "the budget cannot be kept, as a cost is unknown; "
                "set the agent's price, and report input_tokens and output_tokens"
            )
        if most_cost is not None and round(cost or 0, 9) >= most_cost * self._share:
            return f"the budget of ${most_cost:g} is spent"
        if most_tokens is not None and (tokens or 0) >= most_tokens * self._share:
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
                        self._spent = self._spent.plus(Spend(*json.loads(line)))
                    except (ValueError, TypeError):  # A full disk cut a line short.
                        self._spent = Spend(None, None)
                    self._read += len(line)
