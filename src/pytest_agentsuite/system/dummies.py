"""Made-up values for variables that are not set, which give way to real ones.

They show through ``os.environ``, but are never put in the process's environment. So they can be
hidden from one agent while another runs, and a program inherits them only from a copy.
"""

import contextlib
import inspect
import os
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

_LOADERS = ("dotenv", "decouple")
"""Packages that take a value from a ``.env`` file only if the variable is not set."""
_shown = ContextVar("dummies are shown", default=True)


@contextlib.contextmanager
def showing(shown: bool) -> Iterator[None]:
    """Show or hide the dummies, for this thread or task and those that it starts."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


class Dummies:
    def __init__(self, expected: Collection[str]) -> None:
        """The ``expected`` variables may yet be set, and count as if they were."""
        self.values: dict[str, str] = {}
        self._expected = expected
        self._rivals: dict[str, Collection[str]] = {}
        self._removed: set[str] = set()
        self._plain: Any = type(os.environ)

    def add(self, name: str, value: str, rivals: Collection[str] = ()) -> None:
        """``rivals`` are the other variables that would be used in its place."""
        self._rivals[name], self.values[name] = rivals, value
        if self.real(name) == value:  # An xdist worker has inherited it.
            self._plain.__delitem__(os.environ, name)

    def real(self, name: str) -> str | None:
        try:
            return str(self._plain.__getitem__(os.environ, name))
        except KeyError:
            return None

    def shown(self, name: str) -> str | None:
        if name not in self.values or name in self._removed or not _shown.get():
            return None
        # An empty value is none: that is how CI gives a secret to a fork.
        is_set = (self.real(n) or n in self._expected for n in (name, *self._rivals[name]))
        return None if any(is_set) else self.values[name]

    def install(self) -> Callable[[], None]:
        """Gives a function that takes them away again."""
        dummies, plain = self, self._plain

        class Environ(plain):  # type: ignore[misc,valid-type]
            def __getitem__(self, name: str) -> Any:
                return dummies.shown(name) or super().__getitem__(name)

            def __contains__(self, name: str) -> bool:
                frame = inspect.currentframe()
                caller = frame.f_back.f_globals.get("__name__") if frame and frame.f_back else ""
                if str(caller).partition(".")[0] in _LOADERS:
                    return dummies.real(name) is not None
                return bool(super().__contains__(name))

            def __iter__(self) -> Iterator[str]:
                made_up = filter(dummies.shown, list(dummies.values))
                return iter(dict.fromkeys([*super().__iter__(), *made_up]))

            def __len__(self) -> int:
                return sum(1 for _ in self)

            def __setitem__(self, name: str, value: str) -> None:
                if name in dummies.values and value == dummies.values[name]:
                    dummies._removed.discard(name)  # A mock puts back what it found.
                    if dummies.real(name):
                        super().__delitem__(name)
                else:
                    super().__setitem__(name, value)

            def __delitem__(self, name: str) -> None:
                if dummies.shown(name):
                    dummies._removed.add(name)
                    if dummies.real(name) is None:
                        return
                super().__delitem__(name)

            def get(self, key: str, default: Any = None) -> Any:
                """Code with a default of its own needs no dummy, and can go live with that."""
                if default and isinstance(default, str) and dummies.real(key) is None:
                    return default
                return super().get(key, default)

            def setdefault(self, key: str, value: str) -> Any:
                if value and dummies.shown(key):
                    self[key] = value
                return super().setdefault(key, value)

        os.environ.__class__ = Environ
        return lambda: setattr(os.environ, "__class__", plain)
