"""Comparing data with what a case expects of it."""

import functools
import operator
import unicodedata
from collections.abc import Callable
from typing import Any

from pytest_agentsuite.model.result import ToolCall
from pytest_agentsuite.model.values import Bare, as_text, parsed

_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_LOOKS_LIKE = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4",
    '"': "\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    "x": "\u00d7",
    "": "\ufe0e\ufe0f",
}
_TWINS = {other: twin for twin, others in _LOOKS_LIKE.items() for other in others} | dict(
    zip(
        "аеіорсухАВЕКМНОРСТХοΑΒΕΗΚΜΟΡΤΧ",  # noqa: RUF001 (Cyrillic, then Greek)
        "aeiopcyxABEKMHOPCTXoABEHKMOPTX",
        strict=True,
    )
)
_MOST_SUSPECTS = 60


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def normal(text: str) -> str:
    """The form in which texts are compared: Unicode NFC, and ``\\n`` for every line end."""
    return composed(text).replace("\r\n", "\n").replace("\r", "\n")


def look_alikes(wanted: str, text: str, holds: Callable[[str, str], bool] = operator.eq) -> str:
    """The end of a message, if ``holds(wanted, text)`` is false only because of look-alikes."""
    if wanted.isascii() and text.isascii():
        return ""
    table = {ord(c): twin for c in {*wanted, *text} if (twin := _twin(c)) != c}
    if not table or not holds(wanted.translate(table), text.translate(table)):
        return ""
    # Name only the characters that make the difference.
    for code in sorted(table)[:_MOST_SUSPECTS]:
        twin = table.pop(code)
        if not holds(wanted.translate(table), text.translate(table)):
            table[code] = twin
    notes = [
        f"{'it' if text.count(c) >= wanted.count(c) else 'the expected text'} has "
        f"U+{code:04X} {unicodedata.name(c, '')}, which "
        + (f'looks like "{twin}"' if twin else "is invisible")
        for code, twin in list(table.items())[-3:]
        for c in [chr(code)]
    ]
    return f" ({'; '.join(notes)})"


@functools.lru_cache(4096)
def _twin(character: str) -> str:
    """The plain text that a character is easily taken for."""
    if unicodedata.category(character) == "Cf":
        return ""
    return _TWINS.get(character, unicodedata.normalize("NFKC", character))


def mismatch(expected: Any, actual: Any, *, subset: bool, path: str = "$") -> str | None:
    """Where the data first departs from what is expected, or None if it does not.

    With ``subset``, mappings may have further keys. The message quotes only what was expected, as
    the data may hold a secret that a cut would leave unrecognisable.
    """
    if isinstance(expected, dict):
        if not isinstance(actual, dict):
            return f"{path} is not a mapping"
        if not expected.keys() <= actual.keys():
            expected, actual = ({normal(k): v for k, v in d.items()} for d in (expected, actual))
        for key, item in expected.items():
            if key not in actual:
                hints = (look_alikes(key, other) for other in actual)
                return f"{path}.{key} is missing{next(filter(None, hints), '')}"
            if found := mismatch(item, actual[key], subset=subset, path=f"{path}.{key}"):
                return found
        extra = [] if subset else [key for key in actual if key not in expected]
        return f"{path}.{extra[0]} is not expected" if extra else None
    if isinstance(expected, list):
        if not isinstance(actual, list):
            return f"{path} is not a list"
        if len(actual) != len(expected):
            return f"{path} has {len(actual)} items, not {len(expected)}"
        for index, (item, other) in enumerate(zip(expected, actual, strict=True)):
            if found := mismatch(item, other, subset=subset, path=f"{path}[{index}]"):
                return found
        return None
    wanted = parsed(expected)
    if isinstance(expected, Bare) and isinstance(actual, bool):
        wanted = _SWITCHES.get(expected.lower(), wanted)
    if isinstance(wanted, str) and isinstance(actual, str):
        if wanted == actual or normal(wanted) == normal(actual):
            return None
        return f'{path} is not "{wanted}"{look_alikes(normal(wanted), normal(actual))}'
    actual = actual.value if isinstance(actual, Bare) else actual
    if wanted == actual and isinstance(wanted, bool) == isinstance(actual, bool):
        return None
    shown = f'"{wanted}"' if isinstance(wanted, str) else as_text(wanted)
    return f"{path} is not {shown}"


def args_match(expected: dict[str, Any], call: ToolCall) -> bool | None:
    """Whether a call has these arguments. None if that depends on some that we could not read."""
    known, args = expected, call.args
    if call.received:  # Each argument may match as it was sent, or as the tool received it.
        args = args | {
            name: value
            for name, value in call.received.items()
            if name in expected and not mismatch(expected[name], value, subset=True)
        }
    if "args" in call.unknown:
        known = {name: value for name, value in expected.items() if name in call.args}
    if mismatch(known, args, subset=True):
        return False
    return len(known) == len(expected) or None
