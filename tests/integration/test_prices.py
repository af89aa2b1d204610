"""Where the cost of a model call comes from."""

import needs

needs.library("genai_prices")

import genai_prices
import pytest
from servers import Harness, Says, Server, chat

from pytest_agentsuite.agents.chat import ChatAdapter
from pytest_agentsuite.traffic import prices
from pytest_agentsuite.traffic.apis import chat_completions, messages

PRICE = {"input": 1000, "output": 10_000}


def test_list_prices_go_by_address_and_allow_for_caching():
    def listed(api, body, url=None):
        return prices.listed(body, url or api.HOME, api.PRICE_FLAVOR)

    def expected(model, vendor, **usage):
        usage = genai_prices.Usage(input_tokens=1000, output_tokens=100, **usage)
        return float(genai_prices.calc_price(usage, model, provider_id=vendor).total_price)

    gpt = {"model": "gpt-4o-mini", "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
    cached = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100}
    claude = {"model": "claude-sonnet-4-5", "usage": cached}

    assert listed(chat_completions, gpt) == expected("gpt-4o-mini", "openai") > 0
    assert (
        listed(messages, claude)
        == expected("claude-sonnet-4-5", "anthropic", cache_read_tokens=800)
        < expected("claude-sonnet-4-5", "anthropic")
    )
    assert listed(chat_completions, gpt, "http://127.0.0.1:8080/v1") is None
    assert listed(chat_completions, gpt | {"model": "unheard-of"}) is None
    assert listed(chat_completions, {"model": "gpt-4o-mini"}) is None


@pytest.mark.parametrize(
    ("stated", "price", "listed", "cost"),
    [
        (0.7, PRICE, 0.3, 0.7),
        (0, PRICE, 0.3, 0),
        (None, PRICE, 0.3, 0.2),
        (None, None, 0.3, 0.3),
        (None, None, None, None),
        (-1, None, None, None),
    ],
)
def test_the_reply_wins_then_the_configuration_then_the_list(
    monkeypatch, stated, price, listed, cost
):
    monkeypatch.setattr(prices, "listed", lambda *args: listed)
    with Server(lambda request: Says("ok", cost=stated)) as server:
        agent = Harness(ChatAdapter, chat("openai", server.url), price=price)
        agent.ask()
    assert agent.spent == ({"input_tokens": 100, "output_tokens": 10}, cost)
