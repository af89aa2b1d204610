"""What a watcher needs to know of an agent whose calls have two forms."""

from collections.abc import Iterable, Sequence

from pytest_agentsuite.traffic.apis import Call


class Dialect:
    """How cases name an agent's calls, where that is not how its model does."""

    scrub: Sequence[str] = ()
    """What differs in its prompt from one attempt to the next."""

    def translated(self, call: Call) -> Call | None:
        """None if it does not count as a call."""
        return call

    def is_unreadable(self, call: Call) -> bool:
        """Whether it is a script that may reach a tool without naming it."""
        return False

    def within(self, call: Call) -> Iterable[tuple[str, bool]]:
        """The tools that a script names, each with whether the agent reports its calls."""
        return ()
