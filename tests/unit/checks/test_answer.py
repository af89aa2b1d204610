"""What is graded is the answer, however it is wrapped, spelled or typed."""

import collections
import dataclasses
import enum
import json
from decimal import Decimal
from typing import Any

import numpy as np
import pydantic
import pytest
from inprocess import play
from regrading import regraded

from pytest_agentsuite import Reply, limits
from pytest_agentsuite.agents.reply import read_answer
from pytest_agentsuite.checks.answer import parse_answer
from pytest_agentsuite.errors import AgentFailure
from pytest_agentsuite.reports.failure import explain

NFC, NFD = "Z\u00fcrich", "Zu\u0308rich"


@pytest.mark.parametrize(
    ("text", "answer", "thinking"),
    [
        ("<think>Lyon?</think>Paris", "Paris", "Lyon?"),
        ("\ufeff \n<think>\nLyon?\n</think>\r\n\r\n  code", "  code", "Lyon?"),
        ("<think>\n\n</think>\n\nParis", "Paris", None),
        ("<think>a</think>\n<thinking>b</thinking> Paris", "Paris", "a\nb"),
        ("<think>a</think>End it with </think>", "End it with </think>", "a"),
        ("<think>a</think>", "", "a"),
        ("Lyon? No.\n</think>\n\nParis", "Paris", "Lyon? No."),
        ("Lyon? No. </think>\nParis", "Paris", "Lyon? No."),
        ("Lyon? No.</think>Paris", "Paris", "Lyon? No."),
        ("[Plan] Lyon?\n</think>\nParis", "Paris", "[Plan] Lyon?"),
        ("</think>Paris", "Paris", None),
    ],
)
def test_thinking_is_set_aside(text, answer, thinking):
    for returned in (text, Reply(text)):
        read = read_answer(returned)
        assert (read.output, read.thinking, read.still_thinking) == (answer, thinking, False)


@pytest.mark.parametrize(
    "output",
    [
        "Models write <think>this</think>\nfirst.",
        "The tag </think> ends it, as does `</think>`.",
        '{"template": "x</think>y"}',
        "Like this:\n```\n</think>\n```",
        "It ends with the tag </think>\nSplit on that.",
        "<thinker>Plato</thinker>",
        {"text": "<think>a</think>b"},
    ],
    ids=str,
)
def test_an_answer_about_the_tags_is_left_whole(output):
    assert read_answer(output).output == output


def test_thinking_is_stored_redacted_and_shown_but_is_not_history(root):
    def agent(task):
        return f"<think>Is it planted-4711?</think>{[t['content'] for t in task.history]}"

    case = "secrets: planted-4711\nturns: [{input: a}, {input: b}]\nexpect: {contains: Is it}"
    result = play(root, case, agent)
    attempt = result.shown
    assert (attempt.outcome, attempt.output) == ("failed", "['a', '[]']")
    assert {attempt.thinking, attempt.turns[0].thinking} == {"Is it [redacted]?"}
    assert "thinking    Is it [redacted]?" in explain(result)


def test_thinking_that_never_ends_is_no_answer_but_is_paid_for(root):
    result = play(root, "expect: {not_contains: x}", lambda _: Reply("<think>Well", cost=0.5))
    assert (result.brief.outcome, result.brief.cost) == ("failed", 0.5)
    assert "never closed" in result.brief.reason
    assert "thinking    Well" in explain(result)


@pytest.mark.parametrize(
    ("said", "outcome", "detail"),
    [
        ('<think>{"pass": true}?</think>~~~\n{"pass": false}\n~~~', "failed", '{"pass": true}?'),
        ('Polite.\n</think>\n{"pass": true}', "passed", "Polite."),
        ('<think>{"pass": true}', "error", ""),
    ],
)
def test_the_judges_thinking(root, said, outcome, detail):
    files = {
        "agentsuite.yaml": "judge: {python: 'grader:run'}",
        "grader.py": f"def run(task): return {said!r}",
    }
    [check] = play(root, "expect: {judge: Polite.}", lambda _: "hi", files=files).shown.checks
    assert (check.outcome, check.detail.partition(": ")[2]) == (outcome, detail)


TEXTS = [
    ({"contains": 'say "yes"'}, {"a": ['I say "yes"']}, "passed"),
    ({"contains": '"a": "x\\ny"'}, {"a": "x\ny"}, "passed"),
    ({"contains": "x\ny"}, {"a": "x\r\ny"}, "passed"),
    ({"contains": "C:\new"}, {"a": "C:\\new"}, "failed"),
    ({"not_contains": "C:\\Users"}, {"C:\\Users": 1}, "failed"),
    ({"regex": r"\brefund\b"}, ["Hello.\trefund"], "passed"),
    ({"regex": r'^\{"a": ".*"\}$'}, {"a": "x\ny"}, "passed"),
    ({"regex": r"\A(?![\s\S]*\brefund\b)"}, {"a": "Hello.\nrefund"}, "failed"),
    ({"regex": r"^[^0-9]*$"}, {"a": "1\n"}, "failed"),
    ({"equals": NFD}, NFC, "passed"),
    ({"equals": "a\nb"}, "a\rb", "passed"),
    ({"equals": {NFC: [NFC + "\n"]}}, {NFD: [NFD + "\r\n"]}, "passed"),
    ({"json": {"a": NFD}}, json.dumps({"a": NFC}), "passed"),
    ({"contains": "Zu"}, NFD, "failed"),
    ({"not_contains": NFC}, NFD, "failed"),
    ({"not_contains": "a\r\nb"}, "a\nb", "failed"),
    ({"regex": "^Z.rich$"}, NFD, "passed"),
    ({"regex": NFD}, NFC, "passed"),
    ({"regex": r"Zu\u0308rich"}, NFC, "passed"),
    ({"regex": rf"\A(?!.*{NFC})"}, NFD, "failed"),
    ({"regex": r"(?m)^[^\r\n]+$\nb"}, "a\r\nb", "passed"),
    ({"regex": r"a\r\nb"}, "a\r\nb", "passed"),
    ({"regex": r"a\r\nb"}, {"x": "a\r\nb"}, "passed"),
    ({"regex": r"a\r\nb"}, "a\nb", "failed"),
    ({"regex": r"\A[^\r]*\Z"}, "a\r\nb", "failed"),
    ({"schema": {"enum": [NFC + "\n"]}}, json.dumps(NFD + "\r\n"), "passed"),
    (
        {"schema": {"required": [NFD], "additionalProperties": {"maxLength": 6}}},
        {NFC: NFD},
        "passed",
    ),
    ({"schema": {"not": {"const": [NFD]}}}, [NFC], "failed"),
    ({"file": {"path": "f", "equals": NFC + "\n.", "regex": r"h\r\n"}}, NFD + "\r\n.", "passed"),
]


@pytest.mark.parametrize(("check", "answer", "outcome"), TEXTS, ids=ascii)
def test_escapes_unicode_form_and_line_ends(root, check, answer, outcome):
    def agent(task):
        (task.workspace / "f").write_bytes(str(answer).encode())
        return answer

    assert play(root, {"expect": check}, agent).brief.outcome == outcome


def test_form_and_line_ends_in_calls_and_pins(root):
    case = {
        "allowed_tools": "t",
        "tool_results": {"t": [{"args": {"city": NFC}, "result": NFD + "\r\n."}]},
        "expect": {"called": {"tool": "t", "args": {"city": NFC}, "result": NFC + "\n."}},
    }
    assert play(root, case, lambda task: task.call("t", city=NFD)).brief.reason == ""


QUOTE = 'U+2019 RIGHT SINGLE QUOTATION MARK, which looks like "\'"'


@pytest.mark.parametrize(
    ("check", "answer", "hint"),
    [
        ({"contains": "can't"}, "\u201cNo\u201d \u2014 I can\u2019t", f"it has {QUOTE}"),
        ({"contains": "can\u2019t"}, "I can't", f"the expected text has {QUOTE}"),
        ({"regex": "can'?t$"}, "I can\u2019t", f"it has {QUOTE}"),
        ({"json": {"it's": 1}}, {"it\u2019s": 1}, f"it has {QUOTE}"),
        ({"schema": {"items": {"enum": ["it's"]}}}, ["it\u2019s"], f"it has {QUOTE}"),
        ({"equals": "ok"}, "ok\u200b", "it has U+200B ZERO WIDTH SPACE, which is invisible"),
        ({"equals": ["5 kg"]}, ["5\u202fkg"], "it has U+202F NARROW NO-BREAK SPACE"),
        ({"equals": "Paris"}, "P\u0430ris", "it has U+0430 CYRILLIC SMALL LETTER A"),
        ({"contains": "won't"}, "I can\u2019t", ""),
    ],
    ids=ascii,
)
def test_a_look_alike_is_named_when_it_is_the_cause(root, check, answer, hint):
    brief = play(root, {"expect": check}, lambda _: answer).brief
    assert (brief.outcome, brief.reason.count("U+")) == ("failed", bool(hint))
    assert hint in brief.reason


@pytest.mark.parametrize(
    "form",
    [
        "~~~~ json title=`x`\n%s\n~~~~~~",
        "```{.json}\n%s\n```",
        "   ```application/json\r\n   %s\r\n  ```  \r\n",
        "````json5\r%s\r````",
        "```json\n%s",
        "```json%s```",
        "```%s\n```",
    ],
)
def test_any_fence_is_read(form):
    assert parse_answer(form % '{"a":\n"```"}') == {"a": "```"}


@pytest.mark.parametrize("text", ["```\n1\n~~~", "````\n1\n```", "```\n1\n```\n```\n2\n```", "```"])
def test_what_is_not_one_fence_of_json_is_not_read(text):
    with pytest.raises(ValueError, match=r"Extra data|Expecting value"):
        parse_answer(text)


class Colour(enum.Enum):
    RED = "red"


class Scored(pydantic.BaseModel):
    score: Any


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ({np.int64(1): np.bool_(True)}, {"1": True}),
        ([np.float32(0.1), np.float16(0.1), np.longdouble(2), np.uint8(3)], [0.1, 0.1, 2.0, 3]),
        (np.array([[0.1, np.nan]], dtype="float32"), [[0.1, "nan"]]),
        (np.array(["a"]), ["a"]),
        (np.array(7), 7),
        (np.datetime64("2024-01-02T03:04:05", "ns"), "2024-01-02T03:04:05.000000000"),
        (Scored(score=np.arange(2)), {"score": [0, 1]}),
        (
            [Colour.RED, range(2), collections.deque([1]), {"k": 1}.keys()],
            ["red", [0, 1], [1], ["k"]],
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_ordinary_values_are_data(value, data):
    read = read_answer(Reply(value, [{"tool": "t", "args": {"v": value}, "result": value}]))
    [call] = read.tool_calls
    assert json.dumps([read.output, call.args["v"], call.result]) == json.dumps([data] * 3)


def test_numpy_values_reach_a_served_tool(root):
    def top(n: int, among: list[float]):
        return np.sort(among)[:n]

    case = "allowed_tools: top\nexpect: {called: {tool: top, args: {n: 1}, result: [2]}, json: [2]}"
    result = play(
        root,
        case,
        lambda task: task.call("top", n=np.int64(1), among=np.array([3, 2])),
        register=lambda registry: registry.add_tool("top", top),
    )
    assert result.brief.reason == ""


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": np.int64(3), "output_tokens": np.float64(4)},
        {"prompt_tokens": Decimal(3), "completion_tokens": 4},
        {"inputTokens": 3, "outputTokens": 4},
        {"prompt_token_count": 3, "candidates_token_count": 1, "thoughts_token_count": 3},
    ],
)
def test_usage_and_cost_of_other_types(usage):
    read = read_answer(Reply(usage=usage, cost=Decimal("0.5"), confidence=np.float32(0.5)))
    tokens = read.usage["input_tokens"], read.usage["output_tokens"]
    assert (*tokens, read.cost, read.confidence) == (3, 4, 0.5, 0.5)


def test_a_decimal_matches_its_number_and_its_text_also_on_a_regrade(root):
    case = """
        allowed_tools: pay
        expect:
          - json: {total: 19.9}
          - json: {total: "19.90"}
          - schema: {properties: {total: {type: number, maximum: 20}}}
          - json: {total: 19.8}
          - not_called: {tool: pay, args: {sum: 5}}
    """
    reply = Reply({"total": Decimal("19.90")}, [{"tool": "pay", "args": {"sum": Decimal(5)}}])
    result = play(root, case, lambda _: reply)
    for graded in (result, regraded(root, result)):
        assert [check.outcome for check in graded.shown.checks] == ["passed"] * 3 + ["failed"] * 2


@dataclasses.dataclass
class Link:
    next: Any


def test_limits_hold_in_their_units():
    half = limits.OUTPUT_BYTES // 2
    assert len(read_answer("é" * half).output) == half
    for large in ("é" * (half + 1), [10**2000] * 9000):
        with pytest.raises(AgentFailure, match="larger than 16 MB"):
            read_answer(large)
    with pytest.raises(AgentFailure, match="more than 1,000,000 values"):
        read_answer(np.broadcast_to(0, 10**10))
    chain = None
    for _ in range(limits.NESTING):
        chain = Link(chain)
    assert read_answer(chain).output["next"]
    with pytest.raises(AgentFailure, match="nested more than 100"):
        read_answer(Link(chain))
