"""Checks on the files that the agent left."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pytest_agentsuite.checks import answer
from pytest_agentsuite.checks.evaluate import Mismatch, reads
from pytest_agentsuite.checks.expected import ExpectedText
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.text import decode, read_bytes
from pytest_agentsuite.parsing.validation import Model, Several, Text, short_for
from pytest_agentsuite.records.values import composed
from pytest_agentsuite.system.workspace import Escape, fingerprints, inside
from pytest_agentsuite.wording import some


def _relative(path: str) -> str:
    if PureWindowsPath(path).anchor or ".." in PureWindowsPath(path).parts or "\0" in path:
        raise ValueError(f'"{path}" leads out of the workspace; give a relative path with no ".."')
    return PurePosixPath(path).as_posix()


WorkspacePath = Annotated[Text, AfterValidator(_relative)]


class File(Model):
    path: WorkspacePath
    exists: bool = True
    equals: ExpectedText = ""
    contains: answer.Texts = []
    not_contains: answer.Texts = []
    regex: answer.Patterns = []

    @model_validator(mode="after")
    def _absent_files_have_no_content(self) -> "File":
        if not self.exists and self.reads:
            raise ValueError("cannot check the content of a file that must not exist")
        return self

    @property
    def reads(self) -> bool:
        return bool(self.model_fields_set - {"path", "exists"})


Files = Annotated[Several[Annotated[File, short_for("path")]], Field(min_length=1)]


def _file_doubts(wanted: list[File], _: object) -> Iterator[str]:
    for want in wanted:
        yield from answer.pattern_doubts(want.regex)
        yield from answer.matcher_doubts(want.equals)
        if not want.exists and not set("*?").isdisjoint(want.path):
            yield f'"{want.path}" is read as one name, so it cannot fail; changed_only takes globs'


@reads("workspace", doubts=_file_doubts)
def file(seen: Observation, wanted: Files) -> None:
    for want in wanted:
        try:
            path = inside(seen.workspace, want.path)
        except Escape as error:
            raise Mismatch(str(error)) from None
        if path.exists() and not want.exists:
            raise Mismatch(f"{want.path} exists")
        if want.exists and not path.exists():
            beside = sorted(other.name for other in path.parent.glob("*"))
            actual = f"its folder holds {some(beside, 10)}" if beside else None
            raise Mismatch(f"{want.path} does not exist", actual=actual)
        if not want.reads:
            continue
        try:
            text = decode(read_bytes(path, want.path), want.path, fallback="utf-8")
        except SuiteError as error:
            raise Mismatch(str(error).partition(";")[0]) from None
        if "equals" in want.model_fields_set:
            answer.text_equals(text, want.equals, want.path)
        answer.text_contains([text], want.contains, want.path)
        answer.text_lacks([text], want.not_contains, want.path)
        answer.text_matches([text], want.regex, want.path)


def _glob_doubts(globs: list[str], _: object) -> Iterator[str]:
    for glob in sorted({"**", "**/*"}.intersection(globs)):
        yield f'"{glob}" allows every file, so it cannot fail; name the files that may change'


@reads("workspace", cell="names", doubts=_glob_doubts)
def changed_only(seen: Observation, globs: Several[WorkspacePath]) -> None:
    before, after = fingerprints(seen.untouched), fingerprints(seen.workspace)
    allowed = [_glob(composed(glob)) for glob in globs]
    others = [
        f"{path} ({'changed' if path in before else 'added'})"
        if path in after
        else f"{path} (removed)"
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
        and not any(g.fullmatch(composed(path)) for g in allowed)
    ]
    if others:
        raise Mismatch(f"also touched {some(others)}")


def _glob(glob: str) -> re.Pattern[str]:
    """``*`` stays within a folder. A plain name also stands for all that is under it."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", glob)
    below = "(?:/.*)?" if len(parts) == 1 else ""
    return re.compile("".join(wildcards.get(p) or re.escape(p) for p in parts) + below, re.DOTALL)
