"""Delimited text, as spreadsheets and people save it.

`csv` does not tell a quoted cell from a bare one or give a cell's line, and its limit on a cell's
size can be raised only for the whole process.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_agentsuite.documents.text import decode_any, read_bytes
from pytest_agentsuite.model import limits
from pytest_agentsuite.model.errors import SuiteError

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE).fullmatch
_TITLE_LINES = 50
_TITLE_CELLS = 2
"""With more, a line above the header could be a row of data."""
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Cell(NamedTuple):
    text: str
    line: int


def read_rows(
    path: Path, name: str, score: Callable[[list[str]], int], warnings: list[str] | None = None
) -> list[list[Cell]]:
    """The header and the rows below it that are not empty.

    The header is the first line to which ``score`` gives points, else the first line with text.
    The delimiter is the one under which it has the most points, or else the most cells.
    An encoding that had to be guessed is named in ``warnings``.
    """
    lines = _text(path, name, [] if warnings is None else warnings).split("\n")
    filled = [n for n, line in enumerate(lines) if line.strip(_DELIMITERS + '" \xa0')]
    delimiters = _DELIMITERS
    if filled and (declared := _DECLARED(lines[filled[0]])):
        delimiters, filled = declared[1], filled[1:]
    if not filled:
        return []
    if lines[filled[0]].startswith("```"):
        raise SuiteError(
            f"{name}:{filled[0] + 1}: is in a Markdown code fence; remove the ``` lines"
        )

    def best(number: int) -> tuple[int, int, str]:
        splits = ((_loosely(lines[number], d), d) for d in delimiters)
        return max(((score(cells), len(cells), d) for cells, d in splits), key=lambda s: s[:2])

    start = next((number for number in filled[:_TITLE_LINES] if best(number)[0]), filled[0])
    delimiter = best(start)[2]
    for number in filled[: filled.index(start)]:
        if len(_loosely(lines[number], delimiter)) > _TITLE_CELLS and lines[number][0] != "#":
            raise SuiteError(
                f"{name}:{number + 1}: this looks like a row, but stands above the header on "
                f"line {start + 1}; move it below, or start the line with # if it is a title"
            )
    rows = _rows("\n".join(lines[start:]).removesuffix("\n"), delimiter, name, start + 1)
    return [row for row in rows if any(cell.text.strip() for cell in row)]


def _text(path: Path, name: str, warnings: list[str]) -> str:
    data = read_bytes(path, name)
    if data.startswith(_WORKBOOKS):
        raise SuiteError(f"{name}: is a workbook, whatever its name says; export it as CSV")
    text = decode_any(data, name, warnings)
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _loosely(line: str, delimiter: str) -> list[str]:
    """The filled cells of a line that may be a title, and so may have any quotes."""
    cells = re.findall(rf'(?:"[^"]*"|[^{re.escape(delimiter)}])+', line)
    return [text for cell in cells if (text := cell.strip().strip('"').strip())]


def _rows(text: str, delimiter: str, name: str, line: int) -> Iterator[list[Cell]]:
    stop = re.escape(delimiter)
    space = rf"[^\S\n{stop}]*"
    # The lookahead keeps the search from going back into a quoted cell that is never closed.
    next_cell = re.compile(
        rf'(?:{space}"(?=([^"]*(?:""[^"]*)*))\1"{space}|(?!{space}")([^\n{stop}]*))({stop}|\n|\Z)'
    ).match
    row: list[Cell] = []
    position = 0
    for _ in range(limits.DOCUMENT_VALUES):
        if not (match := next_cell(text, position)):
            raise SuiteError(
                f"{name}:{line}: a cell starts with a quote and does not end with one; "
                'put the whole cell in quotes, and write each quote inside it twice, as ""'
            )
        quoted, bare, end = match.groups()
        row.append(Cell(bare.strip() if quoted is None else quoted.replace('""', '"'), line))
        line, position = line + match[0].count("\n"), match.end()
        if end != delimiter:
            yield row
            row = []
        if not end:
            return
    raise SuiteError(f"{name}:{line}: more than {limits.DOCUMENT_VALUES:,} cells; split the file")
