"""Replaying a command's model calls: nothing is passed on, and what a CLI adds does not count."""

import contextlib
import json
import re
from pathlib import Path

import needs
import pytest
from servers import Says, Server

needs.library("httpx2", "h11", "genai_prices")

import httpx2
from model_tapes import Session

from pytest_agentsuite.agents.command.dialects import Claude, Codex
from pytest_agentsuite.traffic import proxy
from pytest_agentsuite.traffic.proxy import routes

ASKED = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


@pytest.fixture
def model(monkeypatch):
    """It stands at OpenAI's own address, to which only OpenAI's keys may go."""
    with Server(lambda request: Says("live")) as server:
        monkeypatch.setattr(routes, "_PROVIDERS", [routes._OPENAI._replace(home=server.url)])
        yield server


@contextlib.contextmanager
def command(**options):
    (recorded := Session()).ask(ASKED)
    session = Session(recorded, **options)
    with proxy.serving(session.watcher, {}, Path()) as access:
        url, key = access.environment["OPENAI_BASE_URL"], {"Authorization": "Bearer dummy"}
        with httpx2.Client(base_url=url, headers=key, trust_env=False) as client:
            yield client, session


def test_only_answers_everything_itself(model):
    with command() as (client, session):
        assert client.get("/models").status_code == 404
        assert client.post("/messages/count_tokens", json=ASKED).json()["input_tokens"] > 0
        assert "fine" in client.post("/chat/completions", json=ASKED).text
    assert (model.requests, session.fault) == ([], None)


def test_a_request_that_does_other_work_makes_the_case_unverified(model):
    with command() as (client, session):
        assert client.post("/embeddings", json={"input": "a"}).status_code == 400
    assert "/embeddings is no model call" in str(session.fault)
    assert model.requests == []


def test_a_key_is_checked_once_a_call_goes_live(model):
    with command(only=False) as (client, session):
        assert [client.post("/chat/completions", json=ASKED).status_code for _ in "ab"] == [
            200,
            400,
        ]
    assert "its key does not look like" in str(session.fault)
    assert model.requests == []


CLAUDE = """Memory is at `{home}/.claude/projects/{folder}/memory/`.
 - Platform: {word}
 - OS Version: {word} {n}
agentId: a{n}f (Use SendMessage with to: 'a{n}f')
output_file: /tmp/claude-{n}/{folder}/{session}/tasks/a{n}f.output
<task-id>a{n}f</task-id><duration_ms>{n}</duration_ms>"""
CODEX = """`r0` = `{home}/.codex/skills/.system` <shell>{word}</shell><timezone>{word}/X</timezone>
Chunk ID: f{n}
Wall time: 0.{n} seconds
Original token count: {n}
{{"chunk_id":"f{n}","wall_time_seconds":{n}e-6,"original_token_count":{n}}}"""


@pytest.mark.parametrize(
    ("dialect", "form"), [(Claude, CLAUDE), (Codex, CODEX)], ids=["claude", "codex"]
)
def test_a_clis_ids_timings_and_machine_do_not_count(dialect, form):
    def status(session, n, word, output):
        path = session.workspace.path
        session.watcher.dialect = dialect(path, session.broker)
        folder, id = re.sub("[^a-z0-9]", "-", str(path), flags=re.I), str(n) * 36
        text = form.format(home=f"/home/{word}", folder=folder, session=id, n=n, word=word)
        label = {"internal_chat_message_metadata_passthrough": {"create_time": n}, "id": id}
        said = [{"role": "developer", "content": "a"}, {"role": "user", "content": text + output}]
        request = {"model": "m", "input": [item | label for item in said]}
        request["client_metadata"] = json.dumps({"session": id})
        with contextlib.closing(session.workspace):
            return session.ask(request, {"output": []}, path="/v1/responses").status

    status(recorded := Session(), 1, "ann", "\nexit 0")
    assert status(Session(recorded), 2, "bob", "\nexit 0") == 200
    assert status(Session(recorded), 2, "bob", "\nexit 1") == 400
