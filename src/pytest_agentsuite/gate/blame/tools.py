"""The tools that a request offers, in the form of any API."""

from collections.abc import Callable
from typing import Any

_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
_HOLDERS = ("function", "custom", "functionDeclarations", "function_declarations", "tools")


def still_takes(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether today's tool takes the arguments that its old declaration asks for."""
    return _fits(*(next((tool[key] for key in _SCHEMAS if key in tool), {}) for tool in (old, new)))


def _fits(old: Any, new: Any) -> bool:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return bool(old == new)
    if old.get("type") != new.get("type") or not _fits(old.get("items"), new.get("items")):
        return False
    was, now = old.get("properties") or {}, new.get("properties") or {}
    return all(name in (old.get("required") or ()) for name in new.get("required") or ()) and all(
        name in now and _fits(schema, now[name]) for name, schema in was.items()
    )


def map_tools(tools: Any, change: Callable[[str, Any], Any]) -> Any:
    """A copy in which ``change`` has replaced each tool's declaration, or dropped it with None."""
    if isinstance(tools, list):
        return [kept for tool in tools if (kept := map_tools(tool, change))]
    if not isinstance(tools, dict):
        return tools
    if key := next((key for key in _HOLDERS if isinstance(tools.get(key), dict | list)), None):
        inner = map_tools(tools[key], change)
        return tools | {key: inner} if inner else None
    name = tools.get("name") or tools.get("server_label") or tools.get("type") or ", ".join(tools)
    return change(str(name), tools)


def tools_of(tools: list[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_tools(tools, found.setdefault)
    return found
