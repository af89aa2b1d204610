"""Placeholders such as ``{input}`` and ``{input.city}``, and paths that pick values out of data.

A placeholder is filled in or refused, and never sent as it was typed. Other braces, such as those
of JSON or of a program, are left alone.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from pytest_agentsuite.errors import Unverifiable, suggest
from pytest_agentsuite.parsing.validation import Argv
from pytest_agentsuite.records.values import as_text

WHOLE = "."
VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
"""``${VAR}``, ``${VAR:-default}``, or the ``$${`` that stands for a literal ``${``."""
OF_A_COMMAND = frozenset({"input", "workspace", "rootdir", "python", "seed"})
OF_MCP = frozenset({"mcp_url", "mcp_token", "mcp_config"})
OF_A_REVIEW = ("base", "head", "diff")
"""Not in `_ALL`: in other modes, these braces are a program's own."""
_ALL = OF_A_COMMAND | OF_MCP | {"history", "conversation", "tools", "options"}
_HAVE_PARTS = ("input", "options")
_PLACEHOLDER = re.compile(r"\{(\w+)((?:\.[\w$-]+(?: [\w$-]+)*|\[-?\d+\])*)\}")
_PATH = re.compile(r"([^.\[\]]+|\[-?\d+\])(\.[^.\[\]]+|\[-?\d+\])*")


def placeholders_in(template: Any, known: Collection[str]) -> set[str]:
    """The names that text or data uses. Raises `ValueError` for one that would not be filled in."""
    return set(_names(template, known))


def _names(node: Any, known: Collection[str]) -> Iterator[str]:
    if isinstance(node, str):
        for found in _PLACEHOLDER.finditer(node):
            if found[1] in known and (not found[2] or found[1] in _HAVE_PARTS):
                yield found[1]
            elif found[1] in _ALL or (
                known and found[0] == node and not _is_mistyped(found[1], known)
            ):
                choices = ", ".join(f"{{{name}}}" for name in sorted(known))
                remedy = f"use {choices}" if known else "remove it"
                raise ValueError(f'has "{found[0]}", which is not filled in here; {remedy}')
            # In a sentence, a word in braces may be for the service's own template.
            elif " " not in node and _is_mistyped(found[1], known):
                remedy = suggest(found[1], known)
                raise ValueError(f'has an unknown placeholder "{found[0]}"; {remedy}')
    elif isinstance(node, dict):
        if bare := next((name for name in known if node == {name: None}), None):
            raise ValueError(f'has {{{bare}}}, which YAML reads as a mapping; write "{{{bare}}}"')
        yield from _names([*node, *node.values()], known)
    elif isinstance(node, list):
        for item in node:
            yield from _names(item, known)


def _is_mistyped(name: str, known: Collection[str]) -> bool:
    from difflib import get_close_matches

    return bool(get_close_matches(name.lower(), known, cutoff=0.8))


def needed_variables(node: Any) -> Iterator[str]:
    """Each ``${VAR}`` that has no default."""
    if isinstance(node, str):
        yield from (found[1] for found in VARIABLE.finditer(node) if found[1] and found[2] is None)
    elif isinstance(node, dict | list):
        for item in node.values() if isinstance(node, dict) else node:
            yield from needed_variables(item)


def check_arguments(arguments: Collection[str], known: Collection[str]) -> None:
    """Like `placeholders_in`, for a command, where braces may be a program's own.

    An argument with white space may be a script, and so is not checked.
    """
    for argument in arguments:
        for found in () if re.search(r"\s", argument) else _PLACEHOLDER.finditer(argument):
            if found[1] in _ALL or _is_mistyped(found[1], known):
                placeholders_in(found[0], known)


def _command(arguments: list[str]) -> list[str]:
    check_arguments(arguments, OF_A_COMMAND)
    return arguments


Command = Annotated[Argv, AfterValidator(_command)]
"""The command of a check or a fixture."""


def fill(node: Any, values: Mapping[str, Any]) -> Any:
    """Fill in data. A placeholder on its own becomes the value, with its type."""
    if isinstance(node, dict):
        return {fill_text(key, values): fill(item, values) for key, item in node.items()}
    if isinstance(node, list):
        filled: list[Any] = []
        for item in node:
            # A list of messages is spliced into the list around it.
            spliced = item in ("{history}", "{input.$messages}") and "history" in values
            filled += fill(item, values) if spliced else [fill(item, values)]
        return filled
    if not isinstance(node, str):
        return node
    if (whole := _PLACEHOLDER.fullmatch(node)) and _is_given(whole, values):
        return _value(whole, values)
    return fill_text(node, values)


def uses(text: str, name: str) -> bool:
    return f"{{{name}}}" in text


def without(node: Any, name: str) -> Any:
    """Data without the texts that use a placeholder, and without what holds nothing else."""

    def needs_it(item: Any) -> bool:
        if isinstance(item, dict | list):
            return bool(item) and all(
                map(needs_it, item.values() if isinstance(item, dict) else item)
            )
        return isinstance(item, str) and uses(item, name)

    if isinstance(node, dict):
        return {key: without(item, name) for key, item in node.items() if not needs_it(item)}
    if isinstance(node, list):
        return [without(item, name) for item in node if not needs_it(item)]
    return node


def fill_text(text: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    """Fill in text, once: braces in a value are not filled in again."""

    def filled(found: re.Match[str]) -> str:
        if not _is_given(found, values):
            return found[0]
        value = _value(found, values)
        return "" if value is None else escape(as_text(value))

    return _PLACEHOLDER.sub(filled, text)


def _is_given(found: re.Match[str], values: Mapping[str, Any]) -> bool:
    return found[1] in values and (not found[2] or found[1] in _HAVE_PARTS)


def _value(found: re.Match[str], values: Mapping[str, Any]) -> Any:
    try:
        return pick(values[found[1]], found[2])
    except LookupError:
        raise Unverifiable(
            f'cannot fill in "{found[0]}", as there is no {found[2].lstrip(".")} in the '
            f"{found[1]}; add it there, or correct the placeholder"
        ) from None


def _path(text: str) -> str:
    if text != WHOLE and (text.startswith("$.") or not _PATH.fullmatch(text)):
        raise ValueError(f'must be a path like choices[0].text, or "{WHOLE}" for the whole body')
    return text


JsonPath = Annotated[str, AfterValidator(_path)]


def pick(data: Any, path: str) -> Any:
    """Raises `LookupError` if nothing is there."""
    for step in re.findall(r"[^.\[\]]+", path):
        if isinstance(data, list) and re.fullmatch(r"-?\d+", step):
            data = data[int(step)]
        elif isinstance(data, dict):
            data = data[step]
        else:
            raise LookupError(step)
    return data


def at(data: Any, path: str, absent: Any = None) -> Any:
    """Like `pick`, but gives ``absent`` if nothing is there."""
    try:
        return pick(data, path)
    except LookupError:
        return absent


def has(data: Any, path: str) -> bool:
    return at(data, path, ...) is not ...
