"""What an environment installs from this machine, which is part of its definition."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from pytest_agentsuite.records.values import digest
from pytest_agentsuite.system.workspace import fingerprints

_INCLUDE = re.compile(r"\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)").match
_BUILT = re.compile(r"^(build|dist|\.eggs|\.tox|\.venv)/|\.egg-info/").search


def local_paths(lines: Iterable[str], folder: Path) -> dict[str, Path]:
    """The files and folders that requirements name, also through those that they include."""
    found: dict[str, Path] = {}
    included, waiting = set[str](), [(line, "") for line in lines]
    while waiting:
        line, within = waiting.pop()
        if include := _INCLUDE(line):
            # Only an included file is looked for beside the one that names it.
            name = os.path.join(within, include[1])
            if os.path.isfile(path := folder / name) and os.path.realpath(path) not in included:
                included.add(os.path.realpath(path))
                found[name] = path
                text = path.read_text(encoding="utf-8-sig", errors="replace")
                waiting += [(inner, os.path.dirname(name)) for inner in text.splitlines()]
            continue
        for word in re.split(r"[\s\[=@;]+", re.sub(r"(^|\s)#.*", "", line)):
            path = folder / unquote(re.sub(r"^file:(//)?", "", word))
            is_path = word.startswith(".") or "/" in word
            if os.path.isfile(path) or (is_path and os.path.isdir(path)):
                found[word] = path
    return dict(sorted(found.items()))


def content_of(path: Path) -> str:
    """A fingerprint. Building a package leaves files in its folder, and those do not count."""
    if not path.is_dir():
        return digest(path.read_bytes())
    return digest({name: it for name, it in fingerprints(path).items() if not _BUILT(name)})


def installs_for_all(command: Sequence[str]) -> bool:
    """Whether it has pip change the Python that we run on."""
    text = " ".join(command)
    ours = re.search(r"(^(python3? -m )?|\{python\} -m )pip3?( -\S+)* (un)?install\b", text)
    return bool(ours) and not re.search(r"\s(-t|--target|--prefix|--root|--python)\b", text)
