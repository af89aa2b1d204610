"""``--map``: reading a table that has its own column names into cases."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.importers.equivalents import AGREES
from pytest_agentsuite.parsing import Table, table
from pytest_agentsuite.parsing.documents import parse_json, read_documents, read_rows
from pytest_agentsuite.parsing.text import read_text
from pytest_agentsuite.records.values import parsed
from pytest_agentsuite.suite.discovery import DOCUMENTS
from pytest_agentsuite.suite.registry import Kinds
from pytest_agentsuite.suite.tables import (
    LATER_KEYS,
    Column,
    add_check,
    cell_value,
    column_named,
    known_columns,
    plain_title,
    with_cell,
)
from pytest_agentsuite.wording import some

_REFERENCE = Column("judge", True, "reference", "text")
_ASKS = re.compile("(?i)question|query|prompt|instruction|problem").search


class Map(NamedTuple):
    theirs: str
    ours: str
    """Empty for a column that is to be left out."""

    @classmethod
    def read(cls, option: str) -> "Map":
        theirs, _, ours = option.rpartition("=")
        if not theirs.strip():
            raise SuiteError(
                f"--map {option}: is not COLUMN=NAME; write it like --map question=input"
            )
        return cls(theirs.strip(), ours.strip())

    def __str__(self) -> str:
        return f"--map {quote(f'{self.theirs}={self.ours}')}"


class Sheet:
    """A table's rows by column name, and what each column is to become."""

    def __init__(self, path: Path, maps: Sequence[Map], checks: Kinds, warnings: list[str]) -> None:
        self._name, self._maps, self._checks, self._warnings = str(path), maps, checks, warnings
        self._known = known_columns(checks)
        self._has_cells = path.suffix.lower() not in (".jsonl", *DOCUMENTS)
        self._line, self.titles = 1, list[str]()
        self.rows = self._read_cells(path) if self._has_cells else self._read_objects(path)
        self.titles = list(dict.fromkeys([*self.titles, *(k for row in self.rows for k in row)]))
        self.left_out: list[str] = []
        self.plan: list[tuple[str, Column]] = []

    def _read_cells(self, path: Path) -> list[Table]:
        named = {plain_title(given.theirs) for given in self._maps}

        def score(titles: list[str]) -> int:
            mapped = sum(plain_title(title) in named for title in titles)
            ours = sum(self._ours(title) is not None for title in titles)
            return mapped + ours if mapped or ours > 1 else 0

        header, *rows = read_rows(path, self._name, score, self._warnings) or [[]]
        self._line = header[0].line if header else 1
        self.titles = [cell.text.strip() for cell in header if cell.text.strip()]
        if repeated := [title for title, times in Counter(self.titles).items() if times > 1]:
            raise SuiteError(
                f'{self._name}:{self._line}: column "{repeated[0]}" is repeated; rename one of them'
            )
        titles = [cell.text.strip() or f"column {n}" for n, cell in enumerate(header, 1)]
        read = []
        for row in rows:
            if extra := next((cell for cell in row[len(titles) :] if cell.text.strip()), None):
                raise SuiteError(
                    f"{self._name}:{extra.line}: a cell has no column; name one in the header, "
                    "or put quotes around a cell that holds the delimiter"
                )
            cells = [(t, *cell) for t, cell in zip(titles, row, strict=False) if cell.text.strip()]
            # Files that were joined have the header again.
            if [text.lstrip("\ufeff") for _, text, _ in cells] != self.titles:
                read.append(table(row[0].line, cells))
        return read

    def _read_objects(self, path: Path) -> list[Table]:
        if path.suffix.lower() in DOCUMENTS:
            documents = read_documents(path, self._name)
            rows = [x for each in documents for x in (each if isinstance(each, list) else [each])]
            found = [(getattr(row, "line", 1), row) for row in rows]
        else:
            found = [
                (number, row)
                for number, line in enumerate(read_text(path, self._name).split("\n"), 1)
                for row in parse_json(line.lstrip("\ufeff"), self._name, number)
            ]
        for number, row in found:
            if not isinstance(row, Table):
                raise SuiteError(f"{self._name}:{number}: this is not a row; write it as an object")
        return [row for _, row in found]

    def _ours(self, title: str) -> Column | None:
        if plain_title(title) == "judge.reference":
            return _REFERENCE
        if not (column := column_named(title, self._known)):
            return None
        return with_cell(column._replace(part="") if column.is_check else column, self._checks)

    @property
    def is_case_file(self) -> bool:
        """Whether it has ids, and only columns of ours."""
        columns = list(map(self._ours, self.titles))
        return all(columns) and any(column and column.key == "id" for column in columns)

    def cases(self) -> list[Table]:
        """Raises `SuiteError` for a wrong map or cell. Fills in ``plan`` and ``left_out``."""
        if not self.rows:
            raise SuiteError(f"{self._name}: has no case to import; add a row")
        mapped = [(self._source(given), self._target(given)) for given in self._maps]
        self.plan = list(dict.fromkeys((title, column) for title, column in mapped if column))
        for title in self.titles:
            if title not in dict(mapped):
                self._take_unmapped(title, mapped)
        if self.left_out and not self._maps:
            raise SuiteError(f"{self._name}:{self._line}: {self._advice()}")
        self._check_plan()
        cases, problems = [], list[str]()
        for row in self.rows:
            try:
                cases.append(self._case(row))
            except SuiteError as error:
                problems += error.problems
        if problems:
            raise SuiteError(*problems)
        return cases

    def _source(self, given: Map) -> str:
        if given.theirs in self.titles or any(_at(row, given.theirs) for row in self.rows):
            return given.theirs
        alike = [title for title in self.titles if plain_title(title) == plain_title(given.theirs)]
        if len(alike) != 1:
            remedy = suggest(given.theirs, self.titles)
            if given.ours in self.titles:
                remedy = f"its name comes first: {Map(given.ours, given.theirs)}"
            raise SuiteError(f'{given}: {self._name} has no column "{given.theirs}"; {remedy}')
        return alike[0]

    def _target(self, given: Map) -> Column | None:
        if given.ours and not self._ours(given.ours):
            remedy = suggest(given.ours.lower(), self._names())
            if plain_title(given.ours).startswith(("expected", "answer", "output", "reference")):
                remedy = "name the check, such as equals, contains or judge.reference"
            raise SuiteError(f'{given}: "{given.ours}" is not a key or a check; {remedy}')
        return self._ours(given.ours)

    def _names(self) -> list[str]:
        return [*(column.key for column in self._known.values()), "judge.reference"]

    def _take_unmapped(self, title: str, mapped: list[tuple[str, Column | None]]) -> None:
        """It keeps its meaning if its name is ours, and no map has taken that place."""
        column = self._ours(title)
        if column and mapped and column.is_check:
            # In a table that is not ours, "command" or "python" is data. It must not be run.
            runs = {"code", "command"} & {*self._checks[column.key].traits.reads}
            column = None if runs else column
        elif column and mapped and column.key in LATER_KEYS - {"tools"}:
            column = None  # There, "user" may be a name, and "state" a place.
        elif column and column.key != "input" and any(column == taken for _, taken in mapped):
            column = None
        if column:
            self.plan.append((title, column))
        elif not any(source.startswith(f"{title}.") for source, _ in mapped):
            self.left_out.append(title)

    def _advice(self) -> str:
        titles = ", ".join(f'"{title}"' for title in self.left_out)
        start = f"unknown column{'s' * (len(self.left_out) > 1)} {titles}; "
        if not any(column.key in ("input", "turns") for _, column in self.plan):
            asked = next(filter(_ASKS, self.left_out), self.left_out[0])
            return f"{start}say what they are, as in {Map(asked, 'input')} --map COLUMN=equals"
        first = self.left_out[0]
        (meant,) = get_close_matches(first.lower(), self._names(), n=1) or ["equals"]
        return f"{start}use {Map(first, meant)} or the like, or {Map(first, '')} to leave it out"

    def _check_plan(self) -> None:
        if sum(column.key == "input" for _, column in self.plan) > 1:
            whole = self._ours("input")
            self.plan = [(t, c._replace(part=t) if c == whole else c) for t, c in self.plan]
        for column in dict.fromkeys(column for _, column in self.plan if not column.is_check):
            titles = [
                t for t, c in self.plan if c.key == column.key and c.part in (column.part, "")
            ]
            if len(titles) > 1:
                raise SuiteError(
                    f"{self._name}:{self._line}: the columns {some(titles)} would all be "
                    f'"{name_of(column)}"; keep one, and leave out the others, as in '
                    f"{Map(titles[-1], '')}"
                )
        if not any(column.key in ("input", "turns") for _, column in self.plan):
            raise self.lacks("the input", "input")

    def lacks(self, what: str, example: str) -> SuiteError:
        rest = f", with one of {some(self.left_out, 10)}" if self.left_out else ""
        return SuiteError(f"{self._name}: no column is {what}; add --map COLUMN={example}{rest}")

    def _case(self, row: Table) -> Table:
        case, checks = table(row.line), list[tuple[Column, Any, int]]()
        for title, column in self.plan:
            if not (found := _at(row, title)):
                continue
            value, line = found
            try:
                if self._has_cells:
                    value = cell_value(value, column, self._name, line, self._warnings)
            except ValueError as error:
                raise SuiteError(f"{self._name}:{line}: {title} {error}") from None
            if column.is_check:
                checks.append((column, value, line))
                continue
            holder = case.setdefault(column.key, table(line)) if column.part else case
            key = column.part or column.key
            holder[key], holder.lines[key] = value, line
            case.lines.setdefault(column.key, line)
        if "input" not in case and "turns" not in case:
            asked = some([title for title, c in self.plan if c.key in ("input", "turns")])
            raise SuiteError(
                f"{self._name}:{row.line}: {asked} is empty; fill it in, or delete the row"
            )
        references = [value for column, value, _ in checks if column == _REFERENCE]
        if references and not any(c.key == "judge" and c != _REFERENCE for c, _, _ in checks):
            checks.append((Column("judge", True), AGREES, row.line))
        for column, value, line in checks:
            if column.key != "judge" or not references:
                add_check(case, column.key, value, line)
            elif column != _REFERENCE:
                for reference in references:
                    add_check(case, "judge", {"rubric": value, "reference": reference}, line)
        return case


def name_of(column: Column) -> str:
    return f"{column.key}.{column.part}" if column.part else column.key


def _at(row: Any, title: str) -> tuple[Any, int] | None:
    """A value and its line, unless it is blank. A dot in the title leads into an object."""
    if not isinstance(row, Table):
        return None
    if title not in row:
        head, dot, rest = title.partition(".")
        return _at(row.get(head), rest) if dot else None
    value = row[title]
    is_blank = parsed(value) in (None, []) or (isinstance(value, str) and not value.strip())
    return None if is_blank else (value, row.lines[title])
