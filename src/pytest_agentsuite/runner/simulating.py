"""Having the simulated user take its turns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_agentsuite.cases import Goal, simulated_user
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.records.result import Attempt
from pytest_agentsuite.records.state import Store
from pytest_agentsuite.records.tape import USER
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.runner.aides import Asking, present
from pytest_agentsuite.runner.calling import Caller, Spending
from pytest_agentsuite.suite.loading import Suite

if TYPE_CHECKING:
    from pytest_agentsuite.traffic.taping import Taping


@dataclass
class Simulation:
    """The user gets its goal and the words that were exchanged, and nothing else of the case."""

    suite: Suite
    attempt: Attempt
    user: Caller | None
    spending: Spending
    taping: "Taping | None"

    def turns(self, user: Goal, seen: Sequence[Observation]) -> Iterator[Any]:
        """``seen`` must gain the agent's turn before the next one is asked for."""
        attempt, told = self.attempt, simulated_user.Told(user.goal)
        attempt.ended_by, attempt.last_words = "fault", None
        store = Store({"goal": user.goal})
        for number in range(user.max_turns):
            for turn in seen[len(told.history) // 2 :]:
                answer = turn.text if turn.text.strip() else simulated_user.NO_ANSWER
                told.add(as_text(turn.input), self.suite.credentials.text(answer))
            said = simulated_user.read(self._ask(told, store), user.goal, is_first=not number)
            if isinstance(said, simulated_user.Farewell):
                attempt.ended_by, attempt.last_words = "user", said.last_words
                return
            yield said
        attempt.ended_by = "max_turns"

    def _ask(self, told: simulated_user.Told, store: Store) -> Any:
        user = present(USER, self.user)
        if user.is_chat:
            input, history = told.texts[-1], told.mirrored
        else:
            # A service keeps no conversation of the user's, so it gets the one text alone.
            input, history = told.as_one_text(), [] if user.identity else told.history
        asking = Asking(user, input, [*told.texts], self.attempt.seed, self.spending, self.taping)
        asking.history, asking.store, asking.hidden = history, store, self.suite.hidden
        asking.attempt = self.attempt.number
        return asking.answer()[0]
