"""Putting one state of a fixture before an agent."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from pytest_agentsuite.cases import Asker
from pytest_agentsuite.cases.bug_fixture import Fixture
from pytest_agentsuite.cases.bug_fixture.preparing import SetupFailed, prepare
from pytest_agentsuite.cases.bug_fixture.tree import EPOCH, Tree, commit, commit_change, write_tree
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.parsing.placeholders import OF_A_REVIEW
from pytest_agentsuite.system.git import isolated_git
from pytest_agentsuite.system.workspace import Workspace, portable


@contextlib.contextmanager
def staged(asker: Asker, fixture: Fixture, state: Tree, input: Any) -> Iterator[Workspace]:
    """A prepared workspace of this state. It is made now, and so is not the agent's time."""
    with _prepared(asker, fixture, state, input) as workspace:
        commit(state, workspace.path)
        yield workspace


@contextlib.contextmanager
def staged_change(
    asker: Asker, fixture: Fixture, base: Tree, head: Tree
) -> Iterator[tuple[Workspace, str]]:
    """Like `staged`, for a pull request. Also gives the text of its diff."""
    with _prepared(asker, fixture, head, "") as workspace:
        folder, kit = workspace.path, workspace.kit
        commits, diff = commit_change(base, head, folder), folder.with_name("change.diff")
        # The repo's own attributes might hide a file's lines from the diff.
        (folder / ".git" / "info").mkdir(exist_ok=True)
        (folder / ".git" / "info" / "attributes").write_text("* !diff\n")
        isolated_git(folder, "-c", "core.quotePath=false", "diff", f"--output={diff}", *commits)
        os.utime(diff, (EPOCH, EPOCH))
        given = dict(zip(OF_A_REVIEW, (*commits, str(diff)), strict=True))
        workspace.kit = kit._replace(placeholders=given, files=(*kit.files, diff))
        yield workspace, diff.read_bytes().decode(errors="replace")


@contextlib.contextmanager
def _prepared(asker: Asker, fixture: Fixture, state: Tree, input: Any) -> Iterator[Workspace]:
    workspace = asker.workspace(functools.partial(write_tree, state))
    try:
        try:
            workspace.kit = prepare(fixture, workspace.path, input, asker.seed).kit
        except SetupFailed as error:
            raise Unverifiable(f"{fixture.manifest}: {error}; correct it", error.detail) from None
        yield workspace
    finally:
        workspace.close()


def ask(asker: Asker, workspace: Workspace, input: Any, oracle: Callable[[], Any]) -> Observation:
    """Ask, and keep the workspace's random name out of the record.

    ``oracle`` does what a perfect agent would, and gives its findings. No other agent gets it.
    """
    scrub = functools.partial(portable, workspace=workspace.path)
    if asker.fixture_mode.is_oracle:
        workspace.kit = workspace.kit._replace(oracle=oracle)
    try:
        return asker.ask(input, workspace, scrub=scrub)
    except (AgentFailure, Unverifiable) as error:
        raise type(error)(scrub(str(error)), scrub(error.detail)) from None
