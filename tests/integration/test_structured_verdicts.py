"""A ``chat`` judge asks for structured output, and does without where a server has none."""

import json

import needs
import pytest
from inprocess import load
from servers import Response, Says, Server

from pytest_agentsuite.cases import Marks
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger

needs.library("httpx2", "genai_prices")

PASS = '{"reason": "Fine.", "pass": true, "score": 0.9}'
PARAMETER = {"openai": "response_format", "responses": "text", "anthropic": "output_config"}
REFUSAL = {"error": {"message": "This is unavailable now"}}


def passes(request):
    if "input" not in request.body:
        return Says(PASS)
    content = [{"type": "output_text", "text": PASS}]
    message = {"type": "message", "role": "assistant", "content": content}
    return {"object": "response", "status": "completed", "output": [message]}


@pytest.fixture
def server():
    with Server(passes) as server:
        yield server


def run(root, server, api="openai", check="Polite.", times=1, watch=False, **chat):
    """The outcomes of a case that one process runs several times."""
    chat |= {"api": api, "model": "m", "base_url": server.url}
    files = {
        "agentsuite.yaml": json.dumps({"judge": {"chat": chat, "watch": watch}, "retries": 0}),
        "cases/a.json": json.dumps({"id": "a", "input": "x", "expect": {"judge": check}}),
    }
    suite = load(root, files, lambda _: "hello")
    [case] = suite.cases
    runner = Runner(suite, Ledger(None), seed=0, trials=1, confirm=False, baseline=None)
    return [runner.run(case, "bot", Marks(), 20).brief.outcome for _ in range(times)]


def shaped(server, api="openai"):
    return [PARAMETER[api] in request.body for request in server.requests]


@pytest.mark.parametrize("api", PARAMETER)
@pytest.mark.parametrize(
    ("check", "key", "kind"),
    [("Polite.", "pass", "boolean"), ({"rubric": "Polite.", "min_score": 0.5}, "score", "number")],
)
def test_the_schema_is_sent_as_the_providers_sdk_describes_it(root, server, api, check, key, kind):
    needs.library("openai", "anthropic")
    from anthropic.types import OutputConfigParam
    from openai.types.responses import ResponseTextConfigParam
    from openai.types.shared_params import ResponseFormatJSONSchema
    from pydantic import TypeAdapter

    assert run(root, server, api, check) == ["passed"]
    sent = server.requests[0].body[PARAMETER[api]]
    types = [ResponseFormatJSONSchema, ResponseTextConfigParam, OutputConfigParam]
    # Validation drops any key that the SDK does not know.
    assert TypeAdapter(types[[*PARAMETER].index(api)]).validate_python(sent) == sent
    form = sent.get("json_schema") or sent["format"]
    assert form.get("strict") is (None if api == "anthropic" else True)
    assert json.dumps(form["schema"]) == json.dumps(
        {
            "type": "object",
            "properties": {"reason": {"type": "string"}, key: {"type": kind}},
            "required": ["reason", key],
            "additionalProperties": False,
        }
    )


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        *((api, Response(400, REFUSAL)) for api in PARAMETER),
        *(("openai", Response(status, REFUSAL)) for status in (200, 404, 422, 500, 501)),
        ("openai", {"choices": None}),
        ("openai", Says("")),
    ],
)
def test_a_refusal_is_met_once(root, server, api, refusal):
    server.answer = lambda request: refusal if PARAMETER[api] in request.body else passes(request)
    assert run(root, server, api, times=2) == ["passed"] * 2
    assert shaped(server, api) == [True, False, False]


@pytest.mark.parametrize(
    ("faults", "outcomes", "requests"),
    [
        ([429], ["error", "passed"], [True, True]),
        ([503], ["error", "passed"], [True, True]),
        ([400, 400], ["error", "passed"], [True, False, True]),
        ([None, 500], ["passed", "error", "passed"], [True, True, True]),
        ([None, 400], ["passed"] * 3, [True, True, False, True]),
    ],
)
def test_other_faults_do_not_end_it(root, server, faults, outcomes, requests):
    server.plays(*(Response(s, REFUSAL) if s else Says(PASS) for s in [*faults, None]))
    assert run(root, server, times=len(outcomes)) == outcomes
    assert shaped(server) == requests


@pytest.mark.parametrize(
    ("api", "parameters"),
    [
        ("openai", {"response_format": {"type": "text"}}),
        ("openai", {"grammar": "root ::= .*"}),
        ("responses", {"text": {"format": {"type": "json_object"}}}),
        ("anthropic", {"output_config": {"format": None}}),
    ],
)
def test_the_users_parameters_win(root, server, api, parameters):
    assert run(root, server, api, parameters=parameters) == ["passed"]
    [request] = server.requests
    assert request.body.get(PARAMETER[api]) == parameters.get(PARAMETER[api])


@pytest.mark.parametrize(
    ("api", "own"), [("responses", {"verbosity": "low"}), ("anthropic", {"effort": "low"})]
)
def test_a_shared_parameter_keeps_the_users_part(root, server, api, own):
    server.answer = lambda request: (
        Response(400, REFUSAL) if "format" in request.body[PARAMETER[api]] else passes(request)
    )
    assert run(root, server, api, parameters={PARAMETER[api]: own}) == ["passed"]
    first, second = (request.body[PARAMETER[api]] for request in server.requests)
    assert (first, second) == (own | {"format": first["format"]}, own)


def test_a_watched_judge_sends_the_requests_that_its_transcripts_hold(root, server):
    from pytest_agentsuite.traffic import clients

    try:
        assert run(root, server, watch=True) == ["passed"]
    finally:
        clients.uninstall()
    assert server.requests[0].body.keys() == {"model", "messages"}
