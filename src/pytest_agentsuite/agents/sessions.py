"""What an adapter remembers from one turn of a conversation to the next. No case can see it."""

import uuid
import weakref
from typing import Any, Generic, NamedTuple, TypeVar

from pytest_agentsuite.agents.task import Task, context_of
from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.system.workspace import Workspace

T = TypeVar("T")


class Sessions(Generic[T]):
    """One for each adapter.

    The turns of a conversation share a workspace, and each attempt and retry gets a new one. A
    session is freed with its workspace, and so must not refer to that or to a task.
    """

    def __init__(self) -> None:
        self._kept: weakref.WeakKeyDictionary[Workspace, tuple[int, T]]
        self._kept = weakref.WeakKeyDictionary()

    def take(self, task: Task) -> T | None:
        """What the turn before has kept. None if there was none, or another agent answered it."""
        length, session = self._kept.pop(context_of(task).workspace, (0, None))
        return session if length == len(task.history) else None

    def keep(self, task: Task, session: T) -> None:
        """Call this once the turn has its answer."""
        self._kept[context_of(task).workspace] = len(task.history) + 2, session


class ConversationId(NamedTuple):
    """The value of ``{conversation}``: ours, or the last one that the agent issued."""

    value: str | int | None = None
    changes: bool = False
    """Each reply has brought a new one, so an older one would lose a turn."""

    @classmethod
    def first(cls, *, issued: bool) -> "ConversationId":
        return cls(None if issued else str(uuid.uuid4()))

    def after(self, found: Any) -> "ConversationId":
        """``found`` is what a reply holds in the id's place. Some agents give it only once."""
        if type(found) not in (str, int) or found == "":
            return ConversationId() if self.changes else self
        return ConversationId(found, self.value not in (None, found))

    def require(self, place: str) -> None:
        if self.value is None:
            raise Unverifiable(
                f"the conversation cannot go on, as the last reply had no id {place}; "
                "check what the agent sends, and its conversation key if it has one"
            )
