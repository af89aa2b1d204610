"""Copying into a run's folder what its reports need of the baseline: transcripts and texts.

The folder alone can then show before and after, even once the baseline is saved again.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_agentsuite import limits, storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Key, Result
from pytest_agentsuite.records.run import Against, Baseline, Delta, Run, Transcripts, Versions
from pytest_agentsuite.redact import Redactor, credentials
from pytest_agentsuite.runner.finalize import finalize
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import count

_FIRST = ("regressed", "unverified", "missing", "quarantined", "fixed", "skipped", "failing")
"""The changes whose transcripts are copied, the most needed first."""
_MOST_ROWS = 500
_MOST_BYTES = 32 * limits.MB
_NO_ROOM = "too many cases changed to copy all their transcripts; run this case alone"
_UNUSABLE = "cannot use the saved "
"""How our warning starts, so that a merge or a regrade can tell it from the suite's."""


class Copies:
    """The `Transcripts` of a baseline, as far as the runs in these folders have kept them."""

    def __init__(
        self, folders: Sequence[Path], rest: Callable[[], Transcripts | None] = lambda: None
    ) -> None:
        """``rest`` gives the baseline's own, if they are still at hand."""
        self._folders, self._rest = folders, rest
        self._earlier = [runs.Earlier(folder) for folder in folders]

    def get(self, key: Key) -> Result | None:
        if found := next(filter(None, (each.get(key) for each in self._earlier)), None):
            return found
        if rest := self._rest():
            return rest.get(key)
        for problem in filter(None, (each.problem(key) for each in self._earlier)):
            raise SuiteError(problem)
        return None

    def text(self, version: str) -> str | None:
        found = (runs.read_texts(folder).get(version) for folder in self._folders)
        return next((text for text in found if text is not None), None)


def keep_before(
    run: Run,
    baseline: Baseline | None,
    folder: Path,
    texts: Mapping[str, str],
    suite: Suite | None = None,
) -> None:
    """Write ``before.jsonl`` and ``texts.json`` for a concluded run, and warn of any damage.

    ``texts`` are the run's own. Without the suite, the only known secrets are the environment's.
    """
    copier = _Copier(run, folder, texts, suite)
    copier.before(baseline)
    # A copy does not show that a text was damaged, so the earlier warning stands.
    copier.finish(anew=not (baseline and isinstance(baseline.transcripts, Copies)))


def keep_both(run: Run, baseline: Baseline, after: Transcripts | None, folder: Path) -> None:
    """The same for a comparison that has no folder of its own, and so needs its rows too."""
    copier = _Copier(run, folder, {}, None)
    copier.before(baseline)
    if after:
        rows = (line for line, is_row in copier.lines(after, lambda d: d.now) if is_row)
        storage.replace(folder / layout.ROWS, rows)
        copier.texts(after, run.versions, baseline.versions)
    copier.finish(anew=True)


def keep_blame(run: Run, gated: Against | None) -> None:
    """Drop the blame that no longer holds, in a run that was first ``gated`` against that."""
    same = gated and run.baseline and gated.run == run.baseline.run
    regressed = {delta.key for delta in run.changes if delta.change == "regressed" and same}
    run.blame = [blame for blame in run.blame if Key(blame.case, blame.agent) in regressed]


class _Copier:
    def __init__(
        self, run: Run, folder: Path, texts: Mapping[str, str], suite: Suite | None
    ) -> None:
        self._run, self._folder, self._suite = run, folder, suite
        self._texts = dict(texts)
        self._redactor = suite.redactor if suite else Redactor(credentials(os.environ))
        self._problems: dict[str, str] = {}

    def before(self, baseline: Baseline | None) -> None:
        path = self._folder / layout.BEFORE
        path.unlink(missing_ok=True)  # A resumed run may have one.
        if baseline and (source := baseline.transcripts):
            if lines := [line for line, _ in self.lines(source, lambda delta: delta.before)]:
                storage.replace(path, lines)
            self.texts(source, baseline.versions, self._run.versions)

    def lines(
        self, source: Transcripts, has: Callable[[Delta], object]
    ) -> Iterator[tuple[bytes, bool]]:
        """A line for each changed case, and whether it is a row and not a problem."""
        wanted = [delta for delta in self._run.changes if delta.change in _FIRST and has(delta)]
        wanted.sort(key=lambda delta: _FIRST.index(delta.change))
        room = _MOST_BYTES
        for number, delta in enumerate(wanted):
            problem = ""
            if number >= _MOST_ROWS or room <= 0:
                problem = _NO_ROOM if delta.change == "regressed" else ""
            else:
                try:
                    if result := source.get(delta.key):
                        line = f"{encode_row(self._redacted(result))}\n".encode()
                        room -= len(line)
                        yield line, True
                except SuiteError as error:
                    problem = self._note(f"transcript of {delta.key}", error)
            if problem:
                row = delta.key._asdict() | {"problem": problem}
                yield f"{storage.encode(row)}\n".encode(), False

    def texts(self, source: Transcripts, own: Versions, other: Versions) -> None:
        """Add the text of each version that the other side does not share."""
        for agent, versions in own.declared.agents.items():
            for name, version in versions.items():
                if version in self._texts or other.agents.get(agent, versions).get(name) == version:
                    continue
                try:
                    if (text := source.text(version)) is not None:
                        self._texts[version] = self._redactor.text(text)
                except SuiteError as error:
                    self._note(f"{name} of {agent}", error)

    def finish(self, *, anew: bool) -> None:
        runs.write_texts(self._folder, self._texts)
        run = self._run
        if anew or self._problems:
            run.warnings = [text for text in run.warnings if not text.startswith(_UNUSABLE)]
        if self._problems:
            (what, why), *more = self._problems.items()
            others = f", nor {count(len(more), 'other')}" if more else ""
            run.warnings.insert(0, f"{_UNUSABLE}{what}{others}: {why}")

    def _redacted(self, result: Result) -> Result:
        """Redacted again, for the secrets that are known only today."""
        suite = self._suite
        case = suite.cases_by_id.get(result.brief.case) if suite else None
        redactor = suite.redactor_of(case) if suite and case else self._redactor
        return finalize(result, None, redactor, None)

    def _note(self, what: str, error: SuiteError) -> str:
        self._problems[what] = problem = self._redactor.text(str(error))
        return problem
