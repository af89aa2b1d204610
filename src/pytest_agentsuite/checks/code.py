"""Checks that run the user's code: a Python function, or a program in the workspace."""

import contextlib
import inspect
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pytest_agentsuite.checks import answer, scores
from pytest_agentsuite.checks.evaluate import (
    Because,
    Mismatch,
    call_user,
    is_bool,
    reads,
    within_timeout,
)
from pytest_agentsuite.checks.observation import Observation, grading_of
from pytest_agentsuite.checks.patterns import Pattern, Search
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.parsing.validation import Data, Model, short_for
from pytest_agentsuite.records.values import as_text, normal
from pytest_agentsuite.system import process, user_code
from pytest_agentsuite.system.workspace import portable


class Function(Model):
    call: user_code.Target
    args: dict[str, Data] = {}
    min_score: scores.MinScore | None = None


def _cannot_be_called(wanted: Function, _: object) -> Iterator[str]:
    try:
        function = user_code.load(wanted.call)
        with contextlib.suppress(ValueError):  # A built-in may have no signature.
            inspect.signature(function).bind(None, **wanted.args)
    except Unverifiable as error:
        yield str(error)
    except TypeError as error:
        yield f"{user_code.name_of(wanted.call)} must take (seen, **args): {error}"


def _function_doubts(wanted: Function, _: object) -> Iterator[str]:
    return scores.doubts(wanted.min_score)


@reads("answer", "calls", "workspace", "code", problems=_cannot_be_called, doubts=_function_doubts)
def python(seen: Observation, function: Annotated[Function, short_for("call")]) -> Any:
    try:
        returned = call_user(seen, lambda: user_code.load(function.call)(seen, **function.args))
    except Mismatch as failed:
        failed.score = None if function.min_score is None else 0.0
        raise
    if function.min_score is not None:
        return _scored(returned, function.min_score, user_code.name_of(function.call))
    if scores.is_number(returned):
        raise Unverifiable(
            f"the check returned a {type(returned).__name__}; if that is a score, give the check "
            "a min_score, else return True or False"
        )
    return returned


def _scored(returned: Any, min_score: float, name: str) -> Because:
    score = float(returned) if is_bool(returned) else scores.as_score(returned)
    if score is None:
        is_short = returned is None or scores.is_number(returned)
        raise Unverifiable(
            f"{name} returned {returned if is_short else f'a {type(returned).__name__}'}; "
            "with min_score, it must return a number from 0 to 1"
        )
    passed, words = scores.against(score, min_score)
    if not passed:
        raise Mismatch(f"{name} {words}", score=score)
    return Because(f"{name} {words}", score=score)


_HAS_PLACE = r"[\w-]\.\w+(:\d+|\(\d+[,)])"
_POSITION = re.compile(r"(?<=\w)(:\d+)+|(?<=\w)\(\d+(,\d+)?\)|\bline \d+")
_POINTER = re.compile(r"(\s|\x1b\[[\d;]*m)*(-->|[┌╭,][─-])")
"""Starts a line that gives only the place of the message above it, as ruff and rustc print it."""
_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")


class Command(Model):
    run: placeholders.Command
    exit_code: int = 0
    contains: answer.Texts = []


class Linter(Model):
    run: placeholders.Command
    pattern: Pattern = _HAS_PLACE


def _command_doubts(wanted: Command, _: object) -> Iterator[str]:
    if wanted.run[0] in ("true", "echo") and not (wanted.contains or wanted.exit_code):
        yield f"{wanted.run[0]} always exits with 0, so it cannot fail; run a program that can"


@reads("answer", "workspace", "command", doubts=_command_doubts)
def command(seen: Observation, wanted: Annotated[Command, short_for("run")]) -> None:
    done = _run(seen, wanted.run, seen.workspace)
    output = done.stdout + done.stderr
    if done.code:
        _require_started(seen, wanted.run, done)
    if done.code != wanted.exit_code:
        instead = f", not {wanted.exit_code}" if wanted.exit_code else ""
        raise Mismatch(f"{' '.join(wanted.run)} {done.ending}{instead}", detail=output)
    answer.text_contains([output], wanted.contains, "its output")


def _require_started(seen: Observation, argv: list[str], done: process.Completed) -> None:
    """A program that is missing is an error, unless the agent was to write or keep it."""
    workspace, asked = seen.workspace.resolve(), as_text(seen.input)

    def is_agents(file: str) -> bool:
        return file in asked or any(os.path.lexists(f / file) for f in (workspace, seen.untouched))

    misplaced = process.misplaced(argv, grading_of(seen).root, workspace)
    scripts = [name for name in misplaced if name.endswith(_SCRIPTS) and not is_agents(name)]
    if fault := process.misplaced_fault(done, scripts):
        raise fault
    name, fault = done.lacked, process.start_fault(done)
    # If the command does not name it, a script did start, and it is that script which lacks it.
    if not (fault and name and os.path.basename(name) in " ".join(argv)):
        return
    if os.sep in name:
        by_agent = (workspace / name).resolve().is_relative_to(workspace)
    else:
        by_agent = is_agents(f"{name}.py") or is_agents(f"{name}/")
    if by_agent:
        raise Mismatch(f"{' '.join(argv)} did not start: {done.stderr.strip()}")
    raise fault


@reads("answer", "workspace", "command")
def no_new_warnings(seen: Observation, linter: Annotated[Linter, short_for("run")]) -> None:
    standing = Counter(_POSITION.sub("", line) for line in _warnings(seen, linter, seen.untouched))
    new = []
    for line in _warnings(seen, linter, seen.workspace):
        standing[_POSITION.sub("", line)] -= 1
        if standing[_POSITION.sub("", line)] < 0:
            new.append(line)
    if len(new) > 1:
        raise Mismatch(f"{new[0]} (and {len(new) - 1} more)", detail="\n".join(new))
    if new:
        raise Mismatch(new[0])


def _warnings(seen: Observation, linter: Linter, folder: Path) -> list[str]:
    done = _run(seen, linter.run, folder)
    output = portable(f"{done.stdout}\n{done.stderr}", folder)
    search = Search()
    lines = [
        normal(f"{above.strip()} {line.strip()}" if _POINTER.match(line) else line).strip()
        for above, line in itertools.pairwise(["", *output.splitlines()])
        if search.finds(linter.pattern, line)
    ]
    if done.code < 0 or (done.code and (not lines or "Traceback (most recent" in done.stderr)):
        raise Unverifiable(f"the linter {done.ending} without listing its warnings", output)
    return lines


def _run(seen: Observation, argv: list[str], folder: Path) -> process.Completed:
    values = process.placeholders(
        input=seen.input, workspace=folder, root=grading_of(seen).root, seed=seen.seed
    )
    filled = [placeholders.fill_text(argument, values) for argument in argv]
    done: process.Completed = within_timeout(
        seen, lambda: process.run(filled, folder, stdin=seen.text)
    )
    return done
