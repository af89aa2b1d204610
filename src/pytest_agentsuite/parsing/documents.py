"""Parsing YAML, JSON and CSV, keeping the line of every value.

PyYAML's own loaders keep the last of two equal keys, turn ``no`` and ``012`` into other values,
expand any number of aliases and crash on deep nesting. So we build YAML from the parser's events.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing import TOO_DEEP, Builder, Row, Table, byte_size, table, unquoted
from pytest_agentsuite.parsing.text import decode_any, read_bytes, read_text

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Position = tuple[int, int]
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + kind for kind in ("str", "int", "float", "bool", "map", "seq"))}
_LINE_END = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
_TIGHT_COMMENT = re.compile(r"(?<=\S)[ \t]+(#[^\s#]\S{0,30})")

_REMEDIES = {
    "\xa0": "retype the spaces, as one is a no-break space",
    "\t": "indent with spaces, not tabs",
    "```": "remove the Markdown code fence",
    "": "check indentation, brackets and quotes",
}


class _Anchor(NamedTuple):
    value: Any
    values: int
    size: int
    depth: int


def parse_yaml(
    text: str, name: str, warnings: list[str] | None = None, cell: tuple[int, str] | None = None
) -> list[Any]:
    """The file's documents, without the empty ones. ``warnings`` gets the values that a # cuts.

    For a ``cell`` of a table, all values and messages get its line.
    """
    builder = Builder(name, cell)
    hashes = _hashes(text) if warnings is not None and "#" in text else {}
    try:
        cuts = _build(_Parser(text), builder, hashes)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # Newer libyaml looks ahead, and notices first.
            raise builder.error(line, TOO_DEEP) from None
        start = error.context_mark.line + 1 if error.context_mark else line
        context = f" {error.context} from line {start}" if start != line else ""
        near = "".join(text.split("\n")[max(line - 2, 0) : line])
        remedy = next(remedy for sign, remedy in _REMEDIES.items() if sign in near)
        raise builder.error(line, f"not valid YAML: {error.problem}{context}; {remedy}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise builder.error(
            line, f'not valid YAML: {error.reason}; write it as an escape, like "\\e"'
        ) from None
    if warnings is not None:
        warnings += (
            f'{name}:{cell[0] if cell else line + 1}: "{hashes[line, column]}" starts a comment, '
            "so the value ends before it; put the value in quotes, or a space after the # of a "
            "comment"
            for line, column in cuts
        )
    return [document for document in builder.documents if document is not None]


def _hashes(text: str) -> dict[_Position, str]:
    """Each word like ``#1142``, by the position at which the text before it ends."""
    return {
        (number, match.start()): match[1]
        for number, line in enumerate(_LINE_END.split(text))
        if "#" in line
        for match in _TIGHT_COMMENT.finditer(line)
    }


def _build(parser: Any, builder: Builder, hashes: dict[_Position, str]) -> list[_Position]:
    """Feed the parser's events to the builder. Gives the ``hashes`` that end an unquoted value."""
    cuts = []
    anchors: dict[str, _Anchor] = {}
    opened: list[tuple[str | None, int, int, int]] = []
    while (event := parser.get_event()) is not None:
        kind = type(event)
        line = builder.cell[0] if builder.cell else event.start_mark.line + 1
        if getattr(event, "tag", None) not in _TAGS:
            raise builder.error(line, f"tag {event.tag} is not supported; quote the value")
        if kind is yaml.ScalarEvent:
            value = text = event.value
            if not event.style and event.tag not in ("!", _STANDARD + "str"):
                value = unquoted(text) if text else None
                if text == "<<":
                    builder.may_merge()
            if hashes and not event.style:
                end = event.end_mark.line, event.end_mark.column
                cuts += [end] if end in hashes else []
            builder.values += 1
            builder.size += byte_size(text)
            if builder.values > limits.DOCUMENT_VALUES:  # Before a long flat list fills memory.
                builder.grow(line, 0, 0, 0)
            builder.add(value, line)
            if event.anchor:
                anchors[event.anchor] = _Anchor(value, 1, byte_size(text), 0)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            opened.append((event.anchor, builder.values, builder.size, builder.deepest))
            builder.deepest = 0
            builder.start(Table if kind is yaml.MappingStartEvent else Row, line)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            node = builder.end()
            anchor, values, size, deepest = opened.pop()
            if anchor:
                anchors[anchor] = _Anchor(
                    node,
                    builder.values - values,
                    builder.size - size,
                    builder.deepest - builder.depth,
                )
            builder.grow(line, 0, 0, deepest - builder.depth)
        elif kind is yaml.AliasEvent:
            if (target := anchors.get(event.anchor)) is None:
                raise builder.error(
                    line, f"*{event.anchor} names no finished anchor; define it above, or quote it"
                )
            builder.grow(line, target.values, target.size, target.depth)
            builder.add(target.value, line)
    return cuts


_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}\n]|[^\s,:\[\]{}"]+')


def parse_json(text: str, name: str, first_line: int = 1) -> list[Any]:
    """The file's one document, or none if the file is blank."""
    builder = Builder(name)
    if text.strip():
        _check_syntax(text, builder, first_line)
    line = first_line
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "[{":
            builder.start(Table if token == "{" else Row, line)
        elif token in "]}":
            builder.end()
        else:
            builder.grow(line, 1, len(token), 0)
            builder.add(json.loads(token) if token[0] == '"' else unquoted(token), line)
    return builder.documents


def _check_syntax(text: str, builder: Builder, first_line: int) -> None:
    try:
        json.loads(text, object_pairs_hook=len, parse_int=len, parse_float=len)
    except json.JSONDecodeError as error:
        before, rest = text[: error.pos].rstrip(), text[error.pos :]
        remedy = "check commas, brackets and double quotes"
        if rest.startswith(("//", "/*", "#")):
            remedy = "JSON has no comments: remove it, or use YAML"
        elif rest.startswith("```"):
            remedy = "remove the Markdown code fence"
        elif "trailing comma" in error.msg or (before.endswith(",") and rest[:1] in "]}"):
            remedy = "remove the last comma"
        raise builder.error(
            first_line + error.lineno - 1,
            f"not valid JSON: {error.msg.lower()} at column {error.colno}; {remedy}",
        ) from None
    except RecursionError:
        pass  # The builder refuses this depth, and can name the line.


def read_documents(path: Path, name: str, warnings: list[str] | None = None) -> list[Any]:
    """The documents in a file. ``name`` is how errors refer to it."""
    text = read_text(path, name)
    if path.suffix.lower() == ".json":
        return parse_json(text, name)
    return parse_yaml(text, name, warnings)


def read_mapping(path: Path, name: str) -> Table:
    """A file of settings. Several documents count as one, so long as no key is in two."""
    merged = table(1)
    for document in read_documents(path, name):
        if not isinstance(document, Table):
            line = getattr(document, "line", 1)
            raise SuiteError(f'{name}:{line}: is not a mapping; write lines of "key: value"')
        for key, value in document.items():
            if key in merged:
                raise SuiteError(
                    f'{name}:{document.lines[key]}: key "{key}" is repeated from line '
                    f"{merged.lines[key]}; keep one of them"
                )
            merged[key], merged.lines[key] = value, document.lines[key]
    return merged


_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'"?sep=([^"])"?[,;\t ]*', re.IGNORECASE).fullmatch
_TITLE_LINES = 50
_TITLE_CELLS = 2
"""A line above the header that has more cells than this could be a row of data."""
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
    limit = csv.field_size_limit(limits.DOCUMENT_TEXT)  # It is global, so it is put back.
    try:
        rows = _rows("\n".join(lines[start:]), delimiter, name, start + 1)
        return [row for row in rows if any(cell.text.strip() for cell in row)]
    finally:
        csv.field_size_limit(limit)


def _text(path: Path, name: str, warnings: list[str]) -> str:
    data = read_bytes(path, name)
    if data.startswith(_WORKBOOKS):
        raise SuiteError(f"{name}: is a workbook, whatever its name says; export it as CSV")
    text = decode_any(data, name, warnings)
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _loosely(line: str, delimiter: str) -> list[str]:
    """The cells of a line that are not empty. It may be a title, so its quotes need not match."""
    cells = re.findall(rf'(?:"[^"]*"|[^{re.escape(delimiter)}])+', line)
    return [text for cell in cells if (text := cell.strip().strip('"').strip())]


def _rows(text: str, delimiter: str, name: str, line: int) -> Iterator[list[Cell]]:
    # White space counts only inside quotes. `csv` does not say which cells had them, so trim first.
    stop, room = re.escape(delimiter), limits.DOCUMENT_VALUES
    space = rf"[^\S\n{stop}]*"
    padded = re.compile(rf'{space}("[^"]*(?:""[^"]*)*"){space}(?![^\n{stop}])|[^\n{stop}]+')
    text = padded.sub(lambda cell: cell[1] or cell[0].strip(), text, room)
    # Python 3.10's `csv` refuses NUL. A surrogate stands in for it, as decoded text has none.
    file = io.StringIO(text.replace("\0", "\ud800"))
    try:
        for cells in csv.reader(file, delimiter=delimiter, strict=True):
            if (room := room - (len(cells) or 1)) < 0:
                most = limits.DOCUMENT_VALUES
                raise SuiteError(f"{name}:{line}: more than {most:,} cells; split the file")
            row = []
            for cell in cells:
                row.append(Cell(cell.replace("\ud800", "\0"), line))
                line += cell.count("\n")
            line += 1
            yield row
    except csv.Error:
        raise SuiteError(
            f"{name}:{line}: a cell starts with a quote and does not end with one; "
            'put the whole cell in quotes, and write each quote inside it twice, as ""'
        ) from None
