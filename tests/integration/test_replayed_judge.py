"""The judge under a replay, and agents that are not watched."""

import json
import queue
import threading
import urllib.request

import httpx2
import pytest
from replaying import PASS, rig_in
from servers import Says, chat, question

WATCHED = {"python": "bridge:judge", "watch": True}


@pytest.fixture
def rig(root, monkeypatch):
    for rig in rig_in(root, monkeypatch):
        rig.case["expect"] = {"judge": "Names a colour."}
        judge = chat("openai", rig.url, model="judge", api_key_env="OPENAI_API_KEY")
        rig.settings["judge"] = judge
        yield rig


def judge_of(rig, kind):
    if kind == "http":
        rig.answer = lambda request: (
            {"output": PASS} if "input" in request.body else rig.model(request)
        )
        return {"http": f"{rig.url}/judge", "headers": {"X-Key": "${OPENAI_API_KEY}"}}
    if kind == "command":
        script = rig.root / "judge.py"
        script.write_text(COMMAND)
        env = {"OPENAI_BASE_URL": f"{rig.url}/v1"}
        return {"command": ["{python}", "-S", str(script)], "env": env, "watch": True}
    python = {"python": WATCHED, "plain python": {"python": "bridge:judge"}}
    return python.get(kind, rig.settings["judge"])


COMMAND = """
import json, os, sys, urllib.request as web
body = {"model": "judge", "messages": [{"role": "user", "content": sys.stdin.read()}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = json.load(web.urlopen(web.Request(url, json.dumps(body).encode(), headers)))
print(reply["choices"][0]["message"]["content"])
"""


@pytest.mark.parametrize("kind", ["chat", "http", "python", "plain python", "command"])
def test_each_kind_replays_with_no_key_and_goes_live_alone(rig, kind):
    rig.settings["judge"] = judge_of(rig, kind)
    assert rig.record().brief.outcome == "passed"
    for mode in ("only", "auto"):
        brief = rig.run(mode).brief
        assert (brief.change, brief.cost, rig.live) == ("passing", 0, 0)

    rig.case["expect"] = {"judge": "Names an animal."}
    brief = rig.run("only", key=True).brief
    assert (brief.change, "animal" in brief.reason, rig.live) == ("unverified", True, 0)
    brief = rig.run("auto").brief
    assert (brief.change, rig.live) == ("unverified", 0)
    assert "OPENAI_API_KEY is not set" in brief.reason
    brief = rig.run("auto", key=True).brief
    assert (brief.change, brief.replayed, rig.live) == ("passing", True, 1)
    assert brief.miss.startswith("the judge: ")
    assert brief.cost == (0 if kind in ("http", "plain python") else 0.001)


@pytest.mark.parametrize(
    "edit", [{"model": "other"}, {"prompt_file": "bridge.py"}, {"parameters": {"temperature": 1}}]
)
def test_another_judge_is_a_miss(rig, edit):
    rig.record()
    rig.settings["judge"]["chat"] |= edit
    assert (rig.run("only", key=True).brief.change, rig.live) == ("unverified", 0)


def test_an_unwatched_agent_really_runs_before_a_replayed_judge(rig):
    del rig.bot["watch"]
    rig.agent = lambda task: rig.looked
    rig.record()
    brief = rig.run("only", trials=2).brief
    assert (brief.change, brief.replayed, brief.tries, rig.live) == ("passing", False, 2, 0)
    rig.looked = "red"
    assert (rig.run("only").brief.change, rig.live) == ("unverified", 0)


def test_an_unwatched_judge_gets_no_dummy_but_a_hint(rig):
    rig.settings["judge"] = WATCHED | {"watch": False}
    rig.record()
    brief = rig.run("only").brief
    assert (brief.change, rig.live) == ("unverified", 0)
    assert "KeyError" in brief.reason
    assert "add watch: true" in brief.reason


def test_a_judge_whose_calls_we_cannot_read_runs_unless_that_is_forbidden(rig):
    def judge(task):
        body = json.dumps({"model": "judge", "messages": [{"role": "user", "content": "?"}]})
        with urllib.request.urlopen(f"{rig.url}/v1/chat/completions", body.encode()) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    rig.settings["judge"], rig.judge = {"python": "bridge:judge"}, judge
    assert (rig.record().brief.outcome, rig.live) == ("passed", 3)
    assert (rig.run("auto", key=True).brief.change, rig.live) == ("passing", 1)
    assert (rig.run("only", key=True).brief.change, rig.live) == ("unverified", 0)


def test_a_judges_long_lived_worker_runs_unless_that_is_forbidden(rig):
    tasks, answers, judge = queue.Queue(), queue.Queue(), rig.judge

    def work():
        for task in iter(tasks.get, None):
            try:
                answers.put(judge(task))
            except httpx2.HTTPError:
                answers.put("refused")

    def ask(task):
        if not worker.ident:
            worker.start()
        tasks.put(task)
        return answers.get()

    worker = threading.Thread(target=work, daemon=True)
    rig.settings["judge"], rig.judge = {"python": "bridge:judge"}, ask
    assert [(rig.record().brief.outcome, rig.live) for _ in range(2)] == [("passed", 3)] * 2
    assert (rig.run("only", key=True).brief.change, rig.live) == ("unverified", 0)
    tasks.put(None)


def test_a_spent_budget_stops_a_live_judge(rig):
    rig.record()
    rig.case["expect"], rig.settings["budget"] = {"judge": "Rhymes."}, {"max_tokens": 0}
    brief = rig.run("auto", key=True).brief
    assert (brief.change, "is spent" in brief.reason, rig.live) == ("unverified", True, 0)


def test_what_it_sees_is_replayed_and_so_is_its_score(rig):
    check = {"rubric": "Agrees with the tool.", "sees": "tool_calls", "min_score": 0.5}
    rig.case["expect"], scored = {"judge": check}, Says('{"reason": "Half.", "score": 0.5}')
    rig.answer = lambda request: scored if request.body["model"] == "judge" else rig.model(request)
    assert rig.record().brief.outcome == "passed"
    assert '"result": "blue"' in question(rig.requests[-1])
    check["min_score"] = 0.6
    result = rig.run("only")
    assert (result.brief.outcome, result.shown.checks[0].score, rig.live) == ("failed", 0.5, 0)
    check["reference"] = "Blue."
    assert (rig.run("only").brief.change, rig.live) == ("unverified", 0)


def test_calls_that_cannot_be_seen_are_an_error(rig):
    rig.settings["agents"]["bot"] = {"command": ["echo", "blue"]}
    rig.case = {"expect": {"judge": {"rubric": "Agrees with the tool.", "sees": "tool_calls"}}}
    brief = rig.record().brief
    assert (brief.outcome, "cannot be seen" in brief.reason, rig.live) == ("error", True, 0)
