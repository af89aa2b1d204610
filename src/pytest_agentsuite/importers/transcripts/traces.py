"""The model calls of each trace, with what its tools returned."""

from collections import defaultdict
from collections.abc import Iterator

from pytest_agentsuite.importers.transcripts import genai, openinference
from pytest_agentsuite.importers.transcripts.exchange import (
    MALFORMED,
    Exchange,
    LeftOut,
    is_user,
    loaded,
)
from pytest_agentsuite.importers.transcripts.openinference import HIDDEN, KIND
from pytest_agentsuite.importers.transcripts.otlp import Span
from pytest_agentsuite.importers.transcripts.threads import INSIDE_A_TOOL
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.traffic.apis import Call, Outcome, arguments
from pytest_agentsuite.traffic.apis.history import Said

_SESSIONS = ("gen_ai.conversation.id", "session.id")
_NAME = ("gen_ai.tool.name", "tool.name")
_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", "input.value")
_RESULT = ("gen_ai.tool.call.result", "tool_response", "output.value")
_NO_CONTENT = "a trace with no messages (have the instrumentation record their content)"
_UNREADABLE = "a model call whose messages cannot be read (a limit on length may have cut them)"


def exchanges(spans: list[Span], left_out: LeftOut) -> list[Exchange]:
    """In the order of the spans."""
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace].append(span)
    found: dict[Span, Exchange] = {}
    for id, members in traces.items():
        if calls := _Trace(members, left_out).exchanges():
            found |= calls
        elif any(
            key.startswith(("gen_ai.", "llm.", KIND)) for s in members for key in s.attributes
        ):
            left_out.add(_NO_CONTENT, id)
        else:
            left_out.add("a trace with no GenAI or OpenInference attributes", id)
    return [found[span] for span in spans if span in found]


class _Trace:
    def __init__(self, spans: list[Span], left_out: LeftOut) -> None:
        self._by_id = {span.id: span for span in spans}
        self._left_out = left_out
        # A pin answers for all that happens inside a tool, such as the work of a sub-agent.
        inside = {span for span in spans if any(map(_is_tool, self._above(span)))}
        self._has_sub_agent = any(map(_is_model_call, inside))
        self._spans = [span for span in spans if span not in inside]

    def _above(self, span: Span) -> Iterator[Span]:
        seen = {span}
        while (parent := self._by_id.get(span.parent)) and parent not in seen:
            seen.add(span := parent)
            yield span

    def exchanges(self) -> dict[Span, Exchange]:
        read = {span: one for span in self._spans if (one := self._read(span))}
        # An agent, its framework and the provider's SDK may each have a span for the same call.
        outer = {above for span in read for above in self._above(span)}
        found = {span: one for span, one in read.items() if span not in outer} or self._whole_run()
        any_session = next(filter(None, (span.first(*_SESSIONS) for span in self._spans)), "")
        for span, exchange in found.items():
            near = (one.first(*_SESSIONS) for one in (span, *self._above(span)))
            exchange.session = str(next(filter(None, near), any_session or exchange.session))
            exchange.lost += [INSIDE_A_TOOL] * self._has_sub_agent
        if found:
            self._add_tools(found)
        return found

    def _read(self, span: Span) -> Exchange | None:
        if _is_tool(span):
            return None
        for reader in (openinference, genai) if openinference.is_model_call(span) else (genai,):
            exchange = Exchange(span.trace, trace=span.trace)
            try:
                reader.read(span, exchange)
            except MALFORMED:
                self._left_out.add(_UNREADABLE, span.trace)
                continue
            if any(is_user(event) or isinstance(event, Outcome) for event in exchange.asked):
                return exchange
        return None

    def _whole_run(self) -> dict[Span, Exchange]:
        """With no model call to read, the agent's own span may still have the question."""
        for span in self._spans:
            said = [span.first("input.value"), span.first("output.value")]
            is_text = all(isinstance(loaded(text), str) and text != HIDDEN for text in said)
            if is_text and span.first(KIND) in ("AGENT", "CHAIN"):
                asked, answer = Said("user", said[0]), Said("assistant", said[1])
                return {span: Exchange(span.trace, [asked], [answer], trace=span.trace)}
        return {}

    def _add_tools(self, found: dict[Span, Exchange]) -> None:
        """Give each tool's span to the call that it carried out, so that this counts once."""
        latest = next(iter(found.values()))
        waiting: list[tuple[Call, Exchange]] = []
        told = [event for one in found.values() for event in one.asked if isinstance(event, Call)]
        # A model call comes first if the clock cannot tell the two apart.
        for span in sorted(self._spans, key=lambda span: (span.start, span not in found)):
            if span in found:
                latest = found[span]
                waiting[:0] = [(call, latest) for call in latest.reply if isinstance(call, Call)]
            elif _is_tool(span):
                own, outcome = _tool_call(span)
                if fits := [pair for pair in waiting if any(_likeness(own, pair[0]))]:
                    call, exchange = pair = max(fits, key=lambda pair: _likeness(own, pair[0]))
                    waiting[:] = [other for other in waiting if other is not pair]
                    exchange.ran += [(call, outcome)] if outcome else []
                # A handoff's span has no name. A call may show only in a later request.
                elif own.name and not any(any(_likeness(own, call)[:2]) for call in told):
                    latest.unasked += [own, outcome] if outcome else [own]


def _likeness(own: Call, asked: Call) -> tuple[bool, ...]:
    same_name = own.name == asked.name
    return bool(own.id) and own.id == asked.id, same_name and own.args == asked.args, same_name


def _is_tool(span: Span) -> bool:
    return bool(span.first(KIND) == "TOOL" or span.first("gen_ai.operation.name") == "execute_tool")


def _is_model_call(span: Span) -> bool:
    return openinference.is_model_call(span) or "gen_ai.request.model" in span.attributes


def _tool_call(span: Span) -> tuple[Call, Outcome | None]:
    id, result, failed = span.first(*_ID), span.first(*_RESULT), span.error is not None
    wrapped = loaded(result)
    if isinstance(wrapped, dict) and wrapped.get("type") == "tool":  # LangChain's ToolMessage.
        message = wrapped.get("data", wrapped)
        if isinstance(message, dict) and "tool_call_id" in message:
            id, result = message["tool_call_id"], message.get("content")
            failed = failed or message.get("status") == "error"
    call = Call(str(id or ""), str(span.first(*_NAME) or ""), arguments(span.first(*_ARGUMENTS)))
    if result in (None, HIDDEN):
        return call, Outcome(call, span.error or "", is_error=True) if failed else None
    return call, Outcome(call, as_text(result), failed)
