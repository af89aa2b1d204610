"""Say where code hangs, in a way that does not depend on the moment at which it was stopped."""

import ast
import traceback
from pathlib import Path
from types import FrameType

from repo_checks.evidence import Finding, is_test, own_file


def stack(frame: FrameType | None) -> list[FrameType]:
    """The running frames, innermost first."""
    return [caller for caller, _ in traceback.walk_stack(frame)] if frame else []


def place(root: Path, earlier: list[FrameType], now: list[FrameType], what: str) -> Finding:
    """Blame the repository's innermost call that was running at both moments."""
    lasting = set(earlier)
    for frame in now:
        if frame in lasting and (file := own_file(root, frame.f_code.co_filename)):
            code = frame.f_code
            loop = _loop(root / file, code.co_firstlineno, frame.f_lineno)
            if sum(other.f_code is code for other in now) > 1:
                line, where = code.co_firstlineno, f"in the recursion of {code.co_name}"
            elif loop:
                line, where = loop, f"in a loop of {code.co_name}"
            else:
                line, where = frame.f_lineno, f"in {code.co_name}"
            return Finding(file, line, f"{what} hangs {where}", 0 if is_test(file) else 1)
    return Finding(".", 1, f"{what} hangs outside the repository's code", 0)


def _loop(path: Path, function: int, line: int) -> int | None:
    """The outermost ``while`` around a line, or else the outermost ``for``.

    An inner loop may have been running only by chance.
    """
    if path.suffix != ".py":
        return None
    loops = [
        (not isinstance(node, ast.While), node.lineno)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.While | ast.For | ast.AsyncFor)
        and function <= node.lineno <= line <= (node.end_lineno or 0)
    ]
    return min(loops)[1] if loops else None
