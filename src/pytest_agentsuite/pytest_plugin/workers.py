"""The controller's side of xdist: sending orders and items, taking results, handling crashes."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.pytest_plugin import outcomes
from pytest_agentsuite.pytest_plugin.controller import Controller
from pytest_agentsuite.pytest_plugin.execution import Executor
from pytest_agentsuite.pytest_plugin.options import deal
from pytest_agentsuite.records.result import Brief, Result
from pytest_agentsuite.storage.formats import brief_from


class Scheduler:
    """The xdist scheduler for cases in flight. It deals the items once.

    A worker that runs cases ahead must know which will be its own. What a crashed worker leaves
    is not dealt again, as some of it was in flight: it is reported as never run.
    """

    def __init__(self, workers: int, mode: str) -> None:
        self._workers = workers
        self._mode = mode
        self._marks: Sequence[str | None] = ()
        self._pending: dict[Any, dict[int, None]] = {}
        self._collections: dict[Any, list[str]] = {}
        self._items: list[str] | None = None

    @property
    def nodes(self) -> list[Any]:
        return list(self._pending)

    @property
    def collection_is_completed(self) -> bool:
        return self._items is not None or len(self._collections) >= self._workers

    @property
    def tests_finished(self) -> bool:
        return self._items is not None and not self.has_pending

    @property
    def has_pending(self) -> bool:
        return any(self._pending.values())

    def add_node(self, node: Any) -> None:
        self._pending[node] = {}

    def add_node_collection(
        self, node: Any, collection: Sequence[str], marks: Sequence[str | None] | None = None
    ) -> None:
        self._marks = marks or [None] * len(collection)
        self._collections[node] = list(collection)

    def schedule(self) -> None:
        shares: dict[Any, list[int]] = {node: [] for node in self._collections}
        if self._items is None:
            self._items = next(iter(self._collections.values()))
            # If the workers disagree nothing is dealt, and the gate finds that nothing ran.
            if all(items == self._items for items in self._collections.values()):
                dealt = deal(compat.groups_of(self._mode, self._items, self._marks), self._workers)
                for number, node in enumerate(shares):
                    shares[node] = [index for index, to in enumerate(dealt) if to == number]
                    self._pending[node] = dict.fromkeys(shares[node])
        for node, indices in shares.items():
            compat.send_last_tests(node, indices)

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._pending[node].pop(item_index, None)

    def remove_node(self, node: Any) -> str | None:
        self._collections.pop(node, None)
        left = self._pending.pop(node)
        return self._items[next(iter(left))] if left and self._items else None

    def mark_test_pending(self, item: str) -> None:
        """A plugin asks to rerun a crashed test. No case is run twice."""

    def remove_pending_tests_from_node(self, node: Any, indices: Sequence[int]) -> None:
        raise NotImplementedError("only work stealing takes tests back")


def _is_remote(spec: Any) -> bool:
    return bool(spec.via or not spec.popen)


class Workers:
    def __init__(self, config: pytest.Config, controller: Controller, executor: Executor) -> None:
        self._config = config
        self._controller = controller
        self._executor = executor
        self._concurrent = controller.options.concurrency > 1
        self._started: dict[str, dict[str, Any]] = {}
        self._wires: dict[bool, bytes] = {}
        """The orders, by whether the worker is remote."""

    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        orders = self._controller.orders
        orders.workers = len(specs)
        if self._concurrent and self._config.option.maxfail:
            file = tempfile.NamedTemporaryFile(prefix="agentsuite-")  # noqa: SIM115
            self._config.add_cleanup(file.close)
            orders.failures = file.name
        if orders.durations and self._config.option.maxschedchunk is None:
            # Otherwise the first worker would get all of the longest cases in one chunk.
            self._config.option.maxschedchunk = 1
        self._wires = {remote: self._wire(remote) for remote in set(map(_is_remote, specs))}

    def _wire(self, remote: bool) -> bytes:
        import pickle

        orders, options = self._controller.orders, self._controller.options
        if remote and (baseline := orders.baseline) and baseline.transcripts:
            # It may lack the files, or have those of another save.
            pack = getattr(baseline.transcripts, "packed", None)
            sent = pack() if pack and (options.replay or options.blame) else None
            orders = replace(orders, baseline=replace(baseline, transcripts=sent))
        return pickle.dumps(orders)

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["agentsuite"] = self._wires[_is_remote(node.gateway.spec)]
        node.workerinput["agentsuite_dist"] = self._config.option.dist  # xdist resets a worker's.

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Scheduler | None:
        workers, mode = self._controller.orders.workers, self._config.option.dist
        return Scheduler(workers, mode) if self._concurrent else None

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
            brief.reason = "its worker crashed, because of this case or another one in flight"
        else:
            brief.outcome, brief.reason = "failed", "the agent crashed its worker"
        finished = self._executor.seal(Result(brief), self._controller.suite.redactor)
        self._controller.record(brief, finished.row or "")
        report.agentsuite_case = True  # type: ignore[attr-defined]
        outcomes.show(report, finished.shown, brief)
