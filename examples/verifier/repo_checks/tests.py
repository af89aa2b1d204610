"""Run the repository's own tests."""

from collections.abc import Generator
from pathlib import Path

import pytest

from repo_checks.evidence import Finding, ToolError, raised
from repo_checks.observer import Observer


def _name(nodeid: str) -> str:
    """Parameter ids are dropped: they may be made of times or paths."""
    return nodeid.partition("[")[0]


class Recorder:
    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.explained = False

    def _found(self, finding: Finding, in_test: bool) -> None:
        self.explained = True
        self.observer.found(finding)
        if in_test:
            self.observer.failed(finding.message)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            with self.observer.limit("loading"):
                return (yield)
        except Exception as error:
            if error.__cause__ and not isinstance(error, pytest.UsageError):
                finding = raised(error, self.observer.root, "loading fails", "conftest.py")
                self._found(finding, in_test=False)
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with self.observer.limit("collecting the tests"):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self.observer.applies()
        with self.observer.run(_name(item.nodeid)):
            return (yield)

    def pytest_exception_interact(
        self, call: pytest.CallInfo[object], report: pytest.TestReport | pytest.CollectReport
    ) -> None:
        if call.excinfo and report.failed:
            name = _name(report.nodeid)
            file = name.partition("::")[0]
            finding = raised(call.excinfo.value, self.observer.root, f"{name} fails", file)
            self._found(finding, in_test=isinstance(report, pytest.TestReport))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A strict xfail that passes is a failure without an exception.
        if report.failed and isinstance(report.longrepr, str) and "XPASS" in report.longrepr:
            file, line, name = report.location
            message = f"{_name(name)} passes but is marked as failing"
            self._found(Finding(file, (line or 0) + 1, message, 0), in_test=True)


def run(observer: Observer, scratch: Path) -> None:
    observer.check = "tests"
    recorder = Recorder(observer)
    options = [
        f"--rootdir={observer.root}",
        f"--confcutdir={observer.root}",
        f"--basetemp={scratch / 'tests'}",
        f"--override-ini=cache_dir={scratch / 'cache'}",
        "--continue-on-collection-errors",
        # Nobody reads pytest's explanations here, and they cost more than small tests do.
        "--assert=plain",
        "--tb=native",
    ]
    status = pytest.main(options, plugins=[recorder])
    explained = recorder.explained and status != pytest.ExitCode.INTERNAL_ERROR
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and not explained:
        raise ToolError(f"pytest exited with status {int(status)} and named no failing test")
