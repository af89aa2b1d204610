"""Redacting what cases print and log, and keeping it with its case when several run at once.

pytest captures for one test at a time, and swaps ``sys.stdout`` between phases. So the streams
that it swaps between are tapped, and a write goes to the case in whose context it is made.
"""

import contextlib
import contextvars
import logging
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from pytest_agentsuite import compat
from pytest_agentsuite.pytest_plugin import outcomes
from pytest_agentsuite.redact import Redactor

Captured = dict[str, list[str]]
"""The pieces of ``stdout``, ``stderr`` and ``log``."""

_captured: contextvars.ContextVar[Captured | None] = contextvars.ContextVar("out", default=None)
own_redactor: contextvars.ContextVar[Redactor] = contextvars.ContextVar("redactor")
"""The running case's redactor. In a large suite, only it knows the case's own secrets."""


class Redaction:
    """Redacts what pytest shows outside a case's report.

    Each process does so for itself, as only one that imports the agent knows the secrets it loads.
    """

    def __init__(self, config: pytest.Config, redactor: Redactor) -> None:
        self._redactor = redactor
        if logs := compat.logs(config):
            # The records stay as they are, so that a test still sees the real text in caplog.
            for handler in logs.live_handlers:
                handler.format = self._redacting(handler.format)

    def _redacting(self, format: Callable[[Any], str]) -> Callable[[Any], str]:
        return lambda record: own_redactor.get(self._redactor).text(format(record))

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = str(warning_message.message)
        if (redacted := self._redactor.text(text)) != text:
            warning_message.message = redacted

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            outcomes.scrub(report, self._redactor)


@contextlib.contextmanager
def capturing() -> Iterator[Captured]:
    captured: Captured = defaultdict(list)
    token = _captured.set(captured)
    try:
        yield captured
    finally:
        _captured.reset(token)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (captured := _captured.get()) is not None:
            captured["log"].append(self.format(record) + "\n")


class Taps:
    def __init__(self, config: pytest.Config, redactor: Redactor) -> None:
        """Output that belongs to no case, and all output under ``-s``, is only redacted."""
        self._redactor = redactor
        self._undo = contextlib.ExitStack()
        self._tapped: list[Any] = []
        config.add_cleanup(self._undo.close)
        self.tap()
        for stream in (sys.stdout, sys.stderr) if config.getoption("capture", "no") == "no" else ():
            if hasattr(buffer := getattr(stream, "buffer", None), "__dict__"):
                vars(buffer)["write"] = self._bytes_writer(stream.buffer.write)
                self._undo.callback(vars(buffer).pop, "write", None)
        if logs := compat.logs(config):
            handler = _Log(logs.level)
            handler.setFormatter(logs.formatter)
            logging.getLogger().addHandler(handler)
            self._undo.callback(logging.getLogger().removeHandler, handler)
            logs.report_handler.addFilter(lambda _: _captured.get() is None)

    def tap(self) -> None:
        """Tap the streams that are current now, if they are not tapped yet."""
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if not any(stream is tapped for tapped in self._tapped) and hasattr(stream, "__dict__"):
                self._tapped.append(stream)
                vars(stream)["write"] = self._writer(name, stream.write)
                self._undo.callback(vars(stream).pop, "write", None)

    def _cleaner(self) -> Callable[[str], str]:
        """Redacts one stream. Of a secret that comes in pieces, all but the start becomes stars.

        To hide the start too, we would have to hold output back.
        """
        before = ""

        def clean(text: str) -> str:
            nonlocal before
            redactor = own_redactor.get(self._redactor)
            hidden, before = redactor.continued(before, text), (before + text)[-4096:]
            return "*" * hidden + redactor.text(text[hidden:])

        return clean

    def _bytes_writer(self, write: Callable[[bytes], int]) -> Callable[[bytes], int]:
        clean = self._cleaner()

        def tapped(data: bytes) -> int:
            text = clean(str(data, "utf-8", "surrogateescape"))
            write(text.encode("utf-8", "surrogateescape"))
            return memoryview(data).nbytes

        return tapped

    def _writer(self, name: str, write: Callable[[str], int]) -> Callable[[str], int]:
        clean = self._cleaner()

        def tapped(text: str) -> int:
            if not isinstance(text, str):
                return write(text)  # type: ignore[unreachable,unused-ignore]
            if (captured := _captured.get()) is None:
                write(clean(text))
            else:
                captured[name].append(text)
            return len(text)

        return tapped
