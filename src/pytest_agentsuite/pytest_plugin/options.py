"""Our command-line options, and the orders that the controller makes of them for workers."""

import contextlib
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Brief, Key
from pytest_agentsuite.records.run import Baseline, Trials
from pytest_agentsuite.redact import Redactor, credentials
from pytest_agentsuite.runs.sources import is_code
from pytest_agentsuite.storage.layout import SOURCES, WRITTEN
from pytest_agentsuite.system.git import top_of
from pytest_agentsuite.wording import inert


@dataclass(frozen=True)
class Options:
    baseline: str | None
    save_as: str | None
    agents: list[str]
    seed: int | None
    trials: Trials | None
    confirm: bool
    replay: Literal["only", "auto"] | None
    blame: bool
    concurrency: int
    shard: tuple[int, int] | None
    resume: str | None
    """Empty for the latest run."""
    paths: list[str]
    """The path arguments, as typed."""
    keep_failed: bool = False


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except SuiteError as error:
        redactor = Redactor(credentials(os.environ))
        raise pytest.UsageError(*(inert(redactor.text(p)) for p in error.problems)) from None


def read_options(config: pytest.Config) -> Options:
    given = config.option
    options = Options(
        baseline=given.agentsuite_baseline,
        save_as=given.agentsuite_save_baseline,
        agents=given.agentsuite_agent or [],
        seed=given.agentsuite_seed,
        trials=given.agentsuite_trials,
        confirm=given.agentsuite_confirm,
        replay=given.agentsuite_replay,
        blame=bool(given.agentsuite_blame),
        concurrency=given.agentsuite_concurrency,
        shard=_shard(given.agentsuite_shard),
        resume=given.agentsuite_resume,
        paths=list(config.args) if config.args_source == config.ArgsSource.ARGS else [],
        keep_failed=bool(given.agentsuite_keep_failed),
    )
    for name, value in (("baseline", options.baseline), ("save-baseline", options.save_as)):
        if value == "":
            raise SuiteError(f"--{name} is empty; give a name, like --{name}=main")
    if options.save_as and options.save_as.startswith("git:"):
        raise SuiteError("--save-baseline cannot write to git:REF; give a name or a .json path")
    for name, number in (("trials", options.trials), ("concurrency", options.concurrency)):
        if isinstance(number, int) and number < 1:
            raise SuiteError(f"--agentsuite-{name} is {number}; give 1 or more")
    if options.confirm and not options.baseline:
        raise SuiteError("--agentsuite-confirm reruns regressions, and so needs --baseline; add it")
    if options.replay and not options.baseline:
        raise SuiteError("--agentsuite-replay reads a baseline's transcripts; add --baseline")
    if options.blame and not options.baseline:
        raise SuiteError("--agentsuite-blame explains regressions, and so needs --baseline; add it")
    if options.blame and options.replay == "only":
        raise SuiteError(
            "--agentsuite-blame makes live calls, which --agentsuite-replay=only forbids; "
            "use --agentsuite-replay=auto, or remove one of them"
        )
    if config.getoption("usepdb", False):
        # Other cases would run on, and time out, while the debugger holds one.
        options = replace(options, concurrency=1)
    if options.concurrency > 1 and config.getoption("dist", "no") == "each" and given.tx:
        raise SuiteError(
            "--dist=each runs every case on every worker, but --agentsuite-concurrency runs each "
            "case once; remove one of them"
        )
    return options


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SuiteError(f'--agentsuite-shard is "{text}"; give K/N with K from 1 to N, like 2/3')
    return int(match[1]), int(match[2])


_WRITING = {"open": 0, "os.rename": 1, "sqlite3.connect": 0}
"""Audit events, and which of their arguments is the file."""


@dataclass
class Orders:
    seed: int
    trials: Trials
    baseline: Baseline | None
    done: dict[Key, Brief] = field(default_factory=dict)
    """What an interrupted run had finished."""
    durations: dict[str, float] = field(default_factory=dict)
    """Seconds that the slow cases took last time, by ``id[agent]``."""
    workers: int = 1
    ledger: str | None = None
    """The journal of spending in the run's folder, which workers on this machine share."""
    spent: tuple[int | None, float | None] = (0, 0)
    """The tokens and dollars in it when a resumed run starts."""
    failures: str | None = None
    """The file in which they count failures for ``-x``."""
    kept: str | None = None
    """The folder for the workspaces of attempts that do not pass."""

    def note_writes(self, root: Path) -> tuple[Callable[[], None], Callable[[], None]]:
        """Note the project's files that this process writes.

        A resume or a merge must not mistake them for edits. Existing code always counts as edited.
        Returns a function to call after each case, and one that stops the noting.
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


def deal(groups: Sequence[str | None], workers: int) -> list[int]:
    """Choose a worker for each item: the one with the fewest so far. A group stays together."""
    sizes, loads = Counter(groups), [0] * workers
    homes: dict[str | None, int] = {}
    chosen = []
    for group in groups:
        if group is None or group not in homes:
            homes[group] = loads.index(min(loads))
            loads[homes[group]] += 1 if group is None else sizes[group]
        chosen.append(homes[group])
    return chosen


def _stamp(database: str) -> list[tuple[int, int]]:
    """Changes when the database does. Reading one may create an empty write-ahead log."""
    found = []
    for path in (database, f"{database}-wal"):
        with contextlib.suppress(OSError):
            found.append(os.stat(path))
    return [(stat.st_mtime_ns, stat.st_size) for stat in found if stat.st_size]
