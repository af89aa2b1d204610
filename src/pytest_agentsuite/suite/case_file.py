"""Turning the documents of a case file into cases."""

import contextlib
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pytest_agentsuite.cases import Case, Goal, Loaded, read_marker
from pytest_agentsuite.cases.conversation import Conversation, Question
from pytest_agentsuite.checks.call_matching import ToolNames
from pytest_agentsuite.checks.evaluate import Check, Source, source
from pytest_agentsuite.errors import SuiteError, suggest
from pytest_agentsuite.parsing import Table, line_of, table
from pytest_agentsuite.parsing.validation import Place, Problem, keys_of, validate
from pytest_agentsuite.records.values import Bare, as_text, digest, leaves
from pytest_agentsuite.suite import case_tools
from pytest_agentsuite.suite.case_data import CaseData
from pytest_agentsuite.suite.case_keys import (
    RAISES,
    SEQUENCE,
    CaseKeys,
    FileKeys,
    SharedKeys,
    read_input,
)
from pytest_agentsuite.suite.registry import Registry, catalog
from pytest_agentsuite.tools.broker import Permit

DEFAULT_AREA = "default"
_ADDED_UP = ("expect", "marks", "secrets")
_NOT_IN_DEFINITION = ("id", "area", "description", "metadata", "state_file")
_GIVEN = {"input": 1, "tool_results": 2, "turns": 3}
"""The keys that hold what the agent is given, and how many steps down each value starts."""
_LIKE_A_HASH = re.compile(r"(?=.{6})\d+[eE]\d+").fullmatch
_NAMES_TEXT = re.compile(
    r"version|release|dependenc|(?<![a-z])(python|node|ruby|php|go|java|ios|sdk|tag|section|clause"
    r"|id|code|text|content)(?![a-z])"
).search
"""Keys under which 3.10 is not a number. Under any other it may be a price, where 3.1 is right."""


class CaseFile:
    """Reads one file, and goes on after a problem so that all of them can be listed."""

    def __init__(
        self, path: Path, name: str, root: Path, registry: Registry, tools: Iterable[str] = ()
    ) -> None:
        self._name = name
        self._is_yaml = path.suffix.lower() not in (".json", ".jsonl")
        self._is_python = False
        self._kinds = catalog(registry).checks
        self._source = Source(path.parent, root)
        self._loaded = Loaded([], [], self._source.data)
        self._data = CaseData(path, self._source)
        self._tools = {*tools, *catalog(registry).tools}
        # By place, as many cases may share one check or pin through defaults or an anchor.
        self._doubted: dict[tuple[Place, int], Check] = {}
        self._pins: dict[Place, list[Permit]] = {}
        self._declared: dict[Place, list[Permit]] = {}

    def load(self, documents: list[Any]) -> Loaded:
        token = source.set(self._source)
        try:
            for document in documents:
                for raw, line in self._entries(document):
                    try:
                        self._loaded.cases.append(self._case(raw, Place(self._name, line)))
                    except SuiteError as error:
                        self._loaded.problems.extend(error.problems)
        finally:
            source.reset(token)
        self._loaded.problems[:] = dict.fromkeys(self._loaded.problems)
        self._loaded.warnings[:] = self.warnings()
        return self._loaded

    def read_case(self, raw: dict[str, Any], place: Place) -> Case:
        """A case that is written in Python. It needs no check, as its test may use ``assert``."""
        given = {key: value for key, value in raw.items() if value is not None or key == "input"}
        with self._reading_python():
            case = self._case(given, place)
        self._loaded.cases.append(case)
        return case

    def read_checks(self, expect: Any, place: Place, permit: Permit) -> list[Check]:
        """The checks of an ``expect`` that is written in Python."""
        with self._reading_python():
            validate(SharedKeys.model_validate, {"expect": expect}, place)
            checks = self._checks({"expect": expect}, place)
        self._loaded.warnings += case_tools.declared_doubts(
            checks, permit._replace(pinned={}), place
        )
        return checks

    def warnings(self) -> list[str]:
        """Those of all that has been read so far, each once."""
        return list(dict.fromkeys([*self._loaded.warnings, *self._doubts()]))

    @contextlib.contextmanager
    def _reading_python(self) -> Iterator[None]:
        """Raises `SuiteError` with all the problems that were found."""
        self._is_python, problems, token = True, self._loaded.problems, source.set(self._source)
        problems.clear()
        try:
            yield
        except SuiteError as error:
            problems += error.problems
        finally:
            source.reset(token)
        if problems:
            raise SuiteError(*dict.fromkeys(problems))

    def _plain(self, value: Any) -> Any:
        return _stable(value) if self._is_python else value

    def _doubts(self) -> Iterator[str]:
        """Warn of checks that cannot fail, and of unused pins and tools."""
        permits = [case.permit for case in self._loaded.cases]
        allowed = self._tools.union(*([*p.allowed, *p.declared] for p in permits))
        known = ToolNames(allowed.union(*(permit.pinned for permit in permits)))
        for (at, _), check in self._doubted.items():
            for doubt in check.traits.doubts(check.value, known) if check.traits.doubts else ():
                yield f"{at}: {check.name}: {doubt}"
        real = ToolNames(allowed)
        for at, sharers in self._pins.items():
            start, meant = f'{at}: tool_results: "{at.key}"', real.meant(at.key)
            if meant:
                yield f'{start} is not a known tool; did you mean "{meant}"?'
            elif not any(permit.allows(at.key) for permit in sharers):
                yield f"{start} is not allowed, so its pin is never used; add it to allowed_tools"
            yield from (
                f"{start} {doubt}" for doubt in case_tools.pin_doubts(sharers[0].pinned[at.key])
            )
        for at, sharers in self._declared.items():
            start, tool = f'{at}: tools: "{at.key}"', sharers[0].declared[at.key].tool
            if not any(permit.allows(at.key) for permit in sharers):
                yield f"{start} is not allowed, so it is never offered; add it to allowed_tools"
            yield from (f"{start} {doubt}" for doubt in case_tools.schema_doubts(tool))

    def _entries(self, document: Any) -> Iterator[tuple[Any, int]]:
        """Each case as it was typed, with the file's defaults filled in."""
        line = getattr(document, "line", 1)
        defaults = table(line)
        if isinstance(document, Table) and _is_header(document):
            # Keys that start with "x-" are a place for anchors, and "$schema" is for editors.
            kept = [key for key in document if not key.startswith(("x-", "$schema"))]
            header = table(line, ((key, document[key], document.lines[key]) for key in kept))
            try:
                keys = validate(FileKeys.model_validate, header, Place(self._name, line))
            except SuiteError as error:
                for problem in error.problems:
                    if isinstance(problem, Problem) and problem.missing_key == "cases":
                        problem += ", or move the file out of the suite if it is data"
                    self._loaded.problems.append(problem)
                return
            defaults = _merge(defaults, document.get("defaults") or defaults)
            if keys.area and "area" not in defaults:
                defaults["area"], defaults.lines["area"] = keys.area, line
            document = document["cases"]
        for index, raw in enumerate(document if isinstance(document, list) else [document]):
            at = line_of(document, [index], line)
            yield (_merge(defaults, raw) if isinstance(raw, Table) else raw), at

    def _case(self, raw: Any, place: Place) -> Case:
        if not isinstance(raw, dict):
            raise SuiteError(
                f"{place}: this is not a case; write a mapping with id, input and expect, "
                "or move data into a case's workspace folder"
            )
        # These come first so that their problems are listed, and their files are known to be
        # data, even if another key is wrong.
        folder, state = self._data.folder(raw, place), self._data.state(raw, place)
        before = len(self._loaded.problems)
        checks = self._checks(raw, place)
        keys = validate(CaseKeys.model_validate, raw, place)
        asks = [key for key in ("input", "turns", "user") if _has(raw, key)]
        if len(asks) != 1:
            remedy = f"both {asks[0]} and {asks[1]}; keep one" if asks else "no input; add one"
            raise SuiteError(f'{place}: case "{keys.id}" has {remedy}')
        turns = [
            Question(read_input(turn["input"]), self._checks(turn, place))
            for turn in (raw["turns"] if keys.turns else ())
        ]
        input = [turn.input for turn in turns] if turns else read_input(keys.input)
        if user := Goal(keys.user.goal, keys.user.max_turns) if keys.user else None:
            input = user._asdict()
        elif not turns:
            turns = [Question(input)]
        permit = case_tools.read_permit(keys, raw, place, from_yaml=self._is_yaml)
        if len(self._loaded.problems) > before:
            raise SuiteError
        conversation = Conversation(turns, checks, folder and folder.path, keys.files, user)
        if not conversation.checks and not self._is_python:
            raise SuiteError(
                f'{place}: case "{keys.id}" has no check; add one, like expect: {{contains: text}}'
            )
        markers = [
            read_marker(mark, place._replace(line=line_of(raw, ["marks", index], place.line)))
            for index, mark in enumerate(keys.marks or ())
        ]
        given = [keys.files, raw.get("tool_results"), folder and folder.fingerprint]
        if permit.declared:
            given.append(case_tools.told(permit))
        if state:
            given.append({"state": state.fingerprint})
        stand_ins = {"workspace": folder, "state": state}
        parts = raw | {key: data.fingerprint for key, data in stand_ins.items() if data}
        self._doubt_numbers(raw, place)
        self._loaded.warnings += case_tools.declared_doubts(conversation.checks, permit, place)
        self._note(raw, "tool_results", place, permit, self._pins)
        self._note(raw, "tools", place, permit, self._declared)
        return Case(
            id=keys.id,
            area=keys.area or DEFAULT_AREA,
            file=self._name,
            line=place.line,
            input=input,
            kind=conversation,
            definition=self._definition(parts, conversation, permit),
            permit=permit,
            given=digest(self._plain(given)) if any(given) else "",
            secrets=keys.secrets or (),
            timeout=keys.timeout,
            markers=markers or (),
            state=state and state.start,
            has_user=bool(user),
        )

    def _note(
        self, raw: Any, key: str, place: Place, permit: Permit, sharers: dict[Place, list[Permit]]
    ) -> None:
        for name in raw.get(key) or ():
            line = line_of(raw, [key, name], place.line)
            sharers.setdefault(Place(place.file, line, name), []).append(permit)

    def _doubt_numbers(self, raw: dict[str, Any], place: Place) -> None:
        """Warn of numbers in the inputs and pinned results that were probably meant as text."""
        given = {key: raw[key] for key in _GIVEN if isinstance(raw.get(key), dict | list)}
        for path, value in leaves(given):
            if not isinstance(value, Bare) or not isinstance(value.value, float):
                continue
            keys = path[_GIVEN[path[0]] :]
            if {"expect", "args", "$messages"} & {*path} or keys[1:] == ("result",) or not keys:
                continue  # It is not given to the agent, or it is given as typed.
            if keys[-1] == RAISES or keys[-2:-1] == (SEQUENCE,):
                continue
            named = _NAMES_TEXT(" ".join(map(str, keys[-2:])).lower())
            if as_text(value.value) != value and (named or _LIKE_A_HASH(value)):
                self._loaded.warnings.append(
                    f"{place.file}:{line_of(raw, path, place.line)}: {value} is read as the number "
                    f"{value.value}; put it in quotes if it is text"
                )

    def _checks(self, holder: dict[str, Any], place: Place) -> list[Check]:
        expect, checks = holder.get("expect"), []
        for mapping in expect if isinstance(expect, list) else [expect]:
            for name, value in mapping.items() if isinstance(mapping, dict) else ():
                at = Place(place.file, line_of(mapping, (name,), place.line), name)
                try:
                    if name not in self._kinds:
                        remedy = suggest(name, self._kinds)
                        raise SuiteError(f'{at}: unknown check "{name}"; {remedy}')
                    kind = self._kinds[name]
                    valid = validate(kind.validator, value, at)
                    if kind.traits.holds_checks:
                        valid = self._checks({"expect": value}, at._replace(key=""))
                        if nested := [one.name for one in valid if one.traits.holds_checks]:
                            raise SuiteError(f"{at}: {name} cannot hold {nested[0]}; move it out")
                    typed = zlib.crc32(ascii(self._plain(value)).encode())
                    checks.append(
                        Check(name, kind.function, valid, kind.built_in, typed, kind.traits)
                    )
                    if checks[-1].traits.doubts:
                        self._doubted[at, typed] = checks[-1]
                except SuiteError as error:
                    self._loaded.problems.extend(error.problems)
        return checks

    def _definition(self, raw: dict[str, Any], conversation: Conversation, permit: Permit) -> str:
        parts = {key: value for key, value in raw.items() if key not in _NOT_IN_DEFINITION}
        if not conversation.folder:
            parts.pop("workspace", None)
        if permit.declared:
            parts["tools"] = case_tools.told(permit)
        if "expect" in parts:
            # As pairs, it is the same whether the checks came from defaults, a list or a mapping.
            expect = parts["expect"]
            mappings = expect if isinstance(expect, list) else [expect]
            pairs = (pair for mapping in mappings for pair in mapping.items())
            parts["expect"] = [
                (name, _defining(check, value))
                for (name, value), check in zip(pairs, conversation.final_checks, strict=True)
            ]
        return digest(self._plain(parts))


def _defining(check: Check, typed: Any) -> Any:
    """A check's value, with the content of any file that it has loaded."""
    if loaded := [inner.value for inner in check.inner if inner.traits.loads_file]:
        return [typed, loaded]
    return check.value if check.traits.loads_file else typed


def _has(raw: dict[str, Any], key: str) -> bool:
    """An input may be null. Any other key then counts as absent."""
    return key in raw and (key == "input" or raw[key] is not None)


def _is_header(document: Table) -> bool:
    return "cases" in document or not (
        "id" in document or "input" in document or "expect" in document
    )


def _merge(defaults: Table, own: Table) -> Table:
    """Fill a case in from its file's defaults. A blank or null key counts as absent."""
    merged = table(own.line)
    merged.update(defaults)
    merged.lines.update(defaults.lines)
    known = keys_of(CaseKeys)
    for key, value in own.items():
        null = isinstance(value, Bare) and key not in ("id", "input") and value.value is None
        if (value is None or null) and key in known:
            continue
        if key in _ADDED_UP and key in defaults:
            value = [*_items(defaults[key]), *_items(value)]
        merged[key], merged.lines[key] = value, own.lines[key]
    return merged


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _stable(value: Any) -> Any:
    """A value from Python as data with no memory address in it, for a fingerprint."""
    if isinstance(value, dict):
        return {str(key): _stable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_stable, value), key=repr)
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(value))
