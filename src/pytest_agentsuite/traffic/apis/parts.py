"""Taking a request of any of the APIs apart: prompt, tools, parameters and conversation."""

import re
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from pytest_agentsuite.records.tape import Asked, Head
from pytest_agentsuite.traffic.apis import Json

BETAS = "anthropic-beta"
"""The one header that is a parameter."""
ECHOED: Json = {"instructions": None, "tools": []}
"""What a reply of Responses repeats from its request, and what a tape has in its place."""

_CONVERSATION = ("messages", "input", "contents")
_PROMPT = ("system", "instructions", "systemInstruction", "system_instruction")
_TOOLS = ("tools", "functions")
_TEXT = ("content", "text", "parts")
_SETTINGS = ("generationConfig", "generation_config")
_LABELS = ("metadata", "client_metadata", "labels", "user", "safety_identifier", "prompt_cache_key")
"""The provider files a call under these, and no model sees them. They often hold a session's id."""
_ITEM_LABEL = "internal_chat_message_metadata_passthrough"
"""Codex's label for each item, with its time."""
_LEFT_OUT = {*_LABELS, "seed", "random_seed", "model"}
_IN_THE_ADDRESS = re.compile(
    r".*/(?:deployments|models|(?:serving-)?endpoints)/(.+?)(?:/v\d+)?"
    r"(?:/chat/completions|/responses|/messages|:\w+)/*"
)


def split(
    api: str, url: str, model: str, request: Json, headers: Mapping[str, str] | None = None
) -> Asked:
    """Nothing is lost but the seed and the labels."""
    rest = {k: v for k, v in request.items() if k not in _LEFT_OUT}
    if api.startswith("Anthropic") and (betas := _betas(headers or {})):
        rest[BETAS] = betas
    for key in _SETTINGS:
        if isinstance(rest.get(key), dict):
            rest[key] = {name: value for name, value in rest[key].items() if name != "seed"}
    # With Azure and other hosts, the address chooses the model, whatever the body says.
    if (found := _IN_THE_ADDRESS.fullmatch(unquote(url.partition("?")[0]))) and found[1] != model:
        model = f"{found[1]} ({model})"
    key = next((key for key in _CONVERSATION if key in rest), "")
    said = rest.pop(key, [])
    messages = said if isinstance(said, list) else [said]
    if key == "input":
        messages = [_without(_ITEM_LABEL, item) for item in messages]
    opening = [_without("id", message) for message in takewhile(_is_system, messages)]
    holders = {name: rest.pop(name) for name in _PROMPT if name in rest}
    holders |= {key: opening} if opening else {}
    prompt: list[str] = []

    def take(text: str) -> str:
        prompt.append(text)
        return ""

    frame = {name: _with_texts(holder, take) for name, holder in holders.items()}
    key = next((key for key in _TOOLS if isinstance(rest.get(key), list)), "")
    tools = rest.pop(key, [])
    return Asked(Head(api, model, prompt, tools, rest, frame), messages[len(opening) :])


def _betas(headers: Mapping[str, str]) -> str:
    """Without the one that says how the client has logged in."""
    given = headers.get(BETAS) or ""
    names = {name.strip() for name in given.split(",") if "oauth" not in name}
    return ", ".join(sorted(names - {""}))


def without_echo(reply: Json) -> Json:
    """The reply as it is taped. Otherwise the prompt would be stored again with each call."""
    return reply | {k: v for k, v in ECHOED.items() if k in reply} if "output" in reply else reply


def _without(key: str, item: Any) -> Any:
    has_it = isinstance(item, dict) and key in item
    return {name: value for name, value in item.items() if name != key} if has_it else item


def _is_system(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in ("system", "developer")


def _with_texts(holder: Any, change: Callable[[str], str]) -> Any:
    """A copy of a text, a message or a list of parts, with each of its texts changed."""
    if isinstance(holder, str):
        return change(holder)
    if isinstance(holder, list):
        return [_with_texts(item, change) for item in holder]
    if isinstance(holder, dict):
        return {k: _with_texts(v, change) if k in _TEXT else v for k, v in holder.items()}
    return holder
