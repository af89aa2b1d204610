"""How each test of a runner other than pytest ended, from JUnit XML or from ``unittest -v``."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.text import read_bytes

_UNITTEST_START = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)(?= \.\.\. |$)")
_UNITTEST_ENDS = {
    "ok": "passed",
    "expected failure": "xfailed",
    "skipped": "skipped",
    "FAIL": "failed",
    "ERROR": "failed",
}
_JUNIT_ENDS = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_NOT_RUN = ("notrun", "disabled", "skipped")
"""The ``status`` by which GoogleTest and CTest mark a test that has no ``<skipped>``."""
_CONTROL = re.compile(rb"(?i)[\0-\x08\x0b\x0c\x0e-\x1f]|&#(x0*1b|0*27);")
"""XML forbids them, but runners copy them from a test's message, as in the codes of colours."""
_REPEAT = re.compile(r" \(#\d+\)$")


class Ended(NamedTuple):
    outcome: str
    """``passed``, ``xfailed``, ``skipped`` or ``failed``."""
    message: str = ""
    signed: bool = False
    """Whether it is from the command's first pytest, whose report cannot be forged."""


def of_unittest(printed: str) -> dict[str, Ended]:
    """Read the outcomes from ``unittest -v``, by ``test (module.Class)`` and by docstring."""
    tests: dict[str, Ended] = {}
    names: list[str] = []
    for line in printed.splitlines():
        head, dots, tail = line.rpartition(" ... ")
        if start := _UNITTEST_START.match(line):
            names = [f"{start[1]} ({start[2]})"]
        elif dots and len(names) == 1:
            names.append(head.strip())
        if outcome := _UNITTEST_ENDS.get(tail.split(" '")[0].strip()):
            for name in names:
                if tests.get(name, Ended("passed")).outcome == "passed":
                    tests[name] = Ended(outcome)
            names = []
    return tests


def of_junit(files: Iterable[Path], *, but_pytests: bool = False) -> Iterator[tuple[str, Ended]]:
    """Each test, as ``classname::name``. Raises `SuiteError` for a file that cannot be read.

    Tests that share a name are numbered, those that passed first, so that their order is free.
    ``but_pytests`` leaves out the tests of pytest, for a caller that knows them already.
    """
    found = [test for path in files for test in _junit_tests(path, but_pytests)]
    found.sort(key=lambda test: (test[0], test[1].outcome != "passed"))
    for name, tests in itertools.groupby(found, lambda test: test[0]):
        for number, (_, ended) in enumerate(tests, 1):
            yield name if number == 1 else f"{name} (#{number})", ended


def first_of(name: str) -> str:
    """A test's name without the number that `of_junit` gives to a repeated one."""
    return _REPEAT.sub("", name)


def _junit_tests(path: Path, but_pytests: bool) -> Iterator[tuple[str, Ended]]:
    data = read_bytes(path, path.name)
    try:
        # With a zero byte at its start, it is UTF-16.
        report = ElementTree.fromstring(data if 0 in data[:4] else _CONTROL.sub(b"", data))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise SuiteError(f"{path.name}: is not XML ({error})") from None
    for suite in list(report.iter("testsuite")) if but_pytests else ():
        if suite.get("name") == "pytest":
            suite.clear()
    for test in report.iter("testcase"):
        group, name = test.get("classname", "").strip(), test.get("name", "").strip()
        ends = [child for tag in _JUNIT_ENDS for child in test.findall(tag)]
        if ends:
            said = (ends[0].get("message") or ends[0].text or "").strip().partition("\n")[0]
            ended = Ended(_JUNIT_ENDS[ends[0].tag], said)
        else:
            ended = Ended("skipped" if test.get("status") in _NOT_RUN else "passed")
        yield name if group in ("", name) else f"{group}::{name}", ended


def by_any_name(tests: Iterable[str]) -> dict[str, list[str]]:
    """The tests that each name in ``must_pass`` may mean.

    SWE-bench cuts a test's id off at its first space, and for some repos gives only its end.
    """
    exact: dict[str, list[str]] = {}
    loose: dict[str, list[str]] = {}
    for test in tests:
        first = first_of(test)
        names = {test, first}
        if start := _UNITTEST_START.fullmatch(test):
            names.add(f"{start[1]} ({start[2]}.{start[1]})")  # As from Python 3.11 on.
        for name in names:
            exact.setdefault(name, []).append(test)
        whole = re.sub(r"\[.*", "", first)
        for name in {first.partition(" ")[0], whole, whole.rpartition("::")[2]}:
            loose.setdefault(name, []).append(test)
    return loose | exact
