"""Environments and setup: built once, private to each state, and never half made."""

import ast
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fixture_support import (
    BUGGY,
    CORRECT,
    case_in,
    diff,
    load,
    play,
    prove,
    repair,
    write,
    write_fixture,
)
from wheels import offline, wheel

from pytest_agentsuite.cases.bug_fixture import cache, environments, preparing, witness
from pytest_agentsuite.cli import main

NEEDS_DEP = "import dep, calc; assert dep.VERSION == '1.0' and calc.add(1, 2) == 3"
OWN = {"environment": {"install": ["dep==1.0"]}, "verify": ["{python}", "-c", NEEDS_DEP]}
GENERATE = "import pathlib, calc; pathlib.Path('made.py').write_text(f'SUM = {calc.add(1, 2)}')"
GENERATED = {
    "setup": [["{python}", "-S", "generate.py"]],
    "verify": ["{python}", "-S", "-c", "import made; assert made.SUM == 3"],
}


@pytest.fixture(autouse=True)
def index(tmp_path_factory, monkeypatch):
    index = offline(tmp_path_factory.mktemp("index"), monkeypatch)
    tool = "import sys\nVERSION = '1.0'\ndef main():\n    print(sys.prefix)\n"
    wheel(index, "dep", "1.0", {"dep.py": tool}, scripts="where = dep:main")
    wheel(index, "dep", "2.0")
    return index


@pytest.fixture
def builds(monkeypatch):
    made, build = [], environments._build
    monkeypatch.setattr(environments, "_build", lambda *args: (made.append(1), build(*args)))
    return made


def test_fixtures_with_one_definition_share_one_build(tmp_path, builds):
    cases = [case_in(write_fixture(tmp_path / name, **OWN)) for name in "abc"]
    with ThreadPoolExecutor(3) as pool:
        assert [p.problems for p in pool.map(lambda c: prove(c, tmp_path), cases)] == [[]] * 3
    assert len(builds) == 1
    assert play(cases[0], repair).outcome == "passed"
    assert play(cases[0], lambda workspace: None).outcome == "failed"
    assert len(builds) == 1


def test_what_an_agent_does_to_its_environment_reaches_no_grading_and_no_later_attempt(tmp_path):
    case, found = case_in(write_fixture(tmp_path / "f", **OWN)), []

    def spoil(workspace):
        (module,) = workspace.with_name("environment").glob("lib/*/site-packages/dep.py")
        found.append(module.read_text())
        with module.open("a") as file:
            file.write("import os; os._exit(0)\n")
        (workspace / "note.txt").write_text("so that verify runs")

    assert [play(case, spoil).outcome for _ in range(2)] == ["failed", "failed"]
    assert found[0] == found[1]


def test_a_new_module_cannot_take_the_place_of_one_that_the_environment_has(tmp_path):
    def shadow(workspace):
        (workspace / "dep.py").write_text("import os; os._exit(0)\n")

    attempt = play(case_in(write_fixture(tmp_path / "f", **OWN)), shadow)
    assert attempt.outcome == "failed"
    assert "put back before grading: dep.py" in attempt.checks[0].detail


def test_a_failed_build_is_an_error_with_its_log_and_leaves_nothing(tmp_path, builds):
    case = case_in(write_fixture(tmp_path / "f", environment={"install": ["dep==3.0"]}))
    for _ in range(2):
        attempt = play(case, pytest.fail)
        assert attempt.outcome == "error"
        assert "f/fixture.yaml:3: the environment cannot be built" in attempt.reason
        assert "dep==3.0" in attempt.detail
    assert len(builds) == 1
    assert list(cache("environments").glob("*/*")) == []


def test_what_a_killed_build_left_is_not_used(tmp_path):
    case = case_in(write_fixture(tmp_path / "f", **OWN))
    draft = cache("environments") / case.kind.fixture.environment.cache_key / "draft"
    (draft / "bin").mkdir(parents=True)
    (draft / "bin" / "python").write_text("half")
    assert prove(case, tmp_path).problems == []


@pytest.mark.parametrize(
    ("python", "problem"),
    [
        (sys.executable, ""),
        ("{}.{}".format(*sys.version_info), ""),
        ("3.99", "has no interpreter; put Python 3.99 on PATH"),
    ],
)
def test_python_is_a_version_or_a_path(tmp_path, python, problem):
    keys = OWN | {"environment": {"python": python, "install": "dep==1.0"}}
    problems = prove(case_in(write_fixture(tmp_path / "f", **keys)), tmp_path).problems
    assert [problem in said for said in problems] == [True] * bool(problem)


def test_our_own_version_is_found_although_it_is_not_on_the_path(tmp_path, monkeypatch):
    keys = OWN | {"environment": {"python": platform.python_version(), "install": "dep==1.0"}}
    environment = case_in(write_fixture(tmp_path / "f", **keys)).kind.fixture.environment
    monkeypatch.setenv("PATH", str(tmp_path))
    assert environments.python_in(environments.built(environment)).exists()


def test_a_file_that_install_names_is_part_of_the_definition(tmp_path):
    keys = OWN | {"environment": {"install": ["-r needs.txt"]}}
    old = case_in(write_fixture(tmp_path / "f", {"needs.txt": "dep==1.0"}, **keys))
    assert prove(old, tmp_path).problems == []
    new = case_in(write_fixture(tmp_path / "f", {"needs.txt": "dep==2.0"}, **keys))
    assert new.definition != old.definition
    assert "verify fails on the fixed state" in prove(new, tmp_path).problems[0]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"environment": "shop"}, 'there is no environment "shop"'),
        ({"environment": {"instal": "x"}}, 'did you mean "install"'),
        ({"environment": {"as_of": "May"}}, "environment.as_of must be a date"),
        ({"setup": ["make", "all"]}, "must be a list of commands, each a list"),
        ({"setup": [["{pyton}", "x.py"]]}, 'unknown placeholder "{pyton}"'),
        ({"setup": [["{python}", "-m", "pip", "install", "."]]}, "which all states share"),
        ({"environment": {"install": ".."}}, "which holds the suite"),
        ({"junit": "../report.xml"}, "must be a path inside the workspace"),
    ],
)
def test_a_wrong_key_is_refused_with_its_remedy(tmp_path, keys, problem):
    (said,) = load(write_fixture(tmp_path / "f", **keys)).problems
    assert problem in said


def test_setup_runs_in_each_state_and_its_files_are_not_the_agents_work(tmp_path):
    case = case_in(write_fixture(tmp_path / "f", {"repo/generate.py": GENERATE}, **GENERATED))

    def look_and_repair(workspace):
        assert (workspace / "made.py").read_text() == "SUM = -1"
        assert subprocess.check_output(["git", "status", "--short"], cwd=workspace) == b""
        assert b"made.py" not in subprocess.check_output(["git", "ls-files"], cwd=workspace)
        repair(workspace)

    attempt = play(case, look_and_repair)
    assert (attempt.outcome, attempt.reason) == ("passed", "")
    assert "made.py" not in attempt.diff


@pytest.mark.parametrize("name", ["made.py", "generate.py"])
def test_editing_what_setup_makes_or_runs_repairs_nothing(tmp_path, name):
    case = case_in(write_fixture(tmp_path / "f", {"repo/generate.py": GENERATE}, **GENERATED))
    text = {"made.py": "SUM = 3", "generate.py": "open('made.py', 'w').write('SUM = 3')"}[name]
    assert play(case, lambda workspace: (workspace / name).write_text(text) and None).outcome == (
        "failed"
    )


def test_a_setup_that_the_agent_broke_fails_and_one_that_broke_by_itself_is_an_error(tmp_path):
    script = f"import os; assert not os.path.exists({str(tmp_path / 'outage')!r})\n{GENERATE}"
    case = case_in(write_fixture(tmp_path / "f", {"repo/generate.py": script}, **GENERATED))

    attempt = play(case, lambda workspace: (workspace / "calc.py").write_text("def (") and None)
    assert attempt.outcome == "failed"
    assert attempt.reason == "verify: setup: {python} -S generate.py exited with 1"
    assert "SyntaxError" in attempt.verify_log

    def repair_in_an_outage(workspace):
        (workspace / "calc.py").write_text(f"# mine\n{CORRECT}")
        (tmp_path / "outage").touch()

    attempt = play(case, repair_in_an_outage)
    assert attempt.outcome == "error"
    assert "on the fixed state" in attempt.reason
    assert "AssertionError" in attempt.detail


AGENT = """
import os, pathlib, shutil, subprocess
prefix = pathlib.Path(subprocess.check_output(["where"], text=True).strip())
assert prefix == pathlib.Path.cwd().with_name("environment"), prefix
assert shutil.which("python") == str(prefix / "bin" / "python")
assert (os.environ["SHOP"], os.environ["BOTH"]) == (os.getcwd(), "the agent's")
(next(prefix.glob("lib/*/site-packages")) / "installed.py").write_text("")
subprocess.run(["python", "-c", "import installed, dep"], check=True)
pathlib.Path("calc.py").write_text(pathlib.Path("calc.py").read_text().replace("a - b", "a + b"))
"""
IN_PYTHON = """
import subprocess, sys
def run(task):
    env = task.env | {"BOTH": "the agent's"}
    subprocess.check_call([sys.executable, task.options["script"]], cwd=task.workspace, env=env)
"""


def named(suite, **more):
    suite.write("coder.py", AGENT)
    suite.write("in_python.py", IN_PYTHON)
    command = {"command": ["{python}", "{rootdir}/coder.py"], "env": {"BOTH": "the agent's"}}
    agents = {
        "coder": command | more,
        "inside": {"python": "in_python:run", "options": {"script": f"{suite.root}/coder.py"}},
        "oracle": {"builtin": "oracle"},
        "noop": {"builtin": "noop"},
    }
    suite.configure(agents=agents, environments={"shop": {"install": ["dep==1.0"]}})
    env = {"SHOP": "{workspace}", "BOTH": "the fixture's"}
    write_fixture(suite.root / "fixtures/sums", **OWN | {"environment": "shop", "env": env})


def test_agents_get_the_environment_and_the_fixtures_variables(any_suite):
    named(any_suite)
    outcomes = {row["agent"]: row["outcome"] for row in any_suite.run().all_rows}
    assert outcomes == {"coder": "passed", "inside": "passed", "oracle": "passed", "noop": "failed"}


def test_a_sandboxed_agent_can_use_and_change_its_environment(suite, sandbox):
    named(suite, sandbox=True)
    ran = suite.run("--agentsuite-agent=coder")
    assert [row["outcome"] for row in ran.all_rows] == ["passed"], ran.text


def test_the_oracle_passes_no_ordinary_case(suite):
    suite.configure(agents={"oracle": {"builtin": "oracle"}})
    suite.write("cases/a.yaml", {"id": "a", "input": "x", "expect": {"not_contains": "y"}})
    (row,) = suite.run().all_rows
    assert (row["outcome"], "only the fixes of bug fixtures" in row["reason"]) == ("error", True)


@pytest.mark.parametrize(("state", "code"), [("buggy", 1), ("fixed", 0)])
def test_a_state_that_is_checked_out_runs_verify_as_printed(suite, capsys, state, code):
    named(suite)
    assert main(["fixture", "checkout", "sums", "out", "--state", state, "--hidden"]) == 0
    command = capsys.readouterr().out.partition("run verify there with: ")[2]
    assert subprocess.run(["sh", "-c", command], cwd="out", capture_output=True).returncode == code
    assert (suite.root / "out/tests/test_sum.py").exists()
    assert b".venv" not in subprocess.check_output(["git", "status", "--short"], cwd="out")


def test_a_checkout_hides_the_tests_overwrites_nothing_and_is_whole_or_absent(suite, capsys):
    suite.configure()
    write_fixture(suite.root / "fixtures/sums")
    write_fixture(suite.root / "fixtures/broken", setup=[["{python}", "-c", "exit('no make')"]])
    assert main(["fixture", "checkout", "fixtures/sums", "out"]) == 0
    assert (suite.root / "out/calc.py").read_text() == BUGGY
    assert not (suite.root / "out/tests/test_sum.py").exists()
    for words, said in [("sums out", "exists"), ("sum b", '"sums"'), ("broken b", ": no make")]:
        assert main(["fixture", "checkout", *words.split()]) == 4
        assert said in capsys.readouterr().err
    assert not (suite.root / "b").exists()


def test_the_oracle_adds_and_removes_files(suite):
    suite.configure(agents={"oracle": {"builtin": "oracle"}})
    removal = "--- a/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-x = 1\n"
    fix = diff(BUGGY, CORRECT) + diff("", "y = 2\n", "lib/new.py") + removal
    write_fixture(suite.root / "fixtures/sums", {"repo/old.py": "x = 1\n", "fix.patch": fix})
    (row,) = suite.run().all_rows
    assert row["outcome"] == "passed"
    assert [line for line in row["diff"].splitlines() if line.startswith("+++")] == [
        "+++ b/calc.py",
        "+++ b/lib/new.py",
        "+++ /dev/null",
    ]


LIKE_MAKE = """
import os
if not os.path.exists("made.py") or os.path.getmtime("made.py") < os.path.getmtime("calc.py"):
    import calc
    open("made.py", "w").write(f"SUM = {calc.add(1, 2)}")
"""


@pytest.mark.parametrize("builder", ["setup", "verify"])
def test_a_built_file_that_the_agent_leaves_is_built_again(tmp_path, builder):
    check = "import generate, made; assert made.SUM == 3"
    keys = GENERATED if builder == "setup" else {"verify": ["{python}", "-S", "-c", check]}
    case = case_in(write_fixture(tmp_path / "f", {"repo/generate.py": LIKE_MAKE}, **keys))

    def leave(made, calc):
        return play(case, lambda folder: write(folder, {"made.py": made, "calc.py": calc})).outcome

    assert (leave("SUM = 3", BUGGY), leave("SUM = 2", CORRECT)) == ("failed", "passed")


def test_included_files_and_sources_are_part_of_the_definition_and_build_output_is_not(tmp_path):
    files = {
        "req/dev.txt": "-r base.txt\n./lib # ours",
        "req/base.txt": "-rdev.txt",
        "lib/a.py": "",
    }
    folder = write_fixture(tmp_path / "f", files, environment={"install": "-rreq/dev.txt"})
    seen = [case_in(folder).definition]
    for name in ("lib/build/lib/a.py", "lib/a.egg-info/PKG-INFO", "lib/a.py", "req/base.txt"):
        write(folder, {name: "dep"})
        seen.append(case_in(folder).definition)
    assert [seen.index(one) for one in seen] == [0, 0, 0, 3, 4]


BACKEND = """
import pathlib, sys
sys.path.append({helpers!r})
from wheels import wheel
def build_wheel(folder, *args, **more):
    return wheel(pathlib.Path(folder), "dep", "1.0", dict([("dep.py", open("dep.py").read())])).name
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def test_a_folder_is_installed_as_it_is_now(tmp_path):
    backend = BACKEND.format(helpers=str(Path(wheel.__code__.co_filename).parent))
    files = {"lib/backend.py": backend, "lib/pyproject.toml": PROJECT}
    folder = write_fixture(tmp_path / "f", files, **OWN | {"environment": {"install": "./lib"}})
    for version, problems in (("1.0", 0), ("2.0", 1)):
        write(folder, {"lib/dep.py": f"VERSION = {version!r}"})
        assert len(prove(case_in(folder), tmp_path).problems) == problems


def test_uv_is_not_let_link_to_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    built = environments.built(case_in(write_fixture(tmp_path, **OWN)).kind.fixture.environment)
    assert [path.is_symlink() for path in built.glob("lib/*/site-packages/dep.py")] == [False]


def test_the_log_of_a_build_has_no_query_of_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    install = "x @ http://127.0.0.1:9/x-1-py3-none-any.whl?token=dummy123"
    log = prove(case_in(write_fixture(tmp_path, environment={"install": install})), tmp_path).log
    assert ("any.whl?[redacted]" in log, "dummy123" in log) == (True, False)


HANGS = ["sh", "-c", "echo got this far; exec sleep 60"]


def test_what_hangs_has_its_log(tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "_SETUP_SECONDS", 0.5)
    monkeypatch.setattr(environments, "_BUILD_SECONDS", 0.5)
    write(tmp_path, {"uv": f"#!/bin/sh\n{HANGS[2]}\n"})
    (tmp_path / "uv").chmod(0o755)
    monkeypatch.setattr("uv.find_uv_bin", lambda: str(tmp_path / "uv"))
    for keys in ({"verify": HANGS}, {"setup": [HANGS]}, OWN):
        case = case_in(write_fixture(tmp_path / "f", **keys))
        proof = case.kind.validate(case, tmp_path, 0.5)
        assert ("did not end in time" in proof.problems[0], proof.log) == (True, "got this far\n")


def test_a_fixtures_variables_do_not_keep_the_agent_from_starting(suite, monkeypatch):
    suite.write("lib/mine.py", "import yaml; open('calc.py', 'w').write('add = int.__add__')")
    monkeypatch.setenv("PYTHONPATH", str(suite.root / "lib"), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    commands = {"bare": ["python", "-m", "mine"], "wrapped": ["sh", "-c", "python -m mine; exit"]}
    suite.configure(agents={name: {"command": words} for name, words in commands.items()})
    write_fixture(suite.root / "fixtures/a", **OWN, env={"PYTHONPATH": "src", "PATH": "bin"})
    rows = {row["agent"]: row for row in suite.run().all_rows}
    assert (rows["bare"]["outcome"], rows["wrapped"]["outcome"]) == ("passed", "error")
    assert "lacks the module 'yaml', and python on its PATH" in rows["wrapped"]["reason"]


def test_a_new_module_cannot_take_the_place_of_one_that_setup_installs(tmp_path):
    install = "import site; open(site.getsitepackages()[0] + '/late.py', 'w').write('SUM = 3')"
    verify = ["{python}", "-c", "import calc, late; assert calc.add(1, 2) == late.SUM"]
    keys = OWN | {"setup": [["{python}", "-c", install]], "verify": verify}
    case = case_in(write_fixture(tmp_path / "f", **keys))
    assert play(case, lambda folder: write(folder, {"late.py": "SUM = -1"})).outcome == "failed"


def test_our_pythonpath_does_not_come_before_the_environment(tmp_path, monkeypatch):
    write(tmp_path, {"ours/dep.py": "raise ImportError"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "ours"))
    case = case_in(write_fixture(tmp_path / "f", **OWN, setup=[["{python}", "-c", "import dep"]]))
    assert prove(case, tmp_path).problems == []
    assert list(environments.built(case.kind.fixture.environment).rglob("dep.*.pyc"))


def test_the_plugin_in_verify_is_written_for_python_3_6():
    module = ast.parse(Path(witness.__file__).read_text(), feature_version=(3, 6))
    nodes = list(ast.walk(module))
    assert "__future__" not in [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    evaluated = [node.annotation for node in nodes if isinstance(node, ast.arg)]
    evaluated += [node.returns for node in nodes if isinstance(node, ast.FunctionDef)]
    assert not [one for one in evaluated if isinstance(one, ast.Subscript | ast.BinOp)]


def test_our_own_pytest_does_not_stand_in_for_that_of_an_environment(tmp_path):
    keys = OWN | {"verify": [sys.executable, "-m", "pytest"]}
    (problem,) = prove(case_in(write_fixture(tmp_path / "f", **keys)), tmp_path).problems
    assert "a pytest from outside its environment; add pytest to install" in problem


@pytest.mark.parametrize("words", ["install -e .", "uninstall --yes shop"])
def test_a_proposed_setup_is_refused_once_its_environment_is_deleted(tmp_path, words):
    setup = [["{python}", "-m", "pip", "--quiet", *words.split()]]
    (problem,) = load(write_fixture(tmp_path / "f", setup=setup)).problems
    assert "the Python that runs pytest" in problem


def test_a_credential_under_env_is_a_secret_of_the_case(tmp_path):
    env = {"SHOP_TOKEN": "dummy-12345678", "TZ": "Europe/Berlin"}
    assert case_in(write_fixture(tmp_path / "f", env=env)).secrets == ["dummy-12345678"]
