"""``agentsuite fixture``: making bug fixtures, and checking them out."""

import argparse
import re
import shlex
from pathlib import Path

from pytest_agentsuite.cli import checkout
from pytest_agentsuite.cli.shared import say
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers.fixtures import import_commit

EXAMPLE = "agentsuite fixture from-commit ../shop 3f9c2ab --category logic"


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "Turn a bug-fix commit into a fixture, with the commit's tests as the hidden ones."
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    add = actions.add_parser(
        "from-commit",
        help=summary,
        description=summary,
        epilog=parser.epilog,
        formatter_class=parser.formatter_class,
    ).add_argument
    add("repo", metavar="REPO", help="a git repository: a folder is copied, a URL is referred to")
    add("sha", metavar="SHA", help="the commit that fixed the bug")
    add("--output", metavar="DIR", type=Path, default="fixtures", help="default: fixtures")
    add("--id", help="the fixture's id and folder (default: the repository's name and the hash)")
    add("--category", metavar="NAME", help="default: the repository's name")
    add("--input", metavar="TEXT", help="the bug report (default: the commit's message)")
    add("--verify", metavar="COMMAND", default="", help="default: pytest, on the commit's tests")

    other = actions.add_parser("checkout", help=checkout.SUMMARY, description=checkout.SUMMARY)
    other.set_defaults(command=checkout.run)
    checkout.configure(other)


def run(args: argparse.Namespace) -> int:
    if args.id is not None and not re.fullmatch(r"\w[\w.+@-]*", args.id):
        raise SuiteError(f'--id "{args.id}" names a folder; use letters, digits, dots and dashes')
    try:
        verify = shlex.split(args.verify)
    except ValueError as error:
        raise SuiteError(f"--verify: {str(error).lower()}; check its quotes") from None
    lines = import_commit(
        args.repo,
        args.sha,
        args.output,
        name=args.id,
        category=args.category,
        report=args.input,
        verify=verify,
    )
    say(lines)
    return 0
