"""Converting other tools' files. This file drafts and writes case files."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing import unquoted
from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.parsing.validation import Place, validate
from pytest_agentsuite.records.values import Bare, as_text
from pytest_agentsuite.suite.registry import Registry, catalog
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
            tag = self.resolve(yaml.ScalarNode, data, (True, False))  # type: ignore[no-untyped-call,unused-ignore]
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
NOTE = "note"
"""The same, for a small difference that all such checks have. It is said once, and is no loss."""

_LOST = "NOT CONVERTED: "


class NotConverted(Exception):
    """A case file cannot express something. The message says why."""


@dataclass
class Draft:
    keys: dict[str, Any]
    """All but ``expect``."""
    checks: Checks = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Each way in which the case differs from its original."""
    notes: list[str] = field(default_factory=list)

    def add(self, checks: Checks, original: str) -> None:
        """Add checks. Raises `NotConverted` if one is invalid, so that the file still loads."""
        differences = [how for name, how in checks if name == DIFFERS]
        notes = [how for name, how in checks if name == NOTE]
        checks = [(name, value) for name, value in checks if name not in (DIFFERS, NOTE)]
        registry = Registry()
        for name, value in checks:
            try:
                (typed,) = parse_yaml(dump([value]), name)
                validate(catalog(registry).checks[name].validator, typed[0], Place(name, 0))
            except SuiteError as error:
                raise NotConverted(error.problems[0]) from None
        self.checks += checks
        self.notes += notes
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
    columns: list[str] = field(default_factory=list)
    """What each column of a table became, if ``--map`` was given."""
    _ids: set[str] = field(default_factory=set)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for draft in self.drafts for note in draft.notes))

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


def render(converted: Converted, origin: str) -> str:
    """The case file's text. A case with no check is commented out, as it must not pass."""
    said = [*(_LOST + x for x in converted.lost), *(f"NOTE: {x}" for x in converted.notes)]
    parts = [_comments([f"Imported from {origin}.", *said])]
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
