"""``agentsuite validate``: every problem in one pass, and a proof of each fixture."""

import argparse
import contextlib
import os
import sys
from collections import Counter
from pathlib import Path

from pytest_agentsuite.cases import Case, Loaded, Proof
from pytest_agentsuite.cli.proving import prove
from pytest_agentsuite.cli.shared import say
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin.marked_tests import declared_ids
from pytest_agentsuite.pytest_plugin.startup import load_extensions
from pytest_agentsuite.redact import Redactor, credentials
from pytest_agentsuite.suite.audit import Audit
from pytest_agentsuite.wording import count, excerpt

EXAMPLE = "agentsuite validate fixtures/logic"
_LOG_LINES = 16


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="Only these files or folders. Default: all."
    )


def run(args: argparse.Namespace) -> int:
    for name in args.paths:
        if not os.path.exists(name):
            raise SuiteError(f"{name}: does not exist; give a file or folder of the suite")
    try:
        registry, rootdir = load_extensions()
        # The user's modules may print as they are imported.
        with contextlib.redirect_stdout(sys.stderr):
            audit = Audit(Path.cwd(), rootdir, registry)
    except SuiteError as error:
        say(error.problems)
        return 1
    files = _chosen(audit, args.paths)
    cases = [case for loaded in files for case in loaded.cases]
    secrets = [secret for case in cases for secret in case.secrets]
    problems = [*audit.problems, *(problem for loaded in files for problem in loaded.problems)]
    has_tests = any(any(declared_ids(module)) for module in audit.suite.modules)
    if not (cases or problems or has_tests):
        folders = ", ".join(args.paths or audit.config.settings.paths)
        problems.append(f'there is no case under {folders}; write one, or run "agentsuite init"')
    problems = list(dict.fromkeys(problems))
    warnings = [f"warning: {warning}" for loaded in files for warning in loaded.warnings]
    notes = [*audit.notes, *["marked tests are checked only when they run"] * has_tests]
    say([*problems, *warnings, *(f"note: {note}" for note in notes)], secrets)
    found = len(problems) + _prove(cases, audit, secrets)
    kinds = Counter(case.kind.noun for case in cases)
    scope = " and ".join(count(kinds[noun], noun) for noun in ("case", "fixture"))
    doubts = f", {'and' if found else 'but'} {count(len(warnings), 'warning')}" if warnings else ""
    print(f"{count(found, 'problem') if found else 'No problems'} in {scope}{doubts}.")
    return 1 if found else 0


def _chosen(audit: Audit, names: list[str]) -> list[Loaded]:
    files, chosen = audit.suite.files, set[Path]()
    for name in names:
        path = Path(name).resolve()
        # A file inside a fixture stands for the fixture.
        under = {
            file
            for file in (*files, *audit.suite.modules)
            if file.resolve().is_relative_to(path)
            or (file.stem.lower() == "fixture" and path.is_relative_to(file.parent.resolve()))
        }
        if not (under or audit.problems) and path != (audit.config.root / audit.config.file):
            raise SuiteError(
                f"{name}: holds no case of the suite; check it against paths in {audit.config.file}"
            )
        chosen |= under or set(files if path.name == audit.config.file else ())
    return [loaded for file, loaded in files.items() if file in chosen or not names]


def _prove(cases: list[Case], audit: Audit, secrets: list[str]) -> int:
    """Show each case's problems, and count them. One that cases share is shown once."""
    root, timeout = audit.config.root, audit.config.settings.timeout
    redactor, found = Redactor([*credentials(os.environ), *secrets]), set[str]()

    def show(proof: Proof) -> None:
        if new := [problem for problem in proof.problems if problem not in found]:
            found.update(new)
            log = excerpt(redactor.text(proof.log.strip()), _LOG_LINES).splitlines()
            say([*new, *(f"    {line}".rstrip() for line in log)], secrets)
        say((f"note: {note}" for note in proof.notes), secrets)

    prove(cases, lambda case: case.kind.validate(case, root, case.timeout or timeout), show)
    return len(found)
