"""Cases from transcripts: message logs, and OpenTelemetry traces.

Both are read into `Exchange`s. `threads` joins those into conversations, and `drafting` makes a
case of each.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import Converted
from pytest_agentsuite.importers.transcripts import drafting, logs, otlp, threads, traces
from pytest_agentsuite.importers.transcripts.exchange import LeftOut
from pytest_agentsuite.parsing.text import decode, read_bytes
from pytest_agentsuite.suite.discovery import DOCUMENTS, TABLES

_MOST_BYTES = 512 * limits.MB
"""More than for a case file, as each model call in a log repeats the conversation."""
_FILLED = re.compile(r"\S").search
_OPENS_A_DOCUMENT = re.compile(r"[\[{].*[\[{,]\r?\n\s+\S|[\[{]\s*\n|\[.*,\r?\n").match


def convert(path: Path, area: str) -> Converted | None:
    """The file's conversations as cases. None if it is neither a log nor traces."""
    if path.suffix.lower() in {*DOCUMENTS, *TABLES} - {".json", ".jsonl"}:
        return None
    try:
        text = decode(read_bytes(path, str(path), _MOST_BYTES), str(path))
    except SuiteError:
        return None  # The reader of tables guesses encodings, or else says what is wrong.
    left_out = LeftOut()
    documents = list(_documents(text, path.name, left_out))
    if any(otlp.is_export(document) for _, document in documents):
        exchanges = traces.exchanges(otlp.spans(documents, left_out), left_out)
    elif logs.is_log([document for _, document in documents]):
        exchanges = logs.exchanges(documents, path.name, left_out)
    else:
        return None
    return drafting.drafted(threads.conversations(exchanges), area, left_out)


def _documents(text: str, name: str, left_out: LeftOut) -> Iterator[tuple[str, Any]]:
    """Each JSON value with its place. A broken line is skipped, as a crash may cut a log off."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while filled := _FILLED(text, end):
        line += text.count("\n", start, filled.start())
        start = filled.start()
        try:
            if text[start] not in "[{":  # The decoder's own error counts all lines before it.
                raise ValueError
            document, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            end = text.find("\n", start) + 1 or len(text)
            # The parts of a broken document of many lines must not pass for the whole.
            if _OPENS_A_DOCUMENT(text, start):
                left_out.add("the rest of the file (it is not valid JSON)", f"{name}:{line}")
                return
            left_out.add("a line that is not valid JSON", f"{name}:{line}")
        else:
            yield f"{name}:{line}", document
