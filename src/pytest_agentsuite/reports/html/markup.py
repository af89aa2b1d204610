"""Making HTML. Every string that is not `Markup` is escaped, so only `tag` can make an element.

A server may forbid our styles. So spaces separate what is on one line, and a few old attributes
(``wrap``, ``cellpadding``) do what the styles would.
"""

from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from pytest_agentsuite.records.result import Key
from pytest_agentsuite.wording import visible

# In a CI log, "##[" and a leading "::" are commands, so "#" and line ends are escaped too.
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "#": "&num;", "\n": "&NewLine;"}
)


class Markup(str):
    """HTML that is ready, and is not escaped again."""

    __slots__ = ()


def join(*parts: str | None, between: str = "") -> Markup:
    return Markup(between.join(p if isinstance(p, Markup) else _text(p) for p in parts if p))


def tag(name: str, *children: str | None, **attributes: str | None) -> Markup:
    """``tag("p.note", ...)`` is a paragraph of that class."""
    name, *classes = name.split(".")
    named = {"class": " ".join(filter(None, classes)), **attributes}
    pairs = "".join(f' {k.replace("_", "-")}="{_text(v)}"' for k, v in named.items() if v)
    return Markup(f"<{name}{pairs}>{join(*children)}</{name}>")


def pre(*parts: str | None, kind: str = "") -> Markup | None:
    """Text with its spaces and line ends. Inside ``code``, a first line end is not dropped."""
    return tag(f"pre.{kind}", tag("code", *parts), wrap="wrap") if any(parts) else None


def section(title: str, *parts: Markup | None) -> Markup:
    return tag("section", tag("h2", title), *parts)


def table(label: str, head: Sequence[str], rows: Iterable[Markup], left: int = 1) -> Markup:
    """A table in a frame that scrolls sideways on a narrow screen, also by keyboard."""
    names = (tag("th" if i < left else "th.figure", n, scope="col") for i, n in enumerate(head))
    whole = tag("table", tag("thead", tag("tr", *names)), tag("tbody", *rows), cellpadding="4")
    return tag("div.frame", whole, tabindex="0", role="group", aria_label=label)


def address(key: Key) -> str:
    """What follows ``#`` in a link to the case, spelled as the script's URLSearchParams does."""
    names = {"case": visible(key.case), "agent": visible(key.agent)}
    return urlencode(names, safe="*").replace("~", "%7E")


def _text(text: str) -> str:
    return visible(text).translate(_ESCAPES)
