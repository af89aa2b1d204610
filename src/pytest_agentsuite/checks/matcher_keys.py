"""Reading what stands under ``$is``, and what ``pytest.approx`` returns, into matchers."""

import sys
from collections.abc import Mapping
from decimal import Decimal
from numbers import Complex, Real
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from pytest_agentsuite.checks import matchers
from pytest_agentsuite.checks.patterns import Pattern
from pytest_agentsuite.parsing.validation import Model, Text
from pytest_agentsuite.records.matching import (
    IS,
    KINDS,
    Matcher,
    is_approx,
    is_optional,
    names_a_matcher,
    written,
)
from pytest_agentsuite.records.values import Snapshot, leaves


def _number(value: Any) -> Decimal:
    if (number := matchers.as_number(value)) is None or abs(number.adjusted()) > 1000:
        raise ValueError("must be a finite number, like 0.5")
    return number


def _one(value: Any) -> Any:
    if isinstance(value, list | tuple):
        raise ValueError("takes one text, not a list; for any of several, nest them in one_of")
    return value


def _data(value: Any) -> Any:
    if any(is_approx(leaf) for _, leaf in leaves(value)):
        raise ValueError("is plain data, so it cannot hold approx; use exactly")
    return value


def read_value(value: Any) -> Any:
    if is_optional(expected := _read(value)):
        raise ValueError("has optional, but only the value of a key can be absent; remove it")
    return expected


def _read(value: Any) -> Any:
    """Pydantic walks the value, so each error has its path."""
    if not names_a_matcher(value):
        return value
    if isinstance(value, list):
        return _LIST.validate_python(value)
    if not isinstance(value, dict):
        return _approximate(value, value.expected)
    return _MATCHER.validate_python(value)[IS] if IS in value else _MAPPING.validate_python(value)


Expected = Annotated[Any, AfterValidator(read_value)]
Number = Annotated[Any, AfterValidator(_number), WithJsonSchema({"type": ["number", "string"]})]


class Is(Model):
    """Stands for all the values that it matches."""

    one_of: Annotated[list[Expected], Field(min_length=1)] = Field([], description="Any of these")
    regex: Pattern = Field("", description="Text with a match for this pattern")
    contains: Text = Field("", description="Text that has this text")
    ignore_case: bool = Field(False, description="For regex and contains")
    near: Number = Field(None, description="A number this close; give within too")
    within: Number = Field(None, description="The largest distance from near")
    at_least: Number = Field(None, description="This number or a larger one")
    at_most: Number = Field(None, description="This number or a smaller one")
    exactly: Expected = Field(None, description="The value, with no further keys at any depth")
    any_order: list[Expected] = Field([], description="A list of just these, one to one")
    literal: Annotated[Any, AfterValidator(_data)] = Field(
        None, description="The value, in which $is is a key like any other"
    )
    optional: bool = Field(False, description="Also when the key is absent")

    _one_text = field_validator("regex", "contains", mode="before")(_one)

    @model_validator(mode="after")
    def _says_one_thing(self) -> "Is":
        given = self.model_fields_set
        kinds = [next(k for k in keys if k in given) for keys in KINDS if given.intersection(keys)]
        if ("near" in given) != ("within" in given):
            raise ValueError("needs both near and within, like {near: 0.3, within: 0.01}")
        if not kinds:
            keys = ", ".join(key for keys in KINDS for key in keys)
            raise ValueError(f"matches everything, so it cannot fail; give one of {keys}")
        if len(kinds) > 1:
            raise ValueError(f"has both {kinds[0]} and {kinds[1]}; keep one, or nest them")
        if "ignore_case" in given and not (self.regex or self.contains):
            raise ValueError("has ignore_case, which is only for regex and contains; use those")
        return self

    def matcher(self) -> Matcher:
        given = self.model_fields_set
        if self.one_of:
            return matchers.OneOf(self.one_of)
        if self.regex or self.contains:
            return matchers.Words(self.regex, self.contains, self.ignore_case)
        if "exactly" in given:
            return matchers.Exactly(self.exactly)
        if "any_order" in given:
            return matchers.AnyOrder(self.any_order)
        if "literal" in given:
            return matchers.OneOf([self.literal])
        return matchers.Range(self.near, self.within, self.at_least, self.at_most)


def _alone(value: dict[str, Any]) -> dict[str, Any]:
    if other := next((key for key in value if key != IS), None):
        raise ValueError(
            f'has "{other}" beside {IS}; move it inside, or write data that has such a key as '
            f"{{{IS}: {{literal: DATA}}}}"
        )
    return value


def _made(keys: Is) -> Matcher:
    matcher = keys.matcher()
    matcher.optional = keys.optional
    given = {key: value for key, value in keys if key in keys.model_fields_set}
    for key, value in given.items():
        if isinstance(value, Decimal):
            given[key] = int(value) if value == value.to_integral_value() else float(value)
    matcher.written = {IS: written(given)}
    return matcher


_MATCHER: TypeAdapter[Any] = TypeAdapter(
    Annotated[dict[str, Annotated[Is, AfterValidator(_made)]], BeforeValidator(_alone)]
)
_MAPPING = TypeAdapter(dict[str, Annotated[Any, AfterValidator(_read)]])
_LIST = TypeAdapter(list[Expected])


def _approximate(approx: Any, value: Any) -> Any:
    """Split an ``approx`` into one for each number, so that a mismatch has a path."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        # As in pytest, the keys must be the same.
        matcher = matchers.Exactly({str(k): _approximate(approx, v) for k, v in value.items()})
        matcher.written = written(matcher.value)
        return matcher
    if isinstance(value, list | tuple):
        return [_approximate(approx, item) for item in value]
    if isinstance(value, Complex) and not isinstance(value, int):
        if not isinstance(value, Real):
            raise ValueError("has an approx of a complex number; give a real one")
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return Snapshot(strict=True).of(value)
    one = sys.modules["pytest"].approx(value, rel=approx.rel, abs=approx.abs, nan_ok=approx.nan_ok)
    return matchers.Approx(one)
