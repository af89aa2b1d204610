"""Resolving git's conflicts in committed baselines, from the two sides in its index."""

import contextlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pytest_agentsuite import storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.conflicts import Joined, joined
from pytest_agentsuite.records.run import Baseline, Versions
from pytest_agentsuite.storage import folder_of, layout
from pytest_agentsuite.storage.baseline_file import decode_baseline
from pytest_agentsuite.storage.baselines import write_baseline
from pytest_agentsuite.storage.transcripts import OnDisk, Stored
from pytest_agentsuite.storage.transcripts.writing import Origins
from pytest_agentsuite.system.git import GitError, git, top_of

_BASE, _OURS, _THEIRS = "1", "2", "3"
"""The stages of a conflict in git's index."""
_HEADS = ("HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD^", "stash")
_LITERAL = {"GIT_LITERAL_PATHSPECS": "1"}


def resolve(folder: Path) -> Iterator[tuple[Path, Joined, list[str]]]:
    """Join and stage each baseline of this repository that is in conflict.

    Gives each with what it became, and the problems of transcripts that could not be taken along.
    """
    if (top := top_of(folder)) is None:
        raise SuiteError(f"{folder}: is not in a git repository; run this where git has a conflict")
    conflicts = {name: blobs for name, blobs in _conflicts(top).items() if _is_one(top, blobs)}
    if not conflicts:
        raise SuiteError(
            "git has no conflict in a baseline; run this after a merge or rebase has stopped at "
            'one, and before "git add". To get a conflict back: git checkout --merge FILE'
        )
    for name, blobs in conflicts.items():
        yield top / name, *_resolve(top, name, blobs)


def _conflicts(top: Path) -> dict[str, dict[str, str]]:
    """For each JSON file in conflict, its blob in each stage."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for line in filter(None, git(top, "ls-files", "--unmerged", "-z").split("\0")):
        about, _, name = line.partition("\t")
        _, blob, stage = about.split()
        if layout.is_baseline_path(name) and f"{storage.TRANSCRIPTS}/" not in name:
            found[name][stage] = blob
    return found


def _is_one(top: Path, blobs: dict[str, str]) -> bool:
    """Whether the file is a baseline, even a damaged one."""
    keys = ('"format"', '"versions"', '"definition"')
    texts = (git(top, "cat-file", "blob", blob) for blob in blobs.values())
    return any(all(key in text for key in keys) for text in texts)


def _resolve(top: Path, name: str, blobs: dict[str, str]) -> tuple[Joined, list[str]]:
    if not {_OURS, _THEIRS} <= blobs.keys():
        raise SuiteError(
            f'{name}: one side has deleted or moved it; keep it with "git add", or "git rm" it'
        )
    ours, theirs = (_read(top, name, blobs[stage], stage) for stage in (_OURS, _THEIRS))
    base = _read(top, name, blobs[_BASE], _BASE) if _BASE in blobs else Baseline({}, Versions())
    result, path = joined(base, ours, theirs), top / name
    folder = os.path.relpath(folder_of(path), os.path.realpath(top)).replace(os.sep, "/")
    problems: list[str] = []
    with tempfile.TemporaryDirectory() as scratch, storage.locked(path.parent):
        sides = []
        for side, stage in ((ours, _OURS), (theirs, _THEIRS)):
            copy = Path(scratch, stage)
            found = _copy_out(top, name, blobs[stage], folder, copy)
            # A folder that is not committed is as the last save here left it.
            sides.append(Stored.of(side, OnDisk(copy if found else folder_of(path)), folder))
        for key in result.baseline.entries:
            try:
                sides[key in result.theirs].get(key)
            except SuiteError as error:
                problems += error.problems
        both = Baseline({}, Versions(), fingerprints=ours.fingerprints | theirs.fingerprints)
        origins = Origins(lambda key: sides[key in result.theirs], sides)
        write_baseline(path, result.baseline, origins, both)
    tracked = git(top, "ls-files", "--", folder, env=_LITERAL)
    git(top, "add", "--all", "--", name, *[folder] * bool(tracked), env=_LITERAL)
    return result, list(dict.fromkeys(problems))


def _read(top: Path, name: str, blob: str, stage: str) -> Baseline:
    side = {_BASE: "before both", _OURS: "our side", _THEIRS: "their side"}[stage]
    return decode_baseline(git(top, "cat-file", "blob", blob), f"{name} ({side})")


def _copy_out(top: Path, name: str, blob: str, folder: str, to: Path) -> bool:
    """Copy the transcripts from a commit that has this baseline. Git has mixed those on disk."""
    index = {"GIT_INDEX_FILE": f"{to}.index"}
    for commit in _commits(top, name, blob):
        with contextlib.suppress(GitError):
            if git(top, "rev-parse", "--verify", f"{commit}:{name}") == blob:
                git(top, "read-tree", f"{commit}:{folder}", env=index)
                git(top, "checkout-index", "--all", f"--prefix={to}/", env=index)
                return True
    return False


def _commits(top: Path, name: str, blob: str) -> Iterator[str]:
    yield from _HEADS
    # A squash leaves no name for the other side.
    search = ("log", "--all", "-m", "--no-patch", "--format=%H", f"--find-object={blob}")
    yield from git(top, *search, "--", name, env=_LITERAL).split()
