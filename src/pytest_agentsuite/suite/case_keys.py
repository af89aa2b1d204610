"""The keys of a case file."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, WrapValidator

from pytest_agentsuite.checks.expected import ExpectedArgs
from pytest_agentsuite.checks.files import WorkspacePath
from pytest_agentsuite.parsing.validation import Id, Model, Seconds, Several, Text, short_for
from pytest_agentsuite.records.matching import IS, is_approx
from pytest_agentsuite.records.values import Bare, leaves, parsed_or_typed
from pytest_agentsuite.tools.pins import Raises, Series, Verbatim

RAISES, SEQUENCE = "$raises", "$sequence"


def _one_key_mappings(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError("must name its checks, like {contains: text}")
    return value


Expect = Annotated[Any, AfterValidator(_one_key_mappings)]


def _result(value: Any) -> Any:
    """What a pin gives. Our keys count only at its top, and at the top of a sequence's items."""
    if any(is_approx(leaf) for _, leaf in leaves(value)):
        raise ValueError("is what the tool returns, so it cannot hold approx; give the number")
    if not isinstance(value, dict):
        return parsed_or_typed(value)
    if [*value] == [IS] and isinstance(value[IS], dict) and [*value[IS]] == ["literal"]:
        return Verbatim(parsed_or_typed(value[IS]["literal"]))
    if not (key := next((key for key in (RAISES, SEQUENCE) if key in value), None)):
        return parsed_or_typed(value)
    if len(value) > 1:
        raise ValueError(
            f'has "{next(other for other in value if other != key)}" beside {key}; remove it, '
            f"or write data that has such a key as {{{IS}: {{literal: DATA}}}}"
        )
    given = value[key]
    if key == RAISES:
        if not isinstance(given, str) or not given.strip():
            raise ValueError(f"has {RAISES} with no text; write it like {{{RAISES}: not found}}")
        return Raises(str(given))
    if not isinstance(given, list | tuple) or not given:
        raise ValueError(f"has {SEQUENCE} with no list of results; write {{{SEQUENCE}: [a, b]}}")
    results = tuple(map(_result, given))
    if any(isinstance(result, Series) for result in results):
        raise ValueError(f"has a {SEQUENCE} inside a {SEQUENCE}; write them as one list")
    return Series(results)


class PinKeys(Model):
    args: ExpectedArgs = Field(default_factory=dict)
    result: Annotated[Any, BeforeValidator(_result)]


def _pins(value: Any) -> Any:
    by_arguments = isinstance(value, list) and any(
        isinstance(item, dict) and ("args" in item or ("result" in item and "arg" in item))
        for item in value
    )
    return value if by_arguments else [{"result": value}]


Pins = Annotated[list[PinKeys], BeforeValidator(_pins)]


class ToolKeys(Model):
    description: str = ""
    arguments: dict[str, Any] = Field({}, alias="schema", description="A JSON Schema")


def _or_function(value: Any, read: Any) -> Any:
    """Only a case in Python can give a function, so the editor schema does not have this."""
    return value if callable(value) else read(value)


def _by_name(value: Any) -> Any:
    if isinstance(value, list | str):
        raise ValueError(
            "must be a mapping, like {NAME: {description, schema}}; "
            "to name the suite's tools, use allowed_tools"
        )
    return value


Tools = Annotated[
    dict[Id, Annotated[ToolKeys, WrapValidator(_or_function)]], BeforeValidator(_by_name)
]


def _messages(value: Any) -> Any:
    if not (isinstance(value, dict) and "$messages" in value):
        return value
    messages = value["$messages"]
    if len(value) > 1 or not (isinstance(messages, list) and messages):
        raise ValueError("must be {$messages: [...]}, with at least one message and no other key")
    for number, message in enumerate(messages, 1):
        keys = message if isinstance(message, dict) else {}
        content = keys.get("content")
        parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
        if not keys.get("role") or not (isinstance(content, str) or parts or "tool_calls" in keys):
            raise ValueError(
                f"has a message, number {number}, that is not {{role, content}}; "
                "give its content as text, or as a list of parts"
            )
    return value


Input = Annotated[Any, AfterValidator(_messages)]


def read_input(value: Any) -> Any:
    """An input as the agent gets it. The text of a message, or of one of its parts, is as typed."""
    if isinstance(value, dict) and "$messages" in value:
        value = {"$messages": list(map(_typed_message, value["$messages"]))}
    return parsed_or_typed(_typed_parts(value))


def _typed_message(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    # An assistant that only calls tools has a content of null.
    if isinstance(content, Bare) and (content.value is not None or message["role"] != "assistant"):
        return message | {"content": str(content)}
    return message | {"content": _typed_parts(content)} if content else message


def _typed_parts(parts: Any) -> Any:
    if not isinstance(parts, list):
        return parts
    return [
        part | {"text": str(part["text"])}
        if isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is Bare
        else part
        for part in parts
    ]


class TurnKeys(Model):
    input: Input
    expect: Expect = None


def _not_blank(goal: str) -> str:
    if not goal.strip():
        raise ValueError("is blank; say what the user wants")
    return goal


class UserKeys(Model):
    goal: Annotated[Text, AfterValidator(_not_blank)]
    max_turns: PositiveInt = 10


class SharedKeys(Model):
    """What ``defaults`` may hold."""

    input: Input = None
    turns: Annotated[list[TurnKeys], Field(min_length=1)] | None = None
    user: Annotated[UserKeys, short_for("goal")] | None = None
    expect: Expect = None
    area: Text | None = None
    description: str | None = None
    metadata: dict[str, Any] | None = None
    workspace: Text | None = None
    files: dict[WorkspacePath, str] | None = None
    state: dict[str, Any] | None = None
    state_file: Text | None = None
    tools: Tools | None = None
    allowed_tools: Several[Text] | None = None
    tool_results: dict[str, Pins] | None = None
    secrets: Several[Text] | None = None
    timeout: Seconds | None = None
    marks: Several[Any] | None = None


class CaseKeys(SharedKeys):
    id: Id


class FileKeys(Model):
    cases: list[Any]
    area: Text | None = None
    defaults: SharedKeys | None = None
