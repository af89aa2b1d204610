"""Tools: what an agent is told about one, and how a Python function becomes one."""

import inspect
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError, create_model

from pytest_agentsuite.errors import ToolError, Unverifiable, describe
from pytest_agentsuite.records.state import State
from pytest_agentsuite.records.values import digest
from pytest_agentsuite.system.workspace import Escape, Workspace, inside

MCP_SERVER_NAME = "agentsuite"
MCP_PREFIX = f"mcp__{MCP_SERVER_NAME}__"
"""What clients put before the names of the tools that we serve."""
_LONGEST_NAME = 64
_REFUSED = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True)
class Tool:
    """What an agent is told about a tool. It holds no way to run it."""

    name: str
    description: str
    schema: dict[str, Any]
    """The JSON Schema of its arguments."""


@dataclass(frozen=True)
class Converted:
    """A call whose arguments have been converted to the types that the tool declares."""

    run: Callable[[], Any]
    args: dict[str, Any]

    def __call__(self) -> Any:
        return self.run()


@dataclass(frozen=True)
class Served:
    """A tool that the broker can run."""

    tool: Tool
    bind: Callable[[dict[str, Any], Workspace], Callable[[], Any]]
    """Checks the arguments, raising `ToolError`, and gives the call, which may be async."""


def from_function(name: str, function: Callable[..., Any]) -> Served:
    """The schema comes from the signature, and the description from the docstring."""
    try:
        parameters = inspect.signature(function).parameters
        hints = typing.get_type_hints(function, include_extras=True)
    except TypeError:  # A partial or a callable object: its signature is all that we have.
        hints = {n: p.annotation for n, p in parameters.items() if p.annotation is not p.empty}
    except Exception as error:
        raise Unverifiable(f"cannot read the signature of tool {name}: {describe(error)}") from None
    of_state = [name for name in parameters if _is_state(hints.get(name))]
    named = [
        parameter
        for parameter in parameters.values()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and parameter.name not in ("workspace", *of_state)
    ]
    # Aliases, because a parameter may well be called "schema" or "json", as a model's methods are.
    fields: dict[str, Any] = {
        f"field_{p.name}": (
            hints.get(p.name, Any),
            Field(... if p.default is p.empty else p.default, alias=p.name),
        )
        for p in named
    }
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    try:
        config = ConfigDict(extra="allow" if open_ended else "forbid")
        model = create_model(name, __config__=config, **fields)
        schema = model.model_json_schema()
    except Exception as error:
        raise Unverifiable(
            f"tool {name} has a parameter with no JSON form; annotate it with a data type",
            describe(error),
        ) from None
    for described in (schema, *schema["properties"].values()):
        described.pop("title", None)

    def bind(args: dict[str, Any], workspace: Workspace) -> Callable[[], Any]:
        try:
            valid = model.model_validate(args)
            given = {p.name: getattr(valid, f"field_{p.name}") for p in named if p.name in args}
            keywords = {key: _confined(value, workspace) for key, value in given.items()}
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(f"bad arguments for {name}: {'; '.join(faults)}") from None
        except Escape as error:
            raise ToolError(f"bad arguments for {name}: {error}") from None
        keywords = {**(valid.model_extra or {}), **keywords}
        if "workspace" in parameters:
            keywords["workspace"] = workspace.path
        keywords |= dict.fromkeys(of_state, workspace.store.state)
        return Converted(lambda: function(**keywords), given)

    return Served(Tool(name, inspect.getdoc(function) or "", schema), bind)


def _is_state(hint: Any) -> bool:
    wraps = typing.get_origin(hint) in (typing.Annotated, typing.Union, types.UnionType)
    return hint is State or (wraps and any(map(_is_state, typing.get_args(hint))))


def _confined(value: Any, workspace: Workspace) -> Any:
    if isinstance(value, list):
        return [_confined(item, workspace) for item in value]
    return inside(workspace.path, value) if isinstance(value, Path) else value


def spellings(name: str) -> set[str]:
    """The name, and its form with the characters replaced that model APIs refuse."""
    return {name, _REFUSED.sub("_", name)}


def wire_name(name: str) -> str:
    """A tool's name in the few characters that the APIs allow. A digest keeps names apart."""
    plain = _REFUSED.sub("_", name)
    plain = plain if re.match(r"[A-Za-z_]", plain) else f"_{plain}"  # Gemini demands this start.
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 7]}_{digest(name)[:6]}"
