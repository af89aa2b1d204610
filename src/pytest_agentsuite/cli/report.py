"""``agentsuite report``: a stored run in one of the formats."""

import argparse
import io
import json
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from pytest_agentsuite.cli.shared import suite_root
from pytest_agentsuite.errors import SuiteError, describe, suggest
from pytest_agentsuite.reports import BUILT_IN, json_report
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.storage import layout, runs

EXAMPLE = "agentsuite report --format html --output report.html"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--run",
        metavar="DIR",
        help="a run's folder or id, or a folder of runs (default: the latest)",
    )
    parser.add_argument(
        "--format",
        help=f"{', '.join(BUILT_IN)}, or one that the suite adds "
        "(default: by the output's suffix, or else text)",
    )
    parser.add_argument("--output", metavar="FILE", help="write to this file instead of printing")


def run(args: argparse.Namespace) -> int:
    """Write the report. It exits 0 for a red run too, as CI also makes reports of those."""
    output = Path(args.output) if args.output not in (None, "-") else None
    by_suffix = (n for n, kind in BUILT_IN.items() if output and output.suffix == kind.suffix)
    name = args.format or next(by_suffix, "text")
    render = import_module(BUILT_IN[name].module).render if name in BUILT_IN else _added(name)
    cwd = Path.cwd()
    root = suite_root()
    folder = layout.find_run(root, cwd, args.run, unpacked=True)
    is_run_file = output and layout.is_run_file(output.name)
    if output and is_run_file and (output.parent / layout.ROWS).exists():
        raise SuiteError(f"{output}: is part of a stored run; give --output another name")
    text = render(View(runs.read_run(folder), folder, root))
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(text.encode(errors="backslashreplace"))
    else:
        if name != "text" and isinstance(sys.stdout, io.TextIOWrapper):
            # A redirected page is UTF-8, whatever the locale.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        sys.stdout.write(text)
        sys.stdout.flush()
    return 0


def _added(name: str) -> Callable[[View], str]:
    from pytest_agentsuite.pytest_plugin.startup import load_extensions

    try:
        from pytest_agentsuite.suite.registry import catalog

        added = catalog(load_extensions().registry).reports
    except SuiteError as error:
        raise SuiteError(
            f'"{name}" is no built-in format; {suggest(name, BUILT_IN)} '
            f"(the plugins, which might add it, did not load: {error.problems[0]})"
        ) from None
    if name not in added:
        raise SuiteError(f'there is no format "{name}"; {suggest(name, [*BUILT_IN, *added])}')

    def render(view: View) -> str:
        report = json.loads(json_report.render(view))
        try:
            text: object = added[name](report)
        except Exception as error:
            raise SuiteError(f'the format "{name}" raised {describe(error)}; fix it') from None
        if not isinstance(text, str):
            raise SuiteError(f'the format "{name}" gave a {type(text).__name__}; return text')
        return text

    return render
