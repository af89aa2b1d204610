"""Parsing what users write, and saying where it is wrong.

This file has the result of parsing: data that remembers its lines, built within our limits.
"""

import re
from collections.abc import Iterable
from typing import Any

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.values import YES_NO, Bare

TOO_DEEP = f"nested more than {limits.NESTING} deep; flatten it"

_NUMBER = r"-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_WORDS = [case(word) for word in (*YES_NO, "null") for case in (str.lower, str.title, str.upper)]
_NOT_TEXT = re.compile("|".join([_NUMBER, "~", *_WORDS])).fullmatch


class Table(dict[str, Any]):
    """A mapping that knows its own line and that of each key."""

    __slots__ = ("line", "lines")
    line: int
    lines: dict[str, int]


class Row(list[Any]):
    """A list that knows its own line and that of each item."""

    __slots__ = ("line", "lines")
    line: int
    lines: list[int]


def table(line: int, items: Iterable[tuple[str, Any, int]] = ()) -> Table:
    """A `Table` from (key, value, line) triples."""
    made = Table()
    made.line, made.lines = line, {}
    for key, value, at in items:
        made[key], made.lines[key] = value, at
    return made


def sequence(line: int, items: Iterable[tuple[Any, int]] = ()) -> Row:
    """A `Row` from (value, line) pairs."""
    made = Row()
    made.line, made.lines = line, []
    for value, at in items:
        made.append(value)
        made.lines.append(at)
    return made


def unquoted(text: str) -> str:
    """Mark unquoted text as `Bare` if it may be a number, a boolean or null."""
    return Bare(text) if _NOT_TEXT(text) else text


def byte_size(text: str) -> int:
    """The text's size in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def line_of(node: Any, path: Iterable[str | int], default: int) -> int:
    """The line of what ``path`` leads to. Steps that the data does not have are skipped."""
    line = default
    for step in path:
        if isinstance(node, dict) and step in node:
            line = node.lines.get(str(step), line) if isinstance(node, Table) else line
            node = node[step]
        elif isinstance(node, list) and isinstance(step, int) and step < len(node):
            line = node.lines[step] if isinstance(node, Row) else line
            node = node[step]
    return line


class Builder:
    """Builds documents from a parser's events, without recursion."""

    def __init__(self, name: str, cell: tuple[int, str] | None = None) -> None:
        """``cell`` is the line and the column, if the text is one cell of a table."""
        self.name = name
        self.cell = cell
        self.documents: list[Any] = []
        self.values = 0
        self.size = 0
        self.deepest = 0
        self._open: list[Table | Row] = []
        self._keys: list[str | None] = []
        self._merging: set[int] = set()
        """The depths of the open mappings that have YAML's merge key."""

    @property
    def depth(self) -> int:
        return len(self._open)

    @property
    def is_full(self) -> bool:
        return self.values > limits.DOCUMENT_VALUES or self.size > limits.DOCUMENT_TEXT

    def error(self, line: int, problem: str) -> SuiteError:
        if self.cell:
            line, problem = self.cell[0], f"{self.cell[1]} cannot be read: {problem}"
        return SuiteError(f"{self.name}:{line}: {problem}")

    def start(self, kind: type[Table] | type[Row], line: int) -> None:
        self._open.append(table(line) if kind is Table else sequence(line))
        self._keys.append(None)
        self.grow(line, 1, 0, 0)

    def end(self) -> Table | Row:
        depth, node = self.depth, self._open.pop()
        self._keys.pop()
        if depth in self._merging and isinstance(node, Table):
            self._merging.remove(depth)
            self._merge(node)
        self.add(node, node.line)
        return node

    def may_merge(self) -> None:
        """Call this before an unquoted ``<<`` is added. In quotes, and in JSON, it is any key."""
        if self._open and isinstance(self._open[-1], Table) and self._keys[-1] is None:
            self._merging.add(self.depth)

    def grow(self, line: int, values: int, size: int, depth: int) -> None:
        """Count what is about to be added. An alias counts as all the values that it repeats."""
        self.values += values
        self.size += size
        self.deepest = max(self.deepest, len(self._open) + depth)
        if self.deepest > limits.NESTING:
            raise self.error(line, TOO_DEEP)
        if self.is_full:
            raise self.error(
                line,
                f"more than {limits.DOCUMENT_VALUES:,} values or "
                f"{limits.DOCUMENT_TEXT // limits.MB} MB once aliases are expanded; "
                "split the file or use fewer aliases",
            )

    def add(self, value: Any, line: int) -> None:
        if not self._open:
            self.documents.append(value)
            return
        parent = self._open[-1]
        if isinstance(parent, Row):
            parent.append(value)
            parent.lines.append(line)
        elif (key := self._keys[-1]) is not None:
            parent[key] = value
            self._keys[-1] = None
        elif not isinstance(value, str):
            raise self.error(line, "a key must be text; put a value that starts with { in quotes")
        elif value in parent:
            raise self.error(
                line, f'key "{value}" is repeated from line {parent.lines[value]}; keep one of them'
            )
        else:
            self._keys[-1] = key = str(value)
            parent.lines[key] = line

    def _merge(self, node: Table) -> None:
        sources, line = node.pop("<<"), node.lines.pop("<<")
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, Table):
                raise self.error(line, '"<<" merges mappings only; give it the alias of one')
            for key, value in source.items():
                if key not in node:
                    node[key], node.lines[key] = value, source.lines[key]
