"""Our checks for what several other tools can ask of an answer."""

import re
from typing import Any

from pytest_agentsuite.importers import NOTE, Checks, Draft
from pytest_agentsuite.records.matching import IS
from pytest_agentsuite.records.values import leaves, loose

AGREES = (
    "The answer agrees with the reference and contradicts none of its facts. It may say less or "
    "more, and wording does not matter."
)
"""The rubric for a reference answer that comes without one."""

FURTHER_ON = r"[\s\S]*?"
NO_OUTER_SPACE = r"\A(?!\s)[\s\S]*(?<!\s)\Z"
_CASE_PAIRS = {"i\u0307": "\u0130|[iI]\u0307", "i": "[iI]", "\u0131": "\u0131"}
"""``(?i)`` treats the Turkish dotted and dotless i as a plain i, and lower-casing does not."""
_LOOSE_CHECKS = {"icontains", "not_icontains"}
_LOOSE = (
    "icontains and not_icontains ignore more than letter case: also Unicode form, typographic "
    "quotes and dashes, and kinds of white space"
)


def literal(text: str) -> str:
    """A pattern for the text, with fewer backslashes than `re.escape` leaves."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def any_case(texts: list[str]) -> tuple[str, list[str]]:
    """Flags and patterns that find each text where lower-casing both sides would."""
    if all(text.isascii() for text in texts):
        return "(?ai)", [literal(text) for text in texts]
    pairs = re.compile("|".join(_CASE_PAIRS))
    return "(?i)", [
        pairs.sub(lambda found: f"(?-i:{_CASE_PAIRS[found[0]]})", literal(text.lower()))
        for text in texts
    ]


def exactly(text: str) -> Checks:
    """Checks for exactly this text. ``equals`` alone would ignore white space around it."""
    if text != text.strip():
        return [("regex", rf"\A{literal(text)}\Z")]
    return [("equals", text), ("regex", NO_OUTER_SPACE)]


def in_any_case(texts: list[str], negated: bool = False) -> Checks:
    """Checks that the answer has all the texts, or none of them, once both are lower-cased."""
    prefix = "not_" * negated
    value = texts if len(texts) > 1 else texts[0]
    if all(text.lower() == text.upper() for text in texts):
        return [(f"{prefix}contains", value)]
    # A text with a curly quote, a long dash or a line end may be about just that character.
    if all(loose(text) == text.lower() for text in texts):
        return [(f"{prefix}icontains", value), (NOTE, _LOOSE)]
    return _as_patterns(texts, negated)


def _as_patterns(texts: list[str], negated: bool) -> Checks:
    """The same as `in_any_case`, with ``regex`` alone."""
    flags, patterns = any_case(texts)
    if negated:
        return search("|".join(patterns), negated, flags)
    return [("regex", [flags + pattern for pattern in patterns])]


def without_checks(draft: Draft, names: set[str]) -> None:
    """Replace the checks that have these names, or else report them as lost."""
    checks, draft.checks = draft.checks, []
    for name, value in checks:
        if name not in names:
            draft.checks.append((name, value))
        elif name in _LOOSE_CHECKS:
            texts = value if isinstance(value, list) else [value]
            draft.checks += _as_patterns(texts, name.startswith("not_"))
        else:
            draft.lose(name, value, "the suite has its own check of that name")
    if not _LOOSE_CHECKS & dict(draft.checks).keys():
        draft.notes = [note for note in draft.notes if note != _LOOSE]


def search(pattern: str, negated: bool, flags: str = "") -> Checks:
    return [("regex", rf"{flags}\A(?!{FURTHER_ON}(?:{pattern}))" if negated else flags + pattern)]


def as_data(value: Any) -> Any:
    """An expected value, written so that a key called ``$is`` in it is not read as a matcher."""
    return {IS: {"literal": value}} if any(IS in path for path, _ in leaves(value)) else value


def no_further_keys(value: Any) -> Any:
    """An expected value for where a mapping could have more keys than it has."""
    if as_data(value) is not value or not _has_mapping(value):
        return as_data(value)
    return {IS: {"exactly": value}}


def _has_mapping(value: Any) -> bool:
    return any(map(_has_mapping, value)) if isinstance(value, list) else isinstance(value, dict)
