"""Regular expressions that cannot hang a run. `re` has no timeout, and `regex` has."""

import functools
import re
import time
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from pytest_agentsuite import compat, limits
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.matching import Spent
from pytest_agentsuite.records.values import composed, normal

_ANY_TEXT = re.compile(r"(\(\?\w*[sm]\w*\)\^\.|\^\[\\s\\S\])\*\$")


class _Traits(NamedTuple):
    repeats: int
    spells_return: bool
    """The pattern names a carriage return, so line ends matter to it."""
    decomposed: bool
    """Its escapes spell a letter and then its accent."""
    only_forbids: bool
    """It is an anchor and a ``(?!...)``, which is how a pattern says "not"."""
    matches_all: bool


def valid(pattern: str) -> str:
    # Checked with `re`, the syntax that we document. `regex` would write out a huge repeat.
    try:
        re.compile(pattern)
        repeats = traits(pattern).repeats
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}; escape it with \\") from None
    if repeats > limits.REGEX_REPEATS:
        raise ValueError(f"repeats more than {limits.REGEX_REPEATS:,} times; use + or *")
    return pattern


Pattern = Annotated[str, Field(min_length=1), AfterValidator(valid)]


class Search:
    """The searches of one check. All searches with one pattern share one time limit."""

    def __init__(self, spent: Spent | None = None) -> None:
        self._spent = {} if spent is None else spent

    def finds(self, pattern: str, text: str) -> bool:
        import regex

        kind, spent = traits(pattern), self._spent.get(pattern, 0.0)
        if kind.repeats > limits.REGEX_REPEATS:
            raise Unverifiable(f"/{pattern}/ repeats more than {limits.REGEX_REPEATS:,} times")
        text = composed(text) if kind.spells_return else normal(text)
        if kind.decomposed:
            text = unicodedata.normalize("NFD", text)
        compiled, began = regex.compile(composed(pattern)), time.thread_time()
        try:
            left = max(limits.REGEX_SECONDS - spent, 0)
            return bool(compiled.search(text, timeout=left, concurrent=True))
        except TimeoutError:
            raise Unverifiable(
                f"/{pattern}/ did not finish in {limits.REGEX_SECONDS} s; avoid nested repeats"
            ) from None
        finally:
            self._spent[pattern] = spent + time.thread_time() - began

    def finds_in_answer(self, pattern: str, readings: Sequence[str]) -> bool:
        """Search each reading. A wanted text needs one of them, and a forbidden text none."""
        combine = all if traits(pattern).only_forbids else any
        return combine(self.finds(pattern, text) for text in readings)


@functools.lru_cache(20_000)
def traits(pattern: str) -> _Traits:
    tree = compat.regex_parser.parse(composed(pattern))
    nodes = list(_nodes(tree))
    spelled = "".join(chr(arg) for name, arg in nodes if name in ("LITERAL", "NOT_LITERAL"))
    sets = [[code for _, code in arg] for name, arg in nodes if name == "IN"]
    return _Traits(
        _repeats(tree),
        "\r" in spelled or any(13 in codes and 10 not in codes for codes in sets),
        not unicodedata.is_normalized("NFC", spelled),
        {op.name for op, _ in tree} == {"AT", "ASSERT_NOT"},
        any(_fits_nothing(tree, end) for end in ("AT_BEGINNING", "AT_END"))
        or bool(_ANY_TEXT.fullmatch(pattern)),
    )


def _parts(argument: Any) -> Iterator[Any]:
    """The patterns directly inside an operation."""
    if isinstance(argument, compat.regex_parser.SubPattern):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _parts(item)


def _nodes(tree: Any) -> Iterator[tuple[str, Any]]:
    for op, argument in tree:
        yield op.name, argument
        for part in _parts(argument):
            yield from _nodes(part)


def _repeats(tree: Any) -> int:
    """Counted repeats multiply when nested, and add up when side by side."""
    total = 0
    for op, argument in tree:
        inner = sum(map(_repeats, _parts(argument)))
        counted = op.name.endswith("_REPEAT") and argument[0] > 1
        total += argument[0] * max(inner, 1) if counted else inner
    return total


def _fits_nothing(tree: Any, end: str) -> bool:
    """Whether the pattern matches no characters at this end of a text, whatever the text."""
    for op, argument in tree:
        if op.name == "AT":
            fits = argument.name.startswith(end)
        elif op.name in ("MAX_REPEAT", "MIN_REPEAT") and argument[0] == 0:
            fits = True
        else:
            group = op.name in ("SUBPATTERN", "BRANCH", "MAX_REPEAT", "MIN_REPEAT")
            fits = group and any(_fits_nothing(part, end) for part in _parts(argument))
        if not fits:
            return False
    return True
