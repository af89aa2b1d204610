"""Running other programs, and killing all that they started."""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pytest_agentsuite import limits
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.workspace import Kit

_TREE = "AGENTSUITE_PROCESS_TREE"
# pytest's variables describe this session: they name the case, and would steer a nested pytest.
_SESSION_VARIABLES = ("PYTEST_CURRENT_TEST", "PYTEST_XDIST_", "PYTEST_ADDOPTS", "COV_CORE_")
_NEVER_STARTED = re.compile(
    r".*python[\w.]*: (?:No module named |Error while finding module .*?')([\w-]*).*"
    r"|.*python[\w.]*: can't open file .(.*).: .*"
    r"|.*\b(?:ba|da|z)?sh: (?:.*: )?(.*): (?:command )?not found"
    r"|.*\benv: [^\w./]?(.*?)\W?: No such file or directory"
).fullmatch
"""Matches the whole message of an interpreter that cannot find its program, and the name."""


@dataclass
class Completed:
    code: int
    """Negative when a signal ended it."""
    stdout: str
    stderr: str

    @property
    def ending(self) -> str:
        if self.code >= 0:
            return f"exited with {self.code}"
        return f"was killed by signal {-self.code} ({signal.strsignal(-self.code)})"

    @property
    def lacked(self) -> str | None:
        """The module, script or program that an interpreter did not find, if it says only that."""
        match = self.code and not self.stdout and _NEVER_STARTED(self.stderr[:1000].strip())
        return "".join(match.groups("")) if match else None


class CutShort(AgentFailure):
    """We ended a program that took too long or printed too much. The detail is its output."""


def start_fault(done: Completed) -> Unverifiable | None:
    """The error for a command whose interpreter lacked the program."""
    if done.lacked is None:
        return None
    said = done.stderr[:1000].strip()
    return Unverifiable(f"the command did not start: {said}; install it, or correct the command")


def misplaced(argv: Sequence[str], root: Path, workspace: Path) -> list[str]:
    """Arguments such as ``agent.py`` that may have been meant from the suite's root."""
    return [
        os.path.normpath(name)
        for name in argv[1:]
        if os.path.isfile(root / name) and not os.path.lexists(workspace / name)
    ]


def misplaced_fault(done: Completed, names: Sequence[str]) -> Unverifiable | None:
    """The error for a command that says that one of these `misplaced` files is missing."""
    for name in names:
        lines = (line.lower() for line in done.stderr.splitlines() if name in line)
        if any(re.search("no such file|cannot find|not found", line) for line in lines):
            return Unverifiable(
                f'the command runs in the workspace, which has no "{name}"; '
                f'write "{{rootdir}}/{name}"',
                done.stderr,
            )
    return None


def placeholders(*, input: Any, workspace: Path, root: Path, seed: int) -> dict[str, Any]:
    return {
        "input": input,
        "workspace": str(workspace),
        "rootdir": str(root),
        "python": sys.executable,
        "seed": seed,
    }


def search_path() -> str:
    """``PATH`` with the virtual environment's programs, even if it has not been activated."""
    return os.pathsep.join([os.getenv("PATH", os.defpath), os.path.dirname(sys.executable)])


def inherited() -> dict[str, str]:
    """Our variables, as another program is to get them."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(_SESSION_VARIABLES)}
    return kept | {"PATH": search_path()}


def variables(kit: Kit, own: Mapping[str, str]) -> dict[str, str]:
    """The variables to add for a program that works with this kit. Its ``own`` come last."""
    joined = {**kit.variables, **own}
    if kit.python:
        joined["PATH"] = f"{kit.python.parent}{os.pathsep}{joined.get('PATH') or search_path()}"
    return joined


def agent_variables(kit: Kit, own: Mapping[str, str]) -> dict[str, str]:
    """`variables` for an agent. A fixture adds to our search paths, which the agent may need."""
    ours, given = inherited(), dict(kit.variables)
    for name in given.keys() & ours.keys() & {"PATH", "PYTHONPATH", "NODE_PATH"}:
        given[name] = os.pathsep.join(filter(None, [given[name], ours[name]]))
    return variables(kit._replace(variables=given), own)


class Tree:
    """A program and all that it starts. Make this first, and start the program with `variable`."""

    def __init__(self) -> None:
        import psutil

        self._id = uuid.uuid4().hex
        self._older = set(psutil.pids())
        self.variable = {_TREE: f"{os.getenv(_TREE, '')} {self._id}"}
        """Descendants inherit it, so it finds those that leave the process group."""

    def kill(self, child: "subprocess.Popen[bytes] | None" = None, grace: float = 0) -> None:
        """Kill them all. With ``grace``, the child first gets Ctrl-C and that many seconds."""
        import psutil

        found = []
        try:
            if child and child.poll() is None:
                with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                    found = psutil.Process(child.pid).children(recursive=True)
                    if grace:
                        child.send_signal(signal.SIGINT)
                        child.wait(grace)
        finally:  # Also after a second Ctrl-C.
            if child:
                with contextlib.suppress(OSError, AttributeError):  # Windows has no groups.
                    os.killpg(child.pid, signal.SIGKILL)
                child.kill()
                child.wait()
            # Each round finds those that were forked during the last one, or are still dying.
            for _ in range(100):
                for pid in set(psutil.pids()) - self._older:
                    with contextlib.suppress(psutil.Error, OSError):
                        if self._id in (process := psutil.Process(pid)).environ().get(_TREE, ""):
                            found.append(process)
                if not found:
                    break
                while found:
                    with contextlib.suppress(psutil.Error):
                        found.pop().kill()
                time.sleep(0.005)


def run(
    argv: Sequence[str],
    cwd: Path,
    *,
    stdin: str = "",
    env: Mapping[str, str | None] | None = None,
) -> Completed:
    """Run a program until it ends or the current scope stops. No descendant outlives this call.

    ``env`` adds variables, or removes those that are None. Raises `Unverifiable` if the program
    cannot be started, and `AgentFailure` if it prints too much.
    """
    try:
        return run_within(math.inf, argv, cwd, stdin=stdin, env=env)
    except CutShort as error:
        raise AgentFailure(str(error)) from None


def run_within(
    seconds: float,
    argv: Sequence[str],
    cwd: Path,
    *,
    stdin: str = "",
    env: Mapping[str, str | None] | None = None,
) -> Completed:
    """Like `run`. Raises `CutShort` if the program takes longer, or prints too much."""
    tree = Tree()
    # Files, unlike pipes, never fill up, and a background child cannot hold them open on us.
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=_environment(cwd, tree, env or {}),
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Unverifiable(
                f'cannot start "{argv[0]}": {cause}; install it, or give its path from {{rootdir}}'
            ) from None
        scope = deadline.current()
        try:
            with scope.on_stop(lambda: tree.kill(child)):
                problem = _wait(child, seconds, out, err)
        finally:
            tree.kill(child)
        if scope.stopped:
            raise deadline.Cancelled
        if problem:
            raise CutShort(problem, _read(out) + _read(err))
        return Completed(child.returncode, _read(out), _read(err))


def _environment(cwd: Path, tree: Tree, changes: Mapping[str, str | None]) -> dict[str, str]:
    joined = {**inherited(), "PWD": str(cwd), **tree.variable, **changes}
    return {name: text for name, text in joined.items() if text is not None}


def _wait(child: "subprocess.Popen[bytes]", seconds: float, *outputs: IO[bytes]) -> str:
    """Gives the reason why the program must be ended, if there is one."""
    pause, ends = 0.001, time.monotonic() + seconds
    while True:
        ended = child.poll() is not None
        if any(os.fstat(output.fileno()).st_size > limits.OUTPUT_BYTES for output in outputs):
            return f"printed more than {limits.OUTPUT_BYTES // limits.MB} MB"
        if ended:
            return ""
        if time.monotonic() > ends:
            return "did not end in time"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(limits.OUTPUT_BYTES).decode(errors="replace")
