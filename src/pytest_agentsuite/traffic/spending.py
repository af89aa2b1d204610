"""What one turn's model calls spent, and which part of that was paid for."""

from urllib.parse import urlsplit

from pytest_agentsuite.records.spend import Meter
from pytest_agentsuite.system.endpoint import is_local
from pytest_agentsuite.traffic import prices
from pytest_agentsuite.traffic.apis import Json
from pytest_agentsuite.traffic.apis.wire import Wire


class Bill:
    def __init__(self) -> None:
        self._seen = Meter()
        self._live = Meter({"input_tokens": 0, "output_tokens": 0}, 0.0)
        self._has_played = self._uncounted = self._live_uncounted = False

    def add(self, api: Wire, url: str, body: Json, *, played: bool) -> dict[str, int] | None:
        """Count a reply. Gives its usage."""
        usage, cost, estimate = api.usage(body), prices.stated(body), None
        if usage and cost is None and not is_local(urlsplit(url).hostname or ""):
            estimate = prices.listed(body, url, api.PRICE_FLAVOR, usage["output_tokens"])
        for meter in [self._seen] if played else [self._seen, self._live]:
            meter.add(usage, cost, estimate)
            meter.unpriced |= usage is None and cost is None
        self._has_played |= played
        self._uncounted |= usage is None
        self._live_uncounted |= usage is None and not played
        return usage

    def correct(self, reported: Meter, *, kept_back: bool) -> None:
        """Put our figures in the agent's own, which lack the calls that were ``kept_back``."""
        seen = self._seen
        if not (seen.usage or self._uncounted):
            return
        if not self._uncounted:
            reported.usage = dict(seen.usage)
        too_low = kept_back and (seen.known_cost or 0) > (reported.known_cost or 0)
        exact = not (seen.estimated or seen.unpriced)
        if reported.cost is None or reported.estimated or exact or too_low:
            reported.known_cost, reported.estimated = seen.known_cost, seen.estimated
            reported.unpriced = seen.unpriced

    def paid(self, whole: Meter) -> Meter:
        """The part of the turn's ``whole`` spending that was not replayed."""
        live = self._live
        # If a live call was not counted, the whole is too high, but any part might be too low.
        if not self._has_played or self._live_uncounted:
            return whole
        if live.unpriced and whole.cost is not None and (tokens := self._seen.tokens):
            # Only the agent knows the price, so its figure is shared out by tokens.
            return Meter(live.usage, whole.cost * (live.tokens or 0) / tokens)
        return live
