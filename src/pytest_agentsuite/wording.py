"""Text for messages: plurals, figures, columns, and escaping an agent's text for a terminal."""

import json
import re
from collections.abc import Sequence
from typing import Any

LONGEST_MISS = 1000
"""Why a case was not replayed gets more room than other reasons, as it ends with the remedy."""


def count(number: int, one: str, many: str | None = None) -> str:
    """``1 case``, ``2 cases``."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def shorten(text: str, most: int) -> str:
    """Cut the text to one short line. Redact it first, as half a secret is not recognised."""
    line = " ".join(text[: most * 8].split())
    return line if len(line) <= most and len(text) <= most * 8 else line[: most - 1] + "…"


_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub reads "::error" after any indentation. GitHub, Azure and TeamCity read "##[" anywhere.
_CI_COMMAND = re.compile(r"(?m)^[^\S\n]*(?=::)|##\w*(?=\[)")


def visible(text: str) -> str:
    """Write control characters as escapes, except tabs and line ends."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def inert(text: str) -> str:
    """Like `visible`, and also put a backslash into anything that a CI runner would obey."""
    return _CI_COMMAND.sub(lambda match: match[0] + "\\", visible(text))


def pretty(value: Any) -> str:
    """Text as it is, and data as JSON: on one line if it is short."""
    if isinstance(value, str):
        return value
    compact = json.dumps(value, ensure_ascii=False)
    return compact if len(compact) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)


def excerpt(text: str, lines: int = 20, width: int = 400) -> str:
    """The start and the end of a long text."""
    parts = text.rstrip("\n").split("\n")
    if len(parts) > lines:
        head = lines // 2
        cut = f"… {len(parts) - lines + 1:,} more lines …"
        parts = [*parts[:head], cut, *parts[head + 1 - lines :]]
    return "\n".join(
        part if len(part) <= width else f"{part[:width]}… ({len(part) - width:,} more characters)"
        for part in parts
    )


def money(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return (
        f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}" if cost >= 1e-4 else "<$0.0001"
    )


def number(value: float | None, form: str = ",") -> str:
    return "unknown" if value is None else format(value, form)


def percent(rate: float | None) -> str:
    """Never rounded to 0% or 100%: one failure in 10,000 cases is ``>99%``."""
    if rate is None:
        return "unknown"
    return ">99%" if 0.99 < rate < 1 else "<1%" if 0 < rate < 0.01 else f"{rate:.0%}"


def seconds(time: float | None) -> str:
    if time is None:
        return "unknown"
    return (
        "<1 ms" if time < 0.001 else f"{time * 1000:.0f} ms" if time < 0.9995 else f"{time:,.1f} s"
    )


def columns(rows: list[list[str]], left: int = 1) -> list[str]:
    """Align rows as lines: the first ``left`` columns to the left, the others to the right."""
    widths = [max(len(row[index]) for row in rows) for index in range(len(rows[0]))]
    return [
        "   ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
