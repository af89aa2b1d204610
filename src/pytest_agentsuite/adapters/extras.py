"""Libraries that only an extra installs."""

import importlib
import threading

from pytest_agentsuite.model.errors import Unverifiable, describe

_NEEDS = {
    "http": ("httpx2",),
    "chat": ("httpx2", "genai_prices"),
    "mcp": ("mcp:Client", "mcp.shared.exceptions:ConnectionClosedError"),  # Not in older ones.
}
_lock = threading.Lock()
"""Threads that import one package at once can see it half made."""


def require(extra: str) -> None:
    """Call this before importing a module of ours that uses the extra."""
    for need in _NEEDS[extra]:
        module, _, name = need.partition(":")
        try:
            with _lock:
                getattr(importlib.import_module(module), name or "__name__")
        except (ImportError, AttributeError) as error:
            raise Unverifiable(
                f'{module} is missing or too old; run: pip install "pytest-agentsuite[{extra}]"',
                describe(error),
            ) from None
