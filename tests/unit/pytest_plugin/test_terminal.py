"""What is printed while cases run."""

from pytest_agentsuite.pytest_plugin.terminal import progress_line
from pytest_agentsuite.records.result import Brief


def test_the_progress_line():
    briefs = [Brief("a", "bot", "", "failed", "regressed", tokens=9, cost=1.5)] * 2
    assert progress_line(briefs, 10, 4, done_here=2, elapsed=30) == (
        "agentsuite: 2/10 done, 4 running, 2 regressed, cost $3.00, about 2 min left"
    )
