"""What an agent has done in a workspace: as files to grade, and as a patch."""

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
    scratch,
    write_tree,
)
from pytest_agentsuite.system.git import isolated_git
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


def without_setup(given: Tree, prepared: Tree, left: Tree) -> Tree:
    """``given`` with the agent's changes alone. What ``setup`` made is made again for grading."""
    edited = set(changed(prepared, left))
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


def patch_between(before: Tree, after: Tree) -> str:
    """A patch for ``git apply``. Files that are not UTF-8 are in git's binary form."""
    names = changed(before, after)
    other = {n for n in names if not all(_is_text(tree.get(n)) for tree in (before, after))}
    parts = ((set(names) - other, "!diff"), (other, "-diff"))
    return "".join(_patch(before, after, part, attribute) for part, attribute in parts if part)


def _is_text(file: File | None) -> bool:
    return file is None or file.data.decode(errors="replace").encode() == file.data


def _patch(before: Tree, after: Tree, names: set[str], attribute: str) -> str:
    with scratch() as store:
        isolated_git(store, "init", "--quiet", "--bare", "--template=")
        (store / "info").mkdir()
        rule = f"* -text -ident -filter -working-tree-encoding {attribute}\n"
        (store / "info" / "attributes").write_text(rule)
        ids = []
        for side, tree in (("before", before), ("after", after)):
            (folder := store.with_name(side)).mkdir()
            write_tree({name: tree[name] for name in names & tree.keys()}, folder)
            index = str(store / f"{side}.index")
            env = {"GIT_DIR": str(store), "GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": index}
            isolated_git(folder, "add", "--all", "--force", env=env)
            ids.append(isolated_git(folder, "write-tree", env=env))
        patch = store.with_name("patch")
        isolated_git(store, "diff", "--binary", "--no-renames", f"--output={patch}", *ids)
        return patch.read_bytes().decode(errors="replace")
