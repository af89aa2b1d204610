"""The files and settings that a run's results depend on, and which of them have changed since.

The commit identifies the files that git tracks and finds unchanged. Other files are hashed,
unless they look like something that a run leaves behind.
"""

import contextlib
import importlib.util
import itertools
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.placeholders import fill_text
from pytest_agentsuite.records.run import Run
from pytest_agentsuite.records.sources import Sources
from pytest_agentsuite.records.tape import USER
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.storage import holds_transcripts, layout, runs
from pytest_agentsuite.suite.config import expand
from pytest_agentsuite.suite.discovery import MANIFESTS
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.registry import catalog
from pytest_agentsuite.system import git
from pytest_agentsuite.system.git import Status

# These keep start-up short. Files beyond them are checked later, by their modification time.
_MOST_FILES = 2000
_MOST_BYTES = 32 << 20
_LARGE = 1 << 20

is_code = re.compile(
    r"\.(py|[cm]?[jt]sx?|(ba|z)?sh|rb|go|rs|java|kt|cs|c|cpp|h|php|pl|lua|sql|j2|jinja2?|toml|ini)$"
).search
_is_foreign = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|htmlcov|.*\.egg-info|(run|ref)-\d{8}T.*Z"
).fullmatch
_MARKS_OF_A_TOOL = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_in_output_folder = re.compile(
    r"(^|/)(artifacts|build|cache|dist|logs?|out|outputs?|reports|results|shards?[-_\d]*|target"
    r"|te?mp|traces|(test|junit|eval)[-_](results|reports?|output))/"
).search
_OUTPUT = r"(calls|coverage|err|log|out|output|report|results|stderr|stdout)[-_\d]*"
_is_output_file = re.compile(
    r"(\.(log|out|err|tmp|bak|orig|pid|prof|pyc|lcov)|~|-wal|-shm|-journal)$|(^|/)(junit|coverage)[^/]*\.xml$"
    rf"|^(\.\./)*{_OUTPUT}\.\w+$|(^|/){_OUTPUT}$"
).search
_is_local = re.compile(
    r"(?i)://|^/|=/| at 0x|[_.](headers|host|port|key|token|secret|password)(\.|$)"
).search
_SETTING = "the setting "
"""In ``sources.json``, the key of each setting starts with this."""
_NO_EFFECT = ("concurrency", "retries", "requires_env", "paths", "versions")
"""Settings of an agent that change no result, or that the run records elsewhere."""


@dataclass
class Changes:
    """The files and the settings that differ, each sorted."""

    files: list[str]
    settings: list[str]
    """Keys such as ``agents.bot.env``."""

    @property
    def names(self) -> list[str]:
        """All of them, for a message."""
        return [*self.files, *(f"the setting {key}" for key in self.settings)]


def record(suite: Suite, status: Status) -> Sources:
    """Record the files and settings of the run that is starting."""
    agents = [name for name, agent in suite.agents.items() if agent.adapter]
    sources = Sources(time.time(), _settings(suite, agents))
    room = _MOST_BYTES
    for number, (name, tracked) in enumerate(_candidates(suite, status, agents)):
        if not tracked and (number >= _MOST_FILES or room < 0):
            sources.complete = False
            break
        if name is not None:
            sources.files[name], size = _hashed(suite.root / name)
            sources.tracked += [name] * tracked
            room -= size
            if not (size or tracked or is_code(name)) and _is_new(suite.root / name):
                sources.outputs.append(name)
    streams = []
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            streams.append(os.fstat(descriptor))
    for name in sources.files:
        with contextlib.suppress(OSError):
            found = os.stat(suite.root / name)
            sources.outputs += [name for stream in streams if os.path.samestat(found, stream)]
    return sources


def differences(one: Sources, other: Sources) -> Changes:
    """The settings and files in which two runs differ."""
    keys = {key.removeprefix(_SETTING) for key, _ in one.settings.items() ^ other.settings.items()}
    changed = set[str]()
    for a, b in ((one, other), (other, one)):
        changed |= {name for name in a.tracked if name not in b.files}
        for name, content in a.files.items():
            if b.files[name] != content if name in b.files else b.complete and _counts_alone(name):
                changed.add(name)
    return Changes(sorted(changed.difference(one.outputs, other.outputs)), sorted(keys))


def changed_since(suite: Suite, run: Run, folder: Path) -> Changes | None:
    """The settings and files that changed since a stored run. None if we cannot tell."""
    root, commit, agents = suite.root, run.versions.commit, run.versions.agents
    status = git.status(root)
    now = record(suite, status)
    now.settings = _settings(suite, agents)
    before = runs.read_sources(folder)
    if before is None:
        # The first release kept no record. We know only the commit and when the run began.
        began = layout.began(run.id)
        if run.versions.dirty or run.remarks or began is None:
            return None
        before = Sources(began, now.settings, complete=False)
        file = root / suite.config.file
        if (not commit or file in status.changed + status.untracked) and _is_newer(file, began):
            return Changes([suite.config.file], [])
    if commit and commit != status.commit:
        try:
            status.changed += git.changed_between(root, commit, "HEAD")
        except SuiteError:
            return None
    found = {name: tracked for name, tracked in _candidates(suite, status, agents) if name}
    now.tracked = [name for name, tracked in found.items() if tracked]
    now.complete = True
    now.files = dict.fromkeys(found, "") | {name: _hashed(root / name)[0] for name in before.files}
    # The run did not hash large files, nor those past its limits.
    unread = [name for name, content in before.files.items() if content.endswith(" bytes")]
    unread += [] if before.complete else found.keys() - before.files.keys()
    touched = {name for name in unread if _is_newer(root / name, before.began)}
    changes = differences(before, now)
    changes.files = sorted(touched.difference(before.outputs, now.outputs).union(changes.files))
    return changes


class Reach:
    """Tells which changed files a piece of code may use, by the names that it mentions."""

    def __init__(self, suite: Suite, changed: Collection[str]) -> None:
        self._root = root = suite.root
        self._changed = changed
        names = {name for name, _ in _candidates(suite, git.status(root), ()) if name}
        with contextlib.suppress(SuiteError):
            names.update(git.git(root, "ls-files", "-z", ":/").split("\0"))
        self._by_word: dict[str, list[str]] = defaultdict(list)
        for name in {*filter(is_code, names), *changed}:
            path = Path(name)
            # A folder may be read whole, and the name of a data file may be computed.
            words = [*path.parent.parts, path.stem, "" if is_code(name) else path.suffix]
            for word in re.findall(r"\w+", " ".join(words)):
                self._by_word[word].append(name)

    def changed_for(self, text: str) -> list[str]:
        """The changed files that the text names, directly or through the code that it names."""
        words, found, pending = set[str](), set[str](), [text]
        while pending:
            new = set(re.findall(r"\w+", pending.pop())) - words
            words |= new
            for name in {name for word in new for name in self._by_word.get(word, ())} - found:
                found.add(name)
                with contextlib.suppress(OSError):
                    pending += [(self._root / name).read_text("latin-1")] if is_code(name) else []
        return sorted(found.intersection(self._changed))


def _counts_alone(name: str) -> bool:
    """Whether it matters that only one of two runs had this file. Stray top-level data does not."""
    stray = name.startswith("../") or _in_output_folder(name)
    return not stray and bool(is_code(name) or "/" in name)


def _is_newer(path: Path, moment: float) -> bool:
    return os.path.exists(path) and os.path.getmtime(path) > moment


def _is_new(path: Path) -> bool:
    """An empty file that was made just now is a log, as after ``| tee FILE``."""
    return _is_newer(path, time.time() - 10)


def _hashed(path: Path) -> tuple[str, int]:
    """A fingerprint, and how many bytes were read for it."""
    try:
        if path.is_dir():  # A submodule.
            return git.git(path, "rev-parse", "HEAD"), 1
        if not path.is_file():
            return "absent", 0
        if (size := path.stat().st_size) > _LARGE:
            return f"{size} bytes", 1
        return digest(path.read_bytes().replace(b"\r\n", b"\n")), size
    except (OSError, SuiteError):
        return "unreadable", 1


def _candidates(
    suite: Suite, status: Status, agents: Iterable[str]
) -> Iterator[tuple[str | None, bool]]:
    """Each file's name from the root, and whether git tracks it. The likeliest come first.

    A folder or a file that does not count gives None, so that the caller can limit the work.
    """
    root = suite.root
    # Cases and settings have fingerprints of their own.
    apart = {root / layout.RESULTS, root / layout.BASELINES, root / suite.config.file}
    apart |= {p.parent if p.name.lower() in MANIFESTS else p for p in suite.files}
    apart |= {path for path in suite.data if path.is_dir()}
    seen = set[str]()

    def name_of(path: Path) -> str:
        return os.path.relpath(path, root).replace(os.sep, "/")

    for path in status.changed:
        if apart.isdisjoint((path, *path.parents)) and not _is_transcript(path):
            seen.add(str(path))
            yield name_of(path), True
    tops = list(status.untracked)
    for path in _named(suite, agents, status):
        if path.is_dir():
            tops.append(path)
        elif str(path) not in seen and not _is_output_file(name_of(path)):
            seen.add(str(path))
            yield name_of(path), False
    tops = [
        path
        for path in tops
        if apart.isdisjoint(path.parents)
        and not _is_transcript(path)
        and not any(_is_foreign(part) for part in name_of(path).split("/") if part.strip("."))
    ]
    folders: list[Iterable[Path]] = [tops]  # It grows as we go, level by level.
    for path in itertools.chain.from_iterable(folders):
        if path in apart or str(path) in seen:
            continue
        seen.add(str(path))
        if os.path.isdir(path):
            with contextlib.suppress(OSError):
                children = [] if holds_transcripts(path) else sorted(os.listdir(path))
                real = os.path.realpath(path) + os.sep
                if real not in seen and (path == root or _MARKS_OF_A_TOOL.isdisjoint(children)):
                    seen.add(real)
                    folders.append(map(path.joinpath, itertools.filterfalse(_is_foreign, children)))
            yield None, False
        else:
            name = name_of(path)
            is_output = not is_code(name) and (_is_output_file(name) or _in_output_folder(name))
            yield None if is_output else name, False


def _is_transcript(path: Path) -> bool:
    """Of a baseline that lies outside ``baselines/``."""
    return any(map(holds_transcripts, path.parents[:2]))


def _named(suite: Suite, agents: Iterable[str], status: Status) -> Iterator[Path]:
    """The code that the settings run. It may be hidden, built, or outside the project."""
    root = suite.root
    inside = git.top_of(root) if status.commit else root
    for key, value in _typed_settings(suite, agents):
        if key.endswith(".python") and isinstance(value, str):
            with contextlib.suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(re.split(r"[.:]", value)[0])
                if spec and spec.origin and spec.has_location:
                    folder = Path(spec.origin).parent
                    installed = any(map(folder.is_relative_to, (sys.prefix, sys.base_prefix)))
                    if not (installed or folder.is_relative_to(inside or root)):
                        yield folder
        elif key.endswith((".command", ".resume")):
            for word in value if isinstance(value, list) else str(value).split():
                path = suite.config.resolve(fill_text(str(word), {"rootdir": str(root)}))
                # A program outside the project, such as an interpreter, may differ by machine.
                ours = is_code(path.name) or path.resolve().is_relative_to(root)
                if os.path.isfile(path) and ours:
                    yield path


def _typed_settings(suite: Suite, agents: Iterable[str]) -> Iterator[tuple[str, Any]]:
    config = suite.config
    owners = {name: config.raw[name] for name in suite.aides}
    if config.settings.user and any(case.has_user for case in suite.cases):
        owners[USER] = config.raw[USER]  # A regrade does not load it.
    for name in suite.agents.keys() & agents:
        coded = catalog(suite.registry).agents.get(name)
        owners[f"agents.{name}"] = coded.settings if coded else config.raw["agents"][name]
    for name, tool in (config.raw.get("tools") or {}).items():
        owners[f"tools.{name}"] = (
            {"python": tool} if isinstance(tool, str) else tool.get("mcp") or tool
        )
    for owner, settings in sorted(owners.items()):
        yield from ((f"{owner}.{k}", v) for k, v in settings.items() if k not in _NO_EFFECT)


def _settings(suite: Suite, agents: Iterable[str]) -> dict[str, str]:
    coded = tuple(f"agents.{name}." for name in catalog(suite.registry).agents)
    root = suite.root.resolve()

    def from_root(match: re.Match[str]) -> str:
        path = Path(os.path.realpath(match[0]))
        inside = path.is_relative_to(git.top_of(root) or root)
        return os.path.relpath(path, root) if inside else match[0]

    def portable(key: str, value: Any) -> Any:
        """Variables are filled in, unless they give an address, a secret or a path outside."""
        if isinstance(value, dict):
            return {str(k): portable(f"{key}.{k}", v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [portable(key, item) for item in value]
        try:
            text = str(expand(value, suite.config.place(), 0))
        except SuiteError:
            return value
        text = re.sub(r"(?:^|(?<==))/[^\0]*", from_root, text)
        if _is_local(text) or _is_local(key) or suite.redactor.text(text) != text:
            return None if key.startswith(coded) else suite.redactor.text(str(value))
        return text

    settings = suite.config.settings
    values = {key: portable(key, value) for key, value in _typed_settings(suite, agents)}
    values |= {"timeout": settings.timeout, "confirm": dict(settings.confirm or {})}
    return {_SETTING + key: digest(value) for key, value in values.items()}
