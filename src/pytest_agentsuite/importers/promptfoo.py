"""promptfoo configurations and test files: a case for each test, choice of vars and prompt."""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.importers import Converted, Draft, NotConverted, slug, unrestricted
from pytest_agentsuite.importers import promptfoo_sources as sources
from pytest_agentsuite.importers.promptfoo_rows import Test, from_row, read_table
from pytest_agentsuite.importers.promptfoo_sets import ALL_MUST_PASS, Assertions
from pytest_agentsuite.importers.promptfoo_sources import listed
from pytest_agentsuite.parsing.documents import parse_yaml
from pytest_agentsuite.records.values import parsed

_TRANSFORMS = ("transform", "postprocess")
_WHOLE_FILE = ("redteam", "extensions", "nunjucksFilters")
_OF_A_TEST = {
    "assertScoringFunction": ALL_MUST_PASS,
    "providerOutput": "the agent is asked instead",
    "provider": "every agent runs the case",
    "providers": "every agent runs the case",
    "transformVars": "the vars are used as they are",
    "storeOutputAs": "cases share nothing; use turns",
    "repeat": "use --agentsuite-trials",
    "rubricPrompt": "the judge has its own prompt",
    "factuality": "the judge passes or fails",
}
_TEST_KEYS = {
    *("vars", "assert", "description", "options", "metadata", "threshold", "prompts"),
    *("provider", "providers", "providerOutput", "assertScoringFunction"),
}
_UNNAMED = "unnamed vars"
"""A test's key for vars that are not in its id, as the first release did not read them."""
_MOST_COMBINATIONS = 10_000


class _Prompt(NamedTuple):
    label: str
    template: str
    source: str

    def is_named(self, wanted: str) -> bool:
        """Match its label or id, a group such as ``math`` for ``math:sum``, or ``prefix*``."""
        start = wanted[:-1] if wanted.endswith("*") else f"{wanted}:"
        names = (self.label, self.source, self.source.removeprefix(sources.FILE))
        return any(name == wanted or name.startswith(start) for name in names)


def is_promptfoo(data: Any) -> bool:
    items = data if isinstance(data, list) else [data]
    ours = {"tests", "prompts", "providers", "targets", "scenarios", "vars", "assert"}
    return any(isinstance(item, dict) and not ours.isdisjoint(item) for item in items)


def convert(path: Path, area: str, *, with_prompts: bool) -> Converted:
    try:
        return _Configuration(path, area).convert(with_prompts)
    except NotConverted as error:
        raise SuiteError(f"{path}: {error}; correct it") from None


class _Configuration:
    def __init__(self, path: Path, area: str) -> None:
        self._path, self._folder, self._area = path, path.parent, area
        self._converted = unrestricted(area)

    def convert(self, with_prompts: bool) -> Converted:
        config = sources.load(self._path) if self._path.suffix.lower() in sources.DATA else None
        if not isinstance(config, dict) or "vars" in config or "assert" in config:
            config = {"tests": self._path.name}
        self._converted.lost += [f"{key} (no equivalent)" for key in _WHOLE_FILE if key in config]
        for provider in listed(config.get("providers") or config.get("targets")):
            if isinstance(provider, dict) and provider.get("transform"):
                self._converted.lost.append("a provider's transform (do the same in the agent)")
        default = next(self._tests(config.get("defaultTest"), "defaultTest"), {})
        prompts = list(self._prompts(config.get("prompts"))) if with_prompts else []
        tests = list(self._tests(config.get("tests"), "tests"))
        for scenario in self._tests(config.get("scenarios"), "scenarios"):
            own = list(self._tests(scenario.get("tests", [{}]), "tests"))
            for shared in self._tests(scenario.get("config", [{}]), "config"):
                tests += [self._over(shared, test) for test in own]
        if not (config.get("tests") or config.get("scenarios")):
            tests = [{}]
        for test in tests:
            self._add(test, default, prompts)
        return self._converted

    @contextlib.contextmanager
    def _part(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotConverted as error:
            self._converted.lost.append(f"{what} ({error})")

    def _tests(self, given: Any, what: str, depth: int = 0) -> Iterator[Test]:
        for item in listed(given):
            if isinstance(item, dict) and "path" in item and item.keys() <= {"path", "config"}:
                item = item["path"]
            with self._part(what):
                if isinstance(item, dict) and "$ref" not in item:
                    yield self._unflattened(item) if what in ("tests", "config") else item
                    continue
                if not isinstance(item, str) or depth > 5:
                    raise NotConverted(f"{item} is neither a test nor a file of tests")
                for path in sources.files(item, self._folder):
                    if path.suffix.lower() in sources.DATA:
                        data = sources.load(path)
                        # Only here does promptfoo read a value's file whole, and as a template.
                        if what == "tests" and (item is not given or path.suffix[1] == "y"):
                            data = sources.with_files(data, self._folder)
                        for test in self._tests(data, what, depth + 1):
                            yield self._with_vars_beside(test, path.parent)
                    else:
                        yield from read_table(path, self._converted.warnings)

    def _unflattened(self, test: Test) -> Test:
        """A record with no ``vars`` is read as a table's row, so that its fields are kept."""
        own = {key: value for key, value in test.items() if key in _TEST_KEYS}
        if "vars" in test or len(own) == len(test):
            return test
        row = from_row((key, value) for key, value in test.items() if key not in own)
        self._converted.warnings.append(
            f'{self._path}: tests with no "vars" have other keys, which are taken as their vars; '
            "promptfoo itself does not read them"
        )
        checks = [*listed(own.get("assert")), *row["assert"]]
        return row | own | {"assert": checks, _UNNAMED: list(row["vars"])}

    def _with_vars_beside(self, test: Test, folder: Path) -> Test:
        """A file of tests names its files of vars from its own folder."""
        names = listed(test.get("vars"))
        if folder == self._folder or not names or not all(isinstance(n, str) for n in names):
            return test
        try:
            found = [str(path.absolute()) for n in names for path in sources.files(n, folder)]
        except NotConverted:
            return test
        variables = self._vars({"vars": found})
        return test | {"vars": variables, _UNNAMED: list(variables)}

    def _prompts(self, given: Any) -> Iterator[_Prompt]:
        if isinstance(given, dict):
            given = [{"id": source, "label": label} for source, label in given.items()]
        for item in listed(given):
            named = item if isinstance(item, dict) else {"raw": item}
            source, label = named.get("raw") or named.get("id"), str(named.get("label", ""))
            with self._part("a prompt"):
                if not isinstance(source, str):
                    raise NotConverted("it is not a text")
                if not re.fullmatch(r"(\w+://|exec:).*|[^\s{}]+(\.\w{2,5}(:\w+)?|/\*)", source):
                    yield _Prompt(label, source, str(named.get("id", source)))
                    continue
                for path in sources.files(source, self._folder):
                    for text in sources.load_prompts(path, self._folder):
                        yield _Prompt(label or path.stem, text, str(named.get("id", source)))

    def _vars(self, test: Test) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for given in listed(test.get("vars")):
            with self._part("vars"):
                named = sources.files(given, self._folder) if isinstance(given, str) else None
                for variables in [given] if named is None else map(sources.load, named):
                    if not isinstance(variables, dict):
                        raise NotConverted(f"{given} is not a mapping")
                    merged |= variables
        return merged

    def _over(self, base: Test, test: Test) -> Test:
        options = _mapping(base.get("options")) | _mapping(test.get("options"))
        merged = {key: value for key, value in base.items() if key != "description"} | test
        merged["vars"], merged["options"] = self._vars(base) | self._vars(test), options
        merged["assert"] = [*listed(base.get("assert")), *listed(test.get("assert"))]
        return merged

    def _add(self, own: Test, default: Test, prompts: list[_Prompt]) -> None:
        if _mapping(own.get("options")).get("disableDefaultAsserts") is True:
            default = default | {"assert": []}
        test = self._over(default, own)
        description = str(test.get("description") or "")
        wanted = [str(label) for label in listed(test.get("prompts"))]
        chosen: list[tuple[int, _Prompt | None]] = [
            (number, prompt)
            for number, prompt in enumerate(prompts, 1)
            if not wanted or any(map(prompt.is_named, wanted))
        ]
        # The first release chose by label only, and so named no prompt in the other ids.
        by_label = not wanted or any(fnmatchcase(p.label, w) for p in prompts for w in wanted)
        for variables in self._combinations(test):
            named = {k: v for k, v in variables.items() if k not in test.get(_UNNAMED, ())}
            telling = [v for k, v in named.items() if k in _mapping(own.get("vars"))]
            words = sources.as_javascript_text(telling or list(named.values()))
            stem = slug(description or words.replace(sources.FILE, "")) or "case"
            for number, prompt in chosen or [(0, None)]:
                which = ""
                if prompt and len(prompts if by_label else chosen) > 1:
                    is_unique = [p.label for p in prompts].count(prompt.label) == 1
                    which = "-" + ((is_unique and slug(prompt.label)) or f"prompt-{number}")
                draft = Draft({"id": self._converted.new_id(f"{self._area}-{stem}{which}")})
                if description:
                    draft.keys["description"] = description
                if prompts and not prompt:
                    draft.lose(
                        "the prompts", wanted, "none has that name, so the input is the vars"
                    )
                self._fill(draft, test, variables, prompt)
                self._converted.drafts.append(draft)

    def _combinations(self, test: Test) -> Iterator[dict[str, Any]]:
        """Each choice of vars. A list of texts, or a glob, gives one choice for each item."""
        choices = []
        for value in test["vars"].values():
            values = [value]
            if test["options"].get("disableVarExpansion"):
                pass
            elif isinstance(value, list) and value and isinstance(value[0], str):
                values = value
            elif sources.is_reference(value) and "*" in value:
                with contextlib.suppress(NotConverted):  # It is reported when the var is read.
                    found = sources.files(value, self._folder)
                    values = [f"{sources.FILE}{_from(self._folder, path)}" for path in found]
            choices.append(values)
        if math.prod(map(len, choices)) > _MOST_COMBINATIONS:
            raise NotConverted(f"a test's vars have more than {_MOST_COMBINATIONS:,} combinations")
        for values_in_turn in itertools.product(*choices):
            yield dict(zip(test["vars"], values_in_turn, strict=True))

    def _fill(
        self, draft: Draft, test: Test, given: dict[str, Any], prompt: _Prompt | None
    ) -> None:
        options = test["options"]
        variables, blocker = self._read_vars(given)
        draft.keys["input"] = variables
        try:
            if not prompt:
                draft.keys["input"] = _filled(variables)
            elif not blocker:
                prefix, suffix = options.get("prefix") or "", options.get("suffix") or ""
                draft.keys["input"] = _ask(f"{prefix}{prompt.template}{suffix}", variables)
        except NotConverted as error:
            what = "the prompt" if prompt else "a var"
            draft.lose(what, None, f"{error}, so the input is the vars")
        if transform := next((options[key] for key in _TRANSFORMS if options.get(key)), None):
            blocker = f"it sees the answer after the transform {' '.join(str(transform).split())}"
        for key, why in _OF_A_TEST.items():
            if key in test or key in options.keys() - {"provider"}:
                draft.lose(key, None, why)
        for key in test:
            if key not in {*_TEST_KEYS, *_OF_A_TEST, _UNNAMED}:
                draft.lose(f'the key "{key}"', None, f"a test has none; {suggest(key, _TEST_KEYS)}")
        Assertions(draft, self._folder, variables, blocker).add(test)

    def _read_vars(self, given: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """Read the vars' files. If one cannot be read, also give the reason to drop assertions."""
        variables, blocker = dict(given), ""
        for name, value in given.items():
            try:
                if sources.is_reference(value):
                    value = sources.load_var(value, self._folder)
                variables[name] = value.removesuffix("\n") if isinstance(value, str) else value
            except NotConverted as error:
                blocker = f"the var {name} cannot be read: {error}"
        sources.resolve(variables)
        return variables, blocker


def _filled(variables: dict[str, Any], template: str | None = None) -> dict[str, Any]:
    """The vars, with the templates in them filled in. Only those that ``template`` may use."""
    used = [name for name in variables if template is None or name in template]
    return {name: sources.fill_var(variables[name], variables) for name in used}


def _ask(template: str, variables: dict[str, Any]) -> Any:
    """The input that a prompt makes. Data is filled in text by text, so no var can break it."""
    if (data := _as_data(template)) is not None:
        data = sources.fill(data, variables)
    else:
        text = sources.fill(template, _filled(variables, template))
        if not _is_chat(data := _as_data(text)):
            if re.match(r'\s*(- role:|\[\s*\{\s*"role")', text):
                raise NotConverted("its messages are not valid JSON or YAML with these vars")
            return text
    if not _is_chat(data):
        return data
    for message in data:
        if not (isinstance(message.get("content"), str | list) or "tool_calls" in message):
            raise NotConverted("a message has no content that is a text or a list of parts")
    match data:
        case [{"role": "user", "content": str(content), **rest}] if not rest:
            return content
    return {"$messages": data}


def _as_data(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError, SuiteError):
        if text.lstrip().startswith("- role:"):
            return parsed(parse_yaml(text, "the prompt")[0])
        if isinstance(data := json.loads(text), list | dict):
            return data
    return None


def _is_chat(data: Any) -> bool:
    items = data if isinstance(data, list) else []
    return bool(items) and all(isinstance(item, dict) and "role" in item for item in items)


def _from(folder: Path, path: Path) -> Path:
    return path.relative_to(folder) if path.is_relative_to(folder) else path


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
