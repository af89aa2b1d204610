"""Running a fixture's ``verify`` command on a tree, in a folder that no agent has seen."""

import contextlib
import hmac
import json
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from pytest_agentsuite.cases.bug_fixture import Fixture, outcomes, witness
from pytest_agentsuite.cases.bug_fixture.environments import modules_of
from pytest_agentsuite.cases.bug_fixture.outcomes import Ended
from pytest_agentsuite.cases.bug_fixture.preparing import prepare
from pytest_agentsuite.cases.bug_fixture.tree import EPOCH, Tree, scratch, write_tree
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.parsing.text import read_bytes
from pytest_agentsuite.system import process
from pytest_agentsuite.system.workspace import portable

PLUGIN = "_agentsuite_witness"

_VARYING = re.compile(
    r"(?<= at 0x)[0-9a-f]+|(?<= in )\d+\.\d+(?=s\b)"
    # Our folder's name, in a path that pytest has shortened.
    r"|(?<=/agentsuite-)\w{1,8}(?=[\w/]*\.\.\.)|(?<=\.\.\.)[\w-]+(?=/work/)"
)


class _Report(NamedTuple):
    tests: dict[str, tuple[Literal["passed", "xfailed", "skipped", "failed"], str]]
    files: frozenset[str]
    altered: frozenset[str]
    prefix: str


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
    by_our_pytest: bool = False
    """Whether a pytest of the Python that we run on gave a report."""
    no_junit: str = ""
    """Why the JUnit report that the fixture names was not read."""
    cut_short: bool = False
    installed: frozenset[str] = frozenset()
    """The modules of its environment, with those that ``setup`` has installed."""


def verify(
    fixture: Fixture, tree: Tree, seed: int, seconds: float, added: Iterable[str] = ()
) -> Verified:
    """Raises `Unverifiable` if the state cannot be prepared, or the command cannot be started.

    The files that an agent has ``added`` are made older, so that make builds them again.
    """
    with scratch() as folder:
        write_tree(tree, folder)
        for name in added:
            os.utime(folder / name, (EPOCH - 60, EPOCH - 60), follow_symlinks=False)
        values, kit = prepared = prepare(fixture, folder, fixture.report, seed)
        for planted in _junit_files(fixture, folder):
            planted.unlink()
        argv = [placeholders.fill_text(argument, values) for argument in fixture.verify]
        key = secrets.token_hex().encode()
        env = _with_witness(folder, key, prepared.variables())
        began = time.perf_counter()
        try:
            done = process.run_within(seconds, argv, folder, env=env)
        except process.CutShort as error:
            return Verified(False, str(error), _steady(error.detail, folder), cut_short=True)
        output = _steady(done.stdout + done.stderr, folder)
        seen = Verified(done.code == 0, done.ending, output, time.perf_counter() - began)
        seen.installed = modules_of(kit.python) if kit.python else frozenset()
        _read_reports(seen, folder, key)
        if fixture.junit:
            _read_junit(seen, fixture, folder)
        elif fixture.must_pass and not seen.witnessed:
            seen.tests = outcomes.of_unittest(done.stderr)
    return seen


def _with_witness(folder: Path, key: bytes, own: dict[str, str]) -> dict[str, str | None]:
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
        seen.by_our_pytest |= os.path.realpath(report.prefix) == os.path.realpath(sys.prefix)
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


def _junit_files(fixture: Fixture, folder: Path) -> list[Path]:
    found = {path for pattern in fixture.junit for path in folder.glob(pattern)}
    real = folder.resolve()
    return sorted(p for p in found if p.is_file() and p.parent.resolve().is_relative_to(real))


def _read_junit(seen: Verified, fixture: Fixture, folder: Path) -> None:
    files = _junit_files(fixture, folder)
    try:
        for name, ended in outcomes.of_junit(files, but_pytests=seen.witnessed):
            message = _steady(ended.message, folder)
            seen.tests.setdefault(portable(name, folder), ended._replace(message=message))
    except SuiteError as error:
        seen.no_junit = f"its report cannot be read: {error}"
    if not files:
        seen.no_junit = f"it wrote no {' or '.join(fixture.junit)}"


def _steady(text: str, folder: Path) -> str:
    """Remove what differs from run to run: our folder's name, addresses and times."""
    return _VARYING.sub("…", portable(text, folder))
