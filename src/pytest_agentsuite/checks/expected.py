"""The types of the values that may hold matchers. Validating one turns each into a `Matcher`."""

from typing import Annotated, Any

from pydantic import AfterValidator, GetPydanticSchema

from pytest_agentsuite.records.matching import IS, Args, Matcher, choices, is_optional


def is_approx(value: Any) -> bool:
    """Whether it came from ``pytest.approx``, which this layer may not import."""
    return hasattr(value, "nan_ok") and type(value).__name__.startswith("Approx")


def _has_matcher(value: Any) -> bool:
    if isinstance(value, dict):
        return IS in value or any(map(_has_matcher, value.values()))
    return any(map(_has_matcher, value)) if isinstance(value, list) else is_approx(value)


def read_member(value: Any) -> Any:
    """Read the value of a key, which alone can be optional."""
    if not _has_matcher(value):
        return value
    from pytest_agentsuite.checks import matcher_keys

    return matcher_keys.read(value)


def read_value(value: Any) -> Any:
    if is_optional(expected := read_member(value)):
        raise ValueError("has optional, but only the value of a key can be absent; remove it")
    return expected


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
