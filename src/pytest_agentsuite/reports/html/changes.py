"""What broke and why, as markup that needs no script: the cases, their cause, the changed texts.

Each diff is in the page once. The script copies it into the cases that it is about.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from pytest_agentsuite.records.run import Delta
from pytest_agentsuite.reports.blame import Cause, causes
from pytest_agentsuite.reports.diffs import DiffLine
from pytest_agentsuite.reports.edits import Edit
from pytest_agentsuite.reports.html.cuts import cut_lines
from pytest_agentsuite.reports.html.markup import Markup, address, join, pre, section, tag
from pytest_agentsuite.reports.view import KINDS, View, reason
from pytest_agentsuite.wording import count, shorten

_MOST_NAMED = 5
_MOST_DIFFS = 40
_MOST_UNFOLDED = 3
_DIFF_CHARACTERS = 30_000
_LINE_KINDS = {" ": "same", "-": "old", "+": "new", "@": "place"}


def broken(view: View) -> list[Delta]:
    """The cases of the kinds that can fail the gate, worst first."""
    return [d for kind, some in view.by_kind.items() if KINDS[kind].tone == "bad" for d in some]


def link(view: View, delta: Delta) -> Markup:
    return tag("a", shorten(view.name(delta), 120), href=f"#{address(delta.key)}")


def named(view: View) -> Markup | None:
    """The first few broken cases, for the top of the page."""
    deltas = broken(view)
    rows = [
        tag(
            "li",
            join(
                tag(f"span.kind.{view.kinds(delta)[0]}", KINDS[view.kinds(delta)[0]].text),
                link(view, delta),
                tag("span.why", shorten(reason(delta), 160)),
                between=" ",
            ),
        )
        for delta in deltas[:_MOST_NAMED]
    ]
    more = len(deltas) - len(rows)
    rows += [tag("li.faint", f"and {more:,} more")] if more else []
    return tag("ul.broken", *rows) if rows else None


def hunk(lines: Iterable[Sequence[Any]]) -> Markup | None:
    """A diff, from the rows that `cut_lines` gives."""
    shown = (
        tag(
            f"span.{_LINE_KINDS[mark]}",
            "@@ " if mark == "@" else f"{mark} ",
            *(tag("mark", part) if at % 2 and part else part for at, part in enumerate(parts)),
            "\n",
        )
        for mark, *parts in lines
    )
    return pre(*shown, kind="hunk")


def blamed(view: View) -> Markup | None:
    found, deltas = causes(view), {view.name(delta): delta for delta in broken(view)}

    def one(number: int, cause: Cause) -> Markup:
        cases = [
            tag("li", link(view, deltas[name]) if name in deltas else name, " ", evidence)
            for name, evidence in cause.cases[:_MOST_NAMED]
        ]
        more = len(cause.cases) - len(cases)
        cases += [tag("li.faint", f"and {more:,} more")] if more else []
        title = cause.part[:1].upper() + cause.part[1:]
        parts = [_diff(cause.lines), tag("ul.tallies", *cases)]
        return _card(f"cause-{number}", join(tag("b", title)), parts, number < _MOST_UNFOLDED)

    cards = [one(number, cause) for number, cause in enumerate(found[:_MOST_DIFFS])]
    return section("Cause", tag("div.causes", *cards), _rest(found)) if cards else None


def changed(view: View) -> Markup | None:
    """Those behind the regressions. If nothing regressed, the declared ones, folded."""
    edits = list(view.edits) or list(
        dict.fromkeys(e for a in view.agents for e in view.declared(a) if e.lines)
    )
    regressions = len(view.by_kind.get("regressed", ()))
    unfolded = _MOST_UNFOLDED if regressions and not any(b.cause for b in view.run.blame) else 0

    def one(number: int, edit: Edit) -> Markup:
        marks, seen = [line.mark for line in edit.lines], len(view.edits.get(edit, ()))
        facts = [edit.agent if len(view.agents) > 1 else ""]
        facts += [f"{count(marks.count('-'), 'line')} removed" if "-" in marks else ""]
        facts += [f"{count(marks.count('+'), 'line')} added" if "+" in marks else ""]
        facts += [f"in {seen:,} of {regressions:,} regressions" if 0 < seen < regressions else ""]
        title = join(tag("b", edit.name), " ", tag("span.faint", ", ".join(filter(None, facts))))
        body = _diff(edit.lines) or tag("p.faint", f"No diff: {edit.problem}.")
        return _card(f"edit-{number}", title, [body], number < unfolded)

    cards = [one(number, edit) for number, edit in enumerate(edits[:_MOST_DIFFS])]
    return section("What changed", *cards, _rest(edits)) if cards else None


def _diff(lines: Sequence[DiffLine]) -> Markup | None:
    return hunk(cut_lines(lines, _DIFF_CHARACTERS))


def _card(name: str, title: Markup, parts: list[Markup | None], unfolded: bool) -> Markup:
    return tag("details.card", tag("summary", title), *parts, id=name, open="open" * unfolded)


def _rest(found: Sequence[object]) -> Markup | None:
    more = len(found) - _MOST_DIFFS
    return tag("p.faint", f"And {more:,} more; see agentsuite report.") if more > 0 else None
