"""Running git: `git` in the user's repository, and `isolated_git` in those that we make."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_agentsuite.errors import SuiteError, Unverifiable
from pytest_agentsuite.storage import layout

REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
)
"""A git hook gets these variables. They would point any git command at the user's checkout."""
# Of git's variables, only these say how to reach a server rather than which repository is meant.
_FOR_SERVERS = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_PROXY", "GIT_CONFIG", "GIT_ALLOW_PROTO")
# These would leave files out, write to the user's repository, or run its hooks.
_OFF = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")
_ALWAYS = {"core.hooksPath": os.devnull, **dict.fromkeys(_OFF, "false")}
_ISOLATED = _ALWAYS | {
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.logAllRefUpdates": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}


class GitError(SuiteError):
    """Git failed. The message is git's own, and the caller adds the place and the remedy."""


def _command(settings: Mapping[str, str], args: tuple[str, ...]) -> list[str]:
    options = (word for name, value in settings.items() for word in ("-c", f"{name}={value}"))
    return ["git", "--no-optional-locks", *options, *args]


def git(
    folder: Path, *args: str, env: Mapping[str, str] | None = None, timeout: float | None = None
) -> str:
    """Run git with the user's configuration, and give its output."""
    inherited = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            _command(_ALWAYS, args),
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


def isolated_git(
    folder: Path, *args: str, env: Mapping[str, str] | None = None, as_user: bool = False
) -> str:
    """Run git so that it does the same on every machine, and ends at the case's deadline.

    ``as_user`` keeps the configuration with which the user reaches servers. Git never looks above
    ``folder``, because inside another repository it skips a patch and exits 0.
    """
    from pytest_agentsuite.system import process

    kept = _FOR_SERVERS if as_user else ()
    changes: dict[str, str | None] = {
        name: None for name in os.environ if name.startswith("GIT_") and not name.startswith(kept)
    }
    if not as_user:
        changes |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    changes |= {
        "GIT_CEILING_DIRECTORIES": str(folder.resolve().parent),
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
        **(env or {}),
    }
    try:
        done = process.run(_command(_ISOLATED, args), folder, env=changes)
    except Unverifiable:
        raise Unverifiable("fixtures need git, which cannot be started; install it") from None
    if done.code:
        lines = [line.split(": ", 1) for line in done.stderr.splitlines()]
        said = [line[-1] for line in lines if line[0] in ("error", "fatal")]
        raise GitError(", ".join(said[:2]) or f"git {done.ending}")
    return done.stdout.removesuffix("\n")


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


def is_ignored(path: Path) -> bool:
    if top_of(path.parent) is None:
        return False
    try:
        return bool(git(path.parent, "check-ignore", "--", f"./{path.name}"))
    except SuiteError:  # It also exits with 1 if the path is not ignored.
        return False


def status(root: Path) -> Status:
    """The state of the whole repository and its submodules. Outside git, all is untracked."""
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
