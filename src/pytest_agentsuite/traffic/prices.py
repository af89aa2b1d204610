"""What a model call cost."""

import math

from pytest_agentsuite.traffic.apis import Json


def stated(body: Json) -> float | None:
    """The cost that the response states, as gateways such as OpenRouter do."""
    usage = body.get("usage")
    cost = usage.get("cost") if isinstance(usage, dict) else None
    if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost < math.inf:
        return None
    return float(cost)


def listed(body: Json, base_url: str, flavor: str, output_tokens: int = 0) -> float | None:
    """The cost at list prices, found by address. A local server may use any model's name."""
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
