"""Reading and saving baselines, in the pytest cache and as files to commit."""

import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pytest_agentsuite import limits, storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.gate.saving import Saved, updated
from pytest_agentsuite.parsing.text import decode, read_bytes
from pytest_agentsuite.records.run import Baseline, Run, Transcripts
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.storage import folder_of, layout
from pytest_agentsuite.storage.baseline_file import Conflict, decode_baseline, encode_baseline
from pytest_agentsuite.storage.formats import NewerFormat
from pytest_agentsuite.wording import some

if TYPE_CHECKING:
    from pytest_agentsuite.storage.transcripts import Stored
    from pytest_agentsuite.storage.transcripts.writing import Origins

_NOT_A_NAME = re.compile(r"\.\.|^/|/$|[\\:\x00-\x1f]")


@dataclass
class Shelf:
    """The baselines of one suite. Each is known by a name, or by a path that ends in ``.json``."""

    root: Path
    cwd: Path
    cache: Path | None
    """This suite's folder in the pytest cache, if there is a cache that can be written."""

    def read(self, name: str) -> Baseline:
        path = self._places(name, reading=True)[0]
        if not path.exists():
            raise SuiteError(self._absence(name, path))
        return self._read(name, path)

    def check_writable(self, name: str) -> Baseline | None:
        """Raise before the run if `save` would raise after it. Gives the existing baseline."""
        path = self._places(name)[0]
        try:
            storage.check_writable(Path(os.path.realpath(path)).parent)
        except OSError as error:
            raise SuiteError(
                f"cannot write {self._shown(path)}: {error.strerror}; "
                "make its folder writable, or save the baseline elsewhere"
            ) from None
        return self._existing(name, path, whole=True)

    def save(
        self,
        name: str,
        update: Callable[[Baseline | None], Baseline],
        *,
        whole: bool,
        origins: Callable[[], "Origins"] | None = None,
    ) -> list[str]:
        """Replace the baseline by ``update(existing)``, and say where it was written.

        A corrupt baseline counts as absent if the update comes from a ``whole`` run. ``origins``
        is called after ``update``. Without it, the baseline keeps no transcripts.
        """
        from pytest_agentsuite.storage.transcripts.writing import Origins

        first, *copies = self._places(name)
        try:
            with storage.locked(first.parent):
                baseline = update(existing := self._existing(name, first, whole=whole))
                own = existing if existing and existing.source == self._label(first) else None
                write_baseline(first, baseline, origins() if origins else None, own)
                written = [self._label(first)]
                kept = _transcripts(baseline, first, self.root)
                for copy in copies:
                    # The committed file is the one that is read, so a failed copy does no harm.
                    with contextlib.suppress(OSError), storage.locked(copy.parent):
                        same = Origins(lambda _: kept, [kept])
                        write_baseline(copy, replace(baseline), same, self._readable(name, copy))
                        written.append(self._label(copy))
        except OSError as error:
            where = f" at {error.filename}" if storage.TRANSCRIPTS in str(error.filename) else ""
            raise SuiteError(
                f"cannot write {self._shown(first)}: {error.strerror}{where}; it is unchanged. "
                'Fix that, then save this run with "agentsuite accept"'
            ) from None
        return written

    def elsewhere(self, *names: str | None) -> list[Path]:
        """The folders outside ``baselines/`` that may hold these baselines' transcripts."""
        paths = (self._places(name)[0] for name in names if name and layout.is_baseline_path(name))
        folders = [
            p for p in map(folder_of, paths) if self.root / layout.BASELINES not in p.parents
        ]
        return [*folders, *([self.cache] if self.cache else [])]

    def _places(self, name: str, *, reading: bool = False) -> list[Path]:
        """The files that a name stands for. The first is the one that is read."""
        if layout.is_baseline_path(name):
            here, at_root = self.cwd / name, self.root / name
            ours = at_root.exists() or Path(name).parts[0] == layout.BASELINES
            return [at_root if ours and not here.exists() else here]
        if not name or _NOT_A_NAME.search(name):
            raise SuiteError(
                f'"{name}" cannot name a baseline; use a git branch name, or a path ending in .json'
            )
        committed = self.root / layout.BASELINES / f"{name}.json"
        places = [committed] if os.path.lexists(committed) else []
        if self.cache:
            places.append(self.cache / _cached_name(name))
        if not places and not reading:
            raise SuiteError(
                f'there is no pytest cache to keep the baseline "{name}" in; '
                f"save it as a file with --save-baseline=baselines/{name}.json"
            )
        return places or [committed]

    def _existing(self, name: str, path: Path, *, whole: bool) -> Baseline | None:
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            # A new committed file starts from the cached baseline that it will hide.
            committed = self.root / layout.BASELINES
            if self.cache and path.is_relative_to(committed):
                cached = self.cache / _cached_name(path.relative_to(committed).as_posix()[:-5])
                return self._existing(name, cached, whole=whole)
            return None
        try:
            return self._read(name, path)
        except SuiteError as error:
            if (
                whole
                and not isinstance(error, NewerFormat | Conflict)
                and self._looks_like_ours(path)
            ):
                return None
            raise

    def _readable(self, name: str, path: Path) -> Baseline | None:
        try:
            return self._read(name, path)
        except SuiteError:
            return None

    def _looks_like_ours(self, path: Path) -> bool:
        """Whether it may be overwritten. A mistyped path must not destroy another JSON file."""
        ours = path.parent == self.cache or path.is_relative_to(self.root / layout.BASELINES)
        return path.is_file() and (ours or b'"definition"' in path.read_bytes())

    def _read(self, name: str, path: Path) -> Baseline:
        shown = self._shown(path)
        text = decode(read_bytes(path, shown, 8 * limits.FILE_BYTES), shown, fallback="utf-8")
        baseline = decode_baseline(text, shown)
        baseline.name, baseline.source = name, self._label(path)
        if baseline.fingerprints or baseline.texts:
            baseline.transcripts = _transcripts(baseline, path, self.root)
        return baseline

    def _absence(self, name: str, path: Path) -> str:
        if layout.is_baseline_path(name):
            shown = self._shown(path)
            return f"there is no baseline at {shown}; record it with --save-baseline={name}"
        folder = self.root / layout.BASELINES
        names = (path.relative_to(folder).as_posix() for path in folder.rglob("*.json"))
        others = sorted(name[:-5] for name in names if f"{storage.TRANSCRIPTS}/" not in name)
        return (
            f'there is no baseline "{name}", in the pytest cache or at baselines/{name}.json'
            + (f" (there is {', '.join(others[:5])})" if others else "")
            + f"; record it with --save-baseline={name}. In CI the cache starts empty: "
            f"use --save-baseline=baselines/{name}.json once, and commit that file"
        )

    def _label(self, path: Path) -> str:
        return "pytest cache" if path.parent == self.cache else self._shown(path)

    def _shown(self, path: Path) -> str:
        return _shown(path, self.root)


def absent_transcripts(baseline: Baseline) -> list[str]:
    """A warning, if a baseline that was read from a shelf has lost some of its files."""
    stored = cast("Stored | None", baseline.transcripts)
    if not (stored and (names := stored.absent())):
        return []
    remedy = "commit the whole folder, or save the baseline again"
    return [f"{stored.place} lacks {some(names, 3)}; {remedy}"]


def _shown(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _transcripts(baseline: Baseline, path: Path, root: Path) -> "Stored":
    from pytest_agentsuite.storage.transcripts import OnDisk, Stored

    folder = folder_of(path)
    return Stored.of(baseline, OnDisk(folder), _shown(folder, Path(os.path.realpath(root))))


def write_baseline(
    path: Path, baseline: Baseline, origins: "Origins | None", existing: Baseline | None = None
) -> None:
    """Write a baseline and its transcripts. The caller has `locked` its folder.

    If it says no more than the ``existing`` one in that file, the file is left as it is.
    """
    from pytest_agentsuite.storage.transcripts.writing import Origins, Writer

    writer = Writer(folder_of(path))
    try:
        writer.stage(baseline, origins or Origins(lambda _: None))
        if existing and _says_the_same(baseline, existing):
            baseline.run, baseline.versions = existing.run, existing.versions
        else:
            storage.replace(path, encode_baseline(baseline), durable=True)
    except OSError:
        with contextlib.suppress(OSError):
            if existing or not path.exists():
                writer.settle(existing or Baseline({}, baseline.versions))
        raise
    with contextlib.suppress(OSError):  # The save is made, and the next one tidies.
        writer.settle(baseline, existing)


def _says_the_same(new: Baseline, old: Baseline) -> bool:
    """Whether they differ only in when, where and by which release they were saved."""
    versions = replace(old.versions, agents=new.versions.agents, watched=new.versions.watched)
    if versions != old.versions:
        return False
    stamped = replace(new, run=old.run, versions=old.versions)
    return b"".join(encode_baseline(stamped)) == b"".join(encode_baseline(old))


def _cached_name(name: str) -> str:
    """A file name. The hash keeps "feat/x" apart from "feat_x", and "Main" from "main"."""
    return f"{re.sub(r'[^A-Za-z0-9-]', '_', name)[:60]}-{digest(name)}"


class NoPass(SuiteError):
    """The baseline would hold no pass. That is a red run, and not a usage error."""


def save_run(
    shelf: Shelf,
    name: str,
    run: Run,
    gated: Baseline | None = None,
    *,
    late: bool = False,
    answers: Transcripts | None = None,
    source: Baseline | None = None,
) -> tuple[Saved, list[str]]:
    """Save a concluded run into the named baseline. Gives what changed, and where it is.

    A new baseline starts from the one that the run was ``gated`` against, so that a partial run
    loses none of its passes. ``answers`` has the run's results and the texts of its versions.
    ``source`` is the baseline on disk that ``gated`` was taken from, for its transcripts.
    """
    start = gated if gated and gated.against.is_stored else None
    outcome: list[Saved] = []
    earlier = [one for one in (source, gated) if one]

    def update(existing: Baseline | None) -> Baseline:
        earlier[:0] = [existing] if existing else []
        outcome.append(updated(existing or start, run, late=late))
        if not outcome[0].passes:
            raise NoPass(
                "it would hold no pass, and so could never catch anything; "
                "fix the agent or its setup"
            )
        return outcome[0].baseline

    def origins() -> "Origins":
        from pytest_agentsuite.storage.transcripts import choosing

        return choosing.origins(outcome[0], run, answers, earlier)

    whole = not run.verdict.partial
    places = shelf.save(name, update, whole=whole, origins=origins if run.transcripts else None)
    return outcome[0], places
