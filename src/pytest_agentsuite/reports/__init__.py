"""Showing a run. `view` and `tables` say what is shown, and each format only lays it out."""

from typing import NamedTuple


class Format(NamedTuple):
    module: str
    """Its ``render`` turns a `View` into text. It is imported only when the format is used."""
    suffix: str


BUILT_IN = {
    "text": Format(f"{__name__}.summary", ".txt"),
    "markdown": Format(f"{__name__}.markdown", ".md"),
    "html": Format(f"{__name__}.html", ".html"),
    "json": Format(f"{__name__}.json_report", ".json"),
}
