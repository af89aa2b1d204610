"""What a run's folder holds for reports: answers, the baseline's transcripts, and texts."""

import contextlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Result
from pytest_agentsuite.records.run import Delta, Entry, Run
from pytest_agentsuite.storage import layout, runs


@dataclass
class Stored:
    """Files are read on first use. The verdict needs none, so a report goes on without them."""

    run: Run
    folder: Path = Path()
    root: Path = Path()
    """The suite's root. If the folder is a copy, the baseline's run may still be there."""

    def result(self, delta: Delta) -> Result | None:
        return self._answers.get(delta.key) if delta.now and self._answers else None

    def earlier(self, delta: Delta) -> Result | None:
        """The result behind the baseline's entry: its transcript, or its row in the saved run."""
        entry = delta.before
        return (self.transcripts.get(entry.key) or self.saved_result(entry)) if entry else None

    def saved_result(self, entry: Entry) -> Result | None:
        """The entry's row in the baseline's run, if that is still on disk."""
        result = self.baseline_answers.get(entry.key) if self.baseline_answers else None
        # A save may have kept the entry of a still earlier run. Then this is not its result.
        same = result and (result.brief.outcome, result.brief.definition)
        return result if same == (entry.outcome, entry.definition) else None

    @cached_property
    def texts(self) -> dict[str, str]:
        """Both sides' texts, by version. Raises `SuiteError` if they are damaged."""
        return runs.read_texts(self.folder)

    @cached_property
    def transcripts(self) -> runs.Earlier:
        return runs.Earlier(self.folder)

    @cached_property
    def _answers(self) -> runs.Answers | None:
        return _answers_in(self.folder)

    @cached_property
    def baseline_answers(self) -> runs.Answers | None:
        if not (self.run.baseline and self.run.baseline.run):
            return None
        name = os.path.basename(self.run.baseline.run)
        beside, in_suite = self.folder.parent / name, self.root / layout.RESULTS / name
        return _answers_in(beside) or _answers_in(in_suite)


def _answers_in(folder: Path) -> runs.Answers | None:
    with contextlib.suppress(SuiteError, OSError):
        if (folder / layout.ROWS).is_file():
            return runs.Answers(folder)
    return None
