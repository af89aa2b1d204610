"""Every problem of a suite that can be found without running it.

A run stops at the first part that is wrong, and leaves imports until a case needs them. Here each
part is tried alone, so that one mistake hides no other.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from pytest_agentsuite.agents.python import FunctionAdapter, PythonAdapter
from pytest_agentsuite.cases import Case
from pytest_agentsuite.errors import SuiteError, Unverifiable, require_watch_extra
from pytest_agentsuite.parsing import Row, Table, line_of, table
from pytest_agentsuite.parsing.documents import read_mapping
from pytest_agentsuite.parsing.validation import Place, Problem, validate
from pytest_agentsuite.records.result import TESTS
from pytest_agentsuite.records.tape import AIDES
from pytest_agentsuite.suite.agents import Agent, load_agent
from pytest_agentsuite.suite.arguments import argument_doubts
from pytest_agentsuite.suite.config import Config, Settings, expand, find_config, find_root
from pytest_agentsuite.suite.discovery import CaseFiles, scan
from pytest_agentsuite.suite.loading import Suite, make_importable
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.system import user_code
from pytest_agentsuite.tools import from_function

_WITHOUT_DEFAULT = re.compile(r"\$\$\{|\$\{(\w+)\}")


class Audit:
    """``problems`` are those of the configuration. Those of cases are kept with their files."""

    def __init__(self, folder: Path, rootdir: Path, registry: Registry) -> None:
        self.problems: list[str] = []
        self.notes: list[str] = []
        self._registry = registry
        self._schemas: dict[str, dict[str, Any]] = {}
        self.config, whole = self._read_config(folder, rootdir)
        make_importable(self.config.root)
        self._check_agents()
        self._check_tools()
        self.suite = self._scan(whole)
        for loaded in self.suite.files.values():
            loaded.problems += [problem for case in loaded.cases for problem in _impossible(case)]
            loaded.warnings += [doubt for case in loaded.cases for doubt in self._arguments(case)]

    @contextlib.contextmanager
    def _noting(self, place: Place | None = None) -> Iterator[None]:
        try:
            yield
        except SuiteError as error:
            self.problems += error.problems
        except Unverifiable as error:
            self.problems.append(f"{place}: {error}")

    def _read_config(self, folder: Path, rootdir: Path) -> tuple[Config, bool]:
        """The configuration without its wrong keys, and whether none was wrong."""
        with self._noting():
            return find_config(folder, rootdir), True
        root, file = find_root(folder, rootdir)
        assert file is not None
        raw, sound = table(1), {}
        with contextlib.suppress(SuiteError):
            raw = read_mapping(file, file.name)
        for key, value in raw.items():
            if value is None and key in Settings.model_fields:
                continue
            with self._noting():
                place = Place(file.name, raw.lines[key])
                if key not in ("agents", *AIDES):
                    value = expand(value, place, place.line)
                validate(Settings.model_validate, {key: value}, place)
                sound[key] = value
        return Config(root, file.name, raw, Settings.model_validate(sound)), False

    def _scan(self, whole: bool) -> CaseFiles:
        # With part of the configuration missing, every file would seem to lack an agent.
        if whole:
            with self._noting():
                return Suite(self.config, self._registry, [TESTS])
        return scan(self.config, self._registry)

    def _check_agents(self) -> None:
        config = self.config
        for name in config.settings.agents:
            self._check_agent(name, config.raw["agents"][name], config.place("agents", name))
        for name, coded in catalog(self._registry).agents.items():
            place = Place("pytest_agentsuite_register", 0, name)
            self._check_agent(name, coded.settings, place, coded.function)
        for name in AIDES:
            if getattr(config.settings, name):
                self._check_agent(name, config.raw[name], config.place(name))

    def _check_agent(
        self,
        name: str,
        raw: dict[str, Any],
        place: Place,
        function: Callable[..., Any] | None = None,
    ) -> None:
        used = [(v, line) for v, line in _variables(raw, place.line) if not os.environ.get(v)]
        absent = sorted({variable for variable, _ in used} | _lacking(raw))
        if absent:
            self.notes.append(
                f'{place}: agent "{name}" is checked only in part without {", ".join(absent)}'
            )
        try:
            with mock.patch.dict(os.environ, dict.fromkeys(absent, "1")):
                agent = load_agent(name, raw, place, self.config, self._registry, True, function)
        except SuiteError as error:
            # A complaint about a value that we made up is not the user's problem.
            made_up = {line for _, line in used} | ({place.line} if used else set())
            self.problems += [
                problem
                for problem in error.problems
                if not isinstance(problem, Problem)
                or problem.unknown_key
                or problem.line not in made_up
            ]
            return
        if agent.settings.watch:
            with self._noting(place._replace(line=line_of(raw, ["watch"], place.line))):
                require_watch_extra()
        if not used:
            self._check_files(agent)
        if not isinstance(agent.adapter, PythonAdapter | FunctionAdapter):
            return
        if not absent:
            with self._noting(place):
                agent.adapter.start()
        # Importing the module may need the variables. Finding it does not.
        elif not function and (module := raw["python"].partition(":")[0].partition(".")[0]):
            with contextlib.suppress(ValueError):
                if "${" not in module and find_spec(module) is None:
                    self.problems.append(f'{place}: there is no module "{module}"; correct it')

    def _check_files(self, agent: Agent) -> None:
        self.problems += [
            f'{agent.place}: versions.{name}: "{version.file}" does not exist; correct the path'
            for name, version in agent.settings.versions.items()
            if version.file and not self.config.resolve(version.file).exists()
        ]

    def _check_tools(self) -> None:
        for name, tool in self.config.settings.tools.items():
            if tool.python and ":" in tool.python:
                with self._noting(self.config.place("tools", name)):
                    function = user_code.load(tool.python)
                    self._schemas[name] = from_function(name, function).tool.schema
        for name, function in catalog(self._registry).tools.items():
            with self._noting(Place("pytest_agentsuite_register", 0)):
                self._schemas[name] = from_function(name, function).tool.schema

    def _arguments(self, case: Case) -> Iterator[str]:
        """Arguments that the suite's tools rule out. Only here are those tools imported."""
        ours = {n: schema for n, schema in self._schemas.items() if n not in case.permit.declared}
        for doubt in argument_doubts(case.kind.checks, case.permit.pinned, ours):
            yield f"{case.file}:{case.line}: {doubt}"


def _variables(node: Any, line: int) -> Iterator[tuple[str, int]]:
    """Each ``${VAR}`` that has no default, with its line."""
    if isinstance(node, Table):
        for key, value in node.items():
            yield from _variables(value, node.lines[key])
    elif isinstance(node, Row):
        for value, at in zip(node, node.lines, strict=True):
            yield from _variables(value, at)
    elif isinstance(node, str):
        yield from ((name, line) for name in _WITHOUT_DEFAULT.findall(node) if name)


def _lacking(raw: dict[str, Any]) -> set[str]:
    required = raw.get("requires_env")
    names = required if isinstance(required, list | tuple) else [required]
    return {n for n in names if isinstance(n, str) and n.isidentifier() and not os.environ.get(n)}


def _impossible(case: Case) -> Iterator[str]:
    """Checks that no answer could pass."""
    for check in case.kind.checks:
        if find := check.traits.problems:
            for problem in find(check.value, case.permit):
                yield f'{case.file}:{case.line}: case "{case.id}": {problem}'
