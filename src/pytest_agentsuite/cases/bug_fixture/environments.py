"""Building the Python environments that fixtures name. Each is built once, and then only copied."""

import contextlib
import os
import re
import shutil
import sys
import uuid
from pathlib import Path

from pytest_agentsuite.cases.bug_fixture import Environment, cache
from pytest_agentsuite.errors import Unverifiable, require_extra
from pytest_agentsuite.redact import MASK
from pytest_agentsuite.storage import locked
from pytest_agentsuite.system import process
from pytest_agentsuite.system.workspace import remove_tree

_BUILD_SECONDS = 1800
_NO_DATES = "missing an upload date"
"""What uv says of an index that does not tell when a file was published."""

_failures: dict[Path, Unverifiable] = {}
"""So that a process tries each build once, and not again for every fixture that needs it."""


def python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def built(environment: Environment) -> Path:
    """Its folder in the cache, which nothing may run in. Raises `Unverifiable` with the log."""
    entry = cache("environments") / environment.cache_key
    # A name of its own, as the uv of a killed run may still be writing to that run's draft.
    kept, draft = entry / "ready", entry / f"draft-{uuid.uuid4().hex[:8]}"
    # The interpreter is a link, so one that was uninstalled since does not exist either.
    if python_in(kept).exists():
        return kept
    with locked(entry):
        if failure := _failures.get(entry):
            raise Unverifiable(str(failure), failure.detail)
        if not python_in(kept).exists():
            try:
                for old in entry.glob("draft*"):
                    remove_tree(old)
                _build(environment, draft)
                remove_tree(kept)
                draft.rename(kept)  # Only now, so that a killed run leaves nothing half built.
            except Unverifiable as error:
                _failures[entry] = error
                raise
            finally:
                remove_tree(draft)
    return kept


def modules_of(python: Path) -> frozenset[str]:
    """The names that can be imported from the packages of this interpreter's environment."""
    installed = python.parent.parent.glob("lib/*/site-packages/*")
    return frozenset(path.name.partition(".")[0] for path in installed)


def copy_to(environment: Environment, target: Path) -> None:
    """Whole files, as an edit to a hard link would reach the cache."""
    shutil.copytree(built(environment), target, symlinks=True)


def _build(environment: Environment, folder: Path) -> None:
    python = environment.python or sys.executable
    made = _uv(environment, "venv", "--relocatable", "--no-project", "--python", python, folder)
    if made.code:
        remedy = (
            "correct python" if "/" in python else f"put Python {python} on PATH, or correct python"
        )
        raise _failure(environment, made, "has no interpreter", remedy)
    # With no pip of its own, an agent's "pip install" would go to the next one on PATH.
    wanted = "\n".join(["pip", *environment.install])
    install = ["pip", "install", f"--python={python_in(folder)}", "-r", "-"]
    # With links, an agent's edit could reach uv's cache. And uv keeps the wheel that it has
    # built from a folder even when the sources change.
    install += ("--link-mode=copy", *["--no-cache"] * environment.installs_a_folder)
    dated = ("--exclude-newer", f"{environment.as_of}T23:59:59Z") if environment.as_of else ()
    done = _uv(environment, *install, *dated, stdin=wanted)
    if done.code and dated and _NO_DATES in done.stderr:
        done = _uv(environment, *install, stdin=wanted)
    if done.code:
        remedy = "correct its install or python, or check the package index"
        raise _failure(environment, done, "cannot be built", remedy)
    # Or else each copy would compile what it imports. uv's own option fails on Python 3.6.
    with contextlib.suppress(process.CutShort):
        argv = [str(python_in(folder)), "-I", "-m", "compileall", "-qq", "-j0", "lib"]
        process.run_within(_BUILD_SECONDS, argv, folder)


def for_uv() -> dict[str, str]:
    """Variables with which uv finds our own Python too. It passes over virtual environments."""
    ours = os.path.dirname(os.path.realpath(sys.executable))
    return {"PATH": f"{process.search_path()}{os.pathsep}{ours}"}


def _uv(environment: Environment, *arguments: str | Path, stdin: str = "") -> process.Completed:
    require_extra("environments")
    from uv import find_uv_bin

    argv = [find_uv_bin(), "--color", "never", *map(str, arguments)]
    try:
        env = for_uv()
        return process.run_within(_BUILD_SECONDS, argv, environment.folder, stdin=stdin, env=env)
    except process.CutShort as error:
        problem = f"cannot be built: uv {error}; check the package index"
        raise Unverifiable(f"{environment.label} {problem}", _log(error.detail)) from None


def _failure(
    environment: Environment, done: process.Completed, problem: str, remedy: str
) -> Unverifiable:
    return Unverifiable(f"{environment.label} {problem}; {remedy}", _log(done.stdout + done.stderr))


def _log(printed: str) -> str:
    """uv hides the password of a URL, but not its query, which may hold a token or a signature."""
    return re.sub(r"(https?://[^\s?]*\?)[^\s`)]+", rf"\1{MASK}", printed)
