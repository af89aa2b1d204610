"""Deleting old runs, for ``keep_runs``."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_agentsuite import storage
from pytest_agentsuite.storage import layout
from pytest_agentsuite.storage.baselines import Shelf
from pytest_agentsuite.storage.layout import MERGED, RUN
from pytest_agentsuite.storage.runs import DAMAGE, FORMAT


def prune(shelf: Shelf, keep: int) -> None:
    """The newest runs stay, and those that are still needed."""
    results, heads = shelf.root / layout.RESULTS, {}
    for path in results.glob(f"*/{RUN}"):
        with contextlib.suppress(*DAMAGE):
            heads[path.parent.name] = _head(path)
    newest = sorted(name for name in heads if name.startswith("run-"))[-keep:]
    if not newest:
        return
    # The run of a git:REF starts first, so a newer one may belong to a run that is not stored yet.
    kept = {name for name in heads if name[4:] >= newest[0][4:]}
    kept |= {name for name, head in heads.items() if head["waits"]}
    kept |= {name for name in heads if is_in_use(results / name)}
    kept |= {heads[name]["against"] for name in kept}
    kept.update(_saved_runs(shelf, [file for head in heads.values() for file in head["files"]]))
    for name in heads.keys() - kept:
        with contextlib.suppress(OSError):
            if all(layout.is_run_file(child) for child in os.listdir(results / name)):
                shutil.rmtree(results / name)


def is_in_use(folder: Path) -> bool:
    """A session locks its run's folder. If the lock cannot be tested, we assume that it is held."""
    with contextlib.suppress(OSError), storage.locked(folder, wait=False) as taken:
        return not taken
    return True


def _head(path: Path) -> dict[str, Any]:
    """What `prune` needs from a ``run.json``. Raises unless we wrote it, into this folder."""
    folder, data = path.parent, json.loads(path.read_bytes())
    ours = data["format"] == FORMAT and data["id"] == folder.name and layout.began(folder.name)
    if not ours or folder.is_symlink():
        raise ValueError(path)
    against = data["baseline"] or {"run": None, "source": None}
    is_shard = data["shard"] and folder.name.startswith("run-")
    return {
        "waits": is_shard and not (folder / MERGED).exists(),
        "against": against["run"],
        "files": [str(name) for name in (data["save_as"], against["source"]) if name],
    }


def _saved_runs(shelf: Shelf, names: list[str]) -> Iterator[str]:
    """The runs that baselines name. A text search also finds them in a damaged baseline."""
    paths = {folder / name for name in names for folder in (shelf.root, shelf.cwd)}
    paths.update(shelf.root.glob("*.json"))
    for folder, folders, files in os.walk(shelf.root / layout.BASELINES):
        folders[:] = [name for name in folders if not name.endswith(storage.TRANSCRIPTS)]
        paths.update(Path(folder, name) for name in files if name.endswith(".json"))
    paths.update(shelf.root.glob(".pytest_cache/d/agentsuite-*/*"))
    paths.update(shelf.cache.glob("*") if shelf.cache else ())
    for path in filter(os.path.isfile, paths):
        with path.open(encoding="latin-1") as file:
            yield from re.findall(r'"run":\s*"([^"]+)"', file.read(1 << 23))
