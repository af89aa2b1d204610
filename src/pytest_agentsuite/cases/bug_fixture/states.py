"""Building a fixture's buggy and fixed states: fetching its commit, and applying its patches."""

import codecs
import os
import re
from pathlib import Path
from typing import NamedTuple

from pytest_agentsuite.cases.bug_fixture import (
    BUG_PATCH,
    FIX_PATCH,
    HIDDEN_FOLDER,
    HIDDEN_PATCH,
    Fixture,
    Remote,
    cache,
)
from pytest_agentsuite.cases.bug_fixture.tree import (
    File,
    TooLarge,
    Tree,
    changed,
    escaping_links,
    overlay,
    read_tree,
    scratch,
    write_tree,
)
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.text import decode, read_bytes
from pytest_agentsuite.storage import locked
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.git import GitError, isolated_git
from pytest_agentsuite.system.workspace import Escape, remove_tree

_NAMES = re.compile(
    rb"^(?:--- (.*)\n\+\+\+ (.*)\n@@|diff --git (.*)|(?:rename|copy) (?:from|to) (.*))", re.M
)
_OUTSIDE = re.compile(rb'^"?(?:[ab]/)?/(?!dev/null\s*$)|(?:^|[/"])\.\.(?:/|"?$)')
_SPELT_AS_IT_IS = re.compile(r"[ !#-\[\]-~]+").fullmatch


def apply_patch(tree: Tree, path: Path, name: str) -> Tree:
    """Apply a patch, which must change something. ``name`` is how errors refer to it."""
    patch = _read(path, name)
    _refuse_outside_paths(patch, name)
    # Only the files that it may touch are written out, as a repo can be large.
    part = {
        key: file
        for key, file in tree.items()
        if file.kind == "link" or not _SPELT_AS_IT_IS(key) or os.fsencode(key) in patch
    }
    try:
        try:
            after = _apply(part, patch, name)
        except GitError:
            after = _apply_across_line_ends(part, patch, name)
    except GitError as error:
        raise SuiteError(
            f"{name}: does not apply ({error}); make it again with git diff, from the repo's top"
        ) from None
    if after == part:
        raise SuiteError(f"{name}: changes nothing; make it again with git diff")
    return overlay({key: file for key, file in tree.items() if key not in part}, after)


def _read(path: Path, name: str) -> bytes:
    """As bytes, since the files that it changes may be in any encoding."""
    patch = read_bytes(path, name).removeprefix(codecs.BOM_UTF8)
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in patch[:2]:
        patch = decode(patch, name).encode()
    # Git ends its own lines with LF. If no line does, an editor has changed them.
    if patch.count(b"\n") == patch.count(b"\r\n"):
        patch = patch.removesuffix(b"\r").replace(b"\r\n", b"\n")
    # Editors drop the last line end, and blank lines of context before it. Git ignores a surplus.
    return patch + b"\n" * 4


def _refuse_outside_paths(patch: bytes, name: str) -> None:
    """Refuse paths that leave the repo. Git would silently make an absolute one relative."""
    for header in _NAMES.finditer(patch):
        for path in (group.split(b"\t")[0] for group in header.groups() if group):
            if _OUTSIDE.search(path):
                line = patch.count(b"\n", 0, header.start()) + 1
                raise SuiteError(
                    f"{name}:{line}: {path.decode(errors='replace')} reaches outside the "
                    "workspace; give paths from the repo's top"
                )


def _apply(tree: Tree, patch: bytes, name: str) -> Tree:
    with scratch() as folder:
        write_tree(tree, folder)
        (folder.parent / "patch").write_bytes(patch)
        isolated_git(folder, "apply", "--whitespace=nowarn", "../patch")
        after = read_tree(folder)
        if escapes := escaping_links(after, folder):
            raise SuiteError(
                f"{name}: the symlink {escapes[0]} reaches outside the workspace; remove it"
            )
    return after


def _apply_across_line_ends(tree: Tree, patch: bytes, name: str) -> Tree:
    """Apply a patch whose line ends differ from the files'. Each file keeps its own."""
    crlf = {
        key: File(file.data.replace(b"\r\n", b"\n"), file.kind)
        for key, file in tree.items()
        if b"\0" not in file.data and file.data.count(b"\n") == file.data.count(b"\r\n") > 0
    }
    after = _apply(tree | crlf, patch.replace(b"\r\n", b"\n"), name)
    for key in crlf.keys() & after.keys():
        after[key] = File(after[key].data.replace(b"\n", b"\r\n"), after[key].kind)
    return after


_FETCH_SECONDS = 1800


def remote_tree(remote: Remote) -> Tree:
    return commit_tree(cached(remote), remote.commit)


def cached(remote: Remote) -> Path:
    """A bare repository with the commit, which is fetched only once."""
    entry = cache("repos") / remote.commit
    kept, draft = entry / "repo.git", entry / "draft.git"
    if not kept.is_dir():
        with locked(entry):
            if not kept.is_dir():
                # Renamed only when complete, so that a killed run leaves no half-made clone.
                remove_tree(draft)
                fetch(remote, draft, depth=1)
                draft.rename(kept)
    return kept


def fetch(remote: Remote, target: Path, *, depth: int) -> None:
    """Make ``target`` a bare repository with the commit, and ``depth`` commits in all."""
    _create(target)
    try:
        _fetch(target, f"--depth={depth}", "--", remote.url, remote.commit)
    except GitError:
        # Not every server hands out a commit by its hash.
        with scratch() as whole:
            fetch_all(remote.url, whole)
            isolated_git(whole, "update-ref", "refs/wanted", remote.commit)
            _fetch(target, f"--depth={depth}", "--", str(whole), remote.commit)


def fetch_all(url: str, target: Path) -> None:
    _create(target)
    _fetch(
        target,
        "--update-shallow",
        "--",
        url,
        "+refs/heads/*:refs/heads/*",
        "+refs/tags/*:refs/tags/*",
    )


def commit_tree(repository: Path, commit: str) -> Tree:
    """A commit's files, byte for byte. The repository is one of ours, and is only read."""
    with scratch() as folder:
        env = {
            "GIT_DIR": str(repository),
            "GIT_WORK_TREE": str(folder),
            "GIT_INDEX_FILE": str(folder.parent / "index"),
        }
        isolated_git(folder, "read-tree", "--reset", "-u", commit, env=env)
        return read_tree(folder)


def _create(target: Path) -> None:
    (target / "info").mkdir(parents=True)
    isolated_git(target, "init", "--quiet", "--bare", "--template=")
    (target / "info" / "attributes").write_text("* -text -ident -filter -working-tree-encoding\n")


def _fetch(target: Path, *arguments: str) -> None:
    command = ("fetch", "--quiet", "--no-tags", *arguments)
    env = {"GIT_DIR": str(target)}
    try:
        deadline.within(
            _FETCH_SECONDS, lambda: isolated_git(target, *command, env=env, as_user=True)
        )
    except deadline.TimedOut:
        raise GitError(f"no end after {_FETCH_SECONDS} s") from None
    except deadline.Raised as raised:
        raise raised.error from None


class States(NamedTuple):
    buggy: Tree
    fixed: Tree
    graded: Tree
    """The fixed state with the hidden files over it."""
    hidden: frozenset[str]
    """The paths that the hidden files write or delete."""
    repo: Tree
    """The state before ``bug.patch``, or the buggy one if there is no such patch."""


def make_states(fixture: Fixture) -> States:
    """Raises `SuiteError`."""

    def patched(tree: Tree, part: str) -> Tree:
        return apply_patch(tree, fixture.folder / part, fixture.name(part))

    try:
        repo = _repo(fixture)
        buggy = patched(repo, BUG_PATCH) if fixture.has(BUG_PATCH) else repo
        fixed = patched(buggy, FIX_PATCH)
        graded = patched(fixed, HIDDEN_PATCH) if fixture.has(HIDDEN_PATCH) else fixed
        files = _folder(fixture.folder / HIDDEN_FOLDER) if fixture.has(HIDDEN_FOLDER) else {}
    except TooLarge as error:
        raise SuiteError(f"{fixture.manifest}: the fixture {error}; make it smaller") from None
    except Escape as error:
        raise SuiteError(f"{fixture.manifest}: {error}; remove it") from None
    except OSError as error:
        raise SuiteError(f"{fixture.manifest}: cannot make its states: {error}") from None
    hidden = frozenset([*changed(fixed, graded), *files])
    return States(buggy, fixed, overlay(graded, files), hidden, repo)


def _repo(fixture: Fixture) -> Tree:
    repo = fixture.repo
    if not isinstance(repo, Remote):
        return _folder(repo)
    try:
        return remote_tree(repo)
    except GitError as error:
        raise SuiteError(
            f"{fixture.manifest}: cannot get commit {repo.commit[:12]} of {repo.url} ({error}); "
            "check both, and that git can reach it"
        ) from None


def _folder(folder: Path) -> Tree:
    tree = read_tree(folder, is_environment)
    if escapes := escaping_links(tree, folder):
        raise Escape(f"the symlink {folder.name}/{escapes[0]} reaches outside the workspace")
    return tree


def is_environment(folder: Path) -> bool:
    """A virtual environment is large, works only where it was made, and is not the program."""
    return (folder / "pyvenv.cfg").exists()
