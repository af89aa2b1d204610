"""Whose model call it is."""

import contextlib
from collections.abc import Iterator

from pytest_agentsuite.traffic.watcher import Watcher


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Give the watcher the model calls of all code that is started from here."""
    raise NotImplementedError
    yield


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Leave the requests that are made here alone."""
    yield
