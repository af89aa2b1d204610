"""examples/plugin, installed with pip and found through its entry point."""

import ast
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pytest_agentsuite

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    # A build leaves files beside the source.
    source = shutil.copytree(EXAMPLE, folder / "source")
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir"]
    command = [sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site"]
    done = subprocess.run([*command, source], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shutil.rmtree(source)
    return folder / "site"


@pytest.fixture
def extended(site, suite, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    # No module has this name, so only the installed entry point can answer to it.
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p extras", prepend=" ")
    suite.write("agentsuite.yaml", "agents: {recorded: {replay: answers.json}}")
    return suite


def test_the_check_the_adapter_and_the_format_work_serially_and_under_xdist(extended):
    cases = [{"id": name, "input": f"{name}?", "expect": {"max_words": 2}} for name in "ab"]
    extended.write("cases/all.yaml", {"area": "style", "cases": cases})
    extended.write("answers.json", json.dumps({"a?": "one two", "b?": "one"}))
    extended.save()
    assert extended.baseline() == {"a[recorded]": "passed", "b[recorded]": "passed"}

    answers = extended.write("answers.json", json.dumps({"a?": "one two", "b?": "one two three"}))
    ran = extended.gate("-n2")
    assert (ran.ret, ran.changes) == (1, {"a": "passing", "b": "regressed"}), ran.text
    assert ran.rows["b"]["reason"] == "max_words: 3 words, 2 allowed"
    recording = hashlib.sha256(answers.read_bytes()).hexdigest()[:12]
    assert ran.run["versions"]["agents"]["recorded"]["recording"] == recording

    report = extended.command("report", "--format", "csv")
    assert (report.ret, report.text.splitlines()) == (
        0,
        ["case,agent,area,change", "a,recorded,style,passing", "b,recorded,style,regressed"],
    )


def test_their_annotations_validate_what_the_files_say(extended):
    extended.write("answers.json", "{}")
    extended.write("cases/a.yaml", "id: a\ninput: a\nexpect: {max_words: few}")
    ran = extended.command("validate")
    assert ran.ret != 0
    ran.result.stdout.fnmatch_lines(["*cases/a.yaml:3: *max_words*"])

    extended.write("agentsuite.yaml", "agents: {recorded: {replay: answers.json, timout: 1}}")
    ran = extended.run()
    assert ran.ret == 4
    assert 'agentsuite.yaml:1: unknown key "timout"' in ran.text


def test_it_uses_public_names_only():
    imported, private = set(), set()
    for file in EXAMPLE.glob("agentsuite_extras/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                private.add(ast.unparse(node.value))
    ours = {name for name in imported if name.startswith("pytest_agentsuite")}
    assert ours
    assert ours <= {f"pytest_agentsuite.{name}" for name in pytest_agentsuite.__all__}
    assert private <= {"self"}
