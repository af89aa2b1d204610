"""Keeping an attempt from making a live call with a dummy key, or on a spent budget."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from pytest_agentsuite.errors import Unverifiable, no_key


@dataclass
class Guard:
    """One for each watched attempt of a run with ``--agentsuite-replay``."""

    dummy_in: Callable[[Iterable[str]], str | None]
    """Gives the variable whose dummy key is in one of the texts."""
    refusal: str | None
    """Why no call at all may be live."""
    dummy: str | None = None
    """The variable whose dummy was in a request."""
    met_dummy: bool = False
    """That request had to go live. Without the dummy, the agent may find a key of its own."""

    def check(self, url: str, headers: Mapping[str, str], *, live: bool) -> None:
        """Raises `Unverifiable` if the request may not be sent."""
        if live and self.refusal:
            raise Unverifiable(self.refusal)
        if dummy := self.dummy_in([url, *headers.values()]):
            self.dummy, self.met_dummy = dummy, self.met_dummy or live
            if live:
                raise Unverifiable(no_key(dummy))
