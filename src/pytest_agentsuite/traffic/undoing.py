"""Undoing parts of a change in the live requests of one attempt."""

from collections.abc import Callable, Collection
from datetime import date
from typing import Any
from urllib.parse import quote

from pytest_agentsuite.gate.blame.hunks import refilled
from pytest_agentsuite.gate.blame.parts import ABSENT, Change, Pair, Part, Step
from pytest_agentsuite.gate.requests import SEED, TODAY, named_tools
from pytest_agentsuite.records.tape import Head, changed
from pytest_agentsuite.traffic.apis import Json, chat_completions, gemini, messages, parts
from pytest_agentsuite.traffic.apis.wire import Wire

_CONVERSATION = ("messages", "input", "contents")
_HOLDERS = ("function", "custom", "functionDeclarations", "function_declarations", "tools")
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls", "function_call", "toolConfig", "tool_config")
"""Providers refuse these in a request with no tools."""


class Undoing:
    """The `Edit` of one attempt."""

    def __init__(self, change: Change, undone: Collection[Part], seed: int) -> None:
        self._change, self._undone = change, undone
        self._fills = {TODAY: date.today().isoformat(), SEED: str(seed)}
        self._wanted: set[Part] = set()
        self._found: set[Part] = set()

    @property
    def missed(self) -> bool:
        """Whether a hunk's prompt was sent, but never had a place for it."""
        return bool(self._wanted - self._found)

    def url(self, api: Wire, url: str, request: Json) -> str:
        for step in self._steps(api, url, request)[2]:
            if step.part.kind == "model":
                old, new = (quote(_models(name)[0], safe="@") for name in (step.old, step.new))
                for form in ("/deployments/{}/", "/models/{}:", "/models/{}%3A"):
                    url = url.replace(form.format(new), form.format(old), 1)
        return url

    def body(self, api: Wire, url: str, request: Json) -> Json:
        head, pair, steps = self._steps(api, url, request)
        if not (pair and steps):
            return request
        request = dict(request)
        if pair.diff and (hunks := [step for step in steps if step.part.kind == "prompt"]):
            texts, found = pair.diff.undo(head.prompt, [step.old for step in hunks], self._fills)
            self._wanted.update(step.part for step in hunks)
            self._found.update(step.part for step in hunks if step.old in found)
            _set_prompt(api, request, head, texts)
        for step in steps:
            if step.part.kind == "model" and "model" in request:
                request["model"] = _models(step.old)[1]
            elif step.part.kind == "parameter":
                _set(request, step.part.name, self._filled(step.old))
            elif step.part.kind not in ("prompt", "model"):
                self._undo_in_tools(request, step)
        if head.tools and not (request.get("tools") or request.get("functions")):
            for key in ("tools", "functions", *_NEED_TOOLS):
                request.pop(key, None)
        return request

    def _steps(self, api: Wire, url: str, request: Json) -> tuple[Head, Pair | None, list[Step]]:
        head = parts.split(api.NAME, url, api.sent(url, request).model, request).head
        pair = self._change.pair_for(head) if self._undone else None
        steps = [step for step in pair.steps if step.part in self._undone] if pair else []
        if pair and head.model != pair.head.model:  # A fallback model is not the changed one.
            steps = [step for step in steps if step.part.kind != "model"]
        return head, pair, steps

    def _undo_in_tools(self, request: Json, step: Step) -> None:
        def undone(tool: Json) -> Json | None:
            if step.part.name != tuple(named_tools([tool])):
                return tool
            if step.part.kind == "tool":
                return None
            if step.part.kind == "schema":
                old = self._filled(step.old)
            else:
                text = refilled(step.old, step.new, tool.get("description") or "", self._fills)
                old = {"description": text or ABSENT}
            return {key: value for key, value in (tool | old).items() if value != ABSENT}

        for key in ("tools", "functions"):
            if key in request:
                request[key] = _map_tools(request[key], undone)

    def _filled(self, value: Any) -> Any:
        return changed(value, lambda text: refilled(text, "", "", self._fills))


def _map_tools(tools: Any, change: Callable[[Json], Json | None]) -> Any:
    """A copy in which ``change`` has replaced each tool's declaration, or dropped it with None."""
    if isinstance(tools, list):
        return [kept for tool in tools if (kept := _map_tools(tool, change))]
    if not isinstance(tools, dict):
        return tools
    if key := next((key for key in _HOLDERS if isinstance(tools.get(key), dict | list)), None):
        inner = _map_tools(tools[key], change)
        return tools | {key: inner} if inner else None
    return change(tools)


def _models(model: str) -> tuple[str, str]:
    """The model of a head as the address names it, and as the body does."""
    deployment, _, named = model.removesuffix(")").partition(" (")
    return (deployment, named) if named else (model, model)


def _set(holder: Json, path: tuple[str, ...], value: Any) -> None:
    if len(path) > 1:
        holder[path[0]] = inner = dict(holder.get(path[0]) or {})
        _set(inner, path[1:], value)
    elif value == ABSENT:
        holder.pop(path[0], None)
    else:
        holder[path[0]] = value


def _set_prompt(api: Wire, request: Json, head: Head, texts: list[str]) -> None:
    """Each text keeps its holder, with the role and the marks for caching, if that can be."""
    if len(texts) == len(head.prompt) and all(texts):
        waiting = list(zip(head.prompt, texts, strict=True))

        def swap(text: str) -> str:
            return waiting.pop(0)[1] if waiting and waiting[0][0] == text else text

        for key, frame in head.frame.items():
            if key in _CONVERSATION:
                request[key] = (
                    changed(request[key][: len(frame)], swap) + request[key][len(frame) :]
                )
            else:
                request[key] = changed(request[key], swap)
        return
    for key, frame in head.frame.items():
        if key in _CONVERSATION:
            request[key] = request[key][len(frame) :]
        else:
            del request[key]
    if not (texts := [text for text in texts if text]):
        return
    if api is chat_completions:
        opening = [{"role": "system", "content": text} for text in texts]
        request["messages"] = opening + request["messages"]
    elif api is gemini:
        request["systemInstruction"] = {"parts": [{"text": text} for text in texts]}
    elif api is messages:
        request["system"] = [{"type": "text", "text": text} for text in texts]
    else:
        request["instructions"] = "\n\n".join(texts)
