"""The types of the values that may hold matchers. Validating one turns each into a `Matcher`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, GetPydanticSchema

from pytest_agentsuite.records.matching import (
    IS,
    KINDS,
    Args,
    Matcher,
    choices,
    names_a_matcher,
    written,
)

_MAIN_KEYS = {key for keys in KINDS for key in keys}
_KEYS = {*_MAIN_KEYS, "ignore_case", "within", "optional"}
_ONLY_OURS = re.compile(r"\$?(one_of|any_order|at_least|at_most)|\$(Is|IS)").fullmatch
MATCHER_AS_TEXT = re.compile(r"""\$is["']?\s*:\s*\{""").search


def forgotten_matchers(expected: Any, *, is_args: bool = False) -> Iterator[str]:
    """Warn of data that looks like a matcher. An argument may well be called ``regex``."""
    value = written(expected) if isinstance(expected, Matcher) else expected
    if isinstance(value, str) and MATCHER_AS_TEXT(value):
        yield f"a matcher in quotes is read as text; remove the quotes around {{{IS}: ...}}"
    parts = value if isinstance(value, list) else []
    if isinstance(value, dict) and IS in value:
        parts = [value[IS].get(key) for key in ("one_of", "exactly", "any_order")]
    elif isinstance(value, dict):
        keys = {key: str(key).removeprefix("$") for key in value}
        alike = not is_args and _KEYS.issuperset(keys.values())
        odd = (
            k for k, word in keys.items() if _ONLY_OURS(str(k)) or (alike and word in _MAIN_KEYS)
        )
        if key := next(odd, None):
            yield f'"{key}" is read as a key of the data; a matcher is written {{{IS}: {{...}}}}'
        else:
            parts = [*value.values()]
    for part in parts:
        yield from forgotten_matchers(
            part, is_args=is_args and (isinstance(value, list) or IS in value)
        )


def read_value(value: Any) -> Any:
    if not names_a_matcher(value):
        return value
    from pytest_agentsuite.checks import matcher_keys

    return matcher_keys.read_value(value)


def read_args(value: Any) -> Any:
    expected = read_value(value)
    if not all(isinstance(args, dict) for args, _ in choices(expected)):
        raise ValueError("must be a mapping, like {key: value}, or exactly or one_of of mappings")
    return expected


def read_text(value: Any) -> Any:
    if not isinstance(expected := read_value(value), str | Matcher):
        raise ValueError("must be text; put it in quotes")
    return str(expected) if isinstance(expected, str) else expected


_AS_TYPED = GetPydanticSchema(lambda _, schema_of: schema_of(Any))

Expected = Annotated[Any, AfterValidator(read_value)]
"""Any value as it was typed. Compare it with `mismatch`, and store it with `written`."""
ExpectedText = Annotated[str | Matcher, _AS_TYPED, AfterValidator(read_text)]
ExpectedArgs = Annotated[Args, _AS_TYPED, AfterValidator(read_args)]
"""The ``args`` of a call or a pin. It may itself be a matcher. Compare it with `args_match`."""
