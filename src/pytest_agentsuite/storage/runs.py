"""A run's folder: ``results.jsonl``, appended as results arrive, and ``run.json``."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

from pytest_agentsuite.errors import SuiteError, describe
from pytest_agentsuite.records.result import Brief, Key, Result
from pytest_agentsuite.records.run import Delta, Run, Sources
from pytest_agentsuite.storage import files
from pytest_agentsuite.storage.formats import brief_from, check_format, result_from

T = TypeVar("T")

FORMAT = 1
ROWS = "results.jsonl"
RUN = "run.json"
SOURCES = "sources.json"
WRITTEN = "written.jsonl"
"""The project's files that the run wrote, one name a line."""
SPENDING = "spending.txt"
MERGED = "merged"
"""An empty file in a shard that has been merged."""


def is_our_file(name: str) -> bool:
    """Whether we put a file of this name in a run's folder, or a draft of one."""
    name = name.removeprefix(".").removesuffix(".tmp")
    return name in (ROWS, RUN, SOURCES, WRITTEN, SPENDING, MERGED)


def began(run_id: str) -> float | None:
    """The time in a run's id, or None if it is not an id of ours."""
    with contextlib.suppress(ValueError):
        if run_id.startswith(("run-", "ref-")):
            return datetime.strptime(run_id[4:], "%Y%m%dT%H%M%S.%f%z").timestamp()
    return None


def new_folder(root: Path) -> Path:
    """``results/run-<UTC timestamp>``. Such names sort by time."""
    (root / "results").mkdir(exist_ok=True)
    while True:
        folder = root / "results" / f"run-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder


def folders(root: Path) -> list[Path]:
    """The suite's stored runs, oldest first."""
    return sorted(path.parent for path in (root / "results").glob(f"run-*/{RUN}"))


def find_folder(root: Path, cwd: Path, name: str | None) -> Path:
    """The run with this path or id, or else the latest."""
    if not name:
        if stored := folders(root):
            return stored[-1]
        raise SuiteError(f"there is no run in {root / 'results'}; run pytest --agentsuite first")
    for folder in (cwd / name, root / "results" / name):
        folder = folder.parent if folder.name in (RUN, ROWS) else folder
        if (folder / RUN).is_file():
            return folder
    raise SuiteError(f"{name}: is not a run; give a folder like results/run-<timestamp>")


def is_shard(folder: Path) -> bool:
    return read_run(folder).shard is not None


class RowWriter:
    """Appends rows with no buffer, so that a killed run keeps all that it had finished."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ROWS
        self._file = self._path.open("ab", buffering=0)
        self._size = self._file.seek(0, os.SEEK_END)
        self._spans = {brief.key: span for brief, span in _indexed(folder, brief_from)}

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
        files.replace(self._path, lines())
        self._file = self._path.open("ab", buffering=0)


def read_briefs(folder: Path) -> dict[Key, Brief]:
    return {brief.key: brief for brief, _ in _indexed(folder, brief_from)}


def read_results(folder: Path) -> Iterator[Result]:
    """Each row in turn, answers and all. Only an unfinished run can hold a key twice."""
    return (result for result, _ in _indexed(folder, result_from))


class Answers:
    """Looks up single results in a run, without holding its answers in memory."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ROWS
        self._spans = {brief.key: span for brief, span in _indexed(folder, brief_from)}

    def get(self, key: Key) -> Result | None:
        if key not in self._spans:
            return None
        start, length = self._spans[key]
        with self._path.open("rb") as file:
            file.seek(start)
            return result_from(json.loads(file.read(length)))


def _indexed(
    folder: Path, convert: Callable[[dict[str, Any]], T]
) -> Iterator[tuple[T, tuple[int, int]]]:
    path, start = folder / ROWS, 0
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return  # The run was killed as it wrote this row, whose case is then unfinished.
            try:
                converted = convert(json.loads(line))
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                raise SuiteError(
                    f"{path}:{number}: the row is corrupt ({describe(error)}); run the suite again"
                ) from None
            yield converted, (start, len(line))
            start += len(line)


def run_data(run: Run) -> dict[str, Any]:
    """All of ``run.json`` but its changes."""
    head = dataclasses.asdict(dataclasses.replace(run, changes=[]))
    del head["changes"]
    return {"format": FORMAT, **head}


def change_data(delta: Delta) -> dict[str, Any]:
    before = delta.before
    return {
        "case": delta.case,
        "agent": delta.agent,
        "area": delta.area,
        "change": delta.change,
        "reason": delta.reason,
        "edited": delta.edited,
        "before": before and {key: getattr(before, key) for key in _BEFORE},
    }


_BEFORE = ("area", "outcome", "passes", "attempts", "definition", "tokens", "cost")


def write_run(folder: Path, run: Run) -> None:
    changes = map(change_data, run.changes)
    files.replace(folder / RUN, files.document(run_data(run), {"changes": changes}))


def read_run(folder: Path) -> Run:
    """The run as it was concluded. One that never finished has no changes, and has not passed."""
    from pydantic import TypeAdapter

    path = folder / RUN
    try:
        data = json.loads(path.read_bytes())
        check_format(data, str(path), FORMAT)
        for change in data["changes"]:
            key = {"case": change["case"], "agent": change["agent"]}
            change.update(now=None, before=change["before"] and key | change["before"])
        run = TypeAdapter(Run).validate_python(data)
    except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
        problem = describe(error).partition("\n")[0]
        raise SuiteError(f"{path}: cannot be read ({problem}); run the suite again") from None
    briefs = read_briefs(folder)
    for delta in run.changes:
        delta.now = briefs.get(delta.key)
    if run.finished and len(run.briefs) != sum(metrics.cases for metrics in run.metrics.values()):
        raise SuiteError(f"{folder / ROWS}: has lost some of its rows; run the suite again")
    return run


def write_sources(folder: Path, sources: Sources) -> None:
    files.replace(folder / SOURCES, [files.encode(vars(sources)).encode()])


def read_sources(folder: Path) -> Sources | None:
    """None for a run of the first release, which has no such record."""
    from pydantic import TypeAdapter

    path, written = folder / SOURCES, folder / WRITTEN
    if not path.exists():
        return None
    try:
        sources = TypeAdapter(Sources).validate_python(json.loads(path.read_bytes()))
        lines = written.read_bytes().split(b"\n")[:-1] if written.exists() else []
        sources.outputs += map(json.loads, lines)
    except (OSError, ValueError) as error:
        problem = describe(error).partition("\n")[0]
        raise SuiteError(f"{path}: cannot be read ({problem}); run the suite again") from None
    return sources


def read_finished_run(folder: Path) -> Run:
    run = read_run(folder)
    if not run.finished:
        raise SuiteError(
            f"{folder}: the run never finished; finish it with --agentsuite-resume={folder.name}"
        )
    return run
