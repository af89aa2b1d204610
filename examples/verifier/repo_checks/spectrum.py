"""Find the code that failing runs go through and passing runs avoid."""

import ast
import math
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

from repo_checks.evidence import Finding

# The runs, by number, that executed each line of a file.
Lines = Mapping[int, set[int]]


def suspects(root: Path, file: str, lines: Lines, failures: Mapping[int, str]) -> Iterator[Finding]:
    """One suspect for each block: neighbouring lines of one function that the same runs execute.

    Its suspicion is the Ochiai coefficient, which is 1 if all failing runs and no others do so.
    """
    if not any(runs & failures.keys() for runs in lines.values()):
        return
    function = _functions(root / file)
    for (_, runs), group in groupby(sorted(lines), lambda line: (function.get(line), lines[line])):
        block, failing = list(group), runs & failures.keys()
        if failing:
            ochiai = len(failing) / math.sqrt(len(failures) * len(runs))
            message = (
                f"executed by {len(failing)} of {len(failures)} failing runs and "
                f"{len(runs) - len(failing)} passing; {failures[min(failing)]}"
            )
            yield Finding(file, block[0], message, ochiai, block[-1])


def _functions(path: Path) -> dict[int, int]:
    """The first line of the innermost function around each line."""
    return {
        line: node.lineno
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }
