"""Reading the user's own git repository, under their configuration."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.storage import layout

REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
)
"""A git hook is given these, and they would turn any git command on the user's checkout."""
# These would leave files out, write to the user's repository, or run its hooks.
_OFF = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")
_PLAIN = [f"core.hooksPath={os.devnull}", *(f"{setting}=false" for setting in _OFF)]


class GitError(SuiteError):
    pass


def git(
    folder: Path, *args: str, env: Mapping[str, str] | None = None, timeout: float | None = None
) -> str:
    inherited = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *(a for s in _PLAIN for a in ("-c", s)), *args],
            cwd=folder,
            env={**inherited, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git did not end in {timeout} s") from None
    except OSError as error:
        raise SuiteError(f"cannot start git: {error.strerror}; install it") from None
    if done.returncode:
        raise GitError(f"git says: {' '.join(done.stderr.decode(errors='replace').split())}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass
class Status:
    commit: str | None
    dirty: bool | None
    """Whether tracked files differ from the commit. Baselines do not count."""
    changed: list[Path]
    untracked: list[Path]
    """Files and whole folders. Ignored ones are listed only under the suite's root."""


def top_of(folder: Path) -> Path | None:
    """The top folder of the repository that holds this one."""
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def status(root: Path) -> Status:
    """Of the whole repository and its submodules. Outside git, the root is untracked."""
    outside, top = Status(None, None, [], [root]), top_of(root)
    if top is None:
        return outside
    listing = ("-z", "--no-renames", "-unormal", "--ignored=matching", "--ignore-submodules=none")
    try:
        lines = git(top, "status", "--porcelain=v2", "--branch", *listing, timeout=30).split("\0")
    except SuiteError:
        return outside
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "")
    if not commit.isalnum():
        return outside
    found = Status(commit, False, [], [])
    for line in lines:
        if line.startswith(("? ", "! ")):
            path = top / line[2:]
            if root.is_relative_to(path):
                found.untracked[:0] = [root, path] if line[0] == "?" else [root]
            elif line[0] == "?" or path.is_relative_to(root):
                found.untracked.append(path)
        elif line.startswith(("1 ", "u ")):
            fields = line.split(" ", 8 if line[0] == "1" else 10)
            path, submodule = top / fields[-1], fields[2]
            if submodule[0] == "S" and top_of(path) == path:
                inner = status(path)
                found.changed += inner.changed
                found.untracked += inner.untracked
            if fields[1:3] != [".M", "S..U"] and not path.is_relative_to(root / layout.BASELINES):
                found.dirty = True
                found.changed.append(path)
    return found


def changed_between(root: Path, one: str, other: str) -> list[Path]:
    """The files that differ between two commits."""
    top = top_of(root) or root
    names = git(top, "diff", "--name-only", "--no-renames", "-z", "--end-of-options", one, other)
    return [top / name for name in names.split("\0") if name]
