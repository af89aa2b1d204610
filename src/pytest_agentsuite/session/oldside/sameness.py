"""Ways in which the old side would reach today's agent, and so compare it with itself."""

import filecmp
import importlib.metadata
import json
import os
import re
import socket
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pytest_agentsuite.adapters.endpoint import is_local
from pytest_agentsuite.model.errors import SuiteError
from pytest_agentsuite.session.oldside.redirect import Trees
from pytest_agentsuite.suite.config import expand
from pytest_agentsuite.suite.project import Project

_LOCAL = "localhost"


def running_services(project: Project) -> list[str]:
    """Those of today's HTTP agents. A local port that is still closed is the suite's to open."""
    return [
        f"{host}:{port}"
        for _, host, port in _services(project)
        if host != _LOCAL or _is_listening(port)
    ]


def refusals(project: Project, running: list[str], editable: bool) -> Iterator[str]:
    """Asked on the old side, where REF's conftest.py has had its say on the settings."""
    for name, host, port in _services(project):
        if f"{host}:{port}" in running:
            yield (
                f'agent "{name}" is the service at {host}:{port} on both sides, which would '
                "compare it with itself; start it from an autouse pytest fixture, leave it out "
                "with --agentsuite-agent, or use a saved baseline"
            )
    for name, argv in _settings(project, "command") if editable else ():
        line = " ".join(map(str, argv)) if isinstance(argv, list) else str(argv)
        if flag := re.search(r"python[\d.}]*(?: -\w+)*? (-[bBdOqsuv]*[IE])", line):
            yield (
                f'agent "{name}" starts Python with {flag[1]}, which would import today\'s '
                "editable install on both sides; use a saved baseline"
            )


def _settings(project: Project, key: str) -> Iterator[tuple[str, Any]]:
    """What each agent that runs has under the key."""
    for name, agent in project.agents.items():
        coded = project.registry._agents.get(name)
        raw = coded.settings if coded else project.config.raw["agents"][name]
        if agent.adapter and key in raw:
            yield name, expand(raw[key], agent.place, agent.place.line)


def _services(project: Project) -> Iterator[tuple[str, str, int]]:
    for name, value in _settings(project, "http"):
        url = urlsplit(str(value))
        host = url.hostname or ""
        port = url.port or (443 if url.scheme == "https" else 80)
        yield name, _LOCAL if is_local(host) else host, port


def _is_listening(port: int) -> bool:
    for host in ("127.0.0.1", "::1"):
        try:
            socket.create_connection((host, port), timeout=2).close()
        except OSError:
            continue
        return True
    return False


def installs(trees: Trees) -> tuple[bool, list[str]]:
    """Whether the working tree is installed as editable, and the files of installed copies."""
    editable, copies = False, list[str]()
    for installed in importlib.metadata.distributions():
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        url = urlsplit(origin.get("url", ""))
        if url.scheme != "file" or not trees.is_todays(os.path.realpath(url2pathname(url.path))):
            continue
        if origin.get("dir_info", {}).get("editable"):
            editable = True
            continue
        code = [file for file in installed.files or () if file.suffix == ".py"]
        # A wheel that the repository merely carries is a dependency like any other.
        ours = "dir_info" in origin or any(any(Path(trees.old).rglob(str(f))) for f in code[:3])
        if ours and installed.name != "pytest-agentsuite":
            copies += [os.path.normpath(str(installed.locate_file(file))) for file in code]
    return editable, copies


def refuse_strays(
    strays: list[list[str]], trees: Trees, copies: list[str], tracked: Container[str] = ()
) -> None:
    """``strays`` are what `redirect.Watch` noted. A file that REF has just the same is harmless.

    So is data that is not among today's ``tracked`` files.
    """
    for verb, path in strays:
        former = trees.moved(path)
        if path in copies:
            raise SuiteError(
                f"the old side ran {path}, an installed copy of today's code; "
                'install the project as editable, with "pip install -e"'
            )
        if former == path:
            raise SuiteError(
                f"the old side ran today's {os.path.relpath(path, trees.old)}, as it is also a "
                "case's data; keep the agent out of workspaces and fixture repos"
            )
        if os.path.isfile(former) and os.path.isfile(path):
            changed = not filecmp.cmp(former, path, shallow=False)
        else:
            changed = verb == "ran" or os.path.relpath(path, trees.new) in tracked
        if changed:
            raise SuiteError(
                f"the old side {verb} today's {path}; reach that file by a path from __file__ "
                "or {rootdir}, not by a fixed one"
            )
