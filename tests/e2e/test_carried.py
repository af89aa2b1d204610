"""Transcripts and texts on their way through shards, commands, workers and git baselines."""

import json
import shutil
import socket
import subprocess
import sys

import needs
import pytest
from git_support import commit, contents
from servers import Response, Says, Server, chat, question

from pytest_agentsuite.cli import main
from pytest_agentsuite.records.result import Key
from pytest_agentsuite.storage import runs

ONLY, AUTO = "--agentsuite-replay=only", "--agentsuite-replay=auto"
SAVE = "--save-baseline=baselines/main.json"
KIND, RUDE = "Answer.\nBe kind.", "Answer.\nBe rude."


def answer(request):
    if request.body["model"] != "m-1":
        return Says(json.dumps({"reason": "So it is.", "pass": "rhymes" not in question(request)}))
    is_rude = "rude" in request.body["messages"][0]["content"] and question(request) == "a"
    return Says("go away" if is_rude else "right")


@pytest.fixture
def shop(suite):
    """A watched agent, whose case a breaks under a rude prompt. Case b has a judge."""
    needs.library("genai_prices", "httpx2")
    with Server(answer) as suite.server:

        def define(judge="judge-1", rubric="It is kind.", **settings):
            url = suite.server.url
            bot = chat("openai", url, prompt_file="prompt.md") | {"watch": True}
            suite.configure(agents={"bot": bot}, judge=chat("openai", url, model=judge), **settings)
            expect = {"judge": rubric, "python": "spent:is_known"}
            suite.cases("a", "b", b={"expect": expect})

        suite.write("spent.py", "def is_known(seen): return seen.usage['input_tokens'] >= 100")
        suite.define = define
        define()
        suite.write("prompt.md", KIND)
        yield suite


def replayed(shop, *args):
    """A gate that makes no call."""
    asked = len(shop.server.requests)
    ran = shop.gate(ONLY, *args)
    assert len(shop.server.requests) == asked
    return ran


def command(capsys, *args):
    capsys.readouterr()
    return main([*map(str, args)]), capsys.readouterr().out


def shows_both_sides(folder):
    assert runs.Earlier(folder).get(Key("a", "bot")).shown.output == "right"
    assert sorted(runs.read_texts(folder).values()) == [f"{KIND}\n", f"{RUDE}\n"]
    return True


def latest(shop):
    return max(shop.root.glob("results/run-*"))


def test_shards_merge_compare_and_accept(shop, tmp_path, capsys):
    shards = [shop.run(f"--agentsuite-shard={k}/2").folder for k in (1, 2)]
    assert command(capsys, "merge", *shards, SAVE)[0] == 0
    shutil.rmtree(shop.root / "results")
    assert replayed(shop).ret == 0

    shop.write("prompt.md", RUDE)
    shards = [shop.gate(AUTO, f"--agentsuite-shard={k}/2").folder for k in (1, 2)]
    assert command(capsys, "merge", *shards, "--baseline=baselines/main.json")[0] == 1
    assert shows_both_sides(latest(shop))
    # As in a job that has the shards' artifacts and no checkout.
    shutil.move(shop.root / "baselines", tmp_path)
    status, merged = command(capsys, "merge", *shards)
    assert (status, shows_both_sides(latest(shop))) == (1, True)
    report = command(capsys, "report", "--format=markdown")[1]
    shutil.copytree(tmp_path / "baselines", shop.root / "baselines")
    compared = command(capsys, "compare", "baselines/main.json", latest(shop))[1]

    assert command(capsys, "accept", "--baseline=baselines/main.json")[0] == 0
    shutil.rmtree(shop.root / "results")
    ran = replayed(shop)
    assert (ran.ret, ran.changes) == (0, {"a": "failing", "b": "passing"})
    both = command(capsys, "compare", tmp_path / "baselines/main.json", "baselines/main.json")[1]
    for text in (merged, report, compared, both):
        assert all(line in text for line in ("Be kind.", "Be rude.")), text
    assert all(answer in report for answer in ("right", "go away")), report


def test_a_regrade_tapes_todays_judge(shop, capsys):
    shop.save()
    source = replayed(shop).folder
    shop.define(rubric="It rhymes.")
    assert shop.command("regrade", "--run", source).ret == 1
    # It passed in the run, which therefore kept nothing of it.
    assert runs.Earlier(latest(shop)).get(Key("b", "bot")).shown.output == "right"

    [regraded] = [r for r in runs.read_results(latest(shop)) if r.brief.case == "b"]
    [asked] = regraded.shown.tape("judge").calls
    assert ("It rhymes." in asked.messages[0], regraded.brief.replayed) == (True, True)

    shop.define(judge="judge-2")
    assert shop.command("regrade", "--run", source).ret == 0
    assert command(capsys, "accept", "--baseline=baselines/main.json")[0] == 0
    ran = replayed(shop)
    assert ran.ret == 0, ran.text
    assert ran.run["versions"]["agents"] == ran.run["baseline"]["versions"]["agents"]


def test_a_damaged_transcript_a_resumed_save_and_a_remote_worker(shop, tmp_path):
    shop.save()
    shop.write("prompt.md", RUDE)
    shop.define(gate={"allowed_regressions": 1}, retries=0)
    path = shop.root / "baselines/main.transcripts/bot/a.json"
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"right", b"wrong"))
    shop.server.answer = lambda asked: Response(503) if question(asked) == "b" else answer(asked)
    stopped = shop.gate(AUTO, SAVE)
    shop.server.answer = answer
    assert "cannot use the saved transcript of a[bot]: baselines/main.transcripts/" in stopped.text

    path.write_bytes(whole)
    assert "it ran with --agentsuite-replay=auto" in shop.gate("--agentsuite-resume", SAVE).text
    ran = shop.gate(AUTO, "--agentsuite-resume", SAVE)
    assert (ran.ret, ran.run["warnings"], shows_both_sides(ran.folder)) == (0, [], True)

    ignored = shutil.ignore_patterns("baselines", "results")
    copy = shutil.copytree(shop.root, tmp_path / "copy", ignore=ignored)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    argv = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    # The worker is on this machine, so take the files away once the orders are made.
    shop.write(
        "conftest.py",
        """
        import shutil

        def pytest_xdist_newgateway():
            shutil.rmtree("baselines")
        """,
    )
    with subprocess.Popen(argv, cwd=copy, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "Accept loop" in server.stdout.readline()
            ran = replayed(
                shop,
                "-k",
                "b[bot]",
                "--dist=load",
                f"--tx=socket={address}//chdir={copy}",
            )
        finally:
            server.kill()
    assert (ran.ret, (shop.root / "baselines").exists()) == (0, False), ran.text


def test_a_git_baseline(shop):
    shop.write(".gitignore", "results\n__pycache__\njunit.xml\nstd*\nrunpytest-*")
    commit(shop.root)
    refused = shop.run("--baseline=git:HEAD", ONLY)
    assert (refused.ret, shop.server.requests) == (4, [])
    assert "use a saved baseline, or --agentsuite-replay=auto" in refused.text

    shop.write("prompt.md", RUDE)
    ran = shop.run("--baseline=git:HEAD", AUTO)
    assert (ran.trips, shows_both_sides(ran.folder)) == (["regressed"], True)
    # The judge gets the same question on both sides, and answers it once.
    models = [request.body["model"] for request in shop.server.requests]
    assert (models.count("m-1"), models.count("judge-1")) == (4, 1)


def test_no_text_reaches_a_baseline_without_transcripts(shop, capsys):
    shop.define(transcripts=False)
    shop.save()
    assert command(capsys, "accept", "--baseline=baselines/other.json")[0] == 0
    saved = contents(shop.root / "baselines")
    assert {path.name for path in saved} == {"main.json", "other.json"}
    assert not any(b"Be kind" in content for content in saved.values())
