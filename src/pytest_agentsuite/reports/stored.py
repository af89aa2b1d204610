"""A run together with what lies around it on disk: its answers, and those of its baseline."""

import contextlib
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Result
from pytest_agentsuite.records.run import Delta, Run
from pytest_agentsuite.reports import summary
from pytest_agentsuite.storage import layout, runs


@dataclass
class Stored:
    run: Run
    folder: Path
    root: Path
    """The suite at hand, whose results may hold the baseline's run when the folder is a copy."""

    @cached_property
    def deltas(self) -> list[Delta]:
        """The run's changes. One that never finished has none, so that its rows stand in."""
        if self.run.finished:
            return self.run.changes
        briefs = sorted(runs.read_briefs(self.folder).values(), key=lambda s: (s.agent, s.case))
        return [Delta(s.case, s.agent, s.area, s.change, None, s, s.reason) for s in briefs]

    @cached_property
    def agents(self) -> list[str]:
        return sorted({delta.agent for delta in self.deltas})

    @cached_property
    def title(self) -> str:
        return summary.title(replace(self.run, changes=self.deltas))

    def name(self, delta: Delta) -> str:
        return str(delta.key) if len(self.agents) > 1 else delta.case

    def result(self, delta: Delta) -> Result | None:
        return self._answers.get(delta.key) if delta.now and self._answers else None

    def earlier(self, delta: Delta) -> Result | None:
        """The result that the baseline holds, if its run is at hand."""
        before = delta.before
        result = self._earlier.get(delta.key) if before and self._earlier else None
        if before is None or result is None:
            return None
        # A save may have kept the entry of a still earlier run, which this result is not.
        same = (result.brief.outcome, result.brief.definition)
        return result if same == (before.outcome, before.definition) else None

    @cached_property
    def _answers(self) -> runs.Answers | None:
        return _answers_in(self.folder)

    @cached_property
    def _earlier(self) -> runs.Answers | None:
        if not (self.run.baseline and self.run.baseline.run):
            return None
        name = os.path.basename(self.run.baseline.run)
        places = (self.folder.parent / name, self.root / layout.RESULTS / name)
        return next(filter(None, map(_answers_in, places)), None)


def _answers_in(folder: Path) -> runs.Answers | None:
    """The verdict needs no answers, so that a report goes on without those it cannot read."""
    with contextlib.suppress(SuiteError, OSError):
        if (folder / layout.ROWS).is_file():
            return runs.Answers(folder)
    return None
