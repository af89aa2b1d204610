"""REF's files in a folder of ours. The user's repository is only ever read."""

import fnmatch
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from pytest_agentsuite.model.errors import SuiteError
from pytest_agentsuite.session.oldside.redirect import Trees
from pytest_agentsuite.suite.repository import GitError, git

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

    Gives the commit's submodules that this clone does not have.
    """
    top, old = Path(trees.new), Path(trees.old)
    export = _Export(trees)
    export.write(_git_dir(top), commit, old)
    for link in export.links:
        # From its new place, a link must reach neither today's files nor nothing.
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
        """The commits of the submodules that today's side does without."""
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
            return  # Today's side does without it too.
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
    """One by one, as a workspace's own packages are links back into the working tree."""
    target.mkdir()
    for package in source.iterdir():
        if package.name.startswith(("@", ".bin")) and package.is_dir():
            _link_packages(package, target / package.name, trees)
        else:
            (target / package.name).symlink_to(trees.moved(os.path.realpath(package)))
