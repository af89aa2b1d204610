"""A watched attempt, in the order in which it happened."""

import json
import textwrap

from report_support import HOSTILE, assert_inert, assert_plain_markdown, result, store

from pytest_agentsuite.records.result import ModelCall, ToolCall, Turn
from pytest_agentsuite.redact import Redactor
from pytest_agentsuite.reports import failure, markdown
from pytest_agentsuite.reports.html import cases
from pytest_agentsuite.runner.finalize import finalize
from pytest_agentsuite.storage.formats import encode_row, result_from


def asked(before, prompt=None, user=None, model="small", **reply):
    messages = [{"role": "user", "content": user}] if user else []
    return ModelCall("api", model, before, 0.1, prompt, messages, **reply)


def failed(model_calls, tool_calls, **more):
    attempt = {"model_calls": model_calls, "tool_calls": tool_calls, "versions": []}
    return result("a", "failed", attempt=attempt | more)


def shown(one):
    stored = result_from(json.loads(encode_row(one)))
    return textwrap.dedent(" " * 10 + failure.explain(stored).partition("\ntranscript")[2])


def test_it_reads_in_order():
    calls = [
        ToolCall("warm_up", result="ok"),
        ToolCall("look", {"order": 7}, "shipped", pinned=True),
        ToolCall("ask_billing", result="paid"),
        ToolCall("before_asking", result=1),
        ToolCall("refund", {"order": 7}, denied=True, executed=False),
    ]
    model_calls = [
        asked(1, "Be kind.\n" * 200, "Where is 7?", error="HTTP 429: slow down"),
        asked(1),
        asked(3, "You do billing.", "Is 7 paid?", "big", text="Yes."),
        asked(3, "Be kind.\n" * 200, text="It has shipped."),
        asked(4, user="Refund it.", text="At once.", turn=2),
    ]
    turns = [Turn("Where is 7?", "It has shipped.", 3), Turn("Refund it.", None, 2)]
    assert shown(failed(model_calls, calls, turns=turns)).splitlines() == [
        "── turn 1 ──",
        "user    Where is 7?",
        "tool    1. warm_up() → ok",
        f"system  {'Be kind. ' * 9}Be kind.… (1,800 characters)",
        "model   [small] ERROR HTTP 429: slow down",
        "model   [2 tool calls]",
        "tool    2. look(order=7) PINNED → shipped",
        "tool    3. ask_billing() → paid",
        "system  You do billing.",
        "user    Is 7 paid?",
        "model   [big] Yes.",
        f"system  [again] {'Be kind. ' * 4}Be …",
        "agent   [small] It has shipped.",
        "── turn 2 ──",
        "user    Refund it.",
        "tool    4. before_asking() → 1",
        "model   At once.",
        "tool    5. refund(order=7) DENIED",
        "agent   [no answer]",
    ]


def test_a_long_one_keeps_its_ends_and_what_went_wrong():
    calls = [ToolCall(f"t{n}", denied=n == 60, executed=n != 60) for n in range(100)]
    model_calls = [asked(n, error="HTTP 500" if n == 30 else None) for n in range(100)]
    text = shown(failed(model_calls, calls))
    assert [p for p in ("t0(", "ERROR HTTP 500", "t60() DENIED", "t99(") if p not in text] == []
    assert (len(text.splitlines()), text.count(" more …")) == (45, 3)


def test_the_traceback_is_shown_unless_our_refusal_caused_it():
    for denied in (False, True):
        one = failed([asked(0)], [ToolCall("t", denied=denied)], detail="Traceback")
        assert ("Traceback" in failure.explain(one)) != denied


def test_a_call_that_was_held_back_with_a_denied_one_has_no_result(tmp_path):
    one = failed([asked(0)], [ToolCall("look", executed=False)])
    view = store(tmp_path, [one])
    assert "look() (not run)" in shown(one)
    assert "not run" in "".join(cases.evidence(view, view.deltas))


def test_calls_that_are_unknown_or_absent():
    assert shown(failed([asked(2, "", text="Hi.")], None)) == "model   [small] Hi."
    assert "tool calls  none" in failure.explain(failed([], []))


def test_every_text_is_inert_and_redacted(tmp_path):
    secret = "planted-secret-0123456789"
    text = f"{secret} {HOSTILE}"
    model_calls = [asked(0, text, text, text, text=text), asked(1, error=text)]
    one = failed(model_calls, [ToolCall("t", {"a": text}, text, pinned=True)], output=HOSTILE)
    view = store(tmp_path, [finalize(one, None, Redactor([secret]), None)])
    assert_inert(failure.explain(one))
    assert_plain_markdown(page := markdown.render(view))
    [evidence] = cases.evidence(view, view.deltas)
    assert ("transcript" in page, "<" in evidence) == (True, False)
    assert "planted-secret" not in page + evidence
    kinds = [event["kind"] for event in json.loads(evidence)["transcript"]]
    assert kinds == ["system", "user", "model", "tool", "error"]
