"""Cases in flight, shards, remote workers and resuming."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import needs
import pytest
from support import WRONG, alive, wait_until

REPOSITORY = Path(__file__).parents[2]
COUNTING = """
    import os
    from examples.chip import agent

    def run(task):
        with open(os.environ["CALLS"], "a") as calls:
            print(task.seed, file=calls)
        return agent.run(task)
"""


def copy_example(target):
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("cases", "examples/chip"):
        shutil.copytree(REPOSITORY / name, target / name, ignore=ignore)
    shutil.copy(REPOSITORY / "conftest.py", target)


@pytest.fixture
def chip(suite, monkeypatch):
    """The shipped 60 cases at v2, with an agent that counts its calls."""
    needs.library("pyslang")
    import yaml

    copy_example(suite.root)
    settings = yaml.safe_load((REPOSITORY / "agentsuite.yaml").read_text())
    agent = settings["agents"]["triage"] | {"python": "counting:run"}
    suite.write("agentsuite.yaml", {"agents": {"triage": agent}, "tools": settings["tools"]})
    suite.write("counting.py", COUNTING)
    baseline = json.loads((REPOSITORY / "baselines/main.json").read_text())
    baseline["cases"] = [line for line in baseline["cases"] if line["agent"] == "triage"]
    suite.write("baselines/main.json", json.dumps(baseline))
    monkeypatch.setenv("TRIAGE_PLAYBOOK", "v2")
    monkeypatch.setenv("CALLS", str(suite.root / "calls"))
    return suite


def timeless(node):
    if isinstance(node, dict):
        return {k: timeless(v) for k, v in node.items() if k not in ("duration", "start")}
    return [timeless(item) for item in node] if isinstance(node, list) else node


def stored(folder):
    rows = [json.loads(row) for row in (folder / "results.jsonl").read_text().splitlines()]
    run = json.loads((folder / "run.json").read_text())
    return timeless(rows), run["changes"], run["verdict"]["trips"], run["verdict"]["partial"]


def test_every_way_to_run_gives_the_same_rows_with_one_call_a_case(chip):
    def calls():
        seeds = (chip.root / "calls").read_text().split()
        (chip.root / "calls").unlink()
        return len(seeds), len(set(seeds))

    serial = chip.gate("--agentsuite-seed=1")
    assert calls() == (60, 60)
    assert serial.ret == 1
    assert list(serial.shown.values()).count("failed") == 2
    serial.result.stdout.fnmatch_lines(["prompt  * → *", "total      48/60   51/60 * 2 * 5"])
    for mode in (["-n2"], ["--agentsuite-concurrency=16"], ["-n2", "--agentsuite-concurrency=16"]):
        ran = chip.gate("--agentsuite-seed=1", *mode)
        assert (ran.ret, calls(), ran.shown) == (1, (60, 60), serial.shown)
        assert stored(ran.folder) == stored(serial.folder)

    shards = [chip.gate("--agentsuite-seed=1", f"--agentsuite-shard={k}/3") for k in (1, 2, 3)]
    assert (calls(), [len(shard.rows) for shard in shards]) == ((60, 60), [20, 20, 20])
    merged = chip.command("merge", *(shard.folder for shard in shards))
    assert merged.ret == 1
    assert stored(max(chip.root.glob("results/run-*"))) == stored(serial.folder)


def test_two_socket_workers_with_copies_of_their_own(chip, tmp_path):
    servers, specs = [], []
    try:
        for name in ("one", "two"):
            copy = shutil.copytree(
                chip.root, tmp_path / name, ignore=shutil.ignore_patterns("baselines")
            )
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
            servers.append(subprocess.Popen(command, cwd=copy, stdout=subprocess.PIPE, text=True))
            assert "Accept loop" in servers[-1].stdout.readline()
            specs.append(f"--tx=socket={address}//chdir={copy}")
        ran = chip.gate("--dist=load", *specs)
    finally:
        for server in servers:
            server.kill()
            server.communicate(timeout=60)
    assert (ran.ret, ran.trips, len(ran.rows)) == (1, ["regressed"], 60)
    assert list(ran.changes.values()).count("regressed") == 2
    assert not list(tmp_path.glob("*/results"))


MEETING = """
    import asyncio, logging, threading, time

    barrier, lock, inside, most = threading.Barrier(4, timeout=20), threading.Lock(), [], [0]

    def threaded(task):
        print("out", task.input)
        logging.warning("log %s", task.input)
        barrier.wait()
        time.sleep(600 if task.input == "a" else 0)
        return "wrong"

    async def awaiting(task):
        inside.append(task)
        most[0] = max(most[0], len(inside))
        for _ in range(1000):
            if most[0] < 2:
                await asyncio.sleep(0.02)
        await asyncio.sleep(0.2)  # Room for a third case to come in.
        inside.remove(task)
        return str(most[0])
"""


def test_cases_in_flight_keep_their_own_output_and_deadline(suite):
    suite.write("meeting.py", MEETING)
    suite.configure(agents={"bot": {"python": "meeting:threaded"}})
    suite.cases("a", "b", "c", "d", a={"timeout": 2})
    ran = suite.run("--agentsuite-concurrency=4", "-o", "junit_logging=all")
    assert ran.rows["a"]["reason"] == "timed out after 2 s"
    assert [ran.rows[case]["output"] for case in "bcd"] == ["wrong"] * 3
    for case, report in zip("abcd", ran.junit.split("<testcase ")[1:], strict=True):
        assert [other for other in "abcd" if f"out {other}" in report] == [case]
        assert [other for other in "abcd" if f"log {other}" in report] == [case]


def test_an_agents_own_limit(suite):
    suite.write("meeting.py", MEETING)
    suite.configure(agents={"bot": {"python": "meeting:awaiting", "concurrency": 2}})
    suite.cases(*"abcdef")
    ran = suite.run("--agentsuite-concurrency=6")
    assert max(row["output"] for row in ran.all_rows) == "2"


GROUPED = """
    import os, threading, time

    inside, meeting = set(), threading.Barrier(2, timeout=20)

    def run(task):
        group = task.input[0]
        alone = group not in inside
        inside.add(group)
        open("calls", "a").write(f"{task.input} {os.getpid()}\\n")
        if task.input[1] == "1":
            meeting.wait()  # Different groups are in flight together.
        time.sleep(0.05)  # Room for another case of the group to come in.
        inside.discard(group)
        return "right" if alone else "overlapped"
"""


@pytest.mark.parametrize("mode", [["--dist=loadgroup", "-n2"], ["--dist=loadfile"]], ids=str)
def test_a_groups_cases_run_on_one_worker_one_at_a_time(suite, mode):
    suite.write("grouped.py", GROUPED)
    suite.configure(agents={"bot": {"python": "grouped:run", "concurrency": 4}})
    for group in "wxyz":
        ids = [f"{group}{number}" for number in (1, 2, 3)]
        marks = {"marks": [{"xdist_group": group}]} if "loadgroup" in mode[0] else {}
        suite.cases(*ids, file=f"cases/{group}.yaml", **dict.fromkeys(ids, marks))
    ran = suite.run("--agentsuite-concurrency=8", *mode)
    calls = [line.split() for line in (suite.root / "calls").read_text().splitlines()]
    assert (ran.ret, len(calls)) == (0, 12), ran.text
    assert len({(case[0], pid) for case, pid in calls}) == 4


def test_dist_each_is_refused_with_cases_in_flight(gated):
    ran = gated.gate("-n2", "--dist=each", "--agentsuite-concurrency=2")
    assert (ran.ret, "remove one of them" in ran.text) == (4, True)


NOTE = "open('calls', 'a').write(task.input)\n"
SLOW = "import time; time.sleep(0.6); return 'right'"
UNTIL = """
import os, time
for _ in range(3000):
    if {}: break
    time.sleep(0.02)
"""


def test_skipped_and_deselected_cases_cost_no_call_and_fixtures_are_up(suite):
    suite.configure()
    suite.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture(autouse=True, scope="session")
        def server():
            os.environ["ANSWER"] = "right"
        """,
    )
    suite.write(
        "cases/each/conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def mine(monkeypatch, request):
            monkeypatch.setenv("MINE", request.node.name)
        """,
    )
    suite.cases(*"abcd", b={"marks": ["skip"]}, c={"marks": [{"skipif": "1 < 2"}]})
    suite.cases("e", "f", file="cases/each/all.yaml")
    shared = NOTE + "import os; return os.environ['ANSWER']"
    own = "import os; return 'right' * (os.environ['MINE'] == f'{task.input}[bot]')"
    suite.script(**dict.fromkeys("abcd", shared), e=own, f=own)
    ran = suite.run("--agentsuite-concurrency=8", "-k", "not d[bot]")
    assert (ran.ret, (suite.root / "calls").read_text()) == (0, "a")
    assert "2 cases ran one at a time" in ran.text


def test_longest_first(gated):
    gated.script(a=NOTE + "return 'right'", b=NOTE + "return 'right'", c=NOTE + SLOW)
    gated.gate()
    [file] = gated.root.glob(".pytest_cache/**/durations.json")
    assert json.loads(file.read_text())["c[bot]"] >= 0.6
    # On a busy machine any case can be the slowest, so the order comes from these figures.
    file.write_text(json.dumps({"b[bot]": 0.1, "c[bot]": 0.6}))
    gated.gate("-n1")
    assert (gated.root / "calls").read_text() == "abc" + "cba"


SLEEPER = """
    import os, sys, time
    case = sys.stdin.read()
    open(os.path.join(sys.argv[1], case), "w").write(str(os.getpid()))
    for _ in range(3000):
        if case == os.environ.get("FAIL") and len(os.listdir(sys.argv[1])) < 4:
            time.sleep(0.02)
    time.sleep(0 if case == os.environ.get("FAIL") else 600)
"""


@pytest.fixture
def sleepers(suite):
    (suite.root / "pids").mkdir()
    suite.write("sleeper.py", SLEEPER)
    command = ["{python}", "{rootdir}/sleeper.py", "{rootdir}/pids"]
    suite.configure(agents={"bot": {"command": command}})
    suite.cases(*"abcdefgh")
    return suite


def started(suite):
    return {path.name: int(path.read_text() or 0) for path in (suite.root / "pids").iterdir()}


@pytest.fixture
def start(request):
    """Starts pytest in the background. It is killed at the end of the test if it still runs."""

    def start(suite, *arguments):
        session = subprocess.Popen(
            [sys.executable, "-m", "pytest", "--agentsuite", *arguments],
            cwd=suite.root,
            stdout=subprocess.DEVNULL,
            # A shell that runs us in the background would have the child ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        request.addfinalizer(session.kill)
        return session

    return start


@pytest.mark.parametrize(
    ("failing", "mode"),
    [
        ("a", ["--agentsuite-concurrency=4"]),
        ("c", ["--agentsuite-concurrency=4"]),
        ("c", ["--agentsuite-concurrency=2", "-n2"]),
    ],
)
def test_exitfirst_stops_the_spending_at_once(sleepers, monkeypatch, failing, mode):
    monkeypatch.setenv("FAIL", failing)
    ran = sleepers.run("-x", *mode)
    assert (ran.ret in (1, 2), sorted(started(sleepers))) == (True, list("abcd"))
    assert ran.shown[f"{failing}[bot]"] == "failed"
    assert not any(alive(pid) for pid in started(sleepers).values() if pid)


@pytest.mark.parametrize(
    ("stop", "concurrency"), [(signal.SIGINT, 1), (signal.SIGINT, 3), (signal.SIGTERM, 3)]
)
def test_an_interruption_leaves_no_process_behind(sleepers, start, stop, concurrency):
    session = start(sleepers, f"--agentsuite-concurrency={concurrency}")
    wait_until(lambda: sum(map(bool, started(sleepers).values())) == concurrency)
    session.send_signal(stop)
    assert session.wait(60) == 2
    assert len(started(sleepers)) == concurrency
    assert not any(map(alive, started(sleepers).values()))


@pytest.mark.parametrize("mode", [[], ["--agentsuite-concurrency=2"]], ids=["serial", "concurrent"])
def test_a_killed_run_resumes(gated, start, mode):
    stall = UNTIL.format("os.path.exists('go')")
    right = NOTE + "return 'right'"
    gated.cases("a", "b", "d")
    gated.script(a=NOTE + WRONG, b=right, d=stall + right, c=stall + right)
    session = start(gated, "--baseline=main", *mode)

    def rows():
        return max(gated.root.glob("results/*/results.jsonl"), default=None)

    wait_until(
        lambda: (
            rows() and '"case": "b"' in rows().read_text() and rows().read_text().count("\n") == 2
        )
    )
    session.kill()
    session.wait(60)
    with rows().open("a") as file:
        file.write('{"case": "d", "agent": "bot", "outco')
    gated.write("go", "")

    assert "it ran with --baseline=main" in gated.run("--agentsuite-resume").text
    gated.cases("a", "b", "d", "new")
    assert "a change in the cases" in gated.gate("--agentsuite-resume").text
    gated.cases("a", "b", "d")
    ran = gated.gate("--agentsuite-resume", *(mode and ["-n2"]))

    assert sorted((gated.root / "calls").read_text()) == list("abcd")
    assert (ran.ret, ran.shown["a[bot]"], ran.run["verdict"]["partial"]) == (1, "failed", False)
    assert ran.changes == {"a": "regressed", "b": "passing", "c": "passing", "d": "new-passing"}
    assert [row["case"] for row in ran.all_rows] == list("abcd")
    assert "nothing to resume" in gated.gate("--agentsuite-resume").text


def test_resuming_refuses_another_prompt(gated):
    gated.configure(agents={"bot": {"python": "agent:run", "versions": {"prompt": "one"}}})
    gated.script(b="import os; os._exit(1)")
    gated.gate()
    gated.configure(agents={"bot": {"python": "agent:run", "versions": {"prompt": "two"}}})
    ran = gated.gate("--agentsuite-resume")
    assert ran.ret == 4
    assert "a change in the prompt of bot" in ran.text


def test_progress_is_printed_in_plain_lines_while_a_case_runs(gated):
    gated.write(
        "conftest.py",
        "from pytest_agentsuite.pytest_plugin import terminal\nterminal.SECONDS_IN_A_LOG = 0.1",
    )
    printed = UNTIL.format("'1/3 done, 1 running' in open('stdout').read()")
    gated.script(a=WRONG, b=printed + "return 'right'")
    ran = gated.gate()
    ran.result.stdout.fnmatch_lines(["agentsuite: 1/3 done, 1 running, 1 regressed, about * left"])
    assert "\x1b" not in ran.text


def test_resuming_refuses_edited_code_and_edited_tests(gated):
    marked = "import pytest\n@pytest.mark.agentsuite_case('m')\ndef test_m(): assert {}"
    gated.write("cases/test_m.py", marked.format(1))
    gated.script(b="import os; os._exit(1)")
    gated.gate()
    gated.write("agent.py", "def run(task): return 'wrong'")
    assert "a change in the agents' code" in gated.gate("--agentsuite-resume").text
    gated.write("cases/test_m.py", marked.format(0))
    assert "a change in the cases" in gated.gate("--agentsuite-resume").text


def test_a_case_that_a_hook_skips_is_skipped_in_flight_too(gated):
    gated.write("pytest.ini", "[pytest]\nmarkers = gpu")
    gated.write(
        "conftest.py",
        """
        import pytest, time

        def pytest_runtest_setup(item):
            if item.get_closest_marker("gpu") or item.name == "c[bot]":
                time.sleep(0.2)
                pytest.skip("not here")
        """,
    )
    gated.cases("a", "b", b={"marks": ["gpu"]})
    gated.script(b=NOTE + WRONG, c=WRONG)
    ran = gated.run("--save-baseline=main", "--agentsuite-concurrency=4")
    assert [row["outcome"] for row in ran.all_rows] == ["passed", "skipped", "skipped"]
    assert set(gated.baseline().values()) == {"passed"}
    assert not (gated.root / "calls").exists()
