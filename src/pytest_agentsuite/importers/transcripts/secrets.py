"""Taking the secrets out of a conversation. They are known by their shapes and names."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pytest_agentsuite.importers.transcripts.exchange import loaded
from pytest_agentsuite.importers.transcripts.turns import Turn, Use
from pytest_agentsuite.records.values import Snapshot, as_text, leaves, map_texts
from pytest_agentsuite.redact import MASK, Redactor, after_scheme, credentials

_PASSWORD = r"pass(?:word|wd|phrase|code)s?"
_NAME = (
    rf"(?:{_PASSWORD}|(?-i:_PASS|_PWD)|(?:db|smtp|ftp|admin|root|user)[_-]?(?:pass|pwd)"
    r"|secrets?(?:[_-]?(?:value|string))?|credentials?"
    r"|authorization|(?:api|access|secret|private|account|signing|encryption)[ _-]?keys?"
    r"|(?:access|auth|api|refresh|session|bearer|bot|id|[cx]srf|jwt|reset|login|security|secret"
    r"|private|personal|github|gitlab|slack)[ _-]?token)"
)
"""Narrower than for variables: in a tool's data, ``key`` and ``page_token`` are no secrets."""
_CODE = r"(?:pin|otp|cv[cv])"
_IS_NAME = re.compile(rf"(?i).*{_NAME}|(?:set-)?cookie").fullmatch
_MAY_BE_NAME = re.compile(rf"(?i)token|pass|pwd|{_CODE}").fullmatch
"""These also name a coin, a count, a folder and a chip's leg."""
_IS = r"""\\?["'*]*(?: is:?| *[:=])\** *"""
_VALUE = r""" *\\?["'`]?([^\s"'`\\,;&]*[^\s"'`\\,;&.)}\]?])"""
_IN_TEXT = re.compile(
    rf"(?i)(?:(?:{_NAME}|\btoken|(?-i:_TOKEN)){_IS}|--(?:{_NAME}|token) |[?&](?:key|sig)="
    r"|\bbearer|\bauthorization: (?:basic|token)|\bcookie: *[\w.-]+="
    rf"""|\bcurl [^\n]{{0,500}}?(?<= )(?:-u|--user) ["']?[\w.@-]+:){_VALUE}"""
)
_QUOTED = re.compile(rf"""(?i){_PASSWORD}{_IS}(["'])([^\s"'$<{{][^\n"']{{0,100}})\1""")
_SHORT_CODE = re.compile(rf"""(?i)(\b{_CODE}{_IS}\\?["']?)\d{{3,8}}\b""")
_ORDINARY = re.compile(r"[A-Z]?[a-z]+[!:]?|[A-Z]{1,10}|\W+").fullmatch
_SHORTEST = 6
"""A shorter secret is masked only under its name, as the same text may mean something else."""


def redactor_for(turns: list[Turn], prompts: Iterable[str]) -> Redactor:
    """The prompts are not written, but an agent may send on a key that it was given there."""
    data = [
        *prompts,
        *([turn.input, turn.answer] for turn in turns),
        *([use.args, use.result] for turn in turns for use in turn.uses),
    ]
    found = [secret for secret in _secrets(data) if len(secret) >= _SHORTEST and secret != MASK]
    return Redactor([*credentials(os.environ), *found])


def _secrets(data: Any) -> list[str]:
    found: list[str] = []
    _by_name(data, found)
    for _, text in leaves(data):
        if not isinstance(text, str):
            continue
        if (inner := loaded(text)) is not text:
            found += _secrets(inner)
        else:
            found += [value for value in _IN_TEXT.findall(text) if not _ORDINARY(value)]
            found += [value for _, value in _QUOTED.findall(text)]
    return found


def _is_secret(name: str, value: Any) -> bool:
    if type(value) not in (str, int) or value == "":
        return False
    if not _MAY_BE_NAME(name):
        return bool(_IS_NAME(name))
    is_word = name.lower() == "token" and _ORDINARY(str(value))
    return not (is_word or len(str(value)) < 3 or (name.lower(), str(value)[0]) == ("pwd", "/"))


def redacted(turn: Turn, redactor: Redactor) -> Turn:
    def clean(value: Any) -> Any:
        return writable(redactor.data(_by_name(value, [])))

    def result(use: Use) -> str | None:
        data = loaded(use.result)
        cleaned = clean(data)
        return clean(use.result) if cleaned == data else as_text(cleaned)

    uses = [
        Use(writable(u.tool), clean(Snapshot().of(u.args)), result(u), u.failed) for u in turn.uses
    ]
    return replace(turn, input=clean(turn.input), answer=clean(turn.answer), uses=uses)


def _by_name(value: Any, found: list[str], name: str = "") -> Any:
    """The data without the values that their names give away. Those are added to ``found``."""
    if isinstance(value, list):
        return [_by_name(item, found, name) for item in value]
    if isinstance(value, dict):
        names = dict.fromkeys(("key", "value"), name) if _IS_NAME(name) else {}
        # Headers and variables are often listed as {name, value}.
        if _IS_NAME(label := str(value.get("name", value.get("key")))):
            names["value"] = label
        return {key: _by_name(item, found, names.get(key) or key) for key, item in value.items()}
    if _is_secret(name, value):
        found.append(after_scheme(str(value)))
        return MASK
    return _SHORT_CODE.sub(rf"\1{MASK}", value) if isinstance(value, str) else value


def writable(value: Any) -> Any:
    """A log that was cut in the middle of an emoji has half of it, which no file can hold."""
    return map_texts(value, lambda text: text.encode(errors="replace").decode())
