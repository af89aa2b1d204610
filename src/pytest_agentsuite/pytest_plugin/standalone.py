"""Opening the suite for the ``agentsuite`` command, with the plugins and hooks that pytest has."""

import contextlib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_agentsuite.errors import SuiteError, describe
from pytest_agentsuite.pytest_plugin import startup
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.system.exits import ExitGuard


class Extensions(NamedTuple):
    registry: Registry
    rootdir: Path
    """pytest's, which bounds the search for the configuration."""


class _Reader:
    found: Extensions | None = None
    problems: tuple[str, ...] = ()

    # By now every pytest_configure has run, and may have added plugins or set variables.
    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        registry = Registry()
        try:
            config.hook.pytest_agentsuite_register(registry=registry)
        except SuiteError as error:
            self.problems = error.problems
        except Exception as error:
            self.problems = (f"pytest_agentsuite_register: {describe(error)}; correct the hook",)
        else:
            self.found = Extensions(registry, config.rootpath)


def load_extensions() -> Extensions:
    """Those of the current folder. Raises `SuiteError` if pytest cannot start there."""
    reader = _Reader()
    # With --markers, pytest loads the suite's conftest files and starts no session.
    status, complaints = quiet_pytest(["--markers"], reader)
    if status or reader.found is None:
        raise SuiteError(*(reader.problems or complaints))
    return reader.found


def quiet_pytest(arguments: Sequence[str], plugin: object) -> tuple[int, list[str]]:
    """Run pytest on the suite in this process. Gives its status, and what to say if it failed.

    After ``sys.exit`` the status is 0, and only ``plugin`` knows whether pytest got far enough.
    """
    printed = io.StringIO()
    # Some conftest files end the process when pytest ends, but our command has yet to do its work.
    guard = ExitGuard(raises=True)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(printed):
        try:
            status: int = pytest.main(
                ["--agentsuite", "--capture=sys", *arguments], plugins=[plugin]
            )
        except SystemExit as error:
            return 0, [f"pytest cannot start here: {describe(error)}"]
        except Exception as error:
            raise SuiteError(f"pytest cannot start here: {describe(error)}") from None
        finally:
            guard.close(0)
    lines = [line.removeprefix("ERROR: ") for line in printed.getvalue().splitlines() if line]
    return status, lines or ['pytest cannot start here; run "pytest --agentsuite" to see why']


@dataclass
class Opened:
    suite: Suite
    shelf: Shelf


class _Opener:
    opened: Opened | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config = session.config
        self.opened = Opened(config.stash[startup.SUITE], startup.shelf_of(config))
        return True


def open_suite(agents: Sequence[str] = ()) -> Opened:
    """The suite of the current folder. No test is collected, and no agent is called.

    Only the named agents' variables need be set; ``["pytest"]`` names none. Raises `SuiteError`.
    """
    opener, chosen = _Opener(), [f"--agentsuite-agent={agent}" for agent in agents]
    _, complaints = quiet_pytest(["--collect-only", f"--junitxml={os.devnull}", *chosen], opener)
    if opener.opened is None:
        raise SuiteError(*complaints)
    return opener.opened
