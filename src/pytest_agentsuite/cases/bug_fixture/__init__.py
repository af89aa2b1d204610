"""Bug fixtures: a repo, a patch that adds a bug, a patch that fixes it, and tests."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

BUG_PATCH = "bug.patch"
FIX_PATCH = "fix.patch"
HIDDEN_FOLDER = "verify"
HIDDEN_PATCH = "verify.patch"


class Remote(NamedTuple):
    """One commit of a git repository."""

    url: str
    commit: str


def is_url(repository: str) -> bool:
    """Git's rule: a colon before any slash, as in ``https://`` or ``git@host:``."""
    return bool(re.match(r"[^/\\]{2,}:", repository))


def clone_cache() -> Path:
    """Where fetched commits are kept, for all of a user's suites."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home).absolute() / "agentsuite" / "repos"


@dataclass(frozen=True)
class Fixture:
    folder: Path
    manifest: str
    """The manifest's path from the suite's root, for messages."""
    root: Path
    report: Any
    repo: Path | Remote
    verify: tuple[str, ...]
    env: Mapping[str, str]
    """Variables for ``verify``."""
    must_pass: tuple[str, ...]
    """Where given, these tests decide, and no others."""
    timeout: float | None

    def name(self, part: str) -> str:
        """How messages refer to a file beside the manifest."""
        return Path(self.manifest).with_name(part).as_posix()

    def has(self, part: str) -> bool:
        return os.path.lexists(self.folder / part)
