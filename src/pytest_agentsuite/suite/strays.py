"""Telling cases from the other files in a suite.

Other tools' data must not break collection, and a case must never be passed over in silence.
"""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from pytest_agentsuite.documents.text import decode
from pytest_agentsuite.model import limits
from pytest_agentsuite.model.errors import SuiteError
from pytest_agentsuite.runtime.case import Loaded

_PROSE = (".md", ".rst", ".html", ".patch", ".diff")
_LEFTOVERS = ("~", ".bak", ".orig", ".rej", ".swp", ".tmp")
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
    if all(_has_key(text, keys) for keys in ("id", "expect", "input|turns")):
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
    # What a recording holds is full of keys like ours, so only its outermost ones count.
    if _RECORDING(text) and not re.search(r'(?m)^(---|cases:|id:)|"cases":', text):
        return None
    below = itertools.takewhile(lambda place: place not in tops, (path, *path.parents))
    if not any(map(_belongs_to_a_tool, below)):
        return failed
    has = _has_column if path.suffix.lower() in (".csv", ".tsv") else _has_key
    expect = "|".join(["expect", *(re.escape(check).replace("_", ".?") for check in checks)])
    signs = sum(has(text, keys) for keys in ("id", "input|turns", expect))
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
