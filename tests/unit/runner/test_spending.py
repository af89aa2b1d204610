"""What an agent says it spent counts, in any provider's words and with or without an answer."""

import pytest
from inprocess import play

from pytest_agentsuite import Reply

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
