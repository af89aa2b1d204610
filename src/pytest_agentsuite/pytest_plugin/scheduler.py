"""The xdist scheduler for cases in flight."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pytest_agentsuite import compat


def deal(groups: Sequence[str | None], workers: int) -> list[int]:
    """The worker for each item: the one that has least so far. A group goes as a whole."""
    sizes, loads = Counter(groups), [0] * workers
    homes: dict[str | None, int] = {}
    lanes = []
    for group in groups:
        if group is None or group not in homes:
            homes[group] = loads.index(min(loads))
            loads[homes[group]] += 1 if group is None else sizes[group]
        lanes.append(homes[group])
    return lanes


class Lanes:
    """Deals the items once.

    A worker that runs cases ahead must know which will be its own. What a crashed worker leaves
    is not dealt again, as some of it was in flight: it is reported as never run.
    """

    def __init__(self, workers: int, mode: str) -> None:
        self._workers = workers
        self._mode = mode
        self._marks: Sequence[str | None] = ()
        self._pending: dict[Any, dict[int, None]] = {}
        self._collections: dict[Any, list[str]] = {}
        self._items: list[str] | None = None

    @property
    def nodes(self) -> list[Any]:
        return list(self._pending)

    @property
    def collection_is_completed(self) -> bool:
        return self._items is not None or len(self._collections) >= self._workers

    @property
    def tests_finished(self) -> bool:
        return self._items is not None and not self.has_pending

    @property
    def has_pending(self) -> bool:
        return any(self._pending.values())

    def add_node(self, node: Any) -> None:
        self._pending[node] = {}

    def add_node_collection(
        self, node: Any, collection: Sequence[str], marks: Sequence[str | None] | None = None
    ) -> None:
        self._marks = marks or [None] * len(collection)
        self._collections[node] = list(collection)

    def schedule(self) -> None:
        shares: dict[Any, list[int]] = {node: [] for node in self._collections}
        if self._items is None:
            self._items = next(iter(self._collections.values()))
            # If the workers disagree nothing is dealt, and the gate finds that nothing ran.
            if all(items == self._items for items in self._collections.values()):
                lanes = deal(compat.groups_of(self._mode, self._items, self._marks), self._workers)
                for lane, node in enumerate(shares):
                    shares[node] = [index for index, dealt in enumerate(lanes) if dealt == lane]
                    self._pending[node] = dict.fromkeys(shares[node])
        for node, indices in shares.items():
            compat.send_last_tests(node, indices)

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._pending[node].pop(item_index, None)

    def remove_node(self, node: Any) -> str | None:
        self._collections.pop(node, None)
        left = self._pending.pop(node)
        return self._items[next(iter(left))] if left and self._items else None

    def mark_test_pending(self, item: str) -> None:
        """A plugin asks to rerun a crashed test. No case is run twice."""

    def remove_pending_tests_from_node(self, node: Any, indices: Sequence[int]) -> None:
        raise NotImplementedError("only work stealing takes tests back")
