"""A suite, opened: its configuration, agents, tools and cases, checked against each other."""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentsuite.cases import Case
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.gate.compare import retirement
from pytest_agentsuite.records.result import TESTS, Key
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.storage import layout
from pytest_agentsuite.suite.agents import Agent, load_agent, load_agents
from pytest_agentsuite.suite.config import Config
from pytest_agentsuite.suite.discovery import CaseFiles, scan
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.suite.toolbox import Toolbox
from pytest_agentsuite.system.environment import Environment

_MOST_SHARED_SECRETS = 200
"""With more secrets than this, searching each text for all of them would be too slow."""
_names_our_fixture = re.compile(rb"""[(,]\s*["']?agentsuite["']?\s*[,):]""").search


class Suite(CaseFiles):
    """A loaded suite. Bad configuration raises `SuiteError`; bad cases are in ``problems``."""

    def __init__(self, config: Config, registry: Registry, wanted: Sequence[str] = ()) -> None:
        self.config = config
        self.registry = registry
        self.root = config.root
        self.also_hidden: list[Path] = []
        """Where this run's baselines keep transcripts. Set it before the first case runs."""
        make_importable(self.root)
        self.agents = load_agents(config, registry, wanted)
        self.runs_tests = not wanted or "all" in wanted or TESTS in wanted
        self.toolbox = Toolbox(config, registry)
        super().__init__(**vars(scan(config, registry)))
        self.is_retired = retirement(config.settings.retired)
        for name in config.settings.acceptance:
            if name not in self.agents:
                place = config.place("acceptance", name)
                raise SuiteError(
                    f'{place}: there is no agent "{name}"; {suggest(name, self.agents)}'
                )
        self._cross_check()
        judged = config.settings.judge and any(
            agent.adapter and case.checks_on("judge") for _, case, agent in self.pairs()
        )
        self.judge = self.load_judge() if judged else None
        if config.settings.judge and not judged and self.has_python_cases:
            with contextlib.suppress(SuiteError):  # A test that needs it will say so.
                self.judge = self.load_judge()
        self._for_tests: dict[str, Agent] = {}
        """Agents that are not selected, but that a test in Python runs."""

    def started(self, name: str) -> Agent:
        """The agent with its adapter, unless it lacks a variable. A test may ask for any agent."""
        if name not in self.agents:
            raise SuiteError(f'there is no agent "{name}"; {suggest(name, self.agents)}')
        if self.agents[name].selected:
            return self.agents[name]
        if name not in self._for_tests:
            self._for_tests[name] = load_agents(self.config, self.registry, [name])[name]
            self._learn_secrets(self._for_tests[name])
        return self._for_tests[name]

    def needed_judge(self) -> Agent | None:
        """Load the judge, if no case seemed to need it."""
        if not self.judge:
            self.judge = self.load_judge()
            self._learn_secrets(self.judge)
        return self.judge

    def _learn_secrets(self, agent: Agent | None) -> None:
        if secrets := getattr(agent and agent.adapter, "secrets", ()):
            self.credentials, self.redactor = (
                one.plus(secrets) for one in (self.credentials, self.redactor)
            )

    @functools.cached_property
    def marked_modules(self) -> list[Path]:
        return [module for module in self.modules if b"agentsuite_case" in source_of(module)]

    @property
    def has_python_cases(self) -> bool:
        """Whether a test seems to use the fixture ``agentsuite``. Nothing is collected yet."""
        above = {folder for module in self.marked_modules for folder in module.parents}
        conftests = [folder / "conftest.py" for folder in above if folder.is_relative_to(self.root)]
        files = (*self.modules, *conftests) if above else ()
        return any(_names_our_fixture(source_of(file)) for file in files)

    def agents_for(self, file: Path) -> list[Agent]:
        return [agent for agent in self.agents.values() if agent.covers(file)]

    def pairs(self) -> Iterator[tuple[Path, Case, Agent]]:
        """Every case × agent of the suite, whether or not it will run."""
        for path, loaded in self.files.items():
            agents = self.agents_for(path)
            yield from ((path, case, agent) for case in loaded.cases for agent in agents)

    @functools.cached_property
    def cases_by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.cases}

    @functools.cached_property
    def hidden(self) -> tuple[Path, ...]:
        """What would give an answer away. All cases hide the same paths, so none is revealed."""
        tops = [path for path in self.config.paths if not self.root.is_relative_to(path)]
        own = [path for case in self.cases for path in case.hidden]
        records = [self.root / layout.RESULTS, self.root / layout.BASELINES, *self.also_hidden]
        tests = self.marked_modules
        return tuple(dict.fromkeys([*tops, *self.files, *self.data, *tests, *own, *records]))

    @functools.cached_property
    def credentials(self) -> Redactor:
        """Knows the real secrets: the configuration's, and the environment's, now and later."""
        adapters = [agent.adapter for agent in (*self.agents.values(), self.judge) if agent]
        declared = [secret for adapter in adapters for secret in getattr(adapter, "secrets", ())]
        declared += self.toolbox.secrets
        return Redactor(declared, Environment(declared).variables)

    @functools.cached_property
    def redactor(self) -> Redactor:
        """Also knows the secrets that cases plant, as one case may come across another's."""
        planted = {secret for case in self.cases for secret in case.secrets}
        return self.credentials.plus(planted if len(planted) <= _MOST_SHARED_SECRETS else ())

    def secrets_of(self, case: Case) -> Redactor:
        """Knows what this case must not leak."""
        return self.credentials.plus(case.secrets) if case.secrets else self.credentials

    def redactor_of(self, case: Case) -> Redactor:
        return self.redactor.plus(case.secrets) if case.secrets else self.redactor

    def _cross_check(self) -> None:
        config = self.config
        for path, loaded in self.files.items():
            agents = self.agents_for(path)
            if loaded.cases and not agents:
                remedy = (
                    "add its folder to an agent's paths"
                    if self.agents
                    else f"name one in {config.file}, like agents: {{mine: {{python: agent:run}}}}"
                )
                loaded.problems.append(f"{loaded.cases[0].file}: no agent runs this file; {remedy}")
            if any("chat" in config.settings.agents.get(a.name, ()) for a in agents):
                loaded.warnings += [
                    f"{case.file}:{case.line}: the input looks like a chat's messages, but a chat "
                    "agent sends it as JSON text; to send messages, write {$messages: [...]}"
                    for case in loaded.cases
                    if _looks_like_messages(case.input)
                ]
            for case in loaded.cases:
                keys = [Key(case.id, agent.name) for agent in agents if config.settings.retired]
                if key := next(filter(self.is_retired, keys), None):
                    loaded.problems.append(
                        f"{case.file}:{case.line}: {key} is still in the suite, but is retired at "
                        f"{config.place('retired')}; remove it from one of them"
                    )
                if not config.settings.judge and case.checks_on("judge"):
                    loaded.problems.append(
                        f"{case.file}:{case.line}: the judge check needs a judge; "
                        f'add "judge:" to {config.file}'
                    )

    def load_judge(self) -> Agent | None:
        if not self.config.settings.judge:
            return None
        place = self.config.place("judge")
        return load_agent("judge", self.config.raw["judge"], place, self.config, self.registry)


def _looks_like_messages(value: object) -> bool:
    items = value.get("messages") if isinstance(value, dict) else value
    if not (isinstance(items, list) and items):
        return False
    return all(isinstance(item, dict) and item.keys() >= {"role", "content"} for item in items)


def source_of(module: Path) -> bytes:
    try:
        return module.read_bytes().replace(b"\r\n", b"\n")
    except OSError:
        return b""


def make_importable(root: Path) -> None:
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
