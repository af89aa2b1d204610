"""Making bug fixtures from a bug-fix commit, or from SWE-bench instances."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from pytest_agentsuite import limits
from pytest_agentsuite.cases.bug_fixture import (
    BUG_PATCH,
    FIX_PATCH,
    HIDDEN_FOLDER,
    HIDDEN_PATCH,
    Remote,
    is_url,
)
from pytest_agentsuite.cases.bug_fixture.manifest import Commit
from pytest_agentsuite.cases.bug_fixture.repair import is_test
from pytest_agentsuite.cases.bug_fixture.states import commit_tree, fetch, fetch_all
from pytest_agentsuite.cases.bug_fixture.tree import (
    File,
    TooLarge,
    Tree,
    changed,
    overlay,
    scratch,
    write_tree,
)
from pytest_agentsuite.errors import SuiteError, Unverifiable
from pytest_agentsuite.importers import dump
from pytest_agentsuite.parsing.text import decode, read_bytes
from pytest_agentsuite.parsing.validation import Place, Text, validate
from pytest_agentsuite.system.git import GitError, isolated_git
from pytest_agentsuite.system.workspace import Escape, remove_tree
from pytest_agentsuite.wording import count, some

_PYTEST = ("{python}", "-m", "pytest")
_SOURCE_LAYOUT = {"PYTHONPATH": "{workspace}/src"}
"""So that the tests import the workspace's package, and not an installed copy."""
_MOST_BYTES = 200 * limits.MB
_MOST_PROBLEMS = 20
_UNITTEST_NAME = re.compile(r"\w+ \(([\w.]+)\.[A-Z_]\w*\)").fullmatch
_BLANK = re.compile(r"[\s,]*").match
_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$").search
_TRAILER = re.compile(r"^[\w-]+-by: .*\n?", re.I | re.M)


def _repository_name(source: str) -> str:
    """``shop``, for a folder or a URL that ends in ``shop``, ``shop.git`` or ``shop/.git``."""
    return re.split(r"[/:\\]", source.rstrip("/").removesuffix(".git").rstrip("/"))[-1]


def _remote_keys(url: str, commit: str) -> dict[str, str]:
    """The manifest's ``repo``, without any token in the URL, as a manifest is committed."""
    return {"git": re.sub(r"(?i)^(https?://)[^/]*@", r"\1", url), "commit": commit}


def _refuse_existing(*folders: Path) -> None:
    if taken := [folder for folder in folders if os.path.lexists(folder)]:
        raise SuiteError(
            *(f"{folder}: exists; remove it, or give another --output" for folder in taken)
        )


def _write_fixture(folder: Path, keys: dict[str, Any], files: Tree) -> None:
    """Write the fixture's folder, whole or not at all."""
    _refuse_existing(folder)
    manifest = dump(keys)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # With a leading dot, a folder that a killed command leaves behind is not collected.
    holder = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    try:
        write_tree(files | {"fixture.yaml": File(manifest.encode())}, holder / "new")
        (holder / "new").rename(folder)
    except Escape as error:
        raise SuiteError(f"{folder}: {error}; choose a commit without it") from None
    finally:
        remove_tree(holder)


class _Fix(NamedTuple):
    commit: str
    parent: str
    message: str
    before: Tree
    after: Tree
    program: list[str]
    """The files that it changed, without the tests."""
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
    suite = _repository_name(repo if is_url(repo) else os.path.abspath(repo))
    keys: dict[str, Any] = {
        "category": category or suite,
        "description": f"From commit {fix.commit}.",
        "input": report or _TRAILER.sub("", fix.message).strip() or "Something is broken.",
        "verify": list(verify or (*_PYTEST, *runnable)),
    }
    if any(path.startswith("src/") and path.endswith(".py") for path in fix.before):
        keys["env"] = _SOURCE_LAYOUT
    files = fix.patches | {f"{HIDDEN_FOLDER}/{test}": fix.after[test] for test in fix.tests}
    if is_url(repo):
        keys["repo"] = _remote_keys(repo, fix.parent)
        del files[BUG_PATCH]
    else:
        # A copy, as the path would mean nothing on another machine.
        correct = overlay(
            {path: file for path, file in fix.before.items() if path not in fix.program},
            {path: fix.after[path] for path in fix.program if path in fix.after},
        )
        files |= {f"repo/{path}": file for path, file in correct.items()}
    folder = output / (name or f"{suite.lstrip('.')}-{fix.commit[:7]}")
    _write_fixture(folder, keys, files)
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


def _names(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError("must be a list of test names, or such a list as JSON text") from None


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+@-]{0,199}", name):
        raise ValueError("names a folder, and so must be letters, digits, dots and dashes")
    return name


def _url(repo: str) -> str:
    if is_url(repo):
        return repo
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo):
        raise ValueError("must be owner/name, or a git URL")
    return f"https://github.com/{repo}.git"


Names = Annotated[list[Text], BeforeValidator(_names)]


class Instance(BaseModel):
    """Editions of the data set add keys of their own, which are ignored."""

    instance_id: Annotated[str, AfterValidator(_folder_name)]
    repo: Annotated[str, AfterValidator(_url)]
    base_commit: Commit
    problem_statement: Text
    patch: Text
    test_patch: str | None = None
    FAIL_TO_PASS: Annotated[list[Text], Field(min_length=1), BeforeValidator(_names)]
    PASS_TO_PASS: Names = []


def is_swebench(path: Path) -> bool:
    """Whether the first record is an instance. The import reports problems in the others."""
    try:
        _, first = next(_records(path))
    except (SuiteError, StopIteration):
        return False
    return isinstance(first, dict) and "instance_id" in first


def import_swebench(path: Path, output: Path) -> list[str]:
    """Writes a folder under ``output`` for each instance, or none if any has a problem."""
    instances: dict[str, Instance] = {}
    problems: list[str] = []
    for place, record in _records(path):
        try:
            instance = validate(Instance.model_validate, record, place)
        except SuiteError as error:
            problems += error.problems
            continue
        if instances.setdefault(instance.instance_id.lower(), instance) is not instance:
            problems.append(f'{place}: instance_id "{instance.instance_id}" is repeated; keep one')
    if problems or not instances:
        raise SuiteError(*problems[:_MOST_PROBLEMS] or [f"{path}: holds no instance"])
    _refuse_existing(*(output / instance.instance_id for instance in instances.values()))
    for instance in instances.values():
        patches = {FIX_PATCH: instance.patch, HIDDEN_PATCH: instance.test_patch or ""}
        files = {k: File(text.encode(errors="replace")) for k, text in patches.items() if text}
        _write_fixture(output / instance.instance_id, _manifest(instance), files)
    return [
        f"wrote {count(len(instances), 'fixture')} to {output}",
        'install what their tests need, then prove them with "agentsuite validate"',
    ]


def _records(path: Path) -> Iterator[tuple[Place, Any]]:
    """The items of a JSON array, or the lines of JSONL."""
    text = decode(read_bytes(path, str(path), _MOST_BYTES), str(path)).rstrip()
    is_array = text.lstrip().startswith("[")
    position = text.index("[") + 1 if is_array else 0
    line, counted, decoder = 1, 0, json.JSONDecoder()
    while True:
        blank = _BLANK(text, position)
        position = blank.end() if blank else position
        if position == len(text) - is_array and (not is_array or text.endswith("]")):
            return
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "too deep or too long a value").lower()
            raise SuiteError(
                f"{path}:{getattr(error, 'lineno', line)}: not valid JSON: {problem}; "
                "give an array of instances, or one on each line"
            ) from None
        yield Place(str(path), line), record


def _manifest(instance: Instance) -> dict[str, Any]:
    names = list(dict.fromkeys([*instance.FAIL_TO_PASS, *instance.PASS_TO_PASS]))
    suite = _repository_name(instance.repo)
    return {
        "category": suite,
        "input": instance.problem_statement,
        "repo": _remote_keys(instance.repo, instance.base_commit),
        **_command(suite, names, instance.test_patch or ""),
        "must_pass": names,
    }


def _command(suite: str, names: list[str], test_patch: str) -> dict[str, Any]:
    """The command runs whole files, as pytest would refuse names that the data set cut short."""
    modules = sorted({match[1] for name in names if (match := _UNITTEST_NAME(name))})
    patched = re.findall(r"^\+\+\+ b/(.*\.py)\s*$", test_patch, re.M)
    if suite == "django" and not any("::" in name for name in names):
        # A test with a docstring is named by that alone, so only the patch shows its module.
        own = [re.fullmatch(r"tests/(.+/test\w*)\.py", path) for path in patched]
        modules = sorted({*modules, *(match[1].replace("/", ".") for match in own if match)})
        options = ["--verbosity=2", "--settings=test_sqlite", "--parallel=1"]
        return {
            "verify": ["{python}", "tests/runtests.py", *options, *modules],
            "env": {"PYTHONPATH": "{workspace}"},
        }
    if modules:
        return {"verify": ["{python}", "-m", "unittest", "-v", *modules], "env": _SOURCE_LAYOUT}
    files = [name.partition("::")[0] for name in names if "::" in name]
    return {"verify": [*_PYTEST, *sorted(set(files or patched))], "env": _SOURCE_LAYOUT}
