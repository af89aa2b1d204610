"""Recording a run's results as they arrive, and resuming a run that was interrupted."""

import contextlib
import dataclasses
import json
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_agentsuite import storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Brief, Key, is_worse
from pytest_agentsuite.records.run import Run, Trials
from pytest_agentsuite.records.sources import Sources
from pytest_agentsuite.records.spend import spend
from pytest_agentsuite.runner.budget import Ledger
from pytest_agentsuite.runs import difference
from pytest_agentsuite.runs.sources import changed_since
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.wording import some


def check_writable(folder: Path) -> None:
    try:
        storage.check_writable(folder)
    except OSError as error:
        raise _unwritable(folder, error) from None


def _unwritable(folder: Path, error: OSError) -> SuiteError:
    return SuiteError(f"cannot write to {folder}: {error.strerror}; make it writable")


class Recorder:
    """Keeps results on disk, and in memory without their answers. Any thread may use it."""

    def __init__(
        self, root: Path, run: Run, sources: Sources, folder: Path | None, done: dict[Key, Brief]
    ) -> None:
        """``folder`` and ``done`` are those of a run that is being resumed."""
        self.briefs = dict(done)
        self.fault: str | None = None
        self._run = run
        self._lock = threading.Lock()
        self._closed = False
        self._ahead: set[Key] = set()
        try:
            self.folder = folder or layout.new_folder(root)
            run.id = self.folder.name
            if not folder:
                runs.write_sources(self.folder, sources)
            with (self.folder / layout.WRITTEN).open("a", encoding="ascii") as written:
                written.writelines(f"{json.dumps(name)}\n" for name in sources.outputs)
            # Written as unfinished now, in case the process dies.
            runs.write_run(self.folder, run)
            self.journal = self.folder / layout.SPENDING
            self.journal.touch()
            self.ledger = Ledger(None, str(self.journal))
            stored = runs.read_briefs(self.folder)
            self._dropped = {key: brief for key, brief in stored.items() if key not in done}
            # The journal lacks what a remote worker, or the first release, has spent.
            self.ledger.add(spend(stored.values()).beyond(self.ledger.spent()))
            self._rows = runs.RowWriter(self.folder)
            if folder:
                self._rows.keep_only(set(done))
        except OSError as error:
            raise _unwritable(root / layout.RESULTS, error) from None

    def record(self, brief: Brief, row: str, ahead: bool = False) -> None:
        """Keep the worse of two results. One that ran ``ahead`` is replaced by pytest's own."""
        with self._lock:
            key = brief.key
            earlier = None if key in self._ahead else self.briefs.get(key)
            if ahead and key in self.briefs:
                return
            (self._ahead.add if ahead else self._ahead.discard)(key)
            if self._closed or (earlier and not is_worse(brief.outcome, earlier.outcome)):
                return
            if (dropped := self._dropped.get(key)) and (dropped.tokens or dropped.cost):
                # A case that runs again keeps what it spent before the resume.
                tokens, cost = spend([dropped, brief])
                brief = dataclasses.replace(brief, tokens=tokens, cost=cost)
                row = storage.encode(json.loads(row) | {"tokens": tokens, "cost": cost})
            self.briefs[key] = brief
            try:
                if not self.fault:
                    self._rows.append(key, row)
            except OSError as error:
                self._note(error)

    def snapshot(self) -> list[Brief]:
        with self._lock:
            return list(self.briefs.values())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            other = self.ledger.spent().beyond(spend(self.briefs.values()))
            self._run.other_tokens, self._run.other_cost = other
            try:
                self._rows.close()
            except OSError as error:
                self._note(error)

    def write_run(self) -> None:
        with self.writing():
            runs.write_run(self.folder, self._run)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """A failure to write to the run's folder becomes its `fault`."""
        try:
            yield
        except OSError as error:
            self._note(error)

    def _note(self, error: OSError) -> None:
        self.fault = self.fault or f"cannot write the results: {error.strerror}"


def resume(
    folder: Path,
    run: Run,
    suite: Suite,
    baseline: str | None,
    trials: Trials | None,
    seed: int | None,
) -> dict[Key, Brief]:
    """Make ``run`` continue the one in the folder, and give the results that it already has.

    ``baseline``, ``trials`` and ``seed`` are this session's options, or None if not given.
    """
    earlier = runs.read_run(folder)
    remedy = "start again without --agentsuite-resume"
    if not (change := difference(earlier, run)):
        if (edited := changed_since(suite, earlier, folder)) is None:
            raise SuiteError(
                f"cannot resume {folder.name}: it has no record of its uncommitted files, so its "
                f"results cannot be checked; {remedy}"
            )
        if edited.names:
            change = f"the agents' code, or what it uses: {some(edited.names, 3)}"
    if change:
        raise SuiteError(
            f"cannot resume {folder.name}: there is a change in {change}; undo that, or {remedy}"
        )
    old_shard, shard = (each.shard and "{}/{}".format(*each.shard) for each in (earlier, run))
    for option, was, given in (
        ("--baseline", earlier.baseline and earlier.baseline.name, baseline),
        ("--save-baseline", earlier.save_as, run.save_as),
        ("--agentsuite-shard", old_shard, shard),
        ("--agentsuite-confirm", earlier.confirm or None, run.confirm or None),
        ("--agentsuite-replay", earlier.replay, run.replay),
        ("--agentsuite-trials", earlier.trials, trials or earlier.trials),
        ("--agentsuite-seed", earlier.seed, earlier.seed if seed is None else seed),
    ):
        if was != given:
            had = f"no {option}" if was is None else option if was is True else f"{option}={was}"
            raise SuiteError(f"cannot resume {folder.name}: it ran with {had}; give the same")
    run.id, run.seed, run.trials = earlier.id, earlier.seed, earlier.trials
    has_gaps = any(trip.kind in ("unverified", "fault") for trip in earlier.verdict.trips)
    if earlier.verdict.passed or (earlier.finished and not has_gaps):
        raise SuiteError(
            f"{folder.name} has finished, and there is nothing to resume; "
            "run without --agentsuite-resume"
        )
    ledger = Ledger(suite.config.settings.budget, str(folder / layout.SPENDING))
    if (baseline or "").startswith("git:") and (refusal := ledger.refusal()):
        raise SuiteError(
            f"cannot resume {folder.name}: {refusal}, and {baseline} would be run and "
            "paid for again; raise the budget"
        )
    # An error is not an answer, and a skip cost nothing, so those cases run again.
    return {k: b for k, b in runs.read_briefs(folder).items() if b.outcome in ("passed", "failed")}


_SLOW = 0.05
"""Seconds. Reordering cases that are quicker than this would gain nothing."""


def read_durations(cache: Path | None) -> dict[str, float]:
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads((cache / "durations.json").read_bytes()) if cache else {}
        return {name: float(seconds) for name, seconds in stored.items()}
    return {}


def write_durations(cache: Path | None, briefs: Iterable[Brief]) -> None:
    known = read_durations(cache)
    measured = {str(s.key): s.duration * s.tries for s in briefs if s.tries}
    slow = {name: round(took, 2) for name, took in (known | measured).items() if took >= _SLOW}
    if cache and slow != known:
        # No lock: a damaged file is read as empty, which only changes the order of the cases.
        with contextlib.suppress(OSError):
            (cache / "durations.json").write_text(storage.encode(slow), "ascii")
