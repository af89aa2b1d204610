"""How the process ends: never with status 0 by an agent's doing, and leaving nothing behind."""

import os
from collections.abc import Callable

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.system.exits import ExitGuard


class SessionGuard(ExitGuard):
    """Exit status 0 needs both a gate that has passed and a session that pytest counts as good."""

    def __init__(self, config: pytest.Config, gate_status: Callable[[], int | None]) -> None:
        super().__init__(self._status)
        self._config = config
        self._gate_status = gate_status
        self._session: pytest.Session | None = None
        config.add_cleanup(self._end)

    def pytest_configure(self) -> None:
        # A copy made now, when pytest is not capturing, still reaches the terminal when it is.
        self.stderr = os.dup(2)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # Nobody reads a worker's exit status.
        self._session = None if hasattr(self._config, "workerinput") else session

    def _status(self) -> int | None:
        status = int(self._session.exitstatus) if self._session else 0
        return status or self._gate_status()

    def _end(self) -> None:
        self.close(self._status())
        if self.stderr != 2:
            os.close(self.stderr)
            self.stderr = 2
        compat.disown_executor_threads()
