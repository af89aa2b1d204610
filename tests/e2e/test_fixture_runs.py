"""Fixtures in a real session: rows, acceptance, and one seed giving one result."""

import re

from fixture_support import BUGGY, CORRECT, diff, write_fixture

from pytest_agentsuite.cli import main, proving

AGENTS = """
from pytest_agentsuite import Reply

def sharp(task):
    assert task.input == ""
    path = task.workspace / "calc.py"
    if "a - b" not in path.read_text():
        return Reply("clean", findings=[], confidence=0.1)
    found = [{"file": str(path), "line": 2, "message": f"look in {task.workspace}"}]
    return Reply(f"read {path}", findings=found, confidence=0.9)

def crashing(task):
    (task.workspace / "absent").read_text()

def almost(task):
    assert task.input == "Sums are wrong."
    path = task.workspace / "calc.py"
    path.write_text(path.read_text().replace("a - b", "(object(), __file__)"))
"""


def without_times(value):
    if isinstance(value, dict):
        return {key: without_times(item) for key, item in value.items() if key != "duration"}
    return [without_times(item) for item in value] if isinstance(value, list) else value


def test_one_seed_gives_the_same_rows_under_xdist_too(suite):
    agents = {
        name: {"python": f"agents:{name}", "mode": "detect"} for name in ("sharp", "crashing")
    }
    suite.write("agents.py", AGENTS)
    suite.configure(agents=agents | {"almost": {"python": "agents:almost"}})
    write_fixture(suite.root / "fixtures/sums", category="logic")
    suite.write("fixtures/later/fixture.yaml", "skipped: needs a browser")

    runs = [suite.run("--agentsuite-seed=42", *mode) for mode in ([], ["-n2"])]

    serial, parallel = (
        {(row["case"], row["agent"]): without_times(row) for row in ran.all_rows} for ran in runs
    )
    assert serial == parallel
    assert {key: row["outcome"] for key, row in serial.items()} == {
        ("sums", "sharp"): "passed",
        ("sums", "crashing"): "failed",
        ("sums", "almost"): "failed",
        **{("later", agent): "skipped" for agent in ("sharp", "crashing", "almost")},
    }
    sharp = serial["sums", "sharp"]
    assert (sharp["area"], sharp["output"], sharp["confidence"]) == ("logic", "read calc.py", 0.9)
    assert (sharp["detected"], sharp["false_positive"]) == (True, False)
    assert sharp["attempts"][0]["findings"] == [
        {"file": "calc.py", "line": 2, "message": "look in ."}
    ]
    assert serial["sums", "crashing"]["detected"] is False
    assert "verify: tests/test_sum.py::test_add failed" in runs[0].text


def test_validate_fails_on_each_kind_of_invalid_fixture(suite, capsys):
    suite.configure()
    harmless = {"bug.patch": None, "fix.patch": diff(CORRECT, f"#\n{CORRECT}")}
    write_fixture(suite.root / "fixtures/passes", harmless)
    write_fixture(suite.root / "fixtures/stale", {"bug.patch": diff(BUGGY, CORRECT)})
    write_fixture(suite.root / "fixtures/escapes", {"fix.patch": diff("", "x\n", "../x")})

    assert main(["validate"]) != 0

    said = "".join(capsys.readouterr())
    assert "fixtures/passes/fixture.yaml: verify passes on the buggy state" in said
    assert "fixtures/stale/bug.patch: does not apply" in said
    assert "fixtures/escapes/fix.patch:1: b/../x reaches outside the workspace" in said


def test_validate_shows_its_progress_and_the_log_of_a_problem(suite, capsys, monkeypatch):
    suite.configure()
    monkeypatch.setattr(proving, "_LOG_SECONDS", 0.01)
    setup = [["{python}", "-S", "-c", "import sys, time; time.sleep(0.2); sys.exit('no compiler')"]]
    write_fixture(suite.root / "fixtures/slow", setup=setup)

    assert main(["validate"]) == 1

    out, err = capsys.readouterr()
    assert re.search(r"(?m)^checked 0 of 1 in \d+ s; now slow$", err)
    assert "checked" not in out
    assert "on the fixed state, setup: " in out
    assert "exited with 1; correct it, or install" in out
    assert "\n    no compiler\n1 problem in" in out
