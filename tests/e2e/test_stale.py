"""A stored result counts only while the files and settings behind it stay the same."""

import json

from pytest_agentsuite.cli import main
from pytest_agentsuite.storage import layout


def test_a_resume_passes_over_what_the_agent_wrote_and_not_what_it_read(any_suite):
    suite, note = any_suite, "open('seen.txt', 'a').write('x')\n"
    suite.configure(retries=0)
    suite.cases("a", "b")
    down = "import os\nif not os.path.exists('up'): raise ConnectionResetError\n"
    suite.script(a=note + "return open('prompt.txt').read().strip()", b=down + "return 'right'")
    suite.write("seen.txt", "from an earlier run")
    suite.write("prompt.txt", "right")
    assert suite.run().trips == ["unverified"]
    suite.write("up", "")
    suite.write("prompt.txt", "wrong")
    refused = suite.run("--agentsuite-resume")
    assert (refused.ret, "or what it uses: prompt.txt; undo" in refused.text) == (4, True)
    suite.write("prompt.txt", "right")
    assert suite.run("--agentsuite-resume").ret == 0


def test_a_merge_names_the_file_in_which_shards_differ(gated, capsys):
    one = gated.gate("--agentsuite-shard=1/2")
    gated.script(a="return 'wrong'")
    two = gated.gate("--agentsuite-shard=2/2")
    assert main(["merge", str(one.folder), str(two.folder)]) == 4
    assert "or what it uses: script.json; run all shards" in capsys.readouterr().err


def test_a_regrade_keeps_a_result_only_while_its_own_code_stands(suite):
    looks = "def check(seen, value=None): return seen.workspace.exists()"
    register = "import mine\ndef pytest_agentsuite_register(registry):\n"
    test = "import pytest\n@pytest.mark.agentsuite_case('{}')\ndef test_it(): pass"
    patch = "--- a/n\n+++ b/n\n@@ -1 +1 @@\n-1\n+2"
    fixture = {"input": "fix", "verify": ["sh", "{rootdir}/judge_it.sh"]}
    files = {
        "conftest.py": register + "    registry.add_check('own', mine.check)",
        "mine.py": looks,
        "first.py": f"import deep\n{looks}",
        "deep.py": "",
        "second.py": looks,
        "lint.sh": "true",
        "judge_it.sh": "grep 2 n",
        "marked/test_one.py": test.format("test"),
    }
    for name in ("edited", "scripted", "steady"):
        own = {} if name == "scripted" else {"verify": ["grep", "2", "n"]}
        files |= {f"fixtures/{name}/repo/n": "1", f"fixtures/{name}/fix.patch": patch}
        files[f"fixtures/{name}/fixture.yaml"] = fixture | own
    for name, content in files.items():
        suite.write(name, content)
    suite.configure(paths=["cases", "fixtures", "marked"])
    suite.script(fix="(task.workspace / 'n').write_text('2\\n')")
    checks = {
        "imported": {"python": "first:check"},
        "untouched": {"python": "second:check"},
        "registered": {"own": 1},
        "command": {"command": ["sh", "{rootdir}/lint.sh"]},
    }
    suite.cases(*checks, **{case: {"expect": check} for case, check in checks.items()})
    first = suite.run()
    assert first.ret == 0, first.text

    def errors(*edited):
        for name in edited:
            with (suite.root / name).open("a") as file:
                file.write("# edited\n")
        ran = suite.command("regrade", "--run", first.folder)
        rows = map(
            json.loads,
            (layout.runs_in(suite.root / layout.RESULTS)[-1] / layout.ROWS)
            .read_text()
            .splitlines(),
        )
        return ran, {row["case"]: row["reason"] for row in rows if row["outcome"] != "passed"}

    ran, found = errors("agent.py", "README.md")
    assert (ran.ret, found) == (0, {})
    assert "the answers are from before a change to agent.py" in ran.text
    ran, found = errors(
        "deep.py",
        "mine.py",
        "lint.sh",
        "judge_it.sh",
        "marked/test_one.py",
        "fixtures/edited/repo/n",
    )
    assert ran.ret == 1
    assert found.keys() == {"imported", "registered", "command", "test", "edited", "scripted"}
    assert found["imported"].startswith("python: deep.py changed since the run, and it needs")


def test_a_regrade_does_not_check_a_cost_at_an_old_price(suite):
    def price(dollars):
        suite.configure(
            agents={"bot": {"python": "agent:run", "price": {"input": dollars, "output": 1}}}
        )

    price(1)
    suite.cases("a", "b", a={"expect": {"max_cost": 0.002}})
    suite.script(
        a="from pytest_agentsuite import Reply\n"
        "return Reply('', usage={'input_tokens': 1000, 'output_tokens': 0})"
    )
    assert suite.run().ret == 0
    assert suite.command("regrade").ret == 0
    price(10)
    ran = suite.command("regrade")
    assert (ran.ret, "max_cost: the setting agents.bot.price changed" in ran.text) == (1, True)
