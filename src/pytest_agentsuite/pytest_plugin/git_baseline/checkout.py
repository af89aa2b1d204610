"""A copy of REF's files, with today's cases on top. The user's repository is only read."""

import fnmatch
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.text import read_text
from pytest_agentsuite.pytest_plugin import marked_tests
from pytest_agentsuite.pytest_plugin.git_baseline.redirect import Trees
from pytest_agentsuite.records.tape import AIDES
from pytest_agentsuite.suite.discovery import MANIFESTS
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system.git import GitError, git
from pytest_agentsuite.system.workspace import LITTER

# Untracked files that describe the machine or the installation. Any others might have been built
# from today's code.
_LOCAL_FILES = (".env", ".env.*", "*.env", ".envrc", "_version.py", "*.egg-info")
_LINK, _SUBMODULE = "120000", "160000"


def top_of(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise SuiteError(
            f"{folder} is not in a git checkout ({error}); run from one, or use a saved baseline"
        ) from None


def resolve(top: Path, ref: str) -> str:
    if not ref:
        raise SuiteError("it names no commit; give one, like git:origin/main or git:HEAD~1")
    if commit := _commit(top, ref):
        return commit
    if _commit(top, f"origin/{ref}"):
        raise SuiteError(f'there is no local branch "{ref}"; use git:origin/{ref}')
    if git(top, "rev-parse", "--is-shallow-repository") == "true":
        raise SuiteError(
            f'"{ref}" is not in this clone, which is shallow; fetch the history with '
            "\"git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'\", "
            'or in GitHub Actions give actions/checkout "fetch-depth: 0"'
        )
    raise SuiteError(f'git knows no commit "{ref}"; check its spelling, or fetch it')


def _commit(top: Path, ref: str, env: dict[str, str] | None = None) -> str | None:
    try:
        found = git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", ref, env=env)
        # In two steps, as a suffix would become part of the pattern in ":/message".
        commit = git(top, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}", env=env)
    except GitError:
        return None
    return commit if commit.isalnum() else None


def check_out(trees: Trees, commit: str) -> list[str]:
    """Fill the old tree, and add the working tree's environments to what both sides share.

    Returns the commit's submodules that this clone does not have.
    """
    top, old = Path(trees.new), Path(trees.old)
    export = _Export(trees)
    export.write(_git_dir(top), commit, old)
    for link in export.links:
        # In its new place, a link must not point at today's files, and must not break.
        was = os.path.normpath(top / link.parent.relative_to(old) / os.readlink(link))
        if trees.moved(was) != os.path.normpath(link.parent / os.readlink(link)):
            link.unlink()
            link.symlink_to(trees.moved(was))
    return export.absent


def _git_dir(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--absolute-git-dir"))


def _git_in(repository: Path) -> dict[str, str]:
    """Variables for git. The working tree that a removed submodule remembers is not there."""
    return {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(repository)}


def _common_dir(repository: Path) -> Path:
    found = git(repository, "rev-parse", "--git-common-dir", env=_git_in(repository))
    return (repository / found).resolve()


def _index(folder: Path, env: dict[str, str] | None = None) -> Iterator[tuple[str, str, Path]]:
    """The mode, hash and path of each tracked file."""
    for line in filter(None, git(folder, "ls-files", "-z", "--stage", env=env).split("\0")):
        about, _, name = line.partition("\t")
        mode, pinned, _ = about.split()
        yield mode, pinned, folder / name


class _Export:
    """Writes a commit's files and submodules.

    A submodule is found by its commit, as its path and its name may both have changed since.
    """

    def __init__(self, trees: Trees) -> None:
        self.links: list[Path] = []
        self.absent: list[str] = []
        self._trees = trees
        self._repositories: dict[Path, Path | None] = {}
        """Each git folder of the clone, and its working tree if it has one today."""
        self._unused: set[str] = set()
        """The commits of the submodules that today's side has not checked out."""
        self._find_repositories(Path(trees.new))

    def _find_repositories(self, today: Path) -> None:
        own = _git_dir(today)
        if self._repositories.get(own):
            return  # A submodule's .git is damaged, and git has found the one above it.
        self._repositories[own] = today
        for home in {own, _common_dir(own)}:
            for name, folders, files in os.walk(home / "modules"):
                if "HEAD" in files and "objects" in folders:
                    self._repositories.setdefault(Path(name), None)
                    folders[:] = ["modules"]
        for mode, pinned, path in _index(today):
            if mode == _SUBMODULE and (path / ".git").exists():
                self._find_repositories(path)
            elif mode == _SUBMODULE:
                self._unused.add(pinned)

    def write(self, repository: Path, commit: str, folder: Path) -> None:
        """Make the folder a repository at the commit, for agents that ask git where they are.

        ``git archive`` would obey export-ignore, and ``git worktree`` writes to the repository. The
        user's repository does the writing, so that its filters apply and a partial clone can fetch.
        """
        folder.mkdir(parents=True, exist_ok=True)
        env, ours, common = _git_in(repository), folder / ".git", _common_dir(repository)
        hashes = git(folder, "rev-parse", "--show-object-format", env=env)
        git(folder, "init", "--quiet", "--template=", f"--object-format={hashes}")
        (ours / "objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
        (ours / "HEAD").write_text(f"{commit}\n")
        if (common / "shallow").exists():
            shutil.copy(common / "shallow", ours)
        env |= {"GIT_INDEX_FILE": str(ours / "index"), "GIT_WORK_TREE": str(folder)}
        git(folder, "read-tree", "--reset", "-u", commit, env=env)
        for mode, pinned, path in _index(folder, env):
            if mode == _LINK and path.is_symlink():
                self.links.append(path)
            elif mode == _SUBMODULE:
                self._write_submodule(pinned, path)
        if today := self._repositories[repository]:
            _bring_local_files(today, folder, self._trees)

    def _write_submodule(self, commit: str, folder: Path) -> None:
        name = folder.relative_to(self._trees.old).as_posix()
        today = Path(self._trees.new, name)
        cloned = (today / ".git").exists()
        if not cloned and (commit in self._unused or (today.is_dir() and not any(today.iterdir()))):
            return  # Today's side has not checked it out either.
        known = self._repositories
        for repository in sorted(known, key=lambda r: (known[r] != today, known[r] is None)):
            if _commit(repository, commit, _git_in(repository)):
                self.write(repository, commit, folder)
                return
        if cloned:
            raise SuiteError(
                f"the submodule {name} was at {commit[:7]}, which is not in this clone; "
                f'fetch it, as with "git -C {name} fetch origin {commit}"'
            )
        self.absent.append(name)


def _bring_local_files(top: Path, old: Path, trees: Trees) -> None:
    for name in filter(None, git(top, "ls-files", "-z", "--others", "--directory").split("\0")):
        source, target = top / name, old / name
        if os.path.lexists(target) or target.parent.resolve() != target.parent:
            continue
        if not (target.parent.is_dir() and source.exists()):
            continue
        if (source / "pyvenv.cfg").exists() or (source / "conda-meta").exists():
            trees.shared.append(str(source))
            target.symlink_to(source)
        elif source.name == "node_modules":
            trees.shared.append(str(source))
            _link_packages(source, target, trees)
        elif any(fnmatch.fnmatch(source.name, pattern) for pattern in _LOCAL_FILES):
            if source.is_dir():
                shutil.copytree(source, target)
            elif source.is_file():
                shutil.copy(source, target)


def _link_packages(source: Path, target: Path, trees: Trees) -> None:
    """Link each package, as a workspace's own packages link back into the working tree."""
    target.mkdir()
    for package in source.iterdir():
        if package.name.startswith(("@", ".bin")) and package.is_dir():
            _link_packages(package, target / package.name, trees)
        else:
            (target / package.name).symlink_to(trees.moved(os.path.realpath(package)))


# What is asked, how it is graded and what it may cost are the same on both sides.
_TODAYS = (*AIDES, "budget")
# The old side is only measured, never judged.
_DROPPED = ("retired", "gate", "confirm", "acceptance", "purity")
_TAG = "tag:yaml.org,2002:"


def case_paths(suite: Suite) -> list[Path]:
    """The case files, fixture folders and modules of marked tests."""
    files = [p.parent if p.name.lower() in MANIFESTS else p for p in suite.files]
    # A conftest.py may hand out the marker, and is still part of the agent.
    modules = [module for module in suite.modules if module.name != "conftest.py"]
    return [*files, *(module for module in modules if any(marked_tests.declared_ids(module)))]


def lay_cases(suite: Suite, trees: Trees, former: Iterable[str]) -> list[str]:
    """Replace the ``former`` cases. Returns the Python files replaced as a case's data."""
    old = Path(trees.old)
    for name in former:
        _remove(Path(name), old)
    for top in suite.config.paths:
        if top.is_dir() and _is_inside(target := Path(trees.moved(str(top))), old):
            _make_folder(target)
    cases = case_paths(suite)
    given = {*suite.data, *(path for case in cases for path in _expected_values(case))}
    laid = [data for data in given if _is_inside(Path(trees.moved(str(data))), old)]
    changed = [file for data in laid for file in _changed_code(data, trees)]
    for source in dict.fromkeys([*sorted(laid), *cases]):
        target = Path(trees.moved(str(source)))
        if not source.exists() or not _is_inside(target, old):
            continue  # Both sides read it where it is.
        _remove(target, old)
        _make_folder(target.parent)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True, ignore=lambda *_: LITTER - {".git"})
        else:
            shutil.copy(source, target)
    return changed


def _expected_values(module: Path) -> list[Path]:
    """Where snapshot plugins keep what a module's tests expect."""
    stem = module.stem
    names = (stem, f"snapshots/{stem}", f"__snapshots__/{stem}", f"__snapshots__/{stem}.ambr")
    return [module.parent / name for name in names] if module.suffix == ".py" else []


def _changed_code(data: Path, trees: Trees) -> Iterator[str]:
    for file in data.rglob("*.py"):
        former = Path(trees.moved(str(file)))
        if file.is_file() and not (former.is_file() and former.read_bytes() == file.read_bytes()):
            yield str(former)


def _is_inside(path: Path, old: Path) -> bool:
    """Compare real paths, so that nothing is ever written or removed through a link."""
    return path.parent.resolve().is_relative_to(old)


def _remove(path: Path, old: Path) -> None:
    if not _is_inside(path, old):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _make_folder(path: Path) -> None:
    for step in (*reversed(path.parents), path):
        if not step.is_dir():
            step.unlink(missing_ok=True)
            step.mkdir()


def lay_settings(suite: Suite, trees: Trees, file: Path) -> None:
    """Point REF's agents at today's cases. Edits YAML nodes, so that values stay as typed."""
    settings, today = _read(file), _read(suite.root / suite.config.file)
    _move_paths(_mapping(settings), trees, set())

    def paths(places: Iterable[Path]) -> yaml.Node:
        names = [yaml.ScalarNode(f"{_TAG}str", trees.moved(str(p)), style='"') for p in places]
        return yaml.SequenceNode(f"{_TAG}seq", names)

    for key in (*_TODAYS, *_DROPPED):
        settings.pop(key, None)
    settings |= {key: today[key] for key in _TODAYS if key in today}
    settings["paths"] = paths(suite.config.paths)
    agents = _items(settings.get("agents"))
    for name, node in agents.items():
        agent = suite.agents.get(name)
        covered = agent.paths if agent and agent.paths else suite.config.paths
        agents[name] = _mapping(_items(node) | {"paths": paths(covered)})
    settings["agents"] = _mapping(agents)
    file.unlink(missing_ok=True)
    file.write_text(yaml.serialize(_mapping(settings), allow_unicode=True), encoding="utf-8")


def _read(file: Path) -> dict[str, yaml.Node]:
    text = read_text(file, file.name) if file.exists() else ""
    # The loader's own parser: PyYAML's slower one refuses some files that it takes.
    documents = yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {key: value for document in documents for key, value in _items(document).items()}


def _items(node: yaml.Node | None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    yaml.SafeLoader("").flatten_mapping(node)
    return {key.value: value for key, value in node.value}


def _mapping(items: dict[str, yaml.Node]) -> yaml.Node:
    pairs = [(yaml.ScalarNode(f"{_TAG}str", key), value) for key, value in items.items()]
    return yaml.MappingNode(f"{_TAG}map", pairs)


def _move_paths(node: yaml.Node, trees: Trees, seen: set[int]) -> None:
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.ScalarNode):
        node.value = trees.moved_if_there(node.value)
    else:
        for child in node.value:
            _move_paths(child[1] if isinstance(child, tuple) else child, trees, seen)
