"""Message logs and traces as cases."""

import base64
import json

import pytest
from inprocess import load

from pytest_agentsuite import ToolError
from pytest_agentsuite.cases import Marks
from pytest_agentsuite.cli import main
from pytest_agentsuite.importers import transcripts
from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.records.values import parsed
from pytest_agentsuite.runner import Runner
from pytest_agentsuite.runner.budget import Ledger

TOKEN = "ghp_" + "a1B2" * 9


def user(content):
    return {"role": "user", "content": content}


def bot(content):
    return {"role": "assistant", "content": content}


def call(name, args, result="done", id="c"):
    function = {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)}
    asked = bot(None) | {"tool_calls": [{"id": id, "type": "function", "function": function}]}
    return [asked, {"role": "tool", "tool_call_id": id, "content": result}]


def chat(*calls, question="Where is it?"):
    return [user(question), *(message for one in calls for message in call(*one)), bot("There.")]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


class Suite:
    """An imported log, which must load with no warning."""

    def __init__(self, root, status, said):
        self.status, self.said, self._root = status, said, root
        self.text = (root / "cases/t.yaml").read_text()
        self.cases = parsed(parse_yaml(self.text, "t.yaml")[0]["cases"])
        self.case = self.cases[0]
        loaded = load(root, {})
        assert loaded.problems == []
        assert [warning for file in loaded.files.values() for warning in file.warnings] == []

    @property
    def turns(self):
        """Each input of the first case, with the tools that it expects."""
        return [
            (turn["input"], [c if isinstance(c, str) else c["tool"] for c in calls])
            for turn in self.case.get("turns", [self.case])
            for calls in [turn.get("expect", {}).get("called", [])]
        ]

    def play(self, *turns, answer="There."):
        """The first case's outcome for an agent that makes these calls. Keeps their results."""
        self.results, script = [], iter(turns)

        def agent(task):
            for name, args, *_ in next(script, ()):
                try:
                    self.results.append(task.call(name, **args))
                except ToolError as error:
                    self.results.append(f"raised {error}")
            return answer

        project = load(self._root, {}, agent)
        runner = Runner(project, Ledger(None), seed=0, trials=1, confirm=False, baseline=None)
        result = runner.run(next(iter(project.cases)), "bot", Marks(), 20)
        return runner.finalize(result, Marks(), project.redactor).brief.outcome


@pytest.fixture
def imported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(log):
        name = "log.jsonl" if isinstance(log, str) else "log.json"
        (tmp_path / name).write_text(log if isinstance(log, str) else json.dumps(log, indent=1))
        (tmp_path / "cases/t.yaml").unlink(missing_ok=True)
        status = main(["import", name, "--output", "cases/t.yaml"])
        out, err = capsys.readouterr()
        assert not err
        return Suite(tmp_path, status, out)

    return run


FIND = ("find", {"n": 1}, "here")
CHAT = chat(FIND)
FOUND = {"called": [{"tool": "find", "args": {"n": 1}}], "max_calls": {"find": 1}}
USE = {"type": "tool_use", "id": "c", "name": "find", "input": {"n": 1}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "here"}]}
ITEM = {"type": "function_call", "call_id": "c", "name": "find", "arguments": '{"n": 1}'}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "here"}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So"}]}


def pair(messages, upto):
    reply = {"choices": [{"message": messages[upto]}]}
    return {"request": {"model": "m", "messages": messages[:upto]}, "response": reply}


LOGS = {
    "list": CHAT,
    "messages": {"messages": CHAT},
    "another key": [{"task_id": 0, "info": {"actions": [{"name": "x"}]}, "traj": CHAT}],
    "nested": {"data": {"conversations": [{"log": CHAT}]}},
    "as text": [{"messages": json.dumps(CHAT)}],
    "an agent's run on SWE-bench": [{"instance_id": "a__b-1", "messages": CHAT}],
    "a message a line": lines(*CHAT),
    "pairs": lines(pair(CHAT, 1), pair(CHAT, 3)),
    "requests": lines(*({"model": "m", "messages": CHAT[:n]} for n in (1, 3))),
    "legacy": [
        CHAT[0],
        bot(None) | {"function_call": {"name": "find", "arguments": '{"n": 1}'}},
        {"role": "function", "name": "find", "content": "here"},
    ],
    "roles in capitals": [message | {"role": message["role"].upper()} for message in CHAT],
    "no ids": [CHAT[0], *call(*FIND, id=None)],
    "anthropic": [CHAT[0], bot([{"type": "thinking", "thinking": "hm"}, USE]), user([RESULT])],
    "responses": [CHAT[0], {"type": "reasoning", "summary": []}, ITEM, OUTPUT, SAID],
    "responses that the provider keeps": lines(
        {"request": {"input": "Where is it?"}, "response": {"id": "r", "output": [ITEM]}},
        {"input": [OUTPUT], "previous_response_id": "r", "response": {"output": [SAID]}},
    ),
}


@pytest.mark.parametrize("form", LOGS)
def test_every_form_of_a_log_gives_the_same_case(imported, form):
    suite = imported(LOGS[form])
    assert (suite.status, len(suite.cases)) == (0, 1)
    assert suite.case["id"] == "where-is-it-" + imported(CHAT).case["id"][-8:]
    assert suite.case["expect"] == FOUND
    assert suite.case["allowed_tools"] == ["find"]
    assert suite.case["tool_results"]["find"][0] == {"args": {"n": 1}, "result": "here"}
    assert "personal data" in suite.said


def test_a_repeat_passes_and_any_dropped_call_fails(imported):
    turns = [
        [("get", {"n": 1}, "a"), ("get", {"n": 1, "all": True}, "b"), ("get", {"n": 1}, "c")],
        [],
        [("get", {}, "d"), ("pay[1]", {"n": 1}, "e"), ("pay[1]", {"n": 1}, "e")],
    ]
    suite = imported([message for calls in turns for message in chat(*calls)])
    assert suite.play(*turns) == "passed"
    assert suite.results == list("abcdee")
    for number, calls in enumerate(turns):
        for at in range(len(calls)):
            fewer = [*turns[:number], calls[:at] + calls[at + 1 :], *turns[number + 1 :]]
            assert suite.play(*fewer) == "failed"
    assert suite.play([], turns[0], turns[2]) == "failed"


def test_errors_are_raised_and_other_arguments_never_reach_the_real_tool(imported):
    failed = RESULT | {"is_error": True}
    suite = imported([user("Go"), bot([USE]), user([failed]), bot([USE]), user([RESULT])])
    assert suite.play([FIND, FIND, ("find", {"n": 2})]) == "failed"
    assert suite.results[:2] == ["raised here", "here"]
    assert suite.results[2] == "raised no result was recorded for these arguments"


@pytest.mark.parametrize(
    "value",
    [
        ["no", "012", "1.10", "a #b", "", "null", " x\r\n\n", 1e22, None, True, "\x1b\x85"],
        {"no": 1, "012": 2, "": 3},
        {"$is": {"regex": "x"}},
        {"$is": 1},
        {"$raises": "x"},
        {"$sequence": [1]},
        {"$throws": "x"},
        [{"$raises": "x"}],
        [{"args": {}, "result": 1}],
        {"one_of": [1]},
        {"contains": "x"},
        {"<<": {"a": 2}},
    ],
    ids=json.dumps,
)
def test_data_survives_as_an_argument_and_as_a_result(imported, value):
    calls = [("f", {"x": value}, json.dumps(value))]
    calls += [("g", value, value)] if isinstance(value, dict) else []
    suite = imported(chat(*calls, question="012"))
    assert suite.case["input"] == "012"
    assert suite.play(calls) == "passed"
    for result in suite.results:
        assert (json.loads(result) if isinstance(result, str) else result) == value
    assert suite.play([("f", {"x": "x"}), *calls[1:]]) == "failed"


@pytest.mark.parametrize("text", ['{"v": 1.10}', "1.10", "no", "", '{"v": NaN}'])
def test_a_result_that_data_would_change_stays_text(imported, text):
    suite = imported(chat(("f", {"x": float("nan")}, text)))
    assert suite.play([("f", {"x": float("nan")})]) == "passed"
    assert suite.results == [text]


def test_data_that_a_case_file_cannot_hold_is_named_and_the_file_runs(imported):
    deep = "[" * 55 + "]" * 55
    calls = [("f", {"n": 1, "ops": json.loads(deep)}, deep)]
    suite = imported(chat(*calls))
    assert (suite.play(calls), suite.results) == ("passed", [deep])
    assert "an argument of f" in suite.said


def test_secrets_go_and_the_case_can_still_pass(imported, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment")
    args = {"user": "ann", "password": "sunshine", "pin": 1234, "url": f"/a?t={TOKEN}", "key": "k"}
    result = json.dumps({"accessToken": "abc-123-def", "page_token": "page-2-of-it"})
    question = "I use sunshine, from-the-environment and api_key=x9y8z7w6. \ud83d"
    suite = imported(chat(("login", args, result), question=question))
    for secret in ("sunshine", "1234", TOKEN, "abc-123", "from-the-env", "x9y8z7w6"):
        assert secret not in suite.text + suite.said
    assert "secrets became [redacted]" in suite.said
    for url in (args["url"], "/a?t=[redacted]"):
        assert suite.play([("login", args | {"url": url})]) == "passed"
        assert suite.results == [{"accessToken": "[redacted]", "page_token": "page-2-of-it"}]
    for wrong in ({"url": "/b?t=1"}, {"key": "other"}):
        assert suite.play([("login", args | wrong)]) == "failed"


def test_prose_may_be_worded_anew_but_a_query_may_not(imported):
    note = "The customer wants a refund, and I could not find the order that they named."
    query = "SELECT a, b FROM orders WHERE id = 1 AND state = 'open' ORDER BY a. b"
    suite = imported(chat(("hand", {"note": note, "query": query})))
    assert suite.play([("hand", {"note": "Refund.", "query": query})]) == "passed"
    assert suite.play([("hand", {"note": note, "query": "SELECT 1"})]) == "failed"
    assert "whole sentences" in suite.said


def test_only_schemas_that_accept_the_calls_are_declared(imported):
    def tool(name, **schema):
        return {"name": name, "input_schema": {"type": "object", "properties": {"n": schema}}}

    tools = [tool("find", type="integer"), tool("text", type="string"), tool("odd", typo=1)]
    calls = [FIND, ("text", {"n": 1}), ("odd", {"n": 1})]
    suite = imported({"messages": chat(*calls), "tools": [*tools, tool("unused")]})
    assert [*suite.case["tools"]] == ["find"]
    assert "text is not under tools" in suite.said
    assert suite.play(calls) == "passed"


def test_a_default_does_not_send_a_call_to_another_calls_result(imported):
    schema = {"type": "object", "properties": {"all": {"default": False}}}
    calls = [("f", {}, "a"), ("f", {"all": False}, "b")]
    suite = imported({"messages": chat(*calls), "functions": [{"name": "f", "parameters": schema}]})
    assert (suite.play(calls), suite.results) == ("passed", ["a", "b"])


def test_a_conversation_with_no_call_checks_its_answers(imported):
    suite = imported([user("When?"), bot("1. It ships on 2024-05-20, as order A7.")])
    assert suite.case["expect"] == {"contains": ["2024-05-20", "A7"], "max_calls": 0}
    assert [suite.play(answer=a) for a in ("A7: 2024-05-20", "Soon")] == ["passed", "failed"]
    suite = imported([user("Thanks"), bot("You are very welcome.")])
    assert "NOT CONVERTED  the answers" in suite.said
    assert [suite.play(answer=a) for a in ("Bye", "")] == ["passed", "failed"]


def test_all_that_is_lost_is_named(imported):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "system", "content": "Be kind."},
        bot("Welcome!"),
        user([{"type": "text", "text": "Look"}, image]),
        user("at this"),
        {"type": "web_search_call", "id": "w", "action": {"query": "q"}},
        *call("broken", "{"),
        call("find", {})[0],
        {"role": "narrator", "content": "Later"},
        user("Bye"),
    ]
    others = [{"event": "start"}, [user("Hi")], [{"role": "user", "parts": [{"text": "Hi"}]}]]
    suite = imported(lines(messages, *others) + '{"messages": [{"ro')
    assert (suite.status, suite.turns) == (1, [("Look\n\nat this", ["find"])])
    assert suite.case["allowed_tools"] == ["broken", "find", "web_search"]
    for words in (
        *("before the user's first", "an image", "calls of web_search"),
        *("a call of broken", "a result of find", '"narrator"', "the user's last message"),
        *("no messages: log.jsonl:2", "answered: log.jsonl:3", "Anthropic's: log.jsonl:4"),
        "not valid JSON: log.jsonl:5",
    ):
        assert words in suite.said
        assert words in suite.text


def test_the_system_prompt_is_named_but_is_no_loss(imported):
    suite = imported([{"role": "system", "content": "Be kind."}, *CHAT])
    assert (suite.status, "note: the system prompt is left out" in suite.said) == (0, True)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (bot([{"type": "tool-call", "toolName": "f"}]), 'the type "tool-call"'),
        ({"role": "assistant", "parts": [{"type": "function_call"}]}, 'the type "function_call"'),
        (user([{"type": "search_result"}, {"type": "text", "text": "Q"}]), '"search_result"'),
        (bot("") | {"toolCalls": [{"name": "f"}]}, 'the calls under "toolCalls"'),
        ({"role": "tool", "tool_call_id": "other", "content": "x"}, "result with no call"),
        (user(""), "a message of the user's with no text"),
        ({"role": "user", "parts": []}, "a message of the user's with no text"),
    ],
)
def test_a_message_that_is_read_in_part_is_named(imported, message, words):
    suite = imported([*CHAT, message, bot("So.")])
    assert (suite.status, words in suite.said) == (1, True)


@pytest.mark.parametrize(
    "reply", ['data: {"choices": []}\n\n', '{"choices": [{"mess', {"error": {}}, [{"choices": []}]]
)
def test_a_reply_that_cannot_be_read_is_named_and_is_no_answer(imported, reply):
    suite = imported(lines(pair(CHAT, 1), pair(CHAT, 3) | {"response": reply}))
    assert (suite.status, "a stream or an error: log.jsonl:2" in suite.said) == (1, True)


def test_a_log_that_gives_no_case_says_why(tmp_path, capsys):
    (tmp_path / "t.json").write_text(json.dumps([user("Hi") | {"role": "customer"}, bot("Hello")]))
    assert main(["import", str(tmp_path / "t.json"), "--output", str(tmp_path)]) == 4
    assert 'the role "customer"' in capsys.readouterr().err


def test_a_further_call_fails(imported):
    suite = imported([user("Cancel it"), bot("Are you sure?"), *chat(FIND, question="Yes")])
    assert suite.play([], [FIND]) == "passed"
    assert suite.play([FIND], [FIND]) == suite.play([], [FIND, ("find", {"n": 2})]) == "failed"


def test_neither_an_echo_nor_the_opposite_answer_passes(imported):
    suite = imported([user("Is order 1142 late?"), bot("No, order 1142 comes on May 20.")])
    assert suite.play(answer="Is order 1142 late?") == "failed"
    suite = imported([user("Is it safe?"), bot("safe")])
    assert [suite.play(answer=a) for a in ("safe\n", "unsafe")] == ["passed", "failed"]


@pytest.mark.parametrize(
    "value",
    [
        {"passwords": ["s3cr3tive"]},
        {"credentials": {"user": "ann", "key": "s3cr3tive"}},
        {"headers": [{"name": "Authorization", "value": "Token s3cr3tive"}]},
        {"SecretString": "s3cr3tive"},
        {"github_token": "s3cr3tive"},
        '{"db_pass": "secretive"}',
        '{"pin": "8731"}',
        "Error: {'password': 'very secretive'}",
        "**Password:** s3cr3tive",
        "my PIN is 8731.",
        "DB_PASS=s3cr3tive run",
        "SHOP_TOKEN=s3cr3tive run",
        "mysql --password s3cr3tive shop",
        "curl -s -u ann:s3cr3tive /orders",
        "/maps?q=a&key=s3cr3tive",
        "Cookie: sid=s3cr3tive; a=b",
    ],
    ids=str,
)
def test_a_secret_is_known_by_its_name_in_any_form(imported, value):
    calls = [("f", {"x": value}, json.dumps({"y": value}))]
    suite = imported(chat(*calls))
    assert not any(secret in suite.text for secret in ("s3cr3tive", "secretive", "8731"))
    assert suite.play(calls) == "passed"


def test_a_key_that_the_prompt_gives_is_a_secret(imported):
    prompt = {"role": "system", "content": "Use this api key: s3cr3tive"}
    assert "s3cr3tive" not in imported([prompt, *chat(("f", {"k": "s3cr3tive"}))]).text


def test_an_ordinary_value_under_a_name_with_two_meanings_is_still_checked(imported):
    args = {"token": "ethereum", "pin": 13, "pass": 2, "pwd": "/shop", "boarding_pass": "BP1234"}
    assert imported(chat(("f", args))).case["expect"]["called"] == [{"tool": "f", "args": args}]


def test_prose_within_an_argument_may_be_worded_anew(imported):
    def mail(text, to="ann"):
        return [("send", {"mail": {"to": to, "body": text, "notes": [text]}})]

    suite = imported(chat(*mail("The order has been shipped, and it will arrive early on Monday.")))
    assert [suite.play(mail("Shipped.", to)) for to in ("ann", "bob")] == ["passed", "failed"]
    assert "whole sentences" in suite.said


def test_a_malformed_record_does_not_stop_the_others(imported):
    suite = imported(lines([CHAT[0], ITEM | {"name": ["find"]}], CHAT))
    assert len(suite.cases) == 1
    assert "Anthropic's: log.jsonl:1" in suite.said


def test_ids_depend_on_content_alone(imported):
    logs = [CHAT, chat(("find", {"n": 2})), chat(question="Other")]
    ids = [case["id"] for case in imported(logs).cases]
    again = imported([*logs[::-1], CHAT])
    assert [case["id"] for case in again.cases] == ids[::-1]
    assert len(set(ids)) == 3
    assert "log.json#4: repeats an earlier conversation" in again.said


def test_records_of_one_session_are_one_case(imported):
    ids = {"session_id": "s", "trace_id": "t"}
    suite = imported([ids | {"messages": CHAT}, ids | {"messages": chat(FIND, question="And?")}])
    assert suite.turns == [("Where is it?", ["find"]), ("And?", ["find"])]
    assert suite.case["metadata"] == {
        "source": "log.json#1",
        "trace_id": "t",
        "conversation_id": "s",
    }


def test_interleaved_calls_are_sorted_into_their_conversations(imported):
    other = chat(("pay", {}), question="Pay")
    suite = imported(lines(pair(CHAT, 1), pair(other, 1), pair(other, 3), pair(CHAT, 3)))
    assert [case["allowed_tools"] for case in suite.cases] == [["find"], ["pay"]]


@pytest.mark.parametrize(
    "row",
    [
        {"input": CHAT, "equals": "x"},
        {"input": CHAT, "model": "m", "equals": "x"},
        {"Input": "q", "metadata": {"messages": CHAT}},
        {"turns": [{"input": {"$messages": CHAT}}]},
        {"vars": {"messages": CHAT}},
        {"prompts": [CHAT]},
        {"cases": [{"inputs": CHAT}]},
        {"instance_id": "a", "problem_statement": "b", "messages": CHAT},
    ],
)
def test_tests_and_tables_that_hold_messages_are_not_logs(tmp_path, row):
    (tmp_path / "t.jsonl").write_text(lines(row))
    assert transcripts.convert(tmp_path / "t.jsonl", "t") is None


def test_a_document_that_is_cut_off_is_not_imported_in_part(tmp_path, capsys):
    (tmp_path / "t.json").write_text(json.dumps([CHAT, CHAT], indent=1)[:-30])
    assert main(["import", str(tmp_path / "t.json"), "--output", str(tmp_path)]) == 4
    assert "not valid JSON" in capsys.readouterr().err


def span(id, attributes, parent=0, trace=1, **more):
    """Its id is also its time."""
    typed = [
        {"key": key, "value": {"stringValue": v if isinstance(v, str) else json.dumps(v)}}
        for key, v in attributes.items()
    ]
    ids = {"traceId": f"{trace:032x}", "spanId": f"{id:016x}", "parentSpanId": f"{parent:016x}"}
    return ids | {"startTimeUnixNano": str(id), "attributes": typed} | more


def export(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans[::-1]}]}]}


def in_parts(message):
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": "c", "response": message["content"]}]
    else:
        parts = [
            {"type": "tool_call", "id": "c"} | c["function"] for c in message.get("tool_calls", ())
        ]
    return {
        "role": message["role"],
        "parts": parts or [{"type": "text", "content": message["content"]}],
    }


def genai(*messages, prompt="Help.", session=""):
    *asked, reply = map(in_parts, messages)
    return {
        "gen_ai.request.model": "m",
        "gen_ai.system_instructions": prompt,
        "gen_ai.input.messages": asked,
        "gen_ai.output.messages": [reply],
    } | ({"gen_ai.conversation.id": session} if session else {})


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value} if value else {}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in flat(f"{prefix}.{key}", item).items()}


def inference(*messages):
    *asked, reply = (
        {"message": m | {"tool_calls": [{"tool_call": c} for c in m.get("tool_calls", ())]}}
        for m in messages
    )
    said = flat("llm.input_messages", asked) | flat("llm.output_messages", [reply])
    return {"openinference.span.kind": "LLM"} | said


def bodies(*messages):
    request, reply = pair(messages, len(messages) - 1).values()
    return {"openinference.span.kind": "LLM", "input.value": request, "output.value": reply}


def langchain(*messages):
    kinds = {"user": "human", "assistant": "ai", "tool": "tool"}
    calls = [{"id": "c", "name": "find", "args": {"n": 1}}]
    *asked, reply = (
        {
            "kwargs": m
            | {"role": None, "type": kinds[m["role"]], "tool_calls": calls * ("tool_calls" in m)}
        }
        for m in messages
    )
    given = {
        "input.value": {"messages": [asked]},
        "output.value": {"generations": [[{"message": reply}]]},
    }
    return {"openinference.span.kind": "LLM"} | given


def indexed(*messages):
    return flat("gen_ai.prompt", [*messages[:-1]]) | flat("gen_ai.completion", [messages[-1]])


def events(*messages):
    *asked, reply = messages
    listed = [m | {"event.name": f"gen_ai.{m['role']}.message"} for m in asked]
    listed.append({"event.name": "gen_ai.choice", "message": reply})
    return {"gen_ai.system": "openai", "events": listed}


def tool(name="find", result="here"):
    given = {"name": name, "call.arguments": '{"n": 1}', "call.result": result}
    return {"gen_ai.operation.name": "execute_tool"} | flat("gen_ai.tool", given)


TWO = [*CHAT, *chat(FIND, question="And now?")]
TURNS = [("Where is it?", ["find"]), ("And now?", ["find"])]


@pytest.mark.parametrize("form", [genai, inference, bodies, langchain, indexed, events])
def test_a_conversation_over_several_traces_counts_each_call_once(imported, form):
    spans = [span(n, form(*TWO[:n]), trace=1 + (n > 4)) for n in (2, 4, 6, 8)]
    spans += [span(3, tool()), span(7, tool(), trace=2)]
    suite = imported(lines(export(*spans[:3]), export(*spans[2:])))
    assert (len(suite.cases), suite.turns) == (1, TURNS)
    assert suite.case["metadata"] == {"trace_id": f"{1:032x}", "later_trace_ids": [f"{2:032x}"]}
    assert (suite.play([FIND], [FIND]), suite.results) == ("passed", ["here", "here"])


def test_ids_in_base64_become_hex(imported):
    one = span(1, genai(*CHAT)) | {"traceId": base64.b64encode(bytes(range(16))).decode()}
    assert imported(export(one)).case["metadata"] == {"trace_id": bytes(range(16)).hex()}


@pytest.mark.parametrize("start", [3, 4], ids=["cut history", "no history"])
def test_a_session_joins_turns_that_do_not_repeat_the_history(imported, start):
    suite = imported(
        export(
            span(1, genai(*CHAT, session="s")),
            span(2, genai(user("Hi"), bot("Hello"), session="other"), trace=2),
            span(3, genai(*TWO[start:6], session="s"), trace=3),
        )
    )
    assert (len(suite.cases), suite.turns) == (2, TURNS)


def test_a_tools_span_gives_the_failure_and_a_call_that_no_model_asked_for(imported):
    failed = span(2, tool(result="down"), status={"code": 2})
    suite = imported(export(span(1, genai(*CHAT[:2])), failed, span(3, tool("log", "kept"))))
    assert suite.play([FIND, ("log", {"n": 1})]) == "passed"
    assert suite.results == ["raised down", "kept"]
    assert suite.play([FIND]) == "failed"


def test_a_call_whose_reply_is_missing_counts_once(imported):
    suite = imported(export(span(2, tool()), span(3, genai(*CHAT))))
    assert suite.case["expect"] == FOUND


@pytest.mark.parametrize("parent", [2, 0], ids=["in the tool's span", "with no tool's span"])
def test_a_sub_agent_is_left_to_its_tools_pin(imported, parent):
    inner = genai(*chat(("read", {}), question="Research it"), prompt="Dig.")
    spans = [
        span(1, genai(*CHAT[:2])),
        span(2, tool()),
        span(3, inner, parent),
        span(4, genai(*CHAT)),
    ]
    suite = imported(export(*spans))
    assert (len(suite.cases), suite.turns) == (1, TURNS[:1])
    assert "sub-agent" in suite.said


def test_other_agents_give_their_calls_but_not_their_prompts(imported):
    guard = genai(user("Is this safe? Where is it?"), bot("yes"), prompt="Guard.")
    writer = genai(*chat(("save", {}), question="Write it up")[:2], prompt="Write.")
    suite = imported(export(span(1, guard), span(2, genai(*CHAT)), span(3, writer)))
    assert (len(suite.cases), suite.turns) == (1, [("Where is it?", ["find", "save"])])
    assert "the prompt of another agent" in suite.said


def test_a_title_for_a_session_is_not_a_turn(imported):
    title = genai(user("Name this: Where is it?"), bot("Search"), prompt="Title.", session="s")
    suite = imported(export(span(1, genai(*CHAT, session="s")), span(2, title, trace=2)))
    assert (len(suite.cases), suite.turns) == (1, TURNS[:1])


def test_one_trace_may_hold_many_conversations(imported):
    suite = imported(export(*(span(n, genai(*chat(FIND, question=f"Q{n}"))) for n in (1, 2))))
    assert [case["input"] for case in suite.cases] == ["Q1", "Q2"]


def test_plumbing_and_a_second_span_of_one_model_call_are_ignored(imported):
    retry = [bot("?"), user("Bad answer\n\nFix the errors and try again.")]
    said = [*CHAT[:3], *retry, call("final_result", {"text": "There."})[0]]
    suite = imported(export(span(1, genai(*said)), span(2, inference(*said), parent=1)))
    assert (len(suite.cases), suite.turns) == (1, TURNS[:1])
    assert "final_result" not in suite.text


def test_an_agents_span_stands_in_for_model_calls(imported):
    agent = {
        "openinference.span.kind": "AGENT",
        "input.value": "Where is it?",
        "output.value": "So",
    }
    assert imported(export(span(1, agent), span(2, tool(), parent=1))).turns == TURNS[:1]


def test_traces_that_cannot_be_read_are_named(imported):
    spans = [
        span(1, inference(*CHAT), droppedAttributesCount=3),
        span(2, inference(user("__REDACTED__"), bot("__REDACTED__")), trace=2),
        span(3, {"http.route": "/health"}, trace=3),
        span(4, {"gen_ai.input.messages": '[{"role": "us'}, trace=4),
    ]
    said = imported(lines(export(*spans), {"resourceLogs": []}, export({"name": "no ids"}))).said
    for words in (
        *("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", f"record their content): {2:032x}"),
        *(f"OpenInference attributes: {3:032x}", f"may have cut them): {4:032x}"),
        *("logs or metrics: log.jsonl:2", "OTLP JSON: log.jsonl:3"),
    ):
        assert words in said
