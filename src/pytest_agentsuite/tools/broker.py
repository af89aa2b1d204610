"""Permitting, running and recording every tool call that we serve or watch."""

import contextlib
import copy
import functools
import inspect
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pytest_agentsuite import limits
from pytest_agentsuite.errors import (
    AgentFailure,
    InfrastructureError,
    PinnedError,
    ToolDenied,
    ToolError,
    Unverifiable,
    describe,
    is_failed_assert,
)
from pytest_agentsuite.faults import Staged, as_infrastructure
from pytest_agentsuite.records.matching import Args, args_match, mismatch
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import Snapshot, as_text, leaves, parsed
from pytest_agentsuite.redact import MASK
from pytest_agentsuite.system.user_code import settled, user_traceback
from pytest_agentsuite.system.workspace import Workspace
from pytest_agentsuite.tools import Converted, Served, Tool, spellings
from pytest_agentsuite.tools.pins import Pin, Positions, give


class Permit(NamedTuple):
    """What a case says about tools."""

    allowed: Sequence[str] = ()
    pinned: Mapping[str, Sequence[Pin]] = {}
    declared: Mapping[str, Served] = {}
    """The case's own tools. Each takes the place of a suite's tool of the same name."""

    def allows(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.allowed)

    @property
    def stand_ins(self) -> set[str]:
        """The tools whose calls the case may answer in place of the agent."""
        return {*self.pinned, *self.declared}

    def answered_args(self, name: str) -> list[Args]:
        """The calls of a tool that the case answers. If it declares the tool, that is all."""
        return [{}] if name in self.declared else [pin.args for pin in self.pinned.get(name, ())]

    def bypassed(self, calls: Sequence[ToolCall]) -> list[str]:
        """The tools that the agent ran by itself where a pin should have answered."""
        own = [call for call in calls if call.start is None and call.executed]
        pinned = {s: pins for name, pins in self.pinned.items() if own for s in spellings(name)}
        names = [
            call.tool
            for call in own
            for pin in pinned.get(call.tool, ())
            # In a stored run, the argument that matched may have been redacted.
            if args_match(pin.args, call) is not False
            or MASK in as_text([call.args.get(name) for name in pin.args])
        ]
        return list(dict.fromkeys(names))


class Broker:
    """Serves one call of an agent. Safe to use from any thread."""

    def __init__(
        self,
        permit: Permit,
        tools: Mapping[str, Served],
        workspace: Workspace,
        positions: Positions | None = None,
    ) -> None:
        """The turns of one attempt share their ``positions``."""
        self.calls: list[ToolCall] = []
        self.fault: AgentFailure | Unverifiable | InfrastructureError | None = None
        """An error that decides the attempt. Kept here, as the agent may swallow the exception."""
        self.permit = permit
        self._tools = {**tools, **permit.declared}
        self._positions = positions or Positions()
        self._workspace = workspace
        self._began = time.monotonic()
        self._closed = False
        self._staged: list[tuple[ToolCall, str]] = []
        self._announced: list[ToolCall] = []
        self._snapshot = Snapshot(limits.TOOL_BYTES)
        self._lock = threading.Lock()

    def offered(self) -> list[Tool]:
        names = dict.fromkeys([*self._tools, *self.permit.pinned])
        return [
            copy.deepcopy(self._tools[name].tool)
            if name in self._tools
            else Tool(name, "", {"type": "object", "properties": {}, "additionalProperties": True})
            for name in names
            if self.permit.allows(name)
        ]

    @property
    def staged(self) -> Staged:
        """The errors that pins have raised in the agent."""
        is_latest = any(call is self.calls[-1] for call, _ in self._staged)
        return Staged([text for _, text in self._staged], is_latest)

    def call(self, name: str, args: dict[str, Any]) -> Any:
        with self._running(record := self._admit(name, args)):
            return self._keep(record, settled(self._bind(record, args)()))

    async def acall(self, name: str, args: dict[str, Any]) -> Any:
        from pytest_agentsuite.system.event_loop import in_thread

        with self._running(record := self._admit(name, args)):
            result = await in_thread(self._bind(record, args))
            return self._keep(record, await result if inspect.isawaitable(result) else result)

    def reject(self, name: str, problem: str) -> None:
        """Record a call whose arguments could not even be read. The name must still be allowed."""
        record = self._admit(name, {})
        record.error, record.unknown = problem, ["args"]

    def announce(self, name: str, args: dict[str, Any] | None, schema: dict[str, Any]) -> ToolCall:
        """Record a call that a model has asked for, before the agent gets to make it.

        If the agent then has us serve it, this record is used for that.
        """
        with self._lock:
            record = self._new(name)
            self._announced.append(record)
        record.args, record.unknown = self._copy(args or {}), ["args"] if args is None else []
        record.received = _received(Tool(name, "", schema), {}, record.args)
        return record

    def answer(self, record: ToolCall) -> tuple[str, bool] | None:
        """Answer an announced call if the case can: the text, and if it is an error."""
        try:
            if record.tool in self.permit.declared:
                if "args" in record.unknown:
                    raise ToolError("the arguments are not a JSON object")
                with self._running(record, reaches_agent=False):
                    self._keep(record, settled(self._bind(record, copy.deepcopy(record.args))()))
                record.pinned = True
            elif pinned := self._pinned(record):
                record.executed = record.pinned = True
                self._keep(record, pinned())
            else:
                return None
            return as_text(record.result), False
        except BaseException as error:
            if self.fault and not isinstance(self.fault, InfrastructureError):
                raise self.fault from None
            if not isinstance(error, Exception):
                raise
            # The agent never sees this call, so it must not look like one that we served to it.
            record.error, record.pinned, record.duration = describe(error), record.executed, None
            return str(error) if isinstance(error, ToolError) else record.error, True

    def complete(self, record: ToolCall, result: Any, *, failed: bool) -> None:
        """Give an announced call its result, unless we served it and so know better."""
        if "result" in record.unknown:
            record.unknown = [part for part in record.unknown if part != "result"]
            record.result, record.error = self._copy(result), result if failed else None

    def correct(self, record: ToolCall, reported: ToolCall) -> None:
        """Give an announced call what the agent reports of it, as the agent knows what ran."""
        record.args, record.executed = self._copy(reported.args), reported.executed
        if reported.tool.startswith("mcp__"):  # The model may have known it by another spelling.
            record.tool = reported.tool
        if self.permit.bypassed([reported]):  # A pin fits it only in the form that is reported.
            record.start = None
        if "result" not in reported.unknown:
            record.result, record.error = self._copy(reported.result), reported.error
            record.unknown = [part for part in record.unknown if part != "result"]

    def add_reported(self, reported: Sequence[ToolCall]) -> None:
        """Add the calls that the agent made by itself, and check that they are allowed.

        A framework also reports the calls that it passed on to us. They give the order.
        """
        if not reported:
            return
        served = list(self.calls)
        twins = _twins(served, reported)
        # For each reported call, the fewest and the most served calls that can have come before.
        fewest = itertools.accumulate((twins.get(i, -1) + 1 for i in range(len(reported))), max)
        later = (twins.get(i, len(served)) for i in reversed(range(len(reported))))
        most = reversed(list(itertools.accumulate(later, min)))
        places = [(index, 1, call) for index, call in enumerate(served)]
        for index, (call, low, high) in enumerate(zip(reported, fewest, most, strict=True)):
            if index in twins and "result" not in call.unknown:
                # The traffic does not show the result of a tool that ends the run.
                self.complete(
                    served[twins[index]], call.error or call.result, failed=bool(call.error)
                )
            if index not in twins:
                call.denied = not self.permit.allows(call.tool)
                # Parallel calls can be reported in another order than we served them in.
                call.maybe_earlier = abs(high - low)
                places.append((max(low, high), 0, call))
                with contextlib.suppress(ToolError):  # They count towards the same limit.
                    self._copy([call.args, call.result])
        self.calls[:] = [call for *_, call in sorted(places, key=lambda place: place[:2])]
        if len(self.calls) > limits.TOOL_CALLS:
            self._give_up(f"made more than {limits.TOOL_CALLS:,} tool calls")

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def _new(self, name: str) -> ToolCall:
        if self._closed:
            raise ToolDenied(f"{name} was called after the attempt had ended")
        if len(self.calls) >= limits.TOOL_CALLS:
            raise self._give_up(f"made more than {limits.TOOL_CALLS:,} tool calls")
        start = round(time.monotonic() - self._began, 6)
        record = ToolCall(name, denied=not self.permit.allows(name), executed=False, start=start)
        self.calls.append(record)
        return record

    def _claim(self, name: str, args: dict[str, Any]) -> ToolCall | None:
        """The announced call that this one carries out: with the same arguments, or the oldest."""
        waiting = (call for call in self._announced if "result" in call.unknown)
        named = [call for call in waiting if call.tool == name and not self._closed]
        record = next((call for call in named if call.args == args), named[0] if named else None)
        if record:
            record.executed, record.unknown, record.received = False, [], {}
        return record

    def _admit(self, name: str, args: dict[str, Any]) -> ToolCall:
        with self._lock:
            record = self._claim(str(name), args) or self._new(str(name))
        record.args = self._copy(args)
        if record.denied:
            allowed = ", ".join(self.permit.allowed) or "none"
            raise ToolDenied(f"{name} is not an allowed tool (allowed: {allowed})")
        return record

    @contextlib.contextmanager
    def _running(self, record: ToolCall, *, reaches_agent: bool = True) -> Iterator[None]:
        name, began = record.tool, time.monotonic()
        try:
            yield
        except BaseException as error:
            # Only a test can declare a tool that has code, and its asserts are the test's own.
            if name in self.permit.declared and is_failed_assert(error):
                said = f"an assert in the tool {name} failed: {error}".removesuffix(": ")
                self.fault = self.fault or AgentFailure(said, user_traceback(error))
            elif not isinstance(error, Exception):
                raise
            record.error = describe(error)
            if isinstance(error, PinnedError) and reaches_agent:
                self._staged.append((record, str(error)))
            fault = error if isinstance(error, Unverifiable) else as_infrastructure(error)
            self.fault = self.fault or fault
            raise
        finally:
            record.duration = round(time.monotonic() - began, 6)

    def _bind(self, record: ToolCall, args: dict[str, Any]) -> Callable[[], Any]:
        name = record.tool
        real = self._bind_real(record, args) if name in self._tools else None
        if pinned := self._pinned(record):
            record.pinned = bool(self._announced)
        if run := pinned or real:
            record.executed = True
            return run
        if name in self.permit.pinned:
            raise ToolError(f"{name} has no result for these arguments")
        raise ToolError(f"there is no tool called {name}")

    def _bind_real(self, record: ToolCall, args: dict[str, Any]) -> Callable[[], Any]:
        served = self._tools[record.tool]
        record.received = _received(served.tool, {}, record.args)  # A refused call has them too.
        real = served.bind(args, self._workspace)
        if isinstance(real, Converted):
            record.received = _received(served.tool, real.args, record.args)
        return real

    def _pinned(self, record: ToolCall) -> Callable[[], Any] | None:
        for number, pin in enumerate(self.permit.pinned.get(record.tool, ())):
            if args_match(pin.args, record):
                return functools.partial(
                    give, self._positions.take(record.tool, number, pin.result)
                )
        return None

    def _keep(self, record: ToolCall, result: Any) -> Any:
        record.result = self._copy(result)
        return result

    def _copy(self, value: Any) -> Any:
        try:
            return self._snapshot.of(value)
        except ValueError as error:
            raise self._give_up(f"the record of its tool calls {error}") from None

    def _give_up(self, reason: str) -> ToolError:
        self.fault = self.fault or AgentFailure(reason)
        return ToolError(reason)


def _received(tool: Tool, converted: dict[str, Any], sent: dict[str, Any]) -> dict[str, Any]:
    """The defaults that the call left out, and the arguments that conversion changed."""
    received = {
        name: copy.deepcopy(schema["default"])
        for name, schema in tool.schema.get("properties", {}).items()
        if name not in sent and isinstance(schema, dict) and "default" in schema
    }
    for name, value in converted.items():
        with contextlib.suppress(ValueError):  # Too large to keep: use the form that was sent.
            data = parsed(Snapshot(limits.TOOL_BYTES).of(value))
            if mismatch(data, sent[name], subset=False):
                received[name] = data
    return received


def _twins(served: list[ToolCall], reported: Sequence[ToolCall]) -> dict[int, int]:
    """Match reported calls to served calls: index in ``reported`` → index in ``served``."""
    waiting: defaultdict[tuple[str, Any], list[int]] = defaultdict(list)
    for index, call in reversed(list(enumerate(served))):
        for key in itertools.product(spellings(call.tool), (frozenset(leaves(call.args)), None)):
            waiting[key].append(index)
    twins, taken = {}, set()
    # A call that is reported without its arguments is matched by name, and so after the others.
    for index, call in sorted(enumerate(reported), key=lambda pair: "args" in pair[1].unknown):
        by_name = "args" in call.unknown and not call.args
        same = waiting[call.tool, None if by_name else frozenset(leaves(call.args))]
        while same and same[-1] in taken:
            same.pop()
        if same and call.executed:
            twins[index] = same[-1]
            taken.add(same[-1])
    return twins
