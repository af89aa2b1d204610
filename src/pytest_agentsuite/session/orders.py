"""What the controller tells those who run the cases. A worker may be on another machine."""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_agentsuite.model.result import Key, Score
from pytest_agentsuite.model.run import Baseline, Entry, Versions
from pytest_agentsuite.store.runs import SOURCES, WRITTEN
from pytest_agentsuite.suite.repository import top_of
from pytest_agentsuite.suite.sources import is_code

_WRITING = {"open": 0, "os.rename": 1, "sqlite3.connect": 0}
"""Audit events, and which of their arguments is the file."""


@dataclass
class Orders:
    seed: int
    trials: int
    baseline: Baseline | None
    done: dict[Key, Score] = field(default_factory=dict)
    """What an interrupted run had finished."""
    durations: dict[str, float] = field(default_factory=dict)
    """Seconds that the slow cases took last time, by ``id[agent]``."""
    workers: int = 1
    ledger: str | None = None
    """The journal of spending in the run's folder, which workers on this machine share."""
    spent: tuple[float, float] = (0, 0)
    """The tokens and dollars in it when a resumed run starts."""
    failures: str | None = None
    """The file in which they count failures for ``-x``."""

    def note_writes(self, root: Path) -> tuple[Callable[[], None], Callable[[], None]]:
        """Note the project's files that this process writes.

        A resume or a merge must not take them for edits. Existing code always counts as edited.
        Gives a function to call after each case, and one that stops the noting.
        """
        folder = Path(self.ledger or "").parent
        journal = str(folder / WRITTEN)
        top, seen = f"{top_of(root) or root}{os.sep}", {journal, self.ledger}
        active = [True] if self.ledger and os.path.exists(self.ledger) else []
        # SQLite writes with no audit event, and a database that is only read is an input. So we
        # watch for a change, also in those that were opened before this, as at the agent's import.
        databases = {}
        with contextlib.suppress(OSError, ValueError):
            for name in json.loads((folder / SOURCES).read_bytes())["files"] if active else ():
                if name.endswith((".db", ".sqlite", ".sqlite3")):
                    databases[os.path.abspath(root / name)] = _stamp(str(root / name))

        def note(path: str) -> None:
            seen.add(path)
            if not (is_code(path) and os.path.exists(path)):
                name = os.path.relpath(path, root).replace(os.sep, "/")
                with contextlib.suppress(OSError), open(journal, "a", encoding="ascii") as file:
                    file.write(f"{json.dumps(name)}\n")

        def note_databases() -> None:
            for path, stamp in databases.copy().items():
                if path not in seen and _stamp(path) != stamp:
                    note(path)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event not in _WRITING or not active:
                return
            if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
                return
            with contextlib.suppress(OSError, TypeError, ValueError):
                path = os.path.abspath(os.fsdecode(args[_WRITING[event]]))
                if path.startswith(top) and path not in seen and "__pycache__" not in path:
                    if event == "sqlite3.connect":
                        databases.setdefault(path, _stamp(path))
                    else:
                        note(path)

        def stop() -> None:
            note_databases()
            active.clear()

        sys.addaudithook(audit)
        return note_databases, stop

    def to_wire(self) -> dict[str, Any]:
        return vars(self) | {
            "baseline": self.baseline
            and list(map(dataclasses.astuple, self.baseline.entries.values())),
            "done": json.dumps([dataclasses.asdict(score) for score in self.done.values()]),
        }

    @classmethod
    def from_wire(cls, wire: dict[str, Any]) -> "Orders":
        scores = [Score(**score) for score in json.loads(wire["done"])]
        entries = {e.key: e for e in (Entry(*fields) for fields in wire["baseline"] or ())}
        decoded: dict[str, Any] = {
            "baseline": None if wire["baseline"] is None else Baseline(entries, Versions()),
            "done": {score.key: score for score in scores},
        }
        return cls(**(wire | decoded))


def _stamp(database: str) -> list[tuple[int, int]]:
    """Changes when the database does. Reading one may create an empty write-ahead log."""
    found = []
    for path in (database, f"{database}-wal"):
        with contextlib.suppress(OSError):
            found.append(os.stat(path))
    return [(stat.st_mtime_ns, stat.st_size) for stat in found if stat.st_size]
