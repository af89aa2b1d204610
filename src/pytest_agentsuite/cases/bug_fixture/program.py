"""Which files are the program, and which are its docs, its changelog or its tests."""

import functools
import os
import posixpath
import re
from enum import IntEnum

from pytest_agentsuite.cases.bug_fixture.repair import is_test
from pytest_agentsuite.cases.bug_fixture.tree import Tree, changed

_MARKUP = "md|mdx|markdown|rst|adoc|asciidoc|rdoc|org"
_TEXT = f"{_MARKUP}|txt"
_CHANGES = r"change_?logs?|changes|history|news|release[-_]?notes|releases?|whats[-_]?new"
_ABOUT = (
    r"readme|authors|contributors|contributing|credits|thanks|licen[cs]e|copying|notice|security"
    r"|todo|upgrading|code[-_]of[-_]conduct"
)
_CHANGELOG = re.compile(
    rf"""(^|/)(
        ({_CHANGES})([-_.][^/]*)?\.({_TEXT}) | (?-i:CHANGES|HISTORY|NEWS) | changelog
      | ({_CHANGES}|upcoming_changes|newsfragments|\.changeset)(\.d)?/(.*\.({_TEXT})|[\d+][^/]*)
      | releasenotes/.*\.ya?ml
    )$""",
    re.I | re.X,
).search
_DOCS = re.compile(
    rf"""^(docs?|documentation)/ | (^|/)(
        ({_ABOUT})([-_.][^/]*)?\.({_TEXT}) | (?=(?-i:[A-Z]))({_ABOUT})
      | (docs?|documentation)/.*\.({_TEXT})
    )$""",
    re.I | re.X,
).search
_IS_MARKUP = re.compile(rf"\.({_MARKUP})$", re.I).search
_IN_USE = re.compile(rf"^(?!docs?/)(.*/)?(prompts?|templates?|skills)/.*\.({_TEXT})$", re.I).search


class _Role(IntEnum):
    """In order: the lower it is, the more likely it holds a bug."""

    PROGRAM = 0
    UNSURE = 1
    """Markdown that no code names, or a helper in a folder of tests, like django/test/."""
    DOCS = 2
    TEST = 3
    CHANGELOG = 4


class Program:
    """Tells by a file's name whether it is a part of the program: ``name in program``.

    A fix always changes the program. If it changes only what looks like docs, those are it.
    """

    def __init__(self, buggy: Tree, fixed: Tree) -> None:
        self._files = fixed | buggy
        self._role = functools.cache(self._find_role)
        self._highest = min(map(self._role, changed(buggy, fixed)), default=_Role.PROGRAM)

    def __contains__(self, name: object) -> bool:
        return self._role(str(name)) <= self._highest

    def _find_role(self, name: str) -> _Role:
        if is_test(name):
            return _Role.TEST if is_test(posixpath.basename(name)) else _Role.UNSURE
        if _IN_USE(name):
            return _Role.PROGRAM
        if _CHANGELOG(name):
            return _Role.CHANGELOG
        if _DOCS(name):
            return _Role.DOCS
        return _Role.UNSURE if _IS_MARKUP(name) and not self._is_read(name) else _Role.PROGRAM

    def _is_read(self, name: str) -> bool:
        """Whether code has the file's name in quotes, as it has that of a prompt."""
        quoted = re.compile(rb"""["'/]%s["']""" % re.escape(os.fsencode(posixpath.basename(name))))
        return any(
            not _IS_MARKUP(other) and quoted.search(file.data) and not _DOCS(other)
            for other, file in self._files.items()
        )
