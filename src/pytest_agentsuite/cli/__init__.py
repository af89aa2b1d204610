"""The ``agentsuite`` command, which works on files and finished runs.

Each command is a module here with an ``EXAMPLE``, ``configure(parser)`` and ``run(args)``, which
gives the exit status or raises `SuiteError`. Only the one that is called is imported.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from pytest_agentsuite._version import __version__
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.redact import Redactor, credentials
from pytest_agentsuite.wording import inert

USAGE_ERROR = 4
"""As pytest's, so that a script can tell a wrong call from a red gate."""

COMMANDS = {
    "init": ("init", "Write a small working suite."),
    "validate": ("validate", "List every problem in the suite, without calling an agent."),
    "schema": ("schema", "Print a JSON Schema for editors."),
    "report": ("report", "Render a finished run."),
    "compare": ("compare", "Compare two runs or baselines, and exit as the gate would."),
    "accept": ("accept", "Take a finished run, or some of its cases, into a baseline."),
    "merge": ("merge", "Join the shards of a run, and gate the whole."),
    "resolve": ("resolve", "Resolve git's merge conflict in a baseline, and keep every pass."),
    "regrade": ("regrade", "Apply today's checks to a stored run's answers."),
    "import": ("importing", "Convert tables and other tools' tests into cases or fixtures."),
    "fixture": ("fixture", "Make a bug fixture from a commit, or check one out."),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SuiteError(f'{message}; see "{self.prog} --help"')


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except SuiteError as error:
        problems = error.problems
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        problems = (f"{error.filename}: {error.strerror}" if error.filename else str(error),)
    except KeyboardInterrupt:
        return 2
    redactor = Redactor(credentials(os.environ))
    for problem in problems:
        print(f"agentsuite: {inert(redactor.text(problem))}", file=sys.stderr)
    return USAGE_ERROR


def _run(argv: list[str]) -> int:
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise SuiteError(f'there is no command "{argv[0]}"; {suggest(argv[0], COMMANDS)}')
    parser = Parser(
        prog="agentsuite",
        description='Work on a suite\'s files and finished runs. "pytest --agentsuite" runs it.',
        epilog="example:\n  agentsuite report --format html --output report.html",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"agentsuite {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=parser.formatter_class
        )
        if argv[:1] == [name]:
            chosen = import_module(f"{__name__}.{module}")
            command.epilog = f"example:\n  {chosen.EXAMPLE}"
            command.set_defaults(command=chosen.run)
            chosen.configure(command)
    args = parser.parse_args(argv)
    from pytest_agentsuite.system.user_code import ExitGuard  # Not before, as --help needs none.

    # Commands import the user's conftest files and checks, which may try to end the process.
    guard, status = ExitGuard(), USAGE_ERROR
    try:
        with guard.watching_sys_exit():
            status = int(args.command(args))
    finally:
        guard.close(status)
    return status
