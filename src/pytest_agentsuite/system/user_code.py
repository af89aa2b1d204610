"""Importing and calling user code, showing its tracebacks, and correcting its exit status."""

import contextlib
import importlib
import inspect
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NoReturn

from pydantic import AfterValidator, GetPydanticSchema, WrapValidator

from pytest_agentsuite import compat
from pytest_agentsuite.errors import Unverifiable, describe

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _reference(text: str) -> str:
    module, colon, name = text.partition(":")
    if not (colon and module and name) or "/" in module or module.endswith(".py"):
        raise ValueError('must read "module:function", like my_agent:run')
    return text


Reference = Annotated[str, AfterValidator(_reference)]
Target = Annotated[
    str | Callable[..., Any],
    GetPydanticSchema(lambda _, schema_of: schema_of(Reference)),
    WrapValidator(lambda value, as_reference: value if callable(value) else as_reference(value)),
]
"""A `Reference`, or the function itself, which only Python can give and no schema describes."""


def name_of(target: Target) -> str:
    return target if isinstance(target, str) else getattr(target, "__name__", "the function")


def load(reference: Target) -> Any:
    """The callable that ``module:name`` names."""
    if callable(reference):
        return reference
    module, _, path = reference.partition(":")
    try:
        found: Any = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise Unverifiable(
            f"cannot import {reference}: {describe(error)}", user_traceback(error)
        ) from None
    if not callable(found):
        raise Unverifiable(f"{reference} is a {type(found).__name__}; name a function")
    return found


def settled(value: Any) -> Any:
    """What a function returned, awaited first if the function was async."""
    if inspect.isawaitable(value):
        from pytest_agentsuite.system.event_loop import wait_for

        return wait_for(value)
    return value


def user_traceback(error: BaseException) -> str:
    """The traceback with none of our frames. Empty if that leaves none at all."""
    top = traceback.TracebackException.from_exception(error)
    pending, frames = [top], 0
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not is_plumbing(frame.filename)]
        frames += len(link.stack)
        chained = (link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ()))
        pending.extend(other for other in chained if other)
    return "".join(top.format()) if frames or isinstance(error, SyntaxError) else ""


def is_plumbing(filename: str) -> bool:
    return filename.startswith((_PACKAGE, "<frozen importlib")) or filename == importlib.__file__


class ExitGuard:
    """Keeps user code from ending the process with status 0 when the gate has not passed.

    It replaces ``os._exit``, which cannot be caught and is often called from an exit handler.
    """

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
