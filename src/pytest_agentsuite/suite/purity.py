"""The ``purity`` test: no file under some paths may match a pattern."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import regex

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.text import decode, read_bytes
from pytest_agentsuite.suite.config import Config
from pytest_agentsuite.system.workspace import walk


def impurities(config: Config) -> list[str]:
    """Each line that matches, ignoring case, and each path that could not be searched."""
    purity, problems = config.settings.purity, []
    assert purity is not None
    pattern = regex.compile(purity.forbid, regex.IGNORECASE | regex.MULTILINE)
    for top in purity.paths:
        files = list(_files(config.resolve(top), set()))
        if not files:
            problems.append(f'{config.place("purity", "paths")}: "{top}" holds no file; remove it')
        for path in files:
            name = Path(os.path.relpath(path, config.root)).as_posix()
            try:
                numbers = _matching_lines(pattern, read_bytes(path, name), name)
                problems += [f"{name}:{n}: matches /{purity.forbid}/" for n in numbers]
            except SuiteError as error:
                problems.append(str(error))
            except TimeoutError:
                problems.append(
                    f"{name}: /{purity.forbid}/ did not finish in {limits.REGEX_SECONDS} s; "
                    "avoid nested repeats"
                )
                return problems
    return list(dict.fromkeys(problems))


def _files(path: Path, seen: set[str]) -> Iterator[Path]:
    """Symlinks are followed, as code behind one runs like any other."""
    if not path.is_dir():
        yield path
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        for entry in walk(path):
            yield from _files(entry, seen)


def _matching_lines(pattern: "regex.Pattern[str]", data: bytes, name: str) -> list[int]:
    # A binary file may look like UTF-16, so the plain reading is always searched as well.
    readings = {data.decode(errors="replace")}
    with contextlib.suppress(SuiteError):
        readings.add(decode(data, name))
    numbers = set()
    for reading in readings:
        text, number, counted = reading.replace("\r\n", "\n"), 1, 0
        for match in pattern.finditer(text, timeout=limits.REGEX_SECONDS):
            number += text.count("\n", counted, match.start())
            counted = match.start()
            numbers.add(number)
    return sorted(numbers)
