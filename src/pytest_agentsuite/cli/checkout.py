"""``agentsuite fixture checkout``: one state of a fixture, in a folder that stays."""

import argparse
import contextlib
import os
import shlex
import sys
from pathlib import Path

from pytest_agentsuite.cases.bug_fixture import Fixture
from pytest_agentsuite.cases.bug_fixture.kind import BugFixture
from pytest_agentsuite.cases.bug_fixture.preparing import Prepared, prepare
from pytest_agentsuite.cases.bug_fixture.states import make_states
from pytest_agentsuite.cases.bug_fixture.tree import Tree, commit, overlay, write_tree
from pytest_agentsuite.cli.shared import say
from pytest_agentsuite.errors import SuiteError, Unverifiable, suggest
from pytest_agentsuite.parsing.placeholders import fill_text
from pytest_agentsuite.pytest_plugin.startup import load_extensions
from pytest_agentsuite.suite.audit import Audit
from pytest_agentsuite.system.workspace import Escape, remove_tree

SUMMARY = "Write one state of a fixture to a new folder, with its environment and setup."


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("fixture", metavar="FIXTURE", help="its id, or its folder")
    add("folder", metavar="DIR", type=Path, help="a folder that does not exist yet")
    add("--state", choices=["buggy", "fixed"], default="buggy", help="default: buggy")
    add("--hidden", action="store_true", help="add the hidden files, so that verify can run")


def run(args: argparse.Namespace) -> int:
    if os.path.lexists(args.folder):
        raise SuiteError(f"{args.folder}: exists; remove it, or name a new folder")
    fixture = _find(args.fixture)
    states = make_states(fixture)
    tree: Tree = getattr(states, args.state)
    if args.hidden:
        hidden = {name: states.graded[name] for name in states.hidden & states.graded.keys()}
        tree = overlay({name: tree[name] for name in tree.keys() - states.hidden}, hidden)
    prepared = _write(fixture, tree, args.folder.resolve())
    lines = [f"wrote the {args.state} state to {args.folder}"]
    if fixture.environment:
        lines.append(f"its environment is {args.folder / '.venv'}")
    if args.hidden:
        lines.append(f"run verify there with: {_command(fixture, prepared)}")
    say(lines)
    return 0


def _find(name: str) -> Fixture:
    registry, rootdir = load_extensions()
    with contextlib.redirect_stdout(sys.stderr):  # The user's modules may print.
        suite = Audit(Path.cwd(), rootdir, registry).suite
    kinds = {case.id: case.kind for case in suite.cases if isinstance(case.kind, BugFixture)}
    path = Path(name).resolve()
    for file, loaded in suite.files.items():
        if name not in kinds and (path in (file.resolve(), file.parent.resolve())):
            if loaded.problems:
                raise SuiteError(*loaded.problems)
            name = loaded.cases[0].id if loaded.cases else name
    if name not in kinds:
        remedy = 'run "agentsuite validate"' if suite.problems else suggest(name, kinds)
        raise SuiteError(f'there is no fixture "{name}"; {remedy}')
    if kinds[name].skipped:
        raise SuiteError(f"{kinds[name].fixture.manifest}: is marked as skipped; remove skipped")
    return kinds[name].fixture


def _write(fixture: Fixture, tree: Tree, folder: Path) -> Prepared:
    """Whole or not at all."""
    with contextlib.ExitStack() as undo:
        folder.mkdir(parents=True)
        undo.callback(remove_tree, folder)
        try:
            write_tree(tree, folder)
            prepared = prepare(fixture, folder, fixture.report, 0, folder / ".venv")
            commit(tree, folder)
        except Escape as error:
            raise SuiteError(f"{fixture.manifest}: {error}; remove it") from None
        except Unverifiable as error:
            raise SuiteError(str(error), *error.detail.splitlines()) from None
        undo.pop_all()
    return prepared


def _command(fixture: Fixture, prepared: Prepared) -> str:
    words = [f"{name}={shlex.quote(text)}" for name, text in prepared.kit.variables.items()]
    if python := prepared.kit.python:
        words.append(f'PATH={shlex.quote(str(python.parent))}:"$PATH"')
    argv = (fill_text(argument, prepared.values) for argument in fixture.verify)
    return " ".join([*words, shlex.join(argv)])
