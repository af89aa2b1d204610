"""What produced a run: each agent's prompt, model, tools and permissions, and the commit."""

import dataclasses
from pathlib import Path

from pytest_agentsuite._version import __version__
from pytest_agentsuite.cases import Case
from pytest_agentsuite.errors import InfrastructureError, SuiteError, Unverifiable, describe
from pytest_agentsuite.parsing.text import read_bytes
from pytest_agentsuite.records.run import SERVED_TOOLS, Versions
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.suite.agents import Agent
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.system.git import Status
from pytest_agentsuite.system.workspace import fingerprints
from pytest_agentsuite.tools.broker import Permit


def current_versions(suite: Suite, status: Status) -> Versions:
    cases: dict[str, list[Case]] = {name: [] for name in suite.agents}
    for _, case, agent in suite.pairs():
        cases[agent.name].append(case)
    versions = Versions(__version__, status.commit, status.dirty)
    for name, agent in suite.agents.items():
        if agent.adapter:
            own, watched = _of_agent(suite, agent, cases[name])
            versions.agents[name] = suite.redactor.data(own)
            versions.watched |= {name: watched} if watched else {}
    return versions


def suite_fingerprint(suite: Suite) -> str:
    cases = sorted(f"{c.id} {a.name} {c.definition}" for _, c, a in suite.pairs())
    sources = (_source(module) for module in suite.modules)
    return digest([cases, [digest(source) for source in sources if b"agentsuite_case" in source]])


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes().replace(b"\r\n", b"\n")
    except OSError:
        return b""


def detection_rules(suite: Suite) -> dict[str, str]:
    modes = {name: agent.fixture_mode for name, agent in suite.agents.items() if agent.adapter}
    return {name: mode.rule for name, mode in modes.items() if mode.mode == "detect"}


def _of_agent(suite: Suite, agent: Agent, cases: list[Case]) -> tuple[dict[str, str], list[str]]:
    """The versions that are known before the run, and the names of those that watching gives."""
    permitted = {case.id: sorted(case.permit.allowed) for case in cases if case.permit.allowed}
    versions = {
        "tools": _tools(suite, Permit(sorted({p for ps in permitted.values() for p in ps}))),
        "permissions": digest(permitted) if permitted else "none",
    }
    if agent.settings.options:
        versions["options"] = digest(agent.settings.options)
    if agent.settings.mode == "detect":
        versions["rule"] = agent.fixture_mode.rule
    judged = ((case.id, case.checks_on("judge")) for case in cases if suite.judge)
    rubrics = {name: [check.value for check in checks] for name, checks in judged if checks}
    if suite.judge and rubrics:
        judge = _declared(suite, suite.judge)
        versions["rubrics"] = digest(rubrics)
        versions["judge"] = judge.pop("model", "unnamed")
        versions |= {f"judge {name}": value for name, value in judge.items()}
    declared = _declared(suite, agent)
    seen = ["prompt", "model"] + ["tools"] * getattr(agent.adapter, "has_own_tools", True)
    watched = [name for name in seen if agent.settings.watch and name not in declared]
    if "tools" in watched and (served := versions.pop("tools")) != "none":
        versions[SERVED_TOOLS] = served  # The agent need not show them to a model.
    return versions | declared, watched


def judge_identity(suite: Suite) -> dict[str, str] | None:
    """What the judge's answers rest on, if it has no code in the project and is not watched."""
    judge, raw = suite.judge, suite.config.raw["judge"]
    if not judge or judge.settings.watch or raw.keys().isdisjoint(("chat", "http")):
        return None
    # As it is typed, without the values of variables, which a fork may lack.
    settings = {"request": digest(raw["http"])} if "http" in raw else {"api": raw["chat"]["api"]}
    options = {"options": digest(judge.settings.options)} if judge.settings.options else {}
    return settings | options | _declared(suite, judge)


def _declared(suite: Suite, agent: Agent) -> dict[str, str]:
    """The adapter's own versions, overridden by what the user wrote under ``versions``."""
    try:
        versions = {str(k): str(v) for k, v in getattr(agent.adapter, "versions", dict)().items()}
    except Exception as error:
        raise SuiteError(
            f"{agent.place}: the adapter's versions() broke: {describe(error)}"
        ) from None
    for name, version in agent.settings.versions.items():
        if version.file is None:
            versions[name] = version.value or ""
        elif (path := suite.root / version.file).is_dir():
            versions[name] = digest(fingerprints(path))
        else:
            content = read_bytes(path, f'{agent.place}: versions.{name}: "{version.file}"')
            versions[name] = digest(content.replace(b"\r\n", b"\n"))
    return versions


def _tools(suite: Suite, permit: Permit) -> str:
    try:
        tools = suite.toolbox.serving(permit)
    except (Unverifiable, InfrastructureError):
        return "unavailable"  # Each case that needs them says why.
    return digest({n: dataclasses.asdict(s.tool) for n, s in tools.items()}) if tools else "none"
