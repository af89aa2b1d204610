"""Validating parsed data with pydantic, and wording its errors with file, line and remedy."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.parsing import line_of
from pytest_agentsuite.records.matching import IS
from pytest_agentsuite.records.values import parsed

T = TypeVar("T")

_WANTED = {
    "string_type": "must be text; put it in quotes",
    "list_type": "must be a list, like [a, b]",
    "dict_type": "must be a mapping, like {key: value}",
    "model_type": "must be a mapping, like {key: value}",
    "too_short": "is empty; give at least one, or remove the key",
    "string_too_short": "is empty; give some text, or remove the key",
}
_NO_MATCHER = (
    f"takes no matcher; {IS} is for equals, json, state, and the args and result of a call"
)


class _Unknown(NamedTuple):
    """Stands in for the value of an unknown key, to carry the valid ones into the error."""

    choices: tuple[str, ...]


class Model(BaseModel):
    """A mapping in a user's file: unknown keys are refused, with the valid choices."""

    model_config = ConfigDict(extra="forbid", defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict) or (known := keys_of(cls)).issuperset(data):
            return data
        unknown = _Unknown(tuple(known))
        return {key: value if key in known else unknown for key, value in data.items()}


@functools.cache
def keys_of(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in model.model_fields.items())


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _argument_list(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("must be a list of arguments, like [make, test], as there is no shell")
    return value


def _identifier(text: str) -> str:
    if text != text.strip() or not text.isprintable() or text == "*" or "::" in text:
        raise ValueError('must be one line, with no "::" and no space around it')
    return text


def short_for(key: str) -> BeforeValidator:
    """Accept a value that is not a mapping as short for ``{key: value}``."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def switch(example: str) -> BeforeValidator:
    """Lets ``true`` stand for an empty mapping, and ``false`` for none."""

    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return value
        try:
            return {} if TypeAdapter(bool).validate_python(value) else None
        except ValueError:
            raise ValueError(f"must be true, false or a mapping, like {example}") from None

    return BeforeValidator(read)


Text = Annotated[str, Field(min_length=1)]
Id = Annotated[Text, AfterValidator(_identifier)]
Several = Annotated[list[T], BeforeValidator(_listed)]
"""A list, or a single item that stands for a list of one."""
Data = Annotated[Any, BeforeValidator(parsed)]
"""Any JSON-like value, with numbers and booleans parsed."""
Argv = Annotated[list[str], Field(min_length=1), BeforeValidator(_argument_list)]
Seconds = Annotated[float, Field(gt=0, le=30 * 24 * 3600, allow_inf_nan=False)]


class Place(NamedTuple):
    """Where a value is written. The line is 0 for a value that came from code."""

    file: str
    line: int
    key: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Problem(str):
    """The message of a `SuiteError`, which keeps what a caller needs to sort it."""

    line: int
    unknown_key: bool
    missing_key: str

    def __new__(
        cls, place: Place, text: str, *, unknown_key: bool = False, missing_key: str = ""
    ) -> "Problem":
        problem = super().__new__(cls, f"{place}: {text}")
        problem.line, problem.unknown_key, problem.missing_key = (
            place.line,
            unknown_key,
            missing_key,
        )
        return problem


def validate(validator: Callable[[Any], T], data: Any, place: Place) -> T:
    """The validated value, or a `SuiteError` that lists every problem in it."""
    try:
        return validator(data)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    from difflib import get_close_matches

    # A mistyped key is one problem, not an unknown key and a missing one.
    meant = {
        key
        for error in errors
        if isinstance(error["input"], _Unknown)
        for key in get_close_matches(str(error["loc"][-1]), error["input"].choices, n=1)
    }
    kept = (
        error for error in errors if error["type"] != "missing" or error["loc"][-1] not in meant
    )
    raise SuiteError(*dict.fromkeys(_word(error, data, place) for error in kept))


def _word(error: ErrorDetails, data: Any, place: Place) -> str:
    where = place._replace(line=line_of(data, error["loc"], place.line))
    path = [step for step in (place.key, *error["loc"]) if step and isinstance(step, str)]
    if refused := _refused_matcher(error, path):
        return Problem(where, f"{'.'.join(refused)} {_NO_MATCHER}")
    if error["type"] in ("extra_forbidden", "missing"):
        *parents, key = path or [""]
        inside = f" in {'.'.join(parents)}" if parents else ""
        if error["type"] == "missing":
            return Problem(
                where, f'key "{key}" is missing{inside}; add it', missing_key=".".join(path)
            )
        known = error["input"]
        remedy = suggest(key, known.choices) if isinstance(known, _Unknown) else "remove it"
        return Problem(where, f'unknown key "{key}"{inside}; {remedy}', unknown_key=True)
    if error["input"] is None:
        problem = "has no value; give it one, or remove the key"
    else:
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
        problem = _WANTED.get(error["type"], message.split(", unable to")[0])
    return Problem(where, f"{'.'.join(path)} {problem}" if path else problem)


def _refused_matcher(error: ErrorDetails, path: list[str]) -> list[str]:
    """The path of a place that takes no matcher, if the error is that it was given one."""
    if error["type"] == "value_error":  # Our own validators say what is wrong.
        return []
    given = error["input"]
    if path[-1:] == [IS] and (error["type"] == "extra_forbidden" or isinstance(given, dict)):
        return path[:-1]
    return path if error["type"] != "missing" and isinstance(given, dict) and IS in given else []


def parameter_type(function: Callable[..., Any], index: int) -> Any:
    """The annotation of a function's or a class's parameter, which says how to validate it."""
    name = list(inspect.signature(function).parameters)[index]
    target = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    annotation = getattr(target, "__annotations__", {}).get(name, Any)
    if isinstance(annotation, str):
        # Only this one is resolved: the others may be imported for type checkers alone.
        holder = type("holder", (), {"__annotations__": {name: annotation}})
        scope = getattr(inspect.unwrap(target), "__globals__", {})
        annotation = typing.get_type_hints(holder, scope, scope, include_extras=True)[name]
    return annotation


def validator_for(annotation: Any) -> Callable[[Any], Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation.model_validate
    return TypeAdapter(annotation).validate_python
