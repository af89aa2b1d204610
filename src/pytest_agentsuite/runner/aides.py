"""Asking the judge or the simulated user, live or from a tape."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_agentsuite.errors import AgentFailure, Unverifiable, no_key
from pytest_agentsuite.records.state import Store
from pytest_agentsuite.records.tape import AIDES, JUDGE, Asked, Head, Taped
from pytest_agentsuite.runner.calling import Caller, Spending
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools.broker import Broker, Permit

if TYPE_CHECKING:
    from pytest_agentsuite.traffic.guard import Guard
    from pytest_agentsuite.traffic.taping import Taping

_WATCH_IT = "it really runs, as it is not watched; add watch: true to it, and save the baseline"


def ask_judge(
    judge: Caller | None,
    question: str,
    seed: int,
    spending: Spending | None = None,
    taping: "Taping | None" = None,
) -> tuple[Any, str]:
    """Gives its answer and its thinking.

    A ``chat`` judge gets the question with its schema, and any other the plain text. So does a
    watched one. A replay compares its requests, so they must not depend on what an earlier case
    has shown of the server.
    """
    judge, text = present(JUDGE, judge), str(question)
    input = question if judge.is_chat and not judge.agent.settings.watch else text
    return Asking(judge, input, [text], seed, spending, taping).answer()


def present(name: str, aide: Caller | None) -> Caller:
    if aide is None:
        raise Unverifiable(f"there is no {AIDES[name]}, or a variable that it requires is not set")
    return aide


@dataclass
class Asking:
    """One question. Its private methods give a reply as it is taped."""

    aide: Caller
    input: Any
    told: list[str]
    """All that the aide is told, whatever form its adapter gets that in."""
    seed: int
    spending: Spending | None
    taping: "Taping | None"
    history: Sequence[dict[str, Any]] = ()
    store: Store | None = None
    hidden: tuple[Path, ...] = ()
    attempt: int = 1

    def answer(self) -> tuple[Any, str]:
        """With its thinking. Whatever goes wrong with an aide is `Unverifiable`."""
        aide, taping = self.aide, self.taping
        try:
            said = self._whole(taping, aide.identity) if taping and aide.identity else self._run()
        except (AgentFailure, Unverifiable) as error:
            hint = f"; {_WATCH_IT}" if aide.keys and aide.keys.only and not taping else ""
            name = AIDES[aide.agent.name]
            raise Unverifiable(f"the {name}: {error}{hint}", error.detail) from None
        return said["answer"], said["thinking"]

    def _whole(self, taping: "Taping", identity: dict[str, str]) -> dict[str, Any]:
        """An aide with no code in the project is replayed whole, and so need not be started."""
        head = Head(self.aide.agent.name, identity.get("model", ""), [], [], identity)
        asked = Asked(head, self.told)
        if played := taping.answer(asked):
            taping.add(asked, played, None)
            if self.spending:
                self.spending.worth.add(played.reply["usage"], played.reply["cost"])
            return played.reply
        began, reply = time.perf_counter(), self._run()
        taping.add(asked, Taped(0, [], reply), began)
        return reply

    def _run(self) -> dict[str, Any]:
        aide = self.aide
        refusal = aide.refusal(self.spending)
        if refusal and not aide.agent.settings.watch:
            raise Unverifiable(refusal)
        guard = aide.guard(refusal)
        try:
            return aide.retrying(lambda: self._once(guard, dummies=True))
        except Unverifiable:
            if not (guard and guard.met_dummy and guard.dummy):
                raise
            dummy = guard.dummy
        try:
            return aide.retrying(lambda: self._once(guard, dummies=False))
        except (AgentFailure, Unverifiable) as error:
            raise Unverifiable(no_key(dummy), f"{error}\n{error.detail}") from None

    def _once(self, guard: "Guard | None", *, dummies: bool) -> dict[str, Any]:
        aide, workspace = self.aide, Workspace(store=self.store)
        watcher = aide.watcher(None, self.taping, guard)
        broker = Broker(Permit(), {}, workspace)
        task = aide.task(
            self.input,
            broker,
            workspace,
            seed=self.seed,
            attempt=self.attempt,
            history=self.history,
            hidden=self.hidden,
            watcher=watcher,
        )
        failure = None
        try:
            with aide.dummies(dummies):
                answer = aide.call(task, aide.timeout)
            answer.require_finished()
        except (AgentFailure, Unverifiable) as error:
            failure = error
        finally:
            workspace.close()
            usage, cost = self.spending.charge(aide, task) if self.spending else (None, None)
        # What the traffic shows explains more than the aide's own exception.
        if fault := (watcher and (watcher.problem or watcher.last_fault)) or failure:
            raise fault
        thinking = answer.thinking or ""
        return {"answer": answer.output, "thinking": thinking, "usage": usage, "cost": cost}
