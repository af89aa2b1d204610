"""A conversation as the user's turns, each with its calls and their results."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from pytest_agentsuite.importers.transcripts.exchange import Event
from pytest_agentsuite.importers.transcripts.threads import Link
from pytest_agentsuite.suite.config import Watch
from pytest_agentsuite.traffic.apis import Call, Json, Outcome
from pytest_agentsuite.traffic.apis.history import Said

_PLUMBING = Watch().ignore_tools
_RETRY = re.compile(r"\n\nFix the errors and try again\.\s*$").search
"""How pydantic-ai asks for a better answer. It does so in the role of the user."""


@dataclass(eq=False)
class Use:
    """A call of a tool."""

    tool: str
    args: Json | None
    result: str | None = None
    """None if the transcript does not have it."""
    failed: bool = False


@dataclass
class Turn:
    input: str
    uses: list[Use] = field(default_factory=list)
    answer: str = ""
    is_answered: bool = False


def turns_of(links: list[Link], lost: list[str]) -> list[Turn]:
    reader = _Reader()
    for _, exchange, new in links:
        for event in [*new, *exchange.reply, *exchange.unasked]:
            reader.take(event, next((done for call, done in exchange.ran if call is event), None))
    opening, *turns = reader.turns
    if opening.is_answered:
        lost.append("what the agent said or did before the user's first message")
    if reader.has_stray_result:
        lost.append("a tool's result with no call (the call is missing, or in an unknown form)")
    if turns and not turns[-1].is_answered:
        lost.append("the user's last message (it has no answer)")
        turns.pop()
    return turns


class _Reader:
    def __init__(self) -> None:
        self.turns = [Turn("")]
        self.has_stray_result = False
        self._waiting: list[tuple[Call, Use]] = []
        self._ids: set[str] = set()

    def take(self, event: Event, ran: Outcome | None) -> None:
        """``ran`` is what the tool's own span says of a call."""
        turn = self.turns[-1]
        if isinstance(event, Outcome):
            self._complete(event)
        elif isinstance(event, Call):
            use = Use(event.name, event.args, *((ran.text, ran.is_error) if ran else ()))
            self._waiting.append((event, use))
            self._ids.add(event.id)
            turn.is_answered = True
            if not any(fnmatchcase(use.tool, pattern) for pattern in _PLUMBING):
                turn.uses.append(use)
        elif event.role == "assistant":
            turn.answer, turn.is_answered = event.text, True
        elif event.role == "user" and not _RETRY(event.text):
            self._ask(event)

    def _ask(self, said: Said) -> None:
        if self.turns[-1].is_answered or len(self.turns) == 1:
            self.turns.append(Turn(said.text))
        else:
            self.turns[-1].input += f"\n\n{said.text}"

    def _complete(self, done: Outcome) -> None:
        """Ids may be missing, or come again. Results then come in the order of their calls."""
        id, name, _ = done.call
        fits = [pair for pair in self._waiting if id and pair[0].id == id] or [
            pair for pair in self._waiting if name in ("", pair[0].name) and not (id and pair[0].id)
        ]
        if fits:
            pair = max(fits, key=lambda pair: pair[1] in self.turns[-1].uses)
            self._waiting[:] = [other for other in self._waiting if other is not pair]
            use = pair[1]
            # A pin goes to the model, so what the model got counts. But it often lacks the failure.
            if not (use.failed and use.result):
                use.result, use.failed = done.text, use.failed or done.is_error
        elif not self._ids & {id, ""}:  # A log of requests may repeat a result.
            self.has_stray_result = True
