"""The formats of ``agentsuite report``. Each turns a stored run into text."""

from collections.abc import Callable
from typing import NamedTuple

from pytest_agentsuite.reports import html, json_report, markdown, plain
from pytest_agentsuite.reports.stored import Stored


class Format(NamedTuple):
    render: Callable[[Stored], str]
    suffix: str


BUILT_IN = {
    "text": Format(plain.render, ".txt"),
    "markdown": Format(markdown.render, ".md"),
    "html": Format(html.render, ".html"),
    "json": Format(json_report.render, ".json"),
}
