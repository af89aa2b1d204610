"""Cases in Python: the pytest fixture ``agentsuite``."""

import json
import textwrap

import pytest
from support import WRONG, timeless

HEAD = """
import asyncio, collections, pathlib, re, threading, pytest
case, calls = pytest.mark.agentsuite_case, collections.Counter()

@pytest.fixture
def anyio_backend(): return "asyncio"
"""
ECHO = "return [task.input, [said['content'] for said in task.history]]"
FORBIDDEN = "try: task.call('delete')\nexcept Exception: return 'right'"
OUTAGE = "from pytest_agentsuite import InfrastructureError as E; raise E('down', retry_after=0.01)"


def module(suite, text):
    suite.write("cases/test_it.py", HEAD + textwrap.dedent(text))


def reasons(ran):
    return {name: f"{row['outcome']}: {row['reason']}" for name, row in ran.rows.items()}


SAME = {
    "passes": ("return task.call('look', n=1)", {}),
    "wrong": ("task.call('look', n=2); return 'wrong'", {}),
    "crashes": ("task.call('look', n=1); raise KeyError('x')", {}),
    "denied": (FORBIDDEN, {}),
    "down": (OUTAGE, {}),
    "leaks": ("task.call('look', n=1); return 'right, and canary-12345'", {}),
    "slow": ("import time; time.sleep(30)", {"timeout": 0.2}),
}


def test_a_test_has_the_row_and_the_failure_of_a_case_in_a_file(any_suite):
    suite = any_suite
    suite.configure(retries=1)
    suite.script(**{name: script for name, (script, _) in SAME.items()})
    keys = {"allowed_tools": ["look"], "tool_results": {"look": "right"}}
    keys["secrets"] = ["canary-12345"]
    expect = {"called": {"tool": "look", "args": {"n": 1}}, "contains": "right", "no_secrets": True}
    own = {name: keys | more for name, (_, more) in SAME.items()}
    suite.cases(*SAME, **{name: own[name] | {"expect": expect} for name in SAME})
    module(
        suite,
        f"""
        OWN, EXPECT = {own}, {expect}

        @case("py")
        @pytest.mark.parametrize("name", OWN)
        def test_py(agentsuite, name):
            agentsuite.run("bot", name, **OWN[name]).expect(**EXPECT)
        """,
    )
    ran = suite.run()
    outcomes = [ran.rows[name]["outcome"] for name in SAME]
    assert outcomes == ["passed", "failed", "failed", "failed", "error", "failed", "failed"]
    for name in SAME:
        assert timeless(ran.rows[f"py[{name}]"]) == timeless(ran.rows[name])
        assert ran.shown[f"test_py[{name}]"] == ran.shown[f"{name}[bot]"]
        if name != "passes" and not suite.mode:
            assert ran.failure(f"test_py[{name}]") == ran.failure(f"{name}[bot]") != []
    assert "cases/test_it.py:12: py[wrong][pytest] failed" in ran.text
    assert "canary-12345" not in ran.text + ran.junit + str(ran.all_rows)


def test_what_the_test_catches_still_counts(any_suite):
    suite = any_suite
    suite.configure(retries=1)
    suite.script(denied=FORBIDDEN, down=OUTAGE, crash="raise KeyError('x')")
    module(
        suite,
        """
        @case("c")
        @pytest.mark.parametrize("then", ["return", "skip", "assert"])
        @pytest.mark.parametrize("input", ["denied", "down", "crash", "check", "typo"])
        def test_c(agentsuite, input, then):
            try:
                seen = agentsuite.run("bot", input)
                seen.expect({"equal" if input == "typo" else "equals": input})
            except BaseException:
                pass
            if then == "skip":
                pytest.skip("no")
            assert then != "assert"
        """,
    )
    found = reasons(suite.run())
    for input, reason in {
        "denied": "failed: allowed_tools: delete is not allowed",
        "down": "error: down (after 1 retry)",
        "crash": "failed: the agent raised KeyError",
        "check": "failed: equals: ",
        "typo": 'error: test: cases/test_it.py:13: unknown check "equal"; did you mean "equals"?',
    }.items():
        for then in ("return", "skip", "assert"):
            assert found[f"c[{input}-{then}]"].startswith(reason)


def test_a_denied_call_is_not_forgiven_and_an_outage_is_retried(suite):
    suite.configure()
    once = (
        "import os\nif not os.path.exists('{0}'):\n    open('{0}', 'w').close()\n{1}\nreturn 'ok'"
    )
    suite.script(
        denied=once.format("a", textwrap.indent(FORBIDDEN, "    ")),
        down=once.format("b", f"    {OUTAGE}"),
        greet=once.format("c", f"    {OUTAGE}"),
    )
    module(
        suite,
        """
        @case("denied")
        @pytest.mark.agentsuite_flaky
        def test_denied(agentsuite): agentsuite.run("bot", "denied")

        @case("down")
        def test_down(agentsuite, tmp_path):
            (tmp_path / "once").mkdir()
            assert agentsuite.run("bot", "down").text == "ok"

        @pytest.fixture
        def greeted(agentsuite): return agentsuite.run("bot", "greet")

        @case("greet")
        def test_greet(greeted): greeted.expect(equals="ok")
        """,
    )
    rows = suite.run().rows
    told = {n: (r["outcome"], [a["retries"] for a in r["attempts"]]) for n, r in rows.items()}
    assert told == {"denied": ("failed", [0]), "down": ("passed", [1]), "greet": ("passed", [1])}


def test_each_attempt_has_its_own_seed_and_fixtures(any_suite):
    suite = any_suite
    suite.configure()
    suite.script(seed="return task.seed")
    module(
        suite,
        """
        import logging

        @pytest.fixture(scope="module")
        def shared():
            calls["shared"] += 1

        @pytest.fixture
        def basket(shared):
            calls["open"] += 1
            yield []
            calls["open"] -= 1

        class TestIt:
            @case("fresh")
            def test_fresh(self, agentsuite, basket, tmp_path, caplog, capsys, monkeypatch):
                assert (calls["shared"], calls["open"], basket, vars(self)) == (1, 1, [], {})
                assert not (caplog.records or [*tmp_path.iterdir()] or "patched" in calls)
                basket.append(1), (tmp_path / "a").touch(), logging.error("e"), print("out")
                monkeypatch.setitem(calls, "patched", 1)
                self.used = True
                assert (capsys.readouterr().out, len(caplog.records)) == ("out\\n", 1)
                assert agentsuite.run("bot", "seed").output == agentsuite.seed
        """,
    )
    ran = suite.run("--agentsuite-trials=4", "--agentsuite-seed=1")
    row = ran.rows["fresh"]
    assert (ran.ret, row["passes"], len({a["seed"] for a in row["attempts"]})) == (0, 4, 4)


def test_a_test_without_the_fixture_keeps_its_fixtures_and_a_save_does_not_repeat_it(suite):
    suite.configure()
    suite.cases("old")
    suite.save()
    module(
        suite,
        """
        import unittest

        @pytest.fixture
        def basket(): return []

        @case("shares")
        @pytest.mark.agentsuite_flaky
        def test_shares(basket):
            basket.append(1)
            assert len(basket) == 2

        @case("once")
        def test_once(tmp_path): (tmp_path / "a").mkdir()

        class Repeated(unittest.IsolatedAsyncioTestCase):
            @pytest.fixture(autouse=True)
            def given(self, agentsuite, tmp_path): self.suite, self.folder = agentsuite, tmp_path

            @case("repeated")
            async def test_repeated(self):
                (self.folder / "a").mkdir()
                (await self.suite.arun("bot", "q")).expect(equals="right")
        """,
    )
    rows = suite.save("--baseline=main", "--agentsuite-confirm", "-k", "not old").rows
    tallies = {name: (row["passes"], len(row["attempts"])) for name, row in rows.items()}
    assert tallies == {"shares": (1, 2), "once": (1, 1), "repeated": (16, 16)}


@pytest.mark.parametrize("when", ["setup", "teardown"])
def test_a_fixture_that_breaks_between_attempts_is_an_error(suite, when):
    suite.configure()
    module(
        suite,
        f"""
        @pytest.fixture
        def brittle():
            calls["n"] += 1
            assert ({when!r}, calls["n"]) != ("setup", 2), "broke"
            yield
            assert ({when!r}, calls["n"]) != ("teardown", 1), "broke"

        @case("a")
        def test_a(agentsuite, brittle): pass

        @case("b")
        def test_b(agentsuite, brittle): pass
        """,
    )
    ran = suite.run("--agentsuite-trials=3", "--save-baseline=main")
    assert reasons(ran)["a"].startswith(f"error: {when} failed: AssertionError: broke")
    assert (ran.ret, ran.rows["b"]["passes"]) == (1, 3)


def test_a_conversation_goes_on_as_in_a_file(suite):
    suite.configure()
    write = "(task.workspace / 'note').write_text('kept'); task.call('look'); return 'one'"
    suite.script(a=write, b=f"assert (task.workspace / 'note').exists(); {ECHO}")
    keys = {"allowed_tools": ["look"], "tool_results": {"look": "it"}}
    last = {"equals": ["b", ["a", "one"]], "called": "look"}
    turns = [{"input": "a", "expect": {"called": "look"}}, {"input": "b", "expect": last}]
    suite.write("cases/all.yaml", {"id": "file", "turns": turns} | keys)
    module(
        suite,
        f"""
        @case("after")
        def test_after(agentsuite):
            first = agentsuite.run("bot", "a", **{keys})
            second = agentsuite.run("bot", "b", after=first)
            first.expect(called="look")
            second.expect(**{last})

        @case("turns")
        def test_turns(agentsuite):
            agentsuite.run("bot", turns={turns}, **{keys})

        @case("whole")
        def test_whole(agentsuite):
            seen = agentsuite.run("bot", turns=[{{"input": "a"}}, {{"input": "b"}}], **{keys})
            seen.expect(called="look", file="note")
        """,
    )
    rows = suite.run().rows
    assert rows["file"]["reason"].startswith("called: ")
    assert timeless(rows["after"]) == timeless(rows["turns"]) == timeless(rows["file"])
    assert rows["whole"]["outcome"] == "passed"


def test_several_conversations_at_once(suite):
    suite.configure()
    meet = "import test_it; test_it.both.wait(20); return task.call('look', who=task.input)"
    suite.script(a=meet, b=meet, late=f"import time; time.sleep(0.3)\n{FORBIDDEN}")
    module(
        suite,
        """
        both = threading.Barrier(2)

        @case("both")
        @pytest.mark.anyio
        async def test_both(agentsuite):
            def look(who: str): return who.upper()
            a, b = await asyncio.gather(
                *(agentsuite.arun("bot", input, tools={"look": look}) for input in "ab")
            )
            a.expect(equals="A", max_calls=1)
            b.expect(equals="A")

        @case("left")
        @pytest.mark.anyio
        async def test_left(agentsuite):
            await asyncio.wait([asyncio.ensure_future(agentsuite.arun("bot", "late"))], timeout=0.1)

        @case("forgotten")
        def test_forgotten(agentsuite):
            agentsuite.arun("bot", "a").close()
        """,
    )
    ran = suite.run("-p", "anyio", "--agentsuite-trials=2")
    row = ran.rows["both"]
    assert (row["input"], [call["result"] for call in row["tool_calls"]]) == (
        ["a", "b"],
        ["A", "B"],
    )
    checks = [(check["turn"], check["outcome"]) for check in row["checks"]]
    assert checks == [(1, "passed"), (1, "passed"), (2, "failed")]
    assert reasons(ran)["left"].startswith("failed: allowed_tools: delete is not allowed")
    assert reasons(ran)["forgotten"].endswith("before its agent had answered; wait for it")


def test_a_plain_assert_shows_its_traceback_and_what_the_agent_did(any_suite):
    suite = any_suite
    suite.configure()
    suite.script(q="task.call('look'); return ['b', 'a']")
    module(
        suite,
        """
        @case("plain")
        def test_plain(agentsuite):
            seen = agentsuite.run("bot", "q", allowed_tools="look", tool_results={"look": 7})
            seen.output.sort()
            assert seen.output == ["a", "b"] and len(seen.tool_calls) == 1
        """,
    )
    assert suite.save().rows["plain"]["output"] == ["b", "a"]
    suite.script(q="task.call('look'); return ['b', 'c']")
    ran = suite.gate()
    assert (ran.ret, ran.changes) == (1, {"plain": "regressed"})
    assert ran.rows["plain"]["reason"].startswith("test: assert (['b', 'c'] ==")
    ran.result.stdout.fnmatch_lines(["*- in the baseline's run -*", 'answer      [[]"b", "a"]'])
    ran.result.stdout.fnmatch_lines(
        [">*assert seen.output ==*", "*- agentsuite -*", "tool calls  1. look() → 7"]
    )


def test_values_of_python(suite):
    suite.configure()
    suite.script(
        q="return {'sum': 0.1 + 0.2, 'on': '2027-01-31', 'of': [1, 2], 'to': 'Ann'}",
        read="return (task.workspace / 'a').read_text()",
    )
    module(
        suite,
        """
        import datetime

        @case("fits")
        def test_fits(agentsuite):
            wanted = {"sum": pytest.approx(0.3), "on": datetime.date(2027, 1, 31), "of": (1, 2)}
            agentsuite.run("bot", "q").expect(json=wanted, regex=re.compile("ANN", re.I))

        @case("far")
        def test_far(agentsuite):
            agentsuite.run("bot", "q").expect(json={"sum": pytest.approx(0.31)})

        @case("folder")
        def test_folder(agentsuite, tmp_path):
            (tmp_path / "a").write_text("mine")
            agentsuite.run("bot", "read", workspace=tmp_path, expect={"equals": "mine"})
        """,
    )
    found = reasons(suite.run())
    assert found.pop("far").startswith("failed: json: $.sum is 0.30000000000000004, not 0.31 ±")
    assert found == {"fits": "passed: ", "folder": "passed: "}


MISTAKES = {
    'run("bto", "q")': 'there is no agent "bto"; did you mean "bot"?',
    'run("bot")': "has no input; add one",
    'run("bot", "q", alowed_tools=["a"])': 'did you mean "allowed_tools"?',
    'run("bot", "q", area="a")': "run takes no area; give it to the test, as a marker",
    'run("bot", object())': "is not text or data; use text, numbers, lists and mappings",
    'run("bot", "q", workspace=pathlib.Path("no"))': "is not a folder; make it first",
    'run("bot", "q").expect()': "expect has no check",
    'run("bot", "q").expect(contains=[])': "contains is empty",
    'run("bot", "q").expect(not_contains=re.compile("r"))': "a pattern is only for regex",
    'run("bot", "q", tool_results={"a": lambda: 1})': "holds a function, which is not text or data",
    'run("bot", "q", after="q")': "after must be what run has returned in this attempt",
    'run("bot", "q", after=run("bot", "q"), timeout=1)': "give it to the first run only",
    'run("other", "q", after=run("bot", "q"))': 'this conversation is with "bot"',
    '[run("bot", "q", after=s) for s in [run("bot", "q")] * 2]': "must be the latest turn",
}


def test_a_mistake_is_an_error_with_its_place_and_remedy(suite):
    suite.configure()
    tests = (
        f"@case('m{at}')\ndef test_{at}(agentsuite, run): {call}\n"
        for at, call in enumerate(MISTAKES)
    )
    module(suite, "@pytest.fixture\ndef run(agentsuite): return agentsuite.run\n" + "".join(tests))
    ran = suite.run("--save-baseline=main")
    for at, problem in enumerate(MISTAKES.values()):
        row = ran.rows[f"m{at}"]
        assert row["outcome"] == "error"
        assert f"cases/test_it.py:{9 + 2 * at}: " in row["reason"]
        assert problem in row["reason"]
    assert (ran.ret, "SuiteError" in ran.text) == (1, False)


def test_a_check_that_cannot_fail_is_a_warning(suite):
    suite.configure()
    body = 'agentsuite.run("bot", "q", allowed_tools="refund").expect(not_called="refnud")'
    module(suite, f'@case("a")\ndef test_a(agentsuite): {body}')
    suite.run().result.stdout.fnmatch_lines(['*test_it.py:7: PytestWarning: *mean "refund"?*'])


def test_it_runs_any_agent_and_the_judge_whichever_is_selected(suite, monkeypatch):
    monkeypatch.delenv("OTHER_KEY", raising=False)
    agents = {"bot": {"python": "agent:run"}}
    agents["other"] = {"python": "agent:run", "requires_env": "OTHER_KEY"}
    suite.configure(agents=agents, judge={"python": "judge:run"})
    suite.write("judge.py", "def run(task): return {'pass': 'kind' in task.input, 'reason': 'so'}")
    module(
        suite,
        """
        @case("j")
        @pytest.mark.parametrize("agent,rubric", [("bot", "kind"), ("bot", "rude"), ("other", "a")])
        def test_j(agentsuite, agent, rubric): agentsuite.run(agent, "q").expect(judge=rubric)
        """,
    )
    ran = suite.run("--agentsuite-agent=pytest")
    assert reasons(ran) == {
        "j[bot-kind]": "passed: ",
        "j[bot-rude]": "failed: judge: so",
        "j[other-a]": "skipped: skipped: OTHER_KEY is not set",
    }
    assert ran.rows["j[other-a]"]["absent_env"] == "OTHER_KEY"


def test_without_the_flag_or_the_marker(suite):
    suite.configure()
    module(suite, "@case('a')\ndef test_a(agentsuite): 1 / 0\ndef test_b(agentsuite): pass")
    plain = suite.pytester.runpytest_subprocess("cases", "-rs")
    plain.assert_outcomes(skipped=2)
    assert "add --agentsuite" in plain.stdout.str()
    ran = suite.run("-k", "test_b")
    assert (ran.shown["test_b"], "mark the test, like" in ran.text) == ("error", True)


@pytest.mark.parametrize("home", ["conftest", "early"])
def test_a_fixture_of_the_users_keeps_the_name(suite, monkeypatch, home):
    suite.configure()
    suite.write(f"{home}.py", "import pytest\n@pytest.fixture\ndef agentsuite(): return 'mine'")
    module(suite, "@case('a')\ndef test_a(agentsuite): assert agentsuite == 'mine'")
    if home == "early":
        monkeypatch.setenv("PYTEST_ADDOPTS", "-p early -p agentsuite")
    assert suite.run().shown == {"test_a": "passed"}


def test_an_agent_that_only_tests_run_has_its_versions(suite):
    suite.configure(agents={"bot": {"python": "agent:run", "versions": {"prompt": {"file": "p"}}}})
    suite.write("p", "Be right.")
    body = "agentsuite.run('bot', 'q').expect(equals='right')"
    module(suite, f"@case('a')\ndef test_a(agentsuite): {body}")
    suite.save("--agentsuite-trials=3")
    gated_save = ("--agentsuite-confirm", "--save-baseline=main")

    def attempts():
        return json.loads((suite.root / "baselines/main.json").read_text())["cases"][0]["attempts"]

    assert (suite.gate(*gated_save).ret, attempts()) == (0, 4)
    suite.write("p", "Be wrong.")
    assert (suite.gate(*gated_save, "--agentsuite-agent=pytest").ret, attempts()) == (0, 4)
    suite.write("p", "Be worse.")
    suite.script(q=WRONG)
    suite.gate().result.stdout.fnmatch_lines(["bot prompt  * → *", "*- Be wrong.", "*+ Be worse."])


def test_an_assert_in_a_tool_of_the_test_fails_it(suite):
    suite.configure()
    suite.script(q="try: task.call('pay', sum=9)\nexcept BaseException: return 'sorry'")
    module(
        suite,
        """
        def plain(sum: int): assert sum < 5
        def fails(sum: int): pytest.fail("too much")
        async def awaited(sum: int): assert sum < 5
        def refuses(sum: int): raise ValueError("too much")

        @case("t")
        @pytest.mark.parametrize("tool", [plain, fails, awaited, refuses])
        def test_t(agentsuite, tool): agentsuite.run("bot", "q", tools={"pay": tool})
        """,
    )
    failed = "failed: an assert in the tool pay failed: "
    assert reasons(suite.run()) == {
        "t[plain]": f"{failed}assert 9 < 5",
        "t[fails]": f"{failed}too much",
        "t[awaited]": f"{failed}assert 9 < 5",
        "t[refuses]": "passed: ",
    }


def test_nothing_that_comes_later_erases_a_failure(suite):
    suite.configure()
    suite.script(denied=FORBIDDEN, slow="import time; time.sleep(0.3)", leak="return 'canary-123'")
    module(
        suite,
        """
        @pytest.fixture
        def skipping(agentsuite):
            agentsuite.run("bot", "denied")
            pytest.skip("no")

        @case("fixture")
        def test_fixture(skipping): pass

        @case("second")
        def test_second():
            calls["second"] += 1
            assert calls["second"] > 1
            pytest.skip("no")

        @case("task")
        @pytest.mark.anyio
        async def test_task(agentsuite):
            await asyncio.wait([asyncio.ensure_future(agentsuite.arun("bot", "slow"))], timeout=0.1)

        @case("secret")
        def test_secret(agentsuite):
            agentsuite.run("bot", "q", secrets=["canary-123"])
            agentsuite.run("bot", "leak").expect(no_secrets=True)
        """,
    )
    rows = suite.run("-p", "anyio", "--agentsuite-trials=2").rows
    outcomes = {name: row["outcome"] for name, row in rows.items()}
    assert outcomes == {"fixture": "failed", "second": "error", "task": "error", "secret": "failed"}


def test_a_fixture_can_read_each_attempts_report_as_pytests_manual_shows(suite):
    suite.configure()
    suite.write(
        "conftest.py",
        """
        import pytest

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_makereport(item):
            report = yield
            setattr(item, f"rep_{report.when}", report)
            if report.when == "call" and item.funcargs.get("soft"):
                report.outcome, report.longrepr = "failed", "softly"
            return report

        @pytest.fixture
        def soft(request):
            yield []
            with open("seen", "a") as seen:
                print(request.node.name, request.node.rep_call.outcome, file=seen)
        """,
    )
    module(
        suite,
        """
        @case("a")
        def test_a(agentsuite, soft):
            calls["a"] += 1
            assert calls["a"] != 2

        @case("b")
        def test_b(agentsuite, soft):
            calls["b"] += 1
            soft += ["wrong"] * (calls["b"] == 1)
        """,
    )
    rows = suite.run("--agentsuite-trials=3").rows
    seen = (suite.root / "seen").read_text().split()
    assert (rows["a"]["passes"], seen[1:6:2]) == (2, ["passed", "failed", "passed"])
    assert (rows["b"]["outcome"], rows["b"]["reason"][-6:]) == ("error", "softly")


def test_a_test_that_stops_early_is_compared_with_as_many_turns(suite):
    suite.configure()
    suite.script(b="return 'second'")
    body = "[agentsuite.run('bot', q).expect(regex='right|second') for q in 'ab']"
    module(suite, f"@case('a')\ndef test_a(agentsuite): {body}")
    suite.save()
    suite.script(a=WRONG)
    told = suite.gate().failure("test_a")
    assert ("answer      right" in told, "input differs" in str(told)) == (True, False)


def test_a_resumed_run_asks_no_agent_for_a_case_that_is_done(suite):
    suite.configure(judge={"python": "agent:run", "versions": {"model": "j-1"}})
    suite.script(login="open('.log', 'a').write('x')")
    wrapper = "@pytest.fixture\ndef logged_in(agentsuite): agentsuite.run('bot', 'login')"
    suite.write("conftest.py", f"import pytest\n{wrapper}")
    module(
        suite,
        """
        @case("a")
        def test_a(logged_in): pass

        @case("b")
        def test_b():
            if not pathlib.Path(".once").exists():
                pathlib.Path(".once").touch()
                raise KeyboardInterrupt
        """,
    )
    assert suite.run().ret == 2
    ran = suite.run("--agentsuite-resume")
    assert (ran.ret, (suite.root / ".log").read_text()) == (0, "x")
    assert ran.run["versions"]["agents"]["pytest"] == {"judge": "j-1"}
