"""Made-up values for variables that are not set, which give way to real ones.

They show through ``os.environ``, but are never put in the process's environment. So they can be
hidden from one agent while another runs, and a program inherits them only from a copy.
"""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

_is_env_file = re.compile(r"(^|[/\\])(\.env(\.[\w.-]+)?|[^/\\]+\.env)$").search
_SETTING = re.compile(r"""(?m)^[ \t]*(?:export\s+)?(\w+)[ \t]*=[ \t]*["']?[^\s"'#]""")
_shown = ContextVar("dummies are shown", default=True)
_reading = ContextVar("a .env file is being read", default=False)


@contextlib.contextmanager
def showing(shown: bool) -> Iterator[None]:
    """Show or hide the dummies, for this thread or task and those that it starts."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def names_in(file: str | os.PathLike[str]) -> set[str]:
    """The variables to which a ``.env`` file gives a value."""
    if _reading.get() or not os.path.isfile(file):
        return set()
    token = _reading.set(True)
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as lines:
            return set(_SETTING.findall(lines.read()))
    except OSError:
        return set()
    finally:
        _reading.reset(token)


class Dummies:
    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self._rivals: dict[str, Collection[str]] = {}
        self._removed: set[str] = set()
        self._loaded: set[str] = set()
        """The variables of each ``.env`` file that was opened. Its reader skips those it finds."""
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
        others = (name, *self._rivals[name])
        return None if any(self.real(n) or n in self._loaded for n in others) else self.values[name]

    def install(self) -> Callable[[], None]:
        """Gives a function that takes them away again."""
        dummies, plain = self, self._plain

        class Environ(plain):  # type: ignore[misc,valid-type]
            def __getitem__(self, name: str) -> Any:
                return dummies.shown(name) or super().__getitem__(name)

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

            def setdefault(self, name: str, value: str) -> Any:
                if value and dummies.shown(name):
                    self[name] = value
                return super().setdefault(name, value)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            is_file = event == "open" and isinstance(args[0], str | os.PathLike)
            if is_file and type(os.environ) is Environ and _is_env_file(os.fsdecode(args[0])):
                self._loaded |= names_in(args[0])

        def uninstall() -> None:
            os.environ.__class__ = plain

        os.environ.__class__ = Environ
        sys.addaudithook(audit)
        return uninstall
