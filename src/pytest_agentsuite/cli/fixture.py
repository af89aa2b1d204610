"""``agentsuite fixture``: making bug fixtures, and checking them out."""

import argparse
import os
import re
import shlex
from pathlib import Path

from pytest_agentsuite.cli import checkout
from pytest_agentsuite.cli.shared import say
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers.fixtures import Wishes, import_commits

EXAMPLE = "agentsuite fixture from-commit ../shop 3f9c2ab --category logic"


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "Turn bug-fix commits into fixtures, with each commit's tests as the hidden ones."
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    own = actions.add_parser(
        "from-commit",
        help=summary,
        description=summary,
        epilog=parser.epilog,
        formatter_class=parser.formatter_class,
    )
    add = own.add_argument
    add("repo", metavar="REPO", help="a git repository: a folder is copied, a URL is referred to")
    add("sha", metavar="SHA", nargs="+", help="a commit that fixed a bug, or a range like v1..v2")
    add("--output", metavar="DIR", type=Path, default="fixtures", help="default: fixtures")
    add("--id", help="the fixture's id and folder (default: the repository's name and the hash)")
    add("--category", metavar="NAME", help="default: the repository's name")
    add("--input", metavar="TEXT", help="the bug report (default: the commit's message)")
    add("--verify", metavar="COMMAND", default="", help="default: the project's test runner")
    add_environment_options(own)

    other = actions.add_parser("checkout", help=checkout.SUMMARY, description=checkout.SUMMARY)
    other.set_defaults(command=checkout.run)
    checkout.configure(other)


def add_environment_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--python",
        metavar="VERSION",
        help="the Python of a fixture's environment (default: one that fits the commit)",
    )
    add(
        "--no-environment",
        action="store_true",
        help="propose no packages for a fixture: its tests use what is installed",
    )


def wishes(args: argparse.Namespace, output: Path) -> Wishes:
    python = args.python
    if python and "/" in python and not python.startswith(("/", "~")):
        # A manifest's paths start from its own folder.
        python = os.path.relpath(python, output / "fixture")
    return Wishes(environment=not args.no_environment, python=python)


def run(args: argparse.Namespace) -> int:
    if args.id is not None and not re.fullmatch(r"\w[\w.+@-]*", args.id):
        raise SuiteError(f'--id "{args.id}" names a folder; use letters, digits, dots and dashes')
    try:
        verify = shlex.split(args.verify)
    except ValueError as error:
        raise SuiteError(f"--verify: {str(error).lower()}; check its quotes") from None
    lines = import_commits(
        args.repo,
        args.sha,
        args.output,
        wishes(args, args.output),
        name=args.id,
        category=args.category,
        report=args.input,
        verify=verify,
    )
    say(lines)
    return 0
