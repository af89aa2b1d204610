"""Agents, from the configuration or from code, each with its adapter."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_agentsuite.agents import BUILT_IN, Adapter
from pytest_agentsuite.agents.python import BuiltinAdapter, FunctionAdapter
from pytest_agentsuite.cases import FixtureMode
from pytest_agentsuite.errors import SuiteError, describe, suggest
from pytest_agentsuite.parsing import line_of, table
from pytest_agentsuite.parsing.placeholders import needed_variables
from pytest_agentsuite.parsing.validation import Place, Problem, keys_of, parameter_type, validate
from pytest_agentsuite.records.result import TESTS
from pytest_agentsuite.records.tape import AIDES
from pytest_agentsuite.suite.config import AgentSettings, Config, Watch, expand
from pytest_agentsuite.suite.registry import Registry, catalog


@dataclass
class Agent:
    name: str
    place: Place
    settings: AgentSettings
    """For an agent that does not run, only ``paths`` and ``requires_env`` are filled in."""
    paths: list[Path] | None
    selected: bool
    absent_env: str | None = None
    lacks: str | None = None
    """A variable that it requires and that a replay made up, so that it cannot go live."""
    is_aide: bool = False
    only_taped: bool = False
    """A Python aide beside a watched agent, which is watched only so that it can be replayed."""
    adapter: Adapter | None = None
    """None for an agent that does not run: it was not selected, or lacks a variable."""

    @functools.cached_property
    def fixture_mode(self) -> FixtureMode:
        findings = self.settings.findings
        is_oracle = isinstance(self.adapter, BuiltinAdapter) and self.adapter.is_oracle
        return FixtureMode(self.settings.mode, is_oracle=is_oracle, **dict(findings or {}))

    def covers(self, file: Path) -> bool:
        return self.paths is None or any(file.is_relative_to(path) for path in self.paths)


def load_agents(config: Config, registry: Registry, wanted: Sequence[str]) -> dict[str, Agent]:
    """All of the suite's agents. ``wanted`` names those to run; none, or "all", means all."""
    declared: dict[str, tuple[dict[str, Any], Place, Callable[..., Any] | None]] = {
        name: (config.raw["agents"][name], config.place("agents", name), None)
        for name in config.settings.agents
    }
    for name, coded in catalog(registry).agents.items():
        if name in declared:
            raise SuiteError(
                f'{declared[name][1]}: agent "{name}" is also registered in code; keep one of them'
            )
        declared[name] = (
            coded.settings,
            Place("pytest_agentsuite_register", 0, name),
            coded.function,
        )
    for name in wanted:
        if name not in (*declared, "all", TESTS):
            raise SuiteError(
                f'--agentsuite-agent: there is no agent "{name}"; {suggest(name, declared)}'
            )
    agents, problems = {}, list[str]()
    for name, (raw, place, function) in declared.items():
        try:
            if name in ("all", TESTS) or not re.fullmatch(r"[\w.+/@ -]+", name):
                raise SuiteError(
                    f'{place}: an agent cannot be called "{name}"; use letters, digits and "._-", '
                    f'and not the reserved "all" or "{TESTS}"'
                )
            selected = not wanted or "all" in wanted or name in wanted
            agents[name] = load_agent(name, raw, place, config, registry, selected, function)
        except SuiteError as error:
            problems.extend(error.problems)
    if problems:
        raise SuiteError(*problems)
    return agents


def load_agent(
    name: str,
    raw: dict[str, Any],
    place: Place,
    config: Config,
    registry: Registry,
    selected: bool = True,
    function: Callable[..., Any] | None = None,
) -> Agent:
    common = keys_of(AgentSettings)
    if function is None:
        adapter_name = _adapter_name(name, raw, place, registry)
        common_keys = common = common - own_keys(adapter_name, registry)
    else:
        adapter_name, common_keys = "", frozenset(raw)
    is_aide = place.key in AIDES and place.file == config.file
    only_taped = (
        (is_aide and adapter_name == "python" and "watch" not in raw)
        and config.settings.transcripts
        and _watches_an_agent(config, registry)
    )
    keys, made_up = config.keys, dict[str, str]()
    gets_dummies = bool(keys and (only_taped or keys.is_replayed(raw, aide=is_aide)))
    if keys and selected and gets_dummies:
        made_up = keys.supply(raw)

    def dummies(shown: bool) -> contextlib.AbstractContextManager[None]:
        return keys.showing(shown) if keys else contextlib.nullcontext()

    scope = expand(_only(raw, {"paths", "requires_env"}, place), place, place.line)
    settings = validate(AgentSettings.model_validate, scope, place)
    agent = Agent(name, place, settings, _paths(settings, raw, place, config), selected)
    agent.is_aide = is_aide
    with dummies(False):
        needed = [*settings.requires_env, *(v for v in needed_variables(raw) if v in made_up)]
        absent = [variable for variable in needed if not os.environ.get(variable)]
    agent.absent_env = next((variable for variable in absent if variable not in made_up), None)
    agent.lacks = next(iter(absent), None)
    if agent.absent_env or not selected:
        return agent

    remedy = ", or list it in the agent's requires_env to skip the agent without it"
    with dummies(False):
        raw = expand(raw, place, place.line, remedy, made_up.get)
    agent.settings = validate(AgentSettings.model_validate, _only(raw, common_keys, place), place)
    if only_taped:
        agent.only_taped = True
        agent.settings = agent.settings.model_copy(update={"watch": Watch()})
    if function is not None:
        agent.adapter = FunctionAdapter(function)
        return agent
    kind = catalog(registry).adapters[adapter_name]
    if agent.settings.watch and (refusal := _unwatchable(adapter_name)):
        where = place._replace(line=line_of(raw, ["watch"], place.line))
        raise SuiteError(Problem(where, refusal))
    own = _only(raw, raw.keys() - common, place)
    _refuse_mistyped_common_keys(own, kind.function, adapter_name, place)
    valid = validate(kind.validator, own, place)
    try:
        with dummies(gets_dummies):
            agent.adapter = kind.function(valid, config.root)
        if adapter_name == "command" and (tell := getattr(agent.adapter, "set_watched", None)):
            tell(bool(agent.settings.watch))
        if agent.settings.mode == "review" and adapter_name == "command":
            getattr(agent.adapter, "set_reviewing", lambda: None)()
    except SuiteError as error:
        raise SuiteError(*(Problem(place, problem) for problem in error.problems)) from None
    except Exception as error:
        refusal = f'adapter "{adapter_name}" refused its settings: {describe(error)}'
        raise SuiteError(Problem(place, refusal)) from None
    return agent


def _watches_an_agent(config: Config, registry: Registry) -> bool:
    from pytest_agentsuite.suite.keys import Keys

    declared = (config.raw["agents"][name] for name in config.settings.agents)
    coded = (agent.settings for agent in catalog(registry).agents.values())
    return any(Keys.is_replayed(raw, aide=False) for raw in (*declared, *coded))


def _unwatchable(adapter: str) -> str | None:
    if adapter == "http":
        return (
            "an http agent calls its model from another machine or process, so it cannot be "
            "watched; remove watch, and have it report its tool_calls"
        )
    return None


def own_keys(adapter: str, registry: Registry) -> set[str]:
    """``watch``, if a user's adapter may have had a key of that name before we did."""
    if adapter in BUILT_IN:
        return set()
    model = parameter_type(catalog(registry).adapters[adapter].function, 0)
    is_model = isinstance(model, type) and issubclass(model, BaseModel)
    takes_any = not is_model or model.model_config.get("extra") == "allow"
    return {"watch"} if takes_any or "watch" in (adapter, *keys_of(model)) else set()


def _adapter_name(name: str, raw: dict[str, Any], place: Place, registry: Registry) -> str:
    adapters = catalog(registry).adapters
    names = [key for key in raw if key in adapters]
    if len(ours := [key for key in names if key in BUILT_IN]) == 1 and names != ours:
        # A user's adapter may have the name of one of this adapter's keys, such as resume.
        keys = keys_of(parameter_type(adapters[ours[0]].function, 0))
        names = [key for key in names if key in ours or key not in keys]
    if len(names) == 1:
        return names[0]
    if names:
        raise SuiteError(f'{place}: agent "{name}" has both {" and ".join(names)}; keep one')
    stray = next((key for key in raw if key not in keys_of(AgentSettings)), "")
    where = place._replace(line=line_of(raw, [stray], place.line))
    raise SuiteError(
        f'{where}: agent "{name}" has no adapter; {suggest(stray, catalog(registry).adapters)}'
    )


def _refuse_mistyped_common_keys(
    own: dict[str, Any], factory: Callable[..., Any], adapter: str, place: Place
) -> None:
    """Suggest from the common keys too. The adapter's model does not know ``timeout``."""
    model = parameter_type(factory, 0)
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        return
    if model.model_config.get("extra") == "forbid":
        choices = keys_of(model) | keys_of(AgentSettings)
        if problems := [
            f"{place._replace(line=line_of(own, [key], place.line))}: "
            f'unknown key "{key}" for a {adapter} agent; {suggest(key, choices)}'
            for key in own
            if key not in choices
        ]:
            raise SuiteError(*problems)


def _only(raw: dict[str, Any], keys: Any, place: Place) -> dict[str, Any]:
    kept = [(key, raw[key], line_of(raw, [key], place.line)) for key in raw if key in keys]
    return table(place.line, kept) if place.line else {key: value for key, value, _ in kept}


def _paths(
    settings: AgentSettings, raw: dict[str, Any], place: Place, config: Config
) -> list[Path] | None:
    if settings.paths is None:
        return None
    paths, suite = [config.resolve(name) for name in settings.paths], config.paths
    for name, path in zip(settings.paths, paths, strict=True):
        where = place._replace(line=line_of(raw, ["paths"], place.line))
        if not path.exists():
            raise SuiteError(Problem(where, f'"{name}" does not exist; correct it, or remove it'))
        if not any(path.is_relative_to(top) or top.is_relative_to(path) for top in suite):
            outside = f'"{name}" is outside the suite; add it to the top-level paths'
            raise SuiteError(Problem(where, outside))
    return paths
