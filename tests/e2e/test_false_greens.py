"""No way of losing a case that passed may end in exit status 0."""

import os
import time

import pytest
from support import WRONG, alive

MODES = {"serial": [], "n2": ["-n2"], "concurrent": ["--agentsuite-concurrency=4"]}


@pytest.fixture(params=MODES)
def project(request, gated):
    gated.mode = MODES[request.param]
    return gated


def test_the_untouched_suite_is_green(project):
    ran = project.gate()
    assert (ran.ret, set(ran.changes.values())) == (0, {"passing"})
    assert "partial" not in ran.text


def test_deleting_or_renaming_a_case_or_its_file(project):
    project.cases("a", "b2")
    (project.root / "cases/more/c.yaml").unlink()
    ran = project.gate()
    assert ran.ret == 1
    assert ran.changes == {"a": "passing", "b": "missing", "b2": "new-passing", "c": "missing"}
    assert ran.shown == {"a[bot]": "passed", "b2[bot]": "passed", "gate": "failed"}
    assert 'retired: ["b[bot]", "c[bot]"]' in ran.text


def test_renaming_the_agent(project):
    project.configure(agents={"robot": {"python": "agent:run"}})
    ran = project.gate()
    assert (ran.ret, ran.trips) == (1, ["missing"])


@pytest.mark.parametrize("how", ["norecursedirs", "collect_ignore", "deselecting hook"])
def test_hiding_a_case_from_pytest(project, how):
    if how == "norecursedirs":
        (project.root / "cases/more").rename(project.root / "cases/build")
    elif how == "collect_ignore":
        project.write("conftest.py", "collect_ignore = ['cases/more']")
    else:
        project.write(
            "conftest.py",
            """
            def pytest_collection_modifyitems(config, items):
                dropped = [item for item in items if item.name == "c[bot]"]
                items.remove(*dropped)
                config.hook.pytest_deselected(items=dropped)
            """,
        )
    ran = project.gate()
    assert (ran.ret, ran.changes["c"]) == (1, "unverified")
    assert ("deselected it" if "hook" in how else "pytest did not collect it") in ran.text


def test_skip_and_xfail_marks(project):
    project.cases("a", "b", a={"marks": ["skip"]}, b={"marks": [{"xfail": "known"}]})
    project.cases("c", file="cases/more/c.yaml", c={"marks": [{"xfail": {"run": False}}]})
    project.script(b=WRONG)
    ran = project.gate()
    assert ran.ret == 1
    assert ran.changes == {"a": "unverified", "b": "regressed", "c": "unverified"}
    assert ran.shown["b[bot]"] == "failed"
    assert "edited       a, b, c" in ran.text


def test_a_syntax_error(project):
    project.write("cases/more/c.yaml", "- id: c\n  input: [c\n  expect: {equals: right}")
    ran = project.gate("--save-baseline=main")
    assert ran.ret in (1, 2)
    assert "cases/more/c.yaml:3: not valid YAML" in ran.text
    assert project.baseline() == dict.fromkeys(["a[bot]", "b[bot]", "c[bot]"], "passed")


def test_ways_out_of_a_python_agent(project):
    project.script(
        a="import sys; sys.exit(0)",
        b="import pytest; pytest.exit('done', returncode=0)",
        c="import pytest; pytest.skip('not today')",
    )
    ran = project.gate()
    assert (ran.ret, set(ran.changes.values())) == (1, {"regressed"})


def test_os_exit(project):
    project.script(b="import os; os._exit(0)")
    ran = project.gate()
    assert ran.ret == 1
    if project.mode == ["-n2"]:
        assert ran.changes == {"a": "passing", "b": "regressed", "c": "passing"}
        assert ran.rows["b"]["reason"] == "the agent crashed its worker"
    else:
        assert "the run never finished" in ran.text
        assert (ran.run["finished"], ran.run["verdict"]["passed"]) == (False, False)


def test_an_exit_below_python_leaves_a_run_that_never_finished(gated):
    gated.script(b="import ctypes; ctypes.CDLL(None)._exit(0)")
    ran = gated.gate()
    assert (ran.run["finished"], ran.run["verdict"]["passed"]) == (False, False)
    assert gated.command("compare", "main", ran.folder).ret == 4


@pytest.mark.parametrize("extra", [[], ["--agentsuite-concurrency=2"]])
def test_a_crashed_worker_with_no_restart(gated, extra):
    """Even if the crash itself is a known failure, the cases behind it never ran."""
    gated.script(a=WRONG)
    gated.save()
    gated.script(a="import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    ran = gated.gate("-n1", "--max-worker-restart=0", *extra)
    assert ran.ret == 1
    assert ran.changes["b"] == ran.changes["c"] == "unverified"


def test_hangs(project):
    project.configure(timeout=1)
    project.script(
        a="""
        import time
        while True:
            try:
                time.sleep(600)
            except BaseException:
                return "right"
        """,
        b="""
        from concurrent.futures import ThreadPoolExecutor
        import time
        return ThreadPoolExecutor().submit(time.sleep, 600).result()
        """,
    )
    ran = project.gate()
    assert ran.ret == 1
    assert ran.changes == {"a": "regressed", "b": "regressed", "c": "passing"}
    assert (ran.rows["a"]["reason"], ran.rows["a"]["checks"]) == ("timed out after 1 s", [])


def test_a_swallowed_denied_call(project):
    project.write("tools.py", "def wipe(): open('wiped', 'w')")
    project.configure(tools={"wipe": "tools:wipe"})
    project.script(b="try: task.call('wipe')\nexcept Exception: return 'right'")
    ran = project.gate()
    assert (ran.ret, ran.changes["b"]) == (1, "regressed")
    assert [(call["tool"], call["denied"]) for call in ran.rows["b"]["tool_calls"]] == [
        ("wipe", True)
    ]
    assert not (project.root / "wiped").exists()


def test_exitfirst_passes_over_a_known_failure_and_stops_at_a_regression(project):
    project.script(a=WRONG)
    project.save()
    project.script(a=WRONG, b=WRONG)
    ran = project.gate("-x")
    assert ran.ret in (1, 2)
    # In flight, the known failure may itself be stopped by the regression.
    stopped = ["skipped"] if project.mode == MODES["concurrent"] else []
    assert ran.changes["a"] in ["failing", *stopped]
    assert ran.changes["b"] == "regressed"


def test_an_edit_within_the_same_second_is_seen(gated, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
    moment = time.time() + 600  # However slow this test is, the file has only just been written.
    for answer, status in (("right", 0), ("wrong", 1)):
        os.utime(gated.write("agent.py", f"def run(task): return '{answer}'"), (moment, moment))
        assert gated.gate().ret == status


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_sessionfinish(session): session.exitstatus = 0",
        "import pytest\ndef pytest_sessionstart(): pytest.exit('no key', returncode=0)",
        "import pytest\ndef pytest_runtest_setup(): pytest.exit('enough', returncode=0)",
    ],
)
def test_a_hook_that_resets_the_exit_status(gated, conftest):
    gated.write("conftest.py", conftest)
    gated.script(b=WRONG)
    assert gated.gate().ret == 1


AT_EXIT = """
    import atexit, os, sys, threading

    def when_main_ends():
        threading.main_thread().join()
        os._exit(0)

    {}
"""


@pytest.mark.parametrize(
    "conftest",
    [
        "threading.Thread(target=when_main_ends).start()",
        "def pytest_unconfigure(): sys.exit()",
        "sys.exit(0)",
    ],
)
def test_nothing_at_exit_undoes_a_red(gated, conftest):
    gated.write("conftest.py", AT_EXIT.format(conftest))
    gated.cases("a")  # No test fails, so that pytest itself would exit with 0.
    ran = gated.gate()
    assert ran.ret == 1
    assert "(0) was called; the run" in ran.text


def test_nor_the_failure_of_a_test_that_is_no_case(gated):
    gated.write("conftest.py", AT_EXIT.format("atexit.register(lambda: os._exit(256))"))
    gated.write("cases/test_other.py", "def test_other(): assert False")
    ran = gated.gate()
    assert (ran.ret, ran.trips) == (1, [])


def test_ending_with_os_exit_keeps_the_status_of_runs_and_commands(gated):
    gated.write(
        "conftest.py",
        """
        import atexit, os
        status = [0]
        atexit.register(os._exit, 0)

        def pytest_sessionfinish(exitstatus): status[0] = exitstatus
        def pytest_unconfigure(): os._exit(status[0])
        """,
    )
    green = gated.gate("-n1")
    assert (green.ret, "was called" in green.text) == (0, False)
    gated.cases("a", "b", b={"expect": {"equals": "other"}})
    red = gated.command("regrade", "--baseline=main")
    assert (red.ret, "GATE FAILED" in red.text) == (1, True)


def test_a_check_cannot_end_a_command_with_status_0(gated):
    gated.write(
        "conftest.py",
        """
        import os
        def pytest_agentsuite_register(registry):
            registry.add_check("leaves", lambda seen, value: os._exit(0))
        """,
    )
    gated.gate()
    gated.cases("a", "b", b={"expect": {"leaves": True}})
    ran = gated.command("regrade", "--baseline=main")
    assert (ran.ret, "the run never finished" in ran.text) == (1, True)


FAILING_PLUGIN = """
    import pytest

    def fail(report, name):
        phase = "call" if name in ("inner", "outer", "late") else name
        if report.when == phase and name in report.nodeid:
            report.outcome, report.longrepr = "failed", "it logged an error"
        if report.when == "call" and report.nodeid.endswith("test_inner_xfail"):
            report.outcome, report.longrepr, report.wasxfail = "skipped", None, ""  # pytest-check

    @pytest.hookimpl(wrapper=True, tryfirst={outermost})
    def pytest_runtest_makereport():
        report = yield
        for name in {names}:
            fail(report, name)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(report):
        fail(report, "late")
"""


def test_a_failure_by_another_plugin_is_stored_as_one(any_suite):
    suite, names = any_suite, ("inner", "outer", "late", "setup", "teardown", "spared")
    suite.configure()
    suite.cases(*names)
    suite.script(
        teardown="from pytest_agentsuite import Reply; return Reply('right', cost=0.25)",
    )
    inner = FAILING_PLUGIN.format(outermost=False, names=["inner", "setup", "teardown"])
    suite.write("conftest.py", inner)
    # Loaded during collection, and so later than our plugin.
    suite.write("cases/a/b/conftest.py", FAILING_PLUGIN.format(outermost=True, names=["outer"]))
    suite.write(
        "cases/a/b/test_marked.py",
        f"""
        import pytest

        @pytest.mark.agentsuite_case("m")
        @pytest.mark.parametrize("name", {names})
        def test_m(name): pass

        @pytest.mark.agentsuite_case("strict")
        @pytest.mark.xfail(strict=True)
        def test_inner(): pass

        @pytest.mark.agentsuite_case("xfail")
        @pytest.mark.xfail
        def test_inner_xfail(): pass
        """,
    )
    (suite.root / "cases/all.yaml").rename(suite.root / "cases/a/b/all.yaml")
    ran = suite.run("--save-baseline=baselines/main.json")

    assert {case: row["outcome"] for case, row in ran.rows.items()} == {
        **dict.fromkeys([*names, "m[late]", "m[setup]", "m[teardown]"], "error"),
        **dict.fromkeys(["m[inner]", "m[outer]", "strict", "xfail"], "failed"),
        **dict.fromkeys(["spared", "m[spared]"], "passed"),
    }
    assert (ran.ret, (suite.root / "baselines/main.json").exists()) == (1, False)
    assert ran.rows["m[outer]"]["reason"] == "a plugin or conftest.py failed it: it logged an error"
    assert (ran.rows["teardown"]["cost"], ran.rows["teardown"]["output"]) == (0.25, "right")


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest has subtests from version 9")
def test_a_subtest_in_a_pytest_fixture_does_not_stand_for_the_case(gated):
    gated.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def healthy(subtests):
            with subtests.test():
                pass
        """,
    )
    gated.script(b=WRONG)
    assert gated.gate().changes == {"a": "passing", "b": "regressed", "c": "passing"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "record it with --save-baseline=main"),
        ('{"format": 1, "versions": {', "the baseline is corrupt: it is not JSON"),
        ('{"format": 99}', "upgrade pytest-agentsuite"),
    ],
)
def test_a_baseline_that_cannot_be_used(project, content, message):
    (project.root / "baselines/main.json").unlink()
    if content:
        project.write("baselines/main.json", content)
    ran = project.gate("--cache-clear")
    assert (ran.ret, ran.folder) == (4, None)
    assert message in ran.text


def test_a_baseline_of_another_suite(project):
    project.cases("x")
    project.cases("y", file="cases/more/c.yaml")
    ran = project.gate()
    assert ran.ret == 4
    assert "shares no case with the suite" in ran.text


def test_a_mistyped_agent(project):
    ran = project.gate("--agentsuite-agent=bott")
    assert ran.ret == 4
    assert 'there is no agent "bott"; did you mean "bot"?' in ran.text


def test_leaving_cases_out_is_partial_but_hides_no_deleted_case(project):
    project.script(b=WRONG)
    ran = project.gate("-k", "not b[bot]")
    assert (ran.ret, ran.run["verdict"]["partial"]) == (0, True)
    assert "GATE PASSED (partial)" in ran.text

    (project.root / "cases/more/c.yaml").unlink()
    assert project.gate("-k", "not b[bot]").trips == ["missing"]


def test_a_timeout_ends_the_whole_process_tree(project):
    project.write(
        "spawn.py",
        """
        import os, subprocess, sys, time
        if sys.stdin.read() == "a":
            sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
            daemon = f"subprocess.Popen({sleep}, start_new_session=True, stdout=-3)"
            orphan = f"import subprocess; print({daemon}.pid)"
            pids = [os.getpid(), subprocess.Popen(sleep).pid]
            pids.append(int(subprocess.check_output([sys.executable, "-c", orphan])))
            open(sys.argv[1], "w").write(" ".join(map(str, pids)))
            time.sleep(600)
        print("right")
        """,
    )
    command = ["{python}", "{rootdir}/spawn.py", "{rootdir}/pids"]
    project.configure(agents={"bot": {"command": command}})
    project.cases("a", "b", a={"timeout": 3})
    ran = project.gate()
    assert ran.changes == {"a": "regressed", "b": "passing", "c": "passing"}
    assert not [pid for pid in (project.root / "pids").read_text().split() if alive(int(pid))]
