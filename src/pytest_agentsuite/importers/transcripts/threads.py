"""Joining model calls into conversations. Each call repeats some or all of what came before."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_agentsuite.importers.transcripts.exchange import Event, Exchange, is_reply, is_user
from pytest_agentsuite.traffic.apis import Call
from pytest_agentsuite.traffic.apis.history import Said

INSIDE_A_TOOL = "the model calls inside a tool, such as a sub-agent's (the tool's pin answers)"
ASIDE = "the prompt of another agent (it is taken to come from the program, not from the user)"
_SHORTEST_QUOTE = 8


class Link(NamedTuple):
    """One exchange in a conversation."""

    number: int
    exchange: Exchange
    new: list[Event]
    """What its request adds to the conversation."""


@dataclass(eq=False)
class _Thread:
    """Exchanges of which each goes on from the one before."""

    links: list[Link] = field(default_factory=list)
    marks: list[Hashable] = field(default_factory=list)
    """What a request that goes on from its last exchange is known by."""

    @property
    def first(self) -> Exchange:
        return self.links[0].exchange

    @property
    def questions(self) -> list[str]:
        said = (event for link in self.links for event in link.new)
        return [event.text for event in said if isinstance(event, Said) and is_user(event)]

    @property
    def question(self) -> str:
        """What its first exchange answers."""
        return next((e.text for e in self.first.asked[::-1] if type(e) is Said and is_user(e)), "")

    @property
    def turns(self) -> int:
        """Examples in a prompt look like turns, so only one counts for each exchange."""
        return sum(any(map(is_user, link.new)) for link in self.links)

    def is_like(self, other: "_Thread") -> bool:
        """Whether one agent has both: it has the same prompt, or the same tools."""
        mine, theirs = (
            (thread.first.prompt, {tool.name for tool in thread.first.tools})
            for thread in (self, other)
        )
        return mine == theirs or any(a and a == b for a, b in zip(mine, theirs, strict=True))

    def quotes(self, other: "_Thread") -> bool:
        return _SHORTEST_QUOTE <= len(other.question) < len(self.question) and (
            other.question in self.question
        )

    def waits_at(self, number: int) -> bool:
        """Whether it was waiting for a tool's result when that exchange began."""
        before = [link for link in self.links if link.number < number]
        is_between = 0 < len(before) < len(self.links)
        return is_between and any(isinstance(event, Call) for event in before[-1].exchange.reply)


def conversations(exchanges: Iterable[Exchange]) -> list[list[Link]]:
    """The exchanges must be in the order of their time."""
    threads = _threads(exchanges)
    for group in _grouped(threads, "trace"):
        _absorb_others(group)
    for group in _grouped(threads, "session"):
        # With no sign of this kind, another prompt may be the user's next turn after a handoff.
        first = group[0]
        if any(
            one.turns > 1
            or one.quotes(first)
            or first.quotes(one)
            or first.waits_at(one.links[0].number)
            for one in group
        ):
            _absorb_others(group)
        _join([thread for thread in group if thread.links])
    return [thread.links for thread in threads if thread.links]


def _threads(exchanges: Iterable[Exchange]) -> list[_Thread]:
    threads = []
    open_at: defaultdict[Hashable, list[_Thread]] = defaultdict(list)
    for number, exchange in enumerate(exchanges):
        starts = () if exchange.is_whole else _starts(exchange)
        mark, known = next((start for start in starts if open_at.get(start[0])), (None, 0))
        if mark is None:
            threads.append(thread := _Thread())
            if exchange.previous:
                exchange.lost.append(
                    "earlier turns (the provider keeps them, and the log does not)"
                )
        else:
            thread = open_at[mark][0]
        for old in thread.marks:
            open_at[old].remove(thread)
        thread.links.append(Link(number, exchange, exchange.asked[known:]))
        thread.marks = [] if exchange.is_whole else _marks(exchange)
        for new in thread.marks:
            open_at[new].append(thread)
    return threads


def _marks(exchange: Exchange) -> list[Hashable]:
    events = [*exchange.asked, *exchange.reply]
    marks: list[Hashable] = [mark for mark, _ in _trails(exchange.session, events)][-1:]
    marks += [("id", exchange.id)] * bool(exchange.id)
    if scope := exchange.session or exchange.trace:
        marks += [(scope, _key(event)) for event in exchange.reply if is_reply(event)][-1:]
    return marks


def _starts(exchange: Exchange) -> Iterator[tuple[Hashable, int]]:
    """The marks that it may go on from, the surest first, each with how many events it repeats."""
    if exchange.previous:
        yield ("id", exchange.previous), 0
    yield from reversed(list(_trails(exchange.session, exchange.asked)))
    # Agents cut and rewrite old messages. Within one session or trace, the last reply is enough.
    if known := _history(exchange.asked):
        yield (exchange.session or exchange.trace, _key(exchange.asked[known - 1])), known


def _trails(session: str, events: list[Event]) -> Iterator[tuple[Hashable, int]]:
    """A hash of each beginning of the events. Agents rewrite prompts and results as they go on."""
    trail = hash(session)
    for length, event in enumerate(events, 1):
        if is_user(event) or is_reply(event):
            trail = hash((trail, _key(event)))
            yield trail, length


def _key(event: Event) -> Hashable:
    if isinstance(event, Call):
        return event.name, json.dumps(event.args or {}, sort_keys=True)
    return is_user(event), "".join(event.text.split())


def _history(events: list[Event]) -> int:
    """How many events there are up to the last reply."""
    return max((length for length, event in enumerate(events, 1) if is_reply(event)), default=0)


def _grouped(threads: list[_Thread], by: str) -> Iterator[list[_Thread]]:
    groups = defaultdict(list)
    for thread in threads:
        for name in dict.fromkeys(getattr(link.exchange, by) for link in thread.links):
            groups[name].append(thread)
    for name, group in groups.items():
        if name and len(left := [thread for thread in group if thread.links]) > 1:
            yield left


def _absorb_others(group: list[_Thread]) -> None:
    """Find the agent that the user talks to. Of guards, planners and such, keep only the calls."""
    first = group[0]

    def rank(thread: _Thread) -> tuple[int, ...]:
        # A guard or a router may come first. It has the user's words too, or quotes them.
        source = first.quotes(thread), thread.question == first.question
        return thread.turns, *source, bool(thread.first.tools), len(thread.questions)

    lead = max(group, key=rank)
    users = [thread for thread in group if thread.is_like(lead)]
    for other in (thread for thread in group if not thread.is_like(lead)):
        start = other.links[0].number
        near = [t for t in users if t.first.trace == other.first.trace] or users
        host = next((t for t in reversed(near) if t.links[0].number < start), near[0])
        if host.waits_at(start):
            host.first.lost.append(INSIDE_A_TOOL)
        else:
            if not {*other.questions} <= {*host.questions}:
                host.first.lost.append(ASIDE)
            for link in other.links:
                _insert(host, link)
        other.links = []


def _insert(host: _Thread, link: Link) -> None:
    """Add another agent's exchange to the turn that it was in, without its messages."""
    exchange, new = link.exchange, link.new[_history(link.new) :]
    exchange.reply = [event for event in exchange.reply if not isinstance(event, Said)]
    same = (one.number for one in host.links if one.exchange.trace == exchange.trace)
    # It may come before the first call that holds the turn's question.
    number = max(link.number, min(same, default=host.links[0].number))
    host.links.append(Link(number, exchange, [e for e in new if not isinstance(e, Said)]))
    host.links.sort(key=lambda one: one.number)


def _join(group: list[_Thread]) -> None:
    """Make one conversation of a session's threads. One that branches off stays by itself."""
    lead, *rest = group
    opening = lead.questions[:1]
    for thread in rest:
        head, *tail = thread.links
        known = _history(head.new) if head.exchange.reply else 0
        if not (_history(head.new) and thread.questions[:1] == opening):
            if known:
                head.exchange.lost.append("a history that does not follow from the calls before it")
            lead.links += [head._replace(new=head.new[known:]), *tail]
            thread.links = []
    lead.links.sort(key=lambda link: link.number)
