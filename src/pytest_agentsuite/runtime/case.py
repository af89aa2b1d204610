"""A case, whatever it was loaded from, and the stage on which it is played."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from pytest_agentsuite.model.result import Attempt
from pytest_agentsuite.runtime.broker import Permit
from pytest_agentsuite.runtime.observation import Observation
from pytest_agentsuite.runtime.workspace import Provision, Workspace


class FixtureMode(NamedTuple):
    """How an agent is put to fixtures."""

    mode: Literal["repair", "detect"] = "repair"
    only_new: bool = False
    """Count only the findings that the fixed state lacks."""
    within_lines: int | None = None
    """Count only the findings this close to a patched line."""

    @property
    def rule(self) -> str:
        """Which findings count, in words."""
        which = "findings that the fixed state lacks" if self.only_new else "all findings"
        near = self.within_lines
        return which if near is None else f"{which} within {near} lines of the patch"


class Stage(Protocol):
    """One attempt, as the runner offers it to a script."""

    attempt: Attempt
    """The record. `ask` fills in the answer, and the script adds its checks."""
    fixture_mode: FixtureMode

    def workspace(self, provision: Provision | None) -> Workspace:
        """A new workspace, which is removed when the attempt ends."""

    def ask(
        self, input: Any, workspace: Workspace, history: Sequence[dict[str, Any]] = ()
    ) -> Observation:
        """Call the agent. What this raises ends the attempt, and is the runner's to handle."""


class Script(Protocol):
    """What to ask the agent, and how to grade it."""

    def play(self, stage: Stage) -> None: ...


class Quarantine(NamedTuple):
    reason: str
    until: date

    @property
    def in_force(self) -> bool:
        return datetime.now(timezone.utc).date() <= self.until


class Marks(NamedTuple):
    flaky_attempts: int = 0
    critical: bool = False
    quarantine: Quarantine | None = None


class Marker(NamedTuple):
    """A pytest marker, as data."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}


@dataclass(slots=True)
class Case:
    id: str
    area: str
    file: str
    """Relative to the suite's root, with forward slashes."""
    line: int
    input: Any
    script: Script
    definition: str
    """A fingerprint of all that bears on the outcome, wherever the file is."""
    permit: Permit = Permit()  # noqa: RUF009 (it is immutable)
    given: str = ""
    """A fingerprint of the files and pinned results that the agent gets, if there are any."""
    secrets: Sequence[str] = ()
    guards_secrets: bool = False
    """It has a ``no_secrets`` check, so that a leak counts even where that check did not look."""
    timeout: float | None = None
    markers: Sequence[Marker] = ()
    hidden: tuple[Path, ...] = ()
    """Folders that would give the answer away."""


@dataclass
class Loaded:
    """What one file gave. Nothing is raised, so that every problem can be listed at once."""

    cases: list[Case]
    problems: list[str]
    data: list[Path]
    """Files and folders that its cases use, which are therefore not case files themselves."""
    warnings: list[str] = field(default_factory=list)
    """What loads, but may not mean what its author thinks. Each starts with its place."""
