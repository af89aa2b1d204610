"""Tables as case files: ours as they are, and others by ``--map``."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import Converted, Draft
from pytest_agentsuite.importers.columns import Map, Sheet, name_of
from pytest_agentsuite.importers.stable_ids import stable_ids
from pytest_agentsuite.parsing import Table, sequence, table
from pytest_agentsuite.suite.case_file import CaseFile
from pytest_agentsuite.suite.registry import Kinds, Registry, catalog
from pytest_agentsuite.suite.tables import read_table


def convert(
    path: Path, output: Path, registry: Registry, maps: Sequence[Map], theirs: Converted | None
) -> Converted:
    """The table as the case file ``output``. ``theirs`` is it as promptfoo's, if it is that."""
    if theirs:
        return _with_their_checks(path, output, registry, maps, theirs)
    converted, checks = Converted({}), catalog(registry).checks
    rows = _mapped(path, maps, checks, converted) if maps else _ours(path, checks, converted)
    if not any("id" in row for row in rows):
        places = [f"{path.name}:{row.line}" for row in rows]
        named = zip(stable_ids(rows, places, converted.warnings), rows, strict=True)
        rows = [_with_id(row, name) for name, row in named if name]
    # In a table that is not ours, a row with no check is no mistake. It is commented out.
    _validate([row for row in rows if _has_check(row) or not maps], path, registry)
    converted.drafts = [_draft(row, path, output, checks) for row in rows]
    return converted


def _ours(path: Path, checks: Kinds, converted: Converted) -> list[Table]:
    try:
        (rows,) = read_table(path, str(path), checks, converted.warnings)
    except SuiteError as error:
        try:
            sheet = Sheet(path, (), checks, converted.warnings)
        except SuiteError:
            raise error from None
        if sheet.is_case_file:
            raise
        return sheet.cases()
    return list(rows)


def _mapped(path: Path, maps: Sequence[Map], checks: Kinds, converted: Converted) -> list[Table]:
    sheet = Sheet(path, maps, checks, converted.warnings)
    rows = sheet.cases()
    if not any(map(_has_check, rows)):
        raise sheet.lacks("a check", "equals or another check")
    _report(sheet, converted)
    return rows


def _with_their_checks(
    path: Path, output: Path, registry: Registry, maps: Sequence[Map], theirs: Converted
) -> Converted:
    """promptfoo's table. Its ids and assertions stay, and the maps say what its vars become."""
    checks = catalog(registry).checks
    sheet = Sheet(path, maps, checks, theirs.warnings)
    if len(sheet.rows) != len(theirs.drafts):
        raise SuiteError(f"{path}: a row stands for several tests, or for none; leave out --map")
    sheet.titles = [title for title in sheet.titles if not title.startswith("__")]
    for row, draft in zip(sheet.rows, theirs.drafts, strict=True):
        row.update((name, text) for name, text in draft.keys["input"].items() if name in row)
    rows = sheet.cases()
    _report(sheet, theirs)
    checked = []
    for row, draft in zip(rows, theirs.drafts, strict=True):
        row = _with_id(row, draft.keys["id"])
        mapped = _draft(row, path, output, checks)
        if draft.checks or mapped.checks:
            row.setdefault("expect", [dict([check]) for check in draft.checks])
            row.lines.setdefault("expect", row.line)
            checked.append(row)
        draft.keys |= mapped.keys
        draft.checks += mapped.checks
    _validate(checked, path, registry)
    return theirs


def _report(sheet: Sheet, converted: Converted) -> None:
    converted.columns = [f"{title} as {name_of(column)}" for title, column in sheet.plan]
    if sheet.left_out:
        titles = ", ".join(f'"{title}"' for title in sheet.left_out)
        how = f"map each, or drop it as in {Map(sheet.left_out[0], '')}"
        converted.lost.append(f"the column{'s' * (len(sheet.left_out) > 1)} {titles} ({how})")


def _has_check(row: Table) -> bool:
    return "expect" in row or "turns" in row


def _with_id(row: Table, name: str) -> Table:
    cells = ((key, value, row.lines.get(key, row.line)) for key, value in row.items())
    return table(row.line, [("id", name, row.line), *cells])


def _validate(rows: list[Table], path: Path, registry: Registry) -> None:
    """Load the rows where they are, so that a problem names its line of the table."""
    path = path.absolute()
    documents = [sequence(1, ((row, row.line) for row in rows))]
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


def _draft(row: Table, path: Path, output: Path, known: Kinds) -> Draft:
    folder = path.absolute().parent

    def moved(name: str) -> str:
        return Path(os.path.relpath(folder / name, output.parent)).as_posix()

    def names_a_file(check: str, value: Any) -> bool:
        return isinstance(value, str) and check in known and known[check].traits.loads_file

    keys: dict[str, Any] = dict(row)
    expect = keys.pop("expect", None)
    for key in keys.keys() & {"workspace", "state_file"}:
        if (folder / str(keys[key])).exists():
            keys[key] = moved(keys[key])
    checks = [
        (name, moved(value) if names_a_file(name, value) else value)
        for mapping in (expect if isinstance(expect, list) else [expect])
        for name, value in (mapping.items() if isinstance(mapping, dict) else ())
    ]
    return Draft(keys, checks)
