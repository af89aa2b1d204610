"""The pytest edge: collection, the test item, and the controller that gates the session."""

from typing import TYPE_CHECKING

import pytest

from pytest_agentsuite.suite.loading import Suite

if TYPE_CHECKING:
    from pytest_agentsuite.pytest_plugin.marked_body import Body

BODY: "pytest.StashKey[Body]" = pytest.StashKey()
"""On a marked test, from its setup on."""
SUITE = pytest.StashKey[Suite]()
ENVIRONMENT = pytest.StashKey[dict[str, str]]()
"""The variables as they were before any conftest.py ran."""
