"""Passing the model calls of HTTP clients in this process through an exchange."""

from pytest_agentsuite.traffic import owner, patching
from pytest_agentsuite.traffic.clients import others, over_aiohttp, over_httpx, over_requests


def install() -> None:
    """Reaches clients that exist already, and libraries that are imported later."""
    for module in (owner, over_httpx, over_aiohttp, over_requests, others):
        patching.want(module.PATCHES)
    patching.apply()


def uninstall() -> None:
    owner.stop()
