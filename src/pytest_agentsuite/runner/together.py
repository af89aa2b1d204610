"""Making several attempts at one case at the same time.

Only attempts that are needed however the others end are started, and they are counted in the order
of their numbers. So the attempts and the verdict are the same as when they are made in turn.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from pytest_agentsuite.gate.sampling import Plan, surely_needed
from pytest_agentsuite.records.result import Attempt, Result

Offer = Callable[[Callable[[], None], int], None]
"""Has up to this many idle threads call the function. There may be none."""


class Together:
    def __init__(
        self, result: Result, plan: Plan, make: Callable[[int], Attempt], offer: Offer
    ) -> None:
        self._result, self._plan, self._make, self._offer = result, plan, make, offer
        self._context = contextvars.copy_context()
        self._made: dict[int, Future[Attempt]] = {}
        self._waiting: deque[int] = deque()
        self._is_open = True
        self._lock = threading.Lock()

    def attempt(self, number: int) -> Attempt:
        """The result's next attempt. This thread works too, so it never waits for an idle one."""
        needed = surely_needed(self._plan, self._result.brief.tally)
        with self._lock:
            for later in range(len(self._made) + 1, number + needed) if self._is_open else ():
                self._made[later] = Future()
                self._waiting.append(later)
        while not self._made[number].done() and (own := self._take()):
            self._offer(self._help, len(self._waiting))
            self._fill(own)
        return self._made[number].result()

    def close(self) -> None:
        """Start no more, and wait for those in flight: an error can end a case before they do.

        They do not count, but a denied call or a leak in one of them is added to the reason.
        """
        self._drop_after(0)
        started = [made for made in self._made.values() if not made.cancelled()]
        ended = [made.result() for made in started if made.exception() is None]
        brief = self._result.brief
        for late in ended[len(self._result.attempts) :] if brief.outcome == "error" else ():
            if late.is_final and late.outcome == "failed":
                brief.reason += f"; attempt {late.number} failed meanwhile: {late.reason}"
                break

    def _help(self) -> None:
        while number := self._take():
            self._context.copy().run(self._fill, number)

    def _take(self) -> int | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None

    def _fill(self, number: int) -> None:
        try:
            made = self._make(number)
        except BaseException as error:
            self._made[number].set_exception(error)
            self._drop_after(number)
        else:
            self._made[number].set_result(made)
            if made.is_final:
                self._drop_after(number)

    def _drop_after(self, number: int) -> None:
        """The case ends at this attempt or earlier, so later ones would only cost money."""
        with self._lock:
            self._is_open = False
            while self._waiting and self._waiting[-1] > number:
                self._made[self._waiting.pop()].cancel()
