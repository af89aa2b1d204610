"""The pytest that makes blame's attempts. It loads this module as a plugin, and has no gate.

It sets up each case's pytest fixtures as usual, and runs the search in place of the case.
"""

import dataclasses
import json
import os
import pickle
import sys
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_agentsuite.gate.blame.search import Stop
from pytest_agentsuite.pytest_plugin import SUITE, outcomes
from pytest_agentsuite.pytest_plugin.collection import RUN_CASE, CaseItem, Collection
from pytest_agentsuite.pytest_plugin.git_baseline.old_side import SIDE_OPTIONS
from pytest_agentsuite.pytest_plugin.options import Orders
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Blame
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.blaming import Blamer, Suspect
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.wording import shorten

REQUEST = "AGENTSUITE_BLAME"
"""The variable that names the file of the `Request`."""
_OPTIONS: dict[str, Any] = {
    **SIDE_OPTIONS,
    **dict.fromkeys(("htmlpath", "report_log", "json_report", "allure_report_dir", "lf")),
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "log_file": os.devnull,
}
"""One process, which writes none of the files that the user expects from the real run."""
_LAST_HOOKS = {
    "pytest_sessionfinish": "pytest_sessionstart",
    "pytest_terminal_summary": "",
    "pytest_unconfigure": "pytest_configure",
}
"""Each with the hook whose work it may have to undo."""


@dataclass
class Request:
    suspects: dict[Key, Suspect]
    agents: list[str]
    orders: Orders
    events: Path
    """Gets a line of JSON when a case starts, for each attempt, and with each `Blame`."""
    parent: int
    path: list[str]
    """The real run's `sys.path`, which a script that calls `pytest.main` may have added to."""
    plugins: list[str]
    """The modules that such a script has passed."""


_REQUEST = pytest.StashKey[Request]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    request = early_config.stash[_REQUEST] = pickle.loads(
        Path(os.environ.pop(REQUEST)).read_bytes()
    )
    sys.path += [folder for folder in request.path if folder not in sys.path]
    for name in request.plugins:
        early_config.pluginmanager.import_plugin(name)
    early_config.known_args_namespace.agentsuite_replay = None  # Live calls need no dummy keys.
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    vars(config.option).update(_OPTIONS)
    return (yield)


def configure(config: pytest.Config) -> None:
    """Takes the place of `startup.configure`."""
    request, registry = config.stash[_REQUEST], Registry()
    config.hook.pytest_agentsuite_register(registry=registry)
    settings = find_config(config.invocation_params.dir, config.rootpath)
    suite = config.stash[SUITE] = Suite(settings, registry, request.agents)
    config.pluginmanager.register(Collection(config, suite), "agentsuite-collection")
    config.pluginmanager.register(_Side(config, suite, request), "agentsuite-blame-side")


def _silence_reporters(config: pytest.Config) -> None:
    """Leave out the last hooks of plugins, which would report this session as the real one.

    One that has a hook to start something, and reads no results, may stop it again.
    """
    for end, start in _LAST_HOOKS.items():
        silenced = [
            hook.plugin
            for hook in getattr(config.hook, end).get_hookimpls()
            if hook.function.__module__.partition(".")[0] not in ("_pytest", "pytest_agentsuite")
            and (
                hasattr(hook.plugin, "pytest_runtest_logreport") or not hasattr(hook.plugin, start)
            )
        ]
        setattr(config.hook, end, config.pluginmanager.subset_hook_caller(end, silenced))


class _Side:
    def __init__(self, config: pytest.Config, suite: Suite, request: Request) -> None:
        self._suite, self._request, orders = suite, request, request.orders
        ledger = Ledger(suite.config.settings.budget, orders.ledger)
        runner = Runner(suite, ledger, seed=orders.seed, trials=1, confirm=False, baseline=None)
        self._blamer = Blamer(runner, self._next_attempt)
        self._timeouts = outcomes.Timeouts(config)
        config.pluginmanager.register(self._timeouts)
        config.add_cleanup(orders.note_writes(suite.root)[1])
        config.stash[RUN_CASE] = self._blame

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """In the suite's order whatever plugins do, as one case's cause is tried on the next."""
        wanted = self._request.suspects
        kept = [item for item in items if isinstance(item, CaseItem) and item.key in wanted]
        yield
        items[:] = kept

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            _silence_reporters(session.config)

    def _blame(self, item: CaseItem) -> None:
        runner, agent = self._blamer.runner, item.agent.name
        if not (suspect := self._request.suspects.pop(item.key, None)):
            return  # A plugin runs the item again.
        self._tell(started=item.key)
        self._timeouts.pause(item)
        timeout = self._timeouts.seconds(item, runner.timeout(agent))
        self._report(item, self._blamer.blame(suspect, runner.attempts(item.case, agent, timeout)))
        self._timeouts.restart(item)

    def _next_attempt(self) -> None:
        import psutil

        if not psutil.pid_exists(self._request.parent):
            raise Stop("the run was killed")
        self._tell(attempt=True)

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and call.when != "teardown" and isinstance(item, CaseItem):
            _, why = outcomes.of_phase(item, call.when, call.excinfo.value)
            why = shorten(self._suite.redactor_of(item.case).text(why), 300)
            self._report(item, Blame(*item.key, None, "", f"it could not be run again: {why}"))

    def _report(self, item: CaseItem, blame: Blame) -> None:
        clean = self._suite.redactor_of(item.case).text
        blame.cause = blame.cause and clean(blame.cause)
        blame.part, blame.evidence = clean(blame.part), clean(blame.evidence)
        self._tell(blame=dataclasses.asdict(blame))

    def _tell(self, **event: Any) -> None:
        with self._request.events.open("a", encoding="ascii") as file:
            file.write(f"{json.dumps(event)}\n")
