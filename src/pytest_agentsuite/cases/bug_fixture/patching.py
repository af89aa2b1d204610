"""An agent's work as a patch of bounded size.

A file is in it whole or not at all. So the rest still applies, and no secret is cut in half.
"""

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection

from pytest_agentsuite.cases.bug_fixture.tree import (
    File,
    Tree,
    changed,
    overlay,
    scratch,
    write_tree,
)
from pytest_agentsuite.limits import MB
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.storage import patches
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.git import GitError, isolated_git
from pytest_agentsuite.wording import some

_PATCH_BYTES = 1 * MB
_COMPARED_BYTES = 16 * MB
"""Of both sides of all files. A large file may have a small diff."""
_MOST_FILES = 1000
_LARGE_BYTES = 1 * MB
"""Git may need minutes for such a file. They are compared apart, so that the others are safe."""
_SECONDS = 20
_TOO_SLOW = "left out, as git took too long to compare them"
_TOO_MUCH = f"left out, as a diff holds at most {_PATCH_BYTES // MB} MB and {_MOST_FILES:,} files"
_SECRET = "left out, as they are binary and hold a secret"
_BAD_NAME = "left out, as git refuses their names"
_REFUSED = re.compile(r"(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])").search


def patch_between(before: Tree, after: Tree, secrets: Redactor, known: Collection[str] = ()) -> str:
    """A diff for ``git apply``, with notes on what it lacks. ``known`` files are never litter."""
    try:
        return _bounded(before, after, secrets, known)
    except (GitError, OSError) as error:  # The verdict does not need the diff.
        return patches.noted("", [f"left out, as no diff could be made: {error}"])


def _bounded(before: Tree, after: Tree, secrets: Redactor, known: Collection[str]) -> str:
    def sides(name: str) -> list[bytes]:
        return [tree[name].data for tree in (before, after) if name in tree]

    names, left_out = changed(before, after), defaultdict[str, list[str]](list)
    ignored = _ignored(before, [n for n in names if n not in before and n not in known])
    # Edits to the program come before new files, and small files before large ones.
    names.sort(key=lambda name: (name not in before, sum(map(len, sides(name)))))
    texts, binaries, room, binary_room = set[str](), set[str](), _COMPARED_BYTES, 2 * _PATCH_BYTES
    for name in names:
        size, why = sum(map(len, sides(name))), None
        if name in ignored:
            why = patches.IGNORED
        elif _REFUSED(name):
            why = _BAD_NAME
        elif size > room or len(texts) + len(binaries) == _MOST_FILES:
            why = _TOO_MUCH
        elif all(map(_is_text, sides(name))):
            texts.add(name)
            room -= size
        elif size > binary_room:
            why = _TOO_MUCH
        else:
            binary_room -= size
            if any(_holds_a_secret(data, secrets) for data in sides(name)):
                why = _SECRET
            else:
                binaries.add(name)
        if why:
            left_out[why].append(name)
    large = {name for name in texts if sum(map(len, sides(name))) > _LARGE_BYTES}
    made: dict[str, bytes] = {}
    for group, form in ((texts - large, "diff"), (large, "diff"), (binaries, "-diff")):
        try:
            work = functools.partial(_diffs, before, after, group, form)
            made |= deadline.within(_SECONDS, work) if group else {}
        except deadline.TimedOut:
            left_out[_TOO_SLOW] += sorted(group)
        except deadline.Raised as raised:
            raise raised.error from None
    kept, room = [], _PATCH_BYTES
    for name in sorted(made, key=lambda name: (name not in before, len(made[name]), name)):
        if len(made[name]) <= room:
            kept.append(name)
            room -= len(made[name])
        else:
            left_out[_TOO_MUCH].append(name)
    patch = b"".join(made[name] for name in sorted(kept)).decode(errors="replace")
    notes = (f"{why}: {some([*map(_shown, its)])}" for why, its in sorted(left_out.items()))
    return patches.noted(patch, notes)


def _shown(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _is_text(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="replace").encode() == data


def _holds_a_secret(data: bytes, secrets: Redactor) -> bool:
    """Git compresses a binary file, and redaction would not see into it. It may be UTF-16."""
    forms = {data.decode(errors="replace"), data.replace(b"\0", b"").decode("latin-1")}
    return any(map(secrets.finds, forms))


def _ignored(given: Tree, names: list[str]) -> set[str]:
    """By the rules that the agent was given, so that it cannot hide a file with one of its own."""
    rules = {
        name: file
        for name, file in given.items()
        if name.rpartition("/")[2] == ".gitignore" and file.kind != "link"
    }
    if not (rules and names):
        return set()
    with scratch() as folder:
        isolated_git(folder, "init", "--quiet", "--template=")
        # Git sorts files by their names alone, so empty ones do.
        write_tree(
            overlay({name: File(b"") for name in names if not _REFUSED(name)}, rules), folder
        )
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        return set(isolated_git(folder, *listing).split("\0")).intersection(names)


def _diffs(before: Tree, after: Tree, names: set[str], form: str) -> dict[str, bytes]:
    """Each file's part of the patch. ``form`` is the attribute that makes it text or binary."""
    with scratch() as store:
        isolated_git(store, "init", "--quiet", "--bare", "--template=")
        (store / "info").mkdir()
        rule = f"* -text -ident -filter -working-tree-encoding {form}\n"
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
        parts = re.split(rb"(?m)^(?=diff --git )", patch.read_bytes())[1:]
    # A file that becomes a symlink has two parts, with the same first line.
    files = [b"".join(its) for _, its in itertools.groupby(parts, lambda p: p[: p.index(b"\n")])]
    if len(files) != len(names):
        raise GitError("this file system cannot hold all of the files")
    return dict(zip(sorted(names, key=os.fsencode), files, strict=True))
