"""The rules below the gate's table, end to end."""

import json

import pytest
from support import WRONG

DOWN = "raise ConnectionRefusedError('down')"


@pytest.fixture
def project(gated, any_suite):
    return gated


def case_lines(suite):
    return [
        line
        for line in (suite.root / "baselines/main.json").read_bytes().splitlines()
        if b'"case"' in line
    ]


def test_with_no_baseline_a_failing_case_is_a_failing_test(project):
    project.cases("a", "b", a={"marks": ["xfail"]})
    project.script(a=WRONG, b=WRONG)
    ran = project.run()
    assert ran.ret == 1
    assert ran.shown == {"a[bot]": "xfailed", "b[bot]": "failed", "c[bot]": "passed"}
    assert {row["change"] for row in ran.all_rows} == {None}


@pytest.mark.parametrize(
    "arguments",
    [["-m", "fast"], ["cases/more"], ["cases/more/c.yaml::c[bot]"], ["--agentsuite-shard=3/3"]],
    ids=["marker", "path", "node id", "shard"],
)
def test_cases_left_out_are_not_missing(project, arguments):
    project.write("pytest.ini", "[pytest]\nmarkers = fast")
    project.cases("c", file="cases/more/c.yaml", c={"marks": ["fast"]})
    project.script(a=WRONG)
    ran = project.gate(*arguments)
    assert (ran.ret, ran.changes) == (0, {"c": "passing"})
    assert "partial: 2 cases did not run because of" in ran.text


def test_last_failed_reruns_the_regressions_alone(project):
    project.script(b=WRONG)
    assert "rerun them:  pytest --agentsuite --baseline=main --lf" in project.gate().text
    project.script()
    ran = project.gate("--lf")
    assert (ran.ret, ran.changes, ran.run["verdict"]["partial"]) == (0, {"b": "passing"}, True)


def test_an_absent_variable_trips_and_the_advice_leaves_its_agent_out(project, monkeypatch):
    paid = {"python": "agent:run", "requires_env": ["PAID"], "options": {"key": "${PAID}"}}
    project.configure(agents={"bot": {"python": "agent:run"}, "paid": paid})
    monkeypatch.setenv("PAID", "1")
    project.save()
    monkeypatch.setenv("PAID", "")
    ran = project.gate()
    assert (ran.ret, ran.trips, ran.shown["a[paid]"]) == (1, ["unverified"], "skipped")
    assert "PAID is not set" in ran.text
    advice = "pytest --agentsuite --baseline=main --agentsuite-agent=bot"
    assert f"set PAID, or leave paid out:  {advice}" in ran.text
    ran = project.run(*advice.split()[2:])
    assert (ran.ret, ran.run["verdict"]["partial"]) == (0, True)


def test_strict_settings_trip_with_one_junit_failure(project):
    project.configure(gate={"new_failures": "fail", "unsaved_passes": "fail"})
    project.cases("a", "b", "good", "bad")
    project.script(bad=WRONG)
    ran = project.gate()
    assert (ran.ret, ran.trips) == (1, ["new-failing", "unsaved-passes"])
    assert [name for name, shown in ran.shown.items() if shown == "failed"] == ["gate"]


def test_allowed_regressions_are_listed_and_never_saved(project):
    project.configure(gate={"allowed_regressions": 1})
    project.script(a=WRONG)
    ran = project.gate("--save-baseline=main")
    assert (ran.ret, ran.shown["a[bot]"]) == (0, "xfailed")
    ran.result.stdout.fnmatch_lines(["REGRESSED    a *", "still held as passing: a?bot?"])
    assert project.baseline()["a[bot]"] == "passed"

    project.script(a=WRONG, b=WRONG)
    ran = project.gate()
    assert (ran.ret, ran.shown["b[bot]"], ran.shown["gate"]) == (1, "xfailed", "failed")


def test_retired_cases(project):
    project.configure(retired=["b", "c[bot]"])
    ran = project.gate()
    assert ran.ret in (1, 2)
    assert "cases/all.yaml:5: b[bot] is still in the suite, but is retired" in ran.text

    project.cases("a")
    (project.root / "cases/more/c.yaml").unlink()
    ran = project.gate("--save-baseline=main")
    assert (ran.ret, project.baseline()) == (0, {"a[bot]": "passed"})


def test_flaky_passes_if_any_attempt_does(project):
    flaky = {"marks": [{"flaky": {"attempts": 3}}]}
    project.cases("a", "b", a=flaky, b=flaky)
    project.script(a="return 'right' if task.attempt == 2 else 'wrong'", b=WRONG)
    ran = project.gate()
    assert {case: len(row["attempts"]) for case, row in ran.rows.items()} == {
        "a": 2,
        "b": 3,
        "c": 1,
    }
    assert ran.changes == {"a": "passing", "b": "regressed", "c": "passing"}
    assert "unstable     a   passed 1/1 before, 1/2 now" in ran.text


def test_nothing_collected_or_all_skipped_is_never_green(project):
    assert project.run("-k", "nothing").ret == 5
    project.configure(agents={"bot": {"python": "agent:run", "requires_env": ["NEVER_SET"]}})
    ran = project.run()
    assert (ran.ret, ran.trips) == (1, ["empty"])


def test_the_gate_does_not_lower_the_status_of_an_ordinary_failure(project):
    project.write("tests/test_other.py", "def test_other(): assert False")
    ran = project.gate("cases", "tests")
    assert (ran.ret, ran.run["verdict"]["passed"]) == (1, True)
    assert "but 1 other test failed" in ran.text


def test_moving_a_case_changes_nothing_and_gating_writes_nothing(project):
    before = (project.root / "baselines/main.json").read_bytes()
    lines = case_lines(project)
    project.cases("c", "a")
    project.write(
        "cases/more/c.yaml", "defaults: {expect: [{equals: right}]}\ncases: [{input: b, id: b}]"
    )
    ran = project.gate()
    assert (ran.ret, "edited" in ran.text) == (0, False)
    assert (project.root / "baselines/main.json").read_bytes() == before

    assert project.run("--save-baseline=main").ret == 0
    assert case_lines(project) == lines


def test_saving_alone_accepts_a_regression_aloud_and_keeps_a_skipped_pass(project):
    project.cases("a", "b", b={"marks": ["skip"]})
    project.script(a=WRONG)
    ran = project.run("--save-baseline=main")
    assert (ran.ret, ran.shown["a[bot]"]) == (0, "xfailed")
    assert "ACCEPTED     a[bot] passed, and is now a known failure" in ran.text
    assert project.baseline() == {"a[bot]": "failed", "b[bot]": "passed", "c[bot]": "passed"}


def test_a_filtered_save_updates_only_its_own_cases(project):
    project.script(a=WRONG, b=WRONG)
    assert project.run("--save-baseline=main", "-k", "a[bot]").ret == 0
    assert project.baseline() == {"a[bot]": "failed", "b[bot]": "passed", "c[bot]": "passed"}


@pytest.mark.parametrize(
    ("script", "arguments", "conftest"),
    [
        pytest.param({"a": WRONG}, ["--baseline=main"], "", id="red gate"),
        pytest.param({"a": DOWN}, [], "", id="error"),
        pytest.param(dict.fromkeys("abc", WRONG), [], "", id="no pass"),
        pytest.param(
            {},
            [],
            "def pytest_runtest_setup(item):\n  if item.name == 'c[bot]': raise KeyboardInterrupt",
            id="interrupted",
        ),
    ],
)
def test_runs_that_save_nothing(project, script, arguments, conftest):
    before = (project.root / "baselines/main.json").read_bytes()
    project.configure(retries=0)
    project.write("conftest.py", conftest)
    project.script(**script)
    ran = project.run("--save-baseline=main", *arguments)
    assert ran.ret == (2 if conftest else 1)
    assert "main was not saved" in ran.text
    assert (project.root / "baselines/main.json").read_bytes() == before


def test_a_name_lives_in_the_cache_until_there_is_a_file(project):
    project.mode, mode = [], project.mode
    for name in ("feat", "feat/x"):
        assert "(pytest cache)" in project.run(f"--save-baseline={name}").text
    project.mode = mode
    project.script(a=WRONG)
    ran = project.run("--baseline=feat/x")
    assert ran.ret == 1
    assert "baseline feat/x (pytest cache)" in ran.text

    committed = json.loads((project.root / "baselines/main.json").read_text())
    committed["cases"][0]["outcome"] = "failed"
    project.write("baselines/feat/x.json", json.dumps(committed))
    ran = project.run("--baseline=feat/x")
    assert ran.ret == 0
    assert "baseline feat/x (baselines/feat/x.json)" in ran.text


def test_versions_are_recorded_and_shown_where_they_differ(project):
    versions = {"prompt": {"file": "prompt.md"}, "model": "small-1"}
    project.configure(agents={"bot": {"python": "agent:run", "versions": versions}})
    project.write("prompt.md", "Be kind.")
    project.save()
    project.write("prompt.md", "Be brief.")
    project.cases("a", "b", a={"allowed_tools": ["search"]})
    ran = project.gate()
    before, now = (side["versions"]["agents"]["bot"] for side in (ran.run["baseline"], ran.run))
    assert (
        f"prompt  {before['prompt'][:6]} → {now['prompt'][:6]}      "
        f"permissions  none → {now['permissions'][:6]}      model, tools unchanged"
    ) in ran.text
    assert now["model"] == "small-1"


MARKED = """
    import pytest

    @pytest.mark.agentsuite_case("even", area="maths")
    @pytest.mark.parametrize("n", {numbers})
    def test_even(n):
        assert {claim}

    @pytest.mark.agentsuite_case("known")
    def test_known():
        assert False

    {mark}
    @pytest.mark.agentsuite_case("plain")
    def test_plain():
        assert {plain}
"""


def test_ordinary_tests_join_the_gate(project):
    def write(numbers, claim="True", mark="", plain="True"):
        project.write("cases/test_marked.py", MARKED.format(**locals()))

    write([2, 4, 6])
    project.save()
    assert project.baseline()["even[4][pytest]"] == "passed"

    write([2, 4], claim="n == 2", mark="@pytest.mark.xfail", plain="not 'true'")
    ran = project.gate()
    assert ran.ret == 1
    assert {case: change for case, change in ran.changes.items() if len(case) > 1} == {
        "even[2]": "passing",
        "even[4]": "regressed",
        "even[6]": "missing",
        "known": "failing",
        "plain": "regressed",
    }
    assert (ran.shown["test_plain"], ran.shown["test_known"]) == ("failed", "xfailed")
    assert ran.rows["even[2]"]["area"] == "maths"

    ran = project.run("--save-baseline=main", "cases/all.yaml", "cases/more")
    assert (ran.ret, project.baseline()["even[6][pytest]"]) == (0, "passed")

    (project.root / "cases/test_marked.py").unlink()
    assert project.gate("cases/all.yaml").trips == ["missing"]


def test_an_uncollected_case_is_unverified_with_no_baseline_too(gated):
    (gated.root / "cases/more").rename(gated.root / "cases/build")
    gated.write(".pytest_cache/v/cache/lastfailed", '{"tests/test_other.py::test_x": true}')
    ran = gated.run("--lf")
    assert (ran.ret, ran.changes["c"], ran.run["verdict"]["partial"]) == (1, "unverified", False)


def test_a_partial_save_to_a_new_file_keeps_the_passes_of_what_it_replaces(gated, monkeypatch):
    everything = gated.baseline()
    assert gated.gate("--save-baseline=other.json", "-k", "a[bot]").ret == 0
    assert gated.baseline("other.json") == everything

    gated.run("--save-baseline=cached")
    monkeypatch.chdir(gated.root / "cases")
    assert gated.run("--save-baseline=baselines/cached.json", "-k", "a[bot]").ret == 0
    assert gated.baseline("baselines/cached.json") == everything


def test_a_quarantined_crash_and_a_strict_xfail_that_passes(gated):
    quarantine = {"quarantine": {"reason": "dies", "until": "2999-01-01"}}
    gated.cases("a", "b", a={"marks": [quarantine]}, b={"marks": [{"xfail": {"strict": True}}]})
    gated.script(a="import os; os._exit(1)")
    ran = gated.gate("-n2")
    assert (ran.ret, ran.changes["a"], ran.shown["b[bot]"]) == (0, "quarantined", "passed")


AWKWARD = """
    import os, time, unittest
    import pytest

    BROKEN, calls = os.environ.get("BROKEN"), []
    if BROKEN == "module":
        pytest.skip("no such library", allow_module_level=True)

    class Old(unittest.TestCase):
        @pytest.mark.agentsuite_flaky(attempts=2)
        @pytest.mark.agentsuite_case("unit")
        def test_unit(self):
            calls.append("unit")
            self.assertEqual(calls.count("unit"), 2)

    @pytest.mark.timeout(1)
    @pytest.mark.agentsuite_flaky(attempts=2)
    @pytest.mark.agentsuite_case("hangs")
    def test_hangs():
        time.sleep(600 if BROKEN else 0)

    @pytest.mark.agentsuite_case("rerun")
    def test_rerun():
        calls.append("rerun")
        assert not BROKEN or calls.count("rerun") > 1
"""


def test_awkward_ordinary_tests(gated, monkeypatch):
    gated.write("cases/test_awkward.py", AWKWARD)
    gated.save()
    assert gated.baseline()["unit[pytest]"] == "passed"

    monkeypatch.setenv("BROKEN", "tests")
    ran = gated.gate("-p", "rerunfailures", "--reruns=1")
    assert (ran.changes["hangs"], ran.changes["rerun"]) == ("regressed", "regressed")
    assert 'failures="2"' in ran.junit

    monkeypatch.setenv("BROKEN", "module")
    assert gated.run("--save-baseline=main").ret == 1
    assert gated.baseline()["unit[pytest]"] == "passed"
