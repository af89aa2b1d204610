"""What a case says about recorded calls: their checks, their pins and their tools."""

import glob
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from jsonschema import SchemaError

from pytest_agentsuite.checks.expected import forgotten_matchers, read_args
from pytest_agentsuite.errors import ToolError, Unverifiable
from pytest_agentsuite.importers.transcripts.exchange import MALFORMED
from pytest_agentsuite.importers.transcripts.turns import Use
from pytest_agentsuite.records.matching import IS, args_match, names_a_matcher
from pytest_agentsuite.records.result import ToolCall
from pytest_agentsuite.records.values import as_text, leaves, normal
from pytest_agentsuite.redact import MASK
from pytest_agentsuite.suite.arguments import argument_doubts
from pytest_agentsuite.suite.case_keys import RAISES, SEQUENCE
from pytest_agentsuite.suite.case_tools import pin_doubts, schema_doubts
from pytest_agentsuite.tools import Tool
from pytest_agentsuite.tools.declared import UNPINNED, from_schema
from pytest_agentsuite.tools.pins import Pin
from pytest_agentsuite.traffic.apis import Json

_NOT_RECORDED = "no result was recorded for these arguments"
_PLAIN_NAME = re.compile(r"[\w.-]+").fullmatch
_WORD = re.compile(r"[(\"']?[^\W\d_][^\W\dA-Z_]*(?:['\u2019-]\w+)*[.,:;!?)\"']*").fullmatch
_FEWEST_WORDS = 12
_DEEPEST = 50


def has_prose(args: Json | None) -> bool:
    return any(_is_prose(value) for _, value in leaves(args))


def _is_prose(value: Any) -> bool:
    """Whether it is sentences, which no model writes twice. Code and queries are not."""
    words = value.split() if isinstance(value, str) else []
    if len(words) < _FEWEST_WORDS or not re.search(r"[.!?](\s|$)", value):
        return False
    return sum(bool(_WORD(word)) for word in words) >= 0.7 * len(words)


def expected_args(args: Json) -> Json:
    """The arguments as a check or a pin has them. Any value fits where a secret or prose was."""
    args = {name: value for name, value in args.items() if not _is_prose(value)}
    args = {name: value for name, value in args.items() if fits_a_file({name: value})}
    if IS in args or any(forgotten_matchers(dict.fromkeys(args), is_args=True)):
        return _literal({k: v for k, v in args.items() if MASK not in as_text([k, v])})
    expected = {}
    for name, value in _loose_keys(args):
        if not (names_a_matcher(value) or any(forgotten_matchers(value))):
            expected[name] = _loose(value)
        elif MASK not in as_text(value):
            expected[name] = _literal(value)
    return expected


def _literal(value: Any) -> Json:
    return {IS: {"literal": value}}


def _loose_keys(mapping: Json) -> list[tuple[str, Any]]:
    return [(k, v) for k, v in mapping.items() if not (v == MASK or MASK in k or _is_prose(v))]


def _loose(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _loose(item) for key, item in _loose_keys(value)}
    if isinstance(value, list):
        return [_loose(item) for item in value]
    if _is_prose(value):  # An item of a list, which cannot be left out.
        return {IS: {"regex": r"\S"}}
    if isinstance(value, str) and MASK in value:
        return {IS: {"regex": f"(?s)^{'.+'.join(map(re.escape, normal(value).split(MASK)))}$"}}
    return value


def called(uses: Sequence[Use]) -> list[Any]:
    """The entries of the check. Each needs a call of its own, so no call can be dropped."""
    by_tool = defaultdict(list)
    for use in uses:
        by_tool[use.tool].append(None if use.args is None else expected_args(use.args))
    entries: list[Any] = []
    for use in uses:
        if not (all_args := by_tool[use.tool]) or (args := all_args.pop(0)) is None:
            continue
        entry: Json = {"tool": glob.escape(use.tool)} | ({"args": args} if args else {})
        # `times` also counts the calls that have further arguments, so it is only for equal ones.
        total = sum(other.tool == use.tool for other in uses)
        if total > 1 and all_args == [args] * (total - 1):
            entry["times"] = total
            all_args.clear()
        entries.append(entry if len(entry) > 1 else entry["tool"])
    return entries


def most_calls(uses: Sequence[Use]) -> dict[str, int]:
    """The limits of ``max_calls``. A pin that raises does not fail an agent that cancels twice."""
    return dict(Counter(glob.escape(use.tool) for use in uses if use.tool))


def pins(uses: Sequence[Use], tool: Tool | None) -> list[Json]:
    """The pins for one tool's calls. The last one keeps the real tool from ever running."""
    readable = [(use.args, use) for use in uses if use.args is not None]
    distinct = {_canonical(wanted := expected_args(args)): wanted for args, _ in readable}
    # The first pin that fits answers, so one that says more must come before one that says less.
    ordered = sorted(distinct.values(), key=_size, reverse=True)
    matchers = [read_args(args) for args in ordered]
    results: list[list[Any]] = [[] for _ in ordered]
    properties = tool.schema.get("properties", {}) if tool else {}
    defaults = {
        k: v["default"] for k, v in properties.items() if type(v) is dict and "default" in v
    }
    for args, use in readable:
        call = ToolCall(use.tool, args)
        call.received = {name: value for name, value in defaults.items() if name not in args}
        first = next(n for n, wanted in enumerate(matchers) if args_match(wanted, call))
        results[first].append(_result(use))
    made = [
        {"args": args, "result": _sequence(given)}
        for args, given in zip(ordered, results, strict=True)
        if given
    ]
    if not made or made[-1]["args"]:
        made.append({"args": {}, "result": {RAISES: _NOT_RECORDED}})
    return made


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _size(args: Any) -> int:
    """How much it says. A pattern says less than a value."""
    if isinstance(args, dict) and isinstance(args.get(IS), dict):
        return _size(args[IS]["literal"]) if "literal" in args[IS] else 1
    items = args.values() if isinstance(args, dict) else args if isinstance(args, list) else ()
    return 2 + sum(map(_size, items))


def _sequence(results: list[Any]) -> Any:
    while len(results) > 1 and _canonical(results[-1]) == _canonical(results[-2]):
        results.pop()  # The last one answers all later calls.
    return {SEQUENCE: results} if len(results) > 1 else results[0]


def _result(use: Use) -> Any:
    if use.failed:
        return {RAISES: use.result if (use.result or "").strip() else "the tool failed"}
    if use.result is None:
        return UNPINNED
    given = use.result if (data := _data(use.result)) is None else data
    has_our_key = isinstance(given, dict) and given.keys() & {IS, RAISES, SEQUENCE}
    return _literal(given) if has_our_key or any(pin_doubts([Pin({}, given)])) else given


def _data(text: str) -> Any:
    """The mapping or list in a JSON text. None if writing it again would change it, as for 1.10."""

    def number(typed: str) -> float:
        if repr(value := float(typed)) != typed:
            raise ValueError(typed)
        return value

    try:
        data = json.loads(text, parse_float=number, parse_constant=int)
        as_text(data).encode()
    except MALFORMED:
        return None
    return data if isinstance(data, dict | list) and fits_a_file(data) else None


def fits_a_file(data: Any) -> bool:
    """A case file limits nesting."""
    return all(len(path) < _DEEPEST for path, _ in leaves(data))


def can_declare(tool: Tool, sent: Sequence[Json | None]) -> bool:
    """Whether a case can have this tool, with no warning and with all these calls accepted."""
    if not (isinstance(tool.description, str) and _PLAIN_NAME(tool.name)):
        return False
    calls = [args for args in sent if args is not None]
    try:
        json.dumps(tool.schema, allow_nan=False)
        served = from_schema(tool)
        for args in calls:
            served.bind(args, None)  # type: ignore[arg-type]  # It has no use for a workspace.
    except (SchemaError, ToolError, Unverifiable, *MALFORMED):
        return False
    pinned = {tool.name: [Pin(args, None) for args in calls]}
    doubts = [*schema_doubts(tool), *argument_doubts((), pinned, {tool.name: tool.schema})]
    return tool.schema.get("type") == "object" and fits_a_file(tool.schema) and not doubts
