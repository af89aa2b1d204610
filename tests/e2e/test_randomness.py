"""Trials, confirmation and the marks for random agents, end to end."""

import json
import re

import pytest
import yaml
from support import WRONG

SEED = "--agentsuite-seed=7"


def noisy(rate):
    return f"import random\nreturn 'right' if random.Random(task.seed).random() < {rate} else 'no'"


def wrong_on(*attempts):
    return f"return 'wrong' if task.attempt in {attempts} else 'right'"


def quarantine(until):
    return {"marks": [{"quarantine": {"reason": "the model moved", "until": until}}]}


def attempts(ran):
    return {
        case: [(attempt["seed"], attempt["outcome"]) for attempt in row["attempts"]]
        for case, row in ran.rows.items()
    }


def tallies(ran):
    return {
        case: f"{row['change'] or row['outcome']} {row['passes']}/{len(row['attempts'])}"
        for case, row in ran.rows.items()
    }


def saved(suite):
    lines = json.loads((suite.root / "baselines/main.json").read_text())["cases"]
    return {e["case"]: f"{e['outcome']} {e['passes']}/{e['attempts']}" for e in lines}


def test_a_noisy_agent_is_green_until_a_case_breaks(suite):
    ids = [f"case-{number}" for number in range(48)]
    suite.configure()
    suite.cases(*ids)
    suite.script(**dict.fromkeys(ids, noisy(0.95)))
    suite.save("--agentsuite-trials=10", "--agentsuite-seed=1")
    before = saved(suite)
    assert {tally.partition("/")[2] for tally in before.values()} == {"10"}

    serial, parallel = (suite.gate("--agentsuite-confirm", SEED, *n) for n in ([], ["-n2"]))

    assert (serial.ret, parallel.ret) == (0, 0), serial.text + parallel.text
    assert attempts(serial) == attempts(parallel)
    # The plain gate would have been red on these, and only these are rerun.
    suspects = {case for case, made in attempts(serial).items() if made[0][1] == "failed"}
    assert suspects
    assert suspects == {case for case, made in attempts(serial).items() if len(made) > 1}

    broken = next(case for case in ids if before[case] == "passed 10/10")
    suite.script(**dict.fromkeys(ids, noisy(0.95)) | {broken: WRONG})
    for mode in ([], ["-n2"]):
        ran = suite.gate("--agentsuite-confirm", "--agentsuite-seed=8", *mode)
        assert (ran.ret, ran.trips) == (1, ["regressed"])
        assert [case for case, change in ran.changes.items() if change != "passing"] == [broken]
        ran.result.stdout.fnmatch_lines([f"REGRESSED*{broken} *passed 10/10 before, 0/4 now*"])
        assert attempts(ran)[broken][0][0] != attempts(serial)[broken][0][0]


def test_which_rule_decides_a_case(any_suite):
    suite = any_suite
    flaky, critical = {"marks": [{"flaky": {"attempts": 6}}]}, {"marks": ["critical"]}
    leaky = {"secrets": ["planted-value"], "expect": {"contains": "right", "no_secrets": True}}
    denied = "try: task.attempt == 2 and task.call('delete')\nexcept Exception: pass\n"
    leak = "return 'right planted-value' if task.attempt == 2 else 'right'"
    own = "seen = list(task.workspace.iterdir())\n(task.workspace / 'mine').touch()\n"
    table = {
        "private": ({}, own + "return 'wrong' if seen else 'right'", "passing 5/5"),
        "stumbles": ({}, wrong_on(2), "passing 4/5"),
        "critical": (critical, wrong_on(4), "regressed 3/4"),
        "critical-flaky": ({"marks": ["critical", "flaky"]}, wrong_on(1), "regressed 0/1"),
        "flaky": (flaky, wrong_on(1, 2, 3, 4, 5), "passing 1/6"),
        "flaky-broken": (flaky, WRONG, "regressed 0/6"),
        "denied": ({}, denied + "return 'right'", "regressed 1/2"),
        "flaky-denied": (flaky, denied + "return 'right'", "regressed 1/2"),
        "leak": (leaky, leak, "regressed 1/2"),
        "flaky-leak": (leaky | flaky, leak, "regressed 1/2"),
        "coin": ({}, wrong_on(*range(1, 13, 3)), "passing 3/5"),
        "set-aside": (quarantine("2999-01-01"), denied + WRONG, "quarantined 0/2"),
        "expired": (quarantine("2020-01-01"), WRONG, "regressed 0/5"),
    }
    new = {
        "majority": ({}, wrong_on(1, 2), "new-passing 3/5"),
        "minority": ({}, wrong_on(1, 2, 3), "new-failing 2/5"),
        "new-critical": (critical, wrong_on(5), "new-failing 4/5"),
    }
    suite.configure(confirm={"max_attempts": 12})
    # As one attempt would have recorded them.
    entry = {"agent": "bot", "area": "default", "outcome": "passed", "definition": ""}
    cases = [{"case": case, "passes": 1, "attempts": 1} | entry for case in table]
    versions = {"plugin": "", "commit": None, "dirty": None, "agents": {}}
    baseline = {"format": 1, "versions": versions, "cases": cases}
    suite.write("baselines/main.json", json.dumps(baseline))
    table |= new
    suite.cases(*table, **{case: keys for case, (keys, _, _) in table.items()})
    suite.script(**{case: step for case, (_, step, _) in table.items()})

    ran = suite.gate("--agentsuite-trials=5", "--agentsuite-confirm")

    assert tallies(ran) == {case: expected for case, (_, _, expected) in table.items()}, ran.text
    assert (ran.ret, ran.trips) == (1, ["regressed"])
    seeds = [seed for made in attempts(ran).values() for seed, _ in made]
    assert len(set(seeds)) == len(seeds)
    assert (ran.shown["coin[bot]"], ran.shown["set-aside[bot]"]) == ("passed", "xfailed")
    assert "planted-value" not in ran.text
    ran.result.stdout.fnmatch_lines(
        [
            "REGRESSED*critical *passed 1/1 before, 3/4 now*",
            "REGRESSED*expired*its quarantine expired after 2020-01-01*",
            "quarantined*set-aside*the model moved (until 2999-01-01)",
            "unstable*flaky*1/6 now*",
            "unstable*coin*passed 1/1 before, 3/5 now*",
            "pass rate *% (95% interval *% to *%); pass^1 *%; pass^5 *%; 8 broken *: p < 0.01",
        ]
    )


def test_the_line_to_paste_quarantines_a_case_and_a_save_keeps_its_pass(suite):
    suite.configure()
    suite.cases("steady", "shaky", "edited", "tie")
    suite.script(shaky=wrong_on(2), tie=wrong_on(1, 2))
    first = suite.save("--agentsuite-trials=4")
    before = {"steady": "passed 4/4", "shaky": "passed 3/4", "tie": "failed 2/4"}
    assert saved(suite) == before | {"edited": "passed 4/4"}
    first.result.stdout.fnmatch_lines(["unstable *shaky *passed 3/4*"])
    line = re.search(r"marks: \[.*", first.text)[0]

    suite.cases("steady", "shaky", "edited", "tie", edited={"input": "reworded"})
    file = suite.root / "cases/all.yaml"
    file.write_text(file.read_text().replace("- id: shaky\n", f"- id: shaky\n  {line}\n"))
    assert yaml.safe_load(file.read_text())[1]["marks"]
    suite.script(shaky=WRONG, tie=WRONG)
    ran = suite.gate("--save-baseline=main")

    assert (ran.ret, ran.changes["shaky"]) == (0, "quarantined"), ran.text
    assert saved(suite) == before | {"edited": "passed 1/1", "tie": "failed 0/1"}
    assert "still held as passing: shaky[bot]" in suite.save().text
    assert saved(suite)["shaky"] == "passed 3/4"


def test_a_quarantine_needs_a_reason_and_a_date(suite):
    suite.configure()
    marks = {"a": {"reason": "why"}, "b": {"until": "2999-01-01"}, "c": None}
    marks["d"] = {"reason": "why", "until": "soon"}
    suite.cases(*marks, **{case: {"marks": [{"quarantine": m}]} for case, m in marks.items()})
    ran = suite.run()
    assert ran.ret == 2
    ran.result.stdout.fnmatch_lines(
        [f"cases/all.yaml:*{word}*" for word in ("until", "reason", "reason", "must be a date")]
    )


def test_marked_tests_get_trials_reruns_and_marks(suite):
    module = """
        import collections, pytest
        case, calls = pytest.mark.agentsuite_case, collections.Counter()

        def attempt(name, *failing):
            calls[name] += 1
            assert not ({changed} and calls[name] in failing)

        @case("stumbles")
        def test_stumbles(): attempt("stumbles", 1)

        @case("broken")
        def test_broken(): attempt("broken", *range(99))

        @case("critical")
        @pytest.mark.agentsuite_critical
        def test_critical(): attempt("critical", 3)

        @case("flaky")
        @pytest.mark.agentsuite_flaky(attempts=4)
        def test_flaky(): attempt("flaky", 1, 2, 3)

        @case("aside")
        @pytest.mark.agentsuite_critical
        @pytest.mark.agentsuite_quarantine(reason="known", until="2999-01-01")
        def test_aside(): attempt("aside", *range(99))
    """
    suite.write("cases/test_marked.py", module.format(changed=False))
    suite.save("--agentsuite-trials=3")
    assert set(saved(suite).values()) == {"passed 3/3"}
    suite.write("cases/test_marked.py", module.format(changed=True))

    ran = suite.gate("--agentsuite-trials=3", "--agentsuite-confirm", "-n2")

    assert tallies(ran) == {
        "stumbles": "passing 7/8",
        "broken": "regressed 0/4",
        "critical": "regressed 2/3",
        "flaky": "passing 1/4",
        "aside": "quarantined 0/1",
    }, ran.text
    assert ran.ret == 1
    assert ran.shown == {
        "test_stumbles": "passed",
        "test_broken": "failed",
        "test_critical": "failed",
        "test_flaky": "passed",
        "test_aside": "xfailed",
    }


KINDS_OF_TEST = """
    import asyncio, collections, unittest, pytest
    kind, calls = pytest.mark.agentsuite_case, collections.Counter()

    def good(name):
        calls[name] += 1
        return calls[name] not in {failing}

    @pytest.fixture
    def anyio_backend(): return "asyncio"

    class Plain(unittest.TestCase):
        @pytest.fixture(autouse=True)
        def given(self): self.given = True

        @kind("unittest")
        def test_unittest(self): assert self.given and good("unittest")

        @kind("subTest")
        def test_subTest(self):
            for number in range(2):
                with self.subTest(number=number):
                    assert number or good("subTest")

    class Isolated(unittest.IsolatedAsyncioTestCase):
        async def asyncSetUp(self): self.loop = asyncio.get_running_loop()

        @kind("isolated")
        async def test_isolated(self):
            assert self.loop is asyncio.get_running_loop() and good("isolated")

    @kind("asyncio")
    @pytest.mark.asyncio
    async def test_asyncio(): assert good("asyncio")

    @kind("anyio")
    @pytest.mark.anyio
    async def test_anyio(): assert good("anyio")

    if pytest.version_tuple >= (9,):
        @kind("subtests")
        def test_subtests(subtests):
            with subtests.test("skipped"):
                pytest.skip("only this part")
            with subtests.test("the part"):
                assert good("subtests")
"""


def test_every_kind_of_test_can_be_run_again(suite):
    plugins = ["-p", "asyncio", "-p", "anyio", "--agentsuite-trials=3"]
    suite.write("cases/test_kinds.py", KINDS_OF_TEST.format(failing=()))
    suite.save(*plugins)
    assert (set(saved(suite).values()), len(saved(suite)) >= 5) == ({"passed 3/3"}, True)

    suite.write("cases/test_kinds.py", KINDS_OF_TEST.format(failing=[1]))
    ran = suite.gate(*plugins, "--agentsuite-confirm", "-x")
    assert (ran.ret, set(tallies(ran).values())) == (0, {"passing 7/8"}), ran.text
    assert "<failure" not in ran.junit

    suite.write("cases/test_kinds.py", KINDS_OF_TEST.format(failing=range(2, 99)))
    ran = suite.gate(*plugins, "--agentsuite-confirm", "-n1")
    assert (ran.ret, set(ran.changes.values())) == (1, {"regressed"}), ran.text
    assert (set(ran.shown.values()), ran.run["other_failures"]) == ({"failed"}, 0)
    assert all("assert" in row["reason"] for row in ran.all_rows)
    if "subtests" in ran.rows:
        assert ran.text.count("SUBFAILED[the part] cases/") == 1


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest has subtests from version 9")
def test_a_failed_subtest_is_never_lost(suite):
    suite.write(
        "cases/test_parts.py",
        """
        import pytest
        from pytest_agentsuite import InfrastructureError
        calls = []

        @pytest.mark.agentsuite_case("m")
        @pytest.mark.parametrize("then", ["skip", "outage", "nothing"])
        def test_m(subtests, then):
            with subtests.test():
                assert False
            with subtests.test():
                if then == "outage":
                    raise InfrastructureError("down")
            if then == "skip":
                pytest.skip("too late")

        @pytest.mark.agentsuite_case("flaky")
        @pytest.mark.agentsuite_flaky
        def test_flaky(subtests):
            calls.append(1)
            with subtests.test():
                assert len(calls) == 3
        """,
    )
    ran = suite.run("--save-baseline=main")
    assert tallies(ran) == {
        "m[skip]": "failed 0/1",
        "m[outage]": "error 0/1",
        "m[nothing]": "failed 0/1",
        "flaky": "passed 1/3",
    }
    assert (ran.shown["test_m[nothing]"], ran.shown["test_flaky"]) == ("xfailed", "passed")
