"""What one attempt's model calls add up to: its tool calls, its spending and its faults."""

import re
import threading
import time
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timezone
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from pytest_agentsuite import limits
from pytest_agentsuite.errors import (
    AgentFailure,
    InfrastructureError,
    ToolError,
    Unverifiable,
)
from pytest_agentsuite.records.matching import args_match
from pytest_agentsuite.records.result import ModelCall, ToolCall
from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import MCP_PREFIX, spellings, wire_name
from pytest_agentsuite.tools.broker import Broker, Permit
from pytest_agentsuite.traffic.apis import Call, Json, Outcome, Step
from pytest_agentsuite.traffic.apis.wire import Hidden, Sent, Wire
from pytest_agentsuite.traffic.dialect import Dialect
from pytest_agentsuite.traffic.guard import Guard
from pytest_agentsuite.traffic.hiding import Hiding, outcomes_in, same_id
from pytest_agentsuite.traffic.log import Log
from pytest_agentsuite.traffic.spending import Bill
from pytest_agentsuite.traffic.taping import Taping

_SECONDS_TO_GIVE_UP = 2.0
"""An agent that leaves a call sooner had no more need of it, as when a guardrail trips."""


class Edit(Protocol):
    """Changes what an attempt sends to its model. The agent does not notice."""

    def body(self, api: Wire, url: str, request: Json) -> Json:
        """The request itself, if there is nothing to change."""

    def url(self, api: Wire, url: str, request: Json) -> str:
        """Where the request is to go. With Gemini and Azure, the address names the model."""


class _Waiting(NamedTuple):
    """A call that the agent has got, and whose result we have yet to see."""

    call: Call
    record: ToolCall
    alike: int
    """How many equal calls already had a result."""


class Watcher:
    """One for each attempt, whose turns each `begin` and `end`. Safe to use from any thread."""

    def __init__(
        self,
        permit: Permit,
        ignored: Sequence[str],
        scrub: Sequence[str],
        *,
        pins: bool,
        taping: Taping | None = None,
    ) -> None:
        """Without ``pins``, all of the agent's tools are served, and the broker pins them."""
        self.log, self.taping = Log(), taping
        self.stopped: str | None = "the agent is not being asked"
        """Why no live call may be made now."""
        self.answered = False
        """Whether the agent returned from its last turn, and so should be making no more calls."""
        self.dialect, self.bill, self.hiding = Dialect(), Bill(), Hiding()
        self.edit: Edit | None = None
        self.guard: Guard | None = None
        self.only_tapes = False
        """The user did not ask for this watcher, so it counts no spending and refuses little."""
        self._stopped_for_good: str | None = None
        self._permit, self._ignored, self._scrub, self._pins = permit, ignored, scrub, pins
        self._checked, self._unrecorded = set[str](), set[str]()
        self._earlier_calls = self._turn = 0
        self._lock = threading.RLock()

    def begin(self, broker: Broker, workspace: Workspace) -> None:
        self.stopped, self.answered = self._stopped_for_good, False
        self.saw_a_call = False
        self.last_fault: InfrastructureError | None = None
        """The provider's fault in the latest call. With one, the model never gave its answer."""
        self._turn += 1
        store = workspace.store
        self.hiding.has_session = self._turn > 1 and any(map(store.is_agents_own, [*store.state]))
        self._broker, self.workspace, self.bill = broker, workspace, Bill()
        # An MCP client or the agent may respell a name in its own way.
        self._names = {s: name for name in broker.permit.declared for s in spellings(name)}
        self._names |= {wire_name(tool.name): tool.name for tool in broker.offered()}
        self.made: list[tuple[Call, ToolCall]] = []
        """This turn's calls, as the model made them and as we recorded them."""
        self._waiting: list[_Waiting] = []
        self.unfinished: dict[bytes, tuple[list[tuple[Step, list[Outcome]]], Json]] = {}
        """By request that failed after we had answered calls: those calls, and what to send."""
        self._faults: dict[str, InfrastructureError] = {}
        """By request, so that a retry that succeeds clears its fault."""
        self.problem: Unverifiable | AgentFailure | None = None
        self._unanswered: tuple[Wire, Sent, float] | None = None
        """The first request since the provider last answered any, and when it was made."""

    def end(self, reported: Meter, *, answered: bool) -> None:
        """Hand the turn's faults to its broker, and put its spending in the task's meter."""
        with self._lock:
            self.stopped, self.answered = self.stopped or "the attempt has ended", answered
            broker = self._broker
            if self._unanswered:
                self._note_silence(*self._unanswered)
            self._earlier_calls += len(broker.calls)
            missed = self.is_offline and self.taping and self.taping.miss
            if self.problem and missed and isinstance(broker.fault, InfrastructureError):
                # The request differed as a tool's service was down, so a retry may match again.
                self.problem, self.last_fault = None, broker.fault
            broker.fault = self.problem or broker.fault or next(iter(self._faults.values()), None)
            if not self.only_tapes:
                self.bill.correct(reported, kept_back=bool(self.hiding or self._stopped_for_good))

    @property
    def is_offline(self) -> bool:
        """Whether every call must be replayed."""
        return bool(self.taping and not self.taping.may_go_live)

    @property
    def is_strict(self) -> bool:
        """Whether a call is refused if we cannot read it, or tie it to its attempt."""
        return self.is_offline or not self.only_tapes

    def stop(self, why: str) -> None:
        if not self.stopped:
            self.stopped = self._stopped_for_good = why

    def give_up(self, error: Unverifiable | AgentFailure) -> None:
        """End the attempt, as what its verdict depends on cannot be seen or done."""
        with self._lock:
            if not self.stopped:
                self.problem = error
                self.stop(str(error))

    def require_live(self) -> None:
        if self.stopped:
            raise ToolError(self.stopped)

    def ignores(self, name: str) -> bool:
        """Never a tool that the case pins, declares or checks, or that would do nothing."""
        wanted = name in self._permit.stand_ins or any(fnmatchcase(name, p) for p in self._checked)
        if ignored := not wanted and any(fnmatchcase(name, p) for p in self._ignored):
            self._unrecorded.add(name)
        return ignored

    def check(self, tools: Iterable[str]) -> str | None:
        """Note the tools that a check names. Gives one whose calls we have ignored already."""
        self._checked |= (patterns := set(tools) - {"*"})
        return next((n for n in self._unrecorded for p in patterns if fnmatchcase(n, p)), None)

    def hide(self, api: Wire, hidden: Hidden) -> None:
        self.hiding.add(api, self._turn, hidden)

    def hidden_from(self, api: Wire, sent: Sent) -> list[Hidden]:
        with self._lock:
            return self.hiding.missing_from(api, self._turn, sent)

    def take_results(self, sent: Sent) -> None:
        """Find in a request the results of the calls that are waiting for one."""
        with self._lock:
            outcomes, waiting = outcomes_in(sent), self._waiting
            self._waiting = []
            # The newest first, as some servers use the same id for every call.
            for one in reversed(waiting):
                found = [o for o in outcomes if same_id(o.call, one.call)]
                found = (
                    found or [o for o in outcomes if _same_content(o.call, one.call)][one.alike :]
                )
                if not found:
                    self._waiting.insert(0, one)
                    continue
                self.hiding.note_result(self._turn)
                outcomes = [o for o in outcomes if o is not found[-1]]
                self._broker.complete(one.record, found[-1].text, failed=found[-1].is_error)

    def take_calls(self, step: Step, sent: Sent) -> list[Outcome]:
        """Record a reply's calls, and stop at one that is not allowed. Gives the pinned results."""
        with self._lock:
            self.require_live()
            records = [self._record(done.call, sent, hosted=done) for done in step.hosted]
            made = [(call, self._record(call, sent)) for call in step.calls]
            records += [record for _, record in made]
            named = [one for call in step.calls for one in self.dialect.within(call)]
            records += [self._record_named(*one) for one in named]
            if denied := [record.tool for record in records if record and record.denied]:
                self.stop(f"{denied[0]} is not an allowed tool")
                return []
            for call, record in made:
                if self.dialect.is_unreadable(call) and (record or self._permit.stand_ins):
                    raise Unverifiable(
                        "a script was not run, as we cannot tell which tools it calls; have the "
                        f"model write them as tools.NAME(...), or add {call.name} to ignore_tools "
                        "and pin nothing, to let such scripts run unchecked"
                    )
            # A served tool's name still has its prefix here, and the broker pins those.
            if scripted := [name for name, _ in named if name in self._permit.stand_ins]:
                raise ValueError(f"the model calls {scripted[0]} from a script")
            recorded = [(call, record) for call, record in made if record]
            for _, record in recorded if self._pins else ():
                self._require_pinnable(record, sent)
            pinned = []
            for call, record in recorded:
                if answer := self._pins and self._broker.answer(record):
                    pinned.append(Outcome(call, *answer))
                else:
                    record.executed, record.unknown = True, [*record.unknown, "result"]
                    alike = sum(_same_content(call, o.call) for o in outcomes_in(sent))
                    self._waiting.append(_Waiting(call, record, alike))
            return pinned

    def _record(self, call: Call, sent: Sent, hosted: Outcome | None = None) -> ToolCall | None:
        shown = self.dialect.translated(call)
        if shown is None or self.ignores(name := self._name(shown.name)):
            return None
        schema = next((tool.schema for tool in sent.tools if tool.name == call.name), {})
        record = self._broker.announce(name, shown.args, schema)
        self.made.append((call, record))
        if hosted:  # It ran before we could see it, like a call that an agent reports.
            record.executed, record.start, record.unknown = True, None, [*record.unknown, "result"]
            if hosted.text:
                self._broker.complete(record, hosted.text, failed=hosted.is_error)
        return record

    def _name(self, name: str) -> str:
        name = name.removeprefix(MCP_PREFIX)
        return self._names.get(name, name)

    def _record_named(self, name: str, is_reported: bool) -> ToolCall | None:
        """A script may never reach a call that it names, so this is not recorded as executed."""
        name = self._name(name)
        if self.ignores(name) or (is_reported and self._permit.allows(name)):
            return None
        return self._broker.announce(name, None, {})

    def _require_pinnable(self, record: ToolCall, sent: Sent) -> None:
        for args in self._permit.answered_args(record.tool):
            if (matches := args_match(args, record)) is None:
                raise ValueError(f"the arguments of {record.tool} are not a JSON object")
            if matches and sent.choices > 1:
                raise ValueError("the request asks for several replies")
            if matches:
                return

    def note_request(self, api: Wire, sent: Sent) -> None:
        with self._lock:
            self._unanswered = self._unanswered or (api, sent, time.perf_counter())

    def _note_silence(self, api: Wire, sent: Sent, began: float) -> None:
        """A timeout that the agent puts around a call raises nothing that we could see."""
        if (seconds := time.perf_counter() - began) >= _SECONDS_TO_GIVE_UP:
            problem = "the model had not replied when the agent stopped waiting"
            # If the attempt's own time ran out, it fails as it would unwatched.
            fault = InfrastructureError(problem) if self.answered else self.last_fault
            self.note_failure("", api, sent, seconds, problem, fault)

    def note_failure(
        self,
        key: str,
        api: Wire,
        sent: Sent,
        seconds: float,
        problem: str,
        fault: InfrastructureError | None,
    ) -> None:
        with self._lock:
            self._note(key, api, sent, seconds, fault).error = problem

    def note_reply(
        self,
        key: str,
        api: Wire,
        url: str,
        sent: Sent,
        seconds: float,
        body: Json,
        step: Step,
        fault: InfrastructureError | None,
        *,
        played: bool = False,
    ) -> None:
        with self._lock:
            usage = self.bill.add(api, url, body, played=played)
            self.log.add_reply(self._note(key, api, sent, seconds, fault), step.text, usage)

    def _note(
        self, key: str, api: Wire, sent: Sent, seconds: float, fault: InfrastructureError | None
    ) -> ModelCall:
        self.saw_a_call, self.last_fault, self._unanswered = True, fault, None
        if fault:
            self._faults[key] = fault
        else:
            self._faults.pop(key, None)
        before = self._earlier_calls + len(self._broker.calls)
        call = self.log.add(api.NAME, sent, before, seconds, self._turn, self._scrubbed)
        if len(self.log.calls) > limits.TOOL_CALLS:
            self.give_up(Unverifiable(f"the agent made over {limits.TOOL_CALLS:,} model calls"))
        return call

    def _scrubbed(self, text: str) -> str:
        """The text as it would be on another day and in another workspace."""
        text = self.workspace.hide_path(text)
        for today in (date.today(), datetime.now(timezone.utc).date()):
            text = text.replace(today.isoformat(), "")
        for pattern in (*self.dialect.scrub, *self._scrub):
            text = re.sub(pattern, "", text)
        return text


def _same_content(one: Call, other: Call) -> bool:
    """For Gemini, whose calls have no ids, and for frameworks that make up their own."""
    return (one.name, one.args) == (other.name, other.args)
