"""One transcript as a file."""

import dataclasses
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved import PROMPT, plain, watched

from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.records.result import CheckResult, Key, ModelCall, Part, ToolCall, Turn
from pytest_agentsuite.records.tape import JUDGE, Head, Tape, Taped
from pytest_agentsuite.records.values import Bare
from pytest_agentsuite.storage.transcripts.document import decode, encode, laid_out
from pytest_agentsuite.storage.transcripts.names import file_of, shared_in
from pytest_agentsuite.storage.transcripts.references import Prompts

LONG = "a text that is long enough to be referred to, and to be found inside of another one"
TRICKY = [
    *("", "?", "?1", "@", "@1", "@@", "@above", "@json", "@lines", "@join", "@text-0123456789ab"),
    *("args", "role", "thinking", "a.b", "1", "\ud83d", "é\u2028\r\n", '"@text-0123456789ab"'),
    *(LONG, f"@{LONG}", f"<{LONG}> and {LONG}", PROMPT, f"{PROMPT}\n@now", f"@{PROMPT}"),
    *(json.dumps({"a": LONG}), repr({"a": LONG}), f'{{"@json": "{LONG}"}}', f'["{LONG}", NaN]'),
]
TEXT = st.sampled_from(TRICKY)
DATA = st.recursive(
    TEXT | st.sampled_from([None, True, False, 0, 0.0, 1, 1.0, {"a": LONG}]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
MAPPING = st.dictionaries(TEXT, DATA, max_size=2)
COUNT = st.integers(0, 3)


def some(strategy):
    return st.lists(strategy, max_size=3)


def stored(result):
    """The text of its file, its shared files, and the result that they give back."""
    data, shared = encode(result, result.shown, {}, Prompts())
    content = laid_out(data)
    assert shared_in(content) <= shared.keys()

    def value(name):
        data = json.loads(laid_out(shared[name]))
        return "\n".join(data) if name.startswith("text") else data

    return content.decode(), shared, decode(json.loads(content), entry_of(result.brief), value)[0]


def spelled(result):
    """Unlike ``==``, it tells 1 from 1.0 and True, and one order of keys from another."""
    return json.dumps(dataclasses.asdict(result))


@settings(max_examples=40, deadline=None, database=None)
@given(
    input=DATA,
    output=DATA,
    findings=st.none() | some(MAPPING),
    turns=some(st.builds(Turn, DATA, DATA, COUNT, thinking=st.none() | TEXT)),
    tool_calls=st.none() | some(st.builds(ToolCall, TEXT, MAPPING, DATA)),
    model_calls=st.none()
    | some(
        st.builds(
            ModelCall,
            *(TEXT, TEXT, COUNT, st.just(0.0), st.none() | TEXT),
            some(st.builds(dict, role=st.just("user") | TEXT, content=TEXT)),
            text=TEXT,
            turn=COUNT,
        )
    ),
    heads=some(st.builds(Head, TEXT, TEXT, some(TEXT), some(DATA), MAPPING)),
    calls=some(st.builds(Taped, COUNT, some(DATA), MAPPING, kept=COUNT, back=COUNT)),
)
def test_any_attempt_comes_back_as_it_was(input, output, heads, calls, **parts):
    tapes = [Tape("agent", 1, [], heads, calls), Tape(JUDGE, 1, [], heads[:1], calls[1:])]
    checks = [CheckResult("equals", "failed", LONG, input, output)]
    result = plain("one", output, tapes=tapes, checks=checks, **parts)
    result.input = input
    assert spelled(stored(result)[2]) == spelled(result)


def test_it_reads_a_step_a_line_and_has_each_text_once():
    result = watched("Où est mon colis ?", said=LONG, found=json.dumps({"where": "Lyon " * 9}))
    question = {"role": "user", "content": f"Grade this: {LONG} Be strict."}
    result.shown.tapes.append(Tape(JUDGE, 7, [], [], [Taped(0, [question], {})]))
    text, shared, back = stored(result)
    steps = text.split('"conversation": [\n')[1].split("\n]")[0].split(",\n")
    assert [next(iter(json.loads(step))) for step in steps] == [
        *("input", "prompt", "assistant", "tool", "answer")
    ]
    assert (text.count(LONG), text.count("Lyon " * 9), text.count("Rule")) == (1, 1, 0)
    assert "Où est" in text
    assert '\\"' not in text
    assert PROMPT.split("\n") in shared.values()
    assert spelled(back) == spelled(result)


def test_the_conversation_has_the_input_once_and_needs_no_counting_of_steps():
    asked = ModelCall("chat", "m", 0, 0.0, "Be kind.", [{"role": "user", "content": "one"}])
    calls = [ToolCall("tell", {"what": LONG}), ToolCall("wait")]
    result = plain("one", LONG, model_calls=[asked], tool_calls=calls)
    text, _, back = stored(result)
    assert ('"user"' in text, text.count(LONG)) == (False, 2)
    assert spelled(back) == spelled(result)
    asked.messages[0]["content"] = "Question: one"
    text, _, back = stored(result)
    assert text.index('"prompt"') < text.index('"user": "Question: one"')
    assert spelled(back) == spelled(result)


def test_a_prompt_with_a_clock_adds_only_that_line():
    result = watched("one", prompts=[f"{PROMPT}\nIt is ⟨scrubbed⟩."] * 2)
    result.shown.model_calls[0].prompt = f"{PROMPT}\nIt is 12:30."
    text, shared, back = stored(result)
    assert sum(name.startswith("text") for name in shared) == 1
    assert "It is 12:30." in text
    assert spelled(back) == spelled(result)


def test_it_holds_nothing_of_how_one_run_went():
    def result(time):
        calls = [ToolCall("look", start=time, duration=time)]
        more = {"duration": time, "retries": time, "detail": f"{time}", "miss": f"{time}"}
        return plain("one", tool_calls=calls, turns=[Turn("a", "b", 1, time)], **more)

    assert stored(result(1))[0] == stored(result(2))[0]


def test_a_decimal_stays_one():
    back = stored(plain("one", {"total": "1.10"}, decimals=["1.10"]))[2]
    assert isinstance(back.shown.output["total"], Bare)


@pytest.mark.parametrize("part", ["case", "agent"])
def test_any_name_gives_a_file_of_its_own_on_any_system(part):
    names = ["a", "A", "a.", "a ", "a/b", "a-b", "..", "con", "CON.x", "com1", "_shared", "é", ""]
    names += ["e\u0301", "\ud83d", "x" * 300, "x" * 301, "test_x[a:b]", "-rf"]
    paths = [file_of(Key("a", "a")._replace(**{part: name})) for name in names]
    assert len({path.lower() for path in paths}) == len(names)
    safe = r"(?!(con|com1)[./])[a-z0-9][a-z0-9_+-]{0,63}"
    assert all(re.fullmatch(rf"{safe}/{safe}\.json", path) for path in paths)
    assert file_of(Key("refund-late", "support")) == "support/refund-late.json"


@pytest.mark.parametrize("length", [0, 1, 2])
@pytest.mark.parametrize("changes", [None, [], [{"path": ["@a", 0], "after": LONG}] * 2])
def test_a_simulated_conversation_and_its_state_come_back(length, changes):
    said = {"ended_by": "user", "last_words": "@bye", "state_changes": changes}
    result = plain("one", turns=[Turn("hi", "ho", 0)] * length, **said)
    result.input = {"goal": LONG, "max_turns": 2}
    text, _, back = stored(result)
    assert spelled(back) == spelled(result)
    assert text.count('{"input": ') == length
    assert text.index('"goal"') < text.index('"hi"' if length else '"ended_by"')
    assert text.count('\n  {"path": ') == len(changes or ())
    result.shown.conversations = [Part(length, 0, **said), Part(0, 1)]
    assert spelled(stored(result)[2]) == spelled(result)
