"""Tables of cases: each row is a case, and each column one of its keys or one of its checks."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.checks.expected import MATCHER_AS_TEXT
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.parsing import Builder, Row, Table, byte_size, sequence, table, unquoted
from pytest_agentsuite.parsing.documents import Cell, parse_json, parse_yaml, read_rows
from pytest_agentsuite.parsing.text import read_text
from pytest_agentsuite.parsing.validation import keys_of
from pytest_agentsuite.suite.case_keys import CaseKeys
from pytest_agentsuite.suite.registry import Kinds

_CELLS = {
    **dict.fromkeys(("id", "area", "workspace", "state_file"), "label"),
    **dict.fromkeys(("input", "description"), "text"),
    **dict.fromkeys(("allowed_tools", "marks", "secrets"), "names"),
    "timeout": "number",
}
"""How the cells of a case's own keys are read. A check declares this in its traits."""
LATER_KEYS = {"tools", "metadata", "user", "state", "state_file"}
"""Keys that came after the first release. A column of such a name may mean something else."""
_MAPPINGS = {"input", "files", "tool_results", "metadata"}
"""These may be spread over columns such as ``input.city``."""

_LOOKS_LISTED = re.compile(r'\[([^,]*,.*|".*")\]').fullmatch
_FORMULA_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#N/A", "#NUM!", "#ERROR!", "#SPILL!"}


class Column(NamedTuple):
    key: str
    is_check: bool
    part: str = ""
    """What follows the dot, or the number of a check that has several columns."""
    cell: str = "yaml"


def read_table(
    path: Path, name: str, checks: Kinds, warnings: list[str] | None = None
) -> list[Any]:
    """The file's cases, as the documents of a case file with the same content."""
    if path.suffix.lower() == ".jsonl":
        cases = _read_lines(path, name, checks)
    else:
        cases = _read_cells(path, name, checks, [] if warnings is None else warnings)
    return [sequence(1, ((case, case.line) for case in cases))]


def _read_lines(path: Path, name: str, checks: Kinds) -> list[Table]:
    cases, problems = [], list[str]()
    keys, total = _case_keys(checks), Builder(name)
    for number, line in enumerate(read_text(path, name).split("\n"), 1):
        if line.strip() in ("{", "[", "[{"):
            raise SuiteError(
                f"{name}:{number}: a value is spread over several lines; "
                "put each case on one line, or end the file's name in .json"
            )
        try:
            documents = parse_json(line.lstrip("\ufeff"), name, number)
        except SuiteError as error:
            problems += error.problems
            continue
        for case in documents:
            _count(case, number, total)
            if not isinstance(case, Table):
                problems.append(f"{name}:{number}: this is not a case; write one object a line")
                continue
            problems += [
                f'{name}:{number}: unknown key "{key}"; {suggest(key, {*keys, *checks})}'
                for key in case
                if key not in keys and key not in checks
            ]
            for key in [key for key in case if key not in keys]:
                if not _is_null(value := case.pop(key)):
                    add_check(case, key, value, number)
            cases.append(case)
    if problems:
        raise SuiteError(*problems)
    return cases


def _is_null(value: Any) -> bool:
    return getattr(value, "value", "") is None


def _case_keys(checks: Kinds) -> frozenset[str]:
    """A later key gives way to a user's check of that name."""
    keys = {plain_title(key): key for key in LATER_KEYS}
    alike = (name for name in checks if plain_title(name) in keys and not checks[name].built_in)
    return keys_of(CaseKeys) - {keys[plain_title(name)] for name in alike}


def known_columns(checks: Kinds) -> dict[str, Column]:
    """By `plain_title`."""
    known = {plain_title(check): Column(check, True) for check in checks}
    return known | {plain_title(key): Column(key, False) for key in _case_keys(checks)}


def with_cell(column: Column, checks: Kinds) -> Column:
    """Only for a column that is used, as this imports its check."""
    cell = checks[column.key].traits.cell if column.is_check else _CELLS.get(column.key, "yaml")
    return column._replace(cell=cell)


def _read_cells(path: Path, name: str, checks: Kinds, warnings: list[str]) -> list[Table]:
    known = known_columns(checks)

    def score(titles: list[str]) -> int:
        found = sum(column_named(title, known) is not None for title in titles)
        return found if found > 1 else 0

    if not (rows := read_rows(path, name, score, warnings)):
        return []
    header, *rows = rows
    titles = [cell.text for cell in header if cell.text.strip()]
    if any(title.startswith("__expected") for title in titles):
        raise SuiteError(
            f'{name}:{header[0].line}: these are promptfoo\'s columns; run "agentsuite import" '
            "on the file, and move it out of the suite"
        )
    if not score(titles):
        raise SuiteError(
            f"{name}:{header[0].line}: no header names the columns; start with a line like "
            '"id,input,contains", or move data into a case\'s workspace folder'
        )

    columns = {at: with_cell(one, checks) for at, one in _columns(header, known, name).items()}
    cases, problems, total = [], list[str](), Builder(name)
    for row in rows:
        # Files that were joined have the header again.
        if [cell.text.lstrip("\ufeff") for cell in row if cell.text.strip()] != titles:
            try:
                cases.append(_case(row, columns, total, warnings))
            except SuiteError as error:
                problems += error.problems
                if total.is_full:
                    break
    if problems:
        raise SuiteError(*problems)
    return cases


def plain_title(title: str) -> str:
    return re.sub(r"[\s_-]+", "", title).lower()


def column_named(title: str, known: dict[str, Column]) -> Column | None:
    if column := known.get(plain_title(title)):
        return column
    head, _, part = title.partition(".")
    if (column := known.get(plain_title(head))) and column.key in _MAPPINGS and part.strip():
        return column._replace(part=part.strip())
    stem = plain_title(title).rstrip("0123456789")
    if (column := known.get(stem.removesuffix("."))) and column.is_check:
        return column._replace(part=plain_title(title)[len(stem) :])
    return None


def _columns(header: list[Cell], known: dict[str, Column], name: str) -> dict[int, Column]:
    columns, given, problems = dict[int, Column](), set[Column](), []
    for index, (title, line) in enumerate(header):
        if not title.strip():
            continue
        if not (column := column_named(title, known)):
            remedy = suggest(title.lower(), [column.key for column in known.values()])
            if plain_title(title).startswith("expected"):
                remedy = 'name the check, such as "equals" or "contains"'
            elif plain_title(title).startswith(("note", "remark", "comment")):
                remedy = 'notes go under "description"'
            problems.append(f'{name}:{line}: unknown column "{title}"; {remedy}')
            continue
        if column in given:
            remedy = f'call the second "{column.key} 2"' if column.is_check else "keep one of them"
            problems.append(f'{name}:{line}: column "{title}" is repeated; {remedy}')
        columns[index] = column
        given.add(column)
    problems += [
        f'{name}:{header[0].line}: there are columns for both "{key}" and its parts; keep one form'
        for key in sorted({column.key for column in given if column.part} & _MAPPINGS)
        if Column(key, False) in given
    ]
    if not problems and Column("id", False) not in given:
        problems.append(
            f'{name}:{header[0].line}: there is no column "id"; add one, so that a baseline '
            "still knows a case when its row moves"
        )
    if problems:
        raise SuiteError(*problems)
    return columns


def _case(
    row: list[Cell], columns: dict[int, Column], total: Builder, warnings: list[str]
) -> Table:
    case, name = table(row[0].line), total.name
    checks = []
    for index, (text, line) in enumerate(row):
        if not text.strip():
            continue
        if not (column := columns.get(index)):
            raise SuiteError(
                f"{name}:{line}: cell {index + 1} has no column; name one in the header, "
                "or put quotes around a cell that holds the delimiter"
            )
        try:
            value = cell_value(text, column, name, line, warnings)
        except ValueError as error:
            raise SuiteError(f"{name}:{line}: {column.key} {error}") from None
        _count(value, line, total)
        if column.is_check:
            checks.append((column.key, value, line))
            continue
        holder = case.setdefault(column.key, table(line)) if column.part else case
        key = column.part or column.key
        holder[key], holder.lines[key] = value, line
        case.lines.setdefault(column.key, line)
    for check in checks:
        add_check(case, *check)
    return case


def cell_value(text: str, column: Column, name: str, line: int, warnings: list[str]) -> Any:
    key, cell, bare = column.key, column.cell, text.strip()
    if bare in _FORMULA_ERRORS:
        raise ValueError(f"is {bare}, a spreadsheet's error; format the cell as text and retype it")
    if column.is_check and cell in ("as typed", "text", "one text") and MATCHER_AS_TEXT(bare):
        if cell == "as typed" and bare.startswith(("{", "[")):
            cell = "yaml"
        else:
            warnings.append(
                f"{name}:{line}: {key}: the matcher is read as text; "
                "write it as {$is: {...}} under equals or json"
            )
    if cell == "one text" and _LOOKS_LISTED(bare):
        raise ValueError(
            f'could be a list or one text; give each text a column, as in "{key} 2", '
            "or look for the brackets with regex"
        )
    if cell == "number" and re.fullmatch(r"[0-9.]+,[0-9]+", bare):
        raise ValueError(f"is {bare}, with a comma; write numbers like 1234.5")
    if cell == "label" or (key == "user" and not (column.is_check or bare.startswith("{"))):
        return bare
    if cell in ("text", "one text") or (column.part and not column.is_check):
        return text
    if cell == "as typed":
        return unquoted(text)
    if cell == "names" and not re.search(r"^[\[{]|:\s", bare):
        return sequence(line, ((n.strip(), line) for n in re.split(r"[,;\n]", bare) if n.strip()))
    values = parse_yaml(bare, name, warnings, (line, key))
    if len(values) != 1:
        raise ValueError("must be one YAML value; put it in single quotes")
    return values[0]


def _count(node: Any, line: int, total: Builder) -> None:
    """Count a value towards the file's limits. Cells and lines are parsed one at a time."""
    total.grow(line, 1, byte_size(node) if isinstance(node, str) else 0, 0)
    if isinstance(node, dict | list):
        for item in (*node, *node.values()) if isinstance(node, dict) else node:
            _count(item, line, total)


def add_check(case: Table, check: str, value: Any, line: int) -> None:
    expect = case.get("expect", [])
    if not isinstance(expect, Row):
        given = [] if expect == [] or _is_null(expect) else [(expect, case.lines["expect"])]
        expect = case["expect"] = sequence(line, given)
        case.lines.setdefault("expect", line)
    expect.append(table(line, [(check, value, line)]))
    expect.lines.append(line)
