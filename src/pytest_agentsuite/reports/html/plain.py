"""The cases without a script, for servers that forbid scripts. The script replaces this part.

It cannot be in ``noscript``, which stays hidden where a Content-Security-Policy forbids them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports.diffs import compare
from pytest_agentsuite.reports.html.cases import Evidence
from pytest_agentsuite.reports.html.changes import hunk
from pytest_agentsuite.reports.html.cuts import Room, cut_lines
from pytest_agentsuite.reports.html.listing import facts
from pytest_agentsuite.reports.html.markup import Markup, address, join, pre, table, tag
from pytest_agentsuite.reports.view import KINDS, View, reason
from pytest_agentsuite.wording import shorten

_ROOM = Room(3000, 1000, 20)
_MOST_TOLD = 50
_TOLD_BYTES = 1_000_000
_MOST_ROWS = 200
"""Of one kind. Further cases are only named."""
_MOST_UNFOLDED = 100


def cases(view: View, ordered: Sequence[Delta]) -> Markup:
    by_kind: dict[str, list[Delta]] = {kind: [] for kind in KINDS}
    for delta in ordered:
        by_kind[view.kinds(delta)[0]].append(delta)
    evidence, told, size = Evidence(view), 0, 0
    parts = [
        tag("p.faint", "Scripts do not run here. Download the page to search it and see all.")
        if ordered
        else tag("p", "This run holds no results.")
    ]
    for kind, deltas in by_kind.items():
        articles = []
        for delta in deltas if KINDS[kind].tone == "bad" or kind == "new-failing" else ():
            if told == _MOST_TOLD or size > _TOLD_BYTES:
                break
            articles.append(_case(view, delta, evidence.of(delta, _ROOM)))
            told, size = told + 1, size + len(articles[-1])
        if deltas:
            title = tag("summary", tag("b", KINDS[kind].text), f" {len(deltas):,}")
            unfolded = articles or KINDS[kind].tone == "bad" or len(deltas) <= _MOST_UNFOLDED
            rest = _listed(view, deltas[len(articles) :])
            parts.append(tag("details", title, *articles, *rest, open="open" * bool(unfolded)))
    return join(*parts)


def _listed(view: View, deltas: Sequence[Delta]) -> Iterator[Markup]:
    """A line for each case that has something to say, then the names of the others."""
    rows, names = list[Markup](), list[str]()
    for delta in deltas:
        remarks = [KINDS[kind].text.lower() for kind in view.kinds(delta)[1:]]
        remarks += ["replayed"] if delta.now and delta.now.replayed else []
        name = shorten(view.name(delta), 120) + (f" ({', '.join(remarks)})" if remarks else "")
        if (why := reason(delta) or (delta.now and delta.now.miss)) and len(rows) < _MOST_ROWS:
            rows.append(tag("li", tag("b", name), " ", shorten(why, 300), id=address(delta.key)))
        else:
            names.append(name)
    if rows:
        yield tag("ul.rest", *rows)
    if names:
        yield tag("p.rest", ", ".join(names))


def _case(view: View, delta: Delta, data: dict[str, Any]) -> Markup:
    now, before = data.get("now", {}), data.get("before", {})
    turns, answer = data.get("turns"), now.get("answer", "(none)") if now else None
    repairs = data.get("repairs", ())
    is_unasked = "isLog" in data or (repairs and not (now.get("answer") or before.get("answer")))
    checks = [c for c in data.get("checks", ()) if isinstance(c, dict) and c["outcome"] != "passed"]
    steps = [join(tag("p", words), hunk(lines)) for words, lines in data.get("steps", ())]
    steps += [tag("p", data["remark"])] if "remark" in data else []
    return tag(
        "article.told",
        tag("h3", view.name(delta)),
        tag("p.about", " · ".join([f"area {delta.area}", *facts(delta)])),
        None if "explained" in data else tag("p.reason", reason(delta)),
        _part("Why it was not replayed", pre(data.get("miss"))),
        _part("The user's goal", pre(data.get("input"))) if "isGoal" in data else None,
        None if turns else _part("Input", pre(data.get("input"))),
        _part("Checks", *map(_check, checks)),
        _part("What the agent changed", *map(_repair, repairs)),
        _part("Where the runs part" if before else "Before", *steps),
        _part("Conversation", _conversation(turns)) if turns else None,
        _compared("Changes of state", before.get("state"), now.get("state")),
        None if turns or is_unasked else _compared("Answer", before.get("answer"), answer),
        _compared("Findings", before.get("findings"), now.get("findings")),
        None if turns else _part("Tool calls before", _calls(before, now)),
        None if turns else _part("Tool calls", _calls(now, before)),
        _part("Log" if "isLog" in data else "Standard error or traceback", pre(data.get("detail"))),
        _part("Kept workspaces", pre(data.get("kept"))),
        id=address(delta.key),
    )


def _part(title: str, *parts: Markup | None) -> Markup | None:
    return tag("section", tag("h4", title), *parts) if any(parts) else None


def _repair(card: dict[str, Any]) -> Markup:
    log = (
        [tag("p.faint", "The log of verify"), pre(card["log"], kind="log")] if "log" in card else []
    )
    return tag(
        "details.card.repair",
        tag("summary", tag("b", card["title"]), " ", tag("span.faint", card["words"])),
        *(tag("p", note) for note in card.get("notes", ())),
        hunk(card["lines"]),
        *log,
        open="open" * ("open" in card),
    )


def _check(check: dict[str, Any]) -> Markup:
    values = [(name, check.get(name.lower())) for name in ("Expected", "Actual")]
    lines = [
        join(tag("b", f"{name:<9}"), value.replace("\n", "\n" + " " * 9), "\n")
        for name, value in values
        if value
    ]
    score = f" (score {check['score']})" if "score" in check else None
    line = tag("p", tag("b", check["name"], score), " ", check.get("message"))
    return join(line, pre(*lines, check.get("detail")))


def _compared(title: str, before: str | None, now: str | None) -> Markup | None:
    if before and (lines := compare(before, now or "", 3)):
        return _part(f"{title}, before (-) and after (+)", hunk(cut_lines(lines, 2 * _ROOM.answer)))
    return _part(title, pre(now))


def _conversation(turns: list[dict[str, Any] | str]) -> Markup:
    sides = (
        ["before", "now"] if any("before" in t for t in turns if isinstance(t, dict)) else ["now"]
    )

    def row(turn: dict[str, Any] | str) -> Markup:
        if isinstance(turn, str):
            return tag("tr", tag("td.faint", turn, colspan=str(len(sides) + 1)))
        title = turn["title"] + ": they part here" * ("fork" in turn)
        cells = (tag("td", pre(*map(_event, turn[side]))) for side in sides)
        return tag("tr", tag("th", title, scope="row"), *cells)

    head = ["turn", "before", "after"] if sides[1:] else ["turn", "what was said and done"]
    return tag("div.talk", table("Conversation", head, map(row, turns), len(head)))


def _event(event: dict[str, Any] | int) -> Markup:
    if isinstance(event, int):
        return join(f"… {event:,} more …\n")
    kind, note, text = (event.get(key, "") for key in ("kind", "note", "text"))
    if kind == "end":
        return join(note, "\n")
    if kind == "check":
        return join(tag("mark", f"{note:<7} {text}"), "\n")
    if "call" in event:
        text = f"{note}. {_call(event['call'])}"
    else:
        text = f"[{note}] " * bool(note) + (
            text if kind in ("user", "agent") else shorten(text, 200)
        )
    return join(tag("b", f"{kind:<8}"), text.replace("\n", "\n" + " " * 8), "\n")


def _call(call: dict[str, Any]) -> str:
    line = f"{call.get('tool', '')}({call.get('args', '')})"
    line += f" [{call['state']}]" if "state" in call else ""
    return line + (f" → {call['result']}" if "result" in call else "")


def _calls(attempt: dict[str, Any], other: dict[str, Any]) -> Markup | None:
    """With a mark on those that the other attempt does not have."""
    shared = {call["does"] for call in other.get("calls", attempt.get("calls", ()))}
    lines = []
    for number, call in enumerate(attempt.get("calls", ()), attempt.get("earlierCalls", 0) + 1):
        line = _call(call)
        lines += [f"{number}. ", line if call["does"] in shared else tag("mark", line), "\n"]
    return pre(*lines, f"and {attempt['moreCalls']:,} more" if "moreCalls" in attempt else None)
