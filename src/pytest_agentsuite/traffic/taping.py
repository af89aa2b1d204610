"""Writing an attempt's model calls to a tape, and answering them from an earlier one."""

import dataclasses
import re
import threading
import time
from collections.abc import Callable, Sequence
from datetime import date, datetime, timezone
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_agentsuite.errors import AgentFailure, Unverifiable
from pytest_agentsuite.records.tape import (
    LOOK_BACK,
    SCRUBBED,
    Asked,
    Head,
    Tape,
    Taped,
    changed,
    shared,
)
from pytest_agentsuite.records.values import map_texts
from pytest_agentsuite.system.workspace import mark_paths

if TYPE_CHECKING:
    from pytest_agentsuite.traffic.player import Player

AS_RECORDED = "as recorded: "
_SAVE = "someone with a key must run --agentsuite-replay=auto and save the baseline"
_HELD = "\ue000"
"""Stands for `SCRUBBED` while patterns are applied, so that none matches a part of that word."""


class Source(NamedTuple):
    """What one attempt is replayed from."""

    tape: Tape | None
    only: bool
    """No call may go live."""
    lack: str
    """Why there is no tape."""
    failure: str | None
    """Why the recorded attempt failed, if it did."""


class Taping:
    """One for each attempt and each party to it. Safe to use from any thread."""

    def __init__(
        self,
        of: str,
        seed: int,
        scrub: Sequence[str],
        source: Source | None,
        redact: Callable[[str], str] = str,
    ) -> None:
        days = {date.today(), datetime.now(timezone.utc).date()}
        self.tape = Tape(of, seed, sorted(day.isoformat() for day in days))
        self._scrub = dict.fromkeys(scrub)
        self._redact = redact
        self.played = 0
        self.miss: str | None = None
        """How the first request that the source could not answer differs from it."""
        self.starts_over = False
        """The provider refused to go on from replayed calls, so the attempt must be made live."""
        self._source = source
        self._player: Player | None = None
        self._heads: list[Head] = []
        self._recent: dict[int, list[Any]] = {}
        """The messages of the last calls that no other has gone on from, by place on the tape."""
        self._faults: list[tuple[Asked, Taped, int]] = []
        """Requests that only got a fault so far, each with the number of calls taped by then."""
        self._saved_seconds = self._last_reply = 0.0
        self._lock = threading.Lock()

    @property
    def may_go_live(self) -> bool:
        return not (self._source and self._source.only)

    def add_scrub(self, patterns: Sequence[str]) -> None:
        """Call this before the first request."""
        self._scrub = dict.fromkeys(patterns) | self._scrub

    def answer(self, asked: Asked) -> Taped | None:
        """The recorded call, or None if this one is to be made live. Raises if it may not be."""
        with self._lock:
            source = self._source
            if source is None or (self.miss and not source.only):
                return None
            if source.tape is None:
                return self._missed(source.lack)
            if self._player is None:
                from pytest_agentsuite.traffic.player import Player

                self._player = Player(
                    source.tape, self.tape, lambda text: self._redact(self._cleaned(text))
                )
            found = self._player.take(asked)
            if isinstance(found, Taped) and found.is_fault and not source.only:
                return self._missed("the recorded call met a provider's fault")
            if isinstance(found, Taped) and not found.redacted:
                self.played += 1
                self._saved_seconds += found.seconds
                return found
            ends_here = isinstance(found, Taped) or (source.tape.timed_out and self._player.is_done)
            # A known failure that has done all the same things need not be played to its end.
            if ends_here and source.only and source.failure:
                raise AgentFailure(AS_RECORDED + source.failure)
            if isinstance(found, Taped):
                secret = "the recorded reply held a secret, and was redacted"
                return self._missed(secret, "this case needs live calls")
            why = f"in model call {self.played + 1}, {found}"
            if found.hint:
                return self._missed(
                    f"{why}; {found.hint}", "otherwise save the baseline, with a key"
                )
            return self._missed(why, f"if that is intended, {_SAVE}")

    def _missed(self, why: str, remedy: str = _SAVE) -> Taped | None:
        self.miss = self.miss or why
        if self.may_go_live:
            return None
        raise Unverifiable(f"cannot be replayed: {why}; {remedy}")

    def add(self, asked: Asked, call: Taped, began: float | None) -> None:
        """Tape a call, of which the request is still to be filled in. A live one has ``began``."""
        with self._lock:
            if began is not None:
                now = time.perf_counter()
                seconds, self._last_reply = now - max(began, self._last_reply), now
                call.seconds, call.reply = round(seconds, 2), map_texts(call.reply, mark_paths)
            self._faults = [one for one in self._faults if one[0] != asked]
            if call.is_fault:
                self._faults.append((asked, call, len(self.tape.calls)))
            else:
                self._append(asked, call)

    def _append(self, asked: Asked, call: Taped) -> None:
        if asked.head not in self._heads:
            self._heads.append(asked.head)
            names = {"api": asked.head.api, "model": asked.head.model}
            self.tape.heads.append(Head(**changed(vars(asked.head), self._cleaned) | names))
        recent, at = self._recent, len(self.tape.calls)
        same = ((shared(asked.messages, earlier), place) for place, earlier in recent.items())
        kept, base = max(same, default=(0, at - 1))
        if recent and kept == len(recent[base]):
            del recent[base]
        elif len(recent) == LOOK_BACK:
            del recent[min(recent)]
        recent[at] = asked.messages
        messages = changed(asked.messages[kept:], self._cleaned, lambda id, _: id)
        head = self._heads.index(asked.head)
        self.tape.calls.append(
            dataclasses.replace(call, head=head, messages=messages, kept=kept, back=at - base)
        )

    def finished(self) -> Tape:
        """A copy, as a thread that was abandoned may still add to the tape."""
        with self._lock:
            tape, answered = self.tape, len(self.tape.calls)
            for asked, call, before in self._faults:
                if before < answered:  # The agent went on, as with another model.
                    self._append(asked, call)
            self._faults = []
            return dataclasses.replace(tape, heads=[*tape.heads], calls=[*tape.calls])

    def take_saved_seconds(self) -> float:
        """How long the calls that were played since the last time had taken live."""
        with self._lock:
            seconds, self._saved_seconds = self._saved_seconds, 0.0
            return seconds

    def _cleaned(self, text: str) -> str:
        text = mark_paths(text)
        if not self._scrub:
            return text
        # A secret that a pattern has cut into pieces would no longer be recognised.
        text = self._redact(text).replace(SCRUBBED, _HELD)
        for pattern in self._scrub:
            text = re.sub(pattern, lambda found: found[0] and _HELD, text)
        return text.replace(_HELD, SCRUBBED)
