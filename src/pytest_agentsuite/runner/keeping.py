"""Keeping the workspaces of an attempt that did not pass.

After each turn the workspace is copied to a file with no name, as a check may change it, and the
outcome is not known yet. So no agent can find the copy, and a killed session leaves none behind.
"""

import contextlib
import itertools
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from pytest_agentsuite.errors import SuiteError, Unverifiable
from pytest_agentsuite.limits import MB
from pytest_agentsuite.records.result import Attempt
from pytest_agentsuite.system.workspace import Workspace, remove_tree

_MOST_BYTES = 1024 * MB
_MOST_FILES = 200_000
_TROUBLE = (OSError, ValueError, RecursionError, tarfile.TarError, SuiteError, Unverifiable)


class Keeper:
    """For one attempt. It never raises, as it must not change a verdict."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies: dict[Workspace, IO[bytes] | str | None] = {}
        """An archive, or why there is none. None if the agent has not opened its workspace."""

    def note(self, workspace: Workspace) -> None:
        """Call this when the agent has ended a turn."""
        _close(self._copies.get(workspace))
        try:
            self._copies[workspace] = _packed(workspace.path) if workspace.was_made else None
        except _TROUBLE as error:
            self._copies[workspace] = str(error)

    def forget(self) -> None:
        while self._copies:
            _close(self._copies.popitem()[1])

    def settle(self, attempt: Attempt) -> list[str]:
        """Keep them unless the attempt passed. Gives their paths."""
        had = [(workspace, copy) for workspace, copy in self._copies.items() if workspace.was_made]
        kept = []
        for at, (workspace, copy) in enumerate(had if attempt.outcome != "passed" else (), 1):
            name = f"attempt-{attempt.number}" + f"-{at}" * (len(had) > 1)
            try:
                kept.append(str(self._keep(name, workspace, copy)))
            except _TROUBLE as error:
                attempt.detail = f"{attempt.detail}\nthe workspace was not kept: {error}".lstrip()
        self.forget()
        return kept

    def _keep(self, name: str, workspace: Workspace, copy: IO[bytes] | str | None) -> Path:
        if isinstance(copy, str):
            raise ValueError(copy)
        self._folder.mkdir(parents=True, exist_ok=True)
        for more in itertools.count():  # With --dist=each, several workers run one case.
            with contextlib.suppress(FileExistsError):
                (target := self._folder / (name + "+" * more)).mkdir(0o700)
                break
        try:
            if copy is None:  # Only a check has opened it.
                workspace.provide(target)
            else:
                _unpack(copy, target)
        except _TROUBLE:
            remove_tree(target)
            raise
        return target


def _packed(folder: Path) -> IO[bytes]:
    room, files = _MOST_BYTES, 0

    def admit(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal room, files
        room, files = room - member.size, files + 1
        if room < 0 or files > _MOST_FILES:
            raise ValueError(
                f"it holds more than {_MOST_BYTES // MB:,} MB or {_MOST_FILES:,} files"
            )
        member.mode &= 0o777
        return None if member.isdev() else member

    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=admit)
        on_failure.pop_all()
    return file


def _unpack(file: IO[bytes], target: Path) -> None:
    file.seek(0)
    with tarfile.open(fileobj=file) as archive:
        # We packed it, and followed no symlink. Python's own filter would refuse absolute ones.
        archive.extraction_filter = lambda member, path: member
        archive.extractall(target)


def _close(copy: IO[bytes] | str | None) -> None:
    if copy is not None and not isinstance(copy, str):
        copy.close()
