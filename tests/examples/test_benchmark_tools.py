"""The tools, targets and workflow of this repository's own benchmark, and the documented ones."""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.purity import impurities

ROOT = Path(__file__).parents[2]
SETTINGS = yaml.safe_load((ROOT / "agentsuite.yaml").read_text())

# It prints the shape that the configuration assumes, which says nothing about the real command.
STAND_IN = f"""#!{sys.executable}
import json, os, sys
assert sys.argv[1:] == ["scan", "--json"]
if os.environ["CURSOR_BUGBOT_TOKEN"] == "an-expired-token":
    print(json.dumps(dict(bugs=[], error="an-expired-token is not valid")))
    sys.exit()
bugs = [
    dict(file=os.path.abspath("app.py"), line=number, description="runs its input")
    for number, line in enumerate(open("app.py"), 1) if "eval" in line
]
print(json.dumps(dict(bugs=bugs, confidence=0.75)))
"""


@pytest.fixture
def bench(suite, monkeypatch):
    """One fixture, whose bug shifts a standing finding by a line."""
    standing, good, bad = "assert __name__\n", ["n = int(input())"], ["n = eval(input())", "n += 0"]
    suite.write("fixtures/bug/repo/app.py", f"{good[0]}\n{standing}")
    suite.write("fixtures/bug/fixture.yaml", {"input": "It runs what I type.", "verify": ["true"]})
    for name, old, new in ("bug", good, bad), ("fix", bad, good):
        lines = [f"-{line}" for line in old] + [f"+{line}" for line in new]
        header = f"--- a/app.py\n+++ b/app.py\n@@ -1,{len(old) + 1} +1,{len(new) + 1} @@"
        suite.write(f"fixtures/bug/{name}.patch", "\n".join([header, *lines, f" {standing}"]))
    suite.write("bin/cursor-bugbot", STAND_IN).chmod(0o755)
    monkeypatch.setenv("PATH", f"{suite.root / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CURSOR_BUGBOT_TOKEN", raising=False)
    agents = {name: SETTINGS["agents"][name] for name in ("bugbot", "vanilla")}
    suite.write("agentsuite.yaml", {"agents": agents})
    return suite


def test_bugbot_is_skipped_without_its_token_and_the_control_finds_nothing(bench):
    rows = {row["agent"]: row for row in bench.run().all_rows}

    assert rows["bugbot"]["outcome"] == "skipped"
    assert "CURSOR_BUGBOT_TOKEN is not set" in rows["bugbot"]["reason"]
    control = rows["vanilla"]
    assert (control["outcome"], control["detected"]) == ("failed", False)


def test_bugbots_fields_are_mapped(bench, monkeypatch):
    monkeypatch.setenv("CURSOR_BUGBOT_TOKEN", "a-made-up-token")

    row = bench.run("--agentsuite-agent=bugbot").rows["bug"]

    assert (row["outcome"], row["confidence"], row["false_positive"]) == ("passed", 0.75, False)
    assert row["attempts"][0]["findings"] == [
        {"file": "app.py", "line": 1, "message": "runs its input"}
    ]


def test_a_refusal_by_bugbot_is_not_a_clean_scan(bench, monkeypatch):
    monkeypatch.setenv("CURSOR_BUGBOT_TOKEN", "an-expired-token")

    ran = bench.run("--agentsuite-agent=bugbot")

    assert "reported errors" in ran.rows["bug"]["reason"]
    assert "an-expired-token" not in ran.text + (ran.folder / "results.jsonl").read_text()


def test_the_documented_scanners_work(bench):
    page = (ROOT / "docs/guide/scanners.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", page, re.S)
    sarif, mapped = (yaml.safe_load(block)["agents"] for block in blocks[:2])
    bench.write("agentsuite.yaml", {"agents": sarif | {"mapped": mapped["bandit"]}})

    rows = {row["agent"]: row for row in bench.run().all_rows}

    assert {
        name: (row["outcome"], row["false_positive"], row["attempts"][0]["findings"][0]["rule"])
        for name, row in rows.items()
    } == {
        "ruff": ("passed", None, "S307"),
        "bandit": ("passed", None, "B307"),
        "mapped": ("failed", True, "B307"),
    }


def test_the_fixtures_and_the_verifier_name_no_model_vendor():
    config = find_config(ROOT, ROOT)

    assert config.settings.purity.paths == ["fixtures", "examples/verifier"]
    assert impurities(config) == []


def test_the_workflow_offers_every_tool():
    workflow = yaml.load((ROOT / ".github/workflows/benchmark.yml").read_text(), yaml.BaseLoader)
    tools = [name for name, agent in SETTINGS["agents"].items() if "fixtures" in agent["paths"]]

    assert workflow["on"]["workflow_dispatch"]["inputs"]["tool"]["options"] == ["all", *tools]
