"""One attempt at a case, which is tried again for as long as the infrastructure fails."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_agentsuite.errors import Unverifiable, no_key
from pytest_agentsuite.records.result import Attempt
from pytest_agentsuite.records.tape import AGENT
from pytest_agentsuite.runner.asking import LiveAsker, Pairing, end
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runner.calling import Spending

if TYPE_CHECKING:
    from pytest_agentsuite.runner.replaying import Replay


@dataclass
class Attempts(Pairing):
    """Makes the attempts at one case with one agent."""

    replay: "Replay | None" = None
    keep_in: Path | None = None
    """Where to keep the workspaces of those that do not pass."""
    _dummy: str | None = None

    def make(self, number: int, seed: int) -> Attempt:
        watched = bool(self.caller.agent.settings.watch)
        tries = Tries(
            self.ledger, self.replay, number, seed, self._dummy, self.keep_in, watched=watched
        )

        def once() -> bool:
            tries.begin()
            asker = tries.asker(self, None)
            asker.run()
            return tries.stands([asker])

        try:
            with self.caller.dummies(False):
                self.caller.retrying(lambda: once() or once())
        except Unverifiable as error:
            tries.give_up(error)
        self._dummy = self._dummy or tries.dummy
        return tries.attempt()


class Tries:
    """The tries at one attempt. The last one stands for it, with what all of them have spent."""

    def __init__(
        self,
        ledger: Ledger,
        replay: "Replay | None",
        number: int,
        seed: int,
        dummy: str | None,
        keep_in: Path | None,
        *,
        watched: bool,
    ) -> None:
        self.number, self.seed = number, seed
        self.dummy = dummy
        """The variable whose dummy key the agent has sent in an attempt at this case."""
        self._spending, self._made = Spending(ledger), list[Attempt]()
        self._miss: str | None = None
        self._keeper = None
        if keep_in:
            from pytest_agentsuite.runner.keeping import Keeper

            self._keeper = Keeper(keep_in)
        self._in_a_replay = replay is not None
        # Reruns are live: the same replies again would show nothing new.
        self._replay = replay = replay if replay and (number == 1 or replay.only) else None
        if watched and replay and replay.recorded and replay.recorded.tapes_of(AGENT):
            self.seed = replay.recorded.seed  # Tools that use it then give the same results again.

    def begin(self) -> None:
        self._spending.begin()
        if self._keeper:
            self._keeper.forget()

    def add(self) -> Attempt:
        """The record of the try that has begun."""
        self._made.append(Attempt(self.number, self.seed, retries=len(self._made), miss=self._miss))
        return self._made[-1]

    def asker(self, of: Pairing, part: Attempt | None, number: int = 1) -> LiveAsker:
        """It fills in ``part``, or else the whole try. Raises `Unverifiable` if it may not run."""
        caller, refusal = of.caller, of.caller.refusal(self._spending)
        if refusal and not (self._replay and caller.agent.settings.watch):
            raise Unverifiable(refusal)
        guard = caller.guard(refusal)
        asker = LiveAsker(of, part or self.add(), self._spending, self._replay, guard, number)
        asker.keeper = self._keeper
        return asker

    def stands(self, askers: Sequence[LiveAsker]) -> bool:
        """Gives False if it must start over, live. Raises `InfrastructureError` for a retry."""
        attempt = self._made[-1]
        if len(attempt.turns) < 2 and not attempt.ended_by:
            attempt.turns = []
        for asker in askers:
            self.dummy = self.dummy or (asker.guard.dummy if asker.guard else None)
        if self._replay and any(asker.starts_over for asker in askers):
            self._replay, self._miss = None, self._made.pop().miss
            self._spending.worth = copy.deepcopy(self._spending.paid)
            return False
        if self.dummy and not self._replay and _found_no_key(attempt):
            raise Unverifiable(no_key(self.dummy), attempt.detail)
        # An agent that passed although a tool's service was down has still passed.
        if attempt.outcome != "passed" and not any(c.unforgivable for c in attempt.checks):
            for asker in askers:
                if asker.outage:
                    raise asker.outage
        return True

    def give_up(self, error: Unverifiable) -> None:
        end(self._made[-1] if self._made else self.add(), "error", error)

    def attempt(self) -> Attempt:
        attempt, paid, worth = self._made[-1], self._spending.paid, self._spending.worth
        attempt.usage, attempt.cost = paid.usage or None, paid.cost
        if self._in_a_replay and paid != worth:
            attempt.if_live = worth.tokens, worth.cost
        if self._keeper:
            attempt.kept_workspaces = self._keeper.settle(attempt) or None
        return attempt


def _found_no_key(attempt: Attempt) -> bool:
    """Whether an agent that got no dummy called no model, or was turned away by each."""
    errors = (call.error or "" for call in attempt.model_calls or ())
    return all(error.startswith(("HTTP 401", "HTTP 403")) for error in errors)
