"""A case's input as a chat's messages, in OpenAI's form."""

from collections.abc import Callable
from typing import Any

from pytest_agentsuite.adapters.chat.step import Json
from pytest_agentsuite.model.values import as_text

_MEDIA = ("image_url", "image", "input_audio", "file", "document")


def messages_of(role: str, content: Any) -> list[Json]:
    """Data becomes JSON text, unless it is ``{$messages: [...]}`` or holds an image or a file."""
    if role == "user" and isinstance(content, dict) and list(content) == ["$messages"]:
        return list(content["$messages"])
    as_it_is = role == "user" and _is_parts(content)
    return [{"role": role, "content": content if as_it_is else as_text(content)}]


def with_parts(message: Json, convert: Callable[[Json], Json]) -> Json:
    """The message with each of its parts converted, if it has any."""
    content = message.get("content")
    return (
        message | {"content": list(map(convert, content))} if isinstance(content, list) else message
    )


def _is_parts(content: Any) -> bool:
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return False
    media = [part for part in content if part.get("type") != "text"]
    return bool(media) and all(
        part.get("type") in _MEDIA and (part["type"] in part or "source" in part) for part in media
    )
