"""Keeping user code from ending the process with status 0 when the gate has not passed."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import NoReturn

from pytest_agentsuite import compat


class ExitGuard:
    """Watches ``os._exit``, which cannot be caught, and is often called from an exit handler."""

    def __init__(
        self, earned: Callable[[], int | None] = lambda: None, *, raises: bool = False
    ) -> None:
        """``earned`` gives the run's exit status, or None while the run is unfinished.

        With ``raises``, ``os._exit`` raises `SystemExit` and does not end the process.
        """
        self.earned = earned
        self.stderr = 2
        self._raises = raises
        self._pid = os.getpid()
        self._closed = False
        _guards[:] = [*(guard for guard in _guards if not guard._closed), self]
        compat.replace_exit(_exit)

    def correct(self, status: int, call: str) -> int:
        """The status to exit with, when ``call`` asks for this one."""
        if status % 256 or (earned := self.earned()) == 0:
            return status
        problem = "never finished" if earned is None else "has failed"
        with contextlib.suppress(OSError):
            os.write(self.stderr, f"\nagentsuite: {call} was called; the run {problem}\n".encode())
        return earned or 1

    @contextlib.contextmanager
    def watching_sys_exit(self) -> Iterator[None]:
        try:
            yield
        except SystemExit as error:
            if not isinstance(status := error.code or 0, int):
                raise
            raise SystemExit(self.correct(status, "sys.exit(0)")) from None

    def close(self, status: int | None) -> None:
        """After a failed run the guard stays, for exit handlers and threads that outlive it."""
        self.earned, self._closed = lambda: status, True
        if status == 0 or _guards[0] is not self:
            _guards.remove(self)
        if not _guards:
            compat.replace_exit(compat.real_exit)


_guards: list[ExitGuard] = []
"""The outermost first: a command starts pytest, and a test may too."""


def _exit(status: int) -> NoReturn:
    # It is normal for a forked child to end this way.
    guards = [guard for guard in _guards if guard._pid == os.getpid()]
    if any(guard._raises for guard in guards):
        raise SystemExit(status)
    for guard in guards:
        status = guard.correct(status, "os._exit(0)")
    compat.real_exit(status)
