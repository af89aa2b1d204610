"""What the commands share: printing, new files, and opening and judging stored runs."""

import argparse
import functools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.saving import Saved
from pytest_agentsuite.records.result import TESTS, Result
from pytest_agentsuite.records.run import Baseline, Run
from pytest_agentsuite.redact import Redactor, credentials
from pytest_agentsuite.reports import summary
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.baselines import Shelf, save_run
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.wording import inert


def say(lines: Iterable[str], secrets: Iterable[str] = ()) -> None:
    """Print lines that may quote the user's files."""
    redactor = Redactor([*credentials(os.environ), *secrets])
    for line in lines:
        print(inert(redactor.text(line)), flush=True)


def create(path: Path, text: str) -> bool:
    """False if something has that name, be it a broken symlink. Never leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(text.encode())
    except BaseException:
        path.unlink()
        raise
    return True


def add_run_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", metavar="DIR", help="the run's folder (default: the latest run)")


def suite_root() -> Path:
    """The nearest folder with a configuration or results, without loading any of the suite."""
    from pytest_agentsuite.suite.config import NAMES, own_folders

    here = Path.cwd()
    for folder in own_folders(here):
        is_configured = any((folder / name).exists() for name in NAMES)
        if is_configured or layout.runs_in(folder / layout.RESULTS):
            return folder
    return here


def run_folder(name: str | None) -> Path:
    return layout.find_run(suite_root(), Path.cwd(), name)


def shelf_for(name: str) -> Shelf:
    """Only a baseline's name needs pytest, which knows where the cache is."""
    if name.lower().endswith(".json"):
        return Shelf(suite_root(), Path.cwd(), None)
    return _suite_shelf(Path.cwd())


@functools.cache
def _suite_shelf(cwd: Path) -> Shelf:
    from pytest_agentsuite.pytest_plugin.standalone import open_suite

    return open_suite([TESTS]).shelf


def save(name: str, run: Run, gated: Baseline | None, began: str) -> tuple[Saved, list[str]]:
    """Save a stored run. ``began`` is the id of the run that gave its results."""
    shelf = shelf_for(name)
    existing = shelf.check_writable(name)
    if not existing and gated and gated.against.is_stored and run.coverage.left_out:
        # A run stores the baseline's entries only for its own cases. A new baseline needs all.
        is_file = gated.name.lower().endswith(".json")
        source = str(suite_root() / gated.source) if is_file else gated.name
        try:
            gated = shelf_for(source).read(source)
        except SuiteError as error:
            raise SuiteError(
                f'a partial run starts a new baseline from "{gated.name}", but {error}'
            ) from None
    # A gated run lists the cases that were gone. Any other that it lacks may have been added since.
    late = gated is not None or bool(existing and (existing.run or "") > began)
    return save_run(shelf, name, run, gated, late=late)


def store(run: Run, results: Iterable[Result], folder: Path) -> None:
    """Write a concluded run, giving each row the change that the run found."""
    changes = {delta.key: delta.change for delta in run.changes}
    run.id = folder.name
    rows = runs.RowWriter(folder)
    try:
        for result in results:
            result.brief.change = changes[result.brief.key]
            rows.append(result.brief.key, encode_row(result))
    finally:
        rows.close()
    runs.write_run(folder, run)


def show(run: Run, *more: summary.Line, folder: Path | None = None) -> int:
    """Print the summary, and give the exit status that the gate would."""
    width = shutil.get_terminal_size().columns
    print(f" {summary.title(run)} ".center(width, "="))
    for line in (*summary.summarise(run, width), *more):
        print(line.text)
    if folder:
        print(f"results in {os.path.relpath(folder)}")
        if os.environ.get("GITHUB_ACTIONS") == "true":
            from pytest_agentsuite.reports.github import publish

            print(*publish(run, folder, suite_root()), sep="\n")
    return 0 if run.verdict.passed else 1
