"""Baselines and runs on disk. This file has what they share: atomic writes, locks and JSON."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

TRANSCRIPTS = ".transcripts"
"""How the name of a baseline's folder of transcripts ends."""

encode = json.JSONEncoder(allow_nan=False).encode
"""ASCII only: a lone surrogate in an answer must not stop a file from being written."""


def folder_of(baseline: Path) -> Path:
    """Where a baseline's transcripts lie. A link to a baseline shares them."""
    path = Path(os.path.realpath(baseline))
    stem = path.name[:-5] if path.name.lower().endswith(".json") else path.name
    return path.with_name(stem + TRANSCRIPTS)


def holds_transcripts(folder: Path) -> bool:
    """Whether it is the folder beside a baseline, whose files are neither cases nor sources."""
    stem = folder.name.removesuffix(TRANSCRIPTS)
    return stem != folder.name and folder.with_name(f"{stem}.json").is_file()


def replace(
    path: Path, chunks: Iterable[bytes], *, durable: bool = False, follow: bool = True
) -> None:
    """Write a file so that a reader sees either all of the old content or all of the new.

    The caller must be the only writer: it owns the folder, or has `locked` it. With ``follow``,
    a link stays and its target is written.
    """
    path = Path(os.path.realpath(path)) if follow else path
    # Always the same name, so that the next write removes a draft that a killed run left.
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.writelines(chunks)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock a folder against other processes. Gives whether the lock was taken.

    The lock is on the folder itself, so it leaves no file behind and ends with the process.
    Windows cannot open a folder, so nothing is locked there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield False
        return
    from filelock import lock_descriptor  # Most runs take no lock, and need not import it.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield lock_descriptor(descriptor, blocking=wait)
    finally:
        os.close(descriptor)


def check_writable(folder: Path) -> None:
    """Raise `OSError` if no file could be written there. The folder need not exist yet."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
        probe.write(b"x")


def document(head: Mapping[str, Any], lists: Mapping[str, Iterable[Any]]) -> Iterator[bytes]:
    """A JSON object: the head indented, then lists with one item a line, which diffs well."""
    yield json.dumps(head, indent=2).removesuffix("\n}").encode()
    for name, items in lists.items():
        yield f',\n  "{name}": ['.encode()
        separator = "\n"
        for item in items:
            yield f"{separator}    {encode(item)}".encode()
            separator = ",\n"
        yield b"\n  ]"
    yield b"\n}\n"
