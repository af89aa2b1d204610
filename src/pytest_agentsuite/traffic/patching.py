"""Wrapping methods of other libraries, without importing them, and taking the wrappers off."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

from pytest_agentsuite.system.imports import Finder


class Patch(NamedTuple):
    module: str
    method: str
    """As ``Class.name``."""
    wrapper: Callable[..., Any]
    """Called with the original method, bound, then with the instance and the arguments."""


class _Applied:
    def __init__(self, kind: type, name: str, wrapper: Callable[..., Any], is_extra: bool) -> None:
        self.is_extra = is_extra
        self.kind, self.name, self.own, self.active = kind, name, vars(kind).get(name), True
        original = self.own or getattr(kind, name)

        @functools.wraps(original, updated=())
        def method(instance: Any, /, *args: Any, **options: Any) -> Any:
            # A descriptor, as what another library has put there need not be a function.
            bind = getattr(type(original), "__get__", None)
            bound = bind(original, instance, type(instance)) if bind else original
            if not self.active:
                return bound(*args, **options)
            return wrapper(bound, instance, *args, **options)

        self.method = method
        setattr(kind, name, method)

    @property
    def on_top(self) -> bool:
        return vars(self.kind).get(self.name) is self.method

    def remove(self) -> None:
        """Under another library's wrapper ours has to stay, but it does nothing any more."""
        self.active = False
        if self.on_top and self.own:
            setattr(self.kind, self.name, self.own)
        elif self.on_top:
            delattr(self.kind, self.name)


_wanted: dict[str, set[Patch]] = {}
_applied: list[_Applied] = []
_lock = threading.RLock()


def want(patches: Iterable[Patch]) -> None:
    with _lock:
        for patch in patches:
            _wanted.setdefault(patch.module, set()).add(patch)


def apply() -> None:
    """Wrap what is wanted, now or when it is imported.

    Where another library has replaced our wrapper or covered it, we wrap again, as a mock may
    never call what lies under it. So a wrapper must bear being run twice for one call.
    """
    with _lock:
        if _FINDER not in sys.meta_path[:1]:
            sys.meta_path[:] = [_FINDER, *(f for f in sys.meta_path if f is not _FINDER)]
        for name in _wanted:
            if module := sys.modules.get(name):
                _apply_to(name, module)


def _apply_to(name: str, module: ModuleType) -> None:
    with _lock:
        for patch in _wanted[name] if _FINDER in sys.meta_path else ():
            owner, _, method = patch.method.partition(".")
            kind = getattr(module, owner, None)
            if not (isinstance(kind, type) and hasattr(kind, method)):
                continue
            earlier = [one for one in _applied if one.kind is kind and one.name == method]
            if not any(one.on_top for one in earlier):
                _applied.append(_Applied(kind, method, patch.wrapper, is_extra=bool(earlier)))


def uncover() -> None:
    """Take off what `apply` put over another library's wrapper, so that it can remove its own."""
    with _lock:
        for applied in _applied[::-1]:
            if applied.is_extra and applied.on_top:
                _applied.remove(applied)
                applied.remove()


def remove() -> None:
    with _lock:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _FINDER]
        while _applied:
            _applied.pop().remove()


_FINDER = Finder(lambda name: name in _wanted, _apply_to)
