"""Converting other tools' files. This file drafts and writes case files, and converts tables."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing import unquoted
from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.parsing.validation import Place, validate
from pytest_agentsuite.records.values import Bare, as_text
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.suite.tables import read_table
from pytest_agentsuite.wording import shorten

_TEXT = "tag:yaml.org,2002:str"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, dict):
            return self.represent_dict(dict(data))
        if isinstance(data, list):
            short = all(isinstance(item, str) and len(item) < 25 for item in data)
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=short)
        if isinstance(data, Bare):
            tag = self.resolve(yaml.ScalarNode, data, (True, False))  # type: ignore[no-untyped-call]
            return self.represent_scalar(tag, str(data))
        if isinstance(data, str):
            return self.represent_scalar(_TEXT, data, _style(data))
        if isinstance(data, float):
            return self.represent_data(unquoted(repr(data)))
        return super().represent_data(data)


def _style(text: str) -> str | None:
    if isinstance(unquoted(text), Bare) or not text.replace("\n", "").isprintable():
        return '"'
    if "\n" in text:
        # A block that keeps its empty last lines would also keep the one between two cases.
        return '"' if text.endswith("\n\n") or not text.strip() else "|"
    return None


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


Checks = list[tuple[str, Any]]

DIFFERS = "differs"
"""In `Checks`, in place of a check's name: how the checks differ from their original."""

_LOST = "NOT CONVERTED: "
_NO_OUTER_SPACE = r"\A(?!\s)[\s\S]*(?<!\s)\Z"
_CASE_PAIRS = {"i\u0307": "\u0130|[iI]\u0307", "i": "[iI]", "\u0131": "\u0131"}
"""``(?i)`` treats the Turkish dotted and dotless i as a plain i, and lower-casing does not."""


class NotConverted(Exception):
    """A case file cannot express something. The message says why."""


@dataclass
class Draft:
    keys: dict[str, Any]
    """All but ``expect``."""
    checks: Checks = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Each way in which the case differs from its original."""

    def add(self, checks: Checks, original: str) -> None:
        """Add checks. Raises `NotConverted` if one is invalid, so that the file still loads."""
        differences = [how for name, how in checks if name == DIFFERS]
        checks = [(name, value) for name, value in checks if name != DIFFERS]
        registry = Registry()
        for name, value in checks:
            try:
                (typed,) = parse_yaml(dump([value]), name)
                validate(catalog(registry).checks[name].validator, typed[0], Place(name, 0))
            except SuiteError as error:
                raise NotConverted(error.problems[0]) from None
        self.checks += checks
        self.lost += [f"part of {original} ({how})" for how in differences]

    def lose(self, what: str, value: Any, why: object) -> None:
        shown = "" if value is None else f" {shorten(as_text(value), 200)}"
        self.lost.append(f"{what}{shown} ({why})")

    @property
    def is_case(self) -> bool:
        return bool(self.checks or "expect" in self.keys or "turns" in self.keys)


@dataclass
class Converted:
    header: dict[str, Any]
    """The file's keys but ``cases``."""
    drafts: list[Draft] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """What was not converted and affects the whole file."""
    warnings: list[str] = field(default_factory=list)
    """What may have been misread, each with its place."""
    _ids: set[str] = field(default_factory=set)

    def new_id(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._ids:
            number += 1
            name = f"{wanted}-{number}"
        self._ids.add(name)
        return name


def unrestricted(area: str) -> Converted:
    """An empty file that allows all tools. The other formats have no list of allowed tools."""
    return Converted({"area": area, "defaults": {"allowed_tools": ["*"]}})


def slug(text: str, most: int = 40) -> str:
    words = "-".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text[:500]).lower()))
    return words if len(words) <= most else words[: most + 1].rsplit("-", 1)[0]


def literal(text: str) -> str:
    """A pattern for the text, with fewer backslashes than `re.escape` leaves."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def any_case(texts: list[str]) -> tuple[str, list[str]]:
    """Flags and patterns that find each text where lower-casing both sides would."""
    if all(text.isascii() for text in texts):
        return "(?ai)", [literal(text) for text in texts]
    pairs = re.compile("|".join(_CASE_PAIRS))
    return "(?i)", [
        pairs.sub(lambda found: f"(?-i:{_CASE_PAIRS[found[0]]})", literal(text.lower()))
        for text in texts
    ]


def exactly(text: str) -> Checks:
    """Checks for exactly this text. ``equals`` alone would ignore white space around it."""
    if text != text.strip():
        return [("regex", rf"\A{literal(text)}\Z")]
    return [("equals", text), ("regex", _NO_OUTER_SPACE)]


def render(converted: Converted, origin: str) -> str:
    """The case file's text. A case with no check is commented out, as it must not pass."""
    parts = [_comments([f"Imported from {origin}.", *(_LOST + x for x in converted.lost)])]
    parts.append(dump(converted.header) if converted.header else "")
    parts.append("cases:\n" if any(draft.is_case for draft in converted.drafts) else "cases: []\n")
    for draft in converted.drafts:
        keys = dict(draft.keys)
        if draft.checks:
            repeats = len(dict(draft.checks)) < len(draft.checks)
            keys["expect"] = [{n: v} for n, v in draft.checks] if repeats else dict(draft.checks)
        body = dump([keys]).removesuffix("\n").split("\n")
        lines = _comments(_LOST + lost for lost in draft.lost).split("\n")[:-1]
        lines += body if draft.is_case else [f"# {line}".rstrip() for line in body]
        parts.append("".join(f"  {line}\n" if line else "\n" for line in lines) + "\n")
    return "".join(parts).removesuffix("\n\n").removesuffix("\n") + "\n"


def _comments(lines: Iterable[str]) -> str:
    return "".join(
        "# " + "".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines
    )


def convert_table(path: Path, output: Path, registry: Registry) -> Converted:
    """A table in our own format, as the case file ``output``."""
    converted, checks_known = Converted({}), catalog(registry).checks
    (cases,) = documents = read_table(path, str(path), checks_known, converted.warnings)
    path = path.absolute()
    # Loaded as a table first, so that a problem names its row.
    loaded = CaseFile(path, path.name, Path(path.anchor), registry).load(documents)
    first: dict[str, int] = {}
    for case in loaded.cases:
        if first.setdefault(case.id, case.line) != case.line:
            loaded.problems.append(
                f'{case.file}:{case.line}: id "{case.id}" is already used on line '
                f"{first[case.id]}; give one of them another id"
            )
    if loaded.problems:
        raise SuiteError(*loaded.problems)

    def moved(name: str) -> str:
        return Path(os.path.relpath(path.parent / name, output.parent)).as_posix()

    for row in cases:
        keys: dict[str, Any] = dict(row)
        expect = keys.pop("expect", None)
        if "workspace" in keys and (path.parent / str(keys["workspace"])).is_dir():
            keys["workspace"] = moved(keys["workspace"])
        checks = [
            (name, moved(value) if name == "schema" and isinstance(value, str) else value)
            for mapping in (expect if isinstance(expect, list) else [expect])
            for name, value in (mapping.items() if isinstance(mapping, dict) else ())
        ]
        converted.drafts.append(Draft(keys, checks))
    return converted
