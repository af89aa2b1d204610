"""Checks on the tool calls.

Of a call that the agent reported, the arguments, the result or the time may be unknown. A check
passes if it holds whatever they were, fails if it cannot hold, and otherwise is an error.
"""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, NamedTuple

from pydantic import Field, NonNegativeInt

from pytest_agentsuite.checks.answer import Given, parse_answer
from pytest_agentsuite.checks.call_matching import Interleaving, ToolNames, is_glob, unserved
from pytest_agentsuite.checks.evaluate import Mismatch, reads
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import Model, Several, Text, short_for
from pytest_agentsuite.records.matching import LONGEST_QUOTED, args_match, is_not, mismatch
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import Bare, as_text, leaves, look_alikes, normal, parsed
from pytest_agentsuite.tools.broker import Permit
from pytest_agentsuite.wording import count, some

_MOST_PROBLEMS = 10
_ANY = object()
"""In the index, stands for arguments that we could not read."""


class Call(Model):
    tool: Text
    args: dict[str, Any] = {}
    result: Given = None

    def problem(self, call: ToolCall) -> str | None:
        """Why a call of the right tool is not the one described."""
        if args_match(self.args, call) is False:
            wrong = {n: v for n, v in self.args.items() if args_match({n: v}, call) is False}
            return mismatch(wrong, call.received | call.args, subset=True, path="args")
        if self.result is None or "result" in call.unknown:
            return None
        if call.error:
            return "it raised an error"
        result = call.result
        if type(result) is str and isinstance(self.result, str):
            wanted, text = normal(self.result).strip(), normal(result).strip()
            if wanted == text:
                return None
            return is_not("result", result, f'"{self.result}"') + look_alikes(wanted, text)
        if type(result) is str:  # Frameworks report a result as the JSON that the model saw.
            with contextlib.suppress(ValueError):
                result = parse_answer(result)
        return mismatch(self.result, result, subset=True, path="result")

    def lacks(self, call: ToolCall) -> str | None:
        """What is unknown about a call that has no `problem`, and keeps us from being sure."""
        if call.unknown and args_match(self.args, call) is None:
            return "args"
        return "result" if self.result is not None and "result" in call.unknown else None

    def __str__(self) -> str:
        args = ", ".join(f"{name}={as_text(parsed(value))}" for name, value in self.args.items())
        call = f"{self.tool}({args})" if args else self.tool
        return (
            call
            if self.result is None
            else f"{call} with the result {as_text(parsed(self.result))}"
        )


class CountedCall(Call):
    times: NonNegativeInt | None = None


Calls = Annotated[Several[Annotated[Call, short_for("tool")]], Field(min_length=1)]
CountedCalls = Annotated[Several[Annotated[CountedCall, short_for("tool")]], Field(min_length=1)]
Limits = Annotated[dict[str, NonNegativeInt], Field(min_length=1), short_for("*")]


class _Matches(NamedTuple):
    """Positions in a list of calls, in rising order."""

    sure: list[int]
    possible: list[int]
    """Includes the sure ones."""


class _Index:
    """Finds the calls that fit a description, without trying every call on every description."""

    def __init__(self, calls: Sequence[ToolCall], *, executed: bool = True) -> None:
        self.calls = calls
        self._found: dict[Any, _Matches] = {}
        self._by_tool: defaultdict[str, list[int]] = defaultdict(list)
        self._by_value: defaultdict[Any, list[int]] = defaultdict(list)
        for position, call in enumerate(calls):
            if call.executed or not executed:
                self._by_tool[call.tool].append(position)
                forms = [call.args, parsed(call.args), call.received]
                values = [value for _, value in leaves(forms)]
                for key in {_ANY} if "args" in call.unknown else set(map(_key, values)):
                    self._by_value[call.tool, key].append(position)

    def of_tool(self, tool: str, values: Sequence[Any] = ()) -> list[int]:
        """Calls of the tool, or of the tools that a glob names, that may hold these values."""
        found: list[int] = []
        for name in self._by_tool if is_glob(tool) else [tool]:
            if fnmatchcase(name, tool):
                vague = self._by_value[name, _ANY]
                choices = [[self._by_tool.get(name, [])]]
                choices += [[self._by_value[name, _key(value)], vague] for value in values]
                for positions in min(choices, key=lambda lists: sum(map(len, lists))):
                    found += positions
        return sorted(found)

    def matches(self, want: Call) -> _Matches:
        """Equal descriptions get the same object."""
        described = leaves([want.tool, want.args, want.result])
        identity = frozenset((path, type(value), value) for path, value in described)
        if identity not in self._found:
            self._found[identity] = self._search(want)
        return self._found[identity]

    def _search(self, want: Call) -> _Matches:
        # A bare yes or no matches both text and a boolean, so we cannot look it up.
        values = [
            parsed(value)
            for _, value in leaves(want.args)
            if not isinstance(value, type) and not (type(value) is Bare and value.isalpha())
        ]
        possible = [p for p in self.of_tool(want.tool, values) if not want.problem(self.calls[p])]
        return _Matches([p for p in possible if not want.lacks(self.calls[p])], possible)

    def require_known(self, wanted: Iterable[Call]) -> None:
        """Raise `Unverifiable` if we cannot tell whether some call is one of these."""
        for want in wanted:
            sure, possible = self.matches(want)
            for call in (self.calls[p] for p in possible if len(sure) < len(possible)):
                if (part := want.lacks(call)) == "result" and call.start is not None:
                    raise Unverifiable(
                        f"the result of {call.tool} is unknown, as the agent never sent it to "
                        "the model; check only its args, or report the call in tool_calls"
                    )
                if part:
                    raise Unverifiable(
                        f"the agent reported a call of {call.tool} with no {part} that we can "
                        'read; report it as {"tool": ..., "args": {...}, "result": ...}'
                    )


def _key(value: Any) -> Any:
    return normal(value) if isinstance(value, str) else value


def _name_doubts(names: Iterable[str], tools: ToolNames) -> Iterator[str]:
    for name in names:
        if meant := tools.meant(name):
            yield f'"{name}" is not a known tool, so it cannot fail; did you mean "{meant}"?'
        elif re.search(r"[,(|]", name):
            yield f'"{name}" is read as one name, so it cannot fail; use a list or {{tool, args}}'


def _count_doubts(wanted: list[CountedCall], tools: ToolNames) -> Iterator[str]:
    return _name_doubts((call.tool for call in wanted if call.times == 0), tools)


def _not_allowed(wanted: list[Call], permit: Permit) -> Iterator[str]:
    for call in wanted:
        needed = getattr(call, "times", None) != 0 and not is_glob(call.tool)
        if needed and not permit.allows(call.tool):
            yield (
                f'it expects a call of "{call.tool}", which it does not allow; '
                "add it to allowed_tools"
            )


def _tools(calls: list[Call]) -> Iterator[str]:
    return (call.tool for call in calls)


@reads("calls", cell="names", doubts=_count_doubts, problems=_not_allowed, tools=_tools)
def called(seen: Observation, wanted: CountedCalls) -> None:
    index = _Index(seen.tool_calls)
    found = [index.matches(want) for want in wanted]
    wrong, undecided = [], False
    for want, (sure, possible) in zip(wanted, found, strict=True):
        if want.times is not None:
            undecided = undecided or len(sure) < len(possible)
        if not (possible if want.times is None else len(sure) <= want.times <= len(possible)):
            wrong.append(want)
    if wrong:
        problems = [_not_made(want, index) for want in wrong[:_MOST_PROBLEMS]]
        more = f"; and {len(wrong) - len(problems):,} more" if len(wrong) > len(problems) else ""
        near = [index.calls[position] for position in index.of_tool(wrong[0].tool)]
        made = _made(near, with_results=wrong[0].result is not None)
        if len(made) <= LONGEST_QUOTED:  # The message has said it all.
            raise Mismatch("; ".join(problems) + more)
        raise Mismatch("; ".join(problems) + more, expected=str(wrong[0]), actual=made)
    needs = _needs(wanted)
    if (short := unserved([matches.possible for matches in found], needs)) is not None:
        made = count(len(found[short].possible), "time")
        raise Mismatch(f"{wanted[short]} was called {made}, but each entry needs a call of its own")
    if undecided or unserved([matches.sure for matches in found], needs) is not None:
        index.require_known(wanted)


def _needs(wanted: list[CountedCall]) -> list[int]:
    """How many calls each entry needs for itself.

    An entry with ``times`` needs none if a narrower entry describes some of its calls. It is then
    their total, as in "two calls of add, and one of them for A".
    """
    needs = [1 if want.times is None else want.times for want in wanted]
    if len(wanted) > 1 and any(want.times for want in wanted):
        entries = _Index([ToolCall(w.tool, parsed(w.args), parsed(w.result)) for w in wanted])
        for number, want in enumerate(wanted):
            if want.times and any(
                needs[other] and number not in entries.matches(wanted[other]).sure
                for other in entries.matches(want).sure
                if other != number
            ):
                needs[number] = 0
    return needs


def _not_made(want: CountedCall, index: _Index) -> str:
    sure, possible = index.matches(want)
    if possible:
        made = len(sure) if len(sure) > (want.times or 0) else len(possible)
        return f"{want} was called {count(made, 'time')}, not {want.times}"
    if near := [index.calls[position] for position in index.of_tool(want.tool)]:
        # A call with the right arguments and the wrong result is the nearest miss.
        nearest = max(near, key=lambda call: args_match(want.args, call) is not False)
        return f"{want.tool} was called, but {want.problem(nearest)}"
    others = list(dict.fromkeys(call.tool for call in index.calls if call.executed))
    instead = f"it called {some(others, 3)}" if others else "no tool ran"
    return f"{want.tool} was never called ({instead})"


def _made(calls: Sequence[ToolCall], *, with_results: bool = False) -> str:
    """The first few calls, one a line. No value is cut, as half a secret could not be redacted."""
    lines = [
        f"{call.tool}({', '.join(f'{name}={as_text(value)}' for name, value in call.args.items())})"
        + (f" with the result {call.error or as_text(call.result)}" if with_results else "")
        for call in calls[:_MOST_PROBLEMS]
    ]
    more = len(calls) - len(lines)
    return "\n".join([*lines, f"and {more:,} more"] if more else lines)


@reads(
    "calls",
    cell="names",
    doubts=lambda calls, known: _name_doubts(_tools(calls), known),
    tools=_tools,
)
def not_called(seen: Observation, unwanted: Calls) -> None:
    index = _Index(seen.tool_calls, executed=False)
    if made := [str(call) for call in unwanted if index.matches(call).sure]:
        places = sorted({place for call in unwanted for place in index.matches(call).sure})
        actual = _made([index.calls[place] for place in places])
        raise Mismatch(f"{', '.join(made)} was called", actual=actual)
    index.require_known(unwanted)


@reads("calls", cell="names", problems=_not_allowed, tools=_tools)
def order(seen: Observation, wanted: Calls) -> None:
    calls = seen.tool_calls
    served, own = (_Index([c for c in calls if (c.start is None) == o]) for o in (False, True))
    orders = Interleaving(calls)
    possible = [(served.matches(want).possible, own.matches(want).possible) for want in wanted]
    if (reached := orders.best(possible)) < len(wanted):
        after = f" after {wanted[reached - 1]}" if reached else ""
        exact = {want.tool for want in wanted if want.args}
        made = (_made([c]) if c.tool in exact else c.tool for c in calls if c.executed)
        raise Mismatch(
            f"{wanted[reached]} was not called{after}",
            expected=" → ".join(map(str, wanted)),
            actual=" → ".join(made) or "no calls",
        )
    if orders.always([(served.matches(want).sure, own.matches(want).sure) for want in wanted]):
        return
    if orders.always(possible):
        own.require_known(wanted)
        served.require_known(wanted)  # Watched calls are among these.
    raise Unverifiable(
        "it is unknown whether the agent's own calls came before or after the served ones; "
        "report the served calls in tool_calls too, in their true order"
    )


@reads(cell="number", doubts=_name_doubts, tools=list)
def max_calls(seen: Observation, limits: Limits) -> None:
    by_tool = Counter(call.tool for call in seen.tool_calls)
    for tool, most in limits.items():
        made = sum(n for name, n in by_tool.items() if fnmatchcase(name, tool))
        if made > most:
            which = "" if tool == "*" else f" of {tool}"
            raise Mismatch(f"{count(made, 'call')}{which}, {most} allowed")
