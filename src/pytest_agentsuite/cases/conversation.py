"""A pinned case: one question or several, with their checks, in one workspace."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pytest_agentsuite.cases import Asker, Case, Proof
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.system.workspace import copy_tree, inside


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

    noun: ClassVar[str] = "case"
    depends_on: ClassVar[None] = None

    @property
    def checks(self) -> list[Check]:
        return [*(check for turn in self.turns for check in turn.checks), *self.final_checks]

    def run(self, asker: Asker) -> None:
        dialogue = Dialogue(asker, self)
        for question in self.turns:
            dialogue.take(question)
        asker.check(self.final_checks)

    def validate(self, case: Case, root: Path, timeout: float) -> Proof:
        return Proof()  # Only an agent can show that its checks can be met.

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

    def take(self, question: Question) -> None:
        if last := self._last:  # Each turn is copied once, and only if another follows.
            self._history += [
                {"role": "user", "content": copy.deepcopy(last.input)},
                {"role": "assistant", "content": copy.deepcopy(last.output)},
            ]
        self._last = self._asker.ask(question.input, self._workspace, self._history)
        self._asker.check(question.checks, len(self._history) // 2 + 1)
