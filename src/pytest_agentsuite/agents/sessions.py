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
    changes: bool | None = None
    """Whether each reply brings a new one, so that an older one would lose a turn.

    None before the second reply.
    """

    @classmethod
    def first(cls, *, issued: bool) -> "ConversationId":
        return cls(None if issued else str(uuid.uuid4()))

    def after(self, found: Any) -> "ConversationId":
        """``found`` is what a reply holds in the id's place. Some agents give it only once.

        Raises `Unverifiable` if the id that was sent may not have led to the whole conversation.
        """
        is_id = type(found) in (str, int) and found != ""
        if self.value is None:
            return ConversationId(found if is_id else None)
        if not is_id:
            return ConversationId(None if self.changes else self.value, changes=False)
        if found != self.value and self.changes is False:
            raise Unverifiable(
                "the agent may have lost earlier turns, as it gave a new conversation id after a "
                "reply that gave none or the same; have it keep one id, or give a new one each time"
            )
        return ConversationId(found, found != self.value)

    def require(self, place: str) -> None:
        if self.value is None:
            raise Unverifiable(
                f"the conversation cannot go on, as the last reply had no id {place}; "
                "check what the agent sends, and its conversation key if it has one"
            )
