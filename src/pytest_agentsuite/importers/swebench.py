"""SWE-bench instances, as fixtures that are graded by their named tests."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from pytest_agentsuite import limits
from pytest_agentsuite.cases.bug_fixture import FIX_PATCH, HIDDEN_PATCH, is_url
from pytest_agentsuite.cases.bug_fixture.manifest import Commit
from pytest_agentsuite.cases.bug_fixture.tree import File
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import (
    PYTEST,
    SOURCE_LAYOUT,
    refuse_existing,
    remote_keys,
    repository_name,
    write_fixture,
)
from pytest_agentsuite.parsing.text import decode, read_bytes
from pytest_agentsuite.parsing.validation import Place, Text, validate
from pytest_agentsuite.wording import count

_MOST_BYTES = 200 * limits.MB
_MOST_PROBLEMS = 20
_UNITTEST_NAME = re.compile(r"\w+ \(([\w.]+)\.[A-Z_]\w*\)").fullmatch
_BLANK = re.compile(r"[\s,]*").match


def _names(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError("must be a list of test names, or such a list as JSON text") from None


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+@-]{0,199}", name):
        raise ValueError("names a folder, and so must be letters, digits, dots and dashes")
    return name


def _url(repo: str) -> str:
    if is_url(repo):
        return repo
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo):
        raise ValueError("must be owner/name, or a git URL")
    return f"https://github.com/{repo}.git"


Names = Annotated[list[Text], BeforeValidator(_names)]


class Instance(BaseModel):
    """Editions of the data set add keys of their own, which are passed over."""

    instance_id: Annotated[str, AfterValidator(_folder_name)]
    repo: Annotated[str, AfterValidator(_url)]
    base_commit: Commit
    problem_statement: Text
    patch: Text
    test_patch: str | None = None
    FAIL_TO_PASS: Annotated[list[Text], Field(min_length=1), BeforeValidator(_names)]
    PASS_TO_PASS: Names = []


def is_swebench(path: Path) -> bool:
    """By its first record. The rest of the file may be broken, which the import then reports."""
    try:
        _, first = next(_records(path))
    except (SuiteError, StopIteration):
        return False
    return isinstance(first, dict) and "instance_id" in first


def import_swebench(path: Path, output: Path) -> list[str]:
    """Writes a folder under ``output`` for each instance, or none if any has a problem."""
    instances: dict[str, Instance] = {}
    problems: list[str] = []
    for place, record in _records(path):
        try:
            instance = validate(Instance.model_validate, record, place)
        except SuiteError as error:
            problems += error.problems
            continue
        if instances.setdefault(instance.instance_id.lower(), instance) is not instance:
            problems.append(f'{place}: instance_id "{instance.instance_id}" is repeated; keep one')
    if problems or not instances:
        raise SuiteError(*problems[:_MOST_PROBLEMS] or [f"{path}: holds no instance"])
    refuse_existing(*(output / instance.instance_id for instance in instances.values()))
    for instance in instances.values():
        patches = {FIX_PATCH: instance.patch, HIDDEN_PATCH: instance.test_patch or ""}
        files = {k: File(text.encode(errors="replace")) for k, text in patches.items() if text}
        write_fixture(output / instance.instance_id, _manifest(instance), files)
    return [
        f"wrote {count(len(instances), 'fixture')} to {output}",
        'install what their tests need, then prove them with "agentsuite validate"',
    ]


def _records(path: Path) -> Iterator[tuple[Place, Any]]:
    """The items of a JSON array, or the lines of JSONL."""
    text = decode(read_bytes(path, str(path), _MOST_BYTES), str(path)).rstrip()
    is_array = text.lstrip().startswith("[")
    position = text.index("[") + 1 if is_array else 0
    line, counted, decoder = 1, 0, json.JSONDecoder()
    while True:
        blank = _BLANK(text, position)
        position = blank.end() if blank else position
        if position == len(text) - is_array and (not is_array or text.endswith("]")):
            return
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "too deep or too long a value").lower()
            raise SuiteError(
                f"{path}:{getattr(error, 'lineno', line)}: not valid JSON: {problem}; "
                "give an array of instances, or one on each line"
            ) from None
        yield Place(str(path), line), record


def _manifest(instance: Instance) -> dict[str, Any]:
    names = list(dict.fromkeys([*instance.FAIL_TO_PASS, *instance.PASS_TO_PASS]))
    suite = repository_name(instance.repo)
    return {
        "category": suite,
        "input": instance.problem_statement,
        "repo": remote_keys(instance.repo, instance.base_commit),
        **_command(suite, names, instance.test_patch or ""),
        "must_pass": names,
    }


def _command(suite: str, names: list[str], test_patch: str) -> dict[str, Any]:
    """Whole files are run: the data set cuts some names short, and pytest would refuse those."""
    modules = sorted({match[1] for name in names if (match := _UNITTEST_NAME(name))})
    patched = re.findall(r"^\+\+\+ b/(.*\.py)\s*$", test_patch, re.M)
    if suite == "django" and not any("::" in name for name in names):
        # A test with a docstring goes by that alone, so only the patch tells its module.
        own = [re.fullmatch(r"tests/(.+/test\w*)\.py", path) for path in patched]
        modules = sorted({*modules, *(match[1].replace("/", ".") for match in own if match)})
        options = ["--verbosity=2", "--settings=test_sqlite", "--parallel=1"]
        return {
            "verify": ["{python}", "tests/runtests.py", *options, *modules],
            "env": {"PYTHONPATH": "{workspace}"},
        }
    if modules:
        return {"verify": ["{python}", "-m", "unittest", "-v", *modules], "env": SOURCE_LAYOUT}
    files = [name.partition("::")[0] for name in names if "::" in name]
    return {"verify": [*PYTEST, *sorted(set(files or patched))], "env": SOURCE_LAYOUT}
