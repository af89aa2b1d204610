"""The types of the values that may hold matchers. Validating one turns each into a `Matcher`."""

from typing import Annotated, Any

from pydantic import AfterValidator, GetPydanticSchema

from pytest_agentsuite.records.matching import Args, Matcher, choices, names_a_matcher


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
