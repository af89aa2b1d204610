"""The keys of a case file."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pytest_agentsuite.checks.files import WorkspacePath
from pytest_agentsuite.parsing.validation import Id, Model, Seconds, Several, Text
from pytest_agentsuite.records.values import Bare, parsed_or_typed


def _one_key_mappings(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError("must name its checks, like {contains: text}")
    return value


Expect = Annotated[Any, AfterValidator(_one_key_mappings)]


class PinKeys(Model):
    args: dict[str, Any] = {}
    result: Annotated[Any, BeforeValidator(parsed_or_typed)]


def _pins(value: Any) -> Any:
    by_arguments = isinstance(value, list) and any(
        isinstance(item, dict) and ("args" in item or ("result" in item and "arg" in item))
        for item in value
    )
    return value if by_arguments else [{"result": value}]


Pins = Annotated[list[PinKeys], BeforeValidator(_pins)]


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


class SharedKeys(Model):
    """What ``defaults`` may hold."""

    input: Input = None
    turns: Annotated[list[TurnKeys], Field(min_length=1)] | None = None
    expect: Expect = None
    area: Text | None = None
    description: str | None = None
    workspace: Text | None = None
    files: dict[WorkspacePath, str] | None = None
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
