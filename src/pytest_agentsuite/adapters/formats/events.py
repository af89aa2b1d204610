"""What the formats of coding CLIs share: one JSON event a line, and sorting out a bad ending."""

import json
from pathlib import Path
from typing import Any, Protocol

from pytest_agentsuite.model.errors import AgentFailure, Unverifiable, describe
from pytest_agentsuite.model.reply import Reply
from pytest_agentsuite.runtime.process import Completed

Event = dict[str, Any]


class Unfinished(Exception):
    """The CLI gave no answer. What it called and spent until then still counts."""

    def __init__(self, fault: Exception, so_far: Reply) -> None:
        super().__init__(str(fault))
        self.fault = fault
        self.so_far = so_far


class Transcript(Protocol):
    """What one CLI's events add up to."""

    started: bool
    """Whether any event was one of this CLI's."""
    ended: bool
    """Whether the event that closes a run has come, with no more work after it."""

    def take(self, event: Event) -> None: ...

    def reply(self) -> Reply: ...

    def fault(self) -> Exception | None:
        """Why there is no answer, if the events say so."""


def read_events(done: Completed, transcript: Transcript, usage: str) -> Reply:
    """The answer of a stream that is whole and readable. ``usage`` is the way to get one."""
    unreadable = None
    # Not splitlines(), which also splits at characters that JSON leaves unescaped in a string.
    lines = done.stdout.lstrip("\ufeff").split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                transcript.take(json.loads(line))
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
            if number == len(lines) and transcript.started and isinstance(error, ValueError):
                transcript.ended = False  # The program stopped in the middle of a line.
            else:
                unreadable = unreadable or Unverifiable(
                    f'line {number} of the output is not an event of "{usage}"; '
                    "run it that way, and send any other output to standard error",
                    f"{describe(error)}\n{line[:1000]}",
                )
    reply = transcript.reply()
    # A line that we cannot read may be a call, so nothing else in the stream can be relied on.
    if fault := unreadable or transcript.fault() or _bad_ending(done, transcript, usage):
        raise Unfinished(fault, reply)
    return reply


def _bad_ending(done: Completed, transcript: Transcript, usage: str) -> Exception | None:
    if not transcript.started:
        return Unverifiable(
            f'the command {done.ending} with no event of "{usage}"; check its arguments',
            done.stderr or done.stdout,
        )
    if not transcript.ended:
        return AgentFailure(f"the command {done.ending} before its last event", done.stderr)
    return AgentFailure(f"the command {done.ending}", done.stderr) if done.code else None


def relative(path: Any, workspace: Path) -> Any:
    """The workspace's own path changes with every attempt, so no check could name it."""
    return path.removeprefix(f"{workspace}/") if isinstance(path, str) else path


def text_of(content: Any) -> Any:
    """A tool's result as text, unless one of its blocks is something else."""
    if isinstance(content, list) and all(block.get("type") == "text" for block in content):
        return "\n".join(block["text"] for block in content)
    return content
