"""Later."""

from pytest_agentsuite.traffic.patching import Patch

PATCHES: list[Patch] = []
