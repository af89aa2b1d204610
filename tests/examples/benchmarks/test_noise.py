"""``make noise``."""

import subprocess
import sys
from pathlib import Path


def test_the_benchmark_fails_on_a_missed_target():
    script = Path(__file__).parents[3] / "benchmarks" / "noise.py"
    command = [sys.executable, script, "--runs=32", "--max-attempts=2"]
    done = subprocess.run(command, capture_output=True, text=True)
    rows = {tuple(row.split(" | ")[1:3]): row for row in done.stdout.splitlines()}
    assert done.returncode == 1
    assert "MISSED: at most 1.00%" in rows["unchanged, auto baseline", "red"]
    assert rows["unchanged, auto baseline", "calls per case"].endswith("| at most 1.50 |")
