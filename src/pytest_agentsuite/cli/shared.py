"""What the commands share: printing, new files, and finding the suite from the current folder."""

import argparse
import functools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from pytest_agentsuite.records.run import Run
from pytest_agentsuite.redact import Redactor, credentials
from pytest_agentsuite.reports.summary import summarise
from pytest_agentsuite.reports.view import Line, View
from pytest_agentsuite.storage import layout
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.wording import inert


def say(lines: Iterable[str], secrets: Iterable[str] = ()) -> None:
    """Print lines that may quote the user's files."""
    redactor = Redactor([*credentials(os.environ), *secrets])
    for line in lines:
        print(inert(redactor.text(line)), flush=True)


def create(path: Path, text: str) -> bool:
    """Write a new file, whole or not at all. False if the name is taken, even by a broken link."""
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
    """Where to find this baseline. Only for a name is pytest started, to locate its cache."""
    if layout.is_baseline_path(name):
        return Shelf(suite_root(), Path.cwd(), None)
    return _suite_shelf(Path.cwd())


@functools.cache
def _suite_shelf(cwd: Path) -> Shelf:
    from pytest_agentsuite.pytest_plugin.startup import open_suite

    return open_suite().shelf


def show(run: Run, *more: Line, folder: Path, is_kept: bool = True) -> int:
    """Print the summary, and give the exit status that the gate would."""
    view = View(run, folder, suite_root())
    width = shutil.get_terminal_size().columns
    print(f" {view.title} ".center(width, "="))
    for line in (*summarise(view, width), *more):
        print(line.text)
    if is_kept:
        print(f"results in {os.path.relpath(folder)}")
        if os.environ.get("GITHUB_ACTIONS") == "true":
            from pytest_agentsuite.reports.github import publish

            print(*publish(view), sep="\n")
    return 0 if run.verdict.passed else 1
