"""``command`` agents in a real run."""

import json
import subprocess
import sys

import pytest
from sandbox_probe import PROBE


def test_real_commands_from_configuration_alone(suite):
    sarif = {"format": "sarif"}
    agents = {
        "ruff": {
            "command": ["ruff", "check", "--select", "S", "--output-format", "sarif", "."],
            **sarif,
        },
        "bandit": {"command": ["bandit", "-q", "-r", "-f", "sarif", "."], **sarif},
        "ours": {"command": ["./tools/agent.sh"]},
        "theirs": {"command": ["./own.sh"]},
        "traceback": {"command": [sys.executable, "-c", "1/0"], "format": "exit-code"},
        "misplaced": {"command": ["{python}", "tools/agent.py"], "format": "exit-code"},
        "absent": {"command": ["./absent.sh"]},
    }
    suite.write("agentsuite.yaml", {"agents": agents})
    suite.write("tools/agent.py", "pass")
    suite.write("tools/agent.sh", "#!/bin/sh\nls a*").chmod(0o755)
    suite.write("cases/repo/own.sh", "#!/bin/sh\nls a*").chmod(0o755)
    suite.write("cases/repo/a b/é.py", "x = 1\neval(input())")
    case = {"id": "c", "input": "", "workspace": "repo", "expect": {"contains": "é.py"}}
    suite.write("cases/c.yaml", case)

    rows = {row["agent"]: row for row in suite.run().all_rows}

    assert {name: row["outcome"] for name, row in rows.items()} == {
        **dict.fromkeys(["ruff", "bandit", "ours", "theirs"], "passed"),
        "traceback": "failed",
        "misplaced": "error",
        "absent": "error",
    }
    assert rows["ruff"]["output"].startswith("a b/é.py:2: S307 ")
    assert rows["bandit"]["output"].startswith("a b/é.py:2: B307 ")
    assert "stack trace" in rows["traceback"]["reason"]
    assert 'write "{rootdir}/tools/agent.py"' in rows["misplaced"]["reason"]


@pytest.mark.usefixtures("sandbox")
def test_a_run_hides_the_whole_suite(suite):
    root = suite.root
    subprocess.run(["git", "init", "-q", root], check=True)
    files = {
        "own code": suite.write("probe.py", PROBE),
        "this case": root / "cases/a.yaml",
        "another fixture": suite.write("fixtures/b/fix.patch", "answer"),
        "its repo": suite.write("apps/b/app.py", "answer"),
        "results": suite.write("results/old/results.jsonl", "answer"),
        "history": root / ".git/HEAD",
    }
    suite.write("fixtures/b/fixture.yaml", {"repo": "../../apps/b", "skipped": True})
    probes = json.dumps({name: ["read", str(file)] for name, file in files.items()})
    suite.write("cases/a.yaml", {"id": "a", "input": probes, "expect": {"contains": "own code"}})
    agent = {"command": [sys.executable, "{rootdir}/probe.py"], "format": "json"}
    suite.write("agentsuite.yaml", {"agents": {"free": agent, "boxed": agent | {"sandbox": True}}})

    rows = suite.run("cases").all_rows

    assert {row["agent"]: row["output"] for row in rows} == {
        "free": list(files),
        "boxed": ["own code"],
    }
