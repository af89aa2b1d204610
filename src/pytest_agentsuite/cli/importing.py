"""``agentsuite import``: tables, transcripts and other tools' tests, as files of ours."""

import argparse
from collections import defaultdict
from pathlib import Path

from pytest_agentsuite import limits
from pytest_agentsuite.checks import GIVE_WAY
from pytest_agentsuite.cli.fixture import add_environment_options, wishes
from pytest_agentsuite.cli.shared import create, say
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import (
    Converted,
    fixtures,
    promptfoo,
    pydantic_evals,
    render,
    slug,
    tables,
)
from pytest_agentsuite.importers.columns import Map
from pytest_agentsuite.importers.equivalents import without_checks
from pytest_agentsuite.importers.promptfoo_rows import expected_columns
from pytest_agentsuite.parsing import byte_size
from pytest_agentsuite.parsing.documents import parse_json, parse_yaml, read_documents, read_rows
from pytest_agentsuite.parsing.text import read_text
from pytest_agentsuite.suite.discovery import DOCUMENTS, TABLES
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.wording import count, some

EXAMPLE = "agentsuite import promptfooconfig.yaml --output cases/support.yaml"

_MOST_PROBLEMS = 20
_KINDS = (
    "a table, a log of messages, OpenTelemetry traces, a promptfoo configuration, "
    "a pydantic-evals dataset or SWE-bench instances"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=f"{_KINDS[0].upper()}{_KINDS[1:]}.")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="PATH",
        help="The case file to write, or its folder. Default: cases; for SWE-bench, fixtures.",
    )
    parser.add_argument(
        "--map",
        action="append",
        default=[],
        metavar="COLUMN=NAME",
        help="For a table: read its COLUMN as our key or check NAME, as in question=input. "
        "With no NAME, leave the column out. Can be repeated.",
    )
    parser.add_argument(
        "--no-prompts",
        action="store_true",
        help="For promptfoo: make each test's vars the input, as the agent has its own prompt.",
    )
    parser.add_argument(
        "--instance",
        action="append",
        default=[],
        metavar="ID",
        help="For SWE-bench: take only this instance, or those that match a pattern like "
        "'sympy__*'. Can be repeated.",
    )
    add_environment_options(parser)


def run(args: argparse.Namespace) -> int:
    path: Path = args.file
    if not path.is_file():
        raise SuiteError(f"{path}: is not a file; give {_KINDS}")
    maps = list(map(Map.read, args.map))
    output: Path = args.output or Path("cases")
    if output.is_dir() or not output.suffix:
        named = path.absolute().parent.name if path.stem == "promptfooconfig" else path.stem
        output /= f"{slug(named) or 'imported'}.yaml"
    recorded = None if maps else _transcripts(path, output)
    if not (maps or recorded) and fixtures.is_swebench(path):
        output = args.output or Path("fixtures")
        say(fixtures.import_swebench(path, output, wishes(args, output), args.instance))
        return 0
    if args.instance or args.python or args.no_environment:
        raise SuiteError(
            f"{path}: holds no SWE-bench instances; "
            "leave out --instance, --python and --no-environment"
        )
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise SuiteError(f"{output}: would hold YAML; end its name in .yaml")
    try:
        converted = recorded or _convert(path, output, maps, with_prompts=not args.no_prompts)
    except SuiteError as error:  # One wrong map is a problem in every row.
        rest = len(error.problems) - _MOST_PROBLEMS
        more = [f"and {count(rest, 'more problem')}"] * (rest > 0)
        raise SuiteError(*error.problems[:_MOST_PROBLEMS], *more) from None
    if not converted.drafts:
        raise SuiteError(f"{path}: has no case to import; {'; '.join(converted.lost) or 'add one'}")
    text = render(converted, path.name)
    # If it is over our limits, refuse it now and not in a run.
    if byte_size(text) > limits.FILE_BYTES:
        raise SuiteError(
            f"{path}: makes over {limits.FILE_BYTES // limits.MB} MB of cases; split it"
        )
    parse_yaml(text, str(output))
    if not create(output, text):
        raise SuiteError(f"{output}: already exists; name another with --output")
    losses = _losses(converted)
    warnings = [f"warning: {warning}" for warning in dict.fromkeys(converted.warnings)]
    notes = [f"note: {note}" for note in converted.notes]
    say([*warnings, *notes, *losses, *_outcome(converted, path, output)])
    return 1 if losses else 0


def _area(output: Path) -> str:
    return slug(output.stem) or "imported"


def _transcripts(path: Path, output: Path) -> Converted | None:
    from pytest_agentsuite.importers import transcripts

    return transcripts.convert(path, _area(output))


def _convert(path: Path, output: Path, maps: list[Map], *, with_prompts: bool) -> Converted:
    name, suffix, area = str(path), path.suffix.lower(), _area(output)
    theirs = None
    if suffix == ".jsonl":
        data = parse_json(read_text(path, name).strip().partition("\n")[0], name)
        if not maps and promptfoo.is_promptfoo(data):
            theirs = promptfoo.convert(path, area, with_prompts=with_prompts)
    elif suffix in TABLES:
        header, *_ = read_rows(path, name, expected_columns) or [[]]
        if expected_columns([cell.text for cell in header]):
            theirs = promptfoo.convert(path, area, with_prompts=with_prompts)
    else:
        data = read_documents(path, name) if suffix in DOCUMENTS else []
        if maps:
            if not (data and all(isinstance(document, list) for document in data)):
                raise SuiteError(f"{name}: is not a table or a list of rows; leave out --map")
        elif len(data) == 1 and pydantic_evals.is_dataset(data[0]):
            theirs = pydantic_evals.convert(data[0], name, area)
        elif any(map(promptfoo.is_promptfoo, data)):
            theirs = promptfoo.convert(path, area, with_prompts=with_prompts)
        else:
            is_list = any(isinstance(document, list) for document in data)
            remedy = "if it lists rows, add --map COLUMN=input" if is_list else f"give {_KINDS}"
            raise SuiteError(f"{name}: is in no format that can be imported; {remedy}")
    if theirs:
        _give_way(theirs)
    return (
        theirs if theirs and not maps else tables.convert(path, output, _registry(), maps, theirs)
    )


def _registry() -> Registry:
    from pytest_agentsuite.pytest_plugin.startup import load_extensions

    return load_extensions().registry


def _give_way(converted: Converted) -> None:
    """Do without a check of ours whose name means the suite's own check."""
    used = GIVE_WAY & {name for draft in converted.drafts for name, _ in draft.checks}
    try:
        known = catalog(_registry() if used else Registry()).checks
    except SuiteError as error:
        converted.warnings.append(
            f"cannot tell whether the suite has its own {some(sorted(used))}: {error.problems[0]}"
        )
        return
    for draft in converted.drafts:
        without_checks(draft, {name for name in used if not known[name].built_in})


def _losses(converted: Converted) -> list[str]:
    cases: dict[str, list[str]] = defaultdict(list)
    for draft in converted.drafts:
        for lost in dict.fromkeys(draft.lost):
            cases[lost].append(draft.keys["id"])
    lines = [f"NOT CONVERTED  {lost}" for lost in dict.fromkeys(converted.lost)]
    lines += [f"NOT CONVERTED  {lost}: {some(ids, 3)}" for lost, ids in cases.items()]
    if idle := [draft.keys["id"] for draft in converted.drafts if not draft.is_case]:
        lines.append(f"COMMENTED OUT  {count(len(idle), 'case')} with no check: {some(idle, 3)}")
    return lines


def _outcome(converted: Converted, path: Path, output: Path) -> list[str]:
    cases = [draft for draft in converted.drafts if draft.is_case]
    changed = sum(bool(draft.lost) for draft in cases)
    marked = f', {changed:,} under a "NOT CONVERTED" comment' if changed else ""
    lines = [f"Columns: {', '.join(converted.columns)}."] if converted.columns else []
    lines.append(f"Wrote {count(len(cases), 'case')} to {output}{marked}.")
    if any("judge" in dict(draft.checks) for draft in cases):
        lines.append('The judge checks need "judge:" in agentsuite.yaml.')
    if path.resolve().is_relative_to(output.resolve().parent) and output.parent != Path():
        lines.append(f"Move {path} out of the suite, or it is collected too.")
    return lines
