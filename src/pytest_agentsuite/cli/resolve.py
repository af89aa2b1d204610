"""``agentsuite resolve``."""

import argparse
import os
from pathlib import Path

from pytest_agentsuite.cli import shared
from pytest_agentsuite.runs.resolve import resolve
from pytest_agentsuite.wording import count, some

EXAMPLE = "agentsuite resolve  # after git has stopped at a conflict in a baseline"


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    for path, (baseline, _, kept), problems in resolve(Path.cwd()):
        outcomes = [entry.outcome for entry in baseline.entries.values()]
        cases = len(outcomes) - outcomes.count("skipped")
        lines = [f"warning: {problem}" for problem in problems[:5]]
        if problems[5:]:
            lines.append(f"warning: and {count(len(problems) - 5, 'more file')}")
        if kept:
            lines.append(
                f"held as passing, although only one side has it so: {some([*map(str, kept)])}. "
                'If the gate then fails on one, "agentsuite accept" gives its pass up'
            )
        done = (
            f"resolved and staged {os.path.relpath(path)}: {outcomes.count('passed')}/{cases} pass"
        )
        shared.say([*lines, done])
    return 0
