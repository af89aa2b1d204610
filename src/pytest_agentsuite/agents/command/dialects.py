"""Making one record of a call that we watch and that a coding CLI also reports.

The traffic shows a call before it runs, in the model's words. The CLI's events show what became of
it, in the format's words, which are the ones that cases are written in.
"""

import contextlib
import dataclasses
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_agentsuite.agents.command.coding_clis import PLUMBING, relative, with_relative_paths
from pytest_agentsuite.agents.command.scripts import tools_named
from pytest_agentsuite.agents.reply import Reply, read_answer
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.tools import MCP_PREFIX, wire_name
from pytest_agentsuite.tools.broker import Broker
from pytest_agentsuite.traffic.apis import Call
from pytest_agentsuite.traffic.dialect import Dialect

_PATH = r"(?<![\w./+-])/[\w./-]{0,200}?"
"""The start of a path, such as a home folder, which differs between machines."""


class Cli(Dialect):
    remedy: str
    """For when it has called its model, but not through us."""

    def __init__(self, workspace: Path, broker: Broker) -> None:
        self._workspace, self._broker = workspace, broker

    def is_same(self, call: Call, record: ToolCall, reported: Mapping[str, Any]) -> bool:
        raise NotImplementedError

    def merged(
        self, reply: Reply, watched: Sequence[tuple[Call, ToolCall]], ignores: Callable[[str], bool]
    ) -> Reply:
        """Complete our records from the reply. Its calls then match them, and are not added."""
        left = [pair for pair in watched if pair[1].executed or pair[1].duration is not None]
        left = [pair for pair in left if not pair[1].pinned]
        calls: list[Mapping[str, Any]] = []
        for given, read in zip(
            reply.tool_calls or (), read_answer(reply).tool_calls or (), strict=True
        ):
            assert isinstance(given, Mapping)
            place = next((n for n, pair in enumerate(left) if self.is_same(*pair, given)), None)
            if place is None:
                calls += [] if ignores(read.tool) else [given]
                continue
            record = left.pop(place)[1]
            if record.duration is None:  # We did not serve it.
                self._broker.correct(record, read)
            # It stays in the list to give the calls that are only reported their place.
            calls.append({"tool": record.tool, "args": record.args})
        return dataclasses.replace(reply, tool_calls=calls)


class Claude(Cli):
    remedy = "move ANTHROPIC_BASE_URL and CLAUDE_CODE_USE_* from its settings to the agent's env"

    def __init__(self, workspace: Path, broker: Broker) -> None:
        super().__init__(workspace, broker)
        folder = re.sub("[^A-Za-z0-9]", "-", str(workspace))
        self.scrub = (
            "x-anthropic-billing-header:.*",  # A hash of the input.
            # Its notes and outputs lie in folders that are named for the workspace and the session.
            rf"{_PATH}{folder}(?:/[0-9a-f-]{{36}}(?:/(?:tasks|tool-results)/\w+)?)?",
            folder,
            r"(?m)^ - (?:Platform|Shell|OS Version): .*",
            r"(?:agentId: |with to: '|<task-id>|in background with ID: )\w+",
            r"<duration_ms>\d+|(?m:^duration_ms: \d+)",
        )

    def translated(self, call: Call) -> Call | None:
        # Its WebSearch, which is counted, works by asking a model to use the provider's search.
        if call.name in (*PLUMBING, "web_search"):
            return None
        if call.name.startswith(MCP_PREFIX):
            return call
        return call._replace(args=with_relative_paths(call.args, self._workspace))

    def is_same(self, call: Call, record: ToolCall, reported: Mapping[str, Any]) -> bool:
        return bool(reported["id"] == call.id)


_SCRIPT = "exec"
_RENAMED = {
    **dict.fromkeys(("exec_command", "shell_command", "local_shell"), "shell"),
    "collaboration.wait_agent": "wait",
}
_CODEX_PLUMBING = (
    *("tool_search", "update_plan", "list_agent_models", "wait", "write_stdin"),
    *("clock.curr_time", "clock.sleep", "clock__curr_time", "clock__sleep"),
)
"""They act on nothing, or only go on with a script or a command that was allowed to start."""
_REPORTED = re.compile(r"shell|apply_patch|mcp__.*|(list|read)_mcp_resource\w*").fullmatch
_CHANGE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.*?)\s*$", re.MULTILINE)


class Codex(Cli):
    remedy = """add -c 'openai_base_url="{model_url}"', or make that its provider's base_url"""
    scrub = (
        r"(?m)^(?:Chunk ID: \w+|Wall time:? [\d.]+ seconds|Original token count: \d+)$",
        r'"chunk_id":"\w+"|"(?:(?:wall_time|duration)_seconds|original_token_count)":[\d.e-]+',
        r"<(shell|timezone)>[\w/+-]*</\1>",
        rf"{_PATH}/skills/\.system\b",
    )

    def __init__(self, workspace: Path, broker: Broker) -> None:
        super().__init__(workspace, broker)
        self._scripted: Counter[str] = Counter()
        """For each tool that its sandbox can stop, how many scripts have named it."""

    def merged(
        self, reply: Reply, watched: Sequence[tuple[Call, ToolCall]], ignores: Callable[[str], bool]
    ) -> Reply:
        """Codex does not report a call that its sandbox stopped, but the model did try it."""
        reported = Counter(call.tool for call in read_answer(reply).tool_calls or ())
        tried = [{"tool": n, "executed": False} for n in (self._scripted - reported).elements()]
        reply = dataclasses.replace(reply, tool_calls=[*(reply.tool_calls or ()), *tried])
        return super().merged(reply, watched, ignores)

    def translated(self, call: Call) -> Call | None:
        name, args = self._name(call.name), call.args
        if call.name in _CODEX_PLUMBING or (name == _SCRIPT and _named_in(call) is not None):
            return None
        if args and name == "shell":
            command = args.get("cmd", args.get("command"))
            args = {"command": shlex.join(command) if isinstance(command, list) else command}
        elif args and name == "apply_patch":
            changes = _CHANGE.findall(str(args.get("input")))
            args = {
                "changes": [
                    {"path": relative(path, self._workspace), "kind": kind.lower()}
                    for kind, path in changes
                ]
            }
        return Call(call.id, name, args)

    def is_unreadable(self, call: Call) -> bool:
        return call.name == _SCRIPT and _named_in(call) is None

    def within(self, call: Call) -> Iterator[tuple[str, bool]]:
        named = (_named_in(call) or ()) if call.name == _SCRIPT else ()
        for name in (self._name(name) for name in named if name not in _CODEX_PLUMBING):
            if name in ("shell", "apply_patch") and self._broker.permit.allows(name):
                self._scripted[name] += 1
            yield name, bool(_REPORTED(name))

    def _name(self, name: str) -> str:
        if not name.startswith("mcp__"):
            return _RENAMED.get(name, name.removeprefix("collaboration."))
        offered = [wire_name(tool.name) for tool in self._broker.offered()]
        if name.startswith(MCP_PREFIX):
            return _respelled(name, [MCP_PREFIX + own for own in offered])
        return _respelled(name, [*self._broker.permit.pinned, *self._broker.permit.allowed])

    def is_same(self, call: Call, record: ToolCall, reported: Mapping[str, Any]) -> bool:
        """Its events have ids of their own."""
        names = {_as_identifier(name) for name in (record.tool, reported["tool"])}
        if len(names) > 1 or "args" not in reported:
            return False
        key = _KEYS.get(record.tool)
        if key is None:
            return not call.name.startswith("mcp__") or record.args == (reported["args"] or {})
        return key(record.args) == key(reported["args"])


def _as_identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _respelled(name: str, patterns: Iterable[str]) -> str:
    """An MCP tool's name as the case writes it. Codex shows its model "_" for "-" and the like."""
    for pattern in patterns:
        parts = pattern.split("*")
        if any(parts) and (found := re.fullmatch("(.*)".join(map(_as_identifier, parts)), name)):
            return "".join(a + b for a, b in zip(parts, [*found.groups(), ""], strict=True))
    return name


def _command(args: Mapping[str, Any]) -> object:
    """Without the shell that Codex puts around it."""
    command = str(args.get("command"))
    with contextlib.suppress(ValueError):
        while len(words := shlex.split(command)) == 3 and words[1] in ("-c", "-lc"):
            command = words[2]
    return command


def _changed_files(args: Mapping[str, Any]) -> object:
    return {Path(change["path"]).name for change in args.get("changes", ())}


_KEYS: dict[str, Callable[[Mapping[str, Any]], object]] = {
    "shell": _command,
    "apply_patch": _changed_files,
}


def _named_in(script: Call) -> list[str] | None:
    source = (script.args or {}).get("input")
    return tools_named(source) if isinstance(source, str) else None


DIALECTS: dict[str, type[Cli]] = {"claude": Claude, "codex": Codex}
