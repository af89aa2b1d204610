"""Collecting the suite's files and cases as pytest nodes.

They derive from `Module` and `Function`, as only those are given pytest fixtures of every scope.
"""

import os
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.cases import Case, Marker
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.storage import layout
from pytest_agentsuite.suite.agents import Agent
from pytest_agentsuite.suite.discovery import DOCUMENTS, MANIFESTS, TABLES
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import inert

RUN_CASE = pytest.StashKey[Callable[["CaseItem"], None]]()

_HARMLESS_MARKS = ("agentsuite_", "timeout", "xdist_group")


class NotPassed(Exception):
    """Tells pytest's other hooks that a case did not pass. The executor writes the report."""


class _NamedInFull(pytest.Item):
    """From pytest 9.2, `Function` drops ``[agent]`` from the node id unless it is parametrized."""

    def __init__(self, name: str, parent: pytest.Collector, **keywords: Any) -> None:
        keywords["nodeid"] = f"{parent.nodeid}::{name}"
        super().__init__(name, parent, **keywords)


class CaseItem(pytest.Function, _NamedInFull):
    case: Case
    agent: Agent

    @property
    def key(self) -> Key:
        return Key(self.case.id, self.agent.name)

    @property
    def needs_its_own_setup(self) -> bool:
        """Whether it has a narrow pytest fixture, or a hook may skip it."""
        if compat.fixture_scopes(self) - {"session"}:
            return True
        # Such hooks look at marks, as in "skip what is marked gpu".
        if all(mark.name.startswith(_HARMLESS_MARKS) for mark in self.iter_markers()):
            return False
        plugins = (hook.plugin_name for hook in self.ihook.pytest_runtest_setup.get_hookimpls())
        return any(name.endswith("conftest.py") for name in plugins)

    def runtest(self) -> None:
        self.config.stash[RUN_CASE](self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.case.line - 1, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        # Rendering a traceback would take longer than most cases.
        return "" if isinstance(excinfo.value, NotPassed) else super().repr_failure(excinfo)


class DataFile(pytest.Module):
    """A file of ours, standing in for a module."""

    suite: Suite


class CaseFile(DataFile):
    def collect(self) -> Iterator[CaseItem]:
        suite = self.suite
        loaded = suite.files[self.path]
        if loaded.problems:
            raise self.CollectError(inert(suite.redactor.text("\n".join(loaded.problems))))
        agents = [agent for agent in suite.agents_for(self.path) if agent.selected]
        plain, shared = _stand_in(()), None
        for case in loaded.cases:
            for agent in agents:
                markers = case.markers
                if agent.absent_env:
                    markers = [Marker("skip", (f"{agent.absent_env} is not set",)), *markers]
                item = CaseItem.from_parent(
                    self,
                    name=f"{case.id}[{agent.name}]",
                    originalname=case.id,
                    callobj=_stand_in(markers) if markers else plain,
                    # Working this out for each item would add a fifth to a large run.
                    fixtureinfo=None if markers else shared,
                )
                shared = shared if markers else compat.fixture_info(item)
                item.case, item.agent = case, agent
                item.extra_keyword_matches.add(case.area)
                yield item


def _stand_in(markers: Sequence[Marker]) -> Callable[[], None]:
    """A function to carry the marks, so that pytest finds them where it always does."""

    def case() -> None:
        raise AssertionError("a case is run by CaseItem.runtest")

    for marker in reversed(markers):
        getattr(pytest.mark, marker.name).with_args(*marker.args, **marker.kwargs)(case)
    return case


class PurityFile(DataFile):
    """``agentsuite.yaml``, for its one test."""

    def collect(self) -> Iterator[pytest.Function]:
        suite = self.suite

        def purity() -> None:
            from pytest_agentsuite.suite.purity import impurities

            if found := impurities(suite.config):
                pytest.fail(inert(suite.redactor.text("\n".join(found))), pytrace=False)

        yield pytest.Function.from_parent(self, name="purity", callobj=purity)


class Collection:
    def __init__(self, config: pytest.Config, suite: Suite) -> None:
        self._suite = suite
        self._plugins = config.pluginmanager
        self._hooked = {id(plugin) for plugin in self._plugins.get_plugins()}
        self._settings_file = suite.root / suite.config.file
        self._fixtures = {p.parent for p in suite.files if p.name.lower() in MANIFESTS}
        if config.args_source == config.ArgsSource.ARGS:
            named = [named_path(config, argument) for argument in config.args]
            self._refuse_other_files(named)
        else:
            named = suite.config.paths
            if not named:
                raise pytest.UsageError(
                    f"there is no suite in {suite.root}: it has no cases/ or fixtures/ folder; "
                    f'name yours under paths in {suite.config.file}, or run "agentsuite init"'
                )
            config.args = [str(path) for path in named]
        purity = suite.config.settings.purity
        guarded = [suite.config.resolve(name) for name in purity.paths] if purity else []
        whole = config.args_source != config.ArgsSource.ARGS
        covered = any(path.is_relative_to(top) for path in guarded for top in named)
        if purity and (whole or covered) and suite.root not in named:
            config.args = [*config.args, str(self._settings_file)]

    def _refuse_other_files(self, named: list[Path]) -> None:
        suite = self._suite
        for path in named:
            ours = path in suite.files or path == self._settings_file
            if path.suffix.lower() in DOCUMENTS + TABLES and path.is_file() and not ours:
                raise pytest.UsageError(
                    f"{path} is not a case file of the suite in {suite.root}; move it under "
                    f"the suite's paths ({', '.join(suite.config.settings.paths)}), "
                    "or add to them"
                )

    def pytest_plugin_registered(self, plugin: object) -> None:
        if id(plugin) not in self._hooked and hasattr(plugin, "pytest_agentsuite_register"):
            raise pytest.UsageError(
                f"{getattr(plugin, '__file__', plugin)}: pytest loads this too late for "
                f"pytest_agentsuite_register; move the hook to {self._suite.root / 'conftest.py'}"
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        suite = self._suite
        if collection_path in suite.files or collection_path in self._fixtures:
            return None
        ours = collection_path == self._suite.root / layout.RESULTS
        if ours or collection_path.parent in self._fixtures or suite.is_data(collection_path):
            return True
        # Also skip fixtures outside the suite's paths: their tests are meant to fail.
        return any((collection_path / name).exists() for name in MANIFESTS) or None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> DataFile | None:
        suite = self._suite
        node: DataFile
        if file_path in suite.files:
            node = CaseFile.from_parent(parent, path=file_path)
        elif file_path == self._settings_file and suite.config.settings.purity:
            node = PurityFile.from_parent(parent, path=file_path)
        else:
            return None
        node.suite, node.obj = suite, types.ModuleType(file_path.stem)
        return node


def named_path(config: pytest.Config, argument: str) -> Path:
    """The file or folder of a path argument, without its ``::name``."""
    return Path(os.path.abspath(config.invocation_params.dir / argument.partition("::")[0]))
