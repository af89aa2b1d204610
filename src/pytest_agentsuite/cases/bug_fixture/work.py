"""What an agent has done in a workspace, as files to grade."""

import os
from pathlib import Path

from pytest_agentsuite.cases.bug_fixture.states import is_environment
from pytest_agentsuite.cases.bug_fixture.tree import (
    File,
    Tree,
    changed,
    escaping_links,
    overlay,
    parents,
    read_tree,
    write_tree,
)
from pytest_agentsuite.system.workspace import remove_tree


def read_work(workspace: Path, given: Tree) -> Tree:
    """The files there, without what was installed and without symlinks that lead out."""
    known = {parent for name in given for parent in parents(name)}

    def installed(folder: Path) -> bool:
        is_new = folder.relative_to(workspace).as_posix() not in known
        return is_new and (folder.name == "node_modules" or is_environment(folder))

    work = read_tree(workspace, installed)
    for name in escaping_links(work, workspace):
        del work[name]
    for name, file in work.items():
        if file.kind == "link" and file != given.get(name):
            # Use the shortest relative path, which is also right in the grading folder.
            target = os.path.relpath(os.path.realpath(workspace / name), (workspace / name).parent)
            work[name] = File(os.fsencode(target), "link")
    return work


def without_setup(given: Tree, prepared: Tree, left: Tree, fixed: Tree) -> Tree:
    """``given`` with the agent's changes alone. What ``setup`` made is made again for grading.

    So edits to those files are left out: a build tool might take them for up to date.
    """
    made = prepared.keys() - given.keys() - fixed.keys()
    edited = set(changed(prepared, left)) - made
    kept = {name: file for name, file in given.items() if name not in edited}
    return overlay(kept, {name: left[name] for name in edited & left.keys()})


def apply_work(before: Tree, after: Tree, workspace: Path) -> None:
    """Make the changes from one tree to the other in a workspace."""
    names = changed(before, after)
    for name in names:
        path = workspace / name
        if path.is_symlink() or path.is_file():
            path.unlink()
    for name in after.keys() & names:
        remove_tree(workspace / name)  # A folder may become a file.
    write_tree({name: after[name] for name in names if name in after}, workspace)
