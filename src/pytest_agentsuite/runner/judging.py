"""Asking the judge, live or from a tape."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_agentsuite.errors import AgentFailure, Unverifiable, no_key
from pytest_agentsuite.records.tape import Asked, Head, Taped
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
    """Gives its answer and its thinking. Whatever goes wrong with a judge is `Unverifiable`."""
    if judge is None:
        raise Unverifiable("there is no judge, or a variable that it requires is not set")
    asking = _Asking(judge, question, seed, spending, taping)
    try:
        said = (
            asking.by_question(taping, judge.identity)
            if taping and judge.identity
            else asking.run()
        )
    except (AgentFailure, Unverifiable) as error:
        hint = f"; {_WATCH_IT}" if judge.keys and judge.keys.only and not taping else ""
        raise Unverifiable(f"the judge: {error}{hint}", error.detail) from None
    return said["answer"], said["thinking"]


@dataclass
class _Asking:
    """Its methods give a reply as it is taped: answer, thinking, usage and cost."""

    judge: Caller
    question: str
    seed: int
    spending: Spending | None
    taping: "Taping | None"

    def by_question(self, taping: "Taping", identity: dict[str, str]) -> dict[str, Any]:
        """A judge with no code in the project is replayed whole, and so need not be started."""
        text = str(self.question)
        asked = Asked(Head("judge", identity.get("model", ""), [], [], identity), [text])
        if played := taping.answer(asked):
            taping.add(asked, played, None)
            if self.spending:
                self.spending.worth.add(played.reply["usage"], played.reply["cost"])
            return played.reply
        began, reply = time.perf_counter(), self.run()
        taping.add(asked, Taped(0, [], reply), began)
        return reply

    def run(self) -> dict[str, Any]:
        judge = self.judge
        refusal = judge.refusal(self.spending)
        if refusal and not judge.agent.settings.watch:
            raise Unverifiable(refusal)
        guard = judge.guard(refusal)
        try:
            return judge.retrying(lambda: self._once(guard, dummies=True))
        except Unverifiable:
            if not (guard and guard.met_dummy and guard.dummy):
                raise
            dummy = guard.dummy
        try:
            return judge.retrying(lambda: self._once(guard, dummies=False))
        except (AgentFailure, Unverifiable) as error:
            raise Unverifiable(no_key(dummy), f"{error}\n{error.detail}") from None

    def _input(self) -> str:
        """A ``chat`` judge gets the question with its schema, and any other the plain text.

        So does a watched one. A replay compares its requests, so they must not depend on what an
        earlier case has shown of the server.
        """
        agent = self.judge.agent
        is_chat = getattr(agent.adapter, "calls_a_model", False)
        return self.question if is_chat and not agent.settings.watch else str(self.question)

    def _once(self, guard: "Guard | None", *, dummies: bool) -> dict[str, Any]:
        judge, workspace = self.judge, Workspace()
        watcher = judge.watcher(None, self.taping, guard)
        broker = Broker(Permit(), {}, workspace)
        task = judge.task(self._input(), broker, workspace, seed=self.seed, watcher=watcher)
        failure = None
        try:
            with judge.dummies(dummies):
                answer = judge.call(task, judge.timeout)
            answer.require_finished()
        except (AgentFailure, Unverifiable) as error:
            failure = error
        finally:
            workspace.close()
            usage, cost = self.spending.charge(judge, task) if self.spending else (None, None)
        # What the traffic shows explains more than the judge's own exception.
        if fault := (watcher and (watcher.problem or watcher.last_fault)) or failure:
            raise fault
        thinking = answer.thinking or ""
        return {"answer": answer.output, "thinking": thinking, "usage": usage, "cost": cost}
