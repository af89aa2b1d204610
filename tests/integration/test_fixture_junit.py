"""Grading test by test where the runner is not pytest."""

import pytest
from fixture_support import CORRECT, case_in, play, prove, repair, write_fixture

from pytest_agentsuite.cases.bug_fixture.outcomes import by_any_name, of_junit
from pytest_agentsuite.cases.bug_fixture.repair import Guard
from pytest_agentsuite.cases.bug_fixture.states import make_states
from pytest_agentsuite.cases.bug_fixture.verify import Verified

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


@pytest.mark.parametrize(("end", "word"), [(False, "failed"), (None, "was skipped")])
def test_a_new_test_of_the_same_name_does_not_stand_in_for_a_required_one(tmp_path, end, word):
    def cheat(workspace):
        (workspace / "calc.py").write_text(
            f"ONLY = [('adds', {end}), ('adds', True)]\ndef add(*_): 0"
        )

    assert play(fixture(tmp_path, must_pass="adds"), cheat).reason.endswith(f"adds (#2) {word}")


def test_the_report_counts_also_where_pytest_runs_too(tmp_path):
    both = "{python} -m pytest -q --junitxml=own.xml tests/test_calc.py && {python} -S run.py"
    case = fixture(tmp_path, verify=["sh", "-c", both])
    assert play(case, repair).checks[0].message == "3 tests passed"
    assert play(case, lambda workspace: None).checks[0].message == "Calc::adds failed"


def test_the_codes_of_colours_do_not_make_a_report_unreadable(tmp_path):
    failure = '<failure message="\x1b[31mred&#x1B;[0m"/>'
    (path := tmp_path / "r.xml").write_text(f'<testcase name="a">{failure}</testcase>')
    assert [(name, ended.outcome) for name, ended in of_junit([path])] == [("a", "failed")]


def test_tests_and_settings_of_javascript_runners_are_put_back(tmp_path):
    names = ["calc-test.js", "test-calc.mjs", "jest.setup.js", "src/setupTests.ts", "a.js.snap"]
    names += ["vitest.workspace.ts", "jest.config.unit.js", "src/node_modules"]
    fixture = case_in(write_fixture(tmp_path / "f")).kind.fixture
    guard = Guard(make_states(fixture), fixture, Verified(True, ""))
    assert [name for name in [*names, "setup.js", "latest.js"] if guard.protects(name)] == names


def test_a_runner_that_is_down_is_an_error_and_one_that_is_back_grades(tmp_path):
    (outages := tmp_path / "outages").mkdir()
    down = f"import pathlib\nfor one in pathlib.Path({str(outages)!r}).iterdir():\n"
    case = fixture(tmp_path, f"{down}    one.unlink(); raise SystemExit('no registry')\n{RUNNER}")

    def repair_before(count):
        def agent(workspace):
            (workspace / "calc.py").write_text(f"# mine\n{CORRECT}")
            for number in range(count):
                (outages / str(number)).touch()

        return play(case, agent)

    assert repair_before(1).outcome == "passed"
    attempt = repair_before(2)
    assert (attempt.outcome, attempt.detail.strip()) == ("error", "no registry")


def test_the_oracle_shows_tests_whose_names_change_from_run_to_run(suite):
    suite.configure(agents={"oracle": {"builtin": "oracle"}})
    runner = RUNNER.replace('"doubles"', "__import__('os').urandom(8).hex()")
    fixture(suite.root / "fixtures", runner)
    (row,) = suite.run().all_rows
    assert (row["outcome"], "did not run" in row["reason"]) == ("failed", True)
