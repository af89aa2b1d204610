"""The format ``sarif``: the results of a SARIF 2.1 log, if the log says that they are complete."""

import re
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from pytest_agentsuite.agents.command.formats import (
    CLEAN_OR_FINDINGS,
    CommandSettings,
    crash,
    finding,
    json_output,
    require_ending,
)
from pytest_agentsuite.agents.reply import Reply
from pytest_agentsuite.system.process import Completed
from pytest_agentsuite.system.workspace import portable

Level = Literal["none", "note", "warning", "error"]


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Message(_Object):
    text: str | None = None
    id: str = ""
    arguments: list[str] = []


class Rule(_Object):
    id: str = ""
    message_strings: dict[str, Message] = {}


class Component(_Object):
    name: str = ""
    guid: str | None = None
    rules: list[Rule] = []
    global_message_strings: dict[str, Message] = {}


class Tool(_Object):
    driver: Component
    extensions: list[Component] = []


class ComponentReference(_Object):
    index: int = -1
    guid: str | None = None


class RuleReference(_Object):
    id: str | None = None
    index: int = -1
    tool_component: ComponentReference = ComponentReference()


class ArtifactLocation(_Object):
    uri: str | None = None
    uri_base_id: str | None = None
    index: int = -1


class Artifact(_Object):
    location: ArtifactLocation = ArtifactLocation()


class Region(_Object):
    start_line: int | None = None


class PhysicalLocation(_Object):
    artifact_location: ArtifactLocation = ArtifactLocation()
    region: Region = Region()


class Location(_Object):
    physical_location: PhysicalLocation = PhysicalLocation()


class Suppression(_Object):
    status: Literal["accepted", "underReview", "rejected"] = "accepted"


class Result(_Object):
    message: Message
    rule_id: str | None = None
    rule_index: int = -1
    rule: RuleReference = RuleReference()
    kind: Literal["fail", "pass", "open", "review", "informational", "notApplicable"] = "fail"
    level: Level | None = None
    baseline_state: str | None = None
    locations: list[Location] | None = None
    suppressions: list[Suppression] | None = None


class Notification(_Object):
    message: Message = Message()
    level: Level = "warning"
    locations: list[Location] | None = None


class Invocation(_Object):
    execution_successful: bool = True
    tool_execution_notifications: list[Notification] = []
    tool_configuration_notifications: list[Notification] = []


class ExternalFiles(_Object):
    results: list[object] = []


class Run(_Object):
    tool: Tool
    results: list[Result] | None = None
    invocations: list[Invocation] = []
    artifacts: list[Artifact] = []
    original_uri_base_ids: dict[str, ArtifactLocation] = {}
    external_property_file_references: ExternalFiles = ExternalFiles()


class Log(_Object):
    version: Literal["2.1.0"]
    runs: list[Run] | None


T = TypeVar("T")

_ABSOLUTE = re.compile(r"/|[a-zA-Z][\w+.-]*:/")
_LOCAL = re.compile(r"^file:(//(localhost)?)?(?=/(?!/))", re.IGNORECASE)


def read(done: Completed, settings: CommandSettings, workspace: Path) -> Reply:
    require_ending(done, settings, CLEAN_OR_FINDINGS)
    try:
        runs = Log.model_validate(json_output(done)).runs
    except ValidationError as failure:
        error = failure.errors()[0]
        where = ".".join(map(str, error["loc"])) or "the log"
        problem = "must be an object" if error["type"] == "model_type" else error["msg"]
        raise crash(done, f"did not print SARIF 2.1: {where}: {problem}") from None
    if not runs:
        raise crash(done, "printed a SARIF log with no run in it")
    for run in runs:
        if gap := _gap(run):
            raise crash(done, f"did not finish its scan: {portable(gap, workspace)}")
    results = [(run, result) for run in runs for result in run.results or ()]
    if done.code and not results:
        raise crash(done, f"{done.ending} and gave no result")
    findings = [_finding(run, result, workspace) for run, result in results if _counts(result)]
    # The log is no use as the answer: it holds times, and the manual of every rule.
    return Reply(output="\n".join(map(_line, findings)), findings=findings)


def _gap(run: Run) -> str | None:
    """Why the results may be incomplete. The standard lists the signs in its appendix I."""
    for invocation in run.invocations:
        notes = (
            invocation.tool_execution_notifications + invocation.tool_configuration_notifications
        )
        if note := next((note for note in notes if note.level == "error"), None):
            file, _ = _place(run, note.locations)
            text = _text(note.message, run.tool.driver, Rule()) or "an error was notified"
            return f"{file}: {text}" if file else text
        if not invocation.execution_successful:
            return "executionSuccessful is false"
    if run.external_property_file_references.results:
        return "its results are in external files, which are not read"
    return "a run has no list of results" if run.results is None else None


def _counts(result: Result) -> bool:
    statuses = {suppression.status for suppression in result.suppressions or ()}
    problem = result.kind == "fail" and result.level != "none"
    return problem and statuses != {"accepted"} and result.baseline_state != "absent"


def _finding(run: Run, result: Result, workspace: Path) -> dict[str, Any]:
    component, rule = _rule(run, result)
    name = result.rule_id or result.rule.id or rule.id
    message = _text(result.message, component, rule) or name or "a result with no message"
    return finding(workspace, *_place(run, result.locations), message, name)


def _line(found: dict[str, Any]) -> str:
    place = ":".join(str(found[key]) for key in ("file", "line") if found[key])
    return " ".join(filter(None, [place and f"{place}:", found.get("rule"), found["message"]]))


def _rule(run: Run, result: Result) -> tuple[Component, Rule]:
    tool, wanted = run.tool, result.rule.tool_component
    by_guid = (c for c in tool.extensions if wanted.guid and c.guid == wanted.guid)
    component = _item(tool.extensions, wanted.index) or next(by_guid, tool.driver)
    # An id may go on, after a slash, to name a variant of the rule.
    name = f"{result.rule_id or result.rule.id}/"
    by_name = (rule for rule in component.rules if name.startswith(f"{rule.id}/"))
    index = max(result.rule_index, result.rule.index)
    return component, _item(component.rules, index) or next(by_name, Rule())


def _text(message: Message, component: Component, rule: Rule) -> str:
    text = message.text
    if text is None:
        stored = (component.global_message_strings | rule.message_strings).get(message.id)
        text = stored.text if stored and stored.text else " ".join([message.id, *message.arguments])
    elif not message.arguments:
        return text  # Tools quote code here without doubling its braces.

    def fill(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        argument = _item(message.arguments, int(match[1]))
        return match[0] if argument is None else argument

    return re.sub(r"\{\{|\}\}|\{(\d{1,9})\}", fill, text)


def _place(run: Run, locations: list[Location] | None) -> tuple[str | None, int | None]:
    for location in locations or ():
        physical = location.physical_location
        artifact = physical.artifact_location
        if artifact.uri is None and (listed := _item(run.artifacts, artifact.index)):
            artifact = listed.location
        if artifact.uri:
            line = physical.region.start_line
            return _path(run, artifact), line if line and line > 0 else None
    return None, None


def _path(run: Run, location: ArtifactLocation) -> str:
    """A base that the log does not define, such as %SRCROOT%, is taken to be the workspace."""
    uri, bases = location.uri or "", dict(run.original_uri_base_ids)
    # Each base is used up, so that a circle of them ends.
    while not _ABSOLUTE.match(uri) and (base := bases.pop(location.uri_base_id or "", None)):
        uri, location = f"{base.uri.removesuffix('/')}/{uri}" if base.uri else uri, base
    return unquote(_LOCAL.sub("", uri))


def _item(items: list[T], index: int) -> T | None:
    return items[index] if 0 <= index < len(items) else None
