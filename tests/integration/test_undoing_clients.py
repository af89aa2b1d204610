"""A model that the address names is changed back, whichever client sends the request."""

import asyncio
import json

import pytest
from model import Model
from watched import Attempt, installed  # noqa: F401

from pytest_agentsuite.gate.blame.parts import change_between
from pytest_agentsuite.records.tape import Head, Tape, Taped
from pytest_agentsuite.traffic.apis import gemini
from pytest_agentsuite.traffic.undoing import Undoing

BODY = json.dumps({"contents": [{"role": "user", "parts": [{"text": "hi"}]}]})
HEADERS = {"x-goog-api-key": "dummy"}


def over_httpx(url):
    import httpx2

    with httpx2.Client(trust_env=False, verify=False) as client:
        return client.post(url, content=BODY, headers=HEADERS).status_code


def over_requests(url):
    import requests

    with requests.Session() as session:
        session.trust_env = False
        return session.post(url, data=BODY, headers=HEADERS).status_code


def over_aiohttp(url):
    import aiohttp

    async def post():
        async with aiohttp.ClientSession() as session:
            return (await session.post(url, data=BODY, headers=HEADERS)).status

    return asyncio.run(post())


def tape(model):
    head = Head(gemini.NAME, model, [], [], {})
    return Tape("agent", 1, ["2020-01-02"], [head], [Taped(0, [], {})])


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("post", [over_httpx, over_requests, over_aiohttp])
def test_the_old_model_is_asked(post):
    change, attempt, paths = change_between(tape("old"), tape("new")), Attempt(), []
    attempt.watcher.edit = Undoing(change, change.places, 1)
    with Model(lambda conversation: "hello") as model, attempt.turn():
        respond = model.respond
        model.respond = lambda path, *rest: paths.append(path) or respond(path, *rest)
        assert post(f"{model.url}/bot/v1beta/models/new:generateContent?a=b") == 200
    assert paths == ["/bot/v1beta/models/old:generateContent?a=b"]
