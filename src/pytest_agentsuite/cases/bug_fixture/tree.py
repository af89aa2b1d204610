"""A program's files, held in memory: reading them, writing them and committing them.

All files are written with the same time, so that their times do not show which one has the bug.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from pytest_agentsuite import limits
from pytest_agentsuite.system.git import isolated_git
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
    """An empty temporary folder. Its parent is temporary too, and may be written to."""
    workspace = Workspace()
    try:
        yield workspace.path
    finally:
        workspace.close()


def read_tree(root: Path, leave: Callable[[Path], bool] = lambda folder: False) -> Tree:
    """Read a folder's files. Skips pipes, devices and the folders for which ``leave`` is true."""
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
    """Write new files into a folder. Raises `Escape` if a symlink leads out of it."""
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
    """The symlinks that lead out of a tree that has been written to ``root``."""
    real = os.path.realpath(root)
    return sorted(
        name
        for name, file in tree.items()
        if file.kind == "link" and not Path(os.path.realpath(root / name)).is_relative_to(real)
    )


def parents(name: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(name).parents][:-1]


def overlay(tree: Tree, top: Tree) -> Tree:
    """Join two trees. ``top`` wins, also where one has a file and the other a folder."""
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


_NOBODY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "dev"), ("EMAIL", "dev@example.com"), ("DATE", f"{EPOCH} +0000"))
}


def commit(tree: Tree, folder: Path) -> None:
    """Make the folder a repository with one commit, which depends on the content alone.

    It holds the files that the tree names. Git is told to ignore the others, which are generated.
    """
    _add_all(tree, folder)
    _commit(folder, "Initial commit")


def commit_change(base: Tree, head: Tree, folder: Path) -> tuple[str, str]:
    """Like `commit`, for a folder that holds ``head``. Gives the hashes of two commits.

    The first is on the branch ``main``. The second is its child, on the branch ``change``.
    """
    _add_all(head, folder)
    names = changed(base, head)
    _replace_in_index(base, names, folder)
    _commit(folder, "Initial commit")
    isolated_git(folder, "checkout", "--quiet", "-b", "change")
    _replace_in_index(head, names, folder)
    _commit(folder, "Change")
    isolated_git(folder, "update-index", "-q", "--refresh")
    first, second = isolated_git(folder, "rev-parse", "HEAD^", "HEAD").split()
    return first, second


def _replace_in_index(tree: Tree, names: list[str], folder: Path) -> None:
    """From the tree and not from the folder, so that the change holds nothing of ``setup``."""
    with scratch() as files:
        write_tree({name: tree[name] for name in names if name in tree}, files)
        env = {"GIT_DIR": str(folder / ".git"), "GIT_WORK_TREE": str(files)}
        # All of them, as git would take a file of the same size and time for unchanged.
        isolated_git(files, "update-index", "--force-remove", "--", *names, env=env)
        isolated_git(files, "add", "--ignore-removal", "--force", ".", env=env)


def _commit(folder: Path, message: str) -> None:
    isolated_git(folder, "commit", "--quiet", "--allow-empty", f"--message={message}", env=_NOBODY)


def _add_all(tree: Tree, folder: Path) -> None:
    isolated_git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    generated = _beyond(tree, folder)
    if generated:
        (folder / ".git" / "info").mkdir(exist_ok=True)
        lines = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{name}") + "\n" for name in generated)
        (folder / ".git" / "info" / "exclude").write_bytes(os.fsencode("".join(lines)))
    with tempfile.NamedTemporaryFile() as paths:
        paths.write(os.fsencode("\0".join([".", *(f":(exclude,literal){n}" for n in generated)])))
        paths.flush()
        listed = (f"--pathspec-from-file={paths.name}", "--pathspec-file-nul")
        isolated_git(folder, "add", "--all", "--force", *listed)


def _beyond(tree: Tree, folder: Path) -> list[str]:
    """The topmost files and folders that are not the tree's."""
    folders = {"", *(parent for name in tree for parent in parents(name))}
    there = (
        path.relative_to(folder).as_posix()
        for name in folders
        if (folder / name).is_dir()
        for path in (folder / name).iterdir()
    )
    return sorted(set(there) - folders - tree.keys() - {".git"})
