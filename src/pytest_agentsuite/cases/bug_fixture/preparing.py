"""Making a state ready to run: its own copy of the environment, and the ``setup`` commands."""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.cases.bug_fixture import Fixture
from pytest_agentsuite.cases.bug_fixture.environments import copy_to, python_in
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.parsing.placeholders import fill_text
from pytest_agentsuite.system import process
from pytest_agentsuite.system.workspace import Kit, portable

_SETUP_SECONDS = 1800


class SetupFailed(Unverifiable):
    """A command of ``setup`` failed, perhaps because of the files that it ran on."""


class Prepared(NamedTuple):
    values: dict[str, Any]
    """The placeholders of ``setup`` and ``verify``."""
    kit: Kit

    def variables(self) -> dict[str, str]:
        """For ``setup`` and ``verify``. Our own PYTHONPATH would come before the environment."""
        apart = {"PYTHONPATH": ""} if self.kit.python else {}
        return apart | process.variables(self.kit, {})


def prepare(
    fixture: Fixture, folder: Path, input: Any, seed: int, environment: Path | None = None
) -> Prepared:
    """Prepare the state that is in ``folder``. The environment goes beside it, unless given.

    Raises `Unverifiable`, with the log as its detail.
    """
    values = process.placeholders(input=input, workspace=folder, root=fixture.root, seed=seed)
    kit, variables = Kit(), {}
    if fixture.environment:
        environment = environment or folder.with_name("environment")
        copy_to(fixture.environment, environment)
        values["python"] = str(python_in(environment))
        variables["VIRTUAL_ENV"] = str(environment)
        kit = Kit(python=python_in(environment))
    variables |= {name: fill_text(text, values) for name, text in fixture.env.items()}
    prepared = Prepared(values, kit._replace(variables=variables))
    for command in fixture.setup:
        _run(fixture, command, folder, prepared)
    return prepared


def _run(fixture: Fixture, command: tuple[str, ...], folder: Path, prepared: Prepared) -> None:
    argv, log = [fill_text(argument, prepared.values) for argument in command], ""
    # A tool that asks git for the version must not find a repository around the folder.
    env = prepared.variables() | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    try:
        done = process.run_within(_SETUP_SECONDS, argv, folder, env=env)
        if not done.code:
            return
        ending, log = done.ending, portable(done.stdout + done.stderr, folder)
    except process.CutShort as error:
        ending, log = str(error), portable(error.detail, folder)
    except Unverifiable as error:
        ending = f"failed: {str(error).partition(';')[0]}"
    shown = shlex.join(command).replace("'{python}'", "{python}").replace("\n", " ")
    raise SetupFailed(f"setup: {shown} {ending}", log)
