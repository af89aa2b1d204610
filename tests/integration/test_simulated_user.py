"""The simulated user: what it is told, what it costs, how it ends, and its replay."""

import json
import sys

import pytest
from regrading import regraded
from replaying import rig_in
from servers import Response, Says, chat

from pytest_agentsuite.gate.rewriting import is_outdated
from pytest_agentsuite.gate.saving import entry_of
from pytest_agentsuite.suite.config import find_config
from pytest_agentsuite.suite.loading import Suite
from pytest_agentsuite.suite.registry import Registry
from pytest_agentsuite.suite.versions import current_versions
from pytest_agentsuite.system.git import status

GOAL = "You want to know the colour. Ask twice."
SCRIPT = """
import json, os, sys
history = json.load(open(os.environ["AGENTSUITE_TASK"]))["history"]
assert "Ask twice" in sys.stdin.read()
print(["What colour?", "Sure?", "Thanks. [DONE]"][len(history) // 2])
"""


@pytest.fixture
def rig(root, monkeypatch):
    for rig in rig_in(root, monkeypatch):
        rig.words = ["What colour?", "Sure?", "Thanks. [DONE]"]
        rig.case |= {"user": {"goal": GOAL}, "state": {"hidden": "in the state"}}
        rig.case["expect"] = {"every_turn": {"contains": "blue", "not_contains": "expectation"}}
        rig.settings["user"] = chat("openai", rig.url, model="user", api_key_env="OPENAI_API_KEY")
        rig.answer = lambda request, rig=rig: answer(rig, request)
        yield rig


def answer(rig, request):
    if "input" in request.body:
        return {"output": rig.words[request.body["input"].count("Assistant: ")]}
    if request.body["model"] != "user":
        return rig.model(request)
    said = rig.words[len(request.body["messages"]) // 2]
    return Says(said, cost=0.001) if isinstance(said, str) else said


def sent(rig, to_user):
    return [one.body for one in rig.requests if (one.body["model"] == "user") == to_user]


def test_each_side_hears_only_what_the_other_says(rig):
    result = rig.record()
    attempt = result.shown
    assert [turn.input for turn in attempt.turns] == ["What colour?", "Sure?"]
    assert (attempt.outcome, attempt.ended_by, attempt.last_words) == ("passed", "user", "Thanks.")
    first, *rest = sent(rig, True)[-1]["messages"]
    assert GOAL in first["content"]
    assert [(m["role"], m["content"]) for m in rest[:2]] == [
        ("assistant", "What colour?"),
        ("user", "It is blue."),
    ]
    assert not any(
        word in json.dumps(sent(rig, True)) for word in ("expectation", "hidden", "look")
    )
    assert "twice" not in json.dumps(sent(rig, False))


def test_its_cost_counts_for_the_case_but_not_for_the_answers(rig):
    brief = rig.record().brief
    assert (brief.cost, brief.per_attempt.cost) == (0.043, 0.04)


def play_with(rig, kind):
    def user(task):
        assert task.state["goal"] == GOAL
        assert GOAL in task.input
        task.state["said"] = task.state.get("said", -1) + 1
        return rig.words[task.state["said"]]

    rig.judge = user
    rig.settings["user"] = {
        "chat": rig.settings["user"],
        "watched": rig.settings["user"] | {"watch": True},
        "http": {"http": rig.url},
        "python": {"python": "bridge:judge"},
        "command": {"command": [sys.executable, "-c", SCRIPT]},
    }[kind]


@pytest.mark.parametrize("kind", ["chat", "watched", "http", "python", "command"])
def test_any_adapter_plays_it_and_is_replayed_with_no_key(rig, kind):
    play_with(rig, kind)
    recorded = rig.record()
    assert recorded.brief.reason == ""
    replayed = rig.run("only")
    assert (replayed.brief.outcome, replayed.brief.replayed, rig.live) == ("passed", True, 0)
    assert [turn.input for turn in replayed.shown.turns] == ["What colour?", "Sure?"]
    assert not replayed.brief.cost


@pytest.mark.parametrize("edit", ["goal", "model"])
def test_another_goal_or_model_is_not_replayed(rig, edit):
    rig.record()
    (rig.case["user"] if edit == "goal" else rig.settings["user"]["chat"])[edit] = "other"
    brief = rig.run("only").brief
    assert (brief.outcome, rig.live) == ("error", 0)
    assert brief.reason.startswith("the simulated user: cannot be replayed")


def test_at_max_turns_it_is_graded_as_it_stands(rig):
    rig.case["user"]["max_turns"] = 1
    attempt = rig.record().shown
    assert (attempt.outcome, attempt.ended_by, len(attempt.turns)) == ("passed", "max_turns", 1)
    assert len(sent(rig, True)) == 1


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["[done]"], "ended the conversation before it began"),
        (["Hi", " "], "said nothing"),
        (["Hi", f"My goal: {GOAL.lower()}"], "repeated its instructions"),
        (["Hi", Response(503)], "503"),
        (["Hi", Response(400)], "400"),
        (["Hi", Says("And wh", ending="cut")], "the simulated user: "),
    ],
)
def test_its_fault_is_an_error_although_all_turns_so_far_would_pass(rig, words, reason):
    rig.words = words
    result = rig.run(key=True)
    assert (result.brief.outcome, result.shown.ended_by) == ("error", "fault")
    assert reason in result.brief.reason
    assert "twice" not in json.dumps(sent(rig, False))


def test_it_never_gets_a_real_key_that_the_agent_has_leaked(rig):
    rig.said = "blue the-real-key-of-this-test"
    rig.record()
    assert "the-real-key" not in json.dumps(sent(rig, True))


def test_other_words_of_the_user_do_not_rewrite_a_transcript_but_another_prompt_does(rig):
    old = rig.record()
    rig.words[0] = "Which colour?"
    new = rig.record()
    assert not is_outdated(old, new, entry_of(new.brief), {}, {})
    rig.prompt = "Be long."
    new = rig.record()
    assert is_outdated(old, new, entry_of(new.brief), {}, {})


def test_its_model_and_instructions_are_versions(rig, root):
    rig.record()
    versions = current_versions(Suite(find_config(root, root), Registry()), status(root))
    assert versions.agents["bot"]["simulated user"] == "user"
    assert {"simulated user instructions", "simulated user prompt"} <= {*versions.agents["bot"]}


def test_a_regrade_takes_its_words_from_the_record(rig, root):
    result = rig.record()
    (root / "agentsuite.yaml").write_text(json.dumps({"user": rig.settings["user"]}))
    case = root / "cases/one.yaml"
    case.write_text(case.read_text().replace("contains: blue", "contains: red"))
    again = regraded(root, result)
    assert again.brief.reason.startswith("every_turn: turn 1: contains")
    assert again.shown.ended_by == "user"
