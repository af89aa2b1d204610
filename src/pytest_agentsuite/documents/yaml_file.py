"""YAML, built from the parser's events.

PyYAML's own loaders keep the last of two equal keys, turn ``no`` and ``012`` into other values,
expand any number of aliases and crash on deep nesting.
"""

import re
from typing import Any, NamedTuple

import yaml

from pytest_agentsuite.documents.tree import TOO_DEEP, Builder, Row, Table, byte_size, unquoted
from pytest_agentsuite.model import limits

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


def parse_yaml(text: str, name: str, warnings: list[str] | None = None) -> list[Any]:
    """The file's documents, without the empty ones. ``warnings`` gets the values cut at a #."""
    builder = Builder(name)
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
            f'{name}:{line + 1}: "{hashes[line, column]}" starts a comment, so the value ends '
            "before it; put the value in quotes, or a space after the # of a comment"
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
    """Returns those of ``hashes`` at which an unquoted value ends."""
    cuts = []
    anchors: dict[str, _Anchor] = {}
    opened: list[tuple[str | None, int, int, int]] = []
    while (event := parser.get_event()) is not None:
        kind = type(event)
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in _TAGS:
            raise builder.error(line, f"tag {event.tag} is not supported; quote the value")
        if kind is yaml.ScalarEvent:
            value = text = event.value
            if not event.style and event.tag not in ("!", _STANDARD + "str"):
                value = unquoted(text) if text else None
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
