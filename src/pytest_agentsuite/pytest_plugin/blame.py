"""``--agentsuite-blame``: finding, after the verdict, which part of a change broke each case."""

from typing import TYPE_CHECKING

import pytest

from pytest_agentsuite.pytest_plugin.execution import Executor
from pytest_agentsuite.pytest_plugin.options import Options
from pytest_agentsuite.suite.loading import Suite

if TYPE_CHECKING:
    from pytest_agentsuite.pytest_plugin.controller import Controller


def register_blame(
    config: pytest.Config,
    suite: Suite,
    options: Options,
    executor: Executor,
    controller: "Controller | None",
) -> None:
    """A worker has no controller, and no part in blame."""
