"""`Reply`, and reading one from what an agent returned. An invalid one fails the case."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_agentsuite import limits
from pytest_agentsuite.errors import AgentFailure, suggest
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import Snapshot, parsed


@dataclass
class Reply:
    """An answer with more to it than text or data. Every field is optional."""

    output: Any = None
    tool_calls: Sequence[Mapping[str, Any] | str] | None = None
    """Calls that the agent made by itself, each ``{tool, args, result}``. None is "unknown"."""
    findings: Sequence[Mapping[str, Any]] | None = None
    """Each ``{file, line, message}``."""
    confidence: float | None = None
    usage: Mapping[str, Any] | None = None
    """``input_tokens`` and ``output_tokens``."""
    cost: float | None = None
    """In dollars."""


_FIELDS = [field.name for field in dataclasses.fields(Reply)]

# How the APIs and frameworks spell a tool call and a usage. Agents tend to pass those on.
_WRAPPERS = ("function", "custom", "function_call", "functionCall", "toolUse")
_NAMES = ("tool", "name", "tool_name", "toolName", "function")
_ARGS = (
    *("args", "arguments", "input", "kwargs", "parameters", "params"),
    *("input_parameters", "inputParameters", "tool_input", "tool_args", "tool_kwargs"),
)
_RESULTS = ("result", "output", "response", "content", "observation", "tool_output")
_TOKENS = {
    "input_tokens": r"(input|prompt|request)_?token(s|_?count)|prompt_eval_count|input",
    "output_tokens": r"(output|completion|candidates|response)_?token(s|_?count)|eval_count|output",
    "total_tokens": r"total_?token(s|_?count)",
}
_COUNTED_APART = {
    "input_tokens": (
        *("cache_read_input_tokens", "cache_creation_input_tokens"),
        *("cacheReadInputTokens", "cacheWriteInputTokens"),
    ),
    "output_tokens": ("thoughts_token_count", "thoughtsTokenCount"),
}
_MOST_DOLLARS = 1_000_000

_OPENING = re.compile(r"[\s\ufeff]*<(think|thinking)>")
# In a sentence about the tag, a space or a quote comes before it and more words come after it.
_CLOSING = re.compile(r"""(?<![ `"'])</think>|(?<!\w )</think>(?=[ \t]*[\r\n])""")
_STARTS_AS_JSON = re.compile(r'[\[{]\s*["\[{]').match
_GAP = re.compile(r"\s*\n|\s*")


class Answer(NamedTuple):
    """A `Reply` that has been checked and copied into plain data."""

    output: Any
    tool_calls: list[ToolCall] | None = None
    findings: list[dict[str, Any]] | None = None
    confidence: float | None = None
    usage: dict[str, int] | None = None
    cost: float | None = None
    thinking: str | None = None
    still_thinking: bool = False
    """The thinking never ended, so there is no answer. Its calls and cost still count."""

    def require_finished(self) -> None:
        if self.still_thinking:
            raise AgentFailure("there is no answer: its <think> block is never closed")


def reply_from(data: Any, id_path: str | None = None) -> Reply:
    """A `Reply` from its JSON form, which may also hold the conversation's id."""
    if (
        id_path
        and isinstance(data, dict)
        and (key := re.split(r"[.\[]", id_path)[0]) not in _FIELDS
    ):
        data = {name: value for name, value in data.items() if name != key}
    if not isinstance(data, dict) or not data:
        raise AgentFailure('the reply is empty or not a JSON object; send {"output": ...}')
    for key in data:
        if key not in _FIELDS:
            raise AgentFailure(f'the reply has an unknown key "{key}"; {suggest(key, _FIELDS)}')
    return Reply(**data)


def read_answer(returned: object) -> Answer:
    try:
        reply = returned if isinstance(returned, Reply) else Reply(returned)
        output, rest = Snapshot(strict=True).of(reply.output), Snapshot(limits.TOOL_BYTES)
        calls, findings = rest.of(reply.tool_calls), rest.of(reply.findings)
        answer, thinking = _split_thinking(output) if type(output) is str else (output, None)
        return Answer(
            answer,
            None if calls is None else [_call(call) for call in _list(calls, "tool_calls")],
            None if findings is None else [_finding(item) for item in _list(findings, "findings")],
            _number(reply.confidence, "confidence", 1),
            _usage(rest.of(reply.usage)),
            _number(reply.cost, "cost", _MOST_DOLLARS),
            thinking or None,
            still_thinking=answer is None and thinking is not None,
        )
    except ValueError as error:
        raise AgentFailure(f"the answer {error}") from None


def _split_thinking(text: str) -> tuple[str | None, str | None]:
    """The answer, and the thinking before it. There is no answer if a block is never closed."""
    thoughts, at = [], 0
    # Some chat templates end with the opening tag, so the model writes only the closing one.
    if "</think>" in text and not _OPENING.match(text) and (closing := _CLOSING.search(text)):
        before = text[: closing.start()].strip()
        quoted = _STARTS_AS_JSON(before) or before.count("```") % 2
        if not quoted and "<think>" not in before:
            thoughts, at = [before], closing.end()
    while opening := _OPENING.match(text, at):
        tag = f"</{opening[1]}>"
        if (end := text.find(tag, opening.end())) < 0:
            return None, "\n".join([*thoughts, text[opening.end() :].strip()])
        thoughts.append(text[opening.end() : end].strip())
        at = end + len(tag)
    if not thoughts:
        return text, None
    return _GAP.sub("", text[at:], count=1), "\n".join(thoughts)


def _list(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"has {name} that are not a list")
    return value


def _call(reported: Any) -> ToolCall:
    call = reported if isinstance(reported, dict) else {"tool": reported}
    call = call | next((call[key] for key in _WRAPPERS if isinstance(call.get(key), dict)), {})
    name = next((call[key] for key in _NAMES if isinstance(call.get(key), str)), None)
    if name is None:
        raise ValueError('has a tool call with no name; report {"tool": ..., "args": {...}}')
    given = [_decoded(call[key]) for key in _ARGS if call.get(key) not in (None, "", [])]
    named = next((args for args in given if isinstance(args, dict) and args), {})
    unnamed = [args for args in given if not isinstance(args, dict)]
    result = next((call[key] for key in _RESULTS if call.get(key) is not None), None)
    error = call.get("error")
    if call.get("is_error") or call.get("isError") or call.get("status") == "error":
        error = error or result or "failed"
    executed = call.get("executed") is not False
    known = {
        "args": not unnamed and not call.keys().isdisjoint(_ARGS),
        "result": error or not executed or not call.keys().isdisjoint(_RESULTS),
    }
    return ToolCall(
        name,
        named or ({"input": unnamed[0]} if unnamed else {}),
        result,
        str(error) if error else None,
        executed=executed,
        unknown=[part for part in known if not known[part]],
    )


def _decoded(args: Any) -> Any:
    try:
        data = Snapshot(limits.TOOL_BYTES).of(json.loads(args)) if isinstance(args, str) else args
    except (ValueError, RecursionError):
        return args
    return {} if data is None else data


def _finding(finding: Any) -> dict[str, Any]:
    if not isinstance(finding, dict) or not (finding.get("message") or finding.get("file")):
        raise ValueError('has a finding that is not {"file": ..., "line": ..., "message": ...}')
    file, line = finding.get("file"), finding.get("line")
    if line is not None and not str(line).isdecimal():
        raise ValueError("has a finding whose line is not a number")
    return {
        **finding,
        "file": None if file is None else str(file),
        "line": None if line is None else int(line),
        "message": str(finding.get("message") or ""),
    }


def _number(value: Any, name: str, most: int) -> float | None:
    if value is None:
        return None
    try:
        if not isinstance(value, bool | str) and 0 <= float(value) <= most:
            return float(value)
    except (TypeError, OverflowError):
        pass
    raise ValueError(f"has a {name} that is not a number from 0 to {most:,}")


def _usage(usage: Any) -> dict[str, int] | None:
    if usage is None:
        return None
    if not isinstance(usage, dict):
        raise ValueError('has a usage that is not {"input_tokens": ..., "output_tokens": ...}')
    counts = {}
    for given, n in parsed(usage).items():
        if type(n) in (int, float) and n >= 0 and n == int(n):
            ours = (name for name in _TOKENS if re.fullmatch(_TOKENS[name], given, re.IGNORECASE))
            counts[next(ours, given)] = int(n)
    # Anthropic and Bedrock leave cached input out of its count. Gemini and xAI do that with
    # thinking. LiteLLM passes Anthropic's keys on, but has added them to prompt_tokens already.
    total = counts.get("total_tokens")
    adds_up = total == counts.get("input_tokens", 0) + counts.get("output_tokens", 0)
    for name, apart in () if adds_up or "prompt_tokens" in usage else _COUNTED_APART.items():
        if extra := sum(counts.get(key, 0) for key in apart):
            counts[name] = counts.get(name, 0) + extra
    if "input_tokens" in counts and total:
        written = max(counts.get("output_tokens", 0), total - counts["input_tokens"])
        counts["output_tokens"] = written
    return counts or None


def spending_of(returned: object) -> tuple[dict[str, int] | None, float | None]:
    """The usage and cost in an answer, even if the rest of it cannot be read."""
    reply = returned if isinstance(returned, Reply) else Reply()
    try:
        return _usage(Snapshot().of(reply.usage)), _number(reply.cost, "cost", _MOST_DOLLARS)
    except ValueError:
        return None, None
