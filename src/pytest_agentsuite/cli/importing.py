"""``agentsuite import``: tables and other tools' tests, as files of ours."""

import argparse
from collections import defaultdict
from pathlib import Path

from pytest_agentsuite.cli.shared import create, say
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import (
    Converted,
    convert_table,
    fixtures,
    promptfoo,
    pydantic_evals,
    render,
    slug,
)
from pytest_agentsuite.parsing.documents import parse_json, parse_yaml, read_documents, read_rows
from pytest_agentsuite.parsing.text import read_text
from pytest_agentsuite.suite.discovery import DOCUMENTS, TABLES
from pytest_agentsuite.wording import count, some

EXAMPLE = "agentsuite import promptfooconfig.yaml --output cases/support.yaml"

_KINDS = "a table, a promptfoo configuration, a pydantic-evals dataset or SWE-bench instances"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=f"{_KINDS[0].upper()}{_KINDS[1:]}.")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="PATH",
        help="The case file to write, or its folder. Default: cases; for SWE-bench, fixtures.",
    )
    parser.add_argument(
        "--no-prompts",
        action="store_true",
        help="For promptfoo: make each test's vars the input, as the agent has its own prompt.",
    )


def run(args: argparse.Namespace) -> int:
    path: Path = args.file
    if not path.is_file():
        raise SuiteError(f"{path}: is not a file; give {_KINDS}")
    if fixtures.is_swebench(path):
        say(fixtures.import_swebench(path, args.output or Path("fixtures")))
        return 0
    output: Path = args.output or Path("cases")
    if output.is_dir() or not output.suffix:
        named = path.absolute().parent.name if path.stem == "promptfooconfig" else path.stem
        output /= f"{slug(named) or 'imported'}.yaml"
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise SuiteError(f"{output}: would hold YAML; end its name in .yaml")
    converted = _convert(path, output, with_prompts=not args.no_prompts)
    if not converted.drafts:
        raise SuiteError(f"{path}: has no case to import; {'; '.join(converted.lost) or 'add one'}")
    text = render(converted, path.name)
    parse_yaml(text, str(output))  # If it is over our limits, refuse it now and not in a run.
    if not create(output, text):
        raise SuiteError(f"{output}: already exists; name another with --output")
    losses = _losses(converted)
    warnings = [f"warning: {warning}" for warning in dict.fromkeys(converted.warnings)]
    say([*warnings, *losses, *_outcome(converted, path, output)])
    return 1 if losses else 0


def _convert(path: Path, output: Path, *, with_prompts: bool) -> Converted:
    name, suffix, area = str(path), path.suffix.lower(), slug(output.stem) or "imported"
    if suffix == ".jsonl":
        data = parse_json(read_text(path, name).strip().partition("\n")[0], name)
        is_promptfoo = promptfoo.is_promptfoo(data)
    elif suffix in TABLES:
        header, *_ = read_rows(path, name, promptfoo.expected_columns) or [[]]
        is_promptfoo = bool(promptfoo.expected_columns([cell.text for cell in header]))
    else:
        data = read_documents(path, name) if suffix in DOCUMENTS else []
        if len(data) == 1 and pydantic_evals.is_dataset(data[0]):
            return pydantic_evals.convert(data[0], name, area)
        if not (is_promptfoo := any(map(promptfoo.is_promptfoo, data))):
            raise SuiteError(f"{name}: is in no format that can be imported; give {_KINDS}")
    if is_promptfoo:
        return promptfoo.convert(path, area, with_prompts=with_prompts)
    from pytest_agentsuite.pytest_plugin.startup import load_extensions

    return convert_table(path, output, load_extensions().registry)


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
    lines = [f"Wrote {count(len(cases), 'case')} to {output}{marked}."]
    if any("judge" in dict(draft.checks) for draft in cases):
        lines.append('The judge checks need "judge:" in agentsuite.yaml.')
    if path.resolve().is_relative_to(output.resolve().parent) and output.parent != Path():
        lines.append(f"Move {path} out of the suite, or it is collected too.")
    return lines
