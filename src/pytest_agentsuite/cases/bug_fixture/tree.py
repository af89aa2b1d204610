"""A program's files, held in memory, and their way into and out of a git repository.

A state that is written out from here in one go has no history: no file is younger than another.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError, Unverifiable
from pytest_agentsuite.system import process
from pytest_agentsuite.system.workspace import LITTER, Escape, Workspace, inside

MOST_BYTES = 256 * limits.MB
MOST_FILES = 200_000
EPOCH = 1_577_836_800
"""The time of every file and commit."""


class File(NamedTuple):
    data: bytes
    kind: Literal["plain", "program", "link"] = "plain"


Tree = dict[str, File]
"""By relative path, with forward slashes. No path lies under another."""


class TooLarge(ValueError):
    pass


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """An empty folder, whose parent is ours too."""
    workspace = Workspace()
    try:
        yield workspace.path
    finally:
        workspace.close()


def read_tree(root: Path, leave: Callable[[Path], bool] = lambda folder: False) -> Tree:
    """Follows no symlink, opens no pipe or device, and enters no folder that it is to ``leave``."""
    tree: Tree = {}
    room, folders = MOST_BYTES, [root]
    while folders:
        for path in folders.pop().iterdir():
            if path.name in LITTER:
                continue
            name, status = path.relative_to(root).as_posix(), path.lstat()
            if stat.S_ISLNK(status.st_mode):
                tree[name] = File(os.fsencode(os.readlink(path)), "link")
            elif stat.S_ISDIR(status.st_mode) and not leave(path):
                folders.append(path)
            elif stat.S_ISREG(status.st_mode):
                room -= status.st_size
                if room >= 0:
                    runs = status.st_mode & stat.S_IXUSR
                    tree[name] = File(path.read_bytes(), "program" if runs else "plain")
            if name.count("/") > limits.NESTING:
                raise TooLarge(f"has folders more than {limits.NESTING} deep")
            if room < 0 or len(tree) > MOST_FILES:
                raise TooLarge(
                    f"holds more than {MOST_BYTES // limits.MB} MB or {MOST_FILES:,} files"
                )
    return tree


def write_tree(tree: Tree, root: Path) -> None:
    """Into an empty folder. Raises `Escape` if a symlink leads out of it."""
    links = sorted(name for name, file in tree.items() if file.kind == "link")
    for name in sorted(tree.keys() - links):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tree[name].data)
        path.chmod(0o755 if tree[name].kind == "program" else 0o644)
        os.utime(path, (EPOCH, EPOCH))
    # Last, so that nothing is written through one.
    for name in links:
        inside(root, Path(name).parent).mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(os.fsdecode(tree[name].data))
    if escapes := escaping_links(tree, root):
        raise Escape(f"the symlink {escapes[0]} leads out of the workspace")


def escaping_links(tree: Tree, root: Path) -> list[str]:
    """Among the symlinks of a tree that stands at ``root``."""
    real = os.path.realpath(root)
    return sorted(
        name
        for name, file in tree.items()
        if file.kind == "link" and not Path(os.path.realpath(root / name)).is_relative_to(real)
    )


def parents(name: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(name).parents][:-1]


def overlay(tree: Tree, top: Tree) -> Tree:
    """``top`` wins, also against a folder where it has a file, and the other way round."""
    folders = {parent for name in top for parent in parents(name)}
    kept = {
        name: file
        for name, file in tree.items()
        if name not in folders and top.keys().isdisjoint(parents(name))
    }
    return kept | top


def changed(before: Tree, after: Tree) -> list[str]:
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def fingerprint(tree: Tree) -> bytes:
    total = hashlib.sha256()
    for name, file in sorted(tree.items()):
        total.update(os.fsencode(f"{name}\0{file.kind}\0{len(file.data)}\0") + file.data)
    return total.digest()


# Of git's variables, only these say how to reach a server rather than which repository is meant.
_FOR_SERVERS = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_PROXY", "GIT_CONFIG", "GIT_ALLOW_PROTO")
_SETTINGS = (
    f"core.attributesFile={os.devnull}",
    f"core.excludesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
    "core.logAllRefUpdates=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
_NOBODY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "dev"), ("EMAIL", "dev@example.com"), ("DATE", f"{EPOCH} +0000"))
}


class GitError(SuiteError):
    """Git's own words, to which the caller adds place and remedy."""


def git(
    folder: Path, *arguments: str, env: Mapping[str, str] | None = None, as_user: bool = False
) -> str:
    """Git's output. ``as_user`` keeps the configuration with which the user reaches repositories.

    Git never looks above ``folder``: within another repository it skips a patch and exits 0.
    """
    changes: dict[str, str | None] = {
        name: None
        for name in os.environ
        if name.startswith("GIT_") and not (as_user and name.startswith(_FOR_SERVERS))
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
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        done = process.run(["git", *settings, *arguments], folder, env=changes)
    except Unverifiable:
        raise Unverifiable("fixtures need git, which cannot be started; install it") from None
    if done.code:
        lines = [line.split(": ", 1) for line in done.stderr.splitlines()]
        said = [line[-1] for line in lines if line[0] in ("error", "fatal")]
        raise GitError(", ".join(said[:2]) or f"git {done.ending}")
    return done.stdout


def check_out(tree: Tree, folder: Path) -> None:
    """Make the folder a repository with one commit, which depends on the content alone."""
    write_tree(tree, folder)
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Initial commit", env=_NOBODY)
