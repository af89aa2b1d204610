"""The result of one case with one agent, and the attempts behind it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pytest_agentsuite.records.setup import Setup
from pytest_agentsuite.records.tape import Tape

Outcome = Literal["passed", "failed", "error", "skipped"]
Decision = Literal["passed", "failed"]
Change = Literal[
    "regressed",
    "unverified",
    "missing",
    "new-failing",
    "quarantined",
    "fixed",
    "new-passing",
    "failing",
    "skipped",
    "passing",
]

Ending = Literal["user", "max_turns", "fault"]

AT_MAX_TURNS = "reached max_turns; "
"""Starts the reason of a failure that was graded at that point."""
TESTS = "pytest"
"""The agent of ordinary tests that are marked as cases."""


_BADNESS = {"passed": 0, "skipped": 1, "failed": 2, "error": 3}


def is_worse(outcome: Outcome, than: Outcome) -> bool:
    """Compare two outcomes. If a case is reported twice, the worse one counts."""
    return _BADNESS[outcome] > _BADNESS[than]


class Key(NamedTuple):
    case: str
    agent: str

    def __str__(self) -> str:
        return f"{self.case}[{self.agent}]"


class Tally(NamedTuple):
    """The attempts at one case, and how many of them passed."""

    passes: int
    attempts: int

    def __str__(self) -> str:
        return f"{self.passes}/{self.attempts}"

    @property
    def failures(self) -> int:
        return self.attempts - self.passes

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.passes + other.passes, self.attempts + other.attempts)


class PerAttempt(NamedTuple):
    """What a case spends in one attempt, on average. None is unknown."""

    tokens: float | None
    cost: float | None


@dataclass
class ToolCall:
    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    result: Any = None
    error: str | None = None
    denied: bool = False
    executed: bool = True
    """False when it or another call in its reply was denied, or its arguments did not fit."""
    start: float | None = None
    """Seconds into the attempt. None for a call that the agent made by itself and reported."""
    duration: float | None = None
    unknown: list[str] = field(default_factory=list)
    """Which of ``args`` and ``result`` the agent did not report in a form that we can read."""
    maybe_earlier: int = 0
    """For a reported call: it may have come before this many of the served calls listed last."""
    received: dict[str, Any] = field(default_factory=dict)
    """The arguments that the tool got in another form than ``args``, or as their defaults."""
    pinned: bool = False
    """The case's ``tool_results`` or ``tools`` answered it. Noted only for a watched agent."""


@dataclass
class ModelCall:
    """One request of a watched agent to a model, and its reply."""

    api: str
    model: str
    calls_before: int
    """How many of the attempt's tool calls came before the reply. Its own are the next ones."""
    duration: float
    prompt: str | None
    """None if it is the same as in the call before."""
    messages: list[dict[str, str]]
    """The ``{role, content}`` that no earlier call held. Tool results are with their calls."""
    text: str = ""
    usage: dict[str, int] | None = None
    error: str | None = None
    turn: int = 1


@dataclass
class CheckResult:
    name: str
    outcome: Outcome
    message: str = ""
    expected: Any = None
    actual: Any = None
    detail: str = ""
    """A traceback, or a command's output."""
    turn: int | None = None
    definition: int = 0
    """A fingerprint of the check's value, to tell on a regrade that it was edited."""
    unforgivable: bool = False
    """True for a denied call or a leak. The case then fails even if other attempts pass."""
    score: float | None = None
    """From 0 to 1, if the check gives one."""
    failed_turn: int | None = None
    """For a check over turns: the turn that it did not pass for, if one turn decides that."""


@dataclass
class Turn:
    """One call of the agent: a turn of a conversation, or one state of a fixture."""

    input: Any
    output: Any
    calls: int
    """How many of the attempt's tool calls were made in it."""
    duration: float = 0.0
    cost: float | None = None
    thinking: str | None = None
    findings: list[dict[str, Any]] | None = None
    confidence: float | None = None
    usage: dict[str, int] | None = None
    calls_unseen: bool = False
    """It may have made calls that are not among the attempt's."""


FOR_REGRADES = ("findings", "confidence", "usage", "calls_unseen")
"""The fields of a `Turn` that only a regrade reads."""


@dataclass
class Part:
    """One of the conversations that a test in Python has held. See `Attempt` for the last three."""

    turn_count: int
    check_count: int
    state_changes: list[dict[str, Any]] | None = None
    ended_by: Ending | None = None
    last_words: str | None = None


@dataclass
class Attempt:
    number: int
    seed: int
    outcome: Outcome = "passed"
    reason: str = ""
    detail: str = ""
    """The agent's own traceback, or its standard error."""
    graded: bool = False
    """Whether the agent answered, so that the checks ran."""
    duration: float = 0.0
    retries: int = 0
    output: Any = None
    tool_calls: list[ToolCall] | None = None
    """None where the adapter cannot see them."""
    checks: list[CheckResult] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    """Empty unless the agent was asked more than once, or by a simulated user."""
    findings: list[dict[str, Any]] | None = None
    confidence: float | None = None
    detected: bool | None = None
    false_positive: bool | None = None
    usage: dict[str, int] | None = None
    cost: float | None = None
    """All that was spent: on retries and on the judge too."""
    answer_cost: float | None = None
    """What the graded answers alone cost, which is what ``max_cost`` sees."""
    thinking: str | None = None
    """The ``<think>`` block that came before the answer. No check sees it."""
    decimals: list[str] = field(default_factory=list)
    """The strings in its answers and calls that were a `Decimal`. JSON cannot show that."""
    model_calls: list[ModelCall] | None = None
    """None unless the agent is watched."""
    versions: list[dict[str, str]] | None = None
    """Each `Setup` of the model calls, in the order of first use."""
    tapes: list[Tape] = field(default_factory=list)
    """Those of a watched agent and of the judge. Only the attempt that is shown keeps them."""
    replayed: bool = False
    """All of the agent's model calls were answered from the baseline."""
    miss: str | None = None
    """Why it was not replayed to its end, although that was asked for."""
    if_live: tuple[int | None, float | None] | None = None
    """The tokens and the cost that it would have had, if any call was replayed."""
    answer_tokens: int | None = None
    """The tokens behind ``answer_cost``."""
    state_changes: list[dict[str, Any]] | None = None
    """Each has a ``path``, and ``before`` unless it was added, and ``after`` unless it was removed.

    None if the case neither has a state nor checks one.
    """
    ended_by: Ending | None = None
    """What ended a conversation with a simulated user. None if there was no such user."""
    last_words: str | None = None
    """What the simulated user said beside ``[done]``. The agent does not get it."""
    conversations: list[Part] = field(default_factory=list)
    """Empty unless there are several. They divide the turns and the checks, in order."""
    diff: str | None = None
    """What the agent changed in a repair, as a patch. None for any other attempt."""
    verify_log: str | None = None
    kept_workspaces: list[str] | None = None
    """Their paths, with ``--agentsuite-keep-failed``."""
    located: bool | None = None
    """A finding that counts lies at the bug. None in a run of the first release."""
    comments: int | None = None
    """The findings of its two reviews that are neither at the bug nor false positives."""

    @property
    def is_final(self) -> bool:
        """Whether it decides the case, whatever other attempts do."""
        return self.outcome == "error" or any(check.unforgivable for check in self.checks)

    def tape(self, of: str) -> Tape | None:
        return next((tape for tape in self.tapes if tape.of == of), None)

    def tapes_of(self, of: str) -> list[Tape]:
        """The agent's or the judge's tape of each conversation."""
        return [tape for tape in self.tapes if tape.of.startswith(of)]

    def beside(self, earlier: "Attempt", of: str) -> list[tuple[Tape | None, Tape]]:
        """Each of `tapes_of`, after the earlier attempt's tape of the same conversation."""
        return [(earlier.tape(tape.of), tape) for tape in self.tapes_of(of)]


@dataclass(slots=True)
class Brief:
    """A result without its answers: small enough to keep for every case of a run."""

    case: str
    agent: str
    area: str
    outcome: Outcome
    change: Change | None = None
    reason: str = ""
    file: str = ""
    line: int = 0
    definition: str = ""
    """A fingerprint of the case, to tell that it was edited."""
    passes: int = 0
    tries: int = 0
    """The number of attempts. A replayed one counts only if there is no other."""
    duration: float = 0.0
    tokens: int | None = None
    cost: float | None = None
    quarantine: str | None = None
    """The reason and date of a quarantine that is in force."""
    xfail: bool = False
    """It failed under an ``xfail`` mark, which counts only where there is no baseline."""
    absent_env: str | None = None
    """The variable whose absence skipped the agent."""
    confidence: float | None = None
    detected: bool | None = None
    false_positive: bool | None = None
    setups: tuple[Setup, ...] = ()
    """Those of all its attempts, if the agent is watched."""
    replayed: bool = False
    """Its only attempt was replayed, and so says nothing of its pass rate."""
    miss: str | None = None
    if_live: tuple[int | None, float | None] | None = None
    mark: Literal["critical", "flaky"] | None = None
    """The mark that decided it, in place of the usual rule."""
    failed_at: tuple[int, ...] = ()
    """Which of its tries did not pass, counted from 1."""
    score: float | None = None
    """From 0 to 1, if any of its checks gives one."""
    per_attempt: PerAttempt | None = None
    """What the agent's answers spent, as if live. None if no attempt shows that."""
    judge_spent: bool = False
    """So a baseline that holds only totals cannot be compared with ``per_attempt``."""
    at_max_turns: int = 0
    """How many of its tries reached ``max_turns``."""
    located: bool | None = None
    comments: int | None = None

    @property
    def key(self) -> Key:
        return Key(self.case, self.agent)

    @property
    def tally(self) -> Tally:
        return Tally(self.passes, self.tries)

    def add_try(self, *, passed: bool) -> None:
        self.tries += 1
        self.passes += passed
        self.failed_at += () if passed else (self.tries,)

    def first(self, tries: int) -> Tally:
        """The tally of no more than this many tries."""
        tries = min(tries, self.tries)
        return Tally(tries - sum(number <= tries for number in self.failed_at), tries)


@dataclass
class Result:
    brief: Brief
    input: Any = None
    attempts: list[Attempt] = field(default_factory=list)
    given: str = ""
    """A fingerprint of the files and pinned results that the agent got."""

    @property
    def shown(self) -> Attempt | None:
        """The attempt that explains the outcome: the last one that ended the same way."""
        for outcome in (self.brief.outcome, "failed"):  # An undecided case has no error to show.
            for attempt in reversed(self.attempts):
                if attempt.outcome == outcome:
                    return attempt
        return self.attempts[-1] if self.attempts else None
