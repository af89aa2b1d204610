"""What a project's plugins and conftest files register, even if its suite cannot be opened."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_agentsuite.model.errors import SuiteError, describe
from pytest_agentsuite.runtime.exit_guard import ExitGuard
from pytest_agentsuite.suite.registry import Registry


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
