"""A promptfoo test's assertions together: sets of them, and thresholds on their mean score."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.importers import DIFFERS, NOTE, Checks, Draft, NotConverted
from pytest_agentsuite.importers import promptfoo_assertions as assertions
from pytest_agentsuite.importers import promptfoo_sources as sources
from pytest_agentsuite.importers.equivalents import NO_OUTER_SPACE, any_case, literal
from pytest_agentsuite.records.matching import IS

ALL_MUST_PASS = "every check must pass here"

_PATTERN = re.compile(r"(?s)(?:\(\?([ai]+)\))?(.*)").fullmatch
_REFERS_TO_A_GROUP = re.compile(r"\(\?[P(]").search


class _Member(NamedTuple):
    kind: str
    checks: Checks
    weight: float | None
    """None if its score may be something other than 0 or 1."""


@dataclass
class Assertions:
    """Adds a test's assertions to its draft."""

    draft: Draft
    folder: Path
    variables: dict[str, Any]
    blocker: str
    """Why no assertion of this test can be converted, if that is so."""

    def add(self, holder: dict[str, Any], what: str = "threshold") -> None:
        """``holder`` is a test or an ``assert-set``."""
        start, members = len(self.draft.checks), list[_Member]()
        for item in sources.listed(holder.get("assert")):
            member = self._add_one(item)
            if not (isinstance(item, dict) and item.get("weight") == 0):
                members.append(member)
        if holder.get("threshold") is None:
            return
        try:
            if checks := _at_threshold(members, assertions.number(holder["threshold"])):
                self.draft.add(checks, what)
                added = sum(name not in (DIFFERS, NOTE) for name, _ in checks)
                del self.draft.checks[start:-added]
        except NotConverted as error:
            self.draft.lose(what, None, error)

    def _add_one(self, item: Any) -> _Member:
        if not isinstance(item, dict) or not isinstance(kind := item.get("type"), str):
            self.draft.lose("an assertion", item, "it has no type")
            return _Member("", [], None)
        if kind == "assert-set":
            self.add(item, "the threshold of assert-set")
            return _Member(kind, [], None)
        try:
            if item.get("weight") == 0:
                raise NotConverted("with weight 0 it cannot fail")
            if not assertions.is_convertible(kind):
                raise NotConverted("it has no equivalent check")
            if self.blocker or item.get("transform"):
                raise NotConverted(self.blocker or "it sees the answer after a transform")
            checks = assertions.convert(kind, self._value(item.get("value")), item)
            self.draft.add(checks, kind)
        except (NotConverted, SuiteError) as error:
            self.draft.lose(kind, item.get("value"), error)
            return _Member(kind, [], None)
        weight = assertions.number(item.get("weight", 1))
        is_graded = kind.endswith(("llm-rubric", "g-eval")) or (weight or 0) <= 0
        return _Member(kind, [c for c in checks if c[0] != NOTE], None if is_graded else weight)

    def _value(self, value: Any) -> Any:
        if sources.is_reference(value):
            return sources.load(sources.files(value, self.folder)[0])
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return sources.fill(value, self.variables) if isinstance(value, str) else value


def _at_threshold(members: list[_Member], threshold: float | None) -> Checks:
    """Checks to replace the members', which promptfoo passes if their mean score is that high.

    There are none if only passing them all is enough.
    """
    weights = [member.weight for member in members if member.weight is not None]
    if threshold is None or not 0 < threshold <= 1 or not members:
        raise NotConverted(ALL_MUST_PASS)
    if len(weights) < len(members):
        if len(members) == 1 and members[0].kind in ("llm-rubric", "g-eval"):
            return _at_score(members[0], threshold)
        raise NotConverted(ALL_MUST_PASS)
    total, least = sum(weights), min(weights)
    if (total - least) / total < threshold:
        return []
    if least / total < threshold:
        raise NotConverted(ALL_MUST_PASS)
    return _any_of(members)


def _at_score(member: _Member, threshold: float) -> Checks:
    match member.checks:
        case [("judge", given)]:
            rubric = given["rubric"] if isinstance(given, dict) else given
            return assertions.convert("llm-rubric", rubric, {"threshold": threshold})
    raise NotConverted(ALL_MUST_PASS)


def _any_of(members: list[_Member]) -> Checks:
    texts = [m.checks[0][1] for m in members if m.checks[1:] == [("regex", NO_OUTER_SPACE)]]
    if len(texts) == len(members):
        return [("equals", {IS: {"one_of": texts}}), ("regex", NO_OUTER_SPACE)]
    return [("regex", "|".join(_pattern(member.checks) for member in members))]


def _pattern(checks: Checks) -> str:
    """A pattern that finds what the checks ask for, and can stand beside others."""
    match checks:
        case [("contains", str(text) | [str(text)])]:
            return literal(text)
        case [("icontains", str(text))]:
            flags, (pattern,) = any_case([text])
            return _pattern([("regex", flags + pattern)])
        case [("regex", str(pattern) | [str(pattern)])] if not _REFERS_TO_A_GROUP(pattern):
            if (parts := _PATTERN(pattern)) and parts[1]:
                return f"(?{parts[1]}:{parts[2]})"
            return pattern
    raise NotConverted(ALL_MUST_PASS)
