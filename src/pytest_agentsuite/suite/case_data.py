"""What a case starts from: its workspace folder and its state."""

import contextlib
import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite import limits
from pytest_agentsuite.checks.evaluate import Source
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing import line_of
from pytest_agentsuite.parsing.documents import read_documents
from pytest_agentsuite.parsing.text import read_bytes
from pytest_agentsuite.parsing.validation import Place
from pytest_agentsuite.records.state import frozen
from pytest_agentsuite.records.values import digest, parsed
from pytest_agentsuite.system.workspace import Escape, fingerprints, inside


class Folder(NamedTuple):
    path: Path
    fingerprint: str


class Start(NamedTuple):
    start: dict[str, Any]
    fingerprint: str


class CaseData:
    """For one case file. Each folder and state is read once, however many cases share it."""

    def __init__(self, file: Path, source: Source) -> None:
        self._file, self._source = file, source
        self._folders: dict[Path, Folder] = {}
        self._states: dict[int, tuple[object, Start]] = {}
        """By the id of the typed value, which is kept so that no other gets that id."""

    def folder(self, raw: dict[str, Any], place: Place) -> Folder | None:
        if not (found := self._path(raw, "workspace", place, is_folder=True)):
            return None
        folder, where = found
        if self._source.folder.resolve().is_relative_to(folder):
            raise SuiteError(
                f"{where} holds this file, and would show the agent what is expected; "
                "give the data a folder of its own"
            )
        if folder not in self._folders:
            self._source.data.append(folder)
            try:
                self._folders[folder] = Folder(folder, digest(fingerprints(folder)))
            except OSError as error:
                raise SuiteError(f"{where} cannot be read: {error}") from None
        return self._folders[folder]

    def state(self, raw: dict[str, Any], place: Place) -> Start | None:
        typed = raw.get("state")
        if not (found := self._path(raw, "state_file", place, is_folder=False)):
            if isinstance(typed, dict) and id(typed) not in self._states:
                self._states[id(typed)] = typed, _start(parsed(typed))
            return self._states[id(typed)][1] if isinstance(typed, dict) else None
        file, where = found
        if file == self._file.resolve():
            raise SuiteError(f"{where} is this file; give the state a file of its own")
        if file not in self._source.data:
            self._source.data.append(file)
        if typed is not None:
            raise SuiteError(f"{where} is given beside state; keep one of them")
        stat, name = file.stat(), file.relative_to(self._source.root.resolve()).as_posix()
        return _read(file, name, stat.st_mtime_ns, stat.st_size)

    def _path(
        self, raw: dict[str, Any], key: str, place: Place, *, is_folder: bool
    ) -> tuple[Path, str] | None:
        """With how a message about it starts."""
        name = raw.get(key)
        if not isinstance(name, str) or not name:
            return None
        where = f'{place._replace(line=line_of(raw, [key], place.line))}: {key} "{name}"'
        try:
            path = inside(self._source.root, self._source.folder / name)
            exists = path.is_dir() if is_folder else path.is_file()
        except (Escape, ValueError, OSError):
            raise SuiteError(f"{where} is outside the suite; move it in") from None
        if not exists:
            kind = "folder" if is_folder else "file"
            raise SuiteError(f"{where} is not a {kind}; give its path from the case file")
        return path, where


def _start(data: dict[str, Any]) -> Start:
    """The order of the keys counts in the fingerprint, as an agent can see it."""
    return Start(frozen(data), digest(json.dumps(data, default=str).encode()))


@functools.lru_cache(32)
def _read(file: Path, name: str, *_version: int) -> Start:
    """Many case files may name one large state."""
    if file.suffix.lower() == ".json":
        # Our own reader is far slower, as it keeps lines. It is only needed to say what is wrong.
        with contextlib.suppress(ValueError, RecursionError):
            content = read_bytes(file, name, limits.STATE_BYTES)
            if isinstance(data := json.loads(content, object_pairs_hook=_mapping), dict):
                return _start(data)
    documents = read_documents(file, name)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise SuiteError(f"{name}: is not one mapping; write the state like {{orders: ...}}")
    return _start(parsed(documents[0]))


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping
