"""A table of ours, as a case file."""

import os
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import Converted, Draft
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.suite.tables import read_table


def convert(path: Path, output: Path, registry: Registry) -> Converted:
    converted, checks_known = Converted({}), frozenset(catalog(registry).checks)
    (cases,) = documents = read_table(path, str(path), checks_known, converted.warnings)
    path = path.absolute()
    # Loaded as a table first, so that a problem names its row.
    loaded = CaseFile(path, path.name, Path(path.anchor), registry).load(documents)
    first: dict[str, int] = {}
    for case in loaded.cases:
        if first.setdefault(case.id, case.line) != case.line:
            loaded.problems.append(
                f'{case.file}:{case.line}: id "{case.id}" is already used on line '
                f"{first[case.id]}; give one of them another id"
            )
    if loaded.problems:
        raise SuiteError(*loaded.problems)

    def moved(name: str) -> str:
        return Path(os.path.relpath(path.parent / name, output.parent)).as_posix()

    for row in cases:
        keys: dict[str, Any] = dict(row)
        expect = keys.pop("expect", None)
        if "workspace" in keys and (path.parent / str(keys["workspace"])).is_dir():
            keys["workspace"] = moved(keys["workspace"])
        checks = [
            (name, moved(value) if name == "schema" and isinstance(value, str) else value)
            for mapping in (expect if isinstance(expect, list) else [expect])
            for name, value in (mapping.items() if isinstance(mapping, dict) else ())
        ]
        converted.drafts.append(Draft(keys, checks))
    return converted
