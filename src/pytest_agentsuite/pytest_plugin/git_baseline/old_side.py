"""The plugin that answers in the pytest that runs in REF's checkout.

`Launcher` writes a `Request` and loads this module as a plugin. That lists the suite or runs it
with no gate, and writes a `Response`.
"""

import json
import os
import re
import socket
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

import pytest

from pytest_agentsuite.pytest_plugin import SUITE
from pytest_agentsuite.pytest_plugin.collection import CaseItem
from pytest_agentsuite.pytest_plugin.git_baseline import checkout
from pytest_agentsuite.pytest_plugin.selection import BLANK, key_of
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.suite.config import expand
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.registry import catalog
from pytest_agentsuite.system.endpoint import is_local

_LOCAL = "localhost"


def running_services(suite: Suite) -> list[str]:
    """The addresses of today's HTTP agents, without local ports that are not open yet."""
    return [
        f"{host}:{port}"
        for _, host, port in _services(suite)
        if host != _LOCAL or _is_listening(port)
    ]


def refusals(suite: Suite, running: list[str], editable: bool) -> Iterator[str]:
    """Why agents cannot be compared. Runs on the old side, after REF's conftest.py has loaded."""
    for name, host, port in _services(suite):
        if f"{host}:{port}" in running:
            yield (
                f'agent "{name}" is the service at {host}:{port} on both sides, which would '
                "compare it with itself; start it from an autouse pytest fixture, leave it out "
                "with --agentsuite-agent, or use a saved baseline"
            )
    commands = (*_settings(suite, "command"), *_settings(suite, "resume"))
    for name, argv in commands if editable else ():
        line = " ".join(map(str, argv)) if isinstance(argv, list) else str(argv)
        if flag := re.search(r"python[\d.}]*(?: -\w+)*? (-[bBdOqsuv]*[IE])", line):
            yield (
                f'agent "{name}" starts Python with {flag[1]}, which would import today\'s '
                "editable install on both sides; use a saved baseline"
            )


def _settings(suite: Suite, key: str) -> Iterator[tuple[str, Any]]:
    """What each agent that runs has under the key."""
    for name, agent in suite.agents.items():
        coded = catalog(suite.registry).agents.get(name)
        raw = coded.settings if coded else suite.config.raw["agents"][name]
        if agent.adapter and key in raw:
            yield name, expand(raw[key], agent.place, agent.place.line)


def _services(suite: Suite) -> Iterator[tuple[str, str, int]]:
    for name, value in _settings(suite, "http"):
        url = urlsplit(str(value))
        host = url.hostname or ""
        port = url.port or (443 if url.scheme == "https" else 80)
        yield name, _LOCAL if is_local(host) else host, port


def _is_listening(port: int) -> bool:
    for host in ("127.0.0.1", "::1"):
        try:
            socket.create_connection((host, port), timeout=2).close()
        except OSError:
            continue
        return True
    return False


REQUEST = "AGENTSUITE_OLD_SIDE"
"""The variable that names the file of the `Request`."""


class Request(TypedDict, total=False):
    options: dict[str, Any]
    """Set over whatever the command line and the configuration say."""
    shares: list[tuple[str, str, int]]
    """Today's cases, with the index that decides their shard. Absent when only listing."""
    markers: list[str]
    """The markers that today's side registers, as today's cases may have them."""
    running: list[str]
    editable: bool


class Listed(TypedDict):
    case: str
    agent: str
    area: str
    definition: str
    skipped: bool
    """It has a mark that may skip it."""


class Response(TypedDict, total=False):
    root: str
    file: str
    agents: list[str]
    paths: list[str]
    """The paths that hold cases."""
    problems: list[str]
    cases: list[Listed]
    refusals: list[str]
    folder: str
    """The run's folder."""


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Dummy keys are made before `pytest_configure` can set the options."""
    early_config.known_args_namespace.agentsuite_replay = None
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    file = Path(os.environ[REQUEST])
    request: Request = json.loads(file.read_bytes())
    if not hasattr(config, "workerinput"):  # Workers are sent the controller's options.
        vars(config.option).update(request["options"])
    for marker in request.get("markers", ()):
        config.addinivalue_line("markers", marker)
    if "shares" in request:
        # A path of ordinary tests may be one that REF lacks.
        here = config.invocation_params.dir
        config.args = [a for a in config.args if (here / a.partition("::")[0]).exists()]
        config.pluginmanager.register(_Running(request, file))
    else:
        # No paths until the suite is open, so that one with no cases is not a usage error.
        config.args_source, config.args = config.ArgsSource.ARGS, []
        config.pluginmanager.register(_Listing(file))


def _respond(request: Path, response: Response) -> None:
    request.with_suffix(".response").write_text(json.dumps(response), encoding="ascii")


class _Listing:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._tests: list[Listed] = []
        self._broken: list[str] = []

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        config.args = [str(path) for path in config.stash[SUITE].config.paths]

    @pytest.hookimpl(trylast=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if blank := item.stash.get(BLANK, None):
            self._tests.append(
                listed(blank.key, blank.area, blank.definition, [*item.iter_markers()])
            )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._broken.append(f"{report.nodeid} did not load")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        suite = session.config.stash[SUITE]
        response = Response(
            root=str(suite.root),
            file=suite.config.file,
            agents=list(suite.agents),
            paths=[str(path) for path in checkout.case_paths(suite)],
            problems=list(map(suite.redactor.text, suite.problems or self._broken)),
            cases=[*listed_cases(suite), *self._tests],
        )
        _respond(self._file, response)


def listed(key: Key, area: str, definition: str, marks: Any) -> Listed:
    skipped = any(m.name in ("skip", "skipif") or m.kwargs.get("run") is False for m in marks)
    return Listed(case=key.case, agent=key.agent, area=area, definition=definition, skipped=skipped)


def listed_cases(suite: Suite) -> list[Listed]:
    return [
        listed(Key(case.id, agent.name), case.area, case.definition, case.markers)
        for _, case, agent in suite.pairs()
    ]


class _Running:
    def __init__(self, request: Request, file: Path) -> None:
        self._request = request
        self._file = file
        self._shares = {Key(case, agent): index for case, agent, index in request["shares"]}

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config, request = session.config, self._request
        suite = config.stash[SUITE]
        get_plugin: Any = config.pluginmanager.get_plugin
        get_plugin("agentsuite-selection").shares = self._shares
        # A case that needs a check which REF lacks must not keep its neighbours from running.
        for loaded in suite.files.values():
            loaded.problems.clear()
        if controller := get_plugin("agentsuite-controller"):
            refused = list(refusals(suite, request["running"], request["editable"]))
            folder = str(controller.recorder.folder)
            _respond(self._file, Response(refusals=refused, folder=folder))
            if refused:
                raise pytest.UsageError(*refused)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            item
            for item in items
            if (item.key in self._shares if isinstance(item, CaseItem) else key_of(item))
        ]


# No gate, no early end, no prompt, and none of the files that the user expects from today's side.
SIDE_OPTIONS: dict[str, Any] = {
    "agentsuite_baseline": None,
    "agentsuite_save_baseline": None,
    "agentsuite_confirm": False,
    "agentsuite_resume": None,
    "agentsuite_replay": None,
    "agentsuite_blame": False,
    "agentsuite_keep_failed": None,
    "continue_on_collection_errors": True,
    "maxfail": 0,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "usepdb": False,
    "trace": False,
    "xmlpath": None,
    "basetemp": None,
    "pastebin": None,
}
