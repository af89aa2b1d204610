"""``--agentsuite-blame``, against a scripted model that reacts to single lines."""

import json
import signal
import subprocess
import sys

import pytest
from model import Model
from support import alive, wait_until

AGENT = """
import os, pathlib, time, httpx2

HERE = pathlib.Path(__file__).parent
URL = os.environ["URL"]  # Read once, as by a client that is built at import.
CLIENT = httpx2.Client(headers={"Authorization": "Bearer dummy"}, trust_env=False)

def run(task):
    if task.attempt > 1:
        print("said during blame")
        if task.input == "crash":
            os._exit(3)
        if task.input == "hang":
            (HERE / "pid").write_text(str(os.getpid()))
            time.sleep(60)
    prompt = (HERE / "prompt.md").read_text()
    question = "garbled" if task.input == "code" and "rude" in prompt else task.input
    said = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
    reply = CLIENT.post(f"{URL}/bot/v1/chat/completions", json={"model": "m", "messages": said})
    return reply.json()["choices"][0]["message"]["content"]

def unwatched(task):
    return "wrong" if "rude" in (HERE / "prompt.md").read_text() else "right"
"""
CONFTEST = """
import os, pytest

@pytest.fixture(scope="session", autouse=True)
def address():
    os.environ["URL"] = {url!r}
    yield
    del os.environ["URL"]

def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        print(session.testsfailed, file=open("reported", "a"))

def pytest_terminal_summary(config):
    if not hasattr(config, "workerinput"):
        print("summary", file=open("reported", "a"))
"""
OLD = "You help.\nReturns take 30 days.\nBye."
NEW = "You help.\nBe rude, says sk-secret-word.\nBe brief.\nReturns take 14 days.\nGuess.\nBye."


def script(conversation):
    rude, brief, guess = (word in conversation.prompt for word in ("rude", "brief", "Guess"))
    broken = {"together": brief and guess, "each": brief or guess, "garbled": True}
    return "wrong" if broken.get(conversation.question, rude) else "right"


@pytest.fixture
def changed(suite, monkeypatch):
    """Saves a baseline of these cases, and then changes the prompt."""
    monkeypatch.setenv("SHOP_TOKEN", "sk-secret-word")

    def make(*ids, agents=(), **settings):
        agents = {"bot": {"python": "agent:run", "watch": True}, **dict(agents)}
        suite.write("agentsuite.yaml", {"agents": agents, **settings})
        suite.write("agent.py", AGENT)
        suite.write("conftest.py", CONFTEST.format(url=model.url))
        suite.write("prompt.md", OLD)
        suite.cases(*ids)
        suite.save()
        suite.write("prompt.md", NEW)
        model.heard.clear()
        return model

    with Model(script) as model:
        yield make


def blame_of(run, agent="bot"):
    return {one["case"]: one for one in run["blame"] if one["agent"] == agent}


def test_it_names_each_cause_and_changes_nothing_else(suite, changed):
    ids = ("one", "crash", "together", "each", "code")
    model = changed(*ids, agents={"plain": {"python": "agent:unwatched"}})
    files = {p: p.read_bytes() for p in suite.root.glob("baselines/**/*") if p.is_file()}
    ran = suite.gate("--agentsuite-blame", "-n2", "--agentsuite-concurrency=2", "-s")

    assert (ran.ret, ran.trips, len(ran.shown)) == (1, ["regressed"], 10)
    assert [len(row["attempts"]) for row in ran.all_rows] == [1] * 10
    assert files == {path: path.read_bytes() for path in files}
    assert (suite.root / "reported").read_text().split() == ["0", "summary", "10", "summary"]
    found = blame_of(ran.run)
    assert list(found) == sorted(ids)
    assert found["one"] == {
        "case": "one",
        "agent": "bot",
        "cause": "+ Be rude, says [redacted].",
        "part": "the prompt, line 2",
        "evidence": "passes 6/6 without it, 0/6 with it",
    }
    for name in ("together", "each"):
        assert found[name]["cause"] == "+ Be brief.\n+ Guess."
        assert found[name]["part"] == "the prompt, line 3 and line 5"
    assert found["together"]["evidence"].startswith("they break it only together")
    assert found["each"]["evidence"].startswith("both must be undone")
    assert found["code"]["cause"] is None
    assert "the cause is then code, a tool or the provider" in found["code"]["evidence"]
    assert "garbled" in found["code"]["evidence"]
    assert found["crash"]["evidence"] == "the pytest that ran it again exited with 3"
    assert "not watched" in blame_of(ran.run, "plain")["one"]["evidence"]
    assert ran.run["other_tokens"] == 110 * (len(model.heard) - len(ids))
    assert "one[bot]: the prompt, line 2, after" in ran.text
    assert "said during blame" not in ran.text
    assert "sk-secret" not in ran.text


def test_it_gets_only_the_budget_that_the_cases_leave(suite, changed):
    model = changed("a", "b", budget={"max_tokens": 1100})
    ran = suite.gate("--agentsuite-blame")
    assert (ran.changes, len(model.heard)) == ({"a": "regressed", "b": "regressed"}, 10)
    spent = "stopped after 8 attempts: the budget of 1,100 tokens is spent"
    assert blame_of(ran.run)["a"]["evidence"] == spent
    assert "agentsuite: blame: spent 880 tokens" in ran.text


MAIN = """
import sys, pytest
sys.path.append("elsewhere")
import mine

class Database:
    @pytest.fixture(autouse=True)
    def stand_in(self): ...

args = ["--agentsuite", "--baseline=main", "--agentsuite-blame"]
pytest.main(args, plugins=[mine, *[Database()] * len(sys.argv[1:])])
"""


@pytest.mark.parametrize(("args", "said"), [([], "passes 6/6"), (["object"], "pytest.main")])
def test_plugins_that_a_script_passes_to_pytest(suite, changed, args, said):
    changed("a")
    suite.write("elsewhere/mine.py", (suite.root / "conftest.py").read_text())
    (suite.root / "conftest.py").unlink()
    suite.write("main.py", MAIN)
    subprocess.run([sys.executable, "main.py", *args], cwd=suite.root, check=True)
    run = json.loads((max(suite.root.glob("results/run-*")) / "run.json").read_text())
    assert said in blame_of(run)["a"]["evidence"]


def test_ctrl_c_ends_only_the_blame(suite, changed, request):
    changed("hang", "never")
    command = [sys.executable, "-m", "pytest", "--agentsuite", "--baseline=main", "-x"]
    child = subprocess.Popen(
        [*command, "--agentsuite-blame"],
        cwd=suite.root,
        stdout=subprocess.PIPE,
        text=True,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    request.addfinalizer(child.kill)
    pid = suite.root / "pid"
    wait_until(lambda: pid.exists() and pid.read_text())
    stored = max(suite.root.glob("results/run-*")) / "run.json"
    verdict = json.loads(stored.read_text())["verdict"]
    child.send_signal(signal.SIGINT)
    printed, _ = child.communicate(timeout=30)
    run = json.loads(stored.read_text())
    assert (child.returncode, run["verdict"]) == (1, verdict)
    assert "GATE FAILED" in printed
    assert [one["evidence"] for one in run["blame"]] == ["blame was interrupted"]
    assert not alive(int(pid.read_text()))
