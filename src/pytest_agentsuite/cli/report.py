"""``agentsuite report``: a stored run in one of the formats."""

import argparse
import contextlib
import io
import json
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from pytest_agentsuite.cli.shared import say, suite_root
from pytest_agentsuite.errors import SuiteError, describe, suggest
from pytest_agentsuite.reports import BUILT_IN, json_report
from pytest_agentsuite.reports.view import View
from pytest_agentsuite.storage import layout, runs

EXAMPLE = "agentsuite report --format html --output report.html"
_PREDICTIONS = "predictions"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--run",
        metavar="DIR",
        help="a run's folder or id, or a folder of runs (default: the latest)",
    )
    parser.add_argument(
        "--format",
        help=f"{', '.join(BUILT_IN)}, {_PREDICTIONS} (for SWE-bench), or one that the suite adds "
        "(default: by the output's suffix, or else text)",
    )
    parser.add_argument("--output", metavar="FILE", help="write to this file instead of printing")
    parser.add_argument("--agent", metavar="NAME", help="for predictions: whose repairs to write")
    parser.add_argument(
        "--attempt", metavar="N", type=int, help="for predictions: which attempt (default: 1)"
    )


def run(args: argparse.Namespace) -> int:
    """Write the report. It exits 0 for a red run too, as CI also makes reports of those.

    Predictions that lack some of the agent's work are written, and exit 1.
    """
    output = Path(args.output) if args.output not in (None, "-") else None
    by_suffix = (n for n, kind in BUILT_IN.items() if output and output.suffix == kind.suffix)
    by_name = _PREDICTIONS if output and output.name == f"{_PREDICTIONS}.jsonl" else "text"
    name = args.format or next(by_suffix, by_name)
    render = import_module(BUILT_IN[name].module).render if name in BUILT_IN else _added(name)
    if render and (args.agent is not None or args.attempt is not None):
        raise SuiteError(f"--agent and --attempt are only for the built-in format {_PREDICTIONS}")
    if args.attempt is not None and args.attempt < 1:
        raise SuiteError(f"--attempt is {args.attempt}; give 1 or more")
    cwd = Path.cwd()
    root = suite_root()
    folder = layout.find_run(root, cwd, args.run, unpacked=True)
    is_run_file = output and layout.is_run_file(output.name)
    if output and is_run_file and (output.parent / layout.ROWS).exists():
        raise SuiteError(f"{output}: is part of a stored run; give --output another name")
    view = View(runs.read_run(folder), folder, root)
    if render:
        _write(render(view), output, name)
        return 0
    from pytest_agentsuite.reports.predictions import export

    text, notes, gaps = export(view, args.agent, args.attempt)
    _write(text, output, name)
    _tell([*notes, *(f"incomplete: {gap}" for gap in gaps)])
    return 1 if gaps else 0


def _tell(lines: list[str]) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        say(f"agentsuite: {line}" for line in lines)


def _write(text: str, output: Path | None, name: str) -> None:
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(text.encode(errors="backslashreplace"))
    else:
        if name != "text" and isinstance(sys.stdout, io.TextIOWrapper):
            # A redirected page is UTF-8, whatever the locale.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        sys.stdout.write(text)
        sys.stdout.flush()


def _added(name: str) -> Callable[[View], str] | None:
    """A format of the user's. None for ``predictions``, unless they have one of that name."""
    from pytest_agentsuite.pytest_plugin.startup import load_extensions

    try:
        from pytest_agentsuite.suite.registry import catalog

        added = catalog(load_extensions().registry).reports
    except SuiteError as error:
        if name == _PREDICTIONS:
            _tell([f"using the built-in format, as the plugins did not load: {error.problems[0]}"])
            return None
        raise SuiteError(
            f'"{name}" is no built-in format; {suggest(name, [*BUILT_IN, _PREDICTIONS])} '
            f"(the plugins, which might add it, did not load: {error.problems[0]})"
        ) from None
    if name not in added:
        if name == _PREDICTIONS:
            return None
        raise SuiteError(
            f'there is no format "{name}"; {suggest(name, [*BUILT_IN, _PREDICTIONS, *added])}'
        )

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
