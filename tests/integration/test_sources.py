"""Which files and settings have changed since a run began."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from inprocess import load

from pytest_agentsuite.pytest_plugin.options import Orders
from pytest_agentsuite.records.run import Policy, Run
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

    def changed():
        found = sources.changed_since(load(root, {}, None), run, folder)
        return found and found.names

    return changed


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
    assert sources.differences(recorded(project), recorded(copy)).names == []
    write(copy, ["PROMPT", "extra.py"], "two")
    assert sources.differences(recorded(project), recorded(copy)).names == ["PROMPT", "extra.py"]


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
