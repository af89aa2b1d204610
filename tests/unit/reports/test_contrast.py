"""A regression beside its transcript: what was edited, and where the two attempts part."""

import pytest
from report_support import result

from pytest_agentsuite.records.result import ModelCall, ToolCall, Turn
from pytest_agentsuite.records.tape import SCRUBBED, Head, Tape, Taped
from pytest_agentsuite.reports.contrast import contrast
from pytest_agentsuite.reports.diffs import written
from pytest_agentsuite.reports.edits import of_tapes

LOOK = ToolCall("look", {"order": 7}, "shipped")


def compared(before, now):
    return contrast(result("a", "failed", attempt=now), result("a", attempt=before), [], None)


def steps(before, now):
    return [[step.words, *written(step.lines)] for step in compared(before, now).steps]


def head(prompt="Be kind.", tools=(), model="m", **parameters):
    return Head("openai-chat", model, [prompt], list(tools), parameters)


def tool(name, description="Does it.", kind="integer"):
    schema = {"properties": {"order": {"type": kind}}}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": schema},
    }


def tape(*heads, day="2026-01-05", calls=()):
    return Tape("agent", 1, [day], list(heads), list(calls))


def edits(old, new):
    found = of_tapes("bot", old, new)
    return {e.name: [line for line in written(e.lines) if line[0] in "-+"] for e in found}


def watched(*, asked="Where is 7?", sent="shipped", reply="said", call=LOOK, prompt="Be kind."):
    calls = [
        Taped(0, [{"role": "user", "content": asked}], {}, gist="looks"),
        Taped(0, [{"role": "tool", "content": sent}], {}, kept=1, gist=reply),
    ]
    return {
        "tapes": [tape(head(prompt), calls=calls)],
        "model_calls": [ModelCall("openai-chat", "m", before, 0, None, []) for before in (0, 1)],
        "tool_calls": [call],
        "output": reply,
    }


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([], ["tool call 1 is missing", "- look(order=7)", "+ (it answered)"]),
        ([LOOK, ToolCall("pay")], ["tool call 2 is new", "- (it answered)", "+ pay()"]),
        ([ToolCall("pay")], ["tool call 1 is to another tool", "- look(order=7)", "+ pay()"]),
        (
            [ToolCall("look", {"order": "7"})],
            ["tool call 1 has other arguments", "- look(order=7)", '+ look(order="7")'],
        ),
        (
            [ToolCall("look", {"order": 7}, error="down")],
            ["tool call 1, look(order=7), has another result", "- shipped", "+ raised down"],
        ),
    ],
)
def test_the_first_call_that_differs(calls, expected):
    assert steps({"tool_calls": [LOOK]}, {"tool_calls": calls}) == [expected]


def test_arguments_are_shown_where_they_differ_and_their_order_is_no_difference():
    def call(end, order=1):
        args = [("path", "a"), ("text", "the same words " * 400 + end)]
        return {"tool_calls": [ToolCall("write", dict(args[::order]))]}

    [[_, old, new]] = steps(call("left"), call("right", -1))
    assert (old[-19:], new[-20:]) == ('me words [-left-]")', 'me words {+right+}")')
    assert steps(call("left"), call("left", -1)) == []


def test_a_changed_result_is_followed_by_what_the_agent_then_did():
    now = {"tool_calls": [ToolCall("look", {"order": 7}, "lost"), ToolCall("pay")]}
    first, then = steps({"tool_calls": [LOOK]}, now)
    assert (first[1:], then[0]) == (["- shipped", "+ lost"], "tool call 2 is new")


def test_an_earlier_turns_answer_comes_before_later_calls():
    def talk(first, last):
        return {"turns": [Turn("hi", first, 1), Turn("go", "ok", 1)], "tool_calls": [LOOK, last]}

    found = steps(talk("Which?", LOOK), talk("No.", ToolCall("pay")))
    assert found == [
        ["the answer in turn 1 differs", "- Which?", "+ No."],
        ["in turn 2, tool call 2 is to another tool", "- look(order=7)", "+ pay()"],
    ]


def test_calls_that_one_side_could_not_see_are_not_compared():
    assert steps({"tool_calls": None}, {"tool_calls": [LOOK]}) == []


def test_a_message_of_the_agents_is_found_although_the_prompt_changed_too():
    [[words, *lines]] = steps(watched(), watched(asked="Where is 8?", prompt="Be rude."))
    assert words == "in model call 1, the user's message differs"
    assert lines == ["- Where is 7?", "+ Where is 8?"]


def test_a_result_that_differs_only_in_scrubbed_text_is_no_step():
    before, now = (
        watched(sent=f"at {SCRUBBED}", call=ToolCall("look", {}, f"at {time}"), reply=time)
        for time in ("10:00", "11:30")
    )
    assert steps(before, now) == []


def test_the_model_is_named_only_if_it_was_sent_the_same():
    assert "went another way by itself" in compared(watched(), watched(reply="no")).remark
    lost = {"sent": "lost", "call": ToolCall("look", {"order": 7}, "lost")}
    for change in ({"prompt": "Be rude."}, {"asked": "Hello"}, lost):
        assert compared(watched(), watched(reply="no", **change)).remark == ""
    assert "the agent's own code" in compared(watched(), watched() | {"output": "cut"}).remark
    assert "the same as before" in compared(watched(), watched()).remark


def test_each_part_of_a_head_has_its_own_diff():
    old = head(tools=[tool("look"), tool("pay"), tool("gone")], temperature=0)
    tools = [tool("look", "Finds it."), tool("pay", kind="string")]
    found = edits(tape(old), tape(head(tools=tools, model="n", temperature=1)))
    assert found.pop("tool gone (removed)")[0] == "- description: Does it."
    assert found == {
        "model": ["- m", "+ n"],
        "parameters": ["- temperature: 0", "+ temperature: 1"],
        "tool look": ["- description: Does it.", "+ description: Finds it."],
        "tool pay": [
            '- parameters.properties.order.type: "integer"',
            '+ parameters.properties.order.type: "string"',
        ],
    }


def test_the_day_and_the_providers_ids_are_no_edit():
    old = tape(head("Today is 2026-01-05.", previous_response_id="a"))
    new = tape(head("Today is 2026-02-09.", previous_response_id="b"), day="2026-02-09")
    assert edits(old, new) == {}


def test_scrubbed_text_keeps_its_mark_and_is_no_edit():
    old, new = (tape(head(f"Request ⟨scrubbed⟩: be {how}.")) for how in ("kind", "rude"))
    assert edits(old, new)["prompt"][1] == "+ Request ⟨scrubbed⟩: be rude."
    assert edits(old, tape(head("Request : be kind."))) == {}


def test_a_sub_agent_is_compared_with_itself_only():
    triage, billing = head("Route the question."), head("You explain invoices.", [tool("bill")])
    refunds = head("You pay orders back.\nAsk first.", [tool("pay")])
    edited = head("You pay orders back.\nNever ask.", [tool("pay")])
    handed = [[Taped(0, [], {}, gist=to), Taped(1, [], {})] for to in ("billing", "refunds")]
    assert (
        edits(tape(triage, billing, calls=handed[0]), tape(triage, refunds, calls=handed[1])) == {}
    )
    found = edits(tape(triage, refunds), tape(triage, billing, edited))
    assert found == {"prompt": ["- Ask first.", "+ Never ask."]}
    assert list(edits(tape(triage, billing), tape(head("All new words"), billing))) == ["prompt"]
