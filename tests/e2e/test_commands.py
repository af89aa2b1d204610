"""The commands that judge stored runs: compare, accept, merge and regrade."""

import json

import pytest
from jsonschema import Draft202012Validator
from report_support import result, store
from support import WRONG

from pytest_agentsuite.cli import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_an_example_and_one_line_for_a_wrong_call(name, capsys):
    with pytest.raises(SystemExit) as stop:
        main([name, "--help"])
    assert stop.value.code == 0
    assert f"example:\n  agentsuite {name}" in capsys.readouterr().out
    assert main([name, "--no-such-option"]) == 4
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_an_unknown_command(capsys):
    assert main(["comapre"]) == 4
    assert capsys.readouterr().err == (
        'agentsuite: there is no command "comapre"; did you mean "compare"?\n'
    )


def test_compare_exits_as_the_gate_would(gated, capsys):
    good = gated.run().folder
    gated.script(b=WRONG)
    bad = gated.run("--save-baseline=other.json").folder
    for before, after, status in [
        (good, bad, 1),
        (bad, good, 0),
        ("baselines/main.json", bad.name, 1),
        ("baselines/main.json", "other.json", 1),
        ("other.json", "baselines/main.json", 0),
    ]:
        assert main(["compare", str(before), str(after)]) == status
        assert ("REGRESSED    b" in capsys.readouterr().out) == bool(status)
    assert gated.command("compare", "main", good).ret == 0
    assert main(["compare", "absent.json", str(good)]) == 4


def test_accept(gated):
    gated.cases("a", "b", "new", "down")
    gated.configure(retries=0)
    gated.script(a=WRONG, b=WRONG, down="raise ConnectionResetError")
    gated.gate()
    refused = gated.command("accept")
    assert refused.ret == 4
    assert "could not verify down[bot]" in refused.text
    assert 'has no case "nwe"' in gated.command("accept", "nwe").text

    ran = gated.command("accept", "a", "new[bot]")
    assert "ACCEPTED     a[bot] passed, and is now a known failure" in ran.text
    assert "changed      new[bot]: absent → passed" in ran.text
    passed = dict.fromkeys(["b[bot]", "c[bot]", "new[bot]"], "passed")
    assert gated.baseline() == {"a[bot]": "failed"} | passed

    gated.cases("a", "b")
    assert gated.gate().trips == ["regressed", "missing"]
    assert "DROPPED      new[bot]" in gated.command("accept").text
    assert gated.gate().ret == 0


def test_merge_gates_the_whole_and_refuses_what_is_not(gated, capsys):
    def merge(*arguments):
        return main(["merge", *map(str, arguments)]), "".join(capsys.readouterr())

    gated.configure(gate={"allowed_regressions": 1})
    gated.script(a=WRONG, b=WRONG)
    one, two = (gated.gate(f"--agentsuite-shard={k}/2") for k in (1, 2))
    assert (one.ret, two.ret) == (0, 0)
    status, text = merge("results", "--save-baseline=baselines/main.json")
    assert status == 1
    assert "2 previously passing cases now fail (1 allowed)" in text
    assert set(gated.baseline().values()) == {"passed"}

    again = gated.gate("--agentsuite-shard=1/2")
    gated.configure(agents={"bot": {"python": "agent:run", "versions": {"model": "other"}}})
    other = gated.gate("--agentsuite-shard=2/2")
    for shards, message in [
        ([one], "shard 2/2 is missing"),
        ([one, one, two], "is given more than once"),
        ([one, again, two], "shard 1/2 is given more than once"),
        ([one, other], "in the model of bot"),
    ]:
        status, text = merge(*(shard.folder for shard in shards))
        assert (status, message in text) == (4, True)


def test_merge_finds_a_missing_case_with_a_baseline_that_the_shards_lacked(gated, capsys):
    gated.cases("a")
    shards = [str(gated.run(f"--agentsuite-shard={k}/2").folder) for k in (1, 2)]
    assert main(["merge", *shards, "--baseline=baselines/main.json"]) == 1
    assert "MISSING      b[bot]" in capsys.readouterr().out


def test_regrade_calls_no_agent_and_says_what_it_kept(gated):
    def write(**expect):
        extra = {case: {"expect": checks} for case, checks in expect.items()}
        extra["secret"]["secrets"] = ["hunter2-fake"]
        gated.cases(*expect, **extra)

    secret = {"contains": "hunter2-fake"}
    write(a={"equals": "right"}, b={"file": "out"}, secret=secret, late={"equals": "right"})
    gated.script(
        b="(task.workspace / 'out').touch(); return 'right'", secret="return 'it is hunter2-fake'"
    )
    assert gated.gate().ret == 0
    gated.write("agent.py", "raise SystemExit('the agent was imported')")
    write(
        a={"equals": "other"}, b={"file": "out", "regex": "^r"}, secret=secret, late={"file": "x"}
    )

    ran = gated.command("regrade")

    assert ran.ret == 1
    ran.result.stdout.fnmatch_lines(
        [
            "REGRESSED    a   equals: *",
            "UNVERIFIED   late   file: is new or edited, and needs the workspace; *",
            "regraded from run-*: 2 outcomes changed: *",
            "kept as stored, as the record is not enough to grade them: contains (1), file (1)",
        ]
    )


def test_regrade_keeps_nothing_of_an_edited_check_or_an_edited_workspace(gated):
    def write(text, wanted):
        check = {"expect": {"file": {"path": "x", "contains": wanted}}, "files": {"x": "hello"}}
        gated.cases("a", "b", a=check, b={"files": {"x": text}})

    write("one", "hello")
    gated.gate()
    write("two", "never")
    assert "GATE FAILED: could not verify 2 cases" in gated.command("regrade").text


def test_a_shards_failed_test_fails_the_merge(gated, capsys):
    gated.write("cases/test_other.py", "def test_other(): assert False")
    shards = [str(gated.gate(f"--agentsuite-shard={k}/2").folder) for k in (1, 2)]
    assert main(["merge", *shards]) == 1
    assert "1 other test failed in the shards" in capsys.readouterr().out


def test_a_new_baseline_from_part_of_a_run_holds_every_pass_that_gated_it(gated, capsys):
    everything = gated.baseline()
    gated.cases("a", "b", b={"marks": ["skip"]})
    whole = str(gated.gate().folder)
    shard = str(gated.gate("-k", "a[bot]", "--agentsuite-shard=1/1").folder)
    gated.write("old.json", (gated.root / "baselines/main.json").read_text().replace('"b"', '"z"'))
    assert main(["accept", "--run", whole, "--baseline=old.json"]) == 0
    assert gated.baseline("old.json") == everything | {"z[bot]": "passed"}
    assert main(["accept", "a", "--run", whole, "--baseline=named.json"]) == 0
    assert gated.baseline("named.json") == everything
    # As a path, since a name would have this process start pytest.
    file = gated.root / shard / "run.json"
    file.write_text(file.read_text().replace('"name": "main"', '"name": "baselines/main.json"'))
    assert main(["accept", "--run", shard, "--baseline=partial.json"]) == 0
    assert main(["merge", shard, "--save-baseline=merged.json"]) == 0
    assert gated.baseline("partial.json") == gated.baseline("merged.json") == everything

    (gated.root / "baselines/main.json").unlink()
    assert main(["accept", "--run", shard, "--baseline=never.json"]) == 4
    assert "a partial run starts a new baseline from" in capsys.readouterr().err


def test_accepting_an_older_run_keeps_the_passes_saved_since(gated):
    older = str(gated.run().folder)
    gated.cases("a", "b", "new")
    gated.save()
    for _ in range(2):
        assert main(["accept", "--run", older, "--baseline=baselines/main.json"]) == 0
        assert gated.baseline()["new[bot]"] == "passed"


def test_compare_takes_no_error_or_empty_run_for_evidence(gated, capsys):
    gated.configure(retries=0)
    gated.script(a="raise ConnectionResetError")
    down = str(gated.run().folder)
    gated.script(a=WRONG)
    wrong = str(gated.run("-k", "a[bot]").folder)
    assert main(["compare", down, wrong]) == 1
    assert "could not verify 1 case" in capsys.readouterr().out
    assert main(["compare", wrong, wrong]) == 4


def test_a_suite_adds_formats(suite):
    suite.configure()
    suite.cases("a")
    suite.write(
        "conftest.py",
        """
        import pathlib
        pathlib.Path("opened").touch()

        def pytest_agentsuite_register(registry):
            registry.add_report("short", lambda data: data["changes"][0]["result"]["output"])
            registry.add_report("broken", lambda data: data["nothing"])
            registry.add_report("silent", lambda data: None)
        """,
    )
    store(suite.root, [result("a")])

    assert suite.command("report").ret == 0
    assert not (suite.root / "opened").exists()
    assert suite.command("report", "--format=short").text == "the answer to a"
    for name, problem in {
        "shrot": 'there is no format "shrot"; did you mean "short"?',
        "broken": "the format \"broken\" raised KeyError: 'nothing'; fix it",
        "silent": 'the format "silent" gave a NoneType; return text',
    }.items():
        ran = suite.command("report", f"--format={name}")
        assert (ran.ret, ran.text) == (4, f"agentsuite: {problem}")


def test_the_command_knows_registered_checks_even_in_a_broken_suite(suite):
    suite.write("agentsuite.yaml", "agnets: {}")
    suite.write(
        "conftest.py",
        """
        print("noise")

        def max_words(seen, limit: int): ...

        def pytest_agentsuite_register(registry):
            registry.add_check("max_words", max_words)
        """,
    )
    ran = suite.command("schema", "case")
    validator = Draft202012Validator(json.loads(ran.text))
    assert validator.is_valid({"id": "a", "input": "x", "expect": {"max_words": 3}})
    assert not validator.is_valid({"id": "a", "input": "x", "expect": {"max_words": "few"}})


def test_a_case_in_a_file_that_did_not_load_is_not_called_gone(gated, capsys):
    gated.cases("a", "b", "c", b={"expect": {"equls": "right"}})
    said = "1 previously passing case may be in a file that did not load"
    for shard in ("1/2", "2/2"):
        ran = gated.gate(f"--agentsuite-shard={shard}")
        assert said in ran.text
        assert "gone" not in json.dumps(ran.run["changes"])
    capsys.readouterr()
    assert main(["merge", "results"]) == 1
    assert said in capsys.readouterr().out
