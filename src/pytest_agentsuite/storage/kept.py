"""The folders of ``--agentsuite-keep-failed``: one for each session.

Their files are not redacted. So they are in the system's temporary folder, which CI does not
upload or cache, and which the sandbox hides.
"""

import contextlib
import os
import tempfile
from pathlib import Path

from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.storage.pruning import is_in_use
from pytest_agentsuite.storage.transcripts.names import safe_name

PREFIX = "kept-by-agentsuite-"
SESSIONS = 3


def new_folder(root: Path) -> Path:
    """Only its owner can open it."""
    return Path(tempfile.mkdtemp(prefix=f"{PREFIX}{digest(str(root))}-")).resolve()


def outdated(folder: Path) -> list[Path]:
    """The folders of the suite's earlier sessions, but for the latest and those still running."""
    found = []
    for other in folder.parent.glob(f"{folder.name.rpartition('-')[0]}-*"):
        with contextlib.suppress(OSError):
            status = other.lstat()
            is_ours = status.st_uid == folder.stat().st_uid and not other.is_symlink()
            if other != folder and is_ours and os.path.isdir(other):
                found.append((status.st_mtime_ns, other))
    newest_first = [other for _, other in sorted(found, reverse=True)]
    return [other for other in newest_first[SESSIONS - 1 :] if not is_in_use(other)]


def of_case(folder: Path, key: Key) -> Path:
    return folder / safe_name(key.agent) / safe_name(key.case)
