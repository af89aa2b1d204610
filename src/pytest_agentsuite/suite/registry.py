"""What a suite knows by name: checks, adapters, agents, tools and report formats."""

import inspect
from collections import UserDict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_agentsuite import agents, checks
from pytest_agentsuite.checks.evaluate import TRAITS, CheckFunction, Traits
from pytest_agentsuite.errors import SuiteError, describe
from pytest_agentsuite.parsing.validation import parameter_type, validator_for
from pytest_agentsuite.records.values import parsed
from pytest_agentsuite.system import user_code

_BUILT_IN_REPORTS = ("text", "markdown", "html", "json")
"""Not ``predictions``, which gives way to a format that a user has under that name."""


class Kind(NamedTuple):
    """A check or an adapter, with what validates the value that a file gives it."""

    function: Callable[..., Any]
    validator: Callable[[Any], Any]
    built_in: bool

    @property
    def traits(self) -> Traits:
        return TRAITS[self.function] if self.built_in else Traits()


class Kinds(UserDict[str, Any]):
    """Checks or adapters by name. One of ours is imported when it is first looked up."""

    def __init__(self, built_in: dict[str, str], parameter: int) -> None:
        """``parameter`` is the position of the one whose annotation validates the value."""
        super().__init__(built_in)
        self._parameter = parameter

    def __getitem__(self, name: str) -> Kind:
        kind: Kind | str = self.data[name]
        if isinstance(kind, str):
            function = user_code.load(kind)
            validator = validator_for(parameter_type(function, self._parameter))
            kind = self.data[name] = Kind(function, validator, True)
        return kind


@dataclass
class CodeAgent:
    function: Callable[..., Any] | None
    settings: dict[str, Any]


class Registry:
    """Handed to ``pytest_agentsuite_register``. A name that is taken is refused at once."""

    def __init__(self) -> None:
        self._checks = Kinds(checks.BUILT_IN, 1)
        self._replaceable = set(checks.GIVE_WAY)
        self._adapters = Kinds(agents.BUILT_IN, 0)
        self._agents: dict[str, CodeAgent] = {}
        self._tools: dict[str, Callable[..., Any]] = {}
        self._reports: dict[str, Callable[..., str]] = {}

    def add_agent(
        self, name: str, function: Callable[..., Any] | None = None, /, **settings: Any
    ) -> None:
        """Add ``function(task)`` as an agent, or one whose adapter is among the ``settings``.

        The settings are the keys of an agent in ``agentsuite.yaml``.
        """
        _refuse_bad("agent", name, function or print, self._agents)
        self._agents[name] = CodeAgent(function, settings)

    def add_tool(self, name: str, function: Callable[..., Any], /) -> None:
        """Add a tool. Its schema comes from the signature, its description from the docstring."""
        _refuse_bad("tool", name, function, self._tools)
        self._tools[name] = function

    def add_check(self, name: str, function: CheckFunction, /) -> None:
        """Add ``function(seen, value)`` as a check that cases can use under ``expect``."""
        _refuse_bad("check", name, function, self._checks.keys() - self._replaceable)
        self._checks[name] = _kind(f'check "{name}"', function, 1, "seen, value")
        self._replaceable.discard(name)

    def add_adapter(self, name: str, factory: agents.AdapterFactory, /) -> None:
        """Add ``factory(settings, root)`` as the adapter of agents that have the key ``name``."""
        _refuse_bad("adapter", name, factory, self._adapters)
        self._adapters[name] = _kind(f'adapter "{name}"', factory, 0, "settings, root")

    def add_report(self, name: str, render: Callable[[dict[str, Any]], str], /) -> None:
        """Add a format for ``agentsuite report``. ``render`` is given the JSON report's data."""
        _refuse_bad("report format", name, render, {*_BUILT_IN_REPORTS, *self._reports})
        self._reports[name] = render


class Catalog(NamedTuple):
    """What a registry holds, for our own use."""

    checks: Kinds
    adapters: Kinds
    agents: Mapping[str, CodeAgent]
    tools: Mapping[str, Callable[..., Any]]
    reports: Mapping[str, Callable[..., str]]


def catalog(registry: Registry) -> Catalog:
    return Catalog(
        registry._checks, registry._adapters, registry._agents, registry._tools, registry._reports
    )


def _kind(what: str, function: Callable[..., Any], index: int, parameters: str) -> Kind:
    try:
        inspect.signature(function).bind(None, None)
        annotation = parameter_type(function, index)
        validator = validator_for(annotation)
    except Exception as error:
        raise SuiteError(
            f"pytest_agentsuite_register: {what} must take ({parameters}), "
            f"annotated with data types if at all: {describe(error)}"
        ) from None

    def validate(value: Any) -> Any:
        try:
            return validator(parsed(value))
        except ValueError:
            return validator(value)  # Where text is wanted, 1.10 is text.

    return Kind(function, validate, False)


def _refuse_bad(kind: str, name: object, function: object, taken: Container[str]) -> None:
    if not isinstance(name, str) or not name:
        problem = f"a {kind} needs a name first, then its function"
    elif not callable(function):
        problem = f'{kind} "{name}" is a {type(function).__name__}; give a function'
    elif name in taken:
        problem = f'there already is a {kind} called "{name}"; choose another name'
    else:
        return
    raise SuiteError(f"pytest_agentsuite_register: {problem}")
