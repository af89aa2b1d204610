"""The pytest edge: collection, the test item, and the controller that gates the session."""

import pytest

from pytest_agentsuite.suite.loading import Suite

SUITE = pytest.StashKey[Suite]()
ENVIRONMENT = pytest.StashKey[dict[str, str]]()
"""The variables as they were before any conftest.py ran."""
