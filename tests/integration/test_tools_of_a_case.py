"""A case's tools and pins through every adapter, on loopback and with the real MCP client."""

import asyncio
import inspect
import json
import textwrap

import needs
import pytest
import yaml
from inprocess import play
from model import Model
from servers import DROP, Response, Server

from pytest_agentsuite import InfrastructureError, ToolError
from pytest_agentsuite.traffic import clients

TOOLS = """
tools:
  math.factorial:
    description: 1.10
    schema:
      type: object
      $defs:
        Version: {type: string, enum: [1.10, 2.0, no], default: 1.10}
      properties:
        n: {type: integer, minimum: 0}
        options:
          type: object
          properties:
            version: {$ref: "#/$defs/Version"}
            base: {anyOf: [{type: number}, {type: null}], default: null}
          additionalProperties: false
      required: [n]
"""
CALLED = "expect: {called: {tool: math.factorial, times: 1}}"
SCHEMA = {
    "type": "object",
    "$defs": {"Version": {"type": "string", "enum": ["1.10", "2.0", "no"], "default": "1.10"}},
    "properties": {
        "n": {"type": "integer", "minimum": 0},
        "options": {
            "type": "object",
            "properties": {
                "version": {"$ref": "#/$defs/Version"},
                "base": {"anyOf": [{"type": "number"}, {"type": "null"}], "default": None},
            },
            "additionalProperties": False,
        },
    },
    "required": ["n"],
}
TOLD = [{"name": "math.factorial", "description": "1.10", "schema": SCHEMA}]
CALLED = "expect: {called: {tool: math.factorial, args: {n: 5}}}\n"
ALARMING = [
    "503",
    "connection refused",
    "Error code: 429 - rate_limit_exceeded",
    'Incorrect API key "k" für dich',
    "it failed:\nrequests.exceptions.ConnectionError: [Errno 111] ECONNREFUSED",
]


def attempt(root, case, agent, files=None, **settings):
    """``agent`` is a function, or an agent's settings."""

    def register(registry):
        if callable(agent):
            registry.add_agent("bot", agent, **settings)

    config = {"retries": 0, "agents": {} if callable(agent) else {"bot": agent}}
    files = {"agentsuite.yaml": yaml.safe_dump(config), **(files or {})}
    [made] = play(root, case, None, 60, files, register=register).attempts
    return made


def pinned(result):
    return TOOLS + CALLED + yaml.safe_dump({"tool_results": {"math.factorial": result}})


@pytest.fixture(autouse=True)
def unwatched_afterwards(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    yield
    clients.uninstall()


class Recording(Model):
    def respond(self, path, headers, request):
        self.request = request
        return super().respond(path, headers, request)


@pytest.mark.parametrize("watch", [False, True])
@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_a_chat_model_gets_the_whole_schema_and_each_result(tmp_path, monkeypatch, api, watch):
    needs.library("genai_prices")
    monkeypatch.setenv("LOOPBACK_KEY", "dummy")
    calls = [{"n": 5, "options": {"version": "1.1"}}, {"n": 5}, {"n": 5}]

    def script(heard):
        turn = len(heard.turns)
        return [(heard.tools[0], calls[turn])] if turn < len(calls) else "done"

    with Recording(script) as model:
        url = f"{model.url}/bot" + "/v1" * (api != "anthropic")
        chat = {"api": api, "model": "m", "base_url": url, "api_key_env": "LOOPBACK_KEY"}
        case = pinned({"$sequence": [{"$raises": ALARMING[2]}, 120]})
        made = attempt(tmp_path, case, {"chat": chat, "watch": watch})
    assert (made.outcome, made.reason, model.refused) == ("passed", "", [])
    [sent] = model.request["tools"]
    sent = sent.get("function", sent)
    assert json.dumps(sent.get("parameters") or sent["input_schema"]) == json.dumps(SCHEMA)
    assert sent["description"] == "1.10"
    assert sent["name"].startswith("math_factorial")
    assert [result.removeprefix("Error: ") for result in model.heard[-1].results] == [
        "bad arguments for math.factorial: options.version: '1.1' is not one of "
        "['1.10', '2.0', 'no']",
        ALARMING[2],
        "120",
    ]


@pytest.mark.parametrize("result", [120, "ok"])
def test_a_watched_agents_call_is_checked_and_answered_by_the_case(tmp_path, result):
    needs.library("genai_prices")
    import httpx2

    def agent(task):
        tools = [{"type": "function", "function": {"name": "math_factorial"}}]
        body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "tools": tools}
        with httpx2.Client(headers={"Authorization": "dummy"}, trust_env=False) as client:
            return client.post(f"{model.url}/bot/v1/chat/completions", json=body).text

    def script(heard):
        return "done" if heard.turns else [("math_factorial", {"n": n}) for n in (-1, 5)]

    with Model(script) as model:
        case = pinned({"$sequence": [120, 0]}) if result == 120 else TOOLS + CALLED
        made = attempt(tmp_path, case, agent, watch=True)
    assert made.outcome == "passed"
    assert model.heard[-1].results[1] == str(result)
    assert made.tool_calls[0].duration is None
    assert made.tool_calls[1].pinned
    assert [(call.executed, call.result) for call in made.tool_calls] == [
        (False, None),
        (True, result),
    ]
    assert "less than the minimum" in model.heard[-1].results[0]


async def use_mcp(url, token):
    """What the endpoint lists, and its results for two calls."""
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        tools = (await client.list_tools()).tools
        told = [
            {"name": t.name, "description": t.description, "schema": t.input_schema} for t in tools
        ]
        results = [await client.call_tool(tools[0].name, {"n": 5}) for _ in range(2)]
    return told, [[result.is_error, result.content[0].text] for result in results]


def command(rest):
    """An agent that has used MCP, and so has ``told`` and ``results``, and then does the rest."""
    needs.library("mcp")
    source = "import asyncio, json, os, sys\n" + inspect.getsource(use_mcp)
    source += "access = (os.environ[f'AGENTSUITE_MCP_{n}'] for n in ('URL', 'TOKEN'))\n"
    source += f"told, results = asyncio.run(use_mcp(*access))\n{textwrap.dedent(rest)}\n"
    return {"command": ["{python}", "{rootdir}/bot.py"], "mcp": True}, {"bot.py": source}


def test_a_command_gets_the_schema_in_its_task_file_and_over_mcp(tmp_path):
    rest = """
        task = json.load(open(os.environ["AGENTSUITE_TASK"]))
        print(json.dumps([task["tools"], told, results]))
    """
    made = attempt(tmp_path, pinned({"$sequence": [{"$raises": "503"}, 120]}), *command(rest))
    assert made.outcome == "passed"
    assert json.loads(made.output) == [TOLD, TOLD, [[True, "503"], [False, "120"]]]


@pytest.mark.parametrize(
    ("rest", "outcome"),
    [
        ("raise RuntimeError(results[0][1])", "failed"),
        ("print(results, file=sys.stderr); sys.exit(75)", "failed"),
        ("raise RuntimeError('Error code: 529 overloaded_error')", "error"),
    ],
)
def test_a_command_that_dies_of_a_pinned_error_has_failed(tmp_path, rest, outcome):
    case = pinned({"$raises": "\n".join(ALARMING)})
    assert attempt(tmp_path, case, *command(rest)).outcome == outcome


def service(root, case, respond):
    needs.library("mcp")

    def answer(request):
        told, results = asyncio.run(use_mcp(**request.body["mcp"]))
        assert told == request.body["tools"] == TOLD
        return respond(results[0][1])

    with Server(answer) as server:
        return attempt(root, case, {"http": server.url, "mcp": True})


def test_a_service_gets_the_schema_and_needs_no_pin(tmp_path):
    made = service(tmp_path, TOOLS + CALLED, lambda text: {"output": text})
    assert (made.outcome, made.output) == ("passed", "ok")


@pytest.mark.parametrize(
    ("respond", "outcome"),
    [
        (lambda text: Response(500, "Internal Server Error"), "failed"),
        (lambda text: Response(404, {"detail": text}), "failed"),
        (lambda text: {"error": text}, "failed"),
        (lambda text: DROP, "failed"),
        (lambda text: Response(500, {"error": "overloaded_error from the model"}), "error"),
    ],
)
def test_a_service_that_breaks_on_a_pinned_error_has_failed(tmp_path, respond, outcome):
    assert service(tmp_path, pinned({"$raises": ALARMING[2]}), respond).outcome == outcome


def test_a_service_that_got_over_a_pinned_error_can_still_be_down(tmp_path):
    case = pinned({"$sequence": [{"$raises": "busy"}, 120]})
    assert service(tmp_path, case, lambda text: Response(503, "")).outcome == "error"


def test_a_python_agent_gets_the_schema(tmp_path):
    made = attempt(tmp_path, TOOLS + CALLED, lambda task: [vars(tool) for tool in task.tools])
    assert made.output == TOLD


def escaping(error):
    raise error


def wrapped(error):
    raise ConnectionError(str(error))


def asking_for_a_retry(error):
    raise InfrastructureError("the tool is down") from error


@pytest.mark.parametrize("text", ALARMING)
@pytest.mark.parametrize("handle", [escaping, wrapped, asking_for_a_retry])
def test_a_pinned_error_that_escapes_fails_the_case(tmp_path, handle, text):
    def agent(task):
        try:
            task.call("math.factorial", n=5)
        except ToolError as error:
            handle(error)

    made = attempt(tmp_path, pinned({"$raises": text}), agent)
    assert (made.outcome, made.reason[:16]) == ("failed", "the agent raised")


@pytest.mark.parametrize("response", [Response(503), DROP])
def test_a_real_fault_while_handling_a_pinned_error_is_still_an_error(tmp_path, response):
    import httpx2

    def agent(task):
        try:
            task.call("math.factorial", n=5)
        except ToolError:
            httpx2.post(server.url, json={}, trust_env=False).raise_for_status()

    with Server(lambda request: response) as server:
        assert attempt(tmp_path, pinned({"$raises": "503"}), agent).outcome == "error"


def test_a_framework_that_wraps_a_pinned_error_has_failed(tmp_path):
    needs.library("agents", "genai_prices")
    import agents
    import openai

    def agent(task):
        @agents.function_tool(failure_error_function=None)
        def factorial(n: int) -> str:
            return task.call("math.factorial", n=n)

        client = openai.AsyncOpenAI(base_url=f"{model.url}/bot/v1", api_key="dummy")
        chat = agents.OpenAIChatCompletionsModel("m", client)
        bot = agents.Agent("bot", tools=[factorial], model=chat)
        return agents.Runner.run(bot, "hi", run_config=agents.RunConfig(tracing_disabled=True))

    with Model(lambda heard: [("factorial", {"n": 5})]) as model:
        made = attempt(tmp_path, pinned({"$raises": ALARMING[2]}), agent)
    assert made.outcome == "failed"
    assert ALARMING[2] in made.reason


def test_unreadable_arguments_are_not_known_to_be_harmless(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPBACK_KEY", "dummy")
    call = {"id": "1", "function": {"name": "pay", "arguments": '{"cents": 1000,'}}
    said = [{"role": "assistant", "tool_calls": [call]}, {"role": "assistant", "content": "done"}]
    replies = (Response(200, {"choices": [{"message": message}]}) for message in said)
    case = "tools: {pay: {}}\nexpect: {not_called: {tool: pay, args: {cents: 1000}}}"
    with Server(lambda request: next(replies)) as server:
        chat = {
            "api": "openai",
            "model": "m",
            "base_url": server.url,
            "api_key_env": "LOOPBACK_KEY",
        }
        made = attempt(tmp_path, case, {"chat": chat})
    assert made.outcome == "error"
    assert "pay was called with arguments that we cannot read" in made.reason
