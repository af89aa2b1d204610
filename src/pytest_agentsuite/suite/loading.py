"""A suite, opened: its configuration, agents, tools and cases, checked against each other."""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentsuite.cases import Case
from pytest_agentsuite.cases.conversation import Conversation
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.gate.compare import retirement
from pytest_agentsuite.records.result import TESTS, Key
from pytest_agentsuite.records.tape import AIDES, JUDGE, USER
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
_NEEDED_BY = {JUDGE: "the judge check", USER: "a case with a goal"}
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
        self.aides: dict[str, Agent] = {}
        """The judge and the simulated user, as far as they are loaded."""
        for name in filter(self._defines, AIDES):
            if any(agent.adapter and needs(case, name) for _, case, agent in self.pairs()):
                self._load_aide(name)
            elif self.has_python_cases:
                with contextlib.suppress(SuiteError):  # A test that needs it will say so.
                    self._load_aide(name)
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

    def aide(self, name: str) -> Agent | None:
        """Load it, if no case seemed to need it. None if it is not defined."""
        if name not in self.aides and self._defines(name):
            self._learn_secrets(self._load_aide(name))
        return self.aides.get(name)

    def _defines(self, aide: str) -> bool:
        return bool(getattr(self.config.settings, aide))

    def _load_aide(self, name: str) -> Agent:
        config = self.config
        aide = load_agent(name, config.raw[name], config.place(name), config, self.registry)
        self.aides[name] = aide
        return aide

    def _learn_secrets(self, agent: Agent) -> None:
        if secrets := getattr(agent.adapter, "secrets", ()):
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
        adapters = [agent.adapter for agent in (*self.agents.values(), *self.aides.values())]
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
            for agent in agents:
                doubt = getattr(agent.adapter, "session_doubt", None)
                if doubt and (case := next(filter(_has_turns, loaded.cases), None)):
                    loaded.warnings.append(f'{case.file}:{case.line}: agent "{agent.name}" {doubt}')
            for case in loaded.cases:
                keys = [Key(case.id, agent.name) for agent in agents if config.settings.retired]
                if key := next(filter(self.is_retired, keys), None):
                    loaded.problems.append(
                        f"{case.file}:{case.line}: {key} is still in the suite, but is retired at "
                        f"{config.place('retired')}; remove it from one of them"
                    )
                for name, who in _NEEDED_BY.items():
                    if not self._defines(name) and needs(case, name):
                        loaded.problems.append(
                            f"{case.file}:{case.line}: {who} needs a {AIDES[name]}; "
                            f'add "{name}:" to {config.file}'
                        )


def needs(case: Case, aide: str) -> bool:
    return case.has_user if aide == USER else bool(case.checks_on("judge"))


def _has_turns(case: Case) -> bool:
    return case.has_user or (isinstance(case.kind, Conversation) and len(case.kind.turns) > 1)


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
