"""A conversation as data: who said what in each turn, how it ended, and which turns matter."""

import dataclasses
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_agentsuite.records.result import Attempt, Brief, CheckResult, Part, Result, Turn
from pytest_agentsuite.records.values import as_text
from pytest_agentsuite.reports.transcript import Event, events
from pytest_agentsuite.wording import count, some

_FIRST_TROUBLES = 3
_ENDINGS = {
    "max_turns": "It reached max_turns, and was graded as it stood.",
    "fault": "A fault ended it.",
}


class Told(NamedTuple):
    """A turn, or the end of a conversation with a simulated user."""

    title: str
    """Such as "turn 3" or "conversation 2, end"."""
    events: list[Event]
    conversation: int
    number: int | None = None
    """Among all of the attempt's turns, from 1. None for an end."""
    is_last: bool = False
    """The checks of the whole conversation have seen its answer."""

    @property
    def has_trouble(self) -> bool:
        return any(map(is_trouble, self.events))


def is_trouble(event: Event) -> bool:
    return event.kind == "check" or bool(event.call and event.call.denied)


def is_one(attempt: Attempt) -> bool:
    """Whether it is a conversation. A fixture's turns are the states that were reviewed."""
    has_turns = attempt.detected is None and any(turn.input for turn in attempt.turns)
    return bool(attempt.ended_by or has_turns)


def goal(result: Result) -> str | None:
    """That of the simulated user. A test in Python may have had several."""
    if not (result.shown and result.shown.ended_by):
        return None
    inputs = result.input if isinstance(result.input, list) else [result.input]
    goals = (one for one in inputs if isinstance(one, dict) and one.keys() == {"goal", "max_turns"})
    return "\n".join(as_text(one["goal"]) for one in goals) or None


def at_max_turns(cases: Iterable[tuple[str, Brief]]) -> str:
    """For a run's summary. Passing cases are named too, as nothing else would show them."""
    names, total = [], 0
    for name, brief in cases:
        if times := brief.at_max_turns:
            total += times
            names.append(name + f" ({times} of {brief.tries} attempts)" * (brief.tries > 1))
    were = "was graded as it" if total == 1 else "were graded as they"
    return f"{count(total, 'conversation')} reached max_turns, and {were} stood: {some(names)}"


def parts_of(attempt: Attempt) -> list[Part]:
    counts = len(attempt.turns), len(attempt.checks)
    only = Part(*counts, attempt.state_changes, attempt.ended_by, attempt.last_words)
    return attempt.conversations or [only]


def _labelled(attempt: Attempt) -> Iterator[tuple[str, int, Part]]:
    """Each conversation, after the words that start its labels, and the turns before it."""
    done = 0
    for number, part in enumerate(parts_of(attempt), 1):
        yield f"conversation {number}, " * bool(attempt.conversations), done, part
        done += part.turn_count


def title(attempt: Attempt, number: int) -> str:
    """That of the turn with this number among all of the attempt's."""
    begun = [(label, done) for label, done, _ in _labelled(attempt) if done < number]
    return f"{begun[-1][0]}turn {number - begun[-1][1]}"


def turns(attempt: Attempt, *, plain: bool = False) -> list[Told]:
    """``plain`` leaves out what a watched agent and its model said to each other."""
    source = dataclasses.replace(attempt, model_calls=None) if plain else attempt
    inside: list[list[Event]] = [] if attempt.turns[1:] else [[]]
    for event in events(source):
        if event.kind == "turn":
            inside.append([])
        else:
            inside[-1].append(event)
    failed, told = _failed_checks(attempt), list[Told]()
    for place, (label, done, part) in enumerate(_labelled(attempt), 1):
        for own, turn in enumerate(attempt.turns[done : done + part.turn_count], 1):
            number, is_last = done + own, own == part.turn_count
            said = [*_said(turn, inside[number - 1]), *failed[number]]
            told.append(Told(f"{label}turn {own}", said, place, number, is_last))
        if part.ended_by:
            told.append(Told(f"{label}end", _ending(part), place))
    return told


def _said(turn: Turn, inside: list[Event]) -> list[Event]:
    """What went to the model or came from it unchanged is told only once."""
    asked = Event("user", as_text(turn.input))
    if asked in inside:
        inside.remove(asked)
    if turn.output is None:
        return [asked, *inside, Event("agent", note="no answer")]
    answer = Event("agent", as_text(turn.output))
    if inside and inside[-1].kind == "model" and inside[-1].text.strip() == answer.text.strip():
        answer = answer._replace(note=inside.pop().note)
    return [asked, *inside, answer if answer.text.strip() else answer._replace(note="no text")]


def _ending(part: Part) -> list[Event]:
    if part.ended_by == "user":
        return [Event("user", part.last_words or "", "done")]
    return [Event("end", note=_ENDINGS.get(str(part.ended_by), ""))]


def _placed(attempt: Attempt) -> Iterator[tuple[str, int, CheckResult]]:
    """Each check, as `_labelled` gives its conversation. A test's own assertion has none."""
    checks = iter(attempt.checks)
    for label, done, part in _labelled(attempt):
        yield from ((label, done, check) for check in itertools.islice(checks, part.check_count))
    yield from (("", 0, check) for check in checks)


def named_checks(attempt: Attempt) -> Iterator[tuple[str, CheckResult]]:
    """Such as "conversation 2, turn 1, contains"."""
    for label, done, check in _placed(attempt):
        yield label + (f"turn {check.turn - done}, " if check.turn else "") + check.name, check


def _failed_checks(attempt: Attempt) -> dict[int | None, list[Event]]:
    """By the number of their turn."""
    found = defaultdict(list)
    for check in attempt.checks:
        if check.outcome != "passed":
            event = Event("check", f"{check.name}: {check.message}", check.outcome)
            found[check.failed_turn or check.turn].append(event)
    return found


def state_changes(attempt: Attempt) -> list[str] | None:
    """A line for each. None if the case has no state."""
    return None if attempt.state_changes is None else list(keyed_changes(attempt).values())


def keyed_changes(attempt: Attempt) -> dict[tuple[str, int], str]:
    """The words for each change, by its whole text and the times that it has occurred."""
    from pytest_agentsuite.records.state_changes import worded

    found, times = {}, Counter[str]()
    for label, _, part in _labelled(attempt):
        for change in part.state_changes or ():
            times[key := label + json.dumps(change, ensure_ascii=False, sort_keys=True)] += 1
            found[key, times[key]] = label + worded(change)
    return found


def by_need(told: Sequence[Told], focus: Collection[int] = ()) -> list[int]:
    """The places that a reader needs, the most needed first. ``focus`` has numbers of turns."""
    places = range(len(told))
    spoken = [at for at in places if told[at].number]
    troubles = [at for at in spoken if told[at].has_trouble]
    first = [at for at in spoken if told[at].number in focus] + troubles[:_FIRST_TROUBLES]
    key = [*first[:1], *spoken[-1:], *first[1:], *spoken[:1]]
    ends = [at for at in places if not told[at].number][-_FIRST_TROUBLES:]
    near = [at + step for step in (-1, 1) for at in first if at + step in places]
    # A turn that used a tool may have changed the state, and the others only led up to it.
    acted = [at for at in reversed(spoken) if any(event.call for event in told[at].events)]
    return list(dict.fromkeys([*ends, *key, *near, *spoken[:-4:-1], *troubles, *acted]))


def gaps(told: Sequence[Told], kept: Container[int]) -> Iterator[int | str]:
    """The places that are kept, in order, with words for each stretch that is left out."""
    for is_kept, group in itertools.groupby(range(len(told)), kept.__contains__):
        if is_kept:
            yield from group
            continue
        left = [told[at] for at in group]
        calls = sum(bool(event.call) for turn in left for event in turn.events)
        words = count(sum(bool(turn.number) for turn in left), "more turn")
        words += f", with {count(calls, 'tool call')}" if calls else ""
        troubles = sum(turn.has_trouble for turn in left)
        yield words + (f"; {troubles:,} of them did not pass" if troubles else "")
