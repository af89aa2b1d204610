"""A bug-fix commit, as a fixture whose hidden tests are the commit's own."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.cases.bug_fixture import BUG_PATCH, FIX_PATCH, HIDDEN_FOLDER, Remote, is_url
from pytest_agentsuite.cases.bug_fixture.repair import is_test
from pytest_agentsuite.cases.bug_fixture.states import commit_tree, fetch, fetch_all
from pytest_agentsuite.cases.bug_fixture.tree import (
    File,
    TooLarge,
    Tree,
    changed,
    overlay,
    scratch,
)
from pytest_agentsuite.errors import SuiteError, Unverifiable
from pytest_agentsuite.importers import (
    PYTEST,
    SOURCE_LAYOUT,
    remote_keys,
    repository_name,
    write_fixture,
)
from pytest_agentsuite.system.git import GitError, isolated_git
from pytest_agentsuite.wording import count, some

_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$").search
_TRAILER = re.compile(r"^[\w-]+-by: .*\n?", re.I | re.M)


class _Fix(NamedTuple):
    commit: str
    parent: str
    message: str
    before: Tree
    after: Tree
    program: list[str]
    """The files that it changed, tests aside."""
    tests: list[str]
    """The tests that it added or changed."""
    patches: Tree


def import_commit(
    repo: str,
    revision: str,
    output: Path,
    *,
    name: str | None = None,
    category: str | None = None,
    report: str | None = None,
    verify: Sequence[str] = (),
) -> list[str]:
    """Writes one folder under ``output``, and gives lines to print. Runs no code of the repo."""
    where = f"{repo} at {revision}"
    try:
        fix = _read(repo, revision, where)
    except GitError as error:
        raise SuiteError(
            f"{where}: cannot be read ({error}); give a repository's top folder or URL, "
            "and a commit in it"
        ) from None
    except (TooLarge, Unverifiable) as error:
        raise SuiteError(f"{where}: {error}") from None
    runnable = [test for test in fix.tests if _PYTEST_FILE(test)]
    if not verify and not runnable:
        raise SuiteError(
            f"{where}: none of its tests ({some(fix.tests, 3)}) is a file for pytest; "
            "give the command with --verify"
        )
    suite = repository_name(repo if is_url(repo) else os.path.abspath(repo))
    keys: dict[str, Any] = {
        "category": category or suite,
        "description": f"From commit {fix.commit}.",
        "input": report or _TRAILER.sub("", fix.message).strip() or "Something is broken.",
        "verify": list(verify or (*PYTEST, *runnable)),
    }
    if any(path.startswith("src/") and path.endswith(".py") for path in fix.before):
        keys["env"] = SOURCE_LAYOUT
    files = fix.patches | {f"{HIDDEN_FOLDER}/{test}": fix.after[test] for test in fix.tests}
    if is_url(repo):
        keys["repo"] = remote_keys(repo, fix.parent)
        del files[BUG_PATCH]
    else:
        # A copy, as the path would mean nothing on another machine.
        correct = overlay(
            {path: file for path, file in fix.before.items() if path not in fix.program},
            {path: fix.after[path] for path in fix.program if path in fix.after},
        )
        files |= {f"repo/{path}": file for path, file in correct.items()}
    folder = output / (name or f"{suite.lstrip('.')}-{fix.commit[:7]}")
    write_fixture(folder, keys, files)
    advice = "input is the commit's message: if it gives the fix away, write a bug report instead"
    return [
        f"wrote {folder}: a fix to {count(len(fix.program), 'file')}, "
        f"and {count(len(fix.tests), 'hidden file')}",
        *([] if report else [advice]),
        'prove it with "agentsuite validate"',
    ]


def _read(repo: str, revision: str, where: str) -> _Fix:
    with scratch() as ours:
        fetch(remote := _find(repo, revision, ours.parent / "whole"), ours, depth=2)
        shown = isolated_git(ours, "show", "--no-patch", "--format=%P%n%B", remote.commit)
        parents, _, message = shown.partition("\n")
        if not parents:
            raise SuiteError(f"{where}: has no parent here; give a later commit, or a full clone")
        commit, parent = remote.commit, parents.split()[0]
        before, after = commit_tree(ours, parent), commit_tree(ours, commit)
        paths = changed(before, after)
        program = [path for path in paths if not is_test(path)]
        tests = [path for path in paths if is_test(path) and path in after]
        if not (program and tests):
            problem = "adds or changes no test" if program else "changes nothing but tests"
            raise SuiteError(f"{where}: {problem}; choose a commit with a fix and its test")
        patches = {
            FIX_PATCH: _diff(ours, parent, commit, program),
            BUG_PATCH: _diff(ours, commit, parent, program),
        }
    return _Fix(commit, parent, message, before, after, program, tests, patches)


def _find(repo: str, revision: str, spare: Path) -> Remote:
    if is_url(repo) and re.fullmatch(r"[0-9a-f]{40}", revision):
        return Remote(repo, revision)
    if is_url(repo):
        fetch_all(repo, spare)
    folder = spare if is_url(repo) else Path(repo).absolute()
    if not folder.is_dir():
        raise GitError("no such folder")
    wanted = f"{revision}^{{commit}}"
    commit = isolated_git(folder, "rev-parse", "--verify", "--end-of-options", wanted, as_user=True)
    return Remote(str(folder), commit)


def _diff(repository: Path, old: str, new: str, paths: list[str]) -> File:
    # To a file, as the text may be in any encoding.
    patch = repository.parent / "patch"
    options = ("--binary", "--no-renames", f"--output={patch}")
    isolated_git(repository, "--literal-pathspecs", "diff", *options, old, new, "--", *paths)
    return File(patch.read_bytes())
