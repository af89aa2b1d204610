"""A pytest plugin for the old side's process: it lists a suite, or runs it with no gate."""

import json
import os
from pathlib import Path
from typing import Any, TypedDict

import pytest

from pytest_agentsuite.model.result import Key
from pytest_agentsuite.session import startup
from pytest_agentsuite.session.items import CaseItem
from pytest_agentsuite.session.oldside import overlay, sameness
from pytest_agentsuite.session.selection import BLANK, key_of

REQUEST = "AGENTSUITE_OLD_SIDE"
"""The variable that names the file of the `Request`."""


class Request(TypedDict, total=False):
    options: dict[str, Any]
    """Set over whatever the command line and the configuration say."""
    shares: list[tuple[str, str, int]]
    """Today's cases, with their places in the deal to shards. Absent when only listing."""
    markers: list[str]
    """Those that today's side registers, as today's cases may have them."""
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
    """Those that hold cases."""
    problems: list[str]
    cases: list[Listed]
    refusals: list[str]
    folder: str
    """That of the run."""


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
        config.args = [str(path) for path in config.stash[startup.PROJECT].config.paths]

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
        project = session.config.stash[startup.PROJECT]
        cases = [
            listed(Key(case.id, agent.name), case.area, case.definition, case.markers)
            for _, case, agent in project.pairs()
        ]
        response = Response(
            root=str(project.root),
            file=project.config.file,
            agents=list(project.agents),
            paths=[str(path) for path in overlay.case_paths(project)],
            problems=list(map(project.redactor.text, project.suite.problems or self._broken)),
            cases=[*cases, *self._tests],
        )
        _respond(self._file, response)


def listed(key: Key, area: str, definition: str, marks: Any) -> Listed:
    skipped = any(m.name in ("skip", "skipif") or m.kwargs.get("run") is False for m in marks)
    return Listed(case=key.case, agent=key.agent, area=area, definition=definition, skipped=skipped)


class _Running:
    def __init__(self, request: Request, file: Path) -> None:
        self._request = request
        self._file = file
        self._shares = {Key(case, agent): index for case, agent, index in request["shares"]}

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config, request = session.config, self._request
        project = config.stash[startup.PROJECT]
        get_plugin: Any = config.pluginmanager.get_plugin
        get_plugin("agentsuite-selection").shares = self._shares
        # A case that needs a check which REF lacks must not keep its neighbours from running.
        for loaded in project.suite.files.values():
            loaded.problems.clear()
        if controller := get_plugin("agentsuite-controller"):
            refusals = list(sameness.refusals(project, request["running"], request["editable"]))
            folder = str(controller.recorder.folder)
            _respond(self._file, Response(refusals=refusals, folder=folder))
            if refusals:
                raise pytest.UsageError(*refusals)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            item
            for item in items
            if (item.key in self._shares if isinstance(item, CaseItem) else key_of(item))
        ]
