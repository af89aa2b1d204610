"""A case, what every kind of case must offer, and its marks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol

from pydantic import BeforeValidator, PositiveInt

from pytest_agentsuite.checks.evaluate import Check, Evidence
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.validation import Model, Place, Text, validate
from pytest_agentsuite.records.result import CheckResult
from pytest_agentsuite.records.values import parsed
from pytest_agentsuite.system.workspace import Provision, Workspace
from pytest_agentsuite.tools.broker import Permit


class FixtureMode(NamedTuple):
    """How an agent is run on bug fixtures."""

    mode: Literal["repair", "detect", "review"] = "repair"
    only_new: bool = False
    """Count only the findings that the fixed state lacks."""
    within_lines: int | None = None
    """Count only the findings this close to a patched line."""
    is_oracle: bool = False
    """It is the control that is told the fix."""

    @property
    def reach(self) -> int:
        """How many lines from the bug a finding may be, and still locate it."""
        return 3 if self.within_lines is None else self.within_lines

    @property
    def rule(self) -> str:
        """Which findings count, in words. They are stored, so a changed rule needs new ones."""
        if self.mode == "review":
            new = "new " * self.only_new
            return f"{new}findings within {self.reach} lines of the bug, in pull requests"
        which = "new findings, by place and rule" if self.only_new else "all findings"
        if self.within_lines is None:
            return which
        return f"{which}{',' * self.only_new} within {self.within_lines} lines of the bug"

    @staticmethod
    def is_outdated(rule: str) -> bool:
        """Whether these are the words of the first release's ``only_new`` or ``within_lines``."""
        return rule.endswith(("that the fixed state lacks", "lines of the patch"))


class Review(NamedTuple):
    """What an agent found on a fixture, once both of its states are taken into account."""

    detected: bool | None = None
    located: bool | None = None
    false_positive: bool | None = None
    findings: list[dict[str, Any]] | None = None
    buggy: Observation | None = None
    """The turn on the buggy state. Its answer stands for the attempt."""
    comments: int | None = None


class Repair(NamedTuple):
    """What an agent changed in a fixture, and what ``verify`` printed, if it came to that."""

    diff: str
    verify_log: str | None = None


class Goal(NamedTuple):
    """What a simulated user is to do."""

    goal: str
    max_turns: int


class Asker(Protocol):
    """One attempt, as the runner offers it to a case. The runner keeps the record of it."""

    seed: int
    timeout: float
    fixture_mode: FixtureMode
    review: Review | None
    repair: Repair | None

    def workspace(self, provision: Provision | None) -> Workspace:
        """Make a workspace, which is removed when the attempt ends."""

    def ask(
        self,
        input: Any,
        workspace: Workspace,
        history: Sequence[dict[str, Any]] = (),
        scrub: Callable[[str], str] | None = None,
    ) -> Observation:
        """Call the agent for one turn. ``scrub`` is applied to every text that comes back.

        What this raises ends the attempt, and the runner handles it.
        """

    def user_turns(self, user: Goal) -> Iterator[Any]:
        """What the simulated user says. `ask` the agent each thing before taking the next."""

    def follow(self, checks: Sequence[Check]) -> None:
        """After a turn, let the checks over turns see what the next turn may change."""

    def check(self, checks: Sequence[Check], turn: int | None = None) -> None:
        """Grade the turn just taken, which has this number. With no number, all turns as one."""

    def record(self, result: CheckResult) -> None:
        """Add the result of a check that the case has made by itself."""


@dataclass
class Proof:
    """What ``validate`` found. Each line starts with its place."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    log: str = ""
    """What the command behind the problems printed."""


class DependsOn(NamedTuple):
    code: str
    """Text that names the suite's files on which a result depends."""
    settings: Sequence[str]
    """The agent's keys on which it depends."""


class Kind(Protocol):
    """A kind of case: what to ask the agent, and how to grade it."""

    noun: ClassVar[str]
    """What messages call a case of this kind."""

    @property
    def checks(self) -> Sequence[Check]:
        """All checks that the user wrote for it."""

    @property
    def depends_on(self) -> DependsOn | None:
        """None if a regrade can `run` it on stored answers.

        Otherwise the stored result is kept, for as long as these things are unchanged.
        """

    def run(self, asker: Asker) -> None: ...

    def validate(self, case: "Case", root: Path, timeout: float) -> Proof:
        """Find out, with no agent, whether the case can be passed."""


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

    @property
    def excuse(self) -> str | None:
        """The reason and date of the quarantine, while it is in force."""
        held = self.quarantine
        return f"{held.reason} (until {held.until})" if held and held.in_force else None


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
    kind: Kind
    definition: str
    """A fingerprint of all that affects the outcome. Moving the file does not change it."""
    permit: Permit = Permit()  # noqa: RUF009 (it is immutable)
    given: str = ""
    """A fingerprint of the files, tools and pinned results that the agent gets, if any."""
    secrets: Sequence[str] = ()
    timeout: float | None = None
    markers: Sequence[Marker] = ()
    hidden: tuple[Path, ...] = ()
    """Folders that would give the answer away."""
    state: dict[str, Any] | None = None
    """What each attempt starts from. It is frozen."""
    has_user: bool = False
    """It needs the simulated user."""

    def checks_on(self, evidence: Evidence) -> list[Check]:
        return [check for check in self.kind.checks if evidence in check.traits.reads]


@dataclass
class Loaded:
    """The cases of one file. Problems are collected, not raised, so that all can be listed."""

    cases: list[Case]
    problems: list[str]
    data: list[Path]
    """Files and folders that its cases use, which are therefore not case files themselves."""
    warnings: list[str] = field(default_factory=list)
    """What loads, but may not mean what its author thinks. Each starts with its place."""


PREFIX = "agentsuite_"


def _day(value: Any) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("must be a date like 2027-01-31") from None


Day = Annotated[date, BeforeValidator(_day)]


class FlakyMark(Model):
    attempts: PositiveInt = 3


class CriticalMark(Model):
    pass


class QuarantineMark(Model):
    reason: Text
    until: Day


OURS: dict[str, type[Model]] = {
    "flaky": FlakyMark,
    "critical": CriticalMark,
    "quarantine": QuarantineMark,
}


def read_marker(raw: Any, place: Place) -> Marker:
    """A mark is a name, or a one-key mapping whose value is its argument or keyword arguments."""
    if isinstance(raw, dict) and len(raw) == 1:
        ((name, value),) = raw.items()
    else:
        name, value = raw, None
    if not isinstance(name, str) or not name or name.startswith("_"):
        raise SuiteError(
            f"{place}: a mark is a name or a one-key mapping, "
            "like slow or {flaky: {attempts: 3}}"
        )
    value = parsed(value)
    if name.removeprefix(PREFIX) in OURS:
        name = PREFIX + name.removeprefix(PREFIX)
    if isinstance(value, dict):
        marker = Marker(name, (), value)
    else:
        marker = Marker(name, () if value is None else (value,))
    if name == "xfail" and isinstance(value, str):
        marker = Marker(name, (), {"reason": value})  # pytest would evaluate it as a condition.
    read_marks([marker], place)
    return marker


def read_marks(markers: Iterable[Marker], place: Place) -> Marks:
    """Read our own marks from these markers. If one is given twice, the last counts."""
    marks = Marks()
    for marker in markers:
        name = marker.name.removeprefix(PREFIX)
        if name == marker.name or name not in OURS:
            continue
        model = OURS[name]
        given = {**dict(zip(model.model_fields, marker.args, strict=False)), **marker.kwargs}
        if len(marker.args) > len(model.model_fields):
            raise SuiteError(f"{place}: {name} takes no such value; remove it")
        mark = validate(model.model_validate, given, place._replace(key=name))
        if isinstance(mark, FlakyMark):
            marks = marks._replace(flaky_attempts=mark.attempts)
        elif isinstance(mark, QuarantineMark):
            marks = marks._replace(quarantine=Quarantine(mark.reason, mark.until))
        else:
            marks = marks._replace(critical=True)
    return marks
