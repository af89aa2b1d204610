"""The plugin's place in pytest: switched off, options, hooks, pytest fixtures and output."""

import sys

import pytest
from support import WRONG


def test_switched_off_it_imports_next_to_nothing_and_stays_out_of_fixtures(suite):
    suite.write(
        "test_imports.py",
        """
        import sys

        def test_imports():
            assert {"pydantic", "yaml"}.isdisjoint(sys.modules)
            ours = sorted(name for name in sys.modules if name.startswith("pytest_agentsuite."))
            assert [name.partition(".")[2] for name in ours] == ["_version", "hookspecs", "plugin"]
        """,
    )
    for name in ("fixture.yaml", "fix.patch", "verify/test_hidden.py"):
        suite.write(f"fixtures/bug/{name}", "def test_hidden(): assert False")
    suite.cases("a")
    suite.pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_run_imports_no_report_format_but_the_summary(suite, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    suite.configure()
    suite.cases("a")
    suite.write(
        "conftest.py",
        """
        import sys

        def pytest_unconfigure():
            ours = (name for name in sys.modules if name.startswith("pytest_agentsuite.reports."))
            print("loaded:", *sorted(name.rpartition(".")[2] for name in ours))
        """,
    )
    ran = suite.pytester.runpytest_subprocess("--agentsuite")
    ran.stdout.fnmatch_lines(["PASSED: 1/1 pass.", "loaded: advice scores summary tables view"])


@pytest.mark.parametrize(
    ("agent", "shared"),
    [({"python": "agent:run"}, []), ({"command": ["echo", "right"]}, ["traffic", "apis"])],
    ids=["python", "command"],
)
def test_with_watch_off_nothing_of_watching_is_imported(suite, agent, shared):
    suite.configure(agents={"bot": agent})
    suite.cases("a")
    suite.write(
        "conftest.py",
        """
        import sys

        def pytest_unconfigure():
            watching = ("pytest_agentsuite.traffic", "httpx", "genai_prices", "aiohttp", "requests")
            loaded = sorted(name for name in sys.modules if name.startswith(watching))
            print([name.rpartition(".")[2] for name in loaded])
        """,
    )
    ran = suite.pytester.runpytest_subprocess("--agentsuite")
    assert (ran.ret, ran.outlines[-1]) == (0, str(shared))


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="no thread gets a loop by itself")
def test_asyncio_is_imported_only_by_an_agent_and_then_gives_it_a_loop(suite):
    suite.configure()
    suite.cases("a", "b")
    loop = "asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 'right'))"
    suite.script(
        a="import sys; return 'early' if 'asyncio' in sys.modules else 'right'",
        b=f"import asyncio; return {loop}",
    )
    suite.pytester.runpytest_subprocess("--agentsuite").assert_outcomes(passed=2)


def test_a_project_keeps_its_own_baseline_option(gated):
    gated.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--baseline')")
    gated.write(
        "test_own.py", "def test_own(request): assert request.config.option.baseline == 'x'"
    )
    gated.pytester.runpytest_subprocess("--baseline=x").assert_outcomes(passed=1)

    gated.script(a=WRONG)
    ran = gated.run("--baseline=x", "--agentsuite-baseline=main", "-n2", "cases", "test_own.py")
    assert (ran.changes["a"], ran.shown["test_own"]) == ("regressed", "passed")
    assert "rerun them:  pytest --agentsuite --agentsuite-baseline=main --lf" in ran.text


@pytest.mark.parametrize("option", ["--baseline=main", "--agentsuite-baseline=main"])
def test_a_baseline_without_the_suite_is_a_usage_error(gated, option):
    gated.write("test_own.py", "def test_own(): assert True")
    assert gated.pytester.runpytest_subprocess(option).ret == 4


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--baseline=", "--baseline is empty"),
        ("--save-baseline=../up", '"../up" cannot name a baseline'),
        ("--save-baseline=script.json", "script.json: the baseline is corrupt"),
        ("--agentsuite-shard=4/3", "give K/N with K from 1 to N"),
        ("--agentsuite-trials=0", "give 1 or more"),
        ("script.json", "is not a case file of the suite"),
    ],
)
def test_wrong_options(gated, option, message):
    ran = gated.run(option)
    assert ran.ret == 4
    assert message in ran.text


def test_the_hook_alone_makes_a_suite_and_autouse_fixtures_apply(any_suite):
    any_suite.write(
        "cases/conftest.py",
        '''
        import os
        import pytest

        @pytest.fixture(autouse=True, scope="module")
        def server():
            os.environ["SERVER"] = "up"

        @pytest.fixture(autouse=True)
        def mock(monkeypatch):
            monkeypatch.setattr(os, "getlogin", lambda: "mocked")

        async def double(n: int) -> int:
            """Double a number."""
            return 2 * n

        async def agent(task):
            [tool] = task.tools
            assert (tool.description, tool.schema["required"]) == ("Double a number.", ["n"])
            doubled = [await task.acall("double", n=task.input), task.call("double", n=1)]
            return f"{os.environ['SERVER']} {os.getlogin()} {doubled}"

        def words(seen, count: int):
            return len(seen.text.split()) == count

        def pytest_agentsuite_register(registry):
            registry.add_agent("coded", agent, timeout=30)
            registry.add_tool("double", double)
            registry.add_check("words", words)
        ''',
    )
    expect = {"equals": "up mocked [42, 2]", "words": 4, "called": "double"}
    case = {"id": "a", "input": 21, "allowed_tools": ["dou*"], "expect": expect}
    any_suite.write("cases/a.yaml", case)
    ran = any_suite.run()
    assert (ran.ret, ran.shown) == (0, {"a[coded]": "passed"})


def test_one_repository_holds_several_suites(suite, monkeypatch):
    for name in ("one", "two"):
        suite.write(f"{name}/agentsuite.yaml", {"agents": {"bot": {"python": f"{name}_bot:run"}}})
        suite.write(f"{name}/{name}_bot.py", "def run(task): return 'right'")
        suite.cases(name, file=f"{name}/cases/all.yaml")
    monkeypatch.chdir(suite.root / "one/cases")
    assert suite.run("--save-baseline=main").ret == 0
    assert suite.run("--baseline=main", "-n2").ret == 0
    assert len(list(suite.root.glob("one/results/run-*"))) == 2
    monkeypatch.chdir(suite.root / "two")
    assert 'there is no baseline "main"' in suite.run("--baseline=main").text


def test_what_a_failure_shows(gated, any_suite):
    checks = [{"equals": "right"}, {"called": {"tool": "find", "args": {"q": "x"}}}]
    tools = {"allowed_tools": ["find"], "tool_results": {"find": "found it"}}
    poem = {"expect": {"equals": "one\ntwo\nthree"}}
    gated.cases("a", "b", "poem", a={"expect": checks, **tools}, poem=poem)
    gated.script(a="task.call('find', q='x'); return 'right'", poem="return 'one\\ntwo\\nthree'")
    gated.save()
    gated.script(
        a="print('thinking'); task.call('find', q='y'); return 'wrong'",
        b="return {}['absent']",
        poem="return 'one\\n2\\nthree'",
    )
    ran = gated.gate()
    for lines in (
        [
            "cases/all.yaml:1: a?bot? regressed",
            "input       a",
            "failed      equals: the answer is not the expected text",
            "  expected  right",
            "  actual    wrong",
            'failed      called: find was called, but args.q is "y", not "x"',
            'tool calls  1. find(q="y") → found it',
            "*in the baseline's run*",
            "answer      right",
            'tool calls  1. find(q="x") → found it',
            "*Captured stdout call*",
            "thinking",
        ],
        ["failed      the agent raised KeyError: 'absent'", '*agent.py", line *, in run'],
        ["  diff      (- expected, + actual)", "*- two", "*+ 2"],
        ["*short test summary info*", "*= agentsuite: bot against main (baselines/main.json) =*"],
    ):
        ran.result.stdout.fnmatch_lines(lines)
    assert "pytest_agentsuite/" not in ran.text


def test_an_agent_that_cannot_be_imported_is_one_error_message(gated):
    gated.write("agent.py", "import no_such_module")
    ran = gated.gate()
    assert set(ran.shown.values()) == {"error"}
    assert ran.text.count("import no_such_module") == 1
    assert "GATE FAILED: could not verify 3 cases." in ran.text


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_pytest_timeout_is_honoured(gated, method):
    gated.cases("a", "b", b={"marks": [{"timeout": 30}]})
    nap = "import time; time.sleep({}); return 'right'"
    gated.script(a=nap.format(600), b=nap.format(1.5))
    ran = gated.gate("--timeout=1", f"--timeout-method={method}")
    assert ran.changes == {"a": "regressed", "b": "passing", "c": "passing"}
    assert ran.rows["a"]["reason"] == "timed out after 1 s"


def test_a_broken_pytest_fixture_is_an_error(gated):
    gated.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def server(request):
            assert request.node.name != "a[bot]", "did not start"
            yield
            assert request.node.name != "b[bot]", "did not stop"
        """,
    )
    ran = gated.gate()
    assert ran.changes == {"a": "unverified", "b": "unverified", "c": "passing"}


def test_the_seed_decides_each_attempts_seed_whatever_the_order(gated):
    def seeds(*arguments):
        rows = gated.gate(*arguments).rows
        return {case: row["attempts"][0]["seed"] for case, row in rows.items()}

    first = seeds("--agentsuite-seed=7")
    assert len(set(first.values())) == 3
    assert seeds("--agentsuite-seed=7", "-n2", "cases/more", "cases/all.yaml") == first
    assert seeds("--agentsuite-seed=8") != first


@pytest.mark.parametrize(
    "arguments",
    [
        ["-p", "rerunfailures", "--reruns=2"],
        ["-p", "rerunfailures", "--reruns=2", "-n2"],
        ["-p", "randomly", "-n2", "--agentsuite-concurrency=2"],
        ["-p", "asyncio", "--asyncio-mode=auto"],
        ["-p", "pytest_cov", "--cov=agent"],
        ["-n2", "--dist=loadgroup", "-p", "no:cacheprovider"],
    ],
    ids=" ".join,
)
def test_the_gate_stays_right_beside_other_plugins(gated, arguments):
    gated.cases("a", "b", "known", a={"marks": [{"xdist_group": "one"}, "flaky"]})
    once = (
        "import os\nif os.path.exists('tried'): return 'right'\nopen('tried', 'w'); return 'wrong'"
    )
    gated.script(b=once, known=WRONG)
    ran = gated.gate(*arguments)
    assert ran.ret == 1
    assert ran.changes == {"a": "passing", "b": "regressed", "c": "passing", "known": "new-failing"}
    assert len(ran.all_rows) == 4


def test_a_file_that_the_project_leaves_open_is_written_at_exit(gated):
    """The heap stays frozen at exit, and a module's function keeps its globals in a cycle."""
    gated.write("logger.py", "log = open('left-open.txt', 'w')\ndef note(text): log.write(text)")
    gated.write("conftest.py", "from logger import note\nnote('kept')")
    assert gated.pytester.runpytest_subprocess("--agentsuite", timeout=60).ret == 0
    assert (gated.root / "left-open.txt").read_text() == "kept"


def test_a_program_that_calls_pytest_gets_its_garbage_collector_back(gated):
    program = """
        import gc, pytest
        before = gc.get_threshold()
        assert pytest.main(["--agentsuite", "--baseline=main"]) == 0
        assert (gc.get_threshold(), gc.get_freeze_count()) == (before, 0)
    """
    assert gated.pytester.runpython(gated.write("program.py", program)).ret == 0
