"""promptfoo's tests as rows: those of its CSV files, and flat records."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import NotConverted
from pytest_agentsuite.importers.promptfoo_assertions import CONVERTERS, Assertion, items, number
from pytest_agentsuite.importers.promptfoo_sources import as_javascript_text
from pytest_agentsuite.parsing.documents import read_rows

Test = dict[str, Any]

_THRESHOLD_OF = re.compile(r"__config:__expected([1-9][0-9]{0,5})?:threshold").fullmatch


def expected_columns(titles: list[str]) -> int:
    return sum(title.strip().startswith("__expected") for title in titles)


def read_table(path: Path, warnings: list[str]) -> Iterator[Test]:
    header, *rows = read_rows(path, str(path), expected_columns, warnings) or [[]]
    titles = [cell.text.strip() for cell in header]
    for row in rows:
        cells = []
        for title, (text, line) in itertools.zip_longest(titles, row, fillvalue=("", 0)):
            if isinstance(title, str) and title:
                cells.append((title, text))
            elif text:
                raise SuiteError(f"{path}:{line}: a cell has no column; name one in the header")
        yield from_row(cells)


def from_row(cells: Iterable[tuple[str, Any]]) -> Test:
    """Each column is a var, unless its name starts with ``__``."""
    test: Test = {"vars": {}, "assert": [], "options": {}}
    thresholds, unknown = {}, []
    for title, value in cells:
        if not title.startswith("__"):
            test["vars"][title] = value
            continue
        text = as_javascript_text(value)
        if not text.strip() or title.startswith(("__metadata", "__metric")):
            continue
        if title.startswith("__expected"):
            test["assert"].append(_from_cell(text.strip()))
        elif title in ("__prefix", "__suffix"):
            test["options"][title[2:]] = text
        elif title in ("__description", "__threshold", "__providerOutput"):
            test[title[2:]] = text
        elif (match := _THRESHOLD_OF(title)) and number(text) is not None:
            thresholds[int(match[1] or 1)] = number(text)
        else:
            unknown.append({"type": title, "value": text})  # It is reported later.
    # As in promptfoo, the number counts the row's assertions, so it skips empty cells.
    for position, assertion in enumerate(test["assert"], 1):
        if position in thresholds:
            assertion["threshold"] = thresholds[position]
    test["assert"] += unknown
    return test


# A cell that starts with anything else, such as "Total: 4", is an expected answer.
_UNCONVERTED = (
    r"(?:is|contains|context|trace)-[a-z-]+|(?:trajectory|similar|promptfoo):[a-z-]+|javascript|"
    r"python|ruby|webhook|similar|levenshtein|rouge-[lns]|bleu|gleu|meteor|perplexity(?:-score)?|"
    r"pi|classifier|moderation|guardrails|answer-relevance|conversation-relevance|skill-used|"
    r"finish-reason|tool-call-f1|(?:agent|search)-rubric|select-best|max-score"
)
_CELL = re.compile(
    rf"(?s)((?:not-)?(?:{'|'.join(CONVERTERS)}|{_UNCONVERTED}))"
    r"(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?"
).fullmatch
_CELL_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}


def _from_cell(text: str) -> Assertion:
    """An ``__expected`` cell: ``type: value``, ``type(threshold): value``, or the whole answer."""
    head, colon, rest = text.partition(":")
    if colon and head in _CELL_ALIASES:
        return {"type": _CELL_ALIASES[head], "value": rest.strip()}
    if not (match := _CELL(text)):
        return {"type": "equals", "value": text}
    assertion: Assertion = {"type": match[1], "value": match[3] and match[3].strip()}
    if match[1].endswith(("-any", "-all")):
        # A cell is split before its vars are filled in. A bad one is reported later.
        with contextlib.suppress(NotConverted):
            assertion["value"] = items(match[3])
    return assertion | ({"threshold": float(match[2])} if match[2] else {})
