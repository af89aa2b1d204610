"""What an agent says it spent counts, in any provider's words and with or without an answer."""

import pytest
from inprocess import play

from pytest_agentsuite import Reply
from pytest_agentsuite.records.result import TESTS, Attempt, Brief, Turn
from pytest_agentsuite.records.spend import note_per_attempt

CASE = {"expect": {"equals": "ok"}}


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 20, "completion_tokens": 30, "total_tokens": 100},
        {"input_tokens": 5, "output_tokens": 80, "cache_read_input_tokens": 15},
        {"promptTokenCount": 20, "candidatesTokenCount": 30, "thoughtsTokenCount": 50},
        {"input_tokens": 20, "output_tokens": 80, "total_tokens": 100},
        {"prompt_tokens": 20, "completion_tokens": 80, "cache_read_input_tokens": 15},
        {"inputTokens": 5, "outputTokens": 80, "cacheWriteInputTokens": 15, "totalTokens": 100},
        {"prompt_eval_count": 20, "eval_count": 80},
    ],
)
def test_thinking_and_cached_tokens_count_once(root, usage):
    counted = play(root, CASE, lambda task: Reply("ok", usage=usage)).shown.usage
    assert (counted["input_tokens"], counted["output_tokens"]) == (20, 80)


def test_an_answer_that_cannot_be_read_has_still_cost_money(root):
    brief = play(root, CASE, lambda task: Reply(object(), cost=0.5)).brief
    assert (brief.outcome, brief.cost) == ("failed", 0.5)


@pytest.mark.parametrize(
    ("usage", "tokens"), [({"total_tokens": 900}, 900), ({"input_tokens": 9}, 9), ({"n": 9}, None)]
)
def test_a_count_that_is_missing_is_not_zero(root, usage, tokens):
    def register(registry):
        price = {"input": 3, "output": 15}
        registry.add_agent("bot", lambda task: Reply("ok", usage=usage), price=price)

    brief = play(root, {"expect": {"max_cost": 1}}, None, register=register).brief
    assert (brief.outcome, brief.cost, brief.tokens) == ("error", None, tokens)


def per_attempt(*attempts, agent="bot"):
    brief = Brief("a", agent, "area", "passed")
    note_per_attempt(brief, attempts)
    return brief.per_attempt, brief.judge_spent or None


def answered(own, total=None, **more):
    """An attempt in which each token costs a dollar."""
    total = own if total is None else total
    usage = {"usage": {"total_tokens": total}, "answer_tokens": own}
    return Attempt(1, 0, **{"graded": True, "cost": total, "answer_cost": own} | usage | more)


def test_what_an_attempt_spends_leaves_out_the_judge_and_outages():
    assert per_attempt(answered(1), answered(3)) == ((2, 2), None)
    assert per_attempt(answered(1, 5)) == ((1, 1), True)
    assert per_attempt(answered(1, 9, retries=2), answered(9, outcome="error")) == ((1, 1), None)
    assert per_attempt(answered(2, 0, if_live=(2, 2))) == ((2, 2), None)


def test_an_answer_with_no_figures_is_unknown_but_a_crash_is_left_out():
    silent, crash = Attempt(1, 0, graded=True), Attempt(1, 0, "failed")
    assert per_attempt(answered(1), silent) == ((None, None), None)
    assert per_attempt(answered(1), crash) == ((1, 1), None)
    assert per_attempt(crash) == per_attempt(silent, agent=TESTS) == (None, None)
    assert per_attempt(answered(0, 5, answer_tokens=None, answer_cost=None))[0] == (None, None)
    turns = [Turn("", "", 0, cost=2), Turn("", None, 0)]
    late = answered(2, graded=False, outcome="failed", answer_cost=None, turns=turns)
    assert per_attempt(late) == ((2, 2), None)
