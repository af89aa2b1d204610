"""A private folder for one attempt, and the rule that no path leads out of it."""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError, Unverifiable
from pytest_agentsuite.records.state import Store
from pytest_agentsuite.redact import Redactor

LITTER = frozenset({".git", "__pycache__", ".pytest_cache", ".ruff_cache", ".mypy_cache"})
"""Folders that tools leave behind, which are neither copied nor compared."""

_PREFIX = "agentsuite-"
_MARK = "⟨workspace⟩"

Provision = Callable[[Path], None]


class Escape(ValueError):
    """A path leads out of its folder."""


class Kit(NamedTuple):
    """What an agent gets with a fixture's workspace."""

    variables: Mapping[str, str] = {}
    python: Path | None = None
    """The interpreter of the workspace's own environment. Its folder comes first on PATH."""
    oracle: Callable[[], Any] | None = None
    """Only for ``builtin: oracle``. It does what a perfect agent would, and gives the findings."""
    placeholders: Mapping[str, str] = {}
    """Further ones for a command."""
    files: tuple[Path, ...] = ()
    """Those beside the workspace that the agent may read."""


_NO_KIT = Kit()
_WELL_KNOWN = Redactor()


class Workspace:
    """What belongs to one conversation alone: a folder, and the ``store`` of its state.

    The folder is made on first use, as most attempts never look at it and it is costly.
    """

    def __init__(self, provision: Provision | None = None, store: Store | None = None) -> None:
        self.store = store or Store()
        self.kit = _NO_KIT
        self.secrets = _WELL_KNOWN
        """Finds what must not be copied from here to a result."""
        self._provision = provision
        self._path: Path | None = None
        self._twin: Workspace | None = None
        self._closed = False
        self._lock = threading.Lock()
        self.fault: Unverifiable | None = None
        """Why it could not be made. Kept, because the agent that asked may swallow the error."""

    @property
    def path(self) -> Path:
        with self._lock:
            if self._closed:
                raise Unverifiable("the attempt is over, and its workspace is gone")
            if self._path is None and self.fault is None:
                try:
                    # Inside a private folder, so that nobody can plant a file in its parent.
                    self._path = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve() / "work"
                    self._path.mkdir()
                    self.provide(self._path)
                except (OSError, Escape, SuiteError, Unverifiable) as error:
                    self.fault = Unverifiable(f"cannot prepare the workspace: {error}")
            if self.fault or self._path is None:
                raise self.fault or AssertionError
            if self._path.is_symlink():
                raise Unverifiable("the workspace has been replaced by a symlink")
            return self._path

    def provide(self, folder: Path) -> None:
        """Put there what the agent is given."""
        if self._provision:
            self._provision(folder)

    @property
    def was_made(self) -> bool:
        return self._path is not None and self.fault is None

    @property
    def untouched(self) -> Path:
        """A second copy, as the agent found it."""
        self._twin = self._twin or Workspace(self._provision)
        return self._twin.path

    def hide_path(self, text: str) -> str:
        """The text without this workspace's random path. It makes no folder."""
        return portable(text, self._path) if self._path else text

    def fill_path(self, text: str) -> str:
        """Undo `mark_paths`, with this workspace's path."""
        if _MARK not in text:
            return text
        return text.replace(f"{_MARK}/..", str(self.path.parent)).replace(_MARK, str(self.path))

    def close(self) -> None:
        self._closed = True
        if self._path:
            remove_tree(self._path.parent)
        if self._twin:
            self._twin.close()


def inside(root: Path, path: str | Path) -> Path:
    """``root / path`` with symlinks followed. Raises `Escape` unless that is still under root."""
    target = Path(os.path.realpath(root / path))
    if not target.is_relative_to(os.path.realpath(root)):
        raise Escape(f"{path} leads out of the workspace")
    return target


def portable(text: str, workspace: Path) -> str:
    """Make paths in the text relative, so that the workspace's random name does not show."""
    if workspace.parent.name not in text:
        return text
    for long, short in (
        (f"{workspace.as_uri()}/", ""),
        (f"{workspace}{os.sep}", ""),
        (str(workspace), "."),
        (str(workspace.parent), ".."),
    ):
        text = text.replace(long, short)
    return text


def mark_paths(text: str) -> str:
    """The text with a mark in place of the path of any workspace."""
    if _PREFIX not in text:
        return text
    return _paths_in(tempfile.gettempdir()).sub(lambda it: _MARK if it[1] else f"{_MARK}/..", text)


@functools.cache
def _paths_in(folder: str) -> re.Pattern[str]:
    start = re.escape(os.path.join(os.path.realpath(folder), _PREFIX))
    return re.compile(rf"{start}\w{{8}}\b([\\/]work\b)?")


def walk(root: Path) -> Iterator[Path]:
    """The files and symlinks under a folder, in order. Symlinks are not followed."""
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in LITTER)
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        yield from (Path(folder, name) for name in sorted(files + links) if name not in LITTER)


def fingerprints(root: Path) -> dict[str, str]:
    """Relative path → a hash of the content, or of a symlink's text."""
    return {path.relative_to(root).as_posix(): _fingerprint(path) for path in walk(root)}


def _fingerprint(path: Path) -> str:
    mode = path.lstat().st_mode
    if not stat.S_ISREG(mode):
        return f"link {os.readlink(path)}" if stat.S_ISLNK(mode) else "special"
    content = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            content.update(block)
    return content.hexdigest()


def copy_tree(source: Path, target: Path) -> None:
    """Copy a folder's content, writable. Symlinks stay symlinks, and must stay inside."""
    shutil.copytree(
        source, target, symlinks=True, dirs_exist_ok=True, ignore=lambda *_: set(LITTER)
    )
    _make_writable(target)
    for path in walk(target):
        if path.is_symlink():
            inside(target, path.relative_to(target))
        else:
            path.chmod(path.stat().st_mode | stat.S_IWUSR)


def remove_tree(path: Path) -> None:
    # Folders nested too deeply for Python stay behind, so that the case keeps its result.
    with contextlib.suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            _make_writable(path)
            shutil.rmtree(path, ignore_errors=True)


def _make_writable(folder: Path) -> None:
    try:
        if folder.is_dir() and not folder.is_symlink():
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
            for child in folder.iterdir():
                _make_writable(child)
    except OSError:
        pass  # It is not ours to change; whoever uses it next reports that.
