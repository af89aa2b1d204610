"""What produced a run: each agent's prompt, model, tools and permissions, and the commit."""

import contextlib
import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_agentsuite._version import __version__
from pytest_agentsuite.cases import Case
from pytest_agentsuite.errors import InfrastructureError, SuiteError, Unverifiable, describe
from pytest_agentsuite.parsing.text import decode, read_bytes, read_text
from pytest_agentsuite.records.result import TESTS
from pytest_agentsuite.records.run import SERVED_TOOLS, Versions
from pytest_agentsuite.records.tape import AIDES, JUDGE, USER
from pytest_agentsuite.records.values import as_text, digest, parsed
from pytest_agentsuite.redact import names_a_credential
from pytest_agentsuite.suite.agents import Agent
from pytest_agentsuite.suite.config import expand
from pytest_agentsuite.suite.loading import Suite, source_of
from pytest_agentsuite.system.git import Status, git, is_ignored
from pytest_agentsuite.system.git import status as git_status
from pytest_agentsuite.system.workspace import fingerprints
from pytest_agentsuite.tools.broker import Permit

Behind = dict[str, Callable[[], Any]]
"""By fingerprint, what gives the text or the data behind it.

``permissions`` and ``rubrics`` have none. They span the suite, so any two branches that add a case
would conflict in them, and a failed check shows its own rubric.
"""
_MOST_TEXT = 256 * 1024
"""Bytes of one version's files."""
_MOST_FILES = 500


@dataclasses.dataclass
class _File:
    """The text of a file that is named under ``versions``."""

    path: Path
    text: str

    def __call__(self) -> str:
        return self.text

    def is_private(self, suite: Suite, status: Status) -> bool:
        """Whether git ignores it and not the suite, so that a copy must not be committed."""
        untracked = any(map(self.path.is_relative_to, status.untracked))
        if self.path.is_relative_to(suite.root) and not untracked:
            return False
        return is_ignored(self.path) and not is_ignored(suite.root)


def current_versions(suite: Suite, status: Status, texts: dict[str, str] | None = None) -> Versions:
    """``texts`` is filled with the redacted text behind each fingerprint that has one."""
    behind: Behind = {}
    cases = _cases_by_agent(suite)
    versions = Versions(__version__, status.commit, status.dirty)
    for name, agent in suite.agents.items():
        if agent.adapter:
            own, watched = _of_agent(suite, agent, cases[name], behind)
            versions.agents[name] = suite.redactor.data(own)
            versions.watched |= {name: watched} if watched else {}
    if suite.runs_tests and suite.has_python_cases:
        own, watched = _of_tests(suite, cases, behind)
        versions.agents[TESTS] = suite.redactor.data(own)
        versions.watched |= {TESTS: watched} if watched else {}
    if texts is not None:
        texts |= _texts(suite, versions, behind, status)
    return versions


def rejudged(suite: Suite, versions: Versions, texts: dict[str, str]) -> Versions:
    """A stored run's versions, with today's judge and rubrics. Adds to ``texts``."""
    if not ((judge := suite.aides.get(JUDGE)) and judge.adapter):
        return versions
    behind: Behind = {}
    agents, cases = {}, _cases_by_agent(suite)
    for agent, own in versions.agents.items():
        today = suite.redactor.data(_of_judge(suite, cases.get(agent, []), behind))
        kept = {n: v for n, v in own.items() if n in today or not n.startswith("judge ")}
        agents[agent] = kept | today if today else own
    versions = dataclasses.replace(versions, agents=agents)
    texts |= _texts(suite, versions, behind, git_status(suite.root))
    return versions


def _cases_by_agent(suite: Suite) -> dict[str, list[Case]]:
    cases: dict[str, list[Case]] = {name: [] for name in suite.agents}
    for _, case, agent in suite.pairs():
        cases[agent.name].append(case)
    return cases


def _texts(suite: Suite, versions: Versions, behind: Behind, status: Status) -> dict[str, str]:
    used = behind.keys() & {version for own in versions.agents.values() for version in own.values()}
    used -= {v for v in used if isinstance(f := behind[v], _File) and f.is_private(suite, status)}
    if not used:
        return {}
    # A prompt may hold a canary that only its case names.
    redactor = suite.redactor.plus(secret for case in suite.cases for secret in case.secrets)
    found = {version: redactor.data(behind[version]()) for version in used}
    return {
        v: data if isinstance(data, str) else "".join(_outline(data)) for v, data in found.items()
    }


def suite_fingerprint(suite: Suite) -> str:
    cases = sorted(f"{c.id} {a.name} {c.definition}" for _, c, a in suite.pairs())
    return digest([cases, [digest(source_of(module)) for module in suite.marked_modules]])


def detection_rules(suite: Suite) -> dict[str, str]:
    modes = {name: agent.fixture_mode for name, agent in suite.agents.items() if agent.adapter}
    return {name: mode.rule for name, mode in modes.items() if mode.mode != "repair"}


def _of_agent(
    suite: Suite, agent: Agent, cases: list[Case], behind: Behind
) -> tuple[dict[str, str], list[str]]:
    """The versions that are known before the run, and the names of those that watching gives."""
    permitted = {case.id: sorted(case.permit.allowed) for case in cases if case.permit.allowed}
    versions = {
        "tools": _tools(
            suite, Permit(sorted({p for ps in permitted.values() for p in ps})), behind
        ),
        "permissions": digest(permitted) if permitted else "none",
    }
    if agent.settings.options:
        versions["options"] = digest(suite.redactor.data(agent.settings.options))
        behind[versions["options"]] = lambda: _typed(suite, agent).get("options")
    if agent.settings.mode != "repair":
        versions["rule"] = agent.fixture_mode.rule
    versions |= _of_judge(suite, cases, behind)
    if USER in suite.aides and any(case.has_user for case in cases):
        versions |= _of_aide(suite, suite.aides[USER], behind)
    declared = _declared(suite, agent, behind)
    seen = ["prompt", "model"] + ["tools"] * getattr(agent.adapter, "has_own_tools", True)
    watched = [name for name in seen if agent.settings.watch and name not in declared]
    if "tools" in watched and (served := versions.pop("tools")) != "none":
        versions[SERVED_TOOLS] = served  # The agent need not show them to a model.
    return versions | declared, watched


def _of_tests(
    suite: Suite, cases: dict[str, list[Case]], behind: Behind
) -> tuple[dict[str, str], list[str]]:
    """Cases in Python may run any agent. They carry the versions of those that have no results."""
    versions, is_watched = dict[str, str](), False
    for name in suite.agents:
        with contextlib.suppress(SuiteError):  # A test that runs this agent will say so.
            if (agent := suite.started(name)).adapter:
                is_watched |= bool(agent.settings.watch)
                own = {} if cases[name] else _of_agent(suite, agent, [], behind)[0]
                versions |= {f"{name} {n}": v for n, v in own.items() if v != "none"}
    for aide in suite.aides.values():
        versions |= _of_aide(suite, aide, behind) if aide.adapter else {}
    return versions, ["prompt", "model", "tools"] * is_watched


def _of_judge(suite: Suite, cases: list[Case], behind: Behind) -> dict[str, str]:
    judge = suite.aides.get(JUDGE)
    judged = ((case.id, case.checks_on("judge")) for case in cases if judge)
    rubrics = {name: [c.value.shortest_form for c in checks] for name, checks in judged if checks}
    if not (judge and rubrics):
        return {}
    return {"rubrics": digest(rubrics)} | _of_aide(suite, judge, behind)


def _of_aide(suite: Suite, aide: Agent, behind: Behind) -> dict[str, str]:
    own, name = _declared(suite, aide, behind), AIDES[aide.name]
    if aide.name == USER:
        from pytest_agentsuite.cases.simulated_user import INSTRUCTIONS

        own.setdefault("instructions", digest(INSTRUCTIONS))  # Ours may change in a release.
        behind[digest(INSTRUCTIONS)] = lambda: INSTRUCTIONS
        if aide.settings.options:
            own.setdefault("options", digest(suite.redactor.data(aide.settings.options)))
    return {name: own.pop("model", "unnamed")} | {f"{name} {n}": v for n, v in own.items()}


def aide_identity(suite: Suite, aide: Agent) -> dict[str, str] | None:
    """What its answers rest on, if it has no code in the project and is not watched."""
    if aide.settings.watch or suite.config.raw[aide.name].keys().isdisjoint(("chat", "http")):
        return None
    identity, typed = _declared(suite, aide, {}), _typed(suite, aide)
    if "http" in typed:  # The address counts as it is typed, as a fork may lack its variable.
        identity["address"] = digest(typed["http"])
        identity["request"] = _without_keys([typed.get("request"), typed.get("response")])
    else:
        identity["api"] = typed["chat"]["api"]
    return identity | ({"options": _without_keys(typed["options"])} if "options" in typed else {})


def _without_keys(typed: Any) -> str:
    """A fingerprint of settings and their variables, the same with a real key as with a dummy."""
    names = re.findall(r"\$\{(\w+)", as_text(typed))
    return digest([typed, [os.environ.get(n, "") for n in names if not names_a_credential(n)]])


def _declared(suite: Suite, agent: Agent, behind: Behind) -> dict[str, str]:
    """The adapter's own versions, overridden by what the user wrote under ``versions``."""
    try:
        versions = {str(k): str(v) for k, v in getattr(agent.adapter, "versions", dict)().items()}
    except Exception as error:
        raise SuiteError(
            f"{agent.place}: the adapter's versions() broke: {describe(error)}"
        ) from None
    _note_adapter(suite, agent, versions, behind)
    for name, version in agent.settings.versions.items():
        if version.file is None:
            versions[name] = version.value or ""
        elif (path := suite.root / version.file).is_dir():
            files = fingerprints(path)
            versions[name] = digest(files)
            behind[versions[name]] = functools.partial(_folder_text, path, files)
        else:
            content = read_bytes(path, f'{agent.place}: versions.{name}: "{version.file}"')
            versions[name] = digest(content.replace(b"\r\n", b"\n"))
            if (text := _text_of(path, _MOST_TEXT)) is not None:
                behind[versions[name]] = _File(path.resolve(), text)
    return versions


def _note_adapter(suite: Suite, agent: Agent, versions: dict[str, str], behind: Behind) -> None:
    """Note what lies behind the fingerprints of the ``chat`` and ``http`` adapters."""
    if not versions:
        return
    typed = _typed(suite, agent)
    if isinstance(chat := typed.get("chat"), dict) and {"prompt", "parameters"} <= versions.keys():
        if re.fullmatch("[0-9a-f]{12}", versions["parameters"]):
            steps = {key: chat[key] for key in ("max_steps",) if key in chat}
            behind[versions["parameters"]] = lambda: chat.get("parameters", {}) | steps
        if file := expand(chat.get("prompt_file"), agent.place, 0):
            behind[versions["prompt"]] = lambda: read_text(suite.root / file, file)
    elif "http" in typed:
        if "request" in versions:
            behind[versions["request"]] = lambda: typed.get("request")
        if "resume" in versions:
            behind[versions["resume"]] = lambda: typed["resume"]["request"]


def _typed(suite: Suite, agent: Agent) -> dict[str, Any]:
    """An agent's settings without the values of variables, which must not be committed."""
    raw = suite.config.raw
    if agent is suite.aides.get(agent.name):
        return dict(parsed(raw[agent.name]))
    if agent.name in suite.config.settings.agents:
        return dict(parsed(raw["agents"][agent.name]))
    return {"options": agent.settings.options}


def _text_of(path: Path, most: int) -> str | None:
    """None for a file that is binary or too large, or that is made to hold secrets."""
    if any(re.search(r"^\.env|\.env$", one.name) for one in (path, path.resolve())):
        return None
    try:
        text = decode(read_bytes(path, "", most), "")
    except SuiteError:
        return None
    return None if "\0" in text else text.replace("\r\n", "\n")


def _folder_text(folder: Path, files: dict[str, str]) -> str:
    """Each file under its name. One that is not to be copied shows as its fingerprint."""
    shown = {name for name in files if not re.search(r"(^|/)\.", name)}
    with contextlib.suppress(SuiteError):  # Outside git, nothing is ignored.
        shown &= set(git(folder, "ls-files", "-zco", "--exclude-standard").split("\0"))
    parts, room = [], _MOST_TEXT
    listed = list(files.items())
    for name, content in listed[:_MOST_FILES]:
        path = folder / name
        text = _text_of(path, room) if name in shown and not path.is_symlink() else None
        room -= len(text or "")
        parts.append(f"==> {name} <==\n{f'({digest(content)})' if text is None else text}")
    if rest := listed[_MOST_FILES:]:
        parts.append(f"==> {len(rest):,} more <==\n({digest(rest)})")
    return "".join(part.removesuffix("\n") + "\n" for part in parts)


def _outline(value: Any, label: str = "", indent: str = "") -> Iterator[str]:
    """Data as lines that diff well: one for each value, and for each line of a text."""
    if isinstance(value, dict | list) and value:
        yield f"{indent}{label}\n" if label else ""
        keys = sorted(value, key=str) if isinstance(value, dict) else range(len(value))
        for key in keys:
            inner = f"{key}:" if isinstance(value, dict) else "-"
            yield from _outline(value[key], inner, indent + "  " * bool(label))
    elif isinstance(value, str) and "\n" in value:
        yield f"{indent}{label} |\n"
        yield from (f"{indent}  {line}\n" for line in value.split("\n"))
    else:
        yield f"{indent}{label} {json.dumps(value, ensure_ascii=False, default=str)}\n"


def _tools(suite: Suite, permit: Permit, behind: Behind) -> str:
    try:
        tools = suite.toolbox.serving(permit)
    except (Unverifiable, InfrastructureError):
        return "unavailable"  # Each case that needs them says why.
    if not tools:
        return "none"
    told = {name: dataclasses.asdict(served.tool) for name, served in tools.items()}
    version = digest(told)
    behind[version] = lambda: {
        name: {key: value for key, value in tool.items() if key != "name"}
        for name, tool in told.items()
    }
    return version
