"""Bug fixtures: a repo, a patch that adds a bug, a patch that fixes it, and tests."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pytest_agentsuite.cases import Day
from pytest_agentsuite.parsing.validation import Model, Several, Text
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.storage import layout

BUG_PATCH = "bug.patch"
FIX_PATCH = "fix.patch"
CONTROL_PATCH = "control.patch"
HIDDEN_FOLDER = "verify"
HIDDEN_PATCH = "verify.patch"


class Remote(NamedTuple):
    """One commit of a git repository."""

    url: str
    commit: str


def is_url(repository: str) -> bool:
    """Git's rule: a colon before any slash, as in ``https://`` or ``git@host:``."""
    return bool(re.match(r"[^/\\]{2,}:", repository))


def cache(kind: Literal["repos", "environments"]) -> Path:
    return layout.cache() / kind


class EnvironmentKeys(Model):
    python: Text | None = None
    install: Several[Text] = []
    as_of: Day | None = None


class Environment(NamedTuple):
    """A Python and the packages to install for it."""

    label: str
    """Its place and name, for messages."""
    folder: Path
    """Where its paths start, and uv looks for its settings."""
    python: str | None
    """A version or an absolute path. None is the Python that we run on."""
    install: tuple[str, ...]
    as_of: date | None
    definition: str
    """A fingerprint of its keys and of the files that they name, the same on every machine."""
    installs_a_folder: bool = False

    @property
    def cache_key(self) -> str:
        return digest([self.definition, self.python or os.path.realpath(sys.executable)])


@dataclass(frozen=True)
class Fixture:
    folder: Path
    manifest: str
    """The manifest's path from the suite's root, for messages."""
    root: Path
    report: Any
    repo: Path | Remote
    verify: tuple[str, ...]
    env: Mapping[str, str]
    """Variables for ``setup``, the agent and ``verify``."""
    must_pass: tuple[str, ...]
    """Where given, these tests decide, and no others."""
    timeout: float | None
    environment: Environment | None = None
    setup: tuple[tuple[str, ...], ...] = ()
    junit: tuple[str, ...] = ()
    """Patterns of the reports that ``verify`` writes in the workspace."""

    @property
    def texts(self) -> list[str]:
        """All that may hold a placeholder."""
        return [*self.verify, *self.env.values(), *(word for one in self.setup for word in one)]

    def name(self, part: str) -> str:
        """How messages refer to a file beside the manifest."""
        return Path(self.manifest).with_name(part).as_posix()

    def has(self, part: str) -> bool:
        return os.path.lexists(self.folder / part)
