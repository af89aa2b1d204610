"""What a run's folder holds for reports: answers, the baseline's transcripts, and texts."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import TESTS, Result
from pytest_agentsuite.records.run import Delta, Entry, Run
from pytest_agentsuite.reports.contrast import Contrast, contrast
from pytest_agentsuite.reports.edits import Edit, of_versions
from pytest_agentsuite.storage import layout, runs


@dataclass
class Stored:
    """The verdict needs none of these files, so a report goes on without one that is damaged."""

    run: Run
    folder: Path
    root: Path
    changed: Callable[[str], list[tuple[str, str, str]]]
    """Gives the (name, before, now) of an agent's changed versions."""
    _declared: dict[str, list[Edit]] = field(default_factory=dict)
    _seen: dict[object, Edit] = field(default_factory=dict)

    def result(self, delta: Delta) -> Result | None:
        return self._answers.get(delta.key) if delta.now and self._answers else None

    def earlier(self, delta: Delta) -> Result | None:
        """The result behind the baseline's entry: its transcript, or its row in the saved run."""
        entry = delta.before
        return (self.transcripts.get(entry.key) or self.saved_result(entry)) if entry else None

    def saved_result(self, entry: Entry) -> Result | None:
        """The entry's row in the baseline's run, if that is still on disk."""
        result = self._saved.get(entry.key) if self._saved else None
        # A save may have kept the entry of a still earlier run. Then this is not its result.
        same = result and (result.brief.outcome, result.brief.definition)
        return result if same == (entry.outcome, entry.definition) else None

    def contrast(self, delta: Delta) -> Contrast | None:
        """A case beside the baseline's transcript. None for one that has nothing to compare."""
        result = self.result(delta) if delta.before else None
        asked_nobody = delta.agent == TESTS and not (result and result.input is not None)
        if not (delta.before and delta.now) or asked_nobody:
            return None
        declared, problem = self.declared(delta.agent), self.transcripts.problem(delta.key)
        found = contrast(result, self.earlier(delta), declared, problem)
        return found._replace(edits=[self._seen.setdefault(e.key, e) for e in found.edits])

    @cached_property
    def edits(self) -> dict[Edit, list[Delta]]:
        """Each changed text behind a regression, with its cases. The most widely shared first."""
        found, watched = defaultdict(list), self.run.versions.watched
        for delta in (delta for delta in self.run.changes if delta.change == "regressed"):
            told = self.contrast(delta) if delta.agent in watched else None
            for edit in told.edits if told else self.declared(delta.agent):
                found[edit].append(delta)
        return dict(sorted(found.items(), key=lambda item: -len(item[1])))

    def declared(self, agent: str) -> list[Edit]:
        """The agent's changed texts that are not taken from its model calls."""
        agents = self.run.versions.agents
        if agent == TESTS and TESTS in agents:  # A case in Python may run any of them.
            return [edit for name in agents for edit in self._own(name)]
        return self._own(agent)

    def _own(self, agent: str) -> list[Edit]:
        if agent not in self._declared:
            watched = self.run.versions.watched.get(agent, ())
            changed = [version for version in self.changed(agent) if version[0] not in watched]
            self._declared[agent] = list(of_versions(agent, changed, lambda v: self._texts.get(v)))
        return self._declared[agent]

    @cached_property
    def _texts(self) -> dict[str, str]:
        return runs.read_texts(self.folder)

    @cached_property
    def transcripts(self) -> runs.Earlier:
        return runs.Earlier(self.folder)

    @cached_property
    def _answers(self) -> runs.Answers | None:
        return _answers_in(self.folder)

    @cached_property
    def _saved(self) -> runs.Answers | None:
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
