"""Asking the judge, live or from a tape."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.records.tape import Asked, Head, Taped
from pytest_agentsuite.runner.calling import Caller, Spending
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools.broker import Broker, Permit

if TYPE_CHECKING:
    from pytest_agentsuite.traffic.taping import Taping

Said = tuple[Any, str]
"""The judge's answer and its thinking."""


def ask_judge(
    judge: Caller | None,
    question: str,
    seed: int,
    spending: Spending | None = None,
    taping: "Taping | None" = None,
) -> Said:
    """Whatever goes wrong with a judge is `Unverifiable`."""
    if judge is None:
        raise Unverifiable("there is no judge, or a variable that it requires is not set")
    spent: list[Any] = [None, None]

    def charge(task: Task) -> None:
        spent[:] = spending.charge(judge, task) if spending else spent

    def ask() -> Said:
        return judge.retrying(lambda: _ask(judge, question, seed, charge, taping))

    try:
        # Only a judge with no code in the project can be replayed whole. Any other really runs.
        if not (taping and (identity := judge.identity)):
            return ask()
        asked = Asked(Head("judge", identity.get("model", ""), [], [], identity), [question])
        if played := taping.answer(asked):
            taping.add(asked, played, None)
            if spending:
                spending.worth.add(played.reply["usage"], played.reply["cost"])
            return played.reply["answer"], played.reply["thinking"]
        began, (answer, thinking) = time.perf_counter(), ask()
        reply = {"answer": answer, "thinking": thinking, "usage": spent[0], "cost": spent[1]}
        taping.add(asked, Taped(0, [], reply), began)
        return answer, thinking
    except (AgentFailure, Unverifiable) as error:
        raise Unverifiable(f"the judge: {error}", error.detail) from None


def _ask(
    judge: Caller, question: str, seed: int, charge: Callable[[Task], None], taping: "Taping | None"
) -> Said:
    workspace, watcher = Workspace(), judge.watcher(None, taping)
    broker = Broker(Permit(), {}, workspace)
    task = judge.task(question, broker, workspace, seed=seed, watcher=watcher)
    try:
        with judge.dummies(True):
            answer = judge.call(task, judge.timeout)
        answer.require_finished()
    except AgentFailure:
        _require_sound_traffic(task)  # It explains more than the judge's own exception.
        raise
    finally:
        workspace.close()
        charge(task)
    _require_sound_traffic(task)
    return answer.output, answer.thinking or ""


def _require_sound_traffic(task: Task) -> None:
    context = context_of(task)
    if context.watcher and (fault := context.watcher.problem or context.watcher.last_fault):
        raise fault from None
