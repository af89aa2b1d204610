"""A baseline, a run, and the one comparison of the two that every report renders."""

from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from pytest_agentsuite.records.result import (
    TESTS,
    Brief,
    Change,
    Key,
    Outcome,
    PerAttempt,
    Result,
    Tally,
)
from pytest_agentsuite.records.setup import Setup

SERVED_TOOLS = "served tools"
"""The version of the suite's tools, where ``tools`` is that of a watched agent's model calls."""

Trials = int | Literal["auto"]


@dataclass
class Versions:
    plugin: str = ""
    commit: str | None = None
    dirty: bool | None = None
    agents: dict[str, dict[str, str]] = field(default_factory=dict)
    """Per agent: prompt, tools, model, permissions, and whatever else it declares."""
    watched: dict[str, list[str]] = field(default_factory=dict)
    """Per agent: which of those come from its model calls, and so depend on the cases that ran."""

    @property
    def declared(self) -> "Versions":
        """A copy with only what is known before any case runs."""
        agents = {
            agent: {n: v for n, v in versions.items() if n not in self.watched.get(agent, ())}
            for agent, versions in self.agents.items()
        }
        return replace(self, agents=agents)


@dataclass(slots=True)
class Entry:
    """One case × agent in a baseline."""

    case: str
    agent: str
    area: str
    outcome: Outcome
    passes: int
    attempts: int
    definition: str
    tokens: int | None = None
    cost: float | None = None
    setups: tuple[Setup, ...] = ()
    recorded: Tally | None = None
    """The tally before gated saves changed it. The case is held to both."""
    spent_on: int | None = None
    """How many attempts the tokens and the cost are for. None if unknown, or if there is one."""
    score: float | None = None
    per_attempt: PerAttempt | None = None
    accepted: PerAttempt | None = None
    """``per_attempt`` before gated saves changed it. The case is held to both."""

    @property
    def key(self) -> Key:
        return Key(self.case, self.agent)

    @property
    def tally(self) -> Tally:
        return Tally(self.passes, self.attempts)

    @property
    def paid_attempts(self) -> int | None:
        return self.spent_on or (1 if self.attempts <= 1 else None)

    def with_tally(self, tally: Tally, recorded: Tally | None) -> "Entry":
        """A copy whose tokens and cost are still known to be for the same attempts."""
        paid = self.paid_attempts if self.tokens is not None or self.cost else None
        spent_on = None if paid == 1 >= tally.attempts else paid
        return replace(
            self, passes=tally.passes, attempts=tally.attempts, recorded=recorded, spent_on=spent_on
        )


@dataclass
class Census:
    """What confirmation takes from a baseline as a whole. A run keeps only some of its entries."""

    held: int
    """The number of its passes."""
    tallies: dict[str, list[tuple[int, int, int]]]
    """Per agent: passes, attempts, and how many cases have that tally."""
    recorded: dict[str, list[tuple[int, int, int]]]
    """The same with each `Entry.recorded` in place of its tally, for agents that have any."""


class Transcripts(Protocol):
    """What a baseline keeps beside its outcomes. It goes to xdist's workers in a pickle."""

    def get(self, key: Key) -> Result | None:
        """The result whose ``shown`` attempt is the case's transcript.

        Raises `SuiteError` if there should be one, but it is lost, damaged or of another save.
        """

    def text(self, version: str) -> str | None:
        """The text of which this version is the fingerprint. Raises as `get` does."""


@dataclass
class Baseline:
    entries: dict[Key, Entry]
    versions: Versions
    run: str | None = None
    """The run that last changed it, whose folder may still hold the answers."""
    name: str = ""
    source: str = ""
    """Where it was read from. Like the name, it is not stored."""
    transcripts: Transcripts | None = field(default=None, compare=False)
    fingerprints: dict[Key, str] = field(default_factory=dict)
    """Of each transcript, which ties it to this save."""
    texts: dict[str, str] = field(default_factory=dict)
    """For a version, the name of the file among the transcripts that holds its text."""
    census: Census | None = field(default=None, compare=False)
    """Set only if ``entries`` are a part of the baseline."""

    @property
    def against(self) -> "Against":
        return Against(self.name, self.source, self.run, self.versions)


@dataclass
class Acceptance:
    min_detected: float | None = None
    max_false_positives: float | None = None
    max_p95_seconds: float | None = None
    allow_skipped: bool = False
    min_located: float | None = None


@dataclass(frozen=True)
class Confirm:
    """The keys of `confirm:` in agentsuite.yaml."""

    false_reds: float = 0.01
    """The share of unchanged runs that may be red, for the whole suite."""
    max_attempts: int = 100
    """The most attempts at one case, trials included."""

    def __post_init__(self) -> None:
        if not 0 < self.false_reds < 1:
            raise ValueError(
                f"false_reds must be a fraction above 0 and below 1, not {self.false_reds};"
                " write 0.01 for 1%"
            )
        if self.max_attempts < 2:
            raise ValueError(
                f"max_attempts must be at least 2 to allow a rerun, not {self.max_attempts}"
            )


@dataclass
class Policy:
    """The suite's settings that affect the verdict."""

    allowed_regressions: int = 0
    new_failures: Literal["allow", "fail"] = "allow"
    unsaved_passes: Literal["allow", "fail"] = "allow"
    retired: list[str] = field(default_factory=list)
    acceptance: dict[str, Acceptance] = field(default_factory=dict)
    confirm: Confirm = field(default_factory=Confirm)
    max_cost_increase: float | None = None
    max_tokens_increase: float | None = None


@dataclass
class Unrun:
    """A case that is in the suite and was not left out on purpose, yet has no result."""

    case: str
    agent: str
    area: str
    reason: str


@dataclass
class Coverage:
    """Why some cases have no result. A case that is not listed here was deleted."""

    left_out: list[Key] = field(default_factory=list)
    filters: list[str] = field(default_factory=list)
    """What left them out, as typed: ``-k fifo``."""
    unrun: list[Unrun] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Problems of the whole session, such as an interruption or a file that did not load."""
    unloaded: bool = False
    """A file did not load, so a case that seems deleted may be in it."""


@dataclass(slots=True)
class Delta:
    """One case × agent, before and now."""

    case: str
    agent: str
    area: str
    change: Change | None
    """None when there is no baseline."""
    before: Entry | None
    now: Brief | None
    reason: str

    @property
    def key(self) -> Key:
        return Key(self.case, self.agent)

    @property
    def edited(self) -> bool:
        return bool(self.before and self.now and self.before.definition != self.now.definition)


@dataclass
class Trip:
    """One reason for a red gate."""

    kind: str
    message: str


@dataclass
class Verdict:
    passed: bool = False
    partial: bool = False
    trips: list[Trip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Acceptance figures that were met, or that only some of the cases gave."""

    def fail(self, kind: str, message: str) -> None:
        """Turn the gate red for a problem that comes up after the cases are judged."""
        self.trips.append(Trip(kind, message))
        self.passed = False


@dataclass
class Blame:
    """Which part of a change broke a case. It is no part of the verdict."""

    case: str
    agent: str
    cause: str | None
    """For a prompt, the hunk's changed lines. None if no cause was found."""
    part: str = ""
    """What the cause is in, such as "the prompt, line 12"."""
    evidence: str = ""
    """The tallies behind the cause, or why none was found."""


@dataclass
class Metrics:
    """One agent's figures, over a run or an area. Rates are fractions; None is unknown."""

    cases: int
    passed: int
    skipped: int
    errors: int
    pass_rate: float | None
    detection_rate: float | None
    false_positive_rate: float | None
    false_positives: int | None
    false_negatives: int | None
    mean_confidence: float | None
    p50_seconds: float | None
    p95_seconds: float | None
    tokens: int | None
    cost: float | None
    located_rate: float | None = None
    comments_per_review: float | None = None


@dataclass
class Against:
    """Which baseline a run was compared with."""

    name: str
    source: str
    run: str | None
    versions: Versions
    census: Census | None = None
    """Only for a run that confirms."""

    @property
    def is_stored(self) -> bool:
        """False for a commit or another run, into which nothing can be saved."""
        return not self.name.startswith("git:") and self.name != self.run


@dataclass
class Run:
    id: str
    seed: int
    versions: Versions
    policy: Policy
    finished: bool = False
    trials: Trials = 1
    confirm: bool = False
    replay: Literal["only", "auto"] | None = None
    shard: tuple[int, int] | None = None
    suite: str = ""
    """A fingerprint of all cases, to tell that two runs can be joined."""
    code: str = ""
    """A fingerprint of the settings that affect results. `Sources` has the details."""
    rules: dict[str, str] = field(default_factory=dict)
    """Per agent in detect or review mode, which findings counted."""
    save_as: str | None = None
    long_options: bool = False
    """The project has its own ``--baseline``, so advice must use our long option names."""
    other_failures: int = 0
    """Tests that failed and are not cases. They fail the session, and so a merge."""
    other_tokens: int | None = 0
    other_cost: float | None = 0
    """Spent on attempts that are in no row, such as those that a kill cut short."""
    baseline: Against | None = None
    coverage: Coverage = field(default_factory=Coverage)
    remarks: list[str] = field(default_factory=list)
    """Says how the run was made, if by a merge or a regrade and not by pytest."""
    warnings: list[str] = field(default_factory=list)
    """Warnings about the suite's files, such as a check that cannot fail. Never a red gate."""
    transcripts: bool = True
    """Whether a save of this run keeps them."""
    paths: list[str] = field(default_factory=list)
    """pytest's path arguments, as typed."""
    blame: list[Blame] = field(default_factory=list)
    changes: list[Delta] = field(default_factory=list)
    verdict: Verdict = field(default_factory=Verdict)
    metrics: dict[str, Metrics] = field(default_factory=dict)

    @property
    def briefs(self) -> list[Brief]:
        return [delta.now for delta in self.changes if delta.now]

    def has_same_versions(self, agent: str) -> bool:
        """Whether the agent is that of the baseline. A marked test may use any agent."""
        if self.baseline is None:
            return False
        now, before = self.versions.agents, self.baseline.versions.agents
        agents = set(now) if agent == TESTS else {agent}
        if agent == TESTS and TESTS in now:  # It has the versions of agents that have no results.
            agents &= {*before, TESTS}
        return all(now.get(name) == before.get(name) for name in agents)
