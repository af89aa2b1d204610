"""Taking the secrets out of a conversation. They are known by their shapes and names."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pytest_agentsuite.importers.transcripts.exchange import loaded
from pytest_agentsuite.importers.transcripts.turns import Turn, Use
from pytest_agentsuite.records.values import Snapshot, as_text, leaves, map_texts
from pytest_agentsuite.redact import MASK, Redactor, after_scheme, credentials

_NAME = (
    r"(?:pass(?:word|wd|phrase|code)|secret|credentials?|authorization"
    r"|(?:api|access|secret|private)[ _-]?key"
    r"|(?:access|auth|api|refresh|session|bearer|bot|id)[ _-]?token)"
)
"""Narrower than for variables: in a tool's data, ``key`` and ``page_token`` are no secrets."""
_IS_NAME = re.compile(rf"(?i).*{_NAME}|token|pass|pwd|pin|otp|cv[cv]|(?:set-)?cookie").fullmatch
_IN_TEXT = re.compile(
    rf"""(?i)(?:(?:{_NAME}|\btoken)\\?["']?(?: is:?| ?[:=])|\bbearer|\bauthorization: basic)"""
    r""" *\\?["'`]?([^\s"'`\\,;&]*[^\s"'`\\,;&.)}\]?])"""
)
_ORDINARY = re.compile(r"[A-Z]?[a-z]+[!:]?|[A-Z]{1,10}|\W+").fullmatch
_SHORTEST = 6
"""A shorter secret is masked only under its name, as the same text may mean something else."""


def redactor_for(turns: list[Turn]) -> Redactor:
    uses = [use for turn in turns for use in turn.uses]
    data = [[turn.input, turn.answer] for turn in turns] + [
        [u.args, loaded(u.result)] for u in uses
    ]
    found = [secret for secret in _secrets(data) if len(secret) >= _SHORTEST and secret != MASK]
    return Redactor([*credentials(os.environ), *found])


def _secrets(data: Any) -> Iterator[str]:
    for path, value in leaves(data):
        if _is_secret(path[-1], value):
            yield after_scheme(str(value))
        if isinstance(value, str):
            yield from (found for found in _IN_TEXT.findall(value) if not _ORDINARY(found))


def _is_secret(name: str | int, value: Any) -> bool:
    return type(value) in (str, int) and value != "" and bool(_IS_NAME(str(name)))


def redacted(turn: Turn, redactor: Redactor) -> Turn:
    def clean(value: Any) -> Any:
        return writable(redactor.data(_by_name(value)))

    def result(use: Use) -> str | None:
        data = loaded(use.result)
        cleaned = clean(data)
        return clean(use.result) if cleaned == data else as_text(cleaned)

    uses = [
        Use(writable(u.tool), clean(Snapshot().of(u.args)), result(u), u.failed) for u in turn.uses
    ]
    return replace(turn, input=clean(turn.input), answer=clean(turn.answer), uses=uses)


def _by_name(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: MASK if _is_secret(k, v) else _by_name(v) for k, v in value.items()}
    return [_by_name(item) for item in value] if isinstance(value, list) else value


def writable(value: Any) -> Any:
    """A log that was cut in the middle of an emoji has half of it, which no file can hold."""
    return map_texts(value, lambda text: text.encode(errors="replace").decode())
