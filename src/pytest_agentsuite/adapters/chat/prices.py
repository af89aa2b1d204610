"""What a response cost: by its own word, or by the price list that genai-prices ships."""

import math

from pytest_agentsuite.adapters.chat.step import Json


def stated(body: Json) -> float | None:
    """Gateways such as OpenRouter put the dollars beside the tokens."""
    usage = body.get("usage")
    cost = usage.get("cost") if isinstance(usage, dict) else None
    if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost < math.inf:
        return None
    return float(cost)


def listed(body: Json, base_url: str, flavor: str, output_tokens: int = 0) -> float | None:
    """Found by address and not by the model's name, which a local server is free to borrow."""
    from genai_prices import extract_usage

    if (
        flavor == "chat"
        and output_tokens
        and output_tokens != body["usage"].get("completion_tokens")
    ):
        # Thinking was counted apart. It is in this figure now, and must not be added again.
        billed = {"completion_tokens": output_tokens, "completion_tokens_details": {}}
        body = body | {"usage": body["usage"] | billed}
    # A provider's entry calls the Chat Completions shape "chat" only if it has another as well.
    for name in dict.fromkeys((flavor, "default")):
        try:
            usage = extract_usage(body, provider_api_url=base_url, api_flavor=name)
            return float(usage.calc_price().total_price)
        except Exception:  # Whatever the list cannot price is unknown, and never fails a case.
            continue
    return None
