"""``agentsuite init``, and the tutorial that starts with it."""

import os
import py_compile
import re
import shlex
import subprocess
from pathlib import Path
from py_compile import PycInvalidationMode

import pytest
import yaml
from support import timeless

from pytest_agentsuite.cli import main

TUTORIAL = Path(__file__).parents[2] / "docs/guide/tutorial.md"
STEP = re.compile(
    r"(?s)```console\n(?P<console>.*?)```"
    r"|```\w+\n# (?P<file>\S+)\n(?P<content>.*?)```"
    r"|[Ii]n `(?P<edited>[^`]+)`, change `(?P<old>[^`]+)` to `(?P<new>[^`]+)`"
)


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".git" not in path.parts
    }


def test_the_tutorial_word_for_word_in_a_project_with_tests(suite):
    suite.write("pytest.ini", "[pytest]\ntestpaths = tests")
    suite.write("tests/test_own.py", "def test_own(): assert False")
    suite.write("fixtures/users.json", '[{"name": "a"}]')
    suite.write(".gitignore", "__pycache__/")
    statuses = []
    for step in STEP.finditer(TUTORIAL.read_text()):
        if step["file"]:
            suite.write(step["file"], step["content"])
        elif step["edited"]:
            text = (suite.root / step["edited"]).read_text()
            assert text.count(step["old"]) == 1
            suite.write(step["edited"], text.replace(step["old"], step["new"]))
        for exchange in (step["console"] or "").split("$ ")[1:]:
            command, *shown = exchange.splitlines()
            program, *args = shlex.split(command)
            ran = suite.run(*args[1:]) if program == "pytest" else suite.command(*args)
            assert all(" ".join(line.split()) in " ".join(ran.text.split()) for line in shown), (
                ran.text
            )
            statuses.append(ran.ret)
    assert statuses == [0, 0, 1, 0, 0, 0, 0]
    assert list(suite.baseline().values()) == ["passed"] * 5

    suite.write("my_tools.py", "def order_status(order: int): return 'lost'")
    broken = suite.gate()
    in_yaml, in_python = broken.rows["delivered"], broken.rows["delivered-in-python"]
    assert (in_yaml["change"], timeless(in_yaml)) == ("regressed", timeless(in_python))
    assert broken.failure("delivered[support]") == broken.failure("test_delivered")
    assert 'failed      contains: the answer lacks "delivered"' in broken.failure("test_delivered")

    suite.write("results/ref-1/results.jsonl", "what a git baseline leaves")
    subprocess.run(["git", "init", "-q"], check=True, cwd=suite.root)
    listed = ["git", "ls-files", "--others", "--exclude-standard", "results", "baselines"]
    untracked = subprocess.run(listed, check=True, cwd=suite.root, capture_output=True, text=True)
    tops = {"/".join(name.split("/")[:2]) for name in untracked.stdout.split()}
    assert tops == {"baselines/main.json", "baselines/main.transcripts", "results/.gitignore"}


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("service", "name"),
    [("github", ".github/workflows/agentsuite.yml"), ("gitlab", ".gitlab-ci.yml")],
)
def test_it_writes_a_suite_once(here, capsys, service, name):
    assert main(["init", "--ci", service]) == 0
    first = files(here)
    assert set(first) == {
        "agentsuite.yaml",
        "my_agent.py",
        "cases/support.yaml",
        ".gitignore",
        name,
    }
    assert "pytest --agentsuite --baseline=main" in str(yaml.safe_load(first[name]))
    assert all(f"--agentsuite-replay={mode}" in first[name].decode() for mode in ("only", "auto"))
    assert "pytest --agentsuite --save-baseline=baselines/main.json" in capsys.readouterr().out

    assert main(["init", "--ci", service]) == 0
    assert files(here) == first
    assert "wrote" not in capsys.readouterr().out


def test_it_points_the_way_to_watching(here, capsys):
    assert main(["init"]) == 0
    assert '"watch: true"' in capsys.readouterr().out
    config = (here / "agentsuite.yaml").read_text().replace("# watch:", "watch:")
    assert yaml.safe_load(config)["agents"]["support"]["watch"] is True


def test_it_overwrites_nothing(here, capsys):
    (here / "cases").mkdir()
    own = ["my_agent.py", ".gitignore", ".gitlab-ci.yml", "cases/data.json"]
    for name in own:
        (here / name).write_text("mine")
    assert main(["init", "--ci", "gitlab"]) == 0
    assert [files(here)[name] for name in own] == [b"mine"] * 4
    assert yaml.safe_load(files(here)["agentsuite.yaml"])["paths"] == ["cases/support.yaml"]
    assert "include: [.gitlab/agentsuite.yml]" in capsys.readouterr().out
    assert ".gitlab/agentsuite.yml" in files(here)


def test_samples_do_not_join_a_suite_that_exists(here):
    (here / "agentsuite.yml").write_text("")
    assert main(["init"]) == 0
    assert set(files(here)) == {"agentsuite.yml", ".gitignore"}


def test_an_edit_straight_after_init_is_not_hidden_by_bytecode(suite):
    assert suite.command("init").ret == 0
    suite.save()
    agent = suite.root / "my_agent.py"
    cached = Path(py_compile.compile(agent, invalidation_mode=PycInvalidationMode.TIMESTAMP))
    bytecode, written = cached.read_bytes(), agent.stat().st_mtime_ns
    agent.write_text(agent.read_text().replace("30 days", "14 days"))
    os.utime(agent, ns=(written, written))  # However slow this test is, it is the same second.
    assert suite.gate().ret == 1
    assert cached.read_bytes() == bytecode

    # A plugin is imported before we can step in.
    suite.write("early.py", "import my_agent")
    ran = suite.gate("-p", "early")
    assert ran.ret == 4
    assert "my_agent.py has changed, but a plugin imported it from its old bytecode" in ran.text
