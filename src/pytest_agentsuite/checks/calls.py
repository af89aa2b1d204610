"""Checks on the tool calls.

Of a call that the agent reported, the arguments, the result or the time may be unknown. A check
passes if it holds whatever they were, fails if it cannot hold, and otherwise is an error.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field, NonNegativeInt

from pytest_agentsuite.checks.call_matching import Interleaving, ToolNames, is_glob, unserved
from pytest_agentsuite.checks.call_search import Call, Entries, Index
from pytest_agentsuite.checks.evaluate import Mismatch, reads
from pytest_agentsuite.checks.expected import forgotten_matchers
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import Several, short_for
from pytest_agentsuite.records.matching import LONGEST_QUOTED
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.tools.broker import Permit
from pytest_agentsuite.wording import count, some

_MOST_PROBLEMS = 10


class CountedCall(Call):
    times: NonNegativeInt | None = None


Calls = Annotated[Several[Annotated[Call, short_for("tool")]], Field(min_length=1)]
CountedCalls = Annotated[Several[Annotated[CountedCall, short_for("tool")]], Field(min_length=1)]
Limits = Annotated[dict[str, NonNegativeInt], Field(min_length=1), short_for("*")]


def _name_doubts(names: Iterable[str], tools: ToolNames) -> Iterator[str]:
    for name in names:
        if meant := tools.meant(name):
            yield f'"{name}" is not a known tool, so it cannot fail; did you mean "{meant}"?'
        elif re.search(r"[,(|]", name):
            yield f'"{name}" is read as one name, so it cannot fail; use a list or {{tool, args}}'


def _absence_doubts(unwanted: Sequence[Call], tools: ToolNames) -> Iterator[str]:
    yield from _name_doubts((call.tool for call in unwanted), tools)
    for call in unwanted:
        yield from forgotten_matchers(call.args, is_args=True)
        yield from forgotten_matchers(call.result)


def _count_doubts(wanted: list[CountedCall], tools: ToolNames) -> Iterator[str]:
    return _absence_doubts([call for call in wanted if call.times == 0], tools)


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
    # With times: 0 it says what not_called does, so a call that was refused counts too.
    indexes = {ran: Index(seen.tool_calls, executed=ran) for ran in {w.times != 0 for w in wanted}}
    found = [indexes[want.times != 0].matches(want) for want in wanted]
    wrong, undecided = [], False
    for want, (sure, possible) in zip(wanted, found, strict=True):
        if want.times is not None:
            undecided = undecided or len(sure) < len(possible)
        if not (possible if want.times is None else len(sure) <= want.times <= len(possible)):
            wrong.append(want)
    if wrong:
        taken = {position for matches in found for position in matches.possible}
        problems = [_not_made(w, indexes[w.times != 0], taken) for w in wrong[:_MOST_PROBLEMS]]
        more = f"; and {len(wrong) - len(problems):,} more" if len(wrong) > len(problems) else ""
        index = indexes[wrong[0].times != 0]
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
        for want in wanted:
            indexes[want.times != 0].require_known([want])


def _needs(wanted: list[CountedCall]) -> list[int]:
    """How many calls each entry needs for itself.

    An entry with ``times`` needs none if a narrower entry describes some of its calls. It is then
    their total, as in "two calls of add, and one of them for A".
    """
    needs = [1 if want.times is None else want.times for want in wanted]
    if len(wanted) > 1 and any(want.times for want in wanted):
        entries = Entries(wanted)
        for number, want in enumerate(wanted):
            if want.times and any(needs[other] for other in entries.narrower_than(number)):
                needs[number] = 0
    return needs


def _not_made(want: CountedCall, index: Index, taken: set[int]) -> str:
    sure, possible = index.matches(want)
    if possible:
        made = len(sure) if len(sure) > (want.times or 0) else len(possible)
        return f"{want} was called {count(made, 'time')}, not {want.times}"
    if problem := index.nearest_miss(want, taken if want.has_matcher else set()):
        return f"{want.tool} was called, but {problem}"
    for call in index.calls:
        if call.tool == want.tool and call.error and not call.executed:
            return f"{want.tool} was called, but did not run: {call.error}"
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


@reads("calls", cell="names", doubts=_absence_doubts, tools=_tools)
def not_called(seen: Observation, unwanted: Calls) -> None:
    index = Index(seen.tool_calls, executed=False)
    if made := [str(call) for call in unwanted if index.matches(call).sure]:
        places = sorted({place for call in unwanted for place in index.matches(call).sure})
        actual = _made([index.calls[place] for place in places])
        raise Mismatch(f"{', '.join(made)} was called", actual=actual)
    index.require_known(unwanted)


@reads("calls", cell="names", problems=_not_allowed, tools=_tools)
def order(seen: Observation, wanted: Calls) -> None:
    calls = seen.tool_calls
    served, own = (Index([c for c in calls if (c.start is None) == o]) for o in (False, True))
    orders = Interleaving(calls)
    possible = [(served.matches(want).possible, own.matches(want).possible) for want in wanted]
    if (reached := orders.best(possible)) < len(wanted):
        after = f" after {wanted[reached - 1]}" if reached else ""
        if (want := wanted[reached]).has_matcher and not any(possible[reached]):
            miss = served.nearest_miss(want, set()) or own.nearest_miss(want, set())
            after += f": {miss}" if miss else ""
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
