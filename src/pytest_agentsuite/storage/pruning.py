"""Deleting old runs, for ``keep_runs``."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_agentsuite.storage import files, runs
from pytest_agentsuite.storage.baselines import Shelf


def prune(shelf: Shelf, keep: int) -> None:
    """Keep the newest runs, and those still needed. A folder that cannot be deleted stays."""
    results, heads = shelf.root / "results", {}
    for path in results.glob(f"*/{runs.RUN}"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            heads[path.parent.name] = _head(path)
    newest = sorted(name for name in heads if name.startswith("run-"))[-keep:]
    if not newest:
        return
    # An old side starts before its run, so a later one may belong to a run yet to be stored.
    kept = {name for name in heads if name[4:] >= newest[0][4:]}
    kept |= {name for name, head in heads.items() if head["waits"]}
    kept |= {name for name in heads if _is_in_use(results / name)}
    kept |= {heads[name]["against"] for name in kept}
    kept.update(_saved_runs(shelf, [file for head in heads.values() for file in head["files"]]))
    for name in heads.keys() - kept:
        with contextlib.suppress(OSError):
            if all(runs.is_our_file(child) for child in os.listdir(results / name)):
                shutil.rmtree(results / name)


def _is_in_use(folder: Path) -> bool:
    """A session locks its run's folder. If the lock cannot be tested, we assume that it is held."""
    with contextlib.suppress(OSError), files.locked(folder, wait=False) as taken:
        return not taken
    return True


def _head(path: Path) -> dict[str, Any]:
    """Raises unless the file is that of a run of ours, in the folder that we made for it."""
    folder, data = path.parent, json.loads(path.read_bytes())
    ours = data["format"] == runs.FORMAT and data["id"] == folder.name and runs.began(folder.name)
    if not ours or folder.is_symlink():
        raise ValueError(path)
    against = data["baseline"] or {"run": None, "source": None}
    is_shard = data["shard"] and folder.name.startswith("run-")
    return {
        "waits": is_shard and not (folder / runs.MERGED).exists(),
        "against": against["run"],
        "files": [str(name) for name in (data["save_as"], against["source"]) if name],
    }


def _saved_runs(shelf: Shelf, names: list[str]) -> Iterator[str]:
    """The runs that baselines name. By a search, so that a damaged baseline protects its run."""
    paths = {folder / name for name in names for folder in (shelf.root, shelf.cwd)}
    paths.update(shelf.root.glob("*.json"), (shelf.root / "baselines").rglob("*.json"))
    paths.update(shelf.root.glob(".pytest_cache/d/agentsuite-*/*"))
    paths.update(shelf.cache.glob("*") if shelf.cache else ())
    for path in filter(os.path.isfile, paths):
        with path.open(encoding="latin-1") as file:
            yield from re.findall(r'"run":\s*"([^"]+)"', file.read(1 << 23))
