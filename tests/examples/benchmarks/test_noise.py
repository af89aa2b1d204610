"""``make noise``."""

import subprocess
import sys
from pathlib import Path


def test_the_benchmark_fails_on_a_missed_target():
    script = Path(__file__).parents[3] / "benchmarks" / "noise.py"
    command = [sys.executable, script, "--runs=400", "--cases=5", "--max-attempts=5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "MISSED  unchanged at 95%: false reds" in done.stdout
    assert "MISSED  unchanged at 95%: calls per case" not in done.stdout
