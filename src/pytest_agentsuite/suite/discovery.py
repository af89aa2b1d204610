"""Finding and reading every case under the suite's paths, whatever pytest collects.

Only a full scan can tell a deleted case from one that was left out. Other tools' data files must
not break collection, and a case must never be skipped silently.
"""

import itertools
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentsuite import limits
from pytest_agentsuite.cases import Case, Loaded
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.documents import read_documents
from pytest_agentsuite.parsing.text import decode
from pytest_agentsuite.storage import holds_transcripts, layout
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.config import NAMES, Config
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.system.workspace import LITTER

_PROSE = (".md", ".rst", ".html", ".patch", ".diff")
_LEFTOVERS = ("~", ".bak", ".orig", ".rej", ".swp", ".tmp")
_ASKS = "input|turns|goal"
_LARGE_JSON = 100_000
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")

_TOOL_NAME = re.compile(
    r"(\w+_)?cassettes|(__)?snapshots(__)?|testdata|golden|htmlcov|allure-results"
    r"|\.(inline-snapshot|hypothesis|benchmarks|tox|nox)"
    r"|.*\.(approved|received|obtained)\.\w+"
    r"|(package|package-lock|tsconfig)\.json|(docker-)?compose\.ya?ml"
).fullmatch
# How vcrpy, betamax and responses start a recording.
_RECORDING = re.compile(
    r"(interactions|responses):\s+(- re(quest|sponse):|\[\])"
    r'|\{\s*("version": 1,\s*)?"(http_)?interactions":'
).match


def stray_problem(path: Path, name: str) -> str | None:
    if name.lower().endswith(_PROSE + _LEFTOVERS) or not path.is_file():
        return None
    if path.suffix.lower() in _SPREADSHEETS:
        if path.with_suffix(".csv").exists():
            return None
        return (
            f"{name}: a spreadsheet is not collected; export it as CSV, or move it out of the suite"
        )
    text = _start(path, 8192) or ""
    if all(_has_key(text, keys) for keys in ("id", "expect", _ASKS)):
        return (
            f"{name}: looks like a case file, but is not collected under this name; "
            "end it in .yaml or .json, or move it out of the suite"
        )
    if _has_key(text, "verify") and path.name.lower().startswith("fixture"):
        return f"{name}: looks like a fixture, but is not collected; rename it to fixture.yaml"
    return None


def unless_tool_data(
    failed: Loaded, path: Path, name: str, tops: Collection[Path], checks: Collection[str]
) -> Loaded | None:
    """What to report for a file that gave no case: nothing, if it is another tool's data.

    ``tops`` are the suite's paths, and ``checks`` the names that a table may have as columns.
    """
    text = _start(path, limits.FILE_BYTES)
    if text is None or "\0" in text:
        return failed
    # A recording is full of keys like ours, so only its outermost keys count.
    if _RECORDING(text) and not re.search(r'(?m)^(---|cases:|id:)|"cases":', text):
        return None
    below = itertools.takewhile(lambda place: place not in tops, (path, *path.parents))
    if not any(map(_belongs_to_a_tool, below)):
        return failed
    has = _has_column if path.suffix.lower() in (".csv", ".tsv") else _has_key
    expect = "|".join(["expect", *(re.escape(check).replace("_", ".?") for check in checks)])
    signs = sum(has(text, keys) for keys in ("id", _ASKS, expect))
    if signs == 2:
        warning = (
            f"{name}: is taken for another tool's data, though it has some keys of a case; "
            "if it holds cases, give each an id, an input and a check"
        )
        return Loaded([], [], [], [warning])
    return failed if signs > 2 else None


def _belongs_to_a_tool(place: Path) -> bool:
    if _TOOL_NAME(place.name):
        return True
    # pytest-datadir and pytest-regressions use a folder with the module's name, and "data".
    if place.name == "data":
        return any(place.parent.glob("test_*.py")) or any(place.parent.glob("*_test.py"))
    is_test = place.name.startswith("test_") or place.name.endswith("_test")
    return is_test and place.with_name(f"{place.name}.py").is_file()


def _start(path: Path, size: int) -> str | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return decode(file.read(size), path.name, fallback="utf-8")
    except (OSError, SuiteError):
        return None


def _has_key(text: str, keys: str) -> bool:
    return bool(re.search(rf"""(?m)(^|[\s{{,])["']?({keys})["']?\s*:""", text))


def _has_column(text: str, titles: str) -> bool:
    return bool(re.search(rf'(?im)(^|[,;|\t])[" ]{{0,9}}({titles})[" \d]*([.,;|\t\r]|$)', text))


DOCUMENTS = (".yaml", ".yml", ".json")
TABLES = (".csv", ".tsv", ".jsonl")
MANIFESTS = ("fixture.yaml", "fixture.yml")
_NEVER_CASES = LITTER | {"node_modules", ".github", ".vscode", ".idea", ".ipynb_checkpoints"}


@dataclass
class CaseFiles:
    files: dict[Path, Loaded] = field(default_factory=dict)
    data: set[Path] = field(default_factory=set)
    """What belongs to cases, and is never collected."""
    modules: list[Path] = field(default_factory=list)
    """Python files, which may hold tests that are marked as cases."""

    @property
    def cases(self) -> Iterator[Case]:
        return (case for loaded in self.files.values() for case in loaded.cases)

    @property
    def problems(self) -> list[str]:
        return [problem for loaded in self.files.values() for problem in loaded.problems]

    @property
    def warnings(self) -> list[str]:
        return [warning for loaded in self.files.values() for warning in loaded.warnings]

    def is_data(self, path: Path) -> bool:
        if not self.data:
            return False
        real = Path(os.path.realpath(path))
        return not self.data.isdisjoint((real, *real.parents))


def scan(config: Config, registry: Registry) -> CaseFiles:
    found = CaseFiles()
    paths = list(dict.fromkeys(path for top in config.paths for path in _walk(top, config)))
    for path in sorted(paths, key=_place_in_line):
        if path.suffix == ".py":
            found.modules.append(path)
        elif not found.is_data(path) and (loaded := _load(path, config, registry)):
            found.files[path] = loaded
            found.data.update(Path(os.path.realpath(data)) for data in loaded.data)
    found.files = {p: found.files[p] for p in paths if p in found.files and not found.is_data(p)}
    found.modules = [path for path in found.modules if not found.is_data(path)]
    _refuse_repeated_ids(found)
    return found


def _place_in_line(path: Path) -> tuple[bool, bool, int]:
    """Shallow files may claim deeper ones as their data, and any may claim a large state file."""
    is_large = path.suffix == ".json" and path.is_file() and path.stat().st_size > _LARGE_JSON
    return not _is_manifest(path), is_large, len(path.parts)


def _is_manifest(path: Path) -> bool:
    return path.name.lower() in MANIFESTS


def _walk(top: Path, config: Config) -> Iterator[Path]:
    if not top.is_dir():
        yield top
        return
    ours = {config.root / layout.RESULTS, config.root / layout.BASELINES}
    visited = set()
    for name, folders, files in os.walk(top, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        if real in visited or folder in ours or "pyvenv.cfg" in files or holds_transcripts(folder):
            folders.clear()
            continue
        visited.add(real)
        # Hidden folders too: pytest skips them, and the gate must notice cases in them.
        folders[:] = sorted(child for child in folders if child not in _NEVER_CASES)
        if manifests := [file for file in sorted(files) if file.lower() in MANIFESTS]:
            folders.clear()
            files = manifests
        # Editors and archivers leave hidden files, such as "._cases.yaml" and "~$cases.csv".
        yield from (
            folder / file
            for file in sorted(files)
            if file not in NAMES and not file.startswith((".", "~$"))
        )


def _load(path: Path, config: Config, registry: Registry) -> Loaded | None:
    name = Path(os.path.relpath(path, config.root)).as_posix()
    suffix, warnings = path.suffix.lower(), list[str]()
    try:
        if _is_manifest(path):
            from pytest_agentsuite.cases.bug_fixture.manifest import load_fixture

            named = {
                key: (keys, config.place("environments", key))
                for key, keys in config.settings.environments.items()
            }
            loaded = load_fixture(path, name, config.root, named)
            if not loaded.problems:
                read_documents(path, name, loaded.warnings)  # Only for its warnings.
            return loaded
        if suffix in TABLES:
            from pytest_agentsuite.suite.tables import read_table

            documents = read_table(path, name, catalog(registry).checks, warnings)
        elif suffix in DOCUMENTS:
            documents = read_documents(path, name, warnings)
        else:
            problem = stray_problem(path, name)
            return Loaded([], [problem], []) if problem else None
    except SuiteError as error:
        loaded = Loaded([], list(error.problems), [])
    else:
        loaded = CaseFile(path, name, config.root, registry, config.settings.tools).load(documents)
    loaded.warnings[:0] = warnings
    # Only after it has failed to load, so that a case is collected wherever it lies.
    if loaded.problems and not loaded.cases and not _is_manifest(path):
        checks = catalog(registry).checks if suffix in TABLES else ()
        return unless_tool_data(loaded, path, name, config.paths, checks)
    return loaded


def _refuse_repeated_ids(found: CaseFiles) -> None:
    first: dict[str, Case] = {}
    for loaded in found.files.values():
        for case in loaded.cases:
            if (other := first.setdefault(case.id, case)) is not case:
                loaded.problems.append(
                    f'{case.file}:{case.line}: id "{case.id}" is already used at '
                    f"{other.file}:{other.line}; give one of them another id"
                )
