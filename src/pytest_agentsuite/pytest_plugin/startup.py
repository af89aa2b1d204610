"""Opening the suite as pytest starts, and registering the plugins that this process needs.

The ``agentsuite`` command also opens it here, in a quiet pytest, to get the same plugins and hooks.
"""

import contextlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.errors import SuiteError, describe
from pytest_agentsuite.pytest_plugin import ENVIRONMENT, SUITE
from pytest_agentsuite.pytest_plugin.options import read_options, usage_errors
from pytest_agentsuite.records.result import TESTS
from pytest_agentsuite.records.run import Run
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.suite.config import conftest_folders, find_config, find_root
from pytest_agentsuite.suite.loading import Suite, make_importable
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.system import deadline
from pytest_agentsuite.system.user_code import ExitGuard

if TYPE_CHECKING:
    from pytest_agentsuite.suite.keys import Keys

LONG_OPTIONS = pytest.StashKey[bool]()
RUN = pytest.StashKey[Run]()
_KEYS: "pytest.StashKey[Keys]" = pytest.StashKey()

_NO_SUITE = ("help", "markers", "version")
_ONLY_LOOKING = ("collectonly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow")


def find_suite(config: pytest.Config) -> None:
    """Find the root, and load its conftest files early, as xdist's controller collects none."""
    config.stash[ENVIRONMENT] = dict(os.environ)
    with usage_errors():
        root, file = find_root(config.invocation_params.dir, config.rootpath)
    if root in config.rootpath.parents and not config.inipath:
        # pytest took the subfolder for the project. Its cache and conftest files are at the root.
        given = config.known_args_namespace
        if given.confcutdir == str(config.rootpath):
            given.confcutdir = str(root)
        if not given.rootdir:
            compat.set_rootpath(config, root)
    # CI ends a job with SIGTERM. As with Ctrl-C, our processes end and the run can be resumed.
    signals = contextlib.ExitStack()
    signals.enter_context(deadline.interrupted_by("SIGTERM"))
    config.add_cleanup(signals.close)
    if stale := compat.distrust_old_bytecode(root):
        raise pytest.UsageError(
            f"{stale[0]} has changed, but a plugin imported it from its old bytecode; "
            "save or touch the file, and run again"
        )
    make_importable(root)
    config.known_args_namespace.file_or_dir = [
        *config.known_args_namespace.file_or_dir,
        *map(str, conftest_folders(root, file)),
    ]
    if replay := config.known_args_namespace.agentsuite_replay:
        from pytest_agentsuite.suite.keys import Keys

        # Now, as a conftest may import an agent that builds its client at once.
        keys = config.stash[_KEYS] = Keys(root, file, only=replay == "only")
        config.add_cleanup(keys.install())


class SessionGuard(ExitGuard):
    """Exit status 0 needs both a gate that has passed and a session that pytest counts as good."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(self._status)
        self._config = config
        self._session: pytest.Session | None = None
        config.add_cleanup(self._end)
        config.pluginmanager.register(self, "agentsuite-exit")

    def pytest_configure(self) -> None:
        # A copy made now, when pytest is not capturing, still reaches the terminal when it is.
        self.stderr = os.dup(2)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # Nobody reads a worker's exit status.
        self._session = None if hasattr(self._config, "workerinput") else session

    def _status(self) -> int | None:
        status = int(self._session.exitstatus) if self._session else 0
        return status or gate_status(self._config)

    def _end(self) -> None:
        self.close(self._status())
        if self.stderr != 2:
            os.close(self.stderr)
            self.stderr = 2
        compat.disown_executor_threads()
        if clients := sys.modules.get("pytest_agentsuite.traffic.clients"):
            clients.uninstall()


def add_aliases(config: pytest.Config, parser: pytest.Parser) -> None:
    """Add the short options, unless the project has its own of the same name."""
    names = ("baseline", "save-baseline")
    try:
        _, free = parser.parse_known_and_unknown_args([f"--{name}=x" for name in names])
    except (pytest.UsageError, SystemExit):
        free = []
    # Both or neither: if only --save-baseline were ours, a save would silently skip the gate.
    config.stash[LONG_OPTIONS] = len(free) < len(names)
    for name in () if config.stash[LONG_OPTIONS] else names:
        parser.getgroup("agentsuite").addoption(
            f"--{name}",
            metavar="X",
            dest=f"agentsuite_{name.replace('-', '_')}",
            help=f"Short for --agentsuite-{name}.",
        )


def gate_status(config: pytest.Config) -> int | None:
    """The exit status that the gate asks for. None with no verdict, as after ``pytest.exit``."""
    if hasattr(config, "workerinput") or any(
        map(vars(config.option).get, _NO_SUITE + _ONLY_LOOKING)
    ):
        return 0
    run = config.stash.get(RUN, None)
    return int(not run.verdict.passed) if run and run.finished else None


def configure(config: pytest.Config) -> None:
    if any(map(vars(config.option).get, _NO_SUITE)):
        return
    from pytest_agentsuite.pytest_plugin.capture import Redaction
    from pytest_agentsuite.pytest_plugin.collection import Collection
    from pytest_agentsuite.pytest_plugin.execution import Executor
    from pytest_agentsuite.pytest_plugin.selection import Selection

    register = config.pluginmanager.register
    with usage_errors():
        options = read_options(config)
        registry = Registry()
        config.hook.pytest_agentsuite_register(registry=registry)
        keys = config.stash.get(_KEYS, None)
        with keys.showing(False) if keys else contextlib.nullcontext():
            settings = find_config(config.invocation_params.dir, config.rootpath)
        settings.keys = keys
        suite = config.stash[SUITE] = Suite(settings, registry, options.agents)
        register(Redaction(config, suite.redactor), "agentsuite-redaction")
        selection = Selection(config, suite, options)
        register(Collection(config, suite), "agentsuite-collection")
        register(selection, "agentsuite-selection")
        if any(map(vars(config.option).get, _ONLY_LOOKING)):
            return
        shelf = shelf_of(config)
        suite.also_hidden += shelf.elsewhere(options.baseline, options.save_as)
        if hasattr(config, "workerinput"):
            import pickle

            orders = pickle.loads(config.workerinput["agentsuite"])  # From our controller.
            executor = Executor(config, suite, options, orders)
            executor.runner.keeps_tapes |= options.blame
            register(executor, "agentsuite-executor")
            return

        from pytest_agentsuite.pytest_plugin.controller import Controller

        unreplayed = []
        if options.replay:
            from pytest_agentsuite.pytest_plugin import replay

            replay.require_transcripts(suite, options, shelf)
            unreplayed = replay.warnings(suite) if options.replay == "only" else []
        controller = Controller(config, suite, options, shelf, selection)
    controller.run.warnings[:0] = unreplayed
    config.stash[RUN] = controller.run
    controller.run.long_options = config.stash.get(LONG_OPTIONS, False)
    register(controller, "agentsuite-controller")
    executor = Executor(config, suite, options, controller.orders, controller.record)
    register(executor, "agentsuite-executor")
    if options.blame:
        from pytest_agentsuite.pytest_plugin.blame import register_blame

        executor.runner.keeps_tapes = True
        register_blame(config, controller)
    if config.pluginmanager.has_plugin("xdist"):
        from pytest_agentsuite.pytest_plugin.workers import Workers

        register(Workers(config, controller, executor), "agentsuite-workers")


def shelf_of(config: pytest.Config) -> Shelf:
    root, cache = config.stash[SUITE].root, None
    if pytest_cache := getattr(config, "cache", None):
        # Named by the suite's relative path, so that the cache can move to another checkout.
        suite = digest(Path(os.path.relpath(root, config.rootpath)).as_posix())
        with contextlib.suppress(OSError):
            cache = pytest_cache.mkdir(f"agentsuite-{suite}")
    return Shelf(root, config.invocation_params.dir, cache)


class Extensions(NamedTuple):
    registry: Registry
    rootdir: Path
    """pytest's, which bounds the search for the configuration."""


class _Reader:
    found: Extensions | None = None
    problems: tuple[str, ...] = ()

    # By now every pytest_configure has run, and may have added plugins or set variables.
    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        registry = Registry()
        try:
            config.hook.pytest_agentsuite_register(registry=registry)
        except SuiteError as error:
            self.problems = error.problems
        except Exception as error:
            self.problems = (f"pytest_agentsuite_register: {describe(error)}; correct the hook",)
        else:
            self.found = Extensions(registry, config.rootpath)


def load_extensions() -> Extensions:
    """Load what this folder's plugins register. Raises `SuiteError` if pytest cannot start."""
    reader = _Reader()
    # With --markers, pytest loads the suite's conftest files and starts no session.
    status, complaints = _quiet_pytest(["--markers"], reader)
    if status or reader.found is None:
        raise SuiteError(*(reader.problems or complaints))
    return reader.found


def _quiet_pytest(arguments: Sequence[str], plugin: object) -> tuple[int, list[str]]:
    """Run pytest on the suite in this process. Returns its status and its error messages.

    After ``sys.exit`` the status is 0, and only ``plugin`` knows whether pytest got far enough.
    """
    printed = io.StringIO()
    # Some conftest files end the process when pytest ends, before our command has done its work.
    guard = ExitGuard(raises=True)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(printed):
        try:
            status: int = pytest.main(
                ["--agentsuite", "--capture=sys", *arguments], plugins=[plugin]
            )
        except SystemExit as error:
            return 0, [f"pytest cannot start here: {describe(error)}"]
        except Exception as error:
            raise SuiteError(f"pytest cannot start here: {describe(error)}") from None
        finally:
            guard.close(0)
    lines = [line.removeprefix("ERROR: ") for line in printed.getvalue().splitlines() if line]
    return status, lines or ['pytest cannot start here; run "pytest --agentsuite" to see why']


class Opened(NamedTuple):
    suite: Suite
    shelf: Shelf


class _Opener:
    opened: Opened | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config = session.config
        self.opened = Opened(config.stash[SUITE], shelf_of(config))
        return True


def open_suite() -> Opened:
    """The suite of the current folder, with no agent set up. Raises `SuiteError`."""
    opener, no_agent = _Opener(), f"--agentsuite-agent={TESTS}"
    _, complaints = _quiet_pytest(["--collect-only", f"--junitxml={os.devnull}", no_agent], opener)
    if opener.opened is None:
        raise SuiteError(*complaints)
    return opener.opened
