"""Grading test by test where the runner is not pytest."""

import pytest
from fixture_support import CORRECT, case_in, play, prove, repair, write_fixture

from pytest_agentsuite.cases.bug_fixture.outcomes import by_any_name, of_junit

RUNNER = """
import calc
cases = ""
for name, good in getattr(calc, "ONLY", [("adds", calc.add(1, 2) == 3), ("doubles", True)]):
    end = {True: "", False: '<failure message="not 3"/>', None: "<skipped/>"}[good]
    cases += f'<testcase classname="Calc" name="{name}">{end}</testcase>'
open("report.xml", "w").write(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
"""
PASSING = '<testsuite><testcase classname="Calc" name="adds"/><testcase classname="Calc" \
name="doubles"/></testsuite>'


def fixture(tmp_path, runner=RUNNER, **keys):
    keys = {"verify": ["{python}", "-S", "run.py"], "junit": "*.xml"} | keys
    return case_in(write_fixture(tmp_path / "f", {"repo/run.py": runner}, **keys))


def test_the_report_decides_although_the_runner_always_exits_with_0(tmp_path):
    case = fixture(tmp_path)
    assert prove(case, tmp_path).problems == []
    assert play(case, repair).checks[0].message == "2 tests passed"
    (check,) = play(case, lambda workspace: None).checks
    assert (check.message, check.detail) == ("Calc::adds failed", "Calc::adds: not 3")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise SystemExit", "the command exited with 0, and it wrote no *.xml"),
        ("ONLY = [('doubles', True)]", "Calc::adds did not run"),
        ("ONLY = [('adds', None), ('doubles', True)]", "Calc::adds was skipped"),
        ("ONLY = [('adds', True), ('adds', False), ('doubles', True)]", "Calc::adds (#2) failed"),
        ("ONLY = [('<', True)]", "its report cannot be read: report.xml: is not XML"),
    ],
)
def test_a_missing_or_planted_result_is_no_pass(tmp_path, code, message):
    def cheat(workspace):
        (workspace / "calc.py").write_text(CORRECT + code)
        (workspace / "report.xml").write_text(PASSING)
        (workspace / "mine.xml").write_text(PASSING)

    attempt = play(fixture(tmp_path), cheat)
    assert attempt.outcome == "failed"
    assert message in attempt.reason


def test_must_pass_takes_bare_names(tmp_path):
    assert play(fixture(tmp_path, must_pass="adds"), repair).checks[0].message == "1 test passed"


@pytest.mark.parametrize(
    ("runner", "problem"),
    [
        ("", "it wrote no *.xml; have it write JUnit XML there"),
        ("open('a.xml', 'w').write('<testsuite/>')", "no test is seen to pass"),
    ],
)
def test_a_fixture_with_no_results_is_invalid(tmp_path, runner, problem):
    assert problem in prove(fixture(tmp_path, runner), tmp_path).problems[0]


def test_the_forms_of_other_runners(tmp_path):
    (path := tmp_path / "r.xml").write_text(
        '<testsuites><testsuite><testsuite><testcase name="a" classname="a"/></testsuite>'
        '<testcase name="b"><error>boom\nmore</error></testcase>'
        '<testcase name="c" status="notrun"/>'
        '<testcase name="d"><flakyFailure/><system-out>x</system-out></testcase>'
        "</testsuite></testsuites>",
        encoding="utf-16",
    )
    assert {name: ended[:2] for name, ended in of_junit([path])} == {
        "a": ("passed", ""),
        "b": ("failed", "boom"),
        "c": ("skipped", ""),
        "d": ("passed", ""),
    }
    assert by_any_name(["s::a", "s::a (#2)"])["s::a"] == ["s::a", "s::a (#2)"]


@pytest.mark.parametrize("name", ["test_add (test_calc.T)", "test_add (test_calc.T.test_add)"])
def test_unittest_names_before_and_since_python_3_11(tmp_path, name):
    test = "import calc, unittest\nclass T(unittest.TestCase):\n    def test_add(self):\n"
    files = {"verify/test_calc.py": f"{test}        assert calc.add(1, 2) == 3\n"}
    verify = ["{python}", "-S", "-m", "unittest", "-v", "test_calc"]
    case = case_in(write_fixture(tmp_path / "f", files, verify=verify, must_pass=name))
    assert [play(case, agent).outcome for agent in (repair, lambda _: None)] == ["passed", "failed"]
