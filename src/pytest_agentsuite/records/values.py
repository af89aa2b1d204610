"""JSON-like values: as users type them, as agents return them, and the forms that are compared."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from decimal import Decimal
from typing import Any

from pytest_agentsuite import limits

YES_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
"""The unquoted words that can mean a boolean. Only "true" and "false" always do."""
_WORDS = {"true": True, "false": False, "null": None, "~": None}
_PANDAS_NULLS = ("NAType", "NaTType")
_RUN_RESULTS = {
    ("pydantic_ai", "AgentRunResult"): ".output",
    ("pydantic_ai", "StreamedRunResult"): ".get_output()",
    ("agents", "RunResult"): ".final_output",
    ("agents", "RunResultStreaming"): ".final_output",
}
"""The field of a framework's result that holds the answer. The other fields hold prompts."""


class Bare(str):
    """An unquoted number, boolean or null from a file, kept as typed: ``1.10`` is not ``1.1``.

    An agent's `Decimal` becomes one too, so it matches both its number and its text.
    """

    __slots__ = ()

    @property
    def value(self) -> Any:
        word = self.lower()
        if word in _WORDS:
            return _WORDS[word]
        if word in YES_NO:
            return str(self)
        if self.lstrip("-").isdigit():
            return int(self)
        # A commit such as 123e456 would be infinity, which JSON cannot hold.
        return number if math.isfinite(number := float(self)) else str(self)


def parsed(value: Any) -> Any:
    """A value from a file as plain data."""
    if isinstance(value, Bare):
        return value.value
    if isinstance(value, dict):
        return {key: parsed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [parsed(item) for item in value]
    return value


def parsed_or_typed(value: Any) -> Any:
    """Like `parsed`, but a single value stays text if parsing would change its spelling."""
    if isinstance(value, Bare) and json.dumps(value.value) != value:
        return str(value)
    return parsed(value)


def as_text(value: Any) -> str:
    """Text as it is, data as JSON."""
    return str(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of the data with each string changed, including the keys."""
    if isinstance(value, dict):
        return {change(key): map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """Each single value in the data, with its path. An empty mapping or list gives its type."""
    if not isinstance(value, dict | list):
        yield path, value
    elif not value:
        yield path, dict if isinstance(value, dict) else list
    else:
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, step))


def digest(value: Any) -> str:
    """A short fingerprint of bytes or JSON-like data."""
    if not isinstance(value, bytes):
        value = _canonical(value).encode()
    return hashlib.sha256(value).hexdigest()[:12]


_canonical = json.JSONEncoder(sort_keys=True, default=str).encode


class Snapshot:
    """Copies what user code hands us into JSON-like data, so that later changes do not show.

    Raises `ValueError` past the limits, which all copies made by one instance share. An object
    that is not data becomes its ``repr``, or is refused when ``strict``. That is for answers,
    and also leaves out the private fields of a dataclass.
    """

    def __init__(self, size: int = limits.OUTPUT_BYTES, *, strict: bool = False) -> None:
        self._size = self._size_left = size
        self._values = self._values_left = limits.OUTPUT_VALUES * max(
            size // limits.OUTPUT_BYTES, 1
        )
        self._strict = strict

    def of(self, value: Any, depth: int = 0) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            raise self._too_many()
        if depth > limits.NESTING:
            raise ValueError(f"is circular or nested more than {limits.NESTING} deep")
        if isinstance(value, str):
            self._spend(len(value if value.isascii() else value.encode(errors="replace")))
            return str.__str__(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            self._spend(value.bit_length() * 3 // 10)  # About as many as its digits.
            return int(value) if value.bit_length() < 8000 else hex(value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, Mapping):
            return {
                as_text(self.of(key, depth + 1)): self.of(item, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.of(item, depth + 1) for item in value]
        if isinstance(value, Decimal) and value.is_finite():
            return Bare(self.of(str(value)))
        converted = self._convert(value)
        return self.of(converted, depth if isinstance(converted, dict | list) else depth + 1)

    def _spend(self, size: int) -> None:
        self._size_left -= size
        if self._size_left < 0:
            raise ValueError(f"is larger than {self._size // limits.MB} MB")

    def _too_many(self) -> ValueError:
        return ValueError(f"holds more than {self._values:,} values")

    def _convert(self, value: Any) -> Any:
        from pydantic_core import PydanticSerializationError, to_jsonable_python

        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._fields(value)
        # Serialising an iterator would use it up, or never end.
        if not hasattr(value, "__next__") and type(value).__name__ not in _PANDAS_NULLS:
            is_model = hasattr(value, "__pydantic_serializer__")
            with contextlib.suppress(PydanticSerializationError):
                return to_jsonable_python(value, fallback=self._foreign if is_model else None)
        return self._foreign(value)

    def _fields(self, value: Any) -> dict[str, Any]:
        kind, names = type(value), [field.name for field in dataclasses.fields(value)]
        if self._strict:
            if part := _RUN_RESULTS.get((kind.__module__.partition(".")[0], kind.__name__)):
                raise ValueError(f"is or holds a whole {kind.__name__}; return its {part}")
            names = [name for name in names if not name.startswith("_")]
        return {name: getattr(value, name) for name in names}

    def _foreign(self, value: Any) -> Any:
        """Values of numpy, pandas and the like. We know them by their methods, and import none."""
        kind = type(value)
        if kind.__name__ in _PANDAS_NULLS:
            return None
        if isinstance(size := getattr(value, "size", 0), int) and size > self._values:
            raise self._too_many()
        if hasattr(kind, "iloc"):
            if hasattr(kind, "columns"):
                return value.to_dict("records")
            labelled = value.index.name is not None or value.index.dtype.kind != "i"
            return value.to_dict() if labelled else list(value.array)
        dtype: Any = getattr(value, "dtype", None)
        if hasattr(kind, "tolist") and getattr(dtype, "kind", "") in ("M", "m"):
            value = value.astype(str)  # Times: tolist() would give nanoseconds.
        elif hasattr(kind, "tolist") and getattr(dtype, "kind", "") == "f" and dtype.itemsize != 8:
            value = value.astype(str).astype(float)  # So that a float32 of 0.1 stays 0.1.
        for method in ("tolist", "to_dicts", "to_pylist", "to_list"):
            if hasattr(kind, method):
                return getattr(value, method)()
        if isinstance(value, Sequence | MappingView):
            if len(value) > self._values:
                raise self._too_many()
            return [*value]  # type: ignore[misc]
        if self._strict:
            raise ValueError(f"is or holds a {kind.__name__}, which is not text or data")
        return repr(value)


_LOOKS_LIKE = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4\u2039\u203a",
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
_WHITE_SPACE = re.compile(r"\s+")


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def normal(text: str) -> str:
    """The form in which texts are compared: Unicode NFC, and ``\\n`` for every line end."""
    return composed(text).replace("\r\n", "\n").replace("\r", "\n")


def caseless(text: str) -> str:
    """The `normal` form with no letter case, so that "STRASSE" and "Straße" are the same."""
    # Turkish capital I with a dot folds to "i" and a second dot.
    return normal(unicodedata.normalize("NFD", text).casefold().replace("i\u0307", "i"))


def loose(text: str) -> str:
    """The `caseless` form with plain quotes, dashes and letters, and one space for white space."""
    if not text.isascii():
        text = text.translate({ord(character): _plain(character) for character in set(text)})
    return _WHITE_SPACE.sub(" ", caseless(text))


@functools.lru_cache(4096)
def _plain(character: str) -> str:
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>", "<fraction>")):
        return character  # Or 10² would be 102.
    twin = _twin(character)
    if twin != character and twin in ("'", '"', "-", ""):
        return twin
    wide = unicodedata.normalize("NFKC", character)
    return "-" if unicodedata.category(wide[0]) == "Pd" else wide


def look_alikes(wanted: str, text: str, holds: Callable[[str, str], bool] = operator.eq) -> str:
    """A hint for a message, if ``holds(wanted, text)`` fails only on look-alike characters."""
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
