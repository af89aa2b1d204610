"""Running a fixture's ``verify`` command on a tree, in a folder that no agent has seen."""

import contextlib
import hmac
import json
import os
import re
import secrets
import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from pytest_agentsuite.cases.bug_fixture import Fixture, witness
from pytest_agentsuite.cases.bug_fixture.tree import Tree, scratch, write_tree
from pytest_agentsuite.errors import AgentFailure, SuiteError
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.parsing.text import read_bytes
from pytest_agentsuite.system import deadline, process
from pytest_agentsuite.system.workspace import portable

PLUGIN = "_agentsuite_witness"

_VARYING = re.compile(r"(?<= at 0x)[0-9a-f]+|(?<= in )\d+\.\d+(?=s\b)")
_UNITTEST_START = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)(?= \.\.\. |$)")
_UNITTEST_ENDS = {
    "ok": "passed",
    "expected failure": "xfailed",
    "skipped": "skipped",
    "FAIL": "failed",
    "ERROR": "failed",
}


class Ended(NamedTuple):
    outcome: str
    """``passed``, ``xfailed``, ``skipped`` or ``failed``."""
    message: str = ""
    signed: bool = False
    """Whether it is from the command's first pytest, whose report cannot be forged."""


class _Report(NamedTuple):
    tests: dict[str, tuple[Literal["passed", "xfailed", "skipped", "failed"], str]]
    files: frozenset[str]
    altered: frozenset[str]


@dataclass
class Verified:
    """What one run of the command showed."""

    succeeded: bool
    ending: str
    output: str = ""
    seconds: float = 0.0
    witnessed: bool = False
    """Whether pytest ran to its end and gave a report that is its own."""
    tests: dict[str, Ended] = field(default_factory=dict)
    files: frozenset[str] = frozenset()
    """The files of its tests and hooks."""
    altered: frozenset[str] = frozenset()
    """The parts of the test runner that were replaced, and hooks that the workspace added."""


def verify(fixture: Fixture, tree: Tree, seed: int, seconds: float) -> Verified:
    """Raises `Unverifiable` if the command cannot be started."""
    with scratch() as folder:
        write_tree(tree, folder)
        values = process.placeholders(
            input=fixture.report, workspace=folder, root=fixture.root, seed=seed
        )
        argv = [placeholders.fill_text(argument, values) for argument in fixture.verify]
        key = secrets.token_hex().encode()
        env = _prepare(
            folder, key, {k: placeholders.fill_text(v, values) for k, v in fixture.env.items()}
        )
        began = time.perf_counter()
        try:
            done = deadline.within(seconds, lambda: process.run(argv, folder, env=env))
        except deadline.TimedOut:
            return Verified(False, "did not end in time")
        except deadline.Raised as raised:
            if isinstance(raised.error, AgentFailure):
                return Verified(False, str(raised.error))
            raise raised.error from None
        output = _steady(done.stdout + done.stderr, folder)
        seen = Verified(done.code == 0, done.ending, output, time.perf_counter() - began)
        _read_reports(seen, folder, key)
    if fixture.must_pass and not seen.witnessed:
        seen.tests = _unittest_outcomes(done.stderr)
    return seen


def _prepare(folder: Path, key: bytes, own: dict[str, str]) -> dict[str, str | None]:
    """Load the witness plugin through variables, which also reach pytest behind make."""
    home, temporary = folder.parent / "witness", folder.parent / "tmp"
    home.mkdir()
    temporary.mkdir()
    (home / f"{PLUGIN}.py").write_bytes(Path(witness.__file__).read_bytes())
    (home / witness.KEY).write_bytes(key)
    (home / witness.WORKSPACE).write_bytes(os.fsencode(folder))
    # Where the repo has no configuration, pytest's search for one ends here.
    (folder.parent / "pytest.ini").write_text("[pytest]\n")
    options = shlex.join(["-p", PLUGIN, f"--rootdir={folder}"])
    path = own.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    return {
        "PYTEST_PLUGINS": None,
        "PYTHONHASHSEED": "0",
        "TMPDIR": str(temporary),
        **own,
        "PYTEST_ADDOPTS": f"{options} {own.get('PYTEST_ADDOPTS', '')}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(home), path])),
        witness.VARIABLE: str(home),
    }


def _read_reports(seen: Verified, folder: Path, key: bytes) -> None:
    """A test that several pytests ran has passed only if it did so in each."""
    home = folder.parent / "witness"
    if not (first := _report(home / witness.REPORT, key)):
        return
    seen.witnessed = True
    later = (_report(path, b"") for path in home.glob(f"{witness.LATER_REPORTS}*"))
    for report in (first, *filter(None, later)):
        seen.files |= report.files
        seen.altered |= report.altered
        for name, (outcome, message) in report.tests.items():
            ended = Ended(outcome, _steady(message, folder), signed=report is first)
            earlier = seen.tests.setdefault(name := portable(name, folder), ended)
            if earlier.outcome == "passed" != outcome:
                seen.tests[name] = ended._replace(signed=earlier.signed)


def _report(path: Path, key: bytes) -> _Report | None:
    with contextlib.suppress(SuiteError, ValueError, RecursionError):
        signature, _, body = read_bytes(path, path.name).partition(b"\n")
        if hmac.compare_digest(signature, witness.sign(key, body)):
            return TypeAdapter(_Report).validate_python(json.loads(body))
    return None


def _unittest_outcomes(printed: str) -> dict[str, Ended]:
    """Read the outcomes from ``unittest -v``, by ``test (module.Class)`` and by docstring."""
    tests: dict[str, Ended] = {}
    names: list[str] = []
    for line in printed.splitlines():
        head, dots, tail = line.rpartition(" ... ")
        if start := _UNITTEST_START.match(line):
            names = [f"{start[1]} ({start[2]})"]
        elif dots and len(names) == 1:
            names.append(head.strip())
        if outcome := _UNITTEST_ENDS.get(tail.split(" '")[0].strip()):
            for name in names:
                if tests.get(name, Ended("passed")).outcome == "passed":
                    tests[name] = Ended(outcome)
            names = []
    return tests


def _steady(text: str, folder: Path) -> str:
    """Remove what differs from run to run: our folder's name, addresses and times."""
    return _VARYING.sub("…", portable(text, folder))
