"""``agentsuite.yaml``: finding it, and its keys."""

import contextlib
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from pytest_agentsuite.cases.bug_fixture import EnvironmentKeys
from pytest_agentsuite.checks.patterns import Pattern
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing import Row, Table, line_of, table, unquoted
from pytest_agentsuite.parsing.documents import read_mapping
from pytest_agentsuite.parsing.placeholders import VARIABLE
from pytest_agentsuite.parsing.validation import (
    Argv,
    Data,
    Model,
    Place,
    Seconds,
    Several,
    Text,
    short_for,
    switch,
    validate,
)
from pytest_agentsuite.records.run import Acceptance, Confirm, Policy
from pytest_agentsuite.records.tape import AIDES
from pytest_agentsuite.records.values import Bare
from pytest_agentsuite.system.git import top_of

if TYPE_CHECKING:
    from pytest_agentsuite.suite.keys import Keys

NAMES = ("agentsuite.yaml", "agentsuite.yml", "agentsuite.YAML", "agentsuite.YML")
_PATHS = ["cases", "fixtures"]
_PROJECT_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml")

Fraction = Annotated[float, Field(ge=0, le=1)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Version(Model):
    value: str | None = None
    file: Text | None = None


class Price(Model):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars


class Findings(Model):
    only_new: bool = False
    within_lines: NonNegativeInt | None = None


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


class Watch(Model):
    ignore_tools: Several[Text] = [
        "final_result",
        "final_result_*",
        "StructuredOutput",
        "json_tool_call",
        "ToolSearch",
        "tool_search",
    ]
    """By default, how pydantic-ai, Claude Code and LiteLLM return a structured answer, and how
    Claude Code and Codex load the schema of another tool."""
    scrub: Several[Annotated[Text, AfterValidator(_regex)]] = []


class AgentSettings(Model):
    """The keys that every agent has. The others belong to its adapter."""

    paths: Annotated[Several[Text], Field(min_length=1)] | None = None
    options: dict[str, Data] = {}
    versions: dict[str, Annotated[Version, short_for("value")]] = {}
    requires_env: Several[Text] = []
    timeout: Seconds | None = None
    retries: NonNegativeInt | None = None
    concurrency: PositiveInt | None = None
    price: Price | None = None
    mode: Literal["repair", "detect", "review"] = "repair"
    findings: Findings | None = None
    watch: Annotated[Watch | None, switch("{ignore_tools: [name]}")] = None


class McpTools(Model):
    """A server whose tools are the suite's: a command for stdio, or a URL for streamable HTTP."""

    command: Argv | None = None
    url: Text | None = None
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    timeout: Seconds = 60


class ToolSettings(Model):
    python: Text | None = None
    mcp: McpTools | None = None


def _no_percent_sign(value: Any) -> Any:
    if isinstance(value, str) and value.endswith("%"):
        raise ValueError("must be a fraction; write 0.2 for 20%")
    return value


Increase = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_no_percent_sign)]


class GateSettings(Model):
    allowed_regressions: NonNegativeInt = 0
    new_failures: Literal["allow", "fail"] = "allow"
    unsaved_passes: Literal["allow", "fail"] = "allow"
    max_cost_increase: Increase | None = None
    max_tokens_increase: Increase | None = None


class AcceptanceSettings(Model):
    min_detected: Fraction | None = None
    min_located: Fraction | None = None
    max_false_positives: Fraction | None = None
    max_p95_seconds: Seconds | None = None
    allow_skipped: bool = False


class ConfirmSettings(Model):
    false_reds: Annotated[float, Field(gt=0, lt=1)] = Confirm.false_reds
    max_attempts: Annotated[int, Field(ge=2)] = Confirm.max_attempts


class Budget(Model):
    max_cost: Dollars | None = None
    max_tokens: NonNegativeInt | None = None


class Purity(Model):
    paths: Annotated[Several[Text], Field(min_length=1)]
    forbid: Pattern


class Settings(Model):
    agents: dict[str, dict[str, Any]] = {}
    tools: dict[str, Annotated[ToolSettings, short_for("python")]] = {}
    environments: dict[str, EnvironmentKeys] = {}
    judge: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    paths: Annotated[Several[Text], Field(min_length=1)] = _PATHS
    timeout: Seconds = 300
    retries: NonNegativeInt = 3
    retired: Several[Text] = []
    gate: GateSettings | None = None
    confirm: ConfirmSettings | None = None
    budget: Budget | None = None
    acceptance: dict[str, AcceptanceSettings] = {}
    purity: Purity | None = None
    keep_runs: PositiveInt | None = None
    transcripts: bool = True

    @property
    def policy(self) -> Policy:
        return Policy(
            **(dict(self.gate) if self.gate else {}),
            retired=self.retired,
            acceptance={name: Acceptance(**dict(a)) for name, a in self.acceptance.items()},
            confirm=Confirm(**dict(self.confirm or {})),
        )


@dataclass
class Config:
    root: Path
    file: str
    """The file's name, whether or not it exists."""
    raw: Table
    settings: Settings
    keys: "Keys | None" = None
    """Set under ``--agentsuite-replay``."""

    def place(self, *path: str | int) -> Place:
        key = ".".join(step for step in path if isinstance(step, str))
        return Place(self.file, line_of(self.raw, path, 0), key)

    @property
    def paths(self) -> list[Path]:
        """Those of the suite's ``paths`` that exist."""
        return [path for name in self.settings.paths if (path := self.resolve(name)).exists()]

    def resolve(self, name: str) -> Path:
        return Path(os.path.abspath(self.root / name))


def find_root(folder: Path, rootdir: Path) -> tuple[Path, Path | None]:
    """The suite's root and its file: the nearest from the folder up to the top of the project."""
    upward = [parent for parent in folder.parents if parent.is_relative_to(rootdir)]
    for root in (folder, *upward, rootdir):
        if file := _file_in(root):
            return root, file
    # With no ini file, pytest's rootdir is only the current folder, which may be a subfolder.
    for root in own_folders(rootdir):
        if (file := _file_in(root)) or _is_set_up_in_code(root):
            return root, file
        if any((root / name).exists() for name in _PROJECT_FILES):
            break
    return rootdir, None


def own_folders(folder: Path) -> list[Path]:
    """The folder and its parents: up to the repository's top, or else while the user owns them."""
    top, found = top_of(folder), [folder]
    for parent in folder.parents:
        about = parent.stat()
        is_shared = about.st_mode & stat.S_ISVTX or about.st_uid != folder.stat().st_uid
        if found[-1] == top or (is_shared and not top):
            break
        found.append(parent)
    return found


def _file_in(root: Path) -> Path | None:
    found = [root / name for name in NAMES if (root / name).exists()]
    if other := next((path for path in found if not path.samefile(found[0])), None):
        raise SuiteError(f"{other}: stands beside {found[0].name}; keep one of them")
    return found[0] if found else None


def _is_set_up_in_code(root: Path) -> bool:
    conftest = root / "conftest.py"
    has_cases = conftest.is_file() and any((root / name).is_dir() for name in _PATHS)
    return has_cases and b"pytest_agentsuite_register" in conftest.read_bytes()


def conftest_folders(root: Path, file: Path | None) -> list[Path]:
    """The root and its ``paths``, read leniently: a conftest may yet set the file's variables."""
    names: Any = None
    with contextlib.suppress(SuiteError):
        names = file and expand(read_mapping(file, file.name).get("paths"), Place("", 0), 0)
    names = [names] if isinstance(names, str) else names if isinstance(names, list) else _PATHS
    return [root, *(root / n for n in names if isinstance(n, str) and os.path.isdir(root / n))]


def find_config(folder: Path, rootdir: Path) -> Config:
    root, file = find_root(folder, rootdir)
    return _read(file) if file else Config(root, NAMES[0], table(0), Settings())


def _read(path: Path) -> Config:
    raw = read_mapping(path, path.name)
    place = Place(path.name, 1)
    # An agent's variables are expanded only if it runs, and an aide's only if a case needs it.
    expanded = table(
        raw.line,
        (
            (key, value if key in ("agents", *AIDES) else expand(value, place, line), line)
            for key, value in raw.items()
            if value is not None or key not in Settings.model_fields
            for line in [raw.lines[key]]
        ),
    )
    config = Config(path.parent, path.name, raw, validate(Settings.model_validate, expanded, place))
    for index, name in enumerate(config.settings.paths if "paths" in expanded else ()):
        if not config.resolve(name).exists():
            raise SuiteError(
                f'{config.place("paths", index)}: "{name}" does not exist; '
                "correct it, or remove it from paths"
            )
    return config


def expand(
    node: Any,
    place: Place,
    line: int,
    remedy: str = "",
    made_up: Callable[[str], str | None] = lambda name: None,
) -> Any:
    """A copy with ``${VAR}`` and ``${VAR:-default}`` filled in. ``$${`` is a literal ``${``."""
    if isinstance(node, Table):
        items = ((key, value, node.lines[key]) for key, value in node.items())
        filled = ((k, expand(v, place, at, remedy, made_up), at) for k, v, at in items)
        return table(node.line, filled)
    if isinstance(node, Row):
        pairs = zip(node, node.lines, strict=True)
        row = Row(expand(v, place, at, remedy, made_up) for v, at in pairs)
        row.line, row.lines = node.line, node.lines
        return row
    if not isinstance(node, str) or "${" not in node:
        return node

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        found = os.environ.get(match[1]) or match[2]
        if found is None and (found := made_up(match[1])) is None:
            raise SuiteError(
                f"{place.file}:{line}: the variable {match[1]} is not set; set it, "
                f"or give a default as ${{{match[1]}:-default}}{remedy}"
            )
        return found

    text = VARIABLE.sub(value, node)
    # A default shows the type: ${STEPS:-3} is a number, and ${PIN} is text.
    whole = VARIABLE.fullmatch(node)
    return unquoted(text) if whole and isinstance(unquoted(whole[2] or ""), Bare) else text
