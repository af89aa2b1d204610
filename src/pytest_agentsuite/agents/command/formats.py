"""How a command's output becomes a `Reply`: the table of formats, and the simple ones."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from pytest_agentsuite.agents.reply import Reply, reply_from
from pytest_agentsuite.errors import AgentFailure, suggest
from pytest_agentsuite.parsing.placeholders import JsonPath, at
from pytest_agentsuite.parsing.validation import Argv, Model, Several, Text, switch
from pytest_agentsuite.system import user_code
from pytest_agentsuite.system.process import Completed
from pytest_agentsuite.system.workspace import portable

_READERS = {
    "claude": "coding_clis:read_claude",
    "codex": "coding_clis:read_codex",
    "exit-code": "formats:read_exit_code",
    "json": "formats:read_json",
    "jsonl": "formats:read_json_lines",
    "reply": "formats:read_reply",
    "sarif": "sarif:read",
    "text": "formats:read_text",
}
_FORMATS_OF_KEY = {
    "conversation": ("json", "reply"),
    "exit_codes": ("exit-code", "json", "jsonl", "reply", "sarif", "text"),
    "fields": ("json", "jsonl"),
    "finding_text": ("exit-code",),
}
_COMMAND = "{command}"


class Fields(Model):
    """Where a tool's own JSON keeps what we need, as paths like ``location.row``."""

    findings: Text = "findings"
    confidence: Text | None = None
    errors: Text | None = None
    # These start from one finding.
    file: Text = "file"
    line: Text = "line"
    message: Text = "message"
    rule: Text = "rule"


class SandboxSettings(Model):
    show: Several[Text] = []
    hide: Several[Text] = []


ExitCodes = Annotated[Several[Annotated[int, Field(ge=0, le=255)]], Field(min_length=1)]


class CommandSettings(Model):
    command: Argv
    format: str = "text"
    exit_codes: ExitCodes | None = None
    fields: Fields | None = None
    finding_text: Text | None = None
    env: dict[str, str] = {}
    mcp: bool = False
    sandbox: Annotated[SandboxSettings | None, switch("{show: [a/folder]}")] = None
    resume: Argv | None = None
    conversation: JsonPath | None = None

    @property
    def later_command(self) -> list[str]:
        """The command from the second turn on."""
        words = self.resume or [_COMMAND]
        return [one for word in words for one in (self.command if word == _COMMAND else [word])]

    @field_validator("resume")
    @classmethod
    def _is_a_whole_command(cls, words: list[str] | None) -> list[str] | None:
        if words and (words[0].startswith("-") or words[0] == "resume"):
            raise ValueError(f'is the whole command of later turns; put "{_COMMAND}" first')
        if any(_COMMAND in word and word != _COMMAND for word in words or ()):
            raise ValueError(f'has "{_COMMAND}" within an argument; make it an argument by itself')
        return words

    @field_validator("format")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in _READERS:
            raise ValueError(f'"{name}" is unknown; {suggest(name, _READERS)}')
        return name

    @field_validator(*_FORMATS_OF_KEY)
    @classmethod
    def _fits_the_format(cls, value: Any, info: ValidationInfo) -> Any:
        formats, name = _FORMATS_OF_KEY[info.field_name or ""], info.data.get("format")
        if name and name not in formats:
            raise ValueError(
                f"means nothing to format {name}; remove it, or use format {' or '.join(formats)}"
            )
        return value

    @field_validator("fields")
    @classmethod
    def _start_from_a_line(cls, fields: Fields | None, info: ValidationInfo) -> Fields | None:
        given = fields.model_fields_set if fields and info.data.get("format") == "jsonl" else ()
        if key := next((key for key in ("findings", "confidence", "errors") if key in given), None):
            raise ValueError(f'has "{key}", but in format jsonl each line is a finding; remove it')
        return fields


Reader = Callable[[Completed, CommandSettings, Path], Reply]
"""Takes the finished command, its settings and the workspace. Raises `AgentFailure` on a crash."""


def reader(name: str) -> Reader:
    found: Reader = user_code.load(f"{__package__}.{_READERS[name]}")
    return found


def crash(done: Completed, problem: str | None = None) -> AgentFailure:
    """The failure of a command that ended badly, or whose output makes no sense."""
    return AgentFailure(f"the command {problem or done.ending}", done.stderr or done.stdout)


CLEAN = (0,)
CLEAN_OR_FINDINGS = (0, 1)

_STACK_TRACE = re.compile(
    r"""
      Traceback\ \(most\ recent\ call\ last\)  # Python
    | ^Fatal\ Python\ error:
    | ^[ \t]+at\ \S.*(:\d+\)?|:line\ \d+)\r?$  # Node, Java, .NET
    | ^goroutine\ \d+\ \[                      # Go
    | ^thread\ .*\ panicked\ at                # Rust
    | :\d+:in\ [`']                            # Ruby
    """,
    re.MULTILINE | re.VERBOSE,
)


def has_stack_trace(text: str) -> bool:
    return _STACK_TRACE.search(text) is not None


def require_status(done: Completed, settings: CommandSettings, usual: tuple[int, ...]) -> None:
    if done.code not in (settings.exit_codes or usual):
        raise crash(done)


def require_ending(done: Completed, settings: CommandSettings, usual: tuple[int, ...]) -> None:
    """A tool may print a whole answer and die before it has finished its work."""
    require_status(done, settings, usual)
    if done.code and has_stack_trace(done.stderr):
        raise crash(done, f"{done.ending} after a stack trace")


def finding(
    workspace: Path, file: str | None, line: Any, message: str, rule: str | None
) -> dict[str, Any]:
    if file and "://" not in file:
        path = Path(os.path.normpath(workspace / file))
        file = (path.relative_to(workspace) if path.is_relative_to(workspace) else path).as_posix()
    found = {"file": file or None, "line": line, "message": portable(message, workspace)}
    return found | {"rule": rule} if rule else found


def read_text(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    require_ending(done, settings, CLEAN)
    return Reply(output=done.stdout.removesuffix("\n").removesuffix("\r"))


def read_reply(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    require_ending(done, settings, CLEAN)
    return reply_from(json_output(done), settings.conversation)


def json_output(done: Completed) -> Any:
    try:
        return json.loads(done.stdout.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        ending = f"{done.ending} and " if done.code else ""
        hint = "; for a finding on each line, use format: jsonl" * ("Extra data" in str(error))
        raise AgentFailure(
            f"the command {ending}did not print JSON: {error}{hint}", done.stdout + done.stderr
        ) from None


_TROUBLE = re.compile(
    r"error|exception|fatal|fail|abort|killed|cannot|can't|could not|unable|denied|invalid"
    r"|not found|no such|no module|unbound|usage:",
    re.IGNORECASE,
)
_REMEDY = "if that is how it reports, set finding_text to words that it prints with findings only"


def read_exit_code(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    require_status(done, settings, CLEAN_OR_FINDINGS)
    if doubt := _doubt(done, settings.finding_text):
        raise crash(done, f"{done.ending} {doubt}")
    # The message leaves the output out: a timing in it would make a standing finding look new.
    findings = [{"file": None, "line": None, "message": done.ending}] if done.code else []
    return Reply(output=portable(done.stdout.rstrip("\r\n"), workspace), findings=findings)


def _doubt(done: Completed, text: str | None) -> str | None:
    """Say why the exit status cannot be trusted, if it cannot."""
    # A test runner shows stack traces as its findings, and sums up after them.
    unexplained = done.stderr.rpartition(text)[2] if text else done.stderr
    if has_stack_trace(unexplained) or _ends_in_traceback(done.stdout):
        return "after a stack trace"
    if done.code and text:
        return None if text in done.stdout + done.stderr else f'without printing "{text}"'
    # Every runtime and shell exits with 1 when it dies. Other statuses are chosen by the tool.
    complained = _TROUBLE.search(done.stderr) if done.stdout.strip() else done.stderr.strip()
    if done.code == 1 and complained:
        return f"and complained on standard error, which counts as a crash; {_REMEDY}"
    return None


def _ends_in_traceback(stdout: str) -> bool:
    """Whether the output ends in a stack trace, as when a wrapper has merged the two streams."""
    _, header, rest = stdout.rpartition("Traceback (most recent call last):")
    return bool(header) and sum(bool(line[:1].strip()) for line in rest.splitlines()) == 1


class _Misfit(Exception):
    """The output does not have the shape that ``fields`` describes."""


def read_json(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    require_ending(done, settings, CLEAN_OR_FINDINGS)
    data, fields = json_output(done), settings.fields
    if fields is None:
        reply = _unmapped(data, workspace)
    elif fields.errors and (errors := at(data, fields.errors)):
        raise crash(done, f"reported errors: {json.dumps(errors, ensure_ascii=False)[:200]}")
    else:
        try:
            findings = _findings(data, fields, workspace)
        except _Misfit as misfit:
            raise AgentFailure(f"the command's JSON {misfit}", done.stdout + done.stderr) from None
        confidence = at(data, fields.confidence) if fields.confidence else None
        reply = Reply(output=data, findings=findings, confidence=confidence)
    # An agent that is no scanner may have statuses of its own, but only if they are listed.
    listed = settings.exit_codes is not None and reply.findings is None
    if done.code and not reply.findings and not listed:
        raise crash(done, f"{done.ending} and gave no finding")
    return reply


def read_json_lines(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    require_ending(done, settings, CLEAN_OR_FINDINGS)
    fields, items, findings = settings.fields or Fields(), [], []
    by_code = fields.model_copy(update={"rule": "code"})
    for number, line in enumerate(done.stdout.lstrip("\ufeff").split("\n"), 1):
        try:
            if line.strip():
                items.append(item := json.loads(line))
                if not isinstance(item, dict):
                    raise _Misfit("is not an object; have it print one finding on each line")
                has_rule = "rule" in item or "rule" in fields.model_fields_set
                # mypy's notes explain, and it prints some for code that is clean.
                if item.get("severity") != "note":
                    findings.append(_finding(item, fields if has_rule else by_code, workspace))
        except (_Misfit, ValueError, RecursionError) as error:
            problem = error if isinstance(error, _Misfit) else f"is not JSON: {error}"
            raise AgentFailure(
                f"line {number} of the command's output {problem}", done.stdout + done.stderr
            ) from None
    if done.code and not items:
        raise crash(done, f"{done.ending} and gave no finding")
    return Reply(output=items, findings=findings)


def _unmapped(data: Any, workspace: Path) -> Reply:
    """Take any data as the answer, and read the fields that have our own names and shapes."""
    try:
        findings = _findings(data, Fields(), workspace)
    except _Misfit:
        return Reply(output=data)
    confidence = data.get("confidence")
    fits = type(confidence) in (int, float) and 0 <= confidence <= 1
    return Reply(output=data, findings=findings, confidence=confidence if fits else None)


def _findings(data: Any, fields: Fields, workspace: Path) -> list[dict[str, Any]]:
    items = at(data, fields.findings)
    if not isinstance(items, list):
        raise _Misfit(f'has no list at "{fields.findings}"; check fields.findings')
    return [_finding(item, fields, workspace) for item in items]


def _finding(item: Any, fields: Fields, workspace: Path) -> dict[str, Any]:
    if isinstance(item, str) and item:
        return finding(workspace, None, None, item, None)
    file, line, message, rule = (
        _scalar(item, name, getattr(fields, name)) for name in ("file", "line", "message", "rule")
    )
    if not file and not message:
        raise _Misfit(
            f'has a finding with neither "{fields.file}" nor "{fields.message}"; '
            "check fields.file and fields.message"
        )
    line = None if line == "-1" else line  # How mypy says that it is about the whole file.
    if line is not None and not line.isdecimal():
        raise _Misfit(f'has a finding whose "{fields.line}" is not a number; check fields.line')
    return finding(workspace, file, None if line is None else int(line), message or "", rule)


def _scalar(item: Any, name: str, path: str) -> str | None:
    value = at(item, path)
    if isinstance(value, dict | list):
        raise _Misfit(f'has a finding whose "{path}" is not a single value; check fields.{name}')
    return None if value is None else str(value)
