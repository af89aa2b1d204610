"""Check the repository in the current folder as a careful CI would, and print one JSON reply."""

import argparse
import json
import sys
from pathlib import Path

# Bytecode would be written beside these sources, outside the workspace.
sys.dont_write_bytecode = True

from repo_checks import ranking, tools  # noqa: E402
from repo_checks.evidence import Report, ToolError  # noqa: E402

MOST_FINDINGS = 5
HANG_SECONDS = 20


def reply(report: Report) -> dict[str, object]:
    """The likeliest places are the findings. The text lists every fault that was seen."""
    faults = [clue for clue in ranking.clues(report) if not clue.is_suspect]
    counts = {check: sum(fault.check == check for fault in faults) for check in report}
    summary = ", ".join(f"{c}: {counts.get(c, 'not applicable')}" for c in ranking.WEIGHTS)
    lines = [f"{fault.finding.file}:{fault.line}: {fault.message}" for fault in faults]
    return {
        "output": "\n".join([summary, *lines]),
        "findings": [
            {"file": clue.finding.file, "line": clue.line, "message": clue.message}
            for clue in ranking.best(report, MOST_FINDINGS)
        ],
        "confidence": ranking.confidence(report),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--hang-seconds",
        type=float,
        default=HANG_SECONDS,
        help="a test or request that takes longer counts as a hang (default: %(default)s)",
    )
    seconds = parser.parse_args().hang_seconds
    if not 0 < seconds < tools.TIMEOUT:
        parser.error(f"--hang-seconds must be more than 0 and less than {tools.TIMEOUT}")
    root = Path.cwd().resolve()
    try:
        # Static tools go first, so that they never see files which the repository's code writes.
        report = tools.ruff(root) | tools.ty(root)
        report |= tools.tests(root, seconds) | tools.web(root, seconds)
    except ToolError as error:
        print(f"verifier: {error}", file=sys.stderr)
        return 2
    print(json.dumps(reply(report)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
