"""Acting on a module as soon as it is imported, so that we need not import it ourselves."""

import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[str, ModuleType], object]


class Finder:
    """While it is in `sys.meta_path`, calls ``action`` after a module that is wanted has run."""

    def __init__(self, is_wanted: Callable[[str], bool], action: Action) -> None:
        self._is_wanted, self._action = is_wanted, action
        self._asking = threading.local()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another hook of this kind asks all finders in turn, and so asks us again.
        if not self._is_wanted(name) or vars(self._asking).get(name):
            return None
        vars(self._asking)[name] = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            vars(self._asking)[name] = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._action)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, action: Action) -> None:
        self._name, self._loader, self._action = spec.name, spec.loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        if module.__spec__:
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(self._name, module)
