"""An agent as random as real ones: recording with auto, confirming, declines and saves."""

import json
import shutil

import pytest

AUTO, CONFIRM = "--agentsuite-trials=auto", "--agentsuite-confirm"
AGENT = """
    import json, os, pathlib, random

    def run(task):
        if os.environ.get("DIE_AT") == task.input:
            os._exit(1)
        rate = json.loads(task.input.split("-")[0]) / 100 * float(os.environ.get("KEEP", 1))
        if task.input == os.environ.get("BROKEN"):
            rate = 0
        return "right" if random.Random(task.seed).random() < rate else "wrong"
"""
RATES = {99: 24, 90: 3, 65: 4, 30: 3, 1: 10}
CASES = [f"{rate}-{number}" for rate, cases in RATES.items() for number in range(cases)]


@pytest.fixture
def real(suite):
    suite.configure()
    suite.write("agent.py", AGENT)
    suite.cases(*CASES)
    suite.recording = suite.save(AUTO, "--agentsuite-seed=1")
    return suite


def tallies(suite, name="cases"):
    lines = json.loads((suite.root / "baselines/main.json").read_text()).get(name, ())
    return {line["case"]: (line["passes"], line["attempts"]) for line in lines}


def evidence(folder):
    """All that the verdict rests on, and the verdict."""
    rows = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    made = {
        r["case"]: [r["change"], *((a["seed"], a["outcome"]) for a in r["attempts"])] for r in rows
    }
    return made, json.loads((folder / "run.json").read_text())["verdict"]["trips"]


def latest(suite):
    return max(suite.root.glob("results/run-*"))


def test_auto_spends_attempts_on_the_cases_that_can_be_protected(real):
    recorded = tallies(real)
    assert {recorded[case][1] for case in CASES if case.startswith("99-")} == {16}
    assert {recorded[case] for case in CASES if case.startswith("1-")} == {(0, 3)}
    assert real.recording.run["trials"] == "auto"
    real.recording.result.stdout.fnmatch_lines(
        [
            "protected with --agentsuite-confirm: * of * passing cases. If one fell to half its "
            "rate, about *% of runs would catch it, or *% with --agentsuite-trials=3",
            "too unstable to protect against anything but total failure: 65-*",
            "twice the attempts would hardly help these",
        ]
    )
    assert "quarantine" not in real.recording.text

    before = (real.root / "baselines/main.json").read_bytes()
    real.save(AUTO, "--agentsuite-seed=1", "-n2", "--agentsuite-concurrency=4")
    assert (real.root / "baselines/main.json").read_bytes() == before


def test_the_plain_gate_points_to_confirmation_which_is_green_until_a_case_breaks(
    real, monkeypatch
):
    plain = real.gate("--agentsuite-seed=4")
    assert plain.trips == ["regressed"]
    plain.result.stdout.fnmatch_lines([f"no version has changed, *chance: gate with {CONFIRM}"])

    green = real.gate("--agentsuite-seed=4", CONFIRM)
    assert green.ret == 0, green.text
    green.result.stdout.fnmatch_lines(["unstable *", "protected: * of * passing cases*"])

    monkeypatch.setenv("BROKEN", "65-0")
    red = real.gate("--agentsuite-seed=4", CONFIRM)
    assert (red.ret, red.trips, red.changes["65-0"]) == (1, ["regressed"], "regressed")
    assert "no version has changed" not in red.text

    monkeypatch.setenv("KEEP", "0")
    assert "no version has changed" not in real.gate().text
    monkeypatch.delenv("KEEP")

    real.write("agentsuite.yaml", {"agents": {"bot": {"python": "agent:run", "options": {"a": 1}}}})
    assert "no version has changed" not in real.gate("--agentsuite-seed=4").text


@pytest.mark.parametrize(("keep", "seed", "trips"), [("1", 4, []), ("0.85", 3, ["decline"])])
def test_one_seed_gives_one_verdict_however_the_run_is_split(real, monkeypatch, keep, seed, trips):
    monkeypatch.setenv("KEEP", keep)
    options = [CONFIRM, f"--agentsuite-seed={seed}", "--agentsuite-trials=2"]
    serial = real.gate(*options)
    assert (serial.ret, serial.trips) == (len(trips), trips), serial.text
    expected = evidence(serial.folder)

    for mode in (["-n2"], ["--agentsuite-concurrency=8"]):
        ran = real.gate(*options, *mode)
        assert (ran.ret, evidence(ran.folder)) == (serial.ret, expected)

    shards = [real.gate(*options, f"--agentsuite-shard={k}/4") for k in range(1, 5)]
    assert [shard.ret for shard in shards] == [0] * 4
    merged = real.command("merge", *(str(shard.folder) for shard in shards))
    assert (merged.ret, evidence(latest(real))) == (serial.ret, expected), merged.text

    monkeypatch.setenv("DIE_AT", "99-20")
    assert not real.gate(*options).run["finished"]
    monkeypatch.delenv("DIE_AT")
    resumed = real.gate(*options, "--agentsuite-resume")
    assert (resumed.ret, evidence(resumed.folder)) == (serial.ret, expected), resumed.text

    regraded = real.command("regrade")
    assert (regraded.ret, evidence(latest(real))) == (serial.ret, expected), regraded.text


def test_a_decline_is_explained_and_never_saved(real, monkeypatch):
    before = tallies(real)
    monkeypatch.setenv("KEEP", "0.85")
    ran = real.gate(CONFIRM, "--agentsuite-seed=3", "--agentsuite-trials=2", "--save-baseline=main")
    assert (ran.ret, ran.shown["gate"], tallies(real)) == (1, "failed", before)
    ran.result.stdout.fnmatch_lines(
        [
            "GATE FAILED: a decline: * previously passing cases passed * of * attempts, where *",
            f"if you accept the decline, *:  pytest --agentsuite --save-baseline=main {AUTO}",
        ]
    )
    refused = real.command("accept")
    assert (refused.ret, AUTO in refused.text, tallies(real)) == (4, True, before)


def test_a_regrade_of_a_partial_run_knows_the_whole_baseline(real, monkeypatch):
    monkeypatch.setenv("BROKEN", "99-1")
    ran = real.gate(CONFIRM, "--agentsuite-seed=4", "-k", "99-1 or 90-")
    shutil.rmtree(real.root / "baselines")
    assert (real.command("regrade").ret, evidence(latest(real))) == (1, evidence(ran.folder))


@pytest.mark.parametrize("how", ["-n0", "-n2", "merge"])
def test_a_green_save_adds_the_trials_and_not_the_reruns(real, how):
    before, options = tallies(real), [CONFIRM, "--agentsuite-seed=4"]
    if how == "merge":
        shards = [real.gate(*options, f"--agentsuite-shard={k}/2").folder for k in (1, 2)]
        for _ in range(2):
            ran = real.command("merge", *map(str, shards), "--save-baseline=main")
    else:
        ran = real.gate(*options, "--save-baseline=main", how)
    assert ran.ret == 0, ran.text

    assert ("no tally has grown" if how == "merge" else "tallies have grown") in ran.text
    made, _ = evidence(latest(real))
    after = tallies(real)
    kept = [case for case in CASES if made[case][0] != "fixed"]
    assert any(len(made[case]) > 2 for case in kept)
    for case in kept:
        passes, attempts = before[case]
        change, *tries = made[case]
        added = [outcome for _, outcome in (tries[:1] if change == "passing" else tries)]
        assert after[case] == (passes + added.count("passed"), attempts + len(added))
    assert tallies(real, "recorded") == {c: before[c] for c in kept}


def test_the_summary_promises_no_protection_that_is_not_there(suite):
    suite.configure(gate={"allowed_regressions": 1})
    suite.cases("steady", "refusal", refusal={"marks": ["critical"]})
    suite.script(refusal="return 'wrong' if task.attempt == 15 else 'right'")
    suite.save(AUTO).result.stdout.fnmatch_lines(
        [
            "protected with --agentsuite-confirm: 1 of 1 passing case",
            "critical, but failed once, and so not protected at all: refusal (14/15)",
        ]
    )


def test_a_short_baseline_gets_the_advice_to_record_with_auto(suite):
    suite.configure()
    suite.cases("a", "b")
    suite.save()
    suite.script(a="return 'wrong' if task.attempt == 1 else 'right'")
    suite.gate().result.stdout.fnmatch_lines([f"no version has changed, *{AUTO}*{CONFIRM}"])
    suite.gate(CONFIRM).result.stdout.fnmatch_lines(
        [
            "protected: 0 of 2 passing cases",
            "too few attempts to protect against anything but total failure: a (1/1), b (1/1)",
            f"2 of these would be protected by a save with {AUTO}, if their rates hold",
        ]
    )


def test_spending_is_compared_for_the_same_number_of_attempts(suite):
    suite.configure()
    suite.cases("a")
    suite.script(a="from pytest_agentsuite import Reply\nreturn Reply('right', cost=0.5)")
    suite.save(AUTO)
    for trials, both in ((1, "$0.5000"), (3, "$1.50"), (2, "$1.00")):
        ran = suite.gate(CONFIRM, f"--agentsuite-trials={trials}", "--save-baseline=main")
        assert f"{both} → {both}" in ran.text


def test_a_regrade_keeps_a_verdict_that_was_reached_with_fewer_attempts(suite):
    suite.configure(confirm={"max_attempts": 4})
    suite.cases("a", "b")
    suite.save()
    suite.script(a="return 'wrong'")
    assert suite.gate(CONFIRM).trips == ["regressed"]
    suite.configure()
    suite.command("regrade")
    made, _ = evidence(latest(suite))
    assert (made["a"][0], len(made["a"][1:])) == ("regressed", 4)


def test_a_verdict_against_a_weak_baseline_does_not_carry_over_to_a_strong_one(suite):
    suite.configure()
    suite.cases("a", "b")
    suite.run("--save-baseline=weak")
    suite.save(AUTO)
    suite.script(a="return 'right' if task.attempt == 2 else 'wrong'")
    ran = suite.run("--baseline=weak", CONFIRM)
    assert ran.ret == 0
    regraded = suite.command("regrade", "--baseline=main")
    assert (regraded.ret, evidence(latest(suite))[0]["a"][0]) == (1, "unverified")


IN_FLIGHT = """
    import os, pathlib, threading, time
    from pytest_agentsuite import InfrastructureError
    lock, flying = threading.Lock(), []
    together = threading.Barrier(int(os.environ["TOGETHER"]))

    def run(task):
        with lock, open(pathlib.Path(__file__).with_name("flights.log"), "a") as log:
            flying.append(task.attempt)
            print(len(flying), file=log)
        print("attempt", task.attempt)
        together.wait(30)
        time.sleep(0.02)
        with lock:
            flying.pop()
        if task.input == "outage" and task.attempt == 3:
            task.call("delete")
        if task.input == "outage":
            raise InfrastructureError("down")
        return task.input
"""


@pytest.mark.parametrize(
    ("case", "agent", "marks", "together", "calls"),
    [
        ("wrong", {}, [], 4, 12),
        ("right", {"concurrency": 2}, [], 2, 12),
        ("right", {}, [{"xdist_group": "database"}], 1, 12),
        ("outage", {}, [], 4, 4),
    ],
)
def test_attempts_at_one_case_share_the_idle_seats(
    suite, monkeypatch, case, agent, marks, together, calls
):
    monkeypatch.setenv("TOGETHER", str(together))
    suite.configure(agents={"bot": {"python": "agent:run"} | agent}, retries=0)
    suite.write("agent.py", IN_FLIGHT)
    suite.cases(case, **{case: {"marks": marks}})
    ran = suite.run("--agentsuite-trials=12", "--agentsuite-concurrency=4")
    flights = list(map(int, (suite.root / "flights.log").read_text().split()))
    assert (max(flights), len(flights)) == (together, calls), ran.text
    numbers = [attempt["number"] for attempt in ran.rows[case]["attempts"]]
    assert numbers == ([1] if case == "outage" else list(range(1, 13)))
    if case == "outage":
        assert "attempt 3 failed meanwhile: allowed_tools: delete" in ran.rows[case]["reason"]
    if case == "wrong":
        assert all(f"attempt {number}" in ran.text for number in numbers)
