"""Keeping track of the credentials that enter the environment."""

import functools
import os
import threading
import weakref
from collections.abc import Collection
from typing import Any

from pytest_agentsuite import compat
from pytest_agentsuite.redact import Variables, credentials, may_hold_a_credential

_MOST_VALUES = 32
"""Kept for each variable. An agent may set a new token for every case."""

_lock = threading.RLock()


class Environment:
    """The variables that hold a credential now, or at any later moment."""

    def __init__(self, secrets: Collection[str] = ()) -> None:
        """A variable that holds one of ``secrets`` counts, whatever its name."""
        self._variables: Variables = tuple(
            (name, secret)
            for name, value in dict(os.environ).items()
            for secret in credentials({name: value}) + [value.strip()] * (value in secrets)
            if secret
        )
        with _lock:
            _watching.add(self)
        # Every change to os.environ calls this. Looking only between cases would cost more, and
        # would miss a variable that is set and removed within one call.
        compat.replace_putenv(_putenv)

    def variables(self) -> Variables:
        """The same object until there is a new value."""
        return self._variables

    def _add(self, name: str, values: list[str]) -> None:
        if new := [(name, value) for value in values if (name, value) not in self._variables]:
            others = [pair for pair in self._variables if pair[0] != name]
            earlier = [pair for pair in self._variables if pair[0] == name]
            self._variables = (*others, *earlier[1 - _MOST_VALUES * len(values) :], *new)


_watching: weakref.WeakSet[Environment] = weakref.WeakSet()


@functools.lru_cache(maxsize=256)
def _is_watched(name: str | bytes) -> bool:
    """Cached, as pytest sets a variable three times for each test."""
    return may_hold_a_credential(os.fsdecode(name))


def _putenv(name: Any, value: Any, /) -> None:
    compat.real_putenv(name, value)
    if _is_watched(name):
        name = os.fsdecode(name)
        if secrets := credentials({name: os.fsdecode(value)}):
            with _lock:
                for environment in _watching:
                    environment._add(name, secrets)
