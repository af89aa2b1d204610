"""Writing and reading the files of a run."""

import contextlib
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pytest_agentsuite import storage
from pytest_agentsuite.errors import SuiteError, describe
from pytest_agentsuite.records.result import Brief, Key, Result
from pytest_agentsuite.records.run import Delta, Run
from pytest_agentsuite.records.sources import Sources
from pytest_agentsuite.storage import layout
from pytest_agentsuite.storage.formats import (
    brief_from,
    check_format,
    figures,
    result_from,
    stored,
    validated,
    versions_data,
)
from pytest_agentsuite.storage.layout import ROWS, RUN, SOURCES, WRITTEN

T = TypeVar("T")

FORMAT = 1
DAMAGE = (OSError, ValueError, TypeError, KeyError, RecursionError)
"""What reading a damaged file can raise."""


def is_shard(folder: Path) -> bool:
    return read_run(folder).shard is not None


def find_shards(root: Path, cwd: Path, name: str) -> list[Path]:
    """The shards anywhere under the named folder, or else the named run."""
    found = [] if Path(name, RUN).exists() else sorted(Path(name).rglob(RUN))
    # Beside its shards a folder may hold an earlier merge, or the run of a git:REF.
    shards = [file.parent for file in found if is_shard(file.parent)]
    return shards or [layout.find_run(root, cwd, name)]


class RowWriter:
    """Appends rows with no buffer, so that a killed run keeps all that it had finished."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ROWS
        self._file = self._path.open("ab", buffering=0)
        self._size = self._file.seek(0, os.SEEK_END)
        self._spans = _spans(folder)

    def append(self, key: Key, row: str) -> None:
        """A later row for the same key replaces the earlier one."""
        line = memoryview(f"{row}\n".encode())
        start, length = self._size, len(line)
        while line:
            written = self._file.write(line)
            self._size += written
            line = line[written:]
        self._spans[key] = start, length

    def keep_only(self, keys: set[Key]) -> None:
        """Drop the other rows, and a last one that a kill cut short."""
        self._rewrite([key for key in self._spans if key in keys])

    def close(self) -> None:
        """Leave the rows sorted, so that they read the same whatever order they ran in."""
        try:
            ordered = sorted(self._spans, key=lambda key: (key.agent, key.case))
            whole = sum(length for _, length in self._spans.values()) == self._size
            if ordered != list(self._spans) or not whole:
                self._rewrite(ordered)
        finally:
            self._file.close()

    def _rewrite(self, keys: list[Key]) -> None:
        spans, self._spans, self._size = self._spans, {}, 0

        def lines() -> Iterator[bytes]:
            with self._path.open("rb") as old:
                for key in keys:
                    start, length = spans[key]
                    self._spans[key] = self._size, length
                    self._size += length
                    old.seek(start)
                    yield old.read(length)

        self._file.close()
        storage.replace(self._path, lines())
        self._file = self._path.open("ab", buffering=0)


def read_briefs(folder: Path) -> dict[Key, Brief]:
    return {brief.key: brief for brief, _ in _indexed(folder / ROWS, brief_from)}


def read_results(folder: Path) -> Iterator[Result]:
    """Each row in turn, with its answers. Only an unfinished run can hold a key twice."""
    return (result for result, _ in _indexed(folder / ROWS, result_from))


class Answers:
    """Looks up single results in a run, without holding its answers in memory.

    It serves as the `Transcripts` of a baseline that is a run.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / ROWS
        self._spans = _spans(folder)

    def get(self, key: Key) -> Result | None:
        return _row_at(self._path, self._spans.get(key))

    def text(self, version: str) -> str | None:
        return self._texts.get(version)

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        return read_texts(self._path.parent)


class Earlier:
    """Looks up what a run kept of its baseline's transcripts. Damage shows only as a `problem`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / layout.BEFORE
        self._spans: dict[Key, tuple[int, int]] = {}
        self._problems: dict[Key, str] = {}
        self._damage: str | None = None
        try:
            with _reading(self._path):
                for (key, problem), span in _indexed(self._path, _key_and_problem):
                    if problem:
                        self._problems[key] = problem
                    else:
                        self._spans[key] = span
        except SuiteError as error:
            self._damage = str(error)

    def get(self, key: Key) -> Result | None:
        try:
            return _row_at(self._path, self._spans.get(key))
        except SuiteError as error:
            self._problems[key] = str(error)
            return None

    def problem(self, key: Key) -> str | None:
        """Why a transcript that should be there could not be used, with the remedy."""
        return None if self.get(key) else self._problems.get(key, self._damage)


def _key_and_problem(row: dict[str, Any]) -> tuple[Key, str]:
    return Key(row["case"], row["agent"]), str(row.get("problem", ""))


def _row_at(path: Path, span: tuple[int, int] | None) -> Result | None:
    if span is None:
        return None
    with _reading(path), path.open("rb") as file:
        file.seek(span[0])
        return result_from(json.loads(file.read(span[1])))


def write_texts(folder: Path, texts: dict[str, str]) -> None:
    if texts:
        content = json.dumps(texts, indent=2, sort_keys=True)
        storage.replace(folder / layout.TEXTS, [f"{content}\n".encode()])


def read_texts(folder: Path) -> dict[str, str]:
    path = folder / layout.TEXTS
    with _reading(path):
        return validated(dict[str, str], json.loads(path.read_bytes())) if path.exists() else {}


def _spans(folder: Path) -> dict[Key, tuple[int, int]]:
    """The start and the length of each row."""
    return {brief.key: span for brief, span in _indexed(folder / ROWS, brief_from)}


def _indexed(
    path: Path, convert: Callable[[dict[str, Any]], T]
) -> Iterator[tuple[T, tuple[int, int]]]:
    start = 0
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return  # The run was killed as it wrote this row, whose case is then unfinished.
            try:
                converted = convert(json.loads(line))
            except DAMAGE as error:
                raise SuiteError(
                    f"{path}:{number}: the row is corrupt ({describe(error)}); run the suite again"
                ) from None
            yield converted, (start, len(line))
            start += len(line)


def run_data(run: Run) -> dict[str, Any]:
    """All of ``run.json`` but its changes."""
    head = dataclasses.asdict(dataclasses.replace(run, changes=[]))
    del head["changes"]
    head["versions"] = versions_data(run.versions)
    if run.baseline:
        head["baseline"]["versions"] = versions_data(run.baseline.versions)
        if not run.baseline.census:
            del head["baseline"]["census"]
    return {"format": FORMAT, **head}


def change_data(delta: Delta) -> dict[str, Any]:
    data = stored(delta, "case", "agent", "area", "change", "reason", "edited")
    data["before"] = delta.before and (
        stored(delta.before, *_BEFORE) | figures(delta.before, "per_attempt", "accepted")
    )
    if delta.before and delta.before.recorded:
        data["before"]["recorded"] = delta.before.recorded._asdict()
    if delta.before and delta.before.spent_on:
        data["before"]["spent_on"] = delta.before.spent_on
    if delta.before and delta.before.setups:
        data["before"]["setups"] = [setup._asdict() for setup in delta.before.setups]
    return data


_BEFORE = ("area", "outcome", "passes", "attempts", "definition", "tokens", "cost")


def write_run(folder: Path, run: Run) -> None:
    changes = map(change_data, run.changes)
    storage.replace(folder / RUN, storage.document(run_data(run), {"changes": changes}))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise SuiteError(
            f"{path}: cannot be read ({describe(error)}); run the suite again"
        ) from None


def read_run(folder: Path) -> Run:
    """Read a stored run. One that never finished has no changes, and has not passed."""
    path = folder / RUN
    with _reading(path):
        data = json.loads(path.read_bytes())
        check_format(data, str(path), FORMAT)
        for change in data["changes"]:
            key = {"case": change["case"], "agent": change["agent"]}
            change.update(now=None, before=change["before"] and key | change["before"])
        run = validated(Run, data)
    briefs = read_briefs(folder)
    for delta in run.changes:
        delta.now = briefs.get(delta.key)
    if run.finished and len(run.briefs) != sum(metrics.cases for metrics in run.metrics.values()):
        raise SuiteError(f"{folder / ROWS}: has lost some of its rows; run the suite again")
    return run


def write_sources(folder: Path, sources: Sources) -> None:
    storage.replace(folder / SOURCES, [storage.encode(vars(sources)).encode()])


def read_sources(folder: Path) -> Sources | None:
    """None for a run of the first release, which has no such record."""
    path, written = folder / SOURCES, folder / WRITTEN
    if not path.exists():
        return None
    with _reading(path):
        sources = validated(Sources, json.loads(path.read_bytes()))
        lines = written.read_bytes().split(b"\n")[:-1] if written.exists() else []
        sources.outputs += map(json.loads, lines)
    return sources


def read_finished_run(folder: Path) -> Run:
    run = read_run(folder)
    if not run.finished:
        raise SuiteError(
            f"{folder}: the run never finished; finish it with --agentsuite-resume={folder.name}"
        )
    return run


def mark_in_use(folder: Path) -> contextlib.ExitStack:
    """Keep other sessions from pruning a run, until what this gives is closed.

    It is the lock of `storage.locked`, without an import that every run would pay for.
    """
    held = contextlib.ExitStack()
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return held
