"""A check's description of a tool call, and finding the calls that fit it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pytest_agentsuite.checks.answer import Given, text_mismatch
from pytest_agentsuite.checks.call_matching import ValueIndex, identity, is_glob
from pytest_agentsuite.checks.expected import ExpectedArgs
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.validation import Model, Text
from pytest_agentsuite.records.matching import (
    Spent,
    args_match,
    args_mismatch,
    holds_matcher,
    in_words,
    mismatch,
)
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import parsed


class Call(Model):
    tool: Text
    args: ExpectedArgs = {}
    result: Given = None

    @property
    def has_matcher(self) -> bool:
        return holds_matcher([self.args, self.result])

    def problem(self, call: ToolCall, spent: Spent) -> str | None:
        """Why a call of the right tool is not the one described."""
        if problem := args_mismatch(self.args, call, spent):
            return problem
        if self.result is None or "result" in call.unknown:
            return None
        if call.error:
            return "it raised an error"
        if type(call.result) is str:  # Frameworks report a result as the JSON that the model saw.
            return text_mismatch(
                self.result, call.result, subset=True, what="result", path="result", spent=spent
            )
        return mismatch(self.result, call.result, subset=True, path="result", spent=spent)

    def lacks(self, call: ToolCall, spent: Spent) -> str | None:
        """What is unknown about a call that has no `problem`, and keeps us from being sure."""
        if call.unknown and args_match(self.args, call, spent) is None:
            return "args"
        return "result" if self.result is not None and "result" in call.unknown else None

    def __str__(self) -> str:
        if isinstance(self.args, dict):
            args = ", ".join(f"{name}={_shown(value)}" for name, value in self.args.items())
        else:
            args = str(self.args)
        call = f"{self.tool}({args})" if args else self.tool
        return call if self.result is None else f"{call} with the result {_shown(self.result)}"


def _shown(expected: Any) -> str:
    return text if isinstance(text := parsed(expected), str) else in_words(expected)


class Matches(NamedTuple):
    """Positions in a list of calls, in rising order."""

    sure: list[int]
    possible: list[int]
    """Includes the sure ones."""


class Index:
    """Finds the calls that fit a description, without trying every call on every description."""

    def __init__(self, calls: Sequence[ToolCall], *, executed: bool = True) -> None:
        self.calls = calls
        self.spent: Spent = {}
        self._found: dict[Any, Matches] = {}
        self._by_tool: defaultdict[str, ValueIndex] = defaultdict(ValueIndex)
        for position, call in enumerate(calls):
            if call.executed or not executed:
                forms = [call.args, call.received]
                self._by_tool[call.tool].add(position, forms, unknown="args" in call.unknown)

    def of_tool(self, tool: str, args: Any = None) -> list[int]:
        """Calls of the tool, or of the tools that a glob names, that may have these arguments."""
        found: list[int] = []
        for name in self._by_tool if is_glob(tool) else [tool]:
            if fnmatchcase(name, tool):
                found += self._by_tool[name].candidates(args or {})
        return sorted(found)

    def matches(self, want: Call) -> Matches:
        """Equal descriptions get the same object."""
        if (key := identity([want.tool, want.args, want.result])) not in self._found:
            near = self.of_tool(want.tool, want.args)
            possible = [p for p in near if not want.problem(self.calls[p], self.spent)]
            sure = [p for p in possible if not want.lacks(self.calls[p], self.spent)]
            self._found[key] = Matches(sure, possible)
        return self._found[key]

    def nearest_miss(self, want: Call, taken: set[int]) -> str | None:
        """What is wrong with the call that comes nearest. Other entries match the ``taken``."""

        def nearness(position: int) -> tuple[bool, bool]:
            right_args = args_match(want.args, self.calls[position], self.spent) is not False
            return right_args, position not in taken

        nearest = max(self.of_tool(want.tool), key=nearness, default=None)
        return None if nearest is None else want.problem(self.calls[nearest], self.spent)

    def require_known(self, wanted: Iterable[Call]) -> None:
        """Raise `Unverifiable` if we cannot tell whether some call is one of these."""
        for want in wanted:
            sure, possible = self.matches(want)
            for call in (self.calls[p] for p in possible if len(sure) < len(possible)):
                if (part := want.lacks(call, self.spent)) == "result" and call.start is not None:
                    raise Unverifiable(
                        f"the result of {call.tool} is unknown, as the agent never sent it to "
                        "the model; check only its args, or report the call in tool_calls"
                    )
                if part and call.start is not None:
                    raise Unverifiable(
                        f"{call.tool} was called with arguments that we cannot read; "
                        "to forbid every call of it, leave out args"
                    )
                if part:
                    raise Unverifiable(
                        f"the agent reported a call of {call.tool} with no {part} that we can "
                        'read; report it as {"tool": ..., "args": {...}, "result": ...}'
                    )


class Entries:
    """The descriptions of one check, to compare with each other."""

    def __init__(self, wanted: Sequence[Call]) -> None:
        self._wanted = wanted
        self._plain = [not want.has_matcher for want in wanted]
        self._all_plain = all(self._plain)
        self._index = Index(
            [
                ToolCall(want.tool, parsed(want.args), parsed(want.result))
                if plain
                else ToolCall(want.tool, unknown=["args", "result"])
                for want, plain in zip(wanted, self._plain, strict=True)
            ]
        )

    def narrower_than(self, entry: int) -> Iterator[int]:
        """The entries that describe only some of the calls that this one does."""
        others = (other for other in self._covered(entry) if other != entry)
        return (other for other in others if entry not in self._covered(other))

    def _covered(self, entry: int) -> list[int]:
        wide = self._wanted[entry]
        possible = self._index.matches(wide).possible
        if self._all_plain:
            return possible
        from pytest_agentsuite.checks.matchers import covers

        return [
            other
            for other in possible
            for narrow in [self._wanted[other]]
            if (self._plain[entry] and self._plain[other])
            or (
                covers(wide.args, narrow.args)
                and (wide.result is None or covers(wide.result, narrow.result))
            )
        ]
