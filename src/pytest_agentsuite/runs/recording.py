"""Collecting a run's results: in memory without their answers, and on disk with them."""

import contextlib
import dataclasses
import json
import math
import threading
from collections.abc import Iterable
from pathlib import Path

from pytest_agentsuite import storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.statistics import spend
from pytest_agentsuite.records.result import Brief, Key, is_worse
from pytest_agentsuite.records.run import Run, Sources
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.storage import layout, runs


def check_writable(folder: Path) -> None:
    try:
        storage.check_writable(folder)
    except OSError as error:
        raise _unwritable(folder, error) from None


def _unwritable(folder: Path, error: OSError) -> SuiteError:
    return SuiteError(f"cannot write to {folder}: {error.strerror}; make it writable")


class Recorder:
    """Safe to use from any thread."""

    def __init__(
        self, root: Path, run: Run, sources: Sources, folder: Path | None, done: dict[Key, Brief]
    ) -> None:
        """``folder`` and ``done`` are those of a run that is being resumed."""
        self.briefs = dict(done)
        self.fault: str | None = None
        self._run = run
        self._lock = threading.Lock()
        self._closed = False
        self._ahead: set[Key] = set()
        try:
            self.folder = folder or layout.new_folder(root)
            run.id = self.folder.name
            if not folder:
                runs.write_sources(self.folder, sources)
            with (self.folder / layout.WRITTEN).open("a", encoding="ascii") as written:
                written.writelines(f"{json.dumps(name)}\n" for name in sources.outputs)
            # First as unfinished, which is what stays if the process dies.
            runs.write_run(self.folder, run)
            self.journal = self.folder / layout.SPENDING
            self.journal.touch()
            self.ledger = Ledger(None, str(self.journal))
            stored = runs.read_briefs(self.folder)
            self._dropped = {key: brief for key, brief in stored.items() if key not in done}
            # The journal lacks what a remote worker, or the first release, has spent.
            tokens, cost = spend(stored.values())
            known_tokens, known_cost = self.ledger.spent()
            self.ledger.add(
                tokens and max(0, tokens - known_tokens),
                cost and max(0, round(cost - known_cost, 6)),
            )
            self._rows = runs.RowWriter(self.folder)
            if folder:
                self._rows.keep_only(set(done))
        except OSError as error:
            raise _unwritable(root / layout.RESULTS, error) from None

    def record(self, brief: Brief, row: str, ahead: bool = False) -> None:
        """Of two results the worse stands. One from ``ahead`` of its turn yields to pytest's."""
        with self._lock:
            key = brief.key
            earlier = None if key in self._ahead else self.briefs.get(key)
            if ahead and key in self.briefs:
                return
            (self._ahead.add if ahead else self._ahead.discard)(key)
            if self._closed or (earlier and not is_worse(brief.outcome, earlier.outcome)):
                return
            if (dropped := self._dropped.get(key)) and (dropped.tokens or dropped.cost):
                # A case that runs again keeps what it spent before the resume.
                tokens, cost = spend([dropped, brief])
                brief = dataclasses.replace(brief, tokens=tokens, cost=cost)
                row = storage.encode(json.loads(row) | {"tokens": tokens, "cost": cost})
            self.briefs[key] = brief
            try:
                if not self.fault:
                    self._rows.append(key, row)
            except OSError as error:
                self._note(error)

    def snapshot(self) -> list[Brief]:
        with self._lock:
            return list(self.briefs.values())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            tokens, cost = (
                None if math.isnan(total) else max(0, round(total - (in_rows or 0), 6))
                for total, in_rows in zip(
                    self.ledger.spent(), spend(self.briefs.values()), strict=True
                )
            )
            self._run.other_tokens = None if tokens is None else round(tokens)
            self._run.other_cost = cost
            try:
                self._rows.close()
            except OSError as error:
                self._note(error)

    def write_run(self) -> None:
        try:
            runs.write_run(self.folder, self._run)
        except OSError as error:
            self._note(error)

    def _note(self, error: OSError) -> None:
        self.fault = self.fault or f"cannot write the results: {error.strerror}"


_SLOW = 0.05
"""Seconds. The order of quicker cases makes no difference worth a reshuffle."""


def read_durations(cache: Path | None) -> dict[str, float]:
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads((cache / "durations.json").read_bytes()) if cache else {}
        return {name: float(seconds) for name, seconds in stored.items()}
    return {}


def write_durations(cache: Path | None, briefs: Iterable[Brief]) -> None:
    known = read_durations(cache)
    measured = {str(s.key): s.duration * s.tries for s in briefs if s.tries}
    slow = {name: round(took, 2) for name, took in (known | measured).items() if took >= _SLOW}
    if cache and slow != known:
        # No lock: a damaged file is read as empty, which only changes the order of the cases.
        with contextlib.suppress(OSError):
            (cache / "durations.json").write_text(storage.encode(slow), "ascii")
