"""The transcripts beside a baseline. This file finds and verifies them.

``X.transcripts/`` has a file for each agent and case, and the files that they share. The baseline
holds the fingerprint of each, so a file that was edited, or is of another save, is never used.
"""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError, describe
from pytest_agentsuite.records.result import Key, Result
from pytest_agentsuite.records.run import Baseline, Entry
from pytest_agentsuite.storage.formats import RESOLVE, check_format
from pytest_agentsuite.storage.transcripts.names import (
    FORMAT,
    PENDING,
    SHARED,
    Transcript,
    file_of,
    fingerprint,
    safe_name,
    shared_in,
)

_REMEDY = "restore the folder from version control, or save the baseline again"

Read = Callable[[str], bytes | None]
"""Gives the content of a file, by its path in the folder. None if there is no such file."""


@dataclass
class OnDisk:
    folder: Path

    def __call__(self, name: str) -> bytes | None:
        if not self.has(name):
            return None
        with open(os.path.join(self.folder, name), "rb") as file:
            return file.read(16 * limits.FILE_BYTES)

    def has(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self.folder, name))

    def count(self, subfolder: str) -> int:
        try:
            return len(os.listdir(self.folder / subfolder))
        except OSError:
            return 0


@dataclass
class Stored:
    """A baseline's `Transcripts`. No file is read before it is asked for."""

    entries: dict[Key, Entry]
    fingerprints: dict[Key, str]
    texts: dict[str, str]
    read: Read
    place: str
    """The folder, as messages name it."""
    _shared: dict[str, tuple[bytes, Any]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, baseline: Baseline, read: Read, place: str) -> "Stored":
        return cls(baseline.entries, baseline.fingerprints, baseline.texts, read, place)

    def get(self, key: Key) -> Result | None:
        return self.transcript(key).result if key in self.fingerprints else None

    def text(self, version: str) -> str | None:
        return self._value(self.texts[version]) if version in self.texts else None

    def transcript(self, key: Key) -> Transcript:
        from pytest_agentsuite.storage.transcripts.document import decode

        data, entry, shown = self.file(key)[1], self.entries[key], f"{self.place}/{file_of(key)}"
        try:
            check_format({"format": data["transcript"]}, shown, FORMAT)
            of = Key(data["case"], data["agent"]), data["outcome"], data["definition"]
            if of != (key, entry.outcome, entry.definition):
                raise SuiteError(
                    f"{shown}: is of another save than the baseline's entry; {_REMEDY}"
                )
            return decode(data, entry, self._value)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise SuiteError(f"{shown}: is damaged ({describe(error)}); {_REMEDY}") from None

    def file(self, key: Key) -> tuple[bytes, Any]:
        """A case's file, and its data. A save that was killed may have left it pending."""
        expected = self.fingerprints[key]
        try:
            return self.verified(file_of(key), expected)
        except SuiteError:
            with contextlib.suppress(SuiteError):
                return self.verified(f"{PENDING}/{expected}.json", expected)
            raise

    def shared(self, name: str) -> tuple[bytes, Any]:
        if name not in self._shared:
            self._shared[name] = self.verified(f"{SHARED}/{name}.json", name[-12:])
        return self._shared[name]

    def _value(self, name: str) -> Any:
        data = self.shared(name)[1]
        return "\n".join(data) if name.startswith("text") else data

    def verified(self, name: str, expected: str) -> tuple[bytes, Any]:
        content, remedy = None, _REMEDY
        try:
            if (content := self.read(name)) is None:
                problem = "is missing"
            elif fingerprint(data := json.loads(content)) == expected:
                return content, data
            else:
                problem = "was edited, or is of another save"
        except OSError as error:
            problem = f"cannot be read ({error.strerror})"
        except (ValueError, RecursionError):
            problem = "is damaged (it is not JSON)"
            if re.search(rb"(?m)^<<<<<<< ", content or b""):
                problem, remedy = "holds a merge conflict", f"{RESOLVE}, or save the baseline again"
        raise SuiteError(f"{self.place}/{name}: {problem}; {remedy}")

    def absent(self) -> list[str]:
        """The files that seem not to have been committed, as after ``git commit -a``.

        Every gate asks, so this counts an agent's files, and reads only one of them.
        """
        if not isinstance(disk := self.read, OnDisk):
            return []
        by_agent: dict[str, list[Key]] = defaultdict(list)
        for key in self.fingerprints:
            by_agent[key.agent].append(key)
        names, shared = [], set(self.texts.values())
        for agent, keys in by_agent.items():
            if disk.count(safe_name(agent)) < len(keys):
                placed = (k for k in keys if not disk.has(f"{PENDING}/{self.fingerprints[k]}.json"))
                names += [*map(file_of, placed)]
            with contextlib.suppress(SuiteError):
                shared |= shared_in(self.file(keys[0])[0])
        names += [f"{SHARED}/{name}.json" for name in sorted(shared)]
        return [name for name in names if not disk.has(name)]

    def packed(self) -> "Stored":
        """A copy that holds its files, for a worker on another machine."""
        files: dict[str, bytes] = {}
        shared = set(self.texts.values())

        def take(name: str) -> None:
            with contextlib.suppress(OSError):
                if (content := self.read(name)) is not None:
                    files[name] = content
                    shared.update(shared_in(content))

        for key, expected in self.fingerprints.items():
            take(file_of(key))
            take(f"{PENDING}/{expected}.json")
        for name in sorted(shared):
            take(f"{SHARED}/{name}.json")
        return Stored(self.entries, self.fingerprints, self.texts, files.get, self.place)
