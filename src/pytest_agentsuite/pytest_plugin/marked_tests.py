"""Ordinary tests that are cases, by ``@pytest.mark.agentsuite_case("id")``."""

import ast
import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.cases import Marks
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.pytest_plugin import outcomes
from pytest_agentsuite.records.result import TESTS, Brief, Outcome, Result
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.suite.case_file import DEFAULT_AREA
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import count

MARKER = "agentsuite_case"
ANY_ID = "*"


def identify(item: pytest.Item, suite: Suite) -> Brief | None:
    """A blank brief for a test that is a case."""
    marker = item.get_closest_marker(MARKER)
    if marker is None:
        return None
    file = Path(os.path.relpath(item.path, suite.root)).as_posix()
    line = (item.reportinfo()[1] or 0) + 1
    given = dict(zip(("id", "area"), marker.args, strict=False)) | dict(marker.kwargs)
    name, area = given.pop("id", None), given.pop("area", DEFAULT_AREA)
    if given or not (isinstance(name, str) and isinstance(area, str)) or not name or "[" in name:
        raise SuiteError(
            f'{file}:{line}: {MARKER} takes an id with no "[" and optionally an area, '
            f'like {MARKER}("rounding", area="maths")'
        )
    if not any(item.path.is_relative_to(top) for top in suite.config.paths):
        raise SuiteError(
            f'{file}:{line}: case "{name}" is outside the suite, where the gate would miss it; '
            f"move the file, or add its folder to paths in {suite.config.file}"
        )
    if parameters := getattr(item, "callspec", None):
        name += f"[{parameters.id}]"
    source = ""
    with contextlib.suppress(OSError, TypeError, AttributeError):
        source = inspect.getsource(item.function)  # type: ignore[attr-defined]
    definition = digest([source, sorted(mark.name for mark in item.iter_markers())])
    return Brief(name, TESTS, area, "error", None, "", file, line, definition)


def declared_ids(module: Path) -> Iterator[str]:
    """The ids in a module that pytest has not imported. `ANY_ID` for one that is computed."""
    try:
        source = module.read_bytes()
        tree = ast.parse(source) if MARKER.encode() in source else None
    except (OSError, SyntaxError, ValueError):
        yield ANY_ID
        return
    nodes = list(ast.walk(tree)) if tree else []
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr == MARKER:
            call = calls.get(node)
            given = [*call.args, *(k.value for k in call.keywords if k.arg == "id")] if call else []
            literal = given[0].value if given and isinstance(given[0], ast.Constant) else None
            yield literal if isinstance(literal, str) else ANY_ID


class Body:
    """A marked test's body, which is run as often as the plan asks, with the same pytest fixtures.

    A failed subtest fails its attempt. pytest counts a subtest's report at once, so the report is
    held back until we know whether the case has failed.
    """

    def __init__(self, item: pytest.Item, before_attempt: Callable[[], None]) -> None:
        self.held: list[pytest.TestReport] = []
        """The failed subtests of the last attempt that failed."""
        self._item = item
        self._runtest = item.runtest
        self._before_attempt = before_attempt
        self._errors: list[BaseException] = []
        self._reports: list[pytest.TestReport] = []

    def run(
        self, runner: Runner, blank: Brief, marks: Marks
    ) -> tuple[Result, BaseException | None]:
        """The result, and what to raise if it is not a pass."""
        instance = getattr(self._item, "instance", None)
        # unittest runs an instance only once, and IsolatedAsyncioTestCase relies on that. A new
        # one would lack what pytest fixtures have set, so this one is put back as it was.
        fresh = dict(vars(instance)) if hasattr(instance, "doCleanups") else None
        errors: list[BaseException] = []

        def once() -> tuple[Outcome, str]:
            if fresh is not None:
                vars(instance).clear()
                vars(instance).update(fresh)
            if not (failure := self._attempt()):
                return "passed", ""
            errors.append(failure[2])
            return failure[:2]

        result = runner.run_test(blank, marks, once)
        return result, errors[-1] if result.brief.outcome != "passed" else None

    def _attempt(self) -> tuple[Outcome, str, BaseException] | None:
        __tracebackhide__ = True
        self._before_attempt()
        self._errors, self._reports = [], []
        own = None
        try:
            self._runtest()
            if (raised := compat.pop_unittest_error(self._item)) is not None:
                raise raised
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            if not _is_skip(error):
                own = error
            elif not self._errors:
                raise
        errors = self._errors if own is None else [own, *self._errors]
        if not errors:
            return None
        self.held, self._errors = self._reports, []
        failures = [(*outcomes.of_body(error), error) for error in errors]
        outcome, reason, worst = max(
            failures, key=lambda f: (f[0] == "error", not isinstance(f[2], pytest.xfail.Exception))
        )
        if worst is not own and not isinstance(worst, pytest.xfail.Exception):
            # The subtest's own report has the traceback.
            failed = count(len(errors) - (own is not None), "failed subtest")
            worst = own or pytest.fail.Exception(f"contains {failed}", pytrace=False)
        return outcome, reason, worst

    def take_subtest(self, report: pytest.TestReport, error: BaseException | None) -> None:
        if error is not None and not _is_skip(error):
            self._errors.append(error)
            report.agentsuite_held = True  # type: ignore[attr-defined]
        elif not report.failed:
            return
        # A setup that passed is the one report that nobody shows or counts.
        report.when, report.outcome = "setup", "passed"
        vars(report).pop("wasxfail", None)

    def keep_if_held(self, report: pytest.TestReport) -> None:
        if vars(report).pop("agentsuite_held", False):
            failed = copy.copy(report)
            failed.when, failed.outcome, report.longrepr = "call", "failed", None
            self._reports.append(failed)


def _is_skip(error: BaseException) -> bool:
    return isinstance(error, pytest.skip.Exception) or type(error).__name__ == "SkipTest"
