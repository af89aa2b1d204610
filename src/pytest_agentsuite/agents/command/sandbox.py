"""Running a command under bubblewrap, with only the files and servers of ours that are listed.

A read-only view of the whole machine would not do. It shows other checkouts and caches, and every
Unix socket in it still answers.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from pytest_agentsuite.agents.command.formats import SandboxSettings
from pytest_agentsuite.agents.command.ports import Carrier, carrying
from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.errors import InfrastructureError, Unverifiable
from pytest_agentsuite.parsing import placeholders
from pytest_agentsuite.storage import layout
from pytest_agentsuite.system import process

Access = Literal["read", "secret", "scratch", "write"]
"""``secret`` is empty and read-only. ``scratch`` is empty, writable, and thrown away."""


class Served(NamedTuple):
    """A server of ours on 127.0.0.1 that the command may reach, and the files that tell it how."""

    url: str
    files: tuple[str, ...] = ()


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


class View:
    """What the sandbox shows, by real path so that no symlink avoids a rule. The deepest wins."""

    def __init__(self) -> None:
        self._rules: dict[Path, Access] = {}
        self._links: dict[Path, str] = {}

    def copy(self) -> "View":
        twin = View()
        twin._rules, twin._links = dict(self._rules), dict(self._links)
        return twin

    def access(self, path: Path) -> Access | None:
        return next((self._rules[p] for p in (path, *path.parents) if p in self._rules), None)

    def set(self, access: Access, paths: Iterable[str | Path]) -> None:
        for path in paths:
            if access == "secret":
                self._rules[real(path)] = access  # It may yet come to exist.
            elif os.path.exists(path):
                self._rules[real(path)] = access
                self._links.update(_links_to(Path(path)))

    def offer(self, paths: Iterable[str | Path]) -> None:
        """Show what was not asked for by name, unless that would uncover too much."""
        private = [real(os.path.expanduser("~")), real(tempfile.gettempdir())]
        for path in filter(os.path.isabs, paths):
            target = real(path)
            holds_private = any(folder.is_relative_to(target) for folder in private)
            if self.access(target) != "secret" and not holds_private:
                self.set("read", [path])

    def arguments(self) -> list[str]:
        """For bubblewrap, which mounts in the order given."""
        mounts, sealed = [], ["/"]
        for path, access in sorted(self._rules.items()):
            name, around = str(path), self.access(path.parent) if path.name else None
            if access == "read" and around != "read":
                mounts += ["--ro-bind", name, name]
            elif access == "write":
                mounts += ["--bind", name, name]
            elif access == "scratch":
                mounts += ["--tmpfs", name]
            elif access == "secret" and around == "read" and path.is_dir():
                mounts += ["--tmpfs", name]
                sealed.append(name)
            elif access == "secret" and around == "read" and path.exists():
                mounts += ["--ro-bind", os.devnull, name]
        for link, target in self._links.items():
            if self.access(link) not in ("read", "write"):
                mounts += ["--symlink", target, str(link)]
        # Root may write kernel settings under /proc even with no capability.
        mounts += ["--dev", "/dev", "--proc", "/proc"]
        return mounts + [word for name in (*sealed, "/proc") for word in ("--remount-ro", name)]


def _links_to(path: Path) -> Iterator[tuple[Path, str]]:
    """Each symlink that is followed on the way to a path that exists, and its text."""
    for step in (path, *path.parents):
        if step.is_symlink():
            link = real(step.parent) / step.name
            yield link, os.readlink(link)
            yield from _links_to(link.parent / os.readlink(link))


def histories(root: Path) -> Iterator[Path]:
    """The version control data of the repositories that hold a folder."""
    for folder in (root, *root.parents):
        yield from (folder / name for name in (".git", ".hg", ".jj", ".svn"))
        # In a worktree or a submodule, .git is a file that says where the history is.
        with contextlib.suppress(OSError):
            own = folder / os.fsdecode((folder / ".git").read_bytes()).partition(":")[2].strip()
            yield own
            yield own / os.fsdecode((own / "commondir").read_bytes()).strip()


def sockets(root: Path) -> Iterator[Path]:
    """The Unix sockets that are bound now. The kernel lists each by the path that it was given."""
    rows = [row.split(None, 7) for row in Path("/proc/net/unix").read_bytes().splitlines()[1:]]
    for name in {os.fsdecode(row[7]) for row in rows if len(row) == 8}:
        for path in {root / name, Path(name).absolute()}:
            with contextlib.suppress(OSError):
                if path.is_socket():
                    yield path


_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/sys")
_OWN = ("/dev/", "/proc/")
# Root would keep its capabilities, and with them could unmount what covers a secret.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
_IMPORT_PATH = "import sys; print(*sys.path, sep='\\n')"


class Sandbox:
    def __init__(self, settings: SandboxSettings, root: Path) -> None:
        self._settings = settings
        self._root = root
        self._bwrap = ""
        self._import_path: list[str] = []
        self._views: dict[tuple[Path, ...], View] = {}

    def start(self) -> None:
        """Raises `Unverifiable` unless a program has been seen to run in the sandbox."""
        self._bwrap = shutil.which("bwrap") or ""
        if not self._bwrap:
            raise Unverifiable(
                "sandbox needs bubblewrap, and there is no bwrap on PATH; install it "
                "(Linux only: apt-get install bubblewrap), or remove sandbox from the agent"
            )
        for key, names in self._settings:
            if name := next((n for n in names if not self._resolve(n).exists()), None):
                raise Unverifiable(f'sandbox.{key}: "{name}" does not exist; correct the path')
        # Ask a new interpreter: pytest has added the folders of tests and cases to our own path.
        asked = process.run([sys.executable, "-c", _IMPORT_PATH], self._root)
        self._import_path = asked.stdout.splitlines()
        try:
            self._launch(self._view(()), [sys.executable, "-I", "-S", "-c", ""], self._root, "", {})
        except InfrastructureError as error:
            raise Unverifiable(
                f"{error}; allow unprivileged user namespaces on this machine, "
                "or remove sandbox from the agent"
            ) from None

    def run(
        self,
        argv: Sequence[str],
        task: Task,
        stdin: str,
        env: Mapping[str, str],
        named: Sequence[str],
        served: Sequence[Served] = (),
        *,
        keeps_home: bool = False,
    ) -> process.Completed:
        """``named`` are arguments that, if they are files, the command must be able to read.

        With ``keeps_home``, its home folder lasts as long as the workspace does.
        """
        search = env.get("PATH") or os.pathsep.join(
            [*os.get_exec_path(), os.path.dirname(sys.executable)]
        )
        program = shutil.which(argv[0], path=search)
        if program is None:
            raise Unverifiable(
                f'cannot start "{argv[0]}": there is no such executable; '
                "install it, or give its path from {rootdir}"
            )
        view = self._view(context_of(task).hidden).copy()
        view.offer([*_toolchains(search), *_installation(Path(program))])
        view.set("secret", sockets(self._root))
        view.set("read", [env["AGENTSUITE_TASK"], *(file for one in served for file in one.files)])
        view.set("write", [task.workspace])
        kit = context_of(task).workspace.kit
        view.set("read", kit.files)
        if kit.python:
            view.offer([kit.python, real(kit.python).parent.parent])
            # The PATH has made parts of it read-only.
            own = kit.python.parent.parent
            view.set("write", [own, own / "bin", own / "lib"])
        if keeps_home:
            (home := task.workspace.with_name("home")).mkdir(exist_ok=True)
            view.set("write", [home])
            env = {"HOME": str(home), **env}
        for name in (program, *named):
            file = os.path.isabs(name) and os.path.isfile(name) and not name.startswith(_OWN)
            if file and view.access(real(name)) not in ("read", "write"):
                raise Unverifiable(
                    f"the command needs {name}, which the sandbox hides; "
                    "list it under sandbox: {show: [...]}"
                )
        argv = [program, *argv[1:]]
        if not served:
            return self._launch(view, argv, task.workspace, stdin, env)
        with carrying([urlsplit(one.url).port or 80 for one in served]) as carrier:
            view.set("read", carrier.files)
            return self._launch(view, [*carrier.prefix, *argv], task.workspace, stdin, env, carrier)

    def _view(self, hidden: tuple[Path, ...]) -> View:
        """What all attempts have in common. Each step overrules those before it."""
        if hidden not in self._views:
            root, settings, view = self._root, self._settings, View()
            home = os.path.expanduser("~")
            view.set("read", _SYSTEM)
            view.set("scratch", [home] if real(home).name else [])
            view.set("read", [root])
            # CI often keeps our cache in the project, and it has every suite's repositories.
            secrets = [*hidden, *histories(real(root)), root / ".pytest_cache", layout.cache()]
            view.set("secret", [*secrets, *map(self._resolve, settings.hide)])
            view.offer(self._import_path)
            view.set("read", [sys.prefix, sys.base_prefix, sys.executable])
            view.set("read", map(self._resolve, settings.show))
            # The other attempts' workspaces are in the temporary folder.
            view.set("scratch", ["/tmp", "/var/tmp", "/run", tempfile.gettempdir()])
            self._views[hidden] = view
        return self._views[hidden]

    def _resolve(self, name: str) -> Path:
        return self._root / os.path.expanduser(
            placeholders.fill_text(name, {"rootdir": str(self._root)})
        )

    def _launch(
        self,
        view: View,
        argv: Sequence[str],
        cwd: Path,
        stdin: str,
        env: Mapping[str, str],
        carrier: Carrier | None = None,
    ) -> process.Completed:
        options = [*_ISOLATION, *view.arguments(), "--chdir", str(cwd), "--json-status-fd", "3"]
        # bubblewrap exits with 1 when it fails, like a tool that has findings. Only its status
        # file, which the command cannot reach, tells whether the command ever ran.
        with tempfile.NamedTemporaryFile() as status:
            opener = ["/bin/sh", "-c", 'exec "$@" 3>"$0"', status.name]
            done = process.run(
                [*opener, self._bwrap, *options, "--", *argv], cwd, stdin=stdin, env=env
            )
            if b'"exit-code"' in status.read() and (carrier is None or carrier.started):
                return done
        problem = f"the sandbox did not start: {done.stderr.strip() or done.ending}"
        if "execvp" in done.stderr:
            raise Unverifiable(f"{problem}; list its interpreter under sandbox: {{show: [...]}}")
        # A socket that was to be covered may have gone in the meantime.
        raise InfrastructureError(problem)


def _toolchains(search: str) -> Iterator[Path]:
    """The folders of a PATH, and where their programs keep the rest of themselves."""
    for folder in map(Path, search.split(os.pathsep)):
        yield folder
        if folder.name == "bin":
            yield folder.with_name("lib")
        elif folder.name == "shims":  # Those of a version manager, such as pyenv.
            yield folder.parent


def _installation(program: Path) -> Iterator[Path]:
    """A program and, if it is in a virtual environment as pipx makes them, what that needs."""
    yield program
    environment = real(program).parent.parent
    if (environment / "pyvenv.cfg").is_file():
        python = environment / "bin" / "python"
        yield from (environment, python, real(python).parent.parent)
