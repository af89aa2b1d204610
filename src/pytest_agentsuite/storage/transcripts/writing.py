"""Writing a baseline's transcripts, so that a kill leaves the old ones or the new ones.

New files wait under their fingerprints. Replacing the baseline then commits the save, and only
after that do they take their names. A reader looks in both places, and any later save tidies.
"""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite import storage
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.records.run import Baseline, Transcripts
from pytest_agentsuite.redact import MASK
from pytest_agentsuite.storage.transcripts import OnDisk, Stored
from pytest_agentsuite.storage.transcripts.document import encode, laid_out
from pytest_agentsuite.storage.transcripts.names import (
    PENDING,
    SHARED,
    SHARED_NAME,
    Transcript,
    file_of,
    fingerprint,
    shared_in,
)
from pytest_agentsuite.storage.transcripts.references import Prompts, shared_file


class Origins(NamedTuple):
    """Where the transcripts of a baseline that is being written come from."""

    of: Callable[[Key], Stored | Transcript | None]
    """For each entry: the transcripts that hold its own, or a new one, or None to keep none."""
    texts: Sequence[Transcripts] = ()
    """Those that may have the text of a version."""


class Writer:
    """Writes to one folder. The caller holds the lock of its baseline."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._disk = Stored({}, {}, {}, OnDisk(folder), "")
        self._sound: set[str] = set()
        """The shared files that are known to be there and right."""
        self._written: set[str] = set()
        self._made: set[str] = set()

    def stage(self, baseline: Baseline, origins: Origins) -> None:
        """Write the files that the baseline needs, and list them in it. The old ones stay."""
        fingerprints, texts = {}, {}
        prompts: dict[str, Prompts] = defaultdict(Prompts)
        for key in baseline.entries:
            origin = origins.of(key)
            if isinstance(origin, Transcript):
                if attempt := origin.result.shown:
                    data, files = encode(
                        origin.result, attempt, origin.versions, prompts[key.agent]
                    )
                    for name, shared in files.items():
                        self._share(name, shared)
                    fingerprints[key] = self._put(key, fingerprint(data), laid_out(data))
            elif origin and key in origin.fingerprints:
                fingerprints[key] = origin.fingerprints[key]
                if origin.read != self._disk.read:
                    self._copy(key, origin)
        for version in _versions(baseline):
            if file := self._text(version, origins.texts):
                texts[version] = file
        baseline.fingerprints, baseline.texts = fingerprints, texts

    def _copy(self, key: Key, origin: Stored) -> None:
        # A damaged one stays listed in the baseline, so that it is reported when it is needed.
        with contextlib.suppress(SuiteError):
            content, data = origin.file(key)
            self._put(key, origin.fingerprints[key], laid_out(data))
            for name in shared_in(content):
                self._share(name, origin.shared(name)[1])

    def _text(self, version: str, sources: Sequence[Transcripts]) -> str | None:
        """The name of the file with a version's text. A damaged one stays listed."""
        texts, lost = [], None
        for source in sources:
            try:
                texts.append(source.text(version))
            except SuiteError:
                lost = lost or (source.texts[version] if isinstance(source, Stored) else None)
        if not (found := [text for text in texts if text is not None]):
            return lost
        # They differ if a secret was known to one save and not to another.
        name, data = shared_file("text", max(found, key=lambda text: text.count(MASK)))
        self._share(name, data)
        return name

    def _put(self, key: Key, expected: str, content: bytes) -> str:
        if not self._holds(file_of(key), expected):
            self._made_folder(file_of(key).partition("/")[0])  # Fail now, and not after the commit.
            self._write(PENDING, expected, content)
            self._written.add(expected)
        return expected

    def _share(self, name: str, data: Any) -> None:
        if name not in self._sound and not self._holds(f"{SHARED}/{name}.json", name[-12:]):
            self._write(SHARED, name, laid_out(data))
        self._sound.add(name)

    def _holds(self, name: str, expected: str) -> bool:
        try:
            self._disk.verified(name, expected)
        except SuiteError:
            return False
        return True

    def _write(self, folder: str, name: str, content: bytes) -> None:
        storage.replace(self._made_folder(folder) / f"{name}.json", [content], follow=False)

    def _made_folder(self, name: str) -> Path:
        path = self._folder / name
        if name not in self._made:
            if path.is_symlink():  # A checkout must not lead a save to write somewhere else.
                raise OSError(0, "there is a link", str(path))
            path.mkdir(parents=True, exist_ok=True)
            self._made.add(name)
        return path

    def settle(self, baseline: Baseline, replaced: Baseline | None = None) -> None:
        """Give the files of the baseline on disk their names, and delete our others."""
        pending = set(self._names(PENDING))
        for key, expected in baseline.fingerprints.items() if pending else ():
            name = f"{PENDING}/{expected}.json"
            if name in pending and (expected in self._written or self._holds(name, expected)):
                agent, file = file_of(key).split("/")
                os.replace(os.path.join(self._folder, name), self._made_folder(agent) / file)
        wanted = set(map(file_of, baseline.fingerprints))
        listed = set(map(file_of, replaced.fingerprints)) if replaced else set()
        folders = sorted(os.listdir(self._folder)) if self._folder.is_dir() else []
        unused = {}
        for name in (name for folder in folders for name in self._names(folder)):
            if shared := re.fullmatch(rf"{SHARED}/({SHARED_NAME})\.json", name):
                unused[shared[1]] = name
            elif name not in wanted and (name in listed or self._is_ours(name)):
                (self._folder / name).unlink()
        for used in baseline.texts.values():
            unused.pop(used, None)
        for name in wanted:
            for used in shared_in(self._disk.read(name) or b"") if unused else ():
                unused.pop(used, None)
        for name in unused.values():
            (self._folder / name).unlink()
        for path in (*(self._folder / name for name in folders), self._folder):
            with contextlib.suppress(OSError):
                path.rmdir()  # Only if it is empty.

    def _names(self, folder: str) -> list[str]:
        path = self._folder / folder
        if path.is_symlink() or not path.is_dir():
            return []
        with os.scandir(path) as found:
            return [f"{folder}/{file.name}" for file in found if file.is_file()]

    def _is_ours(self, name: str) -> bool:
        """Whether a save left it here. A copy that the user made has another name."""
        drafts = rf"{SHARED}/\.{SHARED_NAME}\.json\.tmp|{PENDING}/\.?[0-9a-f]{{12}}\.json(\.tmp)?"
        if re.fullmatch(drafts, name):
            return True
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            data = json.loads(self._disk.read(name) or b"") if name.endswith(".json") else {}
            return "transcript" in data and file_of(Key(data["case"], data["agent"])) == name
        return False


def _versions(baseline: Baseline) -> Iterator[str]:
    """Those that are fingerprints, and so may have a text."""
    found = {value for of in baseline.versions.agents.values() for value in of.values()}
    for setups in {entry.setups for entry in baseline.entries.values()}:
        found.update(value for setup in setups for value in (setup.prompt, setup.tools))
    return filter(re.compile("[0-9a-f]{12}").fullmatch, sorted(found))
