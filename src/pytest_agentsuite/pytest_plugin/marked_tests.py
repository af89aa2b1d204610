"""Ordinary tests that are cases, by ``@pytest.mark.agentsuite_case("id")``."""

import ast
import contextlib
import inspect
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.records.result import TESTS, Brief
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.suite.case_file import DEFAULT_AREA
from pytest_agentsuite.suite.loading import Suite

MARKER = "agentsuite_case"
ANY_ID = "*"


def identify(item: pytest.Item, suite: Suite) -> Brief | None:
    """A blank brief for a test that is a case."""
    marker = item.get_closest_marker(MARKER)
    if marker is None:
        return None
    file = Path(os.path.relpath(item.path, suite.root)).as_posix()
    line = (item.reportinfo()[1] or 0) + 1
    given = dict(zip(("id", "area"), marker.args, strict=False)) | dict(marker.kwargs)
    name, area = given.pop("id", None), given.pop("area", DEFAULT_AREA)
    if given or not (isinstance(name, str) and isinstance(area, str)) or not name or "[" in name:
        raise SuiteError(
            f'{file}:{line}: {MARKER} takes an id with no "[" and optionally an area, '
            f'like {MARKER}("rounding", area="maths")'
        )
    if not any(item.path.is_relative_to(top) for top in suite.config.paths):
        raise SuiteError(
            f'{file}:{line}: case "{name}" is outside the suite, where the gate would miss it; '
            f"move the file, or add its folder to paths in {suite.config.file}"
        )
    if parameters := getattr(item, "callspec", None):
        name += f"[{parameters.id}]"
    source = ""
    with contextlib.suppress(OSError, TypeError, AttributeError):
        source = inspect.getsource(item.function)  # type: ignore[attr-defined]
    definition = digest([source, sorted(mark.name for mark in item.iter_markers())])
    return Brief(name, TESTS, area, "error", None, "", file, line, definition)


def declared_ids(module: Path) -> Iterator[str]:
    """The ids in a module that pytest has not imported. `ANY_ID` for one that is computed."""
    try:
        source = module.read_bytes()
        tree = ast.parse(source) if MARKER.encode() in source else None
    except (OSError, SyntaxError, ValueError):
        yield ANY_ID
        return
    nodes = list(ast.walk(tree)) if tree else []
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr == MARKER:
            call = calls.get(node)
            given = [*call.args, *(k.value for k in call.keywords if k.arg == "id")] if call else []
            literal = given[0].value if given and isinstance(given[0], ast.Constant) else None
            yield literal if isinstance(literal, str) else ANY_ID
