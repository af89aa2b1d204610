"""The script of a pinned case: one turn or several, in one workspace."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.cases import Stage
from pytest_agentsuite.checks.evaluate import Check
from pytest_agentsuite.system.workspace import copy_tree, inside


class Turn(NamedTuple):
    input: Any
    checks: Sequence[Check] = ()


@dataclass(slots=True)
class Conversation:
    turns: Sequence[Turn]
    checks: Sequence[Check]
    """On the whole: the last answer, and all calls, time and cost."""
    folder: Path | None = None
    files: dict[str, str] | None = None

    def play(self, stage: Stage) -> None:
        workspace = stage.workspace(self._provision)
        history: list[dict[str, Any]] = []
        for number, turn in enumerate(self.turns, 1):
            seen = stage.ask(turn.input, workspace, history)
            stage.attempt.checks += [check.evaluate(seen, number) for check in turn.checks]
            if number < len(self.turns):
                history += [
                    {"role": "user", "content": copy.deepcopy(turn.input)},
                    {"role": "assistant", "content": copy.deepcopy(seen.output)},
                ]
        if len(self.turns) > 1:
            seen = dataclasses.replace(
                seen,
                duration=stage.attempt.duration,
                cost=stage.attempt.answer_cost,
                _calls=stage.attempt.tool_calls,
            )
        stage.attempt.checks += [check.evaluate(seen) for check in self.checks]

    def all_checks(self) -> list[Check]:
        return [*(check for turn in self.turns for check in turn.checks), *self.checks]

    def _provision(self, path: Path) -> None:
        if self.folder:
            copy_tree(self.folder, path)
        for name, text in (self.files or {}).items():
            target = inside(path, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text.encode(errors="replace"))
