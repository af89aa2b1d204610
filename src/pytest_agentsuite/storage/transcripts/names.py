"""What reading and writing transcripts share: the names of the files, and their fingerprints."""

import hashlib
import json
import re
from typing import Any, NamedTuple

from pytest_agentsuite.records.result import Key, Result
from pytest_agentsuite.records.values import digest

FORMAT = 1
SHARED, PENDING = "_shared", "_pending"
"""Folders that no agent can have. A file is pending until its baseline has been written."""
SHARED_NAME = r"(?:text|tools|form)-[0-9a-f]{12}"


class Transcript(NamedTuple):
    result: Result
    versions: dict[str, str]
    """The agent's own, when this was recorded."""


def file_of(key: Key) -> str:
    return f"{safe_name(key.agent)}/{safe_name(key.case)}.json"


def safe_name(name: str) -> str:
    """A file name that no other name has, also where case is ignored, and that Windows allows."""
    is_device = re.match(r"(con|prn|aux|nul|com\d|lpt\d)$", name)
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name) and not is_device:
        return name
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[:48].strip("-")
    return f"{words or 'x'}+{digest(name)}"


def fingerprint(data: Any) -> str:
    """It ignores a file's layout and line ends. The order of keys counts, as it does to a model."""
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def shared_in(content: bytes) -> set[str]:
    """The shared files that a transcript names. This also works on a damaged one."""
    found = re.findall(rf'(?<!\\)"@({SHARED_NAME})'.encode(), content)
    return {name.decode() for name in found}
