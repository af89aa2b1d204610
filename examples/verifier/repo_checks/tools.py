"""Start each tool and read its answer."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from repo_checks.evidence import Finding, Report, ToolError, is_test

PROBE = Path(__file__).resolve().parents[1] / "probe.py"
TIMEOUT = 100
# Rules about behaviour only: a matter of style is no evidence of a bug.
RULES = "F,E7,B,PLE,DTZ,ASYNC,S"
STYLE_RULES = "E701,E702,E703,E731,E741,E742,E743,S101"


def _run(tool: str, arguments: list[str], root: Path, statuses: tuple[int, ...]) -> str:
    # The caller is usually pytest itself, and its settings are not the repository's.
    inherited = ("PYTEST_", "RUFF_", "TY_", "COV_CORE_", "COVERAGE_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
    env.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONDONTWRITEBYTECODE="1", PYTHONHASHSEED="0")
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=root,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{tool} did not finish in {TIMEOUT} seconds") from None
    # Python also exits 1 when the tool is not installed, but then nothing is printed.
    if done.returncode not in statuses or (done.returncode and not done.stdout.strip()):
        detail = (done.stderr or done.stdout)[-2000:].strip()
        raise ToolError(f"{tool} exited with status {done.returncode}:\n{detail}")
    return done.stdout


def _diagnostics(tool: str, arguments: list[str], root: Path) -> list[dict[str, Any]]:
    output = _run(tool, ["-m", tool, "check", *arguments, "."], root, (0, 1))
    try:
        return list(json.loads(output))
    except (ValueError, TypeError):
        raise ToolError(f"{tool} printed no list of diagnostics: {output[:200]!r}") from None


def _finding(root: Path, file: str, line: int, message: str) -> Finding:
    relative = Path(os.path.relpath(root / file, root)).as_posix()
    return Finding(relative, line, message.replace(str(root), "."))


def ruff(root: Path) -> Report:
    options = ["--isolated", "--no-cache", "--output-format=json"]
    report: Report = {"lint": [], "security": []}
    for item in _diagnostics("ruff", [*options, "--select", RULES, "--ignore", STYLE_RULES], root):
        code = item["code"] or "invalid-syntax"
        message = f"{code} {item['message']}"
        finding = _finding(root, item["filename"], item["location"]["row"], message)
        if not code.startswith("S"):
            report["lint"].append(finding)
        elif not is_test(finding.file):
            report["security"].append(finding)
    return report


def ty(root: Path) -> Report:
    options = ["--project", ".", "--python", sys.executable, "--output-format=gitlab"]
    findings = []
    for item in _diagnostics("ty", options, root):
        # The lower severities are ty's warnings, such as a deprecation.
        if item["severity"] not in ("info", "minor"):
            place = item["location"]
            line = place["positions"]["begin"]["line"]
            findings.append(_finding(root, place["path"], line, item["description"]))
    return {"types": findings}


def _probe(name: str, root: Path, hang_seconds: float) -> Report:
    with tempfile.TemporaryDirectory(prefix="verifier-") as scratch:
        _run(f"the {name} check", [str(PROBE), name, scratch, str(hang_seconds)], root, (0,))
        try:
            report = json.loads(Path(scratch, "report.json").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            raise ToolError(f"the {name} check ended before it had a result") from None
    return {check: [Finding(*row) for row in rows] for check, rows in report.items()}


def tests(root: Path, hang_seconds: float) -> Report:
    return _probe("tests", root, hang_seconds)


def web(root: Path, hang_seconds: float) -> Report:
    return _probe("web", root, hang_seconds) if (root / "wsgi.py").is_file() else {}
