"""Where a suite keeps its runs and baselines, and finding a run by its name."""

import contextlib
import os
from datetime import datetime, timezone
from pathlib import Path

from pytest_agentsuite.errors import SuiteError

RESULTS = "results"
"""Under the suite's root. It holds one folder for each run."""
BASELINES = "baselines"
"""Under the suite's root. It holds the baselines that are committed."""

# The files in a run's folder.
RUN = "run.json"
ROWS = "results.jsonl"
SOURCES = "sources.json"
TEXTS = "texts.json"
"""The text behind each version that is a fingerprint, for this run and for its baseline."""
BEFORE = "before.jsonl"
"""The baseline's transcripts of the cases that changed, as rows."""
WRITTEN = "written.jsonl"
"""The project's files that the run wrote, one name a line."""
SPENDING = "spending.txt"
MERGED = "merged"
"""An empty file that marks a shard as merged."""


def cache() -> Path:
    """Where fetched commits and built environments are kept, for all of a user's suites."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home).absolute() / "agentsuite"


def is_baseline_path(name: str) -> bool:
    """A baseline is given either by a name, or by a path that ends in ``.json``."""
    return name.lower().endswith(".json")


def is_run_file(name: str) -> bool:
    """Whether we put a file of this name in a run's folder, or a draft of one."""
    name = name.removeprefix(".").removesuffix(".tmp")
    return name in (ROWS, RUN, SOURCES, TEXTS, BEFORE, WRITTEN, SPENDING, MERGED)


def began(run_id: str) -> float | None:
    """The time in a run's id, or None if the text is not a run's id."""
    with contextlib.suppress(ValueError):
        if run_id.startswith(("run-", "ref-")):
            return datetime.strptime(run_id[4:], "%Y%m%dT%H%M%S.%f%z").timestamp()
    return None


def new_folder(root: Path) -> Path:
    """Make ``results/run-<UTC timestamp>``. Such names sort by time."""
    (root / RESULTS).mkdir(exist_ok=True)
    while True:
        folder = root / RESULTS / f"run-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder


def runs_in(folder: Path) -> list[Path]:
    """The runs directly in a folder such as ``results/``, oldest first."""
    return sorted(path.parent for path in folder.glob(f"run-*/{RUN}"))


def named_run(root: Path, cwd: Path, name: str) -> Path | None:
    """The folder of the run that has this id or path, or that holds this file."""
    for folder in (cwd / name, root / RESULTS / name):
        folder = folder.parent if folder.name in (RUN, ROWS) else folder
        if (folder / RUN).is_file():
            return folder
    return None


def find_run(root: Path, cwd: Path, name: str | None, *, unpacked: bool = False) -> Path:
    """The named run, or the suite's latest if there is no name. Raises `SuiteError`.

    ``unpacked`` also finds what a CI artifact unpacks to: a run's files in the current folder,
    or a named folder of runs, of which the latest is taken.
    """
    if unpacked:
        given = Path(os.path.abspath(cwd / (name or "")))
        if (given / RUN).is_file() and (name or (given / ROWS).is_file()):
            return given
        if name and (stored := runs_in(given)):
            return stored[-1]
    if not name:
        if stored := runs_in(root / RESULTS):
            return stored[-1]
        raise SuiteError(f"there is no run in {root / RESULTS}; run pytest --agentsuite first")
    if folder := named_run(root, cwd, name):
        return folder
    raise SuiteError(f"{name}: is not a run; give a folder like {RESULTS}/run-<timestamp>")
