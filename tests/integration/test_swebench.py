"""Importing SWE-bench instances, and grading by their named tests."""

import json
import sys

import pytest
from fixture_support import BUGGY, CORRECT, LEAN, VISIBLE, case_in, commit, diff, play, write

from pytest_agentsuite.cli import main
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers.fixtures import Wishes, import_swebench, is_swebench

TESTS = f"""{VISIBLE}
import pytest
from calc import add

@pytest.mark.parametrize("label", ["one and two"])
def test_add(label):
    assert add(1, 2) == 3

def test_needs_a_network():
    assert False
"""
UNITTESTS = '''import unittest
from calc import add, double

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(1, 2), 3)

    def test_double(self):
        """Twice two is four."""
        self.assertEqual(double(2), 4)

    def test_needs_a_network(self):
        self.fail()
'''
INSTANCE = {
    "instance_id": "acme__calc-7",
    "repo": "acme/calc",
    "base_commit": "0123456789" * 4,
    "problem_statement": "Sums are wrong:\r\n\n  1 + 2 is -1 \u2028\x1b é",
    "hints_text": "",
    "patch": diff(BUGGY, CORRECT, "src/calc.py"),
    "test_patch": diff(VISIBLE, TESTS, "tests/test_calc.py"),
    "FAIL_TO_PASS": ["tests/test_calc.py::test_add[one"],
    "PASS_TO_PASS": ["tests/test_calc.py::test_double"],
}
AS_TEXT = INSTANCE | {key: json.dumps(INSTANCE[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}


def imported(tmp_path, content):
    write(tmp_path, {"data.json": content})
    list(import_swebench(tmp_path / "data.json", tmp_path / "out", Wishes(environment=False)))
    return case_in(tmp_path / "out/acme__calc-7")


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([INSTANCE], indent=2),
        json.dumps([AS_TEXT]).encode("utf-16"),
        f"{json.dumps(AS_TEXT, ensure_ascii=False)}\r\n\r\n".encode("utf-8-sig"),
        json.dumps(INSTANCE | {"instance_id": "other"}) + "\n" + json.dumps(INSTANCE),
    ],
    ids=["array", "UTF-16", "JSONL", "two lines"],
)
def test_every_form_gives_the_same_fixture(tmp_path, content):
    case = imported(tmp_path, content)
    fixture = case.kind.fixture
    assert is_swebench(tmp_path / "data.json")
    assert (case.area, case.input) == ("calc", INSTANCE["problem_statement"])
    assert fixture.repo == ("https://github.com/acme/calc.git", INSTANCE["base_commit"])
    assert fixture.verify == ("{python}", "-m", "pytest", "tests/test_calc.py")
    assert fixture.must_pass == (*INSTANCE["FAIL_TO_PASS"], *INSTANCE["PASS_TO_PASS"])


@pytest.mark.parametrize("content", ["", "[]", "[1]", '{"input": "instance_id"}', "a,b", b"\xff"])
def test_other_files_are_not_taken_for_it(tmp_path, content):
    write(tmp_path, {"data": content})
    assert not is_swebench(tmp_path / "data")


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ({}, ':2: instance_id "acme__calc-7" is repeated'),
        ({"instance_id": "../x"}, ":2: instance_id names a folder"),
        ({"FAIL_TO_PASS": "[]"}, ":2: FAIL_TO_PASS is empty"),
        ({"PASS_TO_PASS": "['a']"}, ":2: PASS_TO_PASS must be a list of test names"),
        ({"base_commit": "main"}, ":2: base_commit must be all 40 digits"),
        ('{"instance_id": ', ":2: not valid JSON"),
    ],
)
def test_one_bad_instance_and_nothing_is_written(tmp_path, second, problem):
    line = second if isinstance(second, str) else json.dumps(INSTANCE | second)
    with pytest.raises(SuiteError, match=problem):
        imported(tmp_path, f"{json.dumps(INSTANCE)}\n{line}")
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten(tmp_path):
    write(tmp_path, {"out/acme__calc-7/mine": ""})
    with pytest.raises(SuiteError, match="acme__calc-7: exists"):
        imported(tmp_path, json.dumps([INSTANCE | {"instance_id": "first"}, INSTANCE]))
    assert [path.name for path in (tmp_path / "out").rglob("*")] == ["acme__calc-7", "mine"]


@pytest.mark.parametrize("name", ["forms.tests.Fields", "forms.tests.Fields.test_a"])
def test_django_gets_its_own_runner(tmp_path, name):
    django = {
        "repo": "django/django",
        "FAIL_TO_PASS": [f"test_a ({name})", "A docstring."],
        "PASS_TO_PASS": [],
        "test_patch": diff("", "x\n", "tests/admin/test_b.py"),
    }
    verify = imported(tmp_path, json.dumps(INSTANCE | django)).kind.fixture.verify
    assert (verify[1], *verify[-2:]) == ("tests/runtests.py", "admin.test_b", "forms.tests")


@pytest.mark.parametrize(
    ("keys", "broken"),
    [
        ({}, "tests/test_calc.py::test_double"),
        (
            {
                "test_patch": diff(VISIBLE, UNITTESTS, "tests/test_calc.py"),
                "FAIL_TO_PASS": ["test_add (tests.test_calc.Sums)"],
                "PASS_TO_PASS": ["Twice two is four."],
            },
            "Twice two is four.",
        ),
        (
            {
                "test_patch": diff(VISIBLE, UNITTESTS, "tests/test_calc.py"),
                "FAIL_TO_PASS": ["test_add (tests.test_calc.Sums.test_add)"],
                "PASS_TO_PASS": ["Twice two is four."],
            },
            "Twice two is four.",
        ),
    ],
    ids=["pytest", "unittest", "unittest of 3.11"],
)
def test_the_named_tests_decide_and_no_others(tmp_path, monkeypatch, keys, broken):
    for name, value in (LEAN | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    files = {"src/calc.py": BUGGY, "tests/test_calc.py": VISIBLE, "tests/__init__.py": ""}
    source = {"repo": (tmp_path / "up").as_uri(), "base_commit": commit(tmp_path / "up", files)}
    case = imported(tmp_path, json.dumps(INSTANCE | source | keys))

    def attempt(program):
        return play(case, lambda workspace: write(workspace, {"src/calc.py": program}))

    assert attempt(CORRECT).checks[0].message == "2 tests passed"
    assert "test_add" in attempt(BUGGY).reason
    assert attempt(CORRECT.replace("2 * a", "a")).reason == f"verify: {broken} failed"
    assert attempt("import os\nos._exit(0)").outcome == "failed"


def test_a_token_in_the_url_stays_out_of_the_manifest(tmp_path):
    instance = INSTANCE | {"repo": "https://me:hunter2@git.example.com/acme/calc.git"}
    case = imported(tmp_path, json.dumps([instance]))
    assert case.kind.fixture.repo.url == "https://git.example.com/acme/calc.git"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Imports three instances of a repository that is not there. Gives the code and the output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*options, **keys):
        source = {"repo": (tmp_path / "up").as_uri()} | keys
        names = ("acme__calc-7", "acme__calc-71", "acme__shop-1")
        write(
            tmp_path,
            {"d.json": json.dumps([INSTANCE | source | {"instance_id": n} for n in names])},
        )
        return main(["import", "d.json", *options]), "".join(capsys.readouterr())

    return run


def written(tmp_path):
    return sorted(path.name for path in tmp_path.glob("fixtures/*"))


@pytest.mark.parametrize(
    ("chosen", "names"),
    [
        (["acme__calc-7"], ["acme__calc-7"]),
        (["*calc*", "acme__calc-7"], ["acme__calc-7", "acme__calc-71"]),
    ],
)
def test_instances_can_be_picked(tmp_path, run, chosen, names):
    assert run("--no-environment", *(f"--instance={one}" for one in chosen))[0] == 0
    assert written(tmp_path) == names


def test_a_choice_that_matches_nothing_is_refused(tmp_path, run):
    code, said = run("--instance=acme__calc-7", "--instance=acme__shop-2")
    assert (code, written(tmp_path)) == (4, [])
    assert 'no instance_id matches "acme__shop-2"; did you mean "acme__shop-1"?' in said


def test_other_files_have_no_instances_to_pick(tmp_path, run, capsys):
    write(tmp_path, {"cases.csv": "input,contains\na,b\n"})
    assert main(["import", "cases.csv", "--instance=a"]) == 4
    assert "holds no SWE-bench instances" in capsys.readouterr().err


def test_a_repository_that_cannot_be_fetched_still_gives_its_fixtures(tmp_path, run):
    code, said = run()
    assert (code, len(written(tmp_path))) == (0, 3)
    assert said.count("no environment is proposed, as its commit cannot be fetched") == 2
    assert said.count("could not be fetched for the instances before it") == 1
    assert case_in(tmp_path / "fixtures/acme__shop-1").kind.fixture.environment is None


def test_without_the_extra_it_says_how_to_get_it(tmp_path, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "uv", None)
    code, said = run()
    assert (code, len(written(tmp_path))) == (0, 3)
    assert said.count('pip install "pytest-agentsuite[environments]"') == 1


def test_the_environment_is_that_of_the_fixed_commit_on_its_day(tmp_path, run, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2023-05-06T12:00:00Z")
    script = "setup(name='calc', setup_requires=['setuptools_scm'], install_requires=[])\n"
    files = {"src/calc.py": BUGGY, "tests/test_calc.py": VISIBLE, "setup.py": script}
    patch = INSTANCE["patch"] + diff(script, script.replace("[]", "['six']"), "setup.py")
    keys = {"base_commit": commit(tmp_path / "up", files), "patch": patch, "version": "2.1"}
    assert "proposed: Python 3.10 with 5" in run("--python=3.10", "--instance=*shop*", **keys)[1]
    fixture = case_in(tmp_path / "fixtures/acme__shop-1").kind.fixture
    assert str(fixture.environment.as_of) == "2023-05-06"
    assert fixture.environment.install == ("pytest", "setuptools", "setuptools_scm", "six", "wheel")
    assert fixture.env["SETUPTOOLS_SCM_PRETEND_VERSION"] == "2.1.0"
