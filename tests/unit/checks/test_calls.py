"""Checks on tool calls pass only on evidence, and give the same verdict on a regrade."""

import itertools
import random

import pytest
from inprocess import play
from regrading import regraded

from pytest_agentsuite import Reply, limits
from pytest_agentsuite.agents.reply import read_answer
from pytest_agentsuite.checks import calls
from pytest_agentsuite.checks.call_matching import Interleaving, unserved
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.reports.failure import explain


def verdict(root, check, reported, served=(), pins=None):
    def agent(task):
        for name in served:
            task.call(name, n=1)
        return Reply("ok", reported)

    pins = pins or dict.fromkeys(served, "pinned")
    case = {"input": "x", "allowed_tools": "*", "tool_results": pins, "expect": check}
    result = play(root, case, agent)
    assert regraded(root, result).brief.reason == result.brief.reason
    return result.brief.outcome


def add(sku=None, **more):
    return {"tool": "add", "args": {"sku": sku} if sku else {}, **more}


A, B = add("A"), add("B")


@pytest.mark.parametrize(
    ("wanted", "made", "outcome"),
    [
        (["add", "add"], [A], "failed"),
        (["add", A], [A], "failed"),
        (["a*", "*d"], [A], "failed"),
        (["add", A], [A, B], "passed"),
        ([A, A], [A, B], "failed"),
        ([add("A", times=2), "add"], [A, A], "failed"),
        ([add("A", times=2), "add"], [A, A, B], "passed"),
        ([add("A", times=1), add("A", times=1)], [A], "failed"),
        ([add(times=2), A], [B, A], "passed"),
        ([add(times=2), A], [B, A, B], "failed"),
        ([add(times=2), A, A], [B, A], "failed"),
        ([add("B", times=0), "add"], [A], "passed"),
        ([A, "add"], [A, "add"], "passed"),
        ([A, B], [A, "add"], "error"),
        ([A, B], ["add"], "failed"),
        ([add("A", times=1)], [A, "add"], "error"),
        ([add("A", times=1)], [A, A, "add"], "failed"),
    ],
    ids=str,
)
def test_entries_and_calls_pair_one_to_one(root, wanted, made, outcome):
    assert verdict(root, {"called": wanted}, made) == outcome


def test_the_pairing_agrees_with_trying_every_way():
    rng = random.Random(0)
    for _ in range(1000):
        kinds = [rng.sample(range(5), rng.randint(1, 3)) for _ in range(4)]
        fitting = rng.choices(kinds, k=rng.randint(1, 5))
        exists = any(len(set(way)) == len(way) for way in itertools.product(*fitting))
        assert (unserved(fitting, [1] * len(fitting)) is None) == exists


def test_the_order_agrees_with_trying_every_interleaving():
    rng = random.Random(0)
    for _ in range(1500):
        served, own = (rng.choices("abc", k=rng.randint(0, 4)) for _ in range(2))
        ends = [sorted(rng.randint(0, len(served)) for _ in own) for _ in range(2)]
        windows = [sorted(pair) for pair in zip(*ends, strict=True)]
        wanted = rng.choices("abc", k=rng.randint(1, 4))
        reached = []
        for places in itertools.product(*(range(low, high + 1) for low, high in windows)):
            if list(places) == sorted(places):
                merged = list(served)
                for name, place in reversed(list(zip(own, places, strict=True))):
                    merged.insert(place, name)
                rest = iter(merged)
                reached.append(sum(name in rest for name in wanted))
        listed = [ToolCall(name, start=0) for name in served]
        for name, (low, high) in reversed(list(zip(own, windows, strict=True))):
            listed.insert(high, ToolCall(name, maybe_earlier=high - low))
        steps = [
            [[i for i, name in enumerate(names) if name == want] for names in (served, own)]
            for want in wanted
        ]
        orders = Interleaving(listed)
        assert orders.best(steps) == max(reached)
        assert orders.always(steps) == (min(reached) == len(wanted))


def ours(name):
    return {"tool": name, "args": {"n": 1.0}}


@pytest.mark.parametrize(
    ("wanted", "served", "reported", "outcome"),
    [
        ("s o", "s", ["o"], "error"),
        ("o s", "s", ["o"], "error"),
        ("s t", "s t", ["o"], "passed"),
        ("o p", "s", ["o", "p"], "passed"),
        ("p o", "s", ["o", "p"], "failed"),
        ("t o s", "s t", ["o"], "failed"),
        ("s o", "s", [ours("s"), "o"], "passed"),
        ("s o", "s", ["o", ours("s")], "failed"),
        ("s o", "s", ["s", "o"], "passed"),
        ("s o", "s t", [ours("t"), "o"], "passed"),
        ("s o", "s t", ["o", ours("t")], "error"),
        ("s o", "t s", [ours("s"), ours("t"), "o"], "passed"),
    ],
    ids=str,
)
def test_an_unknown_order_is_an_error_only_if_it_decides(root, wanted, served, reported, outcome):
    assert verdict(root, {"order": wanted.split()}, reported, served.split()) == outcome


def test_turns_put_calls_in_order(root):
    def agent(task):
        if task.input != "own":
            task.call(task.input)
        return Reply("ok", ["o"] if task.input != "s" else [])

    case = """
        allowed_tools: "*"
        tool_results: {s: x, t: x}
        turns: [{input: s}, {input: t, expect: {order: [t, o]}}, {input: own}]
        expect: [{order: [s, o, o]}, {order: [o, s]}]
    """
    result = play(root, case, agent)
    for graded in (result, regraded(root, result)):
        assert [check.outcome for check in graded.shown.checks] == ["error", "passed", "failed"]


ARGS, TEXT = {"order": 7}, '{"order": 7}'


@pytest.mark.parametrize(
    "reported",
    [
        {"id": "1", "type": "function", "function": {"name": "t", "arguments": TEXT}, "result": 5},
        {"type": "mcp_call", "name": "t", "arguments": TEXT, "output": 5, "error": None},
        {"type": "tool_use", "name": "t", "input": ARGS, "content": 5},
        {"functionCall": {"name": "t", "args": ARGS}, "response": 5},
        {"tool": "t", "tool_input": ARGS, "log": "", "observation": 5},
        {"tool_name": "t", "args": TEXT, "part_kind": "tool-call", "content": 5},
        {"toolName": "t", "toolCallId": "1", "input": ARGS, "output": 5},
        {"name": "t", "args": [], "kwargs": ARGS, "result": 5},
        {"name": "t", "input_parameters": ARGS, "output": 5},
        {"toolUse": {"toolUseId": "1", "name": "t", "input": ARGS}, "result": 5},
    ],
    ids=lambda call: ",".join(call),
)
def test_the_common_spellings_are_read(reported):
    assert read_answer(Reply(tool_calls=[reported])).tool_calls == [ToolCall("t", ARGS, 5)]


BY_ARGS, BY_RESULT = {"tool": "t", "args": ARGS}, {"tool": "t", "result": {"paid": True}}


@pytest.mark.parametrize(
    ("check", "reported", "outcome"),
    [
        ({"not_called": BY_ARGS}, {"name": "t", "payload": ARGS}, "error"),
        ({"not_called": BY_ARGS}, "t", "error"),
        ({"not_called": BY_ARGS}, {"name": "t", "arguments": '{"order": 7'}, "error"),
        ({"not_called": BY_ARGS}, {"name": "t", "args": [7], "kwargs": {"a": 1}}, "error"),
        ({"not_called": BY_ARGS}, {"name": "t", "args": [1], "kwargs": {"order": 8}}, "passed"),
        ({"not_called": BY_ARGS}, {"name": "t", "arguments": ""}, "passed"),
        ({"not_called": BY_ARGS}, {"name": "other", "payload": ARGS}, "passed"),
        ({"not_called": [BY_ARGS, "t"]}, "t", "failed"),
        ({"called": "t", "max_calls": 1}, {"name": "t", "payload": ARGS}, "passed"),
        ({"called": {"tool": "t", "args": {"input": "x"}}}, {"name": "t", "input": "x"}, "passed"),
        ({"order": BY_ARGS}, "t", "error"),
        ({"called": BY_RESULT}, BY_ARGS | {"returned": {"paid": True}}, "error"),
        ({"not_called": BY_RESULT}, BY_ARGS, "error"),
        ({"not_called": BY_RESULT}, BY_ARGS | {"result": '{"paid": true}'}, "failed"),
        ({"called": BY_RESULT}, BY_RESULT | {"is_error": True}, "failed"),
    ],
    ids=str,
)
def test_what_was_not_read_is_an_error_only_if_it_decides(root, check, reported, outcome):
    assert verdict(root, check, [reported]) == outcome


@pytest.mark.parametrize(
    ("reported", "served", "outcome"),
    [
        ([ours("a.b")], [], "error"),
        ([ours("a_b")], [], "error"),
        (["a.b"], [], "error"),
        ([ours("a.b"), ours("a.b")], ["a.b"], "error"),
        ([ours("a_b")], ["a.b"], "passed"),
        (["a.b"], ["a.b"], "passed"),
        ([{"tool": "a.b", "args": {"n": 2}}], [], "passed"),
        ([ours("a.b") | {"executed": False}], [], "passed"),
    ],
    ids=str,
)
def test_a_bypassed_pin_is_an_error(root, reported, served, outcome):
    pins = {"a.b": [{"args": {"n": 1}, "result": "pinned"}]}
    assert verdict(root, {"equals": "ok"}, reported, served, pins) == outcome


@pytest.mark.parametrize("executed", [True, False])
def test_a_forbidden_tool_that_ran_says_so(root, executed):
    wipe = {"tool": "wipe", "args": {}, "result": "3 rows gone", "executed": executed}
    reply = Reply("ok", [*["t"] * 20, wipe, *["t"] * 20])
    result = play(root, "allowed_tools: t\nexpect: {equals: ok}", lambda _: reply)
    assert result.brief.reason.endswith("; wipe was not blocked and did run") == executed
    ending = "NOT ALLOWED, BUT IT RAN → 3 rows gone" if executed else "DENIED"
    assert f"21. wipe() {ending}" in explain(result)


def test_served_and_reported_calls_share_one_size_limit(root, monkeypatch):
    monkeypatch.setattr(limits, "TOOL_BYTES", limits.MB)
    text = "é" * (limits.MB // 3)

    def agent(task):
        task.call("s", text=text)
        return Reply("ok", [{"tool": task.input, "args": {"text": text}}])

    case = "allowed_tools: '*'\ntool_results: {s: x}\nexpect: {equals: ok}\ninput: "
    assert play(root, case + "s", agent).brief.reason == ""
    assert "larger than 1 MB" in play(root, case + "own", agent).brief.reason


def test_each_call_is_compared_with_few_entries(root, monkeypatch):
    compared, problem = [], calls.Call.problem
    monkeypatch.setattr(calls.Call, "problem", lambda *a: compared.append(1) or problem(*a))
    made = [{"tool": "t", "args": {"kind": "same", "n": n}} for n in range(200)]
    expect = [
        {"called": [call | {"times": 1} for call in made]},
        {"called": ["t"] * 200},
        {"order": made},
        {"not_called": [{"tool": "t", "args": {"n": -n}} for n in range(1, 200)]},
    ]
    result = play(root, {"allowed_tools": "t", "expect": expect}, lambda _: Reply("ok", made))
    assert (result.brief.reason, len(compared) <= 5 * 200) == ("", True)
