"""Calling one agent: starting it, timing it, retrying, and counting what it spends."""

import contextlib
import copy
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_agentsuite.agents.reply import Answer, read_answer, spending_of
from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.cases import Case
from pytest_agentsuite.errors import (
    AgentFailure,
    InfrastructureError,
    Outage,
    SuiteError,
    Unverifiable,
    describe,
    no_key,
    require_watch_extra,
)
from pytest_agentsuite.faults import as_infrastructure
from pytest_agentsuite.records.spend import Meter, Spend
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.suite.agents import Agent
from pytest_agentsuite.suite.config import Settings
from pytest_agentsuite.system import deadline, user_code
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools.broker import Broker, Permit
from pytest_agentsuite.wording import count

if TYPE_CHECKING:
    from pytest_agentsuite.suite.keys import Keys
    from pytest_agentsuite.traffic.guard import Guard
    from pytest_agentsuite.traffic.taping import Taping
    from pytest_agentsuite.traffic.watcher import Watcher

T = TypeVar("T")

_FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 300
_HELD_UP_SHARE = 0.1
"""A timeout is not the agent's fault if others took more than this share of its time."""
_LEAST_START_SECONDS = 120
"""Importing a large framework is slow, and is not the agent's thinking time."""
_CHAT_UNWATCHED = (
    "cannot be replayed: this chat agent is not watched; add watch: true to it, and save the "
    "baseline with a key"
)

exceptions: ContextVar[dict[tuple[str, int], BaseException]] = ContextVar("exceptions")
"""A debugger sets this, to get what agents raise, by agent and number of the attempt."""


class Caller:
    """One for each agent and process. Safe to use from any thread."""

    def __init__(
        self,
        agent: Agent,
        suite: Settings,
        identity: dict[str, str] | None = None,
        keys: "Keys | None" = None,
    ) -> None:
        """An aide has an ``identity`` if that and the question are all that its answer rests on."""
        assert agent.adapter is not None
        self.agent, self.identity, self.keys = agent, identity, keys
        self.timeout = agent.settings.timeout or suite.timeout
        self.serves_tools = bool(getattr(agent.adapter, "serves_tools", False))
        self.reaches_state = bool(getattr(agent.adapter, "serves_tools", True))
        self._adapter = agent.adapter
        self._runs_apart = getattr(agent.adapter, "runs_apart", False)
        self.is_chat = getattr(agent.adapter, "calls_a_model", False)
        price = agent.settings.price
        self.is_free = bool(price and not (price.input or price.output))
        self._retries = suite.retries if agent.settings.retries is None else agent.settings.retries
        self._who = "it" if agent.is_aide else "the agent"
        """The messages of an aide come after its name."""
        self._started = False
        self._halted: Unverifiable | None = None
        self._lock = threading.Lock()

    def watcher(
        self, case: Case | None, taping: "Taping | None" = None, guard: "Guard | None" = None
    ) -> "Watcher | None":
        """A new watcher for one attempt, if the agent is watched. An aide has no case."""
        if not (watch := self.agent.settings.watch):
            return None
        from pytest_agentsuite.traffic.watcher import Watcher

        if case is None:
            watcher = Watcher(Permit(), ["*"], watch.scrub, pins=False)
        else:
            pins = getattr(self._adapter, "has_own_tools", True)
            watcher = Watcher(case.permit, watch.ignore_tools, watch.scrub, pins=pins)
        watcher.taping, watcher.guard = taping, guard
        watcher.only_tapes = self.agent.only_taped
        return watcher

    def refusal(self, spending: "Spending | None") -> str | None:
        """Why no live call may be made in this attempt, if that is so."""
        if self.keys and self.keys.only and not self.agent.settings.watch and self.is_chat:
            return _CHAT_UNWATCHED
        if self.agent.lacks:
            return no_key(self.agent.lacks)
        return spending.refusal if spending else None

    def guard(self, refusal: str | None) -> "Guard | None":
        """One for each attempt. Without a replay, none is needed."""
        if not (self.keys and self.agent.settings.watch):
            return None
        from pytest_agentsuite.traffic.guard import Guard

        return Guard(self.keys.dummy_in, refusal)

    def dummies(self, shown: bool) -> contextlib.AbstractContextManager[None]:
        """Show or hide a replay's dummy keys. An agent that is not watched never sees them."""
        if not self.keys:
            return contextlib.nullcontext()
        return self.keys.showing(shown and bool(self.agent.settings.watch))

    def task(
        self,
        input: Any,
        broker: Broker,
        workspace: Workspace,
        *,
        seed: int,
        attempt: int = 1,
        history: Sequence[dict[str, Any]] = (),
        hidden: tuple[Path, ...] = (),
        watcher: "Watcher | None" = None,
    ) -> Task:
        """Make a task. It holds copies, so that one attempt's changes do not reach the next."""
        earlier = list(map(dict.copy, history))  # Their contents are copies already.
        options = copy.deepcopy(self.agent.settings.options) if self.agent.settings.options else {}
        return Task(
            copy.deepcopy(input),
            earlier,
            options,
            seed,
            attempt,
            workspace,
            broker,
            Meter(),
            hidden,
            watcher,
        )

    def call(self, task: Task, timeout: float) -> Answer:
        """Call the agent. Raises `AgentFailure`, `Unverifiable` or `InfrastructureError`."""

        def run() -> Answer:
            returned = user_code.settled(self._adapter.run(task))
            try:
                answer = read_answer(returned)
            except AgentFailure:
                context_of(task).meter.add(*spending_of(returned))
                raise
            # Counted here, as an answer that comes too late has cost money too.
            context_of(task).meter.add(answer.usage, answer.cost)
            return answer

        watcher = context_of(task).watcher
        exceptions.get({}).pop((self.agent.name, task.attempt), None)  # From before a retry.
        try:
            with self._watching(task, watcher) if watcher else contextlib.nullcontext():
                return deadline.within(timeout, run)
        except deadline.TimedOut as late:
            if watcher and watcher.taping:
                watcher.taping.tape.timed_out = True
            problem = f"timed out after {timeout:g} s"
            if late.held_up > timeout * _HELD_UP_SHARE:
                raise InfrastructureError(
                    f"{problem} while another case blocked the event loop; move blocking calls "
                    "out of async code, as with asyncio.to_thread, or lower the concurrency"
                ) from None
            raise AgentFailure(problem) from None
        except deadline.Raised as raised:
            exceptions.get({})[self.agent.name, task.attempt] = raised.error
            raise _blame(raised.error, self._who) from None
        finally:
            context_of(task).broker.close()

    @contextlib.contextmanager
    def _watching(self, task: Task, watcher: "Watcher") -> Iterator[None]:
        from pytest_agentsuite.traffic import owner

        context, answered = context_of(task), False
        watcher.begin(context.broker, context.workspace)
        try:
            with contextlib.nullcontext() if self._runs_apart else owner.watching(watcher):
                yield
            answered = True
        finally:
            watcher.end(context.meter, answered=answered)

    def spent(self, meter: Meter) -> tuple[dict[str, int] | None, float | None]:
        """Usage and cost. A configured price stands in where the agent gave no cost."""
        usage = None if meter.uncounted else dict(meter.usage) or None
        price = self.agent.settings.price
        if price and usage and (meter.cost is None or meter.estimated):
            rates = {"input_tokens": price.input, "output_tokens": price.output}
            if all(name in usage for name, rate in rates.items() if rate):
                return usage, sum(usage.get(n, 0) * rate for n, rate in rates.items()) / 1_000_000
        return usage, meter.cost

    def retrying(self, function: Callable[[], T]) -> T:
        """Call the function, with retries.

        An `InfrastructureError` that lasts is `Unverifiable`.
        """
        retries = 0
        while True:
            self.start()
            try:
                return function()
            except InfrastructureError as error:
                self.wait_to_retry(error, retries)
            retries += 1

    def wait_to_retry(self, error: InfrastructureError, retries: int) -> None:
        """Raises `Unverifiable` if, after that many retries, there is to be no other."""
        asked = error.retry_after or 0
        hopeless = isinstance(error, Outage) and error.permanent
        if hopeless or retries >= self._retries or asked > _LONGEST_RETRY_AFTER:
            raise self._give_up(error, retries) from None
        backoff = min(_FIRST_WAIT * 2**retries, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
        deadline.current().sleep(asked + backoff / 4 if asked else backoff)

    def _give_up(self, error: InfrastructureError, retries: int) -> Unverifiable:
        message = str(error) or "infrastructure error"
        if retries:
            message += f" (after {count(retries, 'retry', 'retries')})"
        elif (error.retry_after or 0) > _LONGEST_RETRY_AFTER:
            message += f" (asked to wait {error.retry_after:.0f} s, which is too long)"
        fault = Unverifiable(message)
        if isinstance(error, Outage):
            self._halted = fault = self._halted or fault
        return Unverifiable(str(fault))

    def start(self) -> None:
        """Raises `Unverifiable` if the agent cannot start, or its service is down for good."""
        if not self._started:
            with self._lock, self.dummies(True):
                if not self._started and self.agent.settings.watch:
                    self._halted = self._try_start(self._start_watching)
                if not self._started and (start := getattr(self._adapter, "start", None)):
                    self._halted = self._halted or self._try_start(start)
                self._started = True
        if self._halted:
            raise Unverifiable(str(self._halted), self._halted.detail)

    def _start_watching(self) -> None:
        require_watch_extra()
        if not self._runs_apart:
            from pytest_agentsuite.traffic import clients

            clients.install()

    def _try_start(self, start: Callable[[], object]) -> Unverifiable | None:
        seconds = max(self.timeout, _LEAST_START_SECONDS)
        try:
            deadline.within(seconds, lambda: user_code.settled(start()))
        except deadline.TimedOut:
            return Unverifiable(f"{self._who} did not start within {seconds:g} s")
        except deadline.Raised as raised:
            error = raised.error
            if isinstance(error, Unverifiable):
                return error
            problem = str(error) if isinstance(error, SuiteError) else describe(error)
            return Unverifiable(
                f"cannot start {self._who}: {problem}", user_code.user_traceback(error)
            )
        return None


def _blame(error: BaseException, who: str) -> Exception:
    if isinstance(error, AgentFailure | Unverifiable):
        return error
    return as_infrastructure(error) or AgentFailure(
        f"{who} raised {describe(error)}", user_code.user_traceback(error)
    )


class Spending:
    """Counts what an attempt's calls spend, for the attempt and for the budget."""

    def __init__(self, ledger: Ledger) -> None:
        self.paid = Meter()
        self.worth = Meter()
        """With the replayed calls, at what they cost when they were recorded."""
        self.refusal: str | None = None
        """Why nothing could be spent when the attempt began. It may still be replayed."""
        self._ledger = ledger

    def begin(self) -> None:
        refusal = self._ledger.refusal()
        self.refusal = refusal and f"not run: {refusal}"

    def charge(self, caller: Caller, task: Task) -> tuple[dict[str, int] | None, float | None]:
        """Gives the call's usage and cost as if it were live, which is what checks must see."""
        context = context_of(task)
        worth = paid = caller.spent(own := context.meter)
        if context.watcher:
            paid = caller.spent(own := context.watcher.bill.paid(own))
        self.worth.add(*worth)
        self.paid.add(*paid)
        self._ledger.add(Spend(own.tokens, paid[1]), paid=own.unpriced)
        return worth
