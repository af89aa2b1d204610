"""What a simulated user is told, and how its answer is read."""

import re
from typing import Any, NamedTuple

from pytest_agentsuite.errors import Unverifiable
from pytest_agentsuite.records.values import as_text, loose

DONE = "[done]"
_OPENING = "You are playing a user who is talking to an assistant."
INSTRUCTIONS = f"""\
{_OPENING} You are never the assistant.

- Write only your next message to the assistant, briefly and in your own words.
- Work towards your goal step by step. Give a detail when it is needed, and not all at once.
- Do not make up facts that your goal does not give. If you are asked for one, say that you do not \
know it.
- Do not quote or mention your goal or these rules.
- When the assistant has done what you wanted, or will clearly not do it, answer {DONE} and \
nothing else. If you have just asked for something or agreed to it, first wait until it is done.

Your goal:
"""
NO_ANSWER = "(The assistant said nothing.)"
_is_done = re.compile(re.escape(DONE), re.IGNORECASE)
_addresses_the_user = re.compile(r"\byour?\b").search


class Told:
    """All that the user is told. Each form of it grows by a turn, and is never made anew."""

    def __init__(self, goal: str) -> None:
        self.texts = [f"{INSTRUCTIONS}{goal.strip()}\n\nYou speak first."]
        """The briefing, and then what the user and the assistant have said in turn."""
        self.history: list[dict[str, Any]] = []
        self.mirrored: list[dict[str, Any]] = []
        """All but the last text, for a model that plays the user: its own are "assistant"."""
        self._lines = ""

    def add(self, said: str, answer: str) -> None:
        self.history += _pair(said, answer)
        self.mirrored += _pair(self.texts[-1], said)
        self.texts += [said, answer]
        self._lines += f"You: {said}\n\nAssistant: {answer}\n\n"

    def as_one_text(self) -> str:
        if not self._lines:
            return f"{self.texts[0]} Write your first message."
        return f"{self.texts[0]} The conversation so far:\n\n{self._lines}Write your next message."


def _pair(user: str, assistant: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": user}, {"role": "assistant", "content": assistant}]


class Farewell(NamedTuple):
    last_words: str | None


def read(said: Any, goal: str, *, is_first: bool) -> Any:
    """The agent's next input, or a `Farewell`. Raises `Unverifiable` if it is neither."""
    text = "" if said is None else as_text(said)
    wanted, heard = loose(goal).strip(), loose(text)
    # A goal such as "Cancel order 7" may well be said as it is. One that says "you" is a brief.
    if loose(_OPENING) in heard or (_addresses_the_user(wanted) and wanted in heard):
        problem = "repeated its instructions, which the agent must not see; use a stronger model"
    elif not text.strip():
        problem = f"said nothing; it must give a message, or {DONE}"
    elif not _is_done.search(text):
        return said
    elif is_first:
        problem = "ended the conversation before it began; make its goal clearer"
    else:
        return Farewell(_is_done.sub("", text).strip() or None)
    raise Unverifiable(f"the simulated user {problem}", text)
