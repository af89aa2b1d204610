"""Finding today's date in a request, which must compare equal on any day."""

import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import date

TODAY = "⟨today⟩"
ANY_TODAY = "⟨today[^⟩]*⟩"
"""A pattern for that mark, also where it names a spelling."""


class Dates:
    def __init__(self, days: Iterable[str]) -> None:
        dates = [date.fromisoformat(day) for day in set(days)]
        spellings = {spelling for day in dates for spelling in _spellings(day)}
        self._styles = dict(spellings)
        if len(self._styles) < len(spellings):  # On 4/4, the order of day and month is hidden.
            self._styles = {
                form: re.sub("(day|month) first", "in digits", style) for form, style in spellings
            }
        self._years = {str(day.year) for day in dates}
        weekday = "|".join(f"{day:%A}|{day:%a}" for day in dates)
        forms = "|".join(map(re.escape, sorted(self._styles)))
        self._pattern = re.compile(
            rf"(?<!\d)(?:(?:{weekday}),? )?({forms})(?!\d)(?:,? \(?(?:{weekday})\b\)?)?"
        )

    def marked(self, text: str, *, spelled: bool) -> str:
        """With ``spelled``, each mark says how its date was written, as the model sees that."""
        if not any(year in text for year in self._years):
            return text
        return self._pattern.sub(self._spelled if spelled else TODAY, text)

    def _spelled(self, found: re.Match[str]) -> str:
        weekday = "with weekday" if found[0] != found[1] else ""
        return f"⟨{', '.join(filter(None, ('today', self._styles[found[1]], weekday)))}⟩"


def _spellings(day: date) -> Iterator[tuple[str, str]]:
    """Each common way to write the day, with the name of its style."""
    yield day.isoformat(), ""
    yield f"{day:%Y/%m/%d}", "year first"
    for month, number in ((f"{day:%m}", f"{day:%d}"), (str(day.month), str(day.day))):
        yield f"{month}/{number}/{day.year}", "month first"
        yield f"{number}/{month}/{day.year}", "day first"
        yield f"{number}.{month}.{day.year}", "with dots"
    ending = {1: "st", 2: "nd", 3: "rd"}.get(day.day % 20 if day.day < 30 else day.day - 30, "th")
    numbers = (str(day.day), f"{day:%d}", f"{day.day:2}", f"{day.day}{ending}")
    for month, number in itertools.product((f"{day:%B}", f"{day:%b}"), numbers):
        for form in (f"{month} {number},", f"{month} {number}", f"{number.strip()} {month}"):
            yield f"{form} {day.year}", "in words"
