"""What a check hands back."""

import traceback
from pathlib import Path, PurePath
from typing import NamedTuple

TEST_FOLDERS = {"test", "tests"}
TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")


class Finding(NamedTuple):
    file: str
    line: int
    message: str
    # From 0 to 1: how strongly this points at its line. It is 0 where a fault only shows, such as
    # in a test's assertion.
    suspicion: float = 1.0
    # A suspect is no fault of its own, but code that may have caused one: from ``line`` to here.
    suspect_until: int | None = None


# Findings by check. A check that does not apply to the repository has no entry.
Report = dict[str, list[Finding]]


class ToolError(Exception):
    """A tool gave no usable answer, which is neither a finding nor a clean result."""


def is_test(file: str) -> bool:
    path = PurePath(file)
    return not TEST_FOLDERS.isdisjoint(path.parts) or any(map(path.match, TEST_FILES))


def own_file(root: Path, name: str) -> str | None:
    """The file's path in the repository, unless it is outside it or belongs to a library."""
    path = root / name
    if path.is_relative_to(root) and "site-packages" not in path.parts and path.is_file():
        return path.relative_to(root).as_posix()
    return None


def raised(error: BaseException, root: Path, what: str, file: str) -> Finding:
    """Place an exception at its last frame in the repository, or else at the top of ``file``.

    Its text is left out: that is where addresses, times and temporary paths turn up.
    """
    # pytest wraps the error of a module that cannot be imported in one of its own.
    while error.__cause__ and type(error).__module__.startswith("_pytest"):
        error = error.__cause__
    places = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    message = f"{what} with {type(error).__name__}"
    for name, line in reversed(places):
        if own := own_file(root, name):
            return Finding(own, line, message, 0 if is_test(own) else 1)
    return Finding(file, 1, message, 0)
