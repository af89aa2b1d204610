"""Copying into a run's folder what its reports need of the baseline: transcripts and texts.

The folder alone can then show before and after, even once the baseline is saved again.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pytest_agentsuite import limits, storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Baseline, Delta, Run, Transcripts
from pytest_agentsuite.redact import Redactor, credentials
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.storage.formats import encode_row
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import count

_FIRST = ("regressed", "unverified", "missing", "quarantined", "fixed", "skipped", "failing")
"""The changes whose transcripts are copied, the most needed first."""
_MOST_ROWS = 500
_MOST_BYTES = 32 * limits.MB
_NO_ROOM = "so many cases changed that its transcript was not copied; run this case alone"
_UNUSABLE = "cannot use the baseline's "
"""How our warnings start, so that a merge or a regrade can tell them from the suite's."""


def keep_before(
    run: Run, baseline: Baseline | None, folder: Path, texts: Mapping[str, str], suite: Suite | None
) -> None:
    """Write ``before.jsonl`` and ``texts.json`` for a concluded run, and warn of any damage.

    ``texts`` are the run's own. Without the suite, the only known secrets are the environment's.
    """
    redactor = suite.redactor if suite else Redactor(credentials(os.environ))

    def of_case(name: str) -> Redactor:
        case = suite.cases_by_id.get(name) if suite else None
        return suite.redactor_of(case) if suite and case else redactor

    run.warnings = [text for text in run.warnings if not text.startswith(_UNUSABLE)]
    problems: dict[str, str] = {}
    lines: list[bytes] = []
    texts = dict(texts)
    if baseline and (source := baseline.transcripts):
        lines = list(_rows(run, source, of_case, problems))
        for name, version in _replaced(run, baseline):
            try:
                if version not in texts and (text := source.text(version)) is not None:
                    texts[version] = redactor.text(text)
            except SuiteError as error:
                problems[f"text of {name}"] = str(error)
    if problems:
        (what, why), more = next(iter(problems.items())), len(problems) - 1
        others = f", nor {count(more, 'other')}" if more else ""
        run.warnings.insert(0, redactor.text(f"{_UNUSABLE}{what}{others}: {why}"))
    runs.write_texts(folder, texts)
    if lines:
        storage.replace(folder / layout.BEFORE, lines)
    else:
        with contextlib.suppress(FileNotFoundError):  # A resumed run may have had one.
            (folder / layout.BEFORE).unlink()


def _rows(
    run: Run, source: Transcripts, of_case: Callable[[str], Redactor], problems: dict[str, str]
) -> Iterator[bytes]:
    wanted = [delta for delta in run.changes if delta.before and delta.change in _FIRST]
    wanted.sort(key=lambda delta: _FIRST.index(delta.change))
    room = _MOST_BYTES
    for number, delta in enumerate(wanted):
        if number >= _MOST_ROWS or room <= 0:
            if delta.change == "regressed":
                yield _line(delta.key, {"problem": _NO_ROOM})
        elif line := _row(delta, source, of_case(delta.case), problems):
            room -= len(line)
            yield line


def _row(delta: Delta, source: Transcripts, redactor: Redactor, problems: dict[str, str]) -> bytes:
    try:
        result = source.get(delta.key)
    except SuiteError as error:
        problems[f"transcript of {delta.key}"] = problem = redactor.text(str(error))
        return _line(delta.key, {"problem": problem})
    # Redacted again, for the secrets that are known only today.
    return _line(delta.key, redactor.data(json.loads(encode_row(result)))) if result else b""


def _line(key: Key, row: dict[str, object]) -> bytes:
    return f"{storage.encode(row | key._asdict())}\n".encode()


def _replaced(run: Run, baseline: Baseline) -> Iterator[tuple[str, str]]:
    """The name and the value of each version of the baseline that the run does not have."""
    before = baseline.versions.declared.agents
    for agent, now in run.versions.agents.items():
        for name, version in before.get(agent, {}).items():
            if version != now.get(name):
                yield f"{agent}'s {name}", version
