"""Reading ``fixture.yaml``. Every worker reads every one, so nothing here runs git or a test."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag

from pytest_agentsuite.cases import Case, Loaded, Marker, read_marker
from pytest_agentsuite.cases.bug_fixture import (
    BUG_PATCH,
    CONTROL_PATCH,
    FIX_PATCH,
    HIDDEN_FOLDER,
    HIDDEN_PATCH,
    Environment,
    EnvironmentKeys,
    Fixture,
    Remote,
    cache,
    is_url,
)
from pytest_agentsuite.cases.bug_fixture.installs import content_of, installs_for_all, local_paths
from pytest_agentsuite.cases.bug_fixture.kind import BugFixture
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.parsing import Table, line_of
from pytest_agentsuite.parsing.documents import read_mapping
from pytest_agentsuite.parsing.placeholders import Command
from pytest_agentsuite.parsing.text import decode, guess_encoding, read_bytes, read_text
from pytest_agentsuite.parsing.validation import Id, Model, Place, Seconds, Several, Text, validate
from pytest_agentsuite.records.values import YES_NO, Bare, digest, parsed_or_typed
from pytest_agentsuite.redact import credentials
from pytest_agentsuite.system.workspace import Escape, fingerprints, inside
from pytest_agentsuite.tools.broker import Permit

_NOT_IN_DEFINITION = ("id", "category", "description", "repo", "environment")
_PARTS = (BUG_PATCH, FIX_PATCH, HIDDEN_PATCH, CONTROL_PATCH)


def _full_hash(commit: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{40}", commit):
        raise ValueError("must be all 40 digits of a commit's hash, as a branch or tag can move")
    return commit.lower()


def _switch_or_reason(value: Any) -> Any:
    if not isinstance(value, bool | str | None):
        raise ValueError("must be true, false or the reason")
    return YES_NO.get(value.lower(), value) if isinstance(value, Bare) else value


Commit = Annotated[str, AfterValidator(_full_hash)]


class RemoteKeys(Model):
    git: Text
    commit: Commit


Repo = Annotated[
    Annotated[Text, Tag("")] | Annotated[RemoteKeys, Tag("at")],
    Discriminator(lambda value: "at" if isinstance(value, dict | RemoteKeys) else ""),
]


NameOrKeys = Annotated[
    Annotated[Text, Tag("")] | Annotated[EnvironmentKeys, Tag("at")],
    Discriminator(lambda value: "at" if isinstance(value, dict | EnvironmentKeys) else ""),
]
Environments = Mapping[str, tuple[EnvironmentKeys, Place]]
"""Those of ``agentsuite.yaml``, by name."""


def _commands(value: Any) -> Any:
    if not (isinstance(value, list) and all(isinstance(one, list) for one in value)):
        raise ValueError("must be a list of commands, each a list, like [[make, build]]")
    return value


def _in_workspace(pattern: str) -> str:
    path = PurePosixPath(pattern.removeprefix("{workspace}/"))
    if path.is_absolute() or ".." in path.parts or "{" in str(path) or not path.name:
        raise ValueError("must be a path inside the workspace, like report.xml or reports/*.xml")
    if any("**" in part and part != "**" for part in path.parts):
        raise ValueError('has "**" inside a name; write it between slashes, like **/TEST-*.xml')
    return str(path)


class FixtureKeys(Model):
    """``input`` and ``verify`` are needed unless the fixture is skipped."""

    id: Id | None = None
    category: Text | None = None
    description: str | None = None
    input: Any = None
    repo: Repo = "repo"
    environment: NameOrKeys | None = None
    setup: Annotated[list[Command], BeforeValidator(_commands)] | None = None
    verify: Command | None = None
    junit: Several[Annotated[Text, AfterValidator(_in_workspace)]] | None = None
    env: dict[str, str] | None = None
    must_pass: Several[Text] | None = None
    skipped: Annotated[bool | str | None, BeforeValidator(_switch_or_reason)] = False
    allowed_tools: Several[Text] | None = None
    timeout: Seconds | None = None
    marks: Several[Any] | None = None


def load_fixture(path: Path, name: str, root: Path, named: Environments | None = None) -> Loaded:
    """``name`` is how errors refer to the manifest, and ``root`` is the suite's."""
    loaded = Loaded([], [], [])
    try:
        raw = read_mapping(path, name)
        for key in [key for key in raw if key.startswith(("x-", "$schema"))]:
            del raw[key]
        # First, so that the repo's files are not taken for cases when another key is wrong.
        repo = raw.get("repo", "repo")
        if isinstance(repo, str) and (folder := _local(path.parent, repo, root)):
            loaded.data.append(folder)
        loaded.cases.append(_case(raw, path.parent, Place(name, 1), root, named or {}))
        loaded.warnings += _encodings(path.parent, name)
    except SuiteError as error:
        loaded.problems.extend(
            re.sub(r"\b(repo|environment)\.at\b", r"\1", p) for p in error.problems
        )
    return loaded


def _encodings(folder: Path, manifest: str) -> Iterator[str]:
    """Warn of each patch that is not Unicode. Converted, it would not fit such files."""
    for part in _PARTS:
        name, data = Path(manifest).with_name(part).as_posix(), b""
        try:
            decode(data := read_bytes(folder / part, name), name)
        except SuiteError:
            if data:
                yield (
                    f"{name}: is not UTF-8, and looks like {guess_encoding(data) or 'binary data'}"
                    "; its bytes are applied as they are, so its files need the same encoding"
                )


def _local(folder: Path, repo: str, root: Path) -> Path | None:
    """The repo's folder, if it is one that a fixture may use."""
    try:
        found = inside(root, folder / repo)
        return found if found.is_dir() and not folder.resolve().is_relative_to(found) else None
    except (Escape, ValueError, OSError):
        return None


def _case(raw: Table, folder: Path, place: Place, root: Path, named: Environments) -> Case:
    keys = validate(FixtureKeys.model_validate, raw, place)
    if keys.id is None:
        keys.id = validate(FixtureKeys.model_validate, {"id": folder.name}, place).id
    markers = [
        read_marker(mark, place._replace(line=line_of(raw, ["marks", index], 1)))
        for index, mark in enumerate(keys.marks or ())
    ]
    where = place._replace(line=raw.lines.get("environment", 1))
    fixture = Fixture(
        folder=folder,
        manifest=place.file,
        root=root,
        report=parsed_or_typed(keys.input),
        repo=_repo(keys.repo, folder),
        verify=tuple(keys.verify or ()),
        env=keys.env or {},
        must_pass=tuple(keys.must_pass or ()),
        timeout=keys.timeout,
        environment=None if keys.skipped else _environment(keys, where, folder, root, named),
        setup=tuple(map(tuple, keys.setup or ())),
        junit=tuple(keys.junit or ()),
    )
    parts = {key: value for key, value in raw.items() if key not in _NOT_IN_DEFINITION}
    if keys.skipped:
        reason = "the fixture is marked as skipped" if keys.skipped is True else keys.skipped
        markers.append(Marker("skip", (), {"reason": str(reason)}))
    elif problems := _missing(fixture, keys, place._replace(line=raw.lines.get("repo", 1))):
        raise SuiteError(*problems)
    else:
        parts |= _contents(fixture)
    return Case(
        id=str(keys.id),
        area=keys.category or "default",
        file=place.file,
        line=1,
        input=fixture.report,
        kind=BugFixture(fixture, skipped=bool(keys.skipped)),
        definition=digest(parts),
        permit=Permit(("*",) if keys.allowed_tools is None else keys.allowed_tools),
        timeout=keys.timeout,
        secrets=credentials(fixture.env),
        markers=markers,
        hidden=_hidden(fixture),
    )


def _repo(repo: str | RemoteKeys, folder: Path) -> Path | Remote:
    if isinstance(repo, str):
        return Path(os.path.abspath(folder / repo))
    url = repo.git if is_url(repo.git) else os.path.abspath(folder / repo.git)
    return Remote(url, repo.commit)


def _environment(
    fixture: FixtureKeys, place: Place, folder: Path, root: Path, named: Environments
) -> Environment | None:
    """Its paths start from the folder of the file that defines it."""
    keys, name = fixture.environment, "the environment"
    if keys is None:
        return None
    if isinstance(keys, str):
        if keys not in named:
            remedy = suggest(keys, named) if named else "add it under environments, in the suite"
            raise SuiteError(f'{place}: there is no environment "{keys}"; {remedy}')
        name, (keys, place), folder = f'environment "{keys}"', named[keys], root
    python = keys.python
    if python and "/" in python:
        python = os.path.abspath(folder / os.path.expanduser(python))
    try:
        named_paths = local_paths(keys.install, folder)
        files = {word: content_of(path) for word, path in named_paths.items()}
    except OSError as error:
        raise SuiteError(f"{place}: cannot read what {name} installs: {error}") from None
    definition = digest([keys.python, keys.install, keys.as_of, files])
    label = f"{place}: {name}"
    folders = {word: path for word, path in named_paths.items() if path.is_dir()}
    for word, path in folders.items():
        if root.resolve().is_relative_to(path.resolve()):
            raise SuiteError(
                f'{label} installs "{word}", which holds the suite and so changes with each run; '
                "install the program under setup, or name a package's own folder"
            )
    install = tuple(keys.install)
    return Environment(label, folder, python, install, keys.as_of, definition, bool(folders))


def _missing(fixture: Fixture, keys: FixtureKeys, repo_place: Place) -> list[str]:
    where, problems = f"{fixture.manifest}:1", []
    if keys.input in (None, ""):
        problems.append(f'{where}: key "input" is missing; add the bug report')
    if not keys.verify:
        problems.append(
            f'{where}: key "verify" is missing; add a command, like ["{{python}}", -m, pytest]'
        )
    if isinstance(keys.repo, str) and not _local(fixture.folder, keys.repo, fixture.root):
        problems.append(
            f'{repo_place}: repo "{keys.repo}" is not a folder that lies inside the suite and '
            "does not hold this file; give its path from here, or {git: URL, commit: HASH}"
        )
    if not fixture.environment and any(map(installs_for_all, fixture.setup)):
        problems.append(
            f"{where}: setup would change the Python that runs pytest, which all states share; "
            "add environment: {install: [pytest]}, so that each has its own"
        )
    if not fixture.has(FIX_PATCH):
        problems.append(f"{where}: {FIX_PATCH} is missing; add it, or set skipped: true")
    # Most of the patches are optional, so a misspelt one would go unnoticed.
    for patch in sorted(fixture.folder.iterdir()):
        if patch.suffix.lower() in (".patch", ".diff") and patch.name not in _PARTS:
            remedy = suggest(patch.name.lower(), _PARTS)
            problems.append(f"{fixture.name(patch.name)}: would not be used; {remedy}")
    if fixture.has(HIDDEN_FOLDER) and not (fixture.folder / HIDDEN_FOLDER).is_dir():
        problems.append(f"{fixture.name(HIDDEN_FOLDER)}: is not a folder; move it into one")
    for part in (*_PARTS, HIDDEN_FOLDER):
        if (link := fixture.folder / part).is_symlink() and not Path(
            os.path.realpath(link)
        ).is_relative_to(fixture.root.resolve()):
            problems.append(f"{fixture.name(part)}: links to outside the suite; move it in")
    return problems


def _contents(fixture: Fixture) -> dict[str, Any]:
    """All that affects the outcome, apart from the manifest."""
    repo = fixture.repo
    # Latin-1 is no guess here: it gives each byte a character, so the fingerprint never varies.
    parts: dict[str, Any] = {
        part: read_text(fixture.folder / part, fixture.name(part), fallback="latin-1").rstrip("\n")
        for part in _PARTS
        if fixture.has(part)
    }
    if fixture.environment:
        parts["environment"] = fixture.environment.definition
    try:
        parts["repo"] = repo.commit if isinstance(repo, Remote) else fingerprints(repo)
        parts["hidden"] = fingerprints(fixture.folder / HIDDEN_FOLDER)
    except OSError as error:
        raise SuiteError(f"{fixture.manifest}:1: cannot read the fixture: {error}") from None
    return parts


def _hidden(fixture: Fixture) -> tuple[Path, ...]:
    repo = fixture.repo
    if not isinstance(repo, Remote):
        return fixture.folder, repo
    source = repo.url.removeprefix("file://")
    return fixture.folder, cache("repos"), *([Path(source)] if os.path.isabs(source) else [])
