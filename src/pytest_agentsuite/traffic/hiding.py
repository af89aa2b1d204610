"""The calls that we answered and the agent never saw, and when its model gets them again."""

from pytest_agentsuite.traffic.apis import Call, Outcome
from pytest_agentsuite.traffic.apis.wire import Hidden, Said, Sent, Wire


class Hiding:
    """One for each attempt.

    An agent that keeps only the text of earlier turns loses their tool results. The model must not
    remember more with a pin than without, so we need a sign that the agent keeps them.
    """

    def __init__(self) -> None:
        self.has_session = False
        """The agent keeps the earlier turns by itself. That is a sign, until it drops a result."""
        self._hidden: list[tuple[Wire, int, Hidden]] = []
        """Each with its API, and the attempt's turn."""
        self._first_result: int | None = None

    def __bool__(self) -> bool:
        return bool(self._hidden)

    def add(self, api: Wire, turn: int, hidden: Hidden) -> None:
        self._hidden.append((api, turn, hidden))

    def note_result(self, turn: int) -> None:
        """The agent has sent the result of a tool that really ran."""
        self._first_result = self._first_result or turn

    def missing_from(self, api: Wire, turn: int, sent: Sent) -> list[Hidden]:
        """What may have to be put back into this request."""
        if not self._hidden:
            return []
        # Only if it goes on from that reply. A tool or a sub-agent may use any API.
        got = [c for used, _, one in self._hidden if used is not api for c in one.passed_on]
        if any(same_id(o.call, c) or o.call.name == c.name for o in outcomes_in(sent) for c in got):
            raise ValueError("the agent went on with another API")
        had_none_to_keep = self._first_result in (None, turn)
        keeps = _keeps_results(sent) or (self.has_session and had_none_to_keep)
        return [
            hidden
            for used, then, hidden in self._hidden
            if used is api and (then == turn or hidden.shown.calls or keeps)
        ]


def outcomes_in(sent: Sent) -> list[Outcome]:
    return [item for item in sent.history if isinstance(item, Outcome)]


def same_id(one: Call, other: Call) -> bool:
    return bool(one.id) and one.id == other.id and one.name in ("", other.name)


def _keeps_results(sent: Sent) -> bool:
    """Whether the request has a tool's result from before the user's last message."""
    kinds = [item.role if isinstance(item, Said) else "tool" for item in sent.history]
    return "tool" in kinds and "user" in kinds[kinds.index("tool") :]
