"""Suggesting ``scrub`` patterns for texts that differ only in clocks, durations and ids."""

import re

from pytest_agentsuite.gate.dates import ANY_TODAY, TODAY
from pytest_agentsuite.records.tape import shared

_SHAPES = {
    r"[0-9a-f-]{36}": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"[0-9A-F-]{36}": r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}",
    r"[\d-]{10}[T ][\d:.]+": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*",
    r"\d+:\d[\d:.]+( ?[AP]M)?": r"\d\d?:\d\d[\d:.]*(?: ?[AP]M)?",
}
"""Each pattern that we suggest, with a stricter one by which we know the value."""
_NUMBER = r"\d+(?:\.\d+)?(?:e-\d+)?"
_UNIT = r" ?(?:[mµun]?s|secs?|(?:milli)?seconds?)\b"
_WORD = re.compile(
    "|".join(
        [
            rf"{ANY_TODAY}T?|⟨\w+⟩|\[redacted\]",
            *_SHAPES.values(),
            rf"{_NUMBER}(?:(?!\w)|(?={_UNIT}))",
            rf"\w+?(?=_{next(iter(_SHAPES.values()))})|_(?=[0-9a-f]{{8}}-)|\w+|\s+|.",
        ]
    )
)
_EPOCH = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d+)?").fullmatch
_TIMING = re.compile(r"(?i)elapsed|took|duration|latency|time|_m?s\b|seconds|\bpid\b").search
_MIXED = re.compile(r"\d[A-Za-z]|[A-Za-z]\d+[A-Za-z]|[a-z][A-Z].*[a-z][A-Z]|tmp\w{8}").search
_SHORTEST_ID = 6
_LONGEST_LABEL = 40
_ANY_DAY = "2000-01-01"


def words(text: str) -> list[str]:
    """The text in pieces. A time, a number or an id is one piece."""
    return _WORD.findall(text)


def patterns(before: str, now: str) -> list[str]:
    """Patterns that make the two texts equal. There are none if more than such values differ."""
    old, new = words(before), words(now)
    if len(old) != len(new):
        return []
    found: dict[str, None] = {}
    start = 0
    for at in (at for at in range(len(old)) if old[at] != new[at]):
        label = _label(old[max(start, at - 8) : at])
        if not (value := _value(old[at], new[at], label, "".join(old[at + 1 : at + 3]))):
            return []
        found[label + value], start = None, at + 1
    # A pattern is applied before today's date is replaced by its mark.
    texts = [re.sub(ANY_TODAY, _ANY_DAY, text) for text in (before, now)]
    for pattern in found:
        texts = [re.sub(pattern, "", text) for text in texts]
    return list(found) if texts[0] == texts[1] else []


def _label(before: list[str]) -> str:
    """A pattern for the word that leads up to a value, so that other values still count."""
    label = ""
    for word in reversed(before):
        if re.match(ANY_TODAY, word):
            is_iso = word.startswith(TODAY)
            label = (word.replace(TODAY, r"[\d-]{10}") if is_iso else r"[\w ,./-]{8,30}?") + label
        elif word.startswith(("⟨", "[redacted")) or len(word) > _LONGEST_LABEL:
            break
        else:
            label = _literal(word) + label
            if sum(map(str.isalpha, word)) > 2 or word.lower() == "id":
                break
    return label


def _literal(text: str) -> str:
    if text.isspace() and text != " ":
        return r"\s+"  # A message is shown on one line.
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)


def _value(old: str, new: str, label: str, after: str) -> str | None:
    def both(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, old) and re.fullmatch(pattern, new))

    if shape := next((loose for loose, strict in _SHAPES.items() if both(strict)), None):
        return shape
    if both(_NUMBER):
        if _EPOCH(old) and _EPOCH(new):
            return r"\d{10}[\d.]*"
        if unit := re.match(_UNIT, after):
            return rf"\d[\d.e-]*{unit[0]}\b"
        return r"\d[\d.e-]*" if _TIMING(label) else None
    if len(old) != len(new) or not both(r"\w+"):
        return None
    prefix = "".join(old[: shared([*old], [*new])].rpartition("_")[:2])
    old, new = old[len(prefix) :], new[len(prefix) :]
    # Two random values have little in common, unlike the ids of two orders.
    if len(old) < _SHORTEST_ID or sum(map(str.__eq__, old, new)) > len(old) / 2:
        return None
    if both("[0-9a-f]+") and re.search(r"\d", old + new):
        return rf"{prefix}[0-9a-f]{{{len(old)}}}\b"
    is_random = _MIXED(old) or _MIXED(new)
    return rf"{prefix}\w{{{len(old)}}}\b" if is_random and (prefix or label) else None
