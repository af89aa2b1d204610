"""The controller's side of xdist: orders out, results in, and workers that crash."""

import json
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_agentsuite.pytest_plugin import outcomes
from pytest_agentsuite.pytest_plugin.controller import Controller
from pytest_agentsuite.pytest_plugin.execution import Executor
from pytest_agentsuite.pytest_plugin.scheduler import Lanes
from pytest_agentsuite.records.result import Brief, Result
from pytest_agentsuite.storage.formats import brief_from


class Workers:
    def __init__(self, config: pytest.Config, controller: Controller, executor: Executor) -> None:
        self._config = config
        self._controller = controller
        self._executor = executor
        self._concurrent = controller.options.concurrency > 1
        self._started: dict[str, dict[str, Any]] = {}
        self._wire: dict[str, Any] = {}

    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        orders = self._controller.orders
        orders.workers = len(specs)
        if self._concurrent and self._config.option.maxfail:
            orders.failures = self._shared_file()
        if orders.durations and self._config.option.maxschedchunk is None:
            # Or the first worker would be handed all of the longest cases in one chunk.
            self._config.option.maxschedchunk = 1
        self._wire = orders.to_wire()

    def _shared_file(self) -> str:
        descriptor, path = tempfile.mkstemp(prefix="agentsuite-")
        os.close(descriptor)
        self._config.add_cleanup(lambda: os.unlink(path))
        return path

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["agentsuite"] = self._wire
        node.workerinput["agentsuite_dist"] = self._config.option.dist  # xdist resets a worker's.

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Lanes | None:
        workers, mode = self._controller.orders.workers, self._config.option.dist
        return Lanes(workers, mode) if self._concurrent else None

    def pytest_testnodedown(self, node: Any) -> None:
        if account := getattr(node, "workeroutput", {}).get("agentsuite"):
            self._controller.selection.account = account

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, which pytest keeps until the session ends.
        if started := vars(report).pop("agentsuite_started", None):
            self._started[report.nodeid] = started
        if row := vars(report).pop("agentsuite_result", None):
            self._started.pop(report.nodeid, None)
            self._executor.keep(report, brief_from(json.loads(row)), row)

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if not (started := self._started.pop(crashitem, None)):
            return
        brief = Brief(**started)
        if self._concurrent:
            brief.reason = "its worker crashed, by the doing of this or another case in flight"
        else:
            brief.outcome, brief.reason = "failed", "the agent crashed its worker"
        finished = self._executor.seal(Result(brief), self._controller.suite.redactor)
        self._controller.record(brief, finished.row or "")
        report.agentsuite_case = True  # type: ignore[attr-defined]
        outcomes.show(report, finished.shown, brief)
