"""The pytest fixture ``agentsuite``: a case's keys and checks, given in Python."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_agentsuite.cases import Case
from pytest_agentsuite.cases.conversation import Conversation
from pytest_agentsuite.checks.observation import Observation
from pytest_agentsuite.errors import SuiteError
from pytest_agentsuite.parsing.validation import Place
from pytest_agentsuite.pytest_plugin import SUITE, capture
from pytest_agentsuite.pytest_plugin.marked_body import BODY
from pytest_agentsuite.pytest_plugin.selection import BLANK
from pytest_agentsuite.records.matching import is_approx
from pytest_agentsuite.records.values import Snapshot, as_text
from pytest_agentsuite.runner.script import Stopped, Talk
from pytest_agentsuite.suite.case_file import CaseFile

__tracebackhide__ = True

_ON_THE_MARKER = ("id", "area", "marks")
_OF_A_TURN = ("input", "turns", "user", "expect")
_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE, "a": re.ASCII}
_ABSENT: Any = object()


@dataclass
class Seen(Observation):
    """What an agent did in one `AgentSuite.run`."""

    _of: "tuple[AgentSuite, Talk, int | None, int]" = field(kw_only=True, repr=False, compare=False)
    """With the turn that checks look at, and the number of turns so far."""

    def expect(self, *several: Mapping[str, Any], **checks: Any) -> None:
        """Make the checks that a case has under ``expect``. If any fails, so does the attempt."""
        fixture, talk, turn, _ = self._of
        permit = talk.of.case.permit
        with fixture._reading(*permit.allowed, *permit.pinned, *permit.declared) as (reader, place):
            if not (read := reader.read_checks(_data([*several, checks]), place, permit)):
                raise SuiteError('expect has no check; add one, like contains="text"')
        with fixture._working(talk, place):
            talk.check(read, turn)


class AgentSuite:
    """Runs the suite's agents for one attempt at a test."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        item: pytest.Item = request.node
        if BODY not in item.stash:
            pytest.fail(
                f"{item.nodeid}: the agentsuite fixture needs a case; "
                'mark the test, like @pytest.mark.agentsuite_case("refund")',
                pytrace=False,
            )
        if item.stash[BODY].is_done:
            raise Stopped("its result is from before the interruption")
        self._suite, self._path = request.config.stash[SUITE], item.path
        self._blank, self._script = item.stash[BLANK], item.stash[BODY].script
        self._take, self._script.has_fixture = self._script.take, True
        request.addfinalizer(self._take.abandon)

    def __repr__(self) -> str:
        return f"<agentsuite: attempt {self._take.tries.number}, seed {self.seed}>"

    @property
    def seed(self) -> int:
        """This attempt's seed, which its agents get too."""
        return self._take.tries.seed

    def run(
        self, agent: str, input: Any = _ABSENT, *, after: Seen | None = None, **keys: Any
    ) -> Seen:
        """Ask an agent. The ``keys`` are those of a case, and ``after`` is a turn to go on from."""
        return self._prepare(agent, input, after, keys)()

    def arun(
        self, agent: str, input: Any = _ABSENT, *, after: Seen | None = None, **keys: Any
    ) -> Coroutine[Any, Any, Seen]:
        """`run`, to be awaited. The test's event loop goes on while the agent works."""
        return _in_thread(self._prepare(agent, input, after, keys))

    def _prepare(
        self, agent: str, input: Any, after: Seen | None, keys: dict[str, Any]
    ) -> Callable[[], Seen]:
        keys |= {} if input is _ABSENT else {"input": input}
        planted = keys.get("secrets")  # Known first, so that a wrong key does not leave them bare.
        planted = planted if isinstance(planted, list | tuple | set) else [planted]
        self._script.secrets.update(one for one in planted if isinstance(one, str))
        with self._reading() as (reader, place):
            case = self._case(reader, keys, place)
            talk = self._go_on(agent, after, keys) if after is not None else self._open(agent, case)
        assert isinstance(case.kind, Conversation)
        return functools.partial(self._say, talk, case.kind, after._of[3] if after else 0, place)

    def _case(self, reader: CaseFile, keys: dict[str, Any], place: Place) -> Case:
        if key := next((key for key in _ON_THE_MARKER if key in keys), None):
            raise SuiteError(f"run takes no {key}; give it to the test, as a marker")
        # A case file's folder must lie in the suite. A test may have made its own, in tmp_path.
        folder = keys.pop("workspace") if isinstance(keys.get("workspace"), os.PathLike) else None
        if folder and not os.path.isdir(folder):
            raise SuiteError(f'workspace "{folder}" is not a folder; make it first')
        case = reader.read_case({"id": "test", **_data(keys)}, place)
        assert isinstance(case.kind, Conversation)
        case.kind.folder = Path(folder) if folder else case.kind.folder
        return case

    def _open(self, agent: str, case: Case) -> Talk:
        if absent := self._suite.started(agent).absent_env:
            self._script.absent_env = absent
            pytest.skip(f"{absent} is not set")
        return self._take.open(agent, case)

    def _go_on(self, agent: str, after: Seen, keys: dict[str, Any]) -> Talk:
        if not isinstance(after, Seen) or after._of[0] is not self:
            raise SuiteError("after must be what run has returned in this attempt")
        talk = after._of[1]
        if agent != (first := talk.of.caller.agent.name):
            raise SuiteError(f'this conversation is with "{first}"; name it, or leave after out')
        if key := next((key for key in keys if key not in _OF_A_TURN), None):
            raise SuiteError(f"{key} holds for a whole conversation; give it to the first run only")
        return talk

    def _say(self, talk: Talk, said: Conversation, after: int, place: Place) -> Seen:
        with self._working(talk, place):
            seen, turn, turns = talk.say(said, after)
        given = {each.name: getattr(seen, each.name) for each in dataclasses.fields(seen)}
        # The test may change what it gets, and that must not change the record.
        given |= {name: copy.deepcopy(given[name]) for name in ("output", "findings", "_calls")}
        return Seen(**given, _of=(self, talk, turn, turns))

    @contextlib.contextmanager
    def _reading(self, *own_tools: str) -> Iterator[tuple[CaseFile, Place]]:
        """Gives a reader of keys, and the place of the test's call."""
        suite, place = self._suite, self._place()
        tools = (*suite.config.settings.tools, *own_tools)
        reader = CaseFile(self._path, self._blank.file, suite.root, suite.registry, tools)
        with self._placing(place):
            yield reader, place
        for warning in reader.warnings():
            warnings.warn_explicit(warning, pytest.PytestWarning, str(self._path), place.line)

    @contextlib.contextmanager
    def _working(self, talk: Talk, place: Place) -> Iterator[None]:
        token = capture.own_redactor.set(self._suite.redactor_of(talk.of.case))
        try:
            with self._placing(place):
                yield
        finally:
            capture.own_redactor.reset(token)

    @contextlib.contextmanager
    def _placing(self, place: Place) -> Iterator[None]:
        """Give a mistake its place, and keep it, as the test may catch it."""
        try:
            yield
        except SuiteError as error:
            start = f"{place}: "
            placed = SuiteError(
                *(start + problem.removeprefix(start) for problem in error.problems)
            )
            self._take.mistake = self._take.mistake or placed
            raise placed from None

    def _place(self) -> Place:
        """The last line of the test's module on the way here."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_filename != str(self._path):
            frame = frame.f_back
        return Place(self._blank.file, frame.f_lineno if frame else self._blank.line)


async def _in_thread(work: Callable[[], Seen]) -> Seen:
    from pytest_agentsuite.system.event_loop import in_thread

    if (trio := sys.modules.get("trio")) and trio.lowlevel.in_trio_task():
        seen: Seen = await trio.to_thread.run_sync(work)
        return seen
    return await in_thread(work)


def _data(value: Any, *keys: str) -> Any:
    """Python's values as a file would have them. ``keys`` lead to the value, innermost first."""
    if isinstance(value, Mapping):
        named = ((as_text(_data(key)), item) for key, item in value.items())
        return {name: _data(item, name, *keys) for name, item in named}
    if isinstance(value, list | tuple):
        return [_data(item, *keys) for item in value]
    if isinstance(value, re.Pattern):
        if keys[:1] != ("regex",):
            raise SuiteError('a pattern is only for regex; use that, or {"$is": {"regex": ...}}')
        flags = "".join(letter for letter, flag in _FLAGS.items() if value.flags & flag)
        return f"(?{flags}){value.pattern}" if flags else value.pattern
    is_check = keys[:1] == ("python",) or keys[:2] == ("call", "python")
    if is_approx(value) or (callable(value) and (is_check or keys[1:] == ("tools",))):
        return value
    try:
        return Snapshot(strict=True).of(value)
    except ValueError as error:
        raise SuiteError(f"a value {error}; use text, numbers, lists and mappings") from None
