"""Putting one state of a fixture before an agent."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from pytest_agentsuite.cases import Asker
from pytest_agentsuite.cases.bug_fixture import Fixture
from pytest_agentsuite.cases.bug_fixture.preparing import SetupFailed, prepare
from pytest_agentsuite.cases.bug_fixture.tree import Tree, commit, write_tree
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.system.workspace import Workspace, portable


@contextlib.contextmanager
def staged(asker: Asker, fixture: Fixture, state: Tree, input: Any) -> Iterator[Workspace]:
    """A prepared workspace of this state. It is made now, and so is not the agent's time."""
    workspace = asker.workspace(functools.partial(write_tree, state))
    try:
        try:
            workspace.kit = prepare(fixture, workspace.path, input, asker.seed).kit
        except SetupFailed as error:
            raise Unverifiable(f"{fixture.manifest}: {error}; correct it", error.detail) from None
        commit(state, workspace.path)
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
