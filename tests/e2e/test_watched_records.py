"""What a run keeps and shows of a watched agent: its versions and its transcript."""

import json
import re

import pytest
from git_support import commit
from model import Model
from test_surface import STORED, STORED_IF_WATCHED, data_keys

AGENT = """
import json, os, pathlib, httpx2

def ask(prompt, question, model="small", tools=()):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
    request = {"model": model, "messages": messages}
    if tools:
        schema = {"type": "object", "properties": {}}
        request["tools"] = [
            {"type": "function", "function": {"name": t, "parameters": schema}} for t in tools
        ]
    while True:
        url, key = os.environ["MODEL_URL"], {"Authorization": "Bearer dummy"}
        reply = client.post(f"{url}/bot/v1/chat/completions", json=request, headers=key)
        messages.append(message := reply.raise_for_status().json()["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "done"})

client = httpx2.Client(trust_env=False)

def run(task):
    prompts = json.loads(pathlib.Path(__file__).with_name("prompts.json").read_text())
    if task.input == os.environ.get("BROKEN"):
        from pytest_agentsuite import InfrastructureError
        raise InfrastructureError("down")
    tools = ["look", "refund"]
    answer = ask(prompts["main"], task.input, tools=tools)
    if task.input == "billing" and not os.environ.get("SHORTCUT"):
        return ask(prompts["billing"], task.input, "big")
    return ask(f"Check {task.input}.", "check") if task.input.startswith("own") else answer
"""
UNCHANGED = "prompt, model, tools, permissions unchanged"
CHANGED = re.compile(r"(?m)^prompt  \w{6} → \w{6} +model, tools, permissions unchanged$")


def script(heard):
    if heard.question in ("look", "refund") and not heard.results:
        return [(heard.question, {"order": 7})]
    return "wrong" if "rude" in heard.prompt else "right"


@pytest.fixture
def watched(suite, monkeypatch):
    suite.configure(agents={"bot": {"python": "mine:run", "watch": True}}, retries=0)
    suite.write("mine.py", AGENT)
    suite.cases("plain", "billing", "own-1", "own-2")
    prompts(suite)
    with Model(script) as model:
        monkeypatch.setenv("MODEL_URL", model.url)
        yield suite


def prompts(suite, **edits):
    suite.write("prompts.json", json.dumps({"main": "Be kind.", "billing": "Bill."} | edits))


def stored(suite):
    """The baseline, without the id of the run that saved it and the tokens that it spent."""
    return re.sub(
        r'"run": ".*"|"tokens": \d+', "", (suite.root / "baselines/main.json").read_text()
    )


def test_only_an_edit_shows_as_a_change(watched, monkeypatch):
    watched.save()
    first = stored(watched)
    with monkeypatch.context() as patch:
        patch.setenv("SHORTCUT", "1")
        assert UNCHANGED in watched.gate("-k", "billing or own-1", "--save-baseline=main").text
    assert stored(watched) == first
    assert UNCHANGED in watched.command("regrade").text

    prompts(watched, billing="Be rude.")
    ran = watched.gate("-n2")
    assert (ran.ret, bool(CHANGED.search(ran.text))) == (1, True)
    assert CHANGED.search(watched.command("regrade").text)
    assert "Changed: prompt `" in watched.command("report", "--format=markdown").text
    assert watched.command("accept").ret == 0
    assert UNCHANGED in watched.command("regrade", "--baseline=main").text


def test_shards_with_other_prompts_merge_against_a_commit(watched):
    watched.write(".gitignore", "results\nrunpytest-*\njunit.xml\nstd*\n.pytest_cache")
    commit(watched.root)
    prompts(watched, billing="Be rude.")
    shards = [watched.run("--baseline=git:HEAD", f"--agentsuite-shard={n}/2") for n in (1, 2)]
    assert sorted(UNCHANGED in shard.text for shard in shards) == [False, True]
    merged = watched.command("merge", *(shard.folder for shard in shards))
    assert (merged.ret, bool(CHANGED.search(merged.text))) == (1, True)


def test_a_resumed_run_has_the_versions_of_both_parts(watched, monkeypatch):
    whole = watched.save().run["versions"]
    with monkeypatch.context() as patch:
        patch.setenv("BROKEN", "own-1")
        assert watched.gate().trips == ["unverified"]
    ran = watched.gate("--agentsuite-resume")
    assert (ran.ret, ran.run["versions"], UNCHANGED in ran.text) == (0, whole, True)


def test_the_transcript_and_the_stored_keys(watched):
    pinned = {"allowed_tools": ["look"], "tool_results": {"look": "shipped"}}
    watched.cases("look", look=pinned)
    watched.save()
    turns = [{"input": "look"}, {"input": "refund"}]
    watched.write(
        "cases/talk.yaml", {"id": "talk", "turns": turns, "expect": {"equals": "right"}} | pinned
    )
    ran = watched.gate("--agentsuite-trials=2")
    baseline = json.loads((watched.root / "baselines/main.json").read_text())
    found = {}
    for name, data in {"baseline": baseline, "run": ran.run, "row": ran.all_rows}.items():
        data_keys(data, name, found)
    for place, keys in STORED_IF_WATCHED.items():
        usual = STORED.get(re.sub(r"^(run\.)?baseline\.versions", "run.versions", place), "")
        # The only texts here are in the tapes, and no tally has grown.
        assert found[place] == {*keys.split(), *usual.split()} - {
            *("texts", "scores", "score", "per_attempt", "accepted"),
            "recorded",
            "spent_on",
        }, place

    watched.run("-k", "talk").result.stdout.fnmatch_lines(
        [
            "transcript  ── turn 1 ──",
            "* user    look",
            "* system  Be kind.",
            "* model   ?small, 1 tool call?",
            "* tool    1. look(order=7) PINNED → shipped",
            "* agent   right",
            "* ── turn 2 ──",
            "* user    refund",
            "* model   ?1 tool call?",
            "* tool    2. refund(order=7) DENIED",
        ],
        consecutive=True,
    )
