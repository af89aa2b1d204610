"""A stored result counts only while the files and settings behind it stay the same."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from inprocess import load, play
from regrading import regraded

from pytest_agentsuite.cli import main
from pytest_agentsuite.pytest_plugin.options import Orders
from pytest_agentsuite.records.run import Policy, Run
from pytest_agentsuite.redact import MASK, Redactor
from pytest_agentsuite.runner.finalize import redact
from pytest_agentsuite.runs import sources
from pytest_agentsuite.storage import layout, runs
from pytest_agentsuite.suite.versions import current_versions
from pytest_agentsuite.system.git import status

SETTINGS = """
agents:
  bot: {command: ["{rootdir}/.bin/agent", "${HOME_OF:-/a}/x"], env: {MODEL: "${MODEL:-small}"}}
budget: {max_cost: 1}
"""
PROJECT = {
    "agentsuite.yaml": SETTINGS,
    "cases/a.yaml": "{id: a, input: x, expect: {equals: x}}",
    ".gitignore": "private/\n*.local",
}
INPUTS = [".bin/agent", "helper.py", "PROMPT", "prompts/summary.md", "private/a.txt", "x.local"]
LEFT_BY_RUNS = [
    *("calls", "log", "out.txt", "run.log", "junit.xml", ".coverage", "htmlcov/a.js", ".env"),
    *("results/x", "baselines/main.json", "logs/a.txt", "shards/shard-1/notes.txt"),
    *("got/run-20260101T000000.000000Z/run.json", "cases/out", "env/pyvenv.cfg", "env/lib/a.py"),
    "test-results/agents.html",
]


def git(folder, *args):
    config = ["user.name=t", "user.email=t@example.invalid", "protocol.file.allow=always"]
    options = [word for setting in config for word in ("-c", setting)]
    subprocess.run(["git", *options, *args], cwd=folder, check=True, capture_output=True)


def commit(folder, *names):
    git(folder, "init")
    git(folder, "add", *names)
    git(folder, "commit", "-m", "x")


def write(root, names, text):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def recorded(root):
    return sources.record(load(root, {}, None), status(root))


def start(root, *, keep_record=True):
    """Begin a run, and give a function that says what has changed since."""
    versions = current_versions(load(root, {}, None), status(root))
    folder = layout.new_folder(root)
    if keep_record:
        runs.write_sources(folder, recorded(root))
    run = Run(folder.name, 0, versions, Policy())
    return lambda: sources.changed_since(load(root, {}, None), run, folder)


def edit_later(path):
    path.write_text(path.read_text().swapcase())
    os.utime(path, (0, path.stat().st_mtime + 5))


@pytest.fixture(params=["no git", "untracked", "tracked"])
def project(request, root):
    load(root, PROJECT, None)
    write(root, INPUTS, "one")
    if request.param != "no git":
        commit(root, "cases", *(["."] if request.param == "tracked" else []))
    return root


def test_every_edited_added_or_deleted_input_is_named(project):
    changed = start(project)
    assert changed() == []
    write(project, [*INPUTS, "conftest.py", "prompts/more.md"], "two")
    assert changed() == sorted([*INPUTS, "conftest.py", "prompts/more.md"])
    write(project, INPUTS, "one")
    for name in ("conftest.py", "prompts/more.md", "PROMPT"):
        (project / name).unlink()
    assert changed() == ["PROMPT"]


def test_what_runs_leave_behind_is_no_change(project):
    write(project, LEFT_BY_RUNS[::2], "one")
    (project / "by-tee.txt").touch()
    changed = start(project)
    write(project, [*LEFT_BY_RUNS, "by-tee.txt", "notes.txt"], "two")
    write(project, ["agentsuite.yaml"], SETTINGS.replace("max_cost: 1", "max_cost: 9"))
    assert changed() == []


def test_settings_count_with_their_variables_but_not_paths(project, monkeypatch):
    changed = start(project)
    monkeypatch.setenv("HOME_OF", "/elsewhere")
    assert changed() == []
    monkeypatch.setenv("MODEL", "large")
    write(project, ["agentsuite.yaml"], SETTINGS + "timeout: 1")
    assert changed() == ["the setting agents.bot.env", "the setting timeout"]


@pytest.mark.parametrize("lead", ["", "--prompt="])
def test_a_path_inside_the_project_counts_from_the_root(project, monkeypatch, lead):
    monkeypatch.setenv("MODEL", f"{lead}{project}/prompts/v1.md")
    changed, first = start(project), recorded(project).settings
    monkeypatch.setenv("MODEL", f"{lead}{project}/prompts/v2.md")
    assert changed() == ["the setting agents.bot.env"]
    copy = shutil.copytree(project, project.with_name(f"{project.name}-copy"))
    monkeypatch.setenv("MODEL", f"{lead}{copy}/prompts/v1.md")
    assert recorded(copy).settings == first


def test_a_database_counts_only_if_the_run_did_not_write_it(root):
    def execute(name, statement="insert into t values (1)"):
        with closing(sqlite3.connect(root / name)) as database, database:
            database.execute(statement)

    load(root, PROJECT, None)
    for name in ("memory", "early.db", "read.db"):
        execute(name, "create table t(x)")
        os.utime(root / name, (0, 0))
    with closing(sqlite3.connect(root / "early.db")) as early:
        changed = start(root)
        (ledger := next(root.glob("results/run-*")) / layout.SPENDING).touch()
        _, stop = Orders(0, 1, None, ledger=str(ledger)).note_writes(root)
        execute("memory")
        execute("read.db", "select * from t")
        early.executescript("insert into t values (1)")
        stop()
    assert changed() == []
    execute("read.db")
    assert changed() == ["read.db"]


def test_shards_in_other_folders_agree_until_a_file_differs(project, tmp_path_factory):
    copy = shutil.copytree(project, tmp_path_factory.mktemp("other") / "copy")
    write(copy, LEFT_BY_RUNS, "two")
    assert sources.differences(recorded(project), recorded(copy)) == []
    write(copy, ["PROMPT", "extra.py"], "two")
    assert sources.differences(recorded(project), recorded(copy)) == ["PROMPT", "extra.py"]


def test_submodules_and_files_above_the_suite(root, tmp_path_factory):
    write(library := tmp_path_factory.mktemp("library"), ["a.py"], "one")
    commit(library, ".")
    load(root / "evals", PROJECT, None)
    commit(root, ".")
    git(root, "submodule", "add", str(library), "lib")
    commit(root, ".")
    write(root, ["lib/a.py", "lib/new.py", "app/b.py"], "dirty")
    changed = start(root / "evals")
    write(root, ["lib/a.py", "lib/new.py", "app/b.py"], "dirtier")
    assert changed() == ["../app/b.py", "../lib/a.py", "../lib/new.py"]


def test_an_agent_that_lives_outside_the_project(root, monkeypatch):
    load(root / "evals", PROJECT | {"agentsuite.yaml": "agents: {bot: {python: 'far:run'}}"}, None)
    write(root, ["src/far.py", "src/helper.py"], "one")
    monkeypatch.syspath_prepend(root / "src")
    changed = start(root / "evals")
    write(root, ["src/helper.py"], "two")
    assert changed() == ["../src/helper.py"]


def test_a_commit_changes_only_what_it_changes(root):
    load(root, PROJECT | {"a.py": "one", "b.py": "one"}, None)
    commit(root, ".")
    write(root, ["a.py"], "two")
    changed = start(root)
    write(root, ["b.py"], "two")
    commit(root, "a.py", "b.py")
    assert changed() == ["b.py"]


def test_files_past_the_limits_are_not_read_and_still_count(root, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_FILES", 5)
    monkeypatch.setattr(sources, "_LARGE", 10)
    many = {f"z/{number}.py": "one" for number in range(20)}
    load(root, PROJECT | many | {"big.txt": "x" * 11}, None)
    assert len(recorded(root).files) < 5
    changed = start(root)
    assert changed() == []
    edit_later(root / "z/9.py")
    edit_later(root / "big.txt")
    assert changed() == ["big.txt", "z/9.py"]


def test_a_run_of_the_first_release_is_checked_by_time_if_it_was_clean(root):
    load(root, PROJECT | {"a.py": "one", "b.py": "one"}, None)
    commit(root, "cases", "a.py")
    changed = start(root, keep_record=False)
    assert changed() == []
    edit_later(root / "a.py")
    edit_later(root / "b.py")
    assert changed() == ["a.py", "b.py"]
    assert start(root, keep_record=False)() is None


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


@pytest.mark.parametrize("asked", ["input: x", "turns: [{input: x}, {input: y}]"])
def test_a_regrade_looks_for_todays_secrets(root, asked):
    def outcome(answer, secret):
        case = f"{asked}\nexpect: {{no_secrets: true}}\nsecrets: [typo-0001]"
        result = play(root, case, lambda task: answer if task.input == "x" else "")
        assert result.brief.outcome == "passed"
        redact(result, Redactor(["other-0001"]))  # Another case's secret.
        file = root / "cases/one.yaml"
        file.write_text(file.read_text().replace("typo-0001", secret))
        once = regraded(root, result)
        assert regraded(root, once).brief.outcome == once.brief.outcome
        return once.brief.outcome

    assert outcome("it is right-0001", "right-0001") == "failed"
    assert outcome("it is safe", "right-0001") == "passed"
    assert outcome("it is other-0001", "typo-0001") == "passed"
    assert outcome("it is other-0001", "other-0001") == "error"


def test_a_regrade_knows_an_input_with_a_secret_that_only_the_run_knew(root, monkeypatch):
    monkeypatch.setenv("LOADED_KEY", "loaded-0001")
    result = play(root, "input: use loaded-0001\nexpect: {equals: ok}", lambda task: "ok")
    monkeypatch.delenv("LOADED_KEY")
    again = regraded(root, result)
    assert (again.brief.outcome, again.input) == ("passed", f"use {MASK}")
    file = root / "cases/one.yaml"
    file.write_text(file.read_text().replace("use", "drop"))
    assert regraded(root, result).brief.outcome == "error"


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
