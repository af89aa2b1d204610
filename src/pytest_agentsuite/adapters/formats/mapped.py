"""The format ``json``: the parsed output is the answer, and ``fields`` says where findings are."""

import json
from pathlib import Path
from typing import Any

from pytest_agentsuite.adapters.formats import CommandSettings, Fields, crash
from pytest_agentsuite.adapters.formats.endings import CLEAN_OR_FINDINGS, require_ending
from pytest_agentsuite.adapters.formats.findings import finding
from pytest_agentsuite.adapters.formats.plain import json_output
from pytest_agentsuite.model.errors import AgentFailure
from pytest_agentsuite.model.reply import Reply
from pytest_agentsuite.runtime.process import Completed
from pytest_agentsuite.runtime.template import at


class _Misfit(Exception):
    """The output does not have the shape that ``fields`` describes."""


def read(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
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


def _unmapped(data: Any, workspace: Path) -> Reply:
    """Any data is an answer. What has our own names and shapes is understood as well."""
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
    if line is not None and not line.isdecimal():
        raise _Misfit(f'has a finding whose "{fields.line}" is not a number; check fields.line')
    return finding(workspace, file, None if line is None else int(line), message or "", rule)


def _scalar(item: Any, name: str, path: str) -> str | None:
    value = at(item, path)
    if isinstance(value, dict | list):
        raise _Misfit(f'has a finding whose "{path}" is not a single value; check fields.{name}')
    return None if value is None else str(value)
