"""Making every Python process of the old side import REF's code.

This file is also copied to a ``sitecustomize.py`` on the old side's PYTHONPATH. Any interpreter
that an agent starts may run it, so it uses only the standard library, and no recent syntax.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

SETTINGS = "redirect.json"
STRAYS = "strays"
_OURS = "pytest_agentsuite"


def within(path: str, folders: Sequence[str]) -> bool:
    return any(path == folder or path.startswith(folder + os.sep) for folder in folders)


class Trees:
    """The working tree, REF's checkout, and the folders of the first that both sides use."""

    def __init__(self, new: str, old: str, shared: list[str]) -> None:
        self.new = new
        self.old = old
        self.shared = shared

    def is_todays(self, path: str) -> bool:
        return within(path, [self.new]) and not within(path, [self.old, *self.shared])

    def moved(self, path: str) -> str:
        """The old side's counterpart of an absolute path in the working tree. Else the same."""
        if os.path.isabs(path):
            for spelling in (os.path.normpath(path), os.path.realpath(path)):
                if self.is_todays(spelling):
                    return self.old + spelling[len(self.new) :]
        return path

    def moved_if_there(self, path: str) -> str:
        return self.moved(path) if os.path.exists(self.moved(path)) else path


class Finder:
    """Moves what the other finders find, whichever way an editable install has of finding it."""

    def __init__(self, trees: Trees, plugin: str) -> None:
        self._trees = trees
        self._plugin = plugin

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name == _OURS:  # Both sides are measured with one plugin, even if the project holds it.
            return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(self._plugin)])
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        # The real path first: a strict editable install is a folder of links to the sources.
        real = os.path.realpath(spec.origin)
        if not self._trees.is_todays(real):
            return spec
        origin = self._trees.moved(real)
        stem = origin[: -len(".py")]
        as_module = os.path.dirname(stem) + ".py" if stem.endswith("__init__") else origin
        for file in (origin, os.path.join(stem, "__init__.py"), as_module):
            if os.path.isfile(file):
                return importlib.util.spec_from_file_location(name, file)
        raise ModuleNotFoundError(f"No module named {name!r} at this commit", name=name)


class Watch:
    """An audit hook that notes each of today's files that the old side still reads or runs."""

    def __init__(self, trees: Trees, foreign: list[str], folder: str) -> None:
        self._trees = trees
        self._foreign = foreign
        self._folder = folder
        self._seen: set[tuple[str, str]] = set()

    def __call__(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "exec":
            self.ran(getattr(args[0], "co_filename", None))
        elif event == "open" and isinstance(args[0], (str, os.PathLike)):
            path = os.fsdecode(args[0])
            if self._trees.is_todays(path):
                self._note("read", path)
        elif event == "subprocess.Popen" and isinstance(args[3], dict):
            # A child that is given a PYTHONPATH of its own must still start with this file.
            given = os.fsdecode(args[3].get("PYTHONPATH", ""))
            if self._folder not in given and b"PATH" not in args[3]:
                args[3]["PYTHONPATH"] = os.pathsep.join(filter(None, [self._folder, given]))

    def ran(self, path: object) -> None:
        if isinstance(path, str) and (self._trees.is_todays(path) or within(path, self._foreign)):
            self._note("ran", path)

    def _note(self, verb: str, path: str) -> None:
        if (verb, path) not in self._seen:
            self._seen.add((verb, path))
            with open(os.path.join(self._folder, STRAYS), "a", encoding="ascii") as file:
                file.write(json.dumps([verb, path]) + "\n")


def _install(folder: str) -> None:
    with open(os.path.join(folder, SETTINGS), encoding="ascii") as file:
        settings = json.load(file)
    trees = Trees(**settings["trees"])
    # This interpreter may have an environment of its own inside the working tree.
    trees.shared += [p for p in (sys.prefix, sys.base_prefix) if not within(trees.new, [p])]
    sys.path[:] = [trees.moved_if_there(entry) for entry in sys.path]
    sys.meta_path.insert(0, Finder(trees, settings["plugin"]))
    watch = Watch(trees, settings["foreign"], folder)
    for module in list(sys.modules.values()):
        watch.ran(getattr(module, "__file__", None))
    sys.addaudithook(watch)

    # The installation's own sitecustomize, which this one hides, still runs.
    others = [entry for entry in sys.path if not os.path.exists(os.path.join(entry, SETTINGS))]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


if __name__ == "sitecustomize":
    _install(os.path.dirname(__file__))
