"""Later turns: `chat` has its whole history, and commands and services have their sessions."""

import gc
import json
import sys
import weakref

import needs
import pytest
import yaml
from cli_events import ANSWERED, init, lines, result
from inprocess import load, play
from model import Model
from servers import Harness, Response, Says, Server, chat

from pytest_agentsuite.agents import sessions
from pytest_agentsuite.agents.chat import ChatAdapter
from pytest_agentsuite.agents.http import HttpAdapter
from pytest_agentsuite.errors import SuiteError

APIS = {"openai": "/v1", "responses": "/v1", "anthropic": ""}
TOOLS = "def look(what: str) -> str:\n    return f'found {what}'\n"


def files_of(agent, **more):
    settings = {"agents": {"bot": {"retries": 0} | agent}} | more
    return {"agentsuite.yaml": yaml.safe_dump(settings), "session_tools.py": TOOLS}


def talk(root, agent, *inputs, case=None, **more):
    """The attempt of a conversation with these inputs."""
    turns = [{"input": one} for one in inputs or "abc"]
    case = {"turns": turns, "expect": {"not_contains": "never"}} | (case or {})
    return play(root, case, None, files=files_of(agent, **more)).shown


def answers(attempt):
    assert attempt.outcome == "passed", attempt.reason
    return [turn.output for turn in attempt.turns]


def refusal(root, agent):
    with pytest.raises(SuiteError) as caught:
        load(root, files_of(agent), None).agents  # noqa: B018
    return str(caught.value)


@pytest.fixture
def server():
    with Server() as server:
        yield server


class Recording(Model):
    def __init__(self, script):
        super().__init__(script)
        self.requests = []

    def respond(self, path, headers, request):
        self.requests.append(request)
        return super().respond(path, headers, request)


def looks_once(conversation):
    if conversation.question == "hush":
        return ""
    what = conversation.question.removeprefix("hush")  # Anthropic joins the user's messages.
    if not any(done.args["what"] == what for [done] in conversation.turns):
        return [("look", {"what": what})]
    return ", ".join(conversation.results)


@pytest.fixture(params=APIS)
def chatting(request, root, monkeypatch):
    needs.library("genai_prices")
    monkeypatch.setenv("SESSION_KEY", "a-dummy-key")
    with Recording(looks_once) as model:
        url = f"{model.url}/bot{APIS[request.param]}"
        agent = {"api": request.param, "model": "m", "base_url": url, "api_key_env": "SESSION_KEY"}

        def run(*inputs, watch=False, **case):
            case["allowed_tools"] = ["look"]
            tools = {"look": "session_tools:look"}
            return talk(root, {"chat": agent, "watch": watch}, *inputs, case=case, tools=tools)

        run.requests, run.api = model.requests, request.param
        yield run


@pytest.mark.parametrize("watch", [False, True])
def test_chat_sees_its_earlier_calls_and_results_and_each_counts_once(chatting, watch):
    pins = {"look": [{"args": {"what": "b"}, "result": {"$raises": "it is down"}}]}
    as_messages = {"$messages": [{"role": "user", "content": "c"}]}

    attempt = chatting("a", "b", "hush", as_messages, "d", watch=watch, tool_results=pins)

    assert answers(attempt)[-1].replace("Error: ", "") == "found a, it is down, found c, found d"
    assert [call.args["what"] for call in attempt.tool_calls] == list("abcd")
    assert attempt.usage == {"input_tokens": 900, "output_tokens": 90}


def test_chat_sends_back_the_thoughts_behind_an_answer_too(chatting):
    chatting("a", "b")
    mark = {"openai": '"tool_calls"', "responses": "encrypted_content", "anthropic": "signature"}
    counts = [json.dumps(request).count(mark[chatting.api]) for request in chatting.requests]
    assert counts == ([0, 1, 1, 2] if chatting.api == "openai" else [0, 1, 2, 3])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_chat_sends_plain_answers_and_refusals_as_text(root, server, api):
    needs.library("genai_prices")
    server.plays(Says("Hello."), Says("", ending="refused"), Says("No.", ending="refused"))
    answers(talk(root, chat(api, server.url), *"abcd"))
    said = [message["content"] for message in server.requests[-1].body["messages"]]
    wordless = "[refused]" if api == "anthropic" else ""  # The other API has no way to show one.
    assert said == ["a", "Hello.", "b", wordless, "c", "No.", "d"]


def test_chat_sends_a_history_that_it_did_not_produce_as_text(server):
    needs.library("genai_prices")
    server.plays(Says("mine"))
    agent = Harness(ChatAdapter, chat("openai", server.url))
    agent.ask("a")
    agent.ask(
        "b", history=[{"role": "user", "content": "x"}, {"role": "assistant", "content": "y"}]
    )
    assert [message["content"] for message in server.requests[-1].body["messages"]] == list("xyb")


def test_a_retry_starts_a_new_session_and_all_are_freed(root, server, monkeypatch):
    kept = []

    def keep(self, task, session, real=sessions.Sessions.keep):
        kept.append((self, weakref.ref(session.cookies)))
        real(self, task, session)

    monkeypatch.setattr(sessions.Sessions, "keep", keep)
    server.plays({"output": "1", "id": "old"}, Response(503), {"output": "1", "id": "new"})
    agent = {"http": server.url, "conversation": "id", "headers": {"X-Id": "{conversation}"}}

    answers(talk(root, agent | {"retries": 1}, "a", "b"))

    assert [request.headers.get("x-id") for request in server.requests] == [
        None,
        "old",
        None,
        "new",
    ]
    gc.collect()
    assert [cookies() for _, cookies in kept] == [None] * 3


ASKS = {"q": "{input}", "previous": "{conversation}", "thread": {"id": "t/{conversation}"}}


def test_a_service_gets_the_id_of_its_last_reply(root, server):
    server.answer = lambda request: {"text": "ok", "ids": [len(server.requests)]}
    agent = {"http": server.url, "request": ASKS, "response": "text", "conversation": "ids[0]"}
    answers(talk(root, agent))
    assert [request.body for request in server.requests] == [
        {"q": "a"},
        {"q": "b", "previous": 1, "thread": {"id": "t/1"}},
        {"q": "c", "previous": 2, "thread": {"id": "t/2"}},
    ]


def test_an_id_that_comes_once_in_a_header_leads_to_another_address_and_body(root, server):
    server.plays(Response(200, {"output": "ok"}, {"X-Chat": "a/b"}), {"output": "ok"})
    agent = {"http": f"{server.url}/chats", "request": {"first": "{input}"}}
    resume = {"http": f"{server.url}/chats/{{conversation}}", "request": {"next": "{input}"}}
    answers(talk(root, agent | {"conversation": {"header": "x-chat"}, "resume": resume}))
    assert [(request.path, request.body) for request in server.requests] == [
        ("/chats", {"first": "a"}),
        ("/chats/a%2Fb", {"next": "b"}),
        ("/chats/a%2Fb", {"next": "c"}),
    ]


def test_an_id_is_found_in_a_stream(root, server):
    events = [{"answer": "o", "conversation_id": "c1"}, {"answer": "k", "conversation_id": ""}]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    server.plays(Response(200, stream, {"Content-Type": "text/event-stream"}))
    agent = {"http": server.url, "request": ASKS, "conversation": "conversation_id"}
    assert answers(talk(root, agent, "a", "b")) == ["ok", "ok"]
    assert server.requests[1].body["previous"] == "c1"


@pytest.mark.parametrize("ids", [[None], [""], [{"a": 1}], [True], ["r1", "r2", None]])
def test_a_missing_id_is_an_error_before_the_next_request(root, server, ids):
    server.plays(*({"output": "ok", "id": id} for id in ids))
    attempt = talk(root, {"http": server.url, "request": ASKS, "conversation": "id"}, *"abcd")
    assert (attempt.outcome, len(server.requests)) == ("error", len(ids))
    assert 'the last reply had no id at "id"' in attempt.reason


@pytest.mark.parametrize("ids", [["r1", None, "r3"], ["s1", "s1", "s2"]])
def test_an_id_that_stayed_and_then_changes_is_an_error_even_in_the_last_turn(root, server, ids):
    replies = [{"output": "ok", "id": id, "cost": 1} for id in ids]
    server.plays(*replies)
    service = {"http": server.url, "request": ASKS}
    command = {"command": program("print(json.dumps(task['input']))"), "format": "reply"}
    for agent in (service, command):
        attempt = talk(root, agent | {"conversation": "id"}, *replies)
        assert (attempt.outcome, attempt.cost) == ("error", 3)
        assert "may have lost earlier turns" in attempt.reason


@pytest.mark.parametrize("ids", [["s", None, "s", None], ["new", "s", "s", None], [*"abc", None]])
def test_an_id_may_stay_or_change_each_turn(root, server, ids):
    server.plays(*({"output": "ok", "id": id} for id in ids))
    answers(talk(root, {"http": server.url, "request": ASKS, "conversation": "id"}, *"abcd"))


@pytest.mark.parametrize("name", ["resume", "conversation"])
def test_a_users_adapter_may_have_the_name_of_a_key(root, name):
    class Own:
        def __init__(self, settings, root):
            pass

        def run(self, task):
            return "own"

    ours = {"command": ["x"], "format": "json", "resume": ["y"], "conversation": "id"}
    files = {"agentsuite.yaml": yaml.safe_dump({"agents": {"ours": ours, "own": {name: "x"}}})}
    agents = load(root, files, None, lambda registry: registry.add_adapter(name, Own)).agents
    assert [type(agent.adapter).__name__ for agent in agents.values()] == ["CommandAdapter", "Own"]


@pytest.mark.parametrize(
    ("script", "more", "warns"),
    [
        ("bot --session {conversation}", {}, True),
        ("bot --session {conversation}", {"resume": ["{command}"]}, False),
        ("bot --session ${conversation:-1}", {}, False),
    ],
)
def test_a_script_that_would_share_one_session_gets_a_warning(root, script, more, warns):
    files = files_of({"command": ["sh", "-c", script]} | more)
    files["cases/a.yaml"] = "{id: a, turns: [{input: a}, {input: b}], expect: {contains: b}}"
    [file] = load(root, files, None).files.values()
    assert ['add resume: ["{command}"]' in warning for warning in file.warnings] == [True] * warns


URL = "http://127.0.0.1:1/run"


@pytest.mark.parametrize(
    ("agent", "problem"),
    [
        ({"http": URL, "conversation": "id"}, "is never sent back"),
        ({"http": URL + "/{conversation}", "conversation": "id"}, "give this URL as resume"),
        ({"http": URL, "conversation": {}}, "or a header like"),
        ({"http": URL, "resume": {"request": {"a": 1}}}, "resume never sends the input"),
        ({"http": URL, "resume": "http://{conversation}/"}, "placeholder in its host"),
        (
            {"http": URL, "conversation": "id", "request": {"q": "{conversation}: {input}"}},
            "the first request never sends the input",
        ),
        ({"command": ["x"], "resume": ["--resume", "{conversation}"]}, 'put "{command}" first'),
        ({"command": ["x"], "resume": ["{command} --go"]}, "an argument by itself"),
        ({"command": ["x"], "resume": ["x", "{conversaton}"]}, "resume has an unknown placeholder"),
        ({"command": ["x"], "conversation": "id"}, "means nothing to format text"),
        (
            {"command": ["x", "{conversation}"], "format": "json", "conversation": "id"},
            "move it to resume",
        ),
    ],
)
def test_settings_that_cannot_continue_are_refused(root, agent, problem):
    assert problem in refusal(root, agent)


def test_the_body_of_later_turns_is_a_version_of_its_own():
    first = {"http": URL, "request": {"q": "{input}"}}
    plain = Harness(HttpAdapter, first).adapter.versions()
    both = Harness(HttpAdapter, first | {"resume": {"request": ASKS}}).adapter.versions()
    assert both.pop("resume") != plain["request"]
    assert both == plain


def program(code, *arguments):
    start = "import json, os, sys; task = json.load(open(os.environ['AGENTSUITE_TASK'])); "
    return [sys.executable, "-c", start + code, *arguments]


def test_a_command_gets_one_id_for_all_turns_of_an_attempt(root):
    command = program("print(*sys.argv[1:], task['conversation'])")
    agent = {"command": [*command, "new", "{conversation}"]}
    agent["resume"] = [*command, "more", "{conversation}"]
    once, again = (answers(talk(root, agent)) for _ in range(2))
    id = once[0].split()[1]
    assert once == [f"new {id} {id}", f"more {id} {id}", f"more {id} {id}"]
    assert id not in again[0]


def test_a_script_keeps_its_own_braces_unless_the_agent_continues(root):
    agent = {"command": ["sh", "-c", "echo {conversation} $0", "{conversion}"]}
    assert answers(talk(root, agent)) == ["{conversation} {conversion}"] * 3


@pytest.mark.parametrize("format", ["reply", "json"])
def test_a_command_gets_the_id_that_it_printed(root, format):
    told = "[*sys.argv[1:], os.getenv('ID'), task['conversation']]"
    code = f"print(json.dumps(dict(output={told}, session=dict(id='s-' + task['input']))))"
    agent = {"command": program(code), "format": format, "env": {"ID": "{conversation}"}}
    agent |= {"conversation": "session.id", "resume": ["{command}", "--id={conversation}"]}

    said = [one["output"] if format == "json" else one for one in answers(talk(root, agent))]

    assert said == [[None, None], ["--id=s-a", "s-a", "s-a"], ["--id=s-b", "s-b", "s-b"]]
    lost = talk(root, agent | {"conversation": "session.key"})
    assert (lost.outcome, 'no id at "session.key"' in lost.reason) == ("error", True)


def test_in_a_sandbox_the_home_folder_lasts_for_the_conversation(root):
    needs.sandbox()
    script = "cat >> ~/{conversation}; cat ~/*; ls"
    agent = {"command": ["sh", "-c", script], "resume": ["{command}"], "sandbox": True}
    assert [answers(talk(root, agent)) for _ in range(2)] == [["a", "ab", "abc"]] * 2


def claude(session, runs, own=1):
    """As Claude Code reports a session that has had this many runs."""
    models = {"m": {"inputTokens": 100 * runs, "outputTokens": 10 * runs}}
    usage = {"input_tokens": 100 * own, "output_tokens": 10 * own}
    spent = {"modelUsage": models, "usage": usage, "total_cost_usd": 0.25 * runs}
    return lines(init(), result(session_id=session, **spent))


def codex(session, runs):
    usage = {"input_tokens": 100 * runs, "output_tokens": 10 * runs}
    started = {"type": "thread.started", "thread_id": session}
    return lines(started, ANSWERED[0], {"type": "turn.completed", "usage": usage})


def cli(root, format, *outputs, **more):
    """A CLI that prints these in turn, and crashes unless later turns name the session "s"."""
    code = "assert sys.argv[1:] in ([], ['s']); print(task['input'], end='')"
    agent = {"command": program(code), "format": format, "resume": ["{command}", "{conversation}"]}
    return talk(root, {k: v for k, v in (agent | more).items() if v}, *outputs)


@pytest.mark.parametrize("events", [claude, codex])
def test_a_resumed_cli_counts_each_turn_once(root, events):
    attempt = cli(root, events.__name__, events("s", 1), events("s", 2), events("s", 3))
    assert len(answers(attempt)) == 3
    assert attempt.usage == {"input_tokens": 300, "output_tokens": 30}
    assert [turn.cost for turn in attempt.turns] == [0.25 if events is claude else None] * 3


def test_a_release_that_counts_each_run_by_itself_is_believed(root):
    attempt = cli(root, "claude", claude("s", 1), claude("s", 2, own=2))
    assert [turn.cost for turn in attempt.turns] == [0.25, 0.5]


@pytest.mark.parametrize("events", [claude, codex])
def test_a_cli_that_starts_afresh_is_an_error_only_if_it_was_to_go_on(root, events):
    outputs = events("s", 1), events("other", 2)
    lost = cli(root, events.__name__, *outputs)
    apart = cli(root, events.__name__, *outputs, resume=None)
    assert (lost.outcome, "started a new session" in lost.reason) == ("error", True)
    assert apart.outcome == "passed"
    assert lost.usage == apart.usage == {"input_tokens": 300, "output_tokens": 30}


@pytest.mark.parametrize("events", [claude, codex])
def test_a_cli_that_names_no_session_is_an_error(root, events):
    attempt = cli(root, events.__name__, events(None, 1), events(None, 1))
    assert (attempt.outcome, "no id in its events" in attempt.reason) == ("error", True)
