"""A pinned case: questions or a simulated user, with their checks, in one workspace."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pytest_agentsuite.cases import Asker, Case, Goal, Proof
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.system.workspace import copy_tree, inside

_FORBID_TEXT = ("not_contains", "not_icontains")
_FORBID = (*_FORBID_TEXT, "not_called", "no_secrets")


class Question(NamedTuple):
    input: Any
    checks: Sequence[Check] = ()


@dataclass(slots=True)
class Conversation:
    turns: Sequence[Question]
    final_checks: Sequence[Check]
    """These see the last answer, and the calls, time and cost of all turns."""
    folder: Path | None = None
    files: dict[str, str] | None = None
    user: Goal | None = None
    """It takes the place of the turns."""

    noun: ClassVar[str] = "case"
    depends_on: ClassVar[None] = None

    @property
    def checks(self) -> list[Check]:
        written = (*(check for turn in self.turns for check in turn.checks), *self.final_checks)
        return [one for check in written for one in (check, *check.inner)]

    def run(self, asker: Asker) -> None:
        Dialogue(asker, self).hold(self)
        asker.check(self.final_checks)

    def validate(self, case: Case, root: Path, timeout: float) -> Proof:
        """Only an agent can show that the checks can be met, so this finds no problem."""
        checks = self.final_checks if self.user or self.turns[1:] else ()
        names = {check.name for check in checks if check.trusted}
        notes = [
            f"{name} sees only the last answer; "
            f"to forbid it in all turns, write every_turn: {{{name}: ...}}"
            for name in _FORBID_TEXT
            if name in names
        ]
        notes += [
            "any_turn only forbids, and passes if one turn obeys; for all turns, write every_turn"
            for check in checks
            if check.inner and check.name == "any_turn"
            if all(inner.name in _FORBID for inner in check.inner)
        ]
        where = f'{case.file}:{case.line}: case "{case.id}"'
        return Proof(notes=[f"{where}: {note}" for note in notes])

    def provision(self, path: Path) -> None:
        if self.folder:
            copy_tree(self.folder, path)
        for name, text in (self.files or {}).items():
            target = inside(path, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text.encode(errors="replace"))


class Dialogue:
    """A conversation under way."""

    def __init__(self, asker: Asker, conversation: Conversation) -> None:
        self._asker, self._workspace = asker, asker.workspace(conversation.provision)
        self._history: list[dict[str, Any]] = []
        self._last: Observation | None = None
        self.turns = 0

    def hold(self, said: Conversation) -> None:
        """Take its turns, and make the checks of each."""
        over_turns = [check for check in said.checks if check.traits.holds_checks]
        questions = map(Question, self._asker.user_turns(said.user)) if said.user else said.turns
        for question in questions:
            if last := self._last:  # Each turn is copied once, and only if another follows.
                self._history += [
                    {"role": "user", "content": copy.deepcopy(last.input)},
                    {"role": "assistant", "content": copy.deepcopy(last.output)},
                ]
            self._last = self._asker.ask(question.input, self._workspace, self._history)
            self.turns += 1
            self._asker.follow(over_turns)
            self._asker.check(question.checks, self.turns)
