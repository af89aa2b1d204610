"""Why a case regressed, for its failure's report, while the session is still running."""

import json
from dataclasses import dataclass, field

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Key, Result
from pytest_agentsuite.records.run import Baseline
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.reports import why
from pytest_agentsuite.reports.contrast import contrast
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.storage.formats import result_from
from pytest_agentsuite.wording import inert

Sections = list[tuple[str, str, str]]
"""As pytest keeps them: a title, a text, and the character of the line around the title."""


@dataclass
class Regressions:
    view: View
    baseline: Baseline | None
    redactor: Redactor
    _first: dict[object, Key] = field(default_factory=dict)
    """For each edit, the case under which JUnit has its diff."""

    def sections(self, key: Key, row: str | None) -> tuple[Sections, Sections]:
        """For JUnit, and for the terminal. Only the terminal has a summary, with the diffs."""
        result = result_from(json.loads(row)) if row else None
        earlier, problem = self._earlier(key)
        told = contrast(result, earlier, self.view.declared(key.agent), problem)
        homes = {edit: self._first.setdefault(edit.key, key) for edit in told.edits}
        unshown = [edit for edit, home in homes.items() if home == key]
        where = next(
            (f"under {home}" for home in homes.values() if home != key), "in agentsuite report"
        )
        for_junit, for_terminal = (
            [(title, inert(self.redactor.text(text)), "-") for title, text in sections]
            for sections in (
                why.sections(result, told, where, unshown),
                why.sections(result, told, "in the summary"),
            )
        )
        return for_junit, for_terminal

    def _earlier(self, key: Key) -> tuple[Result | None, str | None]:
        """The baseline's result, and what is wrong with its transcript."""
        baseline, found, problem = self.baseline, None, None
        if baseline is None:
            return None, None
        try:
            found = baseline.transcripts.get(key) if baseline.transcripts else None
        except SuiteError as error:
            problem = str(error)
        if found is None and (entry := baseline.entries.get(key)):
            found = self.view.stored.saved_result(entry)
        return found, problem
