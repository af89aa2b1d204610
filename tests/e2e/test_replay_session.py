"""A session with ``--agentsuite-replay``: its dummy keys, its refusals and its warning."""

from servers import Says, Server

AGENT = """
import os, httpx2

HEADERS = {"Authorization": "Bearer " + os.environ["MY_LLM_KEY"]}

def run(task):
    body = {"model": "m", "messages": [{"role": "user", "content": task.input}]}
    url = os.environ["MODEL_AT"] + "/v1/chat/completions"
    reply = httpx2.post(url, json=body, headers=HEADERS, trust_env=False, verify=False)
    return reply.raise_for_status().json()["choices"][0]["message"]["content"]

def plain(task):
    return "a key" if os.getenv("MY_LLM_KEY", "").startswith("dummy") else "right"
"""


def test_a_fork_with_no_key(suite, monkeypatch):
    bot = {"python": "mine:run", "watch": True, "requires_env": "MY_LLM_KEY"}
    agents = {"bot": bot | {"options": {"k": "${MY_LLM_KEY}"}}, "plain": {"python": "mine:plain"}}
    suite.configure(agents=agents)
    suite.write("mine.py", AGENT)
    suite.write("conftest.py", "import mine")
    suite.cases("a", "b")
    monkeypatch.setenv("MY_LLM_KEY", "the-key-of-this-test")
    with Server(lambda request: Says("right")) as model:
        monkeypatch.setenv("MODEL_AT", model.url)
        suite.save()
        first = suite.gate("--agentsuite-replay=only", "--agentsuite-shard=1/2")
        monkeypatch.setenv("MY_LLM_KEY", "")
        second = suite.gate("--agentsuite-replay=only", "--agentsuite-shard=2/2", "-n1")
        assert (first.ret, second.ret, len(model.requests)) == (0, 0, 2)

    monkeypatch.setenv("MY_LLM_KEY", "the-key-of-this-test")
    merged = suite.command("merge", first.folder, second.folder, "--baseline=main")
    assert merged.ret == 0
    assert [ran.text.count("plain really ran") for ran in (first, second, merged)] == [1, 1, 1]


def test_a_replay_needs_transcripts(suite):
    suite.configure(transcripts=False)
    suite.cases("a")
    suite.save()
    ran = suite.gate("--agentsuite-replay=auto")
    assert (ran.ret, "remove this line and save the baseline" in ran.text) == (4, True)
    suite.configure()
    ran = suite.gate("--agentsuite-replay=only")
    assert (ran.ret, ran.folder, "has no transcripts to replay" in ran.text) == (4, None, True)
