"""Building the Python environments that fixtures name. Each is built once, and then only copied."""

import shutil
import sys
from pathlib import Path

from pytest_agentsuite.cases.bug_fixture import Environment, cache
from pytest_agentsuite.errors import AgentFailure, Unverifiable, require_extra
from pytest_agentsuite.storage import locked
from pytest_agentsuite.system import deadline, process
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
    kept, draft = entry / "ready", entry / "draft"
    # The interpreter is a link, so one that was uninstalled since does not exist either.
    if python_in(kept).exists():
        return kept
    with locked(entry):
        if failure := _failures.get(entry):
            raise Unverifiable(str(failure), failure.detail)
        if not python_in(kept).exists():
            try:
                remove_tree(draft)
                _build(environment, draft)
                remove_tree(kept)
                draft.rename(kept)  # Only now, so that a killed run leaves nothing half built.
            except Unverifiable as error:
                _failures[entry] = error
                raise
            finally:
                remove_tree(draft)
    return kept


def copy_to(environment: Environment, target: Path) -> None:
    """Whole files, as an edit to a hard link would reach the cache."""
    shutil.copytree(built(environment), target, symlinks=True)


def _build(environment: Environment, folder: Path) -> None:
    python = environment.python or sys.executable
    made = _uv(environment, "venv", "--relocatable", "--no-project", "--python", python, folder)
    if made.code:
        remedy = f"put Python {python} on PATH, or correct python"
        raise _failure(environment, made, "has no interpreter", remedy)
    # With no pip of its own, an agent's "pip install" would go to the next one on PATH.
    wanted = "\n".join(["pip", *environment.install])
    install = ("pip", "install", "--compile-bytecode", "--python", python_in(folder), "-r", "-")
    dated = ("--exclude-newer", f"{environment.as_of}T23:59:59Z") if environment.as_of else ()
    done = _uv(environment, *install, *dated, stdin=wanted)
    if done.code and dated and _NO_DATES in done.stderr:
        done = _uv(environment, *install, stdin=wanted)
    if done.code:
        raise _failure(environment, done, "cannot be built", "correct its install or python")


def _uv(environment: Environment, *arguments: str | Path, stdin: str = "") -> process.Completed:
    require_extra("environments")
    from uv import find_uv_bin

    argv = [find_uv_bin(), "--color", "never", *map(str, arguments)]
    try:
        return process.run_within(_BUILD_SECONDS, argv, environment.folder, stdin=stdin)
    except deadline.TimedOut:
        problem = f"no end after {_BUILD_SECONDS} s"
    except AgentFailure as error:
        problem = f"uv {error}"
    raise Unverifiable(f"{environment.label} cannot be built: {problem}; check the package index")


def _failure(
    environment: Environment, done: process.Completed, problem: str, remedy: str
) -> Unverifiable:
    return Unverifiable(f"{environment.label} {problem}; {remedy}", done.stdout + done.stderr)
