"""The fifty shipped fixtures, against agents whose scores are known beforehand."""

import shutil
from pathlib import Path

import pytest
import yaml

SHIPPED = Path(__file__).parents[2] / "fixtures"

AGENTS = """
import pathlib, subprocess, yaml
from pytest_agentsuite import Reply

FIXES = {
    yaml.safe_load(path.read_text("utf-8"))["input"]: path.with_name("fix.patch")
    for path in pathlib.Path(__file__).parent.glob("fixtures/*/*/fixture.yaml")
}

def oracle(task):
    subprocess.run(["git", "apply", FIXES[task.input]], cwd=task.workspace, check=True)

def alarmist(task):
    return Reply(findings=[{"file": "README.md", "line": 1, "message": "a bug"}])
"""


@pytest.fixture
def shipped(suite):
    shutil.copytree(SHIPPED, suite.root / "fixtures")
    suite.write("agents.py", AGENTS)
    return suite


@pytest.mark.parametrize("category", ["api", "logic", "security", "state", "ui"])
def test_the_known_fix_repairs_all_ten_and_doing_nothing_repairs_none(shipped, category):
    shipped.configure(agents={"oracle": {"python": "agents:oracle"}, "noop": {"builtin": "noop"}})
    # In one process, both agents share the two runs that prove each fixture.
    ran = shipped.run(f"fixtures/{category}")
    outcomes = [(row["agent"], row["outcome"]) for row in ran.all_rows]
    assert sorted(outcomes) == [("noop", "failed")] * 10 + [("oracle", "passed")] * 10, ran.text
    checks = [row["checks"][0]["message"] for row in ran.all_rows if row["agent"] == "noop"]
    assert all("::test_" in message and " failed" in message for message in checks), checks


def test_the_control_that_runs_the_tests_detects_only_what_they_show(shipped):
    agents = yaml.safe_load(SHIPPED.with_name("agentsuite.yaml").read_text("utf-8"))["agents"]
    shipped.configure(agents={"tests-only": agents["tests-only"]})
    rows = shipped.run("fixtures/logic/price-loses-a-cent", "fixtures/logic/due-on-a-saturday").rows
    assert {case: (row["detected"], row["false_positive"]) for case, row in rows.items()} == {
        "price-loses-a-cent": (True, False),
        "due-on-a-saturday": (False, False),
    }


def test_a_tool_that_always_finds_something_passes_none_and_acceptance_decides(shipped):
    def configure(most):
        limits = {"min_detected": 1, "max_false_positives": most}
        agents = {
            "alarmist": {"python": "agents:alarmist", "mode": "detect", "paths": ["fixtures"]}
        }
        bot = {"bot": {"python": "agent:run", "paths": ["cases"]}}
        shipped.configure(agents=agents | bot, acceptance={"alarmist": limits})

    shipped.cases("a")  # A baseline must hold a pass.
    configure(1)
    metrics = shipped.save().run["metrics"]["alarmist"]
    assert (metrics["false_positives"], metrics["false_negatives"]) == (50, 0)
    assert metrics["pass_rate"] == 0
    assert shipped.gate().ret == 0
    configure(0.98)
    ran = shipped.gate()
    assert (ran.ret, ran.trips) == (1, ["acceptance"])
    assert "regressed" not in ran.changes.values()
